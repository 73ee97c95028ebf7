//! Routes that list what SQL can ask about: the streams and static tables, their columns, and a stream's devices.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::policy::Policy;
use weir_cdm::units::Span;
use weir_query::source::{self, DataSource, Measure, Table};
use weir_service::now;

use super::AppState;
use super::reply::{HttpError, Reply, parse_json};
use crate::database::Store;
use crate::features::queries::Snapshot;
use crate::model::bad_request;
use crate::repository;

/// How many devices one response lists.
const MAX_DEVICES: usize = 200;

/// The values that identify a device, by the dimensions' names.
type Dimensions = BTreeMap<String, String>;

/// Every table that SQL can read.
#[derive(Serialize, JsonSchema)]
pub struct Catalogue {
    streams: Vec<Table>,
    static_tables: Vec<StaticTable>,
}

#[derive(Serialize, JsonSchema)]
struct StaticTable {
    name: String,
    columns: Vec<String>,
}

/// The query string that selects devices. A device must match every part that is given.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Words that must each be in the gateway's id or a dimension's value, ignoring case.
    #[serde(default)]
    search: String,
    /// The gateway's exact id.
    gateway: Option<String>,
    /// All of the device's dimensions, as a JSON object.
    dimensions: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Devices {
    devices: Vec<Device>,
    /// How many devices match, including those that are not listed.
    total: usize,
}

/// A device, with the timing of the policy that its stream runs at its gateway, if that is known.
#[derive(Serialize, JsonSchema)]
struct Device {
    gateway: String,
    dimensions: Dimensions,
    measures: Vec<Measure>,
    period_ms: Option<i64>,
    heartbeat_ms: Option<i64>,
    max_gap_ms: Option<i64>,
}

pub async fn tables(State(app): AppState) -> Reply<Json<Catalogue>> {
    let read = |store: &Store| {
        let snapshot = Snapshot::open(store, now())?;
        let describe = |name: String| {
            let columns = snapshot.static_table(&name)?.columns.into_iter().map(|column| column.name);
            Ok(StaticTable { name, columns: columns.collect() })
        };
        let static_tables = snapshot.static_tables()?.into_iter().map(describe).collect::<Result<_>>()?;
        Ok(Catalogue { streams: snapshot.tables()?, static_tables })
    };
    Ok(Json(app.readers.read(read).await?))
}

pub async fn devices(
    State(app): AppState,
    Path(stream): Path<String>,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Reply<Json<Devices>> {
    let Query(Filter { search, gateway, dimensions }) =
        filter.map_err(|rejection| HttpError::bad_request(rejection.body_text()))?;
    let dimensions: Option<Dimensions> = dimensions.map(|text| parse_json(text.as_bytes())).transpose()?;
    let search = search.to_lowercase();
    let wanted = move |device: &source::Device| {
        let names = device.dimensions.iter().map(|(_, value)| value).chain([&device.gateway]);
        gateway.as_ref().is_none_or(|gateway| *gateway == device.gateway)
            && dimensions.as_ref().is_none_or(|given| *given == device.dimensions.iter().cloned().collect())
            && search
                .split_whitespace()
                .all(|word| names.clone().any(|name| name.to_lowercase().contains(word)))
    };
    Ok(Json(app.readers.read(move |store| find_devices(store, &stream, wanted)).await?))
}

/// Returns the stream's devices that are `wanted`, ordered by gateway and dimensions.
fn find_devices(store: &Store, stream: &str, wanted: impl Fn(&source::Device) -> bool) -> Result<Devices> {
    let snapshot = Snapshot::open(store, now())?;
    let Some(table) = snapshot.tables()?.into_iter().find(|table| table.name == stream) else {
        bad_request!("there is no stream {stream:?}; SHOW TABLES lists them");
    };
    let mut found = snapshot.devices(stream)?;
    found.retain(wanted);
    found.sort_by(|a, b| (&a.gateway, &a.dimensions).cmp(&(&b.gateway, &b.dimensions)));

    let milliseconds = |span: Span| span.nanos() / 1_000_000;
    let mut devices = Vec::new();
    for at_gateway in found[..found.len().min(MAX_DEVICES)].chunk_by(|a, b| a.gateway == b.gateway) {
        let source = repository::sources::of_gateway(store, &at_gateway[0].gateway)?
            .into_iter()
            .find(|source| source.stream == stream);
        let policy = source.and_then(|source| Policy::from_toml(&source.running_policy?).ok());
        devices.extend(at_gateway.iter().map(|device| {
            let is_measured = |measure: &&Measure| {
                device
                    .series
                    .iter()
                    .any(|series| series.measure == measure.name && series.text == measure.text)
            };
            Device {
                gateway: device.gateway.clone(),
                dimensions: device.dimensions.iter().cloned().collect(),
                measures: table.measures.iter().filter(is_measured).cloned().collect(),
                period_ms: policy.as_ref().map(|policy| milliseconds(policy.period)),
                heartbeat_ms: policy.as_ref().and_then(|policy| policy.heartbeat).map(milliseconds),
                max_gap_ms: policy.as_ref().and_then(|policy| policy.max_gap).map(milliseconds),
            }
        }));
    }
    Ok(Devices { devices, total: found.len() })
}
