//! The bodies of the route that deletes readings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The readings to delete. It must name a stream, a gateway or both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeletionRequest {
    /// Without it, all of the gateway's streams are meant.
    pub stream: Option<String>,
    /// Without it, every gateway that has the stream is meant.
    pub gateway: Option<String>,
    /// The start of the range, which is included. It is written as a time in SQL is.
    pub from: Option<String>,
    /// The end of the range, which is not included.
    pub to: Option<String>,
    /// Unless this is true nothing changes, and the answer says what would be deleted.
    #[serde(default)]
    pub confirm: bool,
}

/// What has been deleted, or what would be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletionReport {
    /// False if the request was not confirmed, so that nothing has changed.
    pub deleted: bool,
    /// The number of readings from all the sources.
    pub readings: u64,
    pub sources: Vec<DeletedSource>,
    /// Null unless periods cross an end of the range.
    pub kept: Option<KeptReadings>,
}

/// The readings that go from one stream at one gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletedSource {
    pub gateway: String,
    pub stream: String,
    /// The number of devices that the readings are from.
    pub devices: u64,
    /// A row is one device's readings at one time, which is what `count(*)` counts.
    pub rows: u64,
    pub readings: u64,
    /// The start of the first period that goes, or null if none does.
    #[schemars(extend("format" = "date-time"))]
    pub from: Option<String>,
    /// The end of the last period that goes, or null if none does.
    #[schemars(extend("format" = "date-time"))]
    pub to: Option<String>,
    /// Whether the gateway ran the stream when it last reported, and so will go on sending it.
    pub still_running: bool,
}

/// The readings that stay because their periods cross an end of the range, and a period cannot be split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeptReadings {
    /// All the readings of those periods, on either side of the end.
    pub readings: u64,
    /// The start of the narrowest range that would take them too, or null if the request had no start.
    #[schemars(extend("format" = "date-time"))]
    pub from: Option<String>,
    /// The end of that range, or null if the request had no end.
    #[schemars(extend("format" = "date-time"))]
    pub to: Option<String>,
}
