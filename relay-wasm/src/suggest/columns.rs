//! Finds the lists in sampled JSON or CBOR payloads, and lays a list's rows out as columns, so that the role of
//! each key can be judged from all its values at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::DecimalMark;
use weir_cdm::time::{SECOND, Time};

use super::words;
use crate::payload::document::Node;
use crate::payload::text::{self, Raw};

/// The years 2000 to 2099.
pub const PLAUSIBLE_TIMES: Range<Time> = 946_684_800 * SECOND..4_102_444_800 * SECOND;
/// The share of the values that have to fit a role.
pub const NEARLY_ALL: f64 = 0.9;
const MAX_STEPS: usize = 5;
const MAX_LISTS: usize = 64;
const MAX_COLUMNS: usize = 256;
const MAX_CELLS: usize = 200_000;
const MAX_TEXT_BYTES: usize = 256;

/// One step of the path from the top of a payload to its rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Key(String),
    /// Every element of an array that encloses the list.
    Element,
    /// Every member of an object whose keys are devices' addresses.
    Device,
    /// Every member of an object whose keys are tags, each with a value and its time or quality.
    Tag,
}

/// One sampled message.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub topic: &'a str,
    /// The message's number in the sample.
    pub message: usize,
    pub arrival: Option<Time>,
}

/// A scalar that is not null.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub text: String,
    /// The value as a number, whether or not it is in quotes.
    pub number: Option<Decimal>,
    pub flag: Option<bool>,
}

/// The values that one key has in the rows.
pub struct Column {
    pub path: String,
    /// Whether the key is in an object that encloses the rows, rather than in the rows themselves.
    pub is_outer: bool,
    /// The cells by the index of their row.
    pub cells: BTreeMap<usize, Cell>,
}

/// The rows at one path in all the sampled messages.
#[derive(Default)]
pub struct Columns<'a> {
    /// The message that each row is from.
    pub rows: Vec<Source<'a>>,
    pub columns: Vec<Column>,
    /// The keys of the numbers and flags outside the rows, each with the number of steps to the object that has it.
    pub outer_numbers: BTreeSet<(usize, String)>,
    /// The keys beside the last step to the list, each with whether it ever held an array.
    pub siblings: BTreeMap<String, bool>,
    /// Whether any row was a bare value rather than an object.
    pub has_bare_rows: bool,
    indexes: BTreeMap<(bool, String), usize>,
    cell_count: usize,
}

impl Cell {
    fn of(node: Node<'_>) -> Option<Self> {
        let spelling = node.spelling()?;
        let (number, flag) = match text::interpret(spelling, DecimalMark::Point) {
            Raw::Absent => return None,
            Raw::Flag(flag) => (None, Some(flag)),
            _ => (node.number(), None),
        };
        Some(Self { text: spelling[..spelling.floor_char_boundary(MAX_TEXT_BYTES)].into(), number, flag })
    }

    pub fn is_text(&self) -> bool {
        self.number.is_none() && self.flag.is_none()
    }
}

impl Column {
    /// Returns the fraction of the cells that pass the test.
    pub fn share(&self, test: impl Fn(&Cell) -> bool) -> f64 {
        self.cells.values().filter(|cell| test(cell)).count() as f64 / self.cells.len().max(1) as f64
    }

    pub fn is_text(&self) -> bool {
        self.share(Cell::is_text) > 0.5
    }

    pub fn distinct(&self) -> usize {
        self.cells.values().map(|cell| &cell.text).collect::<BTreeSet<_>>().len()
    }

    /// Returns the text in a row, which is empty if the row lacks the key.
    pub fn text(&self, row: usize) -> &str {
        self.cells.get(&row).map_or("", |cell| &cell.text)
    }
}

impl<'a> Columns<'a> {
    /// Adds the rows that `steps` lead to in one payload.
    pub fn add(&mut self, source: Source<'a>, top: Node<'_>, steps: &[Step]) {
        self.descend(source, top, steps, 0, &mut Vec::new());
    }

    /// `outer` holds the scalars of the enclosing objects, outermost first.
    fn descend(
        &mut self,
        source: Source<'a>,
        node: Node<'_>,
        steps: &[Step],
        depth: usize,
        outer: &mut Vec<(String, Cell)>,
    ) {
        match steps.get(depth) {
            None if node.is_array() => node.children().for_each(|row| self.add_row(source, row, outer)),
            None => self.add_row(source, node, outer),
            Some(Step::Key(key)) => {
                let enclosing = outer.len();
                for sibling in node.children().filter(|sibling| sibling.key() != key) {
                    if depth + 1 == steps.len() && self.siblings.len() < MAX_COLUMNS {
                        *self.siblings.entry(sibling.key().into()).or_default() |= sibling.is_array();
                    }
                    for (path, cell) in cells(sibling, sibling.key()) {
                        if !cell.is_text() && self.outer_numbers.len() < MAX_COLUMNS {
                            self.outer_numbers.insert((depth, path.clone()));
                        }
                        if outer.len() < MAX_COLUMNS {
                            outer.push((path, cell));
                        }
                    }
                }
                if let Some(child) = node.get(key) {
                    self.descend(source, child, steps, depth + 1, outer);
                }
                outer.truncate(enclosing);
            }
            Some(Step::Element | Step::Device | Step::Tag) => {
                node.children().for_each(|child| self.descend(source, child, steps, depth + 1, outer));
            }
        }
    }

    fn add_row(&mut self, source: Source<'a>, row: Node<'_>, outer: &[(String, Cell)]) {
        self.has_bare_rows |= Cell::of(row).is_some_and(|cell| !cell.is_text());
        if self.cell_count >= MAX_CELLS || !row.is_object() {
            return;
        }
        let index = self.rows.len();
        self.rows.push(source);
        self.cell_count += 1;
        let own = cells(row, "").into_iter().map(|cell| (false, cell));
        for (is_outer, (path, cell)) in own.chain(outer.iter().map(|cell| (true, cell.clone()))) {
            let key = (is_outer, path);
            if !self.indexes.contains_key(&key) && self.columns.len() < MAX_COLUMNS {
                self.indexes.insert(key.clone(), self.columns.len());
                self.columns.push(Column { path: key.1.clone(), is_outer, cells: BTreeMap::new() });
            }
            if let Some(&column) = self.indexes.get(&key) {
                self.columns[column].cells.insert(index, cell);
                self.cell_count += 1;
            }
        }
    }
}

/// Returns the path and value of each scalar in or below `node`, whose own path is `prefix`.
fn cells(node: Node<'_>, prefix: &str) -> Vec<(String, Cell)> {
    if prefix.len() > MAX_TEXT_BYTES {
        return Vec::new();
    }
    if node.is_scalar() {
        return Cell::of(node).map(|cell| (prefix.into(), cell)).into_iter().collect();
    }
    let dot = if prefix.is_empty() { "" } else { "." };
    let below = node.children().enumerate().flat_map(|(position, child)| {
        let step = if node.is_array() { position.to_string() } else { child.key().into() };
        cells(child, &format!("{prefix}{dot}{step}"))
    });
    below.take(MAX_COLUMNS).collect()
}

/// Returns the number of numbers and flags in or below `node`.
pub fn count_numbers(node: Node<'_>) -> usize {
    if node.is_scalar() {
        return usize::from(Cell::of(node).is_some_and(|cell| !cell.is_text()));
    }
    node.children().map(count_numbers).sum()
}

/// Adds the path of each list of objects in or below `node` to `lists`, with the count of the numbers in it.
pub fn find_lists(node: Node<'_>, steps: &mut Vec<Step>, lists: &mut BTreeMap<Vec<Step>, usize>) {
    let mut record = |steps: Vec<Step>| {
        if lists.len() < MAX_LISTS || lists.contains_key(&steps) {
            *lists.entry(steps).or_default() += count_numbers(node);
        }
    };
    if node.children().next().is_none() || steps.len() > MAX_STEPS {
        return;
    }
    if node.is_array() {
        if !node.children().all(Node::is_object) {
            return;
        }
        record(steps.clone());
    } else if let Some(step) = keyed_step(node) {
        return record([steps.as_slice(), &[step]].concat());
    }
    for child in node.children() {
        // The policy key `rows` cannot name a key that has these marks.
        if node.is_object() && (child.key().is_empty() || child.key().contains(['.', '{', '}', '*'])) {
            continue;
        }
        steps.push(if node.is_array() { Step::Element } else { Step::Key(child.key().into()) });
        find_lists(child, steps, lists);
        steps.pop();
    }
}

/// Returns the step to an object's members if they are rows, whose keys are data.
fn keyed_step(object: Node<'_>) -> Option<Step> {
    if object.children().all(|member| member.is_object() && words::is_hardware_address(member.key())) {
        return Some(Step::Device);
    }
    let is_wrapper = |member: Node<'_>| {
        let has = |test: fn(&str) -> bool| member.children().any(|it| it.is_scalar() && test(it.key()));
        !words::is_value_key(member.key())
            && has(words::is_value_key)
            && has(|key| words::is_time_key(key) || words::is_key(key, "q quality status"))
    };
    let mut nested = object.children().filter(|member| !member.is_scalar()).peekable();
    (nested.peek().is_some() && nested.all(is_wrapper)).then_some(Step::Tag)
}

/// Calls `visit` with each scalar and its path. In the path, `[]` stands for any position and any device's address.
pub fn visit_outline<'a>(node: Node<'a>, path: &mut String, visit: &mut impl FnMut(&str, Node<'a>)) {
    if node.is_scalar() {
        return visit(path, node);
    }
    let length = path.len();
    for child in node.children() {
        if node.is_array() || words::is_hardware_address(child.key()) {
            path.push_str("[]");
        } else if length + child.key().len() < MAX_TEXT_BYTES {
            path.push_str(if length == 0 { "" } else { "." });
            path.push_str(child.key());
        }
        visit_outline(child, path, visit);
        path.truncate(length);
    }
}
