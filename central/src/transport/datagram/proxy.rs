//! The task that holds an MQTT connection on behalf of one gateway's datagram session.
//!
//! The connection has the gateway's client id and last will. It is dropped while the gateway is silent, so that
//! the broker publishes the will, and made again when the gateway is back. If the broker ends it, the session
//! ends too: the gateway may have connected by another way, and connecting again would throw it off.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use weir_cdm::control::{self, Control};
use weir_datagram::SessionId;
use weir_mqtt::Publication;
use weir_mqtt::link::{Link, Received};

use super::connector::{Connector, Gateway};
use super::quota::Reservation;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// How often a full socket is tried again. The link cannot wait for room and for messages at once.
const FULL_SOCKET_RETRY: Duration = Duration::from_millis(20);
/// Brokers drop what their access rules forbid without a word. That is suspected if the gateway's first status
/// message, which is a report, has had no answer for this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// What the dispatcher tells a proxy. It closes the queue after the gateway's goodbye.
pub enum FromGateway {
    Message(Publication, Reservation),
    /// The gateway has been out of contact for one and a half keep-alives.
    Silent,
    Resumed,
}

/// One of central's messages, on its way from a proxy to the dispatcher.
pub struct ToGateway {
    pub session: SessionId,
    pub message: Vec<u8>,
}

/// Why a proxy gives up a working connection.
enum Departure {
    Goodbye,
    Silence,
}

/// Whether central's messages are known to get through the broker on one connection.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    NotAsked,
    DueAt(Instant),
    /// It has come, or its absence has been logged.
    Settled,
}

pub struct Proxy {
    session: SessionId,
    gateway: Gateway,
    connector: Arc<Connector>,
    from_gateway: mpsc::UnboundedReceiver<FromGateway>,
    to_gateway: mpsc::Sender<ToGateway>,
    /// Whether the session has been without a connection, and so may have missed messages.
    was_interrupted: bool,
}

impl Proxy {
    pub fn new(
        session: SessionId,
        gateway: Gateway,
        connector: Arc<Connector>,
        from_gateway: mpsc::UnboundedReceiver<FromGateway>,
        to_gateway: mpsc::Sender<ToGateway>,
    ) -> Self {
        Self { session, gateway, connector, from_gateway, to_gateway, was_interrupted: false }
    }

    /// Returns when the gateway has said goodbye, or the broker has ended the connection or is lost.
    pub async fn run(mut self) {
        while let Some(mut link) = self.connect().await {
            // Each connection starts with a report, and the gateway knows only of its session's first.
            if self.was_interrupted {
                self.send_to_gateway(control::encode(&Control::Hello)).await;
            }
            match self.exchange(&mut link).await {
                Ok(Departure::Goodbye) => return link.close().await,
                Ok(Departure::Silence) => drop(link),
                Err(error) => {
                    return tracing::info!(
                        "the broker connection of {}'s datagram session ended: {error}",
                        self.gateway.id
                    );
                }
            }
            self.was_interrupted = true;
            if self.from_gateway.recv().await.is_none() {
                return;
            }
        }
    }

    /// Tries until it has a connection. Returns `None` if the gateway says goodbye first, or if central has lost
    /// the broker, since a session would then keep the gateway from trying another central.
    async fn connect(&mut self) -> Option<Link> {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            match self.connector.connect(&self.gateway).await {
                Ok(link) => return Some(link),
                Err(_) if !self.connector.has_broker() => return None,
                Err(error) if delay == FIRST_RETRY_DELAY => {
                    tracing::warn!(
                        "cannot pass on the datagrams of {}: {error:#}; trying again",
                        self.gateway.id
                    );
                }
                Err(error) => {
                    tracing::debug!("cannot pass on the datagrams of {}: {error:#}", self.gateway.id)
                }
            }
            self.was_interrupted = true;
            self.discard_messages_until(Instant::now() + delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await?;
            delay = MAX_RETRY_DELAY.min(2 * delay);
        }
    }

    /// Waits until `deadline`, and longer if the gateway falls silent. Returns `None` if it says goodbye.
    ///
    /// A report that is delivered late would pass for news. The gateway resends whatever central turns out to lack.
    async fn discard_messages_until(&mut self, deadline: Instant) -> Option<()> {
        while let Ok(news) = timeout_at(deadline, self.from_gateway.recv()).await {
            if matches!(news?, FromGateway::Silent) {
                self.from_gateway.recv().await?;
            }
        }
        Some(())
    }

    /// Moves messages both ways. The next message is taken only when the last is written, so that a slow
    /// broker holds the session back.
    async fn exchange(&mut self, link: &mut Link) -> io::Result<Departure> {
        let status_topic = control::status_topic(&self.gateway.id);
        let mut unwritten: Option<Reservation> = None;
        let mut answer = Answer::NotAsked;
        loop {
            if unwritten.is_some() && link.flush().now_or_never().transpose()?.is_some() {
                unwritten = None;
            }
            let answer_due_at = match answer {
                Answer::DueAt(instant) => Some(instant),
                Answer::NotAsked | Answer::Settled => None,
            };
            tokio::select! {
                received = link.receive() => {
                    answer = Answer::Settled;
                    for (message, _) in received?.into_iter().filter_map(Received::into_message) {
                        self.send_to_gateway(message.payload.into()).await;
                    }
                }
                news = self.from_gateway.recv(), if unwritten.is_none() => match news {
                    Some(FromGateway::Message(message, reservation)) => {
                        if answer == Answer::NotAsked && message.topic == status_topic {
                            answer = Answer::DueAt(Instant::now() + ANSWER_TIMEOUT);
                        }
                        link.publish(&message);
                        unwritten = Some(reservation);
                    }
                    Some(FromGateway::Resumed) => {}
                    Some(FromGateway::Silent) => return Ok(Departure::Silence),
                    None => return Ok(Departure::Goodbye),
                },
                () = sleep(FULL_SOCKET_RETRY), if unwritten.is_some() => {}
                () = sleep_until(answer_due_at.unwrap_or_else(Instant::now)), if answer_due_at.is_some() => {
                    answer = Answer::Settled;
                    if let Some(remedy) = self.connector.access_remedy(&self.gateway.id) {
                        tracing::warn!(
                            "the broker passes on no answer to the datagrams of {}, so it may be refusing them; {remedy}",
                            self.gateway.id
                        );
                    }
                }
            }
        }
    }

    async fn send_to_gateway(&self, message: Vec<u8>) {
        // This fails only while central stops.
        let _ = self.to_gateway.send(ToGateway { session: self.session, message }).await;
    }
}
