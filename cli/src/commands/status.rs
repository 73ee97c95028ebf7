//! `weir status`: prints each gateway and each of its streams, and then each sink, as central or a store knows them.
//!
//! A *stream* is the messages of one topic filter, which a WebAssembly *module* merges into frames under the
//! stream's settings, its *policy*. The *backlog* is the frames not yet delivered, and the *ledger* counts
//! messages by what became of them. A *notice* is a rejection or a warning about one message, and a *condition*
//! is a fault that the gateway has now.

use std::fmt::Write;

use anyhow::Result;
use weir_cdm::units::Size;
use weir_central::api::{GatewayStatus, SinkStatus, SteeringStatus, StreamStatus};
use weir_central::database::{Location, Store};
use weir_query::source::{MissingKind, MissingState};

use crate::client::central::CentralOptions;
use crate::output::{self, Format, count, describe, escape_controls, print};

const MAX_NOTICES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Read this store (an SQLite file or a postgres:// URL) directly rather than ask central
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let fleet = match &options.db {
        Some(db) => weir_central::features::fleet::status(&Store::open_existing(db)?, weir_service::now())?,
        None => options.central.connect()?.fleet()?,
    };
    if options.format == Format::Json {
        return print(serde_json::to_string(&fleet)?);
    }
    let mut text =
        if fleet.gateways.is_empty() { "No gateway has connected yet.".into() } else { String::new() };
    fleet.gateways.iter().try_for_each(|gateway| describe_gateway(gateway, &mut text))?;
    if fleet.gateways.is_empty() && !fleet.sinks.is_empty() {
        text += "\n\n";
    }
    fleet.sinks.iter().try_for_each(|sink| describe_sink(sink, &mut text))?;
    print(text.lines().map(escape_controls).collect::<Vec<_>>().join("\n"))
}

/// Returns the version that runs, and also the version that central has ordered if that is newer.
fn version(running: u64, wanted: u64) -> String {
    if wanted > running { format!("{running} ({wanted} is wanted)") } else { running.to_string() }
}

fn describe_gateway(gateway: &GatewayStatus, out: &mut String) -> std::fmt::Result {
    write!(out, "{}: {}", gateway.id, format!("{:?}", gateway.state).to_lowercase())?;
    if let Some(time) = &gateway.last_contact {
        write!(out, ", last contact {time}")?;
    }
    if let Some(software) = &gateway.software {
        write!(
            out,
            ", version {software}, deployment {}",
            version(gateway.deployment, gateway.wanted_deployment)
        )?;
    }
    writeln!(out)?;
    if let Some(name) = &gateway.name {
        writeln!(out, "  name   {name}")?;
    }
    if !gateway.labels.is_empty() {
        writeln!(out, "  labels {}", describe::labels(&gateway.labels))?;
    }
    for (device, name) in &gateway.device_names {
        writeln!(out, "  device {device} is {name}")?;
    }
    if let Some(health) = &gateway.health {
        writeln!(out, "  health {}", describe::health(health))?;
    }
    if gateway.wanted_setup_version > gateway.setup_version {
        writeln!(out, "  setup  {}", version(gateway.setup_version, gateway.wanted_setup_version))?;
    }
    for refusal in &gateway.refusals {
        let alarm = refusal.alarm.as_ref().map(|alarm| format!("the alarm {alarm} on ")).unwrap_or_default();
        writeln!(
            out,
            "  {}",
            escape_controls(&format!("refuses {alarm}{}: {}", refusal.stream, refusal.cause))
        )?;
    }
    for condition in &gateway.conditions {
        writeln!(out, "  {}", escape_controls(&condition.to_string()))?;
    }
    if let Some(error) = &gateway.module_error {
        writeln!(out, "  module {}", escape_controls(error))?;
    }
    if let Some(runtime) = &gateway.runtime {
        writeln!(out, "  small build, for modules compiled to {}", escape_controls(runtime))?;
    }
    for decoder in &gateway.decoders {
        let name = escape_controls(&decoder.name);
        let module = decoder.module.as_ref().map_or("none", |digest| digest.get(..12).unwrap_or(digest));
        let pending =
            if decoder.wanted_deployment > decoder.deployment { " (a deployment is pending)" } else { "" };
        writeln!(out, "  decoder {name}: {module}{pending}")?;
        if let Some(error) = &decoder.error {
            writeln!(out, "    {}", escape_controls(error))?;
        }
    }
    for budget in &gateway.budgets {
        writeln!(out, "  spent {}", describe::spending(budget))?;
    }
    for stream in &gateway.streams {
        describe_stream(stream, out)?;
    }
    writeln!(out)
}

fn describe_sink(sink: &SinkStatus, out: &mut String) -> std::fmt::Result {
    let SinkStatus { name, send, format, .. } = sink;
    let target = sink.target.as_deref().unwrap_or("central's own broker");
    writeln!(out, "sink {name}: {send} of {} as {format} to {target}", sink.streams.join(", "))?;
    let last = sink.last_sent.as_ref().map(|time| format!(", last at {time}")).unwrap_or_default();
    writeln!(out, "  sent     {} readings{last}", count(sink.sent_readings))?;
    match sink.pending_frames {
        0 => writeln!(out, "  lag      none")?,
        frames => writeln!(out, "  lag      {} frames, {} s", count(frames), count(sink.lag_seconds))?,
    }
    if !sink.waiting_for.is_empty() {
        writeln!(out, "  waiting  for a backlog or a policy from {}", sink.waiting_for.join(", "))?;
    }
    if let Some((error, since)) = sink.error.as_ref().zip(sink.failing_since.as_ref()) {
        writeln!(out, "  error    since {since}: {}", escape_controls(error))?;
    }
    let refusal = format!("readings, last because {}", sink.last_refusal.as_deref().unwrap_or_default());
    for (label, number, text) in [
        ("coarse ", sink.coarse_readings, "readings were not known to within their tolerance"),
        ("late   ", sink.late_readings, "readings came after newer ones had been sent"),
        ("refused", sink.refused_readings, &refusal),
        ("expired", sink.expired_messages, "messages were reduced by retention before they were sent"),
        ("deleted", sink.deleted_messages, "messages were deleted before they were sent"),
    ] {
        if number > 0 {
            writeln!(out, "  {label}  {} {}", count(number), escape_controls(text))?;
        }
    }
    for warning in &sink.warnings {
        writeln!(out, "  warning  {warning}")?;
    }
    writeln!(out)
}

/// Lists the steering, which is what central's controller has changed in a stream's policy.
fn describe_steering(steering: &SteeringStatus) -> String {
    let mut parts = Vec::new();
    parts.extend(steering.period.map(|period| format!("period {period}")));
    parts.extend(steering.coarseness.map(|factor| format!("tolerances times {factor}")));
    parts.extend(steering.ceilings.iter().map(|(measure, ceiling)| format!("{measure} within {ceiling}")));
    parts.extend(steering.thresholds.keys().map(|measure| format!("thresholds on {measure}")));
    parts.extend(steering.alarms.iter().map(|name| format!("alarm {name}")));
    parts.join(", ")
}

fn describe_stream(stream: &StreamStatus, out: &mut String) -> std::fmt::Result {
    let module = stream.module.as_ref().map_or("built-in", |digest| digest.get(..12).unwrap_or(digest));
    writeln!(
        out,
        "  {}: policy {}, module {module}",
        stream.name,
        version(stream.policy_version, stream.wanted_policy_version)
    )?;
    if let Some(error) = &stream.policy_error {
        writeln!(out, "    policy refused: {}", escape_controls(error))?;
    }
    if stream.pinned {
        writeln!(out, "    pinned")?;
    }
    if let Some(steering) = &stream.steering {
        writeln!(out, "    steered  {}", describe_steering(steering))?;
    }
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
    for notice in stream.notices.iter().take(MAX_NOTICES_SHOWN) {
        writeln!(out, "    notice   {}: {}", escape_controls(&notice.topic), escape_controls(&notice.cause))?;
    }
    if let Some(more @ 1..) = stream.notices.len().checked_sub(MAX_NOTICES_SHOWN) {
        writeln!(out, "    notice   and {more} more, which `weir gateway rejections` shows")?;
    }
    Ok(())
}
