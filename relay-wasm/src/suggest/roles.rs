//! Works out which keys of a list's rows hold the time, the quality, the value, the tag that names the value, its
//! unit, and the ids of devices. Each choice goes by the values that a key has, with its name as a hint.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::time::HOUR;

use super::columns::{Cell, Column, Columns, NEARLY_ALL, PLAUSIBLE_TIMES};
use super::quality::{PossibleQuality, QualityKeys, possible_quality, quality_keys};
use super::words;
use crate::payload::timestamp::TimeParser;

/// A key of single messages with this many values is taken to identify messages rather than devices.
const MAX_DEVICES_ON_A_TOPIC: usize = 1_000;
const MAX_DIMENSIONS: usize = 6;

#[derive(Default)]
pub struct Roles<'a> {
    /// The keys that hold a time, best first.
    pub times: Vec<&'a Column>,
    pub quality: Option<QualityKeys>,
    /// A key to offer to the user, if none plainly holds a quality.
    pub possible_quality: Option<PossibleQuality>,
    /// The keys that hold a value whose name is elsewhere. No row has more than one of them.
    pub values: Vec<&'a Column>,
    pub tag: Option<&'a Column>,
    pub unit: Option<&'a Column>,
    pub dimensions: Vec<&'a Column>,
}

impl<'a> Roles<'a> {
    /// `is_list` is false if each payload is a single row.
    pub fn of(table: &'a Columns<'_>, is_list: bool) -> Self {
        // A policy's path finds the row's own key first, and so cannot reach an outer key of the same name.
        let is_hidden = |outer: &Column| {
            outer.is_outer && table.columns.iter().any(|own| !own.is_outer && own.path == outer.path)
        };
        let mut free: Vec<_> = table.columns.iter().filter(|column| !is_hidden(column)).collect();
        let mut times: Vec<_> = free.extract_if(.., |column| is_time(table, column)).collect();
        times.sort_by_key(|column| time_rank(column));
        let mut values = named_values(&free);
        let quality = quality_keys(&free, &values, is_list);
        let possible_quality = if quality.is_none() { possible_quality(&free) } else { None };
        let quality_paths = quality.iter().flat_map(|quality| &quality.paths);
        free.retain(|column| !quality_paths.clone().any(|path| is_within(&column.path, path)));
        if values.is_empty() {
            values.extend(only_number(&free, is_list));
        }
        free.retain(|column| !values.iter().any(|value| is_within(&column.path, &value.path)));

        let mut roles = Self { times, quality, possible_quality, values, ..Self::default() };
        if !roles.values.is_empty() {
            let is_unit =
                |column: &&Column| !column.is_outer && column.is_text() && words::is_unit_key(&column.path);
            roles.unit = free.iter().position(is_unit).map(|index| free.remove(index));
            let ranked = free
                .iter()
                .enumerate()
                .filter_map(|(index, it)| Some((tag_rank(table, it, is_list)?, index)));
            roles.tag = ranked.min().map(|(_, index)| free.remove(index));
        }
        free.sort_by_key(|column| !words::is_device_key(&column.path));
        for column in free {
            if roles.dimensions.len() < MAX_DIMENSIONS && roles.is_dimension(table, column, is_list) {
                roles.dimensions.push(column);
            }
        }
        roles
    }

    fn is_dimension(&self, table: &Columns<'_>, column: &Column, is_list: bool) -> bool {
        let path = &column.path;
        let is_whole = column.share(|cell| cell.number.is_none_or(|number| number.exponent() >= 0)) == 1.0;
        let is_known = self.dimensions.iter().any(|known| known.path == *path);
        let is_in_array = path.split('.').any(|key| key.parse::<usize>().is_ok());
        if !is_whole || is_known || is_in_array || words::is_sequence_key(path) {
            return false;
        }
        let is_address = column.share(|cell| words::is_hardware_address(&cell.text)) > NEARLY_ALL;
        let names_device = words::is_device_key(path) || (is_address && column.is_text());
        let is_identity =
            names_device || words::is_identity_name(path) || words::ends_in(path, "id idx uri url");
        let distinct = column.distinct();
        let messages = column.cells.keys().map(|&row| table.rows[row].message).collect::<BTreeSet<_>>().len();
        if !is_list || column.is_outer {
            // An id that seldom repeats identifies messages instead.
            let repeats = distinct < MAX_DEVICES_ON_A_TOPIC
                && (distinct * 2 <= messages
                    || is_address
                    || differs_within_messages(table, column) && distinct * 2 <= column.cells.len());
            let is_in_topic =
                column.cells.iter().all(|(&row, cell)| table.rows[row].topic.contains(&cell.text));
            let may_gain_devices = names_device && (is_list || self.tag.is_some()) && !is_in_topic;
            let differs = column.is_text() && differs_within_messages(table, column);
            return (is_identity || differs)
                && (repeats || messages == 1)
                && (may_gain_devices || self.splits(table, column));
        }
        let repeats = distinct * 2 <= column.cells.len() || messages < 3 || is_address;
        let is_label = is_identity
            || (column.is_text() && differs_within_messages(table, column) && self.collides(table));
        repeats && is_label && (self.splits(table, column) || (names_device && self.dimensions.is_empty()))
    }

    /// Returns what identifies a row's series, by the roles that have been chosen so far.
    fn series(&self, table: &Columns<'a>, row: usize) -> Vec<&'a str> {
        let keys = self.tag.iter().chain(&self.dimensions).map(|column| column.text(row));
        keys.chain([table.rows[row].topic]).collect()
    }

    /// Returns whether the column has several values within what would otherwise be one series.
    pub fn splits(&self, table: &Columns<'a>, column: &Column) -> bool {
        let mut first = BTreeMap::new();
        column
            .cells
            .iter()
            .any(|(&row, cell)| *first.entry(self.series(table, row)).or_insert(&cell.text) != &cell.text)
    }

    /// Returns whether some message has two rows with the same series and time.
    pub fn collides(&self, table: &Columns<'a>) -> bool {
        let mut seen = BTreeSet::new();
        (0..table.rows.len()).any(|row| {
            let time = self.times.first().map(|column| column.text(row));
            !seen.insert((table.rows[row].message, time, self.series(table, row)))
        })
    }
}

/// Returns whether `path` is `parent` or lies below it.
pub fn is_within(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn differs_within_messages(table: &Columns<'_>, column: &Column) -> bool {
    let mut first = BTreeMap::new();
    column
        .cells
        .iter()
        .any(|(&row, cell)| *first.entry(table.rows[row].message).or_insert(&cell.text) != &cell.text)
}

/// Returns whether a key holds the times of readings. They have to keep close to the arrivals, or else be named as
/// times and change in most messages, unlike those of `calibrated_at`.
fn is_time(table: &Columns<'_>, column: &Column) -> bool {
    const CELLS_TRIED: usize = 200;
    const MIN_MESSAGES_PER_TOPIC: usize = 5;
    let parser = TimeParser::default();
    let sources = || column.cells.iter().map(|(&row, cell)| (table.rows[row], &cell.text));
    let topics = sources().map(|(source, _)| source.topic).collect::<BTreeSet<_>>().len();
    let messages = sources().map(|(source, _)| source.message).collect::<BTreeSet<_>>().len();
    let times = sources().map(|(source, text)| (source.topic, text)).collect::<BTreeSet<_>>().len();
    let is_named = words::is_time_key(&column.path);
    let is_constant = times == topics && (!is_named || messages > MIN_MESSAGES_PER_TOPIC * topics);
    let needs_no_arrival =
        is_named && (times * 2 > messages || words::is_key(&column.path, "time timestamp ts"));
    let fits = |(&row, cell): (&usize, &Cell)| {
        let arrival = table.rows[row].arrival;
        let time = parser.instant(&cell.text, arrival.unwrap_or_default());
        time.filter(|time| PLAUSIBLE_TIMES.contains(time)).is_some_and(|time| {
            needs_no_arrival || arrival.is_some_and(|arrival| time.abs_diff(arrival) < HOUR.unsigned_abs())
        })
    };
    let tried = column.cells.iter().take(CELLS_TRIED);
    tried.clone().filter(|&cell| fits(cell)).count() * 2 > tried.count() && !is_constant
}

/// Orders times: the row's before the message's, and the source's before the publisher's.
fn time_rank(column: &Column) -> (bool, u8) {
    let has = |list: &[&str]| words::split(&column.path).iter().any(|word| list.contains(&word.as_str()));
    let rank = if has(&["source", "measured", "sample", "sampled"]) {
        0
    } else if words::is_key(&column.path, "time timestamp ts") {
        1
    } else if has(&["server", "received", "sent", "published", "gateway"]) {
        3
    } else {
        2
    };
    (column.is_outer, rank)
}

/// Returns the keys that are named as values: the fullest, and those that take its place in other rows.
fn named_values<'a>(free: &[&'a Column]) -> Vec<&'a Column> {
    let is_candidate = |column: &&Column| {
        let mut parents = column.path.rsplit('.').skip(1);
        !column.is_outer && words::is_value_key(&column.path) && parents.all(words::is_value_key)
    };
    let mut candidates: Vec<_> = free.iter().copied().filter(is_candidate).collect();
    candidates.sort_by_key(|column| {
        (column.share(Cell::is_text) == 1.0, std::cmp::Reverse(column.cells.len()), column.path.len())
    });
    let mut values: Vec<&Column> = Vec::new();
    for column in candidates {
        let shares_a_row = |known: &&Column| column.cells.keys().any(|row| known.cells.contains_key(row));
        let has_numbers = column.share(Cell::is_text) < 1.0;
        if !values.iter().any(shares_a_row) && (has_numbers || !values.is_empty()) {
            values.push(column);
        }
    }
    values
}

/// Returns the rows' only number, if its key does not say what it measures and some text may.
fn only_number<'a>(free: &[&'a Column], is_list: bool) -> Option<&'a Column> {
    let own = || free.iter().copied().filter(|column| !column.is_outer);
    let numbers: Vec<_> =
        own().filter(|column| !column.is_text() && !words::is_code_name(&column.path)).collect();
    let [number] = numbers[..] else { return None };
    let may_name_it = |column: &Column| {
        let is_label = is_list && !words::is_device_key(&column.path) && number.path.len() <= 3;
        column.is_text()
            && column.distinct() > 1
            && (is_label || column.share(|cell| words::is_quantity(&cell.text)) > 0.5)
    };
    (!words::is_quantity(&number.path) && own().any(may_name_it)).then_some(number)
}

/// Returns how well a key serves as the name of the row's value, where lower is better. `None` if it does not.
fn tag_rank(table: &Columns<'_>, column: &Column, is_list: bool) -> Option<(u8, usize)> {
    let path = &column.path;
    let is_address = column.share(|cell| words::is_hardware_address(&cell.text)) > 0.5;
    let is_data_type = column.share(|cell| {
        let name = cell.text.trim_end_matches(|c: char| c.is_ascii_digit());
        words::is_key(name, "int uint integer float double real number bool boolean string word long short")
    }) > 0.5;
    let is_sparse = (column.cells.len() as f64) < NEARLY_ALL * table.rows.len() as f64;
    let never_repeats =
        column.distinct() == column.cells.len() && table.rows.last().is_some_and(|last| last.message > 20);
    if is_address
        || is_data_type
        || is_sparse
        || (never_repeats && !words::is_tag_key(path))
        || words::is_sequence_key(path)
    {
        return None;
    }
    let names_quantities = column.share(|cell| words::is_quantity(&cell.text)) > 0.3;
    let varies = column.distinct() > 1;
    let rank = if !column.is_text() {
        let is_number_of_tag = words::is_tag_key(path) || words::ends_in(path, "id addr address channel ch");
        (is_list && is_number_of_tag && !column.is_outer && differs_within_messages(table, column))
            .then_some(6)?
    } else if column.is_outer {
        (names_quantities && varies && !words::is_device_key(path)).then_some(5)?
    } else if words::is_key(path, "displayname tagname tag") && varies {
        0
    } else if names_quantities && (varies || !words::is_device_key(path)) {
        if varies { 1 } else { 4 }
    } else if words::is_tag_key(path) {
        if varies { 2 } else { (is_list || !words::ends_in(path, "type kind")).then_some(4)? }
    } else if words::is_device_key(path) || !is_list {
        return None;
    } else if words::ends_in(path, "id name n label") {
        if varies { 3 } else { 4 }
    } else {
        differs_within_messages(table, column).then_some(5)?
    };
    Some((rank, column.cells.values().map(|cell| cell.text.len()).sum()))
}
