//! Takes devices' messages from an existing broker, as a client with a durable session.
//!
//! A message is acknowledged only once it is in the journal. The task stops only between writes, never
//! between a write and its acknowledgement, so the broker does not send a journalled message again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use weir_cdm::control::site::Outcome;
use weir_cdm::time::TimeExt;
use weir_mqtt::Publication;
use weir_mqtt::link::{Backoff, Dialer, Link, Received};
use weir_service::now;

use super::sink::JournalSink;
use crate::service::blocking;

const MAX_RECONNECT_BACKOFF: Duration = Duration::from_secs(5);
/// A broker may drop what it cannot deliver for longer than this, so the gateway then counts as not listening.
const MAX_HOLD_BACK: Duration = Duration::from_secs(5);
/// How soon messages that the journal has refused are offered to it again.
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Why the subscriber has left a connection.
enum Exit {
    Stopped,
    Lost(io::Error),
}

pub(super) struct Subscriber {
    pub sink: Arc<JournalSink>,
    /// Notified whenever the subscription has been made.
    pub subscribed: Arc<Notify>,
    pub stopped: oneshot::Receiver<()>,
}

impl Subscriber {
    /// Keeps a subscription up, connecting again whenever it is lost, until told to stop.
    pub async fn run(mut self, dialer: Dialer) {
        let mut backoff = Backoff::new(MAX_RECONNECT_BACKOFF);
        loop {
            let mut link = tokio::select! {
                link = dialer.reconnect(&mut backoff) => link,
                _ = &mut self.stopped => return,
            };
            self.record_listening().await;
            self.subscribed.notify_one();
            tracing::info!("subscribed to {} at {}", dialer.filters.join(", "), dialer.url);
            match self.follow(&mut link, &mut backoff).await {
                Exit::Stopped => return link.close().await,
                Exit::Lost(error) => tracing::warn!("lost the local broker: {error}"),
            }
            self.record_not_listening(link.silence()).await;
        }
    }

    /// Journals what the broker sends, and publishes what modules and central have for the devices.
    async fn follow(&mut self, link: &mut Link, backoff: &mut Backoff) -> Exit {
        loop {
            let received = tokio::select! {
                received = link.receive() => match received {
                    Ok(received) => received,
                    Err(error) => return Exit::Lost(error),
                },
                messages = self.sink.next_device_messages() => {
                    messages.of_modules.iter().for_each(|message| link.publish(message));
                    match self.publish_commands(link, messages.commands).await {
                        Ok(()) => continue,
                        Err(error) => return Exit::Lost(error),
                    }
                }
                _ = &mut self.stopped => return Exit::Stopped,
            };
            backoff.reset();
            if let Err(exit) = self.journal_all(link, received).await {
                return exit;
            }
        }
    }

    /// Delivers commands to the broker. If that fails or stalls, the link has to go, or they might still arrive later.
    async fn publish_commands(&self, link: &mut Link, commands: Vec<(i64, Publication)>) -> io::Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        commands.iter().for_each(|(_, command)| link.publish(command));
        let time_left = self.sink.gateway.commands.time_left(weir_service::now());
        let written = link.deliver_within(time_left.min(MAX_HOLD_BACK)).await;
        for (id, _) in commands {
            self.sink
                .finish_command(id, if written.is_ok() { Outcome::Published } else { Outcome::Unknown })
                .await;
        }
        written
    }

    /// Waits until the journal has taken all of the messages, and acknowledges each part as it goes in.
    async fn journal_all(&mut self, link: &mut Link, received: Vec<Received>) -> Result<(), Exit> {
        let (messages, receipts): (Vec<_>, Vec<_>) =
            received.into_iter().filter_map(Received::into_message).unzip();
        let messages = Arc::new(messages);
        let mut done = 0;
        let mut was_held_back = false;
        while done < messages.len() {
            let sink = self.sink.clone();
            let batch = messages.clone();
            let taken = blocking(move || sink.journal(&batch[done..])).await;
            receipts[done..done + taken].iter().for_each(|&receipt| link.acknowledge(receipt));
            done += taken;
            if done == messages.len() {
                break;
            }
            if !was_held_back && link.silence() > MAX_HOLD_BACK {
                self.record_not_listening(link.silence()).await;
                was_held_back = true;
            }
            tokio::select! {
                paused = link.pause(RETRY_DELAY) => paused.map_err(Exit::Lost)?,
                _ = &mut self.stopped => return Err(Exit::Stopped),
            }
        }
        if was_held_back {
            self.record_listening().await;
        }
        Ok(())
    }

    async fn record_listening(&self) {
        let gateway = self.sink.gateway.clone();
        blocking(move || gateway.handle_listening(now())).await;
    }

    /// `silence` is how long ago the last byte was read from the broker.
    async fn record_not_listening(&self, silence: Duration) {
        let gateway = self.sink.gateway.clone();
        let last_heard = now().minus(silence);
        blocking(move || gateway.handle_not_listening(last_heard)).await;
    }
}
