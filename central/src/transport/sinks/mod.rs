//! The targets of sinks: another MQTT broker, central's embedded broker, or an HTTP server.

mod embedded;
mod http;
mod mqtt;

use std::sync::Arc;

use anyhow::{Context, Result};
use weir_mqtt::broker::Broker;
use weir_mqtt::link::Dialer;
use weir_mqtt::{Publication, Secret};

use super::mqtt::new_dialer;
use crate::config::{Config, Endpoint, Sink};
use crate::features::access::sink_user;
use crate::features::credentials::Authority;
use crate::features::sinks::{Message, Refusal};
use crate::model::SinkMode;
use crate::runtime::sinks::Target;
use embedded::EmbeddedTarget;
use http::HttpTarget;
use mqtt::BrokerTarget;

/// The target of any sink.
pub enum AnyTarget {
    Embedded(EmbeddedTarget),
    Broker(Box<BrokerTarget>),
    Http(HttpTarget),
}

impl AnyTarget {
    /// Reads the sink's secrets and certificates from their files, and connects to nothing yet.
    pub fn new(config: &Config, sink: &Sink, embedded: Option<Arc<Broker>>) -> Result<Self> {
        Self::read(config, sink, embedded).with_context(|| format!("in the [[sink]] named {}", sink.name))
    }

    fn read(config: &Config, sink: &Sink, embedded: Option<Arc<Broker>>) -> Result<Self> {
        let address = sink.address()?;
        let (url_user, url_password) = address.login.unzip();
        let password = sink.password.as_ref().map(|source| source.read(&config.folder)).transpose()?;
        // An empty password is not sent to a broker.
        let password = password.or(url_password.flatten()).unwrap_or(Secret::new(""));
        let login = sink.username.clone().or(url_user).map(|user| (user, password));
        let retains = sink.send == SinkMode::Latest;
        // A new leader connects under the same id, which ends the old leader's connection.
        let client_id = sink.client_id.clone().unwrap_or_else(|| format!("weir-sink-{}", sink.name));
        let mut dialer = match (address.endpoint, embedded) {
            (Endpoint::Http(uri), _) => {
                return HttpTarget::new(sink, uri, login, &config.folder).map(Self::Http);
            }
            (Endpoint::OwnBroker, Some(broker)) => {
                return Ok(Self::Embedded(EmbeddedTarget::new(broker, retains)));
            }
            (Endpoint::OwnBroker, None) => {
                let mut dialer = new_dialer(config, String::new())?;
                // A broker may take the client id from the certificate, and would then evict central for the sink.
                if config.broker.certificates {
                    dialer.set_identity(
                        &Authority::open(&config.data_dir())?.proxy_identity(&sink_user(sink))?,
                    );
                }
                dialer
            }
            (Endpoint::Broker(url), _) => {
                let mut dialer = Dialer::new(url, String::new(), sink.tls.as_ref(), &config.folder)?;
                dialer.login = login;
                dialer
            }
        };
        dialer.client_id = client_id;
        Ok(Self::Broker(Box::new(BrokerTarget::new(dialer, retains))))
    }
}

impl Target for AnyTarget {
    async fn connect(&mut self) -> Result<bool> {
        match self {
            Self::Embedded(target) => Ok(target.connect()),
            Self::Broker(target) => target.connect().await,
            Self::Http(_) => Ok(false),
        }
    }

    async fn deliver(&mut self, messages: &[Message]) -> Result<Vec<Refusal>> {
        match self {
            Self::Embedded(target) => target.deliver(messages).await.map(|()| Vec::new()),
            Self::Broker(target) => target.deliver(messages).await,
            Self::Http(target) => target.deliver(messages).await,
        }
    }

    async fn watch(&mut self) -> anyhow::Error {
        match self {
            Self::Broker(target) => target.watch().await,
            Self::Embedded(_) | Self::Http(_) => std::future::pending().await,
        }
    }

    fn disconnect(&mut self) {
        if let Self::Broker(target) = self {
            target.disconnect();
        }
    }
}

fn publication(message: &Message, retain: bool) -> Publication {
    Publication { retain, is_from_sink: true, ..Publication::new(&message.topic, message.payload.clone()) }
}
