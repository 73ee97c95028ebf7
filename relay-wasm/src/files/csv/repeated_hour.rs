//! Places local times in the hour that the clocks repeat when summer time ends. Only the order of the rows tells the
//! two passes of that hour apart: a device is in the second once its times step back. If most of its times in that
//! hour come more often than usual, the passes are side by side.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use weir_cdm::policy::{Policy, RepeatedHour};
use weir_cdm::time::{DAY, MINUTE, Time};

use super::devices::Devices;
use super::sample::Sample;
use super::table::CsvRow;
use super::times::{Instants, TimeColumns};
use crate::files::notes::Notes;
use crate::files::{FileError, Remedy, excerpt};

/// A row that is out of order by no more than this does not show that the clocks went back.
const MIN_JITTER_NANOS: i64 = 2 * MINUTE;
/// Nor does one that is no further out than others in the sample, up to this.
const MAX_JITTER_NANOS: i64 = 30 * MINUTE;

/// Chooses an instant for each row of one file.
pub struct PassFinder {
    /// `None` if the sample's rows are in no clear order.
    rule: Option<RepeatedHour>,
    /// How many rows a device usually has with one time.
    rows_per_time: usize,
    /// The longest step back that is taken for a row out of order.
    jitter_nanos: i64,
    /// Whether the rows of all devices together are in order, so that one device's step back holds for all.
    is_interleaved: bool,
    /// The progress of all devices together, while the rows are in the repeated hour.
    file: Option<Progress>,
    /// The progress of each device whose latest row is in the repeated hour.
    devices: BTreeMap<u64, Progress>,
}

/// How far a run of rows has come through the repeated hour.
#[derive(Clone, Copy)]
struct Progress {
    /// The earlier instant of the latest row.
    time: Time,
    /// How many rows in a row have had that time.
    rows: usize,
    /// The number of earlier times that had more rows than usual, less the number that did not.
    doubled_lead: i64,
    has_stepped_back: bool,
}

/// Counts of how each row's time compares with that of the row before.
#[derive(Default)]
struct Steps {
    forward: usize,
    backward: usize,
    /// The longest step each way, of those that are short enough to be jitter.
    longest_forward: i64,
    longest_backward: i64,
}

impl Steps {
    fn add(&mut self, from: Time, to: Time) {
        let (count, longest) = match to.cmp(&from) {
            Ordering::Greater => (&mut self.forward, &mut self.longest_forward),
            Ordering::Less => (&mut self.backward, &mut self.longest_backward),
            Ordering::Equal => return,
        };
        *count += 1;
        let length = to.saturating_sub(from).saturating_abs();
        if length < MAX_JITTER_NANOS {
            *longest = length.max(*longest);
        }
    }

    /// Returns the order that at least two thirds of the steps have.
    fn order(&self) -> Option<RepeatedHour> {
        if self.forward > 0 && self.forward >= 2 * self.backward {
            Some(RepeatedHour::OldestFirst)
        } else if self.backward > 0 && self.backward >= 2 * self.forward {
            Some(RepeatedHour::NewestFirst)
        } else {
            None
        }
    }
}

impl PassFinder {
    /// Learns from the sample in which order the rows are, and how often a device repeats a time.
    pub fn new(sample: &Sample, times: &TimeColumns, devices: &Devices, policy: &Policy) -> Self {
        let notes = &mut Notes::default();
        // UTC repeats no hour.
        let rows = sample.rows.iter().filter(|_| times.zone.is_given());
        let rows = rows.filter_map(|row| Some((devices.key(row), times.read(row, notes).ok()?)));
        let is_repeated = |time: Instants| time.earlier != time.later;
        // Steps within the repeated hour say less about the order, since one of them is the clocks' own.
        let [mut outside, mut within, mut overall] = [(); 3].map(|()| Steps::default());
        let mut latest = BTreeMap::<u64, Instants>::new();
        let mut previous: Option<Instants> = None;
        let mut counts = BTreeMap::<(u64, Time), usize>::new();
        for (device, time) in rows {
            if let Some(before) = latest.insert(device, time) {
                let steps = if is_repeated(before) && is_repeated(time) { &mut within } else { &mut outside };
                steps.add(before.earlier, time.earlier);
            }
            if let Some(before) = previous.replace(time).filter(|&it| !is_repeated(it) || !is_repeated(time))
            {
                overall.add(before.earlier, time.earlier);
            }
            if !is_repeated(time) {
                *counts.entry((device, time.earlier)).or_default() += 1;
            }
        }
        // A few rows that were logged twice do not make it usual.
        let repeats_times = counts.values().filter(|&&count| count > 1).count() * 4 > counts.len();
        let has_steps_outside = outside.forward + outside.backward > 0;
        let order = if has_steps_outside { outside.order() } else { within.order().or(overall.order()) };
        let rule = policy.csv_repeated_hour().or(order);
        let is_newest_first = rule == Some(RepeatedHour::NewestFirst);
        let jitter = if is_newest_first { outside.longest_forward } else { outside.longest_backward };
        Self {
            rule,
            jitter_nanos: jitter.max(MIN_JITTER_NANOS),
            rows_per_time: counts.values().copied().max().filter(|_| repeats_times).unwrap_or(1),
            is_interleaved: (overall.forward == 0) != (overall.backward == 0),
            file: None,
            devices: BTreeMap::new(),
        }
    }

    /// Returns a row's time. Rows must be given in the file's order.
    pub fn time(
        &mut self,
        row: &CsvRow,
        times: &TimeColumns,
        devices: &Devices,
        notes: &mut Notes,
    ) -> Result<Time, FileError> {
        let Instants { earlier, later } = times.read(row, notes)?;
        if earlier == later {
            self.file = None;
            if !self.devices.is_empty() {
                self.devices.remove(&devices.key(row));
            }
            return Ok(earlier);
        }
        let is_newest_first = match self.rule.ok_or_else(|| unordered(&times.text(row), row.line))? {
            RepeatedHour::Earlier => return Ok(earlier),
            RepeatedHour::Later => return Ok(later),
            order => order == RepeatedHour::NewestFirst,
        };
        if self.devices.len() >= Policy::MAX_SERIES as usize {
            let cause = format!(
                "more than {} devices have rows in an hour that the clocks repeat",
                Policy::MAX_SERIES
            );
            return Err(FileError::at(row.line, cause));
        }
        notes.tally("times in an hour that the clocks repeat, placed by the order of the rows", row.line);
        let key = devices.key(row);
        let device = self.advance(self.devices.get(&key).copied(), earlier);
        let file = self.advance(self.file, earlier);
        self.devices.insert(key, device);
        self.file = Some(file);
        let is_second_pass = device.has_stepped_back
            || (device.rows > self.rows_per_time && device.doubled_lead >= 0)
            || (self.is_interleaved && file.has_stepped_back);
        Ok(if is_second_pass == is_newest_first { earlier } else { later })
    }

    /// Returns the progress after one more row, whose earlier instant is `time`.
    fn advance(&self, before: Option<Progress>, time: Time) -> Progress {
        // A row of another year begins afresh.
        let Some(before) = before.filter(|before| before.time.abs_diff(time) < DAY.unsigned_abs()) else {
            return Progress { time, rows: 1, doubled_lead: 0, has_stepped_back: false };
        };
        if time == before.time {
            return Progress { rows: before.rows + 1, ..before };
        }
        let is_newest_first = self.rule == Some(RepeatedHour::NewestFirst);
        let step_back = if is_newest_first { time - before.time } else { before.time - time };
        Progress {
            time,
            rows: 1,
            doubled_lead: before.doubled_lead + if before.rows > self.rows_per_time { 1 } else { -1 },
            has_stepped_back: before.has_stepped_back || step_back > self.jitter_nanos,
        }
    }
}

fn unordered(time: &str, line: u64) -> FileError {
    let choices = [
        ("Each device's rows run forward in time.", "oldest-first"),
        ("Each device's rows run backward in time.", "newest-first"),
        ("All rows in that hour are from before the clocks went back.", "earlier"),
        ("All rows in that hour are from after the clocks went back.", "later"),
    ];
    let cause = format!(
        "the clocks showed {} twice, and the order of the rows does not say which is meant",
        excerpt(time)
    );
    FileError::at(line, cause).with_remedies(
        choices.map(|(meaning, rule)| Remedy::new(meaning, format!("csv.repeated_hour = \"{rule}\""))),
    )
}
