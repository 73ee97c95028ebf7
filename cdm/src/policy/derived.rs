//! Derives the TOML of a policy from other TOML: a config file, or another policy.
//!
//! These functions work on TOML tables, so they keep keys that this version does not know.

use toml::{Table, Value};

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
