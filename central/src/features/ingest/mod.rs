//! Ingest: from gateways' MQTT messages to the store.
//!
//! `handle_batch` is the entry point. It passes `status/` messages to the fleet, and frames to
//! [`Ingest`], which stores each reading once. The frames are then acknowledged.
//! `weir ingest` uses [`Ingest`] directly, for frames from a file.

mod batch;
mod catalogue_cache;
mod fetches;
mod frames;

pub(crate) use batch::handle_batch;
pub(crate) use fetches::{FetchPlan, plan_fetches};
pub use frames::{Counts, Ingest, Outcome};
