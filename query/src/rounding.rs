//! The four ways in which SQL rounds a number.

use weir_cdm::decimal::Rounding;

use crate::number::Number;

/// Which of the two nearest multiples a number is rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The nearer one, with halves away from zero.
    Nearest,
    Down,
    Up,
    TowardsZero,
}

impl Direction {
    /// Rounds to a multiple of `10^place`.
    pub fn round(self, number: &Number, place: i32) -> Number {
        let by_size = |rounding| {
            let size = number.abs().round(place, rounding);
            if number.sign().is_lt() { -&size } else { size }
        };
        match self {
            Self::Nearest => by_size(Rounding::Nearest),
            Self::TowardsZero => by_size(Rounding::Down),
            Self::Down => number.round(place, Rounding::Down),
            Self::Up => number.round(place, Rounding::Up),
        }
    }

    pub fn function_name(self) -> &'static str {
        match self {
            Self::Nearest => "round",
            Self::Down => "floor",
            Self::Up => "ceil",
            Self::TowardsZero => "trunc",
        }
    }
}
