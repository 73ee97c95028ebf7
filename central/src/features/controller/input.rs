//! All that one round of the controller goes by, as plain data.

use std::sync::Arc;

use weir_cdm::alarm::AlarmRule;
use weir_cdm::control::Report;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_cdm::units::Budget;

use crate::model::GatewayState;
use crate::model::controller::{ControllerState, Pool, Usage};

pub(super) const SECONDS_PER_DAY: f64 = 86_400.0;

/// The fleet and the demands on it, at one instant.
pub struct ControllerInput {
    pub now: Time,
    /// Shared by the gateways that have no budget of their own at central.
    pub pool: Option<Pool>,
    pub demands: Vec<Demand>,
    pub gateways: Vec<GatewayInput>,
}

/// A gateway that has reported at least once.
pub struct GatewayInput {
    pub id: String,
    pub state: GatewayState,
    pub last_contact: Time,
    /// Its own budget at central. The budget in its config file is in the report.
    pub budget: Option<Budget>,
    pub report: Report,
    pub streams: Vec<StreamInput>,
    /// The outcome of the last round. It is the only field that a round changes.
    pub controller_state: ControllerState,
}

impl GatewayInput {
    /// Returns whether the gateway has a budget of its own, at central or in its config file.
    pub(super) fn has_budget(&self) -> bool {
        self.budget.is_some() || self.report.own_budget.is_some()
    }

    /// Returns the bytes a second that the gateway spends on keeping its link up, whatever it sends.
    pub(super) fn upkeep_rate(&self) -> f64 {
        self.report.upkeep as f64 / SECONDS_PER_DAY
    }

    /// Returns what a carrier would bill for all the frames of its streams that central has stored.
    pub(super) fn billed_bytes(&self) -> u64 {
        self.streams.iter().map(|stream| stream.usage.billed).sum()
    }
}

/// One of a gateway's streams.
pub struct StreamInput {
    pub policy: Arc<RunningPolicy>,
    /// The names of the stream's measures, at any gateway.
    pub measures: Arc<[String]>,
    /// Whether a user has forbidden the controller to change the period and the tolerances.
    pub pinned: bool,
    pub usage: Usage,
}

impl StreamInput {
    pub(super) fn name(&self) -> &str {
        &self.policy.parsed.name
    }
}

/// A stream's policy as its user wrote it, without steering.
pub struct RunningPolicy {
    pub parsed: Policy,
    /// The TOML, which is what steering is applied to.
    pub text: String,
}

/// What one continuous query demands of one stream.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The query's name.
    pub(super) query: String,
    pub(super) stream: String,
    /// The gateways that the query reads. `None` selects every gateway.
    pub(super) gateways: Option<Vec<String>>,
    /// How soon after its end a window has to be complete.
    pub(super) delay_nanos: Option<i64>,
    /// How far apart windows end.
    pub(super) step_nanos: i64,
    /// The width that the query's intervals should stay within.
    pub(super) precision: Option<Decimal>,
    /// The query's windows and time buckets begin and end on multiples of this.
    pub(super) alignment_nanos: i64,
    /// The measures whose items the query reads. Exact totals answer for the others.
    pub(super) measures: Vec<String>,
    /// How often tolerances are halved beyond what the precision implies, because results were too wide.
    pub(super) halvings: u8,
    /// Pairs of a measure and a value that the query compares it with.
    pub(super) thresholds: Vec<(String, Decimal)>,
    /// The rules for gateways to watch, if the query is an alarm.
    pub(super) alarms: Vec<AlarmRule>,
}
