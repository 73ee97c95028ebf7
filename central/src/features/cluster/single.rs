//! The only central on an SQLite store. It owns every gateway and always leads, so it needs no lease.
//!
//! It holds the *presence lock*, a file lock beside the store. Readers in other processes believe
//! that a gateway is online only while the lock is held, because otherwise nobody would hear it go.

use anyhow::Result;
use weir_cdm::time::Time;

use super::{BrokerState, FollowUp};
use crate::database::{PresenceLock, Store};
use crate::repository::gateways;

pub(super) struct SingleCentral {
    /// `None` while a resync is due, or if a reader was testing the lock at the last attempt.
    presence: Option<PresenceLock>,
}

impl SingleCentral {
    /// Sets every gateway offline, as no central was there to hear which of them have gone.
    pub fn start(store: &Store, now: Time) -> Result<Self> {
        store.write(|tx| gateways::set_all_offline(tx, now))?;
        Ok(Self { presence: None })
    }

    /// Tells readers at once not to trust gateways' states. Unlike a write, this works while the store fails.
    pub fn release_presence(&mut self) {
        self.presence = None;
    }

    /// Returns whether [`SingleCentral::maintain`] has anything to do.
    pub fn has_work(&self, broker: &BrokerState) -> bool {
        broker.needs_resync || self.presence.is_none()
    }

    /// Makes a resync if one is due, and then takes the presence lock.
    pub fn maintain(
        &mut self,
        store: &Store,
        broker: &mut BrokerState,
        follow_up: &mut FollowUp,
        now: Time,
    ) -> Result<()> {
        if broker.needs_resync {
            store.write(|tx| gateways::set_all_offline(tx, now))?;
            broker.needs_resync = false;
            broker.has_resynced = true;
            follow_up.states_changed = true;
            follow_up.request_reports = broker.is_connected;
        }
        if self.presence.is_none() {
            self.presence = store.lock_presence()?;
        }
        Ok(())
    }
}
