//! The tasks that send what sinks have to send. Only the leading central runs them.
//!
//! Each sink has a task and a connection to the store, so a slow target delays no other. The task goes round the
//! sink's sources and sends one batch of each, so a long history delays no other source either.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::sleep;
use weir_cdm::time::Time;
use weir_mqtt::link::Backoff;
use weir_service::now;

use super::changes::Signal;
use super::readers::ReaderPool;
use super::timers::{STORE_RETRY_DELAY, Throttle, sleep_towards};
use super::writer::Writer;
use crate::config::Sink;
use crate::features::sinks::{self, Message, Refusal, RetainedValues, Step};
use crate::hub::FencingToken;
use crate::model::SinkMode;
use crate::repository;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// A sink that has caught up looks at the store no more often, however fast frames come.
const MIN_IDLE_INTERVAL: Duration = Duration::from_millis(100);

/// The system that a sink sends to. Errors are for an operator, and hold no secret.
pub trait Target: Send + 'static {
    /// Gets ready to deliver. Returns true if that took a new connection to a broker, which may have lost its
    /// retained messages.
    fn connect(&mut self) -> impl Future<Output = Result<bool>> + Send;

    /// Delivers messages in their order, and returns once the target has taken or refused each. After an error, any of
    /// them may have arrived.
    fn deliver(&mut self, messages: &[Message]) -> impl Future<Output = Result<Vec<Refusal>>> + Send;

    /// Keeps an open connection alive, and returns why it has ended. Safe to cancel.
    fn watch(&mut self) -> impl Future<Output = anyhow::Error> + Send;

    fn disconnect(&mut self);
}

/// One sink with its target.
pub struct Sender<T> {
    sink: Arc<Sink>,
    target: T,
    writer: Writer,
    readers: ReaderPool,
    /// Whether the broker's retained messages have to be published again.
    must_restore_retained: bool,
    /// The id of the source that was last tried. A round begins after it, so that one which fails holds up no other.
    last_source: i64,
}

/// How a round of the sources went.
#[derive(Default)]
struct Round {
    has_progressed: bool,
    /// When a wait for a backlog ends.
    deadline: Option<Time>,
    /// The last failure, if there was one.
    error: Option<anyhow::Error>,
}

/// Whenever this central leads, makes its sinks the store's and sends for them. Never returns.
pub async fn run<T: Target>(
    mut senders: Vec<Sender<T>>,
    writer: Writer,
    readers: ReaderPool,
    store_changes: Signal,
) {
    let configured: Arc<[Sink]> = senders.iter().map(|sender| Sink::clone(&sender.sink)).collect();
    loop {
        let token = writer.wait_for_lead().await;
        let lead = async {
            while let Err(error) = adopt(&writer, &readers, token, configured.clone()).await {
                tracing::error!("sinks cannot start: {error:#}");
                sleep(STORE_RETRY_DELAY).await;
            }
            let mut sending = Vec::new();
            for sender in &mut senders {
                sending.push(sender.send(token, &store_changes));
            }
            join_all(sending).await;
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = writer.wait_for_other_token(Some(token)) => {}
            () = lead => {}
        }
        senders.iter_mut().for_each(|sender| sender.target.disconnect());
    }
}

async fn adopt(
    writer: &Writer,
    readers: &ReaderPool,
    token: FencingToken,
    configured: Arc<[Sink]>,
) -> Result<()> {
    if configured.is_empty() && readers.read(|store| repository::sinks::all(store)).await?.is_empty() {
        return Ok(());
    }
    writer.write_as_leader(token, move |tx| sinks::adopt(tx, &configured)).await
}

impl<T: Target> Sender<T> {
    pub fn new(sink: Sink, target: T, writer: Writer, readers: ReaderPool) -> Self {
        Self { sink: Arc::new(sink), target, writer, readers, must_restore_retained: false, last_source: 0 }
    }

    async fn send(&mut self, token: FencingToken, store_changes: &Signal) -> Infallible {
        let mut changes = store_changes.subscribe();
        let mut throttle = Throttle::new(MIN_IDLE_INTERVAL);
        let mut backoff = Backoff::new(MAX_RETRY_DELAY);
        let mut lost_connection = None;
        loop {
            changes.mark_seen();
            let mut round = Round { error: lost_connection.take(), ..Round::default() };
            if round.error.is_none()
                && let Err(error) = self.go_round(token, &mut round).await
            {
                round.error = Some(error);
            }
            let error = round.error.map(|error| format!("{error:#}"));
            let has_failed = self.report(token, error.clone()).await.is_err() || error.is_some();
            if round.has_progressed {
                backoff.reset();
            } else if has_failed {
                sleep(backoff.next_delay()).await;
            } else {
                tokio::select! {
                    () = changes.changed() => {}
                    () = sleep_towards(round.deadline) => {}
                    error = self.target.watch() => lost_connection = Some(error),
                }
                throttle.wait().await;
            }
        }
    }

    /// Sends one batch of each source that is behind. A failure of the target or the writer ends the round.
    async fn go_round(&mut self, token: FencingToken, round: &mut Round) -> Result<()> {
        let is_new_connection = self.target.connect().await?;
        self.must_restore_retained |= is_new_connection && self.sink.send == SinkMode::Latest;
        let sink = self.sink.clone();
        let mut sources = self.readers.read(move |store| sinks::sources_behind(store, &sink)).await?;
        let first = sources.partition_point(|source| *source <= self.last_source);
        sources.rotate_left(first);
        for source in sources {
            self.last_source = source;
            let sink = self.sink.clone();
            match self.readers.read(move |store| sinks::next_batch(store, &sink, source, now())).await {
                Ok(Step::Send(batch)) => {
                    let refused = self.target.deliver(&batch.messages).await?;
                    let name = self.sink.name.clone();
                    self.writer
                        .write_as_leader(token, move |tx| {
                            sinks::record_delivery(tx, &name, &batch, &refused, now())
                        })
                        .await?;
                    round.has_progressed = true;
                }
                Ok(Step::Wait(deadline)) => round.deadline = round.deadline.into_iter().chain(deadline).min(),
                Err(error) => round.error = Some(error),
            }
        }
        // This comes after the batches, so that it never puts back a value which the target has a newer one of.
        if self.must_restore_retained {
            self.restore_retained().await?;
            self.must_restore_retained = false;
        }
        Ok(())
    }

    async fn restore_retained(&mut self) -> Result<()> {
        let sink = self.sink.clone();
        let mut values = self.readers.read(move |store| RetainedValues::new(store, &sink)).await?;
        loop {
            let sink = self.sink.clone();
            let read =
                self.readers.read(move |store| Ok((values.next_messages(store, &sink, now())?, values)));
            let (Some(messages), rest) = read.await? else { return Ok(()) };
            values = rest;
            // A message that is refused was counted when it was first sent.
            self.target.deliver(&messages).await?;
        }
    }

    /// Stores and logs the outcome of a round, if it differs from the last.
    async fn report(&mut self, token: FencingToken, error: Option<String>) -> Result<()> {
        let name = self.sink.name.clone();
        let stored = self.readers.read(move |store| repository::sinks::find(store, &name)).await?;
        if stored.is_none_or(|stored| stored.progress.error == error) {
            return Ok(());
        }
        let name = self.sink.name.clone();
        match &error {
            Some(error) => tracing::warn!("the sink {name} is held up, and keeps trying: {error}"),
            None => tracing::info!("the sink {name} works again"),
        }
        self.writer.write_as_leader(token, move |tx| sinks::record_error(tx, &name, error, now())).await
    }
}
