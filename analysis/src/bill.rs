//! The monthly bill of a whole gateway, from a sample of its messages, for `weir init`.
//!
//! Each stream is costed as `weir simulate` costs it. The streams then share one connection, so they pay once for
//! connecting, for keep-alives and for the packet of a common cut, and each is scaled by the time that the whole sample covers.

use weir_cdm::billing::Cadence;
use weir_cdm::policy::Policy;
use weir_cdm::units::Span;
use weir_relay::files::Record;

use crate::cost::{Cost, CostMeter, MonthBasis};
use crate::direct_run::DirectRun;
use crate::estimate::MONTH;
use crate::fingerprint::Fingerprint;
use crate::links::Links;
use crate::{FILE_GATEWAY, Result};

/// Billed bytes in a month.
pub struct Bill {
    /// Each of the streams' messages published on its own.
    pub raw: f64,
    /// Weir's frames, keep-alives and reports.
    pub weir: f64,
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
    pub fn estimate(policy_texts: &[String], records: &[Record], links: Links) -> Result<Option<Self>> {
        let policies =
            policy_texts.iter().map(|text| Policy::from_toml(text)).collect::<Result<Vec<_>, _>>()?;
        let is_taken = |record: &&Record| policies.iter().any(|policy| policy.topic.matches(&record.topic));
        let Some(first) = policies.first().filter(|_| records.iter().any(|record| is_taken(&record))) else {
            return Ok(None);
        };
        let mut meter = CostMeter::new(FILE_GATEWAY, first, links);
        for record in records.iter().filter(is_taken) {
            meter.add_message(record.time, &record.topic, &record.payload);
        }
        let whole = meter.finish();
        let sample_nanos = whole.estimate.covered as f64;

        let mut alone = Vec::new();
        for (text, policy) in policy_texts.iter().zip(&policies) {
            let own: Vec<_> =
                records.iter().filter(|record| policy.topic.matches(&record.topic)).cloned().collect();
            if !own.is_empty() {
                let run = DirectRun::new(text, &own, Fingerprint::of(&own).run_number())?;
                alone.push(Alone { policy, cost: run.cost(policy, &own, links), sample_nanos });
            }
        }
        let streams: Vec<_> = alone.iter().map(|stream| stream.beside(&alone, links)).collect();
        // Any stream's frames keep the connection alive, so it needs no more pings than the busiest one does.
        let keep_alives = alone.iter().map(|stream| stream.cost.estimate.weir.keep_alives).reduce(f64::min);
        let shared = keep_alives.unwrap_or(0.0) + links.transport.connection() as f64;
        Ok(Some(Self {
            raw: whole.estimate.raw.total(),
            weir: streams.iter().map(|stream| stream.weir).sum::<f64>() + shared,
            basis: whole.month_basis(),
            streams,
        }))
    }
}

/// What a stream would cost if it had the link to itself.
struct Alone<'a> {
    policy: &'a Policy,
    cost: Cost,
    /// The time that the whole sample covers.
    sample_nanos: f64,
}

impl Alone<'_> {
    /// Returns the fraction of the sample's periods that lie between the stream's first message and its last.
    fn share_of_periods(&self) -> f64 {
        (self.cost.estimate.covered.max(self.policy.period.nanos()) as f64 / self.sample_nanos).min(1.0)
    }

    /// Returns the stream's part of the bill of `all` the streams, of which it is one.
    fn beside(&self, all: &[Self], links: Links) -> StreamBill {
        let Self { policy, cost: Cost { frames, frame_bytes, estimate, .. }, sample_nanos } = *self;
        // Only a stream that has frames most of the time is counted on to share their packets.
        let sharing =
            all.iter().filter(|other| other.policy.name != policy.name && other.share_of_periods() > 0.5);
        let others: Vec<_> = sharing.map(|other| Cadence::of(other.policy)).collect();
        let overhead_beside = |others: &[Cadence]| {
            let tariff = links.chosen().tariff(FILE_GATEWAY, &policy.name, Cadence::of(policy), others);
            (tariff.frames(frames, frame_bytes) - frame_bytes).max(1) as f64
        };
        let payloads = frame_bytes as f64 * MONTH as f64 / estimate.covered as f64;
        let overhead = (estimate.weir.data - payloads) * overhead_beside(&others) / overhead_beside(&[]);
        let reports = estimate.weir.reports - links.transport.connection() as f64;
        // A stream that published only briefly was silent for the rest of the sample.
        let share_of_time = (estimate.covered as f64 / sample_nanos).min(1.0);
        StreamBill {
            name: policy.name.clone(),
            period: policy.period,
            raw: estimate.raw.data * share_of_time,
            weir: payloads * share_of_time + (overhead + reports) * self.share_of_periods(),
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::SECOND;

    use super::*;
    use crate::test_data::START;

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
        let bill = Bill::estimate(&[policy("tank")], &records, Links::default()).unwrap().unwrap();
        let run = DirectRun::new(&policy("tank"), &records, Fingerprint::of(&records).run_number()).unwrap();
        let simulated =
            run.cost(&Policy::from_toml(&policy("tank")).unwrap(), &records, Links::default()).estimate;
        assert_eq!(bill.raw, simulated.raw.total());
        assert!((bill.weir - simulated.weir.total()).abs() < 1.0);
    }

    #[test]
    fn streams_that_are_cut_together_share_their_packets() {
        let bill = |names: &[&str]| {
            let mut all: Vec<_> = names.iter().flat_map(|name| records(name, 0..1_800)).collect();
            all.sort_by_key(|record| record.time);
            let policies: Vec<_> = names.iter().map(|name| policy(name)).collect();
            Bill::estimate(&policies, &all, Links::default()).unwrap().unwrap().weir
        };
        let cuts = (MONTH / (300 * SECOND)) as f64;
        // The second stream needs no headers of TCP/IP and TLS, which are 126 bytes.
        let saved_a_cut = (bill(&["tank"]) + bill(&["well"]) - bill(&["tank", "well"])) / cuts;
        assert!((120.0..155.0).contains(&saved_a_cut), "{saved_a_cut}");
    }

    #[test]
    fn streams_share_keep_alives_and_a_burst_is_not_taken_for_a_steady_rate() {
        let steady = records("tank", 0..1_800);
        let alone = Bill::estimate(&[policy("tank")], &steady, Links::default()).unwrap().unwrap();
        let mut all = [steady, records("door", 900..910)].concat();
        all.sort_by_key(|record| record.time);
        let both =
            Bill::estimate(&[policy("tank"), policy("door")], &all, Links::default()).unwrap().unwrap();
        let [tank, door] = &both.streams[..] else { panic!("there are two streams") };
        assert!((door.raw / tank.raw - 10.0 / 1_800.0).abs() < 1e-3);
        assert!(door.weir < tank.weir / 4.0);
        assert!(both.weir <= alone.weir + door.weir + 1.0);
        assert!(Bill::estimate(&[policy("well")], &all, Links::default()).unwrap().is_none());
    }
}
