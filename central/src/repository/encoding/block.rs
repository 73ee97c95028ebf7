//! What all the formats of a block have in common: its header, and what its total predicts.

use weir_cdm::frame::{Item, Kind, Presence, Total};
use weir_cdm::policy::Detail;
use weir_query::source::StoredBlock;

/// A level of detail is stored as its index here.
pub const DETAILS: [Detail; 4] = [Detail::Totals, Detail::Bounded, Detail::Exact, Detail::Raw];

/// Says which parts a block has. The lowest two bits are the kind of the measure, the next two are the level
/// of detail, and the rest are flags.
#[derive(Clone, Copy)]
pub struct Header(pub u8);

impl Header {
    pub const GAUGE: u8 = 0;
    pub const FLAG: u8 = 1;
    pub const COUNTER: u8 = 2;
    pub const STATE: u8 = 3;

    /// The series has readings in only some of the group's rows, which are listed.
    const HAS_ROW_LIST: u8 = 1 << 4;
    /// The block lists thresholds, which are values that none of its items straddles.
    const HAS_THRESHOLDS: u8 = 1 << 5;
    /// It is not known in which of the group's rows the series has readings.
    const IS_UNPLACED: u8 = 1 << 6;

    pub fn of(block: &StoredBlock) -> Self {
        let kind = match block.kind {
            Kind::Gauge => Self::GAUGE,
            Kind::Flag => Self::FLAG,
            Kind::Counter(_) => Self::COUNTER,
            Kind::State(_) => Self::STATE,
        };
        let detail =
            DETAILS.iter().position(|detail| *detail == block.detail).expect("every detail is listed");
        let mut bits = (detail as u8) << 2 | kind;
        if block.rows != Presence::All {
            bits |= Self::HAS_ROW_LIST;
        }
        if !block.thresholds.is_empty() {
            bits |= Self::HAS_THRESHOLDS;
        }
        if !block.placed {
            bits |= Self::IS_UNPLACED;
        }
        Self(bits)
    }

    pub fn kind(self) -> u8 {
        self.0 & 3
    }

    pub fn detail(self) -> Detail {
        DETAILS[usize::from(self.0 >> 2 & 3)]
    }

    pub fn has_row_list(self) -> bool {
        self.0 & Self::HAS_ROW_LIST != 0
    }

    pub fn has_thresholds(self) -> bool {
        self.0 & Self::HAS_THRESHOLDS != 0
    }

    pub fn is_placed(self) -> bool {
        self.0 & Self::IS_UNPLACED == 0
    }
}

/// Returns the item that covers a whole block. Many blocks have no other.
pub fn spanning_item(total: &Total) -> Item {
    Item { count: total.count, low: total.min, high: total.max }
}

/// Returns the sum that an item's readings have if their mean is the middle of its band. It wraps on
/// overflow.
pub fn middle_sum(item: &Item) -> i128 {
    item.low.wrapping_add(item.high).wrapping_mul(item.count.into()) >> 1
}
