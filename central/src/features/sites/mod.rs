//! Running sites from central, without a visit.
//!
//! | Module | Job |
//! |---|---|
//! | `enrollment` | Invites boxes, and admits them as gateways |
//! | `profiles` | Labels, display names, and the removal of a gateway |
//! | `plans` | Works out what assignments and alarm rules give each gateway |
//! | `requests` | Commands to devices, and questions to gateways |
//! | `command_topic` | Takes commands over MQTT |

mod command_topic;
mod enrollment;
mod plans;
mod profiles;
pub(crate) mod requests;

pub use command_topic::CommandTopic;
pub(crate) use command_topic::{announce_outcomes, next_announcement};
pub use enrollment::Registrar;
pub use plans::{assign, assignments};
pub(crate) use plans::{refresh, refresh_all};
pub use profiles::{change_profile, remove};
pub use requests::{Question, ask, find_request, latest_commands, send_command};
