//! Writes and edits the TOML text of policies for the browser playground. A policy is a stream's settings: how
//! its messages are read, and the tolerances within which readings may be merged lossily. This suggests policies
//! for a file, applies changes from the page's sliders, and derives two variants: a lossless one to compare
//! with, and one without the sliders' settings, which tells whether the file must be read again.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Table, Value};
use weir_cdm::policy::Tolerance;
use weir_cdm::settings;
use weir_relay::files::capture::Lines;
use weir_relay::files::guess_policy;
use weir_relay::suggest::{SuggestedStream, Survey};

use crate::{Result, error_text, parse_policy};

/// These keys are written first, and the rest follow in alphabetical order.
const FIRST_KEYS: [&str; 4] = ["name", "topic", "period", "detail"];

/// The values of the sliders that have been moved.
#[derive(Deserialize)]
pub struct Changes {
    period: Option<String>,
    detail: Option<String>,
    #[serde(default)]
    tolerance: BTreeMap<String, String>,
}

/// Returns a policy for each stream in a capture, or one named `stream` for a CSV file.
pub fn suggest(file: &[u8], stream: &str) -> Result<Vec<String>> {
    let guess = guess_policy(file, stream).map_err(error_text)?;
    let mut survey = Survey::default();
    // A CSV file is not a capture, so its first line ends this loop and the survey stays empty.
    for captured in Lines::open(file).map_err(error_text)?.map_while(|line| line.ok()) {
        survey.observe_at(&captured.topic, &captured.payload, captured.arrival.filter(|_| !captured.retain));
    }
    let streams = survey.suggest().streams;
    if streams.is_empty() {
        return Ok(vec![guess]);
    }
    Ok(streams.iter().map(SuggestedStream::policy_toml).collect())
}

/// Returns the policy with the changes in it. Its comments are lost, unless there are no changes.
pub fn adjust(text: &str, Changes { period, detail, tolerance }: Changes) -> Result<String> {
    if period.is_none() && detail.is_none() && tolerance.is_empty() {
        return Ok(text.into());
    }
    let mut policy = parse_table(text)?;
    if let Some(period) = period {
        policy.insert("period".into(), period.into());
    }
    // A verbatim stream merges nothing, and refuses the keys that the other sliders set.
    if parse_policy(text)?.is_verbatim() {
        return Ok(to_text(policy));
    }
    if let Some(detail) = detail {
        policy.insert("detail".into(), detail.into());
    }
    let mut tolerances = map_tolerances(text, tolerance_value)?;
    for (measure, amount) in tolerance {
        let amount = amount.parse().map_err(|error| format!("for \"{measure}\": {error}"))?;
        tolerances.insert(measure, tolerance_value(&amount));
    }
    if !tolerances.is_empty() {
        policy.insert("tolerance".into(), tolerances.into());
    }
    Ok(to_text(policy))
}

/// Returns the policy without what the sliders change, none of which affects how a file becomes messages.
/// Tolerances are set to 0 rather than removed, because their names select columns.
pub fn reading_keys(text: &str) -> Result<String> {
    let mut policy = without(text, &["period", "detail"])?;
    policy.insert("tolerance".into(), map_tolerances(text, |_| 0.into())?.into());
    Ok(policy.to_string())
}

/// Returns the variant of a policy that keeps every digit of every reading, and never defers sending.
pub fn lossless(text: &str) -> Result<String> {
    if parse_policy(text)?.is_verbatim() {
        return Ok(text.into());
    }
    let mut policy = without(&reading_keys(text)?, &["resolution", "coarseness", "heartbeat", "encoding"])?;
    policy.insert("period".into(), parse_policy(text)?.period.to_string().into());
    policy.insert("detail".into(), "raw".into());
    Ok(policy.to_string())
}

fn parse_table(text: &str) -> Result<Table> {
    settings::parse(text).map_err(error_text)
}

fn without(text: &str, keys: &[&str]) -> Result<Table> {
    Ok(parse_table(text)?.into_iter().filter(|(key, _)| !keys.contains(&key.as_str())).collect())
}

/// Returns a flat table of each tolerance's full name and its `value`, even if the text nests tables.
fn map_tolerances(text: &str, value: impl Fn(&Tolerance) -> Value) -> Result<Table> {
    Ok(parse_policy(text)?
        .tolerance
        .iter()
        .map(|(name, tolerance)| (name.into(), value(tolerance)))
        .collect())
}

/// Returns a tolerance as a TOML number if that reads back as the same tolerance, and otherwise as a string.
fn tolerance_value(tolerance: &Tolerance) -> Value {
    let text = tolerance.to_string();
    if let Ok(integer) = text.parse() {
        return Value::Integer(integer);
    }
    match text.parse::<f64>() {
        Ok(float) if float.to_string().parse() == Ok(*tolerance) => Value::Float(float),
        _ => text.into(),
    }
}

fn to_text(mut policy: Table) -> String {
    let first: String =
        FIRST_KEYS.iter().filter_map(|&key| Some(format!("{key} = {}\n", policy.remove(key)?))).collect();
    let rest = policy.to_string();
    format!("{first}{}{rest}", if rest.starts_with('[') { "\n" } else { "" })
}
