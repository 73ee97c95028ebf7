//! Sends the spool's alarms at once, in order, and again until central has acknowledged them.
//!
//! The *spool* is the gateway's database, where alarms wait for central, the server.

use anyhow::Result;
use weir_cdm::control;
use weir_cdm::control::site::SiteMessage;

use super::Elapsed;
use super::backoff::retry_timeout;
use crate::spool::{PendingAlarm, Spool};

const MAX_ALARMS_PER_MESSAGE: usize = 50;

#[derive(Default)]
pub(super) struct AlarmSender {
    /// The spool's count of changes when its alarms were last read.
    spool_changes: Option<u64>,
    /// `None` once central has acknowledged every alarm.
    in_flight: Option<SentAlarms>,
}

#[derive(Clone, Copy)]
struct SentAlarms {
    newest_id: u64,
    /// The number of timeouts since the queue was last empty.
    timeouts: u32,
    retry_at: Elapsed,
}

impl AlarmSender {
    /// Returns a message if there is a new alarm, or if the last message has timed out.
    ///
    /// Each message starts with the oldest unacknowledged alarm, so that a clearing never overtakes its
    /// raising. It holds as many as fit in `max_bytes`, and at least one.
    pub fn poll(&mut self, spool: &Spool, now: Elapsed, max_bytes: usize) -> Result<Option<SiteMessage>> {
        let spool_changes = spool.changes();
        let has_timed_out = self.in_flight.is_some_and(|sent| now >= sent.retry_at);
        if self.spool_changes == Some(spool_changes) && !has_timed_out {
            return Ok(None);
        }
        let mut alarms: Vec<_> =
            spool.alarms(MAX_ALARMS_PER_MESSAGE)?.into_iter().map(PendingAlarm::into_wire).collect();
        while alarms.len() > 1 && control::encode(&SiteMessage::Alarms(alarms.clone())).len() > max_bytes {
            alarms.truncate(alarms.len() / 2);
        }
        self.spool_changes = Some(spool_changes);
        let Some(&(newest_id, ..)) = alarms.last() else {
            self.in_flight = None;
            return Ok(None);
        };
        let timeouts = match self.in_flight {
            None => 0,
            Some(sent) if has_timed_out => sent.timeouts + 1,
            Some(sent) if newest_id > sent.newest_id => sent.timeouts,
            Some(_) => return Ok(None),
        };
        self.in_flight = Some(SentAlarms { newest_id, timeouts, retry_at: now + retry_timeout(timeouts) });
        Ok(Some(SiteMessage::Alarms(alarms)))
    }

    /// Returns whether an alarm has been sent and not acknowledged.
    pub fn is_waiting(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Returns when the last message times out.
    pub fn deadline(&self) -> Option<Elapsed> {
        self.in_flight.map(|sent| sent.retry_at)
    }
}
