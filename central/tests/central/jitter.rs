//! A group's jitter in the store: through ingest, a resent frame, a drill-down and retention.

use std::ops::Range;

use weir_cdm::frame::{Block, Catalogue, Entry, Frame, Item, Jitter, Presence, Stamp, TimedFrame, Total};
use weir_cdm::policy::{Detail, Encoding};
use weir_cdm::time::{self, DAY, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::hub::Hub;
use weir_central::model::Retention;
use weir_central::repository;
use weir_mqtt::Publication;
use weir_testkit::central::{age_into_days, query};
use weir_testkit::frames::{frame, message};

use crate::{NOW, new_hub};

const ROWS: u32 = 60;
/// The rows that have a reading of `w`. Every row has one of `v`.
const SPARSE_ROWS: [u32; 3] = [0, 31, 59];

/// One minute's frame, with about a row a second.
struct Minute {
    timed: TimedFrame,
    catalogue: Catalogue,
    times: Vec<Time>,
}

fn midnight() -> Time {
    time::floor(NOW, DAY)
}

impl Minute {
    /// Returns a minute in which every third row is `delay` nanoseconds late.
    fn new(minute: u32, delay: i64) -> Self {
        let start = midnight() + i64::from(minute) * MINUTE;
        let mut catalogue = Catalogue::default();
        let template = message("g", &frame(&["a"], minute.into(), start));
        let mut frame = Frame::decode(&template.payload, &mut catalogue).unwrap();
        catalogue.push(Entry::Measure { name: "w".into(), text: false, unit: None }).unwrap();
        catalogue.push(Entry::Series { device: 0, measure: 1 }).unwrap();
        frame.header.additions = catalogue.since(0);
        let group = &mut frame.groups[0];
        group.rows = ROWS;
        let dense = Block {
            total: Total { count: ROWS, sum: 25 * 5 + 35 * 6, min: 5, max: 6 },
            detail: Detail::Bounded,
            items: vec![Item { count: 25, low: 5, high: 5 }, Item { count: 35, low: 6, high: 6 }],
            ..group.blocks[0].clone()
        };
        let sparse = Block {
            series: 1,
            rows: Presence::Rows(SPARSE_ROWS.into()),
            total: Total { count: 3, sum: 6, min: 1, max: 3 },
            detail: Detail::Totals,
            items: vec![Item { count: 3, low: 1, high: 3 }],
            ..dense.clone()
        };
        group.blocks = vec![dense, sparse];
        let time = |row| start + i64::from(row) * SECOND + if row % 3 == 1 { delay } else { 0 };
        Self { timed: frame.into(), catalogue, times: (0..ROWS).map(time).collect() }.stamped()
    }

    /// Gives the group the stamps that its blocks need, and the jitter for those.
    fn stamped(mut self) -> Self {
        let group = &mut self.timed.frame.groups[0];
        let required = group.required_stamps();
        let stamps = (0..).zip(&self.times).map(|(row, &time)| Stamp { row, time });
        group.clock = stamps.filter(|stamp| required[stamp.row as usize]).collect();
        self.timed.jitters[0] = Jitter::of(&self.times, &group.clock);
        self
    }

    /// Returns the answer to a drill-down for `w`.
    fn revision(mut self) -> Self {
        self.timed.frame.header.revision = true;
        let blocks = &mut self.timed.frame.groups[0].blocks;
        blocks.remove(0);
        blocks[0].detail = Detail::Raw;
        blocks[0].items = [1, 2, 3].map(|value| Item { count: 1, low: value, high: value }).into();
        self.stamped()
    }

    fn send(&self, hub: &mut Hub, version: u32) {
        let bytes = match version {
            1 => self.timed.frame.encode(&self.catalogue, Encoding::Plain),
            _ => self.timed.encode(&self.catalogue, Encoding::Plain),
        };
        hub.handle_messages(&[Publication::new("cdm/g/s", bytes)], NOW).unwrap();
        assert_eq!(hub.counts().refused, 0);
    }
}

/// Returns the ends of an aggregate's interval over a window, which is given in milliseconds after midnight.
fn ends(hub: &Hub, aggregate: &str, millis: Range<i64>) -> [i64; 2] {
    let [from, to] = [millis.start, millis.end].map(|millis| rfc3339(midnight() + millis * MILLISECOND));
    let sql = format!("SELECT {aggregate} FROM s WHERE time >= '{from}' AND time < '{to}'");
    let answer = query(hub.store(), &sql, NOW);
    ["low", "high"].map(|end| answer["rows"][0][0][end].as_i64().unwrap())
}

fn drop_items(hub: &Hub) {
    let retention = Retention { items: Some(Span::from_nanos(DAY)), ..Retention::default() };
    while hub.store().write(|tx| repository::retention::run_step(tx, &retention, NOW + 4 * DAY)).unwrap() {}
}

#[test]
fn regular_rows_are_counted_exactly_at_every_age() {
    let mut hub = new_hub();
    (0..130).for_each(|minute| Minute::new(minute, 0).send(&mut hub, 2));
    let counts = |hub: &Hub| [10_000..20_000, 45_500..7_000_000].map(|window| ends(hub, "count(*)", window));
    assert_eq!(counts(&hub), [[10; 2], [6_954; 2]]);
    drop_items(&hub);
    assert_eq!(counts(&hub), [[10; 2], [6_954; 2]]);
    age_into_days(hub.store(), NOW);
    assert_eq!(counts(&hub), [[10; 2], [6_954; 2]]);
}

#[test]
fn jittered_and_interrupted_rows_stay_inside_their_intervals_at_every_age() {
    let mut hub = new_hub();
    let minutes = [0, 1, 3].map(|minute| Minute::new(minute, 900 * MILLISECOND));
    minutes.iter().for_each(|minute| minute.send(&mut hub, 2));
    let check = |hub: &Hub, widest: i64| {
        for end in (1..240_000).step_by(1_700) {
            let times = minutes.iter().flat_map(|minute| &minute.times);
            let truth = times.filter(|time| **time < midnight() + end * MILLISECOND).count() as i64;
            let [low, high] = ends(hub, "count(*)", 0..end);
            assert!((low..=high).contains(&truth) && high - low <= widest, "{end}: {truth} in {low}..{high}");
        }
    };
    check(&hub, 3);
    drop_items(&hub);
    check(&hub, 9);
    age_into_days(hub.store(), NOW);
    check(&hub, 180);
}

#[test]
fn the_jitter_is_kept_whichever_version_of_a_frame_comes_first() {
    for (versions, expected) in [([1, 1], [0, 23]), ([2, 1], [10, 10]), ([1, 2], [10, 10])] {
        let mut hub = new_hub();
        versions.into_iter().for_each(|version| Minute::new(0, 0).send(&mut hub, version));
        assert_eq!(ends(&hub, "count(*)", 10_000..20_000), expected, "{versions:?}");
        assert_eq!(ends(&hub, "count(*)", 0..60_000), [60, 60]);
    }
}

#[test]
fn a_drill_down_of_either_version_widens_no_count() {
    for version in [1, 2] {
        let mut hub = new_hub();
        let minute = || Minute::new(0, 200 * MILLISECOND);
        minute().send(&mut hub, 2);
        let counts = |hub: &Hub| (1..200).map(|end| ends(hub, "count(*)", 0..end * 300)).collect::<Vec<_>>();
        let before = counts(&hub);
        assert_ne!(ends(&hub, "sum(w)", 20_000..40_000), [2, 2]);
        minute().revision().send(&mut hub, version);
        assert_eq!(ends(&hub, "sum(w)", 20_000..40_000), [2, 2]);
        let after = counts(&hub);
        assert_ne!(before, after, "the new stamp settles its own row");
        for ([low, high], [new_low, new_high]) in before.into_iter().zip(after) {
            assert!(low <= new_low && new_high <= high && high - low <= 1);
        }
        drop_items(&hub);
        let [low, high] = ends(&hub, "count(*)", 0..31_100);
        assert!((low..=high).contains(&31) && high - low <= 3, "{low}..{high}");
    }
}
