//! Raises the alarms whose conditions have held for long enough without a further reading, and clears those whose
//! conditions ended within their hold times.
//!
//! A device that reports only changes says once that it has a fault. The module has no clock, so it hands such an alarm
//! to the worker, and takes it back if a reading ends the condition first.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{AlarmMessage, ScheduledAlarm};
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use crate::spool::Spool;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ScheduledAlarms {
    waiting: Vec<ScheduledAlarm>,
    /// Those that were raised here, and that the module still lists.
    raised: Vec<AlarmMessage>,
    #[serde(skip)]
    has_changed: bool,
}

fn key(stream: &str) -> String {
    format!("scheduled alarms/{stream}")
}

impl ScheduledAlarms {
    pub fn load(spool: &Spool, stream: &str) -> Result<Self> {
        Ok(spool.setting(&key(stream))?.unwrap_or_default())
    }

    /// Call it before each frame is committed. Later changes come again when the journal is replayed.
    pub fn save(&mut self, spool: &Spool, stream: &str) -> Result<()> {
        if self.has_changed {
            spool.set_setting(&key(stream), self)?;
            self.has_changed = false;
        }
        Ok(())
    }

    /// Takes the module's whole list.
    pub fn replace(&mut self, mut listed: Vec<ScheduledAlarm>) {
        self.has_changed |= !(listed.is_empty() && self.waiting.is_empty() && self.raised.is_empty());
        self.raised.retain(|raised| listed.iter().any(|alarm| alarm.message == *raised));
        listed.retain(|alarm| !self.was_raised(&alarm.message));
        self.waiting = listed;
    }

    /// Returns whether this alarm is on its way to central already.
    pub fn was_raised(&self, message: &AlarmMessage) -> bool {
        self.raised.contains(message)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.waiting.iter().map(|alarm| alarm.due).min()
    }

    /// Puts the alarms that are due into the spool, unless the policy no longer has them. Returns whether any was due.
    /// Call it only once the module has seen every message that had arrived by `now`.
    pub fn raise_due(&mut self, spool: &Spool, policy: &Policy, now: Time) -> Result<bool> {
        if self.next_deadline().is_none_or(|due| due > now) {
            return Ok(false);
        }
        let is_defined = |message: &AlarmMessage| {
            let mut definitions = policy.alarm_definitions().iter();
            definitions.any(|definition| definition.covers(&message.alarm))
        };
        let due = self.waiting.iter().filter(|alarm| alarm.due <= now).map(|alarm| alarm.message.clone());
        let due: Vec<_> = due.filter(is_defined).collect();
        spool.add_alarms(&policy.name, &due)?;
        self.waiting.retain(|alarm| alarm.due > now);
        self.raised.extend(due);
        self.has_changed = true;
        self.save(spool, &policy.name)?;
        Ok(true)
    }
}
