//! Tests that a query which cannot be answered is refused with its cause, and that no text crashes or stalls
//! the engine.

use weir_query::{Limits, Options, QueryError, run};

use crate::docs::examples;
use crate::fixture::{NOW, gauge, plant, refusal, stream};

#[test]
fn a_refusal_names_its_cause() {
    let store = plant();
    for (sql, cause) in [
        ("", "it is empty"),
        ("SELECT flow FROM pumps", "did you mean \"pump\"? The tables are: pump, tank, sites"),
        ("SELECT flwo FROM pump", "did you mean \"flow\""),
        ("SELECT p.level FROM pump p", "the columns are: time, gateway, device, "),
        ("SELECT averge(flow) FROM pump", "no function \"averge\""),
        ("SELECT time FROM pump, tank", "write pump.time or tank.time"),
        ("DROP TABLE pump", "starts with DROP"),
        ("WITH RECURSIVE a AS (SELECT 1 FROM a) SELECT 1", "WITH RECURSIVE is not supported"),
        ("SELECT 1; SELECT 2", "more than one statement"),
        ("SELECT 1 EXCEPT SELECT 2", "EXCEPT is not supported"),
        ("SELECT 1 FROM pump NATURAL JOIN sites", "NATURAL JOIN is not supported"),
        ("SELECT 1 FROM rows(pump)", "write readings(pump)"),
        ("SELECT 1 FROM pump TABLESAMPLE SYSTEM (1)", "TABLESAMPLE"),
        ("SELECT 1 FROM pump FOR UPDATE", "FOR is not supported"),
        ("SELECT increase(energy) OVER () FROM pump", "increase() OVER is not supported"),
        ("SELECT sum(DISTINCT flow) FROM pump", "only count and string_agg take DISTINCT"),
        ("SELECT avg(flow ORDER BY time) FROM pump", "this form of call"),
        ("SELECT flow, count(*) FROM pump", "add it to GROUP BY"),
        ("SELECT count(*) FROM pump GROUP BY flow", "known only to lie in an interval"),
        ("SELECT count(*) FROM pump GROUP BY 3", "not a position"),
        ("SELECT 1 FROM pump WHERE avg(flow) > 1", "cannot stand in WHERE"),
        ("SELECT max(avg(flow)) FROM pump", "another aggregate"),
        ("SELECT sum(readings) FROM pump", "use count(*)"),
        ("SELECT sum(mode) FROM pump", "mode is of type text"),
        ("SELECT 1 FROM pump WHERE time > 'yesterday'", "'yesterday' is not a time"),
        ("SELECT 1 FROM pump WHERE time > 5", "cannot be compared"),
        ("SELECT time_bucket('0s', time) FROM pump", "wider than zero"),
        ("SELECT time_bucket('1d', time, 'Mars/Olympus') FROM pump", "not a time zone"),
        ("SELECT percentile(flow, 95) FROM pump", "from 0 to 1"),
        ("SELECT 1 LIMIT -1", "whole numbers"),
    ] {
        let message = refusal(&store, sql);
        assert!(message.contains(cause), "{sql}: {message}");
    }
}

#[test]
fn limits_hold_and_give_their_figure() {
    let store = plant();
    let sql = "SELECT median(flow) FROM pump GROUP BY time_bucket('1s', time)";
    let under = |limits| run(sql, &store, &Options { limits, ..Options::new(NOW) }).unwrap_err().to_string();
    assert!(under(Limits { rows: 3, ..Limits::default() }).contains("limit of 3 rows"));
    assert!(under(Limits { memory: 900, ..Limits::default() }).contains("limit of 900 bytes of memory"));
    assert!(under(Limits { sql_bytes: 20, ..Limits::default() }).contains("limit of 20 bytes of SQL"));
    assert!(under(Limits { nesting: 0, ..Limits::default() }).contains("limit of 0 levels"));
    let merged = stream("s", vec![gauge("v", "1")], &["0 d 1", "1 d 1", "2 d 1"]).store("").without_jitter();
    assert!(
        refusal(&merged, "SELECT count(*) FROM s GROUP BY time_bucket('1ns', time)")
            .contains("limit of 1000000 rows")
    );
    let stopped = run(sql, &store, &Options { cancelled: &|| true, ..Options::new(NOW) });
    assert!(matches!(stopped, Err(QueryError::Cancelled)));
}

/// The stack is that of a thread in the service. Without optimization the parser's frames are far larger.
#[test]
fn no_shape_of_sql_exhausts_stack_or_time() {
    let around = [
        ("(", ")"),
        ("NOT ", ""),
        ("- ", ""),
        ("NOT (", ""),
        ("CAST(", ""),
        ("abs(", ")"),
        ("INTERVAL ", ""),
        ("CASE WHEN ", " THEN 1 END"),
        ("CASE WHEN (", ") BETWEEN 0 AND 1 THEN 1 END"),
        ("(SELECT ", ")"),
        ("1 FROM (", ""),
        ("flow FROM (SELECT ", " FROM pump LIMIT 9) t, (SELECT 1) u --\n"),
        ("EXISTS (SELECT ", " FROM tank)"),
        ("lag(", ") OVER ()"),
        ("1 UNION SELECT ", ""),
        ("1 JOIN pump ", ""),
        ("1::ARRAY<", ""),
        ("", " + 1"),
        ("", " % 2"),
        ("", " AND flow"),
        ("", " IS NULL"),
        ("", "::text"),
        ("", "[1]"),
        ("", ".a"),
        ("", " * 1e399"),
        ("", " / 3e399"),
        ("1e-399 + 1e399 * (", ")"),
    ];
    let attempt = move || {
        let store = plant();
        for (before, after) in around {
            for depth in [5, 11, 22, 60, 240, 330, 495, 990, 5000] {
                let nested = format!("{}flow{}", before.repeat(depth), after.repeat(depth));
                for sql in [
                    format!("SELECT {nested} FROM pump"),
                    format!("EXPLAIN SELECT stddev({nested}) FROM pump"),
                ] {
                    assert!(
                        run(&sql, &store, &Options::new(NOW))
                            .err()
                            .is_none_or(|error| error.is_users_fault())
                    );
                }
            }
        }
    };
    std::thread::Builder::new()
        .stack_size(if cfg!(debug_assertions) { 32 << 20 } else { 2 << 20 })
        .spawn(attempt)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn spliced_queries_are_answered_or_refused() {
    let store = plant();
    let mut random = fastrand::Rng::with_seed(1);
    let queries: Vec<Vec<_>> =
        examples().map(|sql| sql.split_inclusive([' ', '(', ')', ',']).collect()).collect();
    let odd = [
        "1e399 ",
        "-1e399 ",
        "NULL ",
        "'0001-01-01' ",
        "'9999-12-30' ",
        "'5000w' ",
        "* 1e300 ",
        "/ 0 ",
        "/ (flow - 11) ",
        "time ",
    ];
    let words: Vec<_> = queries.iter().flatten().chain(odd.iter().cycle().take(300)).collect();
    let options = Options { limits: Limits { rows: 1000, ..Limits::default() }, ..Options::new(NOW) };
    let mut answered = 0;
    for _ in 0..20_000 {
        let mut query = queries[random.usize(..queries.len())].clone();
        let place = random.usize(..query.len());
        query.splice(place..place + random.usize(..2), [*words[random.usize(..words.len())]]);
        if let Ok(answer) = run(&query.concat(), &store, &options) {
            assert_eq!(
                weir_query::Answer::from_json(&serde_json::to_string(&answer).unwrap()).unwrap(),
                answer
            );
            answered += 1;
        }
    }
    assert!(answered > 500, "{answered}");
}
