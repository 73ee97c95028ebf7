//! Central: frames in, answers out, and the gateways steered.
//!
//! The [`hub`] takes what gateways send, has [`ingest`] put frames into the [`store`], and
//! acknowledges them after the commit. Queries read snapshots of the store, so they never hold up
//! ingest. The [`controller`] works out what gateways should run. The hub has no socket or clock;
//! [`service`] gives it MQTT, HTTP and time.

pub mod alarms;
pub mod api;
mod completeness;
pub mod config;
pub mod continuous;
pub mod controller;
pub mod credentials;
pub mod hub;
pub mod ingest;
pub mod service;
pub mod store;
pub mod window_sizes;

/// The user's mistake, as opposed to a failure of ours.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

macro_rules! refuse {
    ($($text:tt)*) => {
        return Err($crate::Refusal(format!($($text)*)).into())
    };
}
pub(crate) use refuse;
