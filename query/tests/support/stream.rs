//! Describes a test stream by its raw rows, and sends them through the real relay into a store in memory.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::frame::{Catalogue, TimedFrame};
use weir_cdm::policy::Policy;
use weir_cdm::time::{MILLISECOND, Time, floor, rfc3339};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use super::memory::MemoryStore;

pub struct TestStream {
    pub name: String,
    /// The length of a period, in nanoseconds.
    pub period: i64,
    pub measures: Vec<TestMeasure>,
    /// The rows, in the order of arrival.
    pub rows: Vec<Row>,
}

#[derive(Clone, Default)]
pub struct TestMeasure {
    pub name: String,
    pub kind: MeasureKind,
    /// The tolerance as a policy spells it.
    pub tolerance: Option<String>,
    pub threshold: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum MeasureKind {
    #[default]
    Gauge,
    Counter,
    Flag,
    State,
}

#[derive(Clone)]
pub struct Row {
    pub gateway: String,
    pub device: String,
    pub time: Time,
    pub arrival: Time,
    /// The text of each measure's reading. Flags are 0 and 1.
    pub cells: Vec<Option<String>>,
}

impl TestMeasure {
    pub fn new(name: &str, kind: MeasureKind, tolerance: Option<&str>) -> Self {
        Self { name: name.into(), kind, tolerance: tolerance.map(Into::into), threshold: None }
    }
}

impl TestStream {
    pub fn has_late_counter_readings(&self) -> bool {
        let late_cells = self
            .rows
            .iter()
            .filter(|row| row.arrival != row.time)
            .flat_map(|row| row.cells.iter().zip(&self.measures));
        late_cells.into_iter().any(|(cell, measure)| cell.is_some() && measure.kind == MeasureKind::Counter)
    }

    /// Returns whether each device's rows are evenly spaced, and arrive at their own times.
    pub fn is_regular(&self) -> bool {
        let mut times = BTreeMap::<_, Vec<_>>::new();
        for row in &self.rows {
            times.entry((&row.gateway, &row.device)).or_default().push(row.time);
        }
        let mut triples = times.values().flat_map(|times| times.windows(3));
        self.rows.iter().all(|row| row.arrival == row.time)
            && triples.all(|times| times[1] - times[0] == times[2] - times[1])
    }

    /// Returns a store that holds the stream. `settings` are further lines of the policy.
    pub fn store(&self, settings: &str) -> MemoryStore {
        let mut store = MemoryStore::default();
        self.send(&self.policy(settings, true), &mut store);
        store
    }

    /// Returns a store of raw readings with every digit. Its policy has no tolerance, and so rounds nothing.
    pub fn lossless_store(&self) -> MemoryStore {
        let mut store = MemoryStore::default();
        self.send(&self.policy("detail = \"raw\"", false), &mut store);
        store
    }

    /// Returns the stream's policy as TOML, with the measures' tolerances only if `tolerant` is set.
    pub fn policy(&self, settings: &str, tolerant: bool) -> String {
        let section = |line: &dyn Fn(&TestMeasure) -> Option<String>| -> String {
            let lines = self
                .measures
                .iter()
                .filter_map(|measure| Some(format!("{:?} = {}\n", measure.name, line(measure)?)));
            lines.collect()
        };
        format!(
            "name = {:?}\ntopic = \"sdm/{{device}}\"\nperiod = \"{}ms\"\n{settings}\n[tolerance]\n{}[thresholds]\n{}[counters]\n{}",
            self.name,
            self.period / MILLISECOND,
            section(&|measure| Some(format!("{:?}", measure.tolerance.as_ref().filter(|_| tolerant)?))),
            section(&|measure| Some(format!("[{}]", measure.threshold.as_ref()?))),
            section(&|measure| (measure.kind == MeasureKind::Counter).then(|| "{}".into())),
        )
    }

    /// Adds the stream's frames to the store.
    pub fn send(&self, policy: &str, store: &mut MemoryStore) {
        store.policy.get_or_insert_with(|| Policy::from_toml(policy).unwrap());
        self.cut_frames(policy, |gateway, catalogue, frame| store.add(gateway, catalogue, frame));
    }

    /// Runs a relay for each gateway, cuts a frame as each period ends, and passes it on with the gateway's name.
    pub fn cut_frames(&self, policy: &str, mut deliver: impl FnMut(&str, &Catalogue, TimedFrame)) {
        let grace = floor(self.period / 6, MILLISECOND).min(10_000 * MILLISECOND);
        for name in self.rows.iter().map(|row| &row.gateway).collect::<BTreeSet<_>>() {
            let mut relay = Relay::<BuiltIn>::open(policy, &[], 1).unwrap();
            relay.allow_frame_version(2);
            let mut gateway = Gateway {
                name,
                relay,
                catalogue: Catalogue::default(),
                start: 0,
                length: 0,
                deliver: &mut deliver,
            };
            let mut watermark = None;
            for row in self.rows.iter().filter(|row| row.gateway == *name) {
                let due = floor(row.arrival - grace, self.period);
                if watermark.replace(due).is_some_and(|earlier| earlier < due) {
                    gateway.cut(due, true, false);
                }
                let topic = format!("sdm/{}", row.device);
                let payload = self.payload(row);
                let message = || Message {
                    topic: &topic,
                    payload: payload.as_bytes(),
                    arrival: row.arrival,
                    retain: false,
                };
                while gateway.relay.push([message()]).taken == 0 {
                    gateway.cut(due, false, false);
                }
                gateway.length += 1;
            }
            gateway.cut(watermark.unwrap(), false, true);
        }
    }

    fn payload(&self, row: &Row) -> String {
        let fields = self.measures.iter().zip(&row.cells).filter_map(|(measure, cell)| {
            let value = match (measure.kind, cell.as_ref()?) {
                (MeasureKind::State, word) => format!("{word:?}"),
                (MeasureKind::Flag, flag) => (flag == "1").to_string(),
                (_, number) => number.clone(),
            };
            Some(format!(",{:?}:{value}", measure.name))
        });
        format!("{{\"time\":\"{}\"{}}}", rfc3339(row.time), fields.collect::<String>())
    }
}

/// A relay with the little of a gateway that is needed to cut frames.
struct Gateway<'a> {
    name: &'a str,
    relay: Relay<BuiltIn>,
    catalogue: Catalogue,
    /// The position of the first message of the next slice.
    start: u64,
    /// The number of messages since the last cut.
    length: u64,
    deliver: &'a mut dyn FnMut(&str, &Catalogue, TimedFrame),
}

impl Gateway<'_> {
    fn cut(&mut self, watermark: Time, periodic: bool, last: bool) {
        let start = self.start;
        let length = self.length + 1;
        let request =
            CutRequest { run: 1, start, length, last, watermark, periodic, ..CutRequest::default() };
        let frame =
            TimedFrame::decode(&self.relay.cut(&request).unwrap().frame, &mut self.catalogue).unwrap();
        self.start = start + length;
        self.length = 0;
        (self.deliver)(self.name, &self.catalogue, frame);
    }
}
