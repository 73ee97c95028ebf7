//! Counts a source's readings in a range of time, to say what a deletion would remove.
//!
//! A group cannot be split, so it is *inside* the range only if its whole period is. A segment that is wholly inside is
//! counted from its daily totals, and only those at the ends of the range are decoded.

use std::ops::{ControlFlow, Range};

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::Subject;

use super::keys::{DAY_MILLIS, day_of, millis_of, overlaps, subject_of};
use super::recent::{Cursor, RecentRow};
use super::segments::{self, Segment};
use super::{Scanner, chunks};
use crate::database::{Integers, Params, Reader, params};
use crate::model::Tally;
use crate::repository::encoding::{chunk, group};
use crate::repository::sources;

/// Stands for an open end of a range. It is beyond every period, and leaves room for arithmetic.
const UNBOUNDED_MILLIS: i64 = i64::MAX / 4;

/// A range of time at one source.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub source: i64,
    pub times: Range<Time>,
}

impl Scope {
    pub(super) fn holds(&self, period: Period) -> bool {
        self.times.start <= period.start && period.start.saturating_add(period.length) <= self.times.end
    }

    pub(super) fn holds_segment(&self, segment: &Segment) -> bool {
        let Range { start, end } = self.inner_millis();
        start <= segment.start_millis && segment.stop_millis <= end
    }

    /// Returns the whole milliseconds in the range.
    pub(super) fn inner_millis(&self) -> Range<i64> {
        let start = match self.times.start {
            Time::MIN => -UNBOUNDED_MILLIS,
            start => (start - 1).div_euclid(MILLISECOND) + 1,
        };
        let end = match self.times.end {
            Time::MAX => UNBOUNDED_MILLIS,
            end => end.div_euclid(MILLISECOND),
        };
        start..end
    }

    pub(super) fn longest_period_millis(&self, db: &Reader) -> Result<i64> {
        Ok(db.first("SELECT longest_period FROM source WHERE id = ?", [self.source])?.unwrap_or(0))
    }

    /// Returns up to `limit` of the segments that overlap the range and have an id above `after`, sorted by id.
    pub(super) fn segments(&self, db: &Reader, after: i64, limit: i64) -> Result<Vec<Segment>> {
        let (first, last) = millis_of(&self.times).into_inner();
        let first_day = day_of(first - self.longest_period_millis(db)?);
        // The `+ 0` keeps the database from going through the segments of all sources in the order of their ids.
        let condition = "source = ?1 AND day BETWEEN ?2 AND ?4 AND stop > ?3 AND start <= ?4 AND id + 0 > ?5
                         ORDER BY id + 0 LIMIT ?6";
        segments::select(db, condition, [self.source, first_day, first, last, after, limit])
    }
}

/// The readings whose periods overlap a range.
#[derive(Default)]
pub(crate) struct Census {
    pub inside: Tally,
    /// Those whose periods cross an end of the range.
    pub crossing: Tally,
}

/// Counts the readings in a scope. It should be called within a transaction.
pub(crate) fn take(db: &Reader, scope: &Scope) -> Result<Census> {
    let mut census = Census::default();
    if db.v1_suffix().is_some() {
        census.add_by_scanning(db, scope)?;
        return Ok(census);
    }
    let devices: Vec<i64> = db.all("SELECT id FROM device WHERE source = ?", [scope.source])?;
    let mut edges = scope.segments(db, 0, i64::MAX)?;
    edges.retain(|segment| !scope.holds_segment(segment));
    for segment in &edges {
        census.add_edge(db, scope, segment)?;
    }
    add_inner_segments(db, scope, &edges, &mut census.inside)?;
    let longest_period_millis = scope.longest_period_millis(db)?;
    for device in devices {
        let mut recent = Cursor::new(db, device, millis_of(&scope.times), longest_period_millis);
        while let Some(row) = recent.next()? {
            census.tally_for(scope, row.period).map_or(Ok(()), |tally| add_recent(tally, &row))?;
        }
    }
    Ok(census)
}

impl Census {
    fn tally_for(&mut self, scope: &Scope, period: Period) -> Option<&mut Tally> {
        if scope.holds(period) {
            return Some(&mut self.inside);
        }
        overlaps(period, &scope.times).then_some(&mut self.crossing)
    }

    fn add(&mut self, scope: &Scope, subject: Subject, period: Period, count: u32) {
        if let Some(tally) = self.tally_for(scope, period) {
            add(tally, subject, period, count.into());
        }
    }

    fn add_edge(&mut self, db: &Reader, scope: &Scope, segment: &Segment) -> Result<()> {
        for (device, chunks) in chunks::of_segment(db, segment.id, segment.day)? {
            for (period, rows) in chunk::decode_row_counts(&chunks.clocks)? {
                self.add(scope, Subject::Device(device), period, rows);
            }
            for (series, content) in &chunks.series {
                for summary in chunk::decode_totals(content)? {
                    self.add(scope, Subject::Series(*series), summary.period, summary.total.count);
                }
            }
        }
        Ok(())
    }

    /// Reads every period, as a store of the first release has no daily totals.
    fn add_by_scanning(&mut self, db: &Reader, scope: &Scope) -> Result<()> {
        let Some(source) = sources::find(db, scope.source)? else { return Ok(()) };
        let scanner = Scanner::new(db);
        for device in scanner.devices(&source.stream)?.iter().filter(|one| one.gateway == source.gateway) {
            scanner.row_counts(device.id, scope.times.clone(), &mut |(period, rows)| {
                self.add(scope, Subject::Device(device.id), period, rows);
                ControlFlow::Continue(())
            })?;
            for series in &device.series {
                scanner.totals(series.id, scope.times.clone(), &mut |summary| {
                    self.add(scope, Subject::Series(series.id), summary.period, summary.total.count);
                    ControlFlow::Continue(())
                })?;
            }
        }
        Ok(())
    }
}

/// Counts a device's rows, or a series' readings.
pub(super) fn add(tally: &mut Tally, subject: Subject, period: Period, count: u64) {
    add_over(tally, subject, period.start..period.start.saturating_add(period.length), count);
}

fn add_over(tally: &mut Tally, subject: Subject, times: Range<Time>, count: u64) {
    match subject {
        Subject::Device(device) => {
            tally.devices.insert(device);
            tally.rows += count;
        }
        Subject::Series(_) => tally.readings += count,
    }
    let all = tally.periods.get_or_insert(times.clone());
    *all = all.start.min(times.start)..all.end.max(times.end);
}

pub(super) fn add_recent(tally: &mut Tally, row: &RecentRow) -> Result<()> {
    let rows = group::decode_totals(row.period, &row.content, |series, summary| {
        add(tally, Subject::Series(series), row.period, summary.total.count.into());
    })?;
    add(tally, Subject::Device(row.device), row.period, rows.into());
    Ok(())
}

/// Counts the whole of one segment.
pub(super) fn add_segment(db: &Reader, segment: &Segment, tally: &mut Tally) -> Result<()> {
    let condition = "subject IN (SELECT subject FROM chunk WHERE segment = ?1 AND period = ?2)
                     AND period >= ?2 AND period < ?3 AND segment = ?1";
    add_day_totals(db, condition, [segment.id, segment.day, segment.day + DAY_MILLIS], tally)
}

/// Counts the segments that overlap the scope, other than the `edges`.
fn add_inner_segments(db: &Reader, scope: &Scope, edges: &[Segment], tally: &mut Tally) -> Result<()> {
    let sql = "SELECT -id FROM device WHERE source = ?1
               UNION ALL SELECT series.id FROM series JOIN device ON device.id = series.device WHERE source = ?1";
    let subject_keys: Vec<i64> = db.all(sql, [scope.source])?;
    let edge_ids: Vec<i64> = edges.iter().map(|segment| segment.id).collect();
    let condition = format!(
        "subject {} AND period >= ?2 AND period < ?3 AND NOT (segment {})",
        db.in_list("?1"),
        db.in_list("?4")
    );
    let Range { start, end } = scope.inner_millis();
    add_day_totals(db, &condition, params![Integers(&subject_keys), start, end, Integers(&edge_ids)], tally)
}

fn add_day_totals(db: &Reader, condition: &str, values: impl Params, tally: &mut Tally) -> Result<()> {
    let sql = format!(
        "SELECT min(period), max(period + length), subject, sum(count) FROM day_total WHERE {condition} GROUP BY subject"
    );
    db.each(&sql, values, |row| {
        let time = |column| row.get::<i64>(column).map(|millis| millis.saturating_mul(MILLISECOND));
        add_over(tally, subject_of(row.get(2)?), time(0)?..time(1)?, row.get(3)?);
        Ok(ControlFlow::Continue(()))
    })
}
