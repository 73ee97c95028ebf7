use weir_query::{ColumnType, Options, Parameter, Statement};

use super::exact;
use crate::fixture::{NOW, lines};

#[test]
fn a_description_has_the_types_of_parameters_and_columns() {
    use ColumnType::*;
    let sql = "SELECT time_bucket($1, time) AS Bucket, count(*), avg(v) * $2, max(mode), bool_or(v > $3) FROM public.s
               WHERE time > now() - $4 AND time < $5 AND device = $6 AND mode LIKE $7 GROUP BY 1 LIMIT $8";
    let description = Statement::postgres(sql, &[]).describe(&exact(), &Options::new(NOW)).unwrap();
    assert_eq!(description.parameters, [Duration, Float, Float, Duration, Time, Text, Text, Float]);
    let columns: Vec<_> =
        description.columns.iter().map(|column| (column.name.as_str(), column.kind)).collect();
    assert_eq!(
        columns,
        [("bucket", Time), ("count", Integer), ("?column?", Float), ("max", Text), ("bool_or", Boolean)]
    );
}

#[test]
fn a_parameter_is_a_value_and_never_sql() {
    let run = |sql, parameters: &[Parameter]| {
        let report = Statement::postgres(sql, parameters).report(&exact(), &Options::new(NOW));
        report.map_or_else(|error| vec![error.to_string()], |report| lines(&report.answer))
    };
    let text = |text: &str| Parameter::Text(text.into());
    let count = "SELECT count(*) FROM s WHERE device = $1";
    assert_eq!(run(count, &[text("b")]), ["1"]);
    assert_eq!(run(count, &[text("b' OR 'a' = 'a")]), ["0"]);
    assert_eq!(run("SELECT 1-$1", &[Parameter::Number("-2".into())]), ["3"]);
    assert_eq!(
        run("SELECT count(*) FROM s WHERE device = ANY($1)", &[Parameter::List(vec![text("a"), text("b")])]),
        ["7"]
    );
    let recent = [Parameter::Time("2024-05-01T00:04:00Z".into()), Parameter::Interval("1 minute".into())];
    assert_eq!(run("SELECT v FROM s WHERE time > $1 - $2", &recent), ["32"]);
    assert!(run(count, &[])[0].contains("no value for the parameter $1"));
}

#[test]
fn a_parameter_is_described_in_the_spellings_of_drivers() {
    use ColumnType::*;
    let sql = "SELECT round(v, $1::INTEGER) FROM s WHERE v = ANY($2) AND time = ANY($3) AND mode LIKE $4::VARCHAR LIMIT $5::INTEGER";
    let description = Statement::postgres(sql, &[]).describe(&exact(), &Options::new(NOW)).unwrap();
    assert_eq!(description.parameters, [Float, Float, Time, Text, Float]);
}

#[test]
fn a_local_time_is_moved_out_of_its_zone() {
    let noon = [Parameter::LocalTime("2024-05-01 12:00".into())];
    let statement = Statement::postgres("SELECT extract(hour FROM $1 AT TIME ZONE 'Europe/Oslo')", &noon);
    assert_eq!(lines(&statement.report(&exact(), &Options::new(NOW)).unwrap().answer), ["10"]);
}
