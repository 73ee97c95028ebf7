//! Answers a query's request for subtotals, from the coarsest totals that its window and its buckets allow.
//!
//! The compacted time is divided into *stretches*. A stretch is read from the totals of days if each of its days lies in
//! one bucket, or else from those of hours if each hour does, or else period by period. A group belongs to the stretch
//! in which its period starts. Recent groups are in no total of an hour or a day, so they are added apart.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{ControlFlow, Range};

use anyhow::Result;
use weir_cdm::time::MILLISECOND;
use weir_query::source::{Subject, Subtotal, SubtotalRequest, Visitor};

use super::keys::{DAY_MILLIS, day_of, millis_of, overlaps, start_millis, subject_key, subject_of};
use super::recent::Cursor;
use super::totals::{SUBTOTAL_COLUMNS, Unit};
use crate::database::{FromRow, Integers, Reader, params};
use crate::repository::encoding::{chunk, group};

/// The chunks of this many subjects are read with one statement.
const SUBJECTS_PER_READ: usize = 64;

/// Subjects whose sources have the same longest period, so that no other source makes them look back further.
#[derive(Default)]
pub(super) struct Batch {
    pub longest_period_millis: i64,
    pub sources: BTreeSet<i64>,
    /// The subjects of each device.
    pub subjects: BTreeMap<i64, HashSet<Subject>>,
}

#[derive(Debug, PartialEq)]
struct Stretch {
    /// `None` for a stretch that is read period by period.
    unit: Option<Unit>,
    starts_millis: Range<i64>,
}

/// Divides the days that have segments, which must be sorted, into stretches.
fn stretches(days: &[i64], request: &SubtotalRequest<'_>) -> Vec<Stretch> {
    // Totals outside the window serve too. They have a row for each period that reaches from there into the window.
    let serves = |start_millis: i64, unit: Unit| {
        let start = start_millis.checked_mul(MILLISECOND);
        let end = (start_millis + unit.millis()).checked_mul(MILLISECOND);
        let Some((start, end)) = start.zip(end) else { return false };
        let window = &request.window;
        let is_outside = end <= window.start || window.end <= start;
        is_outside
            || (window.start <= start && end <= window.end && end <= (request.bucket_around)(start).end)
    };
    let mut stretches = Vec::<Stretch>::new();
    let mut add = |unit: Option<Unit>, starts_millis: Range<i64>| match stretches.last_mut() {
        Some(last)
            if last.unit == unit && (unit.is_some() || last.starts_millis.end == starts_millis.start) =>
        {
            last.starts_millis.end = starts_millis.end;
        }
        _ => stretches.push(Stretch { unit, starts_millis }),
    };
    for &day in days {
        if serves(day, Unit::Day) {
            add(Some(Unit::Day), day..day + DAY_MILLIS);
            continue;
        }
        for hour in (day..day + DAY_MILLIS).step_by(Unit::Hour.millis() as usize) {
            add(serves(hour, Unit::Hour).then_some(Unit::Hour), hour..hour + Unit::Hour.millis());
        }
    }
    stretches
}

impl Batch {
    /// Visits the batch's subtotals, and returns whether the visitor has ended the scan.
    pub fn visit(
        &self,
        db: &Reader,
        request: &SubtotalRequest<'_>,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        let (first, last) = millis_of(&request.window).into_inner();
        let sources: Vec<i64> = self.sources.iter().copied().collect();
        let sql = format!(
            "SELECT DISTINCT day FROM segment WHERE source {} AND day BETWEEN ?2 AND ?4 AND stop > ?3 ORDER BY day",
            db.in_list("?1")
        );
        let first_day = day_of(first - self.longest_period_millis);
        let days: Vec<i64> = db.all(&sql, params![Integers(&sources), first_day, first, last])?;
        let mut keys: Vec<i64> = self.subjects.values().flatten().copied().map(subject_key).collect();
        keys.sort_unstable();
        let visit: Visitor<'_, Subtotal> = &mut |subtotal| {
            if overlaps(subtotal.period, &request.window) {
                visit(subtotal)
            } else {
                ControlFlow::Continue(())
            }
        };
        for Stretch { unit, starts_millis } in stretches(&days, request) {
            let flow = match unit {
                Some(unit) => visit_totals(db, &keys, unit, starts_millis, visit)?,
                None => visit_chunks(db, &keys, starts_millis, visit)?,
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        self.visit_recent(db, request, visit)
    }

    fn visit_recent(
        &self,
        db: &Reader,
        request: &SubtotalRequest<'_>,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        let mut found = Vec::new();
        for (&device, subjects) in &self.subjects {
            let mut recent = Cursor::new(db, device, millis_of(&request.window), self.longest_period_millis);
            while let Some(row) = recent.next()? {
                let rows = group::decode_totals(row.period, &row.content, |series, summary| {
                    found.push(Subtotal::of_block(series, summary));
                })?;
                found.push(Subtotal::of_rows(device, row.period, rows.into()));
                let mut wanted = found.drain(..).filter(|subtotal| subjects.contains(&subtotal.subject));
                if wanted.try_for_each(&mut *visit).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn visit_totals(
    db: &Reader,
    subject_keys: &[i64],
    unit: Unit,
    starts_millis: Range<i64>,
    visit: Visitor<'_, Subtotal>,
) -> Result<ControlFlow<()>> {
    let sql = format!(
        "SELECT {SUBTOTAL_COLUMNS} FROM {} WHERE subject {} AND period >= ?2 AND period < ?3",
        unit.table(),
        db.in_list("?1")
    );
    let mut flow = ControlFlow::Continue(());
    db.each(&sql, params![Integers(subject_keys), starts_millis.start, starts_millis.end], |row| {
        flow = visit(Subtotal::from_row(row)?);
        Ok(flow)
    })?;
    Ok(flow)
}

fn visit_chunks(
    db: &Reader,
    subject_keys: &[i64],
    starts_millis: Range<i64>,
    visit: Visitor<'_, Subtotal>,
) -> Result<ControlFlow<()>> {
    let sql = format!(
        "SELECT subject, content FROM chunk WHERE subject {} AND period = ?2 AND stop > ?3 AND start < ?4",
        db.in_list("?1")
    );
    let Range { start, end } = starts_millis;
    for day in (day_of(start)..end).step_by(DAY_MILLIS as usize) {
        for keys in subject_keys.chunks(SUBJECTS_PER_READ) {
            for (key, content) in db.all::<(i64, Vec<u8>)>(&sql, params![Integers(keys), day, start, end])? {
                let subtotals = decode_subtotals(subject_of(key), &content)?;
                let mut wanted =
                    subtotals.into_iter().filter(|one| (start..end).contains(&start_millis(one.period)));
                if wanted.try_for_each(&mut *visit).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn decode_subtotals(subject: Subject, content: &[u8]) -> Result<Vec<Subtotal>> {
    Ok(match subject {
        Subject::Series(series) => chunk::decode_totals(content)?
            .into_iter()
            .map(|total| Subtotal::of_block(series, total))
            .collect(),
        Subject::Device(device) => {
            let counts = chunk::decode_row_counts(content)?;
            counts.into_iter().map(|(period, rows)| Subtotal::of_rows(device, period, rows.into())).collect()
        }
    })
}
