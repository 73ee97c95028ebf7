//! From SQL text to a [`crate::plan::Plan`].

mod bind;
mod clauses;
mod from;
mod functions;
pub mod literals;
mod parse;
mod scope;
mod select;

pub use from::table_names;
pub use parse::{Statement, calls_any, parse};
pub use scope::find_relation;
pub use select::{bind, plan};
