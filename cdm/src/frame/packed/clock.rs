//! A packed group's times: their tick, the first and the last. [`rhythm`](super::rhythm) has those between.

use super::group::Groups;
use super::numbers::{bits, class, out_of_range};
use super::predictor::{Channel, Field, key};
use crate::frame::error::{FrameError, ensure};
use crate::frame::hints::{Pace, TICKS, coarsest_tick};
use crate::frame::model::{Group, Stamp};

/// A pace in the ticks of one group.
#[derive(Clone, Copy)]
pub(super) struct Beat {
    pub known: u32,
    offset: i64,
    offset_bits: u32,
    pub spacing: i64,
    pub spacing_bits: u32,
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
}
