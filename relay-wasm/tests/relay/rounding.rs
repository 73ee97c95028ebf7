//! Tests the rounding of readings by a share of their tolerance. The properties check that it keeps every bound.

use crate::harness::Rig;

/// Returns the exponent of the block that these values of `a` give, whether it is rounded, and its sum.
fn scale(settings: &str, values: &[&str]) -> (i32, bool, i128) {
    let mut rig = Rig::timed(settings);
    (0..).zip(values).for_each(|(second, value)| rig.send("pump", second, &format!("a={value}")));
    let block = &rig.end_period(60).groups[0].blocks[0];
    (block.exponent, block.rounded, block.total.sum)
}

const VALUES: [&str; 3] = ["20.1234", "20.4449", "20.2671"];

#[test]
fn the_unit_is_at_most_twice_the_share_of_the_tolerance() {
    assert_eq!(scale("tolerance.a = 1", &VALUES), (-4, false, 608_354));
    assert_eq!(scale("tolerance.a = 1\nresolution = '4%'", &VALUES), (-2, true, 6083));
    assert_eq!(scale("tolerance.a = 1\nresolution = '5%'", &VALUES), (-1, true, 608));
    assert_eq!(scale("tolerance.a = 1\nresolution.a = '50%'", &VALUES), (0, true, 60));
    assert_eq!(scale("tolerance.a = '1%'\nresolution = '25%'", &VALUES), (-1, true, 608));
}

#[test]
fn the_share_follows_a_finer_tolerance_in_force_and_never_a_coarser() {
    let exponent = |more: &str| scale(&format!("tolerance.a = 1\nresolution = '10%'\n{more}"), &VALUES).0;
    assert_eq!(exponent("coarseness = 100"), -1);
    assert_eq!(exponent("coarseness = 0.1"), -2);
    assert_eq!(exponent("tolerance_ceiling.a = 0.1"), -2);
    assert_eq!(exponent("tolerance_ceiling.a = 0"), -4);
}

#[test]
fn no_reading_is_rounded_onto_a_threshold() {
    let exponent = |threshold: &str| {
        scale(&format!("tolerance.a = 1\nresolution = '50%'\nthresholds.a = [{threshold}]"), &VALUES).0
    };
    assert_eq!(["30", "20", "20.1", "20.1234"].map(exponent), [0, -1, -2, -4]);
}

#[test]
fn counters_and_lossless_measures_stay_exact() {
    assert_eq!(scale("resolution = '50%'", &VALUES), (-4, false, 608_354));
    assert_eq!(
        scale("tolerance.a = 1\nresolution = '50%'\ncounters.a = {}", &VALUES[..2]),
        (-4, false, 405_683)
    );
}

#[test]
fn readings_on_a_coarse_lattice_stay_exact() {
    let steps = ["0.054711", "0.382638", "-0.273216", "0.710565"].repeat(10);
    assert_eq!(scale("tolerance.a = 0.01\nresolution = '50%'", &steps), (-6, false, 8_746_980));
}
