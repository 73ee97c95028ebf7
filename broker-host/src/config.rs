//! `gateway.toml`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_cdm::policy::Policy;
use weir_cdm::settings;
use weir_cdm::time::{HOUR, MILLISECOND, SECOND};
use weir_cdm::topic::check_name;
use weir_cdm::units::{Budget, Cores, Size, Span};
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{BrokerUrl, BrokerUrls, Secret, SecretSource};

use crate::host::Limits;
use crate::modules::TrustedKey;
use crate::shedding::LoadLimits;
use crate::stream::PolicyText;
use crate::{Settings, Upkeep};

const MOST_STREAMS: usize = 256;
const LARGEST_PAYLOAD: Size = Size(16 << 20);
const MIN_FRAME_LIMIT: usize = 1_000;
const SMALLEST_JOURNAL: u64 = 1_000_000;
const SMALLEST_SPOOL: Size = Size(10_000);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub id: String,
    pub data_dir: PathBuf,
    /// Serves `/healthz` and `/metrics`.
    pub http: Option<SocketAddr>,
    pub local: Local,
    pub uplink: Uplink,
    #[serde(default)]
    pub journal: Journal,
    #[serde(default)]
    pub spool: Spool,
    #[serde(default)]
    pub module: Module,
    #[serde(default)]
    limits: Load,
    /// Read as policies too, so that a mistake is shown with its line in this file.
    #[serde(default)]
    stream: Vec<Policy>,
    #[serde(skip)]
    pub settings: Settings,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// The devices' broker: embedded with `listen`, or an existing one with `url`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Local {
    pub listen: Option<SocketAddr>,
    pub url: Option<BrokerUrl>,
    pub username: Option<String>,
    pub password: Option<SecretSource>,
    pub client_id: Option<String>,
    pub tls: Option<TlsFiles>,
    pub max_connections: Option<usize>,
    pub max_payload: Option<Size>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uplink {
    pub url: BrokerUrls,
    pub username: Option<String>,
    pub password: Option<SecretSource>,
    pub client_id: Option<String>,
    pub tls: Option<TlsFiles>,
    #[serde(default = "default_keep_alive")]
    pub keep_alive: Span,
    #[serde(default = "default_max_backoff")]
    pub max_backoff: Span,
    /// Connects this often, sends what there is and hangs up, instead of staying connected.
    pub connect_every: Option<Span>,
    pub budget: Option<Budget>,
    /// A larger frame is sent in pieces.
    pub max_frame: Option<Size>,
}

/// Past these the gateway sheds load.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Load {
    cpu: Option<Cores>,
    memory: Option<Size>,
    lag: Option<Span>,
}

fn default_keep_alive() -> Span {
    Span::from_nanos(Upkeep::default().keep_alive)
}

fn default_max_backoff() -> Span {
    Span::from_nanos(Upkeep::default().max_backoff)
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Journal {
    #[serde(default)]
    pub sync: Durability,
    max_size: Option<Size>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// Synced each second.
    #[default]
    Second,
    /// Synced before every acknowledgement.
    Always,
    /// Never on disk.
    Memory,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spool {
    max_size: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    /// Watched: a change is tried and swapped in.
    pub file: Option<PathBuf>,
    #[serde(default)]
    trusted_keys: Vec<TrustedKey>,
    max_memory: Option<Size>,
    max_time: Option<Span>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        weir_service::load_config(path, |bytes, folder| Self::parse(&settings::file_text(bytes)?, folder))
    }

    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let mut config: Self = settings::parse(text)?;
        config.folder = folder.into();
        config.settings = config.read_settings(text)?;
        config.check()?;
        Ok(config)
    }

    fn read_settings(&self, text: &str) -> Result<Settings> {
        let mut streams = Vec::new();
        for (text, policy) in weir_cdm::policy::stream_texts(text)?.iter().zip(&self.stream) {
            let stream = PolicyText::parse(text, 0)
                .map_err(anyhow::Error::from)
                .and_then(|stream| check_live(&stream.policy).map(|()| stream));
            streams.push(stream.with_context(|| format!("stream {:?}", policy.name))?);
        }
        let usual = Settings::default();
        let usual_journal =
            if self.journal.sync == Durability::Memory { 32_000_000 } else { usual.journal_size };
        Ok(Settings {
            streams,
            journal_size: self.journal.max_size.map_or(usual_journal, |size| size.0),
            spool_size: self.spool.max_size.map_or(usual.spool_size, |size| size.0),
            max_payload: self.local.max_payload.map_or(usual.max_payload, |size| size.0 as usize),
            max_frame: self.uplink.max_frame.map_or(usual.max_frame, |size| size.0 as usize),
            module_limits: Limits {
                memory: self.module.max_memory.map_or(usual.module_limits.memory, |size| size.0 as usize),
                time: self.module.max_time.map_or(usual.module_limits.time, Span::duration),
            },
            trusted_keys: self.module.trusted_keys.clone(),
            budget: self.uplink.budget,
            upkeep: Upkeep {
                keep_alive: self.uplink.keep_alive.nanos(),
                max_backoff: self.uplink.max_backoff.nanos(),
                connect_every: self.uplink.connect_every.map(Span::nanos),
            },
            load_limits: LoadLimits {
                cpu: self.limits.cpu.map(|cores| cores.0),
                memory: self.limits.memory.map(|size| size.0),
                lag: self.limits.lag.map_or(usual.load_limits.lag, Span::nanos),
            },
        })
    }

    fn check(&self) -> Result<()> {
        check_name("a gateway's id", &self.id).map_err(|error| anyhow!(error))?;
        let Settings { streams, journal_size, spool_size, max_payload, module_limits, .. } = &self.settings;
        ensure!(
            (1..=MOST_STREAMS).contains(&streams.len()),
            "a gateway needs 1 to {MOST_STREAMS} [[stream]] tables, each with a name and a topic"
        );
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
            (MIN_FRAME_LIMIT..=MAX_FRAME_BYTES).contains(&self.settings.max_frame),
            "uplink.max_frame must be from 1kB to 16MiB"
        );
        ensure!(
            self.local.max_connections.is_none_or(|most| (1..=100_000).contains(&most)),
            "local.max_connections must be from 1 to 100000"
        );
        ensure!(
            (1..=LARGEST_PAYLOAD.0).contains(&(*max_payload as u64)),
            "local.max_payload must be from 1 byte to 16 MiB"
        );
        let least = SMALLEST_JOURNAL.max(4 * *max_payload as u64) * streams.len() as u64;
        ensure!(
            *journal_size >= least,
            "journal.max_size must be at least {least} bytes for these streams and this max_payload"
        );
        ensure!(*spool_size >= SMALLEST_SPOOL.0, "spool.max_size must be at least {SMALLEST_SPOOL}");
        ensure!(
            (5 * SECOND..=18 * HOUR).contains(&self.uplink.keep_alive.nanos()),
            "uplink.keep_alive must be from 5s to 18h"
        );
        ensure!(
            self.uplink.max_backoff.nanos() >= 100 * MILLISECOND,
            "uplink.max_backoff must be at least 100ms"
        );
        self.uplink
            .budget
            .map_or(Ok(()), Budget::check_for_a_gateway)
            .map_err(|error| anyhow!("uplink.budget: {error}"))?;
        let LoadLimits { memory, lag, .. } = self.settings.load_limits;
        ensure!(memory.is_none_or(|bytes| bytes >= 48_000_000), "limits.memory must be at least 48MB");
        ensure!(lag >= 500 * MILLISECOND, "limits.lag must be at least 500ms");
        ensure!(module_limits.memory >= 32 << 20, "module.max_memory must be at least 32MiB");
        ensure!(module_limits.time.as_millis() >= 500, "module.max_time must be at least 500ms");
        Ok(())
    }
}

/// Returns the user name with its password, which is empty if there is none.
pub(crate) fn read_login(
    username: Option<&String>,
    password: Option<&SecretSource>,
    folder: &Path,
) -> Result<Option<(String, Secret)>> {
    let password = password.map_or(Ok(Secret::new("")), |source| source.read(folder))?;
    Ok(username.map(|username| (username.clone(), password)))
}

/// Refuses the keys that only a drill-down may use.
pub(crate) fn check_live(policy: &Policy) -> Result<()> {
    if policy.only_series.is_some() {
        bail!("only_series is for drill-downs, and would leave every other series unsent");
    }
    Ok(())
}
