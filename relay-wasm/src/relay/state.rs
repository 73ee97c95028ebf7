//! What a relay carries from one slice to the next, as versioned CBOR.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};

use super::alarms::Throttle;
use super::announce::Wire;
use super::intake::is_storable;
use super::log::Reader;
use super::registry::{Device, Measure, Registry, Series, check_dimensions};
use super::repeats::Repeats;
use super::retained::Topics;
use crate::decoded::Value;

const VERSION: u32 = 1;
/// A series that has been silent this long gives up its place when a generation begins.
const DAYS_REMEMBERED: i32 = 30;

#[derive(Serialize)]
struct Written<'a> {
    version: u32,
    generation: u32,
    /// Catalogue messages, which are far smaller than the entries spelled out.
    catalogue: &'a [ByteBuf],
    devices: &'a [Device],
    measures: &'a [Measure],
    series: &'a [Series],
    /// The logs that are not empty.
    held: Vec<&'a Bytes>,
    today: i32,
    last_sent: Option<Time>,
    repeats: &'a Repeats,
    decoder: &'a Bytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    throttle: Option<&'a Throttle>,
    topics: ByteBuf,
}

#[derive(Default, Deserialize)]
struct Read {
    generation: u32,
    catalogue: Vec<ByteBuf>,
    devices: Vec<Device>,
    measures: Vec<Measure>,
    series: Vec<Series>,
    held: Vec<ByteBuf>,
    today: i32,
    last_sent: Option<Time>,
    repeats: Repeats,
    decoder: ByteBuf,
    #[serde(default)]
    throttle: Throttle,
    /// `None` in the state of a module that remembers no topics. Such a module ignores the key.
    topics: Option<ByteBuf>,
}

pub(super) struct Carried {
    pub registry: Registry,
    pub repeats: Repeats,
    pub wire: Wire,
    pub last_sent: Option<Time>,
    pub decoder: Vec<u8>,
    pub throttle: Throttle,
}

pub(super) fn write(
    registry: &Registry,
    repeats: &Repeats,
    wire: &Wire,
    last_sent: Option<Time>,
    decoder: &[u8],
    throttle: &Throttle,
) -> Vec<u8> {
    let logs = registry.devices.iter().map(|device| device.log.bytes());
    let state = Written {
        version: VERSION,
        generation: wire.generation,
        catalogue: &wire.messages,
        devices: &registry.devices,
        measures: &registry.measures,
        series: &registry.series,
        held: logs.filter(|log| !log.is_empty()).map(Bytes::new).collect(),
        today: registry.today,
        last_sent,
        repeats,
        decoder: Bytes::new(decoder),
        throttle: Some(throttle).filter(|throttle| **throttle != Throttle::default()),
        topics: repeats.topics.to_bytes().into(),
    };
    let mut bytes = Vec::new();
    ciborium::into_writer(&state, &mut bytes).expect("writing to memory does not fail");
    bytes
}

fn unreadable(cause: impl std::fmt::Display) -> String {
    format!("the carried state is damaged ({cause}); start the stream with an empty state")
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    ciborium::from_reader(bytes).map_err(unreadable)
}

fn parse_state(bytes: &[u8]) -> Result<Read, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    match parse::<Versioned>(bytes)?.version {
        VERSION => parse(bytes),
        version => Err(format!(
            "the carried state has version {version}, and this module reads version {VERSION}; use a newer module"
        )),
    }
}

pub(super) fn read(bytes: &[u8], policy: &Policy, generation: u32) -> Result<Carried, String> {
    let mut state = if bytes.is_empty() { Read::default() } else { parse_state(bytes)? };
    let renewed = state.generation != generation;
    if renewed {
        (state.catalogue, state.last_sent) = (Vec::new(), None);
    }
    let wire = Wire::restore(generation, std::mem::take(&mut state.catalogue)).map_err(unreadable)?;
    let (mut registry, ids) =
        rebuild(&mut state, policy, renewed).ok_or_else(|| unreadable("a series is malformed"))?;
    if renewed {
        Wire::forget_ids(&mut registry);
    }
    if !wire.matches(&registry) {
        return Err(unreadable("its series do not match its catalogue"));
    }
    for log in &state.held {
        replay(&mut registry, policy, log, &ids).ok_or_else(|| unreadable("a held reading is malformed"))?;
    }
    let Read { mut repeats, last_sent, decoder, throttle, topics, .. } = state;
    repeats.topics = match topics {
        Some(topics) => Topics::from_bytes(&topics).ok_or_else(|| unreadable("a topic is malformed"))?,
        None if bytes.is_empty() => Topics::default(),
        None => Topics::incomplete(),
    };
    Ok(Carried { registry, repeats, wire, last_sent, decoder: decoder.into_vec(), throttle })
}

/// The registry, and each stored series' id in it.
fn rebuild(state: &mut Read, policy: &Policy, renewed: bool) -> Option<(Registry, Vec<Option<u32>>)> {
    let mut kept: Vec<_> = state
        .series
        .iter()
        .map(|series| !renewed || state.today.saturating_sub(series.day) <= DAYS_REMEMBERED)
        .collect();
    for log in &state.held {
        let mut log = Reader::new(log);
        while log.next_row().is_some() {
            while let Some((series, _)) = log.next_field() {
                *kept.get_mut(series as usize)? = true;
            }
        }
    }
    let mut registry = Registry::default();
    registry.today = state.today;
    let (mut devices, mut measures) = (vec![None; state.devices.len()], vec![None; state.measures.len()]);
    let mut ids = Vec::new();
    // Devices and measures were added with their first series, so this keeps their order.
    for (mut series, kept) in std::mem::take(&mut state.series).into_iter().zip(kept) {
        if !kept {
            ids.push(None);
            continue;
        }
        let (device, measure) = (series.device as usize, series.measure as usize);
        if devices.get(device)?.is_none() {
            check_dimensions(&state.devices[device].dimensions).ok()?;
            devices[device] = Some(registry.add_device(std::mem::take(&mut state.devices[device])));
        }
        if measures.get(measure)?.is_none() {
            let stored = Some(std::mem::take(&mut state.measures[measure])).filter(Measure::is_valid)?;
            measures[measure] = Some(registry.add_measure(policy, stored));
        }
        (series.device, series.measure) = (devices[device]?, measures[measure]?);
        ids.push(Some(registry.add_series(series)));
    }
    registry.is_unique().then_some((registry, ids))
}

fn replay(registry: &mut Registry, policy: &Policy, log: &[u8], ids: &[Option<u32>]) -> Option<()> {
    let (mut log, mut owner) = (Reader::new(log), None);
    while let Some(time) = log.next_row() {
        let mut row = registry.open_row(policy, time::floor(time, policy.time_step.nanos()));
        while let Some((stored, value)) = log.next_field() {
            let id = (*ids.get(stored as usize)?)?;
            let device = registry.series[id as usize].device;
            if *owner.get_or_insert(device) != device
                || registry.measure_of(id).text != matches!(value, Value::Text(_))
            {
                return None;
            }
            is_storable(time, value).and_then(|()| registry.add_field(&mut row, id, value)).ok()?;
        }
        registry.close_row(row);
    }
    log.is_done().then_some(())
}
