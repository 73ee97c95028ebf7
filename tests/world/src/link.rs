//! The link and the broker between the gateway and central.

use std::collections::VecDeque;
use std::time::Duration;

use weir_cdm::billing;
use weir_cdm::control::{self, Control, Status};
use weir_cdm::time::{SECOND, Time};
use weir_gateway::uplink::{Elapsed, Ending};
use weir_mqtt::Publication;

use super::{Node, START, World};

/// Chances for each message.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// Each message has a delay of its own up to this, so they overtake each other.
    pub delay: i64,
}

/// What the link, the broker and central are like for good.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Of the gateway's messages, which wait their turn.
    pub bytes_a_second: Option<u64>,
    /// The broker hangs up on a larger payload.
    pub max_payload: Option<usize>,
    /// The broker refuses a connection that asks for more.
    pub max_keep_alive: Option<Duration>,
    /// The broker hangs up on a topic with a dot, as NATS does.
    pub refuses_dots: bool,
    /// What an attempt to connect is billed.
    pub handshake: u64,
    /// Central answers as the first release does.
    pub has_old_central: bool,
    /// Changes each of the gateway's messages on its way.
    pub tamper: Option<fn(&mut Publication)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Which {
    First,
    Twin,
}

#[derive(Default)]
pub(super) struct Link {
    is_up: bool,
    connection: Option<Connection>,
    /// Messages that the broker has taken, each with the time that it arrives.
    in_flight: Vec<(Time, Publication)>,
}

/// The broker allows one for each id.
struct Connection {
    of: Which,
    began: Time,
    keep_alive: Duration,
    /// The gateway's messages, each with the time that its last byte reaches the broker.
    sending: VecDeque<(Time, Publication)>,
    /// When both ends find out that the link has died without a word.
    times_out: Option<Time>,
}

impl Link {
    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
            && self.connection.as_ref().is_none_or(|connection| connection.sending.is_empty())
    }
}

impl Limits {
    fn time_for(&self, bytes: usize) -> i64 {
        self.bytes_a_second.map_or(0, |rate| bytes as i64 * SECOND / rate as i64)
    }

    fn takes(&self, message: &Publication) -> bool {
        self.max_payload.is_none_or(|most| message.payload.len() <= most)
            && !(self.refuses_dots && message.topic.contains('.'))
    }
}

impl World {
    /// The gateway happens to dial in the moment that the link comes up. Otherwise it dials when it wants to.
    pub fn set_link(&mut self, up: bool) {
        if self.node.is_none() {
            return;
        }
        let was_up = std::mem::replace(&mut self.link.is_up, up);
        if !up {
            self.disconnect(Ending::Lost);
        } else if !was_up {
            self.dial(Which::First);
        }
    }

    /// Nothing crosses the link any more, and neither end is told.
    pub fn kill_link_silently(&mut self) {
        self.link.is_up = false;
        if let Some(connection) = &mut self.link.connection {
            connection.sending.clear();
            connection.times_out.get_or_insert(self.now + connection.keep_alive.as_nanos() as i64 * 3 / 2);
        }
    }

    pub fn remove_twin(&mut self) {
        if self.link.connection.as_ref().is_some_and(|connection| connection.of == Which::Twin) {
            self.disconnect(Ending::Lost);
        }
        self.twin = None;
    }

    /// Of the connection that is up.
    pub fn keep_alive(&self) -> Option<Duration> {
        self.link.connection.as_ref().map(|connection| connection.keep_alive)
    }

    /// Moves messages both ways, and returns those that reach central.
    pub(super) fn carry(&mut self, mut taken: Vec<Publication>) -> Vec<Publication> {
        self.keep_connections();
        self.send();
        let is_refused = self.transmit(&mut taken);
        for message in taken {
            let copies = usize::from(self.random.f64() >= self.faults.loss)
                + usize::from(self.random.f64() < self.faults.duplication);
            for _ in 0..copies {
                self.link
                    .in_flight
                    .push((self.now + self.random.i64(0..=self.faults.delay), message.clone()));
            }
        }
        if is_refused {
            self.disconnect(Ending::Lost);
        }
        self.link.in_flight.sort_by_key(|(due, _)| *due);
        let arrived =
            self.link.in_flight.extract_if(.., |(due, _)| *due <= self.now).map(|(_, message)| message);
        let (down, up): (Vec<_>, Vec<_>) = arrived.partition(|message| message.topic.starts_with("control/"));
        self.receive(&down);
        up
    }

    fn elapsed(&self) -> Elapsed {
        Elapsed::from_start(Duration::from_nanos((self.now - START) as u64))
    }

    fn node_mut(&mut self, which: Which) -> Option<&mut Node> {
        match which {
            Which::First => self.node.as_mut(),
            Which::Twin => self.twin.as_mut(),
        }
    }

    fn charge(&mut self, which: Which, bytes: u64) {
        self.billed += bytes;
        self.node_mut(which).unwrap().metered += bytes;
    }

    fn keep_connections(&mut self) {
        if let Some(&Connection { of, times_out, .. }) = self.link.connection.as_ref() {
            let uplink = &self.node_mut(of).unwrap().uplink;
            if times_out.is_none() && uplink.wants_to_leave() && uplink.is_settled().unwrap() {
                self.disconnect(Ending::HungUp);
            } else if times_out.is_some_and(|time| time <= self.now) {
                self.disconnect(Ending::Lost);
            }
        }
        // The box that has been thrown off needs this long to come back.
        let handshake_time = self.limits.time_for(self.limits.handshake as usize);
        for which in [Which::First, Which::Twin] {
            let is_taken = |other: &Connection| other.of == which || self.now < other.began + handshake_time;
            let (is_free, now) = (!self.link.connection.as_ref().is_some_and(is_taken), self.elapsed());
            if self.link.is_up
                && is_free
                && self.node_mut(which).is_some_and(|node| node.uplink.is_due(now).unwrap())
            {
                self.dial(which);
            }
        }
    }

    fn dial(&mut self, which: Which) {
        if self.link.connection.as_ref().is_some_and(|connection| connection.of == which) {
            self.disconnect(Ending::Lost);
        }
        let (now, limits) = (self.elapsed(), self.limits);
        let node = self.node_mut(which).unwrap();
        let keep_alive = node.uplink.handle_dialing(now, node.metered);
        self.connections += 1;
        self.charge(which, limits.handshake);
        if limits.max_keep_alive.is_some_and(|most| keep_alive > most) {
            let node = self.node_mut(which).unwrap();
            node.uplink.handle_ended(Ending::Refused, now, node.metered);
            return;
        }
        self.disconnect(Ending::Lost);
        self.node_mut(which).unwrap().uplink.handle_connected();
        self.link.connection = Some(Connection {
            of: which,
            began: self.now,
            keep_alive,
            sending: VecDeque::new(),
            times_out: None,
        });
    }

    /// The will follows whatever the broker has taken from the gateway.
    fn disconnect(&mut self, ending: Ending) {
        let Some(connection) = self.link.connection.take() else { return };
        let now = self.elapsed();
        let node = self.node_mut(connection.of).unwrap();
        node.uplink.handle_ended(ending, now, node.metered);
        let will = node.uplink.status(&Status::Offline);
        let upward = self.link.in_flight.iter().filter(|(_, message)| !message.topic.starts_with("control/"));
        let due = upward.map(|(due, _)| *due).fold(self.now, Time::max);
        self.link.in_flight.push((due, will));
    }

    fn send(&mut self) {
        let Some(&Connection { of, .. }) = self.link.connection.as_ref() else { return };
        let now = self.elapsed();
        let node = self.node_mut(of).unwrap();
        let messages = node.uplink.poll(now, node.metered).unwrap();
        self.charge(of, bill(&messages));
        self.sent.extend(messages.iter().cloned());
        let Some(connection) = self.link.connection.as_mut().filter(|_| self.link.is_up) else { return };
        for message in messages {
            let time = self.limits.time_for(message.payload.len());
            let start = connection.sending.back().map_or(self.now, |(end, _)| self.now.max(*end));
            connection.sending.push_back((start + time, message));
        }
    }

    /// Adds the messages that have reached the broker. Returns whether it hangs up on one.
    fn transmit(&mut self, taken: &mut Vec<Publication>) -> bool {
        let Some(connection) = &mut self.link.connection else { return false };
        while let Some((_, mut message)) = connection.sending.pop_front_if(|(end, _)| *end <= self.now) {
            if !self.limits.takes(&message) {
                return true;
            }
            if let Some(tamper) = self.limits.tamper {
                tamper(&mut message);
            }
            taken.push(message);
        }
        false
    }

    fn receive(&mut self, messages: &[Publication]) {
        let Some(&Connection { of, times_out: None, .. }) = self.link.connection.as_ref() else { return };
        self.charge(of, bill(messages));
        let wall = self.now + self.skew;
        for message in messages {
            let mut payload = message.payload.to_vec();
            if self.limits.has_old_central {
                let Ok(known) = control::decode::<Control>(&payload) else { continue };
                payload = control::encode(&known);
            }
            self.node_mut(of).unwrap().uplink.handle_control(&payload, wall).unwrap();
        }
    }
}

/// Messages that go together share their packets.
fn bill(messages: &[Publication]) -> u64 {
    billing::billed(
        messages.iter().map(|message| billing::packet_size(&message.topic, message.payload.len())).sum(),
    )
}
