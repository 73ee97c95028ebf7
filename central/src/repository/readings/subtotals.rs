//! Answers a query's request for subtotals, from the coarsest totals that its window and its buckets allow.
//!
//! Compacted time is read by [`Stretches`]. Recent groups are in no total of an hour or a day, so they are added apart.
//! On PostgreSQL, the server adds up the totals of hours and days, and those of single periods where that pays.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{ControlFlow, Range};

use anyhow::Result;
use weir_query::source::{Subject, Subtotal, SubtotalRequest, Visitor};

use super::keys::{
    DAY_MILLIS, HOUR_MILLIS, day_of, millis_of, overlaps, start_millis, subject_key, subject_of,
};
use super::pushdown::{Part, Pushdown};
use super::recent::Cursor;
use super::stretches::Stretches;
use super::totals::{SUBTOTAL_COLUMNS, Unit, is_long};
use crate::database::{FromRow, Integers, Reader, params};
use crate::repository::encoding::{chunk, group};

/// The most subjects in a [`Batch`]. It bounds the parameters of a statement, and the rows of one bucket.
pub(super) const MAX_BATCH_SUBJECTS: usize = 20_000;
/// The chunks of this many subjects are read with one statement.
const SUBJECTS_PER_READ: usize = 64;

/// PostgreSQL adds up single periods only for a batch of more devices than this. Central needs few statements to read
/// the groups or chunks of so few, however many other series their sources have.
const FEW_DEVICES: usize = 16;
/// A compacted stretch must also be no longer than this. The server's cost grows with each period, whereas most of a
/// chunk's cost is that of fetching it.
const MAX_PUSHED_STRETCH_MILLIS: i64 = HOUR_MILLIS;
/// And at least one in this many of the totals in the stretch must be wanted, because the server passes over them all.
const MAX_TOTALS_PER_WANTED: u64 = 10;

/// Subjects whose sources have the same longest period, so that no other source makes them look back further.
#[derive(Default)]
pub(super) struct Batch {
    pub longest_period_millis: i64,
    pub sources: BTreeSet<i64>,
    /// The subjects of each device.
    pub subjects: BTreeMap<i64, HashSet<Subject>>,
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
        let mut keys: Vec<i64> = self.subjects.values().flatten().copied().map(subject_key).collect();
        keys.sort_unstable();
        let server =
            db.is_on_postgres().then_some(Pushdown { db, request, sources: &sources, subject_keys: &keys });
        let visit: Visitor<'_, Subtotal> = &mut |subtotal| {
            if overlaps(subtotal.period, &request.window) {
                visit(subtotal)
            } else {
                ControlFlow::Continue(())
            }
        };

        let sql = format!(
            "SELECT DISTINCT day FROM segment WHERE source {} AND day BETWEEN ?2 AND ?4 AND stop > ?3 ORDER BY day",
            db.in_list("?1")
        );
        let earliest_start = first - self.longest_period_millis;
        let days: Vec<i64> =
            db.all(&sql, params![Integers(&sources), day_of(earliest_start), first, last])?;
        let stretches = Stretches::new(&days, request, self.longest_period_millis);
        for unit in Unit::ALL {
            let flow = match &server {
                Some(server) => server.visit_totals(unit, stretches.of_unit(unit), &days, visit)?,
                None => visit_totals(db, &keys, unit, stretches.of_unit(unit), visit)?,
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }

        if self.longest_period_millis >= HOUR_MILLIS
            && visit_long_periods(db, &sources, &keys, &stretches.hours, visit)?.is_break()
        {
            return Ok(ControlFlow::Break(()));
        }

        let server = server.filter(|_| self.subjects.len() > FEW_DEVICES);
        if visit_periods(db, &keys, server.as_ref(), stretches.periods, visit)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        match server {
            Some(server) => {
                let slots = server.slots(Part::Recent, &(earliest_start..last + 1))?;
                server.visit_periods(Part::Recent, slots, last + 1, visit)
            }
            None => self.visit_recent(db, request, visit),
        }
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
    stretches: &[Range<i64>],
    visit: Visitor<'_, Subtotal>,
) -> Result<ControlFlow<()>> {
    let sql = format!(
        "SELECT {SUBTOTAL_COLUMNS} FROM {} WHERE subject {} AND period >= ?2 AND period < ?3",
        unit.table(),
        db.in_list("?1")
    );
    let mut flow = ControlFlow::Continue(());
    for stretch in stretches {
        db.each(&sql, params![Integers(subject_keys), stretch.start, stretch.end], |row| {
            flow = visit(Subtotal::from_row(row)?);
            Ok(flow)
        })?;
        if flow.is_break() {
            break;
        }
    }
    Ok(flow)
}

/// Visits the periods that the totals of hours leave out, in the stretches that are read from those totals.
fn visit_long_periods(
    db: &Reader,
    sources: &[i64],
    subject_keys: &[i64],
    stretches: &[Range<i64>],
    visit: Visitor<'_, Subtotal>,
) -> Result<ControlFlow<()>> {
    let Some((first, last)) = stretches.first().zip(stretches.last()) else {
        return Ok(ControlFlow::Continue(()));
    };
    let sql = format!(
        "SELECT DISTINCT day FROM segment WHERE source {} AND day >= ?2 AND day < ?3 AND longest_period >= ?4",
        db.in_list("?1")
    );
    let visit: Visitor<'_, Subtotal> =
        &mut |subtotal| if is_long(subtotal.period) { visit(subtotal) } else { ControlFlow::Continue(()) };
    for day in db.all::<i64>(&sql, params![Integers(sources), day_of(first.start), last.end, HOUR_MILLIS])? {
        let from = stretches.partition_point(|stretch| stretch.end <= day);
        let to = stretches.partition_point(|stretch| stretch.start < day + DAY_MILLIS);
        if visit_chunks(db, subject_keys, day, &stretches[from..to], visit)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// Visits the stretches that are read period by period, from the server's copy where that pays and else from chunks.
fn visit_periods(
    db: &Reader,
    subject_keys: &[i64],
    server: Option<&Pushdown<'_>>,
    stretches: Vec<Range<i64>>,
    visit: Visitor<'_, Subtotal>,
) -> Result<ControlFlow<()>> {
    let mut by_day = BTreeMap::<i64, Vec<Range<i64>>>::new();
    for stretch in stretches {
        if let Some(server) = server.filter(|_| stretch.end - stretch.start <= MAX_PUSHED_STRETCH_MILLIS) {
            let slots = server.slots(Part::Compacted, &stretch)?;
            let wanted = (subject_keys.len() * slots.len()) as u64;
            if slots.iter().map(|slot| slot.totals).sum::<u64>() <= wanted * MAX_TOTALS_PER_WANTED {
                if server.visit_periods(Part::Compacted, slots, stretch.end, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                continue;
            }
        }
        for day in (day_of(stretch.start)..stretch.end).step_by(DAY_MILLIS as usize) {
            by_day.entry(day).or_default().push(stretch.clone());
        }
    }
    for (day, stretches) in by_day {
        if visit_chunks(db, subject_keys, day, &stretches, visit)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// Decodes a day's chunks once for all its stretches, which must be sorted.
fn visit_chunks(
    db: &Reader,
    subject_keys: &[i64],
    day: i64,
    stretches: &[Range<i64>],
    visit: Visitor<'_, Subtotal>,
) -> Result<ControlFlow<()>> {
    let Some((first, last)) = stretches.first().zip(stretches.last()) else {
        return Ok(ControlFlow::Continue(()));
    };
    let sql = format!(
        "SELECT subject, content FROM chunk WHERE subject {} AND period = ?2 AND stop > ?3 AND start < ?4",
        db.in_list("?1")
    );
    let is_wanted =
        |one: &Subtotal| stretches.iter().any(|stretch| stretch.contains(&start_millis(one.period)));
    let mut flow = ControlFlow::Continue(());
    for keys in subject_keys.chunks(SUBJECTS_PER_READ) {
        db.each(&sql, params![Integers(keys), day, first.start, last.end], |row| {
            let subtotals = decode_subtotals(subject_of(row.get(0)?), &row.get::<Vec<u8>>(1)?)?;
            flow = subtotals.into_iter().filter(is_wanted).try_for_each(&mut *visit);
            Ok(flow)
        })?;
        if flow.is_break() {
            break;
        }
    }
    Ok(flow)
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
