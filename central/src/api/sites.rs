//! The HTTP API's JSON for running sites: invitations, labels, assignments, commands, questions and the audit log.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::units::Span;

use crate::model::AssignmentKind;

/// A gateway's machine at its last report. A figure that the gateway cannot read is null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Health")]
pub struct HealthStatus {
    /// When central received the report.
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    /// The free space where the data folder is.
    pub free_disk_bytes: Option<u64>,
    pub free_memory_bytes: Option<u64>,
    /// The load average of five minutes, as a share of the cores.
    pub cpu_percent: Option<u32>,
    /// How far the gateway's clock is ahead of central's. The report's time on the link is taken off it.
    pub clock_offset_seconds: i64,
    /// How long the gateway's process had run.
    pub uptime_seconds: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InvitationRequest {
    /// The ids of the gateways.
    pub gateways: Vec<String>,
    /// The labels that each of them gets.
    pub labels: BTreeMap<String, String>,
    /// How long the invitations are valid. The default is 7 days.
    pub expires: Option<Span>,
    /// The filters for `remote.streams`. A replacement has those of the old box by default.
    pub remote_streams: Vec<String>,
    /// The same for `remote.commands`.
    pub remote_commands: Vec<String>,
}

/// An invitation for one box.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedInvitation {
    pub gateway: String,
    /// The words of the command to run on the box. They hold a secret.
    pub command: Vec<String>,
    #[schemars(extend("format" = "date-time"))]
    pub expires: String,
    pub warnings: Vec<String>,
}

/// A change to what is said of a gateway. A null value removes a label or a device's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileChange {
    /// The gateway's display name. An empty one removes it.
    pub name: Option<String>,
    pub labels: BTreeMap<String, Option<String>>,
    /// Display names, by the value of a device's dimension.
    pub device_names: BTreeMap<String, Option<String>>,
}

/// Gives something to the gateways that targets select, now and later, or takes it back.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssignmentRequest {
    pub kind: AssignmentKind,
    /// The stream's name. A budget has none.
    #[serde(default)]
    pub name: String,
    /// Ids, labels as `key=value`, or `all`.
    pub to: Vec<String>,
    /// The policy in TOML, or the budget. Without it, the assignment is taken back.
    pub content: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Assignment")]
pub struct AssignmentStatus {
    pub kind: AssignmentKind,
    pub name: String,
    pub target: String,
    pub content: String,
}

/// A message for the devices of some sites.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandRequest {
    /// Ids, labels as `key=value`, or `all`.
    pub to: Vec<String>,
    pub topic: String,
    pub payload: String,
    /// Whether `payload` is hexadecimal digits that stand for bytes.
    #[serde(default)]
    pub hex: bool,
    /// How long the command may take to reach the devices' broker. The default is 5 minutes.
    pub expires: Option<Span>,
    /// The sender's own id. A gateway is sent only the first command with an id, so it is safe to repeat the request.
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    /// It is under way.
    Pending,
    /// The gateway has handed the command to the devices' broker, once.
    Published,
    /// The gateway has answered the question.
    Answered,
    /// It was not carried out, and never will be.
    NotDelivered,
    /// The command was published once before it expired, or not at all. The gateway may yet say which.
    Unknown,
}

/// A command or a question for one gateway, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Request")]
pub struct RequestStatus {
    /// Rises with every request.
    pub number: i64,
    /// The sender's own id.
    pub id: Option<String>,
    pub gateway: String,
    /// Null for a question.
    pub topic: Option<String>,
    pub payload: Option<Payload>,
    #[schemars(extend("format" = "date-time"))]
    pub created: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires: String,
    pub state: RequestState,
    /// Why it was not delivered.
    pub cause: Option<String>,
    /// The answer to a question about the log, oldest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<Vec<String>>,
    /// The answer to a question about topics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topics: Option<Vec<UntakenTopic>>,
    /// Whether the gateway has seen more topics than it could send.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more: bool,
    /// For an answered question, an estimate of what a carrier bills for it and its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billed_bytes: Option<u64>,
}

/// The bytes of a message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    /// They are this text, in UTF-8.
    Text(String),
    Hex(String),
}

/// A topic that a gateway sees, and that none of its streams takes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UntakenTopic {
    pub topic: String,
    /// How many messages it has had since the gateway started.
    pub messages: u64,
    /// Its latest payloads.
    pub samples: Vec<Payload>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// Only entries with lower ids.
    pub before: Option<i64>,
    /// How many entries to give, from 1 to 10,000. The default is 100.
    pub limit: Option<u32>,
}

/// A change that an admin has made or tried.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub id: i64,
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    /// `http`, `mqtt`, or `local` for a command on central's own machine.
    pub via: String,
    /// The name that the client gave for its user. Nothing proves it.
    pub user: Option<String>,
    pub action: String,
    /// The start of the request's body, unless that may hold a secret.
    pub details: Option<String>,
    /// Null if central stopped before it knew.
    pub outcome: Option<String>,
}

impl From<&[u8]> for Payload {
    fn from(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Hex(hex::encode(bytes)), |text| Self::Text(text.into()))
    }
}

impl Payload {
    pub fn to_bytes(&self) -> Result<Vec<u8>, hex::FromHexError> {
        match self {
            Self::Text(text) => Ok(text.clone().into_bytes()),
            Self::Hex(digits) => hex::decode(digits),
        }
    }
}
