//! A packed frame's groups: which device and period, how many rows, and which series.

use std::collections::BTreeMap;

use super::block::Recent;
use super::items::RowNotes;
use super::numbers::{bits, class, fit, out_of_range};
use super::predictor::{Channel, Coder, Field, key};
use super::total::Surprise;
use crate::decimal::Decimal;
use crate::frame::catalogue::Edition;
use crate::frame::check;
use crate::frame::error::{FrameError, MAX_BLOCKS, MAX_READINGS, Quota, ensure};
use crate::frame::hints::Pace;
use crate::frame::model::{Block, Group, Header, Period, Presence};
use crate::policy::Detail;
use crate::time::{MINUTE, Time};

/// Codes the groups of one frame, and remembers what helps to predict the next.
pub(super) struct Groups<'a, C> {
    pub coder: Coder<C>,
    pub edition: Edition<'a>,
    pub coarseness: Option<Decimal>,
    watermark: Time,
    messages: u64,
    previous: Option<(u32, Period)>,
    /// How many periods before the watermark the last device's first group was.
    lead: i64,
    /// The last group's pace, for a device that has none of its own.
    pub last_pace: Pace,
    pub detail: Detail,
    /// That of the group's last block.
    pub surprise: Surprise,
    pub had_twelfths: Option<bool>,
    /// By measure.
    pub recent: BTreeMap<u32, Recent>,
    /// One for each row of the present group.
    pub notes: Vec<RowNotes>,
    rows: Quota,
    pub readings: Quota,
    pub blocks: Quota,
}

impl<'a, C: Channel> Groups<'a, C> {
    pub fn new(coder: Coder<C>, edition: Edition<'a>, header: &Header) -> Self {
        Self {
            coder,
            edition,
            coarseness: header.coarseness,
            watermark: header.watermark,
            messages: header.ledger.counted,
            previous: None,
            lead: 1,
            last_pace: Pace::default(),
            detail: Detail::Bounded,
            surprise: Surprise::default(),
            had_twelfths: None,
            recent: BTreeMap::new(),
            notes: Vec::new(),
            rows: Quota::new("rows", MAX_READINGS),
            readings: Quota::new("readings", MAX_READINGS),
            blocks: Quota::new("blocks", MAX_BLOCKS),
        }
    }

    /// The next group, or the end of them.
    pub fn next(&mut self, source: Option<Option<&Group>>) -> Result<Option<Group>, FrameError> {
        ensure(!self.coder.channel.is_overrun(), "it is cut short")?;
        let Some(device) = self.device(source.map(|group| group.map(|group| group.device)))? else {
            return Ok(None);
        };
        let source = source.flatten();
        let period = self.period(device, source.map(|group| group.period))?;
        self.previous = Some((device, period));
        let rows = self.row_count(device, source.map(|group| group.rows))?;
        self.surprise = Surprise::default();
        self.notes.clear();
        self.notes.resize(rows as usize, RowNotes::default());
        let mut group = Group { device, period, rows, clock: Vec::new(), blocks: Vec::new() };
        self.series(&mut group, source.map(|group| &group.blocks[..]))?;
        group.clock = self.clock(&group, source.map(|group| &group.clock[..]))?;
        Ok(Some(group))
    }

    /// The rows still to come if each message was one row.
    fn rows_left(&self) -> u64 {
        self.messages.saturating_sub(self.rows.used())
    }

    fn device(&mut self, source: Option<Option<u32>>) -> Result<Option<u32>, FrameError> {
        let next = self.previous.map_or(0, |(device, _)| device + 1);
        let (left, rows_left) = (self.edition.devices - next, bits(self.rows_left()));
        if let Some((device, period)) = self.previous {
            let behind = u32::from(period.start + period.length < self.watermark);
            let question = Field::Device.ask(0, [key([behind, rows_left.min(1)])], [behind]);
            if self.coder.flag(question, source.map(|next| next == Some(device))) {
                return Ok(Some(device));
            }
        }
        let question = Field::Device.ask(1, [key([rows_left.min(4), next.min(1)]), bits(left).min(5)], [0]);
        if left == 0 || self.coder.flag(question, source.map(|device| device.is_none())) {
            return Ok(None);
        }
        let skipped = source.flatten().map(|device| u128::from(device - next));
        let question = Field::Device.ask(2, [bits(left).min(5), self.crowding(next)], [0]);
        let skipped = if left == 1 { 0 } else { self.coder.number(question, 0, skipped) };
        if skipped < left.into() { Ok(Some(next + skipped as u32)) } else { Err(out_of_range()) }
    }

    /// How the rows left compare with what the devices from `next` on would usually send.
    fn crowding(&self, next: u32) -> u32 {
        let usual = self.edition.pace(next).map_or(self.last_pace.rows, |pace| pace.rows);
        let expected = u64::from(usual) * u64::from(self.edition.devices - next);
        (self.rows_left().saturating_mul(4) / expected.max(1)).min(6) as u32
    }

    fn period(&mut self, device: u32, source: Option<Period>) -> Result<Period, FrameError> {
        let usual = self.edition.timing().map_or(MINUTE, |timing| timing.period);
        let usual = self.previous.map_or(usual, |(_, period)| period.length);
        let length =
            match self.coder.flag(Field::Period.plain(0), source.map(|period| period.length == usual)) {
                true => usual,
                false => self.coder.duration(source.map(|period| period.length))?,
            };
        let index = source.map(|period| period.start / length);
        let index = match self.previous.filter(|previous| previous.0 == device) {
            Some((_, period)) => {
                self.coder.near(Field::Period.plain(1), (period.start / length).saturating_add(1), index)?
            }
            None => {
                let newest = self.watermark.div_euclid(length);
                let question = Field::Period.ask(2, [self.previous.is_some().into()], [0]);
                let index = self.coder.near(question, newest.saturating_sub(self.lead), index)?;
                self.lead = newest.saturating_sub(index);
                index
            }
        };
        let period = Period { start: index.checked_mul(length).ok_or_else(out_of_range)?, length };
        check::period(period).map(|()| period)
    }

    fn row_count(&mut self, device: u32, source: Option<u32>) -> Result<u32, FrameError> {
        let known = self.edition.pace(device);
        let pace = known.unwrap_or(&self.last_pace);
        let (left, later) = (self.rows_left(), self.edition.devices - device - 1);
        let surplus = class(bits(left) as i32 - bits(pace.rows) as i32, 3);
        let question = Field::Rows.ask(
            0,
            [key([later.min(3), surplus]), (left == pace.rows.into()).into()],
            [later.min(1)],
        );
        let rows = if left > 0 && self.coder.flag(question, source.map(|rows| left == rows.into())) {
            left.into()
        } else {
            // Rows that were held back make the last group's count differ a little from what is left.
            let guess = if later == 0 && pace.rows == 0 { left as i128 } else { pace.rows.into() };
            let contexts = [
                key([known.is_some().into(), pace.rows_bits.min(6).into()]),
                bits(pace.rows).min(8),
                surplus,
            ];
            let question = Field::Rows.ask(1, contexts, [pace.rows_bits.into()]);
            guess
                + self.coder.signed(
                    question,
                    pace.rows_bits.into(),
                    source.map(|rows| i128::from(rows) - guess),
                )
        };
        ensure(rows > 0, "a group is empty")?;
        self.rows.take(fit::<u128, _>(rows)?)
    }

    fn series(&mut self, group: &mut Group, source: Option<&[Block]>) -> Result<(), FrameError> {
        let mut candidates = self.edition.series_of(group.device);
        loop {
            ensure(!self.coder.channel.is_overrun(), "it is cut short")?;
            let next = source.map(|blocks| blocks.get(group.blocks.len()));
            let partial = group.blocks.last().filter(|block| block.rows != Presence::All);
            let again = partial.map(|block| block.series).filter(|&series| {
                let same = next.map(|next| next.is_some_and(|next| next.series == series));
                self.coder.flag(Field::Series.plain(0), same)
            });
            let series = match again {
                Some(series) => series,
                None if candidates.is_empty() => return Ok(()),
                None => {
                    let skipped = next.map(|next| match next {
                        Some(next) => candidates.partition_point(|&id| id < next.series) as u128,
                        None => candidates.len() as u128,
                    });
                    let (first, left) = (group.blocks.is_empty(), candidates.len());
                    let measure = self.edition.catalogue.series_ids(candidates[0]).1;
                    let question =
                        Field::Series.ask(1, [key([first.into(), left.min(3) as u32])], [0, measure]);
                    let skipped =
                        if first && left == 1 { 0 } else { self.coder.number(question, 0, skipped) };
                    if skipped >= left as u128 {
                        return Ok(());
                    }
                    let series = candidates[skipped as usize];
                    candidates = &candidates[skipped as usize + 1..];
                    series
                }
            };
            let block = self.block(series, group, next.flatten())?;
            group.blocks.push(block);
        }
    }

    /// The rows in which a series has a reading, and how many those are.
    pub fn presence(
        &mut self,
        measure: u32,
        group: &Group,
        source: Option<&Presence>,
    ) -> Result<(Presence, u32), FrameError> {
        let before = group.blocks.last().filter(|block| block.rows != Presence::All);
        let alone = self.edition.series_of(group.device).len() == 1;
        let question = Field::Presence.ask(0, [key([before.is_some().into(), alone.into()])], [0, measure]);
        if group.rows == 1 || self.coder.flag(question, source.map(|rows| *rows == Presence::All)) {
            return Ok((Presence::All, self.readings.take(group.rows)?));
        }
        if let Some(before) = before
            && self
                .coder
                .flag(Field::Presence.ask(1, [], [0, measure]), source.map(|rows| *rows == before.rows))
        {
            return Ok((before.rows.clone(), self.readings.take(before.total.count)?));
        }
        let source = source.and_then(|rows| if let Presence::Rows(rows) = rows { Some(rows) } else { None });
        let question = Field::Presence.ask(2, [], [key([measure, bits(group.rows)])]);
        let count =
            self.coder.below(question, (group.rows - 1).into(), 4, source.map(|rows| rows.len() as u128 - 1));
        let count = self.readings.take(count + 1)?;
        let (mut rows, mut next, mut last_gap) = (Vec::new(), 0, 0);
        for index in 0..count {
            let spare = group.rows - next - (count - index);
            let mean = bits(4 * spare / (count - index));
            // Where each message carries one field, a row that no series has yet is the likely one.
            let taken = u32::from(self.notes[next as usize].taken);
            let question =
                Field::Presence.ask(3, [mean.min(8), taken], [key([last_gap, mean.min(4)]), taken]);
            let guess = if last_gap > 1 { last_gap.min(spare) } else { 0 };
            let gap = source.map(|rows| rows[index as usize] - next);
            last_gap = match spare {
                0 => 0,
                _ if guess > 0 && self.coder.flag(Field::Presence.plain(4), gap.map(|gap| gap == guess)) => {
                    guess
                }
                _ => fit(self.coder.number(question, mean.saturating_sub(3), gap.map(u128::from)))?,
            };
            ensure(last_gap <= spare, "a block's rows do not match its count")?;
            rows.push(next + last_gap);
            self.notes[(next + last_gap) as usize].taken = true;
            next += last_gap + 1;
        }
        Ok((Presence::Rows(rows), count))
    }
}
