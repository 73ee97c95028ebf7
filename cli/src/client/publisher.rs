//! Publishes messages to a broker at QoS 1, at a chosen speed and through any number of reconnections.

use std::collections::VecDeque;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};
use weir_cdm::time::Time;
use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Link, Received};
use weir_relay::files::with_id;

use super::broker::{RECONNECT_DELAY, connect_within};

const MAX_UNCONFIRMED_MESSAGES: usize = 100;
/// This is short, because a broker that has never answered is most likely at another address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// This is long, because a broker that has answered before may be restarting.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(300);

/// How many times faster than their own timestamps messages are sent. Infinity sends them without pauses.
#[derive(Clone, Copy)]
pub struct Speed(pub f64);

impl FromStr for Speed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number =
            if text == "max" { Some(f64::INFINITY) } else { text.trim_end_matches('x').parse().ok() };
        number.filter(|&number| number >= 0.001).map(Self).ok_or("write a number from 0.001 up, or max")
    }
}

/// A connection that, when it is lost, reconnects and sends the unconfirmed messages again.
pub struct Publisher {
    dialer: Dialer,
    link: Link,
    /// The messages that the broker has not acknowledged, each with its MQTT packet id.
    unconfirmed: VecDeque<(u16, Publication)>,
    /// A random number, which keeps this publisher's message ids apart from those of others.
    sender: u64,
    sent: u64,
    /// Whether each payload is given a unique id, by which a gateway counts a repeated message only once.
    pub with_ids: bool,
}

impl Publisher {
    pub async fn connect(dialer: Dialer) -> Result<Self> {
        let link = connect_within(&dialer, CONNECT_TIMEOUT).await?;
        Ok(Self {
            dialer,
            link,
            unconfirmed: VecDeque::new(),
            sender: fastrand::u64(..1 << 48),
            sent: 0,
            with_ids: true,
        })
    }

    /// Closes the connection, and returns how many messages were published.
    pub async fn close(self) -> u64 {
        self.link.close().await;
        self.sent
    }

    /// Publishes the messages, spaced by their times and `speed`. It returns when all are confirmed.
    pub async fn replay(
        &mut self,
        messages: impl Iterator<Item = std::io::Result<(Time, Publication)>>,
        speed: Speed,
    ) -> Result<()> {
        let began = Instant::now();
        let mut first_time = None;
        for message in messages {
            let (time, mut message) = message?;
            let offset_nanos = time.saturating_sub(*first_time.get_or_insert(time)).max(0);
            let due = began + Duration::from_secs_f64(offset_nanos as f64 / 1e9 / speed.0);
            while self.unconfirmed.len() >= MAX_UNCONFIRMED_MESSAGES || Instant::now() < due {
                let has_room = self.unconfirmed.len() < MAX_UNCONFIRMED_MESSAGES;
                self.await_confirmations(has_room.then_some(due)).await?;
            }
            if self.with_ids
                && let Some(payload) = with_id(&message.payload, &format!("{:x}:{}", self.sender, self.sent))
            {
                message.payload = payload.into();
            }
            self.unconfirmed.push_back((self.link.publish_confirmed(&message), message));
            self.sent += 1;
        }
        while !self.unconfirmed.is_empty() {
            self.await_confirmations(None).await?;
        }
        Ok(())
    }

    /// Drives the connection until the broker sends something, or until the deadline if there is one.
    async fn await_confirmations(&mut self, until: Option<Instant>) -> Result<()> {
        let received = tokio::select! {
            biased;
            received = self.link.receive() => received,
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return Ok(()),
        };
        match received {
            Ok(received) => {
                for event in received {
                    let Received::Confirmed(id) = event else { continue };
                    if let Some(index) = self.unconfirmed.iter().position(|(waiting, _)| *waiting == id) {
                        self.unconfirmed.remove(index);
                    }
                }
            }
            Err(error) => {
                tracing::warn!("lost the broker: {error}");
                sleep(RECONNECT_DELAY).await;
                self.link = connect_within(&self.dialer, RECONNECT_TIMEOUT).await?;
                for (id, message) in &mut self.unconfirmed {
                    *id = self.link.publish_confirmed(message);
                }
            }
        }
        Ok(())
    }
}
