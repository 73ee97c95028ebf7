//! Decides which shed messages are journalled with their topics, so that the module can be told of them.
//!
//! A Sparkplug node numbers its messages, and the module takes a gap in the numbers to mean that it may have
//! missed a birth. Births are never shed, so the module has to know which gaps are the gateway's own doing. One
//! notice for each gap is enough, however many messages the gap has.

use std::collections::HashSet;

use weir_cdm::sparkplug::SparkplugTopic;

/// Past this many nodes all are forgotten, which causes more notices, never fewer.
const MAX_NODES: usize = 100_000;

/// The Sparkplug nodes whose latest messages were shed.
#[derive(Default)]
pub(crate) struct ShedNotices {
    /// The nodes that have had a notice since their last message that was kept.
    notified: HashSet<String>,
}

impl ShedNotices {
    /// Records that a message on `topic` is shed, and returns whether it needs a notice.
    pub fn handle_shed(&mut self, topic: &str) -> bool {
        let Some(topic) = SparkplugTopic::parse(topic) else { return false };
        if self.notified.len() >= MAX_NODES {
            self.notified.clear();
        }
        self.notified.insert(topic.node_key())
    }

    /// Records that a message on `topic` is kept, which ends its node's gap.
    pub fn handle_kept(&mut self, topic: &str) {
        if !self.notified.is_empty()
            && let Some(topic) = SparkplugTopic::parse(topic)
        {
            self.notified.remove(&topic.node_key());
        }
    }
}
