//! One run of a file under a policy with another coarseness or period.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use weir_cdm::billing::Tariff;
use weir_cdm::decimal::Decimal;
use weir_cdm::estimate::{Estimate, Estimator};
use weir_cdm::frame::{Catalogue, Frame, Kind};
use weir_cdm::units::Span;
use weir_gateway::stream::PolicyText;

use super::{Data, Event, note_uncounted};
use crate::import::FILE_GATEWAY;
use crate::simulate::Errors;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Setting {
    /// With none, only totals are sent.
    pub coarseness: Option<Decimal>,
    pub period: Span,
}

#[derive(Clone, Serialize)]
pub struct Trial {
    #[serde(flatten)]
    pub setting: Setting,
    /// As MQTT packets.
    pub bytes: u64,
    /// The frames as a gateway's meter counts them: with acknowledgements, TLS and TCP/IP.
    pub billed_bytes: u64,
    /// With everything that is billed.
    pub megabytes_a_month: f64,
    pub worst_errors: BTreeMap<String, f64>,
    #[serde(skip)]
    pub estimate: Estimate,
}

pub struct Trials {
    data: Data,
    /// In nanoseconds.
    keep_alive: i64,
    /// From the least to the greatest reading of each gauge and counter.
    pub ranges: BTreeMap<String, f64>,
    done: Vec<Trial>,
}

impl Trials {
    /// A policy with no tolerances is given 1% of each measure's range, as there would be nothing to vary.
    pub fn new(mut data: Data, keep_alive: i64) -> Result<Self> {
        let ranges = ranges(&data)?;
        if data.policy.policy.tolerance.iter().all(|(_, tolerance)| tolerance.is_lossless()) {
            let hundredth = |(name, range): (&String, &f64)| {
                Some((name.clone(), format!("{:.0e}", range / 100.0).parse::<f64>().ok()?.into()))
            };
            let tolerances: toml::Table = ranges.iter().filter_map(hundredth).collect();
            eprintln!(
                "The policy has no tolerances, so 1% of each measure's range is taken:\n\n{tolerances}"
            );
            data.policy =
                data.variant(|policy| drop(policy.insert("tolerance".into(), tolerances.into())))?;
        }
        Ok(Self { data, keep_alive, ranges, done: Vec::new() })
    }

    pub fn own(&self) -> Setting {
        let policy = &self.data.policy.policy;
        Setting { coarseness: Some(policy.coarseness.unwrap_or(Decimal::ONE)), period: policy.period }
    }

    pub fn policy(&self, Setting { coarseness, period }: Setting) -> Result<Arc<PolicyText>> {
        let heartbeat = self.data.policy.policy.heartbeat;
        self.data.variant(|policy| {
            policy.remove("coarseness");
            match coarseness {
                Some(Decimal::ONE) => None,
                Some(factor) => policy.insert("coarseness".into(), factor.to_f64().into()),
                None => policy.insert("detail".into(), "totals".into()),
            };
            policy.insert("period".into(), period.to_string().into());
            policy.extend(
                heartbeat.map(|heartbeat| ("heartbeat".into(), heartbeat.max(period).to_string().into())),
            );
        })
    }

    pub fn of(&mut self, setting: Setting) -> Result<Trial> {
        if let Some(known) = self.done.iter().find(|trial| trial.setting == setting) {
            return Ok(known.clone());
        }
        let tariff = Tariff::new(FILE_GATEWAY, &self.data.policy.policy.name);
        let (mut bytes, mut billed_bytes, mut errors) = (0, 0, Errors::default());
        let policy = self.policy(setting)?;
        let mut estimator = Estimator::new(FILE_GATEWAY, &policy.policy, self.keep_alive);
        self.data.trace(policy, |event| match event {
            Event::Message(time, message) => {
                estimator.add_message(time, &message.topic, message.payload.len());
                Ok(())
            }
            Event::Cut(cut) => {
                bytes += tariff.packet(cut.frame.len());
                billed_bytes += tariff.billed(cut.frame.len());
                estimator.add_frame(cut.raw.header.watermark, cut.frame.len());
                errors.add(&cut)
            }
        })?;
        let estimate = estimator.estimate();
        let errors = errors.measures.into_iter().filter(|(name, _)| self.ranges.contains_key(name));
        let trial = Trial {
            setting,
            bytes,
            billed_bytes,
            megabytes_a_month: estimate.weir.megabytes(),
            estimate,
            worst_errors: errors.map(|(name, seen)| (name, seen.worst)).collect(),
        };
        self.done.push(trial.clone());
        Ok(trial)
    }

    /// Bisects settings that grow cheaper. What it gives has been run, and a gateway's meter would count
    /// at most `monthly_bytes` for a month of it.
    pub fn first_fitting(&mut self, mut ladder: &[Setting], monthly_bytes: u64) -> Result<Option<Trial>> {
        let mut found = None;
        while let Some(&middle) = ladder.get(ladder.len() / 2) {
            let trial = self.of(middle)?;
            if trial.estimate.weir.metered() <= monthly_bytes as f64 {
                (ladder, found) = (&ladder[..ladder.len() / 2], Some(trial));
            } else {
                ladder = &ladder[ladder.len() / 2 + 1..];
            }
        }
        Ok(found)
    }
}

fn ranges(data: &Data) -> Result<BTreeMap<String, f64>> {
    let (mut catalogue, mut ends) = (Catalogue::default(), BTreeMap::<String, (f64, f64)>::new());
    let simulation = data.run(data.policy.clone(), |cut| {
        let frame = Frame::decode(&cut.frame, &mut catalogue)?;
        let blocks = frame.groups.iter().flat_map(|group| &group.blocks);
        for block in blocks.filter(|block| matches!(block.kind, Kind::Gauge | Kind::Counter(_))) {
            let [min, max] =
                [block.total.min, block.total.max].map(|end| Decimal::new(end, block.exponent).to_f64());
            let known = ends.entry(catalogue.series(block.series).measure.into()).or_insert((min, max));
            *known = (known.0.min(min), known.1.max(max));
        }
        Ok(())
    })?;
    note_uncounted(&simulation);
    Ok(ends.into_iter().map(|(name, (min, max))| (name, max - min)).collect())
}
