//! The frames made from one file (a *run*), decoded and held in memory for the query engine to read.
//!
//! A frame holds a *group* for each device and period. A group holds a *block* for each series, or measure of
//! that device: its exact count, sum and extremes, and ranges that bound the merged readings. Devices and
//! series go by numeric ids, which the run's *catalogue* maps to names.

use std::collections::BTreeSet;
use std::ops::Range;

use weir_cdm::frame::{self, Catalogue, Period};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;
use weir_query::source::{
    BlockSummary, DataSource, Device, Measure, Missing, Series, SourceError, StoredBlock, StoredGroup, Table,
    TimedGroup, Visitor,
};

pub const ALL_TIME: Range<Time> = Time::MIN..Time::MAX;

#[derive(Default)]
pub struct MemoryStore {
    pub catalogue: Catalogue,
    /// What became of the run's messages.
    pub ledger: Ledger,
    /// Each device's groups, ordered by the start of their period and then by their frame.
    groups: Vec<Vec<TimedGroup>>,
}

impl MemoryStore {
    pub fn decode(frames: &[Vec<u8>]) -> crate::Result<Self> {
        let Self { mut catalogue, mut ledger, mut groups } = Self::default();
        for (slice, bytes) in (0..).zip(frames) {
            let keep = |group: frame::Group, jitter| {
                let frame::Group { device, period, rows, clock, blocks } = group;
                let blocks = blocks
                    .into_iter()
                    .map(|block| StoredBlock::as_sent(block.series.into(), period, block))
                    .collect();
                groups.resize_with(groups.len().max(device as usize + 1), Vec::new);
                let group = StoredGroup { slice, period, rows, clock, blocks };
                groups[device as usize].push(TimedGroup::new(group, jitter));
            };
            ledger += frame::visit_timed(bytes, &mut catalogue, keep)?.ledger;
        }
        for device_groups in &mut groups {
            device_groups.sort_by_key(|timed| timed.group.period.start);
        }
        Ok(Self { catalogue, ledger, groups })
    }

    /// Returns the blocks of a series whose periods overlap the window. An unknown series has none.
    pub fn blocks(
        &self,
        series: u32,
        window: Range<Time>,
    ) -> impl Iterator<Item = (&StoredGroup, &StoredBlock)> {
        let groups = if series < self.catalogue.series_count() {
            self.overlapping(self.catalogue.series(series).device.into(), window)
        } else {
            &[]
        };
        groups.iter().flat_map(move |TimedGroup { group, .. }| {
            let first = group.blocks.partition_point(|block| block.series < series.into());
            let blocks =
                group.blocks[first..].iter().take_while(move |block| block.series == i64::from(series));
            blocks.map(move |block| (group, block))
        })
    }

    pub fn reading_count(&self, series: u32) -> u64 {
        self.blocks(series, ALL_TIME).map(|(_, block)| u64::from(block.summary.total.count)).sum()
    }

    /// Returns the sorted names of the dimensions that any device has.
    pub fn dimensions(&self) -> Vec<String> {
        let all = (0..self.catalogue.device_count()).flat_map(|device| self.catalogue.dimensions(device));
        all.map(|(name, _)| name).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// Returns a device's groups whose periods overlap the window. All periods of a run have one length,
    /// so the groups are ordered by their ends as well as by their starts.
    fn overlapping(&self, device: i64, window: Range<Time>) -> &[TimedGroup] {
        let groups = self.groups.get(device as usize).map_or(&[][..], Vec::as_slice);
        let groups = &groups[..groups.partition_point(|timed| timed.group.period.start < window.end)];
        let end = |period: Period| period.start + period.length;
        &groups[groups.partition_point(|timed| end(timed.group.period) <= window.start)..]
    }
}

/// Returns the value of a 1 among a block's integers, such as 0.01 for readings with two decimals.
pub fn unit_size(block: &StoredBlock) -> f64 {
    10_f64.powi(block.summary.exponent)
}

/// Passes each value to the visitor, until the visitor asks to stop.
fn visit_each<T>(mut values: impl Iterator<Item = T>, visit: Visitor<'_, T>) -> Result<(), SourceError> {
    let _ = values.try_for_each(visit);
    Ok(())
}

impl DataSource for MemoryStore {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        let all = (0..self.catalogue.series_count()).map(|id| self.catalogue.series(id));
        let names: BTreeSet<_> = all.map(|series| (series.measure, series.text)).collect();
        let measures = names.into_iter().map(|(name, text)| Measure { name: name.into(), text, unit: None });
        let name = self.catalogue.stream().unwrap_or_default().into();
        Ok(vec![Table { name, dimensions: self.dimensions(), measures: measures.collect() }])
    }

    fn devices(&self, _table: &str) -> Result<Vec<Device>, SourceError> {
        let device = |id: u32| Device {
            id: id.into(),
            gateway: crate::FILE_GATEWAY.into(),
            dimensions: self.catalogue.dimensions(id).into(),
            series: Vec::new(),
        };
        let mut devices: Vec<_> = (0..self.catalogue.device_count()).map(device).collect();
        for id in 0..self.catalogue.series_count() {
            let info = self.catalogue.series(id);
            let series = Series { id: id.into(), measure: info.measure.into(), text: info.text };
            devices[info.device as usize].series.push(series);
        }
        Ok(devices)
    }

    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<(), SourceError> {
        visit_each(self.blocks(series as u32, window).map(|(_, block)| block.summary), visit)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        visit_each(
            self.overlapping(device, window).iter().map(|timed| (timed.group.period, timed.group.rows)),
            visit,
        )
    }

    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, StoredGroup>,
    ) -> Result<(), SourceError> {
        self.timed_groups(device, series, window, &mut |timed| visit(timed.group))
    }

    fn timed_groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<(), SourceError> {
        let narrowed = |TimedGroup { group, timing, .. }: &TimedGroup| {
            let blocks = group.blocks.iter().filter(|block| series.contains(&block.series));
            let group =
                StoredGroup { blocks: blocks.cloned().collect(), clock: group.clock.clone(), ..*group };
            TimedGroup::new(group, timing.clone())
        };
        visit_each(self.overlapping(device, window).iter().map(narrowed), visit)
    }

    fn missing(&self, _table: &str, _window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        // Every frame of the run is here, so no readings are lost or still to come.
        Ok(Vec::new())
    }
}
