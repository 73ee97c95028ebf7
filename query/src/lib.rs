//! Weir's SQL engine. It answers queries over summarised readings, and every number in an answer comes with
//! an interval that holds the true value.
//!
//! # What is stored
//!
//! A *stream* is a table. Its *dimensions* tell devices apart and its *measures* hold readings; a *series* is
//! one measure of one device. A stored *group* holds one device's rows for one *period* of time, with
//! *blocks* for each series. A block has a *total* (count, sum, minimum and maximum) and *items*. An item
//! stands for successive readings by their count and their *band*, the range that holds their values. Only
//! some rows keep their time, and a group's *jitter* says how far the others are at most from even spacing. A
//! *drill-down* fetches a block's raw readings from its gateway, to narrow an answer.
//!
//! # How a query runs
//!
//! The engine reads through a [`source::DataSource`], and has no I/O or clock of its own. `sql` turns text
//! into a `plan`, which runs in two stages. The first, `scan`, selects stored items and totals, and feeds them to the
//! `aggregate`s or lists them. The second, `stage`, works on the resulting rows: it joins them, applies window functions
//! and orders them. Expressions (`expr`) work on sets of possible values (`value`), so a condition holds certainly,
//! possibly or not at all.
//!
//! [`sizing`] finds how short a window, or how sparse a sample, still answers a query. [`needs()`] tells
//! which devices and measures a query reads, and [`age`] and [`roll_up`] shrink old data.

#![warn(missing_docs)]

mod aggregate;
mod answer;
mod bucket;
mod catalogue;
mod civil;
mod column_type;
mod counter;
mod deprecated;
mod error;
mod expr;
mod format;
mod interval;
mod like;
mod needs;
mod number;
mod options;
mod parameter;
mod plan;
mod regex;
mod retention;
mod rounding;
mod scale;
mod scan;
pub mod sizing;
pub mod source;
mod sql;
mod stage;
mod statement;
mod statics;
mod time_bounds;
mod timestamp;
mod timing;
mod value;

pub use answer::{Answer, Bounds, Cell, Column, Report, Row, Summary, WantedBlock};
pub use column_type::ColumnType;
#[allow(deprecated, reason = "keeps the earlier paths")]
pub use deprecated::Wanted;
pub use error::{QueryError, choices};
pub use needs::{Needs, needs};
pub use number::Number;
pub use options::{Limits, Options};
pub use parameter::Parameter;
pub use retention::{age, roll_up};
pub use scan::ReadingRow;
use source::DataSource;
pub use statement::{Description, RowReceiver, Statement};
pub use statics::{StaticColumn, StaticKind, StaticTable, StaticTableError};
pub use timestamp::parse_timestamp;

/// Parses and answers one statement: `SELECT`, `EXPLAIN SELECT`, `SHOW TABLES` or `DESCRIBE`. A [`Statement`] can
/// also give notices on the answer, take parameters, and stream its rows.
pub fn run(sql: &str, source: &dyn DataSource, options: &Options<'_>) -> Result<Answer, QueryError> {
    Ok(Statement::new(sql).report(source, options)?.answer)
}

/// Returns whether a statement calls `increase`, `falls`, `resets` or `changes`, whose results in a window also depend
/// on readings before and after the window. It looks only at the text.
pub fn uses_counters(sql: &str) -> bool {
    sql::calls_any(sql, &counter::CounterMetric::NAMES.map(|(name, _)| name))
        || sql::calls_any(sql, &["changes"])
}

/// Returns the tables that a statement reads, as the statement spells them: an unquoted name may differ from
/// the table's in case. A table joined to itself is listed twice. The tables need not exist.
pub fn tables_of(sql: &str) -> Result<Vec<String>, QueryError> {
    Ok(sql::table_names(&sql::parse(sql, None, &Limits::default())?))
}
