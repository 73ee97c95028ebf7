//! Prepared statements: the types and values of their parameters, and the columns that they promise.

use postgres::error::SqlState;
use postgres::types::Type;

use super::{Port, assert_refused, instant, site_with};

#[test]
fn parameters_are_values_and_never_sql() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    let statement =
        client.prepare("SELECT count(*) FROM pump WHERE device = $1 AND flow > $2 AND time >= $3").unwrap();
    assert_eq!(statement.params(), [Type::TEXT, Type::FLOAT8, Type::TIMESTAMPTZ]);
    for (device, flow, from, count) in
        [("p", 0.0, 0, 3), ("p", 900.0, 0, 1), ("p", 0.0, 10, 2), ("' OR ''='", 0.0, 0, 0)]
    {
        let row = client.query_one(&statement, &[&device, &flow, &instant(from)]).unwrap();
        assert_eq!(row.get::<_, i64>(0), count);
    }
    let sql = "SELECT flow FROM pump WHERE device = ANY($1) AND flow > $2::int ORDER BY time";
    assert_eq!(client.query(sql, &[&vec!["q", "p"], &1_i32]).unwrap().len(), 2);
    assert_eq!(client.query(sql, &[&vec!["p"], &None::<i32>]).unwrap().len(), 0);
    let declared = client.prepare_typed("SELECT $1", &[Type::FLOAT8]).unwrap();
    assert_eq!(client.query_one(&declared, &[&1.5]).unwrap().get::<_, f64>(0), 1.5);
    assert_refused(
        client.query(&statement, &[&"p", &f64::NAN, &instant(0)]),
        &SqlState::INVALID_BINARY_REPRESENTATION,
        "$2",
    );
}

#[test]
fn a_count_of_rows_is_an_integer() {
    let port = Port::start(site_with(3), "");
    let row =
        port.client().query_one("SELECT flow FROM pump ORDER BY time LIMIT $1 OFFSET $2", &[&1_i64, &2_i64]);
    assert_eq!(row.unwrap().get::<_, f64>(0), 838.5);
}

#[test]
fn the_place_of_a_pattern_or_an_array_gives_its_type() {
    let port = Port::start(site_with(3), "");
    let sql = "SELECT count(*) FROM pump WHERE device LIKE $1 AND flow = ANY($2) AND time = ANY($3)";
    let row = port.client().query_one(sql, &[&"p%", &vec![0.5, 919.5], &vec![instant(10), instant(20)]]);
    assert_eq!(row.unwrap().get::<_, i64>(0), 1);
}

#[test]
fn a_timestamp_without_a_zone_is_a_local_time() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    let sql = "SELECT count(*) FROM pump WHERE time = $1 AT TIME ZONE 'Europe/Oslo'";
    let statement = client.prepare_typed(sql, &[Type::TIMESTAMP]).unwrap();
    assert_eq!(client.query_one(&statement, &[&instant(2 * 3_600_000)]).unwrap().get::<_, i64>(0), 1);
}

#[test]
fn declared_types_hold_for_any_value() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    let echo = client.prepare_typed("SELECT $1, $2, $3", &[Type::TEXT, Type::INT8, Type::BOOL]).unwrap();
    for values in [(Some("a"), Some(7_i64), Some(true)), (None, None, None)] {
        let row = client.query_one(&echo, &[&values.0, &values.1, &values.2]).unwrap();
        assert_eq!((row.get(0), row.get(1), row.get(2)), values);
    }
    let quotient = client.prepare_typed("SELECT count(*)::int / $1 FROM pump", &[Type::FLOAT8]).unwrap();
    assert_eq!(client.query_one(&quotient, &[&2.0]).unwrap().get::<_, f64>(0), 1.5);
}

#[test]
fn a_statement_whose_columns_have_changed_tells_the_driver_to_prepare_it_again() {
    let port = Port::start(site_with(3), "");
    let import = |csv| {
        port.site.write("limits.csv", csv);
        port.site.weir("table import limits.csv");
    };
    import("device,most\np,5\n");
    let mut client = port.client();
    let statement = client.prepare("SELECT * FROM limits").unwrap();
    for changed in ["device,most\np,high\n", "device,most,least\np,5,1\n"] {
        import(changed);
        let error = client.query(&statement, &[]).unwrap_err();
        assert_eq!(error.as_db_error().unwrap().routine(), Some("RevalidateCachedQuery"), "{error:?}");
    }
}
