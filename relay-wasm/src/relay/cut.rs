//! Making a slice's frame, one device and period at a time.

use weir_cdm::frame::{Block, Edition, Group, Header, Kind, MAX_FRAME_BYTES, Period, Slice, Stamp, Writer};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::{Encoding, Policy};
use weir_cdm::time::{self, MILLISECOND, Time};

use super::CutRequest;
use super::announce::Wire;
use super::habits::{breaks_habit, breaks_pace};
use super::heartbeat::LastSent;
use super::log::Reader;
use super::registry::Registry;
use crate::merge::{Cadence, Column, Merger, Reading};

/// A device's log, and which of its rows the frame takes.
struct Outgoing {
    device: u32,
    log: Vec<u8>,
    /// How many of the next period's rows, from the first, wait.
    held: u32,
}

pub(super) fn frame(
    policy: &Policy,
    registry: &mut Registry,
    wire: &mut Wire,
    request: &CutRequest,
    mut ledger: Ledger,
) -> Vec<u8> {
    let watermark = time::floor(request.watermark.max(Time::MIN + MILLISECOND), MILLISECOND);
    let next_period = watermark..watermark.saturating_add(policy.period.nanos());
    let spare_bytes = registry.room.spare_bytes();
    let (mut outgoing, sending) =
        sort_out(policy, registry, |time| request.periodic && !request.last && next_period.contains(&time));
    let CutRequest { run, start, length, last, rejected, quarantined, shed, .. } = *request;
    ledger += Ledger { rejected, quarantined, shed, ..Ledger::default() };
    let header = Header {
        slice: Slice { run, start, length, last },
        generation: wire.generation,
        additions: wire.announce(policy, registry, &sending, watermark),
        watermark,
        revision: policy.only_series.is_some(),
        ledger,
        coarseness: policy.coarseness,
    };
    let mut wanted = policy.only_series.clone();
    wanted.iter_mut().for_each(|ids| ids.sort_unstable());
    let mut packed = Writer::new(&header, &wire.catalogue, Encoding::Packed);
    let mut plain =
        (policy.encoding == Encoding::Plain).then(|| Writer::new(&header, &wire.catalogue, Encoding::Plain));
    let mut assembly = Assembly {
        policy,
        hints: wire.catalogue.as_of(wire.catalogue.len()),
        merger: Merger::new(policy, spare_bytes),
        wanted,
        columns: Vec::new(),
        times: Vec::new(),
    };
    outgoing.sort_unstable_by_key(|outgoing| registry.devices[outgoing.device as usize].wire_id);
    let mut rows = Vec::new();
    for Outgoing { device, log, held } in &outgoing {
        let (mut log, mut held) = (Reader::new(log), *held);
        rows.clear();
        while let Some(time) = log.next_row() {
            if held > 0 && next_period.contains(&time) {
                held -= 1;
            } else {
                rows.push((time, log));
            }
            while log.next_field().is_some() {}
        }
        rows.sort_by_key(|row| row.0);
        let mut rest = &rows[..];
        while let Some(&(first, _)) = rest.first() {
            let length = policy.period.nanos();
            let period = Period { start: time::floor(first, length), length };
            let (rows, later) = rest.split_at(rest.partition_point(|row| row.0 < period.start + length));
            if let Some(group) = assembly.group(registry, *device, period, rows) {
                plain.iter_mut().chain([&mut packed]).for_each(|writer| writer.group(&group));
            }
            rest = later;
        }
    }
    plain
        .map(Writer::finish)
        .filter(|frame| frame.len() <= MAX_FRAME_BYTES)
        .unwrap_or_else(|| packed.finish())
}

/// Takes the logs out of the registry and puts back the rows that wait for the next frame.
/// Also gives the series that this frame sends, device by device.
fn sort_out(
    policy: &Policy,
    registry: &mut Registry,
    waits: impl Fn(Time) -> bool,
) -> (Vec<Outgoing>, Vec<u32>) {
    let (mut outgoing, mut sending) = (Vec::new(), Vec::new());
    let mut is_sent = vec![false; registry.series.len()];
    for (device, log) in (0..).zip(registry.take_logs()).filter(|(_, log)| !log.is_empty()) {
        let (mut reader, mut held) = (Reader::new(&log), 0);
        while let Some(time) = reader.next_row() {
            if waits(time) && registry.room.may_hold_more() {
                let mut row = registry.open_row(policy, time);
                while let Some((series, value)) = reader.next_field() {
                    registry.add_field(&mut row, series, value).expect("a logged row has no series twice");
                }
                held += u32::from(registry.close_row(row));
            } else {
                while let Some((series, _)) = reader.next_field() {
                    is_sent[series as usize] = true;
                }
            }
        }
        sending.extend(
            registry.devices[device as usize].series.iter().filter(|&&series| is_sent[series as usize]),
        );
        outgoing.push(Outgoing { device, log, held });
    }
    (outgoing, sending)
}

/// Turns rows into groups, with buffers that serve one group after another.
struct Assembly<'a> {
    policy: &'a Policy,
    hints: Edition<'a>,
    merger: Merger,
    /// The catalogue ids of a revision's series, sorted.
    wanted: Option<Vec<u32>>,
    /// By slot.
    columns: Vec<Vec<Reading<'a>>>,
    times: Vec<Time>,
}

impl<'a> Assembly<'a> {
    /// Nothing, if a revision wants none of the group's series.
    fn group(
        &mut self,
        registry: &mut Registry,
        device: u32,
        period: Period,
        rows: &[(Time, Reader<'a>)],
    ) -> Option<Group> {
        let present = self.fill_columns(registry, device, rows);
        let Registry { devices, measures, series, .. } = registry;
        let cadence = Cadence::new(&self.times, period.start);
        let device = &mut devices[device as usize];
        let pace = self.hints.pace(device.wire_id?);
        device.lessons.learn(pace.is_some_and(|pace| breaks_pace(&cadence, pace)), |study, seen| {
            study.add(&cadence, rows.len() as u32, rows[0].0 - period.start, period.length, seen)
        });

        let mut counters: Vec<_> = present.iter().map(|&id| series[id as usize].counter.take()).collect();
        let columns = present.iter().zip(&mut counters).map(|(&id, counter)| {
            let series = &series[id as usize];
            Column {
                series: series.wire_id.expect("a series is announced before it is sent"),
                readings: &self.columns[series.slot as usize],
                treatment: &measures[series.measure as usize].treatment,
                counter,
            }
        });
        let merged = self.merger.merge(&self.times, &cadence, columns);

        let mut blocks: Vec<Block> = Vec::new();
        for ((&id, counter), parts) in
            present.iter().zip(counters).zip(merged.chunk_by(|left, right| left.0.series == right.0.series))
        {
            let series = &mut series[id as usize];
            let (measure, readings) =
                (&mut measures[series.measure as usize], &mut self.columns[series.slot as usize]);
            let (block, moves) = &parts[parts.len() - 1];
            series.counter = counter;
            let missed = self.hints.habit(block.series).is_some_and(|habit| breaks_habit(block, habit));
            series.lessons.learn(missed, |study, seen| study.add(block, *moves, seen));
            let Reading { row, value } = readings[readings.len() - 1];
            let time = self.times[row as usize];
            // After late readings, what central takes for the latest is not known here.
            let is_latest = series.last_sent.as_ref().is_none_or(|sent| sent.0 <= time);
            series.last_sent = (is_latest && self.policy.heartbeat.is_some())
                .then(|| Box::new((time, LastSent::new(block, value, &measure.treatment))));
            if let Kind::State(words) = &block.kind {
                measure.learn_words(words);
            }
            readings.clear();
        }
        let is_wanted =
            |block: &Block| self.wanted.as_ref().is_none_or(|ids| ids.binary_search(&block.series).is_ok());
        blocks.extend(merged.into_iter().map(|(block, _)| block).filter(is_wanted));

        let mut group =
            Group { device: device.wire_id?, period, rows: rows.len() as u32, clock: Vec::new(), blocks };
        let stamps = (0..).zip(&self.times).zip(group.required_stamps()).filter(|(_, required)| *required);
        group.clock = stamps.map(|((row, &time), _)| Stamp { row, time }).collect();
        Some(group).filter(|group| !group.blocks.is_empty())
    }

    /// Gives the series that have readings, in the catalogue's order.
    fn fill_columns(&mut self, registry: &Registry, device: u32, rows: &[(Time, Reader<'a>)]) -> Vec<u32> {
        let slots = registry.devices[device as usize].series.len();
        self.columns.resize_with(slots.max(self.columns.len()), Vec::new);
        self.times.clear();
        let mut present = Vec::new();
        for (row, &(time, mut fields)) in (0..).zip(rows) {
            self.times.push(time);
            while let Some((series, value)) = fields.next_field() {
                let column = &mut self.columns[registry.series[series as usize].slot as usize];
                if column.is_empty() {
                    present.push(series);
                }
                column.push(Reading { row, value });
            }
        }
        present.sort_unstable_by_key(|&series| registry.series[series as usize].wire_id);
        present
    }
}
