//! The way into the journals: messages by topic, and a mark whenever a cut is due.

use std::io;
use std::sync::Arc;

use weir_cdm::time::{self, Time};
use weir_cdm::topic::TopicPattern;
use weir_mqtt::Publication;

use crate::journal::{Record, Writer};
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
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The period's end that was last found to be past its grace.
    boundary: Time,
    /// There are messages after the last mark.
    unmarked: bool,
}

/// The size of a message as an MQTT 3.1.1 PUBLISH at QoS 1.
pub fn packet_size(topic: &str, payload: usize) -> u64 {
    let body = (4 + topic.len() + payload) as u64;
    2 + u64::from(body.ilog2() / 7) + body
}

impl Intake {
    /// Begins a run of the stream.
    pub fn add(&mut self, stream: Arc<Stream>, pattern: TopicPattern, run: u32) {
        let writer = Writer::begin(stream.journal.clone(), run);
        self.lanes.push(Lane { stream, pattern, writer, progress: Progress::default() });
    }

    /// Ends the runs of these streams.
    pub fn close(&mut self, mut closing: impl FnMut(&Stream) -> bool) {
        self.lanes.retain(|lane| !closing(&lane.stream));
    }

    /// Journals all of the messages or none. `retain` is kept only for a broker's replays.
    pub fn append(&mut self, messages: &[Publication], from_broker: bool, arrival: Time) -> io::Result<()> {
        let (mut counts, max_payload) = (self.counts, self.max_payload);
        let written = self.write(arrival, |lanes| {
            for Publication { topic, payload, retain, oversize } in messages {
                let record = match oversize.or((payload.len() > max_payload).then_some(payload.len())) {
                    Some(size) => Record::Oversize { topic, size: size as u64, arrival },
                    None => Record::Message { topic, payload, arrival, retain: *retain && from_broker },
                };
                let mut matched = false;
                for lane in lanes.iter_mut().filter(|lane| lane.pattern.matches(topic)) {
                    lane.writer.add(&record);
                    (lane.progress.unmarked, matched) = (true, true);
                }
                counts.messages += u64::from(matched);
                counts.unmatched += u64::from(!matched);
                counts.bytes += if matched { packet_size(topic, payload.len()) } else { 0 };
            }
        });
        self.refusal = written.as_ref().err().map(io::Error::to_string);
        written.map(|()| self.counts = counts)
    }

    /// Marks the cuts that have come due. One that cannot be written is due again at the next call.
    pub fn tick(&mut self, now: Time) {
        let _ = self.write(now, |_| {});
    }

    /// Asks every stream for a cut now, as before a swap.
    pub fn cut_all(&mut self, now: Time) {
        let _ = self.write(now, |lanes| lanes.iter_mut().for_each(|lane| lane.mark(false)));
    }

    /// Has a stream take up a policy for the messages that arrive from now on.
    pub fn change_policy(&mut self, name: &str, policy: Arc<PolicyText>, now: Time) {
        let _ = self.write(now, |lanes| {
            lanes.iter_mut().filter(|lane| lane.stream.name == name).for_each(|lane| lane.mark(false))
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
    /// Any change of boundary is a cut, so a clock that steps either way cannot stall the stream.
    fn mark_if_due(&mut self, now: Time) {
        let policy = self.stream.state().running.clone();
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
