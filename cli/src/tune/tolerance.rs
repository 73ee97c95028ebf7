//! `weir tune tolerance`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use weir_cdm::billing;
use weir_cdm::decimal::Decimal;
use weir_cdm::estimate::MONTH;
use weir_cdm::policy::Policy;
use weir_cdm::units::{Budget, Size, Span};

use super::trial::{Setting, Trial, Trials};
use super::{Data, DataOptions, round_spans};
use crate::output::{self, figure};
use crate::plot::{Axis, Chart, Line, MOST_LINES, Panel};
use crate::report::{Report, ReportOptions};
use crate::simulate::{Basis, LinkOptions};

/// The coarseness of each point of the curve, in hundredths.
const CURVE: [i128; 7] = [25, 50, 100, 200, 400, 800, 1_600];
/// The coarseness that a search tries in each decade, in hundredths.
const DECADE: [i128; 10] = [100, 125, 160, 200, 250, 320, 400, 500, 630, 800];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: DataOptions,
    /// Find policies whose billed bytes fit this, such as 20MB/month
    #[arg(long, value_name = "BYTES/TIME")]
    budget: Option<Budget>,
    /// What to leave as it is, where either would fit
    #[arg(long, value_enum, default_value_t, requires = "budget")]
    keep: Keep,
    /// The longest period, and so delay, that will do
    #[arg(long, value_name = "PERIOD", default_value = "1d", requires = "budget")]
    max_period: Span,
    /// Write the policy that fits here
    #[arg(long, value_name = "FILE", requires = "budget")]
    out: Option<PathBuf>,
    #[command(flatten)]
    link: LinkOptions,
    #[command(flatten)]
    report: ReportOptions,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Keep {
    #[default]
    Period,
    Tolerance,
}

#[derive(Serialize)]
struct Study {
    stream: String,
    ranges: BTreeMap<String, f64>,
    curve: Vec<Trial>,
    month: Basis,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<Fit>,
}

#[derive(Serialize)]
struct Fit {
    /// What the budget comes to over the time that the file covers.
    allowed_bytes: u64,
    /// How often a gateway with this budget pings, and the most that this takes of `allowed_bytes`.
    keep_alive: Span,
    keep_alive_bytes: u64,
    megabytes_a_month: f64,
    /// The preferred one first.
    fitting: Vec<Trial>,
    policy: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let data = Data::open(&options.data)?;
    let keep_alive = options.link.keep_alive(options.budget);
    let (stream, mut trials) = (data.policy.policy.name.clone(), Trials::new(data, keep_alive.nanos())?);
    let period = trials.own().period;
    let factors = CURVE.into_iter().map(|hundredths| Some(Decimal::new(hundredths, -2))).chain([None]);
    let curve: Vec<_> =
        factors.map(|coarseness| trials.of(Setting { coarseness, period })).collect::<Result<_>>()?;
    let month = Basis::new(&curve[0].estimate, keep_alive);
    let budget = options.budget.map(|budget| fit(&mut trials, budget, options)).transpose()?;
    let study = Study { stream, ranges: trials.ranges.clone(), curve, month, budget };
    if let Some((path, policy)) =
        options.out.as_ref().zip(study.budget.as_ref().and_then(|fit| fit.policy.as_ref()))
    {
        std::fs::write(path, policy).with_context(|| format!("cannot write {}", path.display()))?;
    }
    options.report.show(&study)?;
    if study.budget.is_some_and(|fit| fit.fitting.is_empty()) {
        let cheapest = trials
            .of(Setting { coarseness: None, period: *periods(period, options).last().unwrap_or(&period) })?;
        bail!(
            "nothing fits: even totals alone every {} take {} MB of a budget a month; raise --budget or --max-period",
            cheapest.setting.period,
            figure(cheapest.estimate.weir.metered() / 1e6)
        );
    }
    Ok(())
}

/// Whole multiples of the policy's own, so that queries over its whole periods stay aligned.
fn periods(own: Span, options: &Options) -> Vec<Span> {
    let longest = options.max_period.min(Policy::LONGEST_PERIOD);
    let multiples = round_spans()
        .filter(|period| *period > own.nanos() && period % own.nanos() == 0)
        .map(Span::from_nanos);
    [own].into_iter().chain(multiples.filter(|period| *period <= longest)).collect()
}

fn fit(trials: &mut Trials, budget: Budget, options: &Options) -> Result<Fit> {
    let own = trials.own();
    let keep_alive = options.link.keep_alive(Some(budget));
    let monthly_bytes = budget.over(MONTH);
    let coarser = |period| {
        let factors = (-3..0).flat_map(|exponent| DECADE.map(|digits| Decimal::new(digits, exponent)));
        factors.map(move |factor| Setting { coarseness: Some(factor), period }).collect::<Vec<_>>()
    };
    let longer: Vec<_> =
        periods(own.period, options).into_iter().map(|period| Setting { period, ..own }).collect();
    let mut ladders = [coarser(own.period), longer.clone()];
    ladders.rotate_left(usize::from(options.keep == Keep::Tolerance));
    let mut fitting = Vec::new();
    for ladder in ladders {
        fitting.extend(trials.first_fitting(&ladder, monthly_bytes)?);
    }
    fitting.dedup_by_key(|trial| trial.setting);
    if fitting.is_empty() {
        let period = longer[longer.len() - 1].period;
        let ladder = [coarser(period), vec![Setting { coarseness: None, period }]].concat();
        fitting.extend(trials.first_fitting(&ladder, monthly_bytes)?);
    }
    let policy = fitting.first().map(|trial| trials.policy(trial.setting)).transpose()?;
    let covered = trials.of(Setting { coarseness: None, ..own })?.estimate.covered;
    Ok(Fit {
        allowed_bytes: budget.over(covered),
        keep_alive,
        keep_alive_bytes: (billing::ping() as f64 * covered as f64 / keep_alive.nanos() as f64) as u64,
        megabytes_a_month: monthly_bytes as f64 / 1e6,
        fitting,
        policy: policy.map(|policy| policy.text.clone()),
    })
}

impl Study {
    fn error_percent(&self, trial: &Trial, measure: &str) -> f64 {
        let (error, range) = (trial.worst_errors.get(measure).copied().unwrap_or(0.0), self.ranges[measure]);
        if range > 0.0 { 100.0 * error / range } else { 0.0 }
    }

    fn worst_percent(&self, trial: &Trial) -> f64 {
        self.ranges.keys().map(|measure| self.error_percent(trial, measure)).fold(0.0, f64::max)
    }

    fn table(&self, trials: &[Trial]) -> String {
        const MOST_MEASURES: usize = 4;
        let measures = || self.ranges.keys().take(MOST_MEASURES);
        let header =
            ["coarseness", "period", "bytes", "metered", "MB a month", "error/range"].map(String::from);
        let row = |trial: &Trial| {
            let cells = [
                trial.setting.coarseness.map_or("totals only".into(), |factor| factor.to_string()),
                trial.setting.period.to_string(),
                Size(trial.bytes).to_string(),
                Size(trial.billed_bytes).to_string(),
                figure(trial.megabytes_a_month),
                format!("{}%", figure(self.worst_percent(trial))),
            ];
            let errors =
                measures().map(|measure| figure(trial.worst_errors.get(measure).copied().unwrap_or(0.0)));
            cells.into_iter().chain(errors).collect()
        };
        let rows = [header.into_iter().chain(measures().cloned()).collect()]
            .into_iter()
            .chain(trials.iter().map(row));
        output::table(&rows.collect::<Vec<_>>())
    }
}

impl Report for Study {
    fn to_text(&self) -> String {
        let text = self.table(&self.curve) + "Errors are the worst of any reading.\n" + &self.month.to_text();
        match &self.budget {
            Some(Fit { megabytes_a_month, fitting, policy: Some(policy), .. }) => format!(
                "{text}\nThese fit {} MB a month, as a gateway's meter counts them:\n\n{}\nThe first as a policy:\n\n{policy}",
                figure(*megabytes_a_month),
                self.table(fitting)
            ),
            _ => text,
        }
    }

    fn to_chart(&self) -> Chart {
        let line = |name: String, error: &dyn Fn(&Trial) -> f64| Line {
            name,
            points: self.curve.iter().map(|trial| (trial.megabytes_a_month, error(trial))).collect(),
        };
        let all = (self.ranges.len() > MOST_LINES)
            .then(|| line(format!("worst of {}", self.ranges.len()), &|trial| self.worst_percent(trial)));
        let own = self.ranges.keys().map(|name| line(name.clone(), &|trial| self.error_percent(trial, name)));
        let lines = all.into_iter().chain(own).take(MOST_LINES).collect();
        Chart {
            title: format!(
                "{}: bytes against error, with a period of {}",
                self.stream, self.curve[0].setting.period
            ),
            x: Axis::linear("billed MB a month"),
            mark: self.budget.as_ref().map(|fit| ("budget".into(), fit.megabytes_a_month)),
            panels: vec![Panel {
                y: Axis::logarithmic("worst error, in % of the range"),
                lines,
                limit: None,
            }],
        }
    }
}
