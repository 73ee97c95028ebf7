//! Tests counters in a window of time, whose results also depend on readings outside the window.

use weir_cdm::time::{HOUR, MINUTE, SECOND, Time, rfc3339};
use weir_query::source::{Missing, MissingKind, MissingState};

use super::meters::{Slice, frames, meter, store};
use crate::fixture::{answer, rows};
use crate::support::streams::START;

#[test]
fn a_window_sees_back_through_zeros_that_last_for_days() {
    let values = [vec![8120, 8121], vec![0; 3000], vec![8123, 8124]].concat();
    let store = meter("counters.n = {}\nperiod = '1h'", &[&values]);
    let sql = format!("SELECT increase(n) FROM s WHERE time >= '{}'", rfc3339(START + 50 * HOUR));
    assert_eq!(rows(&store, &sql), ["3"]);
}

#[test]
fn a_window_reads_few_items_of_the_past() {
    let store = meter("counters.n = {}", &[&Vec::from_iter(1000..1600)]);
    let from = rfc3339(START + 5 * HOUR);
    let to = rfc3339(START + 5 * HOUR + 10 * MINUTE);
    assert_eq!(
        rows(&store, &format!("SELECT increase(n) FROM s WHERE time >= '{from}' AND time < '{to}'")),
        ["10"]
    );
    assert!(store.groups_read.get() < 25, "{}", store.groups_read.get());
}

fn outstanding(time: Time) -> Missing {
    Missing {
        gateway: "g".into(),
        stream: "s".into(),
        state: MissingState::Outstanding,
        kind: MissingKind::Backlog,
        from: Some(rfc3339(time)),
        to: Some(rfc3339(time)),
        cause: String::new(),
    }
}

#[test]
fn a_window_is_incomplete_while_the_reading_before_it_is_outstanding() {
    let slice =
        |minute: i64, value| Slice { readings: vec![(START + minute * MINUTE, value)], new_gateway: false };
    let mut frames = frames("counters.n = {}", &[slice(0, 100), slice(1, 150), slice(2, 160)]);
    frames.remove(1);
    let mut store = store("counters.n = {}", frames);
    store.missing.push(outstanding(START + MINUTE));
    let is_complete = |aggregate: &str| {
        answer(&store, &format!("SELECT {aggregate} FROM s WHERE time >= '{}'", rfc3339(START + 2 * MINUTE)))
            .complete
    };
    assert!(is_complete("max(n)") && !is_complete("increase(n)"));
}

#[test]
fn a_window_is_incomplete_while_the_reading_that_judges_its_fall_may_be_outstanding() {
    let is_complete = |values: &[i64]| {
        let mut store = meter("counters.n = {}", &[values]);
        store.missing.push(outstanding(START + 2 * MINUTE + SECOND));
        answer(&store, &format!("SELECT increase(n) FROM s WHERE time < '{}'", rfc3339(START + 2 * MINUTE)))
            .complete
    };
    assert!(is_complete(&[100, 101, 102, 103]));
    assert!(!is_complete(&[100, 3, 3, 103]));
}

#[test]
fn a_counter_that_is_never_reset_keeps_its_level_for_good() {
    let values = [vec![100_000], Vec::from_iter(0..3000)].concat();
    let store = meter("counters.n = {}\nresets.n = 'never'\nperiod = '1h'", &[&values]);
    let sql = format!("SELECT increase(n) FROM s WHERE time >= '{}'", rfc3339(START + 45 * HOUR));
    assert_eq!(rows(&store, &sql), ["0"]);
}

#[test]
fn statements_with_counters_are_told_from_others() {
    assert!(weir_query::uses_counters("SELECT device FROM s GROUP BY 1 HAVING Resets (n) > 0"));
    assert!(!weir_query::uses_counters("SELECT max(increase) FROM s WHERE device = 'falls(n)'"));
}
