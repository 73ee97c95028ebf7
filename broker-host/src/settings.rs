//! The settings that a running gateway can be given anew. `config` reads them from `gateway.toml`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use weir_cdm::billing::Transport;
use weir_cdm::control::site::Remote;
use weir_cdm::units::Budget;

use crate::host::Limits;
use crate::modules::TrustedKey;
use crate::policy_text::PolicyText;
use crate::shedding::LoadLimits;

pub(crate) const MAX_STREAMS: usize = 256;
/// The least journal that each stream needs.
const MIN_JOURNAL_BYTES: u64 = 1_000_000;

/// All sizes are in bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Each stream's policy, which central may replace with its own.
    pub streams: Vec<Arc<PolicyText>>,
    /// The capacity of all journals, which the streams share equally.
    pub journal_size: u64,
    /// What the machine has room for, if that is less and the config file sets no size. Each stream still gets the least
    /// that it needs.
    pub journal_room: Option<u64>,
    pub spool_size: u64,
    /// A message with a larger payload is counted as rejected.
    pub max_payload: usize,
    /// A larger frame is sent in pieces.
    pub max_frame: usize,
    pub module_limits: Limits,
    /// A module from central is run only if one of these keys has signed it.
    pub trusted_keys: Vec<TrustedKey>,
    /// The gateway's own limit on the uplink's bytes. A budget from central applies as well.
    pub budget: Option<Budget>,
    pub link_timers: ConfiguredTimers,
    /// The transport to try first. A gateway whose datagrams do not get through falls back to MQTT.
    pub transport: Transport,
    /// If set, frames wait and go together this often. Alarms and critical streams never wait.
    pub send_every: Option<Duration>,
    /// The highest frame version to send, 1 or 2. The uplink also keeps to what central reads.
    pub frame_version: u32,
    pub load_limits: LoadLimits,
    pub remote: Remote,
}

impl Settings {
    /// Returns the capacity of each journal, if there are this many streams.
    pub(crate) fn journal_capacity(&self, streams: usize) -> u64 {
        let streams = streams.max(1);
        let fitting = self.journal_room.map_or(u64::MAX, |room| room.max(self.min_journal_size(streams)));
        self.journal_size.min(fitting) / streams as u64
    }

    fn min_journal_size(&self, streams: usize) -> u64 {
        MIN_JOURNAL_BYTES.max(4 * self.max_payload as u64) * streams as u64
    }

    /// Fails unless the gateway can run this many streams.
    pub(crate) fn check_room_for(&self, streams: usize) -> Result<()> {
        ensure!(streams <= MAX_STREAMS, "a gateway may have {MAX_STREAMS} streams");
        let min_journal_size = self.min_journal_size(streams);
        ensure!(
            self.journal_size >= min_journal_size,
            "journal.max_size must be at least {min_journal_size} bytes for these streams and this max_payload"
        );
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            streams: Vec::new(),
            journal_size: 512_000_000,
            journal_room: None,
            spool_size: 256_000_000,
            max_payload: 256 << 10,
            max_frame: 120_000,
            module_limits: Limits::default(),
            trusted_keys: Vec::new(),
            budget: None,
            link_timers: ConfiguredTimers::default(),
            transport: Transport::default(),
            send_every: None,
            frame_version: 2,
            load_limits: LoadLimits::default(),
            remote: Remote::default(),
        }
    }
}

/// How often the uplink pings and connects, as the config file has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfiguredTimers {
    /// The silence after which the gateway sends a ping. `None` starts with the transport's default, which the
    /// uplink shortens if idle connections do not last that long.
    pub keep_alive: Option<Duration>,
    /// The longest wait between two attempts to connect.
    pub max_backoff: Duration,
    /// If set, the gateway connects this often and hangs up in between. `None` stays connected.
    pub connect_every: Option<Duration>,
}

impl Default for ConfiguredTimers {
    fn default() -> Self {
        Self { keep_alive: None, max_backoff: Duration::from_secs(60), connect_every: None }
    }
}

impl ConfiguredTimers {
    /// Returns the timers with the transport's default for a keep-alive that is not set.
    pub fn over(self, transport: Transport) -> LinkTimers {
        let Self { keep_alive, max_backoff, connect_every } = self;
        LinkTimers {
            keep_alive: keep_alive.unwrap_or(transport.default_keep_alive()),
            max_backoff,
            connect_every,
        }
    }
}

/// The [`ConfiguredTimers`] on one transport. A budget may make them longer than they are configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkTimers {
    pub keep_alive: Duration,
    pub max_backoff: Duration,
    pub connect_every: Option<Duration>,
}

impl Default for LinkTimers {
    fn default() -> Self {
        ConfiguredTimers::default().over(Transport::default())
    }
}
