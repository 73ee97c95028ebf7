//! Predicts from a device's past in a chain whether it is in a frame, and when its rows come.
//!
//! A *group* is one device's rows in one period. Its timing is predicted in the form of a timing *hint*. Each part
//! of that comes from the rule that has done best for the device: the catalogue's hint, or going on from the
//! device's last row. `source` is the value to write when encoding, and `None` when decoding.

use super::history::DeviceHistory;
use super::memory::MAX_REMEMBERED;
use super::numbers::{bits, bucket, checked_cast};
use super::predictor::{Channel, Field, hash};
use super::state::{GroupCoder, TimingPrediction};
use crate::frame::error::FrameError;
use crate::frame::hints::{TICKS, TimingHint};
use crate::frame::jitter::Jitter;
use crate::frame::model::{Group, Period};

/// What each rule predicts for a group. Times are in nanoseconds.
struct Rules {
    rows: [i64; 3],
    offsets: [i64; 3],
    spacings: [i64; 3],
}

impl Rules {
    fn new(history: &DeviceHistory, hint: &TimingHint, period: Period) -> Self {
        let nanos = |ticks: u64| (ticks as i64).saturating_mul(TICKS[usize::from(hint.tick)]);
        let usual = nanos(hint.spacing);
        // The first time in the period that is a whole number of gaps after the device's last row.
        let going_on = |gap: i64| {
            let since = i128::from(history.last) - i128::from(period.start);
            if gap > 0 { since.rem_euclid(gap.into()) as i64 % period.length } else { nanos(hint.offset) }
        };
        let offset = going_on(history.gap);
        let fitting = if history.gap > 0 { (period.length - 1 - offset) / history.gap + 1 } else { 1 };
        Self {
            rows: [hint.rows.into(), fitting, history.rows.into()],
            offsets: [going_on(usual), nanos(hint.offset), offset],
            spacings: [usual, history.spacing.max(0), history.gap.max(0)],
        }
    }
}

/// Returns the nearest number of ticks to a length of time that is not negative.
fn in_ticks(nanos: i64, tick: u8) -> i64 {
    let unit = TICKS[usize::from(tick)];
    (nanos.saturating_add(unit / 2) / unit).clamp(0, 1 << 61)
}

impl<C: Channel> GroupCoder<'_, C> {
    /// Returns the best prediction that there is for a group's timing.
    pub fn predict_timing(&self, device: u32, period: Period) -> TimingPrediction {
        let own = self.view.timing_hint(device);
        let hint = *own.unwrap_or(&self.last_timing);
        let Some(history) = self.coder.memory.devices.get(&device) else {
            return TimingPrediction { hint, known: own.is_some().into(), on_beat: false };
        };
        let tick = history.tick.min(TICKS.len() as u8 - 1);
        let rules = Rules::new(history, &hint, period);
        let (rows, rows_bits) = history.rows_rule.choose(rules.rows);
        let (offset, offset_bits) = history.offset_rule.choose(rules.offsets);
        let (spacing, spacing_bits) = history.spacing_rule.choose(rules.spacings);
        let on_beat = history.on_beat.count_ones() >= 5 && in_ticks(rules.spacings[0], tick) > 1;
        let (offset, spacing) =
            if on_beat { (rules.offsets[0], rules.spacings[0]) } else { (offset, spacing) };
        let predicted = TimingHint {
            device,
            rows: rows.try_into().unwrap_or(hint.rows),
            rows_bits: rows_bits.unwrap_or(hint.rows_bits),
            tick,
            offset: in_ticks(offset, tick) as u64,
            offset_bits: offset_bits.unwrap_or(hint.offset_bits),
            spacing: in_ticks(spacing, tick) as u64,
            spacing_bits: spacing_bits.unwrap_or(hint.spacing_bits),
        };
        let known = 2 + u32::from(offset_bits.is_some());
        TimingPrediction { hint: predicted, known, on_beat }
    }

    /// Records a finished group in its device's history. `usual` is the hint that its prediction started from.
    pub fn remember_timing(&mut self, group: &Group, usual: &TimingHint, jitter: Jitter) {
        let memory = &mut self.coder.memory;
        let Some(frame) = memory.last.as_mut() else { return };
        frame.groups = frame.groups.saturating_add(1);
        frame.detail = self.detail;
        let earlier = memory.devices.get(&group.device).copied();
        if earlier.is_none() && memory.devices.len() >= MAX_REMEMBERED {
            return;
        }
        let mut history = earlier.unwrap_or_default();
        let first = group.clock[0].time;
        let last = group.clock[group.clock.len() - 1].time;
        let rows = i64::from(group.rows);
        let tick = self.last_timing.tick;
        let mut gap = (last - first) / (rows - 1).max(1);
        if let Some(earlier) = earlier {
            let rules = Rules::new(&earlier, usual, group.period);
            let offset = first - group.period.start;
            history.rows_rule.learn(rules.rows, rows);
            history
                .offset_rule
                .learn(rules.offsets.map(|nanos| in_ticks(nanos, tick)), in_ticks(offset, tick));
            if rows > 1 {
                let spans = rules.spacings.map(|nanos| in_ticks(nanos, tick).saturating_mul(rows - 1));
                history.spacing_rule.learn(spans, in_ticks(last - first, tick));
            }
            let beat = rules.spacings[0];
            let on_beat = beat > 0 && (offset - rules.offsets[0]) % beat == 0;
            history.on_beat = (history.on_beat << 1) | u8::from(on_beat);
            if rows == 1 || first.abs_diff(earlier.last) / 2 < gap.unsigned_abs() {
                gap = last.saturating_sub(earlier.last).max(0) / rows;
            }
        }
        if rows > 1 {
            history.spacing = (last - first) / (rows - 1);
        }
        // One gap that is far from the usual one is taken for a silence, and a second for a new rate.
        let is_far = gap.abs_diff(history.gap) > history.gap.unsigned_abs() / 4;
        if !is_far {
            history.gap = history.gap.saturating_add((gap - history.gap) / 4);
        } else if history.missed_gap || history.gap <= 0 {
            history.gap = gap;
        }
        history.missed_gap = is_far;
        history.presence = (history.presence_before(frame.number) << 1) | 1;
        history.frame = frame.number;
        history.last = last;
        history.rows = group.rows;
        history.tick = tick;
        if jitter != Jitter::UNKNOWN {
            history.jitter = jitter.number();
        }
        memory.devices.insert(group.device, history);
    }

    /// Codes for one device after another, from `next` on, whether the next group is its own. There is one.
    pub fn code_device_by_presence(&mut self, next: u32, source: Option<u32>) -> u32 {
        let frame = self.coder.memory.last.map_or(0, |frame| frame.number);
        let last = self.view.devices - 1;
        let found = (next..last).find(|&device| {
            // `due` is the silence in halves of the usual gap, or 8 without such a gap, or 9 without a history.
            let (presence, due) = self.coder.memory.devices.get(&device).map_or((0, 9), |history| {
                let silence = self.watermark.saturating_sub(history.last).saturating_mul(2);
                let due = if history.gap > 0 { (silence / history.gap).clamp(0, 7) } else { 8 };
                (history.presence_before(frame), due as u32)
            });
            let contexts = [
                hash([(presence & 7).into(), (due == 9).into()]),
                presence.count_ones(),
                due,
                hash([self.rows_per_usual(device), (last - device).min(3)]),
            ];
            let model = Field::Device.model(3, contexts, [self.subject_of(device, 0)]);
            self.coder.flag(model, source.map(|source| source == device))
        });
        found.unwrap_or(last)
    }

    /// Codes whether a time is a whole number of `spacing` after `predicted`, and returns it if so. `room` is the
    /// number of spacings that are expected to be empty.
    pub fn code_beats(
        &mut self,
        field: Field,
        predicted: i128,
        spacing: i64,
        room: i64,
        source: Option<i64>,
    ) -> Result<Option<i128>, FrameError> {
        if !self.timing.on_beat || spacing <= 1 {
            return Ok(None);
        }
        let spacing = i128::from(spacing);
        let miss = source.map(|time| i128::from(time) - predicted);
        let model = field.model(5, [bucket(room, 1)], [self.subject]);
        if !self.coder.flag(model, miss.map(|miss| miss % spacing == 0)) {
            return Ok(None);
        }
        let room = room.clamp(-1, 12) as u32;
        let model = field.model(6, [room, hash([room, bits(self.row_contexts.len() as u64).min(4)])], [0]);
        let beats: i64 = checked_cast(self.coder.signed(model, 0, miss.map(|miss| miss / spacing)))?;
        Ok(Some(predicted.saturating_add(i128::from(beats) * spacing)))
    }
}

impl DeviceHistory {
    /// Returns one bit for each of the frames before frame number `frame`, set if the device was in it.
    fn presence_before(&self, frame: u32) -> u8 {
        match frame.wrapping_sub(self.frame) {
            0 => self.presence >> 1,
            since => self.presence.checked_shl(since - 1).unwrap_or(0),
        }
    }
}
