//! Tests what a frame says about the times of rows: their jitter, and the silences at which items end.

use fastrand::Rng;
use weir_cdm::frame::{self, Frame, Jitter};

use crate::harness::Rig;

const QUARTER_HOUR: &str = "period = '15m'\ntolerance.a = 1\n";

/// Sends a steady reading at each of these seconds of the period that begins at `start`, and ends the period.
fn steady(rig: &mut Rig, start: i64, seconds: impl IntoIterator<Item = i64>) -> Frame {
    seconds.into_iter().for_each(|second| rig.send("pump", start + second, "a=20"));
    rig.end_period(start + 900)
}

/// Returns the counts of the items of the first group's block number `block`.
fn counts(frame: &Frame, block: usize) -> Vec<u32> {
    frame.groups[0].blocks[block].items.iter().map(|item| item.count).collect()
}

fn stamped_rows(frame: &Frame) -> Vec<u32> {
    frame.groups[0].clock.iter().map(|stamp| stamp.row).collect()
}

#[test]
fn frames_have_version_1_until_the_host_allows_2() {
    for (mut rig, version, jitter) in
        [(Rig::new(QUARTER_HOUR), 1, Jitter::UNKNOWN), (Rig::timed(QUARTER_HOUR), 2, Jitter::NONE)]
    {
        let frame = steady(&mut rig, 0, (0..900).step_by(10));
        assert_eq!((frame::version(&rig.sent[0]), &rig.jitters[..]), (Some(version), &[jitter][..]));
        assert_eq!(stamped_rows(&frame), [0, 89]);
    }
}

#[test]
fn a_missed_reading_gets_stamps_and_ends_no_item() {
    let seconds = || (0..900).step_by(10).filter(|&second| second != 400);
    let mut rig = Rig::timed(QUARTER_HOUR);
    let frame = steady(&mut rig, 0, seconds());
    assert_eq!((counts(&frame, 0), stamped_rows(&frame)), (vec![89], vec![0, 39, 40, 88]));
    assert_eq!(rig.jitters, [Jitter::NONE]);
    // Version 1 has no jitter for the stamps to tighten.
    assert_eq!(stamped_rows(&steady(&mut Rig::new(QUARTER_HOUR), 0, seconds())), [0, 88]);
}

#[test]
fn a_silence_ends_an_item_unless_max_gap_allows_it() {
    for (spacing, expected) in [(10, [7, 12]), (60, [2, 2])] {
        let seconds = || (0..900).step_by(spacing).filter(|second| !(61..780).contains(second));
        for detail in ["bounded", "exact"] {
            let mut rig = Rig::timed(&format!("{QUARTER_HOUR}detail = '{detail}'"));
            assert_eq!(counts(&steady(&mut rig, 0, seconds()), 0), expected);
        }
        let mut rig = Rig::timed(&format!("{QUARTER_HOUR}max_gap = '15m'"));
        assert_eq!(counts(&steady(&mut rig, 0, seconds()), 0), [expected[0] + expected[1]]);
    }
}

#[test]
fn a_long_silence_ends_an_item_among_many_dropouts_and_among_few_readings() {
    let dropouts = [30..90, 120..180, 210..270, 300..660, 690..750, 780..840];
    let flaky = (0..900).step_by(10).filter(|second| !dropouts.iter().any(|gap| gap.contains(second)));
    assert_eq!(counts(&steady(&mut Rig::timed(QUARTER_HOUR), 0, flaky), 0), [12, 12]);
    assert_eq!(counts(&steady(&mut Rig::timed(QUARTER_HOUR), 0, [0, 10, 730]), 0), [2, 1]);
}

#[test]
fn three_missed_readings_in_ninety_leave_no_jitter() {
    let mut rig = Rig::timed(QUARTER_HOUR);
    steady(&mut rig, 0, (0..900).step_by(10).filter(|second| ![100, 400, 700].contains(second)));
    assert_eq!(rig.jitters, [Jitter::NONE]);
}

#[test]
fn a_silence_is_more_than_three_spacings() {
    let with_gap = |gap: i64| {
        let seconds = (0..10).map(|row| row * 10).chain((0..10).map(|row| 90 + gap + row * 10));
        counts(&steady(&mut Rig::timed(QUARTER_HOUR), 0, seconds), 0)
    };
    assert_eq!((with_gap(30), with_gap(31)), (vec![20], vec![10, 10]));
}

#[test]
fn a_silence_between_two_readings_is_judged_by_earlier_periods() {
    let mut rig = Rig::timed(QUARTER_HOUR);
    steady(&mut rig, 0, (0..900).step_by(60));
    assert_eq!(counts(&steady(&mut rig, 900, [0, 840]), 0), [1, 1]);
    assert_eq!(counts(&steady(&mut rig, 1800, [0, 120]), 0), [2]);
}

#[test]
fn each_series_has_a_spacing_of_its_own() {
    let mut rig = Rig::timed(QUARTER_HOUR);
    for second in 0..900 {
        let slow = if second % 60 == 0 { " slow=1" } else { "" };
        let paused = if (100..200).contains(&second) { "" } else { " paused=1" };
        rig.send("pump", second, &format!("a=20{slow}{paused}"));
    }
    let frame = rig.end_period(900);
    assert_eq!([0, 1, 2].map(|block| counts(&frame, block)), [vec![900], vec![15], vec![100, 700]]);
}

#[test]
fn irregular_readings_and_bursts_are_seldom_split() {
    let mut random = Rng::with_seed(1);
    let mut rig = Rig::timed(QUARTER_HOUR);
    let items = (0..200).map(|period| {
        let seconds = Vec::from_iter((0..30).map(|_| random.i64(0..900)));
        counts(&steady(&mut rig, period * 900, seconds), 0).len()
    });
    assert!(items.sum::<usize>() <= 204);
    let bursts = (0..900).filter(|second| second % 60 < 10);
    assert_eq!(counts(&steady(&mut Rig::timed(QUARTER_HOUR), 0, bursts), 0), [150]);
}
