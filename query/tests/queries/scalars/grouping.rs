//! Tests groups and filters by functions of the time, and histograms, against the same expressions on raw readings.

use std::collections::BTreeMap;

use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND, Time};
use weir_query::{Cell, Options, parse_timestamp};

use crate::fixture::{answer, gauge, lines, rows};
use crate::support::memory::MemoryStore;
use crate::support::stream::{MeasureKind, Row, TestMeasure, TestStream};

const BERLIN: &str = "(time AT TIME ZONE 'Europe/Berlin')";

/// Returns a reading every five minutes for a week, in which a month ends and Berlin's clocks go back.
fn meter(period: i64, jitter_seconds: i64) -> TestStream {
    let start = parse_timestamp("2024-10-26").unwrap() as Time;
    let mut random = fastrand::Rng::with_seed(18);
    let row = |index: i64| {
        let time = start + index * 5 * MINUTE + random.i64(0..=jitter_seconds) * SECOND;
        let cells =
            vec![Some((index % 40 + random.i64(0..3)).to_string()), Some((2 * index + 2).to_string())];
        Row { gateway: "north".into(), device: "d".into(), time, arrival: time, cells }
    };
    let measures = vec![gauge("flow", "2"), TestMeasure::new("total", MeasureKind::Counter, Some("50"))];
    TestStream { name: "s".into(), period, measures, rows: (0..7 * DAY / (5 * MINUTE)).map(row).collect() }
}

/// Pairs of a key and a filter that are constant within buckets of at least a quarter of an hour.
fn questions() -> Vec<(String, String)> {
    let questions = [
        ("time::date", "true"),
        ("to_char(time, 'YYYY-MM')", "date_part('dow', time) IN (0, 6)"),
        ("extract(hour FROM time)", "true"),
        ("extract(hour FROM @)", "true"),
        ("date_trunc('day', @)", "extract(hour FROM @) BETWEEN 2 AND 3"),
        ("date_trunc('hour', @) AT TIME ZONE 'Europe/Berlin'", "@::date = '2024-10-27'"),
        ("device", "@::time >= '22:30' OR @::time < '06:00'"),
        ("device || to_char(@, ' Dy') || extract(hour FROM time)::int / 6", "@ >= '2024-10-27 05:00'"),
        ("floor(extract(minute FROM time) / 15)", "extract(isodow FROM time) < 6"),
        (
            "floor(extract(epoch from \"time\")/1800)*1800",
            "extract(epoch from time) BETWEEN 1729987200 AND 1730073599.999999999",
        ),
        ("to_timestamp(floor(extract(epoch from time)/900.0)*900.0)", "time::date > '2024-10-31'"),
        ("time_bucket('3600.000s', time)", "date_trunc('month', time) = '2024-11-01'"),
        ("(time - INTERVAL '6 hours')::date", "true"),
        ("extract(hour FROM time) < 6", "true"),
    ];
    questions.map(|(key, filter)| (key.replace('@', BERLIN), filter.replace('@', BERLIN))).into()
}

/// Returns the count and the sum of `flow` for each key, from a listing that evaluates both expressions row by row.
fn truth(raw: &MemoryStore, key: &str, filter: &str) -> BTreeMap<String, [f64; 2]> {
    let mut groups = BTreeMap::<_, [f64; 2]>::new();
    for row in answer(raw, &format!("SELECT {key}, {filter}, flow FROM s")).rows {
        if let [key, Cell::Bool(true), Cell::Number(flow)] = &row[..] {
            let [count, sum] = groups.entry(name(key)).or_default();
            (*count, *sum) = (*count + 1.0, *sum + flow.value.to_f64());
        }
    }
    groups
}

fn name(key: &Cell) -> String {
    if let Cell::Number(number) = key { number.value.to_string() } else { format!("{key:?}") }
}

/// Returns a number's lower bound, estimate and upper bound.
fn ends(cell: &Cell) -> [f64; 3] {
    let Cell::Number(bounds) = cell else { panic!("{cell:?}") };
    [bounds.low.as_ref().unwrap(), &bounds.value, bounds.high.as_ref().unwrap()].map(|end| end.to_f64())
}

#[test]
fn functions_of_time_are_answered_exactly_from_totals() {
    let stream = meter(15 * MINUTE, 0);
    let (raw, totals_only) = (stream.lossless_store(), stream.store("").aged(Time::MAX));
    let store = stream.store("");
    for (key, filter) in questions() {
        let truth = truth(&raw, &key, &filter);
        let sql = format!("SELECT {key}, count(*), sum(flow) FROM s WHERE {filter} GROUP BY 1");
        assert!(rows(&store, &format!("EXPLAIN {sql}")).concat().contains("totals of flow"), "{sql}");
        let found = answer(&totals_only, &sql).rows;
        assert_eq!(found.len(), truth.len(), "{sql}");
        for row in found {
            assert_eq!([ends(&row[1]), ends(&row[2])], truth[&name(&row[0])].map(|it| [it; 3]), "{sql}");
        }
        // Each reading adds 2 to the counter, except the very first, and applies for five minutes.
        let sql = format!(
            "SELECT {key}, increase(total), time_weighted_avg(flow, '5m') FROM s WHERE {filter} GROUP BY 1"
        );
        let found = weir_query::run(&sql, &raw, &Options::new(Time::MAX)).unwrap();
        assert_eq!(found.rows.len(), truth.len(), "{sql}");
        for row in &found.rows {
            let [count, sum] = truth[&name(&row[0])];
            assert!([[2.0 * count; 3], [2.0 * count - 2.0; 3]].contains(&ends(&row[1])), "{sql}: {row:?}");
            assert!(ends(&row[2]).iter().all(|mean| (mean - sum / count).abs() < 1e-9), "{sql}: {row:?}");
        }
    }
}

#[test]
fn periods_that_edges_cut_hold_the_truth() {
    for jitter_seconds in [0, 200] {
        let stream = meter(7 * HOUR, jitter_seconds);
        let raw = stream.lossless_store();
        let stores = [stream.store(""), stream.store("").without_jitter(), stream.store("").aged(Time::MAX)];
        let unaligned = [("round(extract(epoch FROM time) / 7000)", "extract(minute FROM time) / 2 < 9")];
        for (key, filter) in
            questions().into_iter().chain(unaligned.map(|(key, filter)| (key.into(), filter.into())))
        {
            let truth = truth(&raw, &key, &filter);
            let sql = format!("SELECT {key}, count(*), sum(flow) FROM s WHERE {filter} GROUP BY 1");
            for (index, store) in stores.iter().enumerate() {
                let found = answer(store, &sql).rows;
                assert!(truth.keys().all(|key| found.iter().any(|row| name(&row[0]) == *key)), "{sql}");
                for row in found {
                    let [count, sum] = truth.get(&name(&row[0])).copied().unwrap_or_default();
                    let ([least, _, most], [low, _, high]) = (ends(&row[1]), ends(&row[2]));
                    assert!(
                        least <= count && count <= most && most <= stream.rows.len() as f64,
                        "{sql}: {row:?}"
                    );
                    assert!(count == 0.0 || (low <= sum && sum <= high), "{sql}: {row:?}");
                    assert!(least == most || jitter_seconds > 0 || index > 0, "{sql}: {row:?}");
                }
            }
        }
    }
}

#[test]
fn comparisons_of_functions_of_time_narrow_the_window() {
    let store = meter(HOUR, 0).store("");
    for (filter, window) in [
        ("extract(epoch from time) >= 1729987200", "from 2024-10-27T00:00:00Z"),
        ("time::date <= '2024-10-27'", "before 2024-10-28T00:00:00Z"),
        ("@::date = '2024-10-27'", "from 2024-10-26T22:00:00Z and before 2024-10-27T23:00:00Z"),
        ("@ >= '2024-10-27 02:30'", "all time"),
    ] {
        let plan = lines(&answer(
            &store,
            &format!("EXPLAIN SELECT count(*) FROM s WHERE {}", filter.replace('@', BERLIN)),
        ));
        assert!(plan.contains(&format!("window {window}")), "{plan:?}");
    }
    let plan =
        rows(&store, "EXPLAIN SELECT floor(extract(epoch from time)/0.3)*0.3, avg(flow) FROM s GROUP BY 1");
    assert!(plan.concat().contains("totals of flow"), "{plan:?}");
}

#[test]
fn a_histogram_holds_the_true_counts_and_its_estimates_add_up() {
    let stream = meter(HOUR, 0);
    let (raw, store) = (stream.lossless_store(), stream.store(""));
    for key in [
        "round(flow / 5) * 5",
        "floor(flow / 10)",
        "width_bucket(flow, 0, 30, 3)",
        "flow::int",
        "CASE WHEN flow < 10 THEN 0 WHEN flow < 30 THEN 10 ELSE 30 END",
        "floor(flow / 10) * 10 || ' and up'",
    ] {
        let truth = truth(&raw, key, "true");
        let sql = format!("SELECT {key}, count(*) FROM s GROUP BY 1");
        assert!(
            answer(&raw, &sql).rows.iter().all(|row| ends(&row[1]) == [truth[&name(&row[0])][0]; 3]),
            "{key}"
        );
        let found = answer(&store, &sql).rows;
        assert!(truth.keys().all(|key| found.iter().any(|row| name(&row[0]) == *key)), "{key}");
        for row in &found {
            let count = truth.get(&name(&row[0])).map_or(0.0, |[count, _]| *count);
            assert!((ends(&row[1])[0]..=ends(&row[1])[2]).contains(&count), "{key}: {row:?}");
        }
        let total: f64 = found.iter().map(|row| ends(&row[1])[1]).sum();
        assert!((total - stream.rows.len() as f64).abs() < 0.1, "{key}: {total}");
    }
}

#[test]
fn every_aggregate_honours_a_filter_on_buckets_in_where_and_in_filter() {
    // Between them these select what two ranges of time do, in which each aggregate can be added up.
    let by_fields = "extract(dow FROM time) = 1 AND extract(hour FROM time) IN (2, 3, 9)";
    let ranges = [["02:00", "04:00"], ["09:00", "10:00"]]
        .map(|[from, to]| format!("time >= '2024-10-28 {from}' AND time < '2024-10-28 {to}'"));
    for (period, jitter_seconds) in [(15 * MINUTE, 0), (7 * HOUR, 0), (7 * HOUR, 200)] {
        let stream = meter(period, jitter_seconds);
        let (raw, merged) = (stream.lossless_store(), stream.store(""));
        let ask = |store: &MemoryStore, select: &str| {
            ends(&weir_query::run(select, store, &Options::new(Time::MAX)).unwrap().rows[0][0])
        };
        for aggregate in ["count(*)", "sum(flow)", "changes(flow)", "integral(flow)", "increase(total)"] {
            let of_range = |range: &String| ask(&raw, &format!("SELECT {aggregate} FROM s WHERE {range}"))[1];
            let truth: f64 = ranges.iter().map(of_range).sum();
            let in_where = format!("SELECT {aggregate} FROM s WHERE {by_fields}");
            let in_filter = format!("SELECT {aggregate} FILTER (WHERE {by_fields}), count(*) FROM s");
            let in_both = format!("SELECT {aggregate} FILTER (WHERE device = 'd') FROM s WHERE {by_fields}");
            for sql in [&in_where, &in_filter, &in_both] {
                assert_eq!(ask(&raw, sql), [truth; 3], "{sql}");
                for store in [&merged, &merged.clone().aged(Time::MAX)] {
                    let [low, _, high] = ask(store, sql);
                    assert!(low <= truth && truth <= high, "{sql}: {low} to {high} misses {truth}");
                    assert_eq!(ask(store, sql), ask(store, &in_where), "{sql}");
                }
            }
        }
    }
}

#[test]
fn a_filter_on_fields_of_time_is_answered_from_totals_of_aligned_periods() {
    let stream = meter(15 * MINUTE, 200);
    let store = stream.store("").aged(Time::MAX);
    let sql = "SELECT time_bucket('1d', time), avg(flow) FILTER (WHERE extract(hour FROM time) < 6) FROM s GROUP BY 1";
    assert_eq!(rows(&store, sql), rows(&stream.lossless_store(), sql));
    assert_eq!(store.groups_read.get(), 0);
    let needs = &weir_query::needs(sql, &store, &Options::new(Time::MAX)).unwrap()[0];
    assert_eq!((needs.measures.len(), needs.bucket), (0, Some(HOUR)));
}

#[test]
fn the_time_of_day_of_a_scaled_length_of_time_has_edges_of_its_own() {
    let sql = "SELECT count(*) FROM s WHERE ((time - TIMESTAMP '2024-10-26') * 2)::time < '06:00'";
    assert_eq!(rows(&meter(HOUR, 0).store(""), sql), [(7 * 6 * 12).to_string()]);
}
