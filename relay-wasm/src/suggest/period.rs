//! Suggests a stream's period from how often its devices publish.

use std::time::Duration;

use weir_cdm::time::{HOUR, MINUTE, from_nanos};
use weir_cdm::units::Span;

/// Returns a period that holds fifty readings `interval` apart, or an hour if that is shorter. A frame's
/// overhead is paid once in each period.
pub fn period_for(interval: Option<Duration>) -> Span {
    let wanted = interval.unwrap_or_default().saturating_mul(50);
    let period = [MINUTE, 5 * MINUTE, 15 * MINUTE].into_iter().find(|&period| from_nanos(period) >= wanted);
    Span::from_nanos(period.unwrap_or(HOUR))
}
