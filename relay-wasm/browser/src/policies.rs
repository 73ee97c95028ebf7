//! Policies as text: suggested, adjusted, and stripped for the playground's own needs.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Table, Value};
use weir_cdm::policy::{Tolerance, stream_texts};
use weir_cdm::settings;
use weir_relay::Message;
use weir_relay::files::capture::Lines;
use weir_relay::files::guess_policy;
use weir_relay::suggest::Survey;

use crate::{Result, cause, parse};

/// These lead a policy, and the rest follow by name.
const FIRST_KEYS: [&str; 4] = ["name", "topic", "period", "detail"];

#[derive(Deserialize)]
pub struct Changes {
    period: Option<String>,
    detail: Option<String>,
    #[serde(default)]
    tolerance: BTreeMap<String, String>,
}

pub fn suggest(file: &[u8], stream: &str) -> Result<Vec<String>> {
    let guess = guess_policy(file, stream).map_err(cause)?;
    let mut survey = Survey::default();
    // The first line of a CSV file ends this.
    for captured in Lines::open(file).map_err(cause)?.map_while(|line| line.ok()) {
        let (topic, payload) = (captured.topic.as_str(), captured.payload.as_slice());
        let arrival = captured.arrival.unwrap_or_default();
        survey.observe(&Message { topic, payload, arrival, retain: captured.retain });
    }
    let streams = stream_texts(&survey.streams_toml()).map_err(cause)?;
    if streams.is_empty() {
        Ok(vec![guess])
    } else {
        streams.iter().map(|text| table(text).map(write)).collect()
    }
}

/// With no changes the text stays as it is. Otherwise its comments are lost.
pub fn adjust(text: &str, Changes { period, detail, tolerance }: Changes) -> Result<String> {
    if period.is_none() && detail.is_none() && tolerance.is_empty() {
        return Ok(text.into());
    }
    let mut policy = table(text)?;
    policy.extend(period.map(|period| ("period".into(), period.into())));
    policy.extend(detail.map(|detail| ("detail".into(), detail.into())));
    let mut tolerances = tolerances(text, typed)?;
    for (measure, amount) in tolerance {
        let amount = amount.parse().map_err(|error| format!("for \"{measure}\": {error}"))?;
        tolerances.insert(measure, typed(&amount));
    }
    policy.extend((!tolerances.is_empty()).then(|| ("tolerance".into(), tolerances.into())));
    Ok(write(policy))
}

/// What bears on how a file becomes messages. A tolerance's name does, since it finds a column.
pub fn for_reading(text: &str) -> Result<String> {
    let mut policy = without(text, &["period", "detail"])?;
    policy.insert("tolerance".into(), tolerances(text, |_| 0.into())?.into());
    Ok(policy.to_string())
}

/// The policy that keeps every digit of every reading, and cuts whenever it is asked to.
pub fn lossless(text: &str) -> Result<String> {
    let mut policy = without(&for_reading(text)?, &["resolution", "coarseness", "heartbeat", "encoding"])?;
    policy.insert("period".into(), parse(text)?.period.to_string().into());
    policy.insert("detail".into(), "raw".into());
    Ok(policy.to_string())
}

fn table(text: &str) -> Result<Table> {
    settings::parse(text).map_err(cause)
}

fn without(text: &str, keys: &[&str]) -> Result<Table> {
    Ok(table(text)?.into_iter().filter(|(key, _)| !keys.contains(&key.as_str())).collect())
}

/// Under whole names, where the text may have nested tables.
fn tolerances(text: &str, value: impl Fn(&Tolerance) -> Value) -> Result<Table> {
    Ok(parse(text)?.tolerance.iter().map(|(name, tolerance)| (name.into(), value(tolerance))).collect())
}

/// A bare number where that is read back the same.
fn typed(tolerance: &Tolerance) -> Value {
    let text = tolerance.to_string();
    let float = text.parse::<f64>().ok().filter(|number| number.to_string().parse() == Ok(*tolerance));
    text.parse().ok().map(Value::Integer).or(float.map(Value::Float)).unwrap_or(text.into())
}

fn write(mut policy: Table) -> String {
    let first: String =
        FIRST_KEYS.iter().filter_map(|&key| Some(format!("{key} = {}\n", policy.remove(key)?))).collect();
    let rest = policy.to_string();
    format!("{first}{}{rest}", if rest.starts_with('[') { "\n" } else { "" })
}
