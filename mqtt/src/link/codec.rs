//! rumqttc's codecs for MQTT 3.1.1 and 5 behind one pair of functions.

use std::io;

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;

use super::dialer::Dialer;
use super::version::Evidence;
use crate::alias::{IncomingAliases, MAX_ALIASES, TopicName};
use crate::wire::{ProtocolVersion, Receipt, malformed, sizes};
use crate::{Publication, sink_mark};

/// The first bytes of three kinds of packet.
const CONNACK: u8 = 0x20;
const PUBACK: u8 = 0x40;
const DISCONNECT: u8 = 0xe0;
/// The codes with which MQTT 3.1.1 and 5 refuse a version.
const VERSION_REFUSALS: [u8; 2] = [0x01, 0x84];
/// In MQTT 5, this reason code and all higher ones say that something has failed.
const FIRST_FAILURE_CODE: u8 = 0x80;

/// What a broker says on accepting a client. Only MQTT 5 can say any of it.
#[derive(Default)]
pub struct Terms {
    pub keep_alive: Option<u16>,
    pub max_packet: Option<u32>,
    pub max_unconfirmed: Option<u16>,
    pub max_alias: u16,
    pub can_share: bool,
}

/// A packet from the broker, reduced to what a link needs of it.
pub enum Incoming {
    Accepted(Terms),
    Refused {
        code: String,
        evidence: Evidence,
    },
    /// Whether each filter was granted.
    Subscribed(Vec<bool>),
    Message(Publication, Receipt),
    Confirmed(u16),
    Rejected {
        id: u16,
        reason: u8,
    },
    /// The answer to a ping.
    Pong,
    Other,
}

/// A packet for the broker.
pub enum Outgoing<'a> {
    Connect(&'a Dialer),
    Subscribe {
        id: u16,
        filters: &'a [String],
        durable: bool,
    },
    Unsubscribe {
        id: u16,
        filters: &'a [String],
    },
    /// At QoS 1 if it has an id.
    Publish {
        message: &'a Publication,
        name: TopicName<'a>,
        id: Option<u16>,
    },
    Acknowledge(u16),
    Ping,
    Disconnect,
}

/// Decodes one whole packet from the broker.
pub fn decode(
    version: ProtocolVersion,
    mut bytes: BytesMut,
    aliases: &mut IncomingAliases,
) -> io::Result<Incoming> {
    let message = |topic: String, payload: Bytes, retain| Publication {
        retain,
        replay: retain,
        ..Publication::new(topic, payload)
    };
    Ok(match version {
        ProtocolVersion::V311 => match v4::Packet::read(&mut bytes, usize::MAX).map_err(malformed)? {
            v4::Packet::ConnAck(ack) if ack.code == v4::ConnectReturnCode::Success => {
                Incoming::Accepted(Terms::default())
            }
            v4::Packet::ConnAck(ack) => {
                Incoming::Refused { code: format!("{:?}", ack.code), evidence: Evidence::Unrelated }
            }
            v4::Packet::SubAck(ack) => Incoming::Subscribed(
                ack.return_codes.iter().map(|code| *code != v4::SubscribeReasonCode::Failure).collect(),
            ),
            v4::Packet::Publish(sent) => {
                let receipt = Receipt { qos: sent.qos as u8, id: sent.pkid };
                Incoming::Message(message(sent.topic, sent.payload, sent.retain), receipt)
            }
            v4::Packet::PubAck(ack) => Incoming::Confirmed(ack.pkid),
            v4::Packet::PingResp => Incoming::Pong,
            _ => Incoming::Other,
        },
        ProtocolVersion::V5 if bytes[0] == CONNACK => decode_connack_v5(bytes)?,
        ProtocolVersion::V5 if bytes[0] == PUBACK => decode_puback_v5(&bytes)?,
        // The broker hangs up next, which ends the link as it does with MQTT 3.1.1.
        ProtocolVersion::V5 if bytes[0] == DISCONNECT => {
            let reason = body(&bytes)?.first().copied().unwrap_or(0);
            tracing::warn!("the broker is closing the connection with MQTT reason code {reason:#04x}");
            Incoming::Other
        }
        ProtocolVersion::V5 => match v5::Packet::read(&mut bytes, None).map_err(malformed)? {
            v5::Packet::SubAck(ack) => Incoming::Subscribed(
                ack.return_codes
                    .iter()
                    .map(|code| matches!(code, v5::SubscribeReasonCode::Success(_)))
                    .collect(),
            ),
            v5::Packet::Publish(sent) => {
                let v5::PublishProperties { topic_alias, user_properties, .. } =
                    sent.properties.unwrap_or_default();
                let topic =
                    aliases.resolve(String::from_utf8_lossy(&sent.topic).into_owned(), topic_alias)?;
                let is_from_sink = sink_mark::is_among(&user_properties);
                let receipt = Receipt { qos: sent.qos as u8, id: sent.pkid };
                Incoming::Message(
                    Publication { is_from_sink, ..message(topic, sent.payload, sent.retain) },
                    receipt,
                )
            }
            v5::Packet::PingResp(_) => Incoming::Pong,
            _ => Incoming::Other,
        },
    })
}

/// Returns what follows a packet's fixed header.
fn body(packet: &[u8]) -> io::Result<&[u8]> {
    Ok(sizes(packet)?.map_or(&[], |(header, _)| &packet[header..]))
}

/// Decodes a PUBACK by hand, because rumqttc refuses some reason codes that brokers send, such as "packet too large".
fn decode_puback_v5(packet: &[u8]) -> io::Result<Incoming> {
    let [high, low, rest @ ..] = body(packet)? else {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a PUBACK has no packet id"));
    };
    let id = u16::from_be_bytes([*high, *low]);
    Ok(match rest.first() {
        Some(&reason) if reason >= FIRST_FAILURE_CODE => Incoming::Rejected { id, reason },
        _ => Incoming::Confirmed(id),
    })
}

/// Decodes the answer to a CONNECT of MQTT 5. A broker without that version answers in the form of 3.1.1.
fn decode_connack_v5(mut bytes: BytesMut) -> io::Result<Incoming> {
    use v5::ConnectReturnCode as Code;
    if body(&bytes)?.get(1).is_some_and(|code| VERSION_REFUSALS.contains(code)) {
        return Ok(Incoming::Refused {
            code: "UnsupportedProtocolVersion".into(),
            evidence: Evidence::Refusal,
        });
    }
    let v5::Packet::ConnAck(ack) = v5::Packet::read(&mut bytes, None).map_err(malformed)? else {
        return Ok(Incoming::Other);
    };
    let refused = |evidence| Incoming::Refused { code: format!("{:?}", ack.code), evidence };
    Ok(match (ack.code, &ack.properties) {
        (Code::Success, None) => Incoming::Accepted(Terms { can_share: true, ..Terms::default() }),
        (Code::Success, Some(properties)) => Incoming::Accepted(Terms {
            keep_alive: properties.server_keep_alive,
            max_packet: properties.max_packet_size,
            max_unconfirmed: properties.receive_max,
            max_alias: properties.topic_alias_max.unwrap_or(0),
            can_share: properties.shared_subscription_available != Some(0),
        }),
        (
            Code::UnspecifiedError
            | Code::MalformedPacket
            | Code::ProtocolError
            | Code::ImplementationSpecificError,
            _,
        ) => refused(Evidence::Unclear),
        _ => refused(Evidence::Unrelated),
    })
}

/// Appends a packet to `out`. rumqttc writes a CONNECT correctly only if `out` is empty, as it is on a new link.
pub fn encode(version: ProtocolVersion, packet: Outgoing<'_>, out: &mut BytesMut) -> io::Result<()> {
    match version {
        ProtocolVersion::V311 => packet_v4(packet).write(out, usize::MAX).map(drop).map_err(malformed),
        ProtocolVersion::V5 => packet_v5(packet).write(out, None).map(drop).map_err(malformed),
    }
}

fn keep_alive(dialer: &Dialer) -> u16 {
    dialer.keep_alive.as_secs().try_into().unwrap_or(u16::MAX)
}

fn packet_v4(packet: Outgoing<'_>) -> v4::Packet {
    use rumqttc::QoS;
    let qos = |is_acknowledged| if is_acknowledged { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    match packet {
        Outgoing::Connect(dialer) => v4::Packet::Connect(v4::Connect {
            keep_alive: keep_alive(dialer),
            clean_session: !dialer.durable,
            login: dialer.login.as_ref().map(|(user, password)| v4::Login::new(user, password.expose())),
            last_will: dialer
                .will
                .as_ref()
                .map(|will| v4::LastWill::new(&will.topic, will.payload.to_vec(), QoS::AtMostOnce, false)),
            ..v4::Connect::new(&dialer.client_id)
        }),
        Outgoing::Subscribe { id, filters, durable } => v4::Packet::Subscribe(v4::Subscribe {
            pkid: id,
            filters: filters
                .iter()
                .map(|filter| v4::SubscribeFilter::new(filter.clone(), qos(durable)))
                .collect(),
        }),
        Outgoing::Unsubscribe { id, filters } => {
            v4::Packet::Unsubscribe(v4::Unsubscribe { pkid: id, topics: filters.to_vec() })
        }
        Outgoing::Publish { message, id, .. } => {
            let Publication { topic, payload, retain, .. } = message.clone();
            v4::Packet::Publish(v4::Publish {
                dup: false,
                qos: qos(id.is_some()),
                retain,
                topic,
                pkid: id.unwrap_or(0),
                payload,
            })
        }
        Outgoing::Acknowledge(id) => v4::Packet::PubAck(v4::PubAck::new(id)),
        Outgoing::Ping => v4::Packet::PingReq,
        Outgoing::Disconnect => v4::Packet::Disconnect,
    }
}

/// Apart from aliases, MQTT 5 serves shared and durable subscriptions. It lets a subscriber have any number of
/// messages unacknowledged, where a 3.1.1 broker sends a few and drops what overflows its queue behind them.
fn packet_v5(packet: Outgoing<'_>) -> v5::Packet {
    use rumqttc::v5::mqttbytes::QoS;
    let qos = |is_acknowledged| if is_acknowledged { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    match packet {
        Outgoing::Connect(dialer) => {
            let properties = v5::ConnectProperties {
                session_expiry_interval: dialer.durable.then_some(u32::MAX),
                receive_maximum: dialer.needs_v5().then_some(u16::MAX),
                topic_alias_max: dialer.use_aliases.then_some(MAX_ALIASES),
                ..v5::ConnectProperties::new()
            };
            v5::Packet::Connect(
                v5::Connect {
                    keep_alive: keep_alive(dialer),
                    client_id: dialer.client_id.clone(),
                    clean_start: !dialer.durable,
                    properties: Some(properties),
                },
                dialer.will.as_ref().map(|will| {
                    v5::LastWill::new(&will.topic, will.payload.to_vec(), QoS::AtMostOnce, false, None)
                }),
                dialer.login.as_ref().map(|(user, password)| v5::Login::new(user, password.expose())),
            )
        }
        Outgoing::Subscribe { id, filters, durable } => {
            let filters = filters.iter().map(|filter| v5::Filter {
                nolocal: !filter.starts_with("$share"),
                ..v5::Filter::new(filter, qos(durable))
            });
            v5::Packet::Subscribe(v5::Subscribe { pkid: id, filters: filters.collect(), properties: None })
        }
        Outgoing::Unsubscribe { id, filters } => {
            v5::Packet::Unsubscribe(v5::Unsubscribe { pkid: id, filters: filters.to_vec(), properties: None })
        }
        Outgoing::Publish { message, name, id } => {
            let properties = (name.alias.is_some() || message.is_from_sink).then(|| v5::PublishProperties {
                topic_alias: name.alias,
                user_properties: sink_mark::properties(message.is_from_sink),
                ..Default::default()
            });
            v5::Packet::Publish(v5::Publish {
                retain: message.retain,
                pkid: id.unwrap_or(0),
                ..v5::Publish::new(name.topic, qos(id.is_some()), message.payload.clone(), properties)
            })
        }
        Outgoing::Acknowledge(id) => v5::Packet::PubAck(v5::PubAck::new(id, None)),
        Outgoing::Ping => v5::Packet::PingReq(v5::PingReq),
        Outgoing::Disconnect => {
            v5::Packet::Disconnect(v5::Disconnect::new(v5::DisconnectReasonCode::NormalDisconnection))
        }
    }
}
