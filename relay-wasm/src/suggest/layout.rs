//! Suggests the policy keys that find the rows of JSON or CBOR payloads: `rows`, `root`, `dimensions`,
//! `measure_name`, `time_field` and `quality_field`. A list of tags and values becomes one measure for each tag, and
//! a list of devices one row for each device. Any number that the keys leave unread is named in a comment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::policy::RESERVED_COLUMNS;
use weir_cdm::settings::{key, quoted};

use super::columns::{self, Column, Columns, Source, Step};
use super::comments::{CHECK, NOT_READ, list};
use super::patterns::TopicGroup;
use super::quality::PossibleQuality;
use super::roles::{Roles, is_within};
use super::words;
use crate::payload::document::{Document, Node};

const MAX_MESSAGES: usize = 5_000;
const MAX_LISTS_TRIED: usize = 6;
const MAX_UNITS: usize = 100;

/// How to read a group's payloads.
#[derive(Default)]
pub struct Layout {
    /// Lines of TOML, with comments.
    pub lines: Vec<String>,
    /// Whether reading the payloads without these lines would mix quantities, devices or bad values.
    pub is_needed: bool,
}

pub fn suggest(group: &TopicGroup<'_>) -> Layout {
    let Some(free_part) = group.recognised().free_part() else { return LayoutWriter::new(group).finish() };
    let scope: Vec<_> = free_part.iter().map(|&key| Step::Key(key.into())).collect();
    let mut lists = BTreeMap::new();
    let mut numbers = 0;
    for_each_payload(group, |_, top| {
        columns::find_lists(top, &mut Vec::new(), &mut lists);
        numbers += columns::count_numbers(top);
    });
    let mut lists: Vec<_> = lists.into_iter().filter(|(steps, _)| steps.starts_with(&scope)).collect();
    lists.sort_by_key(|(steps, count)| (Reverse(*count), Reverse(steps.len())));
    lists.truncate(MAX_LISTS_TRIED);
    // An inner list is tried before the one that encloses it, unless it has only a small part of the numbers.
    lists.sort_by_key(|(steps, count)| (count * 2 <= numbers, Reverse(steps.len())));
    let table_at = |steps: &[Step]| {
        let mut table = Columns::default();
        for_each_payload(group, |source, top| table.add(source, top, steps));
        table
    };
    for (steps, count) in &lists {
        let table = table_at(steps);
        let roles = Roles::of(&table, true);
        let is_keyed = matches!(steps.last(), Some(Step::Device | Step::Tag));
        let has_tags = roles.tag.is_some()
            || steps.last() == Some(&Step::Tag)
            || roles.unit.is_some_and(|unit| unit.distinct() > 1);
        let mut row_keys = roles.dimensions.iter().chain(&roles.times);
        let has_rows = is_keyed || row_keys.any(|column| !column.is_outer);
        if has_tags || (has_rows && count * 2 > numbers && scope.is_empty()) {
            return LayoutWriter::new(group).write(Some(steps), scope.len(), &table, &roles);
        }
    }
    if !scope.is_empty() || lists.iter().any(|(steps, _)| steps.is_empty()) {
        return LayoutWriter::new(group).finish();
    }
    let table = table_at(&[]);
    LayoutWriter::new(group).write(None, 0, &table, &Roles::of(&table, false))
}

/// Visits the first message of each topic, then the second of each, and so on, so that no topic is missed.
fn for_each_payload<'a>(group: &TopicGroup<'a>, mut visit: impl FnMut(Source<'a>, Node<'_>)) {
    let mut document = Document::default();
    let rounds = group.members.iter().map(|topic| topic.sample.kept.len()).max().unwrap_or(0);
    let in_turn = (0..rounds).flat_map(|round| {
        group.members.iter().filter_map(move |topic| Some((topic.name, topic.sample.kept.get(round)?)))
    });
    for (message, (topic, kept)) in in_turn.take(MAX_MESSAGES).enumerate() {
        if let Some(top) = group.recognised().scan(&kept.payload, &mut document) {
            visit(Source { topic, message, arrival: kept.arrival }, top);
        }
    }
}

struct LayoutWriter {
    layout: Layout,
    /// The names that dimensions and reserved columns have, in lower case.
    taken: BTreeSet<String>,
    /// The parts of `measure_name` that come from the topic and the rows.
    name_parts: Vec<String>,
    /// Each payload dimension's name and path.
    dimensions: Vec<(String, String)>,
}

impl LayoutWriter {
    fn new(group: &TopicGroup<'_>) -> Self {
        let in_topic = group.levels.iter().filter_map(|level| level.strip_prefix('{')?.strip_suffix('}'));
        Self {
            layout: Layout::default(),
            taken: in_topic.chain(RESERVED_COLUMNS).chain(["field", "topic"]).map(String::from).collect(),
            name_parts: group.quantity_level.map(|_| "{quantity}".into()).into_iter().collect(),
            dimensions: Vec::new(),
        }
    }

    /// Returns `name`, with underscores added if a column has it already.
    fn claim(&mut self, name: &str) -> String {
        let mut name = if name.is_empty() { "key".into() } else { name.to_owned() };
        while !self.taken.insert(name.to_lowercase()) {
            name.push('_');
        }
        name
    }

    fn add(&mut self, line: String) {
        self.layout.lines.push(line);
        self.layout.is_needed = true;
    }

    /// Makes a key's text a part of each measure's name.
    fn name_by(&mut self, dimension: &str, column: &Column) {
        let name = self.claim(dimension);
        // A bare number would be a poor name for a column.
        let prefix =
            if column.is_text() { String::new() } else { words::split(&column.path).join("_") + "_" };
        self.name_parts.push(format!("{prefix}{{{name}}}"));
        self.dimensions.push((name, column.path.clone()));
    }

    /// `steps` is `None` if each payload is one row. The first `scope` steps are a preset's, which reads nothing
    /// outside them.
    fn write(
        mut self,
        steps: Option<&[Step]>,
        scope: usize,
        table: &Columns<'_>,
        roles: &Roles<'_>,
    ) -> Layout {
        let has_outer_ids = !roles.collides(table) && roles.dimensions.iter().any(|it| it.is_outer);
        let is_named_by_topic = !self.name_parts.is_empty();
        let mut path: Vec<_> =
            steps.unwrap_or_default().iter().map(|step| self.step_text(step, has_outer_ids)).collect();
        let is_keyed_by_tag = steps.is_some_and(|steps| steps.last() == Some(&Step::Tag));
        let varies_in_topic = |column: &Column| Roles::default().splits(table, column);
        let tag = roles.tag.filter(|tag| !is_keyed_by_tag && (!is_named_by_topic || varies_in_topic(tag)));
        if let Some(tag) = tag {
            self.name_by("tag", tag);
        }
        let is_unnamed = self.name_parts.is_empty();
        let naming_unit = roles.unit.filter(|unit| {
            !is_keyed_by_tag && (roles.splits(table, unit) || (is_unnamed && unit.distinct() > 1))
        });
        if let Some(unit) = naming_unit {
            self.name_by("unit", unit);
        }
        // A preset's topic says which device a message is from.
        for column in roles.dimensions.iter().filter(|it| !is_keyed_by_tag && (scope == 0 || !it.is_outer)) {
            let name = self.claim(&column.path);
            self.dimensions.push((name, column.path.clone()));
        }

        let is_used = |path: &str| {
            roles.times.iter().any(|time| time.path == path)
                || self.dimensions.iter().any(|(_, used)| used == path)
        };
        let outer = table.outer_numbers.iter().filter(|(depth, path)| *depth >= scope && !is_used(path));
        let mut unread: Vec<_> = outer.cloned().collect();
        let has_root = !self.name_parts.is_empty() && !roles.values.is_empty();
        let has_plain_names = self.name_parts.iter().all(|part| part == "{tag}");
        let list_key =
            steps.filter(|_| has_plain_names).and_then(|steps| list_beside_numbers(steps, table, &unread));
        if let (Some(list_key), Some(last)) = (list_key, path.last_mut()) {
            let part = self.claim("part");
            *last = format!("{{{part}}}");
            self.read_siblings(list_key, &part);
            unread.retain(|(depth, _)| depth + 1 != path.len());
        }
        if steps.is_some() {
            self.add(format!("rows = {}  # each of these is read by itself", quoted(&path.join("."))));
        }
        let mut unread: Vec<_> = unread.into_iter().map(|(_, path)| path).collect();
        if has_root {
            let has_other_rows = list_key.is_some() || is_keyed_by_tag || table.has_bare_rows;
            unread.extend(self.write_root(table, roles, has_other_rows));
        }
        self.write_time_and_quality(roles, steps.is_some() || has_root);
        if let (Some(tag), Some(unit), None, false) = (tag, roles.unit, naming_unit, is_named_by_topic) {
            self.write_units(tag, unit);
        }
        if !unread.is_empty() {
            self.layout
                .lines
                .push(format!("{NOT_READ}{}. extra_fields would add them to each row.", list(&unread)));
        }
        let are_keys_in_rows =
            steps.is_some_and(|steps| steps.iter().all(|step| matches!(step, Step::Key(_))));
        if are_keys_in_rows && naming_unit.is_none() && roles.collides(table) {
            self.layout.lines.push(format!("{CHECK}some messages have several rows for one device, measure and time. If a key tells them apart, add it to dimensions."));
        }
        self.finish()
    }

    /// `has_outer_ids` says that keys tell the elements of an enclosing array apart, so their positions need not.
    fn step_text(&mut self, step: &Step, has_outer_ids: bool) -> String {
        match step {
            Step::Key(key) => key.clone(),
            Step::Element if has_outer_ids => "*".into(),
            Step::Element => format!("{{{}}}", self.claim("position")),
            Step::Device => format!("{{{}}}", self.claim("address")),
            Step::Tag => {
                let text = format!("{{{}}}", self.claim("tag"));
                self.name_parts.push(text.clone());
                text
            }
        }
    }

    /// Reads the members beside the list as rows too, so that each of their numbers is one reading. The member's
    /// key begins each measure's name, and is taken off again for the list.
    fn read_siblings(&mut self, list_key: &str, part: &str) {
        let renames = match self.name_parts.first_mut() {
            Some(first) => {
                first.insert_str(0, &format!("{{{part}}}"));
                format!("{} = \"*\"", quoted(&format!("{list_key}*")))
            }
            None => {
                self.name_parts.push(format!("{{{part}}}"));
                format!("{} = \"*\", {} = \"value\"", quoted(&format!("{list_key}.*")), quoted(list_key))
            }
        };
        self.add(format!(
            "rename = {{ {renames} }}  # the fields beside the list are read too, under their own names"
        ));
    }

    /// Writes where a row's value is, and returns the keys of the rows that this leaves unread.
    fn write_root(&mut self, table: &Columns<'_>, roles: &Roles<'_>, has_other_rows: bool) -> Vec<String> {
        let mut roots: Vec<_> = roles.values.iter().map(|value| value.path.clone()).collect();
        roots.sort_by_key(|path| Reverse(path.matches('.').count()));
        let qualities = roles.quality.iter().flat_map(|quality| &quality.paths);
        let dimensions = self.dimensions.iter().map(|(_, path)| path);
        let used: Vec<_> = roots.iter().chain(qualities).chain(dimensions).collect();
        let others = table.columns.iter().filter(|column| {
            let has_role = roles.times.iter().chain(&roles.unit).any(|known| known.path == column.path);
            !column.is_outer && !has_role && !used.iter().any(|path| is_within(&column.path, path))
        });
        let is_reading = |column: &&Column| {
            column.share(|cell| cell.is_text()) < 1.0
                && !words::is_sequence_key(&column.path)
                && !words::ends_in(&column.path, "id type picoseconds")
        };
        let (extra, unread): (Vec<_>, Vec<_>) = others.partition(is_reading);
        let paths =
            |columns: Vec<&Column>| columns.iter().map(|column| column.path.clone()).collect::<Vec<_>>();
        if has_other_rows {
            roots.push(String::new());
        }
        self.layout.lines.push(format!("root = [{}]  # where the value is", list(&roots)));
        if !extra.is_empty() {
            self.layout.lines.push(format!("extra_fields = [{}]", list(&paths(extra))));
        }
        paths(unread)
    }

    fn write_time_and_quality(&mut self, roles: &Roles<'_>, is_reshaped: bool) {
        let is_usual = |path: &str| ["time", "timestamp", "ts"].contains(&path.to_lowercase().as_str());
        if roles.times.first().is_some_and(|best| !is_usual(&best.path)) {
            // The others serve rows that lack the best, as OPC UA's do when their source gave no time.
            let count = if is_reshaped { roles.times.len() } else { 1 };
            let mut paths: Vec<_> = roles.times[..count].iter().map(|column| column.path.clone()).collect();
            paths.dedup();
            self.layout.lines.push(format!("time_field = [{}]", list(&paths)));
        }
        if let Some(PossibleQuality { path, good }) = &roles.possible_quality {
            let path = quoted(path);
            self.layout.lines.extend([
                format!("{CHECK}{path} may be the quality of the values beside it. If so, uncomment quality_field and good_quality, or else bad values become readings."),
                format!("# quality_field = [{path}]"),
                format!("# good_quality = {good}"),
            ]);
        }
        let Some(quality) = &roles.quality else { return };
        self.add(format!(
            "quality_field = [{}]  # values that are not good are left out, and counted",
            list(&quality.paths)
        ));
        let Some(good) = &quality.good else { return };
        self.add(format!("good_quality = {good}"));
        if quality.is_guess {
            self.layout.lines.push(format!(
                "{CHECK}{good} in {} is taken to mean good. Devices differ, so see the manual, and correct good_quality if it does not.",
                list(&quality.paths)
            ));
        }
    }

    fn write_units(&mut self, tag: &Column, unit: &Column) {
        let units: BTreeMap<_, _> =
            unit.cells.iter().map(|(&row, cell)| (tag.text(row), &cell.text)).collect();
        let plain =
            units.iter().filter(|(name, _)| tag.is_text() && !name.is_empty() && !name.contains(['*', '?']));
        let lines =
            plain.take(MAX_UNITS).map(|(name, unit)| format!("units.{} = {}", key(name), quoted(unit)));
        self.layout.lines.extend(lines);
    }

    fn finish(mut self) -> Layout {
        let mut first = Vec::new();
        if !self.dimensions.is_empty() {
            self.layout.is_needed = true;
            let pairs: Vec<_> = self
                .dimensions
                .iter()
                .map(|(name, path)| format!("{} = {}", key(name), quoted(path)))
                .collect();
            first.push(format!(
                "dimensions = {{ {} }}  # keys that say whose reading a row is",
                pairs.join(", ")
            ));
        }
        if !self.name_parts.is_empty() {
            first.push(format!(
                "measure_name = {}  # this names the column",
                quoted(&self.name_parts.join("_"))
            ));
        }
        self.layout.lines.splice(0..0, first);
        self.layout
    }
}

/// Returns the list's key, if there are unread numbers beside it and every member there can be read as a row. An
/// array there cannot, since its elements would become one series.
fn list_beside_numbers<'a>(
    steps: &'a [Step],
    table: &Columns<'_>,
    unread: &[(usize, String)],
) -> Option<&'a str> {
    let Some(Step::Key(list_key)) = steps.last() else { return None };
    let has_numbers = unread.iter().any(|(depth, path)| {
        depth + 1 == steps.len() && !words::is_sequence_key(path) && !words::ends_in(path, "id version")
    });
    let is_plain = steps.iter().all(|step| matches!(step, Step::Key(_))) && !list_key.contains(['*', '?']);
    let are_rows =
        table.siblings.iter().all(|(key, is_array)| !is_array && !key.starts_with(list_key.as_str()));
    (has_numbers && is_plain && are_rows).then_some(list_key)
}
