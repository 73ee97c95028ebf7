//! `weir send` publishes a message to the devices of some sites, and `weir commands` lists what came of such messages.

use anyhow::{Result, ensure};
use ureq::http::Method;
use weir_cdm::units::Span;
use weir_central::api::{CommandRequest, RequestState, RequestStatus};

use crate::client::central::CentralOptions;
use crate::client::orders::Targets;
use crate::client::requests::await_requests;
use crate::output::{Format, describe, escape_controls, print};

#[derive(clap::Args)]
pub struct Options {
    /// The topic, which must lie under remote.commands in each gateway's config file
    topic: String,
    /// The payload
    #[arg(allow_negative_numbers = true)]
    payload: String,
    #[command(flatten)]
    targets: Targets,
    /// Do not publish the message if it has not reached the devices' broker within this time
    #[arg(long, default_value = "5m")]
    expires: Span,
    /// Read the payload as hexadecimal digits that stand for bytes
    #[arg(long)]
    hex: bool,
    /// Give the command an id of your own. A gateway gets only the first command with it, so a script can safely try again
    #[arg(long)]
    id: Option<String>,
    /// Wait this long for the outcome. The command stays under way until it expires
    #[arg(long, default_value = "30s")]
    wait: Span,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct ListOptions {
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

/// The exit status if no command has failed, and some are still under way.
const STILL_PENDING: i32 = 3;

pub fn run(options: Options) -> Result<()> {
    let Options { topic, payload, targets, expires, hex, id, wait, format, central } = options;
    let central = central.connect()?;
    let command = CommandRequest { to: targets.to, topic, payload, hex, expires: Some(expires), id };
    let mut requests: Vec<RequestStatus> = central.post(&["commands"], &command)?;
    await_requests(&central, &mut requests, wait.duration())?;
    let line = |request: &RequestStatus| format!("{}: {}", request.gateway, outcome(request));
    let (fine, failed): (Vec<_>, Vec<_>) = requests
        .iter()
        .partition(|request| matches!(request.state, RequestState::Published | RequestState::Pending));
    match format {
        Format::Json => print(serde_json::to_string(&requests)?)?,
        Format::Table => fine.iter().try_for_each(|request| print(line(request)))?,
    }
    ensure!(failed.is_empty(), "{}", failed.into_iter().map(line).collect::<Vec<_>>().join("\n"));
    if requests.iter().any(|request| request.state == RequestState::Pending) {
        eprintln!("`weir commands` shows what comes of it.");
        std::process::exit(STILL_PENDING);
    }
    Ok(())
}

pub fn list(options: &ListOptions) -> Result<()> {
    let commands: Vec<RequestStatus> = options.central.connect()?.json(Method::GET, &["commands"], &[])?;
    if options.format == Format::Json {
        return print(serde_json::to_string(&commands)?);
    }
    if commands.is_empty() {
        return print("No command has been sent.");
    }
    for command in commands.iter().rev() {
        let topic = command.topic.as_deref().unwrap_or_default();
        let payload = command.payload.as_ref().map(describe::payload).unwrap_or_default();
        print(escape_controls(&format!(
            "{} {} {topic} {payload}: {}",
            command.created,
            command.gateway,
            outcome(command)
        )))?;
    }
    Ok(())
}

fn outcome(request: &RequestStatus) -> String {
    match request.state {
        RequestState::Pending => format!("pending until {}", request.expires),
        RequestState::Published | RequestState::Answered => "published".into(),
        RequestState::NotDelivered => {
            format!("not delivered: {}", escape_controls(request.cause.as_deref().unwrap_or_default()))
        }
        RequestState::Unknown => "unknown: it was published once before it expired, or not at all".into(),
    }
}
