//! The link and the broker between the gateway and central: what both transports have in common.

mod datagrams;
mod mqtt;

use std::time::Duration;

use weir_cdm::billing::Transport;
use weir_cdm::control::{self, Control, Status};
use weir_cdm::time::{MILLISECOND, SECOND, Time};
use weir_gateway::uplink::{Dial, Elapsed, Ending, Outgoing};
use weir_mqtt::Publication;

use super::{Node, START, World};
use datagrams::{Network, Session};
use mqtt::Socket;

/// Chances for each message over MQTT, and for each datagram.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// Each has a delay of its own up to this, so they overtake each other.
    pub delay: i64,
    /// The gateway's datagram, and those after it, come from another address.
    pub address_change: f64,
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
    /// A router forgets a connection, or the gateway's address, after this much silence.
    pub nat_timeout: Option<Duration>,
    /// No datagram gets through.
    pub blocks_udp: bool,
    /// No MQTT broker can be reached.
    pub blocks_mqtt: bool,
    /// The broker hangs up on a topic with a dot, as NATS does.
    pub refuses_dots: bool,
    /// What an attempt to connect over MQTT is billed.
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
    /// The gateway has said goodbye, and does not dial again.
    is_closing: bool,
    connection: Option<Connection>,
    /// Messages that the broker has taken, each with the time that it arrives.
    in_flight: Vec<(Time, Publication)>,
    /// `None` until the first datagram is sent.
    network: Option<Network>,
}

/// The broker allows one for each id.
struct Connection {
    of: Which,
    began: Time,
    keep_alive: Duration,
    medium: Medium,
}

enum Medium {
    Mqtt(Socket),
    Udp(Box<Session>),
}

impl Link {
    pub fn is_empty(&self) -> bool {
        let is_sending = matches!(&self.connection, Some(Connection { medium: Medium::Mqtt(socket), .. }) if socket.is_sending());
        self.in_flight.is_empty() && !is_sending
    }

    /// Forgets the sessions, as the listener is part of central.
    pub fn restart_listener(&mut self) {
        if let Some(network) = &mut self.network {
            network.restart_server();
        }
    }
}

impl Limits {
    fn time_for(&self, bytes: usize) -> i64 {
        self.bytes_a_second.map_or(0, |rate| bytes as i64 * SECOND / rate as i64)
    }

    /// Returns a message as the broker passes it on, or `None` if it hangs up on it.
    fn pass(&self, mut message: Publication) -> Option<Publication> {
        let is_taken = self.max_payload.is_none_or(|most| message.payload.len() <= most)
            && !(self.refuses_dots && message.topic.contains('.'));
        if let Some(tamper) = self.tamper {
            tamper(&mut message);
        }
        is_taken.then_some(message)
    }

    fn forgets_after(&self, silence: i64) -> bool {
        self.nat_timeout.is_some_and(|timeout| silence > timeout.as_nanos() as i64)
    }
}

/// Returns the gateway's last will.
fn will() -> Publication {
    Publication::new(control::status_topic("g"), control::encode(&Status::Offline))
}

impl World {
    /// The gateway happens to dial in the moment that the link comes up. Otherwise it dials when it wants to.
    /// A datagram session that has outlasted the outage goes on.
    pub fn set_link(&mut self, up: bool) {
        if self.node.is_none() {
            return;
        }
        let was_up = std::mem::replace(&mut self.link.is_up, up);
        if !up {
            self.disconnect(Ending::Lost);
        } else if !was_up && self.transport() != Some(Transport::Udp) {
            self.dial(Which::First);
        }
    }

    /// Nothing crosses the link any more, and neither end is told.
    pub fn kill_link_silently(&mut self) {
        self.link.is_up = false;
        if let Some(Connection { keep_alive, medium: Medium::Mqtt(socket), .. }) = &mut self.link.connection {
            socket.kill(self.now + keep_alive.as_nanos() as i64 * 3 / 2);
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

    /// Of the connection or attempt in progress.
    pub fn transport(&self) -> Option<Transport> {
        self.link.connection.as_ref().map(|connection| match connection.medium {
            Medium::Mqtt(_) => Transport::Mqtt,
            Medium::Udp(_) => Transport::Udp,
        })
    }

    /// Shuts the gateway down as its service does. [`World::restart`] starts it again.
    #[track_caller]
    pub fn stop(&mut self) {
        const TICK: i64 = 10 * MILLISECOND;
        let node = self.node.as_mut().unwrap();
        node.gateway.close();
        node.merge(self.now + self.skew).unwrap();
        node.uplink.handle_stopping();
        let deadline = self.now + 5 * SECOND;
        while !self.node.as_ref().unwrap().uplink.is_settled().unwrap() {
            assert!(self.now < deadline, "the gateway cannot deliver its last frames");
            self.advance(TICK);
        }
        let uplink = &self.node.as_ref().unwrap().uplink;
        uplink.save_for_next_start().unwrap();
        let goodbye = uplink.status(&Status::Stopped);
        match self.transport().unwrap() {
            Transport::Mqtt => self.leave_broker(goodbye),
            Transport::Udp => {
                self.close_session(goodbye);
                self.link.is_closing = true;
                while self.link.connection.is_some() {
                    self.advance(TICK);
                }
                self.link.is_closing = false;
            }
        }
        self.node = None;
        self.link.is_up = false;
        self.advance(TICK);
    }

    /// Moves messages both ways, and returns those that reach central.
    pub(super) fn carry(&mut self, from_central: Vec<Publication>) -> Vec<Publication> {
        let mut arrived = self.run_network();
        self.keep_connections();
        if self.transport() == Some(Transport::Udp) {
            arrived.extend(self.carry_datagrams(from_central));
            arrived.extend(self.carry_over_broker(Vec::new()));
        } else {
            arrived.extend(self.carry_over_broker(from_central));
        }
        arrived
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
        self.keep_socket();
        if let Some(Connection { of, medium, .. }) = &self.link.connection {
            let is_dead = matches!(medium, Medium::Mqtt(socket) if socket.is_dead());
            let uplink = &self.node_mut(*of).unwrap().uplink;
            if uplink.should_give_up_dialing() {
                self.disconnect(Ending::Unreachable);
            } else if !is_dead && uplink.wants_to_leave() && uplink.is_settled().unwrap() {
                self.disconnect(Ending::HungUp);
            }
        }
        // The box that has been thrown off needs this long to come back.
        let handshake_time = self.limits.time_for(self.limits.handshake as usize);
        for which in [Which::First, Which::Twin] {
            let is_taken = |other: &Connection| {
                let is_connecting = matches!(&other.medium, Medium::Udp(session) if !session.is_connected());
                other.of == which || is_connecting || self.now < other.began + handshake_time
            };
            let (is_free, now) = (!self.link.connection.as_ref().is_some_and(is_taken), self.elapsed());
            if self.link.is_up
                && !self.link.is_closing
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
        let now = self.elapsed();
        let node = self.node_mut(which).unwrap();
        let Dial { transport, keep_alive } = node.uplink.handle_dialing(now, node.metered);
        let medium = match transport {
            Transport::Mqtt => self.open_socket(which, keep_alive).map(Medium::Mqtt),
            Transport::Udp => Ok(Medium::Udp(Box::new(self.open_session(keep_alive)))),
        };
        match medium {
            Ok(medium) => {
                self.disconnect(Ending::Lost);
                if transport == Transport::Mqtt {
                    self.node_mut(which).unwrap().uplink.handle_connected();
                }
                self.link.connection = Some(Connection { of: which, began: self.now, keep_alive, medium });
            }
            Err(ending) => {
                let node = self.node_mut(which).unwrap();
                node.uplink.handle_ended(ending, now, node.metered);
            }
        }
    }

    /// Ends the connection so that both ends know.
    fn disconnect(&mut self, ending: Ending) {
        match self.end_at_gateway(ending) {
            Some(Medium::Mqtt(_)) => self.publish_last(will()),
            Some(Medium::Udp(_)) => self.link.network.as_mut().unwrap().drop_session(),
            None => {}
        }
    }

    /// Ends the connection as far as the gateway is concerned.
    fn end_at_gateway(&mut self, ending: Ending) -> Option<Medium> {
        let connection = self.link.connection.take()?;
        let now = self.elapsed();
        let node = self.node_mut(connection.of).unwrap();
        node.uplink.handle_ended(ending, now, node.metered);
        Some(connection.medium)
    }

    /// Returns what the connected gateway has to send.
    fn poll_gateway(&mut self, of: Which) -> Vec<Outgoing> {
        let now = self.elapsed();
        let node = self.node_mut(of).unwrap();
        let messages = node.uplink.poll(now, node.metered).unwrap();
        self.sent.extend(messages.iter().map(|sent| sent.message.clone()));
        self.writes += u64::from(!messages.is_empty());
        messages
    }

    /// Gives the connected gateway a message from central.
    fn deliver(&mut self, of: Which, payload: &[u8]) {
        let mut payload = payload.to_vec();
        if self.limits.has_old_central {
            let Ok(known) = control::decode::<Control>(&payload) else { return };
            payload = control::encode(&known);
        }
        let wall = self.now + self.skew;
        self.node_mut(of).unwrap().uplink.handle_control(&payload, wall).unwrap();
        self.received.push(payload);
    }
}
