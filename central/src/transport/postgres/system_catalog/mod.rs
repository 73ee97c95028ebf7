//! Answers the statements with which PostgreSQL's clients learn about the server, its tables and their columns.
//!
//! `recognise` tells such a statement from one about readings. `parse` makes a syntax tree of it, and `translate`
//! resolves its names and types and writes it in SQLite's dialect. `database` then fills a private in-memory
//! database with the catalog tables that the translation mentions, and runs it. The catalog's tables, rows and
//! functions are defined in the folder `sql`, which `definitions` reads.

mod builtins;
mod database;
mod definitions;
mod parse;
mod recognise;
mod schemas;
#[cfg(test)]
mod tests;
mod text;
mod translate;
mod types;

use std::collections::BTreeMap;
use std::thread;

use anyhow::Context;
use pgwire::api::Type;
use weir_query::{Parameter, QueryError};
use weir_service::catch_panic;

pub use self::recognise::is_system_query;
pub use self::schemas::{TableSchema, table_schemas};
use self::translate::Translation;
use super::diagnostic::{Diagnostic, SqlState};
use super::values::{Field, Value};
use crate::runtime::readers::Panicked;

/// Room for the deepest tree that `parse` lets through. Only the pages that are touched take memory.
const STACK_BYTES: usize = 128 << 20;

/// The session that asks.
#[derive(Clone, Debug)]
pub struct Identity {
    pub user: String,
    pub database: String,
    pub process_id: i32,
    /// The session's settings, by their names in lower case.
    pub settings: BTreeMap<String, String>,
}

/// A query of the catalog that has been checked and translated.
pub struct CatalogQuery(Translation);

impl CatalogQuery {
    /// Syntax trees are built, walked and dropped by recursion, so they live on a thread with a stack of known size.
    pub fn new(sql: &str) -> anyhow::Result<Self> {
        let translate = || catch_panic(|| translate::translate(&*parse::parse(sql)?));
        thread::scope(|scope| {
            let thread = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, translate)
                .context("cannot start a thread for the catalog query")?;
            thread.join().ok().flatten().ok_or(Panicked)?.map(Self)
        })
    }

    /// Returns the types of `$1`, `$2` and so on.
    pub fn parameter_types(&self) -> &[Type] {
        &self.0.parameter_types
    }

    pub fn fields(&self) -> Vec<Field> {
        self.0.columns.iter().cloned().map(|(name, kind)| Field { name, kind }).collect()
    }

    /// Returns whether the answer depends on which streams and static tables there are.
    pub fn lists_tables(&self) -> bool {
        database::lists_tables(&self.0)
    }

    /// Returns the rows. Missing parameters are NULL.
    pub fn run(
        &self,
        parameters: &[Parameter],
        tables: &[TableSchema],
        identity: &Identity,
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> anyhow::Result<Vec<Vec<Value>>> {
        database::run(&self.0, parameters, tables, identity, cancelled)
    }
}

/// Returns an error for which PostgreSQL has a code of its own.
fn failure(code: SqlState, message: impl Into<String>) -> anyhow::Error {
    Diagnostic::error(code, message).into()
}

/// Refuses a count above its limit.
fn check_limit(
    count: usize,
    limit: usize,
    unit: &'static str,
    remedy: &'static str,
) -> Result<(), QueryError> {
    if count > limit { Err(QueryError::Limit { limit, unit, remedy }) } else { Ok(()) }
}
