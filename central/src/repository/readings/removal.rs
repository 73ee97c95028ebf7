//! Deletes a source's readings in a range of time, in steps of bounded size.
//!
//! Compaction and retention go on between the steps. They move groups only from `recent` into a segment, or from a
//! segment into one with a higher id. So a pass over the recent groups and then over the segments in the order of their
//! ids meets every group. It leaves alone the slices that arrive after it began, so ingest cannot keep it going.

use std::ops::Range;

use anyhow::Result;
use weir_query::source::{StoredGroup, Subject};

use super::census::{self, Scope};
use super::compaction::{self, SourceDay};
use super::keys::{Selection, day_of};
use super::recent;
use super::segments::{self, MAX_WEIGHT, Segment};
use crate::database::{FromRow, Row, Transaction};
use crate::model::Tally;

/// A step ends once its work amounts to decoding groups of this weight.
const STEP_WEIGHT: u64 = MAX_WEIGHT / 4;
/// The least that a piece of work counts for, however few groups it has.
const MIN_WEIGHT: u64 = STEP_WEIGHT / 16;
/// A segment that goes whole is not decoded, and so counts for this many times less than its weight.
const WHOLE_SEGMENT_DISCOUNT: u64 = 8;
const MAX_RECENT_ROWS: i64 = 4_096;

/// A deletion's progress. It is out of date if a step's transaction fails.
pub(crate) struct Removal {
    scope: Scope,
    last_slice: i64,
    /// Where the pass over the recent groups has come to, or `None` once it is over.
    recent_from_millis: Option<i64>,
    /// The id of the last segment that has been dealt with.
    last_segment: i64,
    pub removed: Tally,
}

struct RecentKey {
    start_millis: i64,
    slice: i64,
    weight: u64,
}

impl FromRow for RecentKey {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { start_millis: row.get(0)?, slice: row.get(1)?, weight: row.get(2)? })
    }
}

impl Removal {
    /// Prepares to delete the groups inside `scope`, except those of slices whose ids are above `last_slice`.
    pub(crate) fn new(scope: Scope, last_slice: i64) -> Self {
        let recent_from_millis = Some(scope.inner_millis().start);
        Self { scope, last_slice, recent_from_millis, last_segment: 0, removed: Tally::default() }
    }

    /// Does one step, and returns whether more remain. The transaction must have locked the source's gateway.
    pub(crate) fn step(&mut self, tx: &Transaction<'_>) -> Result<bool> {
        let mut spent = 0;
        while spent < STEP_WEIGHT {
            let weight = match self.recent_from_millis {
                Some(from) => self.remove_recent(tx, from)?,
                None => match self.scope.segments(tx, self.last_segment, 1)?.pop() {
                    Some(segment) => self.remove_from_segment(tx, &segment)?,
                    None => return Ok(false),
                },
            };
            spent += weight.max(MIN_WEIGHT);
        }
        Ok(true)
    }

    /// Deletes some of the earliest recent groups, and returns the weight of the work.
    fn remove_recent(&mut self, tx: &Transaction<'_>, from: i64) -> Result<u64> {
        let source = self.scope.source;
        let Range { end, .. } = self.scope.inner_millis();
        let sql = "SELECT period, slice, weight FROM recent
                   WHERE source = ?1 AND period >= ?2 AND period < ?3 AND period + length <= ?3 AND slice <= ?4
                   ORDER BY period, slice LIMIT ?5";
        let keys: Vec<RecentKey> = tx.all(sql, [source, from, end, self.last_slice, MAX_RECENT_ROWS])?;
        self.recent_from_millis = keys.first().map(|first| first.start_millis);
        let Some(first) = keys.first() else { return Ok(0) };
        // Recent groups are taken by their start, and one that starts later than this might cross the end of the range.
        let last_safe_start = end - self.scope.longest_period_millis(tx)?;
        if first.start_millis > last_safe_start {
            compaction::compact_recent(tx, SourceDay { source, day: day_of(first.start_millis) })?;
            return Ok(STEP_WEIGHT);
        }
        let mut weight = 0;
        let fitting = keys.iter().take_while(|key| {
            weight += key.weight;
            weight <= STEP_WEIGHT
        });
        let last = fitting.last().unwrap_or(first);
        // A clock that has stopped puts any number of slices in one period.
        let (last_start, last_slice) = if last.start_millis == first.start_millis {
            (first.start_millis, last.slice)
        } else {
            (last_safe_start.min(last.start_millis - 1), self.last_slice)
        };
        let selection = Selection {
            source,
            starts_millis: first.start_millis..=last_start,
            slices: i64::MIN..=last_slice,
        };
        for row in recent::take(tx, &selection)? {
            census::add_recent(&mut self.removed, &row)?;
        }
        Ok(weight)
    }

    /// Deletes a segment or some of its groups, and returns the weight of the work.
    fn remove_from_segment(&mut self, tx: &Transaction<'_>, segment: &Segment) -> Result<u64> {
        let Self { scope, last_slice, last_segment, removed, .. } = self;
        *last_segment = segment.id;
        if scope.holds_segment(segment) && *segments::slice_ids(tx, segment)?.end() <= *last_slice {
            census::add_segment(tx, segment, removed)?;
            segments::remove(tx, segment)?;
            return Ok(segment.weight / WHOLE_SEGMENT_DISCOUNT);
        }
        let goes = |group: &StoredGroup| group.slice <= *last_slice && scope.holds(group.period);
        // A rewritten segment has a new id and so is met again. It must then be left as it is.
        let mut has_any = false;
        segments::each_device(tx, segment, |_, groups| {
            has_any |= groups.iter().any(|timed| goes(&timed.group));
            Ok(())
        })?;
        if has_any {
            segments::rewrite(tx, std::slice::from_ref(segment), segment.aged, |device, mut groups| {
                for timed in groups.extract_if(.., |timed| goes(&timed.group)) {
                    add_group(removed, device, &timed.group);
                }
                Ok(groups)
            })?;
        }
        Ok(segment.weight)
    }
}

fn add_group(tally: &mut Tally, device: i64, group: &StoredGroup) {
    census::add(tally, Subject::Device(device), group.period, group.rows.into());
    for block in &group.blocks {
        census::add(tally, Subject::Series(block.series), group.period, block.summary.total.count.into());
    }
}
