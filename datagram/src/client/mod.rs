//! The gateway's end of one session.

mod config;
mod connecting;
mod established;

use std::collections::VecDeque;
use std::time::Duration;

pub use self::config::{ClientConfig, ClientEnd, ClientEvent, ConfigError};
use self::connecting::Connecting;
use self::established::Established;
use crate::connection::Queue;
use crate::handshake::{Refusal, Response};
use crate::message::{Channel, Delivery, SendError};
use crate::time::Time;
use crate::traffic::Traffic;
use crate::wire::Datagram;

/// The gateway's end of one session. After `Ended`, the host makes a new client, with its own backoff.
pub struct Client {
    state: State,
    is_closing: bool,
    events: VecDeque<ClientEvent>,
    traffic: Traffic,
    round_trip: Option<Duration>,
}

enum State {
    Connecting(Box<Connecting>),
    Established(Box<Established>),
    Ended,
}

impl Client {
    /// Starts a handshake. Messages can be queued at once, and leave when it is answered.
    pub fn new(config: &ClientConfig, now: Time) -> Result<Self, ConfigError> {
        config.validate()?;
        Ok(Self {
            state: State::Connecting(Box::new(Connecting::new(config, now)?)),
            is_closing: false,
            events: VecDeque::new(),
            traffic: Traffic::default(),
            round_trip: None,
        })
    }

    /// Queues a message. It fails with `Full` while 17 MiB wait behind the message that is being sent. Urgent
    /// messages have a queue of their own.
    pub fn send(&mut self, channel: &Channel, message: Vec<u8>, delivery: Delivery) -> Result<(), SendError> {
        self.open_queue().ok_or(SendError::Closed)?.push(channel, message, delivery)
    }

    /// Ends the session after what is queued, so `send` and then `close` is a goodbye in one datagram. The host
    /// goes on driving the client until `Ended`, or for as long as it cares to wait.
    pub fn close(&mut self) {
        if matches!(&self.state, State::Connecting(connecting) if connecting.queue.is_empty()) {
            self.end(ClientEnd::Closed { confirmed: true });
        } else if let Some(queue) = self.open_queue() {
            queue.push_close();
        }
        self.is_closing = true;
    }

    /// Takes a datagram from the socket.
    pub fn handle_datagram(&mut self, now: Time, datagram: &[u8]) {
        self.traffic.count_received(datagram);
        match (Datagram::parse(datagram), &mut self.state) {
            (Some(Datagram::Response { attempt, noise }), State::Connecting(connecting)) => {
                let response = connecting.initiator.read_response(noise);
                self.handle_response(now, attempt, response);
            }
            (Some(Datagram::Transport(transport)), State::Established(session))
                if transport.id == session.connection.cipher.id() =>
            {
                let outcome = session.handle(now, &transport, &mut self.traffic, &mut self.events);
                self.round_trip = Some(session.connection.sender.round_trip.smoothed());
                match outcome {
                    Err(reason) => self.end(reason),
                    Ok(()) if self.is_closing && session.is_all_acknowledged() => {
                        self.end(ClientEnd::Closed { confirmed: true });
                    }
                    Ok(()) => {}
                }
            }
            (Some(Datagram::Reset { id, echo }), State::Established(session))
                if session.is_reset_by(id, echo) =>
            {
                self.end(ClientEnd::Reset);
            }
            (Some(Datagram::Response { .. }), State::Established(_)) => self.traffic.replayed += 1,
            (Some(Datagram::Transport(_)), _) | (Some(_), State::Ended) => self.traffic.unknown_session += 1,
            _ => self.traffic.forged += 1,
        }
    }

    /// Runs the timers, and returns the next datagram to send.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Vec<u8>> {
        let outcome = match &mut self.state {
            State::Connecting(connecting) => connecting.poll(now),
            State::Established(session) => session.poll(now, &mut self.traffic),
            State::Ended => Ok(None),
        };
        let datagram = outcome.inspect_err(|&reason| self.end(reason)).ok()??;
        self.traffic.count_sent(&datagram);
        Some(datagram)
    }

    /// Returns the next event.
    pub fn poll_event(&mut self) -> Option<ClientEvent> {
        self.events.pop_front()
    }

    /// Returns when `poll_transmit` next has work, once it has returned `None`. `None` once the session has ended.
    pub fn next_deadline(&self) -> Option<Time> {
        match &self.state {
            State::Connecting(connecting) => Some(connecting.next_deadline()),
            State::Established(session) => Some(session.next_deadline()),
            State::Ended => None,
        }
    }

    /// Returns whether the handshake is answered and the session has not ended.
    pub fn is_connected(&self) -> bool {
        matches!(self.state, State::Established(_))
    }

    /// Returns the bytes of messages that have not been sent once yet, for the host's backpressure.
    pub fn queued_bytes(&self) -> usize {
        match &self.state {
            State::Connecting(connecting) => connecting.queue.unsent_bytes(),
            State::Established(session) => session.connection.queue.unsent_bytes(),
            State::Ended => 0,
        }
    }

    /// Returns the smoothed round-trip time, also after the end. `None` if the handshake has not been answered.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }

    /// Returns the counters.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    fn open_queue(&mut self) -> Option<&mut Queue> {
        match &mut self.state {
            _ if self.is_closing => None,
            State::Connecting(connecting) => Some(&mut connecting.queue),
            State::Established(session) => Some(&mut session.connection.queue),
            State::Ended => None,
        }
    }

    fn handle_response(&mut self, now: Time, attempt: u8, response: Option<Response>) {
        match response {
            None => self.traffic.forged += 1,
            Some(Response::Refused(Refusal::Key)) => self.end(ClientEnd::Refused),
            Some(Response::Refused(Refusal::Version)) => self.end(ClientEnd::Version),
            Some(Response::Accepted(id)) => {
                let State::Connecting(connecting) = std::mem::replace(&mut self.state, State::Ended) else {
                    unreachable!("only a connecting client reads a response");
                };
                let keep_alive = connecting.parameters.keep_alive;
                let connection = connecting.into_connection(now, attempt, id);
                self.round_trip = Some(connection.sender.round_trip.smoothed());
                self.state = State::Established(Box::new(Established::new(connection, keep_alive)));
                self.events.push_back(ClientEvent::Connected);
            }
        }
    }

    fn end(&mut self, reason: ClientEnd) {
        let reason = match reason {
            ClientEnd::Lost | ClientEnd::Stalled | ClientEnd::Reset if self.is_closing => {
                ClientEnd::Closed { confirmed: false }
            }
            reason => reason,
        };
        self.state = State::Ended;
        self.events.push_back(ClientEvent::Ended(reason));
    }
}
