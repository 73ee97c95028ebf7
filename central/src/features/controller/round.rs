//! A round's way into and out of the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use weir_cdm::policy::Policy;
use weir_cdm::time::{Time, common_divisor};
use weir_query::Options;

use super::{Demand, Record, Site, Situation, Source, decide};
use crate::alarms;
use crate::api::{ContinuousQuery, GatewayState, Window};
use crate::continuous::TEMPORARY;
use crate::store::{Standing, Tables};

impl ContinuousQuery {
    pub fn steers(&self) -> bool {
        self.delay.is_some() || self.precision.is_some() || self.alarm
    }
}

/// Decides, and stores the result. Gives the gateways that have new orders.
pub fn run(tables: &Tables, now: Time) -> Result<Vec<String>> {
    tables.clear_nudges()?;
    let mut situation =
        Situation { now, pool: tables.pool()?, demands: demands(tables, now)?, sites: sites(tables)? };
    let before: Vec<Record> = situation.sites.iter().map(|site| site.record.clone()).collect();
    let (verdict, mut steered) = (decide(&mut situation), Vec::new());
    for (site, before) in situation.sites.iter().zip(before).filter(|(site, before)| site.record != *before) {
        tables.set_record(&site.id, &site.record)?;
        steered.extend((site.record.steer != before.steer).then(|| site.id.clone()));
    }
    for decision in &verdict.decisions {
        let stream = decision.stream.as_ref().map(|stream| format!(" {stream}")).unwrap_or_default();
        tracing::info!("{}{stream}: {} ({})", decision.gateway, decision.change, decision.reason);
        tables.add_decision(decision)?;
    }
    if tables.conflicts()? != verdict.conflicts {
        tables.set_conflicts(&verdict.conflicts)?;
    }
    alarms::retire(tables, &situation.sites)?;
    Ok(steered)
}

/// A query that one client follows is a reader's, and spends no bytes.
fn demands(tables: &Tables, now: Time) -> Result<Vec<Demand>> {
    let mut queries = tables.standing()?;
    queries.retain(|query| query.definition.steers() && !query.name.starts_with(TEMPORARY));
    if queries.is_empty() {
        return Ok(Vec::new());
    }
    let (source, mut demands) = (tables.as_source(now)?, Vec::new());
    for Standing { name, definition, sharpening, .. } in queries {
        let step = definition.step();
        let length = if let Window::Fixed(length) = definition.window { length.nanos() } else { step };
        // One that cannot be read any more says so when its window is answered.
        for needs in weir_query::needs(&definition.sql, &source, &Options::new(now)).unwrap_or_default() {
            let is_precise = definition.precision.is_some();
            demands.push(Demand {
                query: name.clone(),
                alarms: if definition.alarm {
                    needs.alarm_rules(&name).unwrap_or_default()
                } else {
                    Vec::new()
                },
                gateways: needs.only.get("gateway").cloned(),
                delay: definition.delay.map(|delay| delay.nanos()),
                step,
                precision: definition.precision,
                alignment: needs.bucket.into_iter().fold(common_divisor(step, length), common_divisor),
                sharpening: sharpening.halvings,
                thresholds: if is_precise { needs.thresholds } else { Vec::new() },
                stream: needs.stream,
                measures: needs.measures,
            });
        }
    }
    Ok(demands)
}

fn sites(tables: &Tables) -> Result<Vec<Site>> {
    let (mut records, budgets) = (tables.records()?, tables.gateway_budgets()?);
    let measures: HashMap<_, Arc<[String]>> = (tables.streams()?.into_iter())
        .map(|table| (table.name, table.measures.into_iter().map(|measure| measure.name).collect()))
        .collect();
    let (mut sources, mut policies) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
    for row in tables.sources()? {
        let Some(text) = row.running_policy else { continue };
        // A newer gateway may know keys that this central does not. It is left to keep its budget alone.
        let parse = |text: &String| Some(Arc::new((Policy::from_toml(text).ok()?, text.clone())));
        let policy = policies.entry(text).or_insert_with_key(parse).clone();
        sources.entry(row.gateway).or_default().extend(
            policy.filter(|policy| policy.0.name == row.stream).map(|policy| {
                let measures = measures.get(&row.stream).cloned().unwrap_or_default();
                Source { policy, measures, pinned: row.pinned, usage: row.usage }
            }),
        );
    }
    let sites = tables.gateways()?.into_iter().filter_map(|gateway| {
        let report = gateway.report.filter(|_| gateway.state != GatewayState::Imported)?;
        let mut sources = sources.remove(&gateway.id).unwrap_or_default();
        sources.retain(|source| report.streams.iter().any(|stream| stream.name == source.policy.0.name));
        Some(Site {
            state: gateway.state,
            last_contact: gateway.last_contact.unwrap_or_default(),
            budget: budgets.get(&gateway.id).copied(),
            record: records.remove(&gateway.id).unwrap_or_default(),
            id: gateway.id,
            report,
            sources,
        })
    });
    Ok(sites.collect())
}
