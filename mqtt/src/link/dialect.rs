//! rumqttc's two packet codecs behind one type.

use std::io;

use bytes::BytesMut;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;

use super::{Dialer, Receipt};
use crate::Publication;
use crate::wire::malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    V311,
    V5,
}

/// What a broker sent, as far as a link cares.
pub enum Heard {
    Welcome {
        keep_alive: Option<u16>,
        can_share: bool,
    },
    Refusal(String),
    /// Whether each filter was granted.
    Subscribed(Vec<bool>),
    Message(Publication, Receipt),
    Confirmed(u16),
    Other,
}

pub enum Say<'a> {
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
    Publish(&'a Publication, Option<u16>),
    Acknowledge(u16),
    Ping,
    Disconnect,
}

impl Dialect {
    pub fn read(self, mut bytes: BytesMut) -> io::Result<Heard> {
        let message = |topic, payload, retain, qos, id| {
            let message = Publication { topic, payload, retain, replay: retain, oversize: None };
            Heard::Message(message, Receipt { qos, id })
        };
        Ok(match self {
            Self::V311 => match v4::Packet::read(&mut bytes, usize::MAX).map_err(malformed)? {
                v4::Packet::ConnAck(ack) if ack.code == v4::ConnectReturnCode::Success => {
                    Heard::Welcome { keep_alive: None, can_share: false }
                }
                v4::Packet::ConnAck(ack) => Heard::Refusal(format!("{:?}", ack.code)),
                v4::Packet::SubAck(ack) => Heard::Subscribed(
                    ack.return_codes.iter().map(|code| *code != v4::SubscribeReasonCode::Failure).collect(),
                ),
                v4::Packet::Publish(sent) => {
                    message(sent.topic, sent.payload, sent.retain, sent.qos as u8, sent.pkid)
                }
                v4::Packet::PubAck(ack) => Heard::Confirmed(ack.pkid),
                _ => Heard::Other,
            },
            Self::V5 => match v5::Packet::read(&mut bytes, None).map_err(malformed)? {
                v5::Packet::ConnAck(ack) if ack.code == v5::ConnectReturnCode::Success => Heard::Welcome {
                    can_share: ack
                        .properties
                        .as_ref()
                        .and_then(|properties| properties.shared_subscription_available)
                        != Some(0),
                    keep_alive: ack.properties.and_then(|properties| properties.server_keep_alive),
                },
                v5::Packet::ConnAck(ack) => Heard::Refusal(format!("{:?}", ack.code)),
                v5::Packet::SubAck(ack) => Heard::Subscribed(
                    ack.return_codes
                        .iter()
                        .map(|code| matches!(code, v5::SubscribeReasonCode::Success(_)))
                        .collect(),
                ),
                v5::Packet::Publish(sent) => message(
                    String::from_utf8_lossy(&sent.topic).into_owned(),
                    sent.payload,
                    sent.retain,
                    sent.qos as u8,
                    sent.pkid,
                ),
                _ => Heard::Other,
            },
        })
    }

    /// rumqttc writes a CONNECT correctly only at the start of a buffer, which is where it goes.
    pub fn write(self, say: Say<'_>, out: &mut BytesMut) -> io::Result<()> {
        match self {
            Self::V311 => packet_v4(say).write(out, usize::MAX).map(drop).map_err(malformed),
            Self::V5 => packet_v5(say).write(out, None).map(drop).map_err(malformed),
        }
    }
}

fn keep_alive(dialer: &Dialer) -> u16 {
    dialer.keep_alive.as_secs().try_into().unwrap_or(u16::MAX)
}

fn packet_v4(say: Say<'_>) -> v4::Packet {
    use rumqttc::QoS;
    let qos = |once_at_least| if once_at_least { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    match say {
        Say::Connect(dialer) => v4::Packet::Connect(v4::Connect {
            keep_alive: keep_alive(dialer),
            clean_session: !dialer.durable,
            login: dialer.login.as_ref().map(|(user, password)| v4::Login::new(user, password.expose())),
            last_will: dialer
                .will
                .as_ref()
                .map(|will| v4::LastWill::new(&will.topic, will.payload.to_vec(), QoS::AtMostOnce, false)),
            ..v4::Connect::new(&dialer.client_id)
        }),
        Say::Subscribe { id, filters, durable } => v4::Packet::Subscribe(v4::Subscribe {
            pkid: id,
            filters: filters
                .iter()
                .map(|filter| v4::SubscribeFilter::new(filter.clone(), qos(durable)))
                .collect(),
        }),
        Say::Unsubscribe { id, filters } => {
            v4::Packet::Unsubscribe(v4::Unsubscribe { pkid: id, topics: filters.to_vec() })
        }
        Say::Publish(message, id) => {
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
        Say::Acknowledge(id) => v4::Packet::PubAck(v4::PubAck::new(id)),
        Say::Ping => v4::Packet::PingReq,
        Say::Disconnect => v4::Packet::Disconnect,
    }
}

/// Only those who share, and durable subscribers, speak MQTT 5. It lets these take any number of messages unacknowledged,
/// where a 3.1.1 broker sends a few and drops what overflows its queue behind them.
fn packet_v5(say: Say<'_>) -> v5::Packet {
    use rumqttc::v5::mqttbytes::QoS;
    let qos = |once_at_least| if once_at_least { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    match say {
        Say::Connect(dialer) => {
            let properties = v5::ConnectProperties {
                session_expiry_interval: dialer.durable.then_some(u32::MAX),
                receive_maximum: Some(u16::MAX),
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
        Say::Subscribe { id, filters, durable } => {
            let filters = filters.iter().map(|filter| v5::Filter {
                nolocal: !filter.starts_with("$share"),
                ..v5::Filter::new(filter, qos(durable))
            });
            v5::Packet::Subscribe(v5::Subscribe { pkid: id, filters: filters.collect(), properties: None })
        }
        Say::Unsubscribe { id, filters } => {
            v5::Packet::Unsubscribe(v5::Unsubscribe { pkid: id, filters: filters.to_vec(), properties: None })
        }
        Say::Publish(message, id) => v5::Packet::Publish(v5::Publish {
            retain: message.retain,
            pkid: id.unwrap_or(0),
            ..v5::Publish::new(&message.topic, qos(id.is_some()), message.payload.clone(), None)
        }),
        Say::Acknowledge(id) => v5::Packet::PubAck(v5::PubAck::new(id, None)),
        Say::Ping => v5::Packet::PingReq(v5::PingReq),
        Say::Disconnect => {
            v5::Packet::Disconnect(v5::Disconnect::new(v5::DisconnectReasonCode::NormalDisconnection))
        }
    }
}
