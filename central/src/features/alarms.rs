//! Alarms at central: publishing those that gateways have sent, and retiring those that nothing watches any more.

use anyhow::Result;
use weir_cdm::alarm::AlarmRule;
use weir_mqtt::Publication;

use crate::api::GatewayState;
use crate::controller::Site;
use crate::store::Tables;

/// Gives what is to be sent for the alarms that have come in. A query's own also go where its results would.
pub fn publish(tables: &Tables) -> Result<Vec<Publication>> {
    let (queries, mut messages) = (tables.standing()?, Vec::new());
    for alarm in tables.take_unpublished_alarms()? {
        let text = serde_json::to_string(&alarm)?;
        messages.push(Publication::new(format!("results/{}", alarm.alarm), text.clone()));
        if let Some(query) = queries.iter().find(|query| query.definition.alarm && query.name == alarm.alarm)
        {
            // No window ends before 1970, so these places are free.
            let (id, _) = tables.add_result(&query.name, -alarm.id, (0, &[], true), |_| Ok(text.clone()))?;
            messages.extend(crate::continuous::act(tables, &query.definition, id, &text)?);
        }
    }
    Ok(messages)
}

/// A gateway forgets an alarm whose rule is gone, and never clears it.
pub fn retire(tables: &Tables, sites: &[Site]) -> Result<()> {
    for alarm in tables.alarms(true)? {
        let Some(site) = sites.iter().find(|site| site.id == alarm.gateway) else { continue };
        let dimensions: Vec<_> = alarm.dimensions.clone().into_iter().collect();
        let is_its_rule = |rule: &AlarmRule| {
            rule.name == alarm.alarm
                && rule.watches_measure(&alarm.measure)
                && rule.watches_device(&dimensions)
                && rule.limits().any(|limit| limit.to_string() == alarm.limit)
        };
        let source = site.sources.iter().find(|source| source.policy.0.name == alarm.stream);
        let pushed_down =
            site.record.steer.streams.get(&alarm.stream).map_or(&[][..], |steering| &steering.alarms);
        let is_gone = match source {
            _ if site.state == GatewayState::Revoked => true,
            // The rule may be back before the gateway has heard that it was gone.
            _ if site.report.steering != site.record.steer.version => false,
            Some(source) => !source.policy.0.alarms.iter().chain(pushed_down).any(is_its_rule),
            None => site.report.streams.iter().all(|stream| stream.name != alarm.stream),
        };
        if is_gone {
            tables.retire_alarm(alarm.id)?;
        }
    }
    Ok(())
}
