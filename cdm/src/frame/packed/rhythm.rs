//! The times between a group's first and last, as they differ from even spacing.

use super::clock::Beat;
use super::group::Groups;
use super::numbers::{bits, class, fit, out_of_range};
use super::predictor::{Channel, Field, key};
use crate::frame::error::{FrameError, ensure};
use crate::frame::hints::gcd;

/// The grains that are looked for, in strides.
const GRAINS: std::ops::RangeInclusive<i64> = 6..=69;
/// How many gaps it takes to show one.
const GRAIN_SAMPLE: usize = 24;

/// A length that the gaps are nearly multiples of, as when a device's timer fires on a coarse beat.
fn find_grain(rows: &[u32], times: &[i64]) -> Option<i64> {
    let adjacent = times.windows(2).zip(rows.windows(2)).filter(|(_, rows)| rows[1] - rows[0] == 1);
    let gaps = adjacent.filter_map(|(times, _)| u32::try_from(times[1] - times[0]).ok());
    let gaps: Vec<_> = gaps.take(GRAIN_SAMPLE).collect();
    let scatter =
        gaps.windows(2).map(|pair| i64::from(pair[0].abs_diff(pair[1]))).sum::<i64>() / GRAIN_SAMPLE as i64;
    let saving = |grain: i64| {
        // In quarters of a bit, giving up as soon as it goes badly.
        let whole = bits((grain as u64).pow(4)) as i32;
        gaps.iter().try_fold(0, |saved, gap| {
            let rest = gap % grain as u32;
            Some(saved + whole - 6 - 6 * bits(rest.min(grain as u32 - rest)) as i32)
                .filter(|&saved| saved > -20)
        })
    };
    let savings =
        GRAINS.take_while(|&grain| grain <= 2 * scatter).filter_map(|grain| Some((saving(grain)?, grain)));
    savings.max().filter(|&(saved, _)| saved > 2 * GRAIN_SAMPLE as i32).map(|(_, grain)| grain)
}

impl<C: Channel> Groups<'_, C> {
    /// Appends the times between the first, which `times` holds, and the last.
    pub fn between(
        &mut self,
        beat: &Beat,
        rows: &[u32],
        last: i64,
        times: &mut Vec<i64>,
        source: Option<&[i64]>,
    ) -> Result<(), FrameError> {
        let (first, inner) = (times[0], &rows[1..rows.len() - 1]);
        let (span, gaps) = (last - first, i64::from(rows[rows.len() - 1]));
        if inner.is_empty() {
            return Ok(());
        }
        let even = |row: u32| first + span / gaps * i64::from(row);
        let is_even = source.map(|times| rows.iter().zip(times).all(|(&row, &time)| time == even(row)));
        let question = Field::Rhythm.ask(
            0,
            [
                key([(span / gaps == beat.spacing).into(), beat.spacing_bits.min(3)]),
                bits(inner.len() as u64).min(5),
            ],
            [0],
        );
        if span == 0 || (span % gaps == 0 && self.coder.flag(question, is_even)) {
            times.extend(inner.iter().map(|&row| even(row)));
            return Ok(());
        }
        let stride = self.stride(beat, span, source)?;
        let source: Option<Vec<i64>> =
            source.map(|times| times.iter().map(|time| (time - first) / stride).collect());
        let mut rhythm = Rhythm::new(span / stride, gaps, beat, stride);
        let grain = if rows.len() > GRAIN_SAMPLE { self.grain(rows, source.as_deref()) } else { None };
        let anchored = source.as_ref().map(|times| rhythm.is_anchored(rows, times));
        let question = Field::Rhythm.ask(3, [beat.spacing_bits.min(4)], [0]);
        rhythm.anchored = inner.len() > 2 && self.coder.flag(question, anchored);
        for (index, &row) in inner.iter().enumerate() {
            let source = source.as_ref().map(|times| times[index + 1]);
            let time = match grain {
                Some(grain) => self.grained_time(&mut rhythm, grain, row, source)?,
                None => self.time(&mut rhythm, row, source)?,
            };
            times.push(first + time * stride);
        }
        Ok(())
    }

    /// A number of ticks that divides every gap, as when rows of a regular clock are missing.
    fn stride(&mut self, beat: &Beat, span: i64, source: Option<&[i64]>) -> Result<i64, FrameError> {
        const CONVINCING_TIMES: usize = 8;
        let common = source
            .map(|times| times.iter().fold(0, |common, time| gcd((time - times[0]) as u64, common)) as i64);
        let question = Field::Rhythm.ask(1, [beat.spacing_bits.min(4)], [0]);
        if beat.spacing > 1
            && span % beat.spacing == 0
            && self.coder.flag(question, common.map(|common| common % beat.spacing == 0))
        {
            return Ok(beat.spacing);
        }
        let stride = source
            .zip(common)
            .map(|(times, common)| if times.len() < CONVINCING_TIMES { 0 } else { common as u128 - 1 });
        let stride: i64 = fit(self.coder.number(Field::Rhythm.plain(2), 0, stride) + 1)?;
        if span % stride == 0 { Ok(stride) } else { Err(out_of_range()) }
    }

    fn grain(&mut self, rows: &[u32], source: Option<&[i64]>) -> Option<i64> {
        let grain = source.map(|times| find_grain(rows, times));
        self.coder.flag(Field::Rhythm.plain(4), grain.map(|grain| grain.is_some())).then(|| {
            let place = grain.flatten().map(|grain| (grain - GRAINS.start()) as u128);
            GRAINS.start() + self.coder.uniform(GRAINS.count() as u128, place) as i64
        })
    }

    /// A gap as whole grains and a rest.
    fn grained_time(
        &mut self,
        rhythm: &mut Rhythm,
        grain: i64,
        row: u32,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let grains = |time: i64| (time - rhythm.time + grain / 2) / grain;
        let (guess, adjacent) = (grains(rhythm.guess(row).0), u32::from(row - rhythm.row == 1));
        let expected = bits((rhythm.miss * rhythm.growth(row)) as u64 / grain as u64);
        let question = Field::Time.ask(1, [expected.min(3)], [adjacent, class(rhythm.misses[0] / grain, 2)]);
        let miss = self.coder.signed(question, expected, source.map(|time| (grains(time) - guess).into()));
        let on_beat = i128::from(rhythm.time)
            + (i128::from(guess) + i128::from(fit::<i64, _>(miss)?)) * i128::from(grain);
        let question = Field::Time.ask(2, [class(rhythm.rest, 2)], [0, class(rhythm.rest, 2)]);
        let rest = self.coder.signed(question, 0, source.map(|time| i128::from(time) - on_beat));
        ensure(rest.abs() <= grain.into(), "a group's times are out of order")?;
        rhythm.rest = rest as i64;
        rhythm.advance(row, on_beat + rest, miss * i128::from(grain))
    }

    fn time(&mut self, rhythm: &mut Rhythm, row: u32, source: Option<i64>) -> Result<i64, FrameError> {
        let rows = row - rhythm.row;
        let (guess, fraction) = rhythm.guess(row);
        let distance = if rhythm.anchored { 0 } else { bits(rows).min(7) };
        let expected = bits((rhythm.miss * rhythm.growth(row)) as u64);
        let shape = key([distance.min(3), expected.min(3)]);
        let spacing = bits(rhythm.spacing as u64).min(5);
        let contexts = [
            key([shape, fraction, spacing.min(2)]),
            key([shape, class(rhythm.misses[0], 2), class(rhythm.misses[1], 1), rhythm.was_adjacent.into()]),
            key([distance, expected.min(8), rhythm.anchored.into()]),
            key([shape, spacing, bits((rhythm.miss * 8.0) as u64).min(4)]),
        ];
        let learned = [
            key([rhythm.id, distance.min(2), expected, fraction]),
            key([rhythm.id, distance.min(2), class(rhythm.misses[0], 2), class(rhythm.misses[1], 2)]),
        ];
        let miss = self.coder.signed_to_depth(
            Field::Time.ask(0, contexts, learned),
            expected,
            2,
            source.map(|time| (time - guess).into()),
        );
        rhythm.advance(row, i128::from(guess) + miss, miss)
    }
}

/// Predicts the times between a group's first and last, in strides from the first.
struct Rhythm {
    id: u32,
    span: i64,
    gaps: i64,
    spacing: f64,
    /// Times scatter around a steady clock. Otherwise each gap scatters, and the errors add up.
    anchored: bool,
    row: u32,
    time: i64,
    seen: u32,
    /// The usual distance of times from even spacing.
    lag: f64,
    /// The usual miss over one row.
    miss: f64,
    misses: [i64; 2],
    was_adjacent: bool,
    /// What the last gap had beyond whole grains.
    rest: i64,
}

impl Rhythm {
    fn new(span: i64, gaps: i64, beat: &Beat, stride: i64) -> Self {
        let spacing = span as f64 / gaps as f64;
        let usual_miss = (1_u64 << beat.spacing_bits) as f64 / 2.0 / stride as f64;
        Self {
            id: bits((spacing * 4.0) as u64),
            span,
            gaps,
            spacing,
            anchored: false,
            row: 0,
            time: 0,
            seen: 0,
            lag: 0.0,
            miss: if beat.known == 1 { usual_miss.min(spacing) } else { spacing / 16.0 },
            misses: [0; 2],
            was_adjacent: false,
            rest: 0,
        }
    }

    fn is_anchored(&self, rows: &[u32], times: &[i64]) -> bool {
        let (mut mean, mut last, mut scatter, mut walk) = (0.0, 0.0, 0.0, 0.0);
        for (seen, (&row, &time)) in (1..).zip(rows.iter().zip(times)) {
            let lag = time as f64 - self.spacing * f64::from(row);
            (scatter, walk) = (scatter + (lag - mean).abs(), walk + (lag - last).abs());
            (mean, last) = (mean + (lag - mean) / f64::from(seen.min(16)), lag);
        }
        scatter < walk
    }

    /// The likeliest time of a row, and in which quarter of a stride the prediction fell.
    fn guess(&self, row: u32) -> (i64, u32) {
        let ahead = if self.anchored {
            self.spacing * f64::from(row) + self.lag - self.time as f64
        } else {
            (self.span - self.time) as f64 * f64::from(row - self.row)
                / (self.gaps - i64::from(self.row)) as f64
        };
        let whole = (ahead + 0.5) as i64;
        let fraction = if ahead == whole as f64 { 4 } else { ((ahead + 0.5 - whole as f64) * 4.0) as u32 };
        (self.time + whole.clamp(0, self.span - self.time), fraction)
    }

    /// How much larger than over one row the miss at this row is expected to be.
    fn growth(&self, row: u32) -> f64 {
        let (behind, ahead) = (f64::from(row - self.row), (self.gaps - i64::from(row)) as f64);
        if self.anchored { 1.0 } else { (behind * ahead / (behind + ahead)).sqrt() }
    }

    /// Takes in a row's time and by how much it was missed, and gives the time if it is possible.
    fn advance(&mut self, row: u32, time: i128, miss: i128) -> Result<i64, FrameError> {
        ensure((self.time.into()..=self.span.into()).contains(&time), "a group's times are out of order")?;
        let (time, miss) = (time as i64, miss as i64);
        self.seen += 1;
        let rate = 1.0 / f64::from((self.seen + 1).min(16));
        self.miss += (miss.abs() as f64 / self.growth(row) - self.miss) * rate;
        self.lag += (time as f64 - self.spacing * f64::from(row) - self.lag) * rate;
        self.was_adjacent = row - self.row == 1;
        (self.row, self.time, self.misses) = (row, time, [miss, self.misses[0]]);
        Ok(time)
    }
}
