//! The records that central stores and passes between its layers. Nothing here does I/O.
//!
//! A record that is stored as JSON or CBOR is a type of its own, apart from the HTTP API's, so that
//! either can change without the other. Its serde names are part of the store's format.
//!
//! The exceptions are [`GatewayState`], [`continuous::Window`], [`AlarmRule`] and the enums of kinds and formats, which
//! the API shares. A change to one of them changes both the store's format and the API.

mod alarm;
mod cluster;
pub mod continuous;
pub mod controller;
mod coverage;
mod credential;
mod deletion;
mod error;
mod fleet;
mod page;
mod results;
mod retention;
mod sink;
mod site;
mod webhook;

pub use alarm::{AlarmKind, AlarmRule, Finding, StoredAlarm};
pub(crate) use alarm::{Incident, Mute, NamedRule};
pub(crate) use cluster::{ClusterView, Member, MembershipChange};
pub(crate) use coverage::{Assembly, Loss, LossKind};
pub use coverage::{CoveredSpan, StoredSlice};
pub use credential::Subscriber;
pub(crate) use credential::{Credential, Holder};
pub use deletion::StoredDeletion;
pub(crate) use deletion::{ALL_TIME, Cleared, Tally};
pub(crate) use error::{BadRequest, bad_request};
pub(crate) use fleet::{Deployment, StoredNotice};
pub use fleet::{GatewayRow, GatewayState, SourceRow};
pub(crate) use page::StoredPage;
pub use results::StoredResult;
pub(crate) use results::{ResultRevision, StreamChange};
pub use retention::Retention;
pub(crate) use sink::{
    CurrentValue, CurrentValues, JournalPlace, Moment, RowAddress, SinkCounts, SinkCursor, SinkDefinition,
    SinkProgress, SinkTotals, SinkValue, StoredSink,
};
pub use sink::{SinkFormat, SinkMode};
pub use site::{ALL_GATEWAYS, AssignmentKind, AuditRecord, selects};
pub(crate) use site::{Assignment, Profile, SitePlan, StoredInvitation, StoredRequest};
pub(crate) use webhook::{WebhookCall, WebhookSettings};
pub use webhook::{WebhookFormat, WebhookRow};
