//! Writes the remedies that more than a fixed line of TOML goes into. A remedy replaces the policy's line for its
//! key, so one that adds to a list repeats what the list has already.

use weir_cdm::policy::{Literal, Policy};
use weir_cdm::settings::{key, quoted};
use weir_cdm::topic::Level;

use super::table::CsvRow;
use crate::files::{Remedy, excerpt};

/// Returns texts as a TOML array.
pub fn list(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let texts: Vec<_> = texts.into_iter().map(|text| quoted(text.as_ref())).collect();
    format!("[{}]", texts.join(", "))
}

/// Returns the name that is offered for a column which has none.
pub fn placeholder(index: usize) -> String {
    format!("column_{}", index + 1)
}

/// Names the columns, in place of the header on `header_line` unless that is 0.
pub fn columns(meaning: impl Into<String>, header_line: u64, names: &[impl AsRef<str>]) -> Remedy {
    let replaced = if header_line > 0 { format!("csv.header_line = {header_line}\n") } else { String::new() };
    Remedy::new(meaning, format!("{replaced}csv.columns = {}", list(names)))
}

/// Gives a name to each cell of `row` for which `header` has none.
pub fn named_columns(header: &CsvRow, row: &CsvRow) -> Remedy {
    let name = |index: usize| match header.cell(index) {
        "" if !row.cell(index).is_empty() => placeholder(index),
        name => name.to_owned(),
    };
    let names: Vec<_> = (0..header.filled_width().max(row.filled_width())).map(name).collect();
    columns("The cell is a value of its own, and the header lacks its name.", header.line, &names)
}

/// Keeps a measure as text.
pub fn state(policy: &Policy, measure: &str) -> Remedy {
    let states = policy.states.0.iter().map(String::as_str).chain([measure]);
    Remedy::new("The column is text.", format!("states = {}", list(states)))
}

/// Takes `cell` for no reading of a measure.
pub fn sentinel(policy: &Policy, measure: &str, cell: &str) -> Remedy {
    let known = policy.sentinels.get(measure).into_iter().flatten().map(|sentinel| match sentinel {
        Literal::Number(number) => number.to_string(),
        Literal::Flag(flag) => flag.to_string(),
        Literal::Text(text) => quoted(text),
    });
    let sentinels: Vec<_> = known.chain([quoted(cell)]).collect();
    Remedy::new(
        format!("{} stands for no value.", excerpt(cell)),
        format!("sentinels.{} = [{}]", key(measure), sentinels.join(", ")),
    )
}

/// Returns the line that leaves these columns out.
pub fn exclude_line(policy: &Policy, columns: &[&str]) -> String {
    let known = policy.exclude.iter().flat_map(|globs| &globs.0).map(String::as_str);
    format!("exclude = {}", list(known.chain(columns.iter().copied())))
}

/// Returns the line that makes these columns dimensions.
pub fn dimensions_line(policy: &Policy, columns: &[&str]) -> String {
    let known = policy.dimensions.0.iter().map(|(name, path)| (name.as_str(), path.as_str()));
    let all: Vec<_> = known.chain(columns.iter().map(|&name| (name, name))).collect();
    if all.iter().all(|(name, path)| name == path) {
        return format!("dimensions = {}", list(all.iter().map(|(name, _)| name)));
    }
    let entries: Vec<_> =
        all.iter().map(|(name, path)| format!("{} = {}", key(name), quoted(path))).collect();
    format!("dimensions = {{ {} }}", entries.join(", "))
}

/// Moves a dimension from the topic to the payload, where it may hold any text.
pub fn dimension_out_of_topic(policy: &Policy, dimension: &str) -> Remedy {
    let levels = policy.topic.levels().iter().map(|level| match level {
        Level::Literal(text) => text.clone(),
        Level::Named(name) if name == dimension => name.clone(),
        Level::Named(name) => format!("{{{name}}}"),
        Level::Any => "+".into(),
        Level::Rest => "#".into(),
    });
    let topic = quoted(&levels.collect::<Vec<_>>().join("/"));
    let dimensions = dimensions_line(policy, &[dimension]);
    Remedy::new("The dimension is not part of the topic.", format!("topic = {topic}\n{dimensions}"))
}
