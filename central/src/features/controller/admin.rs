//! The controller as an admin meets it: setting budgets, pinning streams, and reading its status.

use anyhow::Result;
use weir_cdm::time::Time;
use weir_cdm::units::{Budget, Size};

use crate::api::{BudgetKind, BudgetStatus, Controller};
use crate::database::{Reader, Transaction};
use crate::model::{BadRequest, GatewayState, bad_request};
use crate::repository::{controller, gateways, sources};

/// Sets or removes a gateway's budget. With no gateway, it is the budget of the pool: the gateways
/// that have no budget of their own at central.
pub fn set_budget(
    tx: &Transaction<'_>,
    gateway: Option<&str>,
    budget: Option<Budget>,
    now: Time,
) -> Result<()> {
    if let Some(gateway) = gateway {
        gateways::require(tx, gateway)?;
    }
    if let Some(budget) = budget {
        budget.check_for_a_gateway().map_err(BadRequest)?;
        if gateway.is_none() {
            check_pool_size(tx, budget)?;
        }
    }
    controller::set_budget(tx, gateway, budget, now)
}

/// Fails unless each member's share of the pool would be a budget that a gateway can work with.
fn check_pool_size(db: &Reader, pool: Budget) -> Result<()> {
    let own_budgets = controller::gateway_budgets(db)?;
    let mut members = gateways::all(db)?;
    members.retain(|member| {
        !own_budgets.contains_key(&member.id)
            && !matches!(member.state, GatewayState::Revoked | GatewayState::Imported)
    });
    let min_bytes = Budget::MIN_GATEWAY_BYTES * members.len().next_power_of_two() as u64;
    if pool.bytes < min_bytes {
        bad_request!(
            "{pool} would hardly pay for connecting {} gateways; give {} at least",
            members.len(),
            Size(min_bytes)
        );
    }
    Ok(())
}

/// Pins or unpins a stream. The controller leaves a pinned stream's period and tolerances as its policy has them.
pub fn set_pinned(tx: &Transaction<'_>, gateway: &str, stream: &str, pinned: bool) -> Result<()> {
    tx.lock_gateway(&gateways::require(tx, gateway)?.id)?;
    match sources::of_gateway(tx, gateway)?.iter().find(|source| source.stream == stream) {
        Some(source) => sources::set_pinned(tx, source.id, pinned),
        None => bad_request!("gateway {gateway} has reported no stream {stream:?}"),
    }
}

/// Returns the pool's spending, the demands that cannot be met, and the latest decisions.
pub fn status(db: &Reader, now: Time) -> Result<Controller> {
    let states = controller::states(db)?;
    let pool = controller::pool(db)?.map(|pool| {
        let window_start = pool.budget.window(now).start;
        BudgetStatus {
            limit: pool.limit(now),
            spent: states
                .values()
                .map(|state| state.spent_of_pool(window_start))
                .fold(0, u64::saturating_add),
            ..BudgetStatus::new(BudgetKind::Pool, pool.budget, None, now)
        }
    });
    Ok(Controller {
        pool,
        conflicts: controller::conflicts(db)?.into_iter().map(Into::into).collect(),
        decisions: controller::decisions(db, None)?.into_iter().map(Into::into).collect(),
    })
}
