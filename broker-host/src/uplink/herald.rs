//! Sending alarms: at once, in order, and again until central has heard them.

use anyhow::Result;
use weir_cdm::control::Status;

use super::{Elapsed, patience};
use crate::spool::Spool;

const MOST_AT_ONCE: usize = 50;

#[derive(Default)]
pub struct Herald {
    /// The spool's count of changes when it was last looked at.
    seen: Option<u64>,
    /// The newest alarm sent, how often, and when to send again.
    sent: Option<(u64, u32, Elapsed)>,
}

impl Herald {
    /// Each message repeats all that is unheard, so that a clearing never overtakes its raising.
    pub fn poll(&mut self, spool: &Spool, now: Elapsed) -> Result<Option<Status>> {
        let changes = spool.changes();
        let overdue = self.sent.is_some_and(|(_, _, again)| now >= again);
        if self.seen == Some(changes) && !overdue {
            return Ok(None);
        }
        let alarms = spool.alarms(MOST_AT_ONCE)?;
        self.seen = Some(changes);
        let Some(&(newest, ..)) = alarms.last() else {
            self.sent = None;
            return Ok(None);
        };
        let attempts = match self.sent {
            Some((sent, _, _)) if sent >= newest && !overdue => return Ok(None),
            Some((_, attempts, _)) => attempts + u32::from(overdue),
            None => 0,
        };
        self.sent = Some((newest, attempts, now + patience(attempts)));
        Ok(Some(Status::Alarms(alarms)))
    }

    pub fn is_waiting(&self) -> bool {
        self.sent.is_some()
    }
}
