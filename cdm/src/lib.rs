//! The compound data model: the types and wire formats that a gateway and central have to agree on.
//!
//! A [`policy`] says how a stream's messages become readings, and how far those may be merged. A gateway
//! merges each slice of its journal into a [`frame`] of exact totals and of items that bound the
//! readings, and counts every message in a [`ledger`]. Central stores the frames, and the two keep in
//! step through [`control`] messages. [`billing`] predicts what that costs on a link.
//!
//! Nothing here does I/O or reads a clock.

#![warn(missing_docs)]

pub mod alarm;
pub mod billing;
pub mod cause;
pub mod control;
pub mod decimal;
pub mod decoder;
mod deprecated;
pub mod description;
pub mod frame;
pub mod ledger;
mod math;
pub mod policy;
pub mod ranges;
pub mod schedule;
#[cfg(feature = "schema")]
mod schema;
mod serde_util;
pub mod settings;
pub mod sparkplug;
mod text_list;
pub mod time;
pub mod topic;
pub mod units;
