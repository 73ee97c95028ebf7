//! The report of `weir simulate`, as JSON and as text: what Weir's frames cost beside plainer ways of sending
//! the same messages, and each measure's worst error.
//!
//! A frame is a message in which successive readings are merged into *items*, each a count and a range of
//! values. The error is how far a true reading lies from the value that stands for its item. A *budget* is a
//! limit on bytes, which is met by widening tolerances or, at the extreme, by sending only each period's
//! totals.

use std::collections::BTreeMap;

use serde::Serialize;
use weir_analysis::accuracy::{AccuracyMeter, MeasureAccuracy};
use weir_analysis::cost::{ByTransport, Cost, LinkMonths, MonthBasis, MonthlyBreakdown};
use weir_cdm::billing::Transport;
use weir_cdm::cause::CauseCounts;
use weir_cdm::decimal::Decimal;
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::units::{Budget, Size, Span};
use weir_gateway::budget::Counting;
use weir_gateway::simulation::Simulation;

use crate::month::describe_basis;
use crate::output::{self, count, escape_controls};

#[derive(Serialize)]
pub struct SimulationReport {
    stream: String,
    messages: u64,
    readings: u64,
    frames: u64,
    /// How many items the readings were merged into.
    items: u64,
    /// The size of all the frames as they are sent, without any header.
    frame_bytes: u64,
    bytes: ByTransport<u64>,
    megabytes_a_month: ByTransport<f64>,
    weir_megabytes_a_month: MonthlyBreakdown,
    /// Weir's month on each link. The other figures are for the link that the user has chosen.
    links: LinkMonths,
    month: MonthBasis,
    measures: BTreeMap<String, MeasureRow>,
    /// How many messages were counted, and how many were not, by cause.
    ledger: BTreeMap<&'static str, u64>,
    /// How many values were left out and how many rows were retimed, by cause.
    causes: CauseCounts,
    warnings: Vec<Warning>,
    /// How many times an alarm was raised or cleared.
    pub alarms: u64,
    /// Messages that `--on-overlap skip` left out. No other figure includes them.
    pub skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetUse>,
}

/// How much of a budget was used, and what it took to stay within it.
#[derive(Serialize)]
pub struct BudgetUse {
    pub budget: Budget,
    /// What accrued over the periods that have readings.
    pub allowed_bytes: u64,
    pub used_bytes: u64,
    #[serde(skip)]
    pub counting: Counting,
    pub coarsened_frames: u64,
    pub totals_only_frames: u64,
    pub longest_period: Span,
}

impl BudgetUse {
    fn to_text(&self) -> String {
        let counted = match self.counting {
            Counting::Packets => {
                "That counts MQTT packets. A gateway also counts acknowledgements and every header, as --billed does."
            }
            Counting::Billed => {
                "That counts acknowledgements and every header too. A gateway also counts keep-alives and reports."
            }
        };
        format!(
            "\nbudget: {} used of the {} that {} gives ({:.0}%)\n{counted}\n{} frames were made coarser, {} of them down to totals. The longest period is {}.\n",
            Size(self.used_bytes),
            Size(self.allowed_bytes),
            self.budget,
            100.0 * self.used_bytes as f64 / self.allowed_bytes.max(1) as f64,
            count(self.coarsened_frames),
            count(self.totals_only_frames),
            self.longest_period,
        )
    }
}

/// Advice that the module gave, with the topic on which it first did so.
#[derive(Serialize)]
struct Warning {
    topic: String,
    advice: String,
}

#[derive(Serialize)]
struct MeasureRow {
    tolerance: String,
    worst_error: f64,
    readings: u64,
    items: u64,
}

impl SimulationReport {
    pub fn new(policy: &Policy, cost: &Cost, accuracy: AccuracyMeter, ledger: Ledger) -> Self {
        let mut measures = BTreeMap::new();
        for (name, MeasureAccuracy { readings, items, worst_error }) in accuracy.measures {
            let tolerance = policy.tolerance.get(&name).copied().unwrap_or_default().to_string();
            measures.insert(name, MeasureRow { tolerance, worst_error, readings, items });
        }
        Self {
            stream: policy.name.clone(),
            messages: ledger.messages(),
            readings: measures.values().map(|measure| measure.readings).sum(),
            frames: cost.frames,
            items: measures.values().map(|measure| measure.items).sum(),
            frame_bytes: cost.frame_bytes,
            bytes: cost.bytes,
            megabytes_a_month: cost.megabytes_a_month(),
            weir_megabytes_a_month: cost.monthly_breakdown(),
            links: cost.link_months(),
            month: cost.month_basis(),
            measures,
            ledger: Ledger::NAMES.into_iter().zip(ledger.counts()).collect(),
            causes: CauseCounts::default(),
            warnings: Vec::new(),
            alarms: 0,
            skipped: 0,
            budget: None,
        }
    }

    /// Adds the simulation's counts by cause, and its module's warnings.
    pub fn add_causes(&mut self, simulation: &Simulation) {
        self.causes = simulation.causes();
        let warnings = simulation.warnings().into_iter();
        self.warnings =
            warnings.map(|notice| Warning { topic: notice.topic, advice: notice.cause }).collect();
    }

    /// Returns an indented line for each cause and each warning.
    fn causes_to_text(&self) -> String {
        let warnings = self.warnings.iter().map(|Warning { topic, advice }| {
            format!("warning on {}: {}", escape_controls(topic), escape_controls(advice))
        });
        output::causes::lines(&self.causes).chain(warnings).map(|line| format!("  {line}\n")).collect()
    }

    pub fn to_text(&self) -> String {
        if self.readings == 0 && self.skipped > 0 {
            return format!("{}: the store has every reading already", self.stream);
        }
        let Self { bytes, megabytes_a_month: monthly, weir_megabytes_a_month: parts, .. } = self;
        let transport_row = |name: &str, size: u64, megabytes: f64| {
            vec![
                name.into(),
                Size(size).to_string(),
                format!("{:.1}x", monthly.saving(megabytes)),
                format!("{megabytes:.2}"),
            ]
        };
        let mut over_udp = transport_row("Weir over UDP", 0, self.links.udp.total);
        over_udp[1].clear();
        let transports = [
            ["", "MQTT bytes", "smaller bill", "MB a month"].map(String::from).into(),
            transport_row("raw MQTT", bytes.raw_mqtt, monthly.raw_mqtt),
            transport_row("deflated batches", bytes.compressed_batches, monthly.compressed_batches),
            transport_row("Weir", bytes.weir, self.links.mqtt.total),
            over_udp,
        ];
        let (chosen, other, other_name) = match self.month.transport {
            Transport::Mqtt => ("MQTT", &self.links.udp, "UDP"),
            Transport::Udp => ("UDP", &self.links.mqtt, "MQTT"),
        };
        let month = format!(
            "{}Over {chosen}, Weir spends {:.2} MB on frames, {:.2} MB on keep-alives and {:.2} MB on reports.\nThe figure over {other_name} is with a keep-alive of {}.",
            describe_basis(&self.month),
            parts.frames,
            parts.keep_alives,
            parts.reports,
            other.keep_alive
        );
        let mut measures =
            vec![["measure", "tolerance", "worst error", "readings", "items"].map(String::from).into()];
        for (name, measure) in &self.measures {
            // The error is rounded to four significant digits.
            let worst = format!("{:.3e}", measure.worst_error).parse::<Decimal>().unwrap_or_default();
            measures.push(vec![
                name.clone(),
                measure.tolerance.clone(),
                worst.to_string(),
                count(measure.readings),
                count(measure.items),
            ]);
        }
        format!(
            "{}: {} readings in {} frames\nmessages: {}\n{}\n{}{month}\n{}{}\n{}",
            self.stream,
            count(self.readings),
            count(self.frames),
            output::ledger(|name| self.ledger[name]),
            self.causes_to_text(),
            output::table(&transports),
            if self.alarms > 0 {
                format!(
                    "Alarms were raised or cleared {} times, at a cost that is not included.\n",
                    count(self.alarms)
                )
            } else {
                String::new()
            },
            self.budget.as_ref().map(BudgetUse::to_text).unwrap_or_default(),
            output::table(&measures)
        )
    }
}
