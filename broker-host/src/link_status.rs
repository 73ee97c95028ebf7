//! What the uplink publishes about its link, for the health check, the metrics and the budgets to read.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use weir_cdm::control::link::Condition;

use crate::lock;

/// The link's status. Only the uplink writes it. The gateway holds it, so that it outlasts an uplink that
/// a reload of the config replaces.
#[derive(Default)]
pub(crate) struct PublishedLink {
    latest: Mutex<LinkStatus>,
    /// The number of the last report since the gateway started.
    reports_sent: AtomicU32,
}

/// The link's status at one moment.
#[derive(Default)]
pub(crate) struct LinkStatus {
    pub conditions: Vec<Condition>,
    pub keep_alive_ceiling: Option<Duration>,
}

impl PublishedLink {
    /// Returns the link's problems that an operator should know of.
    pub fn conditions(&self) -> Vec<Condition> {
        lock(&self.latest).conditions.clone()
    }

    /// Returns the longest keep-alive that the broker is thought to accept, if it has refused a longer one.
    pub fn keep_alive_ceiling(&self) -> Option<Duration> {
        lock(&self.latest).keep_alive_ceiling
    }

    /// Replaces the status, and returns the one before.
    pub fn publish(&self, status: LinkStatus) -> LinkStatus {
        std::mem::replace(&mut *lock(&self.latest), status)
    }

    /// Returns 1, 2 and so on. Central ignores a report whose number is lower than one that it has seen.
    pub fn next_report_number(&self) -> u32 {
        self.reports_sent.fetch_add(1, Relaxed).wrapping_add(1)
    }
}
