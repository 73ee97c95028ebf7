//! The readings themselves: storing, compacting and scanning them.
//!
//! Ingest appends each group to the table `recent`. [`compaction`] later moves the groups of a source and a UTC day
//! into a *segment*. A segment has a *chunk* for each series, which holds the series' blocks column by column, a chunk
//! for each device's clocks, and its own totals by hour and by day.
//!
//! Each group is either recent or in exactly one segment, and a segment is made or removed whole, in one
//! transaction. Segments may overlap in time, as when readings come late, so a scan merges them with each other and
//! with the recent groups. Whoever changes a source's readings must hold the lock of its gateway.
//!
//! The tables give periods in milliseconds, and so do the names here that end in `_millis`, and every `day`.

pub(crate) mod by_source;
pub(crate) mod census;
mod chunks;
pub mod compaction;
mod keys;
pub(crate) mod newest;
mod packing;
mod pages;
pub(crate) mod period_totals;
mod portions;
mod pushdown;
mod rebuild;
pub(crate) mod recent;
pub(crate) mod removal;
pub(crate) mod revisions;
pub(crate) mod roll_up;
mod scan;
mod scanner;
pub(crate) mod segments;
mod stretches;
mod subtotals;
mod totals;
pub(crate) mod unsettled;
pub(crate) mod v1;

pub(crate) use keys::{DAY_MILLIS, Selection, day_of, weight};
pub(crate) use newest::last_periods;
pub(crate) use rebuild::rebuild_period_totals;
pub(crate) use scanner::Scanner;
