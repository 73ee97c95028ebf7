//! One scrape's worth of Prometheus metrics.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Metrics {
    prefix: &'static str,
    families: BTreeMap<&'static str, MetricFamily>,
}

impl Metrics {
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, families: BTreeMap::new() }
    }

    pub fn counter(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: u64) {
        let mut counter = Counter::default();
        counter.set_value(value as f64);
        self.add(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: u64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value as f64);
        self.add(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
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
