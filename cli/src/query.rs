//! `weir query`.

use std::io::{BufRead, BufReader};

use anyhow::{Result, bail};
use serde::Deserialize;
use ureq::http::Method;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Size;
use weir_central::api::{Answered, DrillDown, QueryRequest, Sizing};
use weir_central::store::{Location, Store};
use weir_query::Answer;

use crate::client::CentralOptions;
use crate::output::{count, print, tame};
use crate::standing::{Windows, sized};
use crate::steering::alarm_line;

#[derive(clap::Args)]
pub struct Options {
    /// The query or, with --follow, the name of a continuous one
    sql: String,
    /// Read this store, not a running central
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Fetch raw readings from the gateways until no interval is wider than this; 0 is exact
    #[arg(long, value_name = "X")]
    within: Option<Decimal>,
    /// Print a result for each window, and again when it is revised
    #[arg(long, conflicts_with_all = ["db", "within"])]
    follow: bool,
    #[command(flatten, next_help_heading = "With --follow and SQL")]
    windows: Windows,
    #[command(flatten, next_help_heading = "Central")]
    central: CentralOptions,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// What central may send beside an answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Beside {
    drill_down: Option<DrillDown>,
    from: String,
    to: String,
    revision: u32,
    sizing: Option<Sizing>,
}

pub fn run(options: &Options) -> Result<()> {
    let text = match &options.db {
        _ if options.follow => return follow(options),
        Some(db) => {
            let (store, now) = (Store::open_existing(db)?, weir_service::now());
            let answer =
                weir_query::run(&options.sql, &store.snapshot(now)?, &weir_query::Options::new(now))?;
            let drill_down = options.within.map(|within| {
                let mut report = DrillDown::default();
                if !answer.is_within(within) {
                    report.note("a store has no gateway to ask; use --url".into());
                }
                report.conclude(&answer, within);
                report
            });
            serde_json::to_string(&Answered { answer: &answer, drill_down })?
        }
        None => {
            let request =
                QueryRequest { sql: options.sql.clone(), within: options.within, ..QueryRequest::default() };
            options.central.connect()?.text(Method::POST, &["query"], &serde_json::to_vec(&request)?)?
        }
    };
    show(&text, options.format)?;
    if options.within.is_some()
        && let Some(report) = serde_json::from_str::<Beside>(&text)?.drill_down
    {
        let verdict = if report.met {
            ""
        } else {
            " The answer is wider than was asked for, and is the best there is."
        };
        eprintln!("Fetched {} slices for {}.{verdict}", count(report.slices), Size(report.bytes));
        report.notes.iter().for_each(|note| eprintln!("note: {}", tame(note)));
    }
    Ok(())
}

fn show(text: &str, format: Format) -> Result<()> {
    if format == Format::Json {
        return print(text);
    }
    let answer = Answer::from_json(text)?;
    if format == Format::Table {
        return print(answer.to_table());
    }
    answer
        .missing
        .iter()
        .for_each(|missing| eprintln!("note: {}: {}", tame(&missing.gateway), tame(&missing.cause)));
    print(answer.to_csv())
}

fn follow(options: &Options) -> Result<()> {
    let central = options.central.connect()?;
    let response = if options
        .sql
        .trim_start()
        .get(..6)
        .is_some_and(|start| start.eq_ignore_ascii_case("select"))
        && options.sql.contains(char::is_whitespace)
    {
        central.open(Method::POST, &["follow"], &serde_json::to_vec(&options.windows.of(&options.sql))?)?
    } else {
        central.open(Method::GET, &["queries", &options.sql, "results"], &[])?
    };
    eprintln!("Following. Ctrl-C stops it.");
    for line in BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok) {
        let Some(text) = line.strip_prefix("data:").map(str::trim_start) else { continue };
        if options.format != Format::Json {
            if let Ok(alarm) = serde_json::from_str(text) {
                print(alarm_line(&alarm))?;
                continue;
            }
            let Beside { from, to, revision, sizing, .. } = serde_json::from_str(text)?;
            print(format!(
                "\n{from} to {to}{}{}",
                if revision > 0 { format!(", revision {revision}") } else { String::new() },
                sizing.map(|sizing| format!(", {}", sized(&sizing))).unwrap_or_default()
            ))?;
        }
        show(text, options.format)?;
    }
    bail!("central closed the connection; run the command again when it is back")
}
