//! The messages on their way to one subscriber.

use std::collections::VecDeque;
use std::sync::Arc;

use rumqttd::protocol::QoS;

use super::Message;
use super::retained::MAX_RETAINED_BYTES;
use crate::sink_mark;

/// A queue always has room for this many messages, so that one large message does not shut out the next.
const MIN_QUEUED_MESSAGES: usize = 16;
const MAX_IN_FLIGHT: usize = 100;
const MAX_IN_FLIGHT_BYTES: usize = 1 << 20;

/// What a client has said that it can take. Only MQTT 5 can say so.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveLimits {
    pub max_in_flight: Option<u16>,
    pub max_packet: Option<u32>,
}

/// A PUBLISH to send.
#[derive(Clone)]
pub struct Delivery {
    pub message: Arc<Message>,
    /// `None` at QoS 0.
    pub id: Option<u16>,
    pub retain: bool,
    pub is_resend: bool,
}

/// A message that waits to be sent to the subscriber.
pub struct Queued {
    pub message: Arc<Message>,
    pub qos: QoS,
    pub retain: bool,
    /// The message comes from the retained messages, in answer to a SUBSCRIBE, and is not a live one.
    pub is_stored: bool,
}

#[derive(Default)]
pub struct Outbox {
    queue: VecDeque<Queued>,
    live_bytes: usize,
    stored_bytes: usize,
    /// Sent at QoS 1 on this connection, and not acknowledged.
    in_flight: VecDeque<Delivery>,
    /// Left in flight by earlier connections.
    to_resend: VecDeque<Delivery>,
    in_flight_bytes: usize,
    last_id: u16,
}

impl Outbox {
    /// Queues a message, or returns false if the queue is full. Retained messages have a limit of their
    /// own, which is large enough for all of them.
    pub fn push(&mut self, queued: Queued, max_live_bytes: usize) -> bool {
        let (bytes, max_bytes) = match queued.is_stored {
            true => (&mut self.stored_bytes, MAX_RETAINED_BYTES),
            false => (&mut self.live_bytes, max_live_bytes),
        };
        if *bytes >= max_bytes && self.queue.len() >= MIN_QUEUED_MESSAGES {
            return false;
        }
        *bytes += queued.message.size();
        self.queue.push_back(queued);
        true
    }

    /// Returns the size of the waiting messages, apart from the retained ones that answer a SUBSCRIBE.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Returns the next message to send, or `None` if there is none or the window is full.
    /// Messages that are too large for the client are dropped, as MQTT 5 requires.
    pub fn poll(&mut self, limits: ReceiveLimits) -> Option<Delivery> {
        loop {
            let delivery = self.next_delivery(limits)?;
            if limits.max_packet.is_some_and(|max| packet_size(&delivery) > max as usize) {
                continue;
            }
            if delivery.id.is_some() {
                self.in_flight_bytes += delivery.message.size();
                self.in_flight.push_back(delivery.clone());
            }
            return Some(delivery);
        }
    }

    fn next_delivery(&mut self, limits: ReceiveLimits) -> Option<Delivery> {
        let window = limits.max_in_flight.map_or(MAX_IN_FLIGHT, usize::from).clamp(1, MAX_IN_FLIGHT);
        let has_room = self.in_flight.len() < window && self.in_flight_bytes < MAX_IN_FLIGHT_BYTES;
        if !self.to_resend.is_empty() {
            return self.to_resend.pop_front_if(|_| has_room);
        }
        let Queued { message, qos, retain, is_stored } =
            self.queue.pop_front_if(|next| has_room || next.qos == QoS::AtMostOnce)?;
        if is_stored {
            self.stored_bytes -= message.size();
        } else {
            self.live_bytes -= message.size();
        }
        let id = (qos != QoS::AtMostOnce).then(|| self.unused_id());
        Some(Delivery { message, id, retain, is_resend: false })
    }

    fn unused_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            if self.in_flight.iter().all(|delivery| delivery.id != Some(self.last_id)) {
                return self.last_id;
            }
        }
    }

    pub fn acknowledge(&mut self, id: u16) {
        let position = self.in_flight.iter().position(|delivery| delivery.id == Some(id));
        if let Some(delivery) = position.and_then(|position| self.in_flight.remove(position)) {
            self.in_flight_bytes -= delivery.message.size();
        }
    }

    /// Keeps what is in flight for the session's next connection.
    pub fn disconnect(&mut self) {
        while let Some(delivery) = self.in_flight.pop_back() {
            self.to_resend.push_front(Delivery { is_resend: true, ..delivery });
        }
        self.in_flight_bytes = 0;
    }
}

/// Returns the size in bytes of the PUBLISH in MQTT 5, without a topic alias.
pub fn packet_size(Delivery { message, id, .. }: &Delivery) -> usize {
    let id_size = if id.is_some() { 2 } else { 0 };
    let properties_size = 1 + sink_mark::size(message.is_from_sink);
    let body = 2 + message.topic.len() + id_size + properties_size + message.payload.len();
    let length_size = body.ilog(128) as usize + 1;
    1 + length_size + body
}
