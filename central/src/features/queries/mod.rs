//! What SQL queries run on: a [`Snapshot`] of the store, and the static tables that users add to it.
//!
//! The query engine itself is the `weir-query` crate.

pub(crate) mod completeness;
pub(crate) mod deletions;
mod snapshot;
pub mod static_tables;

pub use snapshot::Snapshot;
