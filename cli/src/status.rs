//! `weir status`.

use std::fmt::Write;

use anyhow::Result;
use weir_cdm::units::Size;
use weir_central::api::{GatewayStatus, SteeringStatus, StreamStatus};
use weir_central::store::{Location, Store};
use weir_query::source::{MissingKind, MissingState};

use crate::client::CentralOptions;
use crate::output::{self, Format, count, print, tame};
use crate::steering::spending;

#[derive(clap::Args)]
pub struct Options {
    /// Read this store, not a running central
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let fleet = match &options.db {
        Some(db) => weir_central::hub::fleet(&Store::open_existing(db)?, weir_service::now())?,
        None => options.central.connect()?.fleet()?,
    };
    if options.format == Format::Json {
        return print(serde_json::to_string(&fleet)?);
    }
    let mut text =
        if fleet.gateways.is_empty() { "No gateway has connected yet.".into() } else { String::new() };
    fleet.gateways.iter().try_for_each(|gateway| describe_gateway(gateway, &mut text))?;
    print(text.lines().map(tame).collect::<Vec<_>>().join("\n"))
}

fn version(running: u64, wanted: u64) -> String {
    if wanted > running { format!("{running} ({wanted} is wanted)") } else { running.to_string() }
}

fn describe_gateway(gateway: &GatewayStatus, out: &mut String) -> std::fmt::Result {
    write!(out, "{}: {}", gateway.id, format!("{:?}", gateway.state).to_lowercase())?;
    gateway.last_contact.iter().try_for_each(|time| write!(out, ", last contact {time}"))?;
    gateway.software.iter().try_for_each(|software| {
        write!(
            out,
            ", version {software}, deployment {}",
            version(gateway.deployment, gateway.wanted_deployment)
        )
    })?;
    writeln!(out)?;
    for condition in &gateway.conditions {
        writeln!(out, "  {}", tame(&condition.to_string()))?;
    }
    gateway.module_error.iter().try_for_each(|error| writeln!(out, "  module {}", tame(error)))?;
    gateway.budgets.iter().try_for_each(|budget| writeln!(out, "  spent {}", spending(budget)))?;
    gateway.streams.iter().try_for_each(|stream| describe_stream(stream, out))?;
    writeln!(out)
}

fn steered(steering: &SteeringStatus) -> String {
    let ceilings = steering.ceilings.iter().map(|(measure, ceiling)| format!("{measure} within {ceiling}"));
    let parts = (steering.period.map(|period| format!("period {period}")).into_iter())
        .chain(steering.coarseness.map(|factor| format!("tolerances times {factor}")))
        .chain(ceilings)
        .chain(steering.thresholds.keys().map(|measure| format!("thresholds on {measure}")))
        .chain(steering.alarms.iter().map(|name| format!("alarm {name}")));
    parts.collect::<Vec<_>>().join(", ")
}

fn describe_stream(stream: &StreamStatus, out: &mut String) -> std::fmt::Result {
    let module = stream.module.as_ref().map_or("built-in", |digest| digest.get(..12).unwrap_or(digest));
    writeln!(
        out,
        "  {}: policy {}, module {module}",
        stream.name,
        version(stream.policy_version, stream.wanted_policy_version)
    )?;
    stream.policy_error.iter().try_for_each(|error| writeln!(out, "    policy refused: {}", tame(error)))?;
    if stream.pinned {
        writeln!(out, "    pinned")?;
    }
    stream.steering.iter().try_for_each(|steering| writeln!(out, "    steered  {}", steered(steering)))?;
    writeln!(out, "    stored   {} frames, {}", count(stream.frames), Size(stream.frame_bytes))?;
    writeln!(out, "    backlog  {} frames, {}", count(stream.backlog_frames), Size(stream.backlog_bytes))?;
    writeln!(out, "    ledger   {}", output::ledger(|name| stream.ledger.get(name).copied().unwrap_or(0)))?;
    for missing in &stream.missing {
        let word = match (missing.state, missing.kind) {
            (MissingState::Lost, MissingKind::Unobserved) => "unseen ",
            (MissingState::Lost, _) => "lost   ",
            (MissingState::Outstanding, _) => "to come",
        };
        writeln!(
            out,
            "    {word}  from {} to {}: {}",
            missing.from.as_deref().unwrap_or("any time"),
            missing.to.as_deref().unwrap_or("now"),
            missing.cause
        )?;
    }
    stream
        .notices
        .iter()
        .take(3)
        .try_for_each(|notice| writeln!(out, "    notice   {}: {}", tame(&notice.topic), tame(&notice.cause)))
}
