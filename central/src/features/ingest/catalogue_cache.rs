//! Gateways' catalogues, kept in memory together with the store's ids for what they name.
//!
//! A *frame*, the message that carries readings, names its devices and *series* (each one measure of one device)
//! by small numbers, its *wire ids*. A *catalogue* lists what those stand for. Each *source*, which is one stream
//! at one gateway, has its own catalogue, and starts it afresh under a new *generation* number when the gateway
//! starts.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use weir_cdm::frame::{self, Catalogue};
use weir_query::source::{StoredBlock, StoredGroup};

use crate::database::Transaction;
use crate::repository::catalogues::{self, CatalogueKey};
use crate::repository::deletion;
use crate::repository::series::{self, NamedMeasure};

/// The cache is emptied at this size, and fills again from the store.
const MAX_CACHED_CATALOGUES: usize = 10_000;

/// One stream at one gateway, inside a transaction.
#[derive(Clone, Copy)]
pub(super) struct OpenSource<'a> {
    pub tx: &'a Transaction<'a>,
    /// The store's id for the source.
    pub id: i64,
    pub stream: &'a str,
}

/// The catalogues that are in use.
#[derive(Default)]
pub(super) struct CatalogueCache {
    entries: HashMap<CatalogueKey, CachedCatalogue>,
    /// The catalogues that have been brought up to date since [`CatalogueCache::begin`], with their sizes before that.
    current: HashMap<CatalogueKey, usize>,
    /// The store's [`deletion::id_removals`] that the cached ids are valid for.
    id_removals: u64,
}

#[derive(Default)]
pub(super) struct CachedCatalogue {
    pub catalogue: Catalogue,
    /// The store's id for each wire id that has been looked up.
    device_ids: HashMap<u32, i64>,
    series_ids: HashMap<u32, i64>,
}

impl CatalogueCache {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.current.clear();
    }

    /// Call this before each use of the cache in a transaction, once the gateways are locked. Others may have changed
    /// the store since the last use.
    pub fn begin(&mut self, tx: &Transaction<'_>) -> Result<()> {
        self.current.clear();
        // Readings that were stored under a deleted id would be lost unnoticed.
        let id_removals = deletion::id_removals(tx)?;
        if id_removals != self.id_removals {
            self.clear();
            self.id_removals = id_removals;
        }
        Ok(())
    }

    /// Drops the catalogues that have gained anything since [`CatalogueCache::begin`], as it may have been rolled back.
    pub fn roll_back(&mut self) {
        for (key, size_before) in self.current.drain() {
            if self.entries.get(&key).is_some_and(|cached| cached.size() != size_before) {
                self.entries.remove(&key);
            }
        }
    }

    /// Gives some different catalogues all the entries that the store has, which another central may have added to.
    pub fn update(&mut self, tx: &Transaction<'_>, keys: &[CatalogueKey]) -> Result<()> {
        if self.entries.len() >= MAX_CACHED_CATALOGUES
            && keys.iter().any(|key| !self.entries.contains_key(key))
        {
            self.clear();
        }
        let mut held = Vec::new();
        for &key in keys {
            let cached = self.entries.entry(key).or_default();
            self.current.entry(key).or_insert(cached.size());
            held.push((key, cached.catalogue.len()));
        }
        for (key, additions) in catalogues::new_entries(tx, &held)? {
            self.entries.entry(key).or_default().catalogue.extend(&additions).map_err(catalogues::damaged)?;
        }
        Ok(())
    }

    /// Returns a catalogue with all the entries that the store has.
    pub fn load(&mut self, source: OpenSource<'_>, generation: u32) -> Result<&mut CachedCatalogue> {
        let key = (source.id, generation);
        if !self.current.contains_key(&key) {
            self.update(source.tx, &[key])?;
        }
        Ok(self.entries.entry(key).or_default())
    }
}

impl CachedCatalogue {
    /// Returns a number that rises with every change.
    fn size(&self) -> usize {
        self.catalogue.len() as usize + self.device_ids.len() + self.series_ids.len()
    }

    /// Replaces the wire ids in a frame's *groups*, each of which is one device's readings in one period, by the store's.
    /// `slice_id` is the id under which the frame is recorded. Returns each group with its device's id.
    pub fn translate(
        &mut self,
        source: OpenSource<'_>,
        slice_id: i64,
        groups: Vec<frame::Group>,
    ) -> Result<Vec<(i64, StoredGroup)>> {
        let series = groups.iter().flat_map(|group| &group.blocks).map(|block| block.series);
        self.resolve(source, groups.iter().map(|group| group.device), series)?;
        let translate = |frame::Group { device, period, rows, clock, blocks, .. }| {
            let stored =
                |block: frame::Block| StoredBlock::as_sent(self.series_ids[&block.series], period, block);
            let blocks = blocks.into_iter().map(stored).collect();
            (self.device_ids[&device], StoredGroup { slice: slice_id, period, rows, clock, blocks })
        };
        Ok(groups.into_iter().map(translate).collect())
    }

    /// Returns the wire ids that this catalogue has for some of the store's series.
    pub fn wire_ids(&mut self, source: OpenSource<'_>, series_ids: &[i64]) -> Result<Vec<u32>> {
        let all = 0..self.catalogue.series_count();
        self.resolve(source, std::iter::empty(), all.clone())?;
        Ok(all.filter(|wire_id| series_ids.contains(&self.series_ids[wire_id])).collect())
    }

    /// Looks up the store's ids for those of the wire ids that have none yet, and adds to the store whatever is new.
    fn resolve(
        &mut self,
        source: OpenSource<'_>,
        devices: impl Iterator<Item = u32>,
        series: impl Iterator<Item = u32>,
    ) -> Result<()> {
        let OpenSource { tx, id, stream } = source;
        let catalogue = &self.catalogue;
        let new_series = unresolved(series, &self.series_ids);
        let entries: Vec<_> = new_series.iter().map(|&wire_id| catalogue.series(wire_id)).collect();

        let new_devices =
            unresolved(devices.chain(entries.iter().map(|entry| entry.device)), &self.device_ids);
        let dimensions: Vec<_> = new_devices.iter().map(|&wire_id| catalogue.dimensions(wire_id)).collect();
        self.device_ids.extend(new_devices.into_iter().zip(series::device_ids(tx, id, stream, &dimensions)?));

        let measures = entries.iter().map(|entry| NamedMeasure {
            name: entry.measure,
            is_text: entry.text,
            unit: entry.unit,
        });
        let measure_ids = series::measure_ids(tx, stream, &measures.collect::<Vec<_>>())?;
        let pairs = entries.iter().map(|entry| self.device_ids[&entry.device]).zip(measure_ids);
        self.series_ids.extend(new_series.into_iter().zip(series::series_ids(tx, pairs)?));
        Ok(())
    }
}

/// Returns the wire ids that `known` lacks, each once and in their order.
fn unresolved(wire_ids: impl Iterator<Item = u32>, known: &HashMap<u32, i64>) -> Vec<u32> {
    let mut seen = HashSet::new();
    wire_ids.filter(|wire_id| !known.contains_key(wire_id) && seen.insert(*wire_id)).collect()
}
