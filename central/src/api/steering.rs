//! The HTTP API's JSON for budgets and the controller.
//!
//! The controller *steers* gateways: it lays periods and tolerances over their streams' policies, so
//! that continuous queries are met within byte budgets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Tolerance;
use weir_cdm::units::{Budget, Span};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetRequest {
    pub budget: Budget,
}

/// Where a budget was set.
// The `Debug` form of a variant, in lower case, is a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BudgetKind {
    /// In the gateway's config file.
    Config,
    /// Set at central for this gateway.
    Central,
    /// Set at central, and shared by the gateways that have no budget of their own there.
    Pool,
}

/// A budget in its present window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Budget")]
pub struct BudgetStatus {
    pub kind: BudgetKind,
    pub budget: Budget,
    #[schemars(extend("format" = "date-time"))]
    pub from: String,
    #[schemars(extend("format" = "date-time"))]
    pub to: String,
    /// The bytes that may be spent in the window. For a member of the pool, this is its quota.
    pub limit: u64,
    /// The bytes spent in the window, as last reported.
    pub spent: u64,
}

/// What the controller lays over a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Steering")]
pub struct SteeringStatus {
    pub period: Option<Span>,
    /// Multiplies the policy's tolerances.
    pub coarseness: Option<Decimal>,
    /// By measure, the coarsest tolerance allowed.
    pub ceilings: BTreeMap<String, Tolerance>,
    /// By measure, the values that queries compare it with.
    pub thresholds: BTreeMap<String, Vec<Decimal>>,
    /// The names of the alarm queries that the gateway watches.
    pub alarms: Vec<String>,
}

/// The controller's status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Controller {
    pub pool: Option<BudgetStatus>,
    pub conflicts: Vec<Conflict>,
    /// The latest decisions, newest first.
    pub decisions: Vec<Decision>,
}

/// Demands that cannot all be met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conflict {
    pub queries: Vec<String>,
    pub gateways: Vec<String>,
    pub cause: String,
    /// What the user could change so that the demands fit.
    pub remedy: String,
}

/// One change that the controller made, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    pub gateway: String,
    /// Null for a change to the gateway's budget.
    pub stream: Option<String>,
    pub change: String,
    pub reason: String,
}
