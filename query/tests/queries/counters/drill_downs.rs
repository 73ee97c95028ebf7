//! Tests which blocks of a counter an answer asks for, when it is too wide.

use weir_cdm::decimal::Decimal;
use weir_cdm::time::MINUTE;
use weir_query::Options;

use crate::fixture::{NOW, lines, rows, stream};
use crate::support::stream::{MeasureKind, TestMeasure};
use crate::support::streams::START;

#[test]
fn blocks_before_the_window_are_wanted_if_they_leave_the_level_unknown() {
    let rising = (1..=20).map(|step| format!("{step} d {}", 4 * step));
    let later = ["60 d 83", "70 d 86", "120 d 90", "130 d 100", "10 d 300"].map(String::from);
    let readings: Vec<_> = rising.chain(later).collect();
    let readings: Vec<_> = readings.iter().map(String::as_str).collect();
    let mut meter = stream("s", vec![TestMeasure::new("n", MeasureKind::Counter, Some("100"))], &readings);
    // A high reading comes late, so the merged readings of the first minute may hide a reset.
    meter.rows.last_mut().unwrap().arrival = START + 5 * MINUTE;
    let (store, raw) = (meter.store(""), meter.store("detail = \"raw\""));

    let sql = "SELECT increase(n) FROM s WHERE time >= '2024-05-01 00:02'";
    let options = Options { within: Some(Decimal::ZERO), ..Options::new(NOW) };
    let answer = weir_query::run(sql, &store, &options).unwrap();
    assert_eq!(lines(&answer), ["5.4<14<14"]);
    assert_eq!(rows(&store.drilled_down(&answer.too_wide, &raw), sql), ["14"]);
}
