//! `weir budget`, `weir controller` and `weir alarms`.

use anyhow::Result;
use ureq::http::Method;
use weir_cdm::units::{Budget, Size};
use weir_central::api::{AlarmEvent, Alarms, BudgetKind, BudgetRequest, BudgetStatus, Controller};

use crate::client::CentralOptions;
use crate::output::{Format, print, tame};

const DECISIONS_SHOWN: usize = 20;

#[derive(clap::Subcommand)]
pub enum BudgetCommand {
    /// Give each of some gateways a budget, or the fleet one pool
    Set {
        /// As in 500kB/day, 20MB/month or "20MB/month from 15"
        budget: Budget,
        #[command(flatten)]
        holders: Holders,
    },
    /// Take a budget away. One in a gateway's config file stays
    Unset(Holders),
}

#[derive(clap::Args)]
pub struct Holders {
    /// Gateways, with commas between, or `all`
    #[arg(long, value_name = "GATEWAY|all", value_delimiter = ',', required_unless_present = "pool")]
    to: Vec<String>,
    /// The pool, which all gateways without a budget of their own share
    #[arg(long, conflicts_with = "to")]
    pool: bool,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn budget(command: BudgetCommand) -> Result<()> {
    let (holders, method, body, outcome) = match command {
        BudgetCommand::Set { budget, holders } => {
            (holders, Method::PUT, serde_json::to_vec(&BudgetRequest { budget })?, budget.rounded())
        }
        BudgetCommand::Unset(holders) => {
            (holders, Method::DELETE, Vec::new(), "no budget from central".into())
        }
    };
    let central = holders.central.connect()?;
    if holders.pool {
        central.text(method, &["budget"], &body)?;
        return print(format!("The pool has {outcome}. `weir controller` shows what comes of it."));
    }
    central.targets(&holders.to, |_| true)?.iter().try_for_each(|gateway| {
        central.text(method.clone(), &["gateways", gateway, "budget"], &body)?;
        print(format!("{gateway} has {outcome}"))
    })
}

pub fn spending(status: &BudgetStatus) -> String {
    let origin = match status.kind {
        BudgetKind::Config => "its config file has",
        BudgetKind::Central => "central gives it",
        BudgetKind::Pool => "the pool has",
    };
    format!(
        "{} of {} until {}; {origin} {}",
        Size(status.spent),
        Size(status.limit),
        status.to,
        status.budget.rounded()
    )
}

#[derive(clap::Args)]
pub struct Listing {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct ControllerOptions {
    /// Show all the decisions that are kept for this gateway
    #[arg(long)]
    gateway: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

pub fn controller(ControllerOptions { gateway, listing }: &ControllerOptions) -> Result<()> {
    let central = listing.central.connect()?;
    let mut state: Controller = central.json(Method::GET, &["controller"], &[])?;
    match gateway {
        Some(gateway) => {
            state.decisions = central.json(Method::GET, &["gateways", gateway, "decisions"], &[])?;
            state.conflicts.retain(|conflict| conflict.gateways.contains(gateway));
        }
        None if listing.format == Format::Json => {}
        None => state.decisions.truncate(DECISIONS_SHOWN),
    }
    if listing.format == Format::Json {
        return print(serde_json::to_string(&state)?);
    }
    let mut lines: Vec<_> = state.pool.iter().map(|pool| format!("Spent: {}", spending(pool))).collect();
    lines.extend(state.conflicts.is_empty().then(|| "No demands are in conflict.".into()));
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
    print(lines.join("\n").lines().map(tame).collect::<Vec<_>>().join("\n"))
}

pub fn alarm_line(event: &AlarmEvent) -> String {
    let AlarmEvent { alarm, time, gateway, stream, measure, value, limit, .. } = event;
    let device: String = event.dimensions.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    let state = if event.raised { "raised" } else { "cleared" };
    let missed = if event.suppressed > 0 {
        format!("; the rate limit held {} back", event.suppressed)
    } else {
        String::new()
    };
    tame(&format!(
        "{time} {alarm} {state} at {gateway} {stream}{device}: {measure} is {value} (limit {limit}){missed}"
    ))
    .to_string()
}

pub fn alarms(listing: &Listing) -> Result<()> {
    let alarms: Alarms = listing.central.connect()?.json(Method::GET, &["alarms"], &[])?;
    if listing.format == Format::Json {
        return print(serde_json::to_string(&alarms)?);
    }
    let lines = |events: &[AlarmEvent]| {
        events.iter().rev().map(|event| format!("\n  {}", alarm_line(event))).collect::<String>()
    };
    let raised = if alarms.raised.is_empty() { "No alarm is raised." } else { "Raised now:" };
    let latest = if alarms.latest.is_empty() { "" } else { "\nLatest:" };
    print(format!("{raised}{}{latest}{}", lines(&alarms.raised), lines(&alarms.latest)))
}
