//! Finds the raised alarms that no rule watches any more.
//!
//! Gateways check readings against alarm rules, which come from a stream's own settings (its *policy*), from central's
//! *setup*, or from the controller's order on behalf of continuous queries (its *steering*). A gateway forgets an alarm whose rule is
//! gone, and never clears it. So central has to retire it.

use weir_cdm::alarm::Definition;
use weir_cdm::control::site::Setup;

use super::input::GatewayInput;
use crate::model::{GatewayState, StoredAlarm};

/// Returns whether the gateway that raised an alarm will never clear it. `setup` is `None` until the gateway has
/// confirmed the latest one.
pub(super) fn is_obsolete(raised: &StoredAlarm, gateways: &[GatewayInput], setup: Option<&Setup>) -> bool {
    let Some(gateway) = gateways.iter().find(|gateway| gateway.id == raised.gateway) else { return false };
    if gateway.state == GatewayState::Revoked {
        return true;
    }
    let order = &gateway.controller_state.steer;
    // The rule may be back before the gateway has heard that it was gone.
    let Some(setup) = setup.filter(|_| gateway.report.steering == order.version) else { return false };
    let Some(stream) = gateway.streams.iter().find(|stream| stream.name() == raised.stream) else {
        // If the gateway still reports the stream, central merely cannot read its policy.
        return gateway.report.streams.iter().all(|stream| stream.name != raised.stream);
    };
    let of_queries =
        order.streams.get(&raised.stream).into_iter().flat_map(|steering| steering.alarms.clone());
    let of_setup =
        setup.alarms.iter().filter(|(name, _)| *name == raised.stream).map(|(_, definition)| definition);
    let of_policy = stream.policy.parsed.alarm_definitions();
    let is_its_rule = |definition: &Definition| definition.covers(&raised.alarm);
    !of_policy.iter().chain(of_setup).any(is_its_rule)
        && !of_queries.map(Definition::from).any(|rule| is_its_rule(&rule))
}
