//! Adds up stored groups into the totals of whole periods.
//!
//! Late readings form a further group for their period. A target keeps the last record that it is sent for a time, so a
//! period's record always has the totals of all its groups, and never only those of the new one.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::policy::PAYLOAD_MEASURE;
use weir_query::Number;
use weir_query::source::{BlockSummary, StoredGroup};

use super::record::{Field, Origin, Record};
use crate::model::{Moment, SinkTotals, SinkValue};

struct Sums {
    count: u64,
    sum: Number,
    min: Number,
    max: Number,
}

impl Sums {
    fn of(&BlockSummary { exponent, total, .. }: &BlockSummary) -> Self {
        let number = |units| Number::new(units, exponent);
        Self {
            count: total.count.into(),
            sum: number(total.sum),
            min: number(total.min),
            max: number(total.max),
        }
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum += &other.sum;
        self.min = other.min.min(self.min.clone());
        self.max = other.max.max(self.max.clone());
    }

    fn value(&self) -> SinkValue {
        let mean = self.sum.to_f64() / self.count as f64;
        SinkValue::Totals(Box::new(SinkTotals {
            count: self.count,
            sum: self.sum.to_string(),
            min: self.min.to_string(),
            max: self.max.to_string(),
            mean: mean.is_finite().then(|| mean.to_string()),
        }))
    }
}

/// The totals of some devices' periods, by period, device and series.
pub(super) struct PeriodTotals(BTreeMap<(Period, i64), BTreeMap<i64, Sums>>);

impl PeriodTotals {
    /// Begins the totals of these pairs of a period and a device.
    pub fn new(wanted: impl Iterator<Item = (Period, i64)>) -> Self {
        Self(wanted.map(|key| (key, BTreeMap::new())).collect())
    }

    /// Adds a group, unless its period is not wanted.
    pub fn add(&mut self, device: i64, group: &StoredGroup) {
        let Some(by_series) = self.0.get_mut(&(group.period, device)) else { return };
        for block in &group.blocks {
            let sums = Sums::of(&block.summary);
            match by_series.get_mut(&block.series) {
                Some(earlier) => earlier.add(sums),
                None => drop(by_series.insert(block.series, sums)),
            }
        }
    }

    pub fn into_records(self, origin: &Origin<'_>) -> Result<Vec<Record>> {
        let is_verbatim = origin.is_verbatim();
        let mut records = Vec::new();
        for ((period, device), by_series) in self.0 {
            let field = |measure: &str, value| Field {
                measure: measure.into(),
                value,
                is_coarse: false,
                is_repeat: false,
            };
            let mut fields = Vec::new();
            if is_verbatim {
                fields.push(field(
                    PAYLOAD_MEASURE,
                    SinkValue::TextCount(by_series.values().map(|sums| sums.count).sum()),
                ));
            } else {
                for (id, sums) in by_series {
                    let series = origin.series(id)?;
                    fields.push(field(
                        &series.measure,
                        if series.text { SinkValue::TextCount(sums.count) } else { sums.value() },
                    ));
                }
            }
            let moment = Moment { time: period.start, repeat: 0, period_nanos: Some(period.length) };
            records.push(Record { device, other_gateway: None, moment, place: None, fields });
        }
        Ok(records)
    }
}
