//! The hash table of adaptive weights.

use serde::{Deserialize, Serialize};

/// The bits of an index into the table.
pub(super) const ADAPTIVE_BITS: u32 = 12;

/// A slot in the hash table of adaptive weights. It is reset when another context takes it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct AdaptiveWeight {
    pub context: u32,
    pub weight: f32,
    pub evidence: f32,
}

/// The hash table of adaptive weights.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AdaptiveWeights(pub Vec<AdaptiveWeight>);

impl AdaptiveWeights {
    pub fn new() -> Self {
        Self(vec![AdaptiveWeight::default(); 1 << ADAPTIVE_BITS])
    }

    pub fn is_valid(&self) -> bool {
        self.0.len() == 1 << ADAPTIVE_BITS
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
