//! Checks the engine on real data: compares its answers to random queries with SQLite's on the raw readings.
//!
//! The folder must hold pairs of NAME.csv (time, device and numeric measures) and its policy NAME.toml.

#[path = "../tests/support/mod.rs"]
mod support;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use support::check::{Report, check};
use support::stream::{Row, TestMeasure, TestStream};
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

const USAGE: &str = "usage: differential FOLDER [QUERIES_PER_FILE [SEED]]";

fn main() -> ExitCode {
    match check_folder() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns whether every file passed.
fn check_folder() -> Result<bool, Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or(USAGE)?;
    let mut number =
        |default| arguments.next().map_or(Ok(default), |text| text.parse::<u64>().or(Err(USAGE)));
    let queries = number(300)? as usize;
    let mut random = fastrand::Rng::with_seed(number(1)?);
    let entries = std::fs::read_dir(&folder).map_err(|error| format!("{folder}: {error}"))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "csv"));
    files.sort();
    if files.is_empty() {
        return Err(format!("{folder} has no CSV files").into());
    }
    let mut passed = true;
    for file in files {
        let stream = load(&file).map_err(|error| format!("{}: {error}", file.display()))?;
        let mut report = Report::default();
        check(&stream, queries, &mut random, &mut report);
        report.faults.iter().take(10).for_each(|fault| println!("{fault}"));
        println!("{}: {}", stream.name, report.summary());
        if !report.widths_shrink() {
            println!("{}: intervals do not shrink with the tolerance", stream.name);
        }
        passed &= report.faults.is_empty() && report.widths_shrink();
    }
    Ok(passed)
}

fn load(file: &Path) -> Result<TestStream, Box<dyn Error>> {
    let policy = Policy::from_toml(&std::fs::read_to_string(file.with_extension("toml"))?)?;
    let mut reader = csv::Reader::from_path(file)?;
    let header = reader.headers()?.clone();
    if !header.iter().take(2).eq(["time", "device"]) {
        return Err("the first columns must be time and device".into());
    }
    let measures = header.iter().skip(2).map(|name| TestMeasure {
        name: name.into(),
        tolerance: policy.tolerance.get(name).map(ToString::to_string),
        ..TestMeasure::default()
    });
    let mut rows = Vec::new();
    let mut arrival = Time::MIN;
    for record in reader.records() {
        let record = record?;
        let time = Time::try_from(record[0].parse::<jiff::Timestamp>()?.as_nanosecond())?;
        arrival = arrival.max(time);
        let cells: Vec<_> =
            record.iter().skip(2).map(|text| (!text.is_empty()).then(|| text.into())).collect();
        if cells.iter().any(Option::is_some) {
            let time = weir_cdm::time::floor(time, weir_cdm::time::MILLISECOND);
            rows.push(Row { gateway: "site".into(), device: record[1].into(), time, arrival, cells });
        }
    }
    if rows.is_empty() {
        return Err("it has no readings".into());
    }
    Ok(TestStream { measures: measures.collect(), name: policy.name, period: policy.period.nanos(), rows })
}
