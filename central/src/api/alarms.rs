//! The HTTP API's JSON for alarms, their rules, and the webhooks that receive them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_cdm::units::Span;

use crate::model::{AlarmKind, AlarmRule, WebhookFormat};

/// An alarm has been raised or cleared.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Alarm")]
pub struct AlarmEvent {
    /// The name of the alarm's rule or query.
    pub alarm: String,
    /// Rises with every alarm.
    pub id: i64,
    /// False if the alarm is cleared.
    pub raised: bool,
    pub gateway: String,
    /// Empty for an alarm about a whole gateway.
    pub stream: String,
    pub dimensions: BTreeMap<String, String>,
    /// The measure that has a limit. For any other condition, its text.
    pub measure: String,
    /// As in `> 130`. For a condition that is no limit, it is `> 0`.
    pub limit: String,
    /// The reading, with every digit. For a condition that is no limit, 1 while it holds and otherwise 0.
    #[schemars(with = "serde_json::Number")]
    pub value: Box<RawValue>,
    /// The reading's time.
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    /// When central stored the alarm.
    #[schemars(extend("format" = "date-time"))]
    pub received: String,
    /// Readings since the stream's last alarm that would have raised one, but for the rate limit.
    pub suppressed: u64,
    #[serde(default)]
    pub kind: AlarmKind,
    /// The same for a raising and for the clearing that follows it.
    #[serde(default)]
    pub key: String,
    /// One sentence for people, whose wording may change.
    #[serde(default)]
    pub summary: String,
    /// Whether the alarm comes from old readings. Such an alarm goes to no webhook, unless its rule asks for that.
    #[serde(default)]
    pub late: bool,
    /// What a condition that is no limit has read, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub values: BTreeMap<String, Box<RawValue>>,
    /// The gateway's labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_name: Option<String>,
    /// In a clearing that is sent: when central stored the raising.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub since: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acknowledged: Option<Acknowledgement>,
    /// In the list of raised alarms: whether a mute covers it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub muted: bool,
}

/// Somebody's word that they are dealing with a raised alarm.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Acknowledgement {
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    pub note: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Alarms {
    /// The alarms that are raised now, newest first.
    pub raised: Vec<AlarmEvent>,
    /// The latest hundred events of either kind, newest first.
    pub latest: Vec<AlarmEvent>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutes: Vec<MuteStatus>,
}

/// An alarm rule, and how far it is in force.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlarmRuleStatus {
    pub name: String,
    pub rule: AlarmRule,
    /// Whether central has the rule without being told. It then covers the gateways that no other rule of its kind does.
    pub built_in: bool,
    /// The gateways for which the rule is in force.
    pub gateways: Vec<String>,
    /// The gateways that have yet to confirm it.
    pub pending: Vec<String>,
    /// By gateway, why it does not watch the alarm.
    pub refusals: BTreeMap<String, String>,
    /// What may be a mistake, such as a measure that has never reported.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcknowledgeRequest {
    /// An alarm's name, or the id of one raised alarm.
    pub alarm: String,
    /// Ids, labels as `key=value`, or `all`, which is the default.
    #[serde(default)]
    pub to: Vec<String>,
    #[serde(default)]
    pub note: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MuteRequest {
    /// Without it, every alarm is meant.
    pub alarm: Option<String>,
    /// Ids, labels as `key=value`, or `all`, which is the default.
    #[serde(default)]
    pub to: Vec<String>,
    /// How long the mute lasts. Without it, the mute is ended.
    #[serde(rename = "for")]
    pub duration: Option<Span>,
}

/// A time in which alarms go to no webhook.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Mute")]
pub struct MuteStatus {
    /// Null for every alarm.
    pub alarm: Option<String>,
    pub target: String,
    #[schemars(extend("format" = "date-time"))]
    pub until: String,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookRequest {
    /// Begins with `http://` or `https://`.
    pub url: String,
    /// The default is `template` if there is one, and otherwise `json`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<WebhookFormat>,
    /// The body of each call, as a Jinja template over the keys of the alarm or the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// Further headers, which are never listed or logged.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// In PEM, the only certificate authorities to trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// A registered webhook. Its URL and headers are left out, as they may hold secrets.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebhookStatus {
    pub name: String,
    #[serde(default)]
    pub format: WebhookFormat,
    /// Calls that have not succeeded yet.
    pub waiting: u64,
    /// Why the last call failed.
    pub error: Option<String>,
}
