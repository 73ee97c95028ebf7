//! Carries out a portal's command, and sends its rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pgwire::api::Type;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::FORMAT_CODE_TEXT;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, TransactionStatus};

use super::Session;
use super::portal::{Lifetime, Portal, Rows};
use crate::transport::postgres::command::{Command, Query};
use crate::transport::postgres::copy::CopyFormat;
use crate::transport::postgres::diagnostic::{Diagnostic, Result, refuse};
use crate::transport::postgres::settings::{Settings, display_name};
use crate::transport::postgres::values::{self, Field, Formats, Value};

/// How rows are sent.
#[derive(Clone, Copy)]
enum Output<'a> {
    DataRows(&'a Formats),
    Copy(&'a CopyFormat),
    Discard,
}

impl Session {
    /// Returns the columns of a portal's rows, or `None` if it has none. This starts a query, so that they are exactly
    /// the columns that its rows will have.
    pub(super) async fn describe_portal(&mut self, portal: &mut Portal) -> Result<Option<Vec<Field>>> {
        if let Command::Fetch { name, discards: false, .. } = &*portal.command {
            let mut cursor = self.portals.take(name)?;
            let fields = self.open(&mut cursor).await?.map(|rows| rows.fields.clone());
            self.portals.insert(name.clone(), cursor);
            return Ok(fields);
        }
        Ok(self.open(portal).await?.map(|rows| rows.fields.clone()))
    }

    /// Returns a portal's own rows, or `None` if its command has none.
    async fn open<'a>(&mut self, portal: &'a mut Portal) -> Result<Option<&'a mut Rows>> {
        if portal.rows.is_none() {
            portal.rows = match &*portal.command.clone() {
                Command::Query(query) => Some(self.start_query(query, portal).await?),
                Command::Show(name) => Some(show(&self.state.settings, name.as_deref())?),
                _ => None,
            };
        }
        Ok(portal.rows.as_mut())
    }

    /// Starts a query with the portal's parameters, and waits for its first rows.
    async fn start_query(&mut self, query: &Query, portal: &mut Portal) -> Result<Rows> {
        // A connection may have as many results waiting as the server may, and one query that runs.
        let max_running = self.shared.config.max_waiting_queries;
        if self.portals.running_queries() > max_running {
            refuse!(
                CONFIGURATION_LIMIT_EXCEEDED,
                "the connection has more than {max_running} unfinished results; read or close some, or raise sql.max_waiting_queries"
            );
        }
        let mut batches =
            self.request(query, std::mem::take(&mut portal.parameters)).run(&self.shared.runner);
        let mut rows = Rows::streamed(self.next_batch(&mut batches).await?, batches);
        values::check_columns(&rows.fields)?;
        if let Some(promised) = portal.promised.take() {
            if !rows.can_be_sent_as(&promised) {
                return Err(Diagnostic::stale_statement());
            }
            rows.fields = promised;
        }
        Ok(rows)
    }

    /// Carries out a portal's command. With `max_rows`, it may leave the portal suspended.
    pub(super) async fn execute(&mut self, portal: &mut Portal, max_rows: Option<u64>) -> Result<()> {
        let tag = match &*portal.command.clone() {
            Command::Empty => {
                self.wire.send(EmptyQueryResponse::new());
                return Ok(());
            }
            command @ (Command::Query(_) | Command::Show(_)) => {
                let formats = portal.formats.clone();
                let count = self.send_portal_rows(portal, max_rows, Output::DataRows(&formats)).await?;
                let tag = if matches!(command, Command::Show(_)) {
                    "SHOW".into()
                } else {
                    format!("SELECT {count}")
                };
                (Some(count) != max_rows).then_some(tag)
            }
            Command::Fetch { name, count, discards } => {
                let remaining = count.map(|count| count - portal.fetched);
                let max_rows =
                    max_rows.filter(|max_rows| !discards && remaining.is_none_or(|rows| *max_rows < rows));
                let output = if *discards { Output::Discard } else { Output::DataRows(&portal.formats) };
                let mut cursor = self.portals.take(name)?;
                let count = self.send_portal_rows(&mut cursor, max_rows.or(remaining), output).await?;
                self.portals.insert(name.clone(), cursor);
                portal.fetched += count;
                (Some(count) != max_rows)
                    .then(|| format!("{} {count}", if *discards { "MOVE" } else { "FETCH" }))
            }
            Command::Copy { query, format } => {
                let rows = self.start_query(query, portal).await?;
                Some(format!("COPY {}", self.copy(rows, format).await?))
            }
            Command::Declare { name, query, is_held, is_binary } => {
                self.portals.check_room(name)?;
                let rows = self.start_query(query, portal).await?;
                let formats = if *is_binary { Formats::all_binary() } else { Formats::default() };
                let lifetime = if *is_held { Lifetime::SessionIfCommitted } else { Lifetime::Transaction };
                let cursor = Portal::new(Arc::new(Command::Query(query.clone())), Vec::new(), formats);
                self.portals.insert(name.clone(), Portal { rows: Some(rows), lifetime, ..cursor });
                Some("DECLARE CURSOR".into())
            }
            Command::Close(name) => Some(self.close_cursor(name.as_deref())?.into()),
            Command::Deallocate(name) => Some(self.deallocate(name.as_deref())?.into()),
            Command::DiscardAll => {
                if self.state.status() != TransactionStatus::Idle {
                    refuse!(ACTIVE_SQL_TRANSACTION, "DISCARD ALL cannot run inside a transaction");
                }
                self.portals.clear();
                self.statements.clear();
                self.state.settings.reset_all();
                Some("DISCARD ALL".into())
            }
            Command::Control(control) => {
                let applied = self.state.apply(control)?;
                if let Some(ending) = applied.ending {
                    self.portals.end_transaction(ending);
                }
                self.send_notices(&applied.notices);
                Some(applied.tag.into())
            }
            Command::NoOp(tag) => Some((*tag).into()),
        };
        match tag {
            Some(tag) => {
                self.shared.counts.statements.fetch_add(1, Relaxed);
                self.wire.send(CommandComplete::new(tag));
            }
            None => self.wire.send(PortalSuspended::new()),
        }
        Ok(())
    }

    fn close_cursor(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.portals.clear();
            return Ok("CLOSE CURSOR ALL");
        };
        self.portals.take(name)?;
        Ok("CLOSE CURSOR")
    }

    fn deallocate(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.statements.clear();
            return Ok("DEALLOCATE ALL");
        };
        self.statements.get_mut(name)?;
        self.statements.remove(name);
        Ok("DEALLOCATE")
    }

    /// Sends a whole result as COPY's data, and returns the number of rows.
    async fn copy(&mut self, mut rows: Rows, format: &CopyFormat) -> Result<u64> {
        let columns = rows.fields.len();
        self.wire.send(CopyOutResponse::new(
            FORMAT_CODE_TEXT as i8,
            columns as i16,
            vec![FORMAT_CODE_TEXT; columns],
        ));
        if format.has_header {
            let names: Vec<_> = rows.fields.iter().map(|field| Some(&field.name)).collect();
            self.wire.send(CopyData::new(format.line(&names).into()));
        }
        let count = self.send_rows(&mut rows, None, Output::Copy(format)).await?;
        self.wire.send(CopyDone::new());
        self.send_notices(&rows.notices);
        Ok(count)
    }

    /// Sends up to `max_rows` of a portal's rows, and its notices if the query has ended. Returns the number of rows.
    async fn send_portal_rows(
        &mut self,
        portal: &mut Portal,
        max_rows: Option<u64>,
        output: Output<'_>,
    ) -> Result<u64> {
        let Some(rows) = self.open(portal).await? else {
            refuse!(INVALID_CURSOR_STATE, "the portal has no rows to fetch");
        };
        let count = self.send_rows(rows, max_rows, output).await?;
        // The client may never ask for the remaining rows.
        self.send_notices(&std::mem::take(&mut rows.notices));
        Ok(count)
    }

    async fn send_rows(&mut self, rows: &mut Rows, max_rows: Option<u64>, output: Output<'_>) -> Result<u64> {
        if let Output::DataRows(formats) = output {
            formats.check_count(rows.fields.len())?;
        }
        let mut count = 0;
        while Some(count) != max_rows {
            let Some(row) = rows.buffered.pop_front() else {
                let Some(batches) = &mut rows.batches else { break };
                let batch = self.next_batch(batches).await?;
                rows.add(batch);
                continue;
            };
            count += 1;
            match output {
                Output::DataRows(formats) => self.wire.send(values::data_row(&row, &rows.fields, formats)?),
                Output::Copy(format) => {
                    let texts =
                        row.iter().zip(&rows.fields).map(|(value, field)| values::text(value, &field.kind));
                    self.wire.send(CopyData::new(format.line(&texts.collect::<Result<Vec<_>>>()?).into()));
                }
                Output::Discard => continue,
            }
            self.shared.counts.rows.fetch_add(1, Relaxed);
            self.wire.flush_if_full().await?;
        }
        Ok(count)
    }
}

/// Returns the result of SHOW for one setting, or for all of them.
fn show(settings: &Settings, name: Option<&str>) -> Result<Rows> {
    let field = |name: &str| Field { name: name.into(), kind: Type::TEXT };
    let Some(name) = name else {
        let rows = (settings.all().into_iter())
            .map(|(name, value)| [display_name(&name).into(), value, String::new()].map(Value::Text).into());
        return Ok(Rows::whole(["name", "setting", "description"].map(field).into(), rows.collect()));
    };
    match settings.get(name) {
        Some(value) => {
            Ok(Rows::whole(vec![field(display_name(name))], vec![vec![Value::Text(value.into())]]))
        }
        None => refuse!(
            UNDEFINED_OBJECT,
            "there is no setting \"{name}\"; SHOW ALL lists them, and SHOW TABLES the tables"
        ),
    }
}
