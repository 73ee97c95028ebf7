//! A blocking client for PostgreSQL, each of whose calls has a time limit.
//!
//! The limit is kept on this side, so it holds even if the server's process is frozen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage, Statement, ToStatement};

use super::server::Server;
use crate::database::failure::StoreError;

/// How long an orderly close may wait to send the server its Terminate message.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// One connection, with a runtime of its own. No method may be called on an async thread.
pub(super) struct Client {
    client: tokio_postgres::Client,
    /// The task that moves bytes. It runs only during calls, and dropping the runtime closes its socket.
    connection: JoinHandle<()>,
    runtime: Runtime,
    /// Set when the server warns that a commit has stopped waiting for the synchronous standby.
    has_skipped_standby: Arc<AtomicBool>,
}

/// The server gave no answer in time. The connection cannot be used again.
#[derive(Debug, thiserror::Error)]
#[error("timed out after {0:?}")]
pub(super) struct TimedOut(Duration);

/// A client with a time limit for each call.
pub(super) struct TimedClient<'a> {
    client: &'a Client,
    limit: Duration,
}

impl Client {
    pub(super) fn connect(server: &Server) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let limit = server.connect_timeout();
        let has_skipped_standby = Arc::new(AtomicBool::new(false));
        let flag = has_skipped_standby.clone();
        // The warning has no code of its own, and its text is in the server's language.
        let on_notice = move |notice: DbError| {
            flag.fetch_or(notice.routine() == Some("SyncRepWaitForLSN"), Relaxed);
        };
        let connected = runtime.block_on(async { timeout(limit, server.connect(on_notice)).await });
        match connected.map_err(|_| TimedOut(limit).into()).and_then(|outcome| outcome) {
            Ok((client, connection)) => Ok(Self { client, connection, runtime, has_skipped_standby }),
            Err(error) => {
                // A name lookup may still be under way, and dropping the runtime would wait for it.
                runtime.shutdown_background();
                Err(error.context(StoreError::transient("cannot connect to the database")))
            }
        }
    }

    pub(super) fn with_timeout(&self, limit: Duration) -> TimedClient<'_> {
        TimedClient { client: self, limit }
    }

    pub(super) fn close(self) {
        let Self { client, connection, runtime, .. } = self;
        drop(client);
        let _ = runtime.block_on(async { timeout(CLOSE_TIMEOUT, connection).await });
    }
}

impl TimedClient<'_> {
    pub(super) fn batch(&self, sql: &str) -> Result<()> {
        self.wait(self.client.client.batch_execute(sql))
    }

    pub(super) fn prepare(&self, sql: &str, types: &[Type]) -> Result<Statement> {
        self.wait(self.client.client.prepare_typed(sql, types))
    }

    pub(super) fn execute(&self, statement: &Statement, parameters: Parameters<'_>) -> Result<u64> {
        self.wait(self.client.client.execute(statement, parameters))
    }

    pub(super) fn query(
        &self,
        sql: &(impl ToStatement + ?Sized),
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>> {
        self.wait(self.client.client.query(sql, parameters))
    }

    /// Runs statements that end with COMMIT. Fails if the commit may not be on the synchronous standby: when its wait for
    /// the standby is cancelled, the server only warns, and reports success.
    pub(super) fn commit(&self, sql: &str) -> Result<()> {
        self.batch(sql)?;
        if self.client.has_skipped_standby.swap(false, Relaxed) {
            return Err(StoreError::transient("the synchronous standby has not confirmed a commit").into());
        }
        Ok(())
    }

    /// Runs statements without preparing them, and returns whether any gave a row.
    pub(super) fn finds_row(&self, sql: &str) -> Result<bool> {
        let messages = self.wait(self.client.client.simple_query(sql))?;
        Ok(messages.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))))
    }

    /// Runs a query whose answer is one boolean.
    pub(super) fn is_true(&self, sql: &str, parameters: Parameters<'_>) -> Result<bool> {
        Ok(self.wait(self.client.client.query_one(sql, parameters))?.try_get(0)?)
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let answer = self.client.runtime.block_on(async { timeout(self.limit, call).await });
        let answer = answer.map_err(|_| TimedOut(self.limit));
        Ok(answer.with_context(|| StoreError::transient("the database does not answer"))??)
    }
}
