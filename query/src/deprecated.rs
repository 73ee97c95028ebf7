//! The earlier names of public items, kept so that programs written against them still compile.
//!
//! Each alias is re-exported from the module in which the name stood.

// A trait can only be re-exported, and the compiler gives no warning for a deprecated re-export.
#[deprecated(note = "use `source::DataSource`")]
pub use crate::source::DataSource as Source;
use crate::{sizing, source};

/// The earlier name of [`crate::WantedBlock`].
#[deprecated(note = "use `WantedBlock`")]
pub type Wanted = crate::WantedBlock;

/// The earlier name of [`source::BlockSummary`].
#[deprecated(note = "use `source::BlockSummary`")]
pub type Summary = source::BlockSummary;

/// The earlier name of [`source::StoredGroup`].
#[deprecated(note = "use `source::StoredGroup`")]
pub type Group = source::StoredGroup;

/// The earlier name of [`source::StoredBlock`].
#[deprecated(note = "use `source::StoredBlock`")]
pub type Block = source::StoredBlock;

/// The earlier name of [`sizing::RawReadings`].
#[deprecated(note = "use `sizing::RawReadings`")]
pub type Readings = sizing::RawReadings;

/// The earlier name of [`sizing::SieveResults`].
#[deprecated(note = "use `sizing::SieveResults`")]
pub type Sieved = sizing::SieveResults;

/// The earlier name of [`sizing::max_distances`].
#[deprecated(note = "use `sizing::max_distances`")]
pub fn worst(curves: &[sizing::Curve]) -> Vec<f64> {
    sizing::max_distances(curves)
}

impl sizing::History {
    /// The earlier name of [`Self::MAX_STEPS`].
    #[deprecated(note = "use `History::MAX_STEPS`")]
    pub const MOST_STEPS: usize = Self::MAX_STEPS;
}

impl sizing::Windows {
    /// The earlier name of [`Self::MAX_OVERLAP`].
    #[deprecated(note = "use `Windows::MAX_OVERLAP`")]
    pub const MOST_OVERLAP: i64 = Self::MAX_OVERLAP;
}
