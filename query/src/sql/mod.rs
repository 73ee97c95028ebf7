//! Turns SQL text into a [`crate::plan::Plan`].
//!
//! [`mod@parse`] makes a syntax tree. *Binding* then checks its types and resolves its names to *slots*, the
//! indices under which a running query keeps the values of columns, group keys and aggregates:
//! [`select`] binds the statement, [`from`] its tables, and [`mod@bind`] and [`functions`] its expressions.

mod bind;
mod clauses;
mod from;
mod functions;
mod literals;
mod parse;
mod scope;
mod select;
mod typed;

pub use from::table_names;
pub use parse::{Statement, calls_any, parse};
pub use scope::find_relation;
pub use select::{bind, plan};
