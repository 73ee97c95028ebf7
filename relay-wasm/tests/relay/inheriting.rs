//! Tests that a new generation of the catalogue can begin with the entries of the last, and when it should not.

use fastrand::Rng;
use weir_cdm::time::SECOND;

use crate::generate;
use crate::harness::Rig;
use crate::properties::{detail_settings, feed};

const DAY_SECONDS: i64 = 86_400;

/// Restarts the relay under the next generation, and returns whether that has inherited the catalogue.
fn restart(rig: &mut Rig) -> bool {
    let Some(state) = rig.relay.inherit(&rig.state, rig.generation + 1) else {
        rig.begin_generation();
        return false;
    };
    rig.state = state;
    rig.generation += 1;
    rig.reopen();
    true
}

fn with_one_frame(settings: &str) -> Rig {
    let mut rig = Rig::timed(settings);
    rig.send("pump", 1, "a=1");
    rig.end_period(60);
    rig
}

#[test]
fn a_restart_changes_nothing_in_the_frames_but_their_generation() {
    let mut inherited = 0;
    for mut random in (0..60).map(Rng::with_seed) {
        let settings = detail_settings(&mut random) + &generate::settings(&mut random);
        let mut steady = Rig::timed(&settings);
        let mut restarted = Rig::timed(&settings);
        for slice in generate::slices(&mut random) {
            let mut expected = feed(&mut steady, &slice, 1000);
            expected.header.generation = restarted.generation;
            assert_eq!(feed(&mut restarted, &slice, 1000), expected);
            if restarted.catalogue.series_count() > 0 {
                assert!(restart(&mut restarted));
                inherited += 1;
            }
        }
    }
    assert!(inherited > 100);
}

#[test]
fn only_a_sound_state_of_the_relays_generation_is_inherited() {
    let mut rig = with_one_frame("");
    assert_eq!(rig.relay.inherit(&[], 8), None);
    assert_eq!(rig.relay.inherit(&rig.state[1..], 8), None);
    rig.begin_generation();
    assert_eq!(rig.relay.inherit(&rig.state, 9), None);
}

#[test]
fn a_series_that_has_been_silent_for_30_days_is_pruned() {
    let mut rig = with_one_frame("");
    for (day, is_inherited, series) in [(30, true, 2), (31, false, 1), (32, true, 1)] {
        rig.send("fan", day * DAY_SECONDS, "a=1");
        rig.end_period(day * DAY_SECONDS + 60);
        assert_eq!(restart(&mut rig), is_inherited);
        rig.send("fan", day * DAY_SECONDS + 60, "a=1");
        rig.end_period(day * DAY_SECONDS + 120);
        assert_eq!(rig.catalogue.series_count(), series);
    }
}

#[test]
fn a_new_unit_or_period_begins_an_empty_catalogue_and_a_new_tolerance_does_not() {
    for (settings, is_inherited) in
        [("units.a = 'bar'", false), ("period = '5m'", false), ("tolerance.a = 2", true)]
    {
        let mut rig = with_one_frame("");
        rig.change_policy(settings);
        assert_eq!(restart(&mut rig), is_inherited, "{settings}");
    }
}

#[test]
fn a_catalogue_of_outdated_hints_is_begun_anew() {
    let mut rig = with_one_frame("");
    for minute in 1..60 {
        rig.change_policy(&format!("tolerance.a = {minute}"));
        rig.send("pump", 60 * minute, "a=1");
        rig.end_period(60 * minute + 60);
    }
    assert!(!restart(&mut rig));
}

#[test]
fn a_heartbeat_does_not_defer_the_first_frame_after_a_restart() {
    let mut rig = with_one_frame("heartbeat = '1h'");
    assert!(restart(&mut rig));
    rig.send("pump", 61, "a=1");
    assert!(rig.cut(120 * SECOND, true).is_some());
}
