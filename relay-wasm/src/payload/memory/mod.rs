//! What the built-in decoder must remember from earlier messages in order to read later ones. The gateway stores
//! it as bytes and hands it back after a restart, or after the stream's decoding code has been replaced, so the
//! bytes may be another decoder's.

mod births;
mod digest_map;
mod samples;
mod units;

use serde::{Deserialize, Serialize};

pub use self::births::{Births, MetricTable, Session};
pub use self::digest_map::digest;
pub use self::samples::Samples;
pub use self::units::FirstUnits;
use super::last_times::LastTimes;

/// Begins the state, so that another decoder's or version's is not taken for it.
const SIGNATURE: &[u8] = b"weir-built-in-1";

/// The field names are part of the stored format. A module skips the fields that it does not know, so a field may
/// be added if it has a default.
#[derive(Default, Serialize, Deserialize)]
pub struct DecoderState {
    pub births: Births,
    pub last_times: LastTimes,
    #[serde(default, skip_serializing_if = "Samples::is_empty")]
    pub samples: Samples,
    #[serde(default, skip_serializing_if = "FirstUnits::is_empty")]
    pub first_units: FirstUnits,
}

impl DecoderState {
    /// Reads what [`DecoderState::state`] wrote. Any other bytes give an empty memory.
    pub fn from_state(state: &[u8]) -> Self {
        state.strip_prefix(SIGNATURE).and_then(|cbor| ciborium::from_reader(cbor).ok()).unwrap_or_default()
    }

    /// Returns the bytes to store, which are none if there is nothing to remember.
    pub fn state(&self) -> Vec<u8> {
        let Self { births, last_times, samples, first_units } = self;
        if births.is_empty() && last_times.is_empty() && samples.is_empty() && first_units.is_empty() {
            return Vec::new();
        }
        let mut state = SIGNATURE.to_vec();
        ciborium::into_writer(self, &mut state).expect("a Vec takes any bytes");
        state
    }
}
