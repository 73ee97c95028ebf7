//! Continuous queries: queries that central answers for one window of time after another.
//!
//! A query is stored by [`register`]. Then, whenever `next_deadline` has passed, the runtime calls
//! [`plan`] for the windows that are due, runs the query on each, and gives the answer to [`conclude`].
//!
//! A window is published as soon as it is complete, or when the query's delay has passed. Whenever
//! its answer changes after that, it is published again under the next revision.

mod conclusion;
mod planning;
mod registration;
mod sharpening;
pub(crate) mod webhooks;
pub mod window_sizes;

pub use conclusion::conclude;
pub(crate) use conclusion::trigger_actions;
pub use planning::next_deadline;
pub use planning::{Job, plan, plan_except};
pub use registration::register;
pub(crate) use registration::{orphans, temporary_name};

/// How many of a query's windows may overlap, which is the most steps that a window may be long.
const MAX_OVERLAPPING_WINDOWS: i64 = 1_000;
