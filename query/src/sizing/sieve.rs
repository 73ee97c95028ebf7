//! Measures how a query's results change when only every k-th row is kept.
//!
//! The sieve keeps the first of a device's rows in a window and every k-th after it. It counts each device
//! apart, so that devices which take turns cannot hide one another.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::{Time, floor, rfc3339};

use super::formula::{RunningStats, number};
use super::sizing_query::{ResultColumn, SizingQuery, key_as_text, scalars};
use super::{Curve, distance};
use crate::answer::Cell;
use crate::error::{Result, invalid};
use crate::expr::Expr;
use crate::options::{Options, ResourceMeter};
use crate::plan::{Field, Slot};
use crate::source::DataSource;
use crate::value::{Scalar, Value};

/// Windows that end at the multiples of `slide`, as those of a continuous query do.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    length_nanos: i64,
    slide_nanos: i64,
}

impl Windows {
    /// The greatest ratio of a window's length to its slide.
    pub const MAX_OVERLAP: i64 = 1_000;

    /// Takes both lengths in nanoseconds. Fails unless the slide is positive, at most the length, and within
    /// [`Self::MAX_OVERLAP`].
    pub fn new(length: i64, slide: i64) -> Result<Self> {
        if slide <= 0 || slide > length || length / slide > Self::MAX_OVERLAP {
            return invalid(
                "the slide must be above zero, and from a thousandth of the window up to the window",
            );
        }
        Ok(Self { length_nanos: length, slide_nanos: slide })
    }
}

/// The rows that a query aggregates, held one by one so that sieves can be tried on them.
pub struct RawReadings {
    columns: Vec<ResultColumn>,
    /// The number of distinct arguments of aggregates.
    arguments: usize,
    /// The names of [`RawRow::fields`].
    header: Vec<String>,
    /// The rows by group and then by device, in the order of time.
    groups: BTreeMap<Vec<Scalar>, BTreeMap<Vec<Scalar>, Vec<RawRow>>>,
    /// The time of the latest row.
    last: Time,
}

#[derive(Clone)]
struct RawRow {
    time: Time,
    /// The value of each argument of an aggregate. `None` is NULL.
    arguments: Box<[Option<f64>]>,
    /// The row's columns as CSV fields, if whole rows are kept.
    fields: Box<[String]>,
}

/// The outcome of trying each k from 1 up.
pub struct SieveResults {
    /// One curve for each group and column that has results.
    pub curves: Vec<Curve>,
    /// For k = 1, 2, 3..., the number of rows that are kept in all windows together.
    pub kept: Vec<u64>,
}

impl RawReadings {
    /// Reads the rows that a query aggregates. The source must have raw detail. `whole_rows` keeps every
    /// column, for [`Self::write_training_set`].
    pub fn read(sql: &str, source: &dyn DataSource, options: &Options<'_>, whole_rows: bool) -> Result<Self> {
        let mut sizing_query = SizingQuery::new(sql, source, options)?;
        let time = sizing_query.time();
        let keys = sizing_query.keys.clone();
        let arguments = sizing_query.arguments.clone();
        let mut columns = sizing_query.fields.clone();
        let [last_time, volume] = [Field::LastTime, Field::Readings]
            .map(|field| sizing_query.read(Slot { field, ..columns[0].clone() }));
        let device = columns.iter().filter(|slot| matches!(slot.field, Field::Gateway | Field::Dimension));
        let device: Vec<_> = device.map(|slot| sizing_query.read(slot.clone())).collect();
        columns.retain(|slot| {
            whole_rows && matches!(slot.field, Field::Time | Field::Dimension | Field::Measure)
        });
        let fields: Vec<_> = columns.iter().map(|slot| sizing_query.read(slot.clone())).collect();

        let meter = ResourceMeter::new(options);
        let mut last = Time::MIN;
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<RawRow>>>::new();
        let wanted = [&time, &last_time, &volume]
            .into_iter()
            .chain([&keys, &arguments, &device, &fields].into_iter().flatten());
        let results = sizing_query.scan(wanted, source, options, |slots| {
            let divides = false;
            let field =
                |(expr, slot): (&Expr, &Slot)| Cell::new(&expr.eval(slots), slot.kind, divides).csv_field();
            let row = RawRow {
                time: whole_number(&time.eval(slots).either(&last_time.eval(slots)))?,
                arguments: arguments.iter().map(|argument| number(&argument.eval(slots))).collect(),
                fields: fields.iter().zip(&columns).map(field).collect(),
            };
            if row.arguments.iter().any(Option::is_some) {
                let copies = whole_number(&volume.eval(slots))? as usize;
                meter.hold(copies * row.bytes())?;
                last = last.max(row.time);
                let rows = groups.entry(scalars(&keys, slots)?).or_default().entry(scalars(&device, slots)?);
                rows.or_default().extend(std::iter::repeat_n(row, copies));
            }
            Ok(())
        })?;
        for rows in groups.values_mut().flat_map(BTreeMap::values_mut) {
            rows.sort_by_key(|row| row.time);
        }
        let header = columns.into_iter().map(|slot| Cell::Text(slot.name).csv_field()).collect();
        Ok(Self { columns: results, arguments: arguments.len(), header, groups, last })
    }

    /// Tries each k up to `largest`, or up to the first that leaves every device a single row a window.
    pub fn sieve(&self, windows: Windows, largest: usize) -> SieveResults {
        let mut fullest = 1;
        self.each_window(windows, |_, _, devices| {
            fullest = devices.iter().map(|rows| rows.len()).fold(fullest, usize::max);
        });
        let sieves = fullest.min(largest.max(1));
        let mut kept = vec![0; sieves];
        // For each group and column: the number of windows, and the sum of their distances for each k.
        let mut sums = BTreeMap::<_, (usize, Vec<f64>)>::new();
        self.each_window(windows, |key, _, devices| {
            let sieved: Vec<_> = (1..=sieves).map(|k| self.stats(devices, k)).collect();
            for (index, kept) in kept.iter_mut().enumerate() {
                *kept += devices.iter().map(|rows| rows.len().div_ceil(index + 1) as u64).sum::<u64>();
            }
            for (index, ResultColumn { formula, .. }) in self.columns.iter().enumerate() {
                let Some(correct) = formula.eval(&sieved[0]) else { continue };
                let (count, sums) = sums.entry((key, index)).or_insert_with(|| (0, vec![0.0; sieves]));
                *count += 1;
                for (sum, stats) in sums.iter_mut().zip(&sieved) {
                    *sum += distance(correct, formula.eval(stats));
                }
            }
        });
        let curves = sums.into_iter().map(|((key, column), (count, sums))| Curve {
            group: key_as_text(key),
            column: self.columns[column].name.clone(),
            distances: sums.into_iter().map(|sum| sum / count as f64).collect(),
        });
        SieveResults { curves: curves.collect(), kept }
    }

    /// Writes the rows that the sieve `k` keeps as CSV, each after its window's number, start and end. Each
    /// group has windows of its own. Returns the number of windows. `k` must be at least 1.
    pub fn write_training_set(
        &self,
        windows: Windows,
        k: usize,
        out: impl std::io::Write,
    ) -> std::io::Result<u64> {
        let mut writer = csv::Writer::from_writer(out);
        let mut number = 0;
        let header =
            ["window", "window_from", "window_to"].into_iter().chain(self.header.iter().map(String::as_str));
        let mut outcome = writer.write_record(header);
        self.each_window(windows, |_, times, devices| {
            number += 1;
            let window = [number.to_string(), rfc3339(times.start), rfc3339(times.end)];
            let mut rows = devices.iter().flat_map(|rows| rows.iter().step_by(k));
            if outcome.is_ok() {
                outcome = rows.try_for_each(|row| writer.write_record(window.iter().chain(&row.fields)));
            }
        });
        outcome?;
        writer.flush().map(|()| number)
    }

    /// Returns the statistics of each argument over every k-th row of each device.
    fn stats(&self, devices: &[&[RawRow]], k: usize) -> Vec<RunningStats> {
        let mut stats = vec![RunningStats::default(); self.arguments];
        for row in devices.iter().flat_map(|rows| rows.iter().step_by(k)) {
            for (entry, reading) in stats.iter_mut().zip(&row.arguments) {
                entry.add(&reading.map(RunningStats::of).unwrap_or_default());
            }
        }
        stats
    }

    /// Visits each group's windows that have rows, up to the one in which the readings end. The visitor takes
    /// the group's key, the window, and each device's rows in the window.
    fn each_window<'a>(
        &'a self,
        Windows { length_nanos: length, slide_nanos: slide }: Windows,
        mut visit: impl FnMut(&'a [Scalar], Range<Time>, &[&[RawRow]]),
    ) {
        let end_after = |time: Time| floor(time, slide).saturating_add(slide);
        let from = |rows: &'a [RawRow], time: Time| &rows[rows.partition_point(|row| row.time < time)..];
        for (key, devices) in &self.groups {
            let mut earliest = Time::MIN;
            loop {
                let start = earliest.saturating_sub(length);
                let next =
                    devices.values().filter_map(|rows| from(rows, start).first()).map(|row| row.time).min();
                let Some(end) = next.map(|time| end_after(time).max(earliest)) else { break };
                if end > end_after(self.last) || end == Time::MAX {
                    break;
                }
                let times = end.saturating_sub(length)..end;
                let inside = devices.values().map(|rows| from(rows, times.start));
                let inside: Vec<_> = inside.map(|rows| &rows[..rows.len() - from(rows, end).len()]).collect();
                visit(key, times, &inside);
                earliest = end.saturating_add(slide);
            }
        }
    }
}

impl RawRow {
    fn bytes(&self) -> usize {
        let text: usize = self.fields.iter().map(String::len).sum();
        size_of::<Self>() + size_of_val(&*self.arguments) + size_of_val(&*self.fields) + text
    }
}

fn whole_number(value: &Value) -> Result<i64> {
    match value.interval().filter(|interval| interval.is_point()) {
        Some(interval) => Ok(interval.low.to_time(Rounding::Down)),
        None => invalid("a sieve needs to know exactly which rows count, and so needs raw readings"),
    }
}
