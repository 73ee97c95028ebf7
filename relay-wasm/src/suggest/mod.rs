//! Suggests streams for the messages that a broker carries.

use weir_cdm::time::{HOUR, MINUTE};
use weir_cdm::units::Span;

/// A period that holds some sixty readings, since a frame's overhead is paid once for each.
pub(crate) fn period_for(interval: Option<u64>) -> Span {
    let wanted = interval.unwrap_or(0).saturating_mul(50);
    let period = [MINUTE, 5 * MINUTE, 15 * MINUTE].into_iter().find(|period| period.unsigned_abs() >= wanted);
    Span::from_nanos(period.unwrap_or(HOUR))
}

/// Whether a field's name suggests that it says which device a reading is from.
pub(crate) fn is_identity_name(name: &str) -> bool {
    const NAMES: [&str; 18] = [
        "device", "sensor", "node", "station", "site", "location", "machine", "asset", "meter", "host",
        "mote", "serial", "mac", "deveui", "model", "channel", "name", "tag",
    ];
    let lower = name.to_lowercase();
    let last_word = lower.rsplit(['_', '-', '.', ' ']).next().unwrap_or_default();
    let is_known = |name: &str| NAMES.contains(&name);
    is_known(&lower)
        || ["id", "name"].contains(&last_word)
        || ["id", "name"].iter().any(|end| lower.strip_suffix(end).is_some_and(is_known))
}
