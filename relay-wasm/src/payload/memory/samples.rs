//! Recognises a sample, which is a value with its own time, that a device sends again. Sparkplug's births and
//! OPC UA's key frames both hold every current value, with the time at which it was measured.
//!
//! Only a current value is repeated, so two samples of each series are enough: the one with the latest time, and
//! the last one that came out of order, which is the current one if the device's clock has stepped back. What is
//! forgotten counts again, so the limit can let a repeat through, and can never lose a reading.

use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

use super::digest_map::DigestMap;
use crate::Value;
use crate::digest::Digest;
use crate::payload::text::Raw;

/// Past this many samples, the older half is forgotten. Each takes 20 bytes of the state.
const MAX_SAMPLES: usize = 100_000;

/// A time, and then 32 bits of a digest of the value.
type Sample = [u8; 12];

/// The current samples of each series.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Samples {
    /// A series' latest sample is under the series' digest, and its out-of-order one under the complement.
    by_series: DigestMap<12>,
    /// Each key that the current message has changed, with what it held before.
    #[serde(skip)]
    undo_log: Vec<(u64, Option<Sample>)>,
}

impl Samples {
    /// The advice to give if [`Samples::end_message`] has had to forget samples.
    pub const TOO_MANY: &str = "there are too many series to recognise every repeated sample, so some may count twice; split the devices over several streams";

    pub fn is_empty(&self) -> bool {
        self.by_series.0.is_empty()
    }

    /// Remembers a sample of the field `name`, and returns whether it was known already. `device` is a digest of
    /// whatever identifies the sender. A value that gives no reading is never a sample.
    pub fn observe(&mut self, device: Digest, name: &str, time: Time, value: Raw<'_>) -> bool {
        let value = match value {
            Raw::Number(number) => Value::Number(number),
            Raw::Flag(flag) => Value::Flag(flag),
            Raw::Text(text) | Raw::State(text) => Value::Text(text),
            _ => return false,
        };
        let mut sample = Sample::default();
        sample[..8].copy_from_slice(&time.to_le_bytes());
        sample[8..].copy_from_slice(&(Digest::of_field("", value).0 as u32).to_le_bytes());

        let samples = &mut self.by_series.0;
        let series = device.and(name.as_bytes()).0;
        let is_out_of_order = samples.get(&series).is_some_and(|latest| time < time_of(latest));
        let key = if is_out_of_order { !series } else { series };
        let previous = samples.insert(key, sample);
        let is_known = previous == Some(sample);
        if !is_known {
            self.undo_log.push((key, previous));
        }
        is_known
    }

    /// Ends a message. The samples of a rejected one were not counted, so they are forgotten. Returns whether the
    /// limit has been passed, so that other samples had to be forgotten too.
    pub fn end_message(&mut self, is_accepted: bool) -> bool {
        let samples = &mut self.by_series.0;
        if !is_accepted {
            for &(key, previous) in self.undo_log.iter().rev() {
                match previous {
                    Some(sample) => samples.insert(key, sample),
                    None => samples.remove(&key),
                };
            }
        }
        self.undo_log.clear();
        if samples.len() <= MAX_SAMPLES {
            return false;
        }
        let mut by_age: Vec<_> = samples.iter().map(|(&key, sample)| (time_of(sample), key)).collect();
        by_age.sort_unstable();
        for (_, key) in &by_age[..by_age.len() - MAX_SAMPLES / 2] {
            samples.remove(key);
        }
        true
    }
}

fn time_of(sample: &Sample) -> Time {
    Time::from_le_bytes(*sample.first_chunk().expect("a sample begins with its time"))
}
