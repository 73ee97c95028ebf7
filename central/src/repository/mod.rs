//! The SQL for everything that central stores, as functions in one module for each subject.
//!
//! A function that reads takes a [`Reader`](crate::database::Reader), named `db`. A function that
//! writes takes a [`Transaction`](crate::database::Transaction), named `tx`, and its caller decides
//! what else belongs in that transaction. Both deal in the records of [`model`](crate::model).
//! Checking what a user asks for is left to the layers above.
//!
//! Some terms recur:
//!
//! - A **source** is one stream at one gateway. A parameter named `source` is its id.
//! - A **run** is one unbroken numbering of a source's messages, and a **position** is a number in it.
//! - A **slice** is a range of positions, which a gateway sends as one frame.
//! - A **series** is one measure of one device.
//! - A **group** is one device's readings in one period of one slice. It has a **block** for each
//!   series, which holds totals (count, sum, minimum and maximum) and **items**. An item is a number
//!   of successive readings and the band of values that they lie in.

pub(crate) mod alarm_rules;
pub mod alarms;
pub mod audit;
pub mod catalogues;
pub(crate) mod changes;
pub(crate) mod cluster;
pub mod continuous;
pub mod controller;
pub mod coverage;
pub mod credentials;
pub mod deletion;
pub(crate) mod deployments;
mod encoding;
pub mod gateways;
pub(crate) mod import_chains;
pub(crate) mod incidents;
pub(crate) mod invitations;
pub mod migration;
pub(crate) mod notices;
pub mod overlap;
pub(crate) mod pages;
pub mod parked;
pub(crate) mod pieces;
pub mod readings;
pub(crate) mod replication;
pub(crate) mod requests;
pub mod results;
pub mod retention;
mod runs;
pub(crate) mod series;
pub(crate) mod sinks;
pub(crate) mod sites;
mod slice_records;
pub mod slices;
pub mod sources;
pub(crate) mod static_tables;
pub mod subscribers;
pub mod webhooks;
pub(crate) mod windows;
pub(crate) mod write_buffer;
