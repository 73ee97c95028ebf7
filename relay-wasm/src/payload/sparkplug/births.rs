//! Remembers what Sparkplug's birth messages have said about the metrics of each edge node and device:
//! the names behind their numeric aliases, and their data types. Later messages may give only an alias, and
//! births are seldom repeated, so this is saved with the decoder's state and survives restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

/// What the tables may take of the module's memory, counting `ENTRY_BYTES` beside each name.
const MAX_TABLES_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;
/// The overhead of one table. A map's first entry allocates room for eleven.
const TABLE_BYTES: usize = 16 * ENTRY_BYTES;

/// The table of each node and device, in bounded memory.
#[derive(Default, Serialize, Deserialize)]
#[serde(from = "StoredBirths")]
pub struct Births {
    /// By `group/node` or `group/node/device`.
    sources: BTreeMap<String, MetricTable>,
    /// The estimated memory of all the tables.
    #[serde(skip)]
    bytes: usize,
}

/// The stored form of [`Births`], from which `bytes` is computed again.
#[derive(Deserialize)]
struct StoredBirths {
    sources: BTreeMap<String, MetricTable>,
}

impl From<StoredBirths> for Births {
    fn from(StoredBirths { sources }: StoredBirths) -> Self {
        Self { bytes: sources.iter().map(|(key, source)| source.bytes(key)).sum(), sources }
    }
}

/// What the last birth of one node or device said.
#[derive(Default, Serialize, Deserialize)]
pub struct MetricTable {
    /// Each metric's name, by its alias.
    pub names: BTreeMap<u64, String>,
    /// Data types by name, but only of the metrics whose values cannot be read without them.
    pub datatypes: BTreeMap<String, u32>,
    /// When the node was last asked to send its births again.
    rebirth_asked: Option<Time>,
}

impl MetricTable {
    /// Returns the estimated memory of this table and its key.
    fn bytes(&self, key: &str) -> usize {
        let names = self.names.values().chain(self.datatypes.keys());
        TABLE_BYTES + key.len() + names.map(|name| name.len() + ENTRY_BYTES).sum::<usize>()
    }
}

impl Births {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&MetricTable> {
        self.sources.get(key)
    }

    /// Drops the tables of a node's devices. A node's birth may renumber everything, so their aliases are
    /// void until their own births.
    pub fn forget_devices(&mut self, node: &str) {
        let prefix = format!("{node}/");
        let devices = self.sources.range(prefix.clone()..).map(|(key, _)| key);
        for key in devices.take_while(|key| key.starts_with(&prefix)).cloned().collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    /// Replaces the table under `key`, and returns whether there was room. If not, the old one is dropped
    /// too.
    pub fn record(&mut self, key: &str, mut source: MetricTable) -> bool {
        source.rebirth_asked = self.remove(key).and_then(|old| old.rebirth_asked);
        let bytes = self.bytes + source.bytes(key);
        if bytes <= MAX_TABLES_BYTES {
            self.sources.insert(key.into(), source);
            self.bytes = bytes;
        }
        bytes <= MAX_TABLES_BYTES
    }

    /// Returns whether `interval` has passed since the node was last asked for a birth, and if so records
    /// that it is being asked now.
    pub fn claim_rebirth_request(&mut self, node: &str, now: Time, interval: Duration) -> bool {
        if !self.sources.contains_key(node) {
            self.record(node, MetricTable::default());
        }
        let Some(table) = self.sources.get_mut(node) else { return false };
        let is_due =
            table.rebirth_asked.is_none_or(|asked| Duration::from_nanos(now.abs_diff(asked)) >= interval);
        if is_due {
            table.rebirth_asked = Some(now);
        }
        is_due
    }

    fn remove(&mut self, key: &str) -> Option<MetricTable> {
        self.sources.remove(key).inspect(|source| self.bytes -= source.bytes(key))
    }
}
