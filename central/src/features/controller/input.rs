//! All that one *round* (one pass) of the controller goes by, as plain data.
//!
//! A gateway sends a stream's readings once a *period*, as exact *totals* and as *items*, which are readings
//! merged to within a *tolerance*. Answers that need items are therefore intervals. The user sets period and
//! tolerances in the stream's *policy*. The controller overrides them with *steering*, to meet the *demands* of
//! continuous queries within *budgets*, which limit a link's bytes in a day or a month.

use std::sync::Arc;

use weir_cdm::alarm::AlarmRule;
use weir_cdm::billing::{Cadence, Link, Tariff};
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
    /// `None` for a gateway of the first release, which sends and has acknowledged each frame on its own.
    pub link: Option<Link>,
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

    /// Returns the [`Usage::billed`] of all its streams.
    pub(super) fn billed_bytes(&self) -> u64 {
        self.streams.iter().map(|stream| stream.usage.billed).sum()
    }

    /// Returns what its frames cost on its own link, as a fraction of their [`Usage::billed`].
    pub(super) fn discount(&self) -> f64 {
        let on_own_link = |stream: &StreamInput| {
            let Usage { billed, frames, .. } = stream.usage;
            let overhead = frames * Tariff::new(&self.id, stream.name()).billed(0);
            let period = self.period_in_force(stream);
            self.tariff(stream, period).frames(frames, billed.saturating_sub(overhead))
        };
        let billed = self.billed_bytes();
        if self.link.is_none() || billed == 0 {
            return 1.0;
        }
        self.streams.iter().map(on_own_link).sum::<u64>() as f64 / billed as f64
    }

    /// Returns a stream's period in nanoseconds, under the last round's order.
    pub(super) fn period_in_force(&self, stream: &StreamInput) -> i64 {
        let steering = self.controller_state.steer.streams.get(stream.name());
        steering.and_then(|steering| steering.period).unwrap_or(stream.policy.parsed.period).nanos()
    }

    /// Returns the tariff of a stream that is cut this many nanoseconds apart. The other streams are taken to keep
    /// their periods, and share its packets unless they are idle.
    pub(super) fn tariff(&self, stream: &StreamInput, cut_nanos: i64) -> Tariff {
        let Some(link) = self.link else { return Tariff::new(&self.id, stream.name()) };
        let cadence = |stream: &StreamInput, nanos| Cadence::of(&stream.policy.parsed).with_cuts_every(nanos);
        let is_sending = |other: &&StreamInput| {
            other.name() != stream.name()
                && self.report.streams.iter().any(|report| report.name == other.name() && !report.idle)
        };
        let others = self.streams.iter().filter(is_sending);
        let others: Vec<_> = others.map(|other| cadence(other, self.period_in_force(other))).collect();
        link.tariff(&self.id, stream.name(), cadence(stream, cut_nanos), &others)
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
    /// Pairs of a measure and a value that the query compares it with. A gateway that is told of such a value
    /// merges no readings across it, so the comparison has a definite answer.
    pub(super) thresholds: Vec<(String, Decimal)>,
    /// The rules for gateways to watch, if the query is an alarm.
    pub(super) alarms: Vec<AlarmRule>,
}
