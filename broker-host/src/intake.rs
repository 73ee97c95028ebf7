//! The way into the journals: messages by topic, and a mark whenever a cut is due.

use std::io;
use std::sync::Arc;

use weir_cdm::billing::packet_size;
use weir_cdm::policy::Priority;
use weir_cdm::time::{self, Time};
use weir_cdm::topic::TopicPattern;
use weir_mqtt::Publication;

use crate::journal::{Record, Writer};
use crate::shedding::Sieve;
use crate::stream::{PolicyText, Stream};

#[derive(Default)]
pub struct Intake {
    lanes: Vec<Lane>,
    pub max_payload: usize,
    pub counts: Counts,
    /// Why the last messages could not be journalled, if they could not.
    pub refusal: Option<String>,
}

/// Since the gateway started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub messages: u64,
    /// As MQTT packets at QoS 1.
    pub bytes: u64,
    /// Messages on no stream's topic.
    pub unmatched: u64,
}

struct Lane {
    stream: Arc<Stream>,
    pattern: TopicPattern,
    writer: Writer,
    progress: Progress,
    priority: Priority,
    sieve: Sieve,
    /// Of the batch being written.
    batch: Batch,
}

#[derive(Default)]
struct Batch {
    /// One message in this many is kept.
    mesh: u16,
    shed: u64,
    messages: u64,
    bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The period's end that was last found to be past its grace.
    boundary: Time,
    /// There are messages after the last mark.
    unmarked: bool,
}

impl Intake {
    /// Begins a run of the stream.
    pub fn add(&mut self, stream: Arc<Stream>, pattern: TopicPattern, run: u32) {
        let writer = Writer::begin(stream.journal.clone(), run);
        self.lanes.push(Lane {
            stream,
            pattern,
            writer,
            progress: Progress::default(),
            priority: Priority::default(),
            sieve: Sieve::default(),
            batch: Batch::default(),
        });
    }

    /// Ends the runs of these streams.
    pub fn close(&mut self, mut closing: impl FnMut(&Stream) -> bool) {
        self.lanes.retain(|lane| !closing(&lane.stream));
    }

    /// Journals all of the messages or none.
    pub fn append(&mut self, messages: &[Publication], arrival: Time) -> io::Result<()> {
        let (mut counts, max_payload) = (self.counts, self.max_payload);
        let written = self.write(arrival, |lanes| {
            let highest = lanes.iter().map(|lane| lane.priority).max().unwrap_or_default();
            lanes.iter_mut().for_each(|lane| lane.begin_batch(highest));
            for Publication { topic, payload, replay, oversize, .. } in messages {
                let record = match oversize.or((payload.len() > max_payload).then_some(payload.len())) {
                    Some(size) => Record::Oversize { topic, size: size as u64, arrival },
                    None => Record::Message { topic, payload, arrival, retain: *replay },
                };
                let (mut matched, size) = (false, packet_size(topic, payload.len()));
                for lane in lanes.iter_mut().filter(|lane| lane.pattern.matches(topic)) {
                    if lane.sieve.keeps(topic, lane.batch.mesh) {
                        lane.writer.add(&record);
                    } else {
                        lane.batch.shed += 1;
                    }
                    (lane.batch.messages, lane.batch.bytes) =
                        (lane.batch.messages + 1, lane.batch.bytes + size);
                    (lane.progress.unmarked, matched) = (true, true);
                }
                counts.messages += u64::from(matched);
                counts.unmatched += u64::from(!matched);
                counts.bytes += if matched { size } else { 0 };
            }
            // In the same write as the rest, so that no crash can leave them uncounted.
            for lane in lanes.iter_mut().filter(|lane| lane.batch.shed > 0) {
                lane.writer.add(&Record::Shed { count: lane.batch.shed, arrival });
            }
        });
        self.refusal = written.as_ref().err().map(io::Error::to_string);
        written?;
        self.counts = counts;
        for Lane { stream, batch, .. } in self.lanes.iter().filter(|lane| lane.batch.messages > 0) {
            let received = &mut stream.state().received;
            *received = (received.0 + batch.messages, received.1 + batch.bytes);
        }
        Ok(())
    }

    /// Marks the cuts that have come due. One that cannot be written is due again at the next call.
    pub fn tick(&mut self, now: Time) {
        let _ = self.write(now, |_| {});
    }

    /// Asks every stream for a cut now, as before a swap.
    pub fn cut_all(&mut self, now: Time) {
        let _ = self.write(now, |lanes| lanes.iter_mut().for_each(|lane| lane.mark(false)));
    }

    /// Has a stream take up a policy for the messages that arrive from now on, or after its next cut.
    pub fn change_policy(&mut self, name: &str, policy: Arc<PolicyText>, at_once: bool, now: Time) {
        let _ = self.write(now, |lanes| {
            lanes
                .iter_mut()
                .filter(|lane| at_once && lane.stream.name == name)
                .for_each(|lane| lane.mark(false))
        });
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.stream.name == name) {
            lane.pattern = policy.policy.topic.clone();
            let position = lane.stream.journal.live().map_or(0, |(_, next)| next);
            lane.stream.state().wanted = Some((policy, position));
        }
    }

    fn write(&mut self, now: Time, add: impl FnOnce(&mut [Lane])) -> io::Result<()> {
        let before: Vec<_> = self.lanes.iter().map(|lane| lane.progress).collect();
        self.lanes.iter_mut().for_each(|lane| lane.mark_if_due(now));
        add(&mut self.lanes);
        let staged = self.lanes.iter_mut().try_for_each(|lane| lane.writer.stage());
        for (lane, before) in self.lanes.iter_mut().zip(before) {
            if staged.is_ok() {
                lane.writer.publish();
            } else {
                lane.writer.discard();
                lane.progress = before;
            }
        }
        staged
    }
}

impl Lane {
    /// A full journal holds up every device. That loses nothing, so a stream is thinned only if it is
    /// low, or would hold up one of higher priority.
    fn begin_batch(&mut self, highest: Priority) {
        let gives_way = self.priority == Priority::Low || self.priority < highest;
        self.batch = Batch {
            mesh: if gives_way { Sieve::mesh(self.stream.journal.fill()) } else { 1 },
            ..Batch::default()
        };
    }

    /// Any change of boundary is a cut, so a clock that steps either way cannot stall the stream.
    fn mark_if_due(&mut self, now: Time) {
        let policy = self.stream.state().running.clone();
        self.priority = policy.policy.priority;
        let boundary = time::floor(now - policy.policy.grace().nanos(), policy.policy.period.nanos());
        if std::mem::replace(&mut self.progress.boundary, boundary) != boundary {
            self.mark(true);
        }
    }

    fn mark(&mut self, periodic: bool) {
        if std::mem::take(&mut self.progress.unmarked) || self.stream.state().waiting {
            self.writer.add(&Record::Cut { watermark: self.progress.boundary, periodic });
        }
    }
}
