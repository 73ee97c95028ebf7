//! Thinning a stream whose journal would otherwise overflow: one message in k is kept, topic by topic.

/// Thinning begins when this part of the journal is not merged, and doubles with each further step.
const BEGINS: f64 = 0.75;
const STEP: f64 = 0.025;
/// Topics share this many counters.
const COUNTERS: usize = 4_096;

#[derive(Default)]
pub struct Sieve {
    /// Empty until it is first needed.
    seen: Vec<u16>,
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
        self.seen.resize(COUNTERS, 0);
        let seen = &mut self.seen[crc32fast::hash(topic.as_bytes()) as usize % COUNTERS];
        std::mem::replace(seen, seen.wrapping_add(1)).is_multiple_of(mesh)
    }
}
