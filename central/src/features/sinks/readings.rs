//! Turns stored groups into records of single readings. A *group* is one device's rows in one period of one slice.

use std::collections::HashMap;

use anyhow::Result;
use weir_cdm::frame::{Kind, Presence};
use weir_cdm::policy::{Detail, PAYLOAD_HEX_MEASURE, PAYLOAD_MEASURE, Tolerance};
use weir_cdm::time::Time;
use weir_query::source::{StoredBlock, TimedGroup};
use weir_query::{Bounds, Cell, Number};

use super::record::{Field, Origin, Record};
use crate::model::{JournalPlace, Moment, RowAddress, SinkValue};

/// A batch ends once its values take about this much memory.
const MAX_BATCH_BYTES: usize = 2 << 20;
/// What a value takes beside its name and its text.
const FIELD_BYTES: usize = 100;
/// Comparisons with a tolerance are made in floating point, and allow for its rounding.
const ROUNDING_MARGIN: f64 = 1.0 + 8.0 * f64::EPSILON;

/// A group with the id of its device and the place of its slice.
pub(super) struct DeviceGroup {
    pub device: i64,
    pub place: JournalPlace,
    pub timed: TimedGroup,
}

/// How many rows a device has at a time, in the slices that were stored before one. The key is the id of that slice,
/// the id of the device and the time.
pub(super) type EarlierRows = HashMap<(i64, i64, Time), u32>;

/// The records of one batch.
#[derive(Default)]
pub(super) struct Rows {
    pub records: Vec<Record>,
    /// Readings of text that a frame of totals leaves unknown, and which are not sent.
    pub unknown: u64,
    /// The first row that did not fit.
    pub next: Option<RowAddress>,
}

/// One series of a group.
struct Column<'a> {
    series: i64,
    measure: &'a str,
    is_binary: bool,
    blocks: Vec<&'a StoredBlock>,
    /// `None` if the policy is unknown.
    tolerance: Option<Tolerance>,
}

/// Returns the rows of groups in their order, as many as fit in a batch. Of the slice that `resume` is in, it leaves
/// out the rows before that.
pub(super) fn every_row(
    origin: &Origin<'_>,
    groups: &[DeviceGroup],
    resume: Option<RowAddress>,
    earlier: &EarlierRows,
) -> Result<Rows> {
    let mut rows = Rows::default();
    let mut bytes = 0;
    for DeviceGroup { device, place, timed } in groups {
        let (device, slice, period_start) = (*device, timed.group.slice, timed.group.period.start);
        let first_row = match resume.filter(|resume| resume.slice == slice) {
            Some(resume) if (period_start, device) < (resume.period_start, resume.device) => continue,
            Some(resume) if (period_start, device) == (resume.period_start, resume.device) => resume.row,
            _ => 0,
        };
        let columns = columns(origin, timed)?;
        let series: Vec<i64> = columns.iter().map(|column| column.series).collect();
        let mut previous_time = None;
        let mut first_row_at_time = first_row;
        for (row, reading) in (first_row..).zip(timed.reading_rows_from(first_row, &series)) {
            if bytes >= MAX_BATCH_BYTES {
                rows.next = Some(RowAddress { slice, period_start, device, row });
                return Ok(rows);
            }
            match previous_time.replace(reading.time) {
                None => first_row_at_time = first_row_at(timed, reading.time, row),
                Some(previous) if previous != reading.time => first_row_at_time = row,
                Some(_) => {}
            }
            let in_earlier_slices = earlier.get(&(slice, device, reading.time)).copied().unwrap_or(0);
            let repeat = in_earlier_slices.saturating_add(row - first_row_at_time);
            let mut fields = Vec::new();
            for (column, cell) in columns.iter().zip(reading.cells) {
                rows.unknown += u64::from(matches!(cell, Cell::OneOf(_)));
                bytes += FIELD_BYTES
                    + column.measure.len()
                    + if let Cell::Text(text) = &cell { text.len() } else { 0 };
                fields.extend(column.field(row, cell));
            }
            let moment = Moment { time: reading.time, repeat, period_nanos: None };
            rows.records.push(Record { device, other_gateway: None, moment, place: Some(*place), fields });
        }
    }
    Ok(rows)
}

/// Returns the last reading of each series in each group.
pub(super) fn last_readings(origin: &Origin<'_>, groups: &[DeviceGroup]) -> Result<Rows> {
    let mut rows = Rows::default();
    for DeviceGroup { device, place, timed } in groups {
        for column in columns(origin, timed)? {
            let Some(row) = column.blocks.iter().filter_map(|block| last_row(block)).max() else { continue };
            let Some(mut reading) = timed.reading_rows_from(row, &[column.series]).next() else { continue };
            let cell = reading.cells.remove(0);
            rows.unknown += u64::from(matches!(cell, Cell::OneOf(_)));
            let repeat = row - first_row_at(timed, reading.time, row);
            let moment = Moment { time: reading.time, repeat, period_nanos: None };
            let fields = Vec::from_iter(column.field(row, cell));
            rows.records.push(Record {
                device: *device,
                other_gateway: None,
                moment,
                place: Some(*place),
                fields,
            });
        }
    }
    Ok(rows)
}

/// Returns whether a group of a slice that retention has aged still has its readings, as one of payloads does.
pub(super) fn has_readings(timed: &TimedGroup) -> bool {
    timed.group.blocks.iter().all(|block| block.placed && block.detail == Detail::Raw)
}

/// Returns the first row that has the same time as `row`. Times never fall from row to row.
fn first_row_at(timed: &TimedGroup, time: Time, row: u32) -> u32 {
    let (mut low, mut high) = (0, row);
    while low < high {
        let middle = low.midpoint(high);
        if timed.reading_rows_from(middle, &[]).next().is_some_and(|reading| reading.time < time) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

fn last_row(block: &StoredBlock) -> Option<u32> {
    match &block.rows {
        Presence::All => block.summary.total.count.checked_sub(1),
        Presence::Rows(rows) => rows.last().copied(),
    }
}

fn columns<'a>(origin: &'a Origin<'_>, timed: &'a TimedGroup) -> Result<Vec<Column<'a>>> {
    let is_verbatim = origin.is_verbatim();
    let mut blocks: Vec<_> = timed.group.blocks.iter().collect();
    blocks.sort_by_key(|block| block.series);
    let mut columns = Vec::new();
    for blocks in blocks.chunk_by(|one, other| one.series == other.series) {
        let series = origin.series(blocks[0].series)?;
        // Payloads are one series, whether or not they are text.
        let is_binary = is_verbatim && series.measure == PAYLOAD_HEX_MEASURE;
        columns.push(Column {
            series: series.id,
            measure: if is_binary { PAYLOAD_MEASURE } else { &series.measure },
            is_binary,
            blocks: blocks.to_vec(),
            tolerance: (origin.policy.as_ref())
                .map(|policy| policy.tolerance.get(&series.measure).copied().unwrap_or_default()),
        });
    }
    Ok(columns)
}

impl Column<'_> {
    /// Returns `None` if the row has no reading, or if its text is unknown.
    fn field(&self, row: u32, cell: Cell) -> Option<Field> {
        let mut is_coarse = false;
        let value = match cell {
            Cell::Text(digits) if self.is_binary => SinkValue::Binary(digits),
            Cell::Text(text) => SinkValue::Text(text),
            Cell::Number(bounds) => {
                // A series' blocks cover successive rows.
                let block =
                    self.blocks.iter().find(|block| last_row(block).is_some_and(|last| row <= last))?;
                is_coarse = !bounds.is_exact() && !self.is_within_tolerance(block, &bounds);
                match block.kind {
                    Kind::Flag => SinkValue::Flag(bounds.value.to_f64() >= 0.5),
                    _ => SinkValue::Number(bounds.value.to_string()),
                }
            }
            _ => return None,
        };
        Some(Field { measure: self.measure.into(), value, is_coarse, is_repeat: false })
    }

    /// Returns whether every value that the reading may have had is within the policy's tolerance of its estimate.
    fn is_within_tolerance(&self, block: &StoredBlock, bounds: &Bounds<Number>) -> bool {
        let Bounds { value, low: Some(low), high: Some(high) } = bounds else { return false };
        let Some(tolerance) = self.tolerance.filter(|_| block.kind != Kind::Flag) else {
            return block.detail != Detail::Totals;
        };
        let deviation = (value - low).max(high - value).to_f64();
        let size = low.to_f64().abs().max(high.to_f64().abs());
        // A policy's `resolution` rounds even a measure that has no tolerance.
        let rounding =
            if block.summary.rounded { Number::new(5, block.summary.exponent - 1).to_f64() } else { 0.0 };
        let allowed = tolerance.absolute.to_f64().max(tolerance.relative.to_f64() * size).max(rounding);
        deviation <= allowed * ROUNDING_MARGIN
    }
}
