//! Tests how a fall of a counter is judged: as a glitch, a dip, a reset or a wrap.

use weir_cdm::policy::Policy;
use weir_cdm::time::{MINUTE, SECOND};
use weir_query::{Cell, Number};

use super::meters::{Reading, Slice, assert_holds, frames, join_blocks, meter, policy, store};
use crate::fixture::{answer, rows};
use crate::support::streams::START;

/// Returns the increase, the falls and the resets, as one line.
fn judged(settings: &str, gateways: &[&[i64]]) -> String {
    rows(&meter(settings, gateways), "SELECT increase(n), falls(n), resets(n) FROM s").concat()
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
    let increase = |gateways: &[&[i64]]| {
        let mut store = meter("counters.n.rollover = 65536", gateways);
        store.policy = None;
        rows(&store, "SELECT increase(n) FROM s").concat()
    };
    assert_eq!(increase(&[&[65500, 10, 12]]), "48");
    assert_eq!(increase(&[&[65535, 0, 0, 2]]), "3");
    assert_eq!(increase(&[&[30000, 10, 12]]), "12");
    assert_eq!(increase(&[&[65500], &[10, 12]]), "12<12<21832");
}

#[test]
fn a_counter_that_is_set_back_for_good_has_an_interval_that_holds_its_climb() {
    let values = [vec![100_000], Vec::from_iter(95_000..98_000)].concat();
    let store = meter("counters.n = {}\nperiod = '1h'", &[&values]);
    let Cell::Number(bounds) = &answer(&store, "SELECT increase(n) FROM s").rows[0][0] else { panic!() };
    assert_eq!(bounds.low, Some(Number::ZERO));
    assert_eq!(bounds.high, Some(Number::new(2999, 0)));
}

#[test]
fn the_tally_of_a_block_that_came_late_bounds_nothing() {
    let settings = "counters.n = {}\nresets.n = 'always'\ndetail = 'totals'";
    let slice = |readings: &[Reading]| Slice { readings: readings.into(), new_gateway: false };
    let late = [(START, 187), (START + SECOND, 186), (START + 2 * SECOND, 186)];
    let mut frames = frames(settings, &[slice(&[(START + MINUTE, 187)]), slice(&late)]);
    join_blocks(&mut frames[1].1);
    assert_holds(&store(settings, frames), 187);
}
