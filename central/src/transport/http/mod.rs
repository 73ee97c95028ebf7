//! The HTTP transport: the JSON API, server-sent events, metrics and the web apps.
//!
//! [`routes`] lists every route with the role that it needs, and [`guard`] checks that role. The handlers
//! are in one file for each subject. They read through pools of connections, and write through the writer.
//! [`openapi`] generates the API's document from the same list, and from the handlers' types.

mod alarms;
mod apps;
mod audit;
mod cache;
mod catalogue;
mod continuous;
mod controller;
mod deletion;
mod fleet;
mod guard;
mod health;
mod live;
mod metrics;
mod openapi;
mod operation;
mod pages;
mod query;
mod reply;
mod results;
mod route;
mod routes;
mod sites;
mod static_tables;
mod webhooks;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use weir_mqtt::tls::TlsServer;
use weir_service::http::{Limits, serve};

pub use apps::{WebApps, WebFile};

use super::tokens::Guard;
use super::{datagram, postgres};
use crate::config::Config;
use crate::features::sites::Registrar;
use crate::runtime::changes::Signal;
use crate::runtime::drill_down::DrillDownRunner;
use crate::runtime::health::Health;
use crate::runtime::outbox::Outbox;
use crate::runtime::queries::QueryRunner;
use crate::runtime::readers::ReaderPool;
use crate::runtime::run_blocking;
use crate::runtime::status_feed::StatusFeed;
use crate::runtime::writer::Writer;

/// What the handlers use of the runtime.
pub struct Handles {
    /// The random number that tells this process from other centrals.
    pub central_name: u32,
    pub writer: Writer,
    /// For the quick reads of clients that have a token, or need none.
    pub readers: ReaderPool,
    /// For the quick reads that anybody can cause.
    pub anonymous_readers: ReaderPool,
    pub queries: QueryRunner,
    pub drill_down: DrillDownRunner,
    pub health: Health,
    pub registrar: Arc<Registrar>,
    pub outbox: Arc<Outbox>,
    /// Announces that a continuous query may have a new result.
    pub new_results: Signal,
    pub status_feed: Arc<StatusFeed>,
    /// `None` unless central listens for datagrams.
    pub datagram_counts: Option<watch::Receiver<datagram::Counts>>,
    /// `None` unless central has an SQL port.
    pub sql_port: Option<Arc<postgres::Shared>>,
}

/// The extractor through which a handler gets the [`Handles`].
type AppState = axum::extract::State<Arc<Handles>>;

/// An HTTP server that has its port, tokens and certificate, but does not serve yet.
pub struct Server {
    listener: TcpListener,
    tls: Option<TlsServer>,
    guard: Guard,
}

impl Server {
    pub async fn bind(config: &Config) -> Result<Self> {
        let own_config = config.clone();
        let read_files = run_blocking(move || {
            let guard = Guard::new(&own_config)?;
            let tls =
                own_config.http_tls.as_ref().map(|files| files.server(&own_config.folder)).transpose()?;
            Ok((guard, tls))
        });
        let (guard, tls) = read_files.await?;
        if tls.is_none() && !config.http.ip().is_loopback() {
            tracing::warn!(
                "tokens reach {} unencrypted; set [http_tls], or put a TLS proxy in front",
                config.http
            );
        }
        Ok(Self { listener: weir_mqtt::bind(config.http, "http").await?, tls, guard })
    }

    /// Spawns the task that serves requests, and returns its address.
    pub fn start(self, handles: Handles, web_apps: WebApps, tasks: &mut JoinSet<()>) -> Result<SocketAddr> {
        let address = self.listener.local_addr()?;
        tracing::info!("serving http{}://{address}", if self.tls.is_some() { "s" } else { "" });
        let routes = routes::all(handles, web_apps, self.guard);
        tasks.spawn(serve(self.listener, self.tls, routes, Limits::default()));
        Ok(address)
    }
}
