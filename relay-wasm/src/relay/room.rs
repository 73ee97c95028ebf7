//! When a slice is full.
//!
//! Each reading is charged more than it can take in a packed frame, whatever the policy's detail and
//! encoding. So a slice that fitted once fits when it is run again for finer detail. The charge is
//! also about what a reading takes in a plain frame, and one that is too large all the same is sent packed.

use weir_cdm::frame::MAX_FRAME_BYTES;

use crate::decoded::Value;
use crate::merge::{Extent, Treatment};

const CAPACITY: u32 = MAX_FRAME_BYTES as u32 - 4096;
/// A value of 27 digits, a time to the nanosecond and a row's number take 21 bytes.
const READING: u32 = 28;
const SPARE_PER_READING: u32 = READING - 21;
/// A block's keys and total, its group's, and the hints about both.
const BLOCK: u32 = 512;
const THRESHOLD: u32 = 160;
/// A catalogue entry, its names aside.
pub(super) const ENTRY: u32 = 48;

#[derive(Debug, Default)]
pub(super) struct Room {
    used: u32,
    readings: u32,
}

/// Returns the most that a block takes in a frame, beside its readings.
pub(crate) fn block_bytes(treatment: &Treatment) -> u32 {
    BLOCK + THRESHOLD * treatment.thresholds.len() as u32
}

/// What a series has been charged for in this slice.
#[derive(Debug, Default)]
pub(super) struct Tab {
    period: Option<i64>,
    extent: Extent,
    /// With no digit rounded away, as in a block that has a flag.
    lossless_extent: Extent,
    has_flag: bool,
}

impl Tab {
    pub fn is_empty(&self) -> bool {
        self.period.is_none()
    }

    /// The most that one more reading, in the period with this number, can add to a frame.
    pub fn add(&mut self, period: i64, value: Value<'_>, treatment: &Treatment) -> u32 {
        let mut blocks = u32::from(self.period.replace(period) != Some(period));
        let mut cost = READING;
        match value {
            Value::Text(text) => cost += text.len() as u32 + 3,
            // A value far from the others in size takes a block of its own out of the middle of theirs.
            _ if !self.joins_others(value, treatment) => blocks += 2,
            _ => {}
        }
        cost + blocks * block_bytes(treatment)
    }

    fn joins_others(&mut self, value: Value<'_>, treatment: &Treatment) -> bool {
        let own = Extent::of(value);
        self.has_flag |= matches!(value, Value::Flag(_));
        self.lossless_extent = self.lossless_extent.join(own);
        let wider = self.extent.join(own.down_to(treatment.finest_exponent()));
        if wider.fits() {
            self.extent = wider;
        }
        wider.fits() && (!self.has_flag || self.lossless_extent.fits())
    }
}

impl Room {
    /// Whether a message of this size is as good as sure to fit.
    pub fn may_take(&self, payload_bytes: usize) -> bool {
        let reserve = payload_bytes.min(16 << 10) as u32 * 256 + (64 << 10);
        self.used + reserve <= CAPACITY
    }

    /// Holding more back would leave the next slice too little room.
    pub fn may_hold_more(&self) -> bool {
        self.used < CAPACITY / 2
    }

    /// Whether the costliest reading would still fit.
    pub fn has_space(&self) -> bool {
        self.used + (32 << 10) <= CAPACITY
    }

    /// Returns the bytes that a packed frame of the slice is sure to leave unused.
    pub fn spare_bytes(&self) -> u32 {
        (CAPACITY + self.readings * SPARE_PER_READING).saturating_sub(self.used)
    }

    pub fn charge_reading(&mut self, bytes: u32) {
        self.readings += 1;
        self.charge(bytes);
    }

    pub fn charge(&mut self, bytes: u32) {
        self.used = self.used.saturating_add(bytes).min(2 * CAPACITY);
    }
}
