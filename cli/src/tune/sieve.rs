//! `weir tune sieve`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Span;
use weir_query::sizing::{Choice, Readings, Sieved, Windows, largest_sieve};

use super::curves::Curves;
use super::{Data, DataOptions};
use crate::output::{count, figure};
use crate::plot::{Axis, Chart};
use crate::report::{Report, ReportOptions};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: DataOptions,
    /// A SELECT with aggregates
    sql: String,
    /// The average distance from the whole window's answer must be at most this
    #[arg(long, visible_alias = "delta", value_name = "X")]
    max_distance: Decimal,
    /// The length of each window [default: the policy's period]
    #[arg(long)]
    window: Option<Span>,
    /// How far apart windows end [default: the window, so that they do not overlap]
    #[arg(long)]
    slide: Option<Span>,
    /// The coarsest sieve to try
    #[arg(long, value_name = "K", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_k: u16,
    /// Write the sieved windows here, as a training set in CSV
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

#[derive(Serialize)]
struct Study {
    sql: String,
    window: Span,
    slide: Span,
    k: usize,
    /// This one and every finer one are near enough.
    safe_k: usize,
    /// For k = 1, 2, 3..., the rows in all windows together.
    rows: Vec<u64>,
    #[serde(flatten)]
    curves: Curves,
    #[serde(skip)]
    max_k: usize,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.max_distance >= Decimal::ZERO, "--max-distance must be 0 or more");
    let (data, now, delta) = (Data::open(&options.data)?, weir_service::now(), options.max_distance.to_f64());
    let window = options.window.unwrap_or(data.policy.policy.period);
    let (slide, max_k) = (options.slide.unwrap_or(window), options.max_k.into());
    let (windows, store) = (Windows::new(window.nanos(), slide.nanos())?, data.raw_store()?);
    let readings = Readings::read(
        &options.sql,
        &store.snapshot(now)?,
        &weir_query::Options::new(now),
        options.out.is_some(),
    )?;

    let Sieved { curves, kept } = readings.sieve(windows, max_k);
    let mut curves = Curves::new(curves, delta, |curve| largest_sieve(curve, delta).best)?;
    curves.curves.sort_by_key(|curve| curve.best);
    let Choice { best: k, safe: safe_k } = largest_sieve(&curves.distances, delta);
    if let Some(path) = &options.out {
        let written = File::create(path).and_then(|file| readings.write_training_set(windows, k, file));
        let written = written.with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("{} has {} rows in {} windows.", path.display(), count(kept[k - 1]), count(written));
    }
    options.report.show(&Study {
        sql: options.sql.clone(),
        window,
        slide,
        k,
        safe_k,
        rows: kept,
        curves,
        max_k,
    })
}

impl Report for Study {
    fn to_text(&self) -> String {
        let Self { k, safe_k, window, curves, rows, .. } = self;
        let share = |k: usize| format!("{}%", figure(100.0 * rows[k - 1] as f64 / rows[0] as f64));
        let mut text = curves.table(&["k", "rows kept"], &[*k, *safe_k], |k| vec![k.to_string(), share(k)]);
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
            panels: vec![self.curves.panel(1.0)],
        }
    }
}
