//! Turns SQL text into a [`crate::plan::Plan`].
//!
//! [`mod@parse`] makes a syntax tree, and [`tables`] finds the tables that it names. *Binding* then checks its types and
//! resolves its names to *slots*, the indices under which a running query keeps the values of columns, group keys and
//! aggregates: [`statement`] binds the whole, [`nesting`] the queries within queries, [`select`] each SELECT, [`from`]
//! its tables, and [`mod@bind`] its expressions with the help of the other modules.

mod aggregates;
mod bind;
mod casts;
mod clauses;
mod column_names;
mod comparisons;
mod from;
mod functions;
mod intervals;
mod literals;
mod nesting;
mod operators;
mod parse;
mod precedence;
mod scalars;
mod scope;
mod select;
mod state;
mod statement;
mod tables;
mod text_functions;
mod time_functions;
mod tokens;
mod typed;
mod windows;

pub use parse::{Statement, calls_any, parse};
pub use scope::{parts_of, quoted_name};
pub use state::Client;
pub use statement::{BoundStatement, bind, bind_select};
pub use tables::{Tables, table_names};
