//! Builds stores of one counter, `n` in the stream `s`, by passing its readings through the real relay.

use weir_cdm::frame::{Block, Catalogue, Frame, Group, Kind, Period, Presence, Stamp};
use weir_cdm::policy::{Detail, Policy};
use weir_cdm::time::{MINUTE, Time, floor};
use weir_query::{Cell, Number};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use crate::fixture::answer;
use crate::support::memory::MemoryStore;
use crate::support::streams::START;

/// A time and a value.
pub type Reading = (Time, i64);

/// The readings of one frame.
pub struct Slice {
    pub readings: Vec<Reading>,
    /// Whether a gateway with no memory of earlier readings sends the frame.
    pub new_gateway: bool,
}

pub fn policy(settings: &str) -> String {
    format!("name = 's'\ntopic = '{{device}}'\n{settings}")
}

/// Passes each slice through a relay, and returns its frame with the catalogue that decodes it.
pub fn frames(settings: &str, slices: &[Slice]) -> Vec<(Catalogue, Frame)> {
    let mut state = Vec::new();
    let mut catalogue = Catalogue::default();
    let mut frames = Vec::new();
    for slice in slices {
        if slice.new_gateway {
            state = Vec::new();
            catalogue = Catalogue::default();
        }
        let mut relay = Relay::<BuiltIn>::open(&policy(settings), &state, 1).unwrap();
        for &(arrival, value) in &slice.readings {
            let payload = format!("{{\"n\":{value}}}");
            relay.push([Message { topic: "d", payload: payload.as_bytes(), arrival, retain: false }]);
        }
        let cut = relay.cut(&CutRequest::default()).unwrap();
        state = cut.state.unwrap_or(state);
        let frame = Frame::decode(&cut.frame, &mut catalogue).unwrap();
        frames.push((catalogue.clone(), frame));
    }
    frames
}

pub fn store(settings: &str, frames: impl IntoIterator<Item = (Catalogue, Frame)>) -> MemoryStore {
    let mut store = MemoryStore::default();
    store.policy = Some(Policy::from_toml(&policy(settings)).unwrap());
    frames.into_iter().for_each(|(catalogue, frame)| store.add("g", &catalogue, frame));
    store
}

/// Joins each group's blocks into one, as sent by a relay that does not split blocks at falls.
pub fn join_blocks(frame: &mut Frame) {
    for group in &mut frame.groups {
        let mut blocks = std::mem::take(&mut group.blocks).into_iter().map(in_whole_units);
        let mut all = blocks.next().unwrap();
        for block in blocks {
            let (Kind::Counter(tally), Kind::Counter(more)) = (&mut all.kind, block.kind) else { panic!() };
            tally.last = more.last;
            tally.increase += more.increase;
            tally.resets += more.resets;
            tally.rollovers += more.rollovers;
            tally.glitches += more.glitches;
            all.total.count += block.total.count;
            all.total.sum += block.total.sum;
            all.total.min = all.total.min.min(block.total.min);
            all.total.max = all.total.max.max(block.total.max);
            all.items.extend(block.items);
            all.item_sums.extend(block.item_sums);
        }
        if all.detail == Detail::Totals {
            all.coarsen_to_totals();
        }
        group.blocks = vec![Block { rows: Presence::All, ..all }];
    }
}

/// Rewrites a block's values with the exponent 0.
fn in_whole_units(mut block: Block) -> Block {
    let factor = 10_i128.pow(std::mem::take(&mut block.exponent).try_into().unwrap());
    let Kind::Counter(tally) = &mut block.kind else { panic!() };
    let total = &mut block.total;
    let own = [
        &mut tally.first,
        &mut tally.last,
        &mut tally.increase,
        &mut total.sum,
        &mut total.min,
        &mut total.max,
    ];
    let of_items = block.items.iter_mut().flat_map(|item| [&mut item.low, &mut item.high]);
    own.into_iter().chain(of_items).chain(&mut block.item_sums).for_each(|units| *units *= factor);
    block
}

/// Rolls each ten minutes up into one block with the sum of the gateway's tallies and no times, as stores
/// of version 1 have them.
pub fn summed_up(settings: &str, mut frames: Vec<(Catalogue, Frame)>) -> MemoryStore {
    let length = 10 * MINUTE;
    let mut groups: Vec<_> =
        frames.iter_mut().flat_map(|(_, frame)| std::mem::take(&mut frame.groups)).collect();
    groups.sort_by_key(|group| group.clock[0].time);
    let (catalogue, mut frame) = frames.into_iter().max_by_key(|(catalogue, _)| catalogue.len()).unwrap();
    for group in groups {
        let period = Period { start: floor(group.period.start, length), length };
        let times = [group.clock[0].time, group.clock[group.clock.len() - 1].time];
        if frame.groups.last().is_none_or(|last| last.period != period) {
            let clock = times.map(|time| Stamp { row: 0, time }).into();
            frame.groups.push(Group { device: 0, period, rows: 0, clock, blocks: Vec::new() });
        }
        let all = frame.groups.last_mut().unwrap();
        all.rows += group.rows;
        all.clock[1] = Stamp { row: all.rows - 1, time: times[1].max(all.clock[1].time) };
        all.blocks.extend(group.blocks);
    }
    frame.groups.iter_mut().for_each(|group| group.clock.dedup_by_key(|stamp| stamp.row));
    join_blocks(&mut frame);
    let mut store = store(settings, [(catalogue, frame)]).aged(Time::MAX);
    let blocks = store.devices[0].groups.iter_mut().flat_map(|timed| &mut timed.group.blocks);
    blocks.for_each(|block| block.placed = false);
    store
}

/// Returns a slice for each list, with readings a minute apart. Each comes from a gateway with no memory.
pub fn minute_by_minute(gateways: &[&[i64]]) -> Vec<Slice> {
    let mut times = (0..).map(|minute| START + minute * MINUTE);
    let slice = |values: &&[i64]| Slice {
        readings: values.iter().map(|value| (times.next().unwrap(), *value)).collect(),
        new_gateway: true,
    };
    gateways.iter().map(slice).collect()
}

/// Returns a store of the readings that [`minute_by_minute`] lays out.
pub fn meter(settings: &str, gateways: &[&[i64]]) -> MemoryStore {
    store(settings, frames(settings, &minute_by_minute(gateways)))
}

/// Asserts that the interval of the counter's whole increase holds this value.
pub fn assert_holds(store: &MemoryStore, increase: i128) {
    let Cell::Number(bounds) = &answer(store, "SELECT increase(n) FROM s").rows[0][0] else { panic!() };
    assert!((&bounds.low..=&bounds.high).contains(&&Some(Number::new(increase, 0))), "{bounds:?}");
}
