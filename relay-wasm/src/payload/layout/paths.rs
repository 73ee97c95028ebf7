//! The paths at which a policy expects things in a document, and the warnings about paths that match nothing.

use std::cell::Cell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use weir_cdm::policy::{BinaryField, ByteEncoding, Literal, PayloadFormat, Policy, Split, Texts};

use crate::Rejection;
use crate::payload::binary;
use crate::payload::delimited::DelimitedRecord;
use crate::payload::document::{Document, Node};
use crate::payload::name_watch::{MAX_LISTED_NAMES, listed};
use crate::payload::quality::QualityRule;
use crate::payload::sink::Sink;

pub struct Paths {
    /// The steps from the top of the document to its rows, if the policy gives them.
    pub rows: Option<Vec<RowStep>>,
    pub rows_watch: PathWatch,
    /// Paths in a row at which its fields may be. The first that holds a value is used.
    pub roots: Vec<String>,
    pub root_watch: PathWatch,
    pub time_fields: Vec<String>,
    pub time_watch: PathWatch,
    pub lookups: Vec<Lookup>,
    pub quality: QualityRule,
    pub quality_watch: PathWatch,
    pub splits: Vec<SplitField>,
    /// The names with a dot that the policy gives to fields. Such a name may lead into a string.
    dotted_names: Vec<String>,
}

/// One step of the path to the rows.
pub enum RowStep {
    /// Goes to the member with this key.
    Key(String),
    /// Goes to every member or element.
    Each(KeyUse),
}

/// What becomes of the key or position of each member that a step goes to.
pub enum KeyUse {
    /// It is the dimension of this name.
    Dimension(String),
    /// It is the time, which the policy calls by this name.
    Time(String),
    Dropped,
}

/// What a value that is looked up means to a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Dimension,
    ExtraField,
    Quality,
}

/// A dimension, an extra field or a quality, and the path at which it is found.
pub struct Lookup {
    pub name: String,
    pub path: String,
    pub role: Role,
    /// The value of a dimension whose key is missing.
    pub default: String,
    pub watch: PathWatch,
}

/// A field that holds a record.
pub struct SplitField {
    pub path: String,
    record: Record,
    pub watch: PathWatch,
    /// Whether a record that could not be read has drawn a warning.
    pub has_failed: Cell<bool>,
}

enum Record {
    Delimited(DelimitedRecord),
    Binary(ByteEncoding, Vec<BinaryField>),
}

impl SplitField {
    fn new(path: &str, split: &Split) -> Self {
        let record = match (split.encoding, &split.fields) {
            (Some(encoding), Some(fields)) => Record::Binary(encoding, fields.clone()),
            _ => Record::Delimited(DelimitedRecord::new(split.delimiter.as_deref(), &texts(&split.columns))),
        };
        Self {
            path: path.into(),
            record,
            watch: PathWatch::new("split", &[path]),
            has_failed: Cell::new(false),
        }
    }

    /// Adds the records in `text` to the document, and returns the index of their array.
    pub fn scan(&self, text: &str, document: &mut Document) -> Result<usize, Rejection> {
        match &self.record {
            Record::Delimited(record) => record.scan(text, document),
            Record::Binary(encoding, fields) => {
                let bytes = match encoding {
                    ByteEncoding::Base64 => (STANDARD_NO_PAD.decode(text.trim().trim_end_matches('=')))
                        .map_err(|_| Rejection("the text is not base64".into())),
                    ByteEncoding::Hex => hex::decode(text.trim().trim_start_matches("0x").replace(' ', ""))
                        .map_err(|_| Rejection("the text is not pairs of hexadecimal digits".into())),
                };
                binary::scan(&bytes?, fields, document)
            }
        }
    }
}

/// Gives at most one warning about a policy key whose paths match nothing.
pub struct PathWatch {
    key: &'static str,
    /// The paths as a warning quotes them.
    quoted: String,
    /// Whether no warning is to be given any more.
    is_settled: Cell<bool>,
}

impl PathWatch {
    fn new(key: &'static str, paths: &[impl AsRef<str>]) -> Self {
        let quoted: Vec<_> = paths.iter().map(|path| format!("\"{}\"", path.as_ref())).collect();
        Self { key, quoted: quoted.join(" or "), is_settled: Cell::new(paths.is_empty()) }
    }

    /// Returns a watch that never warns if `is_optional`.
    fn unless(self, is_optional: bool) -> Self {
        if is_optional {
            self.settle();
        }
        self
    }

    /// Rules out a warning, since a path has matched.
    pub fn settle(&self) {
        self.is_settled.set(true);
    }

    /// Warns that the payload, whose outermost value is `top`, lacks the paths, unless this watch is settled.
    pub fn report(&self, top: Node<'_>, sink: &mut Sink<'_>) {
        if self.is_settled.replace(true) {
            return;
        }
        let mut present = Vec::new();
        list_paths(top, "", &mut present);
        sink.warn(format!(
            "{} names {}, which this message does not have; its paths are {}",
            self.key,
            self.quoted,
            listed(&present)
        ));
    }
}

/// Adds the paths of the first few scalars in `node`. One element stands for all of an array's.
fn list_paths(node: Node<'_>, path: &str, paths: &mut Vec<String>) {
    let node = node.opened();
    let children = node.children().take(if node.is_array() { 1 } else { usize::MAX });
    for child in children {
        if paths.len() > MAX_LISTED_NAMES {
            return;
        }
        let step = if node.is_array() { "0" } else { child.key() };
        let dot = if path.is_empty() { "" } else { "." };
        list_paths(child, &format!("{path}{dot}{step:.60}"), paths);
    }
    if !path.is_empty() && node.children().next().is_none() {
        paths.push(path.into());
    }
}

impl Paths {
    pub fn new(policy: &Policy) -> Self {
        let lookup = |role: Role, (name, path): &(String, String)| {
            let default = policy.defaults.get(name).map(|value| match value {
                Literal::Number(number) => number.to_string(),
                Literal::Flag(flag) => flag.to_string(),
                Literal::Text(text) => text.clone(),
            });
            let key = if role == Role::Dimension { "dimensions" } else { "extra_fields" };
            Lookup {
                name: name.clone(),
                path: path.clone(),
                role,
                watch: PathWatch::new(key, &[path]).unless(default.is_some()),
                default: default.unwrap_or_default(),
            }
        };
        let dimensions = policy.dimensions.0.iter().map(|entry| lookup(Role::Dimension, entry));
        let extra_fields = policy.extra_fields.0.iter().map(|entry| lookup(Role::ExtraField, entry));
        // Any one of these paths is enough, so `quality_watch` watches them together.
        let qualities = policy.quality_fields().iter().map(|path| Lookup {
            name: String::new(),
            path: path.clone(),
            role: Role::Quality,
            default: String::new(),
            watch: PathWatch::new("quality_field", &[path]).unless(true),
        });
        let steps = policy.row_steps().map(|step| match step {
            (_, Some(name)) if policy.names_time(name) => RowStep::Each(KeyUse::Time(name.into())),
            (_, Some(name)) => RowStep::Each(KeyUse::Dimension(name.into())),
            ("*", None) => RowStep::Each(KeyUse::Dropped),
            (key, None) => RowStep::Key(key.into()),
        });
        let is_record =
            matches!(policy.payload_format(), Some(PayloadFormat::Delimited | PayloadFormat::Binary));
        let roots = texts(&policy.root);
        let time_fields = texts(&policy.time_field);
        Self {
            rows: (is_record || policy.rows.is_some()).then(|| steps.collect()),
            rows_watch: PathWatch::new("rows", policy.rows.as_slice()),
            root_watch: PathWatch::new("root", &roots),
            roots,
            time_watch: PathWatch::new("time_field", &time_fields).unless(!policy.expects_times()),
            time_fields,
            lookups: dimensions.chain(extra_fields).chain(qualities).collect(),
            quality: QualityRule::new(policy),
            quality_watch: PathWatch::new("quality_field", policy.quality_fields())
                .unless(policy.quality_fields().iter().any(|path| is_opc_ua_status(path))),
            splits: policy.split.0.iter().map(|(path, split)| SplitField::new(path, split)).collect(),
            dotted_names: dotted_names(policy),
        }
    }

    /// Returns whether the policy has any path that could lead into a string.
    pub fn has_paths(&self) -> bool {
        self.rows.is_some()
            || !self.roots.is_empty()
            || !self.time_fields.is_empty()
            || !self.lookups.is_empty()
            || !self.splits.is_empty()
            || !self.dotted_names.is_empty()
    }

    /// Returns the lookups that have this role, each with its slot, which is its index among all lookups.
    pub fn lookups_for(&self, role: Role) -> impl Iterator<Item = (usize, &Lookup)> {
        self.lookups.iter().enumerate().filter(move |(_, lookup)| lookup.role == role)
    }

    /// Returns whether the policy names a field below the one called `name`.
    pub fn names_field_in(&self, name: &str) -> bool {
        self.dotted_names
            .iter()
            .any(|known| known.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')))
    }

    /// Warns of each path that no row has had so far.
    pub fn report_unmatched(&self, top: Node<'_>, sink: &mut Sink<'_>) {
        self.time_watch.report(top, sink);
        self.quality_watch.report(top, sink);
        self.lookups.iter().for_each(|lookup| lookup.watch.report(top, sink));
        self.splits.iter().for_each(|split| split.watch.report(top, sink));
    }
}

/// Returns whether the path ends as that of an OPC UA status does. Publishers leave such a status out if it is good.
fn is_opc_ua_status(path: &str) -> bool {
    matches!(path.rsplit('.').next(), Some("Status" | "StatusCode"))
}

fn texts(texts: &Option<Texts>) -> Vec<String> {
    texts.clone().unwrap_or_default().0
}

fn dotted_names(policy: &Policy) -> Vec<String> {
    let names = (policy.include.iter().flat_map(|globs| &globs.0).map(String::as_str))
        .chain(policy.rename.iter().map(|entry| entry.0))
        .chain(policy.tolerance.iter().map(|entry| entry.0))
        .chain(policy.counters.iter().map(|entry| entry.0))
        .chain(policy.units.iter().map(|entry| entry.0))
        .chain(policy.scale.iter().map(|entry| entry.0))
        .chain(policy.offset.iter().map(|entry| entry.0))
        .chain(policy.dedupe.as_deref());
    names.filter(|name| name.contains('.')).map(String::from).collect()
}
