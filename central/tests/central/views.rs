//! PostgreSQL's views of the totals, which must show exactly what the frames held.

use weir_cdm::frame::{Period, Total};
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, MINUTE};
use weir_testkit::central::{age_into_days, compact, open_store};
use weir_testkit::postgres::{Server, sql};

use crate::NOW;
use crate::random_frames::{Fleet, SentBlock};

const COLUMNS: &str =
    "gateway, stream, dimensions, measure, unit, time, length, count, sum, min, max, rounded, time_ms";

/// Makes the view `sent`, which shows the sent blocks in the way that the first release's view showed its table.
fn record_sent(url: &str, sent: &[SentBlock]) {
    let row = |block: &SentBlock| {
        let SentBlock { gateway, device, measure, exponent, rounded, .. } = block;
        let (start, length) = (block.period.start / MILLISECOND, block.period.length / MILLISECOND);
        let Total { count, sum, min, max } = block.total;
        format!(
            "('g{gateway}', 'd{device}', '{measure}', {start}, {length}, {exponent}, {rounded}, {count}, {sum}, {min}, {max})"
        )
    };
    let rows = sent.iter().map(row).collect::<Vec<_>>().join(", ");
    let statements = format!(
        "DROP TABLE IF EXISTS block CASCADE;
         CREATE TABLE block (gateway text, device text, measure text, period bigint, length bigint, exponent bigint,
             rounded boolean, count bigint, sum numeric, min numeric, max numeric);
         INSERT INTO block VALUES {rows};
         CREATE VIEW sent AS SELECT gateway, 's' AS stream, jsonb_build_object('device', device) AS dimensions, measure,
             'm' AS unit, timestamptz 'epoch' + period / 1000 * interval '1 second' AS time,
             length * interval '1 millisecond' AS length, count, sum * ('1e' || exponent)::numeric AS sum,
             min * ('1e' || exponent)::numeric AS min, max * ('1e' || exponent)::numeric AS max, rounded,
             period AS time_ms FROM block"
    );
    sql(url, &statements);
}

/// `query` has `VIEW` in place of the view's name.
#[track_caller]
fn assert_as_sent(url: &str, view: &str, query: &str) {
    let [mut found, mut expected] = [view, "sent"].map(|view| sql(url, &query.replace("VIEW", view)));
    found.sort();
    expected.sort();
    let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((difference, found.len()), (None, expected.len()), "{view}");
    assert!(!found.is_empty());
}

#[track_caller]
fn assert_same_sums(url: &str, view: &str, length: i64) {
    let query = format!(
        "SELECT gateway, dimensions, measure, floor(time_ms / {}.0), sum(count), trim_scale(sum(sum)),
             trim_scale(min(min)), trim_scale(max(max)) FROM VIEW GROUP BY 1, 2, 3, 4",
        length / MILLISECOND
    );
    assert_as_sent(url, view, &query);
}

#[track_caller]
fn assert_views(url: &str, sent: &[SentBlock]) {
    record_sent(url, sent);
    assert_as_sent(url, "weir.totals", &format!("SELECT {COLUMNS} FROM VIEW"));
    assert_same_sums(url, "weir.hourly_totals", HOUR);
    assert_same_sums(url, "weir.daily_totals", DAY);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_views_show_what_was_sent_wherever_it_is_stored() {
    let url = Server::shared().database();
    let mut fleet = Fleet::new(open_store(&url), 20, 1);
    let minute = Period { start: time::floor(NOW - DAY, MINUTE), length: MINUTE };
    fleet.send_random(12, -2 * DAY..DAY);
    fleet.send_random(20, NOW - 2 * DAY..NOW);
    let place = fleet.send_next(0, minute);
    fleet.replace(place);
    assert_views(&url, &fleet.sent);

    let place = fleet.send_next(0, minute);
    compact(fleet.hub.store());
    assert_eq!(sql(&url, "SELECT count(*) FROM weir.recent_period_total"), ["0"]);
    assert_views(&url, &fleet.sent);

    fleet.replace(place);
    // These are more groups than a restore reads at a time.
    fleet.send_random(60, NOW - 2 * DAY..NOW);
    assert_views(&url, &fleet.sent);

    let restored = Server::shared().database();
    open_store(&restored).fill_from(&fleet.hub.store().copy().unwrap(), NOW, || {}).unwrap();
    assert_views(&restored, &fleet.sent);

    compact(fleet.hub.store());
    age_into_days(fleet.hub.store(), NOW);
    assert_eq!(sql(&url, "SELECT min(length) FROM weir.totals WHERE gateway = 'g0'"), ["24:00:00"]);
    for view in ["weir.totals", "weir.hourly_totals", "weir.daily_totals"] {
        assert_same_sums(&url, view, DAY);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_source_with_many_series_has_rows_that_the_server_need_not_compress() {
    let url = Server::shared().database();
    let mut fleet = Fleet::new(open_store(&url), 1_000, 2);
    fleet.send_random(1, NOW - DAY..NOW);
    assert_views(&url, &fleet.sent);
    let largest = "SELECT max(octet_length(bits)) BETWEEN 900 AND 1800 FROM weir.recent_period_total";
    assert_eq!(sql(&url, largest), ["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn filters_on_time_and_on_the_gateway_unpack_only_their_rows() {
    let url = Server::shared().database();
    let mut fleet = Fleet::new(open_store(&url), 2, 3);
    for gateway in 0..2 {
        for day in [0, 1, 40] {
            fleet.send_next(gateway, Period { start: time::floor(NOW, DAY) - day * DAY, length: MINUTE });
        }
    }
    compact(fleet.hub.store());
    // A field of negative width makes any query fail that unpacks its row.
    let today = time::floor(NOW, DAY) / MILLISECOND;
    let of_g1 = "source = (SELECT id FROM weir.source WHERE gateway = 'g1')";
    sql(
        &url,
        &format!("UPDATE weir.period_total SET unit_at = -1 WHERE period < {today} AND {of_g1}; ANALYZE"),
    );
    record_sent(&url, &fleet.sent);
    for condition in [format!("time_ms >= {today}"), "gateway = 'g0' AND stream = 's'".into()] {
        assert_as_sent(&url, "weir.totals", &format!("SELECT {COLUMNS} FROM VIEW WHERE {condition}"));
    }
    let explain =
        format!("SET enable_seqscan = off; EXPLAIN SELECT sum FROM weir.totals WHERE time_ms >= {today}");
    let plan = sql(&url, &explain).join("\n");
    assert!(plan.contains("2026_05") && !plan.contains("2026_04"), "{plan}");
    assert!(plan.contains(&format!("Index Cond: (period >= '{today}'")), "{plan}");
}
