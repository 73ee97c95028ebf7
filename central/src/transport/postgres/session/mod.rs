//! Serves one client that has logged in: takes its messages in order, and answers each.
//!
//! [`extended`] handles the messages of the extended query protocol, and [`execute`] carries out the commands of
//! both protocols. [`prepared`] keeps statements and [`portal`] keeps results.

mod execute;
mod extended;
mod portal;
mod prepared;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{Authentication, BackendKeyData, ParameterStatus, SecretKey};
use weir_query::Parameter;

use super::Shared;
use super::command::{self, Command, Query};
use super::diagnostic::{Diagnostic, Result, Severity, SqlState, refuse};
use super::engine::{self, Request};
use super::login::StartupParameters;
use super::registry::Handle;
use super::settings::Settings;
use super::state::{Ending, State};
use super::system_catalog::Identity;
use super::values::{Formats, row_description};
use super::wire::{Incoming, Wire};
use crate::runtime::streaming::Batches;
use portal::{Portal, Portals};
use prepared::PreparedStatements;

/// A client's connection, with all that the server remembers of it.
pub struct Session {
    wire: Wire,
    shared: Arc<Shared>,
    handle: Arc<Handle>,
    user: String,
    database: String,
    state: State,
    /// The settings as the client was last told them.
    reported: BTreeMap<&'static str, String>,
    statements: PreparedStatements,
    portals: Portals,
    /// After an error in the extended protocol, messages are ignored until the next Sync.
    awaits_sync: bool,
    /// A message that has been read but not handled.
    read_ahead: Option<Incoming>,
}

impl Session {
    pub fn new(wire: Wire, shared: Arc<Shared>, handle: Arc<Handle>) -> Self {
        Self {
            wire,
            shared,
            handle,
            user: String::new(),
            database: String::new(),
            state: State::default(),
            reported: BTreeMap::new(),
            statements: PreparedStatements::default(),
            portals: Portals::default(),
            awaits_sync: false,
            read_ahead: None,
        }
    }

    /// Serves the client until it leaves or its connection fails.
    pub async fn serve(mut self, parameters: StartupParameters) {
        let outcome = match self.greet(parameters) {
            Ok(()) => self.serve_messages().await,
            Err(error) => Err(error),
        };
        drop(self.portals);
        self.wire.close(outcome.err()).await;
    }

    fn greet(&mut self, mut parameters: StartupParameters) -> Result<()> {
        self.wire.send(Authentication::Ok);
        if parameters
            .remove("replication")
            .is_some_and(|value| !["false", "off", "no", "0"].contains(&value.as_str()))
        {
            refuse!(
                FEATURE_NOT_SUPPORTED,
                "replication is not supported; a sink sends readings to another system"
            );
        }
        let mut name = |key| parameters.remove(key).filter(|name| !name.is_empty());
        self.user = name("user").unwrap_or_else(|| "weir".into());
        self.database = name("database").unwrap_or_else(|| self.user.clone());
        let (settings, notices) = Settings::at_startup(&self.user, &parameters)?;
        self.state.settings = settings;
        self.send_notices(&notices);
        self.wire.send(BackendKeyData::new(self.handle.process_id, SecretKey::I32(self.handle.secret_key)));
        self.send_ready();
        Ok(())
    }

    async fn serve_messages(&mut self) -> Result<()> {
        loop {
            let (outcome, is_simple_query) = match self.next_message().await? {
                Incoming::Message(Frontend::Terminate(_)) => return Ok(()),
                Incoming::Message(Frontend::Sync(_)) => {
                    self.awaits_sync = false;
                    self.send_ready();
                    self.wire.flush().await?;
                    continue;
                }
                _ if self.awaits_sync => continue,
                Incoming::Message(Frontend::Query(message)) => {
                    (self.simple_query(&message.query).await, true)
                }
                Incoming::Message(message) => (self.extended_message(message).await, false),
                Incoming::Refused { is_simple_query, error } => (Err(error), is_simple_query),
            };
            if let Err(error) = outcome {
                if error.severity == Severity::Fatal {
                    return Err(error);
                }
                self.shared.counts.errors.fetch_add(1, Relaxed);
                self.wire.send_diagnostic(&error);
                self.state.handle_error();
                self.awaits_sync = !is_simple_query;
            }
            if is_simple_query {
                self.send_ready();
                self.wire.flush().await?;
            }
            self.wire.flush_if_full().await?;
        }
    }

    async fn next_message(&mut self) -> Result<Incoming> {
        if let Some(incoming) = self.read_ahead.take() {
            return Ok(incoming);
        }
        if let Some(incoming) = self.wire.poll_message()? {
            return Ok(incoming);
        }
        self.handle.set_idle_since(Some(Instant::now()));
        let incoming = tokio::select! {
            incoming = self.wire.receive() => incoming,
            () = self.handle.evicted.notified() => {
                let message = "the connection was idle, and is closed to make room for another; raise sql.max_connections";
                Err(Diagnostic::fatal(SqlState::ADMIN_SHUTDOWN, message))
            }
        };
        self.handle.set_idle_since(None);
        // A cancel request that came while nothing ran was meant for an earlier statement.
        self.handle.is_cancelled.send_replace(false);
        incoming
    }

    async fn simple_query(&mut self, text: &str) -> Result<()> {
        self.statements.remove("");
        self.portals.remove("");
        let commands = command::parse(text)?;
        if commands.is_empty() {
            self.wire.send(EmptyQueryResponse::new());
        }
        let is_alone = commands.len() == 1;
        for command in commands {
            let command = command?;
            self.check_may_run(&command)?;
            if is_alone {
                self.check_outlives_statement(&command)?;
            }
            if command.query().is_some_and(|query| !query.placeholders.is_empty()) {
                refuse!(
                    UNDEFINED_PARAMETER,
                    "the statement has parameters, and no values were sent for them"
                );
            }
            let formats = match &command {
                Command::Fetch { name, .. } => self.portals.get_mut(name)?.formats.clone(),
                _ => Formats::default(),
            };
            let mut portal = Portal::new(Arc::new(command), Vec::new(), formats);
            if let Some(fields) = self.describe_portal(&mut portal).await? {
                self.wire.send(row_description(&fields, &portal.formats));
            }
            self.execute(&mut portal, None).await?;
            self.wire.flush_if_full().await?;
        }
        Ok(())
    }

    /// Fails if the transaction has failed, unless the command ends that.
    fn check_may_run(&self, command: &Command) -> Result<()> {
        if self.state.status() == TransactionStatus::Error && !command.may_follow_an_error() {
            refuse!(
                IN_FAILED_SQL_TRANSACTION,
                "the transaction has failed, so statements are ignored until ROLLBACK"
            );
        }
        Ok(())
    }

    /// Fails for a cursor that would be closed again before the client could fetch from it.
    fn check_outlives_statement(&self, command: &Command) -> Result<()> {
        if matches!(command, Command::Declare { is_held: false, .. })
            && self.state.status() == TransactionStatus::Idle
        {
            refuse!(
                NO_ACTIVE_SQL_TRANSACTION,
                "a cursor needs a transaction; send BEGIN first, or declare it WITH HOLD"
            );
        }
        Ok(())
    }

    /// Ends the implicit transaction if there is no other, and tells the client that it may send the next query.
    fn send_ready(&mut self) {
        if self.state.status() == TransactionStatus::Idle {
            self.portals.end_transaction(Ending::Commit);
            self.state.settings.drop_local();
        }
        for (name, value) in self.state.settings.reported() {
            if self.reported.get(name).is_none_or(|told| told != value) {
                self.reported.insert(name, value.into());
                self.wire.send(ParameterStatus::new(name.into(), value.replace('\0', "")));
            }
        }
        self.wire.send(ReadyForQuery::new(self.state.status()));
    }

    fn send_notices(&mut self, notices: &[Diagnostic]) {
        let min_severity = self.state.settings.min_severity();
        for notice in notices.iter().filter(|notice| notice.severity >= min_severity) {
            self.wire.send_diagnostic(notice);
        }
    }

    fn request(&self, query: &Query, parameters: Vec<Parameter>) -> Request {
        let identity = Identity {
            user: self.user.clone(),
            database: self.database.clone(),
            process_id: self.handle.process_id,
            settings: self.state.settings.all(),
        };
        let statement_timeout = self.state.settings.statement_timeout();
        Request { sql: query.sql.clone(), parameters, identity, statement_timeout }
    }

    /// Waits for a query's next batch. Fails as soon as the client cancels the query or leaves.
    async fn next_batch<B>(&mut self, batches: &mut Batches<B>) -> Result<B> {
        let mut is_cancelled = self.handle.is_cancelled.subscribe();
        let cancel_request = async { is_cancelled.wait_for(|is_cancelled| *is_cancelled).await.is_ok() };
        tokio::select! {
            biased;
            true = cancel_request => {
                self.handle.is_cancelled.send_replace(false);
                refuse!(QUERY_CANCELED, "canceling statement due to user request")
            }
            batch = batches.recv() => match batch {
                Some(batch) => batch.map_err(|error| engine::diagnose(&error)),
                None => Err(Diagnostic::fatal(SqlState::ADMIN_SHUTDOWN, "central is stopping")),
            },
            error = self.wire.disconnected() => Err(error),
        }
    }
}
