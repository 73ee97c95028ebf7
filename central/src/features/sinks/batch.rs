//! Reads the next messages of a sink from one source, and records their delivery.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use weir_cdm::time::Time;

use super::current::Current;
use super::formats::{Encoder, Message};
use super::groups::{drop_rolled_up_periods, earlier_rows, read_groups, totals};
use super::order::{Coverage, Order, half_positions, runs_in_order};
use super::readings::{self, EarlierRows, Rows};
use super::record::{Origin, Record};
use super::unsent::{self, NewerValues};
use crate::config::Sink;
use crate::database::{Reader, Store, Transaction};
use crate::model::{CurrentValues, SinkCounts, SinkCursor, SinkFormat, SinkMode, SourceRow, StoredSlice};
use crate::repository::{coverage, deletion, sinks, sources};

/// A batch reads at most this many slices, and about this many bytes of frames and messages of devices.
const MAX_BATCH_SLICES: u64 = 256;
const MAX_BATCH_FRAME_BYTES: u64 = 128 << 10;
const MAX_BATCH_DEVICE_MESSAGES: u64 = 10_000;
const MAX_TOPIC_BYTES: usize = u16::MAX as usize;

/// What a sink has to do next for one source.
pub enum Step {
    /// Deliver the batch's messages, of which there may be none, and record that.
    Send(Box<Batch>),
    /// Nothing until the store changes, or until this time.
    Wait(Option<Time>),
}

/// Messages, and what to store once the target has them.
pub struct Batch {
    pub messages: Vec<Message>,
    source: i64,
    stream: String,
    cursor: SinkCursor,
    /// How many of the source's frames the cursor has passed.
    frames: u64,
    current: BTreeMap<i64, CurrentValues>,
    counts: SinkCounts,
    /// The messages that were left out because of their topics.
    refusals: Vec<Refusal>,
}

/// A message that can never be delivered.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub readings: u64,
    pub cause: String,
}

/// Returns the ids of the sources that have frames which a sink has not sent.
pub fn sources_behind(db: &Reader, sink: &Sink) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for stream in &sink.streams {
        ids.extend(sinks::sources_behind(db, &sink.name, stream)?.into_iter().map(|(id, _)| id));
    }
    ids.sort_unstable();
    Ok(ids)
}

/// Returns what follows a sink's cursor in a source, as of one instant.
pub fn next_batch(store: &Store, sink: &Sink, source: i64, now: Time) -> Result<Step> {
    let _snapshot = store.begin_read()?;
    let source = sources::find(store, source)?.context("the source has gone")?;
    let read = read_step(store, sink, &source, now);
    read.with_context(|| format!("cannot read {} from {}", source.stream, source.gateway))
}

fn read_step(db: &Reader, sink: &Sink, source: &SourceRow, now: Time) -> Result<Step> {
    let (cursor, frames) = sinks::cursor(db, &sink.name, source.id)?;
    let mut batch = Batch::new(source, cursor.clone(), frames);
    let coverage = Coverage::read(db, source)?;
    let deadline = cursor.waiting_since.unwrap_or(now).saturating_add(sink.backlog_wait.nanos());
    let order = if sink.send == SinkMode::Latest { Order::NewestFirst } else { Order::InSequence };
    let mean_frame_bytes = source.frame_bytes / source.frames.max(1);
    let limit = (MAX_BATCH_FRAME_BYTES / mean_frame_bytes.max(1)).clamp(1, MAX_BATCH_SLICES) as usize;
    let mut choice = coverage.choose(db, &batch.cursor, order, limit)?;
    // A new gateway's first frames may come before central has asked it for the policy, which has their topic.
    let lacks_policy = sink.is_mqtt() && coverage.is_live && source.running_policy.is_none();
    if lacks_policy && cursor.waived.is_empty() && !choice.slices.is_empty() {
        choice.slices.clear();
        choice.has_held = true;
    }
    let is_overdue = choice.slices.is_empty() && choice.has_held && deadline <= now;
    if is_overdue {
        coverage.waive_gaps(&mut batch.cursor);
        choice = coverage.choose(db, &batch.cursor, order, limit)?;
    }

    let is_waiting = choice.slices.is_empty() && choice.has_held;
    batch.cursor.waiting_since =
        is_waiting.then(|| cursor.waiting_since.filter(|_| !is_overdue).unwrap_or(now));
    let passed = match batch.fill(db, sink, source, &choice.slices, now)? {
        ControlFlow::Continue(passed) => passed,
        ControlFlow::Break(newer) => return Ok(Step::Send(Box::new(Batch::of_newer(db, sink, newer, now)?))),
    };
    // The count of frames tells which sources are behind, so it may equal the source's only when all is sent.
    let is_finished = passed == choice.slices.len() && !choice.has_more && !choice.has_held;
    batch.frames = if is_finished {
        source.frames
    } else {
        (frames + passed as u64).min(source.frames.saturating_sub(1))
    };
    if batch.cursor == cursor && batch.frames == frames {
        return Ok(Step::Wait(is_waiting.then_some(deadline)));
    }
    Ok(Step::Send(Box::new(batch)))
}

impl Batch {
    fn new(source: &SourceRow, cursor: SinkCursor, frames: u64) -> Self {
        Self {
            messages: Vec::new(),
            source: source.id,
            stream: source.stream.clone(),
            cursor,
            frames,
            current: BTreeMap::new(),
            counts: SinkCounts::default(),
            refusals: Vec::new(),
        }
    }

    /// Returns a batch that makes some stored values current, and leaves the cursor where it is.
    fn of_newer(
        db: &Reader,
        sink: &Sink,
        NewerValues { source, records }: NewerValues,
        now: Time,
    ) -> Result<Self> {
        let (cursor, frames) = sinks::cursor(db, &sink.name, source.id)?;
        let mut batch = Self::new(&source, cursor, frames);
        let devices = Vec::from_iter(records.iter().map(|record| record.device).collect::<BTreeSet<_>>());
        batch.add_messages(db, &Origin::read(db, sink, &source, &devices)?, &devices, records, now)?;
        Ok(batch)
    }

    /// Adds the messages of as many slices as fit, and moves the cursor. Returns how many slices it has passed, or else
    /// the values that have to be sent before these slices.
    fn fill(
        &mut self,
        db: &Reader,
        sink: &Sink,
        source: &SourceRow,
        slices: &[StoredSlice],
        now: Time,
    ) -> Result<ControlFlow<NewerValues, usize>> {
        let sends_every_row = matches!(sink.send, SinkMode::Readings | SinkMode::Changes);
        let slices = if sends_every_row { first_few(slices) } else { slices };
        let mut groups = read_groups(db, slices)?;
        if sink.send != SinkMode::Totals {
            let aged: BTreeSet<i64> =
                slices.iter().filter(|stored| stored.aged).map(|stored| stored.id).collect();
            groups.retain(|group| {
                !aged.contains(&group.timed.group.slice) || readings::has_readings(&group.timed)
            });
        }
        let mut rows_by_slice = HashMap::<i64, u64>::new();
        for group in groups.iter().map(|group| &group.timed.group) {
            *rows_by_slice.entry(group.slice).or_default() += u64::from(group.rows);
        }
        let mut passed = slices.len();
        if !groups.is_empty() {
            let devices = Vec::from_iter(groups.iter().map(|group| group.device).collect::<BTreeSet<_>>());
            let origin = Origin::read(db, sink, source, &devices)?;
            let rows = match sink.send {
                SinkMode::Totals => {
                    self.counts.expired += drop_rolled_up_periods(db, source.id, &mut groups)?;
                    Rows { records: totals(db, &origin, &groups)?, ..Rows::default() }
                }
                SinkMode::Latest => readings::last_readings(&origin, &groups)?,
                SinkMode::Readings | SinkMode::Changes => {
                    let earlier = match sink.format {
                        SinkFormat::Influx => earlier_rows(db, source.id, &groups)?,
                        SinkFormat::Json => EarlierRows::new(),
                    };
                    readings::every_row(&origin, &groups, self.cursor.resume, &earlier)?
                }
            };
            if let Some(newer) = unsent::newer_values(db, &origin, slices, &rows.records, now)? {
                return Ok(ControlFlow::Break(newer));
            }
            self.counts.coarse += rows.unknown;
            self.add_messages(db, &origin, &devices, rows.records, now)?;
            self.cursor.resume = rows.next;
            if let Some(next) = rows.next {
                passed = slices.iter().take_while(|stored| stored.id != next.slice).count();
            }
        }
        for stored in &slices[..passed] {
            // A sink of the latest values owes the target no old readings.
            if sink.send != SinkMode::Latest {
                self.count_missed(db, stored, rows_by_slice.get(&stored.id).copied().unwrap_or(0))?;
            }
            self.cursor.sent.entry(stored.slice.run).or_default().insert(half_positions(stored.slice));
        }
        Ok(ControlFlow::Continue(passed))
    }

    /// Counts the messages of a slice that retention or a deletion has taken, as those beyond the `rows` that are left.
    fn count_missed(&mut self, db: &Reader, stored: &StoredSlice, rows: u64) -> Result<()> {
        let Some((first, last)) = stored.times else { return Ok(()) };
        // Retention merges the records of old slices, some of which may have been sent.
        let halves = half_positions(stored.slice);
        let unsent =
            self.cursor.sent.get(&stored.slice.run).map_or(vec![halves.clone()], |sent| sent.gaps(halves));
        let unsent_positions = unsent.iter().map(|gap| gap.end - gap.start).sum::<u64>() / 2;
        // A slice may hold nothing but readings that the one before it had kept back.
        let least = u64::from(rows == 0);
        let missed = stored.ledger.counted.min(unsent_positions).saturating_sub(rows).max(least);
        if deletion::affects(db, stored)? {
            self.counts.deleted += missed.max(1);
        } else if rows == 0
            || stored.aged && sinks::has_rolled_up(db, stored.source, first..last.saturating_add(1))?
        {
            self.counts.expired += missed;
        }
        Ok(())
    }

    fn add_messages(
        &mut self,
        db: &Reader,
        origin: &Origin<'_>,
        devices: &[i64],
        mut records: Vec<Record>,
        now: Time,
    ) -> Result<()> {
        let sink = origin.sink;
        let mut encoder = Encoder::new(origin);
        let mut current = read_current(db, origin, &encoder, devices, now)?;
        records.sort_by_key(|record| record.moment.time);
        let mut records = current.select(sink.send, records);
        if sink.send == SinkMode::Latest {
            let mut updated = BTreeMap::<i64, HashSet<&str>>::new();
            for Record { device, fields, .. } in &records {
                updated.entry(*device).or_default().extend(fields.iter().map(|field| &*field.measure));
            }
            for (device, measures) in
                updated.into_iter().filter(|(device, _)| !current.is_superseded(*device))
            {
                let values = current.of_device(device, &measures);
                self.counts.coarse += count_coarse(&values);
                let messages = encoder.messages(&values)?;
                self.messages.extend(messages.into_iter().filter(|message| message.readings > 0));
            }
        } else {
            if origin.is_last_message_the_state() {
                records.extend(current.corrections(sink.send, &records));
            }
            self.counts.coarse += count_coarse(&records);
            for record in &records {
                self.messages.extend(encoder.messages(std::slice::from_ref(record))?);
            }
        }
        self.refusals = take_refused(sink, &mut self.messages);
        self.counts.late = current.late;
        self.current = current.values;
        Ok(())
    }
}

/// Counts the coarse values that are sent for the first time.
fn count_coarse(records: &[Record]) -> u64 {
    let fields = records.iter().flat_map(|record| &record.fields);
    fields.filter(|field| field.is_coarse && !field.is_repeat).count() as u64
}

/// Returns the first slices, as many as have about a batch of messages.
fn first_few(slices: &[StoredSlice]) -> &[StoredSlice] {
    let mut messages: u64 = 0;
    let fitting = slices.iter().take_while(|stored| {
        let has_room = messages < MAX_BATCH_DEVICE_MESSAGES;
        messages = messages.saturating_add(stored.ledger.counted);
        has_room
    });
    &slices[..fitting.count()]
}

pub(super) fn read_current(
    db: &Reader,
    origin: &Origin<'_>,
    encoder: &Encoder<'_>,
    devices: &[i64],
    now: Time,
) -> Result<Current> {
    let name = &origin.sink.name;
    let namesakes = if encoder.shares_topics() {
        sinks::newest_namesakes(db, name, &origin.source.stream, devices)?
    } else {
        Vec::new()
    };
    let spans = coverage::spans(db, origin.source.id)?;
    let runs = runs_in_order(&spans).iter().map(|spans| spans[0].run).collect();
    Ok(Current::new(sinks::current_values(db, name, devices)?, namesakes, runs, now))
}

/// Takes out the messages whose topics cannot be published to.
pub(super) fn take_refused(sink: &Sink, messages: &mut Vec<Message>) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    if sink.is_mqtt() {
        messages.retain(|Message { topic, readings, .. }| {
            let cause = if sink.is_reserved(topic) {
                "central's broker keeps cdm/, control/, status/ and centrals/ for gateways; give the sink a topic"
            } else if topic.is_empty() || topic.len() > MAX_TOPIC_BYTES {
                "a topic was empty or had over 65,535 bytes; give the sink another topic"
            } else {
                return true;
            };
            refusals.push(Refusal { readings: *readings, cause: cause.into() });
            false
        });
    }
    refusals
}

/// Moves the cursor past a batch, of which the target has taken every message but those that it has `refused`.
pub fn record_delivery(
    tx: &Transaction<'_>,
    sink: &str,
    batch: &Batch,
    refused: &[Refusal],
    now: Time,
) -> Result<()> {
    let mut progress = sinks::find(tx, sink)?.context("the sink has been removed")?.progress;
    let readings = |refusals: &[Refusal]| refusals.iter().map(|refusal| refusal.readings).sum::<u64>();
    let offered: u64 = batch.messages.iter().map(|message| message.readings).sum();
    progress.counts += SinkCounts {
        sent: offered.saturating_sub(readings(refused)),
        refused: readings(refused) + readings(&batch.refusals),
        ..batch.counts
    };
    if let Some(refusal) = refused.last().or(batch.refusals.last()) {
        if progress.last_refusal.as_ref() != Some(&refusal.cause) {
            tracing::warn!("the sink {sink} passes over readings of {}: {}", batch.stream, refusal.cause);
        }
        progress.last_refusal = Some(refusal.cause.clone());
    }
    if batch.messages.len() > refused.len() {
        progress.last_sent = Some(now);
    }
    sinks::set_progress(tx, sink, &progress)?;
    sinks::set_current_values(tx, sink, &batch.stream, &batch.current)?;
    sinks::set_cursor(tx, sink, batch.source, &batch.cursor, batch.frames)
}
