//! `weir tune window`: finds the shortest window over which a query's answers stay near those over the whole
//! history of a file or a store.
//!
//! The query is answered once every *slide*, and the windows tried are multiples of that. A data file is first
//! loaded, with nothing merged, into a *store* (a database like central's) in memory.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use weir_analysis::tuning::round_spans;
use weir_analysis::tuning::window::{WindowStudy, window_of_size};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MILLISECOND, SECOND};
use weir_cdm::units::Span;
use weir_central::database::{Location, Store};
use weir_central::features::queries::Snapshot;
use weir_query::sizing::Choice;

use super::curves;
use super::data_file::{DataFile, DataOptions};
use crate::output::chart::{Axis, Chart};
use crate::output::report::{Report, ReportOptions};
use crate::output::{count, escape_controls, figure};

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.index(1).help("The CSV file, the capture from `weir record`, or the store to measure")))]
pub struct Options {
    #[command(flatten)]
    data: DataOptions,
    /// The query to measure, which must be a SELECT with aggregates
    #[arg(index = 2)]
    sql: String,
    /// Accept answers that are, on average, less than this far from those over the whole history
    #[arg(long, visible_alias = "epsilon", value_name = "X")]
    max_distance: Decimal,
    /// Answer the query this often, and try windows that are multiples of this [default: about a thousandth
    /// of the history]
    #[arg(long)]
    slide: Option<Span>,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.max_distance > Decimal::ZERO, "--max-distance must be above 0");
    let path = &options.data.file;
    let now = weir_service::now();
    let store = if is_store(path) {
        ensure!(
            options.data.policy.is_none() && options.data.modules.modules.is_empty(),
            "a store takes no --policy or --module"
        );
        Store::open_existing(Location::from(path.clone().into_os_string()))?
    } else {
        DataFile::open(&options.data)?.lossless_store()?
    };
    let max_distance = options.max_distance.to_f64();
    let study = WindowStudy::new(
        &options.sql,
        &Snapshot::open(&store, now)?,
        max_distance,
        options.slide,
        weir_service::now(),
    )?;
    options.report.show(&study)
}

/// Returns whether the argument is an SQLite file or a database's URL, rather than a data file.
fn is_store(path: &Path) -> bool {
    let mut start = [0; 16];
    let has_start =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    (has_start && start == *b"SQLite format 3\0") || path.to_str().is_some_and(Location::is_url)
}

impl Report for WindowStudy {
    fn to_text(&self) -> String {
        let Self { window, safe_window, slide, curves, .. } = self;
        let choice = Choice { best: self.size_of(*window), safe: self.size_of(*safe_window) };
        let mut text =
            curves::table(curves, choice, &["window"], |size| vec![window_of_size(*slide, size).to_string()]);
        text += &format!(
            "\nThe smallest window within {} is {window}, with a slide of {slide}. It holds at most {} of the {} rows ({}%).\n",
            curves.max_distance,
            count(self.window_rows),
            count(self.history_rows),
            figure(self.percent_held())
        );
        if safe_window != window {
            text += &format!("Some longer windows are further off. From {safe_window} on, none is.\n");
        }
        if choice.best > 1 && 2 * choice.best > curves.distances.len() {
            text += &format!(
                "That is most of the file: {} drifts or the readings have long silences, and a longer history may need a longer window.\n",
                escape_controls(&curves.curves[0].name())
            );
        }
        text
    }

    fn to_chart(&self) -> Chart {
        let seconds = |span: Span| span.nanos() as f64 / SECOND as f64;
        Chart {
            title: self.sql.clone(),
            x: Axis {
                format_tick: |seconds| {
                    Span::from_nanos((seconds * 1e3).round() as i64 * MILLISECOND).to_string()
                },
                ticks: round_spans().map(seconds).collect(),
                ..Axis::logarithmic("window")
            },
            mark: Some((format!("window {}", self.window), seconds(self.window))),
            panels: vec![curves::panel(&self.curves, seconds(self.slide))],
        }
    }
}
