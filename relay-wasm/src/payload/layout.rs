//! Finds the rows of a JSON or CBOR document. A row is one device's readings at one time: it has that time,
//! dimensions (values that identify the device) and fields (the readings). The keys `rows`, `root`,
//! `time_field`, `dimensions` and `extra_fields` of the policy, which is the stream's settings, say where to
//! look. What is found is written to the sink, which applies the rest of the policy.

use weir_cdm::policy::{Literal, MESSAGE_ID_FIELD, Policy, Texts};

use super::clock::RowTime;
use super::document::Node;
use super::sink::Sink;
use super::text::Raw;
use crate::Rejection;

/// The keys that hold the time unless the policy names another, best first.
const TIME_KEYS: [&str; 3] = ["time", "timestamp", "ts"];

/// Where a policy expects things in a document, and scratch space for reading one.
pub struct Layout {
    /// The path from the top of the document to its rows, if the policy gives one.
    rows: Option<Vec<RowStep>>,
    /// Paths in a row at which its fields may be. The first that holds a value is used.
    roots: Vec<String>,
    time_fields: Vec<String>,
    dimensions: Vec<Lookup>,
    extra_fields: Vec<Lookup>,
    /// The message's own time, for rows that have none.
    shared_stamp: RowTime,
    /// The indexes of the values that serve as something other than a field: first the message's, then the
    /// row's.
    consumed: Vec<usize>,
    /// A buffer for the current field's name.
    name: String,
}

/// One step of the path to the rows.
#[derive(Clone)]
enum RowStep {
    /// Goes to the member with this key.
    Key(String),
    /// Goes to every member or element, whose key or position becomes the dimension of this name.
    Each(String),
}

/// A dimension or an extra field, and the path at which it is found.
struct Lookup {
    name: String,
    path: String,
    /// The value of a dimension whose key is missing.
    default: String,
    /// The index of the value at the top level of the message, which serves rows that lack their own.
    shared: Option<usize>,
}

impl Layout {
    pub fn new(policy: &Policy) -> Self {
        let texts = |texts: &Option<Texts>| texts.clone().unwrap_or_default().0;
        let lookup = |(name, path): &(String, String)| {
            let default = policy.defaults.get(name).map(|value| match value {
                Literal::Number(number) => number.to_string(),
                Literal::Flag(flag) => flag.to_string(),
                Literal::Text(text) => text.clone(),
            });
            Lookup {
                name: name.clone(),
                path: path.clone(),
                default: default.unwrap_or_default(),
                shared: None,
            }
        };
        let steps = policy
            .row_steps()
            .map(|(key, name)| name.map_or(RowStep::Key(key.into()), |name| RowStep::Each(name.into())));
        Self {
            rows: policy.rows.is_some().then(|| steps.collect()),
            roots: texts(&policy.root),
            time_fields: texts(&policy.time_field),
            dimensions: policy.dimensions.0.iter().map(lookup).collect(),
            extra_fields: policy.extra_fields.0.iter().map(lookup).collect(),
            shared_stamp: RowTime::Missing,
            consumed: Vec::new(),
            name: String::new(),
        }
    }

    /// Writes the document's rows to `sink`. `id` is the value that serves as the message's id, if any.
    pub fn read(
        &mut self,
        top: Node<'_>,
        id: Option<Node<'_>>,
        sink: &mut Sink<'_>,
    ) -> Result<(), Rejection> {
        self.consumed.clear();
        self.consumed.extend(id.into_iter().chain(top.get(MESSAGE_ID_FIELD)).map(|node| node.index));
        let has_rows = self.rows.is_some() || self.is_batch(top);
        self.shared_stamp = if has_rows { self.stamp(&[top], sink) } else { RowTime::Missing };
        for lookup in self.dimensions.iter_mut().chain(&mut self.extra_fields) {
            lookup.shared = has_rows.then(|| top.find(&lookup.path)).flatten().map(|node| node.index);
        }
        if !has_rows {
            return self.row(top, sink);
        }
        let steps = self.rows.take();
        let outcome = self.descend(top, steps.as_deref().unwrap_or_default(), sink);
        self.rows = steps;
        outcome
    }

    /// Returns whether the document is an array of rows, which it is if times or dimensions tell its objects
    /// apart. Any other array is one row, whose fields are named by position.
    fn is_batch(&self, top: Node<'_>) -> bool {
        let is_row = |element: Node<'_>| {
            let mut paths = self.time_fields.iter().chain(self.dimensions.iter().map(|lookup| &lookup.path));
            element.children().any(|member| time_rank(member).is_some())
                || paths.any(|path| element.find(path).is_some())
        };
        top.is_array() && top.children().all(Node::is_object) && top.children().any(is_row)
    }

    /// Follows `steps` down from `node`, and writes the rows at their end.
    fn descend(&mut self, node: Node<'_>, steps: &[RowStep], sink: &mut Sink<'_>) -> Result<(), Rejection> {
        match steps.split_first() {
            None if node.is_array() => node.children().try_for_each(|element| self.row(element, sink)),
            None => self.row(node, sink),
            Some((RowStep::Key(key), rest)) => match node.get(key) {
                Some(child) => self.descend(child, rest, sink),
                None => {
                    sink.count(Raw::Absent);
                    sink.advise_once("a message has nothing at the policy's rows, and gives no readings");
                    Ok(())
                }
            },
            Some((RowStep::Each(name), rest)) => {
                let outer = sink.dimensions().len();
                for (position, child) in node.children().enumerate() {
                    let shared = |lookup: &Lookup| lookup.shared == Some(child.index);
                    if self.consumed.contains(&child.index)
                        || self.dimensions.iter().chain(&self.extra_fields).any(shared)
                    {
                        continue;
                    }
                    if node.is_array() {
                        sink.dimensions().push(name, &position.to_string());
                    } else {
                        sink.dimensions().push(name, child.key());
                    }
                    self.descend(child, rest, sink)?;
                    sink.dimensions().truncate(outer);
                }
                Ok(())
            }
        }
    }

    /// Writes one row. Its time and dimensions are looked for in the row, then in its root, then in the
    /// message.
    fn row(&mut self, row: Node<'_>, sink: &mut Sink<'_>) -> Result<(), Rejection> {
        let consumed = self.consumed.len();
        let outer = sink.dimensions().len();
        let holds_fields = |path: &String| row.find(path).filter(|root| root.raw() != Raw::Absent);
        let root = if self.roots.is_empty() { Some(row) } else { self.roots.iter().find_map(holds_fields) };
        let both = [row, root.unwrap_or(row)];
        let scopes = if both[1].index == row.index { &both[..1] } else { &both[..] };
        let find = |lookup: &Lookup| {
            scopes
                .iter()
                .find_map(|scope| scope.find(&lookup.path))
                .or(lookup.shared.map(|index| row.at(index)))
        };

        let inner = scopes.iter().filter(|scope| scope.index > 0);
        self.consumed.extend(inner.filter_map(|scope| scope.get(MESSAGE_ID_FIELD)).map(|node| node.index));
        for dimension in &self.dimensions {
            let node = find(dimension).filter(|node| node.is_scalar());
            self.consumed.extend(node.map(|node| node.index));
            sink.dimensions()
                .push(&dimension.name, node.and_then(Node::spelling).unwrap_or(&dimension.default));
        }
        let stamp = self.stamp(scopes, sink);
        sink.begin(if stamp == RowTime::Missing { self.shared_stamp } else { stamp });
        for field in &self.extra_fields {
            if let Some(node) = find(field) {
                self.name.clone_from(&field.name);
                node.flatten(&mut self.name, &[], &mut |name, raw| sink.field(name, raw))?;
                self.consumed.push(node.index);
            }
        }
        if let Some(root) = root {
            self.name.clear();
            root.flatten(&mut self.name, &self.consumed, &mut |name, raw| sink.field(name, raw))?;
        } else {
            sink.count(Raw::Absent);
            sink.advise_once("a message has nothing at the policy's root, and gives no readings from there");
        }
        sink.end()?;
        self.consumed.truncate(consumed);
        sink.dimensions().truncate(outer);
        Ok(())
    }

    /// Returns the time from the first scope that has one. Its keys are consumed even if it is unusable.
    /// Of several time keys in a scope the best believable one wins, and the others count as refused values.
    fn stamp(&mut self, scopes: &[Node<'_>], sink: &mut Sink<'_>) -> RowTime {
        let mut named =
            self.time_fields.iter().flat_map(|path| scopes.iter().filter_map(|scope| scope.find(path)));
        if let Some(node) = named.find(|node| node.is_scalar()) {
            self.consumed.push(node.index);
            return sink.stamp(node.raw());
        }
        for scope in scopes {
            let mut keys = [None; TIME_KEYS.len()];
            for member in scope.children() {
                if let Some(rank) = time_rank(member) {
                    keys[rank].get_or_insert(member);
                }
            }
            let mut best = RowTime::Missing;
            for node in keys.into_iter().flatten() {
                self.consumed.push(node.index);
                let stamp = sink.stamp(node.raw());
                if best == RowTime::Missing {
                    best = stamp;
                    continue;
                }
                sink.count(Raw::Refused);
                if !sink.is_believable(best) && sink.is_believable(stamp) {
                    best = stamp;
                }
            }
            if best != RowTime::Missing {
                return best;
            }
        }
        RowTime::Missing
    }
}

/// Returns the place of a scalar member's key in [`TIME_KEYS`], or `None` if it is not one of them.
fn time_rank(member: Node<'_>) -> Option<usize> {
    let key = member.key();
    TIME_KEYS.iter().position(|known| known.eq_ignore_ascii_case(key)).filter(|_| member.is_scalar())
}
