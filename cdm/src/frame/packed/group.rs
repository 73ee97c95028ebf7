//! Codes the outline of a packed frame's groups. A group is one device's rows in one period.
//!
//! For each group come its device, its period and its number of rows, then the id and the block of each
//! series, and last its timestamps.
//!
//! A *row* is the device's readings at one time, and a *block* holds those of one *series*, or measure of that
//! device. A device's timing *hint* gives its usual number of rows, and the frame's *watermark* is the time up
//! to which it accounts for readings. `source` is the value to write when encoding, and `None` when decoding.

use super::memory::Mode;
use super::numbers::{bits, bucket, checked_cast, out_of_range};
use super::predictor::{Channel, Field, hash};
use super::series_forecast::NeighbourMoves;
use super::state::{GroupCoder, Residuals, RowContext, TimingPrediction};
use crate::frame::check;
use crate::frame::error::{FrameError, ensure};
use crate::frame::jitter::Jitter;
use crate::frame::model::{Block, Group, Period, Presence};
use crate::time::MINUTE;

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the next group, or returns `None` after the last. An encoder ends the frame with
    /// `Some(None)`.
    pub fn code_next_group(
        &mut self,
        source: Option<Option<(&Group, Jitter)>>,
    ) -> Result<Option<(Group, Jitter)>, FrameError> {
        ensure(!self.coder.channel.is_overrun(), "it is cut short")?;
        let Some(device) = self.code_device(source.map(|group| group.map(|(group, _)| group.device)))? else {
            return Ok(None);
        };
        let (source, jitter) = source.flatten().unzip();
        let period = self.code_period(device, source.map(|group| group.period))?;
        self.previous = Some((device, period));
        let usual = *self.view.timing_hint(device).unwrap_or(&self.last_timing);
        self.timing = self.predict_timing(device, period);
        self.subject = self.subject_of(device, 0);
        let rows = self.code_row_count(device, source.map(|group| group.rows))?;
        self.residuals = Residuals::default();
        self.neighbours = NeighbourMoves::default();
        self.row_contexts.clear();
        self.row_contexts.resize(rows as usize, RowContext::default());
        let mut group = Group { device, period, rows, clock: Vec::new(), blocks: Vec::new() };
        self.code_series(&mut group, source.map(|group| &group.blocks[..]))?;
        self.subject = self.subject_of(device, 0);
        group.clock = self.code_timestamps(&group, source.map(|group| &group.clock[..]))?;
        let jitter = match self.coder.memory.mode {
            Mode::Version1 => Jitter::UNKNOWN,
            Mode::Timed | Mode::Chained => self.code_jitter(&group, jitter)?,
        };
        self.remember_timing(&group, &usual, jitter);
        Ok(Some((group, jitter)))
    }

    /// Returns the rows still to come if each message was one row.
    fn rows_left(&self) -> u64 {
        self.messages.saturating_sub(self.rows.used())
    }

    /// Codes the next group's device: the same again, none (the frame ends), or how many ids are skipped.
    fn code_device(&mut self, source: Option<Option<u32>>) -> Result<Option<u32>, FrameError> {
        let next = self.previous.map_or(0, |(device, _)| device + 1);
        let left = self.view.devices - next;
        let rows_left = bits(self.rows_left());
        if let Some((device, period)) = self.previous {
            let behind = u32::from(period.start + period.length < self.watermark);
            let model = Field::Device.model(0, [hash([behind, rows_left.min(1)])], [behind]);
            if self.coder.flag(model, source.map(|next| next == Some(device))) {
                return Ok(Some(device));
            }
        }
        let model = Field::Device.model(1, [hash([rows_left.min(4), next.min(1)]), bits(left).min(5)], [0]);
        if left == 0 || self.coder.flag(model, source.map(|device| device.is_none())) {
            return Ok(None);
        }
        // A flag for each device takes too long if few of them are in each frame.
        if self
            .coder
            .memory
            .last
            .is_some_and(|last| last.number > 0 && self.view.devices / 16 <= last.groups.saturating_add(4))
        {
            return Ok(Some(self.code_device_by_presence(next, source.flatten())));
        }
        let skipped = source.flatten().map(|device| u128::from(device - next));
        let model = Field::Device.model(2, [bits(left).min(5), self.rows_per_usual(next)], [0]);
        let skipped = if left == 1 { 0 } else { self.coder.number(model, 0, skipped) };
        if skipped < left.into() { Ok(Some(next + skipped as u32)) } else { Err(out_of_range()) }
    }

    /// Returns the rows left as a share of what the devices from `next` on usually send, in quarters up
    /// to 6.
    pub fn rows_per_usual(&self, next: u32) -> u32 {
        let usual = self.view.timing_hint(next).map_or(self.last_timing.rows, |hint| hint.rows);
        let expected = u64::from(usual) * u64::from(self.view.devices - next);
        (self.rows_left().saturating_mul(4) / expected.max(1)).min(6) as u32
    }

    /// Codes a period's length and its index since the epoch. The index is predicted from the device's
    /// last group, or else from the watermark.
    fn code_period(&mut self, device: u32, source: Option<Period>) -> Result<Period, FrameError> {
        let usual = self.view.period_hint().map_or(MINUTE, |timing| timing.period);
        let usual = self.previous.map_or(usual, |(_, period)| period.length);
        let is_usual =
            self.coder.flag(Field::Period.context_free(0), source.map(|period| period.length == usual));
        let length =
            if is_usual { usual } else { self.coder.duration(source.map(|period| period.length))? };
        let index = source.map(|period| period.start / length);
        let index = match self.previous.filter(|previous| previous.0 == device) {
            Some((_, period)) => self.coder.delta(
                Field::Period.context_free(1),
                (period.start / length).saturating_add(1),
                index,
            )?,
            None => {
                let newest = self.watermark.div_euclid(length);
                let model = Field::Period.model(2, [self.previous.is_some().into()], [0]);
                let index = self.coder.delta(model, newest.saturating_sub(self.lead), index)?;
                self.lead = newest.saturating_sub(index);
                index
            }
        };
        let period = Period { start: index.checked_mul(length).ok_or_else(out_of_range)?, length };
        check::period(period)?;
        Ok(period)
    }

    /// Codes a group's number of rows: either all that are left, or a difference from the usual number.
    fn code_row_count(&mut self, device: u32, source: Option<u32>) -> Result<u32, FrameError> {
        let TimingPrediction { hint, known, .. } = self.timing;
        let left = self.rows_left();
        let later = self.view.devices - device - 1;
        let surplus = bucket(bits(left) as i32 - bits(hint.rows) as i32, 3);
        let model = Field::Rows.model(
            0,
            [hash([later.min(3), surplus]), (left == u64::from(hint.rows)).into()],
            [later.min(1)],
        );
        let rows = if left > 0 && self.coder.flag(model, source.map(|rows| left == u64::from(rows))) {
            left.into()
        } else {
            // Rows that were held back make the last group's count differ a little from what is left.
            let guess = if later == 0 && hint.rows == 0 { left as i128 } else { hint.rows.into() };
            let contexts = [hash([known, hint.rows_bits.min(6).into()]), bits(hint.rows).min(8), surplus];
            let model = Field::Rows.model(1, contexts, [hint.rows_bits.into()]).with_subject(self.subject);
            guess
                + self.coder.signed(model, hint.rows_bits.into(), source.map(|rows| i128::from(rows) - guess))
        };
        ensure(rows > 0, "a group is empty")?;
        self.rows.take(checked_cast::<u128, _>(rows)?)
    }

    /// Codes the group's blocks, each after the number of the device's series that are skipped before it.
    fn code_series(&mut self, group: &mut Group, source: Option<&[Block]>) -> Result<(), FrameError> {
        let mut candidates = self.view.series_of(group.device);
        loop {
            ensure(!self.coder.channel.is_overrun(), "it is cut short")?;
            let next = source.map(|blocks| blocks.get(group.blocks.len()));
            // A series can have a further block only if its last block left some rows out.
            let partial = group.blocks.last().filter(|block| block.rows != Presence::All);
            let mut again = None;
            if let Some(&Block { series, .. }) = partial {
                let same = next.map(|next| next.is_some_and(|next| next.series == series));
                if self.coder.flag(Field::Series.context_free(0), same) {
                    again = Some(series);
                }
            }
            let series = match again {
                Some(series) => series,
                None if candidates.is_empty() => return Ok(()),
                None => {
                    let skipped = next.map(|next| match next {
                        Some(next) => candidates.partition_point(|&id| id < next.series) as u128,
                        None => candidates.len() as u128,
                    });
                    let first = group.blocks.is_empty();
                    let left = candidates.len();
                    let measure = self.view.catalogue.series_ids(candidates[0]).1;
                    let model =
                        Field::Series.model(1, [hash([first.into(), left.min(3) as u32])], [0, measure]);
                    let model = model.with_subject(hash([
                        self.subject_of(group.device, measure),
                        bits(group.rows).min(3),
                    ]));
                    let skipped = if first && left == 1 { 0 } else { self.coder.number(model, 0, skipped) };
                    if skipped >= left as u128 {
                        return Ok(());
                    }
                    let series = candidates[skipped as usize];
                    candidates = &candidates[skipped as usize + 1..];
                    series
                }
            };
            let block = self.code_block(series, group, next.flatten())?;
            group.blocks.push(block);
        }
    }
}
