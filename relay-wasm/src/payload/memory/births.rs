//! Remembers what Sparkplug's birth messages have said about the metrics of each edge node and device: the names
//! behind their numeric aliases, their data types and their units. Later messages may give only an alias, and
//! births are seldom repeated, so this is saved with the decoder's state and survives restarts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

/// What the tables may take of the module's memory, counting `ENTRY_BYTES` beside each name.
const MAX_TABLES_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;
/// The overhead of one table with its session. A map's first entry allocates room for eleven.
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
    /// Units by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, String>,
    /// When the birth was sent, by the node's clock. This outlasts the definitions above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub born: Option<Time>,
    /// When the node was last asked to send its births again.
    rebirth_asked: Option<Time>,
    /// `None` in the table of a device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    session: Option<Session>,
}

/// How far a node has got in the sequence of messages that it sends for itself and its devices.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    /// The `bdSeq` of the node's birth, which the death of the same connection repeats.
    pub bd_seq: Option<u64>,
    /// The `seq` of the last message, or `None` if the next one may have any.
    pub seq: Option<u8>,
    /// Digests of the last few messages, oldest first.
    pub recent: VecDeque<u64>,
    /// Whether the last messages were all redelivered, and included a birth of the node.
    pub is_replaying: bool,
}

impl MetricTable {
    /// Returns the estimated memory of this table and its key.
    fn bytes(&self, key: &str) -> usize {
        let names = self.names.values().chain(self.datatypes.keys()).map(String::len);
        let units = self.units.iter().map(|(name, unit)| name.len() + unit.len());
        TABLE_BYTES + key.len() + names.chain(units).map(|length| length + ENTRY_BYTES).sum::<usize>()
    }
}

impl Births {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&MetricTable> {
        self.sources.get(key)
    }

    /// Returns the node's session, or `None` if the node is new and there is no room for it.
    pub fn session(&mut self, node: &str) -> Option<&mut Session> {
        Some(self.get_or_insert(node)?.session.get_or_insert_default())
    }

    /// Replaces the definitions under `key` by those of a birth, and returns whether there was room. If not, the
    /// old ones are dropped too.
    pub fn define(&mut self, key: &str, mut birth: MetricTable) -> bool {
        self.forget_definitions(key);
        self.update(key, |table| table.units.clear());
        let added = birth.bytes(key) - MetricTable::default().bytes(key);
        if self.get_or_insert(key).is_none() || self.bytes + added > MAX_TABLES_BYTES {
            return false;
        }
        self.update(key, |table| {
            birth.rebirth_asked = table.rebirth_asked;
            birth.session = table.session.take();
            *table = birth;
        });
        true
    }

    /// Drops the aliases and types under `key`. The units stay until the next birth, so that if that is missed,
    /// named values still go to the measure of their last known unit.
    pub fn forget_definitions(&mut self, key: &str) {
        self.update(key, |table| {
            table.names.clear();
            table.datatypes.clear();
        });
    }

    /// Drops the aliases of a node and of its devices, and returns whether there were any.
    pub fn forget_aliases(&mut self, node: &str) -> bool {
        let mut keys = self.devices(node);
        keys.push(node.into());
        keys.retain(|key| self.get(key).is_some_and(|table| !table.names.is_empty()));
        for key in &keys {
            self.update(key, |table| table.names.clear());
        }
        !keys.is_empty()
    }

    /// Returns the keys of a node's devices.
    pub fn devices(&self, node: &str) -> Vec<String> {
        let prefix = format!("{node}/");
        let keys = self.sources.range(prefix.clone()..).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(&prefix)).cloned().collect()
    }

    pub fn remove(&mut self, key: &str) {
        if let Some(table) = self.sources.remove(key) {
            self.bytes -= table.bytes(key);
        }
    }

    /// Returns whether `interval` has passed since the node was last asked for a birth, and if so records
    /// that it is being asked now.
    pub fn claim_rebirth_request(&mut self, node: &str, now: Time, interval: Duration) -> bool {
        let Some(table) = self.get_or_insert(node) else { return false };
        let is_due =
            table.rebirth_asked.is_none_or(|asked| Duration::from_nanos(now.abs_diff(asked)) >= interval);
        if is_due {
            table.rebirth_asked = Some(now);
        }
        is_due
    }

    /// Returns the table under `key`, or `None` if it is new and there is no room for it. Its definitions must be
    /// changed only through [`Births::update`].
    fn get_or_insert(&mut self, key: &str) -> Option<&mut MetricTable> {
        if !self.sources.contains_key(key) {
            let table = MetricTable::default();
            let bytes = self.bytes + table.bytes(key);
            if bytes > MAX_TABLES_BYTES {
                return None;
            }
            self.sources.insert(key.into(), table);
            self.bytes = bytes;
        }
        self.sources.get_mut(key)
    }

    /// Changes the table under `key`, if there is one, and keeps the estimate of memory right.
    fn update(&mut self, key: &str, change: impl FnOnce(&mut MetricTable)) {
        if let Some(table) = self.sources.get_mut(key) {
            self.bytes -= table.bytes(key);
            change(table);
            self.bytes += table.bytes(key);
        }
    }
}
