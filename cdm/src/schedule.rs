//! The cut schedule: when a stream's open slice ends and becomes a frame.
//!
//! A *slice* is a stretch of a stream's journal, and a *cut* ends it. Time is divided into periods, counted
//! from the Unix epoch. A timed cut is due one *grace* after each period's end, so that readings that are
//! still under way can arrive. That period's end is the cut's *watermark*. A slice that grows too large is
//! cut without waiting for the clock.
//!
//! A verbatim stream of critical priority is *prompt*. It is cut at the end of each second in which a message
//! arrived, with no grace, so that no payload waits longer and a burst still makes only one frame a second.
//!
//! The gateway and the browser's playground both take these decisions from here.

use crate::policy::{Policy, Priority};
use crate::time::{self, MILLISECOND, SECOND, Time};

/// No slice grows much past this many journal bytes, which bounds the work of replaying one.
pub const MAX_SLICE_BYTES: u64 = 64 << 20;
/// The time between the cuts of a prompt stream, unless its period is shorter.
const PROMPT_INTERVAL_NANOS: i64 = SECOND;

/// The times at which a policy's cuts are due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    period_nanos: i64,
    grace_nanos: i64,
    is_prompt: bool,
}

/// What has gone into a stream since its last cut.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenSlice {
    /// The module has been given at least one message.
    pub has_messages: bool,
    /// The time of the earliest reading that waits for a frame, which an earlier cut may have held back.
    pub earliest: Option<Time>,
    /// Whether the slice has reached [`max_slice_bytes`].
    pub is_too_large: bool,
}

/// What to do at a cut mark, which is the journal record that asks for a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkAction {
    /// Leave the slice open, because the frame would be empty.
    Skip,
    /// Cut. The relay may hold back the readings of a period that is still open, or put the cut off.
    PeriodicCut,
    /// Cut, and have the relay send every reading that it holds.
    Flush,
}

impl Schedule {
    /// Returns the schedule that follows from the policy's period and grace, or a prompt one if the stream is
    /// verbatim and critical.
    pub fn new(policy: &Policy) -> Self {
        if !policy.is_verbatim() || policy.priority != Priority::Critical {
            return Self::by_period(policy);
        }
        // A payload is timed at its arrival, so none can be late and no grace is needed.
        Self {
            period_nanos: policy.period.nanos().min(PROMPT_INTERVAL_NANOS),
            grace_nanos: 0,
            is_prompt: true,
        }
    }

    /// Returns the schedule of the policy's period and grace, even if the stream is prompt.
    pub fn by_period(policy: &Policy) -> Self {
        Self { period_nanos: policy.period.nanos(), grace_nanos: policy.grace().nanos(), is_prompt: false }
    }

    /// Returns whether messages are cut within a second of their arrival, whatever the policy's period.
    pub fn is_prompt(self) -> bool {
        self.is_prompt
    }

    /// Returns the end of the latest period whose grace has run out at `now`.
    pub fn watermark_at(self, now: Time) -> Time {
        time::floor(now.saturating_sub(self.grace_nanos), self.period_nanos)
    }

    /// Returns the watermark of the timed cut that follows the cut at `watermark`.
    pub fn next_watermark(self, watermark: Time) -> Time {
        watermark.saturating_add(self.period_nanos)
    }

    /// Returns the first instant after `now` at which [`Schedule::watermark_at`] changes.
    pub fn next_cut_after(self, now: Time) -> Time {
        self.end_of_grace(self.next_watermark(self.watermark_at(now)))
    }

    /// Returns the instant that is one grace after `time`.
    pub fn end_of_grace(self, time: Time) -> Time {
        time.saturating_add(self.grace_nanos)
    }

    /// Decides what a cut mark does to the open slice. `periodic` is true for the mark of a timed cut,
    /// and false for one that was asked for, as before a change of policy.
    pub fn action_at_mark(self, slice: OpenSlice, watermark: Time, periodic: bool) -> MarkAction {
        if slice.is_too_large {
            return MarkAction::Flush;
        }
        if !slice.is_waiting() {
            return MarkAction::Skip;
        }
        if !periodic {
            return MarkAction::Flush;
        }
        let open_period = watermark..self.next_watermark(watermark);
        let all_held_back = slice.earliest.is_some_and(|time| open_period.contains(&time));
        if all_held_back { MarkAction::Skip } else { MarkAction::PeriodicCut }
    }
}

impl OpenSlice {
    /// Returns whether any message or reading waits for a frame.
    pub fn is_waiting(self) -> bool {
        self.has_messages || self.earliest.is_some()
    }
}

/// Returns the size, in journal bytes, at which a slice is cut without waiting for the clock.
///
/// Only a cut frees room in the journal. A stream that is `lagging` behind its input frees it in smaller
/// steps, so that the journal does not fill to the point where messages are shed.
pub fn max_slice_bytes(journal_capacity: u64, lagging: bool) -> u64 {
    let slices_per_journal = if lagging { 16 } else { 4 };
    (journal_capacity / slices_per_journal).min(MAX_SLICE_BYTES)
}

/// Returns the watermark of a run's last cut, given the arrival of the run's last message.
pub fn closing_watermark(last_arrival: Time) -> Time {
    time::floor(last_arrival, MILLISECOND)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, MINUTE};

    const SCHEDULE: Schedule = Schedule { period_nanos: MINUTE, grace_nanos: 10 * SECOND, is_prompt: false };

    #[test]
    fn only_a_critical_verbatim_stream_is_cut_at_the_end_of_the_second() {
        let next_cut = |settings: &str| {
            let text = format!("name = 's'\ntopic = 's'\nperiod = '1h'\ngrace = '2s'\n{settings}");
            Schedule::new(&Policy::from_toml(&text).unwrap()).next_cut_after(MINUTE + 300 * MILLISECOND)
        };
        assert_eq!(next_cut("format = 'verbatim'\npriority = 'critical'"), MINUTE + SECOND);
        assert_eq!(next_cut("format = 'verbatim'"), HOUR + 2 * SECOND);
        assert_eq!(next_cut("priority = 'critical'"), HOUR + 2 * SECOND);
    }

    #[test]
    fn a_period_closes_when_its_grace_has_run_out() {
        assert_eq!(SCHEDULE.watermark_at(70 * SECOND - 1), 0);
        assert_eq!(SCHEDULE.watermark_at(70 * SECOND), MINUTE);
        assert_eq!(SCHEDULE.watermark_at(0), -MINUTE);
    }

    #[test]
    fn the_next_cut_is_the_first_instant_with_a_later_watermark() {
        for now in [-MINUTE, -1, 0, 10 * SECOND - 1, 10 * SECOND, 69 * SECOND] {
            let due = SCHEDULE.next_cut_after(now);
            assert!(due > now);
            assert_eq!(SCHEDULE.watermark_at(due - 1), SCHEDULE.watermark_at(now));
            assert_eq!(SCHEDULE.watermark_at(due), SCHEDULE.watermark_at(now) + MINUTE);
        }
        assert_eq!(SCHEDULE.next_cut_after(Time::MAX), Time::MAX);
    }

    #[test]
    fn a_timed_mark_is_skipped_if_its_frame_would_be_empty() {
        let action = |has_messages, earliest| {
            SCHEDULE.action_at_mark(OpenSlice { has_messages, earliest, is_too_large: false }, MINUTE, true)
        };
        assert_eq!(action(false, None), MarkAction::Skip);
        assert_eq!(action(true, Some(MINUTE)), MarkAction::Skip);
        assert_eq!(action(true, None), MarkAction::PeriodicCut);
        assert_eq!(action(false, Some(MINUTE - 1)), MarkAction::PeriodicCut);
        assert_eq!(action(true, Some(2 * MINUTE)), MarkAction::PeriodicCut);
    }

    #[test]
    fn a_requested_cut_and_a_large_slice_hold_nothing_back() {
        let held = OpenSlice { has_messages: true, earliest: Some(MINUTE), is_too_large: false };
        let large = OpenSlice { is_too_large: true, ..held };
        assert_eq!(SCHEDULE.action_at_mark(held, MINUTE, false), MarkAction::Flush);
        assert_eq!(SCHEDULE.action_at_mark(large, MINUTE, true), MarkAction::Flush);
        assert_eq!(SCHEDULE.action_at_mark(OpenSlice::default(), MINUTE, false), MarkAction::Skip);
    }

    #[test]
    fn a_slice_takes_a_share_of_the_journal_up_to_a_limit() {
        assert_eq!(max_slice_bytes(1_600, false), 400);
        assert_eq!(max_slice_bytes(1_600, true), 100);
        assert_eq!(max_slice_bytes(u64::MAX, true), MAX_SLICE_BYTES);
    }
}
