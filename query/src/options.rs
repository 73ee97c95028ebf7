//! The options and limits of a query, and the [`ResourceMeter`] that enforces them.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::ops::Range;

use weir_cdm::decimal::Decimal;
use weir_cdm::time::Time;

use crate::error::{QueryError, Result};

/// What the caller decides about one query.
#[derive(Clone)]
pub struct Options<'a> {
    /// The value of `now()`.
    pub now: Time,
    /// The most that the query may use.
    pub limits: Limits,
    /// Polled often. Once it returns true, the query ends with [`QueryError::Cancelled`].
    pub cancelled: &'a dyn Fn() -> bool,
    /// The greatest `high - low` that the caller wants in a cell. If it is set, [`crate::Answer::too_wide`]
    /// lists the blocks that make cells wider.
    pub within: Option<Decimal>,
    /// Narrows the query's own time filter. In an inner join it applies to the later reading of each pair. A subquery in an
    /// expression with its own condition on time, and a stream that another join ties to an earlier one by time, may also
    /// reach back before it.
    pub window: Option<Range<Time>>,
}

impl Options<'_> {
    /// Returns options with the default limits, and with no cancellation, target width or window.
    pub fn new(now: Time) -> Self {
        Self { now, limits: Limits::default(), cancelled: &|| false, within: None, window: None }
    }
}

/// The most that one query may use. Beyond a limit it ends with [`QueryError::Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most rows in the answer, and the most groups on the way to it.
    pub rows: usize,
    /// The most bytes held for groups, rows and join windows, as the engine estimates them.
    pub memory: usize,
    /// The greatest length of the statement.
    pub sql_bytes: usize,
    /// The most levels of brackets. A value above the default has no effect, as the stack allows no more.
    pub nesting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 1_000_000, memory: 512_000_000, sql_bytes: 65_536, nesting: 24 }
    }
}

/// Counts the work and the memory of a running query, and ends the query at a limit or on cancellation.
pub struct ResourceMeter<'a> {
    options: &'a Options<'a>,
    steps: Cell<usize>,
    bytes: Cell<usize>,
    last_number: Cell<u32>,
}

impl<'a> ResourceMeter<'a> {
    const STEPS_BETWEEN_POLLS: usize = 128;

    pub fn new(options: &'a Options<'a>) -> Self {
        Self { options, steps: Cell::new(0), bytes: Cell::new(0), last_number: Cell::new(0) }
    }

    /// Counts a unit of work, and polls for cancellation every so often.
    pub fn step(&self) -> Result<()> {
        let steps = self.steps.replace(self.steps.get().wrapping_add(1));
        let cancelled = steps.is_multiple_of(Self::STEPS_BETWEEN_POLLS) && (self.options.cancelled)();
        if cancelled { Err(QueryError::Cancelled) } else { Ok(()) }
    }

    /// Counts memory as held until [`Self::release`]. Fails if that passes the limit.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        self.check_room(0)
    }

    /// Fails unless `bytes` more would fit, but does not count them. It is for short-lived buffers.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let limit = self.options.limits.memory;
        if self.bytes.get().saturating_add(bytes) > limit {
            let remedy = "ask for a shorter time, fewer devices or wider buckets";
            return Err(QueryError::Limit { limit, unit: "bytes of memory", remedy });
        }
        Ok(())
    }

    /// Returns how many more bytes may be held.
    pub fn room(&self) -> usize {
        self.options.limits.memory.saturating_sub(self.bytes.get())
    }

    pub fn release(&self, bytes: usize) {
        self.bytes.set(self.bytes.get().saturating_sub(bytes));
    }

    /// Runs `work`, and then releases whatever it has held.
    pub fn with_scratch_memory<T>(&self, work: impl FnOnce() -> T) -> T {
        let held = self.bytes.get();
        let result = work();
        self.bytes.set(held);
        result
    }

    /// Returns a number that the query has not had yet, or `None` once they have run out.
    pub fn new_number(&self) -> Option<NonZeroU32> {
        let number = self.last_number.get().checked_add(1)?;
        self.last_number.set(number);
        NonZeroU32::new(number)
    }

    pub fn check_rows(&self, rows: usize) -> Result<()> {
        let limit = self.options.limits.rows;
        if rows > limit {
            return Err(QueryError::Limit {
                limit,
                unit: "rows",
                remedy: "ask for a shorter time or wider buckets",
            });
        }
        Ok(())
    }
}
