//! The report in which a gateway tells central its state. Central compares it with the state that it
//! wants, and sends whatever is missing.
//!
//! A gateway logs each stream's raw messages in a *journal*, and a *run* is that log from one start of the
//! gateway to its end. A WebAssembly *module* merges the messages into *frames*, under the stream's settings,
//! its *policy*. A *budget* limits the bytes that the link may carry in a day or a month.

use serde::{Deserialize, Serialize};

use super::{Digest, Spending, is_default};
use crate::time::Time;
use crate::units::Budget;

/// A gateway's state. It is sent on connecting, when asked for, and on a change that frames do not show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// A random number, drawn at each start of the gateway.
    #[serde(rename = "b")]
    pub boot: u32,
    /// The report's sequence number, which rises within a boot.
    #[serde(rename = "n")]
    pub number: u32,
    /// Whether every run that the gateway remembers is listed, not only those with something to deliver.
    #[serde(rename = "f", skip_serializing_if = "is_default")]
    pub full: bool,
    /// The `epoch` in central's last answer to a full report. Central draws a new one each time that it starts.
    #[serde(rename = "c", skip_serializing_if = "is_default")]
    pub compared_with: Option<u32>,
    /// The gateway's software version.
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
    /// The version of the [`Steer`](super::Steer) that is in force.
    #[serde(rename = "o", skip_serializing_if = "is_default")]
    pub steering: u64,
    /// The budget in the gateway's config file, and the spending against it.
    #[serde(rename = "u", skip_serializing_if = "is_default")]
    pub own_budget: Option<(Budget, Spending)>,
    /// The spending against the budget that central has set, as opposed to the one in the config file.
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub granted: Option<Spending>,
    /// Under a budget, the bytes a day that keeping the link up costs.
    #[serde(rename = "k", skip_serializing_if = "is_default")]
    pub upkeep: u64,
    /// The state of each stream.
    #[serde(rename = "s")]
    pub streams: Vec<StreamReport>,
}

/// The state of one stream on a gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReport {
    /// The stream's name.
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
    /// The runs of the stream's journal. See [`Report::full`] for which are listed.
    #[serde(rename = "r")]
    pub runs: Vec<RunReport>,
    /// Whether no readings wait for a frame. The gateway reports again as soon as some do.
    #[serde(rename = "i", skip_serializing_if = "is_default")]
    pub idle: bool,
    /// Readings that are not yet in a frame are timed no earlier than this, less `lateness`.
    #[serde(rename = "w")]
    pub watermark: Time,
    /// How far behind the watermark a reading may be timed, in nanoseconds. It also holds for the
    /// watermarks of later frames, until the next report.
    #[serde(rename = "l", skip_serializing_if = "is_default")]
    pub lateness: i64,
    /// Whether the stream is further behind its journal than the gateway's limit.
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub lagging: bool,
    /// The mean size in bytes of the stream's messages as MQTT packets, since the boot.
    #[serde(rename = "z", skip_serializing_if = "is_default")]
    pub message_size: u64,
    /// The number of frames that wait to be delivered.
    #[serde(rename = "f", skip_serializing_if = "is_default")]
    pub backlog_frames: u64,
    /// The size of those frames.
    #[serde(rename = "b", skip_serializing_if = "is_default")]
    pub backlog_bytes: u64,
    /// The time of the earliest reading in those frames.
    #[serde(rename = "t", skip_serializing_if = "is_default")]
    pub backlog_from: Option<Time>,
    /// Recent rejections and warnings that were not reported before.
    #[serde(rename = "x", skip_serializing_if = "is_default")]
    pub notices: Vec<Notice>,
}

/// A run's id, the journal position after its last frame so far, and whether that frame ends the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunReport(pub u32, pub u64, pub bool);

/// A rejection or a warning about a device's message, for the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// The message's topic.
    #[serde(rename = "t")]
    pub topic: String,
    /// What was wrong with the message.
    #[serde(rename = "c")]
    pub cause: String,
    /// The start of a rejected payload: as text if it is text, or else in hexadecimal after `0x`.
    #[serde(rename = "p", default, skip_serializing_if = "is_default")]
    pub sample: Option<String>,
}
