//! The second section of a series' chunk: all of each block but its summary. Columns 2 to 12 are those of
//! [`items`].

use anyhow::{Context, Result};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Counter, Item, Kind, Presence};
use weir_query::source::{BlockSummary, StoredBlock};

use super::super::block::{Header, middle_sum};
use super::super::leb128::{DAMAGED, Decoder};
use super::items::{self, PackedItems};
use super::section::{Column, Reader, Section, Writer};
use super::totals::Prediction;

/// The index of the block's group, less that of the block before.
const GROUP_STEP: Column = Column(0);
const HEADER: Column = Column(1);
/// The length of a block's list of rows, less its count of readings.
const ROW_COUNT: Column = Column(13);
/// A listed row, less the row after the one listed before it.
const ROWS_SKIPPED: Column = Column(14);
/// The number of a block's thresholds.
const THRESHOLD_COUNT: Column = Column(15);
/// A threshold's mantissa and exponent, less those of the same threshold in the last block that had any.
const THRESHOLD_CHANGE: Column = Column(16);
/// The number of a block's item sums.
const SUM_COUNT: Column = Column(17);
/// An item's sum, less what it would be if the mean were the middle of the band.
const SUM_RESIDUAL: Column = Column(18);
/// A counter's first reading less the block's minimum, and the block's maximum less its last reading.
const COUNTER_ENDS: Column = Column(19);
/// A counter's increase, less the change in its last reading since the block before.
const COUNTER_INCREASE: Column = Column(20);
/// A counter's resets, rollovers and glitches.
const COUNTER_FALLS: Column = Column(21);
/// The number of a state's words, which are in the section's text as counted bytes.
const WORD_COUNT: Column = Column(22);

/// Is set in a [`HEADER`] if the block has item sums. A [`Header`] leaves this bit free.
const HAS_SUMS: u8 = 1 << 7;

/// Writes the blocks of one series in order, and remembers what predicts the next.
#[derive(Default)]
pub struct BlockWriter<'a> {
    group: usize,
    counter_last: Prediction,
    thresholds: &'a [Decimal],
}

impl<'a> BlockWriter<'a> {
    pub fn write(&mut self, group: usize, block: &'a StoredBlock, out: &mut Writer) {
        let total = &block.summary.total;
        out.push(GROUP_STEP, (group - self.group) as u64);
        self.group = group;
        out.push(HEADER, Header::of(block).0 | if block.item_sums.is_empty() { 0 } else { HAS_SUMS });
        match &block.kind {
            Kind::Gauge | Kind::Flag => {}
            Kind::Counter(counter) => self.write_counter(counter, &block.summary, out),
            Kind::State(words) => {
                out.push(WORD_COUNT, words.len() as u64);
                for word in words {
                    out.text.counted_bytes(word.as_bytes());
                }
            }
        }
        if let Presence::Rows(rows) = &block.rows {
            out.push(ROW_COUNT, rows.len() as i128 - i128::from(total.count));
            let mut next_row = 0;
            for row in rows {
                out.push(ROWS_SKIPPED, row.wrapping_sub(next_row));
                next_row = row.wrapping_add(1);
            }
        }
        if !block.thresholds.is_empty() {
            self.write_thresholds(&block.thresholds, out);
        }
        items::write(total, &block.items, out);
        if !block.item_sums.is_empty() {
            out.push(SUM_COUNT, block.item_sums.len() as u64);
            let mut remaining = total.sum;
            for (index, sum) in block.item_sums.iter().enumerate() {
                out.push(SUM_RESIDUAL, sum.wrapping_sub(predicted_sum(&block.items, index, remaining)));
                remaining = remaining.wrapping_sub(*sum);
            }
        }
    }

    fn write_counter(&mut self, counter: &Counter, summary: &BlockSummary, out: &mut Writer) {
        out.push(COUNTER_ENDS, counter.first.wrapping_sub(summary.total.min));
        out.push(COUNTER_ENDS, summary.total.max.wrapping_sub(counter.last));
        let growth = counter.last.wrapping_sub(self.counter_last.in_units(summary.exponent));
        out.push(COUNTER_INCREASE, counter.increase.wrapping_sub(growth));
        for falls in [counter.resets, counter.rollovers, counter.glitches] {
            out.push(COUNTER_FALLS, falls);
        }
        self.counter_last = Prediction { value: counter.last, exponent: summary.exponent };
    }

    fn write_thresholds(&mut self, thresholds: &'a [Decimal], out: &mut Writer) {
        out.push(THRESHOLD_COUNT, thresholds.len() as u64);
        for (index, threshold) in thresholds.iter().enumerate() {
            let previous = self.thresholds.get(index).copied().unwrap_or_default();
            out.push(THRESHOLD_CHANGE, threshold.mantissa().wrapping_sub(previous.mantissa()));
            out.push(THRESHOLD_CHANGE, threshold.exponent().wrapping_sub(previous.exponent()));
        }
        self.thresholds = thresholds;
    }
}

/// Predicts the sum of an item. The last item has what is `remaining` of the block's sum.
fn predicted_sum(items: &[Item], index: usize, remaining: i128) -> i128 {
    if index + 1 < items.len() { middle_sum(&items[index]) } else { remaining }
}

/// Reads what a [`BlockWriter`] wrote.
pub struct BlockReader<'a> {
    reader: Reader<'a>,
    group: usize,
    counter_last: Prediction,
    thresholds: Vec<Decimal>,
}

/// A block that has been read without allocating, so that blocks that are not wanted cost little.
pub struct PackedBlock<'a> {
    header: Header,
    kind: PackedKind<'a>,
    rows_skipped: Option<&'a [i128]>,
    thresholds: &'a [Decimal],
    items: PackedItems<'a>,
    sum_residuals: &'a [i128],
}

enum PackedKind<'a> {
    Number(Kind),
    /// The words of a state, which are the first `count` in `text`.
    Words {
        count: usize,
        text: Decoder<'a>,
    },
}

impl<'a> BlockReader<'a> {
    pub fn new(section: &'a Section) -> Self {
        Self {
            reader: section.reader(),
            group: 0,
            counter_last: Prediction::default(),
            thresholds: Vec::new(),
        }
    }

    /// Returns the index of the next block's group.
    pub fn next_group(&mut self) -> Result<usize> {
        self.group = self.group.wrapping_add(self.reader.next(GROUP_STEP)? as usize);
        Ok(self.group)
    }

    pub fn next_block(&mut self, summary: &BlockSummary) -> Result<PackedBlock<'_>> {
        let header = Header(self.reader.next(HEADER)? as u8);
        let kind = match header.kind() {
            Header::GAUGE => PackedKind::Number(Kind::Gauge),
            Header::FLAG => PackedKind::Number(Kind::Flag),
            Header::COUNTER => PackedKind::Number(Kind::Counter(self.read_counter(summary)?)),
            _ => {
                let count = self.reader.next(WORD_COUNT)? as usize;
                let text = self.reader.text;
                for _ in 0..count {
                    self.reader.text.counted_bytes()?;
                }
                PackedKind::Words { count, text }
            }
        };
        let mut rows_skipped = None;
        if header.has_row_list() {
            let count = self.reader.next(ROW_COUNT)?.wrapping_add(summary.total.count.into());
            rows_skipped = Some(self.reader.take(ROWS_SKIPPED, count)?);
        }
        let items = PackedItems::take(&mut self.reader)?;
        let sum_count = if header.0 & HAS_SUMS == 0 { 0 } else { self.reader.next(SUM_COUNT)? };
        let sum_residuals = self.reader.take(SUM_RESIDUAL, sum_count)?;
        let thresholds = if header.has_thresholds() { self.read_thresholds()? } else { &[] };
        Ok(PackedBlock { header, kind, rows_skipped, thresholds, items, sum_residuals })
    }

    fn read_counter(&mut self, summary: &BlockSummary) -> Result<Counter> {
        let reader = &mut self.reader;
        let first = summary.total.min.wrapping_add(reader.next(COUNTER_ENDS)?);
        let last = summary.total.max.wrapping_sub(reader.next(COUNTER_ENDS)?);
        let growth = last.wrapping_sub(self.counter_last.in_units(summary.exponent));
        self.counter_last = Prediction { value: last, exponent: summary.exponent };
        Ok(Counter {
            first,
            last,
            increase: reader.next(COUNTER_INCREASE)?.wrapping_add(growth),
            resets: reader.next(COUNTER_FALLS)? as u32,
            rollovers: reader.next(COUNTER_FALLS)? as u32,
            glitches: reader.next(COUNTER_FALLS)? as u32,
        })
    }

    fn read_thresholds(&mut self) -> Result<&[Decimal]> {
        let count = self.reader.next(THRESHOLD_COUNT)?;
        let (changes, _) = self.reader.take(THRESHOLD_CHANGE, count.saturating_mul(2))?.as_chunks();
        self.thresholds.resize(changes.len(), Decimal::ZERO);
        for (threshold, &[mantissa, exponent]) in self.thresholds.iter_mut().zip(changes) {
            // `Decimal::new` may raise the exponent, which must not overflow.
            let exponent =
                i16::try_from(threshold.exponent().wrapping_add(exponent as i32)).context(DAMAGED)?;
            *threshold = Decimal::new(threshold.mantissa().wrapping_add(mantissa), exponent.into());
        }
        Ok(&self.thresholds)
    }
}

impl PackedBlock<'_> {
    pub fn build(self, series: i64, summary: &BlockSummary) -> Result<StoredBlock> {
        let kind = match self.kind {
            PackedKind::Number(kind) => kind,
            PackedKind::Words { count, mut text } => {
                Kind::State((0..count).map(|_| text.text()).collect::<Result<_>>()?)
            }
        };
        let mut next_row = 0_u32;
        let row = |&skipped: &i128| {
            let row = next_row.wrapping_add(skipped as u32);
            next_row = row.wrapping_add(1);
            row
        };
        let rows = match self.rows_skipped {
            None => Presence::All,
            Some(skipped) => Presence::Rows(skipped.iter().map(row).collect()),
        };
        let items = self.items.build(&summary.total)?;
        let mut item_sums = Vec::with_capacity(self.sum_residuals.len());
        let mut remaining = summary.total.sum;
        for (index, residual) in self.sum_residuals.iter().enumerate() {
            let sum = residual.wrapping_add(predicted_sum(&items, index, remaining));
            remaining = remaining.wrapping_sub(sum);
            item_sums.push(sum);
        }
        Ok(StoredBlock {
            series,
            summary: *summary,
            kind,
            rows,
            placed: self.header.is_placed(),
            detail: self.header.detail(),
            items,
            item_sums,
            thresholds: self.thresholds.to_vec(),
        })
    }
}
