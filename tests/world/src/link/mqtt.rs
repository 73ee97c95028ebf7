//! An MQTT connection over TLS, and a broker that may lose, repeat and reorder what it passes on.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use weir_cdm::billing::Transport;
use weir_cdm::time::{Time, from_nanos};
use weir_gateway::uplink::Ending;
use weir_mqtt::Publication;

use super::{Connection, Limits, Medium, Which};
use crate::World;

/// A ping is late by the keep-alive divided by this, as that of the real link is.
const PING_GRACE_DIVISOR: i64 = 200;

pub(super) struct Socket {
    /// The gateway's messages, each with the time that its last byte reaches the broker.
    sending: VecDeque<(Time, Publication)>,
    /// When both ends find out that the link has died without a word.
    times_out: Option<Time>,
    /// The topics that have an alias.
    aliased: BTreeSet<String>,
    last_written: Time,
    /// When a packet last crossed in either direction.
    last_packet: Time,
    longest_survived: i64,
}

impl Socket {
    pub fn is_sending(&self) -> bool {
        !self.sending.is_empty()
    }

    pub fn is_dead(&self) -> bool {
        self.times_out.is_some()
    }

    pub fn kill(&mut self, times_out: Time) {
        self.sending.clear();
        self.times_out.get_or_insert(times_out);
    }

    /// Notes that the gateway writes. Fails if a router has forgotten the connection, and so resets it.
    fn write(&mut self, limits: &Limits, now: Time) -> Result<(), Ending> {
        let idle = now - self.last_packet;
        if limits.forgets_after(idle) && !self.is_dead() {
            let longest_survived = from_nanos(self.longest_survived);
            return Err(Ending::LostWhileIdle { idle: from_nanos(idle), longest_survived });
        }
        self.longest_survived = self.longest_survived.max(idle);
        self.last_written = now;
        self.last_packet = self.last_packet.max(now);
        Ok(())
    }

    /// Returns the bill for messages that go together. A topic is spelt out only the first time.
    fn bill(&mut self, messages: &[Publication]) -> u64 {
        if messages.is_empty() {
            return 0;
        }
        Transport::Mqtt.cut(messages.iter().map(|message| {
            let is_new = self.aliased.insert(message.topic.clone());
            message.payload.len() + if is_new { message.topic.len() } else { 0 }
        }))
    }
}

impl World {
    pub(super) fn open_socket(&mut self, which: Which, keep_alive: Duration) -> Result<Socket, Ending> {
        if self.limits.blocks_mqtt {
            return Err(Ending::Unreachable);
        }
        self.connections += 1;
        self.charge(which, self.limits.handshake);
        if self.limits.max_keep_alive.is_some_and(|most| keep_alive > most) {
            return Err(Ending::Refused);
        }
        Ok(Socket {
            sending: VecDeque::new(),
            times_out: None,
            aliased: BTreeSet::new(),
            last_written: self.now,
            last_packet: self.now,
            longest_survived: 0,
        })
    }

    /// Sends the pings that have come due, and ends a connection that is found dead.
    pub(super) fn keep_socket(&mut self) {
        let Some(Connection { of, keep_alive, medium: Medium::Mqtt(socket), .. }) = &mut self.link.connection
        else {
            return;
        };
        let of = *of;
        let keep_alive = keep_alive.as_nanos() as i64;
        let interval = keep_alive + keep_alive / PING_GRACE_DIVISOR;
        let mut ending = socket.times_out.filter(|&time| time <= self.now).map(|_| Ending::Lost);
        let mut pings = 0;
        while ending.is_none() && !socket.is_dead() && socket.last_written + interval <= self.now {
            pings += 1;
            ending = socket.write(&self.limits, socket.last_written + interval).err();
        }
        let bytes = pings * Transport::Mqtt.ping();
        self.charge(of, bytes);
        self.billed_for_pings += bytes;
        if let Some(ending) = ending {
            self.disconnect(ending);
        }
    }

    /// Sends a goodbye and disconnects, so that there is no will.
    pub(super) fn leave_broker(&mut self, goodbye: Publication) {
        // These are the DISCONNECT, the alert that closes TLS, and the segments that close TCP.
        const CLOSING_BYTES: u64 = 2 + 24 + 3 * 52;
        let Some(Medium::Mqtt(mut socket)) = self.end_at_gateway(Ending::HungUp) else { return };
        self.charge(Which::First, socket.bill(std::slice::from_ref(&goodbye)) + CLOSING_BYTES);
        self.publish_last(goodbye);
    }

    /// Has a message follow whatever the broker has taken from the gateway.
    pub(super) fn publish_last(&mut self, message: Publication) {
        let upward = self.link.in_flight.iter().filter(|(_, message)| !message.topic.starts_with("control/"));
        let due = upward.map(|(due, _)| *due).fold(self.now, Time::max);
        self.link.in_flight.push((due, message));
    }

    /// Moves messages both ways, and returns those that reach central.
    pub(super) fn carry_over_broker(&mut self, mut taken: Vec<Publication>) -> Vec<Publication> {
        let ending = self.write_to_socket().and_then(|()| self.transmit(&mut taken)).err();
        for message in taken {
            let copies = usize::from(self.random.f64() >= self.faults.loss)
                + usize::from(self.random.f64() < self.faults.duplication);
            for _ in 0..copies {
                self.link
                    .in_flight
                    .push((self.now + self.random.i64(0..=self.faults.delay), message.clone()));
            }
        }
        if let Some(ending) = ending {
            self.disconnect(ending);
        }
        self.link.in_flight.sort_by_key(|(due, _)| *due);
        let arrived =
            self.link.in_flight.extract_if(.., |(due, _)| *due <= self.now).map(|(_, message)| message);
        let (down, up): (Vec<_>, Vec<_>) = arrived.partition(|message| message.topic.starts_with("control/"));
        self.read_from_socket(&down);
        up
    }

    fn write_to_socket(&mut self) -> Result<(), Ending> {
        let Some(Connection { of, medium: Medium::Mqtt(_), .. }) = self.link.connection else {
            return Ok(());
        };
        let messages: Vec<_> = self.poll_gateway(of).into_iter().map(|sent| sent.message).collect();
        let Some(Connection { medium: Medium::Mqtt(socket), .. }) = &mut self.link.connection else {
            return Ok(());
        };
        if messages.is_empty() {
            return Ok(());
        }
        let bytes = socket.bill(&messages);
        let outcome = socket.write(&self.limits, self.now);
        if self.link.is_up && outcome.is_ok() {
            for message in messages {
                let time = self.limits.time_for(message.payload.len());
                let start = socket.sending.back().map_or(self.now, |(end, _)| self.now.max(*end));
                socket.sending.push_back((start + time, message));
            }
        }
        self.charge(of, bytes);
        outcome
    }

    /// Adds the messages that have reached the broker. Fails if it hangs up on one.
    fn transmit(&mut self, taken: &mut Vec<Publication>) -> Result<(), Ending> {
        let Some(Connection { medium: Medium::Mqtt(socket), .. }) = &mut self.link.connection else {
            return Ok(());
        };
        while let Some((_, message)) = socket.sending.pop_front_if(|(end, _)| *end <= self.now) {
            taken.push(self.limits.pass(message).ok_or(Ending::Lost)?);
        }
        Ok(())
    }

    fn read_from_socket(&mut self, messages: &[Publication]) {
        // An answer carries TCP's acknowledgement of the request.
        const BARE_ACK_BYTES: u64 = 52;
        let Some(Connection { of, medium: Medium::Mqtt(socket), .. }) = &mut self.link.connection else {
            return;
        };
        if messages.is_empty() || socket.is_dead() || self.limits.forgets_after(self.now - socket.last_packet)
        {
            return;
        }
        socket.last_packet = self.now;
        let (of, bytes) = (*of, socket.bill(messages) - BARE_ACK_BYTES);
        self.charge(of, bytes);
        messages.iter().for_each(|message| self.deliver(of, &message.payload));
    }
}
