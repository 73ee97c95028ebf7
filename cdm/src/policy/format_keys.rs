//! Checks that a policy has the keys that its format needs, and none that the format would ignore unnoticed.

use toml::Table;

use super::records::{check_columns, check_fields, is_skipped_column};
use super::{
    BinaryField, BinaryKind, Detail, Literal, PAYLOAD_HEX_MEASURE, PAYLOAD_MEASURE, PayloadFormat, Policy,
};
use crate::decimal::Decimal;
use crate::decoder;

/// The keys that have a meaning for a verbatim stream. Steering may add `coarseness` to any policy.
const VERBATIM_KEYS: [&str; 14] = [
    "name",
    "topic",
    "format",
    "period",
    "grace",
    "time_step",
    "detail",
    "encoding",
    "priority",
    "max_series",
    "repeat_window",
    "exclude_topics",
    "only_series",
    "coarseness",
];

/// A key that only some formats read.
struct FormatKey {
    name: &'static str,
    is_given: bool,
    formats: &'static [PayloadFormat],
}

impl Policy {
    pub(super) fn check_format(&self) -> Result<(), String> {
        if let Some(name) = &self.decoder {
            return self.check_decoder(name);
        }
        let format = self.payload_format().unwrap_or(PayloadFormat::Json);
        if let Some(key) =
            self.format_keys().iter().find(|key| key.is_given && !key.formats.contains(&format))
        {
            let names: Vec<_> =
                key.formats.iter().map(|format| format!("{format:?}").to_lowercase()).collect();
            return Err(format!(
                "{} applies only with format = \"{}\"; remove it or change the format",
                key.name,
                names.join("\" or \"")
            ));
        }
        for (path, split) in &self.split.0 {
            split.check().map_err(|cause| format!("in split.{path}: {cause}"))?;
        }
        match format {
            PayloadFormat::Delimited => {
                let needed = "format = \"delimited\" needs columns, such as columns = [\"power\", \"volts\"]";
                let columns = &self.columns.as_ref().ok_or(needed)?.0;
                check_columns(self.delimiter.as_deref(), columns)?;
                let names = columns.iter().map(String::as_str).filter(|name| !is_skipped_column(name));
                self.check_record("columns", &names.collect::<Vec<_>>())
            }
            PayloadFormat::Binary => {
                let needed = "format = \"binary\" needs fields, such as \
                              fields = [{ name = \"temp\", at = 0, type = \"i16be\" }]";
                let fields = self.fields.as_ref().ok_or(needed)?;
                check_fields(fields)?;
                fields.iter().try_for_each(|field| self.check_sentinels(field))?;
                if self.decimal_mark.is_some() {
                    return Err("decimal_mark has no meaning with format = \"binary\"; remove it".into());
                }
                self.check_record("fields", &fields.iter().map(|field| &*field.name).collect::<Vec<_>>())
            }
            _ => Ok(()),
        }
    }

    /// A decoder finds a payload's rows, times, dimensions and id by itself, so no key may say where those are.
    fn check_decoder(&self, name: &str) -> Result<(), String> {
        decoder::check_name(name)?;
        let of_formats = self.format_keys().map(|key| (key.name, key.is_given));
        let others = [
            ("format", self.payload_format().is_some()),
            ("dedupe", self.dedupe.is_some()),
            ("rebirth_interval", self.rebirth_interval.is_some()),
        ];
        match others.into_iter().chain(of_formats).find(|(_, is_given)| *is_given) {
            Some((key, _)) => {
                Err(format!("{key} has no meaning with a decoder, which reads the payload; remove one"))
            }
            None => Ok(()),
        }
    }

    fn format_keys(&self) -> [FormatKey; 10] {
        use PayloadFormat::{Binary, Cbor, Delimited, Influx, Json};
        let key = |name, is_given, formats: &'static [PayloadFormat]| FormatKey { name, is_given, formats };
        [
            key("preset", self.preset.is_some(), &[Json, Cbor]),
            key("rows", self.rows.is_some(), &[Json, Cbor]),
            key("root", self.root.is_some(), &[Json, Cbor]),
            key("extra_fields", !self.extra_fields.0.is_empty(), &[Json, Cbor]),
            key("split", !self.split.0.is_empty(), &[Json, Cbor]),
            key("time_field", self.time_field.is_some(), &[Json, Cbor, Delimited, Binary]),
            key("dimensions", !self.dimensions.0.is_empty(), &[Json, Cbor, Delimited, Binary, Influx]),
            key("delimiter", self.delimiter.is_some(), &[Delimited]),
            key("columns", self.columns.is_some(), &[Delimited]),
            key("fields", self.fields.is_some(), &[Binary]),
        ]
    }

    /// Checks the other keys of a policy whose payloads are records with these `names`, which the key `list` gives.
    fn check_record(&self, list: &str, names: &[&str]) -> Result<(), String> {
        if self.rebirth_interval.is_some() {
            return Err("rebirth_interval applies only to Sparkplug; remove it".into());
        }
        let dimensions = self.dimensions.0.iter().map(|(_, path)| ("dimensions", path));
        let times = self.time_field.iter().flat_map(|paths| &paths.0).map(|path| ("time_field", path));
        let id = self.dedupe.iter().map(|path| ("dedupe", path));
        match dimensions.chain(times).chain(id).find(|(_, path)| !names.contains(&path.as_str())) {
            Some((key, path)) => Err(format!("{key} names \"{path}\", but {list} has {}", names.join(", "))),
            None => Ok(()),
        }
    }

    /// Refuses a sentinel that an integer field can never equal, such as `0x8000` for a signed one.
    fn check_sentinels(&self, field: &BinaryField) -> Result<(), String> {
        let count = 1_i128 << (8 * field.number_type.bytes);
        let (min, max) = match field.number_type.kind {
            BinaryKind::Unsigned => (0, count - 1),
            BinaryKind::Signed => (-count / 2, count / 2 - 1),
            BinaryKind::Float => return Ok(()),
        };
        let range = Decimal::new(min, 0)..=Decimal::new(max, 0);
        // A glob's sentinels may be meant for another field that it matches.
        let own = self.sentinels.iter().filter(|(name, _)| *name == field.name);
        for sentinel in own.flat_map(|(_, sentinels)| sentinels) {
            if let Literal::Number(number) = sentinel
                && !range.contains(number)
            {
                return Err(format!(
                    "\"{}\" can never equal its sentinel {number}, as its type holds {min} to {max}",
                    field.name
                ));
            }
        }
        Ok(())
    }

    /// Checks a verbatim stream. `typed` is its TOML, which shows whether a key was given or has its default.
    pub(super) fn check_verbatim(&self, typed: &Table) -> Result<(), String> {
        if let Some(key) = typed.keys().find(|key| !VERBATIM_KEYS.contains(&key.as_str())) {
            return Err(format!(
                "{key} has no meaning with format = \"verbatim\", which carries each payload untouched; remove it"
            ));
        }
        if typed.get("detail").is_some_and(|detail| detail.clone().try_into().ok() != Some(Detail::Raw)) {
            return Err("detail is always \"raw\" with format = \"verbatim\"; remove it".into());
        }
        let is_taken =
            |name: &&str| [PAYLOAD_MEASURE, PAYLOAD_HEX_MEASURE].contains(&name.to_lowercase().as_str());
        match self.topic.names().find(is_taken) {
            Some(name) => Err(format!(
                "a verbatim stream has a column \"{name}\" already; give the dimension another name"
            )),
            None => Ok(()),
        }
    }
}
