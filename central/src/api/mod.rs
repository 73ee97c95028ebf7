//! The JSON bodies of the HTTP API, shared by central and the `weir` command. Times are RFC 3339.
//!
//! None of these types is stored. Those that show a stored record convert from it in `convert`,
//! so that the API and the store's format can change apart.
//!
//! The OpenAPI document and the web apps' types are generated from these types, with the doc comments as
//! descriptions. Run `make api` after changing either.

mod alarms;
mod convert;
mod deletion;
mod sinks;
mod sites;
mod steering;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::control::link::Condition;
use weir_cdm::control::site::Refusal;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Span;
use weir_query::source::Missing;
use weir_query::{Answer, Report};

pub use crate::model::continuous::Window;
pub use crate::model::{AlarmKind, AlarmRule, AssignmentKind, GatewayState, WebhookFormat};
pub use alarms::{
    AcknowledgeRequest, Acknowledgement, AlarmEvent, AlarmRuleStatus, Alarms, MuteRequest, MuteStatus,
    WebhookRequest, WebhookStatus,
};
pub use deletion::{DeletedSource, DeletionReport, DeletionRequest, KeptReadings};
pub use sinks::SinkStatus;
pub use sites::{
    AssignmentRequest, AssignmentStatus, AuditEntry, AuditQuery, CommandRequest, HealthStatus,
    InvitationRequest, IssuedInvitation, Payload, ProfileChange, RequestState, RequestStatus, UntakenTopic,
};
pub use steering::{BudgetKind, BudgetRequest, BudgetStatus, Conflict, Controller, Decision, SteeringStatus};

/// The header in which a client may name its user for the audit log, with percent-encoding.
pub const USER_HEADER: &str = "weir-user";

/// The status of every gateway that central knows, and of every sink.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    pub gateways: Vec<GatewayStatus>,
    /// Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sinks: Vec<SinkStatus>,
}

/// One gateway, as of its last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Gateway")]
pub struct GatewayStatus {
    pub id: String,
    /// The display name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Display names, by the value of a device's dimension.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_names: BTreeMap<String, String>,
    pub state: GatewayState,
    #[schemars(extend("format" = "date-time"))]
    pub last_contact: Option<String>,
    /// The version of Weir that the gateway runs.
    pub software: Option<String>,
    /// Metered bytes from the gateway's start to its last report.
    pub link_bytes: u64,
    /// The version of the last deployment of a relay module that the gateway has run or refused.
    pub deployment: u64,
    /// The version of the last deployment that was ordered.
    pub wanted_deployment: u64,
    /// Why the gateway does not run the deployed module.
    pub module_error: Option<String>,
    /// The name of the precompiled code that a small gateway loads. It is left out for one that compiles WebAssembly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// The decoders that it has, or has been ordered to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decoders: Vec<DecoderStatus>,
    /// What its operator should know, such as a duplicate id. Later releases may add kinds.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The version of the controller's orders that is in force.
    pub steering_version: u64,
    /// The version of the controller's latest orders.
    pub wanted_steering_version: u64,
    /// The version of the streams and alarms from central that is in force.
    #[serde(default)]
    pub setup_version: u64,
    /// The version of the latest ones.
    #[serde(default)]
    pub wanted_setup_version: u64,
    /// The streams and alarms from central that the gateway does not run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// The filters under which its config file lets central add streams.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remote_streams: Vec<String>,
    /// The filters under which its config file lets central publish to devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remote_commands: Vec<String>,
    /// Left out for a gateway of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthStatus>,
    /// The gateway keeps to all of these budgets at once.
    pub budgets: Vec<BudgetStatus>,
    pub streams: Vec<StreamStatus>,
}

/// One stream at one gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Stream")]
pub struct StreamStatus {
    pub name: String,
    /// Whether the gateway has the stream in its config file, or still has frames of it.
    pub active: bool,
    pub policy_version: u64,
    pub wanted_policy_version: u64,
    /// Why the gateway refused the wanted policy.
    pub policy_error: Option<String>,
    /// The SHA-256 of the module that runs, or null for the built-in one.
    pub module: Option<String>,
    /// The frames that waited at the gateway at its last report.
    pub backlog_frames: u64,
    pub backlog_bytes: u64,
    /// The frames that central has stored.
    pub frames: u64,
    pub frame_bytes: u64,
    /// What a carrier would bill for its frames, with acknowledgements, TLS and TCP/IP.
    pub billed_bytes: u64,
    /// The size of the devices' messages as MQTT packets, from their mean size.
    pub raw_bytes: u64,
    /// What a carrier would bill for its messages, each sent on its own at QoS 1 over TLS.
    /// Compare this with `billed_bytes`.
    #[serde(default)]
    pub raw_billed_bytes: u64,
    /// Whether a user has forbidden the controller to change the stream's period and tolerances.
    pub pinned: bool,
    pub steering: Option<SteeringStatus>,
    /// The gateway is under load, and has fallen behind its journal.
    pub lagging: bool,
    /// The number of the devices' messages, by what became of them.
    pub ledger: BTreeMap<String, u64>,
    /// The times for which readings are outstanding or lost.
    pub missing: Vec<Missing>,
    /// The latest rejections and warnings.
    pub notices: Vec<Notice>,
}

/// A gateway's warning about a device's message, or its reason for rejecting one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    pub topic: String,
    pub cause: String,
    /// The start of a rejected payload.
    pub sample: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryRequest {
    pub sql: String,
    #[serde(default)]
    pub format: Format,
    /// Fetch raw readings from the gateways until no interval is wider than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

impl GatewayStatus {
    /// Returns whether the relay or any decoder that was last chosen is not running.
    pub fn has_module_error(&self) -> bool {
        self.module_error.is_some() || self.decoders.iter().any(|decoder| decoder.error.is_some())
    }
}

/// One of a gateway's decoders, the modules that read payloads for its relay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Decoder")]
pub struct DecoderStatus {
    /// The name by which policies refer to it.
    pub name: String,
    /// The SHA-256 of the newest module that has passed its trial, or null if there is none.
    pub module: Option<String>,
    /// The version of its last deployment that the gateway has run or refused.
    pub deployment: u64,
    /// The version of its last deployment that was ordered.
    pub wanted_deployment: u64,
    /// Why the module last chosen is not running on every stream that names it.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeployRequest {
    /// The SHA-256 of an uploaded module, in hexadecimal.
    pub module: String,
    /// The module's Ed25519 signature, in hexadecimal.
    pub signature: String,
}

/// The answer to the upload of a module.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Uploaded {
    /// The module's SHA-256, in hexadecimal.
    pub module: String,
    /// What each gateway has to be sent.
    pub transfer_bytes: u64,
}

/// The answer to an order. The gateway has carried it out when it reports this version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    pub version: u64,
    /// For a deployment: the module's SHA-256, which is left out for the built-in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

/// The body of every error response.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
}

/// The response to a query.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Answer")]
pub struct Answered<'a> {
    #[serde(flatten)]
    pub report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drill_down: Option<DrillDown>,
}

/// The outcome of fetching raw readings to bring an answer `within` a width.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DrillDown {
    /// Whether no interval is wider than was asked for.
    pub met: bool,
    /// How many slices of their journals the gateways sent again.
    pub slices: u64,
    /// The size of the requests and of the frames that answered them.
    pub bytes: u64,
    /// Why the answer is not narrower.
    pub notes: Vec<String>,
}

impl DrillDown {
    /// Adds a note, unless it is there already.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Judges the final answer. If it is still too wide, at least one note says why.
    pub fn conclude(&mut self, answer: &Answer, within: Decimal) {
        self.met = answer.is_within(within);
        if self.met {
            self.notes.clear();
        } else if self.notes.is_empty() {
            self.note("raw readings would not narrow it: digits beyond a measure's resolution, and what retention has merged, are gone".into());
        }
    }
}

/// A query that central answers for one window of time after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContinuousQuery {
    pub sql: String,
    /// The length of each window, or `auto`.
    #[serde(default)]
    #[schemars(with = "String", extend("examples" = ["5m", "auto"]))]
    pub window: Window,
    /// For an automatic window: the limit on its answers' average distance from the whole history's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_distance: Option<Decimal>,
    /// How far apart windows end, if they are to overlap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slide: Option<Span>,
    /// How long after its end a window is answered even if it is not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    /// The width that intervals should stay within.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<Decimal>,
    /// Whether gateways watch its condition and report each crossing at once. An alarm has no windows,
    /// and its results are alarms.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alarm: bool,
    /// Whether only the latest window is answered, so that old readings cause no results.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub latest: bool,
    /// Where results with rows go besides `results/<name>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The name of a webhook to call for the results that have rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<String>,
}

/// What an automatic window was last set to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sizing {
    pub window: Span,
    /// The average distance from the whole history's answer, in the worst group and column.
    pub distance: Option<f64>,
    /// Whether that is less than the query's `max_distance`. If not, the window is as long as it may be.
    pub met: bool,
    /// The most rows that such a window held of late.
    pub window_rows: u64,
    pub history_rows: u64,
    /// The share of the history's rows that the query can do without.
    pub memory_saved: f64,
}

/// A registered continuous query.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContinuousStatus {
    pub name: String,
    pub definition: ContinuousQuery,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
    /// Why its last window could not be answered.
    pub error: Option<String>,
}

/// A continuous query's answer for one window, as sent to followers, topics and webhooks.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Result")]
pub struct PublishedResult<'a> {
    /// The query's name.
    pub query: &'a str,
    /// Rises with every result of any query.
    pub id: i64,
    #[schemars(extend("format" = "date-time"))]
    pub from: String,
    #[schemars(extend("format" = "date-time"))]
    pub to: String,
    /// Zero at first, and one more each time that this window's answer changes.
    pub revision: u32,
    /// Whether the intervals are as narrow as the query wants them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precise: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
    #[serde(flatten)]
    pub report: &'a Report,
}

/// A query whose answer anyone may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Page {
    pub title: String,
    #[serde(default)]
    pub description: String,
    pub sql: String,
    /// Draw the answer above its table.
    #[serde(default)]
    pub chart: bool,
}

/// The content of a static table, which queries can join to streams.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableRequest {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// The answer to the import of a static table.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImportedTable {
    /// How many rows the table has.
    pub rows: usize,
}
