//! A counter's aggregates do not depend on where periods, slices, runs and files are cut.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use fastrand::Rng;
use weir_cdm::frame::{Block, Catalogue, Frame, Group, Kind, Period, Presence, Stamp};
use weir_cdm::policy::{Detail, Policy, Resets};
use weir_cdm::time::{HOUR, MINUTE, SECOND, Time, floor, rfc3339};
use weir_query::source::{Missing, MissingKind, MissingState};
use weir_query::{Cell, Number};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use crate::fixture::{answer, rows};
use crate::support::growth::{Step, steps};
use crate::support::memory::Memory;
use crate::support::streams::START;

/// A time and a value.
type Reading = (Time, i64);

/// The readings of one frame, and whether a gateway with no memory sends it.
struct Slice {
    readings: Vec<Reading>,
    new_box: bool,
}

fn policy(settings: &str) -> String {
    format!("name = 's'\ntopic = '{{device}}'\n{settings}")
}

fn frames(settings: &str, slices: &[Slice]) -> Vec<(Catalogue, Frame)> {
    let (mut state, mut catalogue, mut frames) = (Vec::new(), Catalogue::default(), Vec::new());
    for slice in slices {
        if slice.new_box {
            (state, catalogue) = Default::default();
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

fn store(settings: &str, frames: impl IntoIterator<Item = (Catalogue, Frame)>) -> Memory {
    let mut store = Memory::default();
    store.policy = Some(Policy::from_toml(&policy(settings)).unwrap());
    frames.into_iter().for_each(|(catalogue, frame)| store.add("g", &catalogue, frame));
    store
}

/// Joins each group's blocks into one, as a relay sends them that does not part them at falls.
fn join_blocks(frame: &mut Frame) {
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

/// A meter that dips, drops out, starts anew and wraps. Most end with no fall in doubt.
fn history(random: &mut Rng, rollover: Option<i64>) -> Vec<Reading> {
    let range = rollover.unwrap_or(i64::MAX);
    let (mut level, mut values) = (random.choice([0, 40, 900, 31_870]).unwrap() % range, Vec::new());
    for _ in 0..random.usize(1..40) {
        let repeats = random.usize(1..4);
        match random.u8(..24) {
            0 | 1 => values.extend((0..repeats).map(|_| level - random.i64(0..=level / 50))),
            2 => values.extend(vec![0; repeats]),
            3 => values.extend(vec![random.i64(0..=level / 2); repeats]),
            4 => level = random.i64(0..3),
            5 => level = (level + random.i64(0..300)) % range,
            6..10 => {}
            _ => level = (level + random.i64(1..15)) % range,
        }
        values.push(level);
    }
    if random.u8(..4) > 0 {
        values.push(values.iter().max().unwrap() + 1);
    }
    let mut time = START + random.i64(0..60) * SECOND;
    let timed = values.into_iter().map(|value| {
        time += random.choice([1, 7, 20, 90]).unwrap() * SECOND;
        (time, value)
    });
    timed.collect()
}

fn cut_anywhere(random: &mut Rng, readings: &[Reading], late: bool) -> Vec<Slice> {
    let (mut slices, mut held) = (vec![Slice { readings: Vec::new(), new_box: true }], Vec::new());
    let cut_every = random.choice([2, 6, 100]).unwrap();
    for &reading in readings {
        if random.u8(..cut_every) == 0 {
            slices.push(Slice { readings: std::mem::take(&mut held), new_box: random.u8(..3) == 0 });
        }
        let is_late = late && random.u8(..8) == 0;
        if is_late { &mut held } else { &mut slices.last_mut().unwrap().readings }.push(reading);
    }
    slices.push(Slice { readings: held, new_box: false });
    slices
}

/// Checks the three aggregates in a window, with or without buckets. Returns whether every `increase` is exact.
fn check(
    store: &Memory,
    truth: &[(Time, Step)],
    window: (Time, Time),
    bucket: Option<i64>,
    case: &str,
) -> bool {
    let key = bucket.map_or("device".into(), |width| format!("time_bucket('{}s', time)", width / SECOND));
    let (from, to) = (rfc3339(window.0), rfc3339(window.1));
    let sql = format!(
        "SELECT {key}, increase(n), falls(n), resets(n) FROM s WHERE time >= '{from}' AND time < '{to}' GROUP BY 1"
    );
    let mut expected: BTreeMap<String, [BigDecimal; 3]> = BTreeMap::new();
    for (time, step) in truth.iter().filter(|(time, _)| (window.0..window.1).contains(time)) {
        let sums =
            expected.entry(bucket.map_or("d".into(), |width| rfc3339(floor(*time, width)))).or_default();
        sums[0] += &step.growth;
        sums[1] += u8::from(step.fell);
        sums[2] += u8::from(step.reset);
    }
    let (answer, mut exact) = (answer(store, &sql), true);
    for (key, sums) in expected {
        let row = answer.rows.iter().find(|row| row[0] == Cell::Text(key.clone())).expect(case);
        for (cell, sum) in row[1..].iter().zip(&sums) {
            let Cell::Number(bounds) = cell else { panic!("{case}") };
            let sum: Option<Number> = sum.to_string().parse().ok();
            assert!(
                (&bounds.low..=&bounds.high).contains(&&sum),
                "{key}: {row:?} misses {sums:?}\n{sql}\n{case}"
            );
        }
        exact &= row[1].width() == Some(Number::ZERO);
    }
    exact
}

/// A generated meter, and the frames in which it is delivered.
struct Case {
    settings: String,
    detail: &'static str,
    resets: Resets,
    /// The readings that the frames hold.
    readings: Vec<Reading>,
    truth: Vec<(Time, Step)>,
    frames: Vec<(Catalogue, Frame)>,
    /// Some readings come after later ones.
    late: bool,
    /// The relay does not part its blocks at falls.
    joined: bool,
    /// Some frames never arrive.
    lossy: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    /// One box gets the readings in their order, and all its frames arrive.
    Orderly,
    Any,
}

const RAW: &str = "detail = 'raw'";
const LOSSLESS: &str = "";

impl Case {
    fn generate(random: &mut Rng, delivery: Delivery) -> Self {
        let rollover = random.choice([None, None, Some(1_000)]).unwrap();
        let resets = random.choice([Resets::Auto, Resets::Auto, Resets::Always, Resets::Never]).unwrap();
        let details =
            [RAW, LOSSLESS, "tolerance.n = 8", "tolerance.n = 8\ndetail = 'exact'", "detail = 'totals'"];
        let detail = random.choice(details).unwrap();
        let settings = format!(
            "{detail}\nperiod = '{}'\ncounters.n = {{ {} }}\nresets.n = '{}'",
            random.choice(["10s", "1m", "5m"]).unwrap(),
            rollover.map(|range| format!("rollover = {range}")).unwrap_or_default(),
            format!("{resets:?}").to_lowercase(),
        );
        let [late, joined, lossy] = [3, 3, 4].map(|odds| random.u8(..odds) == 0);
        let [late, lossy] = [late, lossy].map(|fault| fault && delivery == Delivery::Any);
        let history = history(random, rollover);
        let mut slices = cut_anywhere(random, &history, late);
        if delivery == Delivery::Orderly {
            slices.iter_mut().for_each(|slice| slice.new_box = false);
        }
        let (mut delivered, mut readings) = (Vec::new(), Vec::new());
        for (slice, (catalogue, mut frame)) in slices.iter().zip(frames(&settings, &slices)) {
            if lossy && !slice.readings.contains(&history[history.len() - 1]) && random.u8(..4) == 0 {
                continue;
            }
            if joined {
                join_blocks(&mut frame);
            }
            delivered.push((catalogue, frame));
            readings.extend(&slice.readings);
        }
        random.shuffle(&mut delivered);
        readings.sort_unstable();
        let (times, values): (Vec<_>, Vec<_>) =
            readings.iter().map(|&(time, value): &Reading| (time, BigDecimal::from(value))).unzip();
        let truth = times.into_iter().zip(steps(&values, resets, rollover)).collect();
        Self { settings, detail, resets, readings, truth, frames: delivered, late, joined, lossy }
    }

    fn describe(&self) -> String {
        let Self { settings, late, joined, lossy, .. } = self;
        let in_seconds: Vec<_> =
            self.readings.iter().map(|(time, value)| ((time - START) / SECOND, value)).collect();
        format!("late {late}, joined {joined}, lossy {lossy}\n{settings}\n{in_seconds:?}")
    }

    /// Returns whether the readings leave no doubt about the growth.
    fn is_knowable(&self) -> bool {
        let ends_on_top =
            self.readings.iter().map(|reading| reading.1).max() == self.readings.last().map(|last| last.1);
        // A dip that a reset ends was never made up, so what the counter did during it stays in doubt.
        let has_open_dip =
            self.resets == Resets::Auto && climbs_in_a_dip_before_a_reset(&self.readings, &self.truth);
        ends_on_top && !has_open_dip && !self.lossy
    }
}

/// Another first seed searches further.
fn seeds() -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("WEIR_SEED", 0);
    first..first + number("WEIR_CASES", 400)
}

const ALL: (Time, Time) = (START, START + 24 * HOUR);

#[test]
fn the_result_does_not_depend_on_the_cuts() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let case = Case::generate(random, Delivery::Any);
        let Case { truth, detail, late, joined, .. } = &case;
        let sent = store(&case.settings, case.frames.clone());
        let aged = sent.clone().aged(Time::MAX);
        let rolled_up = aged.clone().rolled_up(10 * MINUTE, START + 20 * MINUTE).rolled_up(HOUR, Time::MAX);

        let end = truth[truth.len() - 1].0 + 1;
        for (name, store) in [("sent", &sent), ("aged", &aged), ("rolled up", &rolled_up)] {
            let text = format!("seed {seed}, {name}, {}", case.describe());
            let start = random.i64(START..end);
            let whole_is_exact = check(store, truth, ALL, None, &text);
            let parts_are_exact = [
                check(store, truth, ALL, Some(5 * MINUTE), &text),
                check(store, truth, (start, random.i64(start..=end)), None, &text),
                check(store, truth, (start, end), Some(45 * SECOND), &text),
            ];
            if !case.is_knowable() {
                continue;
            }
            let has_every_reading = name == "sent" && (*detail == RAW || *detail == LOSSLESS && !late);
            let hides_small_falls = name == "rolled up" && case.resets == Resets::Always;
            if has_every_reading || !late && !joined && !hides_small_falls {
                assert!(whole_is_exact, "{:?}\n{text}", rows(store, "SELECT increase(n) FROM s"));
                assert!(name == "rolled up" || parts_are_exact[0], "{text}");
            }
            if name == "sent" && *detail == RAW {
                assert_eq!(parts_are_exact, [true; 3], "{text}");
            }
        }
    }
}

/// Rolls each ten minutes up into one block with the sum of the gateway's tallies and no times, as stores
/// of version 1 have them.
fn summed_up(settings: &str, mut frames: Vec<(Catalogue, Frame)>) -> Memory {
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
    let blocks = store.devices[0].groups.iter_mut().flat_map(|group| &mut group.blocks);
    blocks.for_each(|block| block.placed = false);
    store
}

#[test]
fn intervals_hold_over_roll_ups_that_only_add_the_tallies() {
    for seed in seeds() {
        // Such a roll-up may have kept no trace of a fall that is not in one gateway's unbroken tally.
        let case = Case::generate(&mut Rng::with_seed(seed), Delivery::Orderly);
        let summed = summed_up(&case.settings, case.frames.clone());
        for (name, store) in [("summed", summed.clone()), ("rolled up", summed.rolled_up(HOUR, Time::MAX))] {
            let text = format!("seed {seed}, {name}, {}", case.describe());
            check(&store, &case.truth, ALL, None, &text);
            check(&store, &case.truth, ALL, Some(HOUR), &text);
        }
    }
}

fn climbs_in_a_dip_before_a_reset(readings: &[Reading], truth: &[(Time, Step)]) -> bool {
    let (mut level, mut has_climbed) = (readings[0].1, false);
    for (pair, (_, step)) in readings.windows(2).zip(&truth[1..]) {
        let (before, value) = (pair[0].1, pair[1].1);
        if step.reset && has_climbed {
            return true;
        }
        if step.reset || value >= level {
            (level, has_climbed) = (value, false);
        } else {
            has_climbed |= value > before;
        }
    }
    false
}

/// Readings that are a minute apart. Each list comes from a gateway with no memory.
fn minute_by_minute(boxes: &[&[i64]]) -> Vec<Slice> {
    let mut times = (0..).map(|minute| START + minute * MINUTE);
    let slice = |values: &&[i64]| Slice {
        readings: values.iter().map(|value| (times.next().unwrap(), *value)).collect(),
        new_box: true,
    };
    boxes.iter().map(slice).collect()
}

fn meter(settings: &str, boxes: &[&[i64]]) -> Memory {
    store(settings, frames(settings, &minute_by_minute(boxes)))
}

/// The increase, the falls and the resets.
fn judged(settings: &str, boxes: &[&[i64]]) -> String {
    rows(&meter(settings, boxes), "SELECT increase(n), falls(n), resets(n) FROM s").concat()
}

#[test]
fn a_fall_is_a_reset_only_if_the_counter_goes_on_from_below() {
    for manner in ["", "period = '1h'", "period = '1h'\ndetail = 'totals'"] {
        let settings = &format!("counters.n = {{}}\n{manner}");
        assert_eq!(judged(settings, &[&[100, 110], &[5000, 5010]]), "4910 0 0");
        assert_eq!(judged(settings, &[&[8120, 8121, 0, 0], &[0, 0, 8123, 8124]]), "4 1 0");
        assert_eq!(judged(settings, &[&[8120, 8121, 3, 8123]]), "3 1 0");
        assert_eq!(judged(settings, &[&[995, 1000], &[3, 3, 7]]), "12 1 1");
        assert!(judged(settings, &[&[31842, 31855, 31851, 31853, 31892]]).starts_with("50 "));
    }
}

#[test]
fn a_fall_that_cannot_be_judged_yet_gives_an_interval() {
    assert_eq!(judged("counters.n = {}", &[&[995, 1000, 3]]), "5<8<8 1 0<1<1");
    assert_eq!(judged("counters.n = {}", &[&[995, 1000, 980, 984]]), "5<5<9 1 0");
}

#[test]
fn the_policy_decides_what_only_the_user_can_know() {
    let values: &[&[i64]] = &[&[2, 0, 0, 3, 1, 2, 4]];
    assert_eq!(judged("counters.n = {}", values), "5 2 1");
    assert_eq!(judged("counters.n = {}\nresets.n = 'always'", values), "7 2 2");
    assert_eq!(judged("counters.n = {}\nresets.n = 'never'", values), "2 2 0");
    assert_eq!(judged("counters.n.rollover = 65536", &[&[65500], &[10, 12]]), "48 1 1");
    let refusal = Policy::from_toml(&policy("resets.n = 'never'")).unwrap_err();
    assert!(refusal.to_string().contains("list it under counters"));
}

#[test]
fn without_the_policy_only_a_fall_that_a_gateway_saw_is_exact() {
    let increase = |boxes: &[&[i64]]| {
        let mut store = meter("counters.n.rollover = 65536", boxes);
        store.policy = None;
        rows(&store, "SELECT increase(n) FROM s").concat()
    };
    assert_eq!(increase(&[&[65500, 10, 12]]), "48");
    assert_eq!(increase(&[&[65535, 0, 0, 2]]), "3");
    assert_eq!(increase(&[&[30000, 10, 12]]), "12");
    assert_eq!(increase(&[&[65500], &[10, 12]]), "12<12<21832");
}

#[test]
fn a_window_sees_back_through_zeros_that_last_for_days() {
    let values = [vec![8120, 8121], vec![0; 3000], vec![8123, 8124]].concat();
    let store = meter("counters.n = {}\nperiod = '1h'", &[&values]);
    let sql = format!("SELECT increase(n) FROM s WHERE time >= '{}'", rfc3339(START + 50 * HOUR));
    assert_eq!(rows(&store, &sql), ["3"]);
}

#[test]
fn a_window_reads_few_items_of_the_past() {
    let store = meter("counters.n = {}", &[&Vec::from_iter(1000..1600)]);
    let (from, to) = (rfc3339(START + 5 * HOUR), rfc3339(START + 5 * HOUR + 10 * MINUTE));
    assert_eq!(
        rows(&store, &format!("SELECT increase(n) FROM s WHERE time >= '{from}' AND time < '{to}'")),
        ["10"]
    );
    assert!(store.groups_read.get() < 25, "{}", store.groups_read.get());
}

#[test]
fn a_counter_that_is_set_back_for_good_has_an_interval_that_holds_its_climb() {
    let values = [vec![100_000], Vec::from_iter(95_000..98_000)].concat();
    let store = meter("counters.n = {}\nperiod = '1h'", &[&values]);
    let Cell::Number(bounds) = &answer(&store, "SELECT increase(n) FROM s").rows[0][0] else { panic!() };
    assert_eq!(bounds.low, Some(Number::ZERO));
    assert_eq!(bounds.high, Some(Number::new(2999, 0)));
}

fn outstanding(time: Time) -> Missing {
    Missing {
        gateway: "g".into(),
        stream: "s".into(),
        state: MissingState::Outstanding,
        kind: MissingKind::Backlog,
        from: Some(rfc3339(time)),
        to: Some(rfc3339(time)),
        cause: String::new(),
    }
}

#[test]
fn a_window_is_incomplete_while_the_reading_before_it_is_outstanding() {
    let slice =
        |minute: i64, value| Slice { readings: vec![(START + minute * MINUTE, value)], new_box: false };
    let mut frames = frames("counters.n = {}", &[slice(0, 100), slice(1, 150), slice(2, 160)]);
    frames.remove(1);
    let mut store = store("counters.n = {}", frames);
    store.missing.push(outstanding(START + MINUTE));
    let is_complete = |aggregate: &str| {
        answer(&store, &format!("SELECT {aggregate} FROM s WHERE time >= '{}'", rfc3339(START + 2 * MINUTE)))
            .complete
    };
    assert!(is_complete("max(n)") && !is_complete("increase(n)"));
}

#[test]
fn a_window_is_incomplete_while_the_reading_that_judges_its_fall_may_be_outstanding() {
    let is_complete = |values: &[i64]| {
        let mut store = meter("counters.n = {}", &[values]);
        store.missing.push(outstanding(START + 2 * MINUTE + SECOND));
        answer(&store, &format!("SELECT increase(n) FROM s WHERE time < '{}'", rfc3339(START + 2 * MINUTE)))
            .complete
    };
    assert!(is_complete(&[100, 101, 102, 103]));
    assert!(!is_complete(&[100, 3, 3, 103]));
}

#[test]
fn a_counter_that_is_never_reset_keeps_its_level_for_good() {
    let values = [vec![100_000], Vec::from_iter(0..3000)].concat();
    let store = meter("counters.n = {}\nresets.n = 'never'\nperiod = '1h'", &[&values]);
    let sql = format!("SELECT increase(n) FROM s WHERE time >= '{}'", rfc3339(START + 45 * HOUR));
    assert_eq!(rows(&store, &sql), ["0"]);
}

#[test]
fn statements_with_counters_are_told_from_others() {
    assert!(weir_query::uses_counters("SELECT device FROM s GROUP BY 1 HAVING Resets (n) > 0"));
    assert!(!weir_query::uses_counters("SELECT max(increase) FROM s WHERE device = 'falls(n)'"));
}

#[test]
fn a_roll_up_of_a_rising_counter_has_at_most_two_blocks() {
    for (second_box, blocks, answer) in [(1050, 1, "79 0"), (5000, 2, "4029 0")] {
        let store = meter(
            "counters.n = {}",
            &[&Vec::from_iter(1000..1030), &Vec::from_iter(second_box..second_box + 30)],
        );
        let store = store.aged(Time::MAX).rolled_up(HOUR, Time::MAX);
        assert_eq!(store.devices[0].groups[0].blocks.len(), blocks);
        assert_eq!(rows(&store, "SELECT increase(n), falls(n) FROM s"), [answer]);
    }
}

#[test]
fn a_roll_up_keeps_a_reset_after_which_the_counter_passes_its_old_level() {
    let store = meter("counters.n = {}", &[&[914, 180, 194, 206, 220, 915]]).rolled_up(HOUR, Time::MAX);
    assert_eq!(rows(&store, "SELECT increase(n), resets(n) FROM s"), ["915 1"]);
}

fn assert_holds(store: &Memory, increase: i128) {
    let Cell::Number(bounds) = &answer(store, "SELECT increase(n) FROM s").rows[0][0] else { panic!() };
    assert!((&bounds.low..=&bounds.high).contains(&&Some(Number::new(increase, 0))), "{bounds:?}");
}

#[test]
fn a_sum_of_tallies_may_lack_the_resets_between_boxes() {
    let settings = "counters.n = {}";
    let slices = minute_by_minute(&[&[10, 500, 3, 400], &[2, 450], &[1, 300]]);
    let summed = summed_up(settings, frames(settings, &slices));
    for store in [summed.clone(), summed.rolled_up(HOUR, Time::MAX)] {
        assert_holds(&store, 1640);
    }
}

#[test]
fn the_tally_of_a_block_that_came_late_bounds_nothing() {
    let settings = "counters.n = {}\nresets.n = 'always'\ndetail = 'totals'";
    let slice = |readings: &[Reading]| Slice { readings: readings.into(), new_box: false };
    let late = [(START, 187), (START + SECOND, 186), (START + 2 * SECOND, 186)];
    let mut frames = frames(settings, &[slice(&[(START + MINUTE, 187)]), slice(&late)]);
    join_blocks(&mut frames[1].1);
    assert_holds(&store(settings, frames), 187);
}
