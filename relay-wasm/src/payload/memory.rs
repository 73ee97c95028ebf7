//! What the built-in decoder must remember from earlier messages in order to read later ones. The gateway stores
//! it as bytes and hands it back after a restart, or after the stream's decoding code has been replaced, so the
//! bytes may be another decoder's.

use serde::{Deserialize, Serialize};

use super::last_times::LastTimes;
use super::sparkplug::Births;

/// Begins the state, so that another decoder's or version's is not taken for it.
const SIGNATURE: &[u8] = b"weir-built-in-1";

/// The field names are part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct DecoderState {
    pub births: Births,
    pub last_times: LastTimes,
}

impl DecoderState {
    /// Reads what [`DecoderState::state`] wrote. Any other bytes give an empty memory.
    pub fn from_state(state: &[u8]) -> Self {
        state.strip_prefix(SIGNATURE).and_then(|cbor| ciborium::from_reader(cbor).ok()).unwrap_or_default()
    }

    /// Returns the bytes to store, which are none if there is nothing to remember.
    pub fn state(&self) -> Vec<u8> {
        if self.births.is_empty() && self.last_times.is_empty() {
            return Vec::new();
        }
        let mut state = SIGNATURE.to_vec();
        ciborium::into_writer(self, &mut state).expect("a Vec takes any bytes");
        state
    }
}
