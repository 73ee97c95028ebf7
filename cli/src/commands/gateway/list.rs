//! `weir gateway list` and `rejections`, which show parts of the fleet's status.

use anyhow::{Context, Result};
use weir_cdm::units::Size;
use weir_central::api::{GatewayState, GatewayStatus};
use weir_central::model::selects;

use crate::client::central::CentralOptions;
use crate::output::{Format, count, describe, escape_controls, print, text_table};

/// A gateway with less free disk than this, or with a clock that is off by more, has a problem.
const MIN_FREE_DISK_BYTES: u64 = 100_000_000;
const MAX_CLOCK_OFFSET_SECONDS: u64 = 60;

#[derive(clap::Args)]
pub struct Options {
    /// Only these ids or labels, separated by commas
    #[arg(value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<String>,
    /// Only gateways that have this label. If it is given several times, they must have all
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only gateways in this state
    #[arg(long, value_parser = ["online", "offline", "stopped", "invited", "revoked", "imported"])]
    state: Option<String>,
    /// Only gateways that are offline, stopped, or have a problem
    #[arg(long)]
    problems: bool,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct RejectionsOptions {
    /// The id of the gateway
    id: String,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let mut gateways = options.central.connect()?.fleet()?.gateways;
    gateways.retain(|gateway| {
        let is_selected = |target: &String| selects(target, &gateway.id, &gateway.labels);
        let is_down = ["offline", "stopped"].contains(&state(gateway));
        (options.targets.is_empty() || options.targets.iter().any(is_selected))
            && options.label.iter().all(is_selected)
            && options.state.as_ref().is_none_or(|wanted| wanted == state(gateway))
            && (!options.problems || is_down || !problems(gateway).is_empty())
    });
    if options.format == Format::Json {
        return print(serde_json::to_string(&gateways)?);
    }
    if gateways.is_empty() {
        eprintln!("No gateway matches.");
        return Ok(());
    }
    let header =
        ["ID", "STATE", "LAST CONTACT", "VERSION", "BACKLOG", "FREE DISK", "NAME", "LABELS", "PROBLEMS"];
    let rows: Vec<_> =
        [header.map(String::from).into()].into_iter().chain(gateways.iter().map(row)).collect();
    print(text_table(&rows).trim_end())
}

fn state(gateway: &GatewayStatus) -> &'static str {
    if gateway.state == GatewayState::Offline && gateway.last_contact.is_none() {
        "invited"
    } else {
        gateway.state.as_str()
    }
}

fn row(gateway: &GatewayStatus) -> Vec<String> {
    let free_disk = gateway.health.as_ref().and_then(|health| health.free_disk_bytes);
    let cells = [
        gateway.id.clone(),
        state(gateway).into(),
        gateway.last_contact.clone().unwrap_or_default(),
        gateway.software.clone().unwrap_or_default(),
        count(gateway.streams.iter().map(|stream| stream.backlog_frames).sum()),
        free_disk.map(|bytes| Size(bytes).to_string()).unwrap_or_default(),
        gateway.name.clone().unwrap_or_default(),
        describe::labels(&gateway.labels),
        problems(gateway).join(","),
    ];
    cells.iter().map(|cell| if cell.is_empty() { "-".into() } else { escape_controls(cell) }).collect()
}

/// Returns a word for each thing that `weir status` would say more about.
fn problems(gateway: &GatewayStatus) -> Vec<&str> {
    let health = gateway.health.as_ref();
    let checks = [
        ("module_failed", gateway.has_module_error()),
        (
            "order_refused",
            !gateway.refusals.is_empty()
                || gateway.streams.iter().any(|stream| stream.policy_error.is_some()),
        ),
        ("lagging", gateway.streams.iter().any(|stream| stream.lagging)),
        (
            "low_disk",
            health.and_then(|health| health.free_disk_bytes).is_some_and(|free| free < MIN_FREE_DISK_BYTES),
        ),
        (
            "clock_off",
            health
                .is_some_and(|health| health.clock_offset_seconds.unsigned_abs() > MAX_CLOCK_OFFSET_SECONDS),
        ),
    ];
    let found = checks.into_iter().filter(|(_, holds)| *holds).map(|(word, _)| word);
    gateway.conditions.iter().map(|condition| condition.kind.as_str()).chain(found).collect()
}

pub fn rejections(RejectionsOptions { id, central }: &RejectionsOptions) -> Result<()> {
    let gateway = central.connect()?.fleet()?.gateways.into_iter().find(|gateway| gateway.id == *id);
    let gateway =
        gateway.with_context(|| format!("no gateway is called {id:?}; `weir gateway list` shows them"))?;
    if gateway.streams.iter().all(|stream| stream.notices.is_empty()) {
        return print(format!("{id} has reported no rejection."));
    }
    for stream in &gateway.streams {
        for notice in stream.notices.iter().rev() {
            print(escape_controls(&format!(
                "{} {} {}: {}",
                notice.time, stream.name, notice.topic, notice.cause
            )))?;
            notice.sample.iter().try_for_each(|sample| print(format!("  {}", escape_controls(sample))))?;
        }
    }
    Ok(())
}
