//! Runs a data set through the native relay, cutting as a gateway does.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use weir_cdm::frame::{Catalogue, ChainWriter, Reader, TIMED_VERSION, TimedFrame};
use weir_cdm::policy::{Encoding, Policy};
use weir_cdm::time::{self, SECOND, Time};
use weir_relay::files::{Record, Records};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use crate::Outcome;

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
    pub frames: Vec<TimedFrame>,
    pub catalogue: Catalogue,
    /// The frames' bytes in version 1, in version 2 standing alone, and as one chain.
    pub version_1_bytes: usize,
    pub alone_bytes: usize,
    pub chained_bytes: usize,
    pub readings: u64,
    pub items: usize,
    pub push_time: Duration,
    pub cut_time: Duration,
    /// The time to decode the frames that stand alone, to turn them into a chain, and to decode that.
    pub decode_time: Duration,
    pub chain_time: Duration,
    pub unchain_time: Duration,
    writer: ChainWriter,
    reader: Reader,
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
        relay.allow_frame_version(TIMED_VERSION);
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
        let frame = timed(&mut self.decode_time, || TimedFrame::decode(&result.frame, &mut self.catalogue))?;
        for block in frame.frame.groups.iter().flat_map(|group| &group.blocks) {
            self.readings += u64::from(block.total.count);
            self.items += block.items.len();
        }
        let sent = timed(&mut self.chain_time, || self.writer.write(&result.frame, &self.catalogue));
        let received = timed(&mut self.unchain_time, || self.reader.read(&sent))?;
        if !matches!(received, weir_cdm::frame::Message::Frame(received) if received == frame) {
            return Err("a chained frame did not come back as it was".into());
        }
        self.version_1_bytes += frame.frame.encode(&self.catalogue, Encoding::Packed).len();
        self.alone_bytes += result.frame.len();
        self.chained_bytes += sent.len();
        self.frames.push(frame);
        Ok(result.earliest)
    }
}
