//! The status of sinks, which pass stored readings on to other systems.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One `[[sink]]` of central's config. Its counts run from when it was added, through restarts and changes of leader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Sink")]
pub struct SinkStatus {
    pub name: String,
    pub streams: Vec<String>,
    /// The URL without credentials or a query, or null for central's own broker.
    pub target: Option<String>,
    /// `json` or `influx`.
    pub format: String,
    /// `readings`, `changes`, `latest` or `totals`.
    pub send: String,
    /// About how many stored frames are yet to be sent.
    pub pending_frames: u64,
    /// The age of the oldest reading that is next to be sent from any gateway, or 0 if none waits.
    pub lag_seconds: u64,
    /// The gateways whose newer readings are held back until their backlog or their policy has arrived.
    pub waiting_for: Vec<String>,
    #[schemars(extend("format" = "date-time"))]
    pub last_sent: Option<String>,
    /// Why the last attempt failed, or null if it succeeded. The sink keeps trying.
    pub error: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub failing_since: Option<String>,
    /// The readings that the target has taken. The totals of one series and period count as one.
    pub sent_readings: u64,
    /// Readings that are not known to within their policy's tolerance, as a budget or a full spool has coarsened them.
    pub coarse_readings: u64,
    /// Readings that arrived after a newer one of their series had been sent.
    pub late_readings: u64,
    /// Readings that the target refused for good, or whose topic is not allowed.
    pub refused_readings: u64,
    /// Why readings were last refused.
    pub last_refusal: Option<String>,
    /// Devices' messages that retention had reduced before the sink came to them.
    pub expired_messages: u64,
    /// Devices' messages that had been deleted before the sink came to them.
    pub deleted_messages: u64,
    /// What may be a mistake in the config, such as a stream that no gateway has.
    pub warnings: Vec<String>,
}
