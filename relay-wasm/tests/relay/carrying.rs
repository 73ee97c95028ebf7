//! Tests what the relay carries from one slice to the next: held readings, the catalogue and its hints, and
//! the last values sent, by which a policy with a heartbeat defers frames.

use weir_cdm::frame::{Catalogue, Frame, FrameError};
use weir_cdm::time::SECOND;
use weir_relay::{CutRequest, Relay};

use crate::harness::{LineDecoder, Rig};

/// Returns each group's start and length in seconds, and its number of rows.
fn periods(frame: &Frame) -> Vec<(i64, i64, u32)> {
    frame
        .groups
        .iter()
        .map(|group| (group.period.start / SECOND, group.period.length / SECOND, group.rows))
        .collect()
}

#[test]
fn held_readings_survive_a_new_period_and_generation() {
    let mut rig = Rig::new("");
    for second in [-5, 59, 60, 119, 120] {
        rig.send("pump", second, "a=1 s=on");
    }
    assert_eq!(periods(&rig.end_period(60)), [(-60, 60, 1), (0, 60, 1), (120, 60, 1)]);
    rig.change_policy("period = \"10s\"\nunits.a = \"bar\"");
    rig.begin_generation();
    assert_eq!(rig.relay.push([]).earliest, Some(60 * SECOND));
    assert_eq!(periods(&rig.cut(65 * SECOND, false).unwrap()), [(60, 10, 1), (110, 10, 1)]);
    assert_eq!(rig.catalogue.series(0).unit, Some("bar"));
}

#[test]
fn a_frame_needs_the_catalogue_and_no_earlier_frame() {
    let mut rig = Rig::new("tolerance.a = 1");
    let frames = Vec::from_iter((0..12).map(|minute| {
        rig.send("pump", 60 * minute, &format!("a={minute}"));
        rig.end_period(60 * minute + 60)
    }));
    let mut catalogue = Catalogue::default();
    assert!(matches!(
        Frame::decode(&rig.sent[10], &mut catalogue),
        Err(FrameError::MissingCatalogue { held: 0, .. })
    ));
    catalogue.extend(&rig.catalogue.since(0)).unwrap();
    assert_eq!(Frame::decode(&rig.sent[10], &mut catalogue).as_ref(), Ok(&frames[10]));
}

#[test]
fn the_state_is_given_only_when_it_has_changed() {
    let mut rig = Rig::new("");
    for minute in 0..100 {
        rig.send("pump", 60 * minute, "a=1");
        rig.end_period(60 * minute + 60);
    }
    let before = rig.state.clone();
    rig.send("pump", 6000, "a=2");
    rig.end_period(6060);
    // Only the digest of the topic's last message differs.
    assert_eq!(rig.state.len(), before.len());
    assert!(rig.state.iter().zip(&before).filter(|(now, before)| now != before).count() <= 4);
    let request = CutRequest { watermark: 6120 * SECOND, periodic: true, ..CutRequest::default() };
    assert_eq!(rig.relay.cut(&request).unwrap().state, None);
}

#[test]
fn a_damaged_or_newer_state_is_refused() {
    let mut rig = Rig::new("counters.a = {}");
    rig.send("pump", 1, "a=1 s=on");
    rig.send("pump", 61, "a=1 s=on");
    rig.end_period(60);
    let open = |state: &[u8]| Relay::<LineDecoder>::open(&rig.policy, state, rig.generation);
    assert!(open(&rig.state[..rig.state.len() - 1]).is_err_and(|error| error.contains("damaged")));
    assert!(open(b"\xA1\x67version\x02").is_err_and(|error| error.contains("newer module")));
    for (index, bit) in (0..rig.state.len()).flat_map(|index| [(index, 1), (index, 0x20)]) {
        let mut state = rig.state.clone();
        state[index] ^= bit;
        if let Ok(mut relay) = open(&state) {
            relay.cut(&CutRequest::default());
        }
    }
}

/// Returns the minutes at whose end a frame is sent, when the same row comes once a minute for 11 minutes.
/// Each entry of `news` adds a row: the minute in which it arrives, its time in seconds, and its fields.
fn minutes_with_frames(news: &[(i64, i64, &str)]) -> Vec<i64> {
    let mut rig = Rig::new("heartbeat = \"5m\"\ntolerance.a = 0.5\nthresholds.a = [19.6]");
    let mut readings = 0;
    let minutes = (1..=11).filter(|minute| {
        rig.send("pump", 60 * minute - 30, "a=20 f=true s=run");
        for &(arrival_minute, second, fields) in news {
            if arrival_minute == *minute {
                rig.send("pump", second, fields);
            }
        }
        let frame = rig.cut(60 * minute * SECOND, *minute < 11);
        for group in frame.iter().flat_map(|frame| &frame.groups) {
            assert_eq!(group.period.length, 60 * SECOND);
            readings += group.rows as usize;
        }
        if frame.is_some() {
            rig.reopen();
        }
        frame.is_some()
    });
    let minutes = minutes.collect();
    assert_eq!(readings, 11 + news.len());
    minutes
}

#[test]
fn a_heartbeat_keeps_silent_until_there_is_news() {
    assert_eq!(minutes_with_frames(&[]), [1, 6, 11]);
    assert_eq!(minutes_with_frames(&[(3, 125, "a=20.5")]), [1, 6, 11]);
    for news in ["a=20.51", "a=19.55", "f=false", "s=stop", "b=1"] {
        assert_eq!(minutes_with_frames(&[(3, 125, news)]), [1, 3, 8, 11], "{news}");
    }
    assert_eq!(minutes_with_frames(&[(3, 5, "a=20")]), [1, 3, 8, 11]);
    assert_eq!(minutes_with_frames(&[(3, 181, "a=99")]), [1, 4, 9, 11]);
}

#[test]
fn a_tighter_tolerance_ends_a_silence() {
    let mut rig = Rig::new("heartbeat = \"1h\"\ntolerance.a = 5");
    rig.send("pump", 1, "a=20");
    rig.end_period(60);
    rig.change_policy("heartbeat = \"1h\"\ntolerance.a = 1");
    rig.send("pump", 61, "a=23");
    assert!(rig.cut(120 * SECOND, true).is_some());
}

#[test]
fn a_series_that_settles_elsewhere_is_studied_again() {
    let mut rig = Rig::new("tolerance.a = 1");
    for minute in 0..200 {
        rig.send(
            "pump",
            60 * minute,
            &format!("a={}", minute % 3 + if minute < 100 { 1 } else { 7_654_321 }),
        );
        rig.end_period(60 * minute + 60);
    }
    let bytes = |minutes: std::ops::Range<usize>| rig.sent[minutes].iter().map(Vec::len).sum::<usize>();
    assert!(bytes(190..200) + 20 < bytes(100..110));
}
