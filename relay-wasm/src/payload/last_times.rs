//! Gives a message that repeats its device's latest time the id of the message that it repeats.
//!
//! The time itself would do as an id, but the relay would have to remember every one. Numbers that
//! run on without gaps cost it one range for each device.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

const MOST_DEVICES: usize = 10_000;
const MOST_TEXT_BYTES: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct LastTimes(BTreeMap<String, Latest>);

#[derive(Serialize, Deserialize)]
struct Latest {
    time: Time,
    id: String,
    /// When the device was first heard. If it is forgotten, its new numbers cannot be taken for the old.
    since: Time,
    count: u64,
}

impl LastTimes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The id for a message, which may have one of its own.
    pub fn id(&mut self, device: &str, time: Time, arrival: Time, own: Option<&str>) -> Option<&str> {
        if device.len() + own.map_or(0, str::len) > MOST_TEXT_BYTES {
            return None;
        }
        if !self.0.contains_key(device) {
            if self.0.len() >= MOST_DEVICES {
                self.0.clear();
            }
            self.0.insert(device.into(), Latest { time, id: String::new(), since: arrival, count: 0 });
        }
        let latest = self.0.get_mut(device)?;
        if latest.time != time || latest.id.is_empty() {
            latest.time = time;
            latest.count = latest.count.wrapping_add(1);
            latest.id.clear();
            match own {
                Some(own) => latest.id.write_str(own),
                None => write!(latest.id, "{device}@{}:{}", latest.since, latest.count),
            }
            .expect("a String takes any text");
        }
        Some(&latest.id)
    }
}
