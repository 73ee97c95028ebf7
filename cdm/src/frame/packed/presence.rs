//! Codes a block's presence: the rows of its group in which its series has a reading.
//!
//! A *group* is one device's rows in one period, and a *row* is its readings at one time. A *block* holds one
//! measure (a *series*) of the group, which need not be in every row. `source` is the value to write when
//! encoding, and `None` when decoding.

use super::numbers::{bits, checked_cast};
use super::predictor::{Channel, Field, hash};
use super::state::GroupCoder;
use crate::frame::error::{FrameError, ensure};
use crate::frame::model::{Group, Presence};

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the rows in which a series has a reading, and returns them with their number. They are all
    /// rows, the rows of the block before, or a count followed by the gap before each row.
    pub fn code_presence(
        &mut self,
        measure: u32,
        group: &Group,
        source: Option<&Presence>,
    ) -> Result<(Presence, u32), FrameError> {
        let before = group.blocks.last().filter(|block| block.rows != Presence::All);
        let alone = self.view.series_of(group.device).len() == 1;
        let model = Field::Presence.model(0, [hash([before.is_some().into(), alone.into()])], [0, measure]);
        let model = model.with_subject(self.subject).with_history(bits(group.rows).min(6));
        if group.rows == 1 || self.coder.flag(model, source.map(|rows| *rows == Presence::All)) {
            return Ok((Presence::All, self.readings.take(group.rows)?));
        }
        if let Some(before) = before
            && self
                .coder
                .flag(Field::Presence.model(1, [], [0, measure]), source.map(|rows| *rows == before.rows))
        {
            return Ok((before.rows.clone(), self.readings.take(before.total.count)?));
        }
        let source = source.and_then(|rows| if let Presence::Rows(rows) = rows { Some(rows) } else { None });
        let model = Field::Presence.model(2, [], [hash([measure, bits(group.rows)])]);
        let count =
            self.coder.bounded(model, (group.rows - 1).into(), 4, source.map(|rows| rows.len() as u128 - 1));
        let count = self.readings.take(count + 1)?;
        let mut rows = Vec::new();
        let mut next = 0;
        let mut last_gap = 0;
        for index in 0..count {
            let spare = group.rows - next - (count - index);
            let mean = bits(4 * spare / (count - index));
            // Where each message carries one field, a row that no series has yet is the likely one.
            let taken = u32::from(self.row_contexts[next as usize].taken);
            let model =
                Field::Presence.model(3, [mean.min(8), taken], [hash([last_gap, mean.min(4)]), taken]);
            let guess = if last_gap > 1 { last_gap.min(spare) } else { 0 };
            let gap = source.map(|rows| rows[index as usize] - next);
            last_gap = if spare == 0 {
                0
            } else if guess > 0
                && self.coder.flag(Field::Presence.context_free(4), gap.map(|gap| gap == guess))
            {
                guess
            } else {
                checked_cast(self.coder.number(model, mean.saturating_sub(3), gap.map(u128::from)))?
            };
            ensure(last_gap <= spare, "a block's rows do not match its count")?;
            rows.push(next + last_gap);
            self.row_contexts[(next + last_gap) as usize].taken = true;
            next += last_gap + 1;
        }
        Ok((Presence::Rows(rows), count))
    }
}
