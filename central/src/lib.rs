//! Central, the server of Weir: it stores the frames that gateways send, answers SQL over them, and steers
//! the gateways. A frame is a compressed summary of a stretch of one stream's readings.
//!
//! # Layers
//!
//! Each layer uses only those before it in this list.
//!
//! | Layer | Job |
//! |---|---|
//! | [`model`] | The records that are stored, without I/O |
//! | [`database`] | Connections and transactions, on SQLite or PostgreSQL |
//! | [`repository`] | The SQL for each kind of record. A write needs a transaction |
//! | [`api`], [`config`] | The JSON of the HTTP API, and `central.toml` |
//! | [`features`] | The logic: ingest, the fleet, queries, continuous queries, the controller, the cluster |
//! | [`hub`] | The state machine that talks with gateways. It has no socket, thread or clock |
//! | `runtime` | The writer thread that owns the hub, its queues, the readers' pools and the background tasks |
//! | `transport` | MQTT, datagrams and HTTP |
//! | [`service`] | Starts all of the above from a config, and stops it |
//!
//! # The way of a frame
//!
//! 1. `transport::mqtt` receives it, from the embedded broker or an existing one, and queues it in the inbox.
//! 2. The writer takes a batch from the inbox and gives it to the [`hub::Hub`], which has
//!    [`features::ingest`] store it in one transaction.
//! 3. After the commit the hub's acknowledgement goes through the outbox to the broker. Only then may the
//!    gateway forget the frame.
//! 4. The writer wakes the tasks that wait for changes, such as continuous queries. Every query reads a
//!    snapshot on a connection of its own, so none delays ingest.
//!
//! # The way of an order
//!
//! 1. An admin's request, such as `weir policy set`, reaches a handler in `transport::http`, which queues a
//!    job for the writer. The controller's decisions go the same way.
//! 2. The job stores what is wanted of the gateway, so that an offline gateway gets the order later.
//! 3. The hub compares what is wanted with the gateway's latest report, and sends the difference through the
//!    outbox. It does so again for each new report, until the two agree.

pub mod api;
pub mod config;
pub mod database;
pub mod features;
pub mod hub;
pub mod model;
pub mod repository;
mod runtime;
pub mod service;
mod transport;

pub use runtime::readers::QUERY_STACK_BYTES;
