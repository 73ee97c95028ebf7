//! The compound data model: what a gateway and central have to agree on.
//!
//! A [`policy`] says how readings are merged. The result is a [`frame`] of totals and items.
//! Central turns those into guaranteed bounds, and answers with [`control`] messages.
//! Nothing here does I/O or reads a clock.

pub mod alarm;
pub mod billing;
mod budget;
pub mod control;
pub mod decimal;
pub mod description;
pub mod estimate;
pub mod frame;
pub mod ledger;
pub mod policy;
pub mod ranges;
pub mod schedule;
pub mod settings;
pub mod time;
pub mod topic;
pub mod units;
