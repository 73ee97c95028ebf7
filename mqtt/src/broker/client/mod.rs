//! The task that serves one admitted client, from its CONNACK until the host has taken its last message
//! and its will. `packets` handles each kind of packet, and this file runs the connection's loop.

mod packets;

use std::collections::HashSet;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use rumqttd::protocol::{
    ConnAck, ConnAckProperties, ConnectReturnCode, Packet, PingResp, PubRel, PubRelReason,
};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use super::backlog::Backlog;
use super::bridge::{self, CatchUp};
use super::codec::publish_packet;
use super::connections::{Claim, CloseReason};
use super::handshake::{ConnectRequest, Will, refuse_for_now};
use super::keep_alive::{KeepAlive, Liveness, ReadState};
use crate::alias::{MAX_ALIASES, OutgoingAliases};
use crate::wire::{ProtocolVersion, Wire};

/// A client that is held back is still read up to this much, so that its pings and its hanging up are seen.
const MAX_READ_AHEAD_BYTES: usize = 256 << 10;
/// Messages stay in the router, where their number is bounded, while this much waits to be written.
const WRITE_BATCH_BYTES: usize = 64 << 10;
/// After routing this much at once, a client's task gives way to others.
const BUSY_BATCH_BYTES: usize = 32 << 10;
/// A client id with this many wills that the host has not taken cannot connect again until it has.
const MAX_WAITING_WILLS: usize = 64;
/// A client id whose earlier connections have left this many bytes for the host cannot connect either.
const MAX_INHERITED_BYTES: usize = 1 << 20;
/// How long a stopping broker waits for the host to take a client's backlog.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn run(mut wire: Wire, request: ConnectRequest, shared: Arc<Shared>) {
    let _unfinished = shared.connections.count_as_unfinished();
    let ConnectRequest { version, ref key, ref peer, clean_start, .. } = request;
    let max_connections = shared.settings().max_connections;
    let reviewed = (!request.is_in_process).then_some(peer);
    let (claim, mut backlog) =
        match shared.connections.claim(key, reviewed, clean_start, max_connections).await {
            Ok(claimed) => claimed,
            Err(reason) => {
                tracing::warn!("refused {peer}: {reason}");
                return refuse_for_now(&mut wire, version).await;
            }
        };
    shared.admission.review_if_changed_since(request.revision);
    if backlog.wills() >= MAX_WAITING_WILLS || backlog.bytes() >= MAX_INHERITED_BYTES {
        tracing::warn!(
            "refused {peer}: {} messages and wills of its earlier connections are still waiting",
            backlog.len()
        );
        refuse_for_now(&mut wire, version).await;
    } else {
        let _connected = shared.connections.count_as_connected();
        Client::connect(&mut wire, request, &claim, &mut backlog, &shared).run().await;
    }
    let close = async move { wire.close().await };
    tokio::join!(finish(claim, backlog, &shared), close);
}

/// Offers what a closed connection has left to the host, until the host has taken it all or a new
/// connection with the same client id inherits it.
async fn finish(claim: Claim, mut backlog: Backlog, shared: &Shared) {
    // Set once the broker is stopping.
    let mut stop_deadline = None;
    loop {
        backlog.offer(shared, &claim.key).await;
        if backlog.is_empty() {
            break;
        }
        if stop_deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            tracing::error!(
                "the broker stops with {} wills or unacknowledged messages of client {:?} undelivered",
                backlog.len(),
                claim.key.id
            );
            break;
        }
        tokio::select! {
            reason = claim.closed(|reason| reason != CloseReason::Revoked), if stop_deadline.is_none() => {
                if reason != CloseReason::Stopping {
                    break;
                }
                stop_deadline = Some(Instant::now() + STOP_TIMEOUT);
            }
            () = sleep(backlog.retry_delay()) => {}
        }
    }
    shared.connections.release(claim, backlog);
}

/// How a connection ends, if not by an error.
enum Ending {
    /// The client sent DISCONNECT.
    Disconnected,
    Closed(CloseReason),
}

struct Client<'a> {
    wire: &'a mut Wire,
    request: ConnectRequest,
    claim: &'a Claim,
    backlog: &'a mut Backlog,
    shared: &'a Shared,
    /// Notified when the router has messages for this client.
    wake: Arc<Notify>,
    /// The client continues a session that an earlier connection left.
    is_resumed: bool,
    /// The ids of QoS 2 messages that the host has taken and the client has not yet released.
    unreleased: HashSet<u16>,
    has_subscribed: bool,
    aliases: OutgoingAliases,
    bridge_detector: bridge::Detector,
    /// `None` unless the client is known to be a bridge.
    bridge: Option<CatchUp>,
    /// The client has reset the connection. What it sent before that can still be read.
    is_reset: bool,
}

impl<'a> Client<'a> {
    fn connect(
        wire: &'a mut Wire,
        request: ConnectRequest,
        claim: &'a Claim,
        backlog: &'a mut Backlog,
        shared: &'a Shared,
    ) -> Self {
        let wake = Arc::new(Notify::new());
        let session = shared.router().connect(&claim.key, request.clean_start, wake.clone(), Instant::now());
        let is_bridge = request.has_bridge_flag
            || request.will.as_ref().is_some_and(|will| bridge::is_notification_topic(&will.message.topic));
        Self {
            wire,
            aliases: OutgoingAliases::new(request.max_alias),
            request,
            claim,
            backlog,
            shared,
            wake,
            is_resumed: session.is_resumed,
            unreleased: session.unreleased,
            has_subscribed: false,
            bridge_detector: bridge::Detector::default(),
            bridge: is_bridge.then(CatchUp::default),
            is_reset: false,
        }
    }

    /// Serves the connection. Afterwards the backlog holds what the host is still to get.
    async fn run(mut self) {
        let ending = self.serve().await;
        if let Err(error) = &ending {
            match error.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::PermissionDenied => {
                    tracing::warn!("closed {}: {error}", self.request.peer);
                    // What came before the bad packet is as good as any other message.
                    let _ = self.offer().await;
                }
                _ => tracing::debug!("lost {}: {error}", self.request.peer),
            }
        }
        let ConnectRequest { session_expiry, will, .. } = self.request;
        let session_lasts = !session_expiry.is_zero();
        self.backlog.disconnect(session_lasts || !matches!(ending, Ok(Ending::Disconnected)));
        // As in Mosquitto, a client that carries on its session on a new connection has not died.
        let is_continued = session_lasts
            && matches!(ending, Ok(Ending::Closed(CloseReason::TakenOver { clean_start: false })));
        if let Some(Will { message, qos }) = will.filter(|_| !is_continued) {
            self.backlog.push_will(message, qos);
        }
        let max_offline = self.shared.settings().max_connections;
        self.shared.router().disconnect(
            &self.claim.key,
            session_expiry,
            self.unreleased,
            max_offline,
            Instant::now(),
        );
        if session_lasts {
            self.shared.session_kept.notify_one();
        }
    }

    async fn serve(&mut self) -> io::Result<Ending> {
        self.send_connack()?;
        self.probe_bridge()?;
        let mut keep_alive = KeepAlive::new(self.request.keep_alive, Instant::now());
        let mut check = pin!(sleep_until(keep_alive.next_check()));
        let mut closed = pin!(self.claim.closed(|_| true));
        loop {
            self.wire.splitter.max_packet = self.shared.settings().max_packet;
            while let Some(inbound) = self.wire.splitter.next()? {
                if let Some(ending) = self.handle(inbound).await? {
                    return Ok(ending);
                }
            }
            let is_busy = self.backlog.bytes() >= BUSY_BATCH_BYTES;
            self.offer().await?;
            self.probe_bridge()?;
            self.send_deliveries()?;
            if is_busy {
                // Lets the subscribers empty their queues before the next batch.
                tokio::task::yield_now().await;
            }
            if self.is_reset {
                self.wire.outgoing.clear();
            }
            let read_state = self.read_state();
            tokio::select! {
                biased;
                reason = &mut closed => return Ok(Ending::Closed(reason)),
                outcome = transfer(self.wire, read_state != ReadState::Paused) => match outcome {
                    Err(error) if read_state == ReadState::Paused && is_reset(&error) => self.is_reset = true,
                    outcome => outcome?,
                },
                () = &mut check => {
                    self.check_alive(&mut keep_alive, read_state)?;
                    check.as_mut().reset(keep_alive.next_check());
                }
                () = self.wake.notified() => {}
                () = sleep(self.backlog.retry_delay()), if !self.backlog.is_empty() => {}
            }
        }
    }

    fn read_state(&self) -> ReadState {
        let partial = self.wire.splitter.received.len();
        if !self.backlog.is_empty()
            && self.backlog.bytes() + partial >= MAX_READ_AHEAD_BYTES
            && !self.is_reset
        {
            ReadState::Paused
        } else if partial > 0 {
            ReadState::WithinPacket
        } else {
            ReadState::BetweenPackets
        }
    }

    fn check_alive(&mut self, keep_alive: &mut KeepAlive, read_state: ReadState) -> io::Result<()> {
        // An empty buffer would otherwise stay as large as the largest packet that it has held.
        for buffer in [&mut self.wire.outgoing, &mut self.wire.splitter.received] {
            if buffer.is_empty() {
                *buffer = BytesMut::new();
            }
        }
        let progress = self.wire.send_progress();
        match keep_alive.check(Instant::now(), self.wire.last_read, read_state, progress) {
            Liveness::Alive => Ok(()),
            Liveness::Ping => self.send(Packet::PingResp(PingResp)),
            Liveness::Expired => {
                Err(io::Error::new(io::ErrorKind::TimedOut, "it has been silent for too long"))
            }
        }
    }

    fn send_connack(&mut self) -> io::Result<()> {
        let ConnectRequest { version, peer, key, .. } = &self.request;
        let properties = (*version == ProtocolVersion::V5).then(|| ConnAckProperties {
            assigned_client_identifier: peer.client_id.is_empty().then(|| key.id.to_string()),
            topic_alias_max: Some(MAX_ALIASES),
            shared_subscription_available: Some(0),
            subscription_identifiers_available: Some(0),
            ..ConnAckProperties::default()
        });
        let accepted = ConnAck { session_present: self.is_resumed, code: ConnectReturnCode::Success };
        self.send(Packet::ConnAck(accepted, properties))
    }

    fn probe_bridge(&mut self) -> io::Result<()> {
        let is_held_back = !self.backlog.is_empty();
        if self.bridge.as_mut().is_some_and(|bridge| bridge.poll_probe(is_held_back, Instant::now())) {
            self.send(Packet::PubRel(
                PubRel { pkid: bridge::PROBE_ID, reason: PubRelReason::Success },
                None,
            ))?;
        }
        Ok(())
    }

    fn send_deliveries(&mut self) -> io::Result<()> {
        if !self.has_subscribed && !self.is_resumed {
            return Ok(());
        }
        let room = WRITE_BATCH_BYTES.saturating_sub(self.wire.outgoing.len());
        let deliveries = self.shared.router().poll_deliveries(&self.claim.key, self.request.limits, room);
        for delivery in deliveries {
            let packet = publish_packet(delivery, &mut self.aliases, self.request.limits);
            self.send(packet)?;
        }
        Ok(())
    }

    fn send(&mut self, packet: Packet) -> io::Result<()> {
        self.request.version.write(packet, &mut self.wire.outgoing)
    }
}

fn is_reset(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}

/// Waits until bytes have been read, or until all that was waiting has been written. Safe to cancel.
async fn transfer(wire: &mut Wire, may_read: bool) -> io::Result<()> {
    let had_output = !wire.outgoing.is_empty();
    poll_fn(|context| {
        let has_read = may_read && pin!(wire.exchange(true)).poll(context)?.is_ready();
        if has_read || (pin!(wire.flush()).poll(context)?.is_ready() && had_output) {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    })
    .await
}
