//! Makes a connection to central over MQTT or UDP, and gives both kinds one interface.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use bytes::Bytes;
use weir_cdm::billing::Transport;
use weir_cdm::control::{self, Status};
use weir_datagram::Delivery;
use weir_mqtt::link::{Dialer, Link, Received};
use weir_mqtt::{Meter, Publication};

use super::datagram::{DatagramDialer, DatagramLink};
use super::key_file;
use crate::config::{self, Config};
use crate::uplink::{Dial, Ending, Outgoing, Terms};

/// The name in the certificate that central's own authority gives to its broker.
const CENTRAL_NAME: &str = "weir-central";
/// The longest name of a stream.
const MAX_NAME_BYTES: usize = 64;

/// Connects to central over either transport.
pub(in crate::service) struct Connector {
    mqtt: Dialer,
    /// `None` unless the config file asks for UDP.
    datagrams: Option<DatagramDialer>,
}

impl Connector {
    /// Reads the password, the certificates and the datagram key from their files.
    pub fn new(config: &Config, meter: Arc<Meter>) -> Result<Self> {
        let mqtt = mqtt_dialer(config, meter.clone())?;
        let datagrams = match config.uplink.transport {
            Transport::Mqtt => None,
            Transport::Udp => Some(datagram_dialer(config, meter)?),
        };
        Ok(Self { mqtt, datagrams })
    }

    pub(super) fn meter(&self) -> &Arc<Meter> {
        &self.mqtt.meter
    }

    /// Makes one attempt. A failure is logged, and returned as the attempt's ending.
    pub(super) async fn connect(&mut self, dial: Dial) -> Result<Connection, Ending> {
        // An outage of DNS says nothing about UDP. Failing this attempt makes the uplink try datagrams again.
        if dial.transport == Transport::Mqtt
            && let Some(dialer) = &mut self.datagrams
            && dialer.has_regained_address().await
        {
            return Err(Ending::Unreachable);
        }
        let (error, is_refusal) = match (dial.transport, &mut self.datagrams) {
            (Transport::Udp, Some(dialer)) => match dialer.connect(dial.keep_alive).await {
                Ok(link) => return Ok(Connection::Datagrams(Box::new(link))),
                Err(error) => {
                    let is_refusal = error.kind() == ErrorKind::PermissionDenied;
                    (error, is_refusal)
                }
            },
            _ => {
                let connections_before = self.mqtt.meter.connections.load(Relaxed);
                self.mqtt.keep_alive = dial.keep_alive;
                let error = match self.mqtt.connect().await {
                    Ok(link) => return Ok(Connection::Mqtt(Box::new(link))),
                    Err(error) => error,
                };
                let was_reached = self.mqtt.meter.connections.load(Relaxed) > connections_before;
                let was_turned_down = matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
                );
                (error, was_reached && was_turned_down)
            }
        };
        tracing::warn!("{error}; trying again");
        Err(if is_refusal { Ending::Refused } else { Ending::Unreachable })
    }

    /// Takes note of a connection that has failed, or is about to be closed.
    pub(super) fn handle_ended(&mut self, connection: &Connection) {
        if let (Some(dialer), Connection::Datagrams(link)) = (&mut self.datagrams, connection) {
            dialer.handle_ended(link);
        }
    }
}

fn mqtt_dialer(config: &Config, meter: Arc<Meter>) -> Result<Dialer> {
    let Config { id, uplink, folder, .. } = config;
    let client_id = uplink.client_id.clone().unwrap_or_else(|| format!("weir-{id}"));
    let mut dialer = Dialer::to_any(&uplink.url, client_id, uplink.tls.as_ref(), folder)?;
    for url in uplink.url.iter().filter(|url| !url.tls && !url.is_loopback()) {
        tracing::warn!("the uplink to {url} is not encrypted; use mqtts://");
    }
    dialer.login = config::read_login(uplink.username.as_ref(), uplink.password.as_ref(), folder)?;
    dialer.filters = vec![format!("{}/#", control::control_topic(id))];
    dialer.will = Some(Publication::new(control::status_topic(id), control::encode(&Status::Offline)));
    dialer.meter = meter;
    dialer.may_be_slow = true;
    dialer.lazy_pings = true;
    dialer.use_aliases = true;
    // A broker with central's certificate is the embedded one or Mosquitto. A hosted one may not allow this.
    dialer.subscribe_early =
        uplink.tls.as_ref().is_some_and(|tls| tls.server_name.as_deref() == Some(CENTRAL_NAME));
    Ok(dialer)
}

fn datagram_dialer(config: &Config, meter: Arc<Meter>) -> Result<DatagramDialer> {
    let uplink = &config.uplink;
    let mut settings = key_file::read(config)?;
    settings.datagram_bytes = uplink.datagram.max_bytes();
    let urls = uplink.datagram.url.clone().unwrap_or_else(|| (&uplink.url).into());
    Ok(DatagramDialer::new(urls, settings, meter))
}

/// An open connection to central.
pub(super) enum Connection {
    Mqtt(Box<Link>),
    Datagrams(Box<DatagramLink>),
}

impl Connection {
    pub fn url(&self) -> String {
        match self {
            Self::Mqtt(link) => link.url.to_string(),
            Self::Datagrams(link) => link.url.to_string(),
        }
    }

    /// Returns what the broker has set for this gateway. `None` for a datagram session, which gets what it asks for.
    pub fn terms(&self, gateway: &str) -> Option<Terms> {
        let Self::Mqtt(link) = self else { return None };
        let longest_topic = control::frame_topic(gateway, &"x".repeat(MAX_NAME_BYTES));
        Some(Terms { keep_alive: link.keep_alive(), max_message_bytes: link.max_payload(&longest_topic) })
    }

    /// Queues a message. All that is queued leaves in one write, during [`Self::receive`].
    pub fn publish(&mut self, Outgoing { message, delivery }: &Outgoing) {
        match self {
            Self::Mqtt(link) => {
                link.publish(message);
                if *delivery != Delivery::Lazy {
                    link.expect_answer();
                }
            }
            Self::Datagrams(link) => link.publish(message, *delivery),
        }
    }

    /// Waits for central's messages, and returns their payloads. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Vec<Bytes>> {
        match self {
            Self::Mqtt(link) => {
                let messages = link.receive().await?.into_iter().filter_map(Received::into_message);
                Ok(messages.map(|(message, _)| message.payload).collect())
            }
            Self::Datagrams(link) => link.receive().await,
        }
    }

    /// Returns the ending of a connection whose [`Self::receive`] has just failed.
    pub fn loss(&self) -> Ending {
        match self {
            Self::Mqtt(link) => link.idle_failure().map_or(Ending::Lost, |failure| Ending::LostWhileIdle {
                idle: failure.idle,
                longest_survived: link.longest_idle_survived(),
            }),
            Self::Datagrams(_) => Ending::Lost,
        }
    }

    /// Sends a last message and hangs up, so that the will is not published.
    pub async fn close(mut self, farewell: Publication) {
        self.publish(&Outgoing { message: farewell, delivery: Delivery::Normal });
        match self {
            Self::Mqtt(link) => link.close().await,
            Self::Datagrams(link) => link.close().await,
        }
    }
}
