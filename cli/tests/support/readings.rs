//! A CSV file of readings, and the exact totals that any path has to give for it.

use std::collections::BTreeMap;
use std::fmt::Write;

use bigdecimal::BigDecimal;
use serde_json::value::RawValue;
use weir_cdm::time::{MILLISECOND, rfc3339};

use super::Site;

pub const POLICY: &str =
    "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1s'\n[tolerance]\nflow = 1\nvoltage = '0.5%'\n";

/// Rows 10 ms apart from 2024-05-01, some of them equal and some with an empty cell.
pub fn csv(rows: i64) -> String {
    let (mut random, mut text, mut flow) =
        (fastrand::Rng::with_seed(rows as u64), "time,device,flow,voltage,starts\n".to_owned(), 0);
    for row in 0..rows {
        flow += random.i32(-150..=150);
        let voltage = if row % 7 == 0 {
            String::new()
        } else {
            format!("{:.1}", f64::from(random.i32(2_250..2_350)) / 10.0)
        };
        let line = format!(
            "{},p{},{:.2},{voltage},{}",
            rfc3339((1_714_521_600_000 + row * 10) * MILLISECOND),
            row % 3,
            f64::from(flow) / 100.0,
            (1_i64 << 53) + row
        );
        (0..if row % 50 == 0 { 2 } else { 1 }).for_each(|_| writeln!(text, "{line}").unwrap());
    }
    text
}

pub fn row_count(csv: &str) -> u32 {
    csv.lines().count() as u32 - 1
}

/// Holds count, sum, min and max of every measure against the file, digit for digit.
/// `place` is the options that say which store to ask.
#[track_caller]
pub fn assert_exact(site: &Site, place: &[&str], table: &str, csv: &str) {
    #[derive(serde::Deserialize)]
    struct Answer {
        rows: Vec<Vec<BTreeMap<String, Box<RawValue>>>>,
    }
    for (column, measure) in csv.lines().next().unwrap().split(',').enumerate().skip(2) {
        let cells = csv.lines().skip(1).map(|line| line.split(',').nth(column).unwrap());
        let values: Vec<BigDecimal> =
            cells.filter(|cell| !cell.is_empty()).map(|cell| cell.parse().unwrap()).collect();
        let truth = [
            BigDecimal::from(values.len() as u64),
            values.iter().sum(),
            values.iter().min().unwrap().clone(),
            values.iter().max().unwrap().clone(),
        ];
        let sql =
            format!("SELECT count({measure}), sum({measure}), min({measure}), max({measure}) FROM {table}");
        let answer: Answer = serde_json::from_str(
            &site.attempt("weir", &[&["query", "--format", "json", &sql], place].concat()).unwrap(),
        )
        .unwrap();
        for end in ["value", "low", "high"] {
            let given: Vec<BigDecimal> =
                answer.rows[0].iter().map(|cell| cell[end].get().parse().unwrap()).collect();
            assert_eq!(given, truth, "{end} of {measure}");
        }
    }
}

/// Replays `data.csv` into a running gateway, and checks what central then says.
#[track_caller]
pub fn replay_and_check(site: &Site, table: &str) {
    let csv = site.read("data.csv");
    site.replay("data.csv", "max").finish();
    site.await_value(&format!("SELECT count(*) FROM {table}"), row_count(&csv));
    assert_exact(site, &[], table, &csv);
}
