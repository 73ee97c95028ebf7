//! kSiEved windows. The sieve keeps the first of a device's rows in a window and every k-th after it,
//! so that devices which take turns cannot hide one another.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::{Time, floor, rfc3339};

use super::formula::{Tally, number};
use super::study::{Column, Study, parts, spelled};
use super::{Curve, distance};
use crate::answer::Cell;
use crate::error::{Result, invalid};
use crate::expr::Expr;
use crate::options::{Meter, Options};
use crate::plan::{Field, Slot};
use crate::source::Source;
use crate::value::{Part, Value};

/// Windows that end at the multiples of `slide`, as those of a continuous query do.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    length: i64,
    slide: i64,
}

impl Windows {
    pub const MOST_OVERLAP: i64 = 1_000;

    pub fn new(length: i64, slide: i64) -> Result<Self> {
        if slide <= 0 || slide > length || length / slide > Self::MOST_OVERLAP {
            return invalid(
                "the slide must be above zero, and from a thousandth of the window up to the window",
            );
        }
        Ok(Self { length, slide })
    }
}

/// The rows that a query aggregates, one by one.
pub struct Readings {
    columns: Vec<Column>,
    arguments: usize,
    /// The names of [`Row::fields`].
    header: Vec<String>,
    /// By group and then by device, in order of time.
    groups: BTreeMap<Vec<Part>, BTreeMap<Vec<Part>, Vec<Row>>>,
    last: Time,
}

#[derive(Clone)]
struct Row {
    time: Time,
    arguments: Box<[Option<f64>]>,
    fields: Box<[String]>,
}

pub struct Sieved {
    pub curves: Vec<Curve>,
    /// For k = 1, 2, 3..., the rows in all windows together.
    pub kept: Vec<u64>,
}

impl Readings {
    /// The source must have raw detail. `whole_rows` keeps every column, for [`Self::write_training_set`].
    pub fn read(sql: &str, source: &dyn Source, options: &Options<'_>, whole_rows: bool) -> Result<Self> {
        let mut study = Study::new(sql, source, options)?;
        let (time, keys, arguments) = (study.time(), study.keys.clone(), study.arguments.clone());
        let mut columns = study.fields.clone();
        let [last_time, volume] =
            [Field::LastTime, Field::Readings].map(|field| study.read(Slot { field, ..columns[0].clone() }));
        let device = columns.iter().filter(|slot| matches!(slot.field, Field::Gateway | Field::Dimension));
        let device: Vec<_> = device.map(|slot| study.read(slot.clone())).collect();
        columns.retain(|slot| {
            whole_rows && matches!(slot.field, Field::Time | Field::Dimension | Field::Measure)
        });
        let fields: Vec<_> = columns.iter().map(|slot| study.read(slot.clone())).collect();

        let (meter, mut last) = (Meter::new(options), Time::MIN);
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<Row>>>::new();
        let wanted = [&time, &last_time, &volume]
            .into_iter()
            .chain([&keys, &arguments, &device, &fields].into_iter().flatten());
        let results = study.scan(wanted, source, options, |slots| {
            let field =
                |(expr, slot): (&Expr, &Slot)| Cell::new(&expr.eval(slots), slot.kind, false).csv_field();
            let row = Row {
                time: whole_number(&time.eval(slots).either(&last_time.eval(slots)))?,
                arguments: arguments.iter().map(|argument| number(&argument.eval(slots))).collect(),
                fields: fields.iter().zip(&columns).map(field).collect(),
            };
            if row.arguments.iter().any(Option::is_some) {
                let copies = whole_number(&volume.eval(slots))? as usize;
                meter.hold(copies * row.bytes())?;
                last = last.max(row.time);
                let rows = groups.entry(parts(&keys, slots)?).or_default().entry(parts(&device, slots)?);
                rows.or_default().extend(std::iter::repeat_n(row, copies));
            }
            Ok(())
        })?;
        groups.values_mut().flat_map(BTreeMap::values_mut).for_each(|rows| rows.sort_by_key(|row| row.time));
        let header = columns.into_iter().map(|slot| Cell::Text(slot.name).csv_field()).collect();
        Ok(Self { columns: results, arguments: arguments.len(), header, groups, last })
    }

    /// Tries each k up to `largest`, or up to the first that leaves every device a single row a window.
    pub fn sieve(&self, windows: Windows, largest: usize) -> Sieved {
        let mut fullest = 1;
        self.each_window(windows, |_, _, devices| {
            fullest = devices.iter().map(|rows| rows.len()).fold(fullest, usize::max);
        });
        let sieves = fullest.min(largest.max(1));
        let (mut kept, mut sums) = (vec![0; sieves], BTreeMap::<_, (usize, Vec<f64>)>::new());
        self.each_window(windows, |key, _, devices| {
            let sieved: Vec<_> = (1..=sieves).map(|k| self.tallies(devices, k)).collect();
            for (index, kept) in kept.iter_mut().enumerate() {
                *kept += devices.iter().map(|rows| rows.len().div_ceil(index + 1) as u64).sum::<u64>();
            }
            for (index, Column { formula, .. }) in self.columns.iter().enumerate() {
                let Some(correct) = formula.eval(&sieved[0]) else { continue };
                let (count, sums) = sums.entry((key, index)).or_insert_with(|| (0, vec![0.0; sieves]));
                *count += 1;
                for (sum, tallies) in sums.iter_mut().zip(&sieved) {
                    *sum += distance(correct, formula.eval(tallies));
                }
            }
        });
        let curves = sums.into_iter().map(|((key, column), (count, sums))| Curve {
            group: spelled(key),
            column: self.columns[column].name.clone(),
            distances: sums.into_iter().map(|sum| sum / count as f64).collect(),
        });
        Sieved { curves: curves.collect(), kept }
    }

    /// As CSV: each window's number and ends, and the rows that the sieve leaves in it. Each group has
    /// windows of its own. Gives how many windows there are.
    pub fn write_training_set(
        &self,
        windows: Windows,
        k: usize,
        out: impl std::io::Write,
    ) -> std::io::Result<u64> {
        let (mut writer, mut number) = (csv::Writer::from_writer(out), 0);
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

    fn tallies(&self, devices: &[&[Row]], k: usize) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); self.arguments];
        for row in devices.iter().flat_map(|rows| rows.iter().step_by(k)) {
            for (tally, reading) in tallies.iter_mut().zip(&row.arguments) {
                tally.add(&reading.map(Tally::of).unwrap_or_default());
            }
        }
        tallies
    }

    /// Visits each group's windows that have rows, up to the one in which the readings end.
    fn each_window<'a>(
        &'a self,
        Windows { length, slide }: Windows,
        mut visit: impl FnMut(&'a [Part], Range<Time>, &[&[Row]]),
    ) {
        let end_after = |time: Time| floor(time, slide).saturating_add(slide);
        let from = |rows: &'a [Row], time: Time| &rows[rows.partition_point(|row| row.time < time)..];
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

impl Row {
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
