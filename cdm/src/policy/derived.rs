//! Derives the TOML of a policy from other TOML: a config file, or another policy.
//!
//! These functions work on TOML tables, so they keep keys that this version does not know.

use toml::{Table, Value};

use crate::alarm::Definition;
use crate::settings::{self, SettingsError};

/// Returns each `[[stream]]` of a config file as a policy of its own.
pub fn stream_texts(config: &str) -> Result<Vec<String>, SettingsError> {
    let config: Table = settings::parse(config)?;
    let streams = config.get("stream").and_then(Value::as_array).into_iter().flatten();
    Ok(streams.filter_map(Value::as_table).map(Table::to_string).collect())
}

/// Returns the policy with nothing merged. `only_series` lists the catalogue ids of the series to send,
/// and `None` sends all.
pub fn raw_policy(policy: &str, only_series: Option<&[u32]>) -> Result<String, SettingsError> {
    let mut policy: Table = settings::parse(policy)?;
    policy.insert("detail".into(), "raw".into());
    policy.extend(only_series.map(|series| ("only_series".into(), series.to_vec().into())));
    Ok(policy.to_string())
}

/// Returns policies as the `[[stream]]` tables of a config file.
pub fn stream_tables(policies: &[String]) -> Result<String, SettingsError> {
    let streams: Vec<Table> =
        policies.iter().map(|policy| settings::parse(policy)).collect::<Result<_, _>>()?;
    Ok(Table::from_iter([("stream".to_owned(), streams.into())]).to_string())
}

/// Returns the policy with one more `[[alarm]]`.
pub fn with_alarm(policy: &str, alarm: &Definition) -> Result<String, SettingsError> {
    let mut policy: Table = settings::parse(policy)?;
    let mut alarms = policy.get("alarm").and_then(Value::as_array).cloned().unwrap_or_default();
    alarms.push(Value::try_from(alarm).map_err(|error| SettingsError(error.to_string()))?);
    policy.insert("alarm".into(), alarms.into());
    Ok(policy.to_string())
}
