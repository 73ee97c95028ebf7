//! Retention of frames that are written out by hand. `tests/world` has the cases that need a gateway.

use serde_json::json;
use weir_cdm::time::{self, DAY, HOUR, MINUTE};
use weir_cdm::units::Span;
use weir_central::database::Store;
use weir_central::hub::Hub;
use weir_central::model::Retention;
use weir_central::repository;
use weir_testkit::central::{age_into_days, row_counts};
use weir_testkit::frames::{frame, message};

use crate::{NOW, new_hub, stream_status};

#[test]
fn stretches_of_thinning_are_merged_and_shown_as_before() {
    let mut hub = new_hub();
    for index in 0..50 {
        // Pauses of an hour come between some of them.
        let start = time::floor(NOW, HOUR) + index * MINUTE + index / 20 * HOUR;
        let mut frame = frame(&["a"], index as u64 * 3, start);
        frame["slice"] = json!({"run": 1, "start": index * 3, "length": 3, "last": index == 49});
        frame["ledger"]["shed"] = 2.into();
        frame["watermark"] = start.into();
        hub.handle_messages(&[message("g", &frame)], NOW).unwrap();
    }
    let before = stream_status(&hub);
    assert_eq!((before.ledger["shed"], row_counts(hub.store(), ["thinning"], NOW)), (100, [50]));
    age_into_days(hub.store(), NOW);
    assert_eq!((stream_status(&hub).ledger, stream_status(&hub).missing), (before.ledger, before.missing));
    assert_eq!(row_counts(hub.store(), ["thinning"], NOW), [2]);
}

#[test]
fn readings_that_cannot_be_aged_hold_up_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weir.db");
    let mut hub = Hub::new(Store::open(&file).unwrap(), 0, NOW).unwrap();
    let database = rusqlite::Connection::open(&file).unwrap();
    let send = |hub: &mut Hub, gateway| {
        for minute in 0..3 {
            let frame = frame(&["a"], minute as u64, time::floor(NOW, DAY) + minute * MINUTE);
            hub.handle_messages(&[message(gateway, &frame)], NOW).unwrap();
        }
    };
    // The first gateway's readings are damaged as an hour, and the second's in their own periods.
    send(&mut hub, "first");
    let to_hours = Retention { totals: Some(Span::from_nanos(DAY)), ..Retention::default() };
    while hub.store().write(|tx| repository::retention::run_step(tx, &to_hours, NOW + 4 * DAY)).unwrap() {}
    send(&mut hub, "second");
    database.execute_batch("UPDATE chunk SET content = x'ff'; UPDATE recent SET content = x'ff'").unwrap();
    send(&mut hub, "third");

    age_into_days(hub.store(), NOW);
    let sql = "SELECT (SELECT group_concat((stop - start) / 60000, ' ' ORDER BY source) FROM segment), count(*) FROM recent";
    let minutes_and_recent: (String, i64) = database.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(minutes_and_recent, ("60 1440".into(), 3));
}
