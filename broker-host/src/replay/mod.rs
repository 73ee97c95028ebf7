//! Runs a relay module over a *slice*, which is the part of a journal between two cuts.
//!
//! A frame is a pure function of a slice and a [`Checkpoint`]: the module, its policy and the state
//! that it carried over from the cut before, and likewise the stream's decoder if it has one. So this one
//! operation makes live frames, recovers from a crash, tries out a new module and answers a drill-down.
//!
//! A module is not trusted. Whatever it returns is checked here, and a wrong answer is a [`Fault`].

mod decoding;

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_cdm::frame::{self, Catalogue, Slice};
use weir_cdm::sparkplug::SparkplugTopic;
use weir_cdm::time::Time;

use crate::host::{CutRequest, Event, FailedCall, Fault, Instance, Limits, Message, Module};
use crate::journal::{Ahead, Journal, Reader, Record};
use crate::spool::{Checkpoint, EncodedFrame, SliceRecord};
pub(crate) use decoding::Decoding;

/// The most messages that a module is given in one call.
const MAX_BATCH_MESSAGES: usize = 512;

/// The modules that a checkpoint names, ready to run.
pub(crate) struct Pipeline {
    pub relay: Arc<Module>,
    pub limits: Limits,
    pub decoder: Option<Arc<Module>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReplayError {
    /// The module trapped, passed a limit or gave a wrong answer.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The decoder failed on a message that is not quarantined, which says nothing about the relay.
    #[error(transparent)]
    Decoder(Fault),
    /// The journal or the spool failed, which says nothing about the module.
    #[error(transparent)]
    Storage(#[from] anyhow::Error),
}

/// Why [`SliceRun::advance`] has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    /// A batch of records has been read, and more may follow.
    Batch,
    /// The position to stop at has been reached.
    Limit,
    /// A mark has been read, which asks for a cut.
    Mark { watermark: Time, periodic: bool },
    /// The module takes no more messages until the next cut.
    Full,
    /// The decoder has failed on the next message, as [`SliceRun::decoder_failure`] says. The slice can go on
    /// once that message is quarantined.
    DecoderFailed,
    /// The journal has been read to its end, and is still being written.
    NothingYet,
    /// The records from here up to this position are damaged or gone.
    Gap(u64),
    /// The journal's run has ended. `torn` is set if it ends in bytes that are no record.
    End { torn: bool },
}

/// What has gone into the open slice so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SliceCounts {
    /// All messages, including the three kinds below, which the module is not given.
    pub messages: u64,
    oversize: u64,
    quarantined: u64,
    shed: u64,
    /// The size of the slice's records in the journal.
    pub bytes: u64,
}

/// Where in a journal a slice starts, and the generation of the catalogue that its frame uses.
#[derive(Clone, Copy)]
pub(crate) struct SliceStart {
    pub run: u32,
    pub position: u64,
    pub generation: u32,
}

/// How a slice is to end.
#[derive(Clone, Copy)]
pub(crate) struct SliceEnd {
    /// The time before which all readings are taken to have arrived.
    pub watermark: Time,
    /// The clock called for the cut, so the module may hold readings back or postpone it.
    pub periodic: bool,
    /// The slice is the last of its run.
    pub last: bool,
}

/// What a cut produces.
pub(crate) struct CutOutput {
    pub frame: EncodedFrame,
    /// The state that the module carries into the next slice, or `None` if that has not changed.
    pub state: Option<Vec<u8>>,
    /// The state that the decoder carries into the next slice, if the stream has one.
    pub decoder_state: Option<Vec<u8>>,
}

/// An instance of a module that is being fed from a journal. After a cut it goes on with the next slice.
pub(crate) struct SliceRun {
    instance: Instance,
    decoding: Option<Decoding>,
    /// Set at a [`Pause::DecoderFailed`].
    pub decoder_failure: Option<FailedCall>,
    reader: Reader,
    run: u32,
    generation: u32,
    /// The position at which the open slice starts.
    pub start: u64,
    /// The position up to which records have been offered to the module, even if it then failed.
    pub offered_to: u64,
    pub counts: SliceCounts,
    /// When the last message that was read arrived at the gateway.
    pub last_arrival: Option<Time>,
    /// The time of the earliest reading that the module holds for a later frame.
    pub earliest: Option<Time>,
    /// The alarms, warnings and other events that the caller has not taken yet.
    pub events: Vec<Event>,
    /// When each message of the last batch arrived.
    pub arrivals: Vec<Time>,
}

impl SliceRun {
    pub fn begin(
        pipeline: &Pipeline,
        checkpoint: &Checkpoint,
        journal: &Arc<Journal>,
        SliceStart { run, position, generation }: SliceStart,
    ) -> Result<Self, Fault> {
        let mut instance =
            pipeline.relay.open(pipeline.limits, &checkpoint.policy, &checkpoint.state, generation)?;
        // An empty batch reveals whether the carried state holds readings.
        let earliest = instance.push(&[])?.earliest;
        Ok(Self {
            instance,
            decoding: checkpoint
                .decoder
                .as_ref()
                .map(|decoder| Decoding::new(pipeline.decoder.clone(), &decoder.state, &checkpoint.policy)),
            decoder_failure: None,
            reader: Reader::new(journal.clone(), run, position),
            run,
            generation,
            start: position,
            offered_to: position,
            counts: SliceCounts::default(),
            last_arrival: None,
            earliest,
            events: Vec::new(),
            arrivals: Vec::new(),
        })
    }

    /// Returns the position of the next record to read.
    pub fn position(&self) -> u64 {
        self.reader.position()
    }

    /// Reads either one batch of messages from before `limit`, which it feeds to the module, or one
    /// record of another kind. Messages at the positions in `quarantine` are only counted.
    pub fn advance(&mut self, limit: u64, quarantine: &BTreeSet<u64>) -> Result<Pause, ReplayError> {
        let position = self.position();
        self.arrivals.clear();
        if position >= limit {
            return Ok(Pause::Limit);
        }
        let ahead = self.reader.peek();
        match ahead.map_err(|error| anyhow::Error::from(error).context("cannot read the journal"))? {
            Ahead::Records => {}
            Ahead::NothingYet => return Ok(Pause::NothingYet),
            Ahead::Gap(next) => return Ok(Pause::Gap(next)),
            Ahead::End { torn } => return Ok(Pause::End { torn }),
        }
        let mut messages = Vec::new();
        let mut sizes = Vec::new();
        let mut other_record = None;
        for (index, (record, size)) in (position..limit).zip(self.reader.records()).take(MAX_BATCH_MESSAGES) {
            match record {
                Record::Message { topic, payload, arrival, retain } if !quarantine.contains(&index) => {
                    messages.push(Message { topic, payload, arrival, retain });
                    sizes.push(size);
                }
                _ => {
                    if messages.is_empty() {
                        other_record = Some(record);
                        sizes.push(size);
                    }
                    break;
                }
            }
        }
        let mut records_read = 1;
        let mut pause = Pause::Batch;
        match other_record {
            Some(Record::Cut { watermark, periodic }) => pause = Pause::Mark { watermark, periodic },
            Some(Record::Oversize { topic, size, arrival }) => {
                self.offered_to = position + 1;
                if !quarantine.contains(&position) {
                    report_withheld(&mut self.instance, topic, arrival)?;
                }
                let body = format!("a message of {size} bytes is over max_payload").into_bytes();
                self.events.push(Event { kind: "rejected".into(), topic: topic.into(), body });
                self.counts.oversize += 1;
                self.counts.messages += 1;
                self.last_arrival = Some(arrival);
            }
            Some(Record::Shed { topic, count, arrival }) => {
                self.offered_to = position + 1;
                if !quarantine.contains(&position) {
                    report_withheld(&mut self.instance, topic, arrival)?;
                }
                self.counts.shed += count;
                self.counts.messages += count.max(1);
                self.last_arrival = Some(arrival);
            }
            Some(Record::Message { arrival, .. }) => {
                self.counts.quarantined += 1;
                self.counts.messages += 1;
                self.last_arrival = Some(arrival);
            }
            None => {
                let (decoded, failure) =
                    self.decoding.as_ref().map(|decoding| decoding.decode(&messages)).unwrap_or_default();
                if self.decoding.is_some() {
                    messages.truncate(decoded.len());
                    for (message, decoded) in messages.iter_mut().zip(&decoded) {
                        message.payload = &decoded.envelope;
                    }
                }
                self.offered_to = position + messages.len() as u64;
                let progress = self.instance.push(&messages)?;
                let taken = progress.taken as usize;
                // A module that takes nothing into an empty slice would never get on.
                if taken > messages.len() || (taken == 0 && self.counts.messages == 0 && !messages.is_empty())
                {
                    let fault = Fault(format!("the module took {taken} of {} messages", messages.len()));
                    return Err(fault.into());
                }
                self.arrivals.extend(messages[..taken].iter().map(|message| message.arrival));
                self.last_arrival = self.arrivals.last().copied().or(self.last_arrival);
                self.earliest = progress.earliest;
                self.events.extend(progress.events);
                self.counts.messages += taken as u64;
                records_read = taken;
                if taken < messages.len() {
                    pause = Pause::Full;
                } else if failure.is_some() {
                    self.decoder_failure = failure;
                    pause = Pause::DecoderFailed;
                }
                if let Some(decoding) = &mut self.decoding {
                    decoding.handle_taken(decoded.into_iter().take(taken));
                }
            }
        }
        let bytes_read = sizes[..records_read].iter().sum();
        self.reader.consume(records_read as u64, bytes_read);
        self.counts.bytes += bytes_read as u64;
        self.offered_to = self.position();
        Ok(pause)
    }

    /// Feeds the module everything before `limit`, or as much as it takes. Marks and events are ignored.
    pub fn run_to(&mut self, limit: u64, quarantine: &BTreeSet<u64>) -> Result<(), ReplayError> {
        while matches!(self.advance(limit, quarantine)?, Pause::Batch | Pause::Mark { .. }) {
            self.events.clear();
        }
        self.decoder_failure.take().map_or(Ok(()), |failure| Err(ReplayError::Decoder(failure.fault)))
    }

    /// Ends the slice here even if the module would postpone a periodic cut.
    pub fn force_cut(&mut self, end: SliceEnd, catalogue: &mut Catalogue) -> Result<CutOutput, Fault> {
        match self.cut(end, catalogue)? {
            Some(output) => Ok(output),
            None => self.force_cut(SliceEnd { periodic: false, ..end }, catalogue),
        }
    }

    /// Ends the slice here, checks the frame as central will, and adds its new entries to `catalogue`.
    /// Returns `None` if the module postpones the cut, which it may do only to a periodic one.
    pub fn cut(
        &mut self,
        SliceEnd { watermark, periodic, last }: SliceEnd,
        catalogue: &mut Catalogue,
    ) -> Result<Option<CutOutput>, Fault> {
        let slice = Slice { run: self.run, start: self.start, length: self.position() - self.start, last };
        let SliceCounts { messages, oversize, quarantined, shed, .. } = self.counts;
        let request = CutRequest {
            run: slice.run,
            start: slice.start,
            length: slice.length,
            last,
            watermark,
            periodic,
            rejected: oversize,
            quarantined,
            shed,
        };
        let Some(result) = self.instance.cut(request)? else {
            return if periodic {
                Ok(None)
            } else {
                Err(Fault("the module gave no frame where one was due".into()))
            };
        };
        let frame = read_frame(result.frame, periodic, catalogue)?;
        let header = &frame.header;
        if header.slice != slice || header.generation != self.generation || header.watermark != watermark {
            return Err(Fault("the module's frame names another slice than it was made from".into()));
        }
        if header.ledger.messages() != messages {
            return Err(Fault(format!(
                "the module's frame accounts for {} of {messages} messages",
                header.ledger.messages()
            )));
        }
        if !periodic && result.earliest.is_some() {
            return Err(Fault("the module held readings back where it had to send all".into()));
        }
        self.start = self.position();
        self.counts = SliceCounts::default();
        self.earliest = result.earliest;
        let decoder_state = self.decoding.as_ref().map(|decoding| decoding.state.clone());
        Ok(Some(CutOutput { frame, state: result.state, decoder_state }))
    }
}

/// Decodes a module's frame, which has to stand alone, and adds its new entries to `catalogue`.
fn read_frame(bytes: Vec<u8>, periodic: bool, catalogue: &mut Catalogue) -> Result<EncodedFrame, Fault> {
    // A chain's first frame would decode, but central would take it for the start of the uplink's chain.
    if frame::chain_link(&bytes).is_some() {
        return Err(Fault("the module's frame is chained, and only the uplink may chain frames".into()));
    }
    let mut reading_times = None::<(Time, Time)>;
    let header = frame::visit(&bytes, catalogue, |group| {
        for stamp in [group.clock.first(), group.clock.last()].into_iter().flatten() {
            let (first, last) = reading_times.unwrap_or((stamp.time, stamp.time));
            reading_times = Some((first.min(stamp.time), last.max(stamp.time)));
        }
    })
    .map_err(|error| Fault(format!("the module's frame does not decode: {error}")))?;
    let (first_reading, last_reading) = reading_times.unwrap_or((header.watermark, header.watermark));
    Ok(EncodedFrame { bytes, header, periodic, first_reading, last_reading })
}

/// Tells the module that a Sparkplug message is withheld from it, by having it describe an empty message on the
/// same topic. Its decoder learns from that as from any message, but the ledger does not count it, so the host
/// alone counts the message. A module that makes nothing of an empty payload is unaffected.
fn report_withheld(instance: &mut Instance, topic: &str, arrival: Time) -> Result<(), Fault> {
    if SparkplugTopic::parse(topic).is_some() {
        instance.describe(Message { topic, payload: &[], arrival, retain: false })?;
    }
    Ok(())
}

/// Runs `pipeline` over a slice that was committed earlier. Returns `None` if the journal no longer
/// holds all of the slice, or the module does not take all of it.
pub(crate) fn replay_slice(
    pipeline: &Pipeline,
    journal: &Arc<Journal>,
    record: &SliceRecord,
    catalogue: &mut Catalogue,
) -> Result<Option<CutOutput>, ReplayError> {
    let Slice { run, start, length, last } = record.slice;
    let slice_start = SliceStart { run, position: start, generation: record.generation };
    let mut slice = SliceRun::begin(pipeline, &record.checkpoint, journal, slice_start)?;
    slice.run_to(start + length, &record.quarantined)?;
    if slice.position() != start + length {
        return Ok(None);
    }
    let end = SliceEnd { watermark: record.watermark, periodic: record.periodic, last };
    Ok(Some(slice.force_cut(end, catalogue)?))
}

#[cfg(test)]
mod tests;
