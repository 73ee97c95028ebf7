//! Codes the timestamps between a group's first and last, as residuals from even spacing.
//!
//! Times count ticks, the unit that [`timestamps`](super::timestamps) chose for the group. A stride is a
//! number of ticks that divides every gap exactly. A quantum is a number of strides that the gaps are
//! only nearly multiples of, as when a device's timer is coarse.
//!
//! A *group* is one device's rows in one period, and only some of its rows have a timestamp. `source` is the
//! value to write when encoding, and `None` when decoding.

use super::numbers::{bits, bucket, checked_cast, out_of_range};
use super::predictor::{Channel, Field, hash};
use super::state::GroupCoder;
use crate::frame::error::{FrameError, ensure};
use crate::frame::hints::{TICKS, TimingHint};
use crate::math::gcd;

/// The quanta that are tried, in strides.
const QUANTA: std::ops::RangeInclusive<i64> = 6..=69;
/// How many gaps are examined to find a quantum.
const QUANTUM_SAMPLE_GAPS: usize = 24;

/// Returns the quantum that would save the most bits, or `None` if none saves enough.
fn find_quantum(rows: &[u32], times: &[i64]) -> Option<i64> {
    let adjacent = times.windows(2).zip(rows.windows(2)).filter(|(_, rows)| rows[1] - rows[0] == 1);
    let gaps = adjacent.filter_map(|(times, _)| u32::try_from(times[1] - times[0]).ok());
    let gaps: Vec<_> = gaps.take(QUANTUM_SAMPLE_GAPS).collect();
    let scatter = gaps.windows(2).map(|pair| i64::from(pair[0].abs_diff(pair[1]))).sum::<i64>()
        / QUANTUM_SAMPLE_GAPS as i64;
    let saving = |quantum: i64| {
        // The saving is in quarters of a bit. A quantum is given up as soon as it has lost five bits.
        let whole = bits((quantum as u64).pow(4)) as i32;
        let mut saved = 0;
        for gap in &gaps {
            let rest = gap % quantum as u32;
            saved += whole - 6 - 6 * bits(rest.min(quantum as u32 - rest)) as i32;
            if saved <= -20 {
                return None;
            }
        }
        Some(saved)
    };
    let savings = QUANTA
        .take_while(|&quantum| quantum <= 2 * scatter)
        .filter_map(|quantum| Some((saving(quantum)?, quantum)));
    savings.max().filter(|&(saved, _)| saved > 2 * QUANTUM_SAMPLE_GAPS as i32).map(|(_, quantum)| quantum)
}

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the times of `rows` between the first, which `times` holds, and `last`, and appends them.
    pub fn code_inner_times(
        &mut self,
        timing: &ScaledTiming,
        rows: &[u32],
        last: i64,
        times: &mut Vec<i64>,
        source: Option<&[i64]>,
    ) -> Result<(), FrameError> {
        let first = times[0];
        let inner = &rows[1..rows.len() - 1];
        let span = last - first;
        let gaps = i64::from(rows[rows.len() - 1]);
        if inner.is_empty() {
            return Ok(());
        }
        let even = |row: u32| first + span / gaps * i64::from(row);
        let is_even = source.map(|times| rows.iter().zip(times).all(|(&row, &time)| time == even(row)));
        let model = Field::Rhythm.model(
            0,
            [
                hash([(span / gaps == timing.spacing).into(), timing.spacing_bits.min(3)]),
                bits(inner.len() as u64).min(5),
            ],
            [0],
        );
        if span == 0 || (span % gaps == 0 && self.coder.flag(model.with_subject(self.subject), is_even)) {
            times.extend(inner.iter().map(|&row| even(row)));
            return Ok(());
        }
        let stride = self.code_stride(timing, span, source)?;
        let source: Option<Vec<i64>> =
            source.map(|times| times.iter().map(|time| (time - first) / stride).collect());
        let mut predictor = TimePredictor::new(span / stride, gaps, timing, stride);
        let quantum =
            if rows.len() > QUANTUM_SAMPLE_GAPS { self.code_quantum(rows, source.as_deref()) } else { None };
        let steady_clock = source.as_ref().map(|times| predictor.fits_steady_clock(rows, times));
        let model = Field::Rhythm.model(3, [timing.spacing_bits.min(4)], [0]);
        predictor.steady_clock =
            inner.len() > 2 && self.coder.flag(model.with_subject(self.subject), steady_clock);
        for (index, &row) in inner.iter().enumerate() {
            let source = source.as_ref().map(|times| times[index + 1]);
            let time = match quantum {
                Some(quantum) => self.code_quantized_time(&mut predictor, quantum, row, source)?,
                None => self.code_time(&mut predictor, row, source)?,
            };
            times.push(first + time * stride);
        }
        Ok(())
    }

    /// Codes the stride. It is above 1 when, for example, rows of a regular clock are missing.
    fn code_stride(
        &mut self,
        timing: &ScaledTiming,
        span: i64,
        source: Option<&[i64]>,
    ) -> Result<i64, FrameError> {
        const MIN_TIMES_FOR_STRIDE: usize = 8;
        let common = source
            .map(|times| times.iter().fold(0, |common, time| gcd((time - times[0]) as u64, common)) as i64);
        let model = Field::Rhythm.model(1, [timing.spacing_bits.min(4)], [0]);
        if timing.spacing > 1
            && span % timing.spacing == 0
            && self.coder.flag(model, common.map(|common| common % timing.spacing == 0))
        {
            return Ok(timing.spacing);
        }
        let stride = source
            .zip(common)
            .map(|(times, common)| if times.len() < MIN_TIMES_FOR_STRIDE { 0 } else { common as u128 - 1 });
        let stride: i64 = checked_cast(self.coder.number(Field::Rhythm.context_free(2), 0, stride) + 1)?;
        if span % stride == 0 { Ok(stride) } else { Err(out_of_range()) }
    }

    /// Codes the quantum, or that there is none.
    fn code_quantum(&mut self, rows: &[u32], source: Option<&[i64]>) -> Option<i64> {
        let quantum = source.map(|times| find_quantum(rows, times));
        if !self.coder.flag(Field::Rhythm.context_free(4), quantum.map(|quantum| quantum.is_some())) {
            return None;
        }
        let place = quantum.flatten().map(|quantum| (quantum - QUANTA.start()) as u128);
        Some(QUANTA.start() + self.coder.uniform(QUANTA.count() as u128, place) as i64)
    }

    /// Codes a row's time, with its gap as whole quanta and a remainder.
    fn code_quantized_time(
        &mut self,
        predictor: &mut TimePredictor,
        quantum: i64,
        row: u32,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let quanta = |time: i64| (time - predictor.time + quantum / 2) / quantum;
        let guess = quanta(predictor.guess(row).0);
        let adjacent = u32::from(row - predictor.row == 1);
        let expected = bits((predictor.mean_residual * predictor.growth(row)) as u64 / quantum as u64);
        let model =
            Field::Time.model(1, [expected.min(3)], [adjacent, bucket(predictor.residuals[0] / quantum, 2)]);
        let residual = self.coder.signed(model, expected, source.map(|time| (quanta(time) - guess).into()));
        let on_quantum = i128::from(predictor.time)
            + (i128::from(guess) + i128::from(checked_cast::<i64, _>(residual)?)) * i128::from(quantum);
        let model = Field::Time.model(2, [bucket(predictor.rest, 2)], [0, bucket(predictor.rest, 2)]);
        let rest = self.coder.signed(model, 0, source.map(|time| i128::from(time) - on_quantum));
        ensure(rest.abs() <= quantum.into(), "a group's times are out of order")?;
        predictor.rest = rest as i64;
        predictor.advance(row, on_quantum + rest, residual * i128::from(quantum))
    }

    /// Codes a row's time as its residual from the prediction.
    fn code_time(
        &mut self,
        predictor: &mut TimePredictor,
        row: u32,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let rows = row - predictor.row;
        let (guess, fraction) = predictor.guess(row);
        let distance = if predictor.steady_clock { 0 } else { bits(rows).min(7) };
        let expected = bits((predictor.mean_residual * predictor.growth(row)) as u64);
        let shape = hash([distance.min(3), expected.min(3)]);
        let spacing = bits(predictor.spacing as u64).min(5);
        let contexts = [
            hash([shape, fraction, spacing.min(2)]),
            hash([
                shape,
                bucket(predictor.residuals[0], 2),
                bucket(predictor.residuals[1], 1),
                predictor.was_adjacent.into(),
            ]),
            hash([distance, expected.min(8), predictor.steady_clock.into()]),
            hash([shape, spacing, bits((predictor.mean_residual * 8.0) as u64).min(4)]),
        ];
        let adaptive = [
            hash([predictor.id, distance.min(2), expected, fraction]),
            hash([
                predictor.id,
                distance.min(2),
                bucket(predictor.residuals[0], 2),
                bucket(predictor.residuals[1], 2),
            ]),
        ];
        let residual = self.coder.signed_to_depth(
            Field::Time.model(0, contexts, adaptive).with_subject(hash([
                self.subject,
                distance.min(3),
                expected,
            ])),
            expected,
            2,
            source.map(|time| (time - guess).into()),
        );
        predictor.advance(row, i128::from(guess) + residual, residual)
    }
}

/// Predicts the times between a group's first and last, in strides from the first.
struct TimePredictor {
    /// The bit length of the spacing, as a context.
    id: u32,
    /// The last row's time.
    span: i64,
    /// The last row's number, which is the number of gaps between rows.
    gaps: i64,
    /// The mean gap.
    spacing: f64,
    /// Whether times jitter around a steady clock. Otherwise each gap jitters, as in a random walk.
    steady_clock: bool,
    /// The row that was coded last. `time` is its time.
    row: u32,
    time: i64,
    /// How many times have been coded.
    seen: u32,
    /// A moving average of how far times are behind even spacing.
    lag: f64,
    /// A moving average of the residual's size over one row.
    mean_residual: f64,
    /// The last two residuals, the latest first.
    residuals: [i64; 2],
    /// Whether the last time coded was of the row straight after the one before it.
    was_adjacent: bool,
    /// The remainder of the last gap after whole quanta.
    rest: i64,
}

impl TimePredictor {
    fn new(span: i64, gaps: i64, timing: &ScaledTiming, stride: i64) -> Self {
        let spacing = span as f64 / gaps as f64;
        let usual_residual = (1_u64 << timing.spacing_bits) as f64 / 2.0 / stride as f64;
        Self {
            id: bits((spacing * 4.0) as u64),
            span,
            gaps,
            spacing,
            steady_clock: false,
            row: 0,
            time: 0,
            seen: 0,
            lag: 0.0,
            mean_residual: if timing.known > 0 { usual_residual.min(spacing) } else { spacing / 16.0 },
            residuals: [0; 2],
            was_adjacent: false,
            rest: 0,
        }
    }

    /// Returns whether the times are nearer to a steady clock than to a random walk.
    fn fits_steady_clock(&self, rows: &[u32], times: &[i64]) -> bool {
        let mut mean = 0.0;
        let mut last = 0.0;
        let mut scatter = 0.0;
        let mut walk = 0.0;
        for (seen, (&row, &time)) in (1..).zip(rows.iter().zip(times)) {
            let lag = time as f64 - self.spacing * f64::from(row);
            scatter += (lag - mean).abs();
            walk += (lag - last).abs();
            mean += (lag - mean) / f64::from(seen.min(16));
            last = lag;
        }
        scatter < walk
    }

    /// Returns the likeliest time of a row, and the quarter of a stride in which the prediction fell
    /// before rounding (4 if it was whole).
    fn guess(&self, row: u32) -> (i64, u32) {
        let ahead = if self.steady_clock {
            self.spacing * f64::from(row) + self.lag - self.time as f64
        } else {
            (self.span - self.time) as f64 * f64::from(row - self.row)
                / (self.gaps - i64::from(self.row)) as f64
        };
        let whole = (ahead + 0.5) as i64;
        let fraction = if ahead == whole as f64 { 4 } else { ((ahead + 0.5 - whole as f64) * 4.0) as u32 };
        (self.time + whole.clamp(0, self.span - self.time), fraction)
    }

    /// Returns the factor by which the residual at `row` is expected to exceed that over one row. For a
    /// random walk with both ends known, it is the standard deviation of a Brownian bridge.
    fn growth(&self, row: u32) -> f64 {
        let behind = f64::from(row - self.row);
        let ahead = (self.gaps - i64::from(row)) as f64;
        if self.steady_clock { 1.0 } else { (behind * ahead / (behind + ahead)).sqrt() }
    }

    /// Learns from a row's time and its residual, and returns the time. Fails if it is out of order.
    fn advance(&mut self, row: u32, time: i128, residual: i128) -> Result<i64, FrameError> {
        ensure((self.time.into()..=self.span.into()).contains(&time), "a group's times are out of order")?;
        let time = time as i64;
        let residual = residual as i64;
        self.seen += 1;
        let rate = 1.0 / f64::from((self.seen + 1).min(16));
        self.mean_residual += (residual.abs() as f64 / self.growth(row) - self.mean_residual) * rate;
        self.lag += (time as f64 - self.spacing * f64::from(row) - self.lag) * rate;
        self.was_adjacent = row - self.row == 1;
        self.row = row;
        self.time = time;
        self.residuals = [residual, self.residuals[0]];
        Ok(time)
    }
}

/// A timing hint converted to the ticks of one group.
#[derive(Clone, Copy)]
pub(super) struct ScaledTiming {
    /// Where the hint comes from, as a context. It is 0 if that is another device.
    pub known: u32,
    pub offset: i64,
    pub offset_bits: u32,
    pub spacing: i64,
    pub spacing_bits: u32,
}

impl ScaledTiming {
    pub fn new(hint: &TimingHint, known: u32, tick: usize) -> Self {
        let from = TICKS[usize::from(hint.tick)];
        let to = TICKS[tick];
        let convert = |ticks: u64| (ticks as i64).saturating_mul(from) / to;
        let shift = bits(from as u64) as i32 - bits(to as u64) as i32;
        let rescale = |bits: u8| if bits == 0 { 0 } else { (i32::from(bits) + shift).clamp(0, 62) as u32 };
        Self {
            known,
            offset: convert(hint.offset),
            offset_bits: rescale(hint.offset_bits),
            spacing: convert(hint.spacing),
            spacing_bits: rescale(hint.spacing_bits),
        }
    }
}
