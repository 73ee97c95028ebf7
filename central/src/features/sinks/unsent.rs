//! Finds the stored values that a sink has to send before a backfill.
//!
//! A sink tells a late reading by its series' current value. A series has none until one is sent, although the store may
//! have newer readings: the sink has started from now, has sent only totals, or has not come to them yet. So before the
//! first value of a series, the sink looks in the store for a newer one, and sends that first.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use weir_cdm::time::Time;

use super::current::latest_plausible;
use super::formats::Encoder;
use super::order::half_positions;
use super::readings::{DeviceGroup, last_readings};
use super::record::{Origin, Record};
use crate::database::Reader;
use crate::model::{CurrentValues, SinkCursor, SinkMode, SourceRow, StoredSlice};
use crate::repository::readings::newest;
use crate::repository::{sinks, slices, sources};

/// The newest stored values of some series of one source.
pub(super) struct NewerValues {
    pub source: SourceRow,
    pub records: Vec<Record>,
}

/// The series of a device that a batch has the first values of.
struct FirstValues<'a> {
    device: i64,
    /// For each measure, the time of its newest value in the batch.
    times: BTreeMap<&'a str, Time>,
    /// The earliest of those times.
    earliest: Time,
}

/// Returns values that were never sent, and are at least as new as these records of the slices `batch`.
pub(super) fn newer_values(
    db: &Reader,
    origin: &Origin<'_>,
    batch: &[StoredSlice],
    records: &[Record],
    now: Time,
) -> Result<Option<NewerValues>> {
    let sink = origin.sink;
    let is_latest = sink.send == SinkMode::Latest;
    if !is_latest && (sink.send == SinkMode::Totals || !origin.is_last_message_the_state()) {
        return Ok(None);
    }
    let skipped_until = sinks::find(db, &sink.name)?.and_then(|stored| stored.progress.skipped_until);
    let may_precede_skipped = |time| Some(time) <= skipped_until;
    if !is_latest && !records.iter().any(|record| may_precede_skipped(record.moment.time)) {
        return Ok(None);
    }
    let mut devices: Vec<i64> = records.iter().map(|record| record.device).collect();
    devices.sort_unstable();
    devices.dedup();
    let current = sinks::current_values(db, &sink.name, &devices)?;
    let first_values = first_values(records, &current);

    if Encoder::new(origin).shares_topics() {
        for first in first_values.iter().filter(|first| may_precede_skipped(first.earliest)) {
            if let Some(newer) = of_newest_namesake(db, origin, first, now)? {
                return Ok(Some(newer));
            }
        }
    }
    let (cursor, _) = sinks::cursor(db, &sink.name, origin.source.id)?;
    // The other modes send each series in order, so they must not take a value from a slice that is yet to be sent.
    let is_wanted = |stored: &StoredSlice| {
        if is_latest { batch.iter().all(|own| own.id != stored.id) } else { has_passed(&cursor, stored) }
    };
    let mut records = Vec::new();
    for first in &first_values {
        let mut newest = newest_values(db, origin, first.device, first, is_wanted, now)?;
        let sent = current.get(&first.device);
        newest.retain(|record| sent.is_none_or(|sent| !sent.contains_key(&record.fields[0].measure)));
        records.append(&mut newest);
    }
    Ok((!records.is_empty())
        .then(|| NewerValues { source: origin.source.clone(), records: join_rows(records) }))
}

fn first_values<'a>(records: &'a [Record], current: &BTreeMap<i64, CurrentValues>) -> Vec<FirstValues<'a>> {
    let mut by_device = BTreeMap::<i64, BTreeMap<&str, Time>>::new();
    for Record { device, moment, fields, .. } in records {
        let sent = current.get(device);
        for field in fields.iter().filter(|field| sent.is_none_or(|sent| !sent.contains_key(&field.measure)))
        {
            let time = by_device.entry(*device).or_default().entry(&field.measure).or_insert(moment.time);
            *time = moment.time.max(*time);
        }
    }
    (by_device.into_iter())
        .filter_map(|(device, times)| Some(FirstValues { device, earliest: *times.values().min()?, times }))
        .collect()
}

/// Returns the skipped values of the namesake that has the newest, unless newer ones of a namesake have been sent.
fn of_newest_namesake(
    db: &Reader,
    origin: &Origin<'_>,
    first: &FirstValues<'_>,
    now: Time,
) -> Result<Option<NewerValues>> {
    let Origin { sink, source, .. } = origin;
    let sent = sinks::newest_namesakes(db, &sink.name, &source.stream, &[first.device])?;
    let plausible = first.earliest..=latest_plausible(now);
    if sent
        .iter()
        .flat_map(|namesake| namesake.values.values())
        .any(|value| plausible.contains(&value.moment.time))
    {
        return Ok(None);
    }
    let mut found = Vec::new();
    for (device, source) in sinks::unsent_namesakes(db, &sink.name, &source.stream, first.device)? {
        let source = sources::find(db, source)?.context("the store is damaged: a device has no source")?;
        let (cursor, _) = sinks::cursor(db, &sink.name, source.id)?;
        let origin = Origin::read(db, sink, &source, &[device])?;
        let records = newest_values(db, &origin, device, first, |stored| has_passed(&cursor, stored), now)?;
        if !records.is_empty() {
            found.push(NewerValues { source, records: join_rows(records) });
        }
    }
    Ok(found.into_iter().max_by_key(|newer| newer.records.iter().map(|record| record.moment.time).max()))
}

/// Returns a record for each series of a device, with its newest value in the wanted slices, if that is not older than
/// the batch's.
fn newest_values(
    db: &Reader,
    origin: &Origin<'_>,
    device: i64,
    first: &FirstValues<'_>,
    is_wanted: impl Fn(&StoredSlice) -> bool,
    now: Time,
) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let recency = |record: &Record| (record.moment.time, record.place.map(|place| place.position));
    for series in sinks::series(db, &[device])?.into_values() {
        let since = first.times.get(series.measure.as_str()).copied().unwrap_or(first.earliest);
        let window = since..latest_plausible(now);
        let mut best: Option<Record> = None;
        newest::visit_groups(db, device, series.id, &window, |timed| {
            if let Some(stored) = slices::find(db, timed.group.slice)?.filter(&is_wanted) {
                let group = DeviceGroup { device, place: stored.slice.into(), timed };
                let mut last = last_readings(origin, &[group])?.records;
                last.retain(|record| !record.fields.is_empty() && window.contains(&record.moment.time));
                best = best.take().into_iter().chain(last).max_by_key(recency);
            }
            Ok(best.as_ref().map(|record| record.moment.time))
        })?;
        records.extend(best.map(|record| (series.id, record)));
    }
    records.sort_by_key(|(series, _)| *series);
    Ok(records.into_iter().map(|(_, record)| record).collect())
}

/// Joins the records that come from one row, so that they make one message.
fn join_rows(mut records: Vec<Record>) -> Vec<Record> {
    records.sort_by_key(|record| (record.device, record.moment));
    records.dedup_by(|next, row| {
        let is_same_row = (next.device, next.moment, next.place) == (row.device, row.moment, row.place);
        if is_same_row {
            row.fields.append(&mut next.fields);
        }
        is_same_row
    });
    records
}

fn has_passed(cursor: &SinkCursor, stored: &StoredSlice) -> bool {
    cursor.sent.get(&stored.slice.run).is_some_and(|sent| sent.covers(half_positions(stored.slice)))
}
