//! `central.toml`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;
use weir_cdm::settings;
use weir_cdm::time::SECOND;
use weir_cdm::units::{Size, Span};
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{BrokerUrls, Secret, SecretSource};

use crate::store::{self, Location};

/// Room for an acknowledgement, or for the message that stands in for a larger result.
const MIN_PACKET_LIMIT: u64 = 1_000;
/// Timers count whole milliseconds, so messages cannot be spaced more closely.
const MAX_PUBLISH_RATE: u32 = 1_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    /// A PostgreSQL URL. Without one, the store is a file in `data_dir`.
    #[serde(default, deserialize_with = "secret")]
    pub store: Option<Secret>,
    pub store_password: Option<SecretSource>,
    #[serde(default = "default_http")]
    pub http: SocketAddr,
    pub http_tls: Option<TlsFiles>,
    pub broker: Broker,
    #[serde(default)]
    pub tokens: Tokens,
    #[serde(default)]
    pub query: QueryLimits,
    #[serde(default)]
    pub retention: Retention,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

fn secret<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Option<Secret>, D::Error> {
    String::deserialize(source).map(|text| Some(Secret::new(text)))
}

fn default_http() -> SocketAddr {
    ([127, 0, 0, 1], 8080).into()
}

/// The gateways' broker: embedded with `listen`, or an existing one with `url`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    pub listen: Option<SocketAddr>,
    pub url: Option<BrokerUrls>,
    /// Whether centrals on one store have the broker deal out frames, where it can.
    #[serde(default = "yes")]
    pub shared_subscription: bool,
    /// Use TLS with certificates from central's own authority, on both sides.
    #[serde(default)]
    pub certificates: bool,
    /// Where gateways reach the broker, for the config that `weir gateway add` prints.
    pub public_url: Option<BrokerUrls>,
    #[serde(default = "default_max_connections")]
    pub max_connections: usize,
    /// The largest packet that an existing broker takes.
    pub max_packet: Option<Size>,
    /// The most messages that central publishes on an existing broker in a second.
    pub max_publish_rate: Option<u32>,
    pub username: Option<String>,
    pub password: Option<SecretSource>,
    pub client_id: Option<String>,
    pub tls: Option<TlsFiles>,
}

fn yes() -> bool {
    true
}

fn default_max_connections() -> usize {
    10_000
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokens {
    pub read: Option<SecretSource>,
    pub admin: Option<SecretSource>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QueryLimits {
    pub max_time: Span,
    /// Others wait their turn, for as long as `max_time`.
    pub max_concurrent: usize,
}

impl Default for QueryLimits {
    fn default() -> Self {
        Self { max_time: Span::from_nanos(30 * SECOND), max_concurrent: 4 }
    }
}

/// How long each level of detail is kept. Whatever is not set is kept for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// After this, items give way to their period's totals.
    pub items: Option<Span>,
    /// After this, those are merged into hours.
    pub totals: Option<Span>,
    /// After this, hours are merged into days.
    pub hourly: Option<Span>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        weir_service::load_config(path, |bytes, folder| Self::parse(&settings::file_text(bytes)?, folder))
    }

    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let config = Self { folder: folder.into(), ..settings::parse(text)? };
        config.check()?;
        Ok(config)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.join(&self.data_dir)
    }

    pub fn store(&self) -> Result<Location> {
        let Some(url) = self.store.clone() else {
            return Ok(Location::File(self.data_dir().join(store::FILE_NAME)));
        };
        let password = self.store_password.as_ref().map(|source| source.read(&self.folder)).transpose()?;
        Ok(Location::Postgres { url, password, folder: self.folder.clone() })
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.store.as_ref().is_none_or(|url| Location::is_url(url.expose())),
            "store must begin with postgres://; leave it out for SQLite in data_dir"
        );
        ensure!(self.store.is_some() || self.store_password.is_none(), "store_password needs a store");
        let Retention { items, totals, hourly } = self.retention;
        ensure!(
            hourly.is_none() || totals.is_some(),
            "retention.hourly needs retention.totals, which makes the hours"
        );
        ensure!(
            [items, totals, hourly].iter().flatten().is_sorted(),
            "in [retention], items, totals and hourly must not get shorter in that order"
        );
        let broker = &self.broker;
        ensure!(
            broker.listen.is_some() != broker.url.is_some(),
            "[broker] needs either listen, for the embedded broker, or url, for an existing one"
        );
        if let Some(address) = broker.listen {
            ensure!(
                address.ip().is_loopback() || broker.certificates,
                "the broker would listen on {address} with no credentials; set certificates = true in [broker], and issue them with `weir gateway add`"
            );
            ensure!(
                broker.username.is_none() && broker.tls.is_none(),
                "username, password and tls in [broker] are for an existing broker; the embedded one takes certificates = true"
            );
        }
        ensure!(
            broker.username.is_some() || broker.password.is_none(),
            "in [broker], password needs a username"
        );
        if let Some(size) = broker.max_packet {
            ensure!(broker.url.is_some(), "broker.max_packet is for an existing broker, which url names");
            ensure!(size.0 >= MIN_PACKET_LIMIT, "broker.max_packet must be at least 1kB");
        }
        if let Some(rate) = broker.max_publish_rate {
            ensure!(
                broker.url.is_some(),
                "broker.max_publish_rate is for an existing broker, which url names"
            );
            ensure!(
                (1..=MAX_PUBLISH_RATE).contains(&rate),
                "broker.max_publish_rate must be from 1 to {MAX_PUBLISH_RATE} messages a second; leave it out for no limit"
            );
        }
        ensure!(
            !(broker.certificates && broker.tls.is_some()),
            "in [broker], give either certificates = true or tls"
        );
        ensure!(
            (1..=100_000).contains(&broker.max_connections),
            "broker.max_connections must be from 1 to 100000"
        );
        ensure!(
            self.http.ip().is_loopback() || self.tokens.admin.is_some(),
            "HTTP would listen on {} with no credentials; set admin = {{ file = \"admin.token\" }} in [tokens]",
            self.http
        );
        ensure!(
            self.tokens.read.is_none() || self.tokens.admin.is_some(),
            "a read token needs an admin token beside it in [tokens]"
        );
        ensure!(
            self.query.max_concurrent > 0 && self.query.max_time.nanos() > 0,
            "query.max_concurrent and query.max_time must be above 0"
        );
        Ok(())
    }
}
