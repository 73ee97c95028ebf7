//! Decides how a listing can be read in parts, so that sorting it, or applying its window functions, never needs all
//! its rows in memory at once.

use super::{Field, Plan, SortKey};
use crate::expr::Expr;

/// The parts in which a listing is read.
#[derive(Default)]
pub struct Batches {
    /// Devices are read in the order of these keys, and those with equal keys make one batch.
    pub devices: Vec<SortKey>,
    /// If set, a batch is read in successive ranges of time, for the ORDER BY term at this index.
    pub time_term: Option<usize>,
}

impl Plan {
    /// Returns whether the expression has one exact value for all the rows of a device.
    pub fn is_of_device(&self, expr: &Expr) -> bool {
        !expr.divides() && !expr.reads(&mut |slot| !self.slots[slot].is_of_device())
    }

    /// Returns `None` if the whole listing has to be one batch.
    pub fn batches(&self) -> Option<Batches> {
        let mut batches = Batches::default();
        if let Some(first) = self.windows.first() {
            let is_shared = |key: &&Expr| self.windows.iter().all(|call| call.window.partition.contains(key));
            let keys = first.window.partition.iter().filter(is_shared).filter(|key| self.is_of_device(key));
            batches.devices = keys.cloned().map(SortKey::ascending).collect();
        } else if self.is_projection() {
            batches.devices =
                self.order.iter().take_while(|sort| self.is_of_device(&sort.expr)).cloned().collect();
            let next = batches.devices.len();
            let is_time = |sort: &SortKey| matches!(sort.expr, Expr::Slot(slot) if self.slots[slot].field == Field::Time);
            batches.time_term =
                (!self.lists_items && self.order.get(next).is_some_and(is_time)).then_some(next);
        }
        (!self.grouped && (!batches.devices.is_empty() || batches.time_term.is_some())).then_some(batches)
    }
}
