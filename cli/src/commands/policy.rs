//! `weir policy`: changes, from central, the policy by which gateways merge a stream's readings.
//!
//! A *stream* is the messages of one topic filter, and its *policy* sets how often they are sent and how much
//! error merging may add. Central's controller may adjust both to suit byte limits and queries, unless the
//! stream is *pinned*.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ureq::http::Method;
use weir_cdm::policy::Policy;
use weir_central::api::{AssignmentKind, GatewayStatus, Ordered};
use weir_central::model::selects;
use weir_gateway::stream::PolicyText;

use crate::client::central::{CentralClient, CentralOptions};
use crate::client::orders::{Order, OrderOptions, OrderState, Targets, await_orders};
use crate::input;
use crate::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a policy file to gateways, in place of the policy in their config files
    Set {
        /// The policy file. Its `name` key says which stream it is for
        file: PathBuf,
        #[command(flatten)]
        order: OrderOptions,
    },
    /// Return a stream to the policy in each gateway's config file
    Unset {
        /// The name of the stream
        stream: String,
        #[command(flatten)]
        order: OrderOptions,
    },
    /// Stop central's controller from adjusting a stream's period and tolerances
    Pin(PinOptions),
    /// Let central's controller adjust a pinned stream again
    Unpin(PinOptions),
    /// Print a stream's policy at one gateway, without the controller's adjustments
    Show {
        /// The id of the gateway
        gateway: String,
        /// The name of the stream
        stream: String,
        #[command(flatten)]
        central: CentralOptions,
    },
}

#[derive(clap::Args)]
pub struct PinOptions {
    /// The name of the stream
    stream: String,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Set { file, order } => {
            let policy = input::policy(&file)?;
            change_policy(&order, &policy.policy.name, Some(&policy))
        }
        Command::Unset { stream, order } => change_policy(&order, &stream, None),
        Command::Pin(options) => change_pin(&options, Method::PUT, "pinned"),
        Command::Unpin(options) => change_pin(&options, Method::DELETE, "not pinned"),
        Command::Show { gateway, stream, central } => {
            print(central.connect()?.text(Method::GET, &["gateways", &gateway, "policies", &stream], &[])?)
        }
    }
}

fn runs_stream(gateway: &GatewayStatus, name: &str) -> bool {
    gateway.streams.iter().any(|stream| stream.active && stream.name == name)
}

fn change_pin(
    PinOptions { stream, targets, central }: &PinOptions,
    method: Method,
    state: &str,
) -> Result<()> {
    let central = central.connect()?;
    central.resolve_gateways(&targets.to, |gateway| runs_stream(gateway, stream))?.iter().try_for_each(
        |gateway| {
            central.text(method.clone(), &["gateways", gateway, "policies", stream, "pin"], &[])?;
            print(format!("{stream} is {state} at {gateway}"))
        },
    )
}

/// Sets or deletes central's policy for the stream `name`, and waits for the gateways to take that up.
fn change_policy(order: &OrderOptions, name: &str, policy: Option<&PolicyText>) -> Result<()> {
    let (central, targets) = (order.central.connect()?, &order.targets.to);
    let (method, text) = (
        if policy.is_some() { Method::PUT } else { Method::DELETE },
        policy.map(|policy| policy.text.as_str()),
    );
    let gateways = central.select_gateways(targets, |gateway| runs_stream(gateway, name))?;
    if let Some(policy) = policy {
        gateways.iter().for_each(|gateway| warn_of_dropped_alarms(&central, gateway, &policy.policy));
    }
    let labels = central.assign_to_labels(targets, AssignmentKind::Policy, name, text)?;
    if gateways.is_empty() {
        ensure!(
            !labels.is_empty(),
            "central knows no gateway that this applies to; `weir gateway list` shows them"
        );
        return print("No gateway with this stream matches now. The change holds for those that do later.");
    }
    let fleet = central.fleet()?.gateways;
    let mut orders = Vec::new();
    for gateway in gateways {
        let is_labelled = |known: &&GatewayStatus| {
            known.id == gateway && labels.iter().any(|label| selects(label, &known.id, &known.labels))
        };
        let assigned = fleet
            .iter()
            .filter(is_labelled)
            .flat_map(|known| &known.streams)
            .find(|stream| stream.name == name);
        let version = match assigned.filter(|_| policy.is_some()) {
            // The assignment has ordered the policy.
            Some(stream) => stream.wanted_policy_version,
            None => {
                let path = ["gateways", &gateway, "policies", name];
                central.json::<Ordered>(method.clone(), &path, text.unwrap_or_default().as_bytes())?.version
            }
        };
        orders.push(Order { gateway, version });
    }
    await_orders(&central, orders, order.wait.duration(), |gateway, version| {
        let Some(stream) = gateway.streams.iter().find(|stream| stream.name == name) else {
            return OrderState::Pending;
        };
        if stream.policy_version >= version {
            return OrderState::Done(format!("runs version {} of {name}", stream.policy_version));
        }
        stream.policy_error.clone().map_or(OrderState::Pending, OrderState::Refused)
    })?;
    Ok(())
}

/// A policy replaces the whole of the old one, so an `[[alarm]]` that it lacks is no longer watched.
fn warn_of_dropped_alarms(central: &CentralClient, gateway: &str, new: &Policy) {
    let running = central.text(Method::GET, &["gateways", gateway, "policies", &new.name], &[]);
    let Some(old) = running.ok().and_then(|text| Policy::from_toml(&text).ok()) else { return };
    for alarm in old.alarm_definitions() {
        if new.alarm_definitions().iter().all(|kept| kept.name != alarm.name) {
            eprintln!(
                "warning: {gateway} has the alarm {} in its policy, and the new one has not",
                alarm.name
            );
        }
    }
}
