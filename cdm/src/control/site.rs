//! The control messages with which central runs a site: streams and alarms that it adds, commands to devices, and
//! questions about logs and topics.
//!
//! Each side sends these only to a peer that has the key `l` in its report or in its answer, as in [`super::link`].
//!
//! A command must not be published twice or late, whatever the link does and whatever the gateway's clock shows. So it
//! takes two steps. The gateway answers the [`Request`] with a *ticket*, and notes the time on its monotonic clock.
//! Central then *releases* the command for that one ticket, and says how long it had left. The gateway counts that time
//! from when it made the ticket, which was earlier, and uses a ticket once.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::modules::DecoderOrder;
use super::{control_topic, is_default};
use crate::alarm::{AlarmMessage, Definition};

/// The largest payload of a command.
pub const MAX_COMMAND_BYTES: usize = 8 << 10;
/// The largest [`Setup`], as CBOR.
pub const MAX_SETUP_BYTES: usize = 100_000;

/// A message from central to a gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SiteOrder {
    /// Replaces any setup of a lower version.
    Setup(Setup),
    /// A request with its id. Central repeats it until the gateway answers.
    Request(i64, Request),
    /// Lets the gateway publish a command.
    Release(Release),
    /// Deploys a decoder.
    Decoder(DecoderOrder),
}

/// What central adds to a gateway's config file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// Rises with each change.
    #[serde(rename = "v")]
    pub version: u64,
    /// The name and the policy of each further stream.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub streams: Vec<(String, String)>,
    /// Further alarms, each with the name of its stream.
    #[serde(rename = "a", skip_serializing_if = "is_default")]
    pub alarms: Vec<(String, Definition)>,
}

/// Something that a gateway is asked to do once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Request {
    /// Publish this payload on this topic at the devices' broker.
    Publish(String, ByteBuf),
    /// Send the latest warnings and errors.
    Logs,
    /// Send the topics that no stream takes.
    Topics,
}

/// Central's consent to publish a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The request's id.
    #[serde(rename = "i")]
    pub id: i64,
    /// The first ticket that central has received for it.
    #[serde(rename = "t")]
    pub ticket: u64,
    /// For how long after the ticket was made the command may be published.
    #[serde(rename = "w")]
    pub within_millis: u64,
}

/// A message from a gateway to central.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SiteMessage {
    /// The same message as [`super::Status::Alarms`], with each alarm's details.
    Alarms(Vec<(u64, String, AlarmMessage)>),
    /// A command's id, and the ticket for which central may release it.
    Ticket(i64, u64),
    /// A request's id, and what came of it.
    Outcome(i64, Outcome),
}

/// What came of a [`Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The command was handed to the devices' broker.
    Published,
    /// The request was not carried out and never will be, for this reason.
    Refused(String),
    /// The gateway cannot tell whether the command was published, as after a crash.
    Unknown,
    /// The lines of the log, oldest first.
    Logs(Vec<String>),
    /// The topics, and whether there were more.
    Topics(Vec<SeenTopic>, bool),
}

/// A topic that no stream takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenTopic {
    /// The topic.
    #[serde(rename = "t")]
    pub topic: String,
    /// How many messages it has had.
    #[serde(rename = "n")]
    pub messages: u64,
    /// Its latest payloads, apart from large ones.
    #[serde(rename = "p")]
    pub samples: Vec<ByteBuf>,
}

/// `[remote]` in a gateway's config file: the topic filters under which central may act.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remote {
    /// Central may add streams under these filters, and see samples of their messages.
    #[serde(skip_serializing_if = "is_default")]
    pub streams: Vec<String>,
    /// Central may publish to devices under these filters.
    #[serde(skip_serializing_if = "is_default")]
    pub commands: Vec<String>,
}

/// How far a gateway has carried out central's [`Setup`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetupReport {
    /// The version that is in force.
    #[serde(rename = "v")]
    pub version: u64,
    /// The names of the streams that run because of it.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub streams: Vec<String>,
    /// The parts of it that the gateway has refused.
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    pub refusals: Vec<Refusal>,
}

/// A stream or an alarm of a [`Setup`] that does not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Refusal {
    /// The stream's name.
    pub stream: String,
    /// The alarm's name, unless the stream itself is refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alarm: Option<String>,
    /// The reason, for people.
    pub cause: String,
}

/// The state of a gateway's machine. A figure that cannot be read there is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// The free space where the data folder is.
    #[serde(rename = "d")]
    pub free_disk_megabytes: Option<u64>,
    /// The memory that programs could still take.
    #[serde(rename = "m")]
    pub free_memory_megabytes: Option<u64>,
    /// The load average of five minutes, as a share of the cores.
    #[serde(rename = "c")]
    pub cpu_percent: Option<u32>,
    /// The time since the gateway started.
    #[serde(rename = "u")]
    pub uptime_seconds: u64,
    /// What the gateway's clock shows, since the Unix epoch.
    #[serde(rename = "t")]
    pub clock_seconds: i64,
}

impl SiteOrder {
    /// Returns the topic on which the message is sent to `gateway`. These are topics of the first release, so a broker's
    /// access rules need no change.
    pub fn topic(&self, gateway: &str) -> String {
        let level = match self {
            Self::Setup(_) => "policy",
            Self::Decoder(_) => "module",
            Self::Request(..) | Self::Release(_) => "fetch",
        };
        format!("{}/{level}", control_topic(gateway))
    }
}
