//! Worked examples of merging readings into blocks: their items, their exponents, flags, states and counters.

use weir_cdm::frame::{Block, Counter, Frame, Item, Kind};
use weir_cdm::time::SECOND;

use crate::harness::Rig;

/// Returns the frame that `rows` give, as one device's rows a second apart.
fn merge(settings: &str, rows: &[&str]) -> Frame {
    let mut rig = Rig::new(settings);
    (0..).zip(rows).for_each(|(second, fields)| rig.send("pump", second, fields));
    rig.end_period(60)
}

fn blocks(frame: &Frame) -> &[Block] {
    &frame.groups[0].blocks
}

fn item(count: u32, low: i128, high: i128) -> Item {
    Item { count, low, high }
}

/// With a tolerance of 10%, a's 9, 11, 10 have the mean 10 and deviate by 1, which just fits. With 12 the
/// mean would be 10.5 and the deviation 1.5, so an item ends. The next ends because of b alone:
/// 100, 100, 130 have the mean 110 and deviate by 20.
#[test]
fn exact_items_follow_the_papers_definitions() {
    let rows = ["a=9 b=101", "a=11 b=99", "a=10 b=103", "a=12 b=100", "a=13 b=100", "a=12 b=130"];
    let frame = merge("detail = \"exact\"\ntolerance = { a = \"10%\", b = \"10%\" }", &rows);
    let [a, b] = blocks(&frame) else { panic!("two series") };
    assert_eq!(a.items, [item(3, 9, 11), item(2, 12, 13), item(1, 12, 12)]);
    assert_eq!(a.item_sums, [30, 25, 12]);
    assert_eq!(b.items, [item(3, 99, 103), item(2, 100, 100), item(1, 130, 130)]);
    assert_eq!(b.item_sums, [303, 200, 130]);
    let second = |row| frame.groups[0].time(row).unwrap() / SECOND;
    assert_eq!(
        Vec::from_iter(a.item_rows().map(|(first, last)| (second(first), second(last)))),
        [(0, 2), (3, 4), (5, 5)]
    );
}

#[test]
fn a_band_is_two_whole_tolerances_wide() {
    assert_eq!(blocks(&merge("tolerance.a = 1.5", &["a=1", "a=4", "a=2"]))[0].items, [item(3, 1, 4)]);
    assert_eq!(blocks(&merge("tolerance.a = 1.4", &["a=1", "a=4"]))[0].items, [item(1, 1, 3), item(1, 2, 4)]);
}

#[test]
fn a_relative_tolerance_merges_at_every_size() {
    let rows = [-6, 0, 5]
        .map(|power| ["1.401", "1.402", "1.401", "1.402"].map(|digits| format!("a={digits}e{power}")));
    let frame = merge("tolerance.a = \"2%\"", &Vec::from_iter(rows.iter().flatten().map(String::as_str)));
    assert_eq!(Vec::from_iter(blocks(&frame)[0].items.iter().map(|item| item.count)), [4, 4, 4]);
}

#[test]
fn the_exponent_is_the_coarsest_that_the_readings_and_the_resolution_allow() {
    let scale = |settings, rows: &[&str]| {
        Vec::from_iter(
            blocks(&merge(settings, rows))
                .iter()
                .map(|block| (block.exponent, block.rounded, block.total.sum)),
        )
    };
    assert_eq!(scale("", &["a=1200", "a=0", "a=300"]), [(2, false, 15)]);
    assert_eq!(scale("", &["a=18446744073709551615", "a=1"]), [(0, false, 1 << 64)]);
    assert_eq!(scale("tolerance.a = 0.5", &["a=0.30000000000000004"]), [(-7, true, 3_000_000)]);
    assert_eq!(
        scale("tolerance.a = 0.5\ncoarseness = 100", &["a=0.30000000000000004"]),
        [(-7, true, 3_000_000)]
    );
    assert_eq!(scale("tolerance.a = 0.5\nresolution.a = 0.1", &["a=0.26"]), [(-1, true, 3)]);
    assert_eq!(scale("tolerance.a = 1e9\ncounters.a = {}", &["a=123456789"]), [(0, false, 123_456_789)]);
    assert_eq!(scale("", &["a=1e300", "a=2e300", "a=5e-300"]), [(300, false, 3), (-300, false, 5)]);
}

#[test]
fn flags_and_states_keep_every_change() {
    let frame =
        merge("tolerance.\"*\" = 5", &["f=true s=run m=1", "f=true s=idle m=true", "f=false s=idle m=2"]);
    let [flag, state, mixed] = blocks(&frame) else { panic!("three series") };
    assert_eq!((&flag.kind, &flag.items[..]), (&Kind::Flag, &[item(2, 1, 1), item(1, 0, 0)][..]));
    assert_eq!(state.kind, Kind::State(vec!["run".into(), "idle".into()]));
    assert_eq!(state.items, [item(1, 0, 0), item(2, 1, 1)]);
    assert_eq!((&mixed.kind, &mixed.items[..]), (&Kind::Gauge, &[item(2, 1, 1), item(1, 2, 2)][..]));
}

/// Returns the increase, resets, rollovers and glitches of readings that are `step` seconds apart, and
/// asserts that they are the same whether or not periods end between the readings.
fn counted(rule: &str, step: i64, values: &[i64]) -> [i128; 4] {
    let [together, apart] = ["1h", "1s"].map(|period| {
        let mut rig = Rig::new(&format!("period = \"{period}\"\ncounters.n = {rule}"));
        let mut sums = [0; 4];
        for (index, value) in (0..).zip(values) {
            rig.send("meter", index * step, &format!("n={value}"));
            if period == "1h" && index as usize + 1 < values.len() {
                continue;
            }
            let frame = rig.cut((index + 1) * step * SECOND, false).unwrap();
            for block in blocks(&frame) {
                let Kind::Counter(Counter { increase, resets, rollovers, glitches, .. }) = block.kind else {
                    panic!("a counter")
                };
                let parts = [
                    increase * 10_i128.pow(block.exponent as u32),
                    resets.into(),
                    rollovers.into(),
                    glitches.into(),
                ];
                sums = std::array::from_fn(|index| sums[index] + parts[index]);
            }
            rig.reopen();
        }
        sums
    });
    assert_eq!(together, apart);
    together
}

#[test]
fn a_counter_tells_its_falls_apart() {
    assert_eq!(counted("{}", 5, &[995, 1000, 1010]), [15, 0, 0, 0]);
    assert_eq!(counted("{}", 5, &[995, 1000, 3, 7]), [12, 1, 0, 0]);
    assert_eq!(counted("{}", 5, &[995, 1000, 0, 0, 4]), [9, 1, 0, 0]);
    assert_eq!(counted("{}", 5, &[995, 1000, 0, 0, 1001]), [6, 0, 0, 1]);
    assert_eq!(counted("{}", 100, &[2, 0, 0, 0, 3]), [3, 1, 0, 0]);
    assert_eq!(counted("{ rollover = 65536 }", 5, &[65500, 10]), [46, 0, 1, 0]);
    assert_eq!(counted("{ rollover = 65536 }", 5, &[65535, 0, 2]), [3, 0, 1, 0]);
    assert_eq!(counted("{ rollover = 65536 }", 5, &[30000, 10]), [10, 1, 0, 0]);
}

#[test]
fn a_counters_block_ends_where_it_would_hide_a_deep_fall_or_the_rise_after_it() {
    let counts = |settings: &str, values: &[i64]| {
        let mut rig = Rig::new(&format!("period = \"1h\"\ncounters.n = {{}}\n{settings}"));
        (0..).zip(values).for_each(|(second, value)| rig.send("meter", second, &format!("n={value}")));
        Vec::from_iter(blocks(&rig.end_period(3600)).iter().map(|block| block.total.count))
    };
    assert_eq!(counts("", &[1000, 1002, 1001, 1003]), [4]);
    assert_eq!(counts("resets.n = 'always'", &[1000, 1000, 999, 999]), [2, 2]);
    assert_eq!(counts("", &[1000, 1001, 0, 0, 1, 2, 50, 900]), [2, 2, 1, 3]);
    assert_eq!(counts("", &[5, 0].repeat(100)).len(), 64);
}

#[test]
fn a_late_counter_reading_adds_nothing_unless_the_clock_was_set_back() {
    let mut rig = Rig::new("counters.n = {}");
    let increases = [(900_000, 11), (900_060, 15), (900_030, 13), (900_120, 16), (60, 18), (120, 21)].map(
        |(second, value)| {
            rig.send("meter", second, &format!("n={value}"));
            let frame = rig.cut(0, false).unwrap();
            let Kind::Counter(counter) = blocks(&frame)[0].kind else { panic!("a counter") };
            counter.increase
        },
    );
    assert_eq!(increases, [0, 4, 0, 1, 2, 3]);
}
