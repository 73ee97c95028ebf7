//! Checks the correlation, the covariance and the least-squares line on readings that are known exactly.

use crate::fixture::{gauge, rows, stream};

const ALL: &str =
    "SELECT corr(y, x), covar_pop(y, x), covar_samp(y, x), regr_slope(y, x), regr_intercept(y, x),
                   regr_r2(y, x) FROM s";

fn statistics(lines: &[&str]) -> String {
    rows(&stream("s", vec![gauge("x", "1"), gauge("y", "1")], lines).lossless_store(), ALL).remove(0)
}

#[test]
fn exact_readings_give_exact_statistics() {
    let lines = ["0 d 1 2", "1 d 2 1", "2 d 3 4", "3 d 4 3", "4 d 5 5", "5 d 9 -", "6 d - 9"];
    assert_eq!(statistics(&lines), "0.8 1.6 2 0.8 0.6 0.64");
    assert_eq!(statistics(&["0 d 3 -1", "1 d 6 -2"]), "-1 -0.75 -1.5 -0.33333333333333333 0 1");
}

#[test]
fn too_few_or_equal_readings_give_null_as_in_postgresql() {
    assert_eq!(statistics(&["0 d 1 2"]), "NULL 0 NULL NULL NULL NULL");
    assert_eq!(statistics(&["0 d 1 2", "1 d 1 3"]), "NULL 0 0 NULL NULL NULL");
    assert_eq!(statistics(&["0 d 1 2", "1 d 3 2"]), "NULL 0 0 0 2 1");
}
