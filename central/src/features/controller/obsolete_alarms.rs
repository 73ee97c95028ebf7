//! Finds the raised alarms that no rule watches any more.
//!
//! A gateway forgets an alarm whose rule is gone, and never clears it. So central has to retire it.

use weir_cdm::alarm::AlarmRule;

use super::input::GatewayInput;
use crate::model::{GatewayState, StoredAlarm};

/// Returns whether the gateway that raised an alarm will never clear it.
pub(super) fn is_obsolete(raised: &StoredAlarm, gateways: &[GatewayInput]) -> bool {
    let Some(gateway) = gateways.iter().find(|gateway| gateway.id == raised.gateway) else { return false };
    if gateway.state == GatewayState::Revoked {
        return true;
    }
    let order = &gateway.controller_state.steer;
    // The rule may be back before the gateway has heard that it was gone.
    if gateway.report.steering != order.version {
        return false;
    }
    let Some(stream) = gateway.streams.iter().find(|stream| stream.name() == raised.stream) else {
        // If the gateway still reports the stream, central merely cannot read its policy.
        return gateway.report.streams.iter().all(|stream| stream.name != raised.stream);
    };
    let alarm = &raised.alarm;
    let is_its_rule = |rule: &AlarmRule| {
        rule.name == alarm.name
            && rule.watches_measure(&alarm.measure)
            && rule.watches_device(&alarm.dimensions)
            && rule.limits().any(|limit| limit.to_string() == alarm.limit.to_string())
    };
    let rules_of_queries =
        order.streams.get(&raised.stream).into_iter().flat_map(|steering| &steering.alarms);
    !stream.policy.parsed.alarms.iter().chain(rules_of_queries).any(is_its_rule)
}
