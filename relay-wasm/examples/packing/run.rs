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

/// What MQTT adds to each frame: a header, a topic and a packet id.
const PUBLISH_BYTES: usize = 25;
/// The number of the journal's run and of the catalogue's generation, of a size typical of a random one.
const RUN: u32 = 0x9E37_79B9;

/// A CSV file's messages, and the policy for them in TOML.
pub struct DataSet {
    pub name: String,
    policy: String,
    records: Vec<Record>,
}

/// The frames that a data set gave, and what they cost.
#[derive(Default)]
pub struct Run {
    pub frames: Vec<Frame>,
    pub catalogue: Catalogue,
    pub bytes: usize,
    pub readings: u64,
    pub items: usize,
    pub push_time: Duration,
    pub cut_time: Duration,
    pub decode_time: Duration,
    /// The current slice's first position in the journal, and its length.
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

    /// Runs the set with `settings` put before its own policy, and with each message arriving `lag_seconds`
    /// after its time. Periods in which nothing arrives are not cut.
    pub fn run(&self, settings: &str, lag_seconds: i64) -> Outcome<Run> {
        let text = format!("{settings}\n{}", self.policy);
        let policy = Policy::from_toml(&text)?;
        let period = policy.period.nanos();
        let grace = policy.grace().nanos();
        let lag = lag_seconds * SECOND;
        let mut relay = Relay::<BuiltIn>::open(&text, &[], RUN)?;
        let mut run = Run::default();
        let mut rest = &self.records[..];
        // The earliest time of the readings that the last cut held back.
        let mut waiting = None;
        while let Some(next) = waiting.or(rest.first().map(|record| record.time)) {
            let watermark = time::floor(next, period) + period;
            let due = rest.iter().take_while(|record| record.time + lag < watermark + grace).count();
            let messages = rest[..due].iter().map(|Record { topic, payload, time, retain, .. }| Message {
                topic,
                payload,
                arrival: time + lag,
                retain: *retain,
            });
            let taken = timed(&mut run.push_time, || relay.push(messages)).taken as usize;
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
    /// Cuts, and records the frame. Returns the earliest time of the readings that were held back.
    fn cut(&mut self, relay: &mut Relay<BuiltIn>, watermark: Time, periodic: bool) -> Outcome<Option<Time>> {
        let Self { start, length, .. } = *self;
        let request = CutRequest { run: RUN, start, length, watermark, periodic, ..CutRequest::default() };
        let Some(result) = timed(&mut self.cut_time, || relay.cut(&request)) else { return Ok(None) };
        self.start += length;
        self.length = 0;
        let frame = timed(&mut self.decode_time, || Frame::decode(&result.frame, &mut self.catalogue))?;
        for block in frame.groups.iter().flat_map(|group| &group.blocks) {
            self.readings += u64::from(block.total.count);
            self.items += block.items.len();
        }
        self.bytes += result.frame.len() + PUBLISH_BYTES;
        self.frames.push(frame);
        Ok(result.earliest)
    }
}
