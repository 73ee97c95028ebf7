//! Records, which are what a sink sends before it has a format, and what is known of the source that they come from.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use weir_cdm::policy::Policy;
use weir_query::source::{Measure, Series};

use crate::config::Sink;
use crate::database::Reader;
use crate::model::{JournalPlace, Moment, SinkFormat, SinkValue, SourceRow};
use crate::repository::sinks;

pub(super) type Dimensions = BTreeMap<String, String>;

/// Some of a device's values at one moment.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub device: i64,
    /// The gateway, if the values are those of a device with the same dimensions at another gateway.
    pub other_gateway: Option<String>,
    pub moment: Moment,
    /// `None` for totals and for repeated values.
    pub place: Option<JournalPlace>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub measure: String,
    pub value: SinkValue,
    /// Whether the value may be further from the truth than the policy's tolerance.
    pub is_coarse: bool,
    /// Whether the value has been sent and counted before.
    pub is_repeat: bool,
}

/// A sink and one of its sources, with some of that source's devices.
pub(super) struct Origin<'a> {
    pub sink: &'a Sink,
    pub source: &'a SourceRow,
    pub is_mqtt: bool,
    /// The policy that the gateway runs. Frames from a file have none, and take that of another gateway if there is one.
    pub policy: Option<Policy>,
    /// Whether other gateways have the stream too.
    pub has_other_gateways: bool,
    /// The names that the stream has both for numbers and for text, each with whether text came first.
    pub mixed_measures: HashMap<String, bool>,
    dimensions: HashMap<i64, Dimensions>,
    series: HashMap<i64, Series>,
}

impl<'a> Origin<'a> {
    pub fn read(db: &Reader, sink: &'a Sink, source: &'a SourceRow, devices: &[i64]) -> Result<Self> {
        let policy_text = match &source.running_policy {
            Some(text) => Some(text.clone()),
            None => sinks::any_policy(db, &source.stream)?,
        };
        Ok(Self {
            sink,
            source,
            is_mqtt: sink.is_mqtt(),
            policy: policy_text.and_then(|text| Policy::from_toml(&text).ok()),
            has_other_gateways: sinks::source_ids(db, &source.stream, 2)?.len() > 1,
            mixed_measures: sinks::mixed_measures(db, &source.stream)?,
            dimensions: sinks::dimensions(db, devices)?,
            series: sinks::series(db, devices)?,
        })
    }

    pub fn dimensions(&self, device: i64) -> Result<&Dimensions> {
        self.dimensions.get(&device).context("the store is damaged: readings have no device")
    }

    pub fn series(&self, id: i64) -> Result<&Series> {
        self.series.get(&id).context("the store is damaged: readings have no series")
    }

    /// Returns whether the target may take the last message for the present state. A database files each point under
    /// its time, and a verbatim payload is an event.
    pub fn is_last_message_the_state(&self) -> bool {
        let is_database = !self.is_mqtt && self.sink.format == SinkFormat::Influx;
        !is_database && !self.is_verbatim()
    }

    /// Returns whether the source carries whole payloads. Without a policy, its columns tell.
    pub fn is_verbatim(&self) -> bool {
        let is_payload =
            |series: &Series| series.text && Measure::PAYLOAD_NAMES.contains(&series.measure.as_str());
        self.policy.as_ref().map_or_else(|| self.series.values().all(is_payload), Policy::is_verbatim)
    }
}
