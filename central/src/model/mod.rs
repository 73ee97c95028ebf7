//! The records that central stores and passes between its layers. Nothing here does I/O.
//!
//! A record that is stored as JSON or CBOR is a type of its own, apart from the HTTP API's, so that
//! either can change without the other. Its serde names are part of the store's format.

mod alarm;
mod cluster;
pub mod continuous;
pub mod controller;
mod coverage;
mod error;
mod fleet;
mod page;
mod results;
mod retention;

pub use alarm::StoredAlarm;
pub(crate) use cluster::{ClusterView, Member, MembershipChange};
pub(crate) use coverage::Assembly;
pub use coverage::{CoveredSpan, Loss, LossKind, StoredSlice};
pub use error::BadRequest;
pub(crate) use error::bad_request;
pub use fleet::{Credential, Deployment, GatewayRow, GatewayState, SourceRow, StoredNotice};
pub use page::StoredPage;
pub use results::{ResultRevision, StoredResult, StreamChange, WebhookCall, WebhookRow};
pub use retention::Retention;
