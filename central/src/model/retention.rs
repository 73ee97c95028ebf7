//! The `[retention]` section of central's config file, which says when old readings are made coarser to save
//! space.
//!
//! Readings are stored by *period*, a fixed length of time. For each measure of each device, a period has exact
//! *totals*, and *items*, each of which stands for successive readings by their count and their range of values.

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
