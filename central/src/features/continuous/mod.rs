//! Continuous queries: queries that central answers for one window of time after another.
//!
//! A query is stored by [`register`]. Then, whenever `next_deadline` has passed, the runtime calls
//! [`plan`] for the windows that are due, runs the query on each, and gives the answer to [`conclude`].
//!
//! Readings can arrive late. A window's answer is published as soon as it is *complete*, meaning that no more are
//! expected, or else when the query's *delay* after the window's end has passed. Whenever the answer changes after
//! that, it is published again under the next *revision* number.

mod alarm_queries;
mod conclusion;
mod planning;
mod registration;
mod sharpening;
pub mod window_sizes;

pub use conclusion::conclude;
pub use planning::next_deadline;
pub use planning::{Job, plan, plan_except};
pub use registration::register;
pub(crate) use registration::{orphans, temporary_name};

/// How many of a query's windows may overlap. That is also the greatest length of a window in *steps*, the time
/// between the ends of two successive windows.
const MAX_OVERLAPPING_WINDOWS: i64 = 1_000;
