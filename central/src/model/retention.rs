//! The `[retention]` section of central's config file.

use serde::Deserialize;
use weir_cdm::units::Span;

/// The age up to which each level of detail is kept. `None` keeps that level for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// At this age a period loses its items, and keeps only its totals: count, sum, minimum and maximum.
    pub items: Option<Span>,
    /// At this age the totals of periods are merged into totals of hours.
    pub totals: Option<Span>,
    /// At this age the totals of hours are merged into totals of days.
    pub hourly: Option<Span>,
}
