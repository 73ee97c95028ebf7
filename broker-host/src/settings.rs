//! The settings that a running gateway can be given anew. `config` reads them from `gateway.toml`.

use std::sync::Arc;
use std::time::Duration;

use weir_cdm::billing::Transport;
use weir_cdm::units::Budget;

use crate::host::Limits;
use crate::modules::TrustedKey;
use crate::policy_text::PolicyText;
use crate::shedding::LoadLimits;

/// All sizes are in bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Each stream's policy, which central may replace with its own.
    pub streams: Vec<Arc<PolicyText>>,
    /// The capacity of all journals, which the streams share equally.
    pub journal_size: u64,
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
    pub link_timers: LinkTimers,
    pub load_limits: LoadLimits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            streams: Vec::new(),
            journal_size: 512_000_000,
            spool_size: 256_000_000,
            max_payload: 256 << 10,
            max_frame: 120_000,
            module_limits: Limits::default(),
            trusted_keys: Vec::new(),
            budget: None,
            link_timers: LinkTimers::default(),
            load_limits: LoadLimits::default(),
        }
    }
}

/// How often the uplink pings and connects. A budget may make these longer than they are configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkTimers {
    /// MQTT's keep-alive: the silence after which the gateway sends a ping.
    pub keep_alive: Duration,
    /// The longest wait between two attempts to connect.
    pub max_backoff: Duration,
    /// If set, the gateway connects this often and hangs up in between. `None` stays connected.
    pub connect_every: Option<Duration>,
}

impl Default for LinkTimers {
    fn default() -> Self {
        Self {
            keep_alive: Transport::default().default_keep_alive(),
            max_backoff: Duration::from_secs(60),
            connect_every: None,
        }
    }
}
