//! Runs messages through the built-in relay without a gateway, with the messages' times as the clock.
//!
//! The *relay* is the code that merges readings, and a *cut* asks it for a frame of those that it has;
//! [`weir_cdm::schedule`] says when. A real gateway logs messages in a *journal*, and each frame names its
//! *slice*, the journal's records between two cuts. There is no journal here, so positions and bytes are
//! counted as if there were: one record for each message, and one *mark* for each timed cut. A cut's
//! *watermark* is the time up to which it accounts for the readings that have arrived. It trails the clock by
//! the *grace*, a wait for readings still on their way.

use weir_cdm::frame::{self, Catalogue, ChainWriter};
use weir_cdm::policy::Policy;
use weir_cdm::schedule::{self, MarkAction, OpenSlice, Schedule};
use weir_cdm::time::Time;
use weir_relay::files::Record;
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Event, Message, Relay};

use crate::cost::{Cost, CostMeter};
use crate::links::Links;
use crate::{AnalysisError, FILE_GATEWAY, Result};

/// The default of a gateway's `max_payload`. Larger messages are rejected.
const MAX_PAYLOAD_BYTES: usize = 256 << 10;
/// The size of the journal that `weir simulate` gives its gateway, which limits the size of a slice.
const JOURNAL_BYTES: u64 = 128 << 20;
/// What a journal record takes besides its topic and its payload.
const RECORD_OVERHEAD_BYTES: u64 = 27;
const MAX_NOTICES: usize = 5;

/// A cut that produced a frame.
#[derive(Clone, Copy, PartialEq)]
pub struct CutPoint {
    /// How many of the file's messages came before the cut.
    pub messages_before: usize,
    pub request: CutRequest,
}

/// The result of running a file.
#[derive(Default)]
pub struct DirectRun {
    /// The frames, each standing alone.
    pub frames: Vec<Vec<u8>>,
    /// The same frames as a gateway sends them, chained to each other.
    pub sent: Vec<Vec<u8>>,
    /// The cut of each frame. The last one follows the last message.
    pub cuts: Vec<CutPoint>,
    /// The first few distinct rejections and warnings.
    pub notices: Vec<String>,
}

impl DirectRun {
    /// Runs `records` in the order given. `run_number` is written into every frame.
    pub fn new(policy_text: &str, records: &[Record], run_number: u32) -> Result<Self> {
        // Messages are taken as they come, so this stream is never behind its input.
        let lagging = false;
        Self::with_slice_limit(
            policy_text,
            records,
            run_number,
            schedule::max_slice_bytes(JOURNAL_BYTES, lagging),
        )
    }

    fn with_slice_limit(
        policy_text: &str,
        records: &[Record],
        run_number: u32,
        max_slice_bytes: u64,
    ) -> Result<Self> {
        let start = records.first().map_or(0, |record| record.time);
        let mut runner = Runner {
            output: Self::default(),
            relay: open_relay(policy_text, run_number)?,
            schedule: Schedule::new(&Policy::from_toml(policy_text)?),
            max_slice_bytes,
            now: start,
            messages: 0,
            last_arrival: start,
            earliest: None,
            slice: CutRequest { run: run_number, ..CutRequest::default() },
            slice_bytes: 0,
        };
        for record in records {
            runner.advance_clock(record.time);
            runner.push(record);
        }
        let mut run = runner.finish();
        run.sent = chained(&run.frames)?;
        Ok(run)
    }

    /// Returns what the run costs. `policy` and `records` are those that it was made from.
    pub fn cost(&self, policy: &Policy, records: &[Record], links: Links) -> Cost {
        let mut meter = CostMeter::new(FILE_GATEWAY, policy, links);
        let mut next_message = 0;
        for (cut, frame) in self.cuts.iter().zip(&self.sent) {
            for record in &records[next_message..cut.messages_before] {
                meter.add_message(record.time, &record.topic, &record.payload);
            }
            meter.add_frame(cut.request.watermark, frame);
            next_message = cut.messages_before;
        }
        meter.finish()
    }
}

fn chained(frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    let mut catalogue = Catalogue::default();
    let mut chain = ChainWriter::default();
    let write = |bytes: &Vec<u8>| {
        frame::visit(bytes, &mut catalogue, drop)?;
        Ok(chain.write(bytes, &catalogue))
    };
    frames.iter().map(write).collect()
}

/// Returns the frames of another policy at the cuts of an earlier run. Each series then has its readings
/// in the same order in both runs, so that they can be compared one by one.
pub fn rerun(
    policy_text: &str,
    records: &[Record],
    run_number: u32,
    cuts: &[CutPoint],
) -> Result<Vec<Vec<u8>>> {
    let mut relay = open_relay(policy_text, run_number)?;
    let mut frames = Vec::new();
    let mut now = Time::MIN;
    let mut next_message = 0;
    for &CutPoint { messages_before, request } in cuts {
        for record in &records[next_message..messages_before] {
            now = now.max(record.time);
            let Some(message) = to_message(record, now) else { continue };
            // A policy that keeps more digits can fill the relay sooner, and then needs an extra cut.
            while relay.push([message]).taken == 0 {
                let extra = CutRequest { periodic: false, last: false, rejected: 0, ..request };
                frames.extend(relay.cut(&extra).map(|result| result.frame));
            }
        }
        frames.extend(relay.cut(&request).map(|result| result.frame));
        next_message = messages_before;
    }
    Ok(frames)
}

/// A run in progress.
struct Runner {
    output: DirectRun,
    relay: Relay<BuiltIn>,
    schedule: Schedule,
    max_slice_bytes: u64,
    /// The simulated clock, which never goes back.
    now: Time,
    /// How many messages have been pushed.
    messages: usize,
    last_arrival: Time,
    /// The time of the earliest reading that waits for a frame.
    earliest: Option<Time>,
    /// The open slice, as the request that would cut it.
    slice: CutRequest,
    /// What the open slice would take in a journal.
    slice_bytes: u64,
}

impl Runner {
    fn open_slice(&self) -> OpenSlice {
        let messages_cut = self.output.cuts.last().map_or(0, |cut| cut.messages_before);
        OpenSlice {
            has_messages: self.messages > messages_cut,
            earliest: self.earliest,
            is_too_large: self.slice_bytes >= self.max_slice_bytes,
        }
    }

    /// Moves the clock forward, and makes the timed cuts that come due on the way.
    fn advance_clock(&mut self, to: Time) {
        let mut watermark = self.schedule.watermark_at(self.now);
        let last_watermark = self.schedule.watermark_at(to);
        while watermark < last_watermark && self.open_slice().is_waiting() {
            watermark = self.schedule.next_watermark(watermark);
            // The mark is a journal record of its own, with no topic or payload.
            self.count_record(0);
            let is_timed = true;
            match self.schedule.action_at_mark(self.open_slice(), watermark, is_timed) {
                // No frame is due at this mark, so the slice stays open.
                MarkAction::Skip => {}
                MarkAction::PeriodicCut => {
                    let periodic = true;
                    self.cut(watermark, periodic);
                }
                MarkAction::Flush => {
                    let periodic = false;
                    self.cut(watermark, periodic);
                }
            }
        }
        self.now = self.now.max(to);
    }

    fn push(&mut self, record: &Record) {
        if let Some(message) = to_message(record, self.now) {
            let mut progress = self.relay.push([message]);
            if progress.taken == 0 {
                self.cut_early();
                progress = self.relay.push([message]);
            }
            self.earliest = progress.earliest;
            for event in progress.events {
                if let Event::Rejected { topic, cause, .. } | Event::Warning { topic, advice: cause } = event
                {
                    self.add_notice(&topic, &cause);
                }
            }
            self.count_record(record.topic.len() + record.payload.len());
        } else {
            self.slice.rejected += 1;
            self.add_notice(
                &record.topic,
                &format!("a message is over max_payload, {MAX_PAYLOAD_BYTES} bytes"),
            );
            // A journal keeps only the size of such a payload.
            self.count_record(record.topic.len() + size_of::<u64>());
        }
        self.messages += 1;
        self.last_arrival = self.now;
        // A gateway checks this after each batch of messages, so it may cut a few messages later.
        if self.open_slice().is_too_large {
            self.cut_early();
        }
    }

    /// Lets the last grace run out, and ends the run.
    fn finish(mut self) -> DirectRun {
        self.advance_clock(self.schedule.end_of_grace(self.now));
        self.slice.last = true;
        let periodic = false;
        self.cut(schedule::closing_watermark(self.last_arrival), periodic);
        self.output
    }

    fn count_record(&mut self, body_bytes: usize) {
        self.slice.length += 1;
        self.slice_bytes += RECORD_OVERHEAD_BYTES + body_bytes as u64;
    }

    /// Cuts before the clock asks for it, because the relay is full or the slice is too large.
    fn cut_early(&mut self) {
        let periodic = false;
        self.cut(self.schedule.watermark_at(self.last_arrival), periodic);
    }

    /// Asks the relay for a frame. The relay may put a `periodic` cut off, and the slice then stays open.
    fn cut(&mut self, watermark: Time, periodic: bool) {
        let request = CutRequest { watermark, periodic, ..self.slice };
        let Some(result) = self.relay.cut(&request) else { return };
        self.output.frames.push(result.frame);
        self.output.cuts.push(CutPoint { messages_before: self.messages, request });
        self.earliest = result.earliest;
        self.slice =
            CutRequest { run: request.run, start: request.start + request.length, ..CutRequest::default() };
        self.slice_bytes = 0;
    }

    fn add_notice(&mut self, topic: &str, cause: &str) {
        let notices = &mut self.output.notices;
        let notice = format!("on {topic}: {cause}");
        if notices.len() < MAX_NOTICES && !notices.contains(&notice) {
            notices.push(notice);
        }
    }
}

fn open_relay(policy_text: &str, run_number: u32) -> Result<Relay<BuiltIn>> {
    let carried_state = &[];
    let mut relay = Relay::open(policy_text, carried_state, run_number).map_err(AnalysisError::Relay)?;
    relay.allow_frame_version(2);
    Ok(relay)
}

/// Returns `None` if the payload is too large for a gateway to accept.
fn to_message(Record { topic, payload, retain, .. }: &Record, arrival: Time) -> Option<Message<'_>> {
    (payload.len() <= MAX_PAYLOAD_BYTES).then_some(Message { topic, payload, arrival, retain: *retain })
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::{MINUTE, SECOND};

    use super::*;
    use crate::memory_store::MemoryStore;
    use crate::test_data::{START, policy, records};

    #[test]
    fn each_period_is_cut_when_its_grace_has_run_out() {
        let run = DirectRun::new(&policy(""), &records([1.0; 150]), 1).unwrap();
        let cuts: Vec<_> =
            run.cuts.iter().map(|cut| (cut.messages_before, cut.request.watermark - START)).collect();
        assert_eq!(cuts, [(70, MINUTE), (130, 2 * MINUTE), (150, 149 * SECOND)]);
        assert!(run.cuts[2].request.last);
    }

    #[test]
    fn a_slice_that_reaches_the_limit_is_cut_early_and_loses_nothing() {
        let records = records([1.0; 35]);
        let record_bytes = RECORD_OVERHEAD_BYTES + (records[0].topic.len() + records[0].payload.len()) as u64;
        let run = DirectRun::with_slice_limit(
            &policy(""),
            &records,
            1,
            10 * record_bytes + RECORD_OVERHEAD_BYTES - 1,
        )
        .unwrap();
        assert_eq!(run.cuts[0].messages_before, 10);
        assert!(run.cuts.len() >= 4 && run.cuts.iter().all(|cut| cut.request.length <= 11));
        assert_eq!(MemoryStore::decode(&run.frames).unwrap().ledger.counted, 35);
    }

    #[test]
    fn an_oversize_message_is_rejected_and_counted() {
        let mut records = records([1.0; 3]);
        records[1].payload = vec![b' '; MAX_PAYLOAD_BYTES + 1];
        let run = DirectRun::new(&policy(""), &records, 1).unwrap();
        let ledger = MemoryStore::decode(&run.frames).unwrap().ledger;
        assert_eq!((ledger.counted, ledger.messages()), (2, 3));
        assert!(run.notices[0].contains("max_payload"));
    }
}
