//! The SQL port: a read-only server of PostgreSQL's protocol, for Grafana, psql and database drivers.
//!
//! [`listener`] accepts sockets, [`login`] takes each through TLS and authentication, and a [`session`] then serves
//! it. The session turns each statement into a [`command`]. It answers most commands from its own [`state`], and
//! hands queries to the [`engine`], which runs them on the store or on the [`system_catalog`]. [`values`] has the text
//! and binary forms of cells and parameters.
//!
//! The `pgwire` crate encodes and decodes the messages. Its server loop is not used, because that buffers messages of
//! up to 1 GB and does not notice a client that leaves during a query.

mod command;
mod copy;
mod diagnostic;
mod engine;
mod listener;
mod login;
mod registry;
mod remarks;
mod session;
mod settings;
mod state;
mod system_catalog;
mod types;
mod values;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use weir_mqtt::tls::{TlsFiles, TlsServer};
use weir_service::metrics::Metrics;

use super::tokens::Guard;
use crate::config::{Config, Sql};
use crate::runtime::run_blocking;
use crate::runtime::streaming::StreamRunner;
use registry::Registry;

/// The name that clients give in a TLS handshake since PostgreSQL 17.
const ALPN_PROTOCOL: &str = "postgresql";

/// A server that has its port, tokens and certificate, but does not serve yet.
pub struct Server {
    listener: TcpListener,
    tls: Option<TlsServer>,
    guard: Guard,
    config: Sql,
}

/// What all connections of a running server share.
pub struct Shared {
    tls: Option<TlsServer>,
    guard: Guard,
    config: Sql,
    runner: Arc<StreamRunner>,
    sessions: Registry,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    logins: AtomicU64,
    wrong_tokens: AtomicU64,
    refused_while_full: AtomicU64,
    /// Connections that were closed because they were slow to log in.
    login_timeouts: AtomicU64,
    statements: AtomicU64,
    errors: AtomicU64,
    rows: AtomicU64,
}

impl Server {
    /// Returns `None` unless the config has `sql.listen`.
    pub async fn bind(config: &Config) -> Result<Option<Self>> {
        let Some(sql) = config.sql.clone() else { return Ok(None) };
        let files = sql.tls.clone().or_else(|| config.http_tls.clone());
        let files = files.map(|files| TlsFiles { alpn: Some(ALPN_PROTOCOL.into()), ..files });
        let own_config = config.clone();
        let read_files = run_blocking(move || {
            Ok((Guard::new(&own_config)?, files.map(|files| files.server(&own_config.folder)).transpose()?))
        });
        let (guard, tls) = read_files.await?;
        if tls.is_none() && !sql.listen.ip().is_loopback() {
            tracing::warn!("tokens reach {} unencrypted; set [http_tls] or sql.tls", sql.listen);
        }
        Ok(Some(Self { listener: weir_mqtt::bind(sql.listen, "sql.listen").await?, tls, guard, config: sql }))
    }

    pub fn config(&self) -> &Sql {
        &self.config
    }

    /// Spawns the task that serves clients.
    pub fn start(self, runner: StreamRunner, tasks: &mut JoinSet<()>) -> Result<Arc<Shared>> {
        let Self { listener, tls, guard, config } = self;
        let address = listener.local_addr()?;
        tracing::info!("serving SQL on postgresql://{address}");
        let shared = Arc::new(Shared {
            tls,
            guard,
            config,
            runner: Arc::new(runner),
            sessions: Registry::default(),
            counts: Counts::default(),
        });
        tasks.spawn(listener::serve(listener, shared.clone()));
        Ok(shared)
    }
}

impl Shared {
    /// Adds the port's metrics to a scrape.
    pub fn render_metrics(&self, out: &mut Metrics) {
        let Self { counts, sessions, runner, .. } = self;
        out.gauge(
            "sql_connections",
            "Clients that are logged in to the SQL port.",
            &[],
            sessions.len() as u64,
        );
        for (outcome, count) in [
            ("accepted", &counts.logins),
            ("wrong_token", &counts.wrong_tokens),
            ("too_many", &counts.refused_while_full),
            ("timed_out", &counts.login_timeouts),
        ] {
            let help = "Attempts to log in to the SQL port, by outcome.";
            out.counter("sql_logins_total", help, &[("outcome", outcome)], count.load(Relaxed));
        }
        for (name, help, count) in [
            ("sql_statements_total", "Statements that clients of the SQL port have run.", &counts.statements),
            ("sql_errors_total", "Errors that were sent to clients who had logged in.", &counts.errors),
            ("sql_rows_total", "Rows that were sent on the SQL port.", &counts.rows),
        ] {
            out.counter(name, help, &[], count.load(Relaxed));
        }
        let waiting = runner.waiting_queries() as u64;
        out.gauge("sql_waiting_queries", "Queries that wait for their clients to take rows.", &[], waiting);
    }
}
