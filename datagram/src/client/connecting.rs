//! A client that repeats its handshake until central answers.

use std::time::Duration;

use super::config::{ClientConfig, ClientEnd};
use crate::connection::{Cipher, Connection, Queue, Role};
use crate::handshake::{Initiator, Parameters};
use crate::keys::RandomError;
use crate::message::MAX_MESSAGE_BYTES;
use crate::time::{Time, after, between};
use crate::wire::{self, MAX_ATTEMPT, WireId};

/// The wait for the first response. It allows for a radio that has to wake up.
const MIN_WAIT: Duration = Duration::from_secs(3);

pub struct Connecting {
    pub initiator: Initiator,
    pub queue: Queue,
    pub parameters: Parameters,
    /// When each numbered attempt was first sent. The response names the one that it answers.
    attempts: Vec<Time>,
    next_attempt: Time,
    wait: Duration,
    max_wait: Duration,
    timeout: Duration,
}

impl Connecting {
    pub fn new(config: &ClientConfig, now: Time) -> Result<Self, RandomError> {
        let keep_alive = Duration::from_secs(config.keep_alive.as_secs());
        let parameters = Parameters { keep_alive, datagram_bytes: config.datagram_bytes };
        let max_wait = (config.handshake_timeout / 3).max(MIN_WAIT);
        let expected = config.round_trip.unwrap_or_default().saturating_mul(3) / 2;
        Ok(Self {
            initiator: Initiator::new(&config.key, &config.server_key, parameters)?,
            queue: Queue::new(MAX_MESSAGE_BYTES),
            parameters,
            attempts: Vec::new(),
            next_attempt: now,
            wait: expected.min(config.handshake_timeout / 2).max(MIN_WAIT),
            max_wait,
            timeout: config.handshake_timeout,
        })
    }

    pub fn next_deadline(&self) -> Time {
        self.next_attempt.min(self.give_up_at())
    }

    fn give_up_at(&self) -> Time {
        self.attempts.first().map_or(Time::MAX, |&first| after(first, self.timeout))
    }

    pub fn poll(&mut self, now: Time) -> Result<Option<Vec<u8>>, ClientEnd> {
        if now >= self.give_up_at() {
            return Err(ClientEnd::Unanswered);
        }
        if now < self.next_attempt {
            return Ok(None);
        }
        if self.attempts.len() <= usize::from(MAX_ATTEMPT) {
            self.attempts.push(now);
        }
        self.next_attempt = after(now, self.wait);
        self.wait = self.wait.saturating_mul(2).min(self.max_wait).max(self.wait);
        Ok(Some(wire::initiation(self.attempts.len() as u8 - 1, &self.initiator.initiation)))
    }

    /// Returns the connection that the response to `attempt` has accepted.
    pub fn into_connection(self, now: Time, attempt: u8, id: WireId) -> Connection {
        let sent_at =
            self.attempts.get(usize::from(attempt)).or(self.attempts.first()).copied().unwrap_or(now);
        let cipher = Cipher::new(id, self.initiator.into_keys());
        Connection::new(
            now,
            Role::Client,
            cipher,
            self.queue,
            self.parameters.datagram_bytes,
            between(sent_at, now),
        )
    }
}
