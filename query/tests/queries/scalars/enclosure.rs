//! Checks that a function of random intervals holds its result for each of the readings that were merged into them.

use weir_cdm::time::{DAY, HOUR, MINUTE};
use weir_query::{Cell, Number, parse_timestamp};

use crate::fixture::{answer, gauge};
use crate::support::stream::{Row, TestStream};

const OF_NUMBERS: &[&str] = &[
    "floor(x)",
    "ceil(x / 3)",
    "trunc(x, 1)",
    "round(x / 5) * 5",
    "sign(x)",
    "x::int",
    "x::numeric(5, 1)",
    "x % 7",
    "x % y",
    "div(x, y)",
    "x ^ 2",
    "x ^ 3",
    "x ^ -1",
    "x ^ -2",
    "x ^ 0.5",
    "x ^ 1.5",
    "x ^ round(y)",
    "2 ^ y",
    "abs(x) ^ y",
    "exp(x)",
    "ln(x)",
    "log(x)",
    "log(0.5, x)",
    "log(y, x)",
    "greatest(x, y)",
    "least(x, nullif(sign(y), 1))",
    "greatest(sign(x)::text, sign(y)::text)",
    "least(x > 0, y > 0)",
    "width_bucket(x, -10, 10, 7)",
    "width_bucket(x, y, 3, 4)",
    "x IS DISTINCT FROM y",
    "round(x)::text",
    "to_char(x, '990.9')",
    "length(round(x) || '')",
    "left('abcdef', x::int)",
    "to_timestamp(x * 1000)::date",
    "extract(hour FROM x * INTERVAL '3 hours')",
    "TIMESTAMP '2024-01-31' + x * INTERVAL '1 month'",
];
/// `@` stands for a time.
const OF_TIMES: &[&str] = &[
    "extract(epoch FROM @)",
    "extract(year FROM @)",
    "extract(isoyear FROM @)",
    "extract(quarter FROM @)",
    "extract(month FROM @)",
    "extract(week FROM @)",
    "extract(day FROM @)",
    "extract(doy FROM @)",
    "extract(dow FROM @)",
    "extract(isodow FROM @)",
    "extract(hour FROM @)",
    "extract(minute FROM @)",
    "extract(second FROM @)",
    "extract(hour FROM @) = 12",
    "@::date",
    "@::time - TIME '00:00'",
    "@ AT TIME ZONE 'Europe/Berlin'",
    "@::timestamp AT TIME ZONE 'Europe/Berlin'",
    "@ AT TIME ZONE 'Europe/Berlin' AT TIME ZONE 'Europe/Berlin'",
    "@ - INTERVAL '1 month'",
    "@ + INTERVAL '11 months'",
    "to_char(@ AT TIME ZONE 'Europe/Berlin', 'Dy HH24')",
    "date_bin('7 hours', @, '2024-01-01 00:10')",
];

/// Returns whether `wide` holds the value of `exact`. An interval says nothing of a value that turns out to be NULL.
fn holds(wide: &Cell, exact: &Cell) -> bool {
    let time = |text: &String| parse_timestamp(text).unwrap();
    match (wide, exact) {
        (_, Cell::Null) => true,
        (Cell::Number(wide), Cell::Number(exact)) => {
            // Both are rounded for printing, if their digits never end.
            let slack = &exact.value * &Number::new(if exact.value < Number::ZERO { -1 } else { 1 }, -15);
            wide.low.as_ref().is_none_or(|low| *low <= &exact.value + &slack)
                && wide.high.as_ref().is_none_or(|high| *high >= &exact.value - &slack)
        }
        (Cell::Time(wide), Cell::Text(exact)) => {
            (time(wide.low.as_ref().unwrap())..=time(wide.high.as_ref().unwrap())).contains(&time(exact))
        }
        (Cell::OneOf(words), Cell::Text(word)) => words.contains(word),
        (Cell::OneOf(_), Cell::Bool(_)) => true,
        _ => wide == exact,
    }
}

/// Lists the expressions over merged and over raw readings, and compares each reading with the item that has it.
fn check(stream: &TestStream, exprs: &[&str]) {
    let (merged, raw) = (stream.store("").without_jitter(), stream.lossless_store());
    let mut inexact = 0;
    for expr in exprs {
        let sql = format!("SELECT readings, {expr}, x, y FROM s");
        let truths = answer(&raw, &sql).rows;
        let mut truths = truths.iter();
        for item in answer(&merged, &sql).rows {
            let Cell::Number(readings) = &item[0] else { panic!("{item:?}") };
            for truth in truths.by_ref().take(readings.value.to_f64() as usize) {
                assert!(holds(&item[1], &truth[1]), "{expr}: {item:?} misses {truth:?}");
                inexact += usize::from(item[1] != truth[1]);
            }
        }
        assert!(truths.next().is_none(), "{expr}");
    }
    assert!(inexact > 10 * exprs.len(), "{inexact}");
}

/// Returns readings of `x` and `y` that scatter around a new pair of centres every five rows.
fn scattered(count: i64) -> TestStream {
    let mut random = fastrand::Rng::with_seed(18);
    let mut centres = [0; 2];
    let row = |index: i64| {
        if index % 5 == 0 {
            centres = [random.i32(-24..24), random.i32(-16..16)];
        }
        let time = 20_000 * DAY + index * MINUTE;
        let cells = centres.map(|centre| Some((f64::from(centre + random.i32(-4..=4)) / 4.0).to_string()));
        Row { gateway: "north".into(), device: "d".into(), time, arrival: time, cells: cells.into() }
    };
    let measures = vec![gauge("x", "2"), gauge("y", "2")];
    TestStream { name: "s".into(), period: HOUR, measures, rows: (0..count).map(row).collect() }
}

#[test]
fn functions_of_numbers_hold_every_result() {
    check(&scattered(200), OF_NUMBERS);
}

#[test]
fn functions_of_times_hold_every_result() {
    let mut exprs = Vec::new();
    for edge in ["2024-03-31 01:30", "2024-10-27 01:30", "2024-12-30", "2025-01-01"] {
        for step in ["20 minutes", "9 hours"] {
            let time = format!("(TIMESTAMPTZ '{edge}' + x * INTERVAL '{step}')");
            exprs.extend(OF_TIMES.iter().map(|expr| expr.replace('@', &time)));
        }
    }
    check(&scattered(100), &exprs.iter().map(String::as_str).collect::<Vec<_>>());
}
