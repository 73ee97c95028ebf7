//! Remembers the first unit that came with each SenML name and each Sparkplug device's metric, since that unit's
//! values keep the plain name.

use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::digest_map::DigestMap;
use crate::digest::Digest;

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

    /// Returns whether `unit` is the first that `name` has had, or `None` if the name is new and there is no room to
    /// remember it.
    pub fn is_first(&mut self, name: Digest, unit: &str) -> Option<bool> {
        let units = &mut self.0.0;
        let has_room = units.len() < MAX_NAMES;
        let unit = (Digest::of(unit.as_bytes()).0 as u32).to_le_bytes();
        match units.entry(name.0) {
            Entry::Occupied(first) => Some(*first.get() == unit),
            Entry::Vacant(entry) if has_room => {
                entry.insert(unit);
                Some(true)
            }
            Entry::Vacant(_) => None,
        }
    }
}
