//! The monthly bill of a whole gateway, from a sample of its messages, for `weir init`.
//!
//! Each stream is costed as `weir simulate` costs it. The streams then share one connection, so they pay once for
//! connecting and for keep-alives, and each is scaled by the time that the whole sample covers.

use weir_cdm::billing::CONNECTION_BYTES;
use crate::estimate::MONTH;
use weir_cdm::policy::Policy;
use weir_cdm::units::Span;
use weir_relay::files::Record;

use crate::cost::{CostMeter, MonthBasis};
use crate::direct_run::DirectRun;
use crate::fingerprint::Fingerprint;
use crate::{FILE_GATEWAY, Result};

/// Billed bytes in a month.
pub struct Bill {
    /// Each of the streams' messages published on its own.
    pub raw: f64,
    /// Weir's frames, keep-alives and reports.
    pub weir: f64,
    /// `weir` as a gateway would count it against a budget, with a margin for each packet.
    pub metered: f64,
    pub basis: MonthBasis,
    /// The streams that had messages, in the order given.
    pub streams: Vec<StreamBill>,
}

/// One stream's part of a [`Bill`], without keep-alives.
pub struct StreamBill {
    pub name: String,
    pub period: Span,
    pub raw: f64,
    pub weir: f64,
}

impl Bill {
    /// Returns `None` if no record belongs to any of the policies. `records` are in the order of their arrival.
    pub fn estimate(policy_texts: &[String], records: &[Record], keep_alive: Span) -> Result<Option<Self>> {
        let policies =
            policy_texts.iter().map(|text| Policy::from_toml(text)).collect::<Result<Vec<_>, _>>()?;
        let is_taken = |record: &&Record| policies.iter().any(|policy| policy.topic.matches(&record.topic));
        let Some(first) = policies.first().filter(|_| records.iter().any(|record| is_taken(&record))) else {
            return Ok(None);
        };
        let mut meter = CostMeter::new(FILE_GATEWAY, first, keep_alive);
        for record in records.iter().filter(is_taken) {
            meter.add_message(record.time, &record.topic, &record.payload);
        }
        let whole = meter.finish();
        let sample_nanos = whole.estimate.covered as f64;

        let mut streams = Vec::new();
        let mut keep_alives = f64::INFINITY;
        let mut margin = 0.0;
        for (text, policy) in policy_texts.iter().zip(&policies) {
            let own: Vec<_> =
                records.iter().filter(|record| policy.topic.matches(&record.topic)).cloned().collect();
            if own.is_empty() {
                continue;
            }
            let run = DirectRun::new(text, &own, Fingerprint::of(&own).run_number())?;
            let estimate = run.cost(policy, &own, keep_alive).estimate;
            // A stream that published only briefly was silent for the rest of the sample.
            let own_nanos = estimate.covered as f64;
            let share_of_time = (own_nanos / sample_nanos).min(1.0);
            let share_of_periods = (own_nanos.max(policy.period.nanos() as f64) / sample_nanos).min(1.0);
            let frame_bytes: usize = run.frames.iter().map(Vec::len).sum();
            let payloads = frame_bytes as f64 * MONTH as f64 / own_nanos;
            let overhead = estimate.weir.data - payloads + estimate.weir.reports - CONNECTION_BYTES as f64;
            streams.push(StreamBill {
                name: policy.name.clone(),
                period: policy.period,
                raw: estimate.raw.data * share_of_time,
                weir: payloads * share_of_time + overhead * share_of_periods,
            });
            // Any stream's frames keep the connection alive, so it needs no more pings than the busiest one does.
            keep_alives = keep_alives.min(estimate.weir.keep_alives);
            margin += (estimate.weir.metered() - estimate.weir.total()) * share_of_periods;
        }
        let weir =
            streams.iter().map(|stream| stream.weir).sum::<f64>() + keep_alives + CONNECTION_BYTES as f64;
        Ok(Some(Self {
            raw: whole.estimate.raw.total(),
            weir,
            metered: weir + margin,
            basis: whole.month_basis(),
            streams,
        }))
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::{MINUTE, SECOND};

    use super::*;
    use crate::test_data::START;

    const KEEP_ALIVE: Span = Span::from_nanos(2 * MINUTE);

    fn policy(name: &str) -> String {
        format!("name = '{name}'\ntopic = '{name}/{{device}}'\nperiod = '5m'\n")
    }

    fn records(name: &str, seconds: impl Iterator<Item = i64>) -> Vec<Record> {
        let record = |second: i64| Record {
            topic: format!("{name}/a"),
            payload: format!("{{\"level\":{}}}", second % 17).into(),
            time: START + second * SECOND,
            retain: false,
            line: 1,
        };
        seconds.map(record).collect()
    }

    #[test]
    fn one_stream_costs_what_it_does_when_simulated() {
        let records = records("tank", 0..1_800);
        let bill = Bill::estimate(&[policy("tank")], &records, KEEP_ALIVE).unwrap().unwrap();
        let run = DirectRun::new(&policy("tank"), &records, Fingerprint::of(&records).run_number()).unwrap();
        let simulated = run.cost(&Policy::from_toml(&policy("tank")).unwrap(), &records, KEEP_ALIVE).estimate;
        assert_eq!(bill.raw, simulated.raw.total());
        assert!((bill.weir - simulated.weir.total()).abs() < 1.0);
        assert!((bill.metered - simulated.weir.metered()).abs() < 1.0);
    }

    #[test]
    fn streams_share_keep_alives_and_a_burst_is_not_taken_for_a_steady_rate() {
        let steady = records("tank", 0..1_800);
        let alone = Bill::estimate(&[policy("tank")], &steady, KEEP_ALIVE).unwrap().unwrap();
        let mut all = [steady, records("door", 900..910)].concat();
        all.sort_by_key(|record| record.time);
        let both = Bill::estimate(&[policy("tank"), policy("door")], &all, KEEP_ALIVE).unwrap().unwrap();
        let [tank, door] = &both.streams[..] else { panic!("there are two streams") };
        assert!((door.raw / tank.raw - 10.0 / 1_800.0).abs() < 1e-3);
        assert!(door.weir < tank.weir / 4.0);
        assert!(both.weir <= alone.weir + door.weir + 1.0);
        assert!(Bill::estimate(&[policy("well")], &all, KEEP_ALIVE).unwrap().is_none());
    }
}
