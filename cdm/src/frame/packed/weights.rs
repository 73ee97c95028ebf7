//! The hash table of adaptive weights, which are learned from the decisions coded so far.
//!
//! A weight is added to a decision's log odds whenever its *context* occurs. Its *evidence* is how much it has
//! seen, and makes it move less.

use serde::{Deserialize, Serialize};

/// A slot in the table. It is reset when another context takes it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "(u32, f32, f32)", into = "(u32, f32, f32)")]
pub(super) struct AdaptiveWeight {
    context: u32,
    pub weight: f32,
    pub evidence: f32,
}

impl From<(u32, f32, f32)> for AdaptiveWeight {
    fn from((context, weight, evidence): (u32, f32, f32)) -> Self {
        Self { context, weight, evidence }
    }
}

impl From<AdaptiveWeight> for (u32, f32, f32) {
    fn from(slot: AdaptiveWeight) -> Self {
        (slot.context, slot.weight, slot.evidence)
    }
}

/// A table whose length is a power of two.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct AdaptiveWeights(Vec<AdaptiveWeight>);

impl AdaptiveWeights {
    pub fn new(slots: usize) -> Self {
        Self(vec![AdaptiveWeight::default(); slots])
    }

    pub fn slots(&self) -> usize {
        self.0.len()
    }

    /// Returns the slot that the top bits of a context select.
    #[inline]
    fn home(&self, context: u32) -> usize {
        ((u64::from(context) * self.0.len() as u64) >> 32) as usize
    }

    /// Returns the slot of a context, which takes it from any other.
    #[inline]
    pub fn claim(&mut self, context: u32) -> usize {
        let slot = self.home(context);
        if self.0[slot].context != context {
            self.0[slot] = AdaptiveWeight { context, ..AdaptiveWeight::default() };
        }
        slot
    }

    /// As [`AdaptiveWeights::claim`], but a context may have either of two slots, and a new one takes that with
    /// less evidence. So what a long chain has learned outlasts contexts that occur once.
    #[inline]
    pub fn claim_either(&mut self, context: u32) -> usize {
        // The weight that stays loses some evidence, so that one that is no longer used gives way in the end.
        const AGING: f32 = 0.9;
        let first = self.home(context);
        let second = first ^ 1;
        if self.0[first].context == context {
            return first;
        }
        if self.0[second].context == context {
            return second;
        }
        let slot = if self.0[first].evidence <= self.0[second].evidence { first } else { second };
        self.0[slot ^ 1].evidence *= AGING;
        self.0[slot] = AdaptiveWeight { context, ..AdaptiveWeight::default() };
        slot
    }

    #[inline]
    pub fn at(&mut self, slot: usize) -> &mut AdaptiveWeight {
        &mut self.0[slot]
    }
}
