//! Tests that a sample counts once, however many births or deliveries repeat it, and that no other is dropped.

use weir_cdm::cause::Cause;

use super::*;
use crate::annotations::notes;

/// Encodes the metric `x` with a time of its own.
fn sample(second: u64, value: f64) -> Vec<u8> {
    metric(&[bytes(NAME, "x"), number(ALIAS, 1), number(TIME, millis(second)), double(value)])
}

#[test]
fn a_birth_does_not_count_the_last_sample_again() {
    let mut stream = Stream::new("#", "");
    assert_eq!(stream.read("NBIRTH/n", numbered(0, 0, sample(0, 0.0))), "x=0");
    assert_eq!(stream.read("NDATA/n", numbered(1, 1, sample(1, 50.0))), "x=50");
    stream.read("NDEATH/n", bd_seq(0));
    for second in [60, 120] {
        let out = stream.deliver("NBIRTH/n", &numbered(second, 0, sample(1, 50.0)), false);
        assert_eq!(notes(&out), ["repeated_sample x: 2026-03-10T08:00:01Z"]);
        assert_eq!((out.rows().count(), out.absent_values, out.refused_values), (0, 0, 0));
    }
    assert_eq!(stream.read("NBIRTH/other", numbered(130, 0, sample(1, 50.0))), "x=50");
    assert_eq!(stream.read("DBIRTH/n/d", numbered(130, 1, sample(1, 50.0))), "x=50");
    assert_eq!(stream.read("NBIRTH/n", numbered(140, 0, sample(1, 51.0))), "x=51");
    assert_eq!(stream.read("NBIRTH/n", numbered(150, 0, sample(150, 51.0))), "x=51");
}

#[test]
fn data_is_never_taken_for_a_repeat() {
    let mut stream = Stream::new("#", "");
    stream.read("NBIRTH/n", numbered(10, 0, sample(10, 1.0)));
    assert_eq!(
        stream.read("NDATA/n", numbered(11, 1, [sample(11, 2.0), sample(11, 2.0)].concat())),
        "x=2 x=2"
    );
    assert_eq!(stream.read("NDATA/n", numbered(11, 2, sample(11, 2.0))), "x=2");
}

#[test]
fn older_samples_count_and_do_not_hide_the_current_one() {
    let mut stream = Stream::new("#", "");
    stream.read("NBIRTH/n", numbered(10, 0, sample(10, 1.0)));
    assert_eq!(stream.read("NDATA/n", numbered(11, 1, [sample(3, 1.0), sample(4, 7.0)].concat())), "x=1 x=7");
    assert_eq!(stream.read("NBIRTH/n", numbered(12, 0, sample(10, 1.0))), "");
    // The last sample is the current one if the node's clock has stepped back.
    assert_eq!(stream.read("NBIRTH/n", numbered(13, 0, sample(4, 7.0))), "");
    assert_eq!(stream.read("NBIRTH/n", numbered(14, 0, sample(5, 7.0))), "x=7");
}

#[test]
fn a_sample_without_a_believable_time_always_counts() {
    let since_boot = metric(&[bytes(NAME, "x"), number(TIME, 1_500), double(1.0)]);
    for (keys, born) in
        [("", birth("x", 1, 3)), ("", since_boot), ("time_source = 'arrival'", sample(1, 1.0))]
    {
        let mut stream = Stream::new("#", keys);
        for _ in 0..2 {
            assert_ne!(stream.read("NBIRTH/n", born.clone()), "");
        }
    }
}

#[test]
fn the_samples_of_a_rejected_birth_were_not_counted() {
    let mut stream = Stream::new("#", "");
    assert_eq!(stream.read("NBIRTH/n", [sample(1, 5.0), bytes(2, [0xff])].concat()), "");
    assert_eq!(stream.read("NBIRTH/n", sample(1, 5.0)), "x=5");
}

#[test]
fn redelivered_messages_count_once_and_leave_the_aliases() {
    let messages = [
        ("NBIRTH/n", numbered(0, 0, birth("a", 1, 3))),
        ("NDATA/n", numbered(1, 1, data(1, 1))),
        ("NBIRTH/n", numbered(2, 0, birth("b", 1, 3))),
        ("DBIRTH/n/d", numbered(3, 1, birth("c", 2, 3))),
        ("DDATA/n/d", numbered(4, 2, data(2, 2))),
    ];
    for first in 0..messages.len() {
        let mut stream = Stream::new("#", "");
        for (topic, payload) in &messages {
            assert_ne!(fields(&stream.deliver(topic, payload, false)), "");
        }
        for (topic, payload) in &messages[first..] {
            let out = stream.deliver(topic, payload, false);
            assert_eq!(
                (out.rows().count(), out.count_of(Cause::RepeatedSample), out.events.len()),
                (0, 1, 0)
            );
        }
        assert_eq!(stream.read("DDATA/n/d", numbered(5, 3, data(2, 3))), "c=3");
        assert_eq!(stream.read("NDATA/n", numbered(6, 4, data(1, 4))), "b=4");
    }
}
