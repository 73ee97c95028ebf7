//! `weir tune tolerance`: shows bytes against error as a policy's tolerances grow, and finds a policy that
//! fits a budget.
//!
//! A *tolerance* is the error that merging may add to a reading, and a *budget* is a limit on bytes. Each
//! *trial* runs the file with one period (how often data is sent) and one *coarseness*, a factor on all the
//! tolerances of the stream's settings, its *policy*.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use weir_analysis::links::Links;
use weir_analysis::tuning::edit_policy;
use weir_analysis::tuning::tolerance::{BudgetFit, BudgetGoal, ToleranceStudy, cheapest_trial};
use weir_analysis::tuning::trials::{Trial, Trials, default_tolerances};
use weir_cdm::units::{Budget, Size, Span};

use super::data_file::{DataFile, DataOptions};
use crate::month::{LinkOptions, describe_basis};
use crate::output::chart::{Axis, Chart, Line, MAX_LINES, Panel};
use crate::output::report::{Report, ReportOptions};
use crate::output::{self, figure};

const MAX_MEASURES_IN_TABLE: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: DataOptions,
    /// Find policies whose billed bytes fit this budget, such as 20MB/month
    #[arg(long, value_name = "BYTES/TIME")]
    budget: Option<Budget>,
    /// Leave this unchanged, if either larger tolerances or a longer period would fit the budget
    #[arg(long, value_enum, default_value_t, requires = "budget")]
    keep: Keep,
    /// Try no period longer than this. A reading can wait a whole period before it is sent
    #[arg(long, value_name = "PERIOD", default_value = "1d", requires = "budget")]
    max_period: Span,
    /// Write the policy that fits the budget to this file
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

pub fn run(options: &Options) -> Result<()> {
    let mut trials = prepare_trials(DataFile::open(&options.data)?, options.link.links(options.budget))?;
    let goal = options.budget.map(|budget| BudgetGoal {
        budget,
        max_period: options.max_period,
        prefers_longer_period: options.keep == Keep::Tolerance,
    });
    let study = ToleranceStudy::new(&mut trials, goal)?;
    if let Some(path) = &options.out
        && let Some(BudgetFit { policy: Some(policy), .. }) = &study.budget
    {
        std::fs::write(path, policy).with_context(|| format!("cannot write {}", path.display()))?;
    }
    options.report.show(&study)?;
    if study.budget.is_some_and(|fit| fit.fitting.is_empty()) {
        let cheapest = cheapest_trial(&mut trials, options.max_period)?;
        bail!(
            "nothing fits: even totals alone every {} take {} MB a month; raise --budget or --max-period",
            cheapest.setting.period,
            figure(cheapest.monthly_bytes() / 1e6)
        );
    }
    Ok(())
}

/// A policy that has no tolerances is given some, as there would otherwise be nothing to vary.
fn prepare_trials(data: DataFile, links: Links) -> Result<Trials<DataFile>> {
    let ranges = data.ranges()?;
    let mut policy_text = data.policy.text.clone();
    if data.policy.policy.tolerance.iter().all(|(_, tolerance)| tolerance.is_lossless()) {
        let tolerances = default_tolerances(&ranges);
        eprintln!("The policy has no tolerances, so 1% of each measure's range is taken:\n\n{tolerances}");
        policy_text = edit_policy(&policy_text, |policy| {
            policy.insert("tolerance".into(), tolerances.into());
        })?;
    }
    Ok(Trials::new(data, policy_text, ranges, links)?)
}

/// Returns a row for each trial. The last columns are the worst errors of the first few measures.
fn trial_table(study: &ToleranceStudy, trials: &[Trial]) -> String {
    let measures = || study.ranges.keys().take(MAX_MEASURES_IN_TABLE);
    let mut header =
        ["coarseness", "period", "bytes", "billed", "MB a month", "error/range"].map(String::from).to_vec();
    header.extend(measures().cloned());
    let mut rows = vec![header];
    for trial in trials {
        let mut row = vec![
            trial.setting.coarseness.map_or("totals only".into(), |factor| factor.to_string()),
            trial.setting.period.to_string(),
            Size(trial.bytes).to_string(),
            Size(trial.billed_bytes).to_string(),
            figure(trial.megabytes_a_month),
            format!("{}%", figure(study.worst_error_percent(trial))),
        ];
        row.extend(measures().map(|measure| figure(trial.worst_errors.get(measure).copied().unwrap_or(0.0))));
        rows.push(row);
    }
    output::table(&rows)
}

impl Report for ToleranceStudy {
    fn to_text(&self) -> String {
        let text = trial_table(self, &self.curve)
            + "Errors are the worst of any reading.\n"
            + &describe_basis(&self.month);
        match &self.budget {
            Some(BudgetFit { megabytes_a_month, fitting, policy: Some(policy), .. }) => format!(
                "{text}\nThese fit {} MB a month:\n\n{}\nThe first as a policy:\n\n{policy}",
                figure(*megabytes_a_month),
                trial_table(self, fitting)
            ),
            _ => text,
        }
    }

    fn to_chart(&self) -> Chart {
        let line = |name: String, error: &dyn Fn(&Trial) -> f64| Line {
            name,
            points: self.curve.iter().map(|trial| (trial.megabytes_a_month, error(trial))).collect(),
        };
        let mut lines = Vec::new();
        if self.ranges.len() > MAX_LINES {
            lines.push(line(format!("worst of {}", self.ranges.len()), &|trial| {
                self.worst_error_percent(trial)
            }));
        }
        for name in self.ranges.keys().take(MAX_LINES - lines.len()) {
            lines.push(line(name.clone(), &|trial| self.error_percent(trial, name)));
        }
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
