//! What the built-in decoder must remember from earlier messages in order to read later ones. The gateway stores
//! it as bytes and hands it back after a restart, or after the stream's decoding code has been replaced, so the
//! bytes may be another decoder's.

mod births;
mod digest_map;
mod samples;
mod units;

use serde::{Deserialize, Serialize};

pub use self::births::{Births, MetricTable, Session};
pub use self::samples::Samples;
pub use self::units::FirstUnits;
use super::last_times::LastTimes;
use super::learned_units::LearnedUnits;

/// Begins the state, so that another decoder's or version's is not taken for it.
const SIGNATURE: &[u8] = b"weir-built-in-1";

/// The field names are part of the stored format. A module skips the fields that it does not know, so a field may
/// be added if it has a default.
#[derive(Default, Deserialize)]
pub struct DecoderState {
    pub births: Births,
    pub last_times: LastTimes,
    #[serde(default)]
    pub samples: Samples,
    #[serde(default)]
    pub first_units: FirstUnits,
    /// These are here only until [`DecoderState::take_learned_units`] is called.
    #[serde(default)]
    learned_units: LearnedUnits,
}

/// The stored form for writing, which borrows from the decoder. It must match [`DecoderState`].
#[derive(Serialize)]
struct DecoderStateRef<'a> {
    births: &'a Births,
    last_times: &'a LastTimes,
    #[serde(skip_serializing_if = "Samples::is_empty")]
    samples: &'a Samples,
    #[serde(skip_serializing_if = "FirstUnits::is_empty")]
    first_units: &'a FirstUnits,
    #[serde(skip_serializing_if = "LearnedUnits::is_empty")]
    learned_units: &'a LearnedUnits,
}

impl DecoderState {
    /// Reads what [`DecoderState::state`] wrote. Any other bytes give an empty memory.
    pub fn from_state(state: &[u8]) -> Self {
        state.strip_prefix(SIGNATURE).and_then(|cbor| ciborium::from_reader(cbor).ok()).unwrap_or_default()
    }

    /// Hands the learned units over to the sink, which updates them while a format's reader borrows the rest.
    pub fn take_learned_units(&mut self) -> LearnedUnits {
        std::mem::take(&mut self.learned_units)
    }

    /// Returns the bytes to store, which are none if there is nothing to remember.
    pub fn state(&self, learned_units: &LearnedUnits) -> Vec<u8> {
        let Self { births, last_times, samples, first_units, .. } = self;
        if births.is_empty()
            && last_times.is_empty()
            && samples.is_empty()
            && first_units.is_empty()
            && learned_units.is_empty()
        {
            return Vec::new();
        }
        let stored = DecoderStateRef { births, last_times, samples, first_units, learned_units };
        let mut state = SIGNATURE.to_vec();
        ciborium::into_writer(&stored, &mut state).expect("a Vec takes any bytes");
        state
    }
}
