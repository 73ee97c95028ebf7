//! `weir delete`: removes readings from central's store, after saying which would go.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::http::Method;
use weir_central::api::{DeletedSource, DeletionReport, DeletionRequest, KeptReadings};
use weir_central::database::{Location, Store};
use weir_central::features::deletion::Deletion;

use crate::client::central::CentralOptions;
use crate::output::{Format, count, print, table};

/// The exit status without `--yes`. It is not 0, so that a script cannot take a preview for a deletion, and it differs
/// from those of a failure and of wrong arguments.
const NOT_CONFIRMED: i32 = 3;
/// A central that waits for an SQLite store tries again every 100 ms at the least.
const MAX_PAUSE: Duration = Duration::from_millis(120);
const MAX_GATEWAYS_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Delete readings of this stream [default: all the streams of --gateway]
    #[arg(long, value_name = "NAME", required_unless_present = "gateway")]
    stream: Option<String>,
    /// Delete readings of this gateway only
    #[arg(long, value_name = "ID")]
    gateway: Option<String>,
    /// Delete from this time on, such as 2024-05-01 or 2024-05-01T12:00:00Z. It is UTC unless it has an offset
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Delete up to this time, which is not included
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Delete the readings, which cannot be undone
    #[arg(long)]
    yes: bool,
    /// Work directly on this store (an SQLite file or a postgres:// URL) rather than through central
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(options: Options) -> Result<()> {
    let Options { stream, gateway, from, to, yes, db, format, central } = options;
    let request = DeletionRequest { stream, gateway, from, to, confirm: yes };
    let report = match db {
        Some(db) => run_on_store(&db, &request)?,
        None => central.connect()?.json(Method::POST, &["deletions"], &serde_json::to_vec(&request)?)?,
    };
    let printed = print(match format {
        Format::Json => serde_json::to_string(&report)?,
        Format::Table => describe(&report),
    });
    if !yes {
        eprintln!("Nothing has changed. To delete, which cannot be undone, run the same command with --yes.");
        std::process::exit(NOT_CONFIRMED);
    }
    printed
}

fn run_on_store(location: &Location, request: &DeletionRequest) -> Result<DeletionReport> {
    let mut store = Store::open_existing(location)?;
    let mut deletion = Deletion::new(&store, request)?;
    if request.confirm {
        // Only now may the store of an earlier release be migrated.
        drop(store);
        store = crate::store::open(location)?;
        super::audit::record_local(&store, format!("delete {}", serde_json::to_string(request)?))?;
    }
    let progress = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{msg}: {human_pos} readings")?)
        .with_message(if request.confirm { "Deleting" } else { "Counting" })
        .with_finish(ProgressFinish::AndClear);
    while !deletion.is_finished() {
        let began = Instant::now();
        deletion.step(&store, weir_service::now())?;
        progress.set_position(deletion.readings());
        // SQLite has no queue of writers, so a running central gets its turn only in a pause.
        if request.confirm && matches!(location, Location::File(_)) {
            std::thread::sleep(began.elapsed().min(MAX_PAUSE));
        }
    }
    Ok(deletion.into_report())
}

fn describe(report: &DeletionReport) -> String {
    let mut text = match (report.readings, report.deleted) {
        (0, _) if report.kept.is_some() => {
            "No period lies wholly in the range, so nothing goes.\n".to_owned()
        }
        (0, true) => "No readings were there to delete.\n".to_owned(),
        (0, false) => "No readings are there to delete.\n".to_owned(),
        (readings, true) => format!("Deleted {}:\n", count_readings(readings)),
        (readings, false) => format!("This would delete {}:\n", count_readings(readings)),
    };
    if report.readings > 0 {
        let heading = ["gateway", "stream", "devices", "rows", "readings", "from", "to"].map(String::from);
        let sources = report.sources.iter().filter(|source| source.readings > 0);
        text += &table(&[heading.into()].into_iter().chain(sources.map(row)).collect::<Vec<_>>());
    }
    if let Some(kept) = &report.kept {
        text += &describe_kept(kept);
    }
    let running = report.sources.iter().filter(|source| source.still_running);
    let running: BTreeSet<_> = running.map(|source| source.gateway.as_str()).collect();
    if !running.is_empty() {
        let mut names = running.iter().copied().take(MAX_GATEWAYS_NAMED).collect::<Vec<_>>().join(", ");
        if running.len() > MAX_GATEWAYS_NAMED {
            names += &format!(" and {} more", count((running.len() - MAX_GATEWAYS_NAMED) as u64));
        }
        text += &format!(
            "A gateway that still runs a stream goes on sending it, and what it has not yet delivered will be stored. This applies to {names}.\n"
        );
    }
    text
}

fn count_readings(number: u64) -> String {
    format!("{} reading{}", count(number), if number == 1 { "" } else { "s" })
}

fn row(source: &DeletedSource) -> Vec<String> {
    vec![
        source.gateway.clone(),
        source.stream.clone(),
        count(source.devices),
        count(source.rows),
        count(source.readings),
        source.from.clone().unwrap_or_default(),
        source.to.clone().unwrap_or_default(),
    ]
}

fn describe_kept(kept: &KeptReadings) -> String {
    let from = kept.from.iter().map(|from| format!("--from {from}"));
    let options: Vec<_> = from.chain(kept.to.iter().map(|to| format!("--to {to}"))).collect();
    format!(
        "A period cannot be split, so those that cross an end of the range stay, with {}. To delete them too, give {}\n",
        count_readings(kept.readings),
        options.join(" ")
    )
}
