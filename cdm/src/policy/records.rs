//! The policy keys for records, which are values that only their position tells apart: delimited text and packed
//! binary, either as a whole payload or in one field of it.

use std::collections::BTreeSet;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

use crate::text_list::Texts;

/// The most columns or binary fields in one record.
pub const MAX_RECORD_FIELDS: usize = 4_096;
/// The delimiter of a record whose policy names none.
pub const DEFAULT_DELIMITER: &str = ",";

/// One number in a binary record.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct BinaryField {
    /// The field's name.
    pub name: String,
    /// The offset of its first byte, counted from 0.
    pub at: u32,
    /// How the number is encoded.
    #[serde(rename = "type")]
    pub number_type: BinaryType,
    /// The only bit of the number to read, as a flag. Bit 0 is the lowest.
    pub bit: Option<u32>,
}

/// The encoding of a binary number, written as in `u8`, `i16be` or `f32le`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub struct BinaryType {
    /// What the bits mean.
    pub kind: BinaryKind,
    /// The size, which is 1, 2, 4 or 8, and for a float 4 or 8.
    pub bytes: usize,
    /// Whether the most significant byte comes first.
    pub is_big_endian: bool,
}

/// The kinds of binary number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryKind {
    /// An integer without a sign.
    Unsigned,
    /// An integer in two's complement.
    Signed,
    /// An IEEE 754 float.
    Float,
}

impl TryFrom<String> for BinaryType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid = || {
            format!(
                "\"{text}\" is not a type; write u8 or i8, or one of u16, i16, u32, i32, u64, i64, f32 and f64 \
                 followed by the byte order be or le, as in \"i16be\""
            )
        };
        let number = text.strip_suffix("be").or(text.strip_suffix("le"));
        let (kind, bytes) = match (number, text.as_str()) {
            (None, "u8") => (BinaryKind::Unsigned, 1),
            (None, "i8") => (BinaryKind::Signed, 1),
            (Some("u16"), _) => (BinaryKind::Unsigned, 2),
            (Some("i16"), _) => (BinaryKind::Signed, 2),
            (Some("u32"), _) => (BinaryKind::Unsigned, 4),
            (Some("i32"), _) => (BinaryKind::Signed, 4),
            (Some("u64"), _) => (BinaryKind::Unsigned, 8),
            (Some("i64"), _) => (BinaryKind::Signed, 8),
            (Some("f32"), _) => (BinaryKind::Float, 4),
            (Some("f64"), _) => (BinaryKind::Float, 8),
            _ => return Err(invalid()),
        };
        Ok(Self { kind, bytes, is_big_endian: !text.ends_with("le") })
    }
}

/// How a field of a payload writes bytes as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ByteEncoding {
    /// Base64 with the standard alphabet.
    Base64,
    /// Two hexadecimal digits for each byte.
    Hex,
}

/// How to read the record in one field of a payload. It has either `columns`, or `fields` and `encoding`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Split {
    /// The text between the columns.
    pub delimiter: Option<String>,
    /// The names of the columns of delimited text.
    pub columns: Option<Texts>,
    /// How the bytes of a binary record are written.
    pub encoding: Option<ByteEncoding>,
    /// The numbers in a binary record.
    pub fields: Option<Vec<BinaryField>>,
}

impl Split {
    pub(super) fn check(&self) -> Result<(), String> {
        match (&self.columns, &self.fields) {
            (Some(columns), None) if self.encoding.is_none() => {
                check_columns(self.delimiter.as_deref(), &columns.0)
            }
            (None, Some(fields)) if self.encoding.is_some() && self.delimiter.is_none() => {
                check_fields(fields)
            }
            _ => Err("give columns and perhaps a delimiter, or else fields and an encoding".into()),
        }
    }
}

/// The policy's `split` table: the path of each field that holds a record, with how to read it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Splits(pub Vec<(String, Split)>);

impl Splits {
    /// Adds an entry. TOML reads `split.a.b = {...}` as nested tables, which are joined into one path again.
    fn add(&mut self, path: String, value: Value) -> Result<(), String> {
        match value {
            Value::Table(table) if !table.is_empty() && table.values().all(Value::is_table) => {
                table.into_iter().try_for_each(|(key, value)| self.add(format!("{path}.{key}"), value))
            }
            _ if self.0.iter().any(|(known, _)| *known == path) => Err(format!("\"{path}\" is given twice")),
            Value::Table(_) => {
                let split =
                    value.try_into().map_err(|error| format!("for \"{path}\": {}", error.message()))?;
                self.0.push((path, split));
                Ok(())
            }
            _ => Err(format!("write split.FIELD = {{ columns = [...] }}; \"{path}\" has no such table")),
        }
    }
}

impl<'de> Deserialize<'de> for Splits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut splits = Self::default();
        for (path, value) in Table::deserialize(deserializer)? {
            splits.add(path, value).map_err(D::Error::custom)?;
        }
        Ok(splits)
    }
}

/// Returns whether a name in `columns` stands for a column that is not read.
pub fn is_skipped_column(name: &str) -> bool {
    matches!(name, "" | "_")
}

pub(super) fn check_columns(delimiter: Option<&str>, columns: &[String]) -> Result<(), String> {
    if let Some(delimiter) = delimiter
        && (delimiter.is_empty() || delimiter.contains(['"', '\n', '\r']))
    {
        return Err(format!(
            "{delimiter:?} cannot be the delimiter; use one such as \";\", \"\\t\" or \" \""
        ));
    }
    let names = columns.iter().map(String::as_str).filter(|name| !is_skipped_column(name));
    check_names("columns", columns.len(), names)
}

pub(super) fn check_fields(fields: &[BinaryField]) -> Result<(), String> {
    for BinaryField { name, number_type, bit, .. } in fields {
        let bits = number_type.bytes as u32 * 8;
        match bit {
            _ if name.is_empty() => return Err("each of fields needs a name".into()),
            Some(_) if number_type.kind == BinaryKind::Float => {
                return Err(format!("the field \"{name}\" has a bit, so its type must be an integer"));
            }
            Some(bit) if *bit >= bits => {
                return Err(format!(
                    "the field \"{name}\" has bit {bit}; its type has bits 0 to {}",
                    bits - 1
                ));
            }
            _ => {}
        }
    }
    check_names("fields", fields.len(), fields.iter().map(|field| field.name.as_str()))
}

/// Checks the names in the list `key`, which has `length` entries.
fn check_names<'a>(key: &str, length: usize, mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    if let Some(name) = names.find(|name| !seen.insert(*name)) {
        return Err(format!("{key} has \"{name}\" twice; give each a name of its own"));
    }
    if seen.is_empty() || length > MAX_RECORD_FIELDS {
        return Err(format!("{key} needs from 1 to {MAX_RECORD_FIELDS} names"));
    }
    Ok(())
}
