//! Choosing the groups of one segment, from groups that come device by device. Nothing here does I/O.

use std::collections::BTreeMap;

use super::salvage::OldGroup;
use crate::repository::readings::segments::{MAX_PERIODS, MAX_WEIGHT};
use crate::repository::readings::v1::GroupKey;

/// The earliest of the groups that were added, as many as fit in a segment.
pub(super) struct Draft {
    /// All the groups that were added and are before this key are kept, and no others.
    pub end: GroupKey,
    /// Whether groups were left out for lack of room.
    pub is_full: bool,
    pub weight: u64,
    by_key: BTreeMap<GroupKey, Vec<OldGroup>>,
}

impl Draft {
    pub fn new(end: GroupKey) -> Self {
        Self { end, is_full: false, weight: 0, by_key: BTreeMap::new() }
    }

    /// Adds a group, and moves the end back if the segment would be too large. The first key always stays.
    pub fn add(&mut self, group: OldGroup) {
        if group.key >= self.end {
            return;
        }
        self.weight += group.weight;
        self.by_key.entry(group.key).or_default().push(group);
        while self.by_key.len() > 1
            && (self.weight > MAX_WEIGHT || self.by_key.len() as u64 > MAX_PERIODS)
            && let Some((key, groups)) = self.by_key.pop_last()
        {
            self.weight -= groups.iter().map(|group| group.weight).sum::<u64>();
            self.end = key;
            self.is_full = true;
        }
    }

    pub fn into_groups(self) -> impl Iterator<Item = OldGroup> {
        self.by_key.into_values().flatten()
    }
}
