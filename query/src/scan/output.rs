//! Where the first stage sends its rows, and what it has to say about them afterwards.

use weir_cdm::time::Time;

use crate::answer::WantedBlock;
use crate::error::Result;
use crate::source::Missing;
use crate::value::Value;

/// Takes the rows of a listing, or the groups of a query that aggregates.
pub trait RowSink {
    fn push(&mut self, row: ScannedRow<'_>) -> Result<()>;

    /// Returns whether further rows could not change the result.
    fn is_full(&self) -> bool {
        false
    }

    /// For a listing that is ordered by time and limited, returns a time such that no row which certainly sorts after
    /// it can change the result. `slots` has the columns of the device that is being read.
    fn horizon(&mut self, _slots: &[Value]) -> Option<Time> {
        None
    }

    /// Says that a batch of [`crate::plan::Batches`] has been read: all of it, or else all the rows whose estimated
    /// times sort before `until`.
    fn end_batch(&mut self, _until: Option<Time>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct ScannedRow<'a> {
    /// The value of each of the plan's slots.
    pub slots: &'a [Value],
    /// Whether the row certainly exists.
    pub certain: bool,
    pub origin: Origin,
    /// Returns the stored blocks whose raw detail could narrow a slot.
    pub blocks_behind: &'a dyn Fn(usize) -> Vec<WantedBlock>,
}

/// The stored group of a listed row. Rows that ORDER BY does not tell apart are sorted by this, so the answer is
/// the same in whichever order the groups are read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// The device's place in the order of gateways and dimensions.
    pub member: usize,
    /// The start of the group's period.
    pub start: Time,
    pub slice: i64,
}

/// What a scan has found out besides its rows.
#[derive(Default)]
pub struct Findings {
    pub missing: Vec<Missing>,
    /// Whether some listed item stands for several readings.
    pub has_merged_items: bool,
    /// Whether some listed reading is known only by the total of its period.
    pub has_readings_from_totals: bool,
}

/// A sink, with where the rows that are pushed next come from.
pub(super) struct Output<'a> {
    pub sink: &'a mut dyn RowSink,
    pub origin: Origin,
}

impl Output<'_> {
    pub fn push(
        &mut self,
        slots: &[Value],
        certain: bool,
        blocks_behind: impl Fn(usize) -> Vec<WantedBlock>,
    ) -> Result<()> {
        self.sink.push(ScannedRow { slots, certain, origin: self.origin, blocks_behind: &blocks_behind })
    }

    pub fn is_full(&self) -> bool {
        self.sink.is_full()
    }
}
