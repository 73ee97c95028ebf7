//! Reads and checks `gateway.toml`.
//!
//! The structs mirror the file's tables. What a running gateway can change is gathered into [`Settings`].
//! A struct's `expecting` attribute is how error messages name its table.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use weir_cdm::billing::Transport;
use weir_cdm::control::site::Remote;
use weir_cdm::decoder::{self, MAX_DECODERS};
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_cdm::policy::Policy;
use weir_cdm::settings;
use weir_cdm::time::{HOUR, MILLISECOND, SECOND, to_nanos};
use weir_cdm::topic::{check_filter, check_name};
use weir_cdm::units::{Budget, Cores, Size, Span};
use weir_datagram::{DEFAULT_DATAGRAM_BYTES, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES};
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{BrokerUrl, BrokerUrls, Secret, SecretSource};
use weir_service::DatagramUrls;

use crate::host::Limits;
use crate::modules::{Slot, TrustedKey};
use crate::policy_text::{PolicyText, check_live};
use crate::settings::{ConfiguredTimers, MAX_STREAMS, Settings};
use crate::shedding::LoadLimits;

/// The most filters in each list of `[remote]`, which every report repeats.
const MAX_REMOTE_FILTERS: usize = 16;
/// The highest `local.max_payload`.
const MAX_PAYLOAD_BYTES: usize = 16 << 20;
/// The lowest `uplink.max_frame`.
const MIN_FRAME_LIMIT_BYTES: usize = 1_000;
/// The lowest `limits.memory`.
const MIN_MEMORY_MEGABYTES: u64 = if cfg!(feature = "compiler") { 48 } else { 16 };
const MIN_SPOOL_SIZE: Size = Size(10_000);
/// The default `journal.max_size` for a journal in memory.
const DEFAULT_MEMORY_JOURNAL_BYTES: u64 = 32_000_000;

/// A gateway's config file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub id: String,
    pub(crate) data_dir: PathBuf,
    /// The address at which to serve `/healthz` and `/metrics`.
    pub(crate) http: Option<SocketAddr>,
    pub(crate) local: LocalConfig,
    pub(crate) uplink: UplinkConfig,
    #[serde(default)]
    pub(crate) journal: JournalConfig,
    #[serde(default)]
    pub(crate) spool: SpoolConfig,
    #[serde(default)]
    pub(crate) module: ModuleConfig,
    #[serde(default)]
    limits: LimitsConfig,
    #[serde(default)]
    remote: Remote,
    /// Modules are given each `[[stream]]` table as text. The tables are parsed here as well, so that a
    /// mistake is shown with its line in the config file.
    #[serde(default)]
    stream: Vec<Policy>,
    #[serde(skip)]
    pub settings: Settings,
    /// The folder that relative paths start from.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

/// `[local]`, the devices' broker: an embedded one with `listen`, or an existing one with `url`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Local")]
pub(crate) struct LocalConfig {
    pub listen: Option<SocketAddr>,
    pub url: Option<BrokerUrl>,
    pub username: Option<String>,
    pub password: Option<SecretSource>,
    pub client_id: Option<String>,
    pub tls: Option<TlsFiles>,
    pub max_connections: Option<usize>,
    pub max_payload: Option<Size>,
}

/// `[uplink]`, the connection to central.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Uplink")]
pub(crate) struct UplinkConfig {
    pub url: BrokerUrls,
    pub username: Option<String>,
    pub password: Option<SecretSource>,
    pub client_id: Option<String>,
    pub tls: Option<TlsFiles>,
    #[serde(default)]
    pub transport: Transport,
    #[serde(default)]
    pub datagram: DatagramConfig,
    /// If it is not set, the uplink finds one that suits the link.
    pub keep_alive: Option<Span>,
    #[serde(default = "default_max_backoff")]
    pub max_backoff: Span,
    /// If set, the gateway connects this often, sends what it has and disconnects.
    pub connect_every: Option<Span>,
    pub budget: Option<Budget>,
    /// A larger frame is sent in pieces.
    pub max_frame: Option<Size>,
    /// If set, frames wait and go together this often.
    pub send_every: Option<Span>,
    /// The highest version of frames to send.
    pub frame_version: Option<u32>,
}

/// `[uplink.datagram]`, which is used only with `transport = "udp"`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Datagram")]
pub(crate) struct DatagramConfig {
    /// Where datagrams go, if not to the hosts and ports of `uplink.url`.
    pub url: Option<DatagramUrls>,
    /// The key file, if it is not beside `uplink.tls.key`.
    pub key: Option<PathBuf>,
    max_size: Option<Size>,
}

impl DatagramConfig {
    /// Returns the largest UDP payload in either direction.
    pub fn max_bytes(&self) -> usize {
        self.max_size.map_or(DEFAULT_DATAGRAM_BYTES, to_usize)
    }
}

/// Converts a size without wrapping on a 32-bit machine.
fn to_usize(size: Size) -> usize {
    size.0.try_into().unwrap_or(usize::MAX)
}

fn default_max_backoff() -> Span {
    Span::from_nanos(to_nanos(ConfiguredTimers::default().max_backoff))
}

/// `[limits]`, beyond which the gateway sheds load.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Load")]
struct LimitsConfig {
    cpu: Option<Cores>,
    memory: Option<Size>,
    lag: Option<Span>,
}

/// `[journal]`, the log of raw messages.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Journal")]
pub(crate) struct JournalConfig {
    #[serde(default)]
    pub sync: Durability,
    pub max_size: Option<Size>,
}

/// When the journal reaches the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Durability {
    /// It is synced each second.
    #[default]
    Second,
    /// It is synced each minute, which spares flash memory.
    Minute,
    /// It is synced before every acknowledgement to a device.
    Always,
    /// It is never on disk.
    Memory,
}

impl Durability {
    /// Returns the longest that a journalled message waits before a sync begins.
    pub fn interval(self) -> Duration {
        Duration::from_secs(if self == Self::Minute { 60 } else { 1 })
    }
}

/// `[spool]`, the store of frames.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Spool")]
pub(crate) struct SpoolConfig {
    pub max_size: Option<Size>,
}

/// `[module]`, where relays and decoders may come from and what they may use.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Module")]
pub(crate) struct ModuleConfig {
    /// A relay's file to watch. When it changes, the new module is tried and swapped in.
    file: Option<PathBuf>,
    /// The file of each decoder, by its name. These are watched in the same way.
    #[serde(default)]
    decoders: BTreeMap<String, PathBuf>,
    /// The keys whose signature lets central deploy a module.
    #[serde(default)]
    trusted_keys: Vec<TrustedKey>,
    max_memory: Option<Size>,
    max_time: Option<Span>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        weir_service::load_config(path, |bytes, folder| Self::parse(&settings::file_text(bytes)?, folder))
    }

    /// Parses and checks a config file's text. Relative paths in it start from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let mut config: Self = settings::parse(text)?;
        config.folder = folder.into();
        config.settings = config.read_settings(text)?;
        config.check()?;
        Ok(config)
    }

    /// Returns the watched file of each slot that has one.
    pub(crate) fn module_files(&self) -> BTreeMap<Slot, PathBuf> {
        let relay = self.module.file.iter().map(|file| (Slot::Relay, file));
        let decoders = self.module.decoders.iter().map(|(name, file)| (Slot::Decoder(name.clone()), file));
        relay.chain(decoders).map(|(slot, file)| (slot, self.folder.join(file))).collect()
    }

    fn read_settings(&self, text: &str) -> Result<Settings> {
        let mut streams = Vec::new();
        for (text, policy) in weir_cdm::policy::stream_texts(text)?.iter().zip(&self.stream) {
            let stream = PolicyText::parse(text, 0)
                .map_err(anyhow::Error::from)
                .and_then(|stream| check_live(&stream.policy).map(|()| stream));
            streams.push(stream.with_context(|| format!("stream {:?}", policy.name))?);
        }
        let defaults = Settings::default();
        let default_journal_size = match self.journal.sync {
            Durability::Memory => DEFAULT_MEMORY_JOURNAL_BYTES,
            Durability::Second | Durability::Minute | Durability::Always => defaults.journal_size,
        };
        Ok(Settings {
            streams,
            journal_size: self.journal.max_size.map_or(default_journal_size, |size| size.0),
            journal_room: None,
            spool_size: self.spool.max_size.map_or(defaults.spool_size, |size| size.0),
            max_payload: self.local.max_payload.map_or(defaults.max_payload, to_usize),
            max_frame: self.uplink.max_frame.map_or(defaults.max_frame, to_usize),
            module_limits: Limits {
                memory: self.module.max_memory.map_or(defaults.module_limits.memory, to_usize),
                time: self.module.max_time.map_or(defaults.module_limits.time, Span::duration),
            },
            trusted_keys: self.module.trusted_keys.clone(),
            budget: self.uplink.budget,
            link_timers: ConfiguredTimers {
                keep_alive: self.uplink.keep_alive.map(Span::duration),
                max_backoff: self.uplink.max_backoff.duration(),
                connect_every: self.uplink.connect_every.map(Span::duration),
            },
            transport: self.uplink.transport,
            send_every: self.uplink.send_every.map(Span::duration),
            frame_version: self.uplink.frame_version.unwrap_or(defaults.frame_version),
            load_limits: LoadLimits {
                cpu: self.limits.cpu.map(|cores| cores.0),
                memory: self.limits.memory.map(|size| size.0),
                lag: self.limits.lag.map_or(defaults.load_limits.lag, Span::duration),
            },
            remote: self.remote.clone(),
        })
    }

    fn check(&self) -> Result<()> {
        check_name("a gateway's id", &self.id).map_err(|error| anyhow!(error))?;
        let Settings { streams, spool_size, max_payload, module_limits, remote, .. } = &self.settings;
        ensure!(
            streams.len() <= MAX_STREAMS && !(streams.is_empty() && remote.streams.is_empty()),
            "a gateway needs 1 to {MAX_STREAMS} [[stream]] tables, each with a name and a topic, or else remote.streams"
        );
        for (key, filters) in [("streams", &remote.streams), ("commands", &remote.commands)] {
            ensure!(
                filters.len() <= MAX_REMOTE_FILTERS,
                "remote.{key} may have {MAX_REMOTE_FILTERS} filters"
            );
            filters
                .iter()
                .try_for_each(|filter| check_filter(filter))
                .map_err(|error| anyhow!("remote.{key}: {error}"))?;
        }
        for (index, stream) in streams.iter().enumerate() {
            let name = &stream.policy.name;
            ensure!(
                streams[..index].iter().all(|other| other.policy.name != *name),
                "two streams are named {name:?}; rename one"
            );
        }
        ensure!(
            self.local.listen.is_some() != self.local.url.is_some(),
            "[local] needs either listen, for the embedded broker, or url, for an existing one"
        );
        for (table, username, password) in [
            ("local", &self.local.username, &self.local.password),
            ("uplink", &self.uplink.username, &self.uplink.password),
        ] {
            ensure!(username.is_some() || password.is_none(), "in [{table}], a password needs a username");
        }
        ensure!(
            self.local.listen.is_none() || self.local.username.is_some() == self.local.password.is_some(),
            "in [local], the embedded broker needs a password beside the username"
        );
        ensure!(
            (MIN_FRAME_LIMIT_BYTES..=MAX_FRAME_BYTES).contains(&self.settings.max_frame),
            "uplink.max_frame must be from 1kB to 16MiB"
        );
        ensure!(
            self.local.max_connections.is_none_or(|limit| (1..=100_000).contains(&limit)),
            "local.max_connections must be from 1 to 100000"
        );
        ensure!(
            (1..=MAX_PAYLOAD_BYTES).contains(max_payload),
            "local.max_payload must be from 1 byte to 16 MiB"
        );
        self.settings.check_room_for(streams.len())?;
        ensure!(*spool_size >= MIN_SPOOL_SIZE.0, "spool.max_size must be at least {MIN_SPOOL_SIZE}");
        ensure!(
            self.uplink.keep_alive.is_none_or(|span| (5 * SECOND..=18 * HOUR).contains(&span.nanos())),
            "uplink.keep_alive must be from 5s to 18h"
        );
        ensure!(
            self.uplink.send_every.is_none_or(|span| (SECOND..=24 * HOUR).contains(&span.nanos())),
            "uplink.send_every must be from 1s to 24h; leave it out to send each frame when it is cut"
        );
        ensure!(matches!(self.settings.frame_version, 1 | 2), "uplink.frame_version must be 1 or 2");
        ensure!(
            (MIN_DATAGRAM_BYTES..=MAX_DATAGRAM_BYTES).contains(&self.uplink.datagram.max_bytes()),
            "uplink.datagram.max_size must be from {MIN_DATAGRAM_BYTES} to {MAX_DATAGRAM_BYTES} bytes"
        );
        ensure!(
            self.uplink.max_backoff.nanos() >= 100 * MILLISECOND,
            "uplink.max_backoff must be at least 100ms"
        );
        if let Some(budget) = self.uplink.budget {
            budget.check_for_a_gateway().map_err(|error| anyhow!("uplink.budget: {error}"))?;
        }
        let LoadLimits { memory, lag, .. } = self.settings.load_limits;
        ensure!(
            memory.is_none_or(|bytes| bytes >= MIN_MEMORY_MEGABYTES * 1_000_000),
            "limits.memory must be at least {MIN_MEMORY_MEGABYTES}MB"
        );
        ensure!(lag >= Duration::from_millis(500), "limits.lag must be at least 500ms");
        ensure!(
            self.module.decoders.len() <= MAX_DECODERS,
            "module.decoders may name {MAX_DECODERS} decoders"
        );
        for name in self.module.decoders.keys() {
            decoder::check_name(name).map_err(|error| anyhow!("module.decoders: {error}"))?;
        }
        ensure!(module_limits.memory >= 32 << 20, "module.max_memory must be at least 32MiB");
        ensure!(module_limits.time.as_millis() >= 500, "module.max_time must be at least 500ms");
        Ok(())
    }
}

/// Returns the user name and its password, which is empty if none is set. Returns `None` without a user name.
pub(crate) fn read_login(
    username: Option<&String>,
    password: Option<&SecretSource>,
    folder: &Path,
) -> Result<Option<(String, Secret)>> {
    let password = password.map_or(Ok(Secret::new("")), |source| source.read(folder))?;
    Ok(username.map(|username| (username.clone(), password)))
}
