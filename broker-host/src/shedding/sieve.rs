//! Thinning a stream whose journal would otherwise overflow: one message in k is kept, topic by topic.

use std::collections::HashMap;
use std::hash::BuildHasher;

/// Thinning begins when this part of the journal is not merged, and doubles with each further step.
const BEGINS: f64 = 0.75;
const STEP: f64 = 0.025;
/// Past this many topics the counts begin again, which keeps more, never less.
const MOST_TOPICS: usize = 100_000;

#[derive(Default)]
pub struct Sieve {
    /// By a hash of the topic.
    seen: HashMap<u64, u16>,
}

impl Sieve {
    /// The k for a journal this full.
    pub fn mesh(fill: f64) -> u16 {
        if fill < BEGINS { 1 } else { 2 << (((fill - BEGINS) / STEP) as u32).min(10) }
    }

    pub fn keeps(&mut self, topic: &str, mesh: u16) -> bool {
        // Sparkplug's data cannot be read without its births.
        if mesh == 1 || (topic.starts_with("spBv1.0/") && !topic.contains("DATA/")) {
            return true;
        }
        if self.seen.len() >= MOST_TOPICS {
            self.seen.clear();
        }
        let seen = self.seen.entry(self.seen.hasher().hash_one(topic)).or_default();
        std::mem::replace(seen, seen.wrapping_add(1)).is_multiple_of(mesh)
    }
}
