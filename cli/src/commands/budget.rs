//! `weir budget`: limits the bytes that a gateway may send, or that all gateways may send together.
//!
//! Such a limit, for a day or a month, is a *budget*, and one that gateways share is the *pool*. This command
//! only records it at central, whose controller then adjusts how often and how precisely the gateways send.

use anyhow::Result;
use ureq::http::Method;
use weir_cdm::units::Budget;
use weir_central::api::{AssignmentKind, BudgetRequest};

use crate::client::central::CentralOptions;
use crate::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give each of some gateways a budget, or give all gateways one budget to share
    Set {
        /// The budget, such as 500kB/day or 20MB/month. "20MB/month from 15" renews on the 15th
        budget: Budget,
        #[command(flatten)]
        scope: BudgetScope,
    },
    /// Remove a budget that `weir budget set` gave. A budget in a gateway's config file still applies
    Unset(BudgetScope),
}

#[derive(clap::Args)]
pub struct BudgetScope {
    /// Change the budget of each of these gateways: ids or labels as KEY=VALUE, separated by commas, or `all`
    #[arg(long, value_name = "TARGET", value_delimiter = ',', required_unless_present = "pool")]
    to: Vec<String>,
    /// Change the pool, which is shared by all gateways that have no budget of their own
    #[arg(long, conflicts_with = "to")]
    pool: bool,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Set { budget, scope } => change(&scope, Some(budget)),
        Command::Unset(scope) => change(&scope, None),
    }
}

/// Sets or removes the budget of the pool, or of each gateway.
fn change(scope: &BudgetScope, budget: Option<Budget>) -> Result<()> {
    let central = scope.central.connect()?;
    let (method, body, outcome) = match budget {
        Some(budget) => (Method::PUT, serde_json::to_vec(&BudgetRequest { budget })?, budget.rounded()),
        None => (Method::DELETE, Vec::new(), "no budget from central".into()),
    };
    if scope.pool {
        central.text(method, &["budget"], &body)?;
        return print(format!("The pool has {outcome}. `weir controller` shows what comes of it."));
    }
    let text = budget.map(|budget| budget.to_string());
    let labels = central.assign_to_labels(&scope.to, AssignmentKind::Budget, "", text.as_deref())?;
    let gateways = match labels.is_empty() {
        true => central.resolve_gateways(&scope.to, |_| true)?,
        false => central.select_gateways(&scope.to, |_| true)?,
    };
    for gateway in gateways {
        central.text(method.clone(), &["gateways", &gateway, "budget"], &body)?;
        print(format!("{gateway} has {outcome}"))?;
    }
    labels.iter().try_for_each(|label| print(format!("A gateway that gets the label {label} has {outcome}")))
}
