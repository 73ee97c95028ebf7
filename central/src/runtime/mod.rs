//! Runs the hub and the features in real time: threads, queues, timers and pools of connections.
//!
//! - The [`writer`] is the one thread that changes the store. It takes the gateways' messages from the
//!   [`inbox`], and puts what is to be published into the [`outbox`].
//! - Everything else reads through the pools in [`readers`], on blocking threads. Clients' [`queries`] may go
//!   to a [`replica`], and [`streaming`] passes on their rows while they run.
//! - Each background task has a file: [`continuous`], [`webhooks`], [`sinks`], [`controller`], [`alarms`], [`monitor`],
//!   [`compaction`], [`retention`], [`cluster`], [`external_writes`] and [`status_feed`]. A task sleeps until
//!   [`changes`] wakes it or its deadline comes, reads whether it has work, and only then asks the writer to
//!   write.
//!
//! Nothing here knows of MQTT sockets or HTTP routes. The transports use this layer.

pub mod alarms;
pub mod changes;
pub mod cluster;
pub mod compaction;
pub mod continuous;
pub mod controller;
pub mod drill_down;
pub mod external_writes;
pub mod health;
pub mod http_client;
pub mod inbox;
pub mod monitor;
pub mod outbox;
pub mod partitions;
pub mod queries;
pub mod readers;
pub mod replica;
pub mod retention;
pub mod sinks;
pub mod status_feed;
pub mod streaming;
pub mod timers;
pub mod webhooks;
pub mod writer;

/// Runs file I/O, a database call or a long computation on a blocking thread, and waits for it.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
