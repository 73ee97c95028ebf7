//! Opens a broker connection as a gateway, for the proxy of that gateway's datagram session.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use weir_cdm::control::{self, Status};
use weir_mqtt::Publication;
use weir_mqtt::broker::{Access, Broker};
use weir_mqtt::link::{Dialer, Link};

use crate::config::Config;
use crate::features::access;
use crate::features::credentials::Authority;
use crate::runtime::health::Health;
use crate::transport::mqtt;

/// The gateway for which a connection is made.
#[derive(Clone)]
pub struct Gateway {
    pub id: String,
    /// Where it was when it opened its session, for the embedded broker's log.
    pub address: SocketAddr,
    pub keep_alive: Duration,
}

pub struct Connector {
    /// `None` if central uses an existing broker.
    embedded: Option<Arc<Broker>>,
    /// The settings that all connections start from. For an existing broker, they are central's own.
    template: Dialer,
    /// `None` unless the broker knows gateways by the certificates of this authority.
    authority: Option<Authority>,
    health: Health,
}

impl Connector {
    /// This reads central's password and certificates for an existing broker, so it blocks.
    pub fn new(
        config: &Config,
        embedded: Option<Arc<Broker>>,
        authority: Authority,
        health: Health,
    ) -> Result<Self> {
        let template = match embedded {
            Some(_) => Dialer::in_process(String::new()),
            None => mqtt::new_dialer(config, String::new())?,
        };
        Ok(Self { embedded, template, authority: config.broker.certificates.then_some(authority), health })
    }

    /// Returns whether central itself is connected to the broker.
    pub fn has_broker(&self) -> bool {
        self.health.has_broker()
    }

    /// Connects with the gateway's client id and will, and subscribes to its control topics.
    pub async fn connect(&self, gateway: &Gateway) -> Result<Link> {
        let Gateway { id: gateway, address, keep_alive } = gateway;
        let mut dialer = self.template.clone();
        dialer.client_id = format!("weir-{gateway}");
        dialer.filters = vec![format!("{}/#", control::control_topic(gateway))];
        dialer.will =
            Some(Publication::new(control::status_topic(gateway), control::encode(&Status::Offline)));
        if let Some(broker) = &self.embedded {
            // With the same access as the gateway's own MQTT connection, each of the two replaces the other.
            let access =
                if self.authority.is_some() { access::of_gateway(gateway) } else { Access::Everything };
            return Ok(dialer.connect_over(broker.open_in_process(access, *address)).await?);
        }
        // If this central dies, the others count on the will within one and a half of the gateway's keep-alives.
        dialer.keep_alive = dialer.keep_alive.min(*keep_alive);
        if let Some(authority) = &self.authority {
            dialer.set_identity(&authority.proxy_identity(gateway)?);
        }
        dialer.connect().await.map_err(|error| match (error.kind(), self.access_remedy(gateway)) {
            (ErrorKind::PermissionDenied, Some(remedy)) => anyhow!("{error}; {remedy}"),
            _ => error.into(),
        })
    }

    /// Returns what to do if the broker refuses this gateway's proxy. `None` for the embedded broker.
    pub fn access_remedy(&self, gateway: &str) -> Option<String> {
        match (&self.embedded, &self.authority) {
            (Some(_), _) => None,
            (None, Some(_)) => Some("renew the broker's ACL file with `weir gateway acl`".into()),
            (None, None) => Some(format!(
                "let central's account write cdm/# and status/#, and read control/#, with the client id weir-{gateway}"
            )),
        }
    }
}
