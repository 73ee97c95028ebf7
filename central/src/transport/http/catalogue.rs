//! What there is to ask about: tables, their columns and their devices.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use weir_cdm::policy::Policy;
use weir_cdm::units::Span;
use weir_query::source::{self, Measure, Source, Table};
use weir_service::now;

use super::routes::{Reply, Shared, bad_request, json};
use crate::refuse;
use crate::store::Store;

const MOST_DEVICES: usize = 200;

type Dimensions = BTreeMap<String, String>;

#[derive(Serialize)]
pub(super) struct Catalogue {
    streams: Vec<Table>,
    static_tables: Vec<StaticTable>,
}

#[derive(Serialize)]
struct StaticTable {
    name: String,
    columns: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    /// Words that must each be in the gateway's id or a dimension's value, in any case.
    #[serde(default)]
    search: String,
    gateway: Option<String>,
    /// A JSON object.
    dimensions: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Devices {
    devices: Vec<Device>,
    total: usize,
}

#[derive(Serialize)]
struct Device {
    gateway: String,
    dimensions: Dimensions,
    measures: Vec<Measure>,
    period_ms: Option<i64>,
    heartbeat_ms: Option<i64>,
    max_gap_ms: Option<i64>,
}

pub(super) async fn tables(State(central): Shared) -> Reply<Json<Catalogue>> {
    let read = |store: &Store| {
        let snapshot = store.snapshot(now())?;
        let describe = |name: String| {
            let columns = snapshot.static_table(&name)?.columns.into_iter().map(|column| column.name);
            Ok(StaticTable { name, columns: columns.collect() })
        };
        let static_tables = snapshot.static_tables()?.into_iter().map(describe).collect::<Result<_>>()?;
        Ok(Catalogue { streams: snapshot.tables()?, static_tables })
    };
    Ok(Json(central.readers.read(read).await?))
}

pub(super) async fn devices(
    State(central): Shared,
    Path(stream): Path<String>,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Reply<Json<Devices>> {
    let Query(Filter { search, gateway, dimensions }) =
        filter.map_err(|rejection| bad_request(rejection.body_text()))?;
    let dimensions: Option<Dimensions> = dimensions.map(|text| json(text.as_bytes())).transpose()?;
    let search = search.to_lowercase();
    let wanted = move |device: &source::Device| {
        let names = device.dimensions.iter().map(|(_, value)| value).chain([&device.gateway]);
        gateway.as_ref().is_none_or(|gateway| *gateway == device.gateway)
            && dimensions.as_ref().is_none_or(|given| *given == device.dimensions.iter().cloned().collect())
            && search
                .split_whitespace()
                .all(|word| names.clone().any(|name| name.to_lowercase().contains(word)))
    };
    Ok(Json(central.readers.read(move |store| find(store, &stream, wanted)).await?))
}

fn find(store: &Store, stream: &str, wanted: impl Fn(&source::Device) -> bool) -> Result<Devices> {
    let snapshot = store.snapshot(now())?;
    let Some(table) = snapshot.tables()?.into_iter().find(|table| table.name == stream) else {
        refuse!("there is no stream {stream:?}; SHOW TABLES lists them");
    };
    let mut found = snapshot.devices(stream)?;
    found.retain(wanted);
    found.sort_by(|a, b| (&a.gateway, &a.dimensions).cmp(&(&b.gateway, &b.dimensions)));

    let milliseconds = |span: Span| span.nanos() / 1_000_000;
    let mut devices = Vec::new();
    for at_gateway in found[..found.len().min(MOST_DEVICES)].chunk_by(|a, b| a.gateway == b.gateway) {
        let source = store
            .sources_of_gateway(&at_gateway[0].gateway)?
            .into_iter()
            .find(|source| source.stream == stream);
        let policy = source.and_then(|source| Policy::from_toml(&source.running_policy?).ok());
        devices.extend(at_gateway.iter().map(|device| {
            let has = |measure: &&Measure| {
                device
                    .series
                    .iter()
                    .any(|series| series.measure == measure.name && series.text == measure.text)
            };
            Device {
                gateway: device.gateway.clone(),
                dimensions: device.dimensions.iter().cloned().collect(),
                measures: table.measures.iter().filter(has).cloned().collect(),
                period_ms: policy.as_ref().map(|policy| milliseconds(policy.period)),
                heartbeat_ms: policy.as_ref().and_then(|policy| policy.heartbeat).map(milliseconds),
                max_gap_ms: policy.as_ref().and_then(|policy| policy.max_gap).map(milliseconds),
            }
        }));
    }
    Ok(Devices { devices, total: found.len() })
}
