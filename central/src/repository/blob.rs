//! Items and times as compact blobs of LEB128 numbers, each beginning with its format's version.

use anyhow::{Context, Result, bail, ensure};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Counter, Item, Kind, Period, Presence, Stamp, gcd};
use weir_cdm::policy::Detail;
use weir_query::source::{Block, Summary};

const VERSION: u8 = 1;
const DETAILS: [Detail; 4] = [Detail::Totals, Detail::Bounded, Detail::Exact, Detail::Raw];
const DAMAGED: &str = "a blob in the store is damaged";

struct Writer(Vec<u8>);

impl Writer {
    fn natural(&mut self, number: impl Into<u128>) {
        let mut number = number.into();
        while number > 127 {
            self.0.push(number as u8 | 128);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn count(&mut self, count: usize) {
        self.natural(count as u64);
    }

    fn integer(&mut self, number: i128) {
        self.natural(((number << 1) ^ (number >> 127)) as u128);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn open(blob: &'a [u8]) -> Result<Self> {
        match blob {
            [VERSION, rest @ ..] => Ok(Self(rest)),
            _ => bail!("{DAMAGED}, or a newer Weir wrote it"),
        }
    }

    fn natural<T: TryFrom<u128>>(&mut self) -> Result<T> {
        let length = self.0.iter().take(19).position(|byte| byte & 128 == 0).context(DAMAGED)? + 1;
        let number = self
            .bytes(length)?
            .iter()
            .rev()
            .fold(0, |number: u128, byte| number << 7 | u128::from(byte & 127));
        number.try_into().ok().context(DAMAGED)
    }

    fn integer(&mut self) -> Result<i128> {
        self.natural().map(|number: u128| (number >> 1) as i128 ^ -((number & 1) as i128))
    }

    fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).context(DAMAGED)
    }

    fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count: usize = self.natural()?;
        ensure!(count <= self.0.len(), DAMAGED);
        let mut list = Vec::with_capacity(count);
        for _ in 0..count {
            list.push(element(self)?);
        }
        Ok(list)
    }
}

/// Each stamp is its step in time, in the largest unit that fits all, with a flag for whether
/// rows were skipped, and then how many.
pub fn encode_clock(period: Period, clock: &[Stamp]) -> Vec<u8> {
    let mut out = Writer(vec![VERSION]);
    let unit = clock.iter().fold(0, |unit, stamp| gcd(stamp.time.abs_diff(period.start), unit)).max(1);
    out.natural(unit);
    out.count(clock.len());
    let (mut next_row, mut time) = (0, period.start);
    for stamp in clock {
        let skipped = stamp.row - next_row;
        out.natural(u128::from(stamp.time.abs_diff(time) / unit) << 1 | u128::from(skipped > 0));
        if skipped > 0 {
            out.natural(skipped);
        }
        (next_row, time) = (stamp.row + 1, stamp.time);
    }
    out.0
}

pub fn decode_clock(period: Period, blob: &[u8]) -> Result<Vec<Stamp>> {
    let mut blob = Reader::open(blob)?;
    let unit: i64 = blob.natural()?;
    let (mut next_row, mut time) = (0_u32, period.start);
    blob.list(|blob| {
        let step: i64 = blob.natural()?;
        let row = next_row.wrapping_add(if step & 1 == 1 { blob.natural()? } else { 0 });
        (next_row, time) = (row.wrapping_add(1), time.wrapping_add((step >> 1).wrapping_mul(unit)));
        Ok(Stamp { row, time })
    })
}

/// Items come back to the same few bands, so those are listed once and each item is one number.
pub fn encode_items(block: &Block) -> Vec<u8> {
    let mut out = Writer(vec![VERSION]);
    let kind = match block.kind {
        Kind::Gauge => 0,
        Kind::Flag => 1,
        Kind::Counter(_) => 2,
        Kind::State(_) => 3,
    };
    let detail = DETAILS.iter().position(|detail| *detail == block.detail).expect("every detail is listed");
    let flags = [block.rows != Presence::All, !block.thresholds.is_empty(), !block.placed];
    out.count(
        flags.iter().rev().fold(0, |bits, &flag| bits << 1 | usize::from(flag)) << 4 | detail << 2 | kind,
    );
    match &block.kind {
        Kind::Gauge | Kind::Flag => {}
        Kind::Counter(counter) => {
            [counter.first, counter.last, counter.increase].into_iter().for_each(|value| out.integer(value));
            [counter.resets, counter.rollovers, counter.glitches]
                .into_iter()
                .for_each(|count| out.natural(count));
        }
        Kind::State(words) => {
            out.count(words.len());
            for word in words {
                out.count(word.len());
                out.0.extend(word.as_bytes());
            }
        }
    }
    if let Presence::Rows(rows) = &block.rows {
        out.count(rows.len());
        std::iter::once(&0).chain(rows).zip(rows).for_each(|(before, row)| out.natural(row - before));
    }
    if !block.thresholds.is_empty() {
        out.count(block.thresholds.len());
        for threshold in &block.thresholds {
            out.integer(threshold.mantissa());
            out.integer(threshold.exponent().into());
        }
    }
    if block.detail != Detail::Totals {
        encode_bands(block, &mut out);
    }
    out.0
}

fn encode_bands(block: &Block, out: &mut Writer) {
    let mut bands: Vec<_> = block.items.iter().map(|item| (item.low, item.high)).collect();
    bands.sort_unstable();
    bands.dedup();
    out.count(bands.len());
    let (mut previous, mut step, mut width) = (block.summary.total.min, 0, 0);
    for &(low, high) in &bands {
        out.integer(low - previous - step);
        out.integer(high - low - width);
        (previous, step, width) = (low, low - previous, high - low);
    }
    out.count(block.items.len());
    for item in &block.items {
        let band = bands.partition_point(|band| *band < (item.low, item.high));
        out.natural(u128::from(item.count - 1) * bands.len() as u128 + band as u128);
    }
    for (item, sum) in block.items.iter().zip(&block.item_sums) {
        out.integer(sum.wrapping_sub(item.low.wrapping_mul(item.count.into())));
    }
}

pub fn decode_items(series: i64, summary: Summary, blob: &[u8]) -> Result<Block> {
    let mut blob = Reader::open(blob)?;
    let bits: usize = blob.natural()?;
    let kind = match bits & 3 {
        0 => Kind::Gauge,
        1 => Kind::Flag,
        2 => Kind::Counter(Counter {
            first: blob.integer()?,
            last: blob.integer()?,
            increase: blob.integer()?,
            resets: blob.natural()?,
            rollovers: blob.natural()?,
            glitches: blob.natural()?,
        }),
        _ => Kind::State(blob.list(|blob| {
            let length = blob.natural()?;
            Ok(str::from_utf8(blob.bytes(length)?).context(DAMAGED)?.to_owned())
        })?),
    };
    let mut row = 0_u32;
    let next_row = |blob: &mut Reader<'_>| {
        row = row.wrapping_add(blob.natural()?);
        Ok(row)
    };
    let rows = if bits & 16 == 0 { Presence::All } else { Presence::Rows(blob.list(next_row)?) };
    let thresholds = if bits & 32 == 0 {
        Vec::new()
    } else {
        blob.list(|blob| Ok(Decimal::new(blob.integer()?, i16::try_from(blob.integer()?)?.into())))?
    };
    let (detail, total) = (DETAILS[bits >> 2 & 3], summary.total);
    let items = if detail == Detail::Totals {
        vec![Item { count: total.count, low: total.min, high: total.max }]
    } else {
        decode_bands(total.min, &mut blob)?
    };
    let sums = items
        .iter()
        .filter(|_| detail == Detail::Exact)
        .map(|item| Ok(blob.integer()?.wrapping_add(item.low.wrapping_mul(item.count.into()))));
    let item_sums = sums.collect::<Result<_>>()?;
    Ok(Block { series, summary, kind, rows, placed: bits & 64 == 0, detail, items, item_sums, thresholds })
}

fn decode_bands(min: i128, blob: &mut Reader<'_>) -> Result<Vec<Item>> {
    let (mut low, mut step, mut width) = (min, 0_i128, 0_i128);
    let bands = blob.list(|blob| {
        (step, width) = (step.wrapping_add(blob.integer()?), width.wrapping_add(blob.integer()?));
        low = low.wrapping_add(step);
        Ok((low, low.wrapping_add(width)))
    })?;
    ensure!(!bands.is_empty(), DAMAGED);
    blob.list(|blob| {
        let number: u64 = blob.natural()?;
        let (low, high) = bands[(number % bands.len() as u64) as usize];
        Ok(Item { count: u32::try_from(number / bands.len() as u64)?.saturating_add(1), low, high })
    })
}

#[cfg(test)]
mod tests {
    use weir_cdm::frame::Total;

    use super::*;

    #[test]
    fn blocks_and_clocks_come_back_whole_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(3);
        let period = Period { start: -60_000, length: 1 << 40 };
        for turn in 0..2_000 {
            let size = 10_i128.pow(random.u32(..28));
            let items: Vec<_> = (0..random.usize(1..9))
                .map(|_| (random.u32(1..500), random.i128(-size..size)))
                .map(|(count, low)| Item { count, low, high: low + count as i128 % 3 })
                .collect();
            let total = Total { count: 1, sum: 0, min: -size, max: size };
            let detail = DETAILS[turn % 4];
            let counter =
                Counter { first: size, last: -1, increase: 7, resets: 1, rollovers: 2, glitches: 3 };
            let block = Block {
                series: 5,
                summary: Summary { period, exponent: -3, rounded: true, total },
                kind: random
                    .choice([
                        Kind::Gauge,
                        Kind::Flag,
                        Kind::Counter(counter),
                        Kind::State(vec!["é".into(), String::new()]),
                    ])
                    .unwrap(),
                rows: if random.bool() { Presence::All } else { Presence::Rows(vec![0, 3, 900]) },
                placed: random.bool(),
                detail,
                item_sums: items
                    .iter()
                    .filter(|_| detail == Detail::Exact)
                    .map(|item| item.high * 2)
                    .collect(),
                items: if detail == Detail::Totals {
                    vec![Item { count: 1, low: -size, high: size }]
                } else {
                    items
                },
                thresholds: vec![Decimal::new(-15, -1); random.usize(..3)],
            };
            assert!(
                decode_items(5, block.summary, &[1, 0x20, 1, 0x14, 0xfe, 0xff, 0xff, 0xff, 0x0f]).is_err()
            );
            let mut bytes = encode_items(&block);
            assert_eq!(decode_items(5, block.summary, &bytes).unwrap(), block);
            let position = random.usize(..bytes.len());
            bytes[position] = random.u8(..);
            let _ = (decode_items(5, block.summary, &bytes), decode_clock(period, &bytes));

            let mut stamp = Stamp { row: 0, time: period.start };
            let clock: Vec<_> = (0..5)
                .map(|_| {
                    stamp = Stamp {
                        row: stamp.row + random.u32(1..4),
                        time: stamp.time + random.i64(0..5) * 1_000,
                    };
                    stamp
                })
                .collect();
            assert_eq!(decode_clock(period, &encode_clock(period, &clock)).unwrap(), clock);
        }
    }
}
