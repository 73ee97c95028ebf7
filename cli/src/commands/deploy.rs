//! `weir deploy` and `weir rollback`: change, from central, the relay module that gateways run.
//!
//! A *relay module* is the WebAssembly program that decodes and merges a gateway's messages. It is signed here
//! and uploaded to central, which passes an *order* to run it on to each gateway. A module *traps* when it
//! crashes on a message.
//!
//! With `--canary`, a few gateways get the module first. If any of them fails with it, they are rolled back
//! and the rest never get it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ureq::http::Method;
use weir_cdm::control::link::Condition;
use weir_cdm::units::{Size, Span};
use weir_central::api::{DeployRequest, GatewayStatus, Ordered, Uploaded};

use crate::client::central::CentralClient;
use crate::client::orders::{Order, OrderOptions, OrderState, await_orders};
use crate::input;
use crate::signing::{DEFAULT_KEY_FILE, SigningKey};

#[derive(clap::Args)]
pub struct Options {
    /// The .wasm file, as `cargo build` or `weir module pack` made it
    module: PathBuf,
    /// Sign the module with this private key from `weir keygen`
    #[arg(long, value_name = "FILE", env = "WEIR_DEPLOY_KEY_FILE", default_value = DEFAULT_KEY_FILE)]
    key: PathBuf,
    /// Deploy to this many gateways first, and go on to the rest only if the module runs there without a fault
    #[arg(long, value_name = "N")]
    canary: Option<std::num::NonZeroUsize>,
    /// Watch the first gateways for this long before going on
    #[arg(long, default_value = "1m", requires = "canary")]
    soak: Span,
    #[command(flatten)]
    order: OrderOptions,
}

#[derive(clap::Args)]
pub struct RollbackOptions {
    #[command(flatten)]
    order: OrderOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let bytes = input::module(&options.module)?;
    let key = SigningKey::read(&options.key)?;
    ensure!(bytes.starts_with(b"\0asm"), "{} is not WebAssembly", options.module.display());
    let central = options.order.central.connect()?;
    let gateways = central.resolve_gateways(&options.order.targets.to, |_| true)?;
    let Uploaded { module, transfer_bytes } = central.json(Method::POST, &["modules"], &bytes)?;
    eprintln!("Module {} costs {} for each gateway that lacks it.", &module[..12], Size(transfer_bytes));
    let request = serde_json::to_vec(&DeployRequest { module, signature: key.sign(&bytes) })?;
    let timeout = options.order.wait.duration();

    let canary_count = options.canary.map_or(0, usize::from).min(gateways.len());
    let (canaries, others) = gateways.split_at(canary_count);
    if !canaries.is_empty() {
        let orders = send_orders(&central, canaries, "deploy", &request)?;
        if let Err(error) = watch_canaries(&central, &orders, timeout, options.soak) {
            let rollbacks = send_orders(&central, canaries, "rollback", &[])?;
            await_orders(&central, rollbacks, timeout, deployment_state)
                .with_context(|| error.to_string())?;
            bail!("{error}\nThe canaries are rolled back, and no other gateway was sent the module.");
        }
    }
    let orders = send_orders(&central, others, "deploy", &request)?;
    await_orders(&central, orders, timeout, deployment_state)?;
    Ok(())
}

pub fn roll_back(RollbackOptions { order }: &RollbackOptions) -> Result<()> {
    let central = order.central.connect()?;
    let gateways = central.resolve_gateways(&order.targets.to, |_| true)?;
    let orders = send_orders(&central, &gateways, "rollback", &[])?;
    await_orders(&central, orders, order.wait.duration(), deployment_state)?;
    Ok(())
}

/// Posts `body` to each gateway's route for `action`, which is `deploy` or `rollback`.
fn send_orders(
    central: &CentralClient,
    gateways: &[String],
    action: &str,
    body: &[u8],
) -> Result<Vec<Order>> {
    let mut orders = Vec::new();
    for gateway in gateways {
        let Ordered { version, .. } = central.json(Method::POST, &["gateways", gateway, action], body)?;
        orders.push(Order { gateway: gateway.clone(), version });
    }
    Ok(orders)
}

/// Fails unless every canary runs the module without a fault, both at first and after `soak`.
fn watch_canaries(central: &CentralClient, orders: &[Order], timeout: Duration, soak: Span) -> Result<()> {
    let check = || -> Result<()> {
        let late = await_orders(central, orders.to_vec(), timeout, canary_state)?;
        ensure!(late.is_empty(), "{} did not take the module up in time", late.join(", "));
        Ok(())
    };
    check()?;
    eprintln!("Watching the canaries for {soak}.");
    std::thread::sleep(soak.duration());
    check()
}

/// A gateway keeps a module that traps on a message now and then, but for a canary any trap is a failure.
fn canary_state(gateway: &GatewayStatus, version: u64) -> OrderState {
    let trap = gateway.conditions.iter().find(|condition| condition.kind == Condition::MODULE_TRAPPED);
    match (deployment_state(gateway, version), trap) {
        (OrderState::Done(_), Some(trap)) => OrderState::Refused(trap.message.clone()),
        (state, _) => state,
    }
}

fn deployment_state(gateway: &GatewayStatus, version: u64) -> OrderState {
    if gateway.deployment < version {
        return OrderState::Pending;
    }
    if gateway.deployment > version {
        return OrderState::Refused("a later deployment has taken this one's place".into());
    }
    if let Some(error) = &gateway.module_error {
        return OrderState::Refused(format!("the module was {error}"));
    }
    let active_stream = gateway.streams.iter().find(|stream| stream.active);
    match active_stream.and_then(|stream| stream.module.as_ref()) {
        Some(digest) => OrderState::Done(format!("runs module {}", digest.get(..12).unwrap_or(digest))),
        None => OrderState::Done("runs the built-in module".into()),
    }
}
