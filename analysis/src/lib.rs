//! What a policy costs on a file of messages, how far the merged readings stray, and which settings to
//! choose. `weir simulate`, `weir tune` and the browser's playground all take their figures from here.
//!
//! The caller runs a file through the relay, which merges readings into frames. The command line uses a
//! simulated gateway for that, and the playground uses [`direct_run`]. Then:
//!
//! - [`cost`] adds up the bytes of the messages and of the frames, and [`estimate`] scales them to a month on
//!   both [`links`].
//! - [`bill`] adds up the monthly cost of a gateway's streams.
//! - [`accuracy`] finds each measure's worst error, frame by frame.
//! - [`memory_store`] holds a whole run. [`comparison`] and [`aggregates`] compare a merged run with a
//!   lossless one.
//! - [`tuning`] searches for tolerances, windows and sieves.
//!
//! Nothing here does I/O or reads a clock, and the crate builds for WebAssembly.

pub mod accuracy;
pub mod aggregates;
pub mod bill;
pub mod comparison;
pub mod cost;
pub mod direct_run;
pub mod estimate;
pub mod fingerprint;
pub mod links;
pub mod memory_store;
#[cfg(test)]
mod test_data;
pub mod tuning;

use weir_cdm::frame::FrameError;
use weir_cdm::settings::SettingsError;
use weir_query::QueryError;

/// The id of the gateway that a file's readings are taken to come from, unless the user names another.
/// It is part of every frame's topic, and so of its cost.
pub const FILE_GATEWAY: &str = "local";

#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Policy(#[from] SettingsError),
    #[error(transparent)]
    Query(#[from] QueryError),
    /// The relay refused the policy, for the reason given.
    #[error("{0}")]
    Relay(String),
    #[error("the module gives other totals when it merges nothing")]
    TotalsDiffer,
    #[error("\"{measure}\" has other readings when nothing is merged")]
    ReadingsDiffer { measure: String },
    #[error("the series is not in the file")]
    UnknownSeries,
    #[error("the query selects no readings; check its WHERE")]
    NoReadings,
    #[error("the query gives no numbers on this file; check its WHERE and its columns")]
    NoNumbers,
    #[error("a window would span a century; choose a shorter --slide, or leave out wrong times with WHERE")]
    WindowTooLong,
}

pub type Result<T, E = AnalysisError> = std::result::Result<T, E>;
