//! Remembers the first unit that came with each SenML name, since that unit's values keep the plain name.

use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::digest_map::{DigestMap, digest};

/// The most names that are remembered. None is ever forgotten, as its measure would then change its meaning.
const MAX_NAMES: usize = 100_000;

/// 32 bits of a digest of each name's first unit, by a digest of the name.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FirstUnits(DigestMap<4>);

impl FirstUnits {
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    /// Returns whether `unit` is the first that `name` has had. This is `false` for every unit of a name that
    /// there is no room to remember.
    pub fn is_first(&mut self, name: &str, unit: &str) -> bool {
        let units = &mut self.0.0;
        let has_room = units.len() < MAX_NAMES;
        let unit = (digest([unit.as_bytes()]) as u32).to_le_bytes();
        match units.entry(digest([name.as_bytes()])) {
            Entry::Occupied(first) => *first.get() == unit,
            Entry::Vacant(entry) => {
                if has_room {
                    entry.insert(unit);
                }
                has_room
            }
        }
    }
}
