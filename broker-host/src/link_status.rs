//! What the uplink publishes about its link, for the health check, the metrics and the budgets to read.
//!
//! The *uplink* is the gateway's connection to central, the server, and a *budget* limits its bytes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use weir_cdm::billing::Transport;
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
    /// `None` until the uplink has chosen one.
    pub transport: Option<Transport>,
    /// The highest frame version that central reads. `None` unless it has answered on this connection.
    pub central_frame_version: Option<u32>,
}

impl PublishedLink {
    /// Returns the link's problems that an operator should know of.
    pub fn conditions(&self) -> Vec<Condition> {
        lock(&self.latest).conditions.clone()
    }

    /// Returns the longest keep-alive that is thought to work over MQTT, if a longer one has failed.
    pub fn keep_alive_ceiling(&self) -> Option<Duration> {
        lock(&self.latest).keep_alive_ceiling
    }

    /// Returns the transport of the connection, or of the next attempt.
    pub fn transport(&self) -> Option<Transport> {
        lock(&self.latest).transport
    }

    /// Returns the highest frame version that central reads, if it is connected.
    pub fn central_frame_version(&self) -> Option<u32> {
        lock(&self.latest).central_frame_version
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
