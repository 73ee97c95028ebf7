//! Orders to gateways, such as a new policy or relay module, and the wait for their outcome.
//!
//! Central stores an order and passes it on when the gateway is online. The outcome shows in the gateway's
//! status, so a command that wants to report it polls that status.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir_cdm::units::Span;
use weir_central::api::{GatewayState, GatewayStatus};

use super::central::{CentralClient, CentralOptions};
use crate::output::{self, escape_controls, print};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Targets {
    /// The gateways: ids or labels as KEY=VALUE, separated by commas, or `all`
    #[arg(long, value_name = "TARGET", required = true, value_delimiter = ',')]
    pub to: Vec<String>,
}

#[derive(clap::Args)]
pub struct OrderOptions {
    #[command(flatten)]
    pub targets: Targets,
    /// Wait this long for online gateways to confirm. The others get the change when they connect
    #[arg(long, default_value = "2m")]
    pub wait: Span,
    #[command(flatten)]
    pub central: CentralOptions,
}

/// An order that central has accepted.
#[derive(Clone)]
pub struct Order {
    pub gateway: String,
    /// The number that central gave to the policy or the deployment.
    pub version: u64,
}

/// What a gateway's status says about an order.
pub enum OrderState {
    Pending,
    /// The text completes a sentence that begins with the gateway's id, as in "runs version 3".
    Done(String),
    /// The text is the reason.
    Refused(String),
}

/// Waits for the outcome of each order and prints it. `state_of` is given a status and the order's version.
///
/// Returns the gateways that are offline, or that have not answered within `timeout`. If any gateway
/// refuses, it returns an error once the others have been waited for.
pub fn await_orders(
    central: &CentralClient,
    mut orders: Vec<Order>,
    timeout: Duration,
    state_of: impl Fn(&GatewayStatus, u64) -> OrderState,
) -> Result<Vec<String>> {
    let began = Instant::now();
    let mut refusals = Vec::new();
    let mut unanswered = Vec::new();
    let bar = output::progress("Waiting for gateways", orders.len() as u64);
    while !orders.is_empty() {
        let gateways = central.fleet()?.gateways;
        // A gateway may be removed meanwhile.
        orders.retain(|order| gateways.iter().any(|gateway| gateway.id == order.gateway));
        for gateway in gateways {
            let Some(index) = orders.iter().position(|order| order.gateway == gateway.id) else { continue };
            let id = &gateway.id;
            match state_of(&gateway, orders[index].version) {
                OrderState::Done(outcome) => bar.suspend(|| print(format!("{id} {outcome}")))?,
                OrderState::Refused(cause) => refusals.push(format!("{id}: {}", escape_controls(&cause))),
                OrderState::Pending if gateway.state == GatewayState::Online && began.elapsed() < timeout => {
                    continue;
                }
                OrderState::Pending => {
                    unanswered.push(id.clone());
                    let line = format!(
                        "{id} has not taken the order up yet; it stays in force, and `weir status` shows how it stands"
                    );
                    bar.suspend(|| print(line))?;
                }
            }
            orders.swap_remove(index);
            bar.inc(1);
        }
        if !orders.is_empty() {
            pause_before_poll(began);
        }
    }
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(unanswered)
}

/// Sleeps between two looks at central, for longer the longer the wait that `began` has lasted.
pub fn pause_before_poll(began: Instant) {
    std::thread::sleep((began.elapsed() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
}
