//! The hub's part in steering: budgets and pins come in, and the controller's orders go out.

use anyhow::Result;
use weir_cdm::control::Control;
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;
use weir_cdm::units::{Budget, Size};
use weir_mqtt::Publication;

use super::{Hub, Term, seat};
use crate::api::GatewayState;
use crate::controller::round;
use crate::{Refusal, refuse};

/// How long gateways are asked to wait for each quarter of the inbox that is full.
const PAUSE_MILLISECONDS: u32 = 10_000;

impl Hub {
    /// One round of the controller.
    pub fn steer(&mut self, term: Term, now: Time) -> Result<()> {
        for gateway in self.lead(term, |tables| round::run(tables, now))? {
            let online = self.store.gateway(&gateway)?.filter(|known| known.state == GatewayState::Online);
            if let Some(report) = online.and_then(|known| known.report) {
                self.transact(|tables, state| {
                    tables.lock_gateway(&gateway)?;
                    state.reconcile(tables, &gateway, &report, now)
                })?;
            }
        }
        Ok(())
    }

    /// Without a gateway, it is the pool of all that have no budget here.
    pub fn set_budget(&mut self, gateway: Option<&str>, budget: Option<Budget>, now: Time) -> Result<()> {
        self.store.write(|tables| {
            gateway.map(|gateway| tables.known_gateway(gateway)).transpose()?;
            budget.map(Budget::check_for_a_gateway).transpose().map_err(Refusal)?;
            if let (None, Some(pool)) = (gateway, budget) {
                let own = tables.gateway_budgets()?;
                let mut members = tables.gateways()?;
                members.retain(|member| {
                    !own.contains_key(&member.id)
                        && !matches!(member.state, GatewayState::Revoked | GatewayState::Imported)
                });
                let least = Budget::SMALLEST_FOR_A_GATEWAY * members.len().next_power_of_two() as u64;
                if pool.bytes < least {
                    refuse!(
                        "{pool} would hardly pay for connecting {} gateways; give {} at least",
                        members.len(),
                        Size(least)
                    );
                }
            }
            tables.set_budget(gateway, budget, now)
        })
    }

    pub fn set_pinned(&mut self, gateway: &str, stream: &str, pinned: bool) -> Result<()> {
        self.store.write(|tables| {
            tables.lock_gateway(&tables.known_gateway(gateway)?.id)?;
            match tables.sources_of_gateway(gateway)?.iter().find(|source| source.stream == stream) {
                Some(source) => tables.set_pinned(source.id, pinned),
                None => refuse!("gateway {gateway} has reported no stream {stream:?}"),
            }
        })
    }

    /// Asks the senders of these frames to slow down, if this part of the inbox is too much.
    pub fn handle_pressure(&mut self, messages: &[Publication], fill: f64, now: Time) {
        let quarters = (4.0 * fill) as u32;
        for (gateway, _) in
            messages.iter().map(seat::sender).filter(|(_, is_frame)| *is_frame && quarters > 0)
        {
            if check_name("", gateway).is_ok() {
                self.state.request(gateway, Control::Pause(quarters * PAUSE_MILLISECONDS), now);
            }
        }
    }
}
