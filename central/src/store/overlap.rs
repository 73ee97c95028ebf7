//! Which stored readings a file that is imported would overlap.
//!
//! The store does not know the time of every reading. It knows a [`Stretch`] for each series in each
//! period: the time from its first reading there to its last. Readings overlap where two stretches of
//! one measure share an instant, at devices with the same dimensions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::{ControlFlow, Range, RangeInclusive};

use anyhow::Result;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Kind, Slice};
use weir_cdm::time::{self, DAY, Time, rfc3339};
use weir_query::source::{Block, Device, Group, Source};

use super::sql::params;
use super::{Snapshot, Tables};

type Dimensions = Vec<(String, String)>;
/// By the name of their measure, and sorted by their first reading.
type Stretches = BTreeMap<String, Vec<Stretch>>;

/// Stored readings of one device that an import has too.
#[derive(Clone, Debug)]
pub struct Overlap {
    pub stream: String,
    /// The gateway that the stored readings belong to.
    pub gateway: String,
    pub dimensions: Dimensions,
    /// From the first instant that both sides cover to the last.
    pub times: RangeInclusive<Time>,
    /// Whether the values contradict each other in most of the periods that can be compared.
    pub values_differ: bool,
}

impl fmt::Display for Overlap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "stream {}", self.stream)?;
        for (name, value) in &self.dimensions {
            write!(out, ", {name} {value}")?;
        }
        let (from, to) = (rfc3339(*self.times.start()), rfc3339(*self.times.end()));
        write!(out, ", gateway {}, from {from} to {to}", self.gateway)
    }
}

/// The readings of one series in one group.
#[derive(Clone, Copy)]
struct Stretch {
    first: Time,
    last: Time,
    /// `None` for text.
    extremes: Option<Extremes>,
}

#[derive(Clone, Copy)]
struct Extremes {
    min: f64,
    max: f64,
    /// How far rounding may have moved either.
    rounding: f64,
}

impl Stretch {
    fn new(group: &Group, block: &Block) -> Option<Self> {
        let summary = block.summary;
        // Retention forgets in which of its group's rows a series has readings.
        let (first_row, last_row) = if block.placed {
            (block.rows.row(0), block.rows.row(summary.total.count.checked_sub(1)?))
        } else {
            (0, group.rows.checked_sub(1)?)
        };
        let first = group.clock.iter().rfind(|stamp| stamp.row <= first_row)?.time;
        let last = group.clock.iter().find(|stamp| stamp.row >= last_row)?.time;
        let value = |units| Decimal::new(units, summary.exponent).to_f64();
        let extremes = matches!(block.kind, Kind::Gauge | Kind::Counter(_)).then(|| Extremes {
            min: value(summary.total.min),
            max: value(summary.total.max),
            rounding: if summary.rounded { value(1) } else { 0.0 },
        });
        Some(Self { first, last, extremes })
    }

    /// Returns whether `inner` can be some of these readings, by its extremes. `None` if it does not
    /// lie within this stretch in time, or is not numeric.
    fn can_hold(&self, inner: &Self) -> Option<bool> {
        if inner.first < self.first || inner.last > self.last {
            return None;
        }
        let (outer, inner) = self.extremes.zip(inner.extremes)?;
        let margin = outer.rounding + inner.rounding;
        Some(outer.min - margin <= inner.min && inner.max <= outer.max + margin)
    }
}

impl Tables {
    /// Returns where slices that were just stored overlap the readings of any other run, at any gateway.
    /// The slices must be of one run, whose own readings may interleave, as late ones do.
    pub fn overlaps(&self, gateway: &str, stream: &str, imported: &[Slice]) -> Result<Vec<Overlap>> {
        let Some(run) = imported.first().map(|slice| slice.run) else { return Ok(Vec::new()) };
        let mut slices =
            self.slices("source = ? AND run = ?", params![self.source_id(gateway, stream)?, run])?;
        let of_run: HashSet<i64> = slices.iter().map(|stored| stored.id).collect();
        let starts: HashSet<u64> = imported.iter().map(|slice| slice.start).collect();
        slices.retain(|stored| starts.contains(&stored.slice.start));
        let new: HashSet<i64> = slices.iter().map(|stored| stored.id).collect();
        let Some(window) = window_of(slices.iter().filter_map(|stored| stored.times)) else {
            return Ok(Vec::new());
        };

        let (snapshot, mut overlaps) = (self.as_source(0)?, Vec::new());
        for (dimensions, devices) in devices_by_dimensions(&snapshot, stream)? {
            let Some(own) = devices.iter().find(|device| device.gateway == gateway) else { continue };
            for other in &devices {
                let is_stored = |slice| !of_run.contains(&slice);
                let Some(window) = occupied(&snapshot, other, window.clone(), is_stored)? else { continue };
                let stored = stretches(&snapshot, other, window.clone(), is_stored)?;
                let added = stretches(&snapshot, own, window, |slice| new.contains(&slice))?;
                if let Some(Comparison { times, agreeing, differing }) = compare(&stored, &added) {
                    overlaps.push(Overlap {
                        stream: stream.into(),
                        gateway: other.gateway.clone(),
                        dimensions: dimensions.clone(),
                        times,
                        values_differ: differing > agreeing,
                    });
                }
            }
        }
        Ok(overlaps)
    }

    /// Returns the stored readings of a run, which another version of that run would overlap.
    pub fn overlaps_of_run(&self, gateway: &str, stream: &str, run: u32) -> Result<Vec<Overlap>> {
        let slices = self.slices("source = ? AND run = ?", params![self.source_id(gateway, stream)?, run])?;
        let Some(window) = window_of(slices.iter().filter_map(|stored| stored.times)) else {
            return Ok(Vec::new());
        };
        let of_run: HashSet<i64> = slices.iter().map(|stored| stored.id).collect();
        let (snapshot, mut overlaps) = (self.as_source(0)?, Vec::new());
        for device in snapshot.devices(stream)?.into_iter().filter(|device| device.gateway == gateway) {
            if let Some(times) = occupied(&snapshot, &device, window.clone(), |id| of_run.contains(&id))? {
                overlaps.push(Overlap {
                    stream: stream.into(),
                    gateway: device.gateway,
                    dimensions: device.dimensions,
                    times: times.start..=times.end - 1,
                    values_differ: false,
                });
            }
        }
        Ok(overlaps)
    }

    /// Returns a look-up of the times that a stream's stored readings cover. With `None` for `gateway`,
    /// the readings of every gateway count.
    pub fn stored_times(&self, stream: &str, gateway: Option<&str>) -> Result<StoredTimes<'_>> {
        let snapshot = self.as_source(0)?;
        let mut devices = devices_by_dimensions(&snapshot, stream)?;
        for alike in devices.values_mut() {
            alike.retain(|device| gateway.is_none_or(|gateway| device.gateway == gateway));
        }
        Ok(StoredTimes { snapshot, devices, days: HashMap::new() })
    }
}

/// Says of single readings whether they overlap stored ones. It is quickest when asked in order of time.
pub struct StoredTimes<'a> {
    snapshot: Snapshot<'a>,
    devices: BTreeMap<Dimensions, Vec<Device>>,
    /// The day that was last asked about, by the id of the device.
    days: HashMap<i64, Day>,
}

struct Day {
    start: Time,
    /// By measure. They are sorted, and no two share an instant.
    covered: BTreeMap<String, Vec<RangeInclusive<Time>>>,
}

impl StoredTimes<'_> {
    /// Returns a gateway whose readings of the measure cover `time`. `dimensions` are sorted by name.
    pub fn gateway_covering(
        &mut self,
        dimensions: &[(String, String)],
        measure: &str,
        time: Time,
    ) -> Result<Option<&str>> {
        let start = time::floor(time, DAY);
        for device in self.devices.get(dimensions).into_iter().flatten() {
            if self.days.get(&device.id).is_none_or(|day| day.start != start) {
                let found = stretches(&self.snapshot, device, start..start.saturating_add(DAY), |_| true)?;
                let covered = found.into_iter().map(|(name, stretches)| (name, union(&stretches))).collect();
                self.days.insert(device.id, Day { start, covered });
            }
            let Some(ranges) = self.days[&device.id].covered.get(measure) else { continue };
            let next = ranges.get(ranges.partition_point(|range| *range.end() < time));
            if next.is_some_and(|range| range.contains(&time)) {
                return Ok(Some(&device.gateway));
            }
        }
        Ok(None)
    }
}

fn devices_by_dimensions(snapshot: &Snapshot<'_>, stream: &str) -> Result<BTreeMap<Dimensions, Vec<Device>>> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for device in snapshot.devices(stream)? {
        devices.entry(device.dimensions.clone()).or_default().push(device);
    }
    Ok(devices)
}

/// Returns the shortest window that holds all of these pairs of a first and a last time.
fn window_of(times: impl IntoIterator<Item = (Time, Time)>) -> Option<Range<Time>> {
    let (first, last) = times.into_iter().reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
    Some(first..last.saturating_add(1))
}

/// Returns the part of `window` in which a device has rows from the chosen slices. It reads no items.
fn occupied(
    snapshot: &Snapshot<'_>,
    device: &Device,
    window: Range<Time>,
    is_chosen: impl Fn(i64) -> bool,
) -> Result<Option<Range<Time>>> {
    let mut times = Vec::new();
    snapshot.groups(device.id, &[], window.clone(), &mut |group| {
        if is_chosen(group.slice) {
            times.extend(group.clock.first().zip(group.clock.last()).map(|(a, b)| (a.time, b.time)));
        }
        ControlFlow::Continue(())
    })?;
    let within = window_of(times).map(|found| found.start.max(window.start)..found.end.min(window.end));
    Ok(within.filter(|within| !within.is_empty()))
}

/// Returns a device's stretches from the chosen slices, in the periods that reach into `window`.
fn stretches(
    snapshot: &Snapshot<'_>,
    device: &Device,
    window: Range<Time>,
    is_chosen: impl Fn(i64) -> bool,
) -> Result<Stretches> {
    let series: Vec<i64> = device.series.iter().map(|series| series.id).collect();
    let mut by_series = HashMap::<i64, Vec<Stretch>>::new();
    snapshot.groups(device.id, &series, window, &mut |group| {
        for block in group.blocks.iter().filter(|_| is_chosen(group.slice)) {
            by_series.entry(block.series).or_default().extend(Stretch::new(&group, block));
        }
        ControlFlow::Continue(())
    })?;
    let mut by_measure = Stretches::new();
    for series in &device.series {
        let stretches = by_measure.entry(series.measure.clone()).or_default();
        stretches.extend(by_series.remove(&series.id).unwrap_or_default());
        stretches.sort_by_key(|stretch| stretch.first);
    }
    Ok(by_measure)
}

fn union(sorted: &[Stretch]) -> Vec<RangeInclusive<Time>> {
    let mut ranges = Vec::<RangeInclusive<Time>>::new();
    for stretch in sorted {
        match ranges.last_mut() {
            Some(range) if stretch.first <= *range.end() => {
                *range = *range.start()..=stretch.last.max(*range.end());
            }
            _ => ranges.push(stretch.first..=stretch.last),
        }
    }
    ranges
}

struct Comparison {
    times: RangeInclusive<Time>,
    /// Pairs of stretches whose values can be those of the same readings, and pairs whose values cannot.
    agreeing: u64,
    differing: u64,
}

/// Returns `None` if no stretch of one side shares an instant with one of the other.
fn compare(stored: &Stretches, added: &Stretches) -> Option<Comparison> {
    let (mut from, mut to) = (Time::MAX, Time::MIN);
    let (mut agreeing, mut differing) = (0, 0);
    for (measure, stored) in stored {
        let Some(added) = added.get(measure) else { continue };
        let (mut left, mut right) = (0, 0);
        while let Some((old, new)) = stored.get(left).zip(added.get(right)) {
            let (first, last) = (old.first.max(new.first), old.last.min(new.last));
            if first <= last {
                (from, to) = (from.min(first), to.max(last));
            }
            match [old.can_hold(new), new.can_hold(old)] {
                [None, None] => {}
                [Some(false), _] | [_, Some(false)] => differing += 1,
                _ => agreeing += 1,
            }
            if old.last <= new.last {
                left += 1;
            } else {
                right += 1;
            }
        }
    }
    (from <= to).then_some(Comparison { times: from..=to, agreeing, differing })
}
