//! The intake is the way into the journals. It routes each message to the streams whose topic
//! filter matches, and writes a *mark* wherever a stream's worker is to cut a frame.
//!
//! Marks are written under the same lock as messages, so a message that arrives after a cut is due
//! always lies after its mark. The clock is read under that lock too. Otherwise a writer that had waited
//! for the lock could bring a time from before the last mark, which would look like a step of the clock
//! and cost two more frames. A stream with nothing to cut gets no marks.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use weir_cdm::billing::packet_size;
use weir_cdm::control::site::SeenTopic;
use weir_cdm::policy::Priority;
use weir_cdm::time::Time;
use weir_cdm::topic::TopicPattern;
use weir_mqtt::Publication;

use crate::clock::Clock;
use crate::journal::{Record, Writer};
use crate::lock;
use crate::policy_text::PolicyText;
use crate::shedding::{Decimator, ShedNotices};
use crate::stream::{Command, Stream};
use crate::topic_survey::TopicSurvey;
use crate::wakeup::Wakeups;

/// Writes to the journals of all live streams. Its methods may block on the disk.
pub struct Intake {
    /// Held over writes to the disk.
    writers: Mutex<Writers>,
    /// Has a lock of its own, so that it can be read while the disk is slow.
    published: Mutex<Published>,
    wakeups: Arc<Wakeups>,
}

#[derive(Default)]
struct Writers {
    streams: Vec<StreamWriter>,
    max_payload_bytes: usize,
    survey: TopicSurvey,
}

#[derive(Default)]
struct Published {
    status: IntakeStatus,
    /// By the stream's name.
    received: BTreeMap<String, Received>,
}

#[derive(Clone, Debug, Default)]
pub struct IntakeStatus {
    pub counts: IntakeCounts,
    /// Why the last messages could not be journalled, or `None` if they were.
    pub refusal: Option<String>,
}

/// What the intake has taken since the gateway started.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntakeCounts {
    /// The messages that matched at least one stream.
    pub messages: u64,
    /// Their size as MQTT packets at QoS 1.
    pub bytes: u64,
    /// The messages that matched no stream.
    pub unmatched: u64,
    /// The messages that matched a stream and were left out, because one of central's sinks had published them.
    pub from_sinks: u64,
}

/// What one stream has been sent in its live run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Received {
    pub messages: u64,
    /// Their size as MQTT packets at QoS 1.
    pub bytes: u64,
    /// When the worker's present backlog began: the earliest time at which a record has been appended
    /// since the worker had last read the whole journal. No unread message has arrived before this.
    pub unread_since: Time,
}

/// The writing end of one stream's journal.
struct StreamWriter {
    stream: Arc<Stream>,
    pattern: TopicPattern,
    journal: Writer,
    marks: MarkState,
    priority: Priority,
    has_decoder: bool,
    decimator: Decimator,
    shed_notices: ShedNotices,
    batch: Batch,
}

/// One stream's part of the messages being written.
#[derive(Default)]
struct Batch {
    keep_one_in: u16,
    /// The messages that matched, including those that were shed.
    messages: u64,
    bytes: u64,
    /// The shed messages that have no record of their own.
    shed: u64,
}

/// What decides whether a mark is due.
#[derive(Clone, Copy, Default)]
struct MarkState {
    /// The schedule's watermark when the clock was last looked at.
    watermark: Time,
    /// There are messages after the last mark.
    has_unmarked_messages: bool,
}

impl Intake {
    pub(crate) fn new(wakeups: Arc<Wakeups>) -> Self {
        Self { writers: Mutex::default(), published: Mutex::default(), wakeups }
    }

    pub fn status(&self) -> IntakeStatus {
        lock(&self.published).status.clone()
    }

    pub(crate) fn received(&self, stream: &str) -> Received {
        lock(&self.published).received.get(stream).copied().unwrap_or_default()
    }

    /// Of a message with a larger payload, only the topic and the size are journalled.
    pub(crate) fn set_max_payload(&self, bytes: usize) {
        lock(&self.writers).max_payload_bytes = bytes;
    }

    /// Sets the filters under which topics that no stream takes are remembered.
    pub(crate) fn set_survey_filters(&self, filters: &[String]) {
        lock(&self.writers).survey.set_filters(filters);
    }

    /// Returns those topics, and whether there are more.
    pub(crate) fn untaken_topics(&self) -> (Vec<SeenTopic>, bool) {
        lock(&self.writers).survey.topics()
    }

    /// Begins a run of the stream, for the messages that match `pattern`.
    pub(crate) fn begin_run(&self, stream: Arc<Stream>, pattern: TopicPattern, run: u32) {
        lock(&self.published).received.insert(stream.name.clone(), Received::default());
        let Writers { streams, survey, .. } = &mut *lock(&self.writers);
        survey.forget(|topic| pattern.matches(topic));
        streams.push(StreamWriter {
            journal: Writer::begin(stream.journal.clone(), run),
            stream,
            pattern,
            marks: MarkState::default(),
            priority: Priority::default(),
            has_decoder: false,
            decimator: Decimator::default(),
            shed_notices: ShedNotices::default(),
            batch: Batch::default(),
        });
    }

    /// Ends the runs of the streams that `should_end` selects. Their workers then make their last frames.
    pub(crate) fn end_runs(&self, mut should_end: impl FnMut(&Stream) -> bool) {
        for writer in lock(&self.writers).streams.extract_if(.., |writer| should_end(&writer.stream)) {
            drop(writer.journal);
            writer.stream.wake_worker();
            self.wakeups.uplink.notify();
        }
    }

    /// Journals all of the messages or none.
    pub(crate) fn append(&self, messages: &[Publication], clock: impl Clock) -> io::Result<()> {
        let Writers { streams, max_payload_bytes, survey } = &mut *lock(&self.writers);
        let arrival = clock.now();
        let mut added = IntakeCounts::default();
        let written = self.write(streams, arrival, |streams| {
            added = route(streams, survey, messages, arrival, *max_payload_bytes);
        });
        let Published { status, received } = &mut *lock(&self.published);
        status.refusal = written.as_ref().err().map(io::Error::to_string);
        written?;
        status.counts.messages += added.messages;
        status.counts.bytes += added.bytes;
        status.counts.unmatched += added.unmatched;
        if status.counts.from_sinks == 0 && added.from_sinks > 0 {
            tracing::warn!(
                "a sink of central publishes on a stream's topics; its messages are not taken for readings"
            );
        }
        status.counts.from_sinks += added.from_sinks;
        for StreamWriter { stream, batch, .. } in streams.iter().filter(|writer| writer.batch.messages > 0) {
            let Some(received) = received.get_mut(&stream.name) else { continue };
            // Central is told the size of a stream's messages as soon as there is one.
            if received.messages == 0 {
                self.wakeups.uplink.notify();
            }
            received.messages += batch.messages;
            received.bytes += batch.bytes;
        }
        Ok(())
    }

    /// Marks the cuts that have come due. A mark that cannot be written stays due.
    pub fn tick(&self, clock: impl Clock) {
        let streams = &mut lock(&self.writers).streams;
        let _ = self.write(streams, clock.now(), |_| {});
    }

    /// Returns when [`Intake::tick`] is next needed, which is `now` if a mark is overdue. Returns
    /// `None` if no stream has anything to cut. Whatever brings the time forward notifies `Wakeups::cuts`.
    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        lock(&self.writers).streams.iter().filter_map(|writer| writer.next_mark(now)).min()
    }

    /// Asks the streams that `should_cut` selects for a cut now, as before a change of module.
    pub fn cut(&self, should_cut: impl Fn(&Stream) -> bool, clock: impl Clock) {
        let streams = &mut lock(&self.writers).streams;
        let _ = self.write(streams, clock.now(), |streams| {
            streams
                .iter_mut()
                .filter(|writer| should_cut(&writer.stream))
                .for_each(|writer| writer.mark(false));
        });
    }

    /// Has a stream switch to `policy`. With `at_once` the stream is cut here, so the policy applies to
    /// every message from now on. Otherwise it applies from the stream's next cut.
    pub(crate) fn change_policy(
        &self,
        name: &str,
        policy: Arc<PolicyText>,
        at_once: bool,
        clock: impl Clock,
    ) {
        let streams = &mut lock(&self.writers).streams;
        let index = streams.iter().position(|writer| writer.stream.name == name);
        let _ = self.write(streams, clock.now(), |streams| {
            if at_once && let Some(index) = index {
                streams[index].mark(false);
            }
        });
        if let Some(index) = index {
            let writer = &mut streams[index];
            writer.pattern = policy.policy.topic.clone();
            let from_position = writer.stream.journal.next_position();
            writer.stream.send(Command::ChangePolicy { policy, from_position });
        }
    }

    /// Writes the marks that are due and then the records that `add` adds, to all journals or to none.
    fn write(
        &self,
        streams: &mut [StreamWriter],
        now: Time,
        add: impl FnOnce(&mut [StreamWriter]),
    ) -> io::Result<()> {
        let marks_before: Vec<_> = streams.iter().map(|writer| writer.marks).collect();
        streams.iter_mut().for_each(|writer| writer.mark_if_due(now));
        add(streams);
        let staged = streams.iter_mut().try_for_each(|writer| writer.journal.stage());
        for (writer, before) in streams.iter_mut().zip(marks_before) {
            if staged.is_err() {
                writer.journal.discard();
                writer.marks = before;
                // The discarded records may have included notices, which are then needed again.
                writer.shed_notices = ShedNotices::default();
                // A full journal may have begun a new segment, so that the worker can release the last.
                writer.stream.wake_worker();
                self.wakeups.shedder.notify();
            } else if writer.journal.has_batch() {
                self.publish(writer, now);
                if writer.marks.has_unmarked_messages && !before.has_unmarked_messages {
                    self.wakeups.cuts.notify();
                }
            }
        }
        staged
    }

    /// Lets the worker see a stream's staged records, and wakes the loops that they concern.
    fn publish(&self, writer: &mut StreamWriter, now: Time) {
        let stream = &writer.stream;
        // A worker sleeps while it has nothing to read, so its own status cannot say since when it lags.
        let position = stream.journal.next_position();
        // A worker that is still reading an earlier run is at position 0 of the live one.
        let has_read_all =
            stream.read_status(|status| status.read_to >= position && (position > 0 || status.is_caught_up));
        if let Some(received) = lock(&self.published).received.get_mut(&stream.name) {
            // The minimum matters only if the clock has stepped back.
            received.unread_since = if has_read_all { now } else { received.unread_since.min(now) };
        }
        writer.journal.publish();
        // Central has to hear that the stream is no longer idle, even if its worker is held up.
        if stream.read_status(|status| status.is_idle) {
            self.wakeups.uplink.notify();
        }
        stream.wake_worker();
        self.wakeups.sync.notify();
        self.wakeups.shedder.notify();
    }
}

/// Adds each message to the batch of every stream that it matches, and returns the counts.
fn route(
    streams: &mut [StreamWriter],
    survey: &mut TopicSurvey,
    messages: &[Publication],
    arrival: Time,
    max_payload_bytes: usize,
) -> IntakeCounts {
    let highest = streams.iter().map(|writer| writer.priority).max().unwrap_or_default();
    let has_several = streams.len() > 1;
    streams.iter_mut().for_each(|writer| writer.begin_batch(highest, has_several));
    let mut counts = IntakeCounts::default();
    for message in messages {
        let Publication { topic, payload, replay, oversize, is_from_sink, .. } = message;
        if *is_from_sink && streams.iter().any(|writer| writer.pattern.matches(topic)) {
            counts.from_sinks += 1;
            continue;
        }
        // The broker has already dropped the payload of a message that was too large for it.
        let record = match *oversize {
            Some(size) => Record::Oversize { topic, size: size as u64, arrival },
            None if payload.len() > max_payload_bytes => {
                Record::Oversize { topic, size: payload.len() as u64, arrival }
            }
            None => Record::Message { topic, payload, arrival, retain: *replay },
        };
        let packet_bytes = packet_size(topic, payload.len());
        let mut is_matched = false;
        for writer in streams.iter_mut().filter(|writer| writer.pattern.matches(topic)) {
            writer.add_message(topic, &record, arrival, packet_bytes);
            is_matched = true;
        }
        if is_matched {
            counts.messages += 1;
            counts.bytes += packet_bytes;
        } else {
            counts.unmatched += 1;
            survey.observe(message);
        }
    }
    // Shed messages are counted in the same write as the rest, so that no crash can leave them uncounted.
    for writer in streams.iter_mut().filter(|writer| writer.batch.shed > 0) {
        writer.journal.add(&Record::Shed { topic: "", count: writer.batch.shed, arrival });
    }
    counts
}

impl StreamWriter {
    /// Decides how far to thin the next batch. A full journal holds up every device, which loses
    /// nothing. So a stream is thinned only if its priority is low, or below the `highest` of any stream, or if
    /// it has a decoder, whose slowness must not hold up the other streams.
    fn begin_batch(&mut self, highest: Priority, has_other_streams: bool) {
        let may_be_slow = self.has_decoder && has_other_streams && self.priority != Priority::Critical;
        let gives_way = self.priority == Priority::Low || self.priority < highest || may_be_slow;
        let keep_one_in = if gives_way { Decimator::keep_one_in(self.stream.journal.fill()) } else { 1 };
        self.batch = Batch { keep_one_in, ..Batch::default() };
    }

    fn add_message(&mut self, topic: &str, record: &Record<'_>, arrival: Time, packet_bytes: u64) {
        if self.decimator.keeps(topic, self.batch.keep_one_in) {
            self.journal.add(record);
            self.shed_notices.handle_kept(topic);
        } else if self.shed_notices.handle_shed(topic) {
            self.journal.add(&Record::Shed { topic, count: 1, arrival });
        } else {
            self.batch.shed += 1;
        }
        self.batch.messages += 1;
        self.batch.bytes += packet_bytes;
        self.marks.has_unmarked_messages = true;
    }

    /// Any change of the watermark is a cut, so a clock that steps either way cannot stall the stream.
    fn mark_if_due(&mut self, now: Time) {
        let policy = self.stream.policy();
        self.priority = policy.policy.priority;
        self.has_decoder = policy.policy.decoder.is_some();
        let watermark = policy.schedule().watermark_at(now);
        if watermark != self.marks.watermark {
            self.marks.watermark = watermark;
            self.mark(true);
        }
    }

    /// Adds a mark, unless there is nothing to cut. `periodic` is set if the clock calls for it.
    fn mark(&mut self, periodic: bool) {
        if self.has_anything_to_cut() {
            self.journal.add(&Record::Cut { watermark: self.marks.watermark, periodic });
            self.marks.has_unmarked_messages = false;
        }
    }

    /// The worker may hold readings back at a cut, and then needs another with no new message.
    fn has_anything_to_cut(&self) -> bool {
        self.marks.has_unmarked_messages || self.stream.read_status(|status| status.needs_cut)
    }

    fn next_mark(&self, now: Time) -> Option<Time> {
        if !self.has_anything_to_cut() {
            return None;
        }
        let schedule = self.stream.policy().schedule();
        let is_overdue = schedule.watermark_at(now) != self.marks.watermark;
        Some(if is_overdue { now } else { schedule.next_cut_after(now) })
    }
}
