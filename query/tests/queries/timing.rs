//! Tests that a jitter goes on bounding the true times while its group's clock is refined, aged and rolled up.

use fastrand::Rng;
use weir_cdm::frame::{Jitter, Period, Stamp};
use weir_cdm::time::{DAY, MILLISECOND, SECOND, Time};
use weir_query::source::{StoredGroup, TimedGroup};

const PERIOD: Period = Period { start: -DAY, length: 2 * DAY };

/// Returns rising times that are regular, regular but for rounding, or jittered by up to a second.
fn random_times(random: &mut Rng) -> Vec<Time> {
    let span = [0, 7, 10 * SECOND, 30 * SECOND][random.usize(..4)];
    let wobble = [0, 0, 1, MILLISECOND, SECOND][random.usize(..5)];
    let start = random.i64(-SECOND..SECOND);
    let mut times: Vec<_> =
        (0..random.i64(1..40)).map(|row| start + row * span / 3 + random.i64(0..=wobble)).collect();
    times.sort_unstable();
    times
}

/// Returns the stamps of the first row, the last row and some others.
fn random_clock(times: &[Time], random: &mut Rng) -> Vec<Stamp> {
    let last = times.len() as u32 - 1;
    let stamps = (0..).zip(times).map(|(row, &time)| Stamp { row, time });
    stamps.filter(|stamp| stamp.row == 0 || stamp.row == last || random.u8(..4) == 0).collect()
}

fn group(times: &[Time], clock: Vec<Stamp>) -> TimedGroup {
    let jitter = Jitter::of(times, &clock);
    let group = StoredGroup { slice: 1, period: PERIOD, rows: times.len() as u32, clock, blocks: Vec::new() };
    TimedGroup::new(group, jitter)
}

#[track_caller]
fn assert_bounds(timed: &TimedGroup, times: &[Time]) {
    for pair in timed.timing.reference.as_ref().unwrap_or(&timed.group.clock).windows(2) {
        for row in pair[0].row + 1..pair[1].row {
            let bounds = timed.timing.jitter.times(pair[0], pair[1], row);
            assert!(bounds.contains(&times[row as usize]), "row {row} of {times:?} in {timed:?}");
        }
    }
}

#[test]
fn a_jitter_is_the_tightest_that_allows_a_distance() {
    let bound = |nanos| Jitter::at_least(nanos).nanos();
    assert_eq!(
        [bound(0), bound(1), bound(1_000_000), bound(1_000_001)],
        [0, 1, 1, 4].map(|millis| Some(millis * MILLISECOND))
    );
    let greatest = MILLISECOND << 26;
    assert_eq!(
        [bound(greatest as u64), bound(greatest as u64 + 1), bound(u64::MAX)],
        [Some(greatest), None, None]
    );
    assert!((0..16).all(|number| Jitter::from_number(number).unwrap().number() == number));
    assert_eq!(Jitter::from_number(16), None);
}

#[test]
fn a_jitter_holds_for_any_other_clock() {
    let mut random = Rng::with_seed(1);
    for _ in 0..3_000 {
        let times = random_times(&mut random);
        let sent = group(&times, random_clock(&times, &mut random));
        assert_bounds(&sent, &times);
        let mut other = group(&times, random_clock(&times, &mut random));
        other.timing = sent.timing.jitter.for_other_clock(&sent.group.clock, &other.group.clock).into();
        assert_bounds(&other, &times);
    }
}

#[test]
fn a_jitter_holds_through_refining_ageing_and_rolling_up() {
    let mut random = Rng::with_seed(2);
    for _ in 0..3_000 {
        let times = random_times(&mut random);
        let (earlier, later) = times.split_at(random.usize(..times.len()));
        // Sometimes the two groups take turns instead.
        let [even, odd] =
            [0, 1].map(|first| times.iter().copied().skip(first).step_by(2).collect::<Vec<_>>());
        let parts = if random.u8(..5) == 0 { [&even[..], &odd[..]] } else { [later, earlier] };
        let mut groups = Vec::new();
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            let mut timed = group(part, random_clock(part, &mut random));
            let before = timed.timing.jitter;
            let other = group(part, random_clock(part, &mut random));
            let jitter = if random.bool() { other.timing.jitter } else { Jitter::UNKNOWN };
            assert!(timed.merge_clock(&other.group.clock, jitter));
            assert_bounds(&timed, part);
            assert!(timed.group.clock.len() == part.len() || timed.timing.jitter == before.min(jitter));
            if random.bool() {
                timed.age();
                assert_bounds(&timed, part);
            }
            groups.push(timed);
        }
        let rolled_up = TimedGroup::roll_up(&groups, PERIOD).unwrap();
        assert_bounds(&rolled_up, &times);
        let is_regular =
            times.len() > 2 && times.windows(3).all(|three| three[1] - three[0] == three[2] - three[1]);
        if is_regular && parts[0] == later && times[0] < times[1] {
            assert_eq!(rolled_up.timing.jitter, Jitter::NONE, "{groups:?}");
        }
    }
}

#[test]
fn a_clock_that_contradicts_the_stored_one_changes_nothing() {
    let ends = vec![Stamp { row: 0, time: 0 }, Stamp { row: 2, time: 20 }];
    let stored = group(&[0, 11, 20], ends);
    for stamp in [Stamp { row: 1, time: 21 }, Stamp { row: 2, time: 19 }] {
        let mut timed = stored.clone();
        assert!(!timed.merge_clock(&[stamp], Jitter::NONE));
        assert_eq!(timed, stored);
    }
}
