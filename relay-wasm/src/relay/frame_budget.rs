//! Decides when a slice (the messages that go into one frame for the server) is full, by keeping an upper
//! bound on the frame's size. A reading costs extra if it may begin a block, the record that holds readings of
//! one measure, device and period as integers on one decimal scale.
//!
//! Each reading is charged more than it can take in a packed (compressed) frame, however finely it is merged.
//! So a slice that fitted once fits when it is merged again in finer detail. The charge is also about what a
//! reading takes in a plain frame, and a plain frame that is too large all the same is sent packed.

use weir_cdm::frame::{MAX_FRAME_BYTES, MAX_PAYLOAD_TEXT_BYTES, MAX_TEXT_BYTES};
use weir_cdm::policy::Policy;

use crate::decoded::Value;
use crate::merge::{Extent, MeasureSettings};

/// What a slice may be charged in all. The rest of a frame is left for its header.
const CAPACITY_BYTES: u32 = MAX_FRAME_BYTES as u32 - 4096;
/// The charge for a reading. Packed, a value of 27 digits, a time to the nanosecond and a row's number
/// take 21 bytes.
const READING_BYTES: u32 = 28;
/// The part of that charge which a packed frame never uses.
const SPARE_BYTES_PER_READING: u32 = READING_BYTES - 21;
/// The charge for an entry that introduces a device, measure or series to the server, apart from its names.
pub(super) const ENTRY_BYTES: u32 = 48;
/// The charge for each byte of a verbatim payload. It ends a slice at about 5 MB of payloads, which a small
/// machine compresses well within a module's limits on time and memory.
const CHARGE_PER_PAYLOAD_BYTE: u32 = 3;

/// Returns the length of the longest text that a frame of this policy can hold.
pub(super) fn max_text_bytes(policy: &Policy) -> usize {
    if policy.is_verbatim() { MAX_PAYLOAD_TEXT_BYTES } else { MAX_TEXT_BYTES }
}

/// What the current slice has been charged, against the size limit of a frame.
#[derive(Debug, Default)]
pub(super) struct FrameBudget {
    used_bytes: u32,
    readings: u32,
}

/// Follows one series through a slice, to tell when a reading may begin a new block.
#[derive(Debug, Default)]
pub(super) struct SizeEstimate {
    /// The number of the last reading's period, or `None` before the first reading.
    period: Option<i64>,
    /// The decimal places of the readings that can share a block, rounded to the measure's resolution.
    extent: Extent,
    /// The places of all readings with no digit rounded away, as in a block that has a flag (a boolean).
    lossless_extent: Extent,
    has_flag: bool,
}

impl SizeEstimate {
    pub fn is_empty(&self) -> bool {
        self.period.is_none()
    }

    /// Records a reading in the period with this number, and returns the most bytes that it can add to a
    /// frame.
    pub fn add(&mut self, period: i64, value: Value<'_>, settings: &MeasureSettings) -> u32 {
        let mut blocks = 0;
        if self.period != Some(period) {
            self.period = Some(period);
            blocks += 1;
        }
        let mut cost = READING_BYTES;
        match value {
            Value::Text(text) if settings.is_payload => {
                cost += CHARGE_PER_PAYLOAD_BYTE * text.len() as u32 + 8
            }
            Value::Text(text) => cost += text.len() as u32 + 3,
            // A value far from the others in size needs a block of its own, which splits theirs in two.
            _ if !self.joins_others(value, settings) => blocks += 2,
            // A number or flag that shares a block costs only `READING_BYTES`.
            _ => {}
        }
        cost + blocks * settings.max_block_bytes()
    }

    /// Records the value's decimal places, and returns whether it can share a block with the earlier ones.
    fn joins_others(&mut self, value: Value<'_>, settings: &MeasureSettings) -> bool {
        let own = Extent::of(value);
        self.has_flag |= matches!(value, Value::Flag(_));
        self.lossless_extent = self.lossless_extent.join(own);
        let wider = self.extent.join(own.down_to(settings.finest_exponent()));
        if wider.fits() {
            self.extent = wider;
        }
        wider.fits() && (!self.has_flag || self.lossless_extent.fits())
    }
}

impl FrameBudget {
    /// Returns whether a message of this size is all but sure to fit.
    pub fn may_take(&self, payload_bytes: usize) -> bool {
        let reserve = payload_bytes.min(16 << 10) as u32 * 256 + (64 << 10);
        self.used_bytes + reserve <= CAPACITY_BYTES
    }

    /// Returns whether another row can be held back at a cut, and still leave the next slice enough room.
    pub fn may_hold_more(&self) -> bool {
        self.used_bytes < CAPACITY_BYTES / 2
    }

    /// Returns whether the costliest possible reading would still fit.
    pub fn has_space(&self) -> bool {
        self.used_bytes + (32 << 10) <= CAPACITY_BYTES
    }

    /// Returns the bytes that a packed frame of the slice is sure to leave unused.
    pub fn spare_bytes(&self) -> u32 {
        (CAPACITY_BYTES + self.readings * SPARE_BYTES_PER_READING).saturating_sub(self.used_bytes)
    }

    pub fn charge_reading(&mut self, bytes: u32) {
        self.readings += 1;
        self.charge(bytes);
    }

    pub fn charge(&mut self, bytes: u32) {
        // The cap keeps the sums in the methods above from overflowing.
        self.used_bytes = self.used_bytes.saturating_add(bytes).min(2 * CAPACITY_BYTES);
    }
}
