//! Copying the old tables' groups into segments, one segment at a time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use weir_query::source::TimedGroup;

use super::cursor::Cursor;
use super::draft::Draft;
use super::salvage::OldGroup;
use crate::database::Transaction;
use crate::repository::readings::segments::{MAX_PERIODS, MAX_WEIGHT, NewSegment};
use crate::repository::readings::unsettled::{self, SourceDay};
use crate::repository::readings::v1::{self, GroupKey};
use crate::repository::readings::{DAY_MILLIS, day_of};

/// A device's first page is small, because the size of its groups is not known yet.
const FIRST_PAGE_GROUPS: u64 = 64;
const FIRST_PAGE_BLOCKS: u64 = 16_384;
const PAGE_WEIGHT: u64 = MAX_WEIGHT / 8;

pub(super) struct Copier {
    cursor: Cursor,
    /// The series of each device of the cursor's source. `None` until the first segment.
    series: Option<BTreeMap<i64, Vec<i64>>>,
    /// Pairs of a device's next period and the device. With this, neither a time without readings nor a device that is
    /// silent at the time costs anything.
    queue: BTreeSet<(i64, i64)>,
}

/// The size of a segment that was made.
pub(super) struct Copied {
    pub groups: u64,
    pub weight: u64,
}

impl Copier {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, series: None, queue: BTreeSet::new() }
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Copies the next groups into a segment. Returns `None` if no group is left.
    pub fn copy_segment(&mut self, old: &v1::Tables<'_>, tx: &Transaction<'_>) -> Result<Option<Copied>> {
        let Some(start_millis) = self.next_start_millis(old)? else { return Ok(None) };
        let day = SourceDay { source: self.cursor.source, day: day_of(start_millis) };
        let day_end = day.day + DAY_MILLIS;
        let from = self.cursor.next.max(GroupKey::first_at(start_millis));
        let mut draft = Draft::new(GroupKey::first_at(day_end.min(start_millis + self.cursor.span_millis)));
        let mut devices = Vec::new();
        while let Some(&(next_millis, device)) = self.queue.first()
            && GroupKey::first_at(next_millis) < draft.end
        {
            self.queue.pop_first();
            devices.push(device);
            self.read_device(old, device, from, &mut draft)?;
        }

        self.cursor.next = draft.end;
        if draft.is_full {
            let covered = draft.end.start_millis - start_millis;
            self.cursor.span_millis = covered + covered / 4 + 1;
        } else if draft.end.start_millis < day_end {
            // The span was too short to fill the segment, so compaction may be able to merge it with the next.
            self.cursor.span_millis = DAY_MILLIS.min(self.cursor.span_millis * 4);
            unsettled::note(tx, day, 0)?;
        }
        self.enqueue(old, &devices)?;
        self.store(tx, day, draft).map(Some)
    }

    /// Returns the start of the next period that has groups, after moving to the next source if need be.
    fn next_start_millis(&mut self, old: &v1::Tables<'_>) -> Result<Option<i64>> {
        if self.series.is_none() {
            self.load_source(old)?;
        }
        while self.queue.is_empty() {
            let Some(source) = old.source_after(self.cursor.source)? else { return Ok(None) };
            self.cursor.begin_source(source);
            self.load_source(old)?;
        }
        Ok(self.queue.first().map(|(start_millis, _)| *start_millis))
    }

    fn load_source(&mut self, old: &v1::Tables<'_>) -> Result<()> {
        let series = old.series_by_device(self.cursor.source)?;
        let devices: Vec<i64> = series.keys().copied().collect();
        self.series = Some(series);
        self.enqueue(old, &devices)
    }

    /// Queues those of the devices that have groups in the cursor's period or after it.
    fn enqueue(&mut self, old: &v1::Tables<'_>, devices: &[i64]) -> Result<()> {
        self.queue.extend(old.next_periods(self.cursor.source, devices, self.cursor.next.start_millis)?);
        Ok(())
    }

    /// Adds a device's groups from a key up to the draft's end.
    fn read_device(
        &self,
        old: &v1::Tables<'_>,
        device: i64,
        mut from: GroupKey,
        draft: &mut Draft,
    ) -> Result<()> {
        let series = self.series.as_ref().and_then(|all| all.get(&device)).map_or(&[][..], Vec::as_slice);
        let owner = v1::Device { source: self.cursor.source, id: device, series };
        let mut page_groups = (FIRST_PAGE_BLOCKS / series.len().max(1) as u64).clamp(1, FIRST_PAGE_GROUPS);
        while from < draft.end {
            let page = old.page(&owner, from..draft.end, page_groups)?;
            let mut heaviest = 1;
            for encoded in page.groups {
                let group = OldGroup::decode(old.db, device, encoded)?;
                heaviest = heaviest.max(group.weight);
                draft.add(group);
            }
            page_groups = (PAGE_WEIGHT / heaviest).clamp(1, MAX_PERIODS);
            from = page.next;
        }
        Ok(())
    }

    fn store(&mut self, tx: &Transaction<'_>, day: SourceDay, draft: Draft) -> Result<Copied> {
        let mut copied = Copied { groups: 0, weight: draft.weight };
        let mut by_device = BTreeMap::<i64, Vec<TimedGroup>>::new();
        for group in draft.into_groups() {
            group.report_damage(tx, day.source)?;
            copied.groups += 1;
            self.cursor.blocks += group.blocks_read;
            self.cursor.lost_readings += group.lost_readings;
            by_device.entry(group.device).or_default().push(group.timed);
        }
        self.cursor.groups += copied.groups;
        let mut segment = NewSegment::new(tx, day);
        for (device, groups) in by_device {
            segment.add_device(device, groups)?;
        }
        segment.store(tx, 0)?;
        Ok(copied)
    }
}
