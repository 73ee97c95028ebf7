//! Implements the setting `dedupe_by_time`. The relay, which takes in decoded messages, drops one whose id it
//! has counted before. So a message with the same time as its device's previous one is given that message's
//! id, and is dropped as a resend.
//!
//! The time itself would do as an id, but the relay would have to remember every one. The ids made here
//! are `sender:number` with consecutive numbers, which the relay remembers as one range for each device.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

/// When one more device comes, all are forgotten.
const MAX_DEVICES: usize = 10_000;
/// The most that is remembered of a device's key and its message's own id together.
const MAX_KEY_BYTES: usize = 512;

/// The latest message of each device. It is saved with the decoder's state, and so survives restarts.
#[derive(Default, Serialize, Deserialize)]
pub struct LastTimes(BTreeMap<String, LatestMessage>);

#[derive(Serialize, Deserialize)]
struct LatestMessage {
    time: Time,
    id: String,
    /// When the device was first heard. This is part of its ids, so that if the device is forgotten, its
    /// new numbers cannot be taken for the old.
    since: Time,
    /// The number of the latest message.
    count: u64,
}

impl LastTimes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the id for a message: the previous message's if the time is the same, and otherwise `own` or
    /// a new one. Returns `None` if the device's key and `own` are too long to remember.
    pub fn id(&mut self, device: &str, time: Time, arrival: Time, own: Option<&str>) -> Option<&str> {
        if device.len() + own.map_or(0, str::len) > MAX_KEY_BYTES {
            return None;
        }
        if !self.0.contains_key(device) {
            if self.0.len() >= MAX_DEVICES {
                self.0.clear();
            }
            self.0.insert(device.into(), LatestMessage { time, id: String::new(), since: arrival, count: 0 });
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
