//! A row of the second stage.

use crate::answer::WantedBlock;
use crate::error::Result;
use crate::value::Value;

/// A row whose values hold provided that it exists.
#[derive(Clone)]
pub struct Row {
    pub values: Vec<Value>,
    /// Whether the row certainly exists.
    pub certain: bool,
    /// Whether gap filling may have added or completed the row.
    pub filled: bool,
    /// The stored blocks whose raw readings could narrow the values that are wider than the caller wants.
    pub too_wide: Vec<WantedBlock>,
}

/// Takes rows one by one, and returns whether it wants more.
pub type Emit<'a> = &'a mut dyn FnMut(Row) -> Result<bool>;

impl Row {
    pub fn new(values: Vec<Value>, certain: bool, filled: bool) -> Self {
        Self { values, certain, filled, too_wide: Vec::new() }
    }

    /// Widens the row to stand for either itself or `other`, in a place that only one row can have.
    pub fn absorb(&mut self, other: &Self) {
        for (value, other) in self.values.iter_mut().zip(&other.values) {
            *value = value.either(other);
        }
        self.certain |= other.certain;
        self.filled |= other.filled;
    }

    /// Returns about how much memory the row takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.values.iter().map(Value::bytes).sum::<usize>()
            + size_of_val(&self.too_wide[..])
    }
}
