//! `weir query`: answers SQL once, from central or from a store, or follows a continuous query's results.
//!
//! Gateways merge readings lossily, so each number in an answer is an interval that holds the true value. With
//! `--within`, central *drills down*: it narrows the intervals by fetching raw readings from gateways, in
//! *slices* (the messages behind one frame). A *store* is central's database, read directly. A *continuous
//! query* is answered again for each window of time, and a *revision* is a new result for the same window.

use std::io::{BufRead, BufReader};

use anyhow::{Result, bail};
use serde::Deserialize;
use ureq::http::Method;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Size;
use weir_central::api::{Answered, DrillDown, QueryRequest, Sizing};
use weir_central::database::{Location, Store};
use weir_central::features::queries::Snapshot;
use weir_query::Report;

use super::continuous::WindowOptions;
use crate::client::central::CentralOptions;
use crate::output::{count, describe, escape_controls, print};

#[derive(clap::Args)]
pub struct Options {
    /// The SQL to answer. With --follow, it can also be the name of a continuous query
    sql: String,
    /// Read this store (an SQLite file or a postgres:// URL) directly rather than ask central
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    /// Print the answer in this format
    #[arg(long, value_enum, default_value_t)]
    format: AnswerFormat,
    /// Fetch raw readings from the gateways until no interval is wider than this. Use 0 for exact answers
    #[arg(long, value_name = "X")]
    within: Option<Decimal>,
    /// Keep running, and print a result for each window and each revision of one. If SQL is given rather than
    /// a name, the options for windows apply
    #[arg(long, conflicts_with_all = ["db", "within"])]
    follow: bool,
    #[command(flatten)]
    windows: WindowOptions,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum AnswerFormat {
    #[default]
    Table,
    Json,
    Csv,
}

/// The fields that central may send beside an answer: after a drill-down, or for a continuous query's window.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AnswerExtras {
    drill_down: Option<DrillDown>,
    from: String,
    to: String,
    revision: u32,
    sizing: Option<Sizing>,
}

pub fn run(options: &Options) -> Result<()> {
    if options.follow {
        return follow(options);
    }
    let text = match &options.db {
        Some(db) => {
            let store = Store::open_existing(db)?;
            let now = weir_service::now();
            let report = Snapshot::open(&store, now)?.answer(&options.sql, &weir_query::Options::new(now))?;
            let drill_down = options.within.map(|within| {
                let mut outcome = DrillDown::default();
                if !report.answer.is_within(within) {
                    outcome.note("a store has no gateway to ask; use --url".into());
                }
                outcome.conclude(&report.answer, within);
                outcome
            });
            serde_json::to_string(&Answered { report: &report, drill_down })?
        }
        None => {
            let request =
                QueryRequest { sql: options.sql.clone(), within: options.within, ..QueryRequest::default() };
            options.central.connect()?.text(Method::POST, &["query"], &serde_json::to_vec(&request)?)?
        }
    };
    show(&text, options.format)?;
    if options.within.is_some()
        && let Some(outcome) = serde_json::from_str::<AnswerExtras>(&text)?.drill_down
    {
        let verdict = if outcome.met {
            ""
        } else {
            " The answer is wider than was asked for, and is the best there is."
        };
        eprintln!("Fetched {} slices for {}.{verdict}", count(outcome.slices), Size(outcome.bytes));
        outcome.notes.iter().for_each(|note| eprintln!("note: {}", escape_controls(note)));
    }
    Ok(())
}

/// Prints an answer that is given as JSON. CSV has no place for notices and for notes on missing data, so they go
/// to stderr.
fn show(text: &str, format: AnswerFormat) -> Result<()> {
    if format == AnswerFormat::Json {
        return print(text);
    }
    let report = Report::from_json(text)?;
    if format == AnswerFormat::Table {
        return print(report.to_table());
    }
    for missing in &report.answer.missing {
        eprintln!("note: {}: {}", escape_controls(&missing.gateway), escape_controls(&missing.cause));
    }
    for notice in &report.notices {
        eprintln!("note: {}", escape_controls(notice));
    }
    print(report.to_csv())
}

/// Returns whether the argument is a SELECT statement rather than the name of a continuous query.
fn is_select(text: &str) -> bool {
    let lower_case = text.trim_start().to_ascii_lowercase();
    let starts_as_sql = ["select", "with", "("].iter().any(|start| lower_case.starts_with(start));
    starts_as_sql && lower_case.contains("select") && text.contains(char::is_whitespace)
}

/// Prints the results that central streams as server-sent events, until the connection ends.
fn follow(options: &Options) -> Result<()> {
    let central = options.central.connect()?;
    let response = if is_select(&options.sql) {
        central.request(
            Method::POST,
            &["follow"],
            &serde_json::to_vec(&options.windows.to_query(&options.sql))?,
        )?
    } else {
        central.request(Method::GET, &["queries", &options.sql, "results"], &[])?
    };
    eprintln!("Following. Ctrl-C stops it.");
    for line in BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok) {
        let Some(text) = line.strip_prefix("data:").map(str::trim_start) else { continue };
        if options.format != AnswerFormat::Json {
            if let Ok(alarm) = serde_json::from_str(text) {
                print(describe::alarm_event(&alarm))?;
                continue;
            }
            let AnswerExtras { from, to, revision, sizing, .. } = serde_json::from_str(text)?;
            let mut heading = format!("\n{from} to {to}");
            if revision > 0 {
                heading += &format!(", revision {revision}");
            }
            if let Some(sizing) = &sizing {
                heading += &format!(", {}", describe::window_sizing(sizing));
            }
            print(heading)?;
        }
        show(text, options.format)?;
    }
    bail!("central closed the connection; run the command again when it is back")
}
