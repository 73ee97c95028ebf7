//! Guesses a policy (the settings by which data is read and compressed) for a CSV file that has none. The
//! policy is lossless: it allows no error in the readings. Each column other than the time becomes a
//! dimension (which device a row is from), a measure (a number) or a state (a text).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_cdm::policy::{Policy, RESERVED_COLUMNS};
use weir_cdm::settings::{key, quoted};

use super::cells::{ColumnContent, ColumnParser, is_time};
use super::headers::{split_unit, sql_name};
use super::message::fits_topic_level;
use super::sample::Sample;
use super::table::CsvRow;
use super::times::TimeColumns;
use crate::files::FileError;
use crate::files::notes::Notes;
use crate::suggest::{is_identity_name, period_for};

/// A column whose name ends in one of these words describes a device's condition, and does not identify it.
const STATE_WORDS: [&str; 16] = [
    "state", "status", "mode", "alarm", "error", "fault", "event", "quality", "unit", "note", "notes",
    "remark", "remarks", "comment", "comments", "message",
];

/// What is guessed about one column.
struct ColumnGuess<'a> {
    index: usize,
    name: String,
    unit: Option<&'a str>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Dimension,
    Measure,
    State,
}

/// Returns a policy in TOML for the stream named `stream`, from the first lines of a file.
pub fn guess_policy(head: &[u8], stream: &str) -> Result<String, FileError> {
    let blank =
        Policy::from_toml("name = 'blank'\ntopic = 'blank'").expect("a name and a topic are a policy");
    let mut sample = Sample::take(head, &blank)?;
    let mut times = TimeColumns::find(&mut sample, &blank, &mut Notes::default())?;
    let columns = columns(&sample, &times);
    let with_role = |role| columns.iter().filter(move |column| column.role == role);
    let list = |columns: Vec<&ColumnGuess<'_>>| {
        columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
    };

    // A dimension becomes a level of the topic if its name and values can be written there.
    let (levels, others): (Vec<_>, Vec<_>) = with_role(Role::Dimension).partition(|column| {
        !column.name.contains(['/', '{', '}']) && sample.column(column.index).all(fits_topic_level)
    });
    let levels: String = levels.iter().map(|column| format!("/{{{}}}", column.name)).collect();
    let topic = format!("sdm/{}{levels}", stream.replace(['{', '}'], "_"));
    let dimensions: Vec<_> = with_role(Role::Dimension).map(|column| column.index).collect();
    let period = period_for(usual_interval(&sample, &mut times, &dimensions));
    let mut lines =
        vec![format!("name = {}\ntopic = {}\nperiod = \"{period}\"", quoted(stream), quoted(&topic))];
    if !others.is_empty() {
        lines.push(format!("dimensions = [{}]", list(others)));
    }
    if with_role(Role::State).next().is_some() {
        lines.push(format!("states = [{}]", list(with_role(Role::State).collect())));
    }
    lines.push(
        "\n# How far a merged value may lie from a reading, as in 0.5 or \"2%\". With 0, nothing is lost."
            .into(),
    );
    lines.push("[tolerance]".into());
    lines.extend(with_role(Role::Measure).map(|column| format!("{} = 0", key(&column.name))));
    let units: Vec<_> = with_role(Role::Measure)
        .filter_map(|column| Some(format!("{} = {}", key(&column.name), quoted(column.unit?))))
        .collect();
    if !units.is_empty() {
        lines.push(format!("\n[units]\n{}", units.join("\n")));
    }
    let text = lines.join("\n") + "\n";
    Policy::from_toml(&text).map_err(|error| {
        FileError::at(sample.header.line, format!("these names do not make a policy: {error}"))
    })?;
    Ok(text)
}

/// Returns a guess for each column that has a name and does not hold the time.
fn columns<'a>(sample: &'a Sample, times: &TimeColumns) -> Vec<ColumnGuess<'a>> {
    let is_free = |index: &usize| !times.columns.contains(index) && !times.repeats.contains(index);
    let named: Vec<_> = sample
        .header
        .cells
        .iter()
        .enumerate()
        .filter(|(index, cell)| is_free(index) && !cell.is_empty())
        .collect();
    let mut uses = BTreeMap::<String, usize>::new();
    for (_, header) in &named {
        *uses.entry(sql_name(split_unit(header).0)).or_default() += 1;
    }
    let guess = |&(index, header): &(usize, &'a str)| {
        let (short, unit) = split_unit(header);
        // Columns that differ only in their unit or letter case keep their whole headers.
        let mut name = if uses[&sql_name(short)] > 1 { header.into() } else { sql_name(short) };
        if RESERVED_COLUMNS.contains(&name.as_str()) || ["timestamp", "ts"].contains(&name.as_str()) {
            name.push('_');
        }
        ColumnGuess { index, role: role(sample, index, short), name, unit }
    };
    named.iter().map(guess).collect()
}

/// Guesses a column's role. Text is a dimension unless there is a sign against it: a needless dimension
/// only costs bytes, whereas a missing one mixes the readings of several devices.
fn role(sample: &Sample, index: usize, header: &str) -> Role {
    let cells = sample.column(index);
    let count = cells.clone().count();
    let distinct = cells.clone().collect::<BTreeSet<_>>().len();
    let repeats = distinct * 2 <= count || distinct == 1;
    let name = sql_name(header);
    let names_state = name.rsplit(['_', '-', '.']).next().is_some_and(|word| STATE_WORDS.contains(&word));
    match ColumnParser::examine(cells.clone()).content {
        // A bare `id` that never repeats numbers the rows.
        ColumnContent::Numbers
            if is_identity_name(header) && (repeats || name != "id") && cells.clone().all(is_whole) =>
        {
            Role::Dimension
        }
        ColumnContent::Numbers | ColumnContent::Flags | ColumnContent::Unknown => Role::Measure,
        ColumnContent::Text if is_identity_name(header) && (repeats || name != "id") => Role::Dimension,
        ColumnContent::Text if names_state || !repeats || cells.take(1).all(is_time) => Role::State,
        ColumnContent::Text => Role::Dimension,
    }
}

fn is_whole(cell: &str) -> bool {
    cell.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns the median time between two rows of one device, or `None` if no device has two.
fn usual_interval(sample: &Sample, times: &mut TimeColumns, dimensions: &[usize]) -> Option<Duration> {
    let notes = &mut Notes::default();
    let device = |row| dimensions.iter().map(|&index| CsvRow::cell(row, index)).collect::<Vec<_>>();
    let rows: BTreeSet<_> =
        sample.rows.iter().filter_map(|row| Some((device(row), times.read(row, notes).ok()?))).collect();
    let pairs = rows.iter().zip(rows.iter().skip(1)).filter(|(earlier, later)| earlier.0 == later.0);
    let mut intervals: Vec<_> = pairs.map(|(earlier, later)| later.1.abs_diff(earlier.1)).collect();
    intervals.sort_unstable();
    intervals.get(intervals.len() / 2).copied().map(Duration::from_nanos)
}
