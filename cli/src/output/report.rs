//! Shows the results of `weir tune` and `weir eval` as a table or as JSON, and saves them as a chart.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::chart::Chart;
use super::{Format, print};

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Also draw the results as a chart in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print the results in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub trait Report: Serialize {
    fn to_text(&self) -> String;
    fn to_chart(&self) -> Chart;
}

impl ReportOptions {
    /// Prints the report and writes its chart. Each is tried even if the other fails.
    pub fn show(&self, report: &impl Report) -> Result<()> {
        let text = match self.format {
            Format::Json => serde_json::to_string(report)?,
            Format::Table => report.to_text(),
        };
        let printed = print(text);
        if let Some(path) = &self.plot {
            report.to_chart().write(path)?;
        }
        printed
    }
}
