//! `weir policy`.

use std::path::PathBuf;

use anyhow::Result;
use ureq::http::Method;
use weir_cdm::units::Span;
use weir_central::api::{GatewayStatus, Ordered};

use crate::client::CentralOptions;
use crate::input;
use crate::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have gateways run a policy file from their next cut
    Set {
        /// Its `name` says which stream it is for
        file: PathBuf,
        #[command(flatten)]
        targets: Targets,
    },
    /// Return a stream to the policy in each gateway's config file
    Unset {
        stream: String,
        #[command(flatten)]
        targets: Targets,
    },
    /// Keep the controller from changing a stream's period and tolerances
    Pin(Pinning),
    /// Let the controller change them again
    Unpin(Pinning),
    /// Print the policy that a gateway runs, without the controller's steering
    Show {
        gateway: String,
        stream: String,
        #[command(flatten)]
        central: CentralOptions,
    },
}

#[derive(clap::Args)]
pub struct Pinning {
    stream: String,
    /// Gateways, with commas between, or `all`
    #[arg(long, value_name = "GATEWAY|all", required = true, value_delimiter = ',')]
    to: Vec<String>,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct Targets {
    /// Gateways, with commas between, or `all`
    #[arg(long, value_name = "GATEWAY|all", required = true, value_delimiter = ',')]
    pub to: Vec<String>,
    /// How long to wait for gateways that are online
    #[arg(long, default_value = "2m")]
    pub wait: Span,
    #[command(flatten)]
    pub central: CentralOptions,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Set { file, targets } => {
            let policy = input::policy(&file)?;
            order(&targets, &policy.policy.name, Method::PUT, &policy.text)
        }
        Command::Unset { stream, targets } => order(&targets, &stream, Method::DELETE, ""),
        Command::Pin(pinning) => pin(&pinning, Method::PUT, "pinned"),
        Command::Unpin(pinning) => pin(&pinning, Method::DELETE, "not pinned"),
        Command::Show { gateway, stream, central } => {
            print(central.connect()?.text(Method::GET, &["gateways", &gateway, "policies", &stream], &[])?)
        }
    }
}

fn runs(gateway: &GatewayStatus, name: &str) -> bool {
    gateway.streams.iter().any(|stream| stream.active && stream.name == name)
}

fn pin(Pinning { stream, to, central }: &Pinning, method: Method, state: &str) -> Result<()> {
    let central = central.connect()?;
    central.targets(to, |gateway| runs(gateway, stream))?.iter().try_for_each(|gateway| {
        central.text(method.clone(), &["gateways", gateway, "policies", stream, "pin"], &[])?;
        print(format!("{stream} is {state} at {gateway}"))
    })
}

fn order(targets: &Targets, name: &str, method: Method, text: &str) -> Result<()> {
    let central = targets.central.connect()?;
    let mut orders = Vec::new();
    for gateway in central.targets(&targets.to, |gateway| runs(gateway, name))? {
        let Ordered { version, .. } =
            central.json(method.clone(), &["gateways", &gateway, "policies", name], text.as_bytes())?;
        orders.push((gateway, version));
    }
    let verdicts = central.await_orders(orders, targets.wait.duration(), |gateway, &version| {
        let stream = gateway.streams.iter().find(|stream| stream.name == name)?;
        match &stream.policy_error {
            _ if stream.policy_version >= version => {
                Some(Ok(format!("runs version {} of {name}", stream.policy_version)))
            }
            error => error.clone().map(Err),
        }
    });
    verdicts.map(drop)
}
