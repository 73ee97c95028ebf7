//! One run's frames, decoded, as a source for queries. Its ids are the catalogue's.

use std::ops::Range;

use weir_cdm::frame::{self, Catalogue, Period};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;
use weir_query::source::{
    Block, Device, Group, Measure, Missing, Series, Source, SourceError, Summary, Table, Visitor,
};

use crate::cause;

#[derive(Default)]
pub struct Store {
    pub catalogue: Catalogue,
    pub ledger: Ledger,
    /// For each device, by the start of the period and then by slice.
    groups: Vec<Vec<Group>>,
}

impl Store {
    pub fn decode(frames: &[Vec<u8>]) -> crate::Result<Self> {
        let Self { mut catalogue, mut ledger, mut groups } = Self::default();
        for (slice, bytes) in (0..).zip(frames) {
            let keep = |group: frame::Group| {
                let frame::Group { device, period, rows, clock, blocks } = group;
                let blocks = blocks
                    .into_iter()
                    .map(|block| Block::as_sent(block.series.into(), period, block))
                    .collect();
                groups.resize_with(groups.len().max(device as usize + 1), Vec::new);
                groups[device as usize].push(Group { slice, period, rows, clock, blocks });
            };
            ledger += frame::visit(bytes, &mut catalogue, keep).map_err(cause)?.ledger;
        }
        groups.iter_mut().for_each(|groups| groups.sort_by_key(|group| group.period.start));
        Ok(Self { catalogue, ledger, groups })
    }

    /// The blocks of a series whose periods overlap the window. An unknown series has none.
    pub fn blocks(&self, series: u32, window: Range<Time>) -> impl Iterator<Item = (&Group, &Block)> {
        let device = (series < self.catalogue.series_count()).then(|| self.catalogue.series(series).device);
        self.overlapping(device.map_or(-1, i64::from), window).iter().flat_map(move |group| {
            let from = group.blocks.partition_point(|block| block.series < series.into());
            let own = group.blocks[from..].iter().take_while(move |block| block.series == i64::from(series));
            own.map(move |block| (group, block))
        })
    }

    /// The names of all dimensions, of which a device may lack some.
    pub fn dimensions(&self) -> Vec<String> {
        let all = (0..self.catalogue.device_count()).flat_map(|device| self.catalogue.dimensions(device));
        all.map(|(name, _)| name).collect::<std::collections::BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// All periods of a run have one length, so their ends rise too.
    fn overlapping(&self, device: i64, window: Range<Time>) -> &[Group] {
        let groups = self.groups.get(device as usize).map_or(&[][..], Vec::as_slice);
        let groups = &groups[..groups.partition_point(|group| group.period.start < window.end)];
        &groups[groups.partition_point(|group| group.period.start + group.period.length <= window.start)..]
    }
}

fn give<T>(mut all: impl Iterator<Item = T>, visit: Visitor<'_, T>) -> Result<(), SourceError> {
    let _ = all.try_for_each(visit);
    Ok(())
}

impl Source for Store {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        let all = (0..self.catalogue.series_count()).map(|id| self.catalogue.series(id));
        let names: std::collections::BTreeSet<_> = all.map(|series| (series.measure, series.text)).collect();
        let measures = names.into_iter().map(|(name, text)| Measure { name: name.into(), text, unit: None });
        let name = self.catalogue.stream().unwrap_or_default().into();
        Ok(vec![Table { name, dimensions: self.dimensions(), measures: measures.collect() }])
    }

    fn devices(&self, _table: &str) -> Result<Vec<Device>, SourceError> {
        let device = |id: u32| Device {
            id: id.into(),
            gateway: crate::report::GATEWAY.into(),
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
        visit: Visitor<'_, Summary>,
    ) -> Result<(), SourceError> {
        give(self.blocks(series as u32, window).map(|(_, block)| block.summary), visit)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        give(self.overlapping(device, window).iter().map(|group| (group.period, group.rows)), visit)
    }

    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, Group>,
    ) -> Result<(), SourceError> {
        let narrowed = |group: &Group| {
            let blocks = group.blocks.iter().filter(|block| series.contains(&block.series));
            Group { blocks: blocks.cloned().collect(), clock: group.clock.clone(), ..*group }
        };
        give(self.overlapping(device, window).iter().map(narrowed), visit)
    }

    fn missing(&self, _table: &str, _window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        Ok(Vec::new())
    }
}
