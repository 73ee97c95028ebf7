//! Retention of frames that are written out by hand. `tests/world` has the cases that need a gateway.

use serde_json::json;
use weir_cdm::frame::{Catalogue, Frame, Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::config::Retention;
use weir_central::hub::Hub;
use weir_central::store::Store;
use weir_mqtt::Publication;
use weir_testkit::frames::{frame, message};
use weir_world::{START, World, reading};
use weir_testkit::{totals_of};

use crate::mishaps::run_for;
use crate::continuous::{answer_due, register};

#[test]
fn stretches_of_thinning_are_merged_and_shown_as_before() {
    let mut world = World::new(1);
    for index in 0..50 {
        // Pauses of an hour come between some of them.
        let start = time::floor(START, HOUR) + index * MINUTE + index / 20 * HOUR;
        let mut frame = frame(&["a"], index as u64 * 3, start);
        frame["slice"] = json!({"run": 1, "start": index * 3, "length": 3, "last": index == 49});
        frame["ledger"]["shed"] = 2.into();
        frame["watermark"] = start.into();
        world.hub.handle_messages(&[message("g", &frame)], world.now).unwrap();
    }
    let before = world.status();
    assert_eq!((before.ledger["shed"], row_counts(&world, ["thinning"])), (100, [50]));
    age_into_days(&mut world);
    assert_eq!((world.status().ledger, world.status().missing), (before.ledger, before.missing));
    assert_eq!(row_counts(&world, ["thinning"]), [2]);
}

#[test]
fn readings_that_cannot_be_aged_hold_up_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let (mut world, file) = (World::new(1), folder.path().join("weir.db"));
    world.hub = Hub::new(Store::open(&file).unwrap(), 0, START).unwrap();
    let database = rusqlite::Connection::open(&file).unwrap();
    let send = |world: &mut World, gateway| {
        for minute in 0..3 {
            let frame = frame(&["a"], minute as u64, time::floor(START, DAY) + minute * MINUTE);
            world.hub.handle_messages(&[message(gateway, &frame)], START).unwrap();
        }
    };
    // The first gateway's readings are damaged as an hour, and the second's in their own periods.
    send(&mut world, "first");
    let to_hours = Retention { totals: Some(Span::from_nanos(DAY)), ..Retention::default() };
    while world.hub.store().write(|tables| tables.age_some(&to_hours, START + 4 * DAY)).unwrap() {}
    send(&mut world, "second");
    database.execute("UPDATE total SET items = x'ff'", []).unwrap();
    send(&mut world, "third");

    age_into_days(&mut world);
    let sql = "SELECT group_concat((length / 60000) || ':' || count, ' ' ORDER BY source) FROM total";
    let minutes_and_counts: String = database.query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(minutes_and_counts, "60:3 1:1 1:1 1:1 1440:3");
}
