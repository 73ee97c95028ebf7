//! Runs each folder of `tests/cases` through `weir`. A folder has a small input of a kind that devices and their
//! exports really have, and a `case.toml` with the commands to run and the right answer.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::support::Site;

/// The contents of a `case.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    /// For an input that can be read in two ways, a first attempt that has to fail.
    refused: Option<Refused>,
    /// Texts that the first command of `run` has to print on standard error.
    #[serde(default)]
    notes: Vec<String>,
    /// Commands that have to succeed. The last is a query.
    run: Vec<String>,
    /// The query's answer.
    rows: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Refused {
    run: String,
    /// Texts that the error has to contain.
    says: Vec<String>,
    /// The TOML that the error has to offer. It is appended to `base` to make `settled.toml`, for `run` to use.
    offers: String,
    base: String,
}

/// What a command has printed.
struct Printed {
    succeeded: bool,
    output: String,
    errors: String,
}

fn weir(site: &Site, line: &str) -> Printed {
    let words = shlex::split(line).unwrap();
    let mut words: Vec<_> = words.iter().map(String::as_str).collect();
    if words[0] == "query" {
        words.extend(["--format", "json"]);
    }
    let done = site.command("weir", &words).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Printed { succeeded: done.status.success(), output: text(&done.stdout), errors: text(&done.stderr) }
}

fn check_says<'a>(printed: &Printed, texts: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    match texts.into_iter().find(|text| !printed.errors.contains(text)) {
        Some(missing) => Err(format!("{missing:?} is not in: {}", printed.errors)),
        None => Ok(()),
    }
}

/// Returns whether a cell of an answer, which may be an estimate with its interval, has the wanted value.
fn agrees(cell: &Value, wanted: &Value) -> bool {
    let value = cell.get("value").unwrap_or(cell);
    match (value.as_f64(), wanted.as_f64()) {
        (Some(value), Some(wanted)) => (value - wanted).abs() <= 1e-9 * wanted.abs().max(1.0),
        _ => value == wanted,
    }
}

fn check(folder: &Path) -> Result<(), String> {
    let site = Site::new("");
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        site.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    let case: Case = toml::from_str(&site.read("case.toml")).map_err(|error| error.to_string())?;
    if let Some(Refused { run, says, offers, base }) = &case.refused {
        let printed = weir(&site, run);
        if printed.succeeded {
            return Err(format!("`{run}` was not refused"));
        }
        check_says(&printed, says.iter().map(String::as_str).chain(offers.lines()))?;
        site.write("settled.toml", format!("{base}\n{offers}\n"));
    }
    let mut output = String::new();
    for (index, line) in case.run.iter().enumerate() {
        let printed = weir(&site, line);
        if !printed.succeeded {
            return Err(format!("`{line}` failed: {}", printed.errors));
        }
        if index == 0 {
            check_says(&printed, case.notes.iter().map(String::as_str))?;
        }
        output = printed.output;
    }
    let answer: Value = serde_json::from_str(&output).map_err(|error| format!("{error}: {output}"))?;
    let rows: Vec<Vec<Value>> = serde_json::from_value(answer["rows"].clone()).unwrap();
    let is_right = rows.len() == case.rows.len()
        && rows.iter().zip(&case.rows).all(|(row, wanted)| {
            row.len() == wanted.len() && row.iter().zip(wanted).all(|(cell, wanted)| agrees(cell, wanted))
        });
    if is_right { Ok(()) } else { Err(format!("got {}, and not {}", answer["rows"], Value::from(case.rows))) }
}

#[test]
fn every_case_gives_its_answer() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut folders: Vec<_> = fs::read_dir(cases).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    assert!(!folders.is_empty());
    let fault = |folder: &Path| check(folder).err().map(|fault| format!("{}: {fault}", folder.display()));
    let faults: Vec<_> = folders.iter().filter_map(|folder| fault(folder)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
