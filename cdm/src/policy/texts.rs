//! Policies made from other TOML, keeping whatever keys it has.

use toml::{Table, Value};

use crate::settings::{self, SettingsError};

/// Each `[[stream]]` of a config file as a policy of its own.
pub fn stream_texts(config: &str) -> Result<Vec<String>, SettingsError> {
    let config: Table = settings::parse(config)?;
    let streams = config.get("stream").and_then(Value::as_array).into_iter().flatten();
    Ok(streams.filter_map(Value::as_table).map(Table::to_string).collect())
}

/// The policy with nothing merged, for every series or only for those with these catalogue ids.
pub fn raw_policy(policy: &str, only_series: Option<&[u32]>) -> Result<String, SettingsError> {
    let mut policy: Table = settings::parse(policy)?;
    policy.insert("detail".into(), "raw".into());
    policy.extend(only_series.map(|series| ("only_series".into(), series.to_vec().into())));
    Ok(policy.to_string())
}
