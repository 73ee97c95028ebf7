//! Trials: runs of one file under variants of one policy, each measured for its cost and its errors.
//!
//! A *policy* sets how often a stream's readings are sent (the *period*) and how much error merging may add to
//! them (the *tolerances*). A variant changes the period, or the *coarseness*, which is a factor on all the
//! tolerances. Errors come from comparing each frame, or message of merged readings, with an unmerged one.
//! Running a file needs I/O, so the caller does that, as a [`TrialRunner`].

use std::collections::BTreeMap;

use serde::Serialize;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Catalogue, Frame, Kind};
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_cdm::units::Span;

use super::edit_policy;
use crate::accuracy::{AccuracyMeter, blocks};
use crate::cost::{Cost, CostMeter};
use crate::links::Links;
use crate::{AnalysisError, FILE_GATEWAY, Result};

/// Runs one file, any number of times.
pub trait TrialRunner {
    type Error: From<AnalysisError>;

    /// Runs the file under a policy, and adds its messages and frames to `meter` as they come about.
    fn run_trial(&self, policy_text: &str, meter: &mut TrialMeter) -> Result<(), Self::Error>;
}

/// Measures one trial.
pub struct TrialMeter {
    cost: CostMeter,
    accuracy: AccuracyMeter,
}

impl TrialMeter {
    pub fn add_message(&mut self, arrival: Time, topic: &str, payload: &[u8]) {
        self.cost.add_message(arrival, topic, payload);
    }

    /// `frame` stands alone, and `sent` is its form on the link. `unmerged` is the frame of the same messages with
    /// nothing merged.
    pub fn add_frame(&mut self, frame: &[u8], sent: &[u8], unmerged: &Frame) -> Result<()> {
        self.cost.add_frame(unmerged.header.watermark, sent);
        self.accuracy.add_frame(frame, unmerged)
    }
}

/// What a trial changes in the policy.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Setting {
    /// `None` sends only each period's totals, which is the coarsest setting of all.
    pub coarseness: Option<Decimal>,
    pub period: Span,
}

/// The result of one trial.
#[derive(Clone, Serialize)]
pub struct Trial {
    #[serde(flatten)]
    pub setting: Setting,
    /// The frames as MQTT packets.
    pub bytes: u64,
    /// The frames with their headers and acknowledgements.
    pub billed_bytes: u64,
    /// Everything that is billed in a month, keep-alives and reports included.
    pub megabytes_a_month: f64,
    /// The worst error of each numeric measure.
    pub worst_errors: BTreeMap<String, f64>,
    #[serde(skip)]
    pub cost: Cost,
}

impl Trial {
    /// Returns the bytes of a month, which are also what a gateway counts against its budget.
    pub fn monthly_bytes(&self) -> f64 {
        self.cost.estimate.weir.total()
    }
}

/// Runs trials on demand, each of them only once.
pub struct Trials<R> {
    runner: R,
    policy_text: String,
    pub(super) policy: Policy,
    pub(super) links: Links,
    pub(super) ranges: BTreeMap<String, f64>,
    finished: Vec<Trial>,
}

impl<R: TrialRunner> Trials<R> {
    /// `ranges` come from a [`RangeMeter`]. Errors are reported for the measures that it names.
    pub fn new(runner: R, policy_text: String, ranges: BTreeMap<String, f64>, links: Links) -> Result<Self> {
        let policy = Policy::from_toml(&policy_text)?;
        Ok(Self { runner, policy_text, policy, links, ranges, finished: Vec::new() })
    }

    /// Returns the setting of the unchanged policy.
    pub(super) fn original_setting(&self) -> Setting {
        Setting {
            coarseness: Some(self.policy.coarseness.unwrap_or(Decimal::ONE)),
            period: self.policy.period,
        }
    }

    /// Returns the text of the policy with a setting applied.
    pub(super) fn policy_with(&self, Setting { coarseness, period }: Setting) -> Result<String> {
        edit_policy(&self.policy_text, |table| {
            table.remove("coarseness");
            match coarseness {
                // A policy with no `coarseness` key already has a factor of 1.
                Some(Decimal::ONE) => {}
                Some(factor) => {
                    table.insert("coarseness".into(), factor.to_f64().into());
                }
                None => {
                    table.insert("detail".into(), "totals".into());
                }
            }
            table.insert("period".into(), period.to_string().into());
            // A heartbeat may not be shorter than the period.
            if let Some(heartbeat) = self.policy.heartbeat {
                table.insert("heartbeat".into(), heartbeat.max(period).to_string().into());
            }
        })
    }

    pub(super) fn measure(&mut self, setting: Setting) -> Result<Trial, R::Error> {
        if let Some(trial) = self.finished.iter().find(|trial| trial.setting == setting) {
            return Ok(trial.clone());
        }
        let policy_text = self.policy_with(setting)?;
        let policy = Policy::from_toml(&policy_text).map_err(AnalysisError::from)?;
        let mut meter = TrialMeter {
            cost: CostMeter::new(FILE_GATEWAY, &policy, self.links),
            accuracy: AccuracyMeter::default(),
        };
        self.runner.run_trial(&policy_text, &mut meter)?;
        let cost = meter.cost.finish();
        let numeric = meter.accuracy.measures.into_iter().filter(|(name, _)| self.ranges.contains_key(name));
        let trial = Trial {
            setting,
            bytes: cost.bytes.weir,
            billed_bytes: cost.bytes.weir_billed,
            megabytes_a_month: cost.megabytes_a_month().weir,
            worst_errors: numeric.map(|(name, measure)| (name, measure.worst_error)).collect(),
            cost,
        };
        self.finished.push(trial.clone());
        Ok(trial)
    }

    /// Returns the first of `candidates` that fits `monthly_bytes`, by binary search. They have to be ordered
    /// from the dearest to the cheapest. If they are not quite, the result still fits, as it has been run.
    pub(super) fn first_fitting(
        &mut self,
        mut candidates: &[Setting],
        monthly_bytes: u64,
    ) -> Result<Option<Trial>, R::Error> {
        let mut found = None;
        while !candidates.is_empty() {
            let middle = candidates.len() / 2;
            let trial = self.measure(candidates[middle])?;
            if trial.monthly_bytes() <= monthly_bytes as f64 {
                found = Some(trial);
                candidates = &candidates[..middle];
            } else {
                candidates = &candidates[middle + 1..];
            }
        }
        Ok(found)
    }
}

/// Finds each numeric measure's range, which is its greatest reading less its least.
#[derive(Default)]
pub struct RangeMeter {
    catalogue: Catalogue,
    /// The least and the greatest reading of each gauge and counter.
    extremes: BTreeMap<String, (f64, f64)>,
}

impl RangeMeter {
    /// Adds the next frame of a run under any policy.
    pub fn add_frame(&mut self, frame: &[u8]) -> Result<()> {
        let frame = Frame::decode(frame, &mut self.catalogue)?;
        for block in blocks(&frame).filter(|block| matches!(block.kind, Kind::Gauge | Kind::Counter(_))) {
            let min = Decimal::new(block.total.min, block.exponent).to_f64();
            let max = Decimal::new(block.total.max, block.exponent).to_f64();
            let measure = self.catalogue.series(block.series).measure;
            let (least, greatest) = self.extremes.entry(measure.into()).or_insert((min, max));
            *least = least.min(min);
            *greatest = greatest.max(max);
        }
        Ok(())
    }

    pub fn finish(self) -> BTreeMap<String, f64> {
        self.extremes.into_iter().map(|(name, (least, greatest))| (name, greatest - least)).collect()
    }
}

/// Returns a `tolerance` table with 1% of each measure's range, rounded to one digit. A policy without
/// tolerances needs these, or its coarseness would have nothing to multiply.
pub fn default_tolerances(ranges: &BTreeMap<String, f64>) -> toml::Table {
    let mut tolerances = toml::Table::new();
    for (name, range) in ranges {
        if let Ok(tolerance) = format!("{:.0e}", range / 100.0).parse::<f64>() {
            tolerances.insert(name.clone(), tolerance.into());
        }
    }
    tolerances
}
