//! An MQTT broker as the target of a sink. Messages go at QoS 1, and count as delivered with the broker's PUBACK.
//!
//! MQTT 5 is preferred, because with it a broker states its limits and says which messages it refuses. A broker without
//! it hangs up on a message that is too large, which shows only when that happens again and again.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};
use weir_mqtt::link::{Dialer, Link, Received};

use super::publication;
use crate::features::sinks::{Message, Refusal};

/// Mosquitto's own window. With a larger one, a sink overflows the queues of a broker's subscribers sooner.
const MAX_UNCONFIRMED: usize = 20;
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(60);
/// A message is taken to be too large after the broker has hung up on it, and on it alone, this many times in a row.
const MAX_HANG_UPS: u32 = 3;
/// A broker that hangs up on a message of up to this size has another reason, such as its access rules.
const ALWAYS_ALLOWED_BYTES: usize = 1_000;
const HANG_UP_PAUSE: Duration = Duration::from_millis(200);
const TOO_LARGE: &str = "a message is over the broker's size limit";

pub struct BrokerTarget {
    dialer: Dialer,
    retains: bool,
    link: Option<Link>,
    /// Whether there has been a new connection that [`BrokerTarget::connect`] has not told of.
    is_new_connection: bool,
    /// The size of the largest message that the broker is known to take.
    largest_allowed_bytes: usize,
}

/// Why publishing has stopped.
enum Failure {
    HungUp(io::Error),
    Other(anyhow::Error),
}

/// The messages of one delivery.
struct Delivery<'a> {
    /// Those that the broker has neither taken nor refused.
    rest: &'a [Message],
    refusals: Vec<Refusal>,
}

/// A message that has been published.
struct InFlight {
    id: u16,
    is_answered: bool,
    refusal: Option<&'static str>,
}

fn size(message: &Message) -> usize {
    message.topic.len() + message.payload.len()
}

impl BrokerTarget {
    pub fn new(mut dialer: Dialer, retains: bool) -> Self {
        // This makes the dialer try MQTT 5 first.
        dialer.use_aliases = true;
        Self {
            dialer,
            retains,
            link: None,
            is_new_connection: false,
            largest_allowed_bytes: ALWAYS_ALLOWED_BYTES,
        }
    }

    pub async fn connect(&mut self) -> Result<bool> {
        let link = self.take_link().await?;
        self.link = Some(link);
        Ok(std::mem::take(&mut self.is_new_connection))
    }

    pub fn disconnect(&mut self) {
        self.link = None;
    }

    pub async fn watch(&mut self) -> anyhow::Error {
        let Some(link) = &mut self.link else { return std::future::pending().await };
        loop {
            if let Err(error) = link.receive().await {
                self.link = None;
                return self.lost(error);
            }
        }
    }

    pub async fn deliver(&mut self, messages: &[Message]) -> Result<Vec<Refusal>> {
        let mut delivery = Delivery { rest: messages, refusals: Vec::new() };
        // After a hang-up, the messages that were in flight go one by one until this many are left.
        let mut single_until = usize::MAX;
        let mut hang_ups = 0;
        while !delivery.rest.is_empty() {
            let before = delivery.rest.len();
            let is_single = before > single_until;
            let mut link = self.take_link().await?;
            let error = match self.publish(&mut link, &mut delivery, if is_single { 1 } else { before }).await
            {
                Ok(()) => {
                    self.link = Some(link);
                    hang_ups = 0;
                    continue;
                }
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::HungUp(error)) => error,
            };
            let suspects =
                &delivery.rest[..delivery.rest.len().min(if is_single { 1 } else { MAX_UNCONFIRMED })];
            let may_be_too_large = suspects.iter().any(|message| size(message) > self.largest_allowed_bytes);
            if !may_be_too_large && delivery.rest.len() == before {
                return Err(self.lost(error));
            }
            if !is_single {
                single_until = delivery.rest.len() - suspects.len();
            } else if hang_ups + 1 < MAX_HANG_UPS {
                hang_ups += 1;
            } else {
                hang_ups = 0;
                delivery.settle(Some("the broker hangs up on a message, which must be over its size limit"));
            }
            sleep(HANG_UP_PAUSE).await;
        }
        Ok(delivery.refusals)
    }

    /// Returns the link, which is put back only while it is in order.
    async fn take_link(&mut self) -> Result<Link> {
        if let Some(link) = self.link.take() {
            return Ok(link);
        }
        let link = self.dialer.connect().await?;
        self.is_new_connection = true;
        Ok(link)
    }

    fn lost(&self, error: io::Error) -> anyhow::Error {
        anyhow!("lost {}: {error}", self.dialer.url)
    }

    /// Publishes the next `count` messages, and waits for the broker's answers.
    async fn publish(
        &mut self,
        link: &mut Link,
        delivery: &mut Delivery<'_>,
        count: usize,
    ) -> Result<(), Failure> {
        let window = link.max_unconfirmed().map_or(MAX_UNCONFIRMED, usize::from).clamp(1, MAX_UNCONFIRMED);
        let mut unsent = delivery.rest[..count].iter();
        let mut in_flight = VecDeque::<InFlight>::new();
        loop {
            while in_flight.len() < window
                && let Some(message) = unsent.next()
            {
                let message = publication(message, self.retains);
                in_flight.push_back(if link.fits(&message) {
                    let id = link.publish_confirmed(&message);
                    InFlight { id, is_answered: false, refusal: None }
                } else {
                    InFlight { id: 0, is_answered: true, refusal: Some(TOO_LARGE) }
                });
            }
            if in_flight.is_empty() {
                return Ok(());
            }
            if in_flight.front().is_some_and(|first| !first.is_answered) {
                receive_answers(link, &mut in_flight).await?;
            }
            while let Some(InFlight { refusal, .. }) = in_flight.pop_front_if(|first| first.is_answered) {
                if refusal.is_none() {
                    self.largest_allowed_bytes = self.largest_allowed_bytes.max(size(&delivery.rest[0]));
                }
                delivery.settle(refusal);
            }
        }
    }
}

impl Delivery<'_> {
    /// Notes that the first of the remaining messages was taken, or was refused for this cause.
    fn settle(&mut self, refusal: Option<&str>) {
        let Some((message, rest)) = self.rest.split_first() else { return };
        self.refusals
            .extend(refusal.map(|cause| Refusal { readings: message.readings, cause: cause.into() }));
        self.rest = rest;
    }
}

async fn receive_answers(link: &mut Link, in_flight: &mut VecDeque<InFlight>) -> Result<(), Failure> {
    let received = timeout(CONFIRMATION_TIMEOUT, link.receive()).await;
    let received = received.context("the broker does not confirm messages").map_err(Failure::Other)?;
    for answer in received.map_err(Failure::HungUp)? {
        let (id, refusal) = match answer {
            Received::Confirmed(id) => (id, None),
            Received::Rejected { id, reason } => (id, Some(lasting_refusal(reason).map_err(Failure::Other)?)),
            Received::Message(..) => continue,
        };
        if let Some(answered) = in_flight.iter_mut().find(|message| message.id == id && !message.is_answered)
        {
            *answered = InFlight { id, is_answered: true, refusal };
        }
    }
    Ok(())
}

/// Returns the cause for a PUBACK's reason code that blames the message, and an error for one that may pass.
fn lasting_refusal(reason: u8) -> Result<&'static str> {
    match reason {
        0x90 => Ok("the broker does not accept a message's topic"),
        0x95 => Ok(TOO_LARGE),
        0x99 => Ok("the broker does not accept a message's payload"),
        0x87 => {
            Err(anyhow!("the broker does not let this client publish on a topic; check its access rules"))
        }
        _ => Err(anyhow!("the broker refused a message with the reason code {reason:#04x}")),
    }
}
