//! A gateway's account of itself.

use serde::{Deserialize, Serialize};

use super::{Digest, Spending, is_default};
use crate::time::Time;
use crate::units::Budget;

/// Sent on connecting, when asked, and when something in it changes that frames do not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Drawn at each start of the gateway.
    #[serde(rename = "b")]
    pub boot: u32,
    /// Rises within a boot.
    #[serde(rename = "n")]
    pub number: u32,
    /// Every run that the gateway remembers is listed, not only those with something to deliver.
    #[serde(rename = "f", skip_serializing_if = "is_default")]
    pub full: bool,
    /// Central's epoch when it last answered a full report.
    #[serde(rename = "c", skip_serializing_if = "is_default")]
    pub compared_with: Option<u32>,
    #[serde(rename = "v")]
    pub software: String,
    /// The version of the last deployment that was dealt with.
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    pub deployment: u64,
    /// Why the module last chosen is not running.
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    pub module_error: Option<String>,
    /// Metered bytes since the boot, in both directions.
    #[serde(rename = "m", skip_serializing_if = "is_default")]
    pub link_bytes: u64,
    /// The version of the controller's orders that is in force.
    #[serde(rename = "o", skip_serializing_if = "is_default")]
    pub steering: u64,
    /// The budget in the gateway's config file.
    #[serde(rename = "u", skip_serializing_if = "is_default")]
    pub own_budget: Option<(Budget, Spending)>,
    /// The budget that central granted.
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub granted: Option<Spending>,
    /// Under a budget, the bytes a day that keeping the link up costs.
    #[serde(rename = "k", skip_serializing_if = "is_default")]
    pub upkeep: u64,
    #[serde(rename = "s")]
    pub streams: Vec<StreamReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReport {
    #[serde(rename = "n")]
    pub name: String,
    /// The version of the policy that runs. The config file's own is 0.
    #[serde(rename = "p", skip_serializing_if = "is_default")]
    pub policy_version: u64,
    /// The CRC-32 of that policy's text.
    #[serde(rename = "c")]
    pub policy_checksum: u32,
    /// A later version that was refused, and why.
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    pub policy_error: Option<(u64, String)>,
    /// The module that runs, unless it is the built-in one.
    #[serde(rename = "m", skip_serializing_if = "is_default")]
    pub module: Option<Digest>,
    #[serde(rename = "r")]
    pub runs: Vec<RunReport>,
    /// Nothing waits for a cut, and the gateway will report as soon as something does.
    #[serde(rename = "i", skip_serializing_if = "is_default")]
    pub idle: bool,
    /// Readings that are not yet in a frame are timed no earlier than this, less `lateness`.
    #[serde(rename = "w")]
    pub watermark: Time,
    /// In nanoseconds. It also holds for the watermarks of later frames, until the next report.
    #[serde(rename = "l", skip_serializing_if = "is_default")]
    pub lateness: i64,
    /// It is further behind its journal than the gateway's limit.
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub lagging: bool,
    /// The mean size of its messages as MQTT packets, since the boot.
    #[serde(rename = "z", skip_serializing_if = "is_default")]
    pub message_size: u64,
    #[serde(rename = "f", skip_serializing_if = "is_default")]
    pub backlog_frames: u64,
    #[serde(rename = "b", skip_serializing_if = "is_default")]
    pub backlog_bytes: u64,
    /// The earliest reading in the backlog.
    #[serde(rename = "t", skip_serializing_if = "is_default")]
    pub backlog_from: Option<Time>,
    /// Recent rejections and warnings that were not reported before.
    #[serde(rename = "x", skip_serializing_if = "is_default")]
    pub notices: Vec<Notice>,
}

/// A run, the position after its last frame so far, and whether that frame ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunReport(pub u32, pub u64, pub bool);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    #[serde(rename = "t")]
    pub topic: String,
    #[serde(rename = "c")]
    pub cause: String,
    /// The start of a rejected payload: as text if it is text, or else in hexadecimal after `0x`.
    #[serde(rename = "p", default, skip_serializing_if = "is_default")]
    pub sample: Option<String>,
}
