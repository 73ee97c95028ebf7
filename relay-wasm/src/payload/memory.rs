//! What the decoder carries over restarts and swaps.

use serde::{Deserialize, Serialize};

use super::last_times::LastTimes;
use super::sparkplug::Births;

/// Begins the state, so that another decoder's or version's is not taken for it.
const SIGNATURE: &[u8] = b"weir-built-in-1";

#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    pub births: Births,
    pub last_times: LastTimes,
}

impl Memory {
    pub fn from_state(state: &[u8]) -> Self {
        state.strip_prefix(SIGNATURE).and_then(|cbor| ciborium::from_reader(cbor).ok()).unwrap_or_default()
    }

    pub fn state(&self) -> Vec<u8> {
        if self.births.is_empty() && self.last_times.is_empty() {
            return Vec::new();
        }
        let mut state = SIGNATURE.to_vec();
        ciborium::into_writer(self, &mut state).expect("a Vec takes any bytes");
        state
    }
}
