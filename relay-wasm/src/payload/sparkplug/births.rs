//! What births have said about each edge node's metrics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

/// What the tables may take of the module's memory, counting `ENTRY_BYTES` beside each name.
const MOST_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;
/// A map's first entry allocates room for eleven.
const SOURCE_BYTES: usize = 16 * ENTRY_BYTES;

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Saved")]
pub struct Births {
    /// By `group/node` or `group/node/device`.
    sources: BTreeMap<String, Source>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Deserialize)]
struct Saved {
    sources: BTreeMap<String, Source>,
}

impl From<Saved> for Births {
    fn from(Saved { sources }: Saved) -> Self {
        Self { bytes: sources.iter().map(|(key, source)| source.bytes(key)).sum(), sources }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Source {
    pub names: BTreeMap<u64, String>,
    /// Only of the metrics whose values cannot be read without them.
    pub datatypes: BTreeMap<String, u32>,
    rebirth_asked: Option<Time>,
}

impl Source {
    fn bytes(&self, key: &str) -> usize {
        let names = self.names.values().chain(self.datatypes.keys());
        SOURCE_BYTES + key.len() + names.map(|name| name.len() + ENTRY_BYTES).sum::<usize>()
    }
}

impl Births {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Source> {
        self.sources.get(key)
    }

    /// A node's birth may number everything anew, so its devices' aliases are void until their own.
    pub fn forget_devices(&mut self, node: &str) {
        let prefix = format!("{node}/");
        let devices = self.sources.range(prefix.clone()..).map(|(key, _)| key);
        for key in devices.take_while(|key| key.starts_with(&prefix)).cloned().collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    /// Replaces what was known of a source. If there is no room, it is forgotten and the result is false.
    pub fn record(&mut self, key: &str, mut source: Source) -> bool {
        source.rebirth_asked = self.remove(key).and_then(|old| old.rebirth_asked);
        let bytes = self.bytes + source.bytes(key);
        if bytes <= MOST_BYTES {
            self.sources.insert(key.into(), source);
            self.bytes = bytes;
        }
        bytes <= MOST_BYTES
    }

    /// Whether the node may be asked for a birth now, in which case it is taken to have been.
    pub fn may_ask(&mut self, node: &str, now: Time, interval: i64) -> bool {
        if !self.sources.contains_key(node) {
            self.record(node, Source::default());
        }
        let due = |source: &&mut Source| {
            source.rebirth_asked.is_none_or(|asked| now.abs_diff(asked) >= interval.unsigned_abs())
        };
        self.sources.get_mut(node).filter(due).map(|source| source.rebirth_asked = Some(now)).is_some()
    }

    fn remove(&mut self, key: &str) -> Option<Source> {
        self.sources.remove(key).inspect(|source| self.bytes -= source.bytes(key))
    }
}
