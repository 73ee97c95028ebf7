//! Keeps the uplink within its data budgets, with or without central.
//!
//! A budget allows some bytes in each window, which is a day or a month. An account counts metered bytes
//! against one budget. The [`BudgetAllocator`] spreads what is left of the budgets over the time that is
//! left, and over the streams. [`CoarseningSearch`] finds the finest frame that a stream can then afford.
//! As a last resort the uplink holds frames back, and disconnects.

mod account;
mod allocator;
mod bucket;
mod coarsening;

pub use allocator::{BudgetAllocator, BudgetedStream, Counting, SavedAccounts};
pub use coarsening::{CoarseningSearch, OversizeCut};
