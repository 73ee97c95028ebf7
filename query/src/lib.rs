//! SQL over totals and items. Every number comes with an interval that holds the true answer.
//!
//! The engine reads through a [`source::Source`], and has no I/O or clock of its own. A query goes
//! from text (`sql`) to a `plan`, which `scan` runs: it selects items, and feeds them to the
//! `aggregate`s or joins them. Expressions (`expr`) work on sets of possible values (`value`), so a
//! condition holds certainly, possibly or not at all. `rows` orders the result into an [`Answer`].
//! [`sizing`] finds out how little of a stream a query needs, and [`needs`] how finely.

mod aggregate;
mod answer;
mod bucket;
mod catalogue;
mod counter;
mod error;
mod expr;
mod interval;
mod like;
mod needs;
mod number;
mod options;
mod plan;
mod retention;
mod rows;
mod scan;
pub mod sizing;
pub mod source;
mod sql;
mod statics;
mod value;

pub use answer::{Answer, Bounds, Cell, Wanted};
pub use error::QueryError;
pub use needs::{Needs, needs};
pub use number::Number;
pub use options::{Limits, Options};
pub use retention::{age, roll_up};
use source::Source;
use sql::Statement;
pub use statics::{StaticColumn, StaticKind, StaticTable, StaticTableError};

/// Answers one statement.
pub fn run(sql: &str, source: &dyn Source, options: &Options<'_>) -> Result<Answer, QueryError> {
    match sql::parse(sql, &options.limits)? {
        Statement::Select(query) => scan::execute(&sql::plan(&query, source, options)?, source, options),
        Statement::Explain(query) => Ok(catalogue::explain(&sql::plan(&query, source, options)?)),
        Statement::ShowTables => catalogue::show_tables(source),
        Statement::Describe(name) => Ok(catalogue::describe(&sql::find_relation(&name, source)?)),
    }
}

/// Returns whether a statement calls `increase`, `falls` or `resets`, whose results in a window also depend
/// on readings before and after it. Nothing is looked up.
pub fn uses_counters(sql: &str) -> bool {
    sql::calls_any(sql, &counter::Metric::NAMES.map(|(name, _)| name))
}

/// The tables that a statement reads, as it spells them: an unquoted name may differ from the
/// table's in case. A table joined to itself is there twice. Nothing is looked up.
pub fn tables_of(sql: &str) -> Result<Vec<String>, QueryError> {
    sql::table_names(&sql::parse(sql, &Limits::default())?)
}
