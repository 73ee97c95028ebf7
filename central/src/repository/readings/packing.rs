//! Packs a period's totals into bits that SQL can unpack. `database/postgres/v2.sql` describes the layout, and has the
//! views that read it. Nothing here does I/O.

use weir_query::source::BlockSummary;

/// PostgreSQL compresses a row of over 2 kB or stores it apart, and would then fetch it anew for each field.
const MAX_BYTES: usize = 1_800;
/// Records may have no bits at all, so their number needs a limit of its own.
const MAX_RECORDS: usize = 4_096;
/// Numbers below this size can be added to each other in 64 bits.
const NARROW_LIMIT: u128 = 1 << 61;

/// A block's total.
#[derive(Clone, Copy)]
pub(super) struct BlockTotal {
    series: i64,
    /// Twice the exponent, plus 1 if readings were rounded.
    unit: i64,
    count: u32,
    sum: i128,
    min: i128,
    max: i128,
}

impl BlockTotal {
    pub fn new(series: i64, summary: &BlockSummary) -> Self {
        let unit = 2 * i64::from(summary.exponent) + i64::from(summary.rounded);
        let total = summary.total;
        Self { series, unit, count: total.count, sum: total.sum, min: total.min, max: total.max }
    }

    fn is_wide(&self) -> bool {
        let least_sum = self.min.saturating_mul(self.count.into());
        let numbers = [self.sum, self.min, self.max, least_sum];
        // The narrow form stores `max - min` and `sum - least_sum` without a sign.
        numbers.iter().any(|number| number.unsigned_abs() >= NARROW_LIMIT)
            || self.max < self.min
            || self.sum < least_sum
    }
}

/// A group's number of rows.
#[derive(Clone, Copy)]
pub(super) struct RowCount {
    pub device: i64,
    pub rows: u32,
}

/// The columns of a row from `series_base` on.
pub(super) struct Packed {
    pub integers: Vec<i64>,
    pub bits: Vec<u8>,
}

/// Packs the totals of one period and slice. They make one row, unless they are very many or some are wide.
pub(super) fn pack(mut blocks: Vec<BlockTotal>, mut groups: Vec<RowCount>) -> Vec<Packed> {
    blocks.sort_by_key(|block| block.series);
    groups.sort_by_key(|group| group.device);
    let (wide, narrow): (Vec<_>, Vec<_>) = blocks.into_iter().partition(BlockTotal::is_wide);
    let mut rows = Vec::new();
    pack_into(&mut rows, &narrow, &groups);
    pack_into(&mut rows, &wide, &[]);
    rows
}

/// The blocks must be all narrow or all wide.
fn pack_into(rows: &mut Vec<Packed>, blocks: &[BlockTotal], groups: &[RowCount]) {
    let records = blocks.len() + groups.len();
    if records == 0 {
        return;
    }
    let row = (records <= MAX_RECORDS).then(|| pack_row(blocks, groups));
    match row.filter(|row| row.bits.len() <= MAX_BYTES) {
        Some(row) => rows.push(row),
        None => {
            let (blocks, groups) = (blocks.split_at(blocks.len() / 2), groups.split_at(groups.len() / 2));
            pack_into(rows, blocks.0, groups.0);
            pack_into(rows, blocks.1, groups.1);
        }
    }
}

fn pack_row(blocks: &[BlockTotal], groups: &[RowCount]) -> Packed {
    let each = |value: fn(&BlockTotal) -> i128| blocks.iter().map(value);
    let series = Field::of_ids(blocks.iter().map(|block| block.series));
    let unit = Field::above_least(each(|block| block.unit.into()), i32::MAX.into());
    let count = Field::above_least(each(|block| block.count.into()), i32::MAX.into());
    let [min, max, sum] = if blocks.first().is_some_and(BlockTotal::is_wide) {
        [each(|block| block.min), each(|block| block.max), each(|block| block.sum)].map(Field::wide)
    } else {
        [
            Field::above_least(each(|block| block.min), i64::MAX),
            Field::above(0, each(|block| block.max - block.min)),
            Field::above(0, each(|block| block.sum - i128::from(block.count) * block.min)),
        ]
    };
    let device = Field::of_ids(groups.iter().map(|group| group.device));
    let rows = Field::above_least(groups.iter().map(|group| group.rows.into()), i32::MAX.into());

    let mut integers = vec![series.base, min.base, device.base, unit.base, count.base, rows.base];
    let mut bits = BitWriter::default();
    for fields in [&[series, unit, count, min, max, sum][..], &[device, rows]] {
        let records = fields[0].values.len();
        integers.push(records as i64);
        let mut end = 0;
        for field in fields {
            end += i64::from(field.width);
            integers.push(end);
        }
        for index in 0..records {
            fields.iter().for_each(|field| bits.write(field.values[index], field.width));
        }
    }
    Packed { integers, bits: bits.bytes }
}

/// One field of all the records of a row.
struct Field {
    base: i64,
    width: u32,
    /// Each record's value, less the base.
    values: Vec<u128>,
}

impl Field {
    /// No value may be below `base`.
    fn above(base: i64, values: impl Iterator<Item = i128>) -> Self {
        let values: Vec<u128> = values.map(|value| value.abs_diff(base.into())).collect();
        let width = values.iter().max().map_or(0, |highest| u128::BITS - highest.leading_zeros());
        Self { base, width, values }
    }

    /// Takes the least value as the base, or `max_base` if that is less. No value may be below `i64::MIN`.
    fn above_least(values: impl Iterator<Item = i128> + Clone, max_base: i64) -> Self {
        let base = values.clone().min().unwrap_or(0).min(max_base.into());
        Self::above(base as i64, values)
    }

    /// Successive ids take no bits.
    fn of_ids(ids: impl Iterator<Item = i64> + Clone) -> Self {
        Self::above_least(ids.zip(0_i128..).map(|(id, index)| i128::from(id) - index), i64::MAX)
    }

    fn wide(values: impl Iterator<Item = i128>) -> Self {
        Self { base: 0, width: u128::BITS, values: values.map(|value| value as u128).collect() }
    }
}

/// Writes the most significant bit first, as PostgreSQL's bit strings have it.
#[derive(Default)]
struct BitWriter {
    bytes: Vec<u8>,
    /// The number of bits that are still free in the last byte.
    free: u32,
}

impl BitWriter {
    /// `value` must fit in `width` bits.
    fn write(&mut self, value: u128, mut width: u32) {
        while width > 0 {
            if self.free == 0 {
                self.bytes.push(0);
                self.free = 8;
            }
            let taken = width.min(self.free);
            width -= taken;
            self.free -= taken;
            let last = self.bytes.len() - 1;
            // The bits that were written before are shifted out of the byte.
            self.bytes[last] |= ((value >> width) as u8) << self.free;
        }
    }
}
