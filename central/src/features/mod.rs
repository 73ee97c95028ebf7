//! What central does, as synchronous logic over the repositories: no sockets, clocks or SQL.
//!
//! The [`Hub`](crate::hub::Hub) opens transactions and calls these modules. A feature that has
//! something to send, or has changed something that others wait for, records that in `Effects`.
//!
//! | Module | Job | Uses |
//! |---|---|---|
//! | [`queries`] | Shows the store to the query engine, and says what it lacks | |
//! | [`continuous`] | Answers registered queries window by window | `queries` |
//! | [`alarms`] | Stores and publishes the alarms that gateways raise | `continuous` |
//! | [`sinks`] | Turns stored readings into messages for other systems | |
//! | [`fleet`] | Takes gateways' reports, and sends them their orders | `alarms`, `queries`, `sinks` |
//! | [`ingest`] | Takes gateways' messages, and stores their frames | `fleet` |
//! | [`controller`] | Decides what gateways should run, within their budgets | `queries` |
//! | [`deletion`] | Deletes readings, or says which would go | |
//! | `cluster` | Shares gateways among centrals, and elects a leader | |
//! | [`credentials`] | Issues gateways' certificates | |
//! | [`subscribers`] | Issues certificates that may only subscribe | `credentials` |

pub mod alarms;
pub(crate) mod cluster;
pub mod continuous;
pub mod controller;
pub mod credentials;
pub mod deletion;
pub(crate) mod effects;
pub mod fleet;
pub mod ingest;
pub mod queries;
pub(crate) mod sender;
pub mod sinks;
pub mod subscribers;
