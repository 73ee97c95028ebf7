//! Subtotals that PostgreSQL adds up itself, by subject, bucket and unit.
//!
//! A total that does not lie wholly in the window and in one bucket comes back as it is, and so does one that is large
//! enough to make a sum overflow. A result is read whole into memory, so each statement covers one [`Portion`].

use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result};
use weir_query::source::{Subtotal, SubtotalRequest, Visitor};

use super::keys::{DAY_MILLIS, day_of, millis_of};
use super::portions::{self, MAX_SLOTS, Portion, Slot};
use super::totals::Unit;
use crate::database::{FromRow, Integers, Reader, Row, params};

/// A statement that would return more rows is run again for each half of its subjects.
const MAX_ROWS: usize = 100_000;
/// From this many totals on, parallel workers save more time than it takes to start them.
const MIN_PARALLEL_TOTALS: u64 = 200_000;

/// The planner's settings for the statements here. Only a plan that is made for the given parameters looks the subjects up
/// in a hash table. The planner cannot tell how many totals a packed row has, and new tables have no statistics, so the
/// choice of parallel workers is made for it. The server's own limits on workers still hold.
const SERIAL_SETTINGS: &str = r#"{"plan_cache_mode": "force_custom_plan", "enable_sort": "off", "max_parallel_workers_per_gather": "0"}"#;
const PARALLEL_SETTINGS: &str = r#"{"plan_cache_mode": "force_custom_plan", "enable_sort": "off",
    "parallel_setup_cost": "0", "parallel_tuple_cost": "0", "cpu_tuple_cost": "1",
    "min_parallel_table_scan_size": "0", "min_parallel_index_scan_size": "0"}"#;

/// [`Pushdown::visit_statement`] gives the parameters of these pieces of SQL.
const IS_WANTED: &str = "subject = ANY(?1) AND period >= ?2 AND period < ?3 AND period + length > ?4";
const BUCKET: &str = "width_bucket(period, ?5)";
/// This is null before the first bucket.
const IS_IN_ONE_BUCKET: &str = "period + length <= (?6)[width_bucket(period, ?5)]";
const COMMON_PERIOD: &str = "min(period), max(period + length) - min(period)";

/// A part of PostgreSQL's copy of the periods' totals.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Recent,
    Compacted,
}

impl Part {
    fn condition(self) -> &'static str {
        match self {
            Self::Recent => "is_recent",
            Self::Compacted => "NOT is_recent",
        }
    }
}

impl FromRow for Slot {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let start = row.get(0)?;
        Ok(Self {
            starts_millis: start..start + 1,
            stop_millis: row.get(1)?,
            totals: row.get(2)?,
            is_wide: row.get(3)?,
        })
    }
}

/// A request for some subjects of some sources. It must be used within a transaction.
pub(super) struct Pushdown<'a> {
    pub db: &'a Reader,
    pub request: &'a SubtotalRequest<'a>,
    pub sources: &'a [i64],
    /// These must be sorted.
    pub subject_keys: &'a [i64],
}

impl Pushdown<'_> {
    /// Adds up the totals of hours or days in some stretches. `days` are the days that have segments.
    pub fn visit_totals(
        &self,
        unit: Unit,
        stretches: &[Range<i64>],
        days: &[i64],
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        // A statement reads far fewer than 2^32 rows, so sums of up to 10^28 add up to less than 2^127.
        let sql = format!(
            "SELECT {COMMON_PERIOD}, subject, exponent, rounded, sum(count), sum(sum), min(min), max(max) FROM {}
             WHERE {IS_WANTED} AND width_bucket(period, ?7) % 2 = 1
             GROUP BY subject, exponent, rounded, {BUCKET},
                 CASE WHEN {IS_IN_ONE_BUCKET} AND abs(sum) < 1e28 THEN NULL ELSE ARRAY[period, segment, part] END",
            unit.table()
        );
        // A time zone with half hours cuts one hour out of each day. It is cheaper to pass over that hour's rows than to
        // have a statement for each day.
        for run in stretches.chunk_by(|one, next| next.start - one.end <= unit.millis()) {
            let slots: Vec<Slot> =
                run.iter().flat_map(|stretch| self.slots_of_unit(unit, stretch, days)).collect();
            for portion in portions::divide(&slots, self.subject_keys.len(), self.request) {
                let Range { start, end } = portion.starts_millis;
                let overlapping = run.iter().filter(|stretch| start < stretch.end && stretch.start < end);
                let edges: Vec<i64> = overlapping.flat_map(|stretch| [stretch.start, stretch.end]).collect();
                if self.visit_statement(&sql, self.subject_keys, &portion, &edges, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns a slot for each hour or day of a stretch that may have totals.
    fn slots_of_unit(&self, unit: Unit, stretch: &Range<i64>, days: &[i64]) -> Vec<Slot> {
        let days = &days[days.partition_point(|day| *day < day_of(stretch.start))..];
        let starts = days
            .iter()
            .take_while(|day| **day < stretch.end)
            .flat_map(|day| (*day..day + DAY_MILLIS).step_by(unit.millis() as usize));
        let slot = |start| Slot {
            starts_millis: start..start + unit.millis(),
            stop_millis: start + unit.millis(),
            totals: self.subject_keys.len() as u64,
            is_wide: false,
        };
        starts.filter(|start| stretch.contains(start)).map(slot).collect()
    }

    /// Returns the first slots that the copy has in a range of time, up to [`MAX_SLOTS`]. It unpacks nothing.
    pub fn slots(&self, part: Part, starts_millis: &Range<i64>) -> Result<Vec<Slot>> {
        let sql = format!(
            "SELECT period, max(period + length), sum(blocks + groups), bool_or(is_wide) FROM packed_total
             WHERE {} AND source = ANY(?) AND period >= ? AND period < ? AND period + length > ?
             GROUP BY period ORDER BY period LIMIT {MAX_SLOTS}",
            part.condition()
        );
        let first = *millis_of(&self.request.window).start();
        self.db.all(&sql, params![Integers(self.sources), starts_millis.start, starts_millis.end, first])
    }

    /// Adds up the copy from the first of `slots` up to `end_millis`. [`Pushdown::slots`] must have given those slots.
    pub fn visit_periods(
        &self,
        part: Part,
        mut slots: Vec<Slot>,
        end_millis: i64,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        loop {
            for portion in portions::divide(&slots, self.subject_keys.len(), self.request) {
                if self.visit_portion(part, &portion, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let Some(last) = slots.get(MAX_SLOTS - 1) else { return Ok(ControlFlow::Continue(())) };
            slots = self.slots(part, &(last.starts_millis.end..end_millis))?;
        }
    }

    fn visit_portion(
        &self,
        part: Part,
        portion: &Portion,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        let (devices, series) = self.subject_keys.split_at(self.subject_keys.partition_point(|key| *key < 0));
        for (view, keys) in [("unpacked_group", devices), ("unpacked_block", series)] {
            let rows = format!("{view} WHERE {} AND source = ANY(?7) AND {IS_WANTED}", part.condition());
            let can_be_added = format!("NOT is_wide AND {IS_IN_ONE_BUCKET}");
            let added = format!(
                "SELECT {COMMON_PERIOD}, subject, unit >> 1, unit & 1, sum(count), sum(narrow_sum), min(narrow_min),
                     max(narrow_max) FROM {rows} AND {can_be_added} GROUP BY subject, unit, {BUCKET}"
            );
            let exceptions = format!(
                "SELECT period, length, subject, unit >> 1, unit & 1, count, sum, min, max
                 FROM {rows} AND ({can_be_added}) IS NOT TRUE"
            );
            for sql in [added].into_iter().chain(portion.has_exceptions.then_some(exceptions)) {
                if self.visit_statement(&sql, keys, portion, self.sources, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Runs a statement that selects subtotals. `list` is its seventh parameter.
    fn visit_statement(
        &self,
        sql: &str,
        keys: &[i64],
        portion: &Portion,
        list: &[i64],
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        if keys.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        let Portion { starts_millis, bucket_starts, bucket_stops, totals, .. } = portion;
        // A single subject cannot be divided, and the size of the portion bounds its rows.
        let limit = (keys.len() > 1).then_some(MAX_ROWS + 1);
        let first = *millis_of(&self.request.window).start();
        let [subjects, starts, stops, other] = [keys, bucket_starts, bucket_stops, list].map(Integers);
        let values =
            params![subjects, starts_millis.start, starts_millis.end, first, starts, stops, other, limit];
        let settings = if *totals < MIN_PARALLEL_TOTALS { SERIAL_SETTINGS } else { PARALLEL_SETTINGS };
        let usual_settings = self.swap_settings(settings)?;
        // A failure ends the transaction, and the settings with it.
        let subtotals: Vec<Subtotal> = self.db.all(&format!("{sql} LIMIT ?8"), values)?;
        self.swap_settings(&usual_settings)?;
        if limit != Some(subtotals.len()) {
            return Ok(subtotals.into_iter().try_for_each(visit));
        }
        drop(subtotals);
        let (first_half, second_half) = keys.split_at(keys.len() / 2);
        match self.visit_statement(sql, first_half, portion, list, visit)? {
            ControlFlow::Continue(()) => self.visit_statement(sql, second_half, portion, list, visit),
            ended => Ok(ended),
        }
    }

    /// Changes settings for the rest of the transaction, and returns what they were. Both are JSON objects.
    fn swap_settings(&self, settings: &str) -> Result<String> {
        // OFFSET keeps the subquery apart, so that each setting is read before it is changed.
        let sql = "SELECT json_object_agg(key, before)::text, count(set_config(key, value, true)) FROM (
                       SELECT key, value, current_setting(key) AS before FROM json_each_text(?::json) OFFSET 0
                   ) AS settings";
        self.db.first(sql, [settings])?.context("the database gave no settings")
    }
}
