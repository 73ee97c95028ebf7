//! Makes a cut: merges the rows that wait in the devices' logs into a frame, the message for the server.
//!
//! It builds one group at a time, which is one device's rows in one period, with each series (one measure of
//! the device) summarised lossily in blocks. On the way it learns hints, the typical values and timing against
//! which later frames are compressed, and which the catalogue lists along with the frames' ids (wire ids). At
//! a periodic cut, rows of the period that has just begun are held back for the next frame. If the policy has
//! `only_series`, the frame is a revision, which resends just those series of an earlier frame.

use weir_cdm::frame::{
    Block, CatalogueView, Group, Header, Jitter, Kind, MAX_FRAME_BYTES, Period, Slice, TIMED_VERSION, Writer,
};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::{Encoding, Policy};
use weir_cdm::time::{self, MILLISECOND, Time};

use super::CutRequest;
use super::announce::SentCatalogue;
use super::hints::{misses_series_hint, misses_timing_hint};
use super::last_sent::LastSent;
use super::log::LogReader;
use super::registry::Registry;
use crate::merge::{Cadence, Column, MergedBlock, Merger, Reading, UsualGaps, clock};

/// A device's log, and which of its rows the frame takes.
struct OutgoingLog {
    device: u32,
    log: Vec<u8>,
    /// How many of the next period's rows, from the first, are held back and so left out of the frame.
    held: u32,
}

/// Returns the encoded frame, and leaves only the held rows in the registry's logs. `max_version` is the latest
/// version of the wire format that the host takes.
pub(super) fn build_frame(
    policy: &Policy,
    max_version: u32,
    registry: &mut Registry,
    sent_catalogue: &mut SentCatalogue,
    request: &CutRequest,
    mut ledger: Ledger,
) -> Vec<u8> {
    let watermark = time::floor(request.watermark.max(Time::MIN + MILLISECOND), MILLISECOND);
    let next_period = watermark..watermark.saturating_add(policy.period.nanos());
    let spare_bytes = registry.frame_budget.spare_bytes();
    // Payloads are never merged, so holding them back would only delay them and swell the carried state.
    let may_hold = request.periodic && !request.last && !policy.is_verbatim();
    let (mut outgoing, sending) =
        take_outgoing(policy, registry, |time| may_hold && next_period.contains(&time));
    let CutRequest { run, start, length, last, rejected, quarantined, shed, .. } = *request;
    ledger += Ledger { rejected, quarantined, shed, ..Ledger::default() };
    let header = Header {
        slice: Slice { run, start, length, last },
        generation: sent_catalogue.generation,
        additions: sent_catalogue.announce(policy, registry, &sending, watermark),
        watermark,
        revision: policy.only_series.is_some(),
        ledger,
        coarseness: policy.coarseness,
    };
    let mut wanted = policy.only_series.clone();
    wanted.iter_mut().for_each(|ids| ids.sort_unstable());
    // Every payload of a verbatim stream has its own time, so there is no jitter to send.
    let has_jitter = max_version >= TIMED_VERSION && !policy.is_verbatim();
    let new_writer = if policy.is_verbatim() {
        Writer::for_payloads
    } else if has_jitter {
        Writer::timed
    } else {
        Writer::new
    };
    // A plain (uncompressed) frame may turn out too large, so a packed one is always written as well.
    let mut packed = new_writer(&header, &sent_catalogue.catalogue, Encoding::Packed);
    let mut plain = (policy.encoding == Encoding::Plain)
        .then(|| new_writer(&header, &sent_catalogue.catalogue, Encoding::Plain));
    let mut builder = GroupBuilder {
        policy,
        hints: sent_catalogue.catalogue.as_of(sent_catalogue.catalogue.len()),
        merger: Merger::new(policy, spare_bytes),
        wanted,
        has_jitter,
        columns: Vec::new(),
        times: Vec::new(),
    };
    outgoing.sort_unstable_by_key(|outgoing| registry.devices[outgoing.device as usize].wire_id);
    let mut rows = Vec::new();
    for OutgoingLog { device, log, held } in &outgoing {
        let mut log = LogReader::new(log);
        let mut held = *held;
        rows.clear();
        while let Some(time) = log.next_row() {
            if held > 0 && next_period.contains(&time) {
                held -= 1;
            } else {
                rows.push((time, log));
            }
            // Skips to the next row. The copy of the reader in `rows` reads these fields later.
            while log.skip_field().is_some() {}
        }
        rows.sort_by_key(|row| row.0);
        let mut rest = &rows[..];
        while let Some(&(first, _)) = rest.first() {
            let length = policy.period.nanos();
            let period = Period { start: time::floor(first, length), length };
            let (rows, later) = rest.split_at(rest.partition_point(|row| row.0 < period.start + length));
            if let Some((group, jitter)) = builder.group(registry, *device, period, rows) {
                if let Some(plain) = &mut plain {
                    plain.timed_group(&group, jitter);
                }
                packed.timed_group(&group, jitter);
            }
            rest = later;
        }
    }
    plain
        .map(Writer::finish)
        .filter(|frame| frame.len() <= MAX_FRAME_BYTES)
        .unwrap_or_else(|| packed.finish())
}

/// Takes the logs out of the registry, and puts back the rows for which `waits` holds, as far as there is
/// room. Returns the logs, and the ids of the series that this frame sends, device by device.
fn take_outgoing(
    policy: &Policy,
    registry: &mut Registry,
    waits: impl Fn(Time) -> bool,
) -> (Vec<OutgoingLog>, Vec<u32>) {
    let mut outgoing = Vec::new();
    let mut sending = Vec::new();
    let mut is_sent = vec![false; registry.series.len()];
    for (device, log) in (0..).zip(registry.take_logs()).filter(|(_, log)| !log.is_empty()) {
        let mut reader = LogReader::new(&log);
        let mut held = 0;
        while let Some(time) = reader.next_row() {
            if waits(time) && registry.frame_budget.may_hold_more() {
                let mut row = registry.open_row(policy, time);
                while let Some((series, value)) = reader.next_field() {
                    registry.add_field(&mut row, series, value).expect("a logged row has no series twice");
                }
                if registry.close_row(row) {
                    held += 1;
                }
            } else {
                while let Some(series) = reader.skip_field() {
                    is_sent[series as usize] = true;
                }
            }
        }
        sending.extend(
            registry.devices[device as usize].series.iter().filter(|&&series| is_sent[series as usize]),
        );
        outgoing.push(OutgoingLog { device, log, held });
    }
    (outgoing, sending)
}

/// Turns rows into groups, with buffers that serve one group after another.
struct GroupBuilder<'a> {
    policy: &'a Policy,
    hints: CatalogueView<'a>,
    merger: Merger,
    /// If the frame is a revision of some series only, their catalogue ids, sorted.
    wanted: Option<Vec<u32>>,
    /// Whether the frame's version can hold jitters. Otherwise each is unknown.
    has_jitter: bool,
    /// The current group's readings, indexed by each series' slot, its position in its device's list.
    columns: Vec<Vec<Reading<'a>>>,
    /// The time of each of the current group's rows.
    times: Vec<Time>,
}

impl<'a> GroupBuilder<'a> {
    /// Merges `rows` into a group, and updates what the registry remembers of the device and its series.
    /// Each row is its time and a reader at its first field. Returns the group and its jitter, or `None` if a
    /// revision wants none of the series.
    fn group(
        &mut self,
        registry: &mut Registry,
        device: u32,
        period: Period,
        rows: &[(Time, LogReader<'a>)],
    ) -> Option<(Group, Jitter)> {
        let present = self.fill_columns(registry, device, rows);
        let Registry { devices, measures, series, .. } = registry;
        let cadence = Cadence::new(&self.times, period.start);
        let device = &mut devices[device as usize];
        let timing_hint = self.hints.timing_hint(device.wire_id?);
        let missed = timing_hint.is_some_and(|hint| misses_timing_hint(&cadence, hint));
        device.hint_learner.learn(missed, |stats, periods| {
            stats.add(&cadence, rows.len() as u32, rows[0].0 - period.start, period.length, periods)
        });

        let mut counters: Vec<_> = present.iter().map(|&id| series[id as usize].counter.take()).collect();
        let columns = present.iter().zip(&mut counters).map(|(&id, counter)| {
            let series = &series[id as usize];
            Column {
                series: series.wire_id.expect("a series is announced before it is sent"),
                readings: &self.columns[series.slot as usize],
                settings: &measures[series.measure as usize].settings,
                counter,
            }
        });
        let merged =
            self.merger.merge(&self.times, &cadence, timing_hint.and_then(UsualGaps::from_hint), columns);

        let mut blocks: Vec<Block> = Vec::new();
        for ((&id, counter), parts) in present
            .iter()
            .zip(counters)
            .zip(merged.chunk_by(|left, right| left.block.series == right.block.series))
        {
            let series = &mut series[id as usize];
            let measure = &mut measures[series.measure as usize];
            let readings = &mut self.columns[series.slot as usize];
            let MergedBlock { block, moves } = &parts[parts.len() - 1];
            series.counter = counter;
            let missed =
                self.hints.series_hint(block.series).is_some_and(|hint| misses_series_hint(block, hint));
            series.hint_learner.learn(missed, |stats, periods| stats.add(block, *moves, periods));
            let Reading { row, value } = readings[readings.len() - 1];
            let time = self.times[row as usize];
            // After a reading older than one already sent, the relay cannot tell which the server takes for
            // the latest. So it forgets the value, and the next reading counts as a change.
            let is_latest = series.last_sent.as_deref().is_none_or(|&(sent_time, _)| sent_time <= time);
            series.last_sent = (is_latest && self.policy.heartbeat.is_some())
                .then(|| Box::new((time, LastSent::new(block, value, &measure.settings))));
            if let Kind::State(words) = &block.kind
                && !measure.settings.is_payload
            {
                measure.learn_words(words);
            }
            readings.clear();
        }
        let is_wanted =
            |block: &Block| self.wanted.as_ref().is_none_or(|ids| ids.binary_search(&block.series).is_ok());
        blocks.extend(merged.into_iter().map(|merged| merged.block).filter(is_wanted));
        if blocks.is_empty() {
            return None;
        }

        let mut group =
            Group { device: device.wire_id?, period, rows: rows.len() as u32, clock: Vec::new(), blocks };
        clock::set_required_stamps(&mut group, &self.times);
        let jitter = if self.has_jitter {
            clock::bound_times(&mut group, &self.times, &cadence)
        } else {
            Jitter::UNKNOWN
        };
        Some((group, jitter))
    }

    /// Fills `columns` and `times` from `rows`. Returns the series that have readings, in the catalogue's
    /// order.
    fn fill_columns(&mut self, registry: &Registry, device: u32, rows: &[(Time, LogReader<'a>)]) -> Vec<u32> {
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
