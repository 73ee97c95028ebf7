//! A client's connection to a broker.
//!
//! A [`Link`] lives as long as its socket and resends nothing. Whoever needs delivery keeps each
//! message until it is acknowledged, and sends it again on the next link.

mod backoff;
mod codec;
mod connect;
mod cover;
mod dialer;
mod liveness;
mod transit;
mod version;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

pub use backoff::Backoff;
pub use cover::disjoint_cover;
pub use dialer::Dialer;
pub use liveness::{FoundBy, IdleFailure};

use self::codec::{Incoming, Outgoing, Terms};
use self::liveness::{Liveness, Verdict};
use crate::alias::{ALIAS_PROPERTY_BYTES, IncomingAliases, OutgoingAliases};
pub use crate::wire::Receipt;
use crate::wire::{Inbound, ProtocolVersion, Wire};
use crate::{BrokerUrl, Publication, sink_mark};

/// The most that a PUBLISH has beyond its topic and payload: the fixed header, the topic's length, the
/// packet id, the length of the properties, and an alias.
const MAX_PUBLISH_OVERHEAD_BYTES: usize = 5 + 2 + 2 + 1 + ALIAS_PROPERTY_BYTES;

fn denied(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}

/// What [`Link::receive`] returns.
#[derive(Debug)]
pub enum Received {
    Message(Publication, Receipt),
    /// The broker has the message that [`Link::publish_confirmed`] gave this id.
    Confirmed(u16),
    /// The broker does not take the message with this id, and gives this reason code. Only MQTT 5 can say so.
    Rejected {
        id: u16,
        reason: u8,
    },
}

impl Received {
    pub fn into_message(self) -> Option<(Publication, Receipt)> {
        match self {
            Self::Message(message, receipt) => Some((message, receipt)),
            Self::Confirmed(_) | Self::Rejected { .. } => None,
        }
    }
}

/// An open connection to a broker.
pub struct Link {
    pub url: BrokerUrl,
    /// The broker has accepted the shared subscription in [`Dialer::share`].
    pub is_sharing: bool,
    version: ProtocolVersion,
    wire: Wire,
    liveness: Liveness,
    aliases: OutgoingAliases,
    /// The broker's Maximum Packet Size.
    max_packet: Option<usize>,
    /// The broker's Receive Maximum.
    max_unconfirmed: Option<u16>,
    idle_failure: Option<IdleFailure>,
    /// The filters of each SUBSCRIBE that has no answer yet, oldest first.
    unconfirmed_filters: VecDeque<Vec<String>>,
    last_id: u16,
    unanswered_pings: u32,
    /// What has been read, and not yet returned by [`Link::receive`].
    received_queue: Vec<Received>,
}

impl Link {
    /// `subscribed` has the filters of each SUBSCRIBE that is on its way already.
    fn new(
        dialer: &Dialer,
        version: ProtocolVersion,
        mut wire: Wire,
        subscribed: VecDeque<Vec<String>>,
    ) -> Self {
        if dialer.use_aliases && version == ProtocolVersion::V5 {
            wire.splitter.aliases = IncomingAliases::new(u16::MAX.into());
        }
        Self {
            url: dialer.url.clone(),
            is_sharing: false,
            version,
            wire,
            liveness: Liveness::new(dialer.keep_alive, dialer.lazy_pings, dialer.may_be_slow),
            aliases: OutgoingAliases::default(),
            max_packet: None,
            max_unconfirmed: None,
            idle_failure: None,
            last_id: subscribed.len() as u16,
            unanswered_pings: 0,
            unconfirmed_filters: subscribed,
            received_queue: Vec::new(),
        }
    }

    fn accept(&mut self, dialer: &Dialer, terms: &Terms) {
        // A client may always ping sooner than it must, and the dialer's keep-alive may be all that a carrier allows.
        if let Some(seconds @ 1..) = terms.keep_alive {
            let limit = Duration::from_secs(seconds.into());
            if dialer.keep_alive.is_zero() || limit < dialer.keep_alive {
                self.liveness.keep_alive = limit;
            }
        }
        if dialer.use_aliases {
            self.aliases = OutgoingAliases::new(terms.max_alias);
        }
        self.max_packet = terms.max_packet.map(|bytes| bytes as usize);
        self.max_unconfirmed = terms.max_unconfirmed;
        self.is_sharing = terms.can_share && dialer.share.is_some();
    }

    /// Returns the keep-alive in use, which is the dialer's unless the broker has set a shorter one.
    pub fn keep_alive(&self) -> Duration {
        self.liveness.keep_alive
    }

    /// Returns the size in bytes of the largest packet that the broker takes, or `None` if it has not said.
    pub fn max_packet(&self) -> Option<usize> {
        self.max_packet
    }

    /// Returns how many messages may wait for the broker's confirmation at once, or `None` if it has not said.
    pub fn max_unconfirmed(&self) -> Option<u16> {
        self.max_unconfirmed
    }

    /// Returns a size of payload that is sure to fit [`Link::max_packet`] on this topic.
    pub fn max_payload(&self, topic: &str) -> Option<usize> {
        self.max_packet.map(|bytes| bytes.saturating_sub(MAX_PUBLISH_OVERHEAD_BYTES + topic.len()))
    }

    /// Returns whether a message is sure to fit [`Link::max_packet`].
    pub fn fits(&self, message: &Publication) -> bool {
        let bytes = message.payload.len() + sink_mark::size(message.is_from_sink);
        self.max_payload(&message.topic).is_none_or(|max| bytes <= max)
    }

    /// Queues a message at QoS 0. Queued packets are written during [`Link::receive`] or [`Link::flush`], all in
    /// one write, so that they share a TLS record and a TCP packet as far as they fit.
    pub fn publish(&mut self, message: &Publication) {
        self.liveness.handle_published(message.payload.len(), Instant::now());
        self.send_message(message, None);
    }

    /// Queues a message at QoS 1, and returns its packet id. Keep fewer than 65,535 unconfirmed.
    pub fn publish_confirmed(&mut self, message: &Publication) -> u16 {
        let id = self.next_id();
        self.send_message(message, Some(id));
        id
    }

    /// Says that what has been published calls for an answer. If nothing is read for a keep-alive from the
    /// first such call, the link pings. This matters only with [`Dialer::lazy_pings`].
    pub fn expect_answer(&mut self) {
        self.liveness.expect_answer(Instant::now());
    }

    /// Acknowledges a received message, after which the broker will not send it again.
    pub fn acknowledge(&mut self, receipt: Receipt) {
        if receipt.qos > 0 {
            self.send(Outgoing::Acknowledge(receipt.id));
        }
    }

    /// Waits for messages or confirmations. Meanwhile it writes what is queued and sends pings. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Vec<Received>> {
        self.exchange().await.inspect_err(|error| self.handle_failure(error))
    }

    async fn exchange(&mut self) -> io::Result<Vec<Received>> {
        loop {
            while let Some(inbound) = self.wire.splitter.next()? {
                self.handle_packet(inbound)?;
            }
            if !self.received_queue.is_empty() {
                return Ok(std::mem::take(&mut self.received_queue));
            }
            let deadline = self.liveness.deadline(self.wire.activity());
            tokio::select! {
                biased;
                read = self.wire.exchange(false) => {
                    read?;
                    self.liveness.handle_heard(Instant::now());
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.check_alive()?;
                }
            }
        }
    }

    /// Reads nothing for a while, but writes what is queued and keeps the broker from hanging up.
    pub async fn pause(&mut self, length: Duration) -> io::Result<()> {
        let is_due =
            !self.keep_alive().is_zero() && self.wire.last_written.elapsed() >= self.keep_alive() / 2;
        if is_due && self.wire.outgoing.is_empty() {
            self.send(Outgoing::Ping);
        }
        let until = Instant::now() + length;
        timeout_at(until, self.flush()).await.unwrap_or(Ok(()))?;
        sleep_until(until).await;
        Ok(())
    }

    /// Returns how long ago the last byte was read.
    pub fn silence(&self) -> Duration {
        self.wire.last_read.elapsed()
    }

    /// After the link has failed, returns the long silence that may have caused that. A silence is long from
    /// 30 s, or from a quarter of the keep-alive if that is less. `None` if the broker was heard after the
    /// last such silence.
    pub fn idle_failure(&self) -> Option<IdleFailure> {
        self.idle_failure
    }

    /// Returns the longest silence after which the link has written and then heard from the broker.
    pub fn longest_idle_survived(&self) -> Duration {
        self.liveness.longest_survived()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.wire.flush().await.inspect_err(|error| self.handle_failure(error))
    }

    /// Writes what is queued, and waits until the broker has read it, which its answer to a ping shows. After an error
    /// the link must be dropped, and the kernel then discards what it has not yet delivered.
    pub async fn deliver_within(&mut self, limit: Duration) -> io::Result<()> {
        self.send(Outgoing::Ping);
        let answered = async {
            while self.unanswered_pings > 0 {
                let inbound = self.wire.next().await?;
                self.liveness.handle_heard(Instant::now());
                self.handle_packet(inbound)?;
            }
            Ok(())
        };
        let outcome = timeout_at(Instant::now() + limit, answered).await;
        outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).inspect_err(|_| self.wire.abandon())
    }

    /// Sends what is queued and a DISCONNECT, so that the broker does not publish the will. Then it waits up
    /// to a second for the broker to hang up.
    pub async fn close(mut self) {
        self.send(Outgoing::Disconnect);
        if self.wire.close().await {
            self.wire.await_hang_up().await;
        }
    }

    fn check_alive(&mut self) -> io::Result<()> {
        match self.liveness.check(self.wire.activity(), Instant::now()) {
            Verdict::Wait => {}
            Verdict::Ping => self.send(Outgoing::Ping),
            Verdict::Dead => {
                self.wire.abandon();
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the broker stopped answering"));
            }
        }
        Ok(())
    }

    fn handle_failure(&mut self, error: &io::Error) {
        self.idle_failure = self.liveness.blame(error.kind(), self.wire.activity(), Instant::now());
    }

    fn subscribe(&mut self, filters: &[String], durable: bool) {
        let id = self.next_id();
        self.send(Outgoing::Subscribe { id, filters, durable });
        self.unconfirmed_filters.push_back(filters.to_vec());
    }

    /// Waits until the broker has granted the filters, or until a message comes. A resumed session's
    /// backlog comes before the answer, and may be too large to wait for.
    async fn await_subscriptions(&mut self) -> io::Result<()> {
        while !self.unconfirmed_filters.is_empty() && self.received_queue.is_empty() {
            let inbound = self.wire.next().await?;
            self.handle_packet(inbound)?;
        }
        Ok(())
    }

    fn confirm_filters(&mut self, granted: Vec<bool>) -> io::Result<()> {
        let filters = self.unconfirmed_filters.pop_front().unwrap_or_default();
        match filters.iter().zip(granted).find(|(_, granted)| !granted) {
            Some((filter, _)) => Err(denied(format!("the broker refused a subscription to {filter}"))),
            None => Ok(()),
        }
    }

    async fn next_answer(&mut self) -> io::Result<Incoming> {
        loop {
            let inbound = self.wire.next().await?;
            if let Some(answer) = self.handle_packet(inbound)? {
                return Ok(answer);
            }
        }
    }

    /// Decodes a packet. Queues a message or a confirmation for [`Link::receive`], and returns any other packet.
    fn handle_packet(&mut self, inbound: Inbound) -> io::Result<Option<Incoming>> {
        let received = match inbound {
            Inbound::Oversize(message, receipt) => Received::Message(message, receipt),
            Inbound::Packet(bytes) => {
                match codec::decode(self.version, bytes, &mut self.wire.splitter.aliases)? {
                    Incoming::Message(message, receipt) => Received::Message(message, receipt),
                    Incoming::Confirmed(id) => Received::Confirmed(id),
                    Incoming::Rejected { id, reason } => Received::Rejected { id, reason },
                    Incoming::Subscribed(granted) => return self.confirm_filters(granted).map(|()| None),
                    Incoming::Pong => {
                        self.unanswered_pings = self.unanswered_pings.saturating_sub(1);
                        return Ok(None);
                    }
                    other => return Ok(Some(other)),
                }
            }
        };
        self.received_queue.push(received);
        Ok(None)
    }

    fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.last_id
    }

    fn send_message(&mut self, message: &Publication, id: Option<u16>) {
        let may_grow = self.fits(message);
        let name = self.aliases.name(&message.topic, may_grow);
        self.send(Outgoing::Publish { message, name, id });
    }

    fn send(&mut self, packet: Outgoing<'_>) {
        self.unanswered_pings += u32::from(matches!(packet, Outgoing::Ping));
        if self.wire.outgoing.is_empty() {
            let found_by = if matches!(packet, Outgoing::Ping) { FoundBy::Ping } else { FoundBy::Write };
            self.liveness.handle_writing(found_by, self.wire.activity(), Instant::now());
        }
        if let Err(error) = codec::encode(self.version, packet, &mut self.wire.outgoing) {
            tracing::error!("cannot encode an MQTT packet: {error}");
        }
    }
}
