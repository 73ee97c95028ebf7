//! Parses the spellings of an instant that SQL literals and the cells of static tables share.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

/// Returns nanoseconds since the epoch, or `None` if the text is not a time. A time with neither an offset
/// nor a zone is in UTC.
pub fn parse_timestamp(text: &str) -> Option<i128> {
    let bare = text.trim().trim_end_matches("UTC").trim_end();
    if let Ok(instant) = bare.parse::<Timestamp>() {
        return Some(instant.as_nanosecond());
    }
    let pieces = Pieces::parse(bare).ok()?;
    let zone = pieces.to_time_zone().ok()?.unwrap_or(TimeZone::UTC);
    let instant = zone.to_timestamp(bare.parse::<DateTime>().ok()?).ok()?;
    Some(instant.as_nanosecond())
}
