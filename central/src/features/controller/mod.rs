//! The controller: from continuous queries, budgets and what gateways have sent, to each gateway's steering.
//!
//! *Steering* is what central lays over a stream's policy: another period, coarser or finer tolerances,
//! thresholds and alarms. It goes to the gateway in one versioned order, together with its budget.
//!
//! The controller works in *rounds*. `round` reads a snapshot of the store, calls [`decide`], which has no
//! I/O or clock, and stores the result. Within [`decide`]:
//!
//! 1. `load` estimates from each stream's frames how much data it produces.
//! 2. `constraints` turns the demands of continuous queries into allowed periods and tolerances.
//! 3. `cost_curve` prices each choice that those leave open, in bytes and in lost detail.
//! 4. `fit` chooses what a budget affords, and relaxes demands if it has to.
//! 5. `pool` divides a shared budget among gateways to match.
//! 6. `orders` turns the choices into steering, and says why each change was made.

mod admin;
mod constraints;
mod cost_curve;
mod decision;
mod fit;
mod input;
mod load;
mod obsolete_alarms;
mod orders;
mod pace;
mod pool;
mod round;

pub use admin::{set_budget, set_pinned, status};
pub use decision::{ControllerOutput, decide};
pub use input::{ControllerInput, Demand, GatewayInput, RunningPolicy, StreamInput};
pub(crate) use round::{ROUND_INTERVAL, Round, RoundInput, RoundOutcome};
