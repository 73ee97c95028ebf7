//! The chunk of a device's clocks. Its first section has each group's period and number of rows. Its second
//! has the group's slice, stamps and timing.
//!
//! Times are counted from the start of their period in *ticks*, the longest unit that suits the whole chunk.

use anyhow::{Context, Result};
use weir_cdm::frame::{Jitter, Period, Stamp, gcd};
use weir_query::source::{StoredGroup, TimedGroup, Timing};

use super::super::leb128::DAMAGED;
use super::periods;
use super::section::{Column, Reader, Section, Writer};

/// The only column of the first section beside those of the periods.
const ROWS: Column = Column(2);

/// The length of a tick in nanoseconds, which is the column's only value.
const TICK: Column = Column(0);
const SLICE_CHANGE: Column = Column(1);
const JITTER: Column = Column(2);
const STAMP_COUNT: Column = Column(3);
/// The rows before a clock's first stamp and, if it has another, after its last. There are none as a rule.
const OUTER_ROWS: Column = Column(4);
/// The rows since the stamp before, for all stamps but a clock's first and last.
const ROW_STEP: Column = Column(5);
/// The time of a clock's first stamp.
const FIRST_TIME: Column = Column(6);
/// The usual ticks from one row to the next, for a clock with several stamps.
const SPACING: Column = Column(7);
/// The ticks since the stamp before, less those that the spacing predicts.
const TIME_RESIDUAL: Column = Column(8);
/// 0 if the timing has no reference, and otherwise one more than the number of its stamps.
const REFERENCE_COUNT: Column = Column(9);
/// The clock's stamps that are passed over before each one of the reference.
const REFERENCE_SKIPPED: Column = Column(10);

pub fn write_row_counts(groups: &[TimedGroup], out: &mut Writer) {
    periods::write(groups.iter().map(|timed| timed.group.period), out);
    for timed in groups {
        out.push(ROWS, timed.group.rows);
    }
}

pub fn read_row_counts(section: &Section) -> Result<Vec<(Period, u32)>> {
    let periods = periods::read(section);
    let rows = section.reader().take(ROWS, periods.len() as i128)?;
    Ok(periods.zip(rows.iter().map(|&rows| rows as u32)).collect())
}

pub fn write_clocks(groups: &[TimedGroup], out: &mut Writer) -> Result<()> {
    let offsets = groups.iter().flat_map(|TimedGroup { group, .. }| {
        group.clock.iter().map(|stamp| stamp.time.wrapping_sub(group.period.start).unsigned_abs())
    });
    let tick = offsets.fold(0, gcd).max(1) as i64;
    out.push(TICK, tick);
    let mut previous_slice = 0;
    for TimedGroup { group, timing, .. } in groups {
        out.push(SLICE_CHANGE, group.slice.wrapping_sub(previous_slice));
        previous_slice = group.slice;
        write_stamps(group, tick, out);
        out.push(JITTER, timing.jitter.number());
        out.push(REFERENCE_COUNT, timing.reference.as_ref().map_or(0, |stamps| stamps.len() as u64 + 1));
        let mut rest = group.clock.iter();
        for stamp in timing.reference.iter().flatten() {
            let skipped = rest
                .position(|own| own == stamp)
                .context("a jitter refers to a stamp that its clock lacks")?;
            out.push(REFERENCE_SKIPPED, skipped as u64);
        }
    }
    Ok(())
}

fn write_stamps(group: &StoredGroup, tick: i64, out: &mut Writer) {
    let ticks = |stamp: &Stamp| stamp.time.wrapping_sub(group.period.start) / tick;
    out.push(STAMP_COUNT, group.clock.len() as u64);
    let Some((first, later)) = group.clock.split_first() else { return };
    out.push(OUTER_ROWS, first.row);
    out.push(FIRST_TIME, ticks(first));
    let Some(last) = later.last() else { return };
    out.push(OUTER_ROWS, group.rows.wrapping_sub(1).wrapping_sub(last.row));

    // A device that pauses would distort the mean, so the spacing is the median of three pairs of stamps.
    let mut spacings = [0, later.len() / 2, later.len() - 1].map(|index| {
        let [from, to] = [&group.clock[index], &later[index]];
        ticks(to).wrapping_sub(ticks(from)) / i64::from(to.row.wrapping_sub(from.row).max(1))
    });
    spacings.sort_unstable();
    let spacing = spacings[1];
    out.push(SPACING, spacing);

    let mut previous_row = first.row;
    let mut previous_ticks = ticks(first);
    for (index, stamp) in later.iter().enumerate() {
        let row_step = stamp.row.wrapping_sub(previous_row);
        if index + 1 < later.len() {
            out.push(ROW_STEP, row_step);
        }
        let predicted = previous_ticks.wrapping_add(spacing.wrapping_mul(row_step.into()));
        previous_row = stamp.row;
        previous_ticks = ticks(stamp);
        out.push(TIME_RESIDUAL, previous_ticks.wrapping_sub(predicted));
    }
}

/// Returns the groups that have the `wanted` indices, which rise, without their blocks.
pub fn read_clocks(
    section: &Section,
    row_counts: &[(Period, u32)],
    wanted: &[usize],
) -> Result<Vec<TimedGroup>> {
    let mut reader = section.reader();
    let tick = reader.next(TICK)? as i64;
    let mut groups = Vec::with_capacity(wanted.len());
    let mut slice = 0_i64;
    for (index, &(period, rows)) in row_counts.iter().enumerate() {
        let Some(&next_wanted) = wanted.get(groups.len()) else { break };
        slice = slice.wrapping_add(reader.next(SLICE_CHANGE)? as i64);
        let packed = PackedClock::take(&mut reader)?;
        if index == next_wanted {
            let clock = packed.stamps(period, rows, tick);
            let timing = packed.timing(&clock)?;
            groups.push(TimedGroup::new(
                StoredGroup { slice, period, rows, clock, blocks: Vec::new() },
                timing,
            ));
        }
    }
    Ok(groups)
}

/// One group's share of the columns. Taking it is cheap, so groups that are not wanted cost little.
struct PackedClock<'a> {
    outer_rows: &'a [i128],
    row_steps: &'a [i128],
    first_time: i64,
    spacing: i64,
    time_residuals: &'a [i128],
    jitter: u8,
    reference_skipped: Option<&'a [i128]>,
}

impl<'a> PackedClock<'a> {
    fn take(reader: &mut Reader<'a>) -> Result<Self> {
        let stamps = reader.next(STAMP_COUNT)?.max(0);
        Ok(Self {
            outer_rows: reader.take(OUTER_ROWS, stamps.min(2))?,
            row_steps: reader.take(ROW_STEP, (stamps - 2).max(0))?,
            first_time: if stamps > 0 { reader.next(FIRST_TIME)? as i64 } else { 0 },
            spacing: if stamps > 1 { reader.next(SPACING)? as i64 } else { 0 },
            time_residuals: reader.take(TIME_RESIDUAL, (stamps - 1).max(0))?,
            jitter: reader.next(JITTER)? as u8,
            reference_skipped: match reader.next(REFERENCE_COUNT)? {
                0 => None,
                count => Some(reader.take(REFERENCE_SKIPPED, count.wrapping_sub(1))?),
            },
        })
    }

    fn stamps(&self, period: Period, rows: u32, tick: i64) -> Vec<Stamp> {
        let (Some(&before), Some(&after)) = (self.outer_rows.first(), self.outer_rows.last()) else {
            return Vec::new();
        };
        let stamp =
            |row, ticks: i64| Stamp { row, time: period.start.wrapping_add(ticks.wrapping_mul(tick)) };
        let last_row = rows.wrapping_sub(1).wrapping_sub(after as u32);
        let mut row = before as u32;
        let mut ticks = self.first_time;
        let mut clock = Vec::with_capacity(self.time_residuals.len() + 1);
        clock.push(stamp(row, ticks));
        for (index, &residual) in self.time_residuals.iter().enumerate() {
            let row_step = self.row_steps.get(index).map_or(last_row.wrapping_sub(row), |&step| step as u32);
            row = row.wrapping_add(row_step);
            ticks =
                ticks.wrapping_add(self.spacing.wrapping_mul(row_step.into())).wrapping_add(residual as i64);
            clock.push(stamp(row, ticks));
        }
        clock
    }

    fn timing(&self, clock: &[Stamp]) -> Result<Timing> {
        let mut timing = Timing::from(Jitter::from_number(self.jitter).context(DAMAGED)?);
        if let Some(skipped) = self.reference_skipped {
            let mut rest = clock.iter().copied();
            let reference = skipped.iter().map(|&skipped| rest.nth(skipped as usize).context(DAMAGED));
            timing.reference = Some(reference.collect::<Result<_>>()?);
        }
        Ok(timing)
    }
}
