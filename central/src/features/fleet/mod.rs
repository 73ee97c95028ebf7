//! The fleet: what gateways report, what they are ordered to run, and the status that users see.
//!
//! Central works by desired state. A user's order is stored first. Each report from the gateway is
//! then compared with what is wanted, and whatever it lacks is sent again. So an order reaches a
//! gateway that was offline, and survives a lost message.

mod duplicates;
mod inheritance;
mod messages;
mod orders;
mod policies;
mod reports;
mod sessions;
mod status;
mod unobserved;

pub(crate) use messages::{admit, check_admitted, handle_status};
pub use orders::{PreparedModule, add_module, deploy, roll_back, set_policy};
pub(crate) use sessions::{ChainKeeper, Sessions};
pub use status::{all_conditions, status};
