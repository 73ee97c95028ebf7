//! `weir controller`: shows the decisions of central's controller, which adjusts gateways' periods and
//! tolerances to suit budgets and continuous queries, and the demands that it cannot meet together.
//!
//! A *period* is how often a gateway sends, and a *tolerance* is the error that it may add by merging readings.
//! Raising either saves bytes, which a *budget* limits, but makes answers later or less precise. The *pool* is
//! a budget that gateways share.

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::Controller;

use crate::client::central::CentralOptions;
use crate::output::{Format, describe, escape_controls, print};

const MAX_DECISIONS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Show only this gateway, with all the decisions that central has kept for it
    #[arg(long)]
    gateway: Option<String>,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(Options { gateway, format, central }: &Options) -> Result<()> {
    let central = central.connect()?;
    let mut state: Controller = central.json(Method::GET, &["controller"], &[])?;
    match gateway {
        Some(gateway) => {
            state.decisions = central.json(Method::GET, &["gateways", gateway, "decisions"], &[])?;
            state.conflicts.retain(|conflict| conflict.gateways.contains(gateway));
        }
        // Only the text for people is shortened. JSON keeps every decision that central sent.
        None if *format == Format::Json => {}
        None => state.decisions.truncate(MAX_DECISIONS_SHOWN),
    }
    if *format == Format::Json {
        return print(serde_json::to_string(&state)?);
    }
    let mut lines = Vec::new();
    if let Some(pool) = &state.pool {
        lines.push(format!("Spent: {}", describe::spending(pool)));
    }
    if state.conflicts.is_empty() {
        lines.push("No demands are in conflict.".into());
    }
    for conflict in &state.conflicts {
        let queries = if conflict.queries.is_empty() {
            String::new()
        } else {
            format!(" for {}", conflict.queries.join(", "))
        };
        let gateways = match &conflict.gateways[..] {
            [first, second, rest @ ..] if rest.len() > 1 => {
                format!("{first}, {second} and {} more", rest.len())
            }
            few => few.join(", "),
        };
        lines.push(format!("Conflict{queries} at {gateways}: {}\n  {}", conflict.cause, conflict.remedy));
    }
    lines.extend(state.decisions.iter().rev().map(|decision| {
        let stream = decision.stream.as_ref().map(|stream| format!(" {stream}")).unwrap_or_default();
        format!("{} {}{stream}: {} ({})", decision.time, decision.gateway, decision.change, decision.reason)
    }));
    print(lines.join("\n").lines().map(escape_controls).collect::<Vec<_>>().join("\n"))
}
