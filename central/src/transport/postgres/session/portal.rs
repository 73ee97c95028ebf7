//! Portals: statements that have their parameters, and the results that are being read from them.
//!
//! A cursor is a portal that DECLARE has made, and the two share their names.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use weir_query::Parameter;

use crate::runtime::streaming::Batches;
use crate::transport::postgres::command::{Command, MAX_NAME_BYTES};
use crate::transport::postgres::diagnostic::{Diagnostic, Result, SqlState, refuse};
use crate::transport::postgres::engine::Batch;
use crate::transport::postgres::state::Ending;
use crate::transport::postgres::values::{Field, Formats, Value, can_send_as};

const MAX_PORTALS: usize = 64;

/// How long a portal lasts, unless the client closes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Transaction,
    /// A cursor WITH HOLD, whose transaction has not ended yet.
    SessionIfCommitted,
    Session,
}

pub struct Portal {
    pub command: Arc<Command>,
    /// The query takes these when it starts.
    pub parameters: Vec<Parameter>,
    pub formats: Formats,
    /// The name of the prepared statement from which the portal was made.
    pub statement: Option<String>,
    /// The columns that the client expects, because it has had the statement described.
    pub promised: Option<Vec<Field>>,
    /// `None` until the portal is first described or executed.
    pub rows: Option<Rows>,
    /// How many rows a FETCH has given, if the client takes them in several steps.
    pub fetched: u64,
    pub lifetime: Lifetime,
}

impl Portal {
    pub fn new(command: Arc<Command>, parameters: Vec<Parameter>, formats: Formats) -> Self {
        Self {
            command,
            parameters,
            formats,
            statement: None,
            promised: None,
            rows: None,
            fetched: 0,
            lifetime: Lifetime::Transaction,
        }
    }
}

/// What remains of a result.
pub struct Rows {
    pub fields: Vec<Field>,
    pub buffered: VecDeque<Vec<Value>>,
    /// `None` once the last batch has come.
    pub batches: Option<Batches<Batch>>,
    /// The notices that came with the last batch, until they are sent.
    pub notices: Vec<Diagnostic>,
}

impl Rows {
    /// Returns a result that is already whole.
    pub fn whole(fields: Vec<Field>, rows: Vec<Vec<Value>>) -> Self {
        Self { fields, buffered: rows.into(), batches: None, notices: Vec::new() }
    }

    pub fn streamed(mut first: Batch, batches: Batches<Batch>) -> Self {
        let mut rows =
            Self { batches: Some(batches), ..Self::whole(std::mem::take(&mut first.fields), Vec::new()) };
        rows.add(first);
        rows
    }

    /// Returns whether a client that expects these columns would read the rows rightly.
    pub fn can_be_sent_as(&self, promised: &[Field]) -> bool {
        // The engine cannot tell the type of a parameter that is NULL.
        let is_all_null = |index: usize| {
            self.batches.is_none() && self.buffered.iter().all(|row| row[index] == Value::Null)
        };
        let fits = |(index, (actual, promised)): (usize, (&Field, &Field))| {
            actual.name == promised.name && (can_send_as(&actual.kind, &promised.kind) || is_all_null(index))
        };
        self.fields.len() == promised.len() && self.fields.iter().zip(promised).enumerate().all(fits)
    }

    pub fn add(&mut self, batch: Batch) {
        self.buffered.extend(batch.rows);
        if let Some(notices) = batch.notices {
            self.notices = notices;
            self.batches = None;
        }
    }
}

/// A session's portals by their names. The unnamed portal has the empty name.
#[derive(Default)]
pub struct Portals(HashMap<String, Portal>);

impl Portals {
    /// Fails unless a portal of this name may be added.
    pub fn check_room(&self, name: &str) -> Result<()> {
        if name.len() > MAX_NAME_BYTES {
            refuse!(NAME_TOO_LONG, "a name may have {MAX_NAME_BYTES} bytes");
        }
        if !name.is_empty() && self.0.contains_key(name) {
            refuse!(DUPLICATE_CURSOR, "the cursor or portal \"{name}\" already exists");
        }
        // The unnamed portal is always allowed, so that a client at the limit can still send CLOSE.
        if !name.is_empty() && self.0.keys().filter(|name| !name.is_empty()).count() >= MAX_PORTALS {
            refuse!(
                CONFIGURATION_LIMIT_EXCEEDED,
                "a connection may have {MAX_PORTALS} cursors and portals; close some"
            );
        }
        Ok(())
    }

    pub fn insert(&mut self, name: String, portal: Portal) {
        self.0.insert(name, portal);
    }

    pub fn get_mut(&mut self, name: &str) -> Result<&mut Portal> {
        self.0.get_mut(name).ok_or_else(|| unknown(name))
    }

    /// Takes a portal out while it is used. One that fails is not put back, which cancels its query.
    pub fn take(&mut self, name: &str) -> Result<Portal> {
        self.0.remove(name).ok_or_else(|| unknown(name))
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn end_transaction(&mut self, ending: Ending) {
        self.0.retain(|_, portal| {
            if portal.lifetime == Lifetime::SessionIfCommitted && ending == Ending::Commit {
                portal.lifetime = Lifetime::Session;
            }
            portal.lifetime == Lifetime::Session
        });
    }

    /// Returns how many of the portals have a query that has not finished.
    pub fn running_queries(&self) -> usize {
        let batches = self.0.values().filter_map(|portal| portal.rows.as_ref()?.batches.as_ref());
        batches.filter(|batches| !batches.is_closed()).count()
    }
}

fn unknown(name: &str) -> Diagnostic {
    Diagnostic::error(SqlState::INVALID_CURSOR_NAME, format!("there is no cursor or portal \"{name}\""))
}
