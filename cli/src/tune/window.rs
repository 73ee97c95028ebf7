//! `weir tune window`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{DAY, SECOND};
use weir_cdm::units::Span;
use weir_central::store::{Location, Store};
use weir_query::sizing::{Choice, History, smallest_window};
use weir_query::source::Source;

use super::curves::Curves;
use super::{Data, DataOptions, round_spans};
use crate::output::{count, figure, tame};
use crate::plot::{Axis, Chart};
use crate::report::{Report, ReportOptions};

/// A continuous query's window may be this many slides long, so every size tried is one that it can use.
const USUAL_STEPS: i64 = 1_000;

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.index(1).help("A CSV file, a capture from `weir record`, or a store")))]
pub struct Options {
    #[command(flatten)]
    data: DataOptions,
    /// A SELECT with aggregates
    #[arg(index = 2)]
    sql: String,
    /// The average distance from the whole history's answer must be less than this
    #[arg(long, visible_alias = "epsilon", value_name = "X")]
    max_distance: Decimal,
    /// How often the query is answered, and by how much sizes differ [default: about a thousandth of the file]
    #[arg(long)]
    slide: Option<Span>,
    #[command(flatten)]
    report: ReportOptions,
}

#[derive(Serialize)]
struct Study {
    sql: String,
    /// The unit of the curves' sizes.
    slide: Span,
    window: Span,
    /// This one and every longer one are near enough.
    safe_window: Span,
    window_rows: u64,
    history_rows: u64,
    #[serde(flatten)]
    curves: Curves,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.max_distance > Decimal::ZERO, "--max-distance must be above 0");
    let (path, now) = (&options.data.file, weir_service::now());
    let store = if is_store(path) {
        ensure!(
            options.data.policy.is_none() && options.data.module.is_none(),
            "a store takes no --policy or --module"
        );
        Store::open_existing(Location::from(path.clone().into_os_string()))?
    } else {
        Data::open(&options.data)?.raw_store()?
    };
    options.report.show(&Study::new(
        &options.sql,
        &store.snapshot(now)?,
        options.max_distance.to_f64(),
        options.slide,
    )?)
}

fn is_store(path: &Path) -> bool {
    let mut start = [0; 16];
    let is_sqlite =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    (is_sqlite && start == *b"SQLite format 3\0") || path.to_str().is_some_and(Location::is_url)
}

impl Study {
    fn new(sql: &str, source: &dyn Source, epsilon: f64, slide: Option<Span>) -> Result<Self> {
        let options = weir_query::Options::new(weir_service::now());
        let times = History::extent(sql, source, &options)?
            .context("the query selects no readings; check its WHERE")?;
        let length = times.end.saturating_sub(times.start);
        let slide = slide.unwrap_or_else(|| {
            Span::from_nanos(round_spans().find(|step| length / step + 2 <= USUAL_STEPS).unwrap_or(DAY))
        });
        ensure!(
            length.saturating_add(slide.nanos().saturating_mul(2)) < 36_000 * DAY,
            "a window would span a century; choose a shorter --slide, or leave out wrong times with WHERE"
        );
        let history = History::read(sql, source, &options, (times, slide.nanos()), usize::MAX)?;
        let mut curves =
            Curves::new(history.curves(), epsilon, |curve| smallest_window(curve, epsilon).best)?;
        curves.curves.sort_by_key(|curve| std::cmp::Reverse(curve.best));
        let Choice { best, safe } = smallest_window(&curves.distances, epsilon);
        Ok(Self {
            sql: sql.into(),
            slide,
            window: times_slide(slide, best),
            safe_window: times_slide(slide, safe),
            window_rows: history.rows_in_window(best),
            history_rows: history.rows(),
            curves,
        })
    }

    fn size(&self, window: Span) -> usize {
        (window.nanos() / self.slide.nanos()) as usize
    }
}

fn times_slide(slide: Span, size: usize) -> Span {
    Span::from_nanos(slide.nanos() * size as i64)
}

impl Report for Study {
    fn to_text(&self) -> String {
        let Self { window, safe_window, slide, curves, .. } = self;
        let (best, sizes) = (self.size(*window), curves.distances.len());
        let mut text = curves.table(&["window"], &[best, self.size(*safe_window)], |size| {
            vec![times_slide(*slide, size).to_string()]
        });
        text += &format!(
            "\nThe smallest window within {} is {window}, with a slide of {slide}. It holds at most {} of the {} rows ({}%).\n",
            curves.max_distance,
            count(self.window_rows),
            count(self.history_rows),
            figure(100.0 * self.window_rows as f64 / self.history_rows as f64)
        );
        if safe_window != window {
            text += &format!("Some longer windows are further off. From {safe_window} on, none is.\n");
        }
        if best > 1 && 2 * best > sizes {
            text += &format!(
                "That is most of the file: {} drifts or the readings have long silences, and a longer history may need a longer window.\n",
                tame(&curves.curves[0].name())
            );
        }
        text
    }

    fn to_chart(&self) -> Chart {
        let seconds = |nanos: i64| nanos as f64 / SECOND as f64;
        Chart {
            title: self.sql.clone(),
            x: Axis {
                spell: |seconds| {
                    Span::from_nanos((seconds * 1e3).round() as i64 * (SECOND / 1_000)).to_string()
                },
                ticks: round_spans().map(seconds).collect(),
                ..Axis::logarithmic("window")
            },
            mark: Some((format!("window {}", self.window), seconds(self.window.nanos()))),
            panels: vec![self.curves.panel(seconds(self.slide.nanos()))],
        }
    }
}
