//! Finds the stored readings that an imported file would overlap, so that none is counted twice.
//!
//! The store does not know the time of every reading. It knows a [`Stretch`] for each series in each
//! period: the time from its first reading there to its last. Readings overlap where two stretches of
//! one measure share an instant, at devices with the same dimensions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::{ControlFlow, Range, RangeInclusive};

use anyhow::Result;
use weir_cdm::frame::Slice;
use weir_cdm::time::{self, DAY, Time, rfc3339};
use weir_query::source::{Device, StoredBlock, StoredGroup, TimedGroup};

use super::readings::Scanner;
use super::{slices, sources};
use crate::database::{Reader, params};
use crate::model::StoredSlice;

/// A device's dimensions, by name.
pub type Dimensions = BTreeMap<String, String>;
/// The time from one reading to another, both included.
pub type Stretch = RangeInclusive<Time>;
/// A device's stretches by measure. Those of one measure are sorted, and no two share an instant.
type Stretches = BTreeMap<String, Vec<Stretch>>;

/// Stored readings of one device that an import has too.
#[derive(Clone, Debug)]
pub struct Overlap {
    pub stream: String,
    /// The gateway that the stored readings belong to.
    pub gateway: String,
    pub dimensions: Dimensions,
    /// From the first instant that both sides cover to the last.
    pub times: Stretch,
}

impl Overlap {
    fn new(stream: &str, stored: &Device, times: Stretch) -> Self {
        let dimensions = stored.dimensions.iter().cloned().collect();
        Self { stream: stream.into(), gateway: stored.gateway.clone(), dimensions, times }
    }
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

/// Returns where slices that were just stored overlap the readings of any other run, at any gateway.
/// The slices must be of one run, whose own readings may interleave, as late ones do.
pub fn of_import(db: &Reader, gateway: &str, stream: &str, imported: &[Slice]) -> Result<Vec<Overlap>> {
    let Some(first) = imported.first() else { return Ok(Vec::new()) };
    let mut slices = slices_of_run(db, gateway, stream, first.run)?;
    let ids_of_run = ids(&slices);
    let starts: HashSet<u64> = imported.iter().map(|slice| slice.start).collect();
    slices.retain(|stored| starts.contains(&stored.slice.start));
    let Some(window) = window_of(&slices) else { return Ok(Vec::new()) };
    let new_ids = ids(&slices);
    let is_new = |slice| new_ids.contains(&slice);
    let is_of_other_run = |slice| !ids_of_run.contains(&slice);

    let scanner = Scanner::new(db);
    let mut overlaps = Vec::new();
    for alike in devices_by_dimensions(&scanner, stream)?.values() {
        let Some(own) = alike.iter().find(|device| device.gateway == gateway) else { continue };
        for other in alike {
            // Most imports have no stored readings near them, which this finds out without reading items.
            let Some(rows) = time_of_rows(&scanner, other, window.clone(), is_of_other_run)? else {
                continue;
            };
            let window = *rows.start()..rows.end().saturating_add(1);
            let stored = stretches(&scanner, other, window.clone(), is_of_other_run)?;
            let added = stretches(&scanner, own, window, is_new)?;
            overlaps.extend(shared_time(&stored, &added).map(|times| Overlap::new(stream, other, times)));
        }
    }
    Ok(overlaps)
}

/// Returns the stored readings of a run, which another version of that run would overlap.
pub fn of_run(db: &Reader, gateway: &str, stream: &str, run: u32) -> Result<Vec<Overlap>> {
    let slices = slices_of_run(db, gateway, stream, run)?;
    let Some(window) = window_of(&slices) else { return Ok(Vec::new()) };
    let ids_of_run = ids(&slices);
    let scanner = Scanner::new(db);
    let mut overlaps = Vec::new();
    for device in scanner.devices(stream)?.iter().filter(|device| device.gateway == gateway) {
        let times = time_of_rows(&scanner, device, window.clone(), |slice| ids_of_run.contains(&slice))?;
        overlaps.extend(times.map(|times| Overlap::new(stream, device, times)));
    }
    Ok(overlaps)
}

/// Returns a look-up of the times that a stream's stored readings cover. `None` selects every gateway.
pub fn stored_times<'a>(db: &'a Reader, stream: &str, gateway: Option<&str>) -> Result<StoredTimes<'a>> {
    let scanner = Scanner::new(db);
    let mut devices = devices_by_dimensions(&scanner, stream)?;
    for alike in devices.values_mut() {
        alike.retain(|device| gateway.is_none_or(|gateway| device.gateway == gateway));
    }
    Ok(StoredTimes { scanner, devices, days: HashMap::new() })
}

/// Returns whether a stream has a device whose only dimension is its whole topic.
pub fn has_device_named_by_topic(db: &Reader, stream: &str) -> Result<bool> {
    let devices = devices_by_dimensions(&Scanner::new(db), stream)?;
    Ok(devices.keys().any(|dimensions| dimensions.len() == 1 && dimensions.contains_key("topic")))
}

fn slices_of_run(db: &Reader, gateway: &str, stream: &str, run: u32) -> Result<Vec<StoredSlice>> {
    let Some(source) = sources::find_id(db, gateway, stream)? else { return Ok(Vec::new()) };
    slices::select(db, "source = ? AND run = ?", params![source, run])
}

/// Tells whether single readings overlap stored ones. It is quickest when asked in order of time.
pub struct StoredTimes<'a> {
    scanner: Scanner<'a>,
    devices: BTreeMap<Dimensions, Vec<Device>>,
    /// A cache of the day that was last asked about, by the id of the device.
    days: HashMap<i64, Day>,
}

struct Day {
    start: Time,
    stretches: Stretches,
}

impl StoredTimes<'_> {
    /// Returns a gateway whose readings of the measure cover `time`.
    pub fn gateway_covering(
        &mut self,
        dimensions: &Dimensions,
        measure: &str,
        time: Time,
    ) -> Result<Option<&str>> {
        let start = time::floor(time, DAY);
        for device in self.devices.get(dimensions).into_iter().flatten() {
            if self.days.get(&device.id).is_none_or(|day| day.start != start) {
                let stretches = stretches(&self.scanner, device, start..start.saturating_add(DAY), |_| true)?;
                self.days.insert(device.id, Day { start, stretches });
            }
            let Some(stretches) = self.days[&device.id].stretches.get(measure) else { continue };
            let next = stretches.get(stretches.partition_point(|stretch| *stretch.end() < time));
            if next.is_some_and(|stretch| stretch.contains(&time)) {
                return Ok(Some(&device.gateway));
            }
        }
        Ok(None)
    }
}

/// Returns a stream's devices, with those of different gateways that have the same dimensions together.
fn devices_by_dimensions(scanner: &Scanner<'_>, stream: &str) -> Result<BTreeMap<Dimensions, Vec<Device>>> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for device in scanner.devices(stream)? {
        devices.entry(device.dimensions.iter().cloned().collect()).or_default().push(device);
    }
    Ok(devices)
}

fn ids(slices: &[StoredSlice]) -> HashSet<i64> {
    slices.iter().map(|stored| stored.id).collect()
}

/// Returns the shortest window that holds all the readings of these slices. `None` if they have none.
fn window_of(slices: &[StoredSlice]) -> Option<Range<Time>> {
    let all = hull(slices.iter().filter_map(|stored| stored.times).map(|(first, last)| first..=last))?;
    Some(*all.start()..all.end().saturating_add(1))
}

/// Returns the shortest stretch that holds all of `stretches`, or `None` if there are none.
fn hull(stretches: impl IntoIterator<Item = Stretch>) -> Option<Stretch> {
    stretches.into_iter().reduce(|all, one| *all.start().min(one.start())..=*all.end().max(one.end()))
}

/// Returns the part of `window` from a device's first row in the chosen slices to its last.
fn time_of_rows(
    scanner: &Scanner<'_>,
    device: &Device,
    window: Range<Time>,
    is_chosen: impl Fn(i64) -> bool,
) -> Result<Option<Stretch>> {
    let mut found = Vec::new();
    scanner.groups(device.id, &[], window.clone(), &mut |TimedGroup { group, .. }| {
        if let (Some(first), Some(last)) = (group.clock.first(), group.clock.last())
            && is_chosen(group.slice)
        {
            found.push(first.time.max(window.start)..=last.time.min(window.end - 1));
        }
        ControlFlow::Continue(())
    })?;
    Ok(hull(found.into_iter().filter(|stretch| !stretch.is_empty())))
}

/// Returns a device's stretches from the chosen slices, in the periods that reach into `window`.
fn stretches(
    scanner: &Scanner<'_>,
    device: &Device,
    window: Range<Time>,
    is_chosen: impl Fn(i64) -> bool,
) -> Result<Stretches> {
    let series: Vec<i64> = device.series.iter().map(|series| series.id).collect();
    let mut by_series = HashMap::<i64, Vec<Stretch>>::new();
    scanner.groups(device.id, &series, window, &mut |TimedGroup { group, .. }| {
        if is_chosen(group.slice) {
            for block in &group.blocks {
                by_series.entry(block.series).or_default().extend(stretch_of(&group, block));
            }
        }
        ControlFlow::Continue(())
    })?;
    let mut by_measure = Stretches::new();
    for series in &device.series {
        let found = by_series.remove(&series.id).unwrap_or_default();
        by_measure.entry(series.measure.clone()).or_default().extend(found);
    }
    Ok(by_measure.into_iter().map(|(measure, stretches)| (measure, union(stretches))).collect())
}

/// Returns the time from a block's first reading to its last. `None` if it has no readings.
fn stretch_of(group: &StoredGroup, block: &StoredBlock) -> Option<Stretch> {
    // Retention forgets in which of its group's rows a series has readings.
    let (first_row, last_row) = if block.placed {
        let last_reading = block.summary.total.count.checked_sub(1)?;
        (block.rows.row(0), block.rows.row(last_reading))
    } else {
        (0, group.rows.checked_sub(1)?)
    };
    let first = group.clock.iter().rfind(|stamp| stamp.row <= first_row)?;
    let last = group.clock.iter().find(|stamp| stamp.row >= last_row)?;
    Some(first.time..=last.time)
}

/// Sorts stretches, and joins those that share an instant.
fn union(mut stretches: Vec<Stretch>) -> Vec<Stretch> {
    stretches.sort_by_key(|stretch| *stretch.start());
    let mut joined = Vec::<Stretch>::new();
    for stretch in stretches {
        match joined.last_mut() {
            Some(last) if stretch.start() <= last.end() => {
                *last = *last.start()..=*last.end().max(stretch.end())
            }
            _ => joined.push(stretch),
        }
    }
    joined
}

/// Returns the time from the first instant that both sides cover in one measure to the last.
fn shared_time(stored: &Stretches, added: &Stretches) -> Option<Stretch> {
    let mut shared = Vec::new();
    for (measure, stored) in stored {
        let Some(added) = added.get(measure) else { continue };
        let mut stored = stored.iter().peekable();
        let mut added = added.iter().peekable();
        while let (Some(old), Some(new)) = (stored.peek(), added.peek()) {
            let both = *old.start().max(new.start())..=*old.end().min(new.end());
            if !both.is_empty() {
                shared.push(both);
            }
            if old.end() <= new.end() {
                stored.next();
            } else {
                added.next();
            }
        }
    }
    hull(shared)
}
