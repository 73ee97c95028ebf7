//! Builds the text of one Prometheus scrape. The programs keep their own counts, and list them here on request.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The upper bounds of a histogram's buckets, in nanoseconds.
const BOUNDS: [i64; 16] = {
    const MS: i64 = 1_000_000;
    [
        MS,
        2 * MS,
        5 * MS,
        10 * MS,
        15 * MS,
        20 * MS,
        25 * MS,
        50 * MS,
        100 * MS,
        250 * MS,
        500 * MS,
        1_000 * MS,
        2_500 * MS,
        10_000 * MS,
        60_000 * MS,
        600_000 * MS,
    ]
};

/// A histogram of lengths of time.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    /// The count in each bucket. The last bucket holds what exceeds every bound.
    counts: [u64; BOUNDS.len() + 1],
    /// The sum of all lengths.
    nanos: u128,
}

impl Durations {
    pub fn observe(&mut self, nanos: i64) {
        self.counts[BOUNDS.partition_point(|&bound| bound < nanos)] += 1;
        self.nanos += nanos.max(0) as u128;
    }
}

/// The metrics of one scrape. Each name is given the prefix and an underscore.
pub struct Metrics {
    prefix: &'static str,
    families: BTreeMap<&'static str, MetricFamily>,
}

impl Metrics {
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, families: BTreeMap::new() }
    }

    pub fn counter(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: u64) {
        self.fractional_counter(name, help, labels, value as f64);
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: u64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value as f64);
        self.add(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    pub fn fractional_counter(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.add(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        durations: &Durations,
    ) {
        let buckets = BOUNDS.iter().enumerate().map(|(index, &bound)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound as f64 / 1e9);
            bucket.set_cumulative_count(durations.counts[..=index].iter().sum());
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(durations.counts.iter().sum());
        histogram.set_sample_sum(durations.nanos as f64 / 1e9);
        self.add(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    pub fn text(self) -> String {
        let families: Vec<_> = self.families.into_values().collect();
        TextEncoder::new().encode_to_string(&families).expect("every family has a name and a metric")
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &str,
        kind: MetricType,
        labels: &[(&str, &str)],
    ) -> &mut Metric {
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("{}_{name}", self.prefix));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pairs = labels.iter().map(|&(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        family.mut_metric().push_mut(Metric::from_label(pairs.collect()))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_stays_text() {
        let mut metrics = super::Metrics::new("weir");
        metrics.counter("n_total", "Things.", &[("stream", "a\"} 1\né\\")], 2);
        assert!(metrics.text().ends_with("weir_n_total{stream=\"a\\\"} 1\\né\\\\\"} 2\n"));
    }
}
