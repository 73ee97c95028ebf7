//! Compares expressions with known answers, and checks the refusals.

use weir_query::{Limits, Options};

use crate::fixture::{NOW, plant, refusal, rows};

/// Each line is `expression => [text]`, where the text is what PostgreSQL 15 gives for the expression cast to text, in
/// UTC and without a number's trailing zeros.
const POSTGRES: &str = include_str!("postgres.txt");

#[test]
fn expressions_give_what_postgres_gives() {
    let store = plant();
    let mut wrong = Vec::new();
    for line in POSTGRES.lines() {
        let (expr, expected) = line.rsplit_once(" => ").unwrap();
        let found = format!("[{}]", rows(&store, &format!("SELECT ({expr})::text"))[0]);
        if found != expected {
            wrong.push(format!("{line}, not {found}"));
        }
    }
    assert!(POSTGRES.lines().count() > 80 && wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn answers_are_spelled_by_their_type() {
    let store = plant();
    for (sql, expected) in [
        ("SELECT max(time AT TIME ZONE 'Europe/Berlin') FROM pump", "2024-05-01T02:10:00"),
        ("SELECT max(time)::date, max(time)::time FROM pump", "2024-05-01 00:10:00"),
        ("SELECT current_date, current_date - 7", "2024-05-02T00:00:00Z 2024-04-25"),
        ("SELECT DATE '2024-01-01 13:00'", "2024-01-01T00:00:00Z"),
        ("SELECT time_bucket('1 week', max(time)) FROM pump", "2024-04-29T00:00:00Z"),
        ("SELECT time_bucket('2 weeks', TIMESTAMP '2000-01-16')", "2000-01-03T00:00:00Z"),
        (
            "SELECT 7 / 2, INTERVAL '-1h30m', exp(1), 2 ^ 0.5",
            "3.5 -5400 2.7182818284590452 1.414213562373095",
        ),
        ("SELECT round(avg(flow), 2) || ' l/s' FROM pump WHERE device = 'p2'", "50.00 l/s"),
        ("SELECT avg(flow)::text FROM pump WHERE device = 'p1'", "20.357142857142857"),
        ("SELECT round(median(flow))::text FROM pump WHERE device = 'p1'", "19|20|21"),
        ("SELECT ln(-1), 1 % 0, min(device::int) FROM pump", "NULL NULL NULL"),
    ] {
        assert_eq!(rows(&store, sql), [expected], "{sql}");
    }
}

#[test]
fn low_and_high_are_exact_and_hold_the_truth() {
    let store = plant();
    let of_p1 = |columns: &str| rows(&store, &format!("SELECT {columns} FROM pump WHERE device = 'p1'"));
    assert_eq!(of_p1("low(median(flow)), high(median(flow))"), ["19 21"]);
    assert_eq!(of_p1("low(avg(flow)), high(avg(flow))"), ["20.357142857142857 20.357142857142858"]);
    assert_eq!(
        of_p1("low(1 / (median(flow) - 20)), high(NULL), low(median(flow) > 20)"),
        ["NULL NULL false"]
    );
    assert_eq!(of_p1("min(low(flow)), max(high(flow))"), ["10 40"]);
    // Devices are first tested with unknown readings, for which this CASE may be 1.
    let sql = "SELECT count(*) FROM pump WHERE low(CASE WHEN flow > 45 THEN 2 ELSE 1 END) = 2";
    assert_eq!(rows(&store, sql), ["1"]);
}

#[test]
fn a_refusal_names_its_cause() {
    let store = plant();
    for (expr, cause) in [
        ("extract(fortnight FROM time)", "not a field of a time"),
        ("extract(dow FROM time - time)", "has no field dow"),
        ("to_char(time, 'DDth')", "the pattern th"),
        ("to_char(flow, '9EEEE')", "the number pattern"),
        ("to_timestamp('x', 'YYYY')", "not a time of the pattern"),
        ("to_date('2024-02-031', 'YYYY-MM-DD')", "not a time of the pattern"),
        ("to_date('2024-258-03', 'YYYY-MM-DD')", "not a time of the pattern"),
        ("time + (2 || ' months')::interval", "2 * INTERVAL '1 month'"),
        ("INTERVAL '1 month'", "has no fixed length"),
        ("flow + INTERVAL '1 month'", "only be added to a time"),
        ("time AT TIME ZONE device", "must be fixed text"),
        ("time::int", "cannot be cast to number"),
        ("device = ANY ('{a,}')", "not an array"),
        ("to_char(time - time, 'YYYY')", "the pattern YYYY for a length of time"),
        ("make_date(2023, 2, 29)", "out of range"),
        ("make_timestamp(2024, 1, 1, 24, 0, 1)", "out of range"),
        ("lpad(device, 1e12)", "too long"),
        ("device ~ '('", "regular expression cannot be used"),
        ("device ~ '(p{100}){100}'", "size limit"),
        (r"device ~ '\bp'", r"\b in a regular expression"),
        ("device ~ '(?=p)'", "lookaround"),
        ("device ~ gateway", "not fixed"),
        ("lpad(device, 5000) ~ 'p'", "too long"),
        ("string_agg(device, ',' ORDER BY time)", "order by the text"),
        ("string_agg(device, gateway)", "not fixed"),
        ("string_agg(device, ',') OVER ()", "use GROUP BY"),
        ("string_agg(round(flow, 1)::text, ',')", "too many possible values"),
        ("array_agg(DISTINCT device)", "array_agg is not supported"),
        ("array_agg(device ORDER BY device)", "array_agg is not supported"),
        ("generate_series(1, 2)", "belongs in FROM"),
        ("low(device)", "low is called wrongly"),
        ("width_bucket(flow, 1, 1, 5)", "must differ"),
        ("count(*) FILTER (WHERE time::date = 'May')", "not a date"),
    ] {
        let message = refusal(&store, &format!("SELECT {expr} FROM pump"));
        assert!(message.contains(cause), "{expr}: {message}");
    }
    let message = refusal(&store, "SELECT round(flow, 6), count(*) FROM pump GROUP BY 1");
    assert!(message.contains("at most 1000 possible values"), "{message}");
}

#[test]
fn string_agg_gives_every_text_that_is_possible() {
    let store = plant();
    for (sql, expected) in [
        ("SELECT string_agg(DISTINCT device, ', ' ORDER BY device DESC) FROM pump", "p2, p1"),
        ("SELECT string_agg(mode, '/') FROM pump WHERE mode !~ '^r'", "fault/fault/idle/idle/idle"),
        ("SELECT string_agg(town, NULL ORDER BY town) FROM sites", "HullLeedsYork"),
        ("SELECT string_agg(town, ',') FROM sites WHERE code > 9", "NULL"),
        (
            "SELECT string_agg(device, ',') FROM (SELECT device FROM pump GROUP BY 1 HAVING median(flow) > 20) d",
            "p1,p2|p2",
        ),
    ] {
        assert_eq!(rows(&store, sql), [expected], "{sql}");
    }
}

#[test]
fn a_regular_expression_on_a_dimension_selects_devices() {
    let plan = |condition| {
        rows(&plant(), &format!("EXPLAIN SELECT sum(flow) FROM pump WHERE {condition}")).join("\n")
    };
    let like = plan("device LIKE 'p1%'");
    assert_eq!(plan("device ~ '^p1'"), like.replace("device LIKE 'p1%'", "regexp_like(device, '^p1')"));
}

#[test]
fn text_does_not_grow_without_bound() {
    let grown =
        (0..12).fold("device".to_owned(), |text, _| format!("replace({text}, 'p', '{}')", "p".repeat(100)));
    let message = refusal(&plant(), &format!("SELECT count(*) FROM pump GROUP BY {grown}"));
    assert!(message.contains("cannot be grouped"), "{message}");
}

#[test]
fn an_aggregate_of_unknown_text_is_refused() {
    let store = plant();
    for aggregate in [
        "sum(length(flow::text))",
        "avg(flow::text::numeric)",
        "max(flow::text)",
        "median(strpos(flow::text, '.'))",
        "corr(voltage, flow::text::float8)",
        "integral(length(flow::text))",
        "sum(length(flow::text)) OVER ()",
        "max(flow::text) OVER (ORDER BY time ROWS 1 PRECEDING)",
        "avg(length(flow::text)) OVER (ORDER BY time ROWS 1 PRECEDING)",
    ] {
        let message = refusal(&store, &format!("SELECT {aggregate} FROM readings(pump)"));
        assert!(message.contains("too many possible values"), "{aggregate}: {message}");
    }
}

#[test]
fn casts_work_in_every_clause() {
    let store = plant();
    for (sql, expected) in [
        ("SELECT avg(flow)::numeric(5, 2)::text FROM pump WHERE device = 'p2'", "50.00"),
        ("SELECT (CASE WHEN code > 7 THEN 0 ELSE max_flow END)::text FROM sites WHERE town = 'Leeds'", "15"),
        ("SELECT (CASE WHEN code > 7 THEN 0 ELSE town END)::text FROM sites WHERE town = 'York'", "0"),
        ("SELECT code::float8 FROM sites GROUP BY 1 HAVING code::float8 > 8 ORDER BY code::float8", "9"),
    ] {
        assert_eq!(rows(&store, sql), [expected], "{sql}");
    }
}

#[test]
fn a_function_of_an_outer_column_can_be_planned() {
    let sql = "SELECT (SELECT count(*) FROM sites a LEFT JOIN sites b ON a.code = b.code + 1
                       WHERE upper(s.town) = upper(b.town))
               FROM sites s ORDER BY s.code";
    assert_eq!(rows(&plant(), sql), ["1", "1", "0"]);
}

#[test]
fn a_short_statement_cannot_take_much_memory_or_time() {
    let store = plant();
    let long = |text: &str| {
        (0..3).fold(text.to_owned(), |text, _| format!("replace({text}, 'p', '{}')", "p".repeat(90)))
    };
    let list = |entry: &str| vec![entry; 2000].join(",");
    for (condition, cause) in [
        (format!("(device || {}) IN ({})", long("'p'"), list("''")), "terms"),
        (format!("ln(flow) IN ({})", list("1")), "terms"),
        (format!("flow ^ 1024 IN ({})", list("1")), "terms"),
        ("flow = ANY ('{1}'::int[]::int[]::int[])".into(), "cast it once"),
    ] {
        let message = refusal(&store, &format!("SELECT count(*) FROM pump WHERE {condition}"));
        assert!(message.contains(cause), "{message}");
    }
    let parts = format!("SELECT left({}, 700000 + round(flow * 10)) FROM pump", long("device"));
    assert!(refusal(&store, &parts).contains("too many possible values"));

    let key = format!("{} || time::text", long("device"));
    let options = Options { limits: Limits { memory: 2_000_000, ..Limits::default() }, ..Options::new(NOW) };
    for sql in [
        format!("SELECT count(*) FROM pump GROUP BY {key}"),
        format!("SELECT count(DISTINCT {key}) FROM pump"),
    ] {
        let message = weir_query::run(&sql, &store, &options).unwrap_err().to_string();
        assert!(message.contains("memory"), "{message}");
    }
}
