//! Stores frames so that each reading counts once, in whatever order and however often they come.
//!
//! A frame summarises a *slice*: a range of positions in a gateway's journal of one stream's messages. It is
//! lossy, as successive readings are merged into *items*, so a *revision* may send the slice again with finer
//! ones. A *tombstone* says that a slice is lost. Frames name devices and measures by numbers from the gateway's
//! *catalogue*, of which each start begins a new *generation*. A frame that cannot be stored yet, for want of its
//! catalogue or of the slice that it revises, is *parked* in the store, and taken up again when that arrives. A
//! slice is *aged* once retention has dropped its items and left only totals. A *chained* frame is coded against
//! the frames before it, unless it is its chain's first.

use super::catalogue_cache::CatalogueCache;
use super::chains::Chains;

/// What has been ingested since central started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// New frames and tombstones.
    pub frames: u64,
    /// Frames that brought nothing new.
    pub duplicates: u64,
    /// Messages of any kind that were damaged or not allowed.
    pub refused: u64,
    /// The items in the new frames.
    pub items: u64,
}

/// Puts frames into the store with [`Ingest::write`], and keeps their catalogues and chains.
#[derive(Default)]
pub struct Ingest {
    pub(super) catalogues: CatalogueCache,
    pub(crate) chains: Chains,
    pub(super) counts: Counts,
}

impl Ingest {
    /// Drops what is cached of the store.
    pub(crate) fn clear_cache(&mut self) {
        self.catalogues.clear();
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    /// Undoes a transaction that has failed, given the counts from before it.
    pub(crate) fn roll_back(&mut self, counts: Counts) {
        self.clear_cache();
        self.chains.forget_recent();
        self.counts = counts;
    }
}
