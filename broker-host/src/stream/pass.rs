//! The one operation behind frames, recovery, trials and drill-down: run a module over a slice.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_cdm::frame::{self, Catalogue, Slice};
use weir_cdm::time::Time;

use crate::host::{CutRequest, Event, Fault, Instance, Limits, Message, Module};
use crate::journal::{Ahead, Journal, Reader, Record};
use crate::spool::{Made, Recipe, SliceRecord};

const BATCH: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    /// The module is to blame.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The disk is.
    #[error(transparent)]
    Storage(#[from] anyhow::Error),
}

/// Why a pass has paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Batch,
    /// The position that it was to stop at.
    Limit,
    Mark {
        watermark: Time,
        periodic: bool,
    },
    /// The module takes no more.
    Full,
    NothingYet,
    Gap(u64),
    End {
        torn: bool,
    },
}

/// What has gone into the slice so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// All of them, whether or not the module was given them.
    pub messages: u64,
    pub oversize: u64,
    pub quarantined: u64,
    pub shed: u64,
    pub bytes: u64,
}

pub struct Cut {
    pub made: Made,
    pub state: Option<Vec<u8>>,
}

pub struct Pass {
    instance: Instance,
    reader: Reader,
    run: u32,
    generation: u32,
    pub start: u64,
    /// The position up to which records have been offered to the module.
    pub offered_to: u64,
    pub tally: Tally,
    pub last_arrival: Option<Time>,
    /// The earliest reading that waits for a frame.
    pub earliest: Option<Time>,
    pub events: Vec<Event>,
    /// When the messages of the last batch arrived.
    pub arrivals: Vec<Time>,
}

impl Pass {
    pub fn begin(
        module: &Module,
        limits: Limits,
        recipe: &Recipe,
        generation: u32,
        journal: &Arc<Journal>,
        (run, start): (u32, u64),
    ) -> Result<Self, Fault> {
        let mut instance = module.open(limits, &recipe.policy, &recipe.state, generation)?;
        let earliest = instance.push(&[])?.earliest;
        let reader = Reader::new(journal.clone(), run, start);
        Ok(Self {
            instance,
            reader,
            run,
            generation,
            start,
            offered_to: start,
            tally: Tally::default(),
            last_arrival: None,
            earliest,
            events: Vec::new(),
            arrivals: Vec::new(),
        })
    }

    pub fn position(&self) -> u64 {
        self.reader.position()
    }

    /// Feeds the module a batch of records from before `limit`, leaving out those in `quarantine`.
    pub fn advance(&mut self, limit: u64, quarantine: &BTreeSet<u64>) -> Result<Pause, Trouble> {
        let position = self.position();
        self.arrivals.clear();
        if position >= limit {
            return Ok(Pause::Limit);
        }
        match self
            .reader
            .look()
            .map_err(|error| anyhow::Error::from(error).context("cannot read the journal"))?
        {
            Ahead::Records => {}
            Ahead::NothingYet => return Ok(Pause::NothingYet),
            Ahead::Gap(next) => return Ok(Pause::Gap(next)),
            Ahead::End { torn } => return Ok(Pause::End { torn }),
        }
        let (mut messages, mut sizes, mut other) = (Vec::new(), Vec::new(), None);
        for (index, (record, size)) in (position..limit).zip(self.reader.records()).take(BATCH) {
            match record {
                Record::Message { topic, payload, arrival, retain } if !quarantine.contains(&index) => {
                    messages.push(Message { topic, payload, arrival, retain });
                    sizes.push(size);
                }
                _ => {
                    other = Some((record, size));
                    break;
                }
            }
        }
        let (records, bytes, pause) = match other.filter(|_| messages.is_empty()) {
            Some((Record::Cut { watermark, periodic }, size)) => {
                (1, size, Pause::Mark { watermark, periodic })
            }
            Some((Record::Oversize { topic, size: bytes, arrival }, size)) => {
                let body = format!("a message of {bytes} bytes is over max_payload").into_bytes();
                self.events.push(Event { kind: "rejected".into(), topic: topic.into(), body });
                self.tally.oversize += 1;
                self.last_arrival = Some(arrival);
                (1, size, Pause::Batch)
            }
            Some((Record::Shed { count, arrival }, size)) => {
                self.tally.shed += count;
                // One of them is counted below, with the record.
                self.tally.messages += count.saturating_sub(1);
                self.last_arrival = Some(arrival);
                (1, size, Pause::Batch)
            }
            Some((Record::Message { arrival, .. }, size)) => {
                self.tally.quarantined += 1;
                self.last_arrival = Some(arrival);
                (1, size, Pause::Batch)
            }
            None => {
                self.offered_to = position + messages.len() as u64;
                let progress = self.instance.push(&messages)?;
                let taken = progress.taken as usize;
                if taken > messages.len() || (taken == 0 && self.tally.messages == 0) {
                    return Err(
                        Fault(format!("the module took {taken} of {} messages", messages.len())).into()
                    );
                }
                self.arrivals.extend(messages[..taken].iter().map(|message| message.arrival));
                self.last_arrival = self.arrivals.last().copied().or(self.last_arrival);
                self.earliest = progress.earliest;
                self.events.extend(progress.events);
                (
                    taken as u64,
                    sizes[..taken].iter().sum(),
                    if taken < messages.len() { Pause::Full } else { Pause::Batch },
                )
            }
        };
        self.tally.messages += if matches!(pause, Pause::Mark { .. }) { 0 } else { records };
        self.tally.bytes += bytes as u64;
        self.reader.consume(records, bytes);
        self.offered_to = self.position();
        Ok(pause)
    }

    /// Feeds the module everything before `limit`, or as much as it takes. Marks are passed over.
    pub fn run_to(&mut self, limit: u64, quarantine: &BTreeSet<u64>) -> Result<(), Trouble> {
        while matches!(self.advance(limit, quarantine)?, Pause::Batch | Pause::Mark { .. }) {
            self.events.clear();
        }
        Ok(())
    }

    /// As [`Pass::cut`], for a slice whose end is settled.
    pub fn cut_surely(
        &mut self,
        watermark: Time,
        periodic: bool,
        last: bool,
        catalogue: &mut Catalogue,
    ) -> Result<Cut, Fault> {
        match self.cut(watermark, periodic, last, catalogue)? {
            Some(cut) => Ok(cut),
            None => self.cut_surely(watermark, false, last, catalogue),
        }
    }

    /// Ends the slice here, unless the module puts that off, and checks the frame as central will.
    pub fn cut(
        &mut self,
        watermark: Time,
        periodic: bool,
        last: bool,
        catalogue: &mut Catalogue,
    ) -> Result<Option<Cut>, Fault> {
        let slice = Slice { run: self.run, start: self.start, length: self.position() - self.start, last };
        let Tally { messages, oversize: rejected, quarantined, shed, .. } = self.tally;
        let request = CutRequest {
            run: slice.run,
            start: slice.start,
            length: slice.length,
            last,
            watermark,
            periodic,
            rejected,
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
        let mut times = None::<(Time, Time)>;
        let header = frame::visit(&result.frame, catalogue, |group| {
            for stamp in [group.clock.first(), group.clock.last()].into_iter().flatten() {
                times = Some(times.map_or((stamp.time, stamp.time), |(first, last)| {
                    (first.min(stamp.time), last.max(stamp.time))
                }));
            }
        })
        .map_err(|error| Fault(format!("the module's frame does not decode: {error}")))?;
        if (header.slice, header.generation, header.watermark) != (slice, self.generation, watermark) {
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
        (self.start, self.tally, self.earliest) = (self.position(), Tally::default(), result.earliest);
        Ok(Some(Cut {
            made: Made {
                bytes: result.frame,
                header,
                periodic,
                times: times.unwrap_or((watermark, watermark)),
            },
            state: result.state,
        }))
    }
}

/// Runs a committed slice again. Gives nothing if the journal no longer holds all of it.
pub fn run_again(
    module: &Module,
    limits: Limits,
    journal: &Arc<Journal>,
    record: &SliceRecord,
    catalogue: &mut Catalogue,
) -> Result<Option<Cut>, Trouble> {
    let Slice { run, start, length, last } = record.slice;
    let mut pass = Pass::begin(module, limits, &record.recipe, record.generation, journal, (run, start))?;
    pass.run_to(start + length, &record.quarantined)?;
    if pass.position() != start + length {
        return Ok(None);
    }
    Ok(Some(pass.cut_surely(record.watermark, record.periodic, last, catalogue)?))
}
