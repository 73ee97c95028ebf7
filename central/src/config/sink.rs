//! The `[[sink]]` tables of `central.toml`, each of which sends some streams to another system.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::Uri;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use weir_cdm::time::MINUTE;
use weir_cdm::topic::check_name;
use weir_cdm::units::Span;
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{BrokerUrl, Secret, SecretSource};

use super::topic_template::{self, Part};
use super::{Broker, RESERVED_TOPICS, secret};
use crate::model::{SinkDefinition, SinkFormat, SinkMode};

/// Each sink has a task and a connection to the store.
const MAX_SINKS: usize = 32;

/// One sink.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    pub name: String,
    pub streams: Vec<String>,
    /// A broker, or an address to POST to. Without one, the sink publishes on central's own broker.
    #[serde(default, deserialize_with = "secret")]
    pub url: Option<Secret>,
    #[serde(default)]
    pub format: SinkFormat,
    #[serde(default)]
    pub send: SinkMode,
    /// A template for the topic, in place of each stream's own.
    pub topic: Option<String>,
    #[serde(default)]
    pub start: SinkStart,
    /// How long readings are held back for earlier ones that do not come.
    #[serde(default = "default_backlog_wait")]
    pub backlog_wait: Span,
    pub username: Option<String>,
    pub password: Option<SecretSource>,
    pub token: Option<SecretSource>,
    pub client_id: Option<String>,
    pub tls: Option<TlsFiles>,
    /// Whether the target is the broker of central's gateways.
    #[serde(skip)]
    is_on_own_broker: bool,
}

fn default_backlog_wait() -> Span {
    Span::from_nanos(15 * MINUTE)
}

/// Where a new sink begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SinkStart {
    /// With all that the store has.
    #[default]
    History,
    /// With what is stored from now on.
    Now,
}

/// Where a sink sends.
pub(crate) enum Endpoint {
    OwnBroker,
    Broker(BrokerUrl),
    /// Its query may hold a secret.
    Http(Uri),
}

/// A sink's URL, taken apart.
pub(crate) struct Address {
    pub endpoint: Endpoint,
    /// The user name and the password that the URL holds.
    pub login: Option<(String, Option<Secret>)>,
}

impl Sink {
    /// Parses the URL. The error never quotes it.
    pub(crate) fn address(&self) -> Result<Address> {
        let Some(url) = &self.url else { return Ok(Address { endpoint: Endpoint::OwnBroker, login: None }) };
        let refusal = || {
            anyhow!(
                "url must be mqtt://HOST:PORT, mqtts://HOST:PORT or an http:// or https:// address, with any special \
                 character in a password percent-encoded; leave it out for central's own broker"
            )
        };
        let (scheme, rest) = url.expose().trim().split_once("://").ok_or_else(refusal)?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user_info, host) =
            authority.rsplit_once('@').map_or((None, authority), |(info, host)| (Some(info), host));
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = user_info.map(|info| match info.split_once(':') {
            Some((user, password)) => (decode(user), Some(Secret::new(decode(password)))),
            None => (decode(info), None),
        });
        let scheme = scheme.to_lowercase();
        let plain = format!("{scheme}://{host}{path}");
        let endpoint = if ["http", "https"].contains(&scheme.as_str()) {
            let uri: Uri = plain.parse().map_err(|_| refusal())?;
            // A password with a bare slash would otherwise pass for a port and a path, and be shown.
            let has_bad_port = uri.port_u16().is_none() && uri.host() != Some(host);
            ensure!(!host.is_empty() && !has_bad_port && !uri.path().contains('@'), refusal());
            Endpoint::Http(uri)
        } else {
            // A query would otherwise pass for a part of the host's name, and be shown.
            ensure!(!path.contains('?'), refusal());
            Endpoint::Broker(plain.parse().map_err(|_| refusal())?)
        };
        Ok(Address { endpoint, login })
    }

    /// Returns whether messages have topics, which they have unless they are POSTed.
    pub(crate) fn is_mqtt(&self) -> bool {
        !matches!(self.address(), Ok(Address { endpoint: Endpoint::Http(_), .. }))
    }

    /// Returns whether a topic belongs to central and its gateways at this sink's target.
    pub(crate) fn is_reserved(&self, topic: &str) -> bool {
        self.is_on_own_broker && topic.split('/').next().is_some_and(|level| RESERVED_TOPICS.contains(&level))
    }

    pub(crate) fn definition(&self) -> Result<SinkDefinition> {
        let target = match self.address()?.endpoint {
            Endpoint::OwnBroker => None,
            Endpoint::Broker(url) => Some(url.to_string()),
            Endpoint::Http(uri) => uri.to_string().split('?').next().map(String::from),
        };
        Ok(SinkDefinition {
            streams: self.streams.clone(),
            target,
            format: self.format,
            send: self.send,
            topic: self.topic.clone(),
        })
    }

    fn prepare(&mut self, broker: &Broker) -> Result<()> {
        ensure!(
            !self.streams.is_empty(),
            "streams is empty; list the streams to send, as in streams = [\"pump\"]"
        );
        let mut seen = HashSet::new();
        for stream in &self.streams {
            check_name("a stream's name", stream).map_err(|cause| anyhow!("in streams, {cause}"))?;
            ensure!(seen.insert(stream), "streams has {stream:?} twice; list it once");
        }
        let address = self.address()?;
        self.is_on_own_broker = match &address.endpoint {
            Endpoint::OwnBroker => true,
            Endpoint::Broker(url) => is_own_broker(url, broker),
            Endpoint::Http(_) => false,
        };
        self.check_credentials(&address)?;
        self.check_precision(&address.endpoint)?;
        self.check_topic()
    }

    fn check_precision(&self, endpoint: &Endpoint) -> Result<()> {
        let (Endpoint::Http(uri), SinkFormat::Influx) = (endpoint, self.format) else { return Ok(()) };
        let pairs = uri.query().unwrap_or_default().split('&');
        ensure!(
            pairs
                .filter_map(|pair| pair.strip_prefix("precision="))
                .all(|unit| ["n", "ns", "nanosecond"].contains(&unit)),
            "the sink writes times in nanoseconds; take precision out of url"
        );
        Ok(())
    }

    fn check_credentials(&self, Address { endpoint, login }: &Address) -> Result<()> {
        ensure!(
            login.is_none() || self.username.is_none(),
            "url has a user name already; take it out, or leave out username"
        );
        let has_user = login.is_some() || self.username.is_some();
        ensure!(has_user || self.password.is_none(), "password needs a username");
        ensure!(
            self.password.is_none() || login.as_ref().is_none_or(|(_, password)| password.is_none()),
            "url has a password already; take it out, or leave out password"
        );
        ensure!(!has_user || self.token.is_none(), "give either a token, or a username and a password");
        match endpoint {
            Endpoint::OwnBroker => ensure!(
                !has_user && self.token.is_none() && self.tls.is_none(),
                "username, password, token and tls need a url; on its own broker, central uses the settings of [broker]"
            ),
            Endpoint::Broker(url) => {
                ensure!(
                    self.token.is_none(),
                    "token is for an HTTP url; a broker takes username and password"
                );
                ensure!(url.tls || self.tls.is_none(), "tls needs a url that begins with mqtts://");
            }
            Endpoint::Http(uri) => {
                ensure!(
                    self.topic.is_none() && self.client_id.is_none(),
                    "topic and client_id are for a broker, and this url is POSTed to; leave them out"
                );
                if let Some(tls) = &self.tls {
                    ensure!(uri.scheme_str() == Some("https"), "tls needs a url that begins with https://");
                    ensure!(
                        tls.server_name.is_none() && tls.alpn.is_none(),
                        "tls.server_name and tls.alpn are for mqtts://; leave them out"
                    );
                    ensure!(
                        tls.cert.is_some() == tls.key.is_some(),
                        "give both tls.cert and tls.key, or neither"
                    );
                }
            }
        }
        Ok(())
    }

    fn check_topic(&self) -> Result<()> {
        let Some(topic) = &self.topic else { return Ok(()) };
        let Some(parts) = topic_template::parse(topic).filter(|parts| !parts.is_empty()) else {
            bail!(
                "topic is empty or has a stray brace; write it as in \"plant/{{gateway}}/{{stream}}/{{device}}\""
            );
        };
        let is_forbidden = |letter: char| letter.is_control() || matches!(letter, '+' | '#');
        ensure!(
            !parts.iter().any(|part| matches!(part, Part::Literal(text) if text.contains(is_forbidden))),
            "topic is published to, so it cannot hold +, # or a control character; write a dimension as {{name}}"
        );
        ensure!(
            !self.is_reserved(topic),
            "topic is under cdm/, control/, status/ or centrals/, which central's broker keeps for gateways; begin it \
             with another level, such as out/"
        );
        Ok(())
    }
}

fn is_own_broker(url: &BrokerUrl, broker: &Broker) -> bool {
    let is_same = |other: &BrokerUrl| {
        other.port == url.port
            && (other.host.eq_ignore_ascii_case(&url.host) || other.is_loopback() && url.is_loopback())
    };
    let is_listened_on = broker.listen.is_some_and(|address| {
        address.port() == url.port && (url.is_loopback() || address.ip().to_string() == url.host)
    });
    is_listened_on || broker.url.iter().chain(&broker.public_url).any(|urls| urls.iter().any(is_same))
}

/// Checks the sinks, and notes which of them publish on central's own broker.
pub(super) fn prepare(sinks: &mut [Sink], broker: &Broker) -> Result<()> {
    ensure!(
        sinks.len() <= MAX_SINKS,
        "there can be at most {MAX_SINKS} [[sink]] tables; give one sink several streams"
    );
    let mut names = HashSet::new();
    for sink in sinks {
        let name = sink.name.clone();
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        ensure!(
            is_plain && (1..=64).contains(&name.len()),
            "in [[sink]], name cannot be {name:?}; use 1 to 64 letters, digits, dots, dashes and underscores"
        );
        ensure!(names.insert(name.clone()), "two [[sink]] tables have the name {name:?}; give each its own");
        sink.prepare(broker).with_context(|| format!("in the [[sink]] named {name}"))?;
    }
    Ok(())
}
