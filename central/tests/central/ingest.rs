//! What the hub stores and acknowledges, and when it wants to be woken.

use weir_cdm::control::{self, Control};
use weir_cdm::time::{self, MINUTE};
use weir_central::database::Store;
use weir_central::hub::{Changes, Hub};
use weir_mqtt::Publication;
use weir_testkit::central::totals;
use weir_testkit::frames::{frame, message};
use weir_testkit::totals_of;

use crate::{NOW, new_hub};

/// Returns the frame that holds the one reading at this position of the run.
fn frame_at(position: u64) -> Publication {
    let start = time::floor(NOW, MINUTE) - 100 * MINUTE + position as i64 * MINUTE;
    message("g", &frame(&["a"], position, start))
}

/// Returns the ranges of positions that the hub has acknowledged since the last call.
fn acknowledged(hub: &mut Hub) -> Vec<(u64, u64)> {
    let mut ranges = Vec::new();
    for message in hub.poll_outgoing() {
        if let Ok(Control::Ack(acks)) = control::decode(&message.payload) {
            ranges.extend(acks.into_iter().map(|(_, _, start, end)| (start, end)));
        }
    }
    ranges
}

#[test]
fn frames_count_once_in_whatever_order_and_however_often_they_come() {
    for seed in 0..10 {
        let mut hub = new_hub();
        let mut frames: Vec<_> = (0..20).chain(0..20).map(frame_at).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut frames);
        for batch in frames.chunks(3) {
            hub.handle_messages(batch, NOW).unwrap();
        }
        assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 20]), "seed {seed}");
        assert_eq!((hub.counts().duplicates, hub.counts().refused), (20, 0), "seed {seed}");
    }
}

#[test]
fn an_idle_hub_has_no_deadline_and_tells_of_each_change_once() {
    let mut hub = Hub::new(Store::in_memory().unwrap(), 0, NOW).unwrap();
    hub.handle_connected(false, NOW).unwrap();
    hub.handle_timeout(NOW).unwrap();
    hub.poll_changes();
    assert_eq!(hub.next_deadline(NOW), None);
    hub.handle_messages(&[frame_at(0)], NOW).unwrap();
    assert!(hub.poll_changes().ingested);
    assert_eq!(hub.poll_changes(), Changes::default());
}

#[test]
fn a_gap_is_not_acknowledged_until_its_frame_arrives() {
    let mut hub = new_hub();
    hub.handle_messages(&[frame_at(0), frame_at(2)], NOW).unwrap();
    assert_eq!(acknowledged(&mut hub), [(0, 1), (2, 3)]);
    hub.handle_messages(&[frame_at(1)], NOW).unwrap();
    assert_eq!(acknowledged(&mut hub), [(1, 2)]);
}
