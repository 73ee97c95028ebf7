//! A retained message counts once, however often a broker replays it.

use ciborium::Value;
use weir_relay::Message;

use crate::harness::Rig;

const LIVE: bool = false;
const REPLAY: bool = true;

/// Delivers one reading, and restarts the relay. Returns whether the reading was counted.
fn counts(rig: &mut Rig, topic: &str, litres: u32, retain: bool) -> bool {
    let payload = format!("0 litres={litres}");
    rig.push([Message { topic, payload: payload.as_bytes(), arrival: 0, retain }]);
    let frame = rig.cut(0, false).unwrap();
    let ledger = frame.header.ledger;
    assert_eq!((ledger.counted + ledger.duplicate, frame.groups.len() as u64), (1, ledger.counted));
    rig.begin_generation();
    ledger.counted == 1
}

#[test]
fn a_replay_counts_only_if_it_is_new() {
    let rig = &mut Rig::new("");
    assert!(counts(rig, "a", 100, REPLAY));
    assert!(!counts(rig, "a", 100, REPLAY));
    assert!(counts(rig, "b", 100, REPLAY));
    assert!(counts(rig, "a", 100, LIVE));
    assert!(counts(rig, "a", 7, LIVE));
    assert!(!counts(rig, "a", 7, REPLAY));
    assert!(counts(rig, "a", 100, REPLAY));
    assert!(!counts(rig, "a", 100, REPLAY));
}

#[test]
fn a_stale_retained_message_is_known_behind_live_ones() {
    for first in [LIVE, REPLAY] {
        let rig = &mut Rig::new("");
        assert!(counts(rig, "a", 100, first));
        for litres in 1..4 {
            assert!(counts(rig, "a", litres, LIVE));
            assert!(!counts(rig, "a", 100, REPLAY));
        }
    }
}

#[test]
fn a_state_without_topics_does_not_count_its_devices_again() {
    let rig = &mut Rig::new("");
    assert!(counts(rig, "a", 100, LIVE));
    let mut keys = ciborium::from_reader::<Value, _>(&rig.state[..]).unwrap().into_map().unwrap();
    assert_eq!(keys.pop().unwrap().0.as_text(), Some("topics"));
    rig.state.clear();
    ciborium::into_writer(&Value::Map(keys), &mut rig.state).unwrap();
    rig.reopen();

    assert!(counts(rig, "new", 5, REPLAY));
    assert!(!counts(rig, "a", 100, REPLAY));
    assert!(counts(rig, "a", 101, REPLAY));
}

#[test]
fn past_the_limit_of_topics_no_replay_counts_twice() {
    let rig = &mut Rig::new("max_series = 2");
    // A topic whose readings are all refused takes a place too.
    rig.send("refused", 0, "@time=x litres=1");
    rig.cut(0, false);
    assert!(counts(rig, "a", 1, LIVE));
    assert!(counts(rig, "b", 2, REPLAY));
    assert!(!counts(rig, "b", 2, REPLAY));
    assert!(counts(rig, "b", 3, LIVE));
    assert!(!counts(rig, "b", 3, REPLAY));
}
