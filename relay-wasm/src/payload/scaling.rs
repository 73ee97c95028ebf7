//! The policy keys `scale` and `offset`, in decimal arithmetic, so that 235 × 0.1 is exactly 23.5.

use weir_cdm::decimal::{Decimal, Rounding};

/// The most digits that are worked with. A sum of two such numbers, with one more digit, fits in an `i128`.
const MAX_WORKING_DIGITS: i32 = 36;

/// The function `value × scale + offset`.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    pub scale: Decimal,
    pub offset: Decimal,
}

impl Scaling {
    /// Returns the result, kept to as many digits as a number in a payload is. Returns `None` if it is out of range,
    /// or if the product has more than [`MAX_WORKING_DIGITS`] digits.
    pub fn apply(self, value: Decimal) -> Option<Decimal> {
        let digits = value.mantissa().checked_mul(self.scale.mantissa())?;
        let product = Decimal::new(digits, value.exponent() + self.scale.exponent());
        let Some(product_size) = product.magnitude() else { return Some(self.offset) };
        if product_size - product.exponent() > MAX_WORKING_DIGITS {
            return None;
        }
        let Some(offset_size) = self.offset.magnitude() else { return storable(product) };
        let finest = product.exponent().min(self.offset.exponent());
        let exponent = finest.max(product_size.max(offset_size) - MAX_WORKING_DIGITS);
        let sum =
            product.to_units(exponent, Rounding::Down)? + self.offset.to_units(exponent, Rounding::Down)?;
        if exponent == finest {
            return storable(Decimal::new(sum, exponent));
        }
        // The smaller term has lost digits. A final 1 stands for them, so that later rounding goes the right way.
        storable(Decimal::new(sum * 10 + 1, exponent - 1))
    }
}

/// Cuts a number to the digits that a reading may have. Returns `None` if it is out of range.
fn storable(number: Decimal) -> Option<Decimal> {
    if number.is_valid() { Some(number) } else { number.to_string().parse().ok() }
}
