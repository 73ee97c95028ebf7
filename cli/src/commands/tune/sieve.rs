//! `weir tune sieve`: finds the largest `k` for which one in every `k` rows of a window gives nearly the same
//! answers as all the rows.
//!
//! Keeping one row in every `k` is called a *sieve* of `k`. The file is loaded with nothing merged, so any
//! distance between answers is due to the sieve alone.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use weir_analysis::tuning::sieve::{SieveSearch, SieveStudy};
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Span;
use weir_central::features::queries::Snapshot;
use weir_query::sizing::{Choice, RawReadings};

use super::curves;
use super::data_file::{DataFile, DataOptions};
use crate::output::chart::{Axis, Chart};
use crate::output::report::{Report, ReportOptions};
use crate::output::{count, figure};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: DataOptions,
    /// The query to measure, which must be a SELECT with aggregates
    sql: String,
    /// Accept answers that are, on average, at most this far from those over the whole window
    #[arg(long, visible_alias = "delta", value_name = "X")]
    max_distance: Decimal,
    /// Use windows of this length [default: the policy's period]
    #[arg(long)]
    window: Option<Span>,
    /// Start a new window this often [default: the window's length, so that windows do not overlap]
    #[arg(long)]
    slide: Option<Span>,
    /// Try sieves up to this k
    #[arg(long, value_name = "K", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_k: u16,
    /// Write the rows that the chosen sieve keeps to this CSV file, for use as a training set
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.max_distance >= Decimal::ZERO, "--max-distance must be 0 or more");
    let data = DataFile::open(&options.data)?;
    let now = weir_service::now();
    let window = options.window.unwrap_or(data.policy.policy.period);
    let search = SieveSearch {
        window,
        slide: options.slide.unwrap_or(window),
        max_k: options.max_k.into(),
        max_distance: options.max_distance.to_f64(),
    };
    let windows = search.windows()?;
    let store = data.lossless_store()?;
    let keeps_whole_rows = options.out.is_some();
    let readings = RawReadings::read(
        &options.sql,
        &Snapshot::open(&store, now)?,
        &weir_query::Options::new(now),
        keeps_whole_rows,
    )?;
    let study = search.run(&options.sql, &readings)?;
    if let Some(path) = &options.out {
        let written = File::create(path).and_then(|file| readings.write_training_set(windows, study.k, file));
        let written = written.with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!(
            "{} has {} rows in {} windows.",
            path.display(),
            count(study.rows_kept(study.k)),
            count(written)
        );
    }
    options.report.show(&study)
}

impl Report for SieveStudy {
    fn to_text(&self) -> String {
        let Self { k, safe_k, window, curves, rows, .. } = self;
        let share = |k: usize| format!("{}%", figure(self.percent_kept(k)));
        let choice = Choice { best: *k, safe: *safe_k };
        let mut text = curves::table(curves, choice, &["k", "rows kept"], |k| vec![k.to_string(), share(k)]);
        text += &format!(
            "\nThe largest k within {} is {k}, for windows of {window}. It keeps {} of the rows.\n",
            curves.max_distance,
            share(*k)
        );
        if safe_k != k {
            text += &format!("Some finer sieves are further off. Up to {safe_k}, none is.\n");
        }
        if *k == self.max_k {
            text += "No coarser sieve was tried; raise --max-k.\n";
        } else if *k == rows.len() {
            text += "That leaves each device one row a window, so a coarser sieve would change nothing.\n";
        }
        text
    }

    fn to_chart(&self) -> Chart {
        Chart {
            title: self.sql.clone(),
            x: Axis::linear(format!("k, for windows of {}", self.window)),
            mark: Some((format!("k = {}", self.k), self.k as f64)),
            panels: vec![curves::panel(&self.curves, 1.0)],
        }
    }
}
