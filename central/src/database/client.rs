//! A blocking client for PostgreSQL, each of whose calls has a time limit.
//!
//! The limit is kept on this side, so it holds even if the server's process is frozen.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Statement, ToStatement};

use crate::store::StoreError;
use crate::store::location::Server;

/// How long a client that is closed in good order may take to say goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// None of its methods may be called on an async thread.
pub struct Client {
    client: tokio_postgres::Client,
    /// The task that moves bytes. It runs only during calls, and dropping the runtime closes its socket.
    connection: JoinHandle<()>,
    runtime: Runtime,
}

/// The server gave no answer in time. The connection cannot be used again.
#[derive(Debug, thiserror::Error)]
#[error("timed out after {0:?}")]
pub struct TimedOut(Duration);

/// A client, and how long each call may take.
pub struct Calls<'a> {
    client: &'a Client,
    limit: Duration,
}

impl Client {
    pub fn connect(server: &Server) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let limit = server.connect_timeout();
        let connected = runtime.block_on(async { timeout(limit, server.connect()).await });
        match connected.map_err(|_| TimedOut(limit).into()).and_then(|outcome| outcome) {
            Ok((client, connection)) => Ok(Self { client, connection, runtime }),
            Err(error) => {
                // A name lookup may still be under way, and dropping the runtime would wait for it.
                runtime.shutdown_background();
                Err(error.context(StoreError::transient("cannot connect to the database")))
            }
        }
    }

    pub fn within(&self, limit: Duration) -> Calls<'_> {
        Calls { client: self, limit }
    }

    pub fn close(self) {
        let Self { client, connection, runtime } = self;
        drop(client);
        let _ = runtime.block_on(async { timeout(CLOSE_TIMEOUT, connection).await });
    }
}

impl Calls<'_> {
    pub fn batch(&self, sql: &str) -> Result<()> {
        self.wait(self.client.client.batch_execute(sql))
    }

    pub fn prepare(&self, sql: &str, types: &[Type]) -> Result<Statement> {
        self.wait(self.client.client.prepare_typed(sql, types))
    }

    pub fn execute(&self, statement: &Statement, parameters: Parameters<'_>) -> Result<u64> {
        self.wait(self.client.client.execute(statement, parameters))
    }

    pub fn query(&self, sql: &(impl ToStatement + ?Sized), parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.wait(self.client.client.query(sql, parameters))
    }

    /// Runs a query whose answer is one boolean.
    pub fn is_true(&self, sql: &str, parameters: Parameters<'_>) -> Result<bool> {
        Ok(self.wait(self.client.client.query_one(sql, parameters))?.try_get(0)?)
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let answer = self.client.runtime.block_on(async { timeout(self.limit, call).await });
        let answer = answer.map_err(|_| TimedOut(self.limit));
        Ok(answer.with_context(|| StoreError::transient("the database does not answer"))??)
    }
}
