//! PostgreSQL's JDBC driver.

use std::path::Path;

use super::{START, Server, TOKEN, TOLERANCE, an_hour_of_readings, source};

/// Where Debian's package `libpostgresql-jdbc-java` puts the driver.
const DRIVER: &str = "/usr/share/java/postgresql.jar";

#[test]
fn jdbc_reads_metadata_binds_a_timestamp_and_fetches_in_parts() {
    assert!(Path::new(DRIVER).exists(), "{DRIVER} is needed for this test");
    let readings = an_hour_of_readings();
    let server = Server::with_readings(&readings);
    let url = format!("jdbc:postgresql://127.0.0.1:{}/weir?user=weir&password={TOKEN}", server.port);
    let program = source("cli/tests/system/sql_clients/ReadWithJdbc.java");
    // The driver sends a timestamp in the zone of its JVM, so a zone other than UTC shows that the offset is read.
    let arguments = ["-Duser.timezone=Asia/Kolkata", "-cp", DRIVER, &program, &url];
    let printed = server.site.attempt("java", &arguments).unwrap_or_else(|error| panic!("{error}"));
    let section =
        |name: &str| -> Vec<_> { printed.lines().filter_map(|line| line.strip_prefix(name)).collect() };

    assert_eq!(section("server "), ["PostgreSQL 15"]);
    assert_eq!(section("table "), ["public pump TABLE"]);
    assert_eq!(section("column "), ["time timestamptz", "gateway text", "device text", "flow float8"]);
    assert_eq!(section("key "), [""; 0]);

    let totals = (0..10).map(|minute| {
        let since = START + minute * 60;
        let selected = readings.iter().filter(|reading| reading.device == "p1" && reading.time >= since);
        let flows: Vec<_> = selected.map(|reading| reading.flow).collect();
        format!("{} {since} {:?}", flows.len(), flows.iter().copied().fold(0.0, f64::max))
    });
    assert_eq!(section("totals "), totals.collect::<Vec<_>>());

    let fetched = section("reading ");
    assert_eq!(fetched.len(), readings.len());
    for (line, raw) in fetched.into_iter().zip(&readings) {
        let flow = line.strip_prefix(&format!("{} {} ", raw.time, raw.device)).expect(line);
        assert!((flow.parse::<f64>().unwrap() - raw.flow).abs() <= TOLERANCE + 1e-9, "{line}");
    }
}
