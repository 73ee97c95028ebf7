//! psql: its descriptions of tables, queries, notices and a large result.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use weir_testkit::eventually;

use super::{DEVICES, POLICY, Reading, START, Server, TOLERANCE, an_hour_of_readings, to_csv};
use crate::support::Site;

/// What psql has printed, with a bar between cells.
struct Printed {
    output: String,
    /// Errors and notices.
    messages: String,
}

fn command(server: &Server, options: &[&str]) -> Command {
    let mut command = server.site.command("psql", &["--no-psqlrc", "--no-align", "--dbname", &server.url()]);
    command.args(options).env("LC_ALL", "C.UTF-8");
    command
}

fn psql(server: &Server, line: &str) -> Printed {
    let ended = command(server, &["--command", line]).output().expect("psql is needed for this test");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Printed { output: text(ended.stdout), messages: text(ended.stderr) }
}

#[track_caller]
fn assert_prints(server: &Server, line: &str, expected: &str) {
    let Printed { output, messages } = psql(server, line);
    assert!(output.contains(expected) && messages.is_empty(), "{line}\n{output}{messages}");
}

#[test]
fn psql_describes_tables_and_answers_queries() {
    let readings = an_hour_of_readings();
    let server = Server::with_readings(&readings);
    for line in [r"\d", r"\dt", r"\dt pu*"] {
        assert_prints(&server, line, "Schema|Name|Type|Owner\npublic|pump|table|weir\n(1 row)");
    }
    assert_prints(
        &server,
        r"\d pump",
        "time|timestamp with time zone|||\ngateway|text|||\ndevice|text|||\nflow|double precision|||\n",
    );
    assert_prints(&server, r"\d+ pump", "|measure\n");

    let flows = readings.iter().filter(|reading| reading.device == "p1").map(|reading| reading.flow);
    let highest = flows.fold(0.0, f64::max);
    assert_prints(
        &server,
        "SELECT count(*), min(time), low(max(flow)), high(max(flow)) FROM pump WHERE device = 'p1'",
        &format!("count|min|low|high\n3600|2024-05-01 00:00:00+00|{highest}|{highest}\n"),
    );
    for (line, cause) in [("SELECT flaw FROM pump", "flaw"), ("DELETE FROM pump", "read-only")] {
        let messages = psql(&server, line).messages;
        assert!(messages.starts_with("ERROR:") && messages.contains(cause), "{messages}");
    }
}

#[test]
fn psql_warns_that_an_answer_is_incomplete_once_its_gateway_is_gone() {
    const SQL: &str = "SELECT count(*) FROM pump";
    let server = Server::start(Site::new(&POLICY.replace("'1m'", "'1s'")));
    let gateway = server.site.gateway();
    server.site.write("data.csv", to_csv(&an_hour_of_readings()[..20]));
    server.site.replay("data.csv", "max").finish();
    eventually("the answer is whole, with no warning", || {
        Some(psql(&server, SQL))
            .filter(|printed| printed.output.contains("\n20\n") && !printed.messages.contains("WARNING"))
    });
    drop(gateway);
    let Printed { output, messages } = eventually("psql prints a warning", || {
        Some(psql(&server, SQL)).filter(|printed| printed.messages.contains("WARNING"))
    });
    assert_eq!(output, "count\n20\n(1 row)\n");
    assert!(messages.contains("WARNING:  the answer is incomplete"), "{messages}");
    assert!(messages.contains("pump of gateway site-1"), "{messages}");
}

/// Returns one of the sizes of central's memory in `/proc`, in bytes.
fn memory(server: &Server, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.central.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1_024
}

#[test]
fn a_million_readings_stream_to_psql_in_bounded_memory() {
    const READINGS_OF_A_DEVICE: usize = 500_000;
    const MAX_GROWTH_BYTES: usize = 24 << 20;
    const SQL: &str = "SELECT time, device, flow, low(flow), high(flow) FROM pump";

    let mut random = fastrand::Rng::with_seed(2);
    let mut readings = Vec::new();
    for device in DEVICES {
        let mut hundredths = 0;
        for second in 0..READINGS_OF_A_DEVICE as i64 {
            hundredths += random.i32(-100..=100);
            readings.push(Reading { time: START + second, device, flow: f64::from(hundredths) / 100.0 });
        }
    }
    // Fewer and longer periods are much quicker to import.
    let server = Server::with_policy(&POLICY.replace("'1m'", "'1h'"), &readings);
    assert_prints(&server, &format!("{SQL} LIMIT 1"), "(1 row)");
    let before = memory(&server, "VmRSS:");

    // psql takes the whole result at once, or else fetches it in parts from a cursor.
    for fetch_count in ["FETCH_COUNT=0", "FETCH_COUNT=10000"] {
        let mut psql = command(&server, &["--tuples-only", "--set", fetch_count, "--command", SQL])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut counts, mut bytes) = ([0; DEVICES.len()], 0);
        for line in BufReader::new(psql.stdout.take().unwrap()).lines().map(Result::unwrap) {
            let cells: Vec<_> = line.split('|').collect();
            let device = DEVICES.iter().position(|device| *device == cells[1]).unwrap();
            let raw = &readings[device * READINGS_OF_A_DEVICE + counts[device]];
            let [estimate, low, high] = [2, 3, 4].map(|index| cells[index].parse::<f64>().unwrap());
            assert!((low..=high).contains(&raw.flow), "{line} misses {}", raw.flow);
            assert!((estimate - raw.flow).abs() <= TOLERANCE + 1e-9, "{line} is far from {}", raw.flow);
            counts[device] += 1;
            bytes += line.len();
        }
        assert!(psql.wait().unwrap().success());
        assert_eq!(counts, [READINGS_OF_A_DEVICE; DEVICES.len()]);

        let growth = memory(&server, "VmHWM:") - before;
        println!("{fetch_count}: psql printed {bytes} bytes, and central's peak memory grew by {growth}");
        assert!(bytes > MAX_GROWTH_BYTES * 3 / 2, "a gathered result of {bytes} bytes might fit the bound");
        assert!(growth < MAX_GROWTH_BYTES, "central grew by {growth} bytes");
    }
}
