//! Tests what raises and clears an alarm, and the limit on how many are raised.

use weir_relay::Event;

use crate::harness::Rig;

const HIGH: &str = "tolerance.v = 5\n[[alarm]]\nname = 'high'\nmeasure = 'v'\nabove = 100\nhold = '10s'\n";

/// Takes the rig's events, and returns for each alarm whether it was raised rather than cleared, its value,
/// and how many were suppressed before it.
fn take_alarms(rig: &mut Rig) -> Vec<(bool, String, u64)> {
    let alarms = rig
        .events
        .drain(..)
        .filter_map(|event| if let Event::Alarm(alarm) = event { Some(alarm) } else { None });
    alarms.map(|alarm| (alarm.raised, alarm.value.to_string(), alarm.suppressed)).collect()
}

#[test]
fn a_crossing_is_told_at_once_and_cleared_only_well_back_and_after_the_hold() {
    let mut rig = Rig::new(HIGH);
    for (second, value) in [(0, 99), (1, 100), (2, 101), (3, 102), (4, 90), (20, 99), (21, 101), (22, 96)] {
        rig.send("a", second, &format!("v={value}"));
    }
    assert_eq!(take_alarms(&mut rig), [(true, "101".into(), 0)]);
    let block = rig.end_period(60).groups.remove(0).blocks.remove(0);
    let limit = 100 * 10_i128.pow(-block.exponent as u32);
    assert!(block.items.iter().all(|item| item.high <= limit || item.low > limit), "{block:?}");
    rig.reopen();
    rig.send("a", 61, "v=120");
    rig.send("a", 62, "v=95");
    assert_eq!(take_alarms(&mut rig), [(false, "95".into(), 0)]);
}

#[test]
fn the_rate_limit_holds_alarms_back_and_counts_them() {
    let mut rig = Rig::new(&format!("max_alarms_per_hour = 2\n{HIGH}only.device = ['a', 'b', 'c']"));
    for device in ["x", "a", "b", "c"] {
        rig.send(device, 0, "v=200");
    }
    assert_eq!(take_alarms(&mut rig).len(), 2);
    rig.send("c", 1_799, "v=201");
    rig.send("c", 1_800, "v=202");
    assert_eq!(take_alarms(&mut rig), [(true, "202".into(), 2)]);
}
