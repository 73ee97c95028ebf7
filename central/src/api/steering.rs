//! The JSON for budgets, the controller and alarms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Tolerance;
use weir_cdm::units::{Budget, Span};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetRequest {
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BudgetKind {
    /// In the gateway's config file.
    Config,
    /// Set at central for this gateway.
    Central,
    Pool,
}

/// A budget in its present window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetStatus {
    pub kind: BudgetKind,
    pub budget: Budget,
    pub from: String,
    pub to: String,
    /// For a member of the pool, its quota.
    pub limit: u64,
    /// As last reported.
    pub spent: u64,
}

/// What the controller lays over a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SteeringStatus {
    pub period: Option<Span>,
    /// Multiplies the policy's tolerances.
    pub coarseness: Option<Decimal>,
    pub ceilings: BTreeMap<String, Tolerance>,
    pub thresholds: BTreeMap<String, Vec<Decimal>>,
    /// The names of queries.
    pub alarms: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    pub pool: Option<BudgetStatus>,
    pub conflicts: Vec<Conflict>,
    /// The latest, newest first.
    pub decisions: Vec<Decision>,
}

/// Demands that cannot all be met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    pub queries: Vec<String>,
    pub gateways: Vec<String>,
    pub cause: String,
    /// What would fit.
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub time: String,
    pub gateway: String,
    pub stream: Option<String>,
    pub change: String,
    pub reason: String,
}

/// A series has passed a limit, or is back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlarmEvent {
    pub alarm: String,
    /// Rises with every alarm.
    pub id: i64,
    pub raised: bool,
    pub gateway: String,
    pub stream: String,
    pub dimensions: BTreeMap<String, String>,
    pub measure: String,
    /// As in `> 130`.
    pub limit: String,
    /// Those of the reading. The number has every digit.
    pub value: Box<RawValue>,
    pub time: String,
    pub received: String,
    /// Readings since the stream's last alarm that would have raised one, but for the rate limit.
    pub suppressed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarms {
    pub raised: Vec<AlarmEvent>,
    pub latest: Vec<AlarmEvent>,
}
