//! Keeping the uplink within its budgets, with or without central.
//!
//! An [`account`] counts metered bytes against one budget. The [`Purse`] spreads what is left of
//! them over the time that is left, and over the streams. [`Thrift`] finds the finest frame that a
//! stream can then afford. As a last resort the uplink holds frames back, and hangs up.

mod account;
mod purse;
mod thrift;

pub use purse::{Counting, Purse, Saved};
pub use thrift::{Occasion, Thrift};
