//! The settings of `central.toml`, and the checks that they must pass before central starts.

mod sink;
pub(crate) mod topic_template;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weir_cdm::settings;
use weir_cdm::time::SECOND;
use weir_cdm::units::{Size, Span};
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{BrokerUrl, BrokerUrls, Secret, SecretSource};
use weir_service::{DatagramUrl, DatagramUrls};

use crate::database::{self, Location};
use crate::model::Retention;
pub(crate) use sink::Endpoint;
pub use sink::{Sink, SinkStart};

/// The first levels of the topics on which central and its gateways talk, and which no setting may name.
pub(crate) const RESERVED_TOPICS: [&str; 4] = ["cdm", "control", "status", "centrals"];
/// Where programs publish commands for devices, if `broker.commands` is set.
pub const COMMANDS_TOPIC: &str = "commands/send";
/// The smallest `broker.max_packet`. It has room for an acknowledgement, or for the notice that
/// replaces a result which is too large.
const MIN_PACKET_LIMIT_BYTES: u64 = 1_000;
/// The largest `broker.max_publish_rate`, in messages a second. Timers count whole milliseconds, so
/// messages cannot be spaced more closely.
const MAX_PUBLISH_RATE: u32 = 1_000;

/// The content of `central.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The folder of the SQLite store and the certificate authority. [`Config::data_dir`] resolves it.
    pub data_dir: PathBuf,
    /// A PostgreSQL URL. Without one, the store is a file in `data_dir`.
    #[serde(default, deserialize_with = "secret")]
    pub store: Option<Secret>,
    /// The URL of a streaming replica of `store`, which then answers clients' queries.
    #[serde(default, deserialize_with = "secret")]
    pub store_replica: Option<Secret>,
    /// The password of both.
    pub store_password: Option<SecretSource>,
    /// The address on which the HTTP API and the web apps are served.
    #[serde(default = "default_http")]
    pub http: SocketAddr,
    pub http_tls: Option<TlsFiles>,
    pub broker: Broker,
    pub datagram: Option<Datagram>,
    pub sql: Option<Sql>,
    #[serde(default)]
    pub tokens: Tokens,
    #[serde(default)]
    pub query: QueryLimits,
    #[serde(default)]
    pub retention: Retention,
    /// The `[[sink]]` tables.
    #[serde(default, rename = "sink")]
    pub sinks: Vec<Sink>,
    /// The config file's folder, at which relative paths start.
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
    /// Whether several centrals use an MQTT shared subscription where the broker supports it, so that
    /// each frame goes to only one of them.
    #[serde(default = "default_shared_subscription")]
    pub shared_subscription: bool,
    /// Whether both sides use TLS with certificates from central's own authority.
    #[serde(default)]
    pub certificates: bool,
    /// Whether central takes commands for devices on [`COMMANDS_TOPIC`].
    #[serde(default)]
    pub commands: bool,
    /// Where gateways reach the broker, for the config that `weir gateway add` prints.
    pub public_url: Option<BrokerUrls>,
    /// The most clients that the embedded broker admits at once, and the most datagram sessions.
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

fn default_shared_subscription() -> bool {
    true
}

fn default_max_connections() -> usize {
    10_000
}

/// The datagram link, on which gateways reach central over UDP.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Datagram {
    pub listen: SocketAddr,
    /// Where gateways reach `listen`, for the config that `weir gateway add` prints.
    pub public_url: Option<DatagramUrls>,
}

/// The port on which clients send SQL in PostgreSQL's protocol.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    pub listen: SocketAddr,
    /// The port's certificate, if it is not that of `http_tls`.
    pub tls: Option<TlsFiles>,
    /// The most clients that are logged in at once.
    #[serde(default = "default_max_sql_connections")]
    pub max_connections: usize,
    /// How many queries may be open beyond `query.max_concurrent`, because they wait for clients to take rows.
    #[serde(default = "default_max_waiting_queries")]
    pub max_waiting_queries: usize,
    /// How long one query may wait for its client in all.
    #[serde(default = "default_max_client_wait")]
    pub max_client_wait: Span,
}

fn default_max_sql_connections() -> usize {
    500
}

fn default_max_waiting_queries() -> usize {
    8
}

fn default_max_client_wait() -> Span {
    Span::from_nanos(300 * SECOND)
}

impl Sql {
    fn check(&self) -> Result<()> {
        ensure!((1..=10_000).contains(&self.max_connections), "sql.max_connections must be from 1 to 10000");
        // Each waiting query keeps one of the runtime's 512 blocking threads.
        ensure!(
            (1..=128).contains(&self.max_waiting_queries),
            "sql.max_waiting_queries must be from 1 to 128"
        );
        ensure!(self.max_client_wait.nanos() > 0, "sql.max_client_wait must be above 0");
        Ok(())
    }
}

/// The tokens of the HTTP API and the SQL port. Without an admin token, every client is an admin.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokens {
    pub read: Option<SecretSource>,
    pub admin: Option<SecretSource>,
}

/// Limits on the queries that clients send.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QueryLimits {
    pub max_time: Span,
    /// How many queries run at once. A further one waits for its turn, for at most `max_time`.
    pub max_concurrent: usize,
}

impl Default for QueryLimits {
    fn default() -> Self {
        Self { max_time: Span::from_nanos(30 * SECOND), max_concurrent: 4 }
    }
}

impl Config {
    /// Reads and checks a config file.
    pub fn load(path: &Path) -> Result<Self> {
        weir_service::load_config(path, |bytes, folder| Self::parse(&settings::file_text(bytes)?, folder))
    }

    /// Parses and checks the text of a config file that is in `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let mut config = Self { folder: folder.into(), ..settings::parse(text)? };
        config.check()?;
        sink::prepare(&mut config.sinks, &config.broker)?;
        Ok(config)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.join(&self.data_dir)
    }

    /// Returns where other programs reach the broker: `public_url`, or else the external broker's URL, or else the address
    /// that the embedded broker listens on, unless that is a wildcard.
    pub fn public_urls(&self) -> Result<BrokerUrls> {
        let Broker { listen, url, public_url, certificates, .. } = &self.broker;
        let listening = listen.filter(|address| !address.ip().is_unspecified());
        let listening = listening.map(|address| BrokerUrl {
            host: address.ip().to_string(),
            port: address.port(),
            tls: *certificates,
        });
        let urls = public_url.clone().or(url.clone()).or(listening.map(Into::into));
        urls.context("central cannot tell where other programs will find it; set public_url = \"mqtts://HOST:PORT\" under [broker]")
    }

    /// Returns where gateways send datagrams, or `None` if that is taken to be the host and port of the broker's URL.
    pub fn public_datagram_urls(&self, broker_urls: &BrokerUrls) -> Option<DatagramUrls> {
        let datagram = self.datagram.as_ref()?;
        let port = datagram.listen.port();
        let shares_brokers_port = self.broker.listen.is_some_and(|address| address.port() == port)
            || broker_urls.iter().any(|url| url.port == port);
        let on_brokers_host = DatagramUrl { host: broker_urls.first.host.clone(), port };
        datagram.public_url.clone().or((!shares_brokers_port).then(|| on_brokers_host.into()))
    }

    /// Returns where the store is. This reads PostgreSQL's password, if one is configured.
    pub fn store(&self) -> Result<Location> {
        let Some(url) = self.store.clone() else {
            return Ok(Location::File(self.data_dir().join(database::FILE_NAME)));
        };
        self.postgres_location(url)
    }

    /// Returns where the read replica is. Central starts without connecting to it, so this checks all that it can.
    pub(crate) fn store_replica(&self) -> Result<Option<Location>> {
        let Some(url) = self.store_replica.clone() else { return Ok(None) };
        let location = self.postgres_location(url)?;
        location.check().context("cannot use store_replica")?;
        Ok(Some(location))
    }

    fn postgres_location(&self, url: Secret) -> Result<Location> {
        let password = self.store_password.as_ref().map(|source| source.read(&self.folder)).transpose()?;
        Ok(Location::Postgres { url, password, folder: self.folder.clone() })
    }

    fn check_has_credentials(&self, protocol: &str, address: SocketAddr) -> Result<()> {
        ensure!(
            address.ip().is_loopback() || self.tokens.admin.is_some(),
            "{protocol} would listen on {address} with no credentials; set admin = {{ file = \"admin.token\" }} in [tokens]"
        );
        Ok(())
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.store.as_ref().is_none_or(|url| Location::is_url(url.expose())),
            "store must begin with postgres://; leave it out for SQLite in data_dir"
        );
        ensure!(self.store.is_some() || self.store_password.is_none(), "store_password needs a store");
        if let Some(url) = &self.store_replica {
            ensure!(self.store.is_some(), "store_replica needs a store, which names the primary");
            ensure!(Location::is_url(url.expose()), "store_replica must begin with postgres://");
            ensure!(
                !url.expose().contains("target_session_attrs=read-write"),
                "a replica takes no writes; take target_session_attrs=read-write out of store_replica"
            );
        }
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
            ensure!(size.0 >= MIN_PACKET_LIMIT_BYTES, "broker.max_packet must be at least 1kB");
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
        self.check_has_credentials("HTTP", self.http)?;
        if let Some(sql) = &self.sql {
            self.check_has_credentials("SQL", sql.listen)?;
            sql.check()?;
        }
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
