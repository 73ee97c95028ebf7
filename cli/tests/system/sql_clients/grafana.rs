//! Statements of the shapes that Grafana's PostgreSQL data source sends, and those of the example dashboard.
//!
//! Grafana itself is not run. Like Grafana, these tests send simple queries, with macros and variables expanded.

use std::collections::BTreeMap;
use std::fs;

use postgres::{Client, NoTls, SimpleQueryMessage};
use serde_json::Value;

use super::{Reading, START, Server, TOLERANCE, an_hour_of_readings, mean, source};

/// The dashboard's time range. It cuts a period at each end, and has milliseconds, as a range that ends now does.
const FROM: &str = "'2024-05-01T00:00:30.25Z'";
const TO: &str = "'2024-05-01T00:50:30.25Z'";

fn is_in_range(reading: &Reading) -> bool {
    (START + 31..=START + 3_030).contains(&reading.time)
}

/// Returns what `$__timeFilter(time)` expands to.
fn time_filter() -> String {
    format!("time BETWEEN {FROM} AND {TO}")
}

/// Returns what `$__timeGroupAlias(time, ...)` expands to.
fn time_group(seconds: &str) -> String {
    format!("floor(extract(epoch from time)/{seconds})*{seconds} AS \"time\"")
}

fn connect(server: &Server) -> Client {
    Client::connect(&server.url(), NoTls).unwrap()
}

#[track_caller]
fn rows(client: &mut Client, sql: &str) -> Vec<Vec<String>> {
    let messages = client.simple_query(sql).unwrap_or_else(|error| panic!("{sql}\n{error:?}"));
    let rows = messages.into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL").to_owned()).collect())
        }
        _ => None,
    });
    rows.collect()
}

#[track_caller]
fn numbers<const N: usize>(cells: &[String]) -> [f64; N] {
    cells.iter().map(|cell| cell.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

/// Returns the name and type of each column, from which Grafana tells times, values and labels apart.
fn columns(client: &mut Client, sql: &str) -> Vec<String> {
    let statement = client.prepare(sql).unwrap();
    statement.columns().iter().map(|column| format!("{} {}", column.name(), column.type_())).collect()
}

#[track_caller]
fn assert_reads_totals(client: &mut Client, sql: &str) {
    let plan = rows(client, &format!("EXPLAIN {sql}"));
    let reads: Vec<_> = plan.iter().filter(|step| step[0] == "read").collect();
    assert!(matches!(reads[..], [read] if read[1].starts_with("totals of flow")), "{sql}\n{plan:?}");
}

/// Returns a device's raw flows in the time range, by the start of their bucket.
fn buckets(readings: &[Reading], device: &str, seconds: i64) -> BTreeMap<i64, Vec<f64>> {
    let mut buckets = BTreeMap::<_, Vec<_>>::new();
    for reading in readings.iter().filter(|reading| reading.device == device && is_in_range(reading)) {
        buckets.entry(reading.time / seconds * seconds).or_default().push(reading.flow);
    }
    buckets
}

/// Allows for the rounding of a mean that is computed in floats.
#[track_caller]
fn assert_contains(low: f64, high: f64, truth: f64) {
    assert!(low - 1e-9 <= truth && truth <= high + 1e-9, "[{low}, {high}] misses {truth}");
}

#[test]
fn grafana_finds_the_version_the_tables_and_their_columns() {
    const IS_ON_SEARCH_PATH: &str = "quote_ident(table_schema) IN (
        SELECT CASE WHEN trim(path[n]) = '\"$user\"' THEN user ELSE trim(path[n]) END
        FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1),
                             array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS n,
             string_to_array(current_setting('search_path'), ',') path)";
    let server = Server::with_readings(&an_hour_of_readings());
    let client = &mut connect(&server);
    // The drivers of newer and older releases check a connection with these.
    for ping in ["-- ping", ";"] {
        assert!(rows(client, ping).is_empty());
    }
    assert_eq!(
        rows(client, "SELECT current_setting('server_version_num')::int / 100 AS version"),
        [["1500"]]
    );
    assert!(rows(client, "SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'").is_empty());

    let schemas = "SELECT schema_name FROM information_schema.schemata
                   WHERE schema_name NOT IN ('pg_catalog', 'pg_toast', 'information_schema') ORDER BY schema_name";
    assert_eq!(rows(client, schemas), [["public"]]);
    let tables = format!(
        "SELECT CASE WHEN {IS_ON_SEARCH_PATH} THEN quote_ident(table_name)
                     ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS \"table\"
         FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('pg_catalog', 'information_schema')
         ORDER BY CASE WHEN {IS_ON_SEARCH_PATH} THEN 0 ELSE 1 END, 1"
    );
    assert_eq!(rows(client, &tables), [["pump"]]);
    for table in ["'pump'", "'public.pump'"] {
        let columns = format!(
            "SELECT quote_ident(column_name) AS \"column\", data_type AS \"type\" FROM information_schema.columns
             WHERE CASE WHEN array_length(parse_ident({table}), 1) = 2
                 THEN quote_ident(table_schema) = (parse_ident({table}))[1]
                     AND quote_ident(table_name) = (parse_ident({table}))[2]
                 ELSE quote_ident(table_name) = {table} AND {IS_ON_SEARCH_PATH} END"
        );
        assert_eq!(
            rows(client, &columns),
            [
                ["\"time\"", "timestamp with time zone"],
                ["gateway", "text"],
                ["device", "text"],
                ["flow", "double precision"]
            ]
        );
    }
}

#[test]
fn the_macros_for_times_and_ranges_select_the_same_readings() {
    let server = Server::with_readings(&an_hour_of_readings());
    let client = &mut connect(&server);
    // These are $__timeFilter, $__timeFrom and $__timeTo, and the two forms of $__unixEpochFrom and $__unixEpochTo.
    for filter in [
        time_filter(),
        format!("\"time\" >= {FROM} AND \"time\" <= {TO}"),
        format!("time > to_timestamp({}) AND time <= to_timestamp({})", START + 30, START + 3_030),
        format!(
            "extract(epoch from time) >= {} AND extract(epoch from time) <= {}",
            START + 31,
            START + 3_030
        ),
    ] {
        let sql = format!("SELECT count(flow) FROM pump WHERE {filter} AND device IN ('o''hare','p1')");
        assert_eq!(rows(client, &sql), [["6000"]], "{filter}");
        assert_reads_totals(client, &sql);
    }
    // These are $__time and $__timeEpoch.
    for (time, kind, first) in [
        ("time AS \"time\"", "time timestamptz", "2024-05-01 00:00:31+00".to_owned()),
        ("extract(epoch from time) as \"time\"", "time float8", (START + 31).to_string()),
    ] {
        let sql =
            format!("SELECT {time}, device AS metric, flow FROM pump WHERE {} ORDER BY 1", time_filter());
        assert_eq!(columns(client, &sql), [kind, "metric text", "flow float8"]);
        let rows = rows(client, &sql);
        assert_eq!((rows.len(), &rows[0][0]), (6_000, &first));
        assert!(rows.is_sorted_by_key(|row| &row[0]));
    }
}

#[test]
fn a_time_group_is_read_from_totals_and_is_exact_over_whole_periods() {
    let readings = an_hour_of_readings();
    let server = Server::with_readings(&readings);
    let client = &mut connect(&server);
    let query = |group: &str, key: &str| {
        format!(
            "SELECT {group}, count(flow), low(avg(flow)), high(avg(flow)) FROM pump \
             WHERE {} AND device = 'p1' GROUP BY {key} ORDER BY {key}",
            time_filter()
        )
    };
    // Go prints a million seconds or more with an exponent. A bucket of 20 s is shorter than a period.
    for (text, seconds) in [("20", 20), ("60", 60), ("300", 300), ("2.592e+06", 2_592_000)] {
        let sql = query(&time_group(text), "1");
        assert_reads_totals(client, &sql);
        let (rows, buckets) = (rows(client, &sql), buckets(&readings, "p1", seconds));
        assert_eq!(rows.len(), buckets.len());
        for (row, (start, flows)) in rows.iter().zip(buckets) {
            let [time, count, low, high] = numbers(row);
            assert_eq!((time, count), (start as f64, flows.len() as f64));
            assert_contains(low, high, mean(&flows));
            let is_whole_periods = seconds % 60 == 0 && flows.len() as i64 == seconds;
            let widest = if is_whole_periods { 0.0 } else { 2.0 * TOLERANCE };
            assert!(high - low <= widest + 1e-9, "{row:?} in buckets of {seconds} s");
        }
    }
    let sql = query(&time_group("0.2"), "1");
    assert_reads_totals(client, &sql);
    assert_eq!(rows(client, &sql).len(), 3_000);

    // The macro expands to this if the data source has its switch for TimescaleDB on.
    let sql = query("time_bucket('300.000s',time) AS \"time\"", "1");
    assert_reads_totals(client, &sql);
    let values = |rows: Vec<Vec<String>>| rows.iter().map(|row| row[1..].to_vec()).collect::<Vec<_>>();
    assert_eq!(values(rows(client, &sql)), values(rows(client, &query(&time_group("300"), "1"))));
}

/// The example dashboard, with the values that its user has chosen for its variables.
struct Dashboard {
    json: Value,
    chosen: BTreeMap<String, String>,
}

impl Dashboard {
    /// Opens the dashboard, which chooses the first value of each variable. Also returns the values on offer.
    fn open(client: &mut Client) -> (Self, Vec<Vec<String>>) {
        let text = fs::read_to_string(source("examples/grafana/readings.json")).unwrap();
        let mut dashboard = Self { json: serde_json::from_str(&text).unwrap(), chosen: BTreeMap::new() };
        let mut offered = Vec::new();
        let variables = dashboard.json["templating"]["list"].as_array().unwrap().clone();
        for variable in variables.iter().filter(|variable| variable["type"] == "query") {
            let rows = rows(client, &dashboard.expand(&variable["query"]));
            let values: Vec<_> = rows.into_iter().map(|mut row| row.pop().unwrap()).collect();
            dashboard.chosen.insert(variable["name"].as_str().unwrap().into(), values[0].clone());
            offered.push(values);
        }
        (dashboard, offered)
    }

    /// Replaces variables and macros as Grafana does, with an interval of 30 s.
    fn expand(&self, sql: &Value) -> String {
        let mut sql = sql.as_str().unwrap().to_owned();
        for (name, value) in &self.chosen {
            sql = sql.replace(&format!("${{{name}:raw}}"), value);
            sql = sql.replace(&format!("${{{name}}}"), &value.replace('\'', "''"));
        }
        sql.replace("$__timeFilter(time)", &time_filter())
            .replace("$__timeGroupAlias(time, $__interval)", &time_group("30"))
    }

    fn panel_sql(&self, index: usize) -> String {
        self.expand(&self.json["panels"][index]["targets"][0]["rawSql"])
    }
}

#[test]
fn the_example_dashboard_draws_bands_that_contain_the_truth() {
    let readings = an_hour_of_readings();
    let server = Server::with_readings(&readings);
    let client = &mut connect(&server);
    let (dashboard, offered) = Dashboard::open(client);
    assert_eq!(offered, [&["pump"][..], &["flow"], &["gateway, device"], &["local/o'hare", "local/p1"]]);

    let panels = dashboard.json["panels"].as_array().unwrap();
    assert_eq!(panels.len(), 2);
    for (index, panel) in panels.iter().enumerate() {
        let columns = columns(client, &dashboard.panel_sql(index));
        assert!(columns[0].starts_with("time "), "{columns:?}");
        let mut fills = Vec::new();
        for style in panel["fieldConfig"]["overrides"].as_array().unwrap() {
            let field = style["matcher"]["options"].as_str().unwrap();
            assert!(columns.contains(&format!("{field} float8")), "{field} is not among {columns:?}");
            let properties = style["properties"].as_array().unwrap().iter();
            let fill = properties.filter(|property| property["id"] == "custom.fillBelowTo");
            fills.extend(fill.map(|property| (field, property["value"].as_str().unwrap())));
        }
        assert_eq!(fills, [("high", "low")]);
    }

    let flows: Vec<_> = buckets(&readings, "o'hare", 1).into_values().flatten().collect();
    let drawn = rows(client, &dashboard.panel_sql(0));
    assert_eq!(drawn.len(), flows.len());
    // The query gives the latest reading first, and the panel sorts the rows.
    for (row, flow) in drawn.iter().rev().zip(flows) {
        let [estimate, low, high] = numbers(&row[1..]);
        assert_contains(low, high, flow);
        assert_contains(estimate - TOLERANCE, estimate + TOLERANCE, flow);
        assert!(high - low <= 2.0 * TOLERANCE + 1e-9, "{row:?}");
    }

    assert_reads_totals(client, &dashboard.panel_sql(1));
    let (drawn, buckets) = (rows(client, &dashboard.panel_sql(1)), buckets(&readings, "o'hare", 30));
    assert_eq!(drawn.len(), buckets.len());
    for (row, (start, flows)) in drawn.iter().zip(buckets) {
        let [time, estimate, low, high, minimum, maximum] = numbers(row);
        assert_eq!(time, start as f64);
        assert_contains(low, high, estimate);
        assert_contains(low, high, mean(&flows));
        flows.iter().for_each(|flow| assert_contains(minimum, maximum, *flow));
    }
}
