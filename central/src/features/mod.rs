//! What central does, as synchronous logic over the repositories: no sockets, clocks or SQL.
//!
//! The [`Hub`](crate::hub::Hub) opens transactions and calls these modules. A feature that has
//! something to send, or has changed something that others wait for, records that in `Effects`.
//!
//! | Module | Job | Uses |
//! |---|---|---|
//! | [`queries`] | Shows the store to the query engine, and says what it lacks | |
//! | `targets` | Resolves ids and labels to gateways | |
//! | `webhooks` | Queues calls, and puts them into each receiver's format | |
//! | [`continuous`] | Answers registered queries window by window | `queries`, `webhooks` |
//! | [`alarms`] | Keeps the rules, raises central's own alarms, and delivers all | `controller`, `queries`, `targets`, `webhooks` |
//! | [`sites`] | Enrols gateways, works out their setups, and sends commands | `alarms`, `credentials`, `targets` |
//! | [`sinks`] | Turns stored readings into messages for other systems | |
//! | [`fleet`] | Takes gateways' reports, and sends them their orders | `alarms`, `queries`, `sinks`, `sites` |
//! | [`ingest`] | Takes gateways' messages, and stores their frames | `fleet` |
//! | [`controller`] | Decides what gateways should run, within their budgets | `queries` |
//! | [`deletion`] | Deletes readings, or says which would go | |
//! | `cluster` | Shares gateways among centrals, and elects a leader | |
//! | [`credentials`] | Issues gateways' certificates | |
//! | [`access`] | Says what each credential may do at the broker | `credentials` |
//! | [`subscribers`] | Issues certificates that may only subscribe | `credentials` |

pub mod access;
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
pub mod sites;
pub mod subscribers;
pub(crate) mod targets;
pub(crate) mod webhooks;
