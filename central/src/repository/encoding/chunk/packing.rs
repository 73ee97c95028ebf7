//! Packs a column of integers into bytes.
//!
//! The first value is written by itself, because in a column of changes it is the only large one. The
//! column's [`Form`] says how the others follow. In the general form a [`Ranking`] makes the usual values
//! small numbers, and those are written in an exponential Golomb code whose order is chosen anew for each run
//! of 64.
//!
//! A chunk has a dozen columns, and most are short, so a library's tables and headers cost more than its
//! better coding saves. These are bytes for a block, clocks included, with each candidate in place of
//! [`Form::Coded`]. The random walk is that of docs/scaling.md, and the real data is the geometric mean of
//! six public data sets.
//!
//! | Coding | Walk, a day | Walk, an hour | Real, a day | Real, an hour |
//! |---|---|---|---|---|
//! | This module | 2.76 | 4.19 | 19.9 | 37.8 |
//! | The crate `pco` 1.1 | 2.64 | 5.28 | 22.4 | 44.9 |
//! | LEB128 and Zstandard | 2.81 | 5.43 | 22.9 | 42.6 |
//! | Bit packing and Zstandard | 2.95 | 4.41 | 21.6 | 40.3 |
//!
//! Encoding with `pco` also took two to six times as long. The other two were about as fast as this module.

use anyhow::Result;
use weir_cdm::frame::gcd;

use super::super::leb128::{Decoder, Encoder};
use super::bits::{BitReader, BitWriter, MAX_BITS};

/// The number of values that share an order.
const RUN_LENGTH: usize = 64;
/// Coded values are smaller than this in size, so that every rank fits [`MAX_BITS`].
const MAX_CODED: u128 = 1 << (MAX_BITS - 1);
/// Each run begins with its order in this many bits.
const ORDER_BITS: u32 = 6;
/// Stands in place of the order of a run whose ranks are all 0, which takes no more bits.
const ALL_ZERO: u32 = 63;
/// The median is taken from at most this many values.
const SAMPLE_LENGTH: usize = 31;

/// How the values after a column's first are written. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// They equal the first, and are not written.
    Constant = 0,
    /// They equal each other, and are written once.
    ConstantAfterFirst = 1,
    /// Some are too large to be coded, so all are LEB128.
    Wide = 2,
    /// They are ranked and coded.
    Coded = 3,
}

impl Form {
    /// Every form, by its number.
    pub const ALL: [Self; 4] = [Self::Constant, Self::ConstantAfterFirst, Self::Wide, Self::Coded];

    pub fn of(values: &[i128]) -> Self {
        let [first, second, others @ ..] = values else { return Self::Constant };
        if others.iter().all(|value| value == second) {
            if first == second { Self::Constant } else { Self::ConstantAfterFirst }
        } else if values[1..].iter().any(|value| value.unsigned_abs() >= MAX_CODED) {
            Self::Wide
        } else {
            Self::Coded
        }
    }
}

/// Writes one or more values in the form that [`Form::of`] gives for them. Their number is not written.
pub fn pack(form: Form, values: &[i128], out: &mut Encoder) {
    out.integer(values[0]);
    match form {
        Form::Constant => {}
        Form::ConstantAfterFirst => out.integer(values[1]),
        Form::Wide => values[1..].iter().for_each(|value| out.integer(*value)),
        Form::Coded => write_coded(&values[1..], out),
    }
}

/// Reads `length` values. The caller has checked that they fit in memory.
pub fn unpack(form: Form, length: usize, input: &mut Decoder<'_>) -> Result<Vec<i128>> {
    let first = input.integer()?;
    let mut values = Vec::with_capacity(length);
    values.push(first);
    match form {
        Form::Constant => values.resize(length, first),
        Form::ConstantAfterFirst => values.resize(length, input.integer()?),
        Form::Wide => {
            for _ in 1..length {
                values.push(input.integer()?);
            }
        }
        Form::Coded => read_coded(length, input, &mut values)?,
    }
    Ok(values)
}

fn write_coded(values: &[i128], out: &mut Encoder) {
    let ranking = Ranking::of(values);
    out.integer(ranking.centre.into());
    out.natural(ranking.unit as u64);
    out.natural(ranking.below);
    let mut bits = BitWriter::new(&mut out.0);
    let mut ranks = [0; RUN_LENGTH];
    for run in values.chunks(RUN_LENGTH) {
        for (rank, &value) in ranks.iter_mut().zip(run) {
            *rank = ranking.rank(value as i64);
        }
        write_run(&ranks[..run.len()], &mut bits);
    }
    bits.finish();
}

/// Appends to `values` until there are `length`.
fn read_coded(length: usize, input: &mut Decoder<'_>, values: &mut Vec<i128>) -> Result<()> {
    let ranking =
        Ranking { centre: input.integer()? as i64, unit: input.natural()?, below: input.natural()? };
    let mut bits = BitReader::new(input.0);
    while values.len() < length {
        let run = 0..RUN_LENGTH.min(length - values.len());
        match bits.read(ORDER_BITS) as u32 {
            ALL_ZERO => values.extend(run.map(|_| i128::from(ranking.centre))),
            order => values.extend(run.map(|_| i128::from(ranking.value(read_rank(order, &mut bits))))),
        }
    }
    input.bytes(bits.bytes_read())?;
    Ok(())
}

/// Numbers a column's possible values outward from its centre: 0 for the centre, 1 for one unit below, 2 for
/// one unit above, and so on. Once the least value has its rank, the rest go only upward. So one code serves
/// both residuals, which lie on either side of their centre, and counts, which lie above it.
struct Ranking {
    centre: i64,
    /// Divides the difference between any two values.
    unit: i64,
    /// The number of units from the least value to the centre.
    below: u64,
}

impl Ranking {
    /// The values must not all be equal, and must be smaller than [`MAX_CODED`] in size.
    fn of(values: &[i128]) -> Self {
        let stride = values.len().div_ceil(SAMPLE_LENGTH);
        let mut sample: Vec<_> = values.iter().step_by(stride).map(|&value| value as i64).collect();
        let middle = (sample.len() - 1) / 2;
        let centre = *sample.select_nth_unstable(middle).1;
        let mut least = centre;
        let mut unit = 0;
        for &value in values {
            least = least.min(value as i64);
            if unit != 1 {
                unit = gcd(unit, centre.abs_diff(value as i64));
            }
        }
        Self { centre, unit: unit as i64, below: centre.abs_diff(least) / unit }
    }

    fn rank(&self, value: i64) -> u64 {
        let distance = value - self.centre;
        // Division is slow, and most columns need none.
        let units = if self.unit == 1 { distance } else { distance / self.unit };
        if units > self.below as i64 { units as u64 + self.below } else { (units << 1 ^ units >> 63) as u64 }
    }

    fn value(&self, rank: u64) -> i64 {
        let units = if rank > self.below.saturating_mul(2) {
            (rank - self.below) as i64
        } else {
            (rank >> 1) as i64 ^ -((rank & 1) as i64)
        };
        self.centre.wrapping_add(units.wrapping_mul(self.unit))
    }
}

fn bit_length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// Writes the order and the ranks. Each rank is as many zeros as it has bits beyond the order, a one, and its
/// low bits. Those are as many as the order, or all but its highest if it is longer.
fn write_run(ranks: &[u64], bits: &mut BitWriter<'_>) {
    let mut by_length = [0; MAX_BITS as usize + 2];
    for &rank in ranks {
        by_length[bit_length(rank) as usize] += 1;
    }
    if by_length[0] == ranks.len() {
        return bits.write(ALL_ZERO.into(), ORDER_BITS);
    }
    // The next order costs a bit for each rank that fits this one, and saves a bit for each that outgrows the
    // next.
    let mut order = 0;
    let mut fitting = by_length[0];
    while fitting < ranks.len() - fitting - by_length[order as usize + 1] {
        order += 1;
        fitting += by_length[order as usize];
    }
    bits.write(order.into(), ORDER_BITS);
    for &rank in ranks {
        let excess = bit_length(rank).saturating_sub(order);
        bits.write_unary(excess);
        bits.write(rank, order + excess.saturating_sub(1));
    }
}

fn read_rank(order: u32, bits: &mut BitReader<'_>) -> u64 {
    let excess = bits.read_unary();
    let low_bits = (order + excess.saturating_sub(1)).min(MAX_BITS);
    u64::from(excess > 0) << low_bits | bits.read(low_bits)
}
