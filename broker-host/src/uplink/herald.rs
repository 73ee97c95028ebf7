//! Sending alarms: at once, in order, and again until central has heard them.

use anyhow::Result;
use weir_cdm::control::{self, Status};

use super::Elapsed;
use super::backoff::retry_timeout;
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
    /// It holds as many as fit in `max_bytes`, and one at least.
    pub fn poll(&mut self, spool: &Spool, now: Elapsed, max_bytes: usize) -> Result<Option<Status>> {
        let changes = spool.changes();
        let overdue = self.sent.is_some_and(|(_, _, again)| now >= again);
        if self.seen == Some(changes) && !overdue {
            return Ok(None);
        }
        let mut alarms = spool.alarms(MOST_AT_ONCE)?;
        while alarms.len() > 1 && control::encode(&Status::Alarms(alarms.clone())).len() > max_bytes {
            alarms.truncate(alarms.len() / 2);
        }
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
        self.sent = Some((newest, attempts, now + retry_timeout(attempts)));
        Ok(Some(Status::Alarms(alarms)))
    }

    pub fn is_waiting(&self) -> bool {
        self.sent.is_some()
    }
}
