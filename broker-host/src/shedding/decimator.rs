//! Thins a stream whose journal would otherwise overflow, by keeping one message in k on each topic.
//!
//! The *journal* is the log, capped in size, where the stream's raw messages wait to be merged.

use std::collections::HashMap;
use std::hash::BuildHasher;

use weir_cdm::sparkplug::{MessageKind, SparkplugTopic};

/// Thinning begins, with k = 2, when this fraction of the journal is not merged.
const START_FILL: f64 = 0.75;
/// With each further fraction of this size, k doubles.
const FILL_PER_DOUBLING: f64 = 0.025;
const MAX_DOUBLINGS: u32 = 10;
/// Past this many topics the counts start again, which keeps more messages, never fewer.
const MAX_TOPICS: usize = 100_000;

/// Counts each topic apart, so that no device is silenced by the rhythm of the others.
#[derive(Default)]
pub(crate) struct Decimator {
    /// The messages seen while thinning, by a hash of their topic.
    seen: HashMap<u64, u16>,
}

impl Decimator {
    /// Returns k for a journal of which the fraction `fill` is not merged.
    pub fn keep_one_in(fill: f64) -> u16 {
        if fill < START_FILL {
            return 1;
        }
        let doublings = ((fill - START_FILL) / FILL_PER_DOUBLING) as u32;
        2 << doublings.min(MAX_DOUBLINGS)
    }

    /// Counts a message on `topic`, and returns whether to keep it.
    pub fn keeps(&mut self, topic: &str, keep_one_in: u16) -> bool {
        // Of Sparkplug's messages only the data are thinned, as births and deaths say how to read the rest.
        if keep_one_in == 1 || SparkplugTopic::parse(topic).is_some_and(|it| it.kind != MessageKind::Data) {
            return true;
        }
        if self.seen.len() >= MAX_TOPICS {
            self.seen.clear();
        }
        let seen = self.seen.entry(self.seen.hasher().hash_one(topic)).or_default();
        let is_kept = seen.is_multiple_of(keep_one_in);
        *seen = seen.wrapping_add(1);
        is_kept
    }
}
