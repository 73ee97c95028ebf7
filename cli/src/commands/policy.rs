//! `weir policy`: changes, from central, the policy by which gateways merge a stream's readings.
//!
//! A *stream* is the messages of one topic filter, and its *policy* sets how often they are sent and how much
//! error merging may add. Central's controller may adjust both to suit byte limits and queries, unless the
//! stream is *pinned*.

use std::path::PathBuf;

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::{GatewayStatus, Ordered};

use crate::client::central::CentralOptions;
use crate::client::orders::{Order, OrderOptions, OrderState, await_orders};
use crate::input;
use crate::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a policy file to gateways, in place of the policy in their config files
    Set {
        /// The policy file. Its `name` key says which stream it is for
        file: PathBuf,
        #[command(flatten)]
        targets: OrderOptions,
    },
    /// Return a stream to the policy in each gateway's config file
    Unset {
        /// The name of the stream
        stream: String,
        #[command(flatten)]
        targets: OrderOptions,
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
    /// Apply the change to these gateways, separated by commas, or to `all`
    #[arg(long, value_name = "GATEWAY|all", required = true, value_delimiter = ',')]
    to: Vec<String>,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Set { file, targets } => {
            let policy = input::policy(&file)?;
            change_policy(&targets, &policy.policy.name, Method::PUT, &policy.text)
        }
        Command::Unset { stream, targets } => change_policy(&targets, &stream, Method::DELETE, ""),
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

fn change_pin(PinOptions { stream, to, central }: &PinOptions, method: Method, state: &str) -> Result<()> {
    let central = central.connect()?;
    central.resolve_gateways(to, |gateway| runs_stream(gateway, stream))?.iter().try_for_each(|gateway| {
        central.text(method.clone(), &["gateways", gateway, "policies", stream, "pin"], &[])?;
        print(format!("{stream} is {state} at {gateway}"))
    })
}

/// Sets or deletes central's policy for the stream `name`, and waits for the gateways to take that up.
fn change_policy(targets: &OrderOptions, name: &str, method: Method, text: &str) -> Result<()> {
    let central = targets.central.connect()?;
    let mut orders = Vec::new();
    for gateway in central.resolve_gateways(&targets.to, |gateway| runs_stream(gateway, name))? {
        let Ordered { version, .. } =
            central.json(method.clone(), &["gateways", &gateway, "policies", name], text.as_bytes())?;
        orders.push(Order { gateway, version });
    }
    await_orders(&central, orders, targets.wait.duration(), |gateway, version| {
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
