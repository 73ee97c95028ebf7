//! A packed group's times: the first, the last, and then those between as they differ from even spacing.

use super::group::Groups;
use super::numbers::{bits, class, fit, out_of_range};
use super::predictor::{Channel, Field, key};
use crate::frame::error::{FrameError, ensure};
use crate::frame::hints::{Pace, TICKS, coarsest_tick, gcd};
use crate::frame::model::{Group, Stamp};

/// A pace in the ticks of one group.
#[derive(Clone, Copy)]
struct Beat {
    known: u32,
    offset: i64,
    offset_bits: u32,
    spacing: i64,
    spacing_bits: u32,
}

impl Beat {
    fn new(pace: &Pace, known: bool, tick: usize) -> Self {
        let (from, to) = (TICKS[usize::from(pace.tick)], TICKS[tick]);
        let convert = |ticks: u64| (ticks as i64).saturating_mul(from) / to;
        let shift = bits(from as u64) as i32 - bits(to as u64) as i32;
        let rescale = |bits: u8| if bits == 0 { 0 } else { (i32::from(bits) + shift).clamp(0, 62) as u32 };
        Self {
            known: known.into(),
            offset: convert(pace.offset),
            offset_bits: rescale(pace.offset_bits),
            spacing: convert(pace.spacing),
            spacing_bits: rescale(pace.spacing_bits),
        }
    }
}

impl<C: Channel> Groups<'_, C> {
    pub fn clock(&mut self, group: &Group, source: Option<&[Stamp]>) -> Result<Vec<Stamp>, FrameError> {
        let rows = self.stamped_rows(group, source);
        let own = self.edition.pace(group.device);
        let pace = *own.unwrap_or(&self.last_pace);
        let start = group.period.start;
        let tick = source.map(|stamps| match coarsest_tick(stamps.iter().map(|stamp| stamp.time - start)) {
            // A few times can be round by chance.
            tick if stamps.len() < 3 && pace.rows > 0 => tick.min(pace.tick.into()) as u8,
            tick => tick as u8,
        });
        let question = Field::Tick.ask(0, [key([pace.rows.min(1), bits(rows.len() as u64).min(3)])], [0]);
        let tick = usize::from(self.coder.near(question, pace.tick, tick)?);
        let unit = *TICKS.get(tick).ok_or_else(out_of_range)?;
        let source: Option<Vec<i64>> =
            source.map(|stamps| stamps.iter().map(|stamp| (stamp.time - start) / unit).collect());
        let (source, beat) = (source.as_deref(), Beat::new(&pace, own.is_some(), tick));

        let end = (group.period.length - 1) / unit;
        let first = self.first_time(&beat, group.rows, end, source.map(|times| times[0]))?;
        let mut times = vec![first];
        if group.rows > 1 {
            let last =
                self.last_time(&beat, group.rows, first, end, source.map(|times| times[times.len() - 1]))?;
            self.between(&beat, &rows, last, &mut times, source)?;
            times.push(last);
        }
        let spacing = (times[times.len() - 1] - first) / i64::from(group.rows.max(2) - 1);
        let gap_bits = |left: i64, right: i64| bits(left.abs_diff(right)) as u8;
        self.last_pace = Pace {
            device: group.device,
            rows: group.rows,
            rows_bits: gap_bits(group.rows.into(), pace.rows.into()).min(3),
            tick: tick as u8,
            offset: first as u64,
            offset_bits: gap_bits(first, beat.offset),
            spacing: spacing as u64,
            spacing_bits: gap_bits(spacing, beat.spacing),
        };
        Ok(rows.iter().zip(times).map(|(&row, time)| Stamp { row, time: start + time * unit }).collect())
    }

    fn stamped_rows(&mut self, group: &Group, source: Option<&[Stamp]>) -> Vec<u32> {
        let mut stamped = group.required_stamps();
        let required = stamped.iter().filter(|&&stamped| stamped).count();
        if self.coder.flag(Field::Unusual.plain(5), source.map(|stamps| stamps.len() > required)) {
            for (row, stamped) in (0..).zip(&mut stamped).filter(|(_, stamped)| !**stamped) {
                let given = source.map(|stamps| stamps.binary_search_by_key(&row, |stamp| stamp.row).is_ok());
                *stamped = self.coder.flag(Field::Unusual.plain(6), given);
            }
        }
        (0..group.rows).filter(|&row| stamped[row as usize]).collect()
    }

    fn first_time(
        &mut self,
        beat: &Beat,
        rows: u32,
        end: i64,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        // With fewer rows than the period has room for, the first may be anywhere.
        let room = end.saturating_sub(beat.spacing.saturating_mul(i64::from(rows) - 1)).max(0);
        let slack = bits(room as u64).saturating_sub(beat.offset_bits);
        let missing = bits((room / beat.spacing.max(1)) as u64).min(4);
        let question = Field::FirstTime.ask(
            0,
            [key([beat.known, slack.min(4)]), missing, bits(rows).min(4)],
            [beat.known],
        );
        let anywhere = source.map(|first| bits(first.abs_diff(beat.offset)) + 2 >= bits(end as u64).max(3));
        let first = if self.coder.flag(question, anywhere) {
            let question = Field::FirstTime.ask(1, [bits(rows).min(4)], [bits(rows)]);
            self.coder.below(question, end as u128 + 1, 3, source.map(|first| first as u128)) as i128
        } else {
            let contexts =
                [key([beat.known, beat.offset_bits.min(6)]), key([missing, (beat.offset == 0).into()])];
            let question = Field::FirstTime.ask(2, contexts, [beat.known]);
            let difference = source.map(|first| i128::from(first) - i128::from(beat.offset));
            i128::from(beat.offset) + self.coder.signed(question, beat.offset_bits, difference)
        };
        ensure((0..=end.into()).contains(&first), "a time is outside its period")?;
        Ok(first as i64)
    }

    /// The last time follows from the spacing, or else is shortly before the period's end.
    fn last_time(
        &mut self,
        beat: &Beat,
        rows: u32,
        first: i64,
        end: i64,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let paced = i128::from(first) + i128::from(beat.spacing) * i128::from(rows - 1);
        let mean_gap = (end - first) / i64::from(rows);
        let short = ((i128::from(end) - paced).div_euclid(beat.spacing.max(1).into())).clamp(-2, 3);
        let context = key([beat.known, class(short as i32, 3)]);
        let question =
            Field::LastTime.ask(0, [context, key([beat.spacing_bits.min(4), bits(rows).min(6)])], [context]);
        let by_pace = source.map(|last| {
            let miss = (i128::from(last) - paced).unsigned_abs();
            miss == 0 || 4 * miss < mean_gap.max(end - last) as u128
        });
        let last = if self.coder.flag(question, by_pace) {
            let question = Field::LastTime.ask(1, [key([beat.known, beat.spacing_bits.min(6)])], [0]);
            paced
                + self.coder.signed(question, beat.spacing_bits, source.map(|last| i128::from(last) - paced))
        } else {
            let expected = bits(mean_gap as u64);
            let question = Field::LastTime.ask(2, [expected.min(6), context, bits(rows).min(5)], [0]);
            i128::from(end)
                - self.coder.number(question, expected, source.map(|last| (end - last) as u128)) as i128
        };
        ensure((first.into()..=end.into()).contains(&last), "a time is outside its period")?;
        Ok(last as i64)
    }

    /// Appends the times between the first, which `times` holds, and the last.
    fn between(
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
        let anchored = source.as_ref().map(|times| rhythm.is_anchored(rows, times));
        rhythm.anchored = inner.len() > 2
            && self.coder.flag(Field::Rhythm.ask(3, [beat.spacing_bits.min(4)], [0]), anchored);
        for (index, &row) in inner.iter().enumerate() {
            let time = self.time(&mut rhythm, row, source.as_ref().map(|times| times[index + 1]))?;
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
        let time = i128::from(guess) + miss;
        ensure(
            (rhythm.time.into()..=rhythm.span.into()).contains(&time),
            "a group's times are out of order",
        )?;
        rhythm.advance(row, time as i64, miss as i64);
        Ok(time as i64)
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

    fn advance(&mut self, row: u32, time: i64, miss: i64) {
        self.seen += 1;
        let rate = 1.0 / f64::from((self.seen + 1).min(16));
        self.miss += (miss.abs() as f64 / self.growth(row) - self.miss) * rate;
        self.lag += (time as f64 - self.spacing * f64::from(row) - self.lag) * rate;
        self.was_adjacent = row - self.row == 1;
        (self.row, self.time, self.misses) = (row, time, [miss, self.misses[0]]);
    }
}
