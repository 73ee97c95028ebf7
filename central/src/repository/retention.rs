//! Retention, which makes old readings coarser so that the store stays small.
//!
//! Readings are stored in *groups*: one device's readings in one period of time of one *slice*, the range of a
//! stream's messages that a gateway sent together. A group has exact *totals* (count, sum, minimum and maximum)
//! and *items*, which approximate the single readings. As readings age their items are dropped, and later the
//! totals are *rolled up* into hours, and the hours into days. Last, `slice_records` merges the rows that record the
//! slices. Each step rewrites a few *segments* of compacted groups, so that ingest never waits for long.
//!
//! The payloads of a verbatim stream have no useful totals, so their groups stay as they are.

use std::collections::HashSet;

use anyhow::Result;
use weir_cdm::policy::Detail;
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, Time};
use weir_cdm::units::Span;
use weir_query::source::{Measure, StoredBlock, TimedGroup};

use super::readings::compaction::{self, SourceDay};
use super::readings::roll_up::{self, DAILY, HOURLY, RollUp};
use super::readings::segments::{self, MAX_PERIODS, Segment};
use super::readings::{DAY_MILLIS, Selection, day_of, recent, unsettled};
use super::slices::{FULL_DETAIL, ROLLED_UP, TOTALS_ONLY};
use super::{slice_records, slices, sources};
use crate::database::{Integers, Reader, Transaction, is_retryable, params};
use crate::model::{Retention, SourceRow, StoredSlice};

/// The stage of a segment whose hours are merged into days. The earlier stages have the numbers of a slice's levels.
const IN_DAYS: u8 = 3;

/// For each stage of retention, the time before which readings are due for it.
struct Cutoffs {
    items: Time,
    totals: Time,
    hourly: Time,
}

impl Cutoffs {
    /// A cutoff advances by whole days or hours if that is little against its age. Otherwise each minute's pass would
    /// rewrite the same segment.
    fn new(retention: &Retention, now: Time) -> Self {
        let cutoff = |age: Option<Span>| {
            let Some(age) = age.map(Span::nanos) else { return Time::MIN };
            let step = [DAY, HOUR].into_iter().find(|step| age >= 7 * step).unwrap_or(1);
            time::floor(now.saturating_sub(age), step)
        };
        let totals = cutoff(retention.totals);
        Self {
            items: cutoff(retention.items).max(totals),
            totals,
            hourly: cutoff(retention.hourly).min(totals),
        }
    }

    fn of_stage(&self, stage: u8) -> Time {
        match stage {
            TOTALS_ONLY => self.items,
            ROLLED_UP => self.totals,
            _ => self.hourly,
        }
    }

    /// Returns the start of the last day that is wholly due for a stage.
    fn last_day(&self, stage: u8) -> i64 {
        self.of_stage(stage).div_euclid(MILLISECOND) - DAY_MILLIS
    }

    /// Returns the stage that the whole of a day is due for.
    fn stage_of(&self, day: i64) -> u8 {
        (TOTALS_ONLY..=IN_DAYS).rfind(|stage| day <= self.last_day(*stage)).unwrap_or(FULL_DETAIL)
    }
}

/// Does one small step of the work that is due, and returns whether there was any.
pub fn run_step(tx: &Transaction<'_>, retention: &Retention, now: Time) -> Result<bool> {
    let step = Step { tx, cutoffs: Cutoffs::new(retention, now), now };
    if step.age_next_slices(ROLLED_UP)? || step.age_next_slices(TOTALS_ONLY)? || step.age_next_segment()? {
        return Ok(true);
    }
    if retention.totals.is_none() {
        return Ok(false);
    }
    slice_records::run_step(tx, step.cutoffs.totals, now)
}

struct Step<'a> {
    tx: &'a Transaction<'a>,
    cutoffs: Cutoffs,
    now: Time,
}

/// Slices that are taken to a level.
#[derive(Default)]
struct Aging {
    slice_ids: HashSet<i64>,
    level: u8,
}

impl Step<'_> {
    /// Takes some slices whose readings are all before the level's cutoff to that level. Returns whether one was due.
    fn age_next_slices(&self, level: u8) -> Result<bool> {
        let tx = self.tx;
        for current in FULL_DETAIL..level {
            let condition = "aged = ? AND latest < ? ORDER BY latest LIMIT 1";
            let due = slices::select(tx, condition, params![current, self.cutoffs.of_stage(level)])?.pop();
            let Some(first) = due else { continue };
            // Ingest may have replaced the slice before the lock was taken.
            if sources::try_lock(tx, first.source)? && slices::find(tx, first.id)?.is_some() {
                self.age_slices(&self.due_with(first, level)?, level)?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Returns a slice that is due together with those that are due too and share its segments.
    fn due_with(&self, first: StoredSlice, level: u8) -> Result<Vec<StoredSlice>> {
        let tx = self.tx;
        // Both limits are needed. A late frame gives a segment a far higher id, and a stopped clock gives all the same end.
        let (mut last_id, mut end) = (first.id, Time::MIN);
        if let Some(selection) = Selection::of_slices(tx, std::slice::from_ref(&first))? {
            for segment in segments::holding(tx, &selection)? {
                last_id = last_id.max(*segments::slice_ids(tx, &segment)?.end());
                end = end.max(segment.stop_millis.saturating_mul(MILLISECOND));
            }
        }
        // The inner limit keeps the statement short, however few of the slices are due.
        let condition = "id IN (SELECT id FROM slice WHERE source = ?1 AND run = ?2 AND start > ?3 ORDER BY start LIMIT ?4)
                         AND id <= ?5 AND aged < ?6 AND latest < ?7";
        let day_end = time::floor(first.times.map_or(0, |(_, latest)| latest), DAY).saturating_add(DAY);
        let cutoff = self.cutoffs.of_stage(level).min(day_end).min(end);
        let values =
            params![first.source, first.slice.run, first.slice.start, MAX_PERIODS, last_id, level, cutoff];
        let mut due = slices::select(tx, condition, values)?;
        due.insert(0, first);
        Ok(due)
    }

    /// Takes slices of one source to a level. If some of their groups are recent, it compacts those instead, and the
    /// slices stay due.
    fn age_slices(&self, due: &[StoredSlice], level: u8) -> Result<()> {
        let tx = self.tx;
        let ids: Vec<i64> = due.iter().map(|stored| stored.id).collect();
        if let Some(selection) = Selection::of_slices(tx, due)? {
            let source = selection.source;
            if let Some(start) = recent::any_start_millis(tx, &selection)? {
                let day = SourceDay { source, day: day_of(start) };
                if attempt_or_skip(tx, source, || compaction::compact_recent(tx, day).map(drop))? {
                    return Ok(());
                }
            }
            let aging = Aging { slice_ids: ids.iter().copied().collect(), level };
            for segment in segments::holding(tx, &selection)? {
                self.age_segment(&segment, &aging)?;
            }
        }
        tx.run(
            &format!("UPDATE slice SET aged = ?1 WHERE id {}", tx.in_list("?2")),
            params![level, Integers(&ids)],
        )
    }

    /// Takes one segment whose whole day is due for a later stage to that stage. Returns whether one was due.
    fn age_next_segment(&self) -> Result<bool> {
        let tx = self.tx;
        for current in FULL_DETAIL..IN_DAYS {
            let values = params![current, self.cutoffs.last_day(current + 1)];
            let Some(due) = segments::select(tx, "aged = ? AND day <= ? LIMIT 1", values)?.pop() else {
                continue;
            };
            // Compaction may have merged the segment before the lock was taken.
            if sources::try_lock(tx, due.source)? && !segments::select(tx, "id = ?", [due.id])?.is_empty() {
                self.age_segment(&due, &Aging::default())?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Rewrites a segment with the groups of some slices aged, and with its hours merged into a day if that is due.
    fn age_segment(&self, segment: &Segment, aging: &Aging) -> Result<()> {
        let tx = self.tx;
        let stage = self.cutoffs.stage_of(segment.day);
        let aged = stage.max(segment.aged);
        let rewrite = || {
            segments::rewrite(tx, std::slice::from_ref(segment), aged, |device, groups| {
                age_groups(tx, device, groups, aging, stage)
            })
        };
        if attempt_or_skip(tx, segment.source, rewrite)? {
            // The day's segments are smaller now, and may fit in fewer.
            unsettled::note(tx, segment.source_day(), self.now.saturating_add(HOUR))
        } else {
            segments::set_aged(tx, segment, aged)
        }
    }
}

/// Runs a change under a savepoint, and returns whether it succeeded. If it fails on the readings themselves, they stay
/// as they are and the failure is logged, so that they hold up no others.
fn attempt_or_skip(tx: &Transaction<'_>, source: i64, change: impl FnOnce() -> Result<()>) -> Result<bool> {
    match tx.attempt(change) {
        Err(error) if !is_retryable(&error) => {
            if let Some(SourceRow { gateway, stream, .. }) = sources::find(tx, source)? {
                tracing::error!("retention passes over some readings of {stream} from {gateway}: {error:#}");
            }
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}

/// Drops the items of a device's groups in the aging slices, and rolls up whatever is due for that.
fn age_groups(
    db: &Reader,
    device: i64,
    mut groups: Vec<TimedGroup>,
    aging: &Aging,
    stage: u8,
) -> Result<Vec<TimedGroup>> {
    let is_raw = |block: &StoredBlock| block.detail == Detail::Raw;
    let has_raw_block = groups.iter().any(|timed| timed.group.blocks.iter().any(is_raw));
    let payloads = if has_raw_block { payload_series(db, device)? } else { Vec::new() };
    let is_due = |TimedGroup { group, .. }: &TimedGroup| {
        let is_verbatim = group.blocks.iter().all(|block| is_raw(block) && payloads.contains(&block.series));
        aging.slice_ids.contains(&group.slice) && !is_verbatim
    };
    groups.iter_mut().filter(|timed| is_due(timed)).for_each(TimedGroup::age);
    let targets: &'static [RollUp] = if stage == IN_DAYS { &[DAILY] } else { &[HOURLY, DAILY] };
    Ok(roll_up::merge(groups, |timed| {
        let is_hour = timed.group.slice == HOURLY.slice_id;
        if is_hour || (aging.level == ROLLED_UP && is_due(timed)) {
            targets
        } else {
            roll_up::present_target(timed)
        }
    }))
}

/// Returns the ids of a device's series that have the name and type of a verbatim stream's payloads.
fn payload_series(db: &Reader, device: i64) -> Result<Vec<i64>> {
    let sql = "SELECT series.id FROM series JOIN measure ON measure.id = series.measure
               WHERE series.device = ? AND measure.text = 1 AND measure.name IN (?, ?)";
    let [as_text, as_hex] = Measure::PAYLOAD_NAMES;
    db.all(sql, params![device, as_text, as_hex])
}
