//! The JSON of the HTTP API. Times are RFC 3339.

mod steering;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cdm::control::link::Condition;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Span;
use weir_query::Answer;
use weir_query::source::Missing;

pub use steering::{
    AlarmEvent, Alarms, BudgetKind, BudgetRequest, BudgetStatus, Conflict, Controller, Decision,
    SteeringStatus,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    pub gateways: Vec<GatewayStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GatewayState {
    Online,
    Offline,
    /// It shut down with everything delivered.
    Stopped,
    Revoked,
    /// Its frames came from a file.
    Imported,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayStatus {
    pub id: String,
    pub state: GatewayState,
    pub last_contact: Option<String>,
    pub software: Option<String>,
    /// Metered bytes from the gateway's start to its last report.
    pub link_bytes: u64,
    /// The last deployment that the gateway has dealt with, and the last that was ordered.
    pub deployment: u64,
    pub wanted_deployment: u64,
    pub module_error: Option<String>,
    /// What its operator should know, such as a duplicate id.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The version of the controller's orders that is in force, and of its latest.
    pub steering_version: u64,
    pub wanted_steering_version: u64,
    /// It keeps to all of them.
    pub budgets: Vec<BudgetStatus>,
    pub streams: Vec<StreamStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamStatus {
    pub name: String,
    /// The gateway has it in its config file, or still has frames of it.
    pub active: bool,
    pub policy_version: u64,
    pub wanted_policy_version: u64,
    pub policy_error: Option<String>,
    /// The SHA-256 of the module that runs, or null for the built-in one.
    pub module: Option<String>,
    /// As of the gateway's last report.
    pub backlog_frames: u64,
    pub backlog_bytes: u64,
    pub frames: u64,
    pub frame_bytes: u64,
    /// What a carrier would bill for its frames, with acknowledgements, TLS and TCP/IP.
    pub billed_bytes: u64,
    /// Its messages as MQTT packets.
    pub raw_bytes: u64,
    /// What a carrier would bill for its messages, each sent on its own at QoS 1 over TLS.
    #[serde(default)]
    pub raw_billed_bytes: u64,
    pub pinned: bool,
    pub steering: Option<SteeringStatus>,
    /// The gateway is under load, and has fallen behind its journal.
    pub lagging: bool,
    pub ledger: BTreeMap<String, u64>,
    pub missing: Vec<Missing>,
    /// The latest rejections and warnings.
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub time: String,
    pub topic: String,
    pub cause: String,
    /// The start of a rejected payload.
    pub sample: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueryRequest {
    pub sql: String,
    #[serde(default)]
    pub format: Format,
    /// Fetch raw readings from the gateways until no interval is wider than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeployRequest {
    /// The SHA-256 of an uploaded module and its signature, both in hexadecimal.
    pub module: String,
    pub signature: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Uploaded {
    pub module: String,
    /// What each gateway has to be sent.
    pub transfer_bytes: u64,
}

/// The answer to an order. The gateway has carried it out when it reports this version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ordered {
    pub version: u64,
    /// For a deployment: the module, or null for the built-in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
}

#[derive(Serialize)]
pub struct Answered<'a> {
    #[serde(flatten)]
    pub answer: &'a Answer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drill_down: Option<DrillDown>,
}

/// What asking `within` a width came to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DrillDown {
    /// No interval is wider than was asked for.
    pub met: bool,
    pub slices: u64,
    /// The requests and the frames that answered them.
    pub bytes: u64,
    /// Why the answer is not narrower.
    pub notes: Vec<String>,
}

impl DrillDown {
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn conclude(&mut self, answer: &Answer, within: Decimal) {
        self.met = answer.is_within(within);
        if self.met {
            self.notes.clear();
        } else if self.notes.is_empty() {
            self.note("raw readings would not narrow it: digits beyond a measure's resolution, and what retention has merged, are gone".into());
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContinuousQuery {
    pub sql: String,
    #[serde(default)]
    pub window: Window,
    /// For an automatic window: the average distance from the whole history's answer is to be less.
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
    /// Gateways watch its condition, and tell each crossing at once. It then has no windows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alarm: bool,
    /// Where results with rows go besides `results/<name>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<String>,
}

/// Written as a length of time, or `"auto"`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Window {
    Fixed(Span),
    Auto,
}

impl Default for Window {
    fn default() -> Self {
        Self::Fixed(Span::from_nanos(weir_cdm::time::MINUTE))
    }
}

impl std::str::FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(Self::Fixed).map_err(|error| format!("{error}, or \"auto\""))
    }
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Window> for String {
    fn from(window: Window) -> Self {
        match window {
            Window::Fixed(length) => length.to_string(),
            Window::Auto => "auto".into(),
        }
    }
}

/// What an automatic window was last set to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizing {
    pub window: Span,
    /// The average distance from the whole history's answer, in the worst group and column.
    pub distance: Option<f64>,
    /// If not, the window is as long as it may be.
    pub met: bool,
    /// The most rows that such a window held of late, and the rows of the whole history.
    pub window_rows: u64,
    pub history_rows: u64,
    /// The share of the history's rows that the query can do without.
    pub memory_saved: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContinuousStatus {
    pub name: String,
    pub definition: ContinuousQuery,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
    /// Why its last window could not be answered.
    pub error: Option<String>,
}

/// A query whose answer anyone may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableRequest {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookRequest {
    pub url: String,
}

/// The URL is left out, as it may hold a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookStatus {
    pub name: String,
    /// Calls that have not succeeded yet.
    pub waiting: u64,
    pub error: Option<String>,
}
