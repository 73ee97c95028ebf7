//! Codes a group's timestamps: which rows have one, their unit (the tick), and the first and last.
//!
//! A *group* is one device's rows in one period. Successive readings are merged into *items*, so only the rows
//! at which an item begins or ends need a time. Times count ticks from the period's start, and are predicted
//! from the device's timing *hint*, its usual offset and spacing. [`inner_times`](super::inner_times) codes the
//! times between the first and the last. `source` is the value to write when encoding, and `None` when
//! decoding.

use super::inner_times::ScaledTiming;
use super::numbers::{bits, bucket, out_of_range};
use super::predictor::{Channel, Field, hash};
use super::state::GroupCoder;
use crate::frame::error::{FrameError, ensure};
use crate::frame::hints::{TICKS, TimingHint, coarsest_tick};
use crate::frame::model::{Group, Stamp};

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the timestamps of a group whose blocks have been coded.
    pub fn code_timestamps(
        &mut self,
        group: &Group,
        source: Option<&[Stamp]>,
    ) -> Result<Vec<Stamp>, FrameError> {
        let rows = self.code_stamped_rows(group, source);
        let hint = self.timing.hint;
        let start = group.period.start;
        let tick = source.map(|stamps| match coarsest_tick(stamps.iter().map(|stamp| stamp.time - start)) {
            // A few times can be round by chance.
            tick if stamps.len() < 3 && hint.rows > 0 => tick.min(hint.tick.into()) as u8,
            tick => tick as u8,
        });
        let model = Field::Tick.model(0, [hash([hint.rows.min(1), bits(rows.len() as u64).min(3)])], [0]);
        let tick = usize::from(self.coder.delta(model, hint.tick, tick)?);
        let unit = *TICKS.get(tick).ok_or_else(out_of_range)?;
        let source: Option<Vec<i64>> =
            source.map(|stamps| stamps.iter().map(|stamp| (stamp.time - start) / unit).collect());
        let source = source.as_deref();
        let timing = ScaledTiming::new(&hint, self.timing.known, tick);

        let end = (group.period.length - 1) / unit;
        let first = self.code_first_time(&timing, group.rows, end, source.map(|times| times[0]))?;
        let mut times = vec![first];
        if group.rows > 1 {
            let last = self.code_last_time(
                &timing,
                group.rows,
                first,
                end,
                source.map(|times| times[times.len() - 1]),
            )?;
            self.code_inner_times(&timing, &rows, last, &mut times, source)?;
            times.push(last);
        }
        let spacing = (times[times.len() - 1] - first) / i64::from(group.rows.max(2) - 1);
        let gap_bits = |left: i64, right: i64| bits(left.abs_diff(right)) as u8;
        self.last_timing = TimingHint {
            device: group.device,
            rows: group.rows,
            rows_bits: gap_bits(group.rows.into(), hint.rows.into()).min(3),
            tick: tick as u8,
            offset: first as u64,
            offset_bits: gap_bits(first, timing.offset),
            spacing: spacing as u64,
            spacing_bits: gap_bits(spacing, timing.spacing),
        };
        Ok(rows.iter().zip(times).map(|(&row, time)| Stamp { row, time: start + time * unit }).collect())
    }

    /// Codes which rows have a timestamp beyond those that the items require, and returns all that do.
    fn code_stamped_rows(&mut self, group: &Group, source: Option<&[Stamp]>) -> Vec<u32> {
        let mut stamped = group.required_stamps();
        let required = stamped.iter().filter(|&&stamped| stamped).count();
        if self.coder.flag(Field::Unusual.context_free(5), source.map(|stamps| stamps.len() > required)) {
            for (row, stamped) in (0..).zip(&mut stamped).filter(|(_, stamped)| !**stamped) {
                let given = source.map(|stamps| stamps.binary_search_by_key(&row, |stamp| stamp.row).is_ok());
                *stamped = self.coder.flag(Field::Unusual.context_free(6), given);
            }
        }
        (0..group.rows).filter(|&row| stamped[row as usize]).collect()
    }

    /// Codes the first time, either as any tick up to `end` or as a difference from the usual offset.
    fn code_first_time(
        &mut self,
        timing: &ScaledTiming,
        rows: u32,
        end: i64,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        // With fewer rows than the period has room for, the first may be anywhere.
        let room = end.saturating_sub(timing.spacing.saturating_mul(i64::from(rows) - 1)).max(0);
        let slack = bits(room as u64).saturating_sub(timing.offset_bits);
        let missing = bits((room / timing.spacing.max(1)) as u64).min(4);
        let model = Field::FirstTime.model(
            0,
            [hash([timing.known, slack.min(4)]), missing, bits(rows).min(4)],
            [timing.known],
        );
        let beats = room.saturating_sub(timing.offset).div_euclid(timing.spacing.max(1));
        if let Some(first) =
            self.code_beats(Field::FirstTime, timing.offset.into(), timing.spacing, beats, source)?
        {
            ensure((0..=end.into()).contains(&first), "a time is outside its period")?;
            return Ok(first as i64);
        }
        let model = model.with_subject(self.subject);
        let anywhere = source.map(|first| bits(first.abs_diff(timing.offset)) + 2 >= bits(end as u64).max(3));
        let first = if self.coder.flag(model, anywhere) {
            let model = Field::FirstTime.model(1, [bits(rows).min(4)], [bits(rows)]);
            self.coder.bounded(model, end as u128 + 1, 3, source.map(|first| first as u128)) as i128
        } else {
            let contexts = [
                hash([timing.known, timing.offset_bits.min(6)]),
                hash([missing, (timing.offset == 0).into()]),
            ];
            let model = Field::FirstTime
                .model(2, contexts, [timing.known])
                .with_subject(hash([self.subject, timing.offset_bits]));
            let difference = source.map(|first| i128::from(first) - i128::from(timing.offset));
            i128::from(timing.offset) + self.coder.signed(model, timing.offset_bits, difference)
        };
        ensure((0..=end.into()).contains(&first), "a time is outside its period")?;
        Ok(first as i64)
    }

    /// Codes the last time, as a difference from what the usual spacing predicts or else as its distance
    /// from `end`, the period's last tick.
    fn code_last_time(
        &mut self,
        timing: &ScaledTiming,
        rows: u32,
        first: i64,
        end: i64,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let predicted = i128::from(first) + i128::from(timing.spacing) * i128::from(rows - 1);
        let mean_gap = (end - first) / i64::from(rows);
        let short = ((i128::from(end) - predicted).div_euclid(timing.spacing.max(1).into())).clamp(-2, 3);
        let context = hash([timing.known, bucket(short as i32, 3)]);
        let model = Field::LastTime.model(
            0,
            [context, hash([timing.spacing_bits.min(4), bits(rows).min(6)])],
            [context],
        );
        let by_spacing = source.map(|last| {
            let miss = (i128::from(last) - predicted).unsigned_abs();
            miss == 0 || 4 * miss < mean_gap.max(end - last) as u128
        });
        let room =
            (i128::from(end) - predicted).div_euclid(timing.spacing.max(1).into()).clamp(-1, end.into());
        // The last of the period's beats is the likeliest.
        let final_beat = predicted + room * i128::from(timing.spacing);
        let last = if let Some(last) =
            self.code_beats(Field::LastTime, final_beat, timing.spacing, room as i64, source)?
        {
            last
        } else if self.coder.flag(model.with_subject(self.subject), by_spacing) {
            let model = Field::LastTime
                .model(1, [hash([timing.known, timing.spacing_bits.min(6)])], [0])
                .with_subject(hash([self.subject, timing.spacing_bits]));
            predicted
                + self.coder.signed(
                    model,
                    timing.spacing_bits,
                    source.map(|last| i128::from(last) - predicted),
                )
        } else {
            let expected = bits(mean_gap as u64);
            let model = Field::LastTime.model(2, [expected.min(6), context, bits(rows).min(5)], [0]);
            i128::from(end)
                - self.coder.number(model, expected, source.map(|last| (end - last) as u128)) as i128
        };
        ensure((first.into()..=end.into()).contains(&last), "a time is outside its period")?;
        Ok(last as i64)
    }
}
