//! Runs a data set through the native relay, cutting as a gateway does.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, SECOND, Time};
use weir_relay::files::{Record, Records};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use crate::Outcome;

/// An MQTT header, topic and packet id.
const PUBLISH_BYTES: usize = 25;
const RUN: u32 = 0x9E37_79B9;

pub struct DataSet {
    pub name: String,
    policy: String,
    records: Vec<Record>,
}

#[derive(Default)]
pub struct Run {
    pub frames: Vec<Frame>,
    pub catalogue: Catalogue,
    pub bytes: usize,
    pub readings: u64,
    pub items: usize,
    /// In pushing, cutting and decoding.
    pub spent: [Duration; 3],
    start: u64,
    length: u64,
}

#[allow(clippy::disallowed_methods, reason = "this times the relay from outside")]
fn timed<T>(spent: &mut Duration, action: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = action();
    *spent += start.elapsed();
    result
}

impl DataSet {
    pub fn load_all(folder: &str) -> Outcome<Vec<Self>> {
        let mut paths: Vec<_> =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Outcome<_>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "csv"));
        paths.sort();
        let sets = paths.iter().map(|path| {
            let policy = fs::read_to_string(path.with_extension("toml"))?;
            let records =
                Records::open(File::open(path)?, &Policy::from_toml(&policy)?)?.collect::<Result<_, _>>()?;
            Ok(Self { name: path.file_stem().unwrap_or_default().to_string_lossy().into(), policy, records })
        });
        sets.collect()
    }

    /// `settings` go before the set's own policy. Periods in which nothing arrives are not cut.
    pub fn run(&self, settings: &str, lag_seconds: i64) -> Outcome<Run> {
        let text = format!("{settings}\n{}", self.policy);
        let policy = Policy::from_toml(&text)?;
        let (period, grace, lag) = (policy.period.nanos(), policy.grace().nanos(), lag_seconds * SECOND);
        let (mut relay, mut run) = (Relay::<BuiltIn>::open(&text, &[], RUN)?, Run::default());
        let (mut rest, mut waiting) = (&self.records[..], None);
        while let Some(next) = waiting.or(rest.first().map(|record| record.time)) {
            let watermark = time::floor(next, period) + period;
            let due = rest.iter().take_while(|record| record.time + lag < watermark + grace).count();
            let messages = rest[..due].iter().map(|Record { topic, payload, time, retain, .. }| Message {
                topic,
                payload,
                arrival: time + lag,
                retain: *retain,
            });
            let taken = timed(&mut run.spent[0], || relay.push(messages)).taken as usize;
            rest = &rest[taken..];
            run.length += taken as u64 + 1;
            waiting = run.cut(&mut relay, watermark, taken == due)?;
            if rest.is_empty() && run.length > 0 {
                waiting = run.cut(&mut relay, watermark + period, false)?;
            }
        }
        Ok(run)
    }
}

impl Run {
    /// Gives the earliest time of what was held back.
    fn cut(&mut self, relay: &mut Relay<BuiltIn>, watermark: Time, periodic: bool) -> Outcome<Option<Time>> {
        let (start, length) = (self.start, self.length);
        let request = CutRequest { run: RUN, start, length, watermark, periodic, ..CutRequest::default() };
        let Some(result) = timed(&mut self.spent[1], || relay.cut(&request)) else { return Ok(None) };
        (self.start, self.length) = (start + length, 0);
        let frame = timed(&mut self.spent[2], || Frame::decode(&result.frame, &mut self.catalogue))?;
        for block in frame.groups.iter().flat_map(|group| &group.blocks) {
            self.readings += u64::from(block.total.count);
            self.items += block.items.len();
        }
        self.bytes += result.frame.len() + PUBLISH_BYTES;
        self.frames.push(frame);
        Ok(result.earliest)
    }
}
