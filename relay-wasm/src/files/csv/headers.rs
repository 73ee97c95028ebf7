//! Matches the names that people put above CSV columns to the names in a policy, the settings that say which
//! fields a stream reads. Headers vary in letter case and punctuation and may end in a unit, so matches are
//! ranked by how close they are. This also ranks headers by how surely they name the time column.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::policy::{MESSAGE_ID_FIELD, Policy};
use wildmatch::WildMatch;

use super::remedies;
use super::table::CsvRow;
use crate::files::{FileError, excerpt};

/// Names of a time column, as [`folded`] writes them, best first.
const TIME_NAMES: [&str; 19] = [
    "time",
    "timestamp",
    "ts",
    "datetime",
    "dateandtime",
    "timeutc",
    "timestamputc",
    "utc",
    "epoch",
    "unixtime",
    "zeitstempel",
    "zeit",
    "uhrzeit",
    "heure",
    "hora",
    "tijd",
    "date",
    "datum",
    "fecha",
];
/// The [`time_rank`] of a name that only hints at a time, such as `created_at`. Plain names of a time rank
/// before it, and all other names after.
pub const HINTS_AT_TIME: usize = TIME_NAMES.len() + 1;

/// Units that follow a name with no brackets. `A` and `C` are left out: they also name phases.
const UNITS: [&str; 24] = [
    "V", "mV", "kV", "mA", "W", "kW", "MW", "Wh", "kWh", "Hz", "Pa", "hPa", "kPa", "bar", "mbar", "psi",
    "ppm", "ppb", "lux", "kg", "mm", "cm", "dB", "degC",
];

/// Returns a name in lower case, without its spaces and punctuation.
fn folded(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Splits a header into its name and unit. `Flow (l/min)`, `Flow [l/min]` and `Flow l/min` all give `Flow`
/// and `l/min`.
pub fn split_unit(header: &str) -> (&str, Option<&str>) {
    let bracketed = header.strip_suffix([')', ']', '）']).and_then(|rest| rest.split_once(['(', '[', '（']));
    let is_unit = |word: &str| {
        UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(word))
            || word.contains(['°', '%', '/', '²', '³', '℃'])
    };
    let Some((name, unit)) = bracketed.or(header.rsplit_once(' ').filter(|(_, word)| is_unit(word))) else {
        return (header, None);
    };
    let name = name.trim_end_matches([' ', ',', '/', '_']);
    let name = name.strip_suffix(" in").unwrap_or(name);
    if name.is_empty() { (header, None) } else { (name, Some(unit.trim())) }
}

/// Returns a header without the `#` that some loggers put before it, and with a number after each name that is
/// repeated, as in `usage`, `usage_2`. The number goes before any unit.
pub fn distinct_names(header: &CsvRow) -> CsvRow {
    let mut names: Vec<_> = header.cells.iter().map(String::from).collect();
    if let Some(first) = header.cell(0).strip_prefix('#').filter(|rest| !rest.is_empty()) {
        names[0] = first.trim_start().into();
    }
    let mut taken: BTreeSet<_> = names.iter().cloned().collect();
    let mut uses = BTreeMap::<String, usize>::new();
    for name in names.iter_mut().filter(|name| !name.is_empty()) {
        let count = uses.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            let (short, unit) = name.split_at(split_unit(name).0.len());
            while !taken.insert(format!("{short}_{count}{unit}")) {
                *count += 1;
            }
            *name = format!("{short}_{count}{unit}");
        }
    }
    CsvRow { cells: names.iter().collect(), ..header.clone() }
}

/// Returns whether two headers name one column. Letter case matters only in a unit, as in `mW` and `MW`.
pub fn is_same_column(first: &str, second: &str) -> bool {
    first.eq_ignore_ascii_case(second) && split_unit(first).1 == split_unit(second).1
}

/// Returns a name in lower case with underscores for spaces, which SQL usually takes without quotes.
pub fn sql_name(name: &str) -> String {
    name.to_lowercase().split_whitespace().collect::<Vec<_>>().join("_")
}

/// Returns how surely a header names the time column. Lower is surer, and a name that the policy gives is 0.
pub fn time_rank(header: &str, policy: &Policy) -> usize {
    let given = policy.csv.time_column.iter().chain(&policy.time_field).flat_map(|names| &names.0);
    if given.into_iter().any(|name| name_distance(header, name).is_some()) {
        return 0;
    }
    usual_time_rank(header)
}

/// Returns the [`time_rank`] of a header that the policy does not name.
pub fn usual_time_rank(header: &str) -> usize {
    let name = folded(split_unit(header).0);
    let hints = ["time", "date", "stamp", "epoch"].iter().any(|hint| name.contains(hint))
        || sql_name(header).ends_with("_at")
        || name == "t";
    match TIME_NAMES.iter().position(|known| *known == name) {
        Some(rank) => rank + 1,
        None if hints => HINTS_AT_TIME,
        None => HINTS_AT_TIME + 1,
    }
}

/// Returns 0 if the header is exactly `name`, 1 if it is apart from case and punctuation, 2 if it is once its
/// unit is dropped too, and otherwise `None`.
fn name_distance(header: &str, name: &str) -> Option<u8> {
    let wanted = folded(name);
    match header {
        _ if header == name => Some(0),
        _ if wanted.is_empty() => None,
        _ if folded(header) == wanted => Some(1),
        _ => (folded(split_unit(header).0) == wanted).then_some(2),
    }
}

/// Returns the index of the column that best matches a name in the policy. Fails if two match equally well.
pub fn find(header: &CsvRow, name: &str) -> Result<Option<usize>, FileError> {
    let columns = header.cells.iter().enumerate();
    let mut matches: Vec<_> =
        columns.filter_map(|(column, cell)| Some((name_distance(cell, name)?, column))).collect();
    matches.sort_unstable();
    match matches[..] {
        [(best, first), (next, second), ..] if best == next => {
            let [one, other] = [first, second].map(|column| excerpt(header.cell(column)));
            let choose = |column: usize| {
                let mut names: Vec<_> = header.cells.iter().collect();
                names[column] = name;
                remedies::columns(format!("It is {}.", excerpt(header.cell(column))), header.line, &names)
            };
            let cause = format!("the columns {one} and {other} could both be the policy's {}", excerpt(name));
            Err(FileError::at(header.line, cause).with_remedies([first, second].map(choose)))
        }
        _ => Ok(matches.first().map(|&(_, column)| column)),
    }
}

/// Returns each column's field name: the policy's spelling where it has one, and otherwise the header's.
pub fn field_names(header: &CsvRow, policy: &Policy) -> Result<Vec<String>, FileError> {
    let (globs, names): (Vec<&str>, Vec<&str>) =
        mentioned(policy).partition(|name| name.contains(['*', '?']));
    let globs: Vec<_> = globs.into_iter().filter(|&glob| glob != "*").map(WildMatch::new).collect();
    let is_mentioned = |name: &str| globs.iter().any(|glob| glob.matches(name));
    let by_glob = |cell: &str| {
        let spellings = [cell.to_owned(), split_unit(cell).0.to_owned(), sql_name(split_unit(cell).0)];
        spellings.into_iter().find(|name| is_mentioned(name)).unwrap_or_else(|| cell.to_owned())
    };
    let mut fields: Vec<(u8, String)> = header.cells.iter().map(|cell| (u8::MAX, by_glob(cell))).collect();
    for name in names {
        if let Some(column) = find(header, name)?
            && let Some(distance) = name_distance(header.cell(column), name)
            && distance < fields[column].0
        {
            fields[column] = (distance, name.into());
        }
    }
    Ok(fields.into_iter().map(|(_, name)| name).collect())
}

/// Returns every name and glob by which a policy refers to a field.
fn mentioned(policy: &Policy) -> impl Iterator<Item = &str> {
    let lists = policy.include.iter().chain(&policy.exclude).chain([&policy.states]).flat_map(|list| &list.0);
    (policy.rename.iter().map(|entry| entry.0))
        .chain(policy.tolerance.iter().map(|entry| entry.0))
        .chain(policy.resolution.iter().map(|entry| entry.0))
        .chain(policy.thresholds.iter().map(|entry| entry.0))
        .chain(policy.counters.iter().map(|entry| entry.0))
        .chain(policy.scale.iter().map(|entry| entry.0))
        .chain(policy.offset.iter().map(|entry| entry.0))
        .chain(policy.units.iter().map(|entry| entry.0))
        .chain(policy.sentinels.iter().map(|entry| entry.0))
        .chain(policy.defaults.iter().map(|entry| entry.0))
        .chain(policy.extra_fields.0.iter().map(|entry| entry.0.as_str()))
        .chain(lists.chain(&policy.dedupe).map(String::as_str))
        .chain([MESSAGE_ID_FIELD])
}
