//! What a caller decides about a query, and the meter that holds the query to it.

use std::cell::Cell;
use std::ops::Range;

use weir_cdm::decimal::Decimal;
use weir_cdm::time::Time;

use crate::error::{QueryError, Result};

#[derive(Clone)]
pub struct Options<'a> {
    /// The value of `now()`.
    pub now: Time,
    pub limits: Limits,
    /// Polled often. Once it is true the query ends with [`QueryError::Cancelled`].
    pub cancelled: &'a dyn Fn() -> bool,
    /// Asks for [`crate::Answer::too_wide`]: the blocks that make `high - low` greater than this.
    pub within: Option<Decimal>,
    /// Narrows the query's own time filter. In a join it applies to the later reading of each pair.
    pub window: Option<Range<Time>>,
}

impl Options<'_> {
    pub fn new(now: Time) -> Self {
        Self { now, limits: Limits::default(), cancelled: &|| false, within: None, window: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Rows of the answer, and groups on the way to it.
    pub rows: usize,
    /// Bytes held for groups, rows and join windows, as the engine reckons them.
    pub memory: usize,
    pub sql_bytes: usize,
    /// Levels of brackets. The stack allows no more than the default.
    pub nesting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 1_000_000, memory: 512_000_000, sql_bytes: 65_536, nesting: 24 }
    }
}

pub struct Meter<'a> {
    options: &'a Options<'a>,
    steps: Cell<usize>,
    bytes: Cell<usize>,
}

impl<'a> Meter<'a> {
    const STEPS_BETWEEN_POLLS: usize = 128;

    pub fn new(options: &'a Options<'a>) -> Self {
        Self { options, steps: Cell::new(0), bytes: Cell::new(0) }
    }

    pub fn step(&self) -> Result<()> {
        let steps = self.steps.replace(self.steps.get().wrapping_add(1));
        let cancelled = steps.is_multiple_of(Self::STEPS_BETWEEN_POLLS) && (self.options.cancelled)();
        if cancelled { Err(QueryError::Cancelled) } else { Ok(()) }
    }

    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        self.check_room(0)
    }

    /// For memory that is given back at once.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let limit = self.options.limits.memory;
        if self.bytes.get().saturating_add(bytes) > limit {
            let remedy = "ask for a shorter time, fewer devices or wider buckets";
            return Err(QueryError::Limit { limit, unit: "bytes of memory", remedy });
        }
        Ok(())
    }

    pub fn release(&self, bytes: usize) {
        self.bytes.set(self.bytes.get().saturating_sub(bytes));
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
