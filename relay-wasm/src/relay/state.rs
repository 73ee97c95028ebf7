//! Writes and reads the carried state: what a relay must remember from one frame (its message to the server)
//! to the next, as versioned CBOR. That includes the registry of devices, measures and series, the readings
//! held back for the next frame, and the catalogue, which lists the ids that the server has been told. Each
//! start of a gateway begins a new generation of the catalogue, which is empty unless it
//! [inherits](super::inherit) the entries of the last.
//!
//! The gateway stores the state and may hand it to an older or newer module (a WebAssembly build of the
//! relay), so its keys must not change, and everything read from it is checked.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};

use super::alarm_rate::AlarmRateLimiter;
use super::announce::SentCatalogue;
use super::duplicates::DuplicateFilter;
use super::intake::check_storable;
use super::log::LogReader;
use super::registry::{Device, Measure, Registry, Series, check_dimensions};
use super::retained::RetainedFilter;
use crate::decoded::Value;

const VERSION: u32 = 1;

/// The stored form for writing, which borrows from the relay. It must match [`StoredState`].
#[derive(Serialize)]
struct StoredStateRef<'a> {
    version: u32,
    generation: u32,
    /// Catalogue messages, which are far smaller than the entries spelled out.
    catalogue: &'a [ByteBuf],
    devices: &'a [Device],
    measures: &'a [Measure],
    series: &'a [Series],
    /// The logs of the rows that were held back for the next frame. Empty logs are left out.
    held: Vec<&'a Bytes>,
    /// The day, from the epoch, on which the last message arrived.
    today: i32,
    /// The time up to which the last frame covered readings, if the policy has a `heartbeat`.
    last_sent: Option<Time>,
    #[serde(rename = "repeats")]
    duplicates: &'a DuplicateFilter,
    decoder: &'a Bytes,
    #[serde(rename = "throttle", skip_serializing_if = "Option::is_none")]
    alarm_limiter: Option<&'a AlarmRateLimiter>,
    /// Digests of each topic's last messages, by which replays of retained ones are recognised.
    topics: ByteBuf,
}

/// The stored form for reading.
#[derive(Default, Deserialize)]
struct StoredState {
    generation: u32,
    catalogue: Vec<ByteBuf>,
    devices: Vec<Device>,
    measures: Vec<Measure>,
    series: Vec<Series>,
    held: Vec<ByteBuf>,
    today: i32,
    last_sent: Option<Time>,
    #[serde(rename = "repeats")]
    duplicates: DuplicateFilter,
    decoder: ByteBuf,
    #[serde(rename = "throttle", default)]
    alarm_limiter: AlarmRateLimiter,
    /// `None` in the state of a module that remembers no topics. Such a module ignores the key.
    topics: Option<ByteBuf>,
}

/// The parts of a relay that were restored from a carried state.
pub(super) struct RestoredState {
    pub registry: Registry,
    pub duplicates: DuplicateFilter,
    pub sent_catalogue: SentCatalogue,
    pub last_sent: Option<Time>,
    pub decoder: Vec<u8>,
    pub alarm_limiter: AlarmRateLimiter,
}

/// Returns the encoded state.
pub(super) fn write(
    registry: &Registry,
    duplicates: &DuplicateFilter,
    sent_catalogue: &SentCatalogue,
    last_sent: Option<Time>,
    decoder: &[u8],
    alarm_limiter: &AlarmRateLimiter,
) -> Vec<u8> {
    let logs = registry.devices.iter().map(|device| device.log.bytes());
    let state = StoredStateRef {
        version: VERSION,
        generation: sent_catalogue.generation,
        catalogue: &sent_catalogue.messages,
        devices: &registry.devices,
        measures: &registry.measures,
        series: &registry.series,
        held: logs.filter(|log| !log.is_empty()).map(Bytes::new).collect(),
        today: registry.today,
        last_sent,
        duplicates,
        decoder: Bytes::new(decoder),
        alarm_limiter: Some(alarm_limiter)
            .filter(|alarm_limiter| **alarm_limiter != AlarmRateLimiter::default()),
        topics: duplicates.topics.to_bytes().into(),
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

fn parse_state(bytes: &[u8]) -> Result<StoredState, String> {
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

/// Restores a state, or starts afresh if `bytes` is empty. If `generation` is not the stored one, the
/// catalogue and all ids in it are dropped.
pub(super) fn read(bytes: &[u8], policy: &Policy, generation: u32) -> Result<RestoredState, String> {
    let mut state = if bytes.is_empty() { StoredState::default() } else { parse_state(bytes)? };
    let renewed = state.generation != generation;
    if renewed {
        state.catalogue = Vec::new();
        state.last_sent = None;
    }
    let sent_catalogue =
        SentCatalogue::restore(generation, std::mem::take(&mut state.catalogue)).map_err(unreadable)?;
    let (mut registry, ids) =
        rebuild(&mut state, policy, renewed).ok_or_else(|| unreadable("a series is malformed"))?;
    if renewed {
        SentCatalogue::forget_ids(&mut registry);
    }
    if !sent_catalogue.matches(&registry) {
        return Err(unreadable("its series do not match its catalogue"));
    }
    for log in &state.held {
        replay(&mut registry, policy, log, &ids).ok_or_else(|| unreadable("a held reading is malformed"))?;
    }
    let StoredState { mut duplicates, last_sent, decoder, alarm_limiter, topics, .. } = state;
    duplicates.topics = match topics {
        Some(topics) => {
            RetainedFilter::from_bytes(&topics).ok_or_else(|| unreadable("a topic is malformed"))?
        }
        None if bytes.is_empty() => RetainedFilter::default(),
        None => RetainedFilter::incomplete(),
    };
    Ok(RestoredState {
        registry,
        duplicates,
        sent_catalogue,
        last_sent,
        decoder: decoder.into_vec(),
        alarm_limiter,
    })
}

/// Returns the registry, and for each stored series its new id, which is `None` if it was dropped.
/// `renewed` says that a new generation begins. Returns `None` if the state is inconsistent.
fn rebuild(state: &mut StoredState, policy: &Policy, renewed: bool) -> Option<(Registry, Vec<Option<u32>>)> {
    let mut kept: Vec<_> =
        state.series.iter().map(|series| !renewed || !series.is_expired(state.today)).collect();
    for log in &state.held {
        let mut log = LogReader::new(log);
        while log.next_row().is_some() {
            while let Some((series, _)) = log.next_field() {
                *kept.get_mut(series as usize)? = true;
            }
        }
    }
    let mut registry = Registry::default();
    registry.today = state.today;
    // The new id of each stored device and measure, once it has been added.
    let mut devices = vec![None; state.devices.len()];
    let mut measures = vec![None; state.measures.len()];
    let mut ids = Vec::new();
    // Devices and measures were added with their first series, so this keeps their order.
    for (mut series, kept) in std::mem::take(&mut state.series).into_iter().zip(kept) {
        if !kept {
            ids.push(None);
            continue;
        }
        let device = series.device as usize;
        let measure = series.measure as usize;
        if devices.get(device)?.is_none() {
            check_dimensions(&state.devices[device].dimensions).ok()?;
            devices[device] = Some(registry.add_device(policy, std::mem::take(&mut state.devices[device])));
        }
        if measures.get(measure)?.is_none() {
            let stored = Some(std::mem::take(&mut state.measures[measure])).filter(Measure::is_valid)?;
            measures[measure] = Some(registry.add_measure(policy, stored));
        }
        series.device = devices[device]?;
        series.measure = measures[measure]?;
        ids.push(Some(registry.add_series(series)));
    }
    registry.is_unique().then_some((registry, ids))
}

/// Adds one device's held rows to the registry, under the new `ids`. Returns `None` if the log is malformed.
fn replay(registry: &mut Registry, policy: &Policy, log: &[u8], ids: &[Option<u32>]) -> Option<()> {
    let mut log = LogReader::new(log);
    let mut owner = None;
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
            check_storable(policy, time, value)
                .and_then(|()| registry.add_field(&mut row, id, value))
                .ok()?;
        }
        registry.close_row(row);
    }
    log.is_done().then_some(())
}
