//! Helpers for the tests: small streams written as text, and answers printed as short lines to compare.

use weir_cdm::time::{DAY, MINUTE, SECOND, Time};
use weir_query::{Answer, Cell, Options, StaticTable};

use crate::support::memory::MemoryStore;
use crate::support::stream::{MeasureKind, Row, TestMeasure, TestStream};
use crate::support::streams::START;

pub const NOW: Time = START + DAY;

/// Builds a stream with periods of a minute. Each row is `second device cell...`, with `-` for no reading.
pub fn stream(name: &str, measures: Vec<TestMeasure>, rows: &[&str]) -> TestStream {
    let row = |line: &&str| {
        let mut words = line.split(' ');
        let time = START + words.next().unwrap().parse::<i64>().unwrap() * SECOND;
        let device = words.next().unwrap().into();
        let cells = words.map(|word| (word != "-").then(|| word.into())).collect();
        Row { gateway: "north".into(), device, time, arrival: time, cells }
    };
    TestStream { name: name.into(), period: MINUTE, measures, rows: rows.iter().map(row).collect() }
}

pub fn gauge(name: &str, tolerance: &str) -> TestMeasure {
    TestMeasure::new(name, MeasureKind::Gauge, Some(tolerance))
}

/// Returns a store with the streams `pump` and `tank` and the static table `sites`.
pub fn plant() -> MemoryStore {
    let voltage = TestMeasure { threshold: Some("230".into()), ..gauge("voltage", "2") };
    let others = [
        TestMeasure::new("energy", MeasureKind::Counter, Some("5")),
        TestMeasure::new("mode", MeasureKind::State, None),
    ];
    let pump = stream(
        "pump",
        [gauge("flow", "1"), voltage].into_iter().chain(others).collect(),
        &[
            "0 p1 10 229 100 idle",
            "5 p2 50 231 7 running",
            "10 p1 11 229.5 102 idle",
            "20 p1 10.5 230.5 104 running",
            "30 p1 20 231 110 running",
            "40 p1 21 232 120 running",
            "60 p1 30 228 3 fault",
            "70 p1 - 228 5 fault",
            "600 p1 40 229 9 idle",
        ],
    );
    let tank = stream("tank", vec![gauge("level", "1")], &["2 p1 5", "12 p1 5.5", "33 p1 9", "34 p2 1"]);
    let mut store = pump.store("");
    tank.send(&tank.policy("", true), &mut store);
    let cells = |line: &str| line.split(',').map(String::from).collect::<Vec<_>>();
    let rows = ["p1,Leeds,15,7", "p2,York,60,8", "p9,Hull,,9"].map(cells);
    store.statics.push(StaticTable::from_text("sites", &cells("device,town,max_flow,code"), &rows).unwrap());
    store
}

pub fn answer(store: &MemoryStore, sql: &str) -> Answer {
    weir_query::run(sql, store, &Options::new(NOW)).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Returns the message of a query that must fail.
pub fn refusal(store: &MemoryStore, sql: &str) -> String {
    weir_query::run(sql, store, &Options::new(NOW)).expect_err(sql).to_string()
}

/// Prints each row as a line. Intervals are `low<value<high`, times lose their date and hour, and a row that
/// is only possible ends in `?`.
pub fn lines(answer: &Answer) -> Vec<String> {
    let spell = |cell: &Cell| match cell {
        Cell::Null => "NULL".into(),
        Cell::Bool(holds) => holds.to_string(),
        Cell::Text(text) => text.clone(),
        Cell::OneOf(words) => words.join("|"),
        Cell::Number(bounds) if bounds.is_exact() => bounds.value.to_string(),
        Cell::Number(bounds) => {
            let [low, high] = [&bounds.low, &bounds.high]
                .map(|end| end.as_ref().map(ToString::to_string).unwrap_or_default());
            format!("{low}<{}<{high}", bounds.value)
        }
        Cell::Time(bounds) => format!("{}<{}", bounds.low.as_ref().unwrap(), bounds.high.as_ref().unwrap()),
    };
    let line = |(index, row): (usize, &Vec<Cell>)| {
        let cells = row.iter().map(spell).collect::<Vec<_>>().join(" ").replace("2024-05-01T00:", "");
        cells + if answer.is_certain(index) { "" } else { " ?" }
    };
    answer.rows.iter().enumerate().map(line).collect()
}

/// Runs a query, and returns its rows as [`lines`] prints them.
pub fn rows(store: &MemoryStore, sql: &str) -> Vec<String> {
    lines(&answer(store, sql))
}
