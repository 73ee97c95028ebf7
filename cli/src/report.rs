//! Measurements as a table or JSON, and as a plot.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::output::{Format, print};
use crate::plot::Chart;

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Draw the results here, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub trait Report: Serialize {
    fn to_text(&self) -> String;
    fn to_chart(&self) -> Chart;
}

impl ReportOptions {
    /// Prints first, so that a plot which cannot be written loses no results.
    pub fn show(&self, report: &impl Report) -> Result<()> {
        let printed = print(if self.format == Format::Json {
            serde_json::to_string(report)?
        } else {
            report.to_text()
        });
        self.plot.iter().try_for_each(|path| report.to_chart().write(path)).and(printed)
    }
}
