//! Tests that a counter's increase survives when retention merges its blocks into longer periods.

use weir_cdm::time::{HOUR, Time};

use super::meters::{assert_holds, frames, meter, minute_by_minute, summed_up};
use crate::fixture::rows;

#[test]
fn a_roll_up_of_a_rising_counter_has_at_most_two_blocks() {
    for (second_gateway, blocks, answer) in [(1050, 1, "79 0"), (5000, 2, "4029 0")] {
        let store = meter(
            "counters.n = {}",
            &[&Vec::from_iter(1000..1030), &Vec::from_iter(second_gateway..second_gateway + 30)],
        );
        let store = store.aged(Time::MAX).rolled_up(HOUR, Time::MAX);
        assert_eq!(store.devices[0].groups[0].group.blocks.len(), blocks);
        assert_eq!(rows(&store, "SELECT increase(n), falls(n) FROM s"), [answer]);
    }
}

#[test]
fn a_roll_up_keeps_a_reset_after_which_the_counter_passes_its_old_level() {
    let store = meter("counters.n = {}", &[&[914, 180, 194, 206, 220, 915]]).rolled_up(HOUR, Time::MAX);
    assert_eq!(rows(&store, "SELECT increase(n), resets(n) FROM s"), ["915 1"]);
}

#[test]
fn a_sum_of_tallies_may_lack_the_resets_between_gateways() {
    let settings = "counters.n = {}";
    let slices = minute_by_minute(&[&[10, 500, 3, 400], &[2, 450], &[1, 300]]);
    let summed = summed_up(settings, frames(settings, &slices));
    for store in [summed.clone(), summed.rolled_up(HOUR, Time::MAX)] {
        assert_holds(&store, 1640);
    }
}
