//! Remembers the unit of each measure that has none in the policy, which is the first that its payloads gave. Later
//! values are converted to that unit, so it has to survive a restart.

use std::collections::BTreeMap;

/// The most measures whose units are learned.
const MAX_MEASURES: usize = 4_096;
/// Ends a decoder's state that has units. Before it come their CBOR and its length. They follow the rest of the
/// state, so that a module that does not know them still reads the rest.
const SIGNATURE: &[u8] = b"weir-units-1";

#[derive(Default)]
pub struct LearnedUnits(BTreeMap<String, String>);

impl LearnedUnits {
    /// Reads what [`LearnedUnits::append_to`] wrote. Any other bytes give no units.
    pub fn from_state(state: &[u8]) -> Self {
        let read = || {
            let (rest, length) = state.strip_suffix(SIGNATURE)?.split_last_chunk()?;
            let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
            ciborium::from_reader(&rest[start..]).ok()
        };
        Self(read().unwrap_or_default())
    }

    /// Adds the units, if there are any, to the end of a decoder's state.
    pub fn append_to(&self, state: &mut Vec<u8>) {
        if self.0.is_empty() {
            return;
        }
        let start = state.len();
        ciborium::into_writer(&self.0, &mut *state).expect("a Vec takes any bytes");
        let length = (state.len() - start) as u32;
        state.extend(length.to_le_bytes());
        state.extend(SIGNATURE);
    }

    /// Returns the measure's unit, which is empty if none has been learned.
    pub fn get(&self, measure: &str) -> &str {
        self.0.get(measure).map_or("", String::as_str)
    }

    /// Sets the measure's unit, and returns whether there was room to.
    pub fn learn(&mut self, measure: &str, unit: &str) -> bool {
        let has_room = self.0.len() < MAX_MEASURES;
        if has_room {
            self.0.insert(measure.into(), unit.into());
        }
        has_room
    }
}
