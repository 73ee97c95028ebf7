//! Tolerances: how far the value that stands for merged readings may lie from any of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::decimal::Decimal;
use crate::serde_util::from_text_or_number;

/// A deviation of at most `max(absolute, relative × abs(mean))`. The default is lossless.
///
/// Written `0.5`, `"2%"`, or `"2% or 0.5"` for a relative tolerance with a floor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tolerance {
    /// A deviation in the measure's own unit.
    pub absolute: Decimal,
    /// A fraction of the mean, below 1.
    pub relative: Decimal,
}

impl Tolerance {
    /// Returns whether no deviation is allowed.
    pub fn is_lossless(&self) -> bool {
        self.absolute.is_zero() && self.relative.is_zero()
    }

    /// Returns the tolerance with each part capped at the ceiling's. `None` caps nothing.
    pub fn under(self, ceiling: Option<&Self>) -> Self {
        let ceiling = ceiling.unwrap_or(&self);
        Self { absolute: self.absolute.min(ceiling.absolute), relative: self.relative.min(ceiling.relative) }
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "\"{text}\" is not a tolerance; write 0.5, \"2%\" or \"2% or 0.5\", with nothing negative and under 100%"
            )
        };
        let mut tolerance = Self::default();
        for part in text.to_lowercase().split(" or ") {
            let part = part.trim().trim_start_matches('±').trim_start_matches("+/-").trim_start_matches("+-");
            let percentage =
                ["%", "％", "percent", "per cent", "pct"].iter().find_map(|sign| part.strip_suffix(sign));
            let number = typed_number(percentage.unwrap_or(part).trim()).ok_or_else(invalid)?;
            let (field, number) = match percentage {
                Some(_) => (&mut tolerance.relative, Decimal::new(number.mantissa(), number.exponent() - 2)),
                None => (&mut tolerance.absolute, number),
            };
            if number < Decimal::ZERO || !field.is_zero() {
                return Err(invalid());
            }
            *field = number;
        }
        if tolerance.relative >= Decimal::ONE { Err(invalid()) } else { Ok(tolerance) }
    }
}

/// Parses a number. A comma is taken as the decimal mark, except where it might mark thousands.
fn typed_number(text: &str) -> Option<Decimal> {
    match text.split_once(',') {
        Some((whole, fraction)) if whole == "0" || fraction.len() != 3 => text.replace(',', ".").parse().ok(),
        _ => text.parse().ok(),
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percentage = Decimal::new(self.relative.mantissa(), self.relative.exponent() + 2);
        match (self.absolute.is_zero(), self.relative.is_zero()) {
            (_, true) => write!(out, "{}", self.absolute),
            (true, false) => write!(out, "{percentage}%"),
            (false, false) => write!(out, "{percentage}% or {}", self.absolute),
        }
    }
}

impl Serialize for Tolerance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Tolerance {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text_or_number(deserializer, "a tolerance such as 0.5 or \"2%\"", str::parse)
    }
}

/// Returns the tolerance multiplied by `coarseness`, the factor by which a budget or the controller
/// widens it. A relative tolerance stays under 100%.
pub fn coarsened(tolerance: Tolerance, coarseness: Option<Decimal>) -> Tolerance {
    let Some(factor) = coarseness else { return tolerance };
    let scale = |part: Decimal| match part.times(factor) {
        product if product.is_in_range() => product,
        _ if factor > Decimal::ONE => part,
        _ => Decimal::ZERO,
    };
    let ceiling = tolerance.relative.max(Decimal::new(9, -1));
    Tolerance { absolute: scale(tolerance.absolute), relative: scale(tolerance.relative).min(ceiling) }
}
