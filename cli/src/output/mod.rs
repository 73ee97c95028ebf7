//! What commands write: text for the terminal, progress bars, and numbers and tables for people to read.

pub mod causes;
pub mod chart;
pub mod describe;
pub mod report;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

pub fn refuse_to_overwrite(path: &Path) -> Result<()> {
    ensure!(!path.is_file(), "{} exists; move it away, or name another file", path.display());
    Ok(())
}

/// Prints text with one newline at its end. Unlike `println!`, it does not panic if the pipe is closed.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(std::io::stdout().lock(), "{}", text.as_ref().trim_end_matches('\n'))?)
}

/// Returns a progress bar on standard error, which is drawn only on a terminal.
pub fn progress(label: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:32}] {percent}%, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(length)
        .with_style(style.progress_chars("=> "))
        .with_message(label)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// Escapes control characters, so that text from a device cannot send commands to the terminal.
pub fn escape_controls(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Returns rows as lines of text, with the first column aligned to the left and the rest to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    align(rows, 1)
}

/// As [`table`], with every column aligned to the left.
pub fn text_table(rows: &[Vec<String>]) -> String {
    align(rows, usize::MAX)
}

fn align(rows: &[Vec<String>], text_columns: usize) -> String {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| escape_controls(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.width());
            if column < text_columns { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Returns a number with commas between the thousands.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Returns a ledger, which says what became of each message, in a form such as `1,200 counted, 3 rejected`.
/// Causes that have no messages are left out.
pub fn ledger(count_of: impl Fn(&str) -> u64) -> String {
    let entries =
        weir_cdm::ledger::Ledger::NAMES.into_iter().filter(|&name| name == "counted" || count_of(name) > 0);
    entries
        .map(|name| format!("{} {}", count(count_of(name)), name.replace('_', " ")))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Returns a number rounded to three significant digits or, from a thousand up, to a whole number.
/// A number that is not finite becomes a dash.
pub fn figure(number: f64) -> String {
    if (999.5..1e15).contains(&number) {
        return count(number.round() as u64);
    }
    format!("{number:.2e}")
        .parse::<weir_cdm::decimal::Decimal>()
        .map_or("-".into(), |rounded| rounded.to_string())
}
