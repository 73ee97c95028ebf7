//! Ingest: from gateways' MQTT messages to the store.
//!
//! `handle_batch` is the entry point. It passes `status/` messages to the `fleet` module, and *frames*, the
//! messages that carry readings, to [`Ingest`]. A gateway sends a frame until it is acknowledged, so [`Ingest`]
//! sees to it that each reading is stored once. The frames are then acknowledged. `weir ingest` uses [`Ingest`]
//! directly, for frames from a file.

mod answers;
mod arrival;
mod batch;
mod catalogue_cache;
mod chains;
mod fetches;
mod frames;
mod imports;
mod intake;

pub use arrival::Outcome;
pub(crate) use batch::{handle_batch, is_whole_frame};
pub(crate) use fetches::{FetchPlan, plan_fetches};
pub use frames::{Counts, Ingest};
pub use intake::Intake;
