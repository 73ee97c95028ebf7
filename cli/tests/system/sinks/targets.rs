//! The programs that sinks send to, and how to read back what they have.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use serde_json::Value;
use weir_cdm::time::{MILLISECOND, Time};
use weir_testkit::{await_port, free_port, until};

use crate::support::{Process, Site};

/// The times and values of each pair of a device and a measure.
pub type Readings = BTreeMap<(String, String), Vec<(Time, f64)>>;

pub fn parse_time(text: &str) -> Time {
    weir_query::parse_timestamp(text).unwrap().try_into().unwrap()
}

/// POSTs a form to a server on loopback, and returns the answer.
pub fn post(port: u16, path: &str, form: &[(&str, &str)]) -> Result<String, ureq::Error> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let mut answer = agent.post(format!("http://127.0.0.1:{port}{path}")).send_form(form.iter().copied())?;
    answer.body_mut().with_config().limit(1 << 30).read_to_string()
}

/// Starts InfluxDB 1, with further `settings` in its section `[http]`.
pub fn influxdb(site: &Site, port: u16, settings: &str) -> Process {
    site.write(
        "influxdb.conf",
        format!(
            "reporting-enabled = false\nreporting-disabled = true\nbind-address = '127.0.0.1:{}'\n\
             [meta]\ndir = 'influx/meta'\n[data]\ndir = 'influx/data'\nwal-dir = 'influx/wal'\n\
             [monitor]\nstore-enabled = false\n[http]\nbind-address = '127.0.0.1:{port}'\nlog-enabled = false\n{settings}",
            free_port()
        ),
    );
    let process = site.spawn("influxd", &["-config", "influxdb.conf"]);
    await_port(port);
    process
}

/// Runs a statement in the database `weir`, and returns its first table.
pub fn influx_query(port: u16, statement: &str) -> Value {
    let answer = post(port, "/query", &[("db", "weir"), ("epoch", "ns"), ("q", statement)]).unwrap();
    serde_json::from_str::<Value>(&answer).unwrap()["results"][0]["series"][0].clone()
}

pub fn readings_in_influxdb(port: u16, stream: &str) -> Readings {
    let table = influx_query(port, &format!("SELECT * FROM {stream}"));
    let columns: Vec<_> =
        table["columns"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
    let device = columns.iter().position(|name| *name == "device").unwrap();
    let mut readings = Readings::new();
    for row in table["values"].as_array().unwrap() {
        for (index, measure) in columns.iter().enumerate().skip(1) {
            let Some(value) = row[index].as_f64() else { continue };
            let series =
                readings.entry((row[device].as_str().unwrap().into(), measure.to_string())).or_default();
            series.push((row[0].as_i64().unwrap(), value));
        }
    }
    readings
}

pub fn victoria_metrics(site: &Site, port: u16) -> Process {
    let listen = format!("-httpListenAddr=127.0.0.1:{port}");
    let process =
        site.spawn("victoria-metrics", &[&listen, "-storageDataPath=victoria", "-retentionPeriod=100y"]);
    until("VictoriaMetrics answers", || post(port, "/health", &[]).is_ok());
    process
}

/// VictoriaMetrics keeps a point that is sent twice, so this drops repeats.
pub fn readings_in_victoria_metrics(port: u16, stream: &str) -> Readings {
    post(port, "/internal/force_flush", &[]).unwrap();
    let selector = format!("{{__name__=~\"{stream}_.*\"}}");
    let mut readings = Readings::new();
    for line in post(port, "/api/v1/export", &[("match[]", &selector), ("start", "1")]).unwrap().lines() {
        let part: Value = serde_json::from_str(line).unwrap();
        let measure = &part["metric"]["__name__"].as_str().unwrap()[stream.len() + 1..];
        let series =
            readings.entry((part["metric"]["device"].as_str().unwrap().into(), measure.into())).or_default();
        let points = part["timestamps"].as_array().unwrap().iter().zip(part["values"].as_array().unwrap());
        series.extend(
            points.map(|(time, value)| (time.as_i64().unwrap() * MILLISECOND, value.as_f64().unwrap())),
        );
        series.sort_by_key(|(time, _)| *time);
        series.dedup();
    }
    readings
}

/// What a subscriber has received of a sink whose JSON has the dimension `device`.
#[derive(Default)]
pub struct Subscriber {
    /// In the order of their first arrival.
    pub readings: Readings,
    /// The readings that came again, after a later one or after themselves.
    pub repeats: u64,
}

impl Subscriber {
    pub fn take_from(&mut self, messages: &Receiver<(Instant, Value)>) {
        for (_, message) in messages.try_iter() {
            let time = parse_time(message["time"].as_str().unwrap());
            for (measure, value) in message.as_object().unwrap() {
                let Some(value) = value.as_f64() else { continue };
                let series = self
                    .readings
                    .entry((message["device"].as_str().unwrap().into(), measure.clone()))
                    .or_default();
                if series.last().is_none_or(|(last, _)| *last < time) {
                    series.push((time, value));
                } else {
                    let earlier = series.binary_search_by_key(&time, |(time, _)| *time);
                    assert_eq!(earlier.map(|index| series[index].1), Ok(value), "out of order: {message}");
                    self.repeats += 1;
                }
            }
        }
    }
}

pub fn count(readings: &Readings) -> u64 {
    readings.values().map(|series| series.len() as u64).sum()
}
