//! `weir stream`: adds streams to gateways from central, within what their config files allow, and removes them again.

use std::path::PathBuf;

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::{AssignmentKind, AssignmentRequest, AssignmentStatus};

use crate::client::central::CentralOptions;
use crate::client::orders::{Order, OrderOptions, OrderState, await_orders};
use crate::input;
use crate::output::{escape_controls, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a stream to gateways, or change one that was added in this way
    ///
    /// Its topics must lie under remote.streams in each gateway's config file. A stream that is
    /// given to a label, or to all, also reaches the gateways that join later.
    #[command(verbatim_doc_comment)]
    Add {
        /// The stream's policy file
        file: PathBuf,
        #[command(flatten)]
        order: OrderOptions,
    },
    /// Remove a stream that `weir stream add` has added. Its readings stay
    Remove {
        /// The name of the stream
        stream: String,
        #[command(flatten)]
        order: OrderOptions,
    },
    /// List the streams that central adds, and the policies and budgets that are given to labels
    List(CentralOptions),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add { file, order } => {
            let policy = input::policy(&file)?;
            change(&order, &policy.policy.name, Some(policy.text.clone()))
        }
        Command::Remove { stream, order } => change(&order, &stream, None),
        Command::List(central) => {
            let assignments: Vec<AssignmentStatus> =
                central.connect()?.json(Method::GET, &["assignments"], &[])?;
            assignments.iter().try_for_each(|AssignmentStatus { kind, name, target, content }| {
                let subject = if *kind == AssignmentKind::Budget { content } else { name };
                print(escape_controls(&format!("{} {subject} to {target}", kind.as_str())))
            })
        }
    }
}

/// Gives the stream `name` to the targets, or takes it back, and waits for the gateways to follow.
fn change(order: &OrderOptions, name: &str, policy: Option<String>) -> Result<()> {
    let central = order.central.connect()?;
    let is_added = policy.is_some();
    let request = AssignmentRequest {
        kind: AssignmentKind::Stream,
        name: name.into(),
        to: order.targets.to.clone(),
        content: policy,
    };
    let ids: Vec<String> = central.post(&["assignments"], &request)?;
    if ids.is_empty() {
        return print("No gateway matches now. The change holds for those that do later.");
    }
    let gateways = central.fleet()?.gateways.into_iter().filter(|gateway| ids.contains(&gateway.id));
    let orders = gateways
        .map(|gateway| Order { version: gateway.wanted_setup_version, gateway: gateway.id })
        .collect();
    let remaining: Vec<AssignmentStatus> = central.json(Method::GET, &["assignments"], &[])?;
    await_orders(&central, orders, order.wait.duration(), |gateway, version| {
        let refusal =
            gateway.refusals.iter().find(|refusal| refusal.stream == name && refusal.alarm.is_none());
        let mut others =
            remaining.iter().filter(|other| other.kind == AssignmentKind::Stream && other.name == name);
        let other =
            others.find(|other| weir_central::model::selects(&other.target, &gateway.id, &gateway.labels));
        match (refusal, other) {
            _ if gateway.software.is_some() && gateway.health.is_none() => {
                OrderState::Refused("it runs the first release, and needs an upgrade".into())
            }
            _ if gateway.setup_version < version => OrderState::Pending,
            (Some(refusal), _) if is_added => OrderState::Refused(format!(
                "{}; any earlier policy of the stream keeps running",
                refusal.cause
            )),
            _ if is_added => OrderState::Done(format!("runs {name}")),
            (_, Some(other)) => {
                OrderState::Done(format!("keeps {name}, which is also added to {}", other.target))
            }
            (_, None) => OrderState::Done(format!("no longer has {name} from central")),
        }
    })?;
    Ok(())
}
