//! Decides when *notices*, which say why messages were rejected, are worth a report, and how many go in it.
//!
//! A new kind of notice goes within a minute. A device that sends ever new nonsense must not spend the data plan, so
//! there is an allowance of such notices, and beyond it they go at the pace of repeated ones.

use std::time::Duration;

use super::Elapsed;
use crate::gateway::Gateway;

/// New notices alone cause a report at most this often.
const NEW_NOTICE_INTERVAL: Duration = Duration::from_secs(10);
/// Other notices alone cause a report at most this often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(3_600);
/// The allowance, which regains one notice in each [`REPEAT_INTERVAL`].
const MAX_ALLOWANCE: u32 = 120;
/// A central of the first release reads no more of a stream's notices in one report.
const FEW_NOTICES: usize = 3;
const MANY_NOTICES: usize = 20;
/// A notice may take about half of this, and must not make a report too large to arrive.
const MESSAGE_BYTES_PER_NOTICE: usize = 1_000;

#[derive(Default)]
pub(super) struct NoticePacer {
    last_sent: Option<Elapsed>,
    /// When the whole allowance will be there again.
    full_at: Elapsed,
    /// Whether central reads more than [`FEW_NOTICES`].
    pub central_takes_many: bool,
}

impl NoticePacer {
    fn allowance(&self, now: Elapsed) -> usize {
        let used = (self.full_at.max(now) - now).as_secs().div_ceil(REPEAT_INTERVAL.as_secs());
        u64::from(MAX_ALLOWANCE).saturating_sub(used) as usize
    }

    /// Returns whether notices call for a report now.
    pub fn is_due(&self, gateway: &Gateway, now: Elapsed) -> bool {
        let has_waited = |interval| self.last_sent.is_none_or(|sent| now >= sent + interval);
        let may_hurry =
            has_waited(NEW_NOTICE_INTERVAL) && self.allowance(now) > 0 && gateway.budget.room() > 0;
        // A stream that has ended may have no place in a report.
        gateway.streams().iter().filter(|stream| stream.is_live()).any(|stream| {
            (may_hurry && stream.notices.has_new())
                || (has_waited(REPEAT_INTERVAL) && !stream.notices.is_empty())
        })
    }

    /// Returns how many notices a report of at most `max_bytes` may have, of one stream and in all.
    pub fn limits(&self, now: Elapsed, max_bytes: usize) -> (usize, usize) {
        let in_all =
            self.allowance(now).min(max_bytes / MESSAGE_BYTES_PER_NOTICE).clamp(FEW_NOTICES, MANY_NOTICES);
        (if self.central_takes_many { in_all } else { FEW_NOTICES }, in_all)
    }

    pub fn handle_sent(&mut self, count: usize, now: Elapsed) {
        if count > 0 {
            self.last_sent = Some(now);
            let full_at = self.full_at.max(now) + REPEAT_INTERVAL * count as u32;
            self.full_at = full_at.min(now + REPEAT_INTERVAL * MAX_ALLOWANCE);
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        self.last_sent.into_iter().flat_map(|sent| [sent + NEW_NOTICE_INTERVAL, sent + REPEAT_INTERVAL])
    }
}
