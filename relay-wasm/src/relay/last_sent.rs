//! Remembers which values of a series (one measure of one device) count as unchanged since it was last sent.
//! Under a policy with a `heartbeat`, the next frame to the server can be deferred for up to that long, while
//! every reading is among them.
//!
//! Readings are sent lossily, as a block of items, each a range that contains successive readings. So a number
//! is unchanged if it is within the tolerance of the last item's middle, and has crossed none of the policy's
//! thresholds.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Block, Kind, zone};

use crate::decoded::Value;
use crate::merge::{MeasureSettings, number_of};

/// The values that count as unchanged. They are fixed when the item is sent, so the same frames are deferred
/// if the messages are merged again with another `detail`.
#[derive(Serialize, Deserialize)]
pub(super) enum LastSent {
    /// The least and the greatest such number, and the [`zone`] among the thresholds in which it must lie.
    #[serde(rename = "n")]
    Number(Decimal, Decimal, u8),
    /// The text that was last sent.
    #[serde(rename = "t")]
    Text(String),
}

impl LastSent {
    /// Returns the values within the tolerance of the middle of the block's last item, or only `last`, the
    /// block's last reading, if there is no tolerance.
    pub fn new(block: &Block, last: Value<'_>, settings: &MeasureSettings) -> Self {
        if let Value::Text(text) = last {
            return Self::Text(text.into());
        }
        let last = number_of(last);
        let item = block.items[block.items.len() - 1];
        let side = zone(&settings.thresholds, last);
        if block.tolerance.is_lossless() || block.kind == Kind::Flag {
            return Self::Number(last, last, side);
        }
        // Half the sum is five times the sum, in units ten times smaller.
        let middle = Decimal::new(5 * (item.low + item.high), block.exponent - 1);
        let reach = block.tolerance.absolute.max(block.tolerance.relative.times(middle.abs()));
        // Six digits of the tolerance are kept, and the edges are rounded inward.
        let exponent = reach.magnitude().map_or(middle.exponent(), |size| size - 6);
        let edge = |sign: i128, way| {
            let units = middle
                .to_units(exponent, way)?
                .checked_add(sign * reach.to_units(exponent, Rounding::Down)?)?;
            Some(Decimal::new(units, exponent)).filter(|edge| edge.is_valid())
        };
        let (low, high) = edge(-1, Rounding::Up).zip(edge(1, Rounding::Down)).unwrap_or((last, last));
        Self::Number(low, high, side)
    }

    /// Returns whether `value` counts as unchanged.
    pub fn covers(&self, value: Value<'_>, settings: &MeasureSettings) -> bool {
        match (self, value) {
            (Self::Text(sent), Value::Text(text)) => sent == text,
            (Self::Text(_), _) | (_, Value::Text(_)) => false,
            (Self::Number(low, high, _), Value::Flag(_)) => low == high && *low == number_of(value),
            (Self::Number(low, high, side), Value::Number(number)) => {
                (low..=high).contains(&&number) && zone(&settings.thresholds, number) == *side
            }
        }
    }
}
