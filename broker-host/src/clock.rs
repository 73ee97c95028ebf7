//! Lets a caller give the wall-clock time either as a value or as a function that reads it.
//!
//! The intake reads the time only once it holds its lock, so that its writers' times are in the order
//! of their records. The service therefore passes its clock. A driver in virtual time passes a [`Time`].

use weir_cdm::time::Time;

/// A source of the wall-clock time.
pub trait Clock: Copy {
    fn now(self) -> Time;
}

impl Clock for Time {
    fn now(self) -> Time {
        self
    }
}

impl<F: Fn() -> Time + Copy> Clock for F {
    fn now(self) -> Time {
        self()
    }
}
