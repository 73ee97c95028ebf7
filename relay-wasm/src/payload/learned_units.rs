//! Remembers the unit of each measure that has none in the policy, which is the first that its payloads gave. Later
//! values are converted to that unit, so it has to survive a restart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most measures whose units are learned.
const MAX_MEASURES: usize = 4_096;

/// Each measure's unit, by the measure's name.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LearnedUnits(BTreeMap<String, String>);

impl LearnedUnits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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
