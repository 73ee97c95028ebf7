//! Guesses a policy (the settings by which data is read and compressed) for a CSV file that has none. The
//! policy is lossless: it allows no error in the readings. Each column other than the time becomes a
//! dimension (which device a row is from), a measure (a number) or a state (a text).

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::time::Duration;

use weir_cdm::policy::{Policy, RESERVED_COLUMNS};
use weir_cdm::settings::{key, quoted};

use super::cells::{ColumnContent, ColumnParser, is_number, is_time};
use super::devices::Devices;
use super::headers::{split_unit, sql_name};
use super::message::fits_topic_level;
use super::sample::Sample;
use super::times::TimeColumns;
use crate::files::notes::Notes;
use crate::files::source::TextSource;
use crate::files::{FileError, Remedy};
use crate::suggest::{is_identity_name, period_for};

/// A column whose name ends in one of these words describes a device's condition, and does not identify it.
const STATE_WORDS: [&str; 16] = [
    "state", "status", "mode", "alarm", "error", "fault", "event", "quality", "unit", "note", "notes",
    "remark", "remarks", "comment", "comments", "message",
];

/// The most choices in a row that the remedies of one error make for the user.
const MAX_CHOICES: usize = 2;

/// What is guessed about one column.
struct ColumnGuess {
    index: usize,
    name: String,
    unit: Option<String>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Dimension,
    Measure,
    State,
}

/// Returns a policy in TOML for the stream named `stream`, from the first lines of a file. A user who has no policy
/// cannot add lines to one, so an error's remedies are made into whole policies.
pub fn guess_policy(source: &TextSource<impl Read>, stream: &str) -> Result<String, FileError> {
    guess_with(source, stream, "").map_err(|error| {
        let remedies = error.remedies().into_iter();
        let policies: Vec<_> =
            remedies.flat_map(|it| whole_policies(source, stream, it, MAX_CHOICES)).collect();
        if policies.is_empty() { error } else { error.with_policies(policies) }
    })
}

/// Returns the policy that is guessed with a remedy's lines, or one for each way to settle what then remains open.
fn whole_policies(
    source: &TextSource<impl Read>,
    stream: &str,
    remedy: Remedy,
    choices: usize,
) -> Vec<Remedy> {
    match guess_with(source, stream, &remedy.toml) {
        Ok(policy) => vec![Remedy::new(remedy.meaning, policy)],
        Err(_) if choices == 1 => Vec::new(),
        Err(error) => {
            let both = error.remedies().into_iter().map(|next| {
                Remedy::new(
                    format!("{} {}", remedy.meaning, next.meaning),
                    format!("{}\n{}", remedy.toml, next.toml),
                )
            });
            both.flat_map(|both| whole_policies(source, stream, both, choices - 1)).collect()
        }
    }
}

/// Guesses a policy that has `settings`, which are lines of TOML about the file's header and time.
fn guess_with(source: &TextSource<impl Read>, stream: &str, settings: &str) -> Result<String, FileError> {
    let given = Policy::from_toml(&format!("name = 'given'\ntopic = 'given'\n{settings}"))
        .map_err(FileError::whole)?;
    let notes = &mut Notes::default();
    let mut sample = Sample::take(source, &given, notes)?;
    let times = TimeColumns::find(&mut sample, &given, notes)?;
    let columns = columns(&sample, &times);
    let with_role = |role| columns.iter().filter(move |column| column.role == role);
    let list = |columns: Vec<&ColumnGuess>| {
        columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
    };

    // A dimension becomes a level of the topic if its name and values can be written there.
    let (levels, others): (Vec<_>, Vec<_>) = with_role(Role::Dimension).partition(|column| {
        !column.name.contains(['/', '{', '}']) && sample.column(column.index).all(fits_topic_level)
    });
    let levels: String = levels.iter().map(|column| format!("/{{{}}}", column.name)).collect();
    let topic = format!("sdm/{}{levels}", stream.replace(['{', '}'], "_"));
    let dimensions: Vec<_> = with_role(Role::Dimension).map(|column| column.index).collect();
    let period = period_for(usual_interval(&sample, &times, &Devices::new(dimensions)));
    let mut lines =
        vec![format!("name = {}\ntopic = {}\nperiod = \"{period}\"", quoted(stream), quoted(&topic))];
    lines.extend(settings.lines().map(String::from));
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
        .filter_map(|column| Some(format!("{} = {}", key(&column.name), quoted(column.unit.as_ref()?))))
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
fn columns(sample: &Sample, times: &TimeColumns) -> Vec<ColumnGuess> {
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
    let guess = |&(index, header): &(usize, &str)| {
        let (short, unit) = split_unit(header);
        // Columns that differ only in their unit or letter case keep their whole headers.
        let mut name = if uses[&sql_name(short)] > 1 { header.into() } else { sql_name(short) };
        if RESERVED_COLUMNS.contains(&name.as_str()) || ["timestamp", "ts"].contains(&name.as_str()) {
            name.push('_');
        }
        let unit = unit.map(String::from).or_else(|| typed_unit(sample, index));
        ColumnGuess { index, role: role(sample, index, short), name, unit }
    };
    let mut columns: Vec<_> = named.iter().map(guess).collect();
    // A column with numbers for some devices and words for others keeps both only as a measure.
    let is_dimension = |column: &&ColumnGuess| column.role == Role::Dimension;
    let dimensions: Vec<_> = columns.iter().filter(is_dimension).map(|column| column.index).collect();
    for column in columns.iter_mut().filter(|column| column.role != Role::Measure) {
        let others =
            Devices::new(dimensions.iter().copied().filter(|&other| other != column.index).collect());
        let identifies = is_identity_name(&column.name) || sample.group_key.contains(&column.index);
        if !identifies && others.with_numbers(sample, column.index).is_some() {
            column.role = Role::Measure;
        }
    }
    columns
}

/// Returns the unit in which a column is read, if each of its numbers is followed by a unit.
fn typed_unit(sample: &Sample, index: usize) -> Option<String> {
    let unit = ColumnParser::examine(sample.column(index), &[]).unit?;
    (!sample.column(index).any(is_number)).then_some(unit.name)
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
    match ColumnParser::examine(cells.clone(), &[]).content {
        // The group key of an InfluxDB table also has the time range of the query, in `_start` and `_stop`.
        _ if sample.group_key.contains(&index) && !cells.clone().take(1).all(is_time) => Role::Dimension,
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
fn usual_interval(sample: &Sample, times: &TimeColumns, devices: &Devices) -> Option<Duration> {
    let notes = &mut Notes::default();
    let rows: BTreeSet<_> = (sample.rows.iter())
        .filter_map(|row| Some((devices.key(row), times.read(row, notes).ok()?.earlier)))
        .collect();
    let pairs = rows.iter().zip(rows.iter().skip(1)).filter(|(earlier, later)| earlier.0 == later.0);
    let mut intervals: Vec<_> = pairs.map(|(earlier, later)| later.1.abs_diff(earlier.1)).collect();
    intervals.sort_unstable();
    intervals.get(intervals.len() / 2).copied().map(Duration::from_nanos)
}
