//! Gateways' catalogues, kept in memory together with the store's ids for what they name.
//!
//! A frame names its devices and series by small numbers, its *wire ids*. A *catalogue* lists what
//! those stand for. Each *source*, which is one stream at one gateway, has its own catalogue, and
//! starts it afresh under a new *generation* number from time to time.

use std::collections::HashMap;

use anyhow::Result;
use weir_cdm::frame::{self, Catalogue};
use weir_query::source::{StoredBlock, StoredGroup};

use crate::database::Transaction;
use crate::repository::{catalogues, series};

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

/// The catalogues that are in use, by source id and generation.
#[derive(Default)]
pub(super) struct CatalogueCache(HashMap<(i64, u32), CachedCatalogue>);

#[derive(Default)]
pub(super) struct CachedCatalogue {
    pub catalogue: Catalogue,
    /// The store's id for each wire id that has been looked up.
    device_ids: HashMap<u32, i64>,
    series_ids: HashMap<u32, i64>,
}

impl CatalogueCache {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Returns a catalogue with all the entries that the store has, which another central may have added to.
    pub fn load(&mut self, source: OpenSource<'_>, generation: u32) -> Result<&mut CachedCatalogue> {
        let key = (source.id, generation);
        if self.0.len() >= MAX_CACHED_CATALOGUES && !self.0.contains_key(&key) {
            self.clear();
        }
        let cached = self.0.entry(key).or_default();
        catalogues::load_new_entries(source.tx, source.id, generation, &mut cached.catalogue)?;
        Ok(cached)
    }
}

impl CachedCatalogue {
    /// Replaces the wire ids in a frame's group by the store's. Returns the device's id, and the group.
    pub fn translate(
        &mut self,
        source: OpenSource<'_>,
        slice_id: i64,
        group: frame::Group,
    ) -> Result<(i64, StoredGroup)> {
        let frame::Group { device, period, rows, clock, blocks, .. } = group;
        let blocks = blocks
            .into_iter()
            .map(|block| Ok(StoredBlock::as_sent(self.series_id(source, block.series)?, period, block)));
        let group =
            StoredGroup { slice: slice_id, period, rows, clock, blocks: blocks.collect::<Result<_>>()? };
        Ok((self.device_id(source, device)?, group))
    }

    /// Returns the wire ids that this catalogue has for some of the store's series.
    pub fn wire_ids(&mut self, source: OpenSource<'_>, series_ids: &[i64]) -> Result<Vec<u32>> {
        let mut wire_ids = Vec::new();
        for wire_id in 0..self.catalogue.series_count() {
            if series_ids.contains(&self.series_id(source, wire_id)?) {
                wire_ids.push(wire_id);
            }
        }
        Ok(wire_ids)
    }

    /// Returns the store's id for a device, adding the device to the store if it is new.
    fn device_id(&mut self, source: OpenSource<'_>, wire_id: u32) -> Result<i64> {
        if let Some(&id) = self.device_ids.get(&wire_id) {
            return Ok(id);
        }
        let id = series::device_id(source.tx, source.id, source.stream, self.catalogue.dimensions(wire_id))?;
        self.device_ids.insert(wire_id, id);
        Ok(id)
    }

    /// Returns the store's id for a series, adding the series to the store if it is new.
    fn series_id(&mut self, source: OpenSource<'_>, wire_id: u32) -> Result<i64> {
        if let Some(&id) = self.series_ids.get(&wire_id) {
            return Ok(id);
        }
        let device = self.device_id(source, self.catalogue.series(wire_id).device)?;
        let entry = self.catalogue.series(wire_id);
        let measure = series::measure_id(source.tx, source.stream, entry.measure, entry.text, entry.unit)?;
        let id = series::series_id(source.tx, device, measure)?;
        self.series_ids.insert(wire_id, id);
        Ok(id)
    }
}
