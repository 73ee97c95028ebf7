//! Alarms at central.
//!
//! A gateway raises and clears the alarms on readings, whether their definitions come from its config file, from a
//! [rule](rules) or from a continuous query. Central's [`monitor`] raises and clears those on gateways themselves. Both
//! kinds are stored alike, and [`delivery`] then publishes each once and passes it on to webhooks.

mod delivery;
mod events;
mod intake;
pub mod monitor;
mod rules;
mod silence;

pub(crate) use delivery::needs_follow_up;
pub use delivery::{acknowledge, follow_up, mute, publish};
pub use events::status;
pub(crate) use events::test_event;
pub(crate) use intake::record;
pub(crate) use rules::definition;
pub use rules::{add_rule, drop_rule, rule_statuses};
