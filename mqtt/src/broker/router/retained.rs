//! The last retained message of each topic.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::Message;
use super::topic::{literal_prefix, matches};

pub const MAX_RETAINED_BYTES: usize = 8 << 20;
/// Keeps one holder of a certificate from filling the store.
const MAX_BYTES_PER_OWNER: usize = 64 << 10;
/// What the store spends on a message beyond the message's own size.
const ENTRY_OVERHEAD: usize = 300;

struct RetainedMessage {
    message: Arc<Message>,
    owner: Arc<str>,
}

#[derive(Default)]
pub struct Retained {
    entries: BTreeMap<Arc<str>, RetainedMessage>,
    bytes: usize,
    bytes_by_owner: HashMap<Arc<str>, usize>,
}

impl Retained {
    /// Replaces the topic's message, or deletes it if the payload is empty. Returns false if there
    /// is no room. The old message is deleted even then, as it is not the topic's last one.
    pub fn store(&mut self, message: &Arc<Message>, owner: Arc<str>) -> bool {
        if let Some(old) = self.entries.remove(&message.topic) {
            let size = old.message.size() + ENTRY_OVERHEAD;
            self.bytes -= size;
            self.bytes_by_owner.entry(old.owner).and_modify(|bytes| *bytes -= size);
        }
        if message.payload.is_empty() {
            return true;
        }
        let size = message.size() + ENTRY_OVERHEAD;
        let owned = self.bytes_by_owner.entry(owner.clone()).or_default();
        if self.bytes + size > MAX_RETAINED_BYTES
            || (!owner.is_empty() && *owned + size > MAX_BYTES_PER_OWNER)
        {
            return false;
        }
        *owned += size;
        self.bytes += size;
        self.entries.insert(message.topic.clone(), RetainedMessage { message: message.clone(), owner });
        true
    }

    pub fn matching<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a Arc<Message>> {
        let prefix = literal_prefix(filter);
        self.entries
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(topic, _)| topic.starts_with(prefix))
            .filter(move |(topic, _)| matches(filter, topic))
            .map(|(_, entry)| &entry.message)
    }
}
