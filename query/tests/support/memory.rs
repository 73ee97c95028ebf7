//! A store in memory that the engine can query. It takes decoded frames, and imitates central's retention and
//! drill-down.

mod defaults;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use defaults::WithDefaults;
use weir_cdm::frame::{Catalogue, Jitter, Period, TimedFrame};
use weir_cdm::policy::Policy;
use weir_cdm::time::{Time, floor};
use weir_query::source::*;
use weir_query::{StaticTable, WantedBlock};

#[derive(Clone, Default)]
pub struct MemoryStore {
    tables: Vec<Table>,
    /// The devices, each at the index that is its id.
    pub devices: Vec<StoredDevice>,
    /// For each series, at the index that is its id, the index of its device.
    device_of_series: Vec<usize>,
    /// The number of frames added, which is the id of the latest slice.
    slices: i64,
    pub statics: Vec<StaticTable>,
    pub missing: Vec<Missing>,
    /// The policy of every stream, if the store knows it.
    pub policy: Option<Policy>,
    /// How many groups have been handed out with their items.
    pub groups_read: Cell<usize>,
    /// How many totals, subtotals and counts of rows have been handed out.
    pub totals_read: Cell<usize>,
    /// How many calls have asked about readings.
    pub calls: Cell<usize>,
    /// By how many nanoseconds `latest_end` is later than necessary.
    pub end_slack_nanos: i64,
}

/// A device with its stored groups.
#[derive(Clone)]
pub struct StoredDevice {
    table: String,
    device: Device,
    /// Ordered by the start of the period, and then by slice.
    pub groups: Vec<TimedGroup>,
    longest_period: i64,
}

impl MemoryStore {
    /// Stores a frame as a new slice.
    pub fn add(&mut self, gateway: &str, catalogue: &Catalogue, frame: impl Into<TimedFrame>) {
        let TimedFrame { frame, jitters, .. } = frame.into();
        self.slices += 1;
        for (group, jitter) in frame.groups.into_iter().zip(jitters) {
            let device =
                self.device(catalogue.stream().unwrap(), gateway, catalogue.dimensions(group.device));
            let period = group.period;
            let blocks = group.blocks.into_iter().map(|block| {
                StoredBlock::as_sent(self.series(device, catalogue, block.series), period, block)
            });
            let blocks = blocks.collect();
            let stored = &mut self.devices[device];
            let place = stored.groups.partition_point(|earlier| earlier.group.period.start <= period.start);
            let group =
                StoredGroup { slice: self.slices, period, rows: group.rows, clock: group.clock, blocks };
            stored.groups.insert(place, TimedGroup::new(group, jitter));
            stored.longest_period = stored.longest_period.max(period.length);
        }
    }

    fn table(&mut self, name: &str) -> &mut Table {
        if self.tables.iter().all(|table| table.name != name) {
            self.tables.push(Table {
                name: name.into(),
                dimensions: vec!["device".into()],
                measures: Vec::new(),
            });
        }
        self.tables.iter_mut().find(|table| table.name == name).unwrap()
    }

    /// Returns the index of a device, which is added if it is new.
    fn device(&mut self, table: &str, gateway: &str, dimensions: &[(String, String)]) -> usize {
        let known = self.devices.iter().position(|stored| {
            stored.table == table
                && stored.device.gateway == gateway
                && stored.device.dimensions == dimensions
        });
        known.unwrap_or_else(|| {
            let names = &mut self.table(table).dimensions;
            for (name, _) in dimensions {
                if !names.contains(name) {
                    names.push(name.clone());
                }
            }
            let id = self.devices.len();
            let device = Device {
                id: id as i64,
                gateway: gateway.into(),
                dimensions: dimensions.into(),
                series: Vec::new(),
            };
            self.devices.push(StoredDevice {
                table: table.into(),
                device,
                groups: Vec::new(),
                longest_period: 0,
            });
            id
        })
    }

    /// Returns the store's id for the catalogue's series `id`, which is added if it is new.
    fn series(&mut self, device: usize, catalogue: &Catalogue, id: u32) -> i64 {
        let info = catalogue.series(id);
        let all = &mut self.devices[device].device.series;
        if let Some(series) =
            all.iter().find(|series| series.measure == info.measure && series.text == info.text)
        {
            return series.id;
        }
        all.push(Series {
            id: self.device_of_series.len() as i64,
            measure: info.measure.into(),
            text: info.text,
        });
        self.device_of_series.push(device);
        let measure = Measure { name: info.measure.into(), text: info.text, unit: info.unit.map(Into::into) };
        let table = self.table(catalogue.stream().unwrap());
        if !table.measures.contains(&measure) {
            table.measures.push(measure);
        }
        self.device_of_series.len() as i64 - 1
    }

    fn groups_mut(&mut self) -> impl Iterator<Item = &mut TimedGroup> {
        self.devices.iter_mut().flat_map(|stored| &mut stored.groups)
    }

    /// Returns the store as frames of version 1 would have filled it.
    pub fn without_jitter(mut self) -> Self {
        self.groups_mut().for_each(|timed| timed.timing = Jitter::UNKNOWN.into());
        self
    }

    /// Replaces items with totals in the periods that start before `before`.
    pub fn aged(mut self, before: Time) -> Self {
        self.groups_mut().filter(|timed| timed.group.period.start < before).for_each(TimedGroup::age);
        self
    }

    /// Merges groups into periods of `length` nanoseconds, where those start before `before`.
    pub fn rolled_up(mut self, length: i64, before: Time) -> Self {
        for stored in &mut self.devices {
            let start = |timed: &TimedGroup| floor(timed.group.period.start, length);
            let chunks = stored.groups.chunk_by(|left, right| start(left) == start(right));
            let merged = chunks.flat_map(|groups| match start(&groups[0]) {
                start if start < before => {
                    vec![TimedGroup::roll_up(groups, Period { start, length }).unwrap()]
                }
                _ => groups.to_vec(),
            });
            stored.groups = merged.collect();
            stored.longest_period = length;
        }
        self
    }

    /// Returns the store as it would be after a drill-down. The wanted blocks, and their times, come from
    /// `raw`, which must hold the same slices in raw detail.
    pub fn drilled_down(&self, wanted: &[WantedBlock], raw: &Self) -> Self {
        let mut drilled_down = self.clone();
        let finer = raw.devices.iter().flat_map(|stored| &stored.groups);
        for (timed, TimedGroup { group: finer, .. }) in drilled_down.groups_mut().zip(finer) {
            for series in
                wanted.iter().filter(|wanted| wanted.slice == finer.slice).map(|wanted| wanted.series)
            {
                timed.group.blocks.retain(|block| block.series != series);
                for block in finer.blocks.iter().filter(|block| block.series == series) {
                    let rows = (0..block.summary.total.count).map(|reading| block.rows.row(reading));
                    let stamps: Vec<_> = rows.map(|row| finer.clock[row as usize]).collect();
                    assert!(timed.merge_clock(&stamps, Jitter::UNKNOWN));
                    timed.group.blocks.push(block.clone());
                }
            }
        }
        drilled_down
    }

    /// Returns the store as a source that leaves `subtotals` and `latest_end` to their defaults.
    pub fn with_defaults(&self) -> WithDefaults<'_> {
        WithDefaults(self)
    }

    /// Returns the groups of the subject's device that overlap the window.
    fn around(&self, subject: Subject, window: Range<Time>) -> impl Iterator<Item = &StoredGroup> {
        let device = match subject {
            Subject::Series(series) => self.device_of_series[series as usize],
            Subject::Device(device) => device as usize,
        };
        self.overlapping(device, window).map(|timed| &timed.group)
    }

    /// Returns a subject's subtotals. Those of whole periods are added up by bucket and unit, but apart for odd
    /// and even slices, since a real store also has several for one bucket.
    fn subtotals_of(&self, subject: Subject, request: &SubtotalRequest<'_>) -> Vec<Subtotal> {
        let mut apart = Vec::new();
        let mut sums = BTreeMap::<_, Subtotal>::new();
        for group in self.around(subject, request.window.clone()) {
            let Period { start, length } = group.period;
            let bucket = (request.bucket_around)(start);
            let is_whole =
                request.window.start <= start && start + length <= request.window.end.min(bucket.end);
            for own in own_subtotals(subject, group) {
                let key = (group.slice % 2, bucket.start, own.exponent, own.rounded);
                match sums.get(&key).map_or(Some(own), |known| known.plus(&own)).filter(|_| is_whole) {
                    Some(sum) => drop(sums.insert(key, sum)),
                    None => apart.push(own),
                }
            }
        }
        sums.into_values().chain(apart).collect()
    }

    fn visit_totals<T>(
        &self,
        all: impl Iterator<Item = T>,
        visit: Visitor<'_, T>,
    ) -> Result<(), SourceError> {
        self.calls.set(self.calls.get() + 1);
        visit_all(all.inspect(|_| self.totals_read.set(self.totals_read.get() + 1)), visit)
    }

    fn overlapping(&self, device: usize, window: Range<Time>) -> impl Iterator<Item = &TimedGroup> {
        let StoredDevice { groups, longest_period, .. } = &self.devices[device];
        let first = groups.partition_point(|timed| {
            timed.group.period.start.saturating_add(*longest_period) <= window.start
        });
        let early_enough =
            groups[first..].iter().take_while(move |timed| timed.group.period.start < window.end);
        early_enough.filter(move |timed| timed.group.period.start + timed.group.period.length > window.start)
    }
}

/// Returns a subtotal for each of a group's blocks of a series, or one for its rows.
fn own_subtotals(subject: Subject, group: &StoredGroup) -> Vec<Subtotal> {
    match subject {
        Subject::Device(device) => vec![Subtotal::of_rows(device, group.period, group.rows.into())],
        Subject::Series(series) => (group.blocks.iter().filter(|block| block.series == series))
            .map(|block| Subtotal::of_block(series, block.summary))
            .collect(),
    }
}

fn visit_all<T>(mut all: impl Iterator<Item = T>, visit: Visitor<'_, T>) -> Result<(), SourceError> {
    let _stopped = all.try_for_each(visit);
    Ok(())
}

impl DataSource for MemoryStore {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        Ok(self.tables.clone())
    }

    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError> {
        Ok(self
            .devices
            .iter()
            .filter(|stored| stored.table == table)
            .map(|stored| stored.device.clone())
            .collect())
    }

    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<(), SourceError> {
        let blocks = self
            .overlapping(self.device_of_series[series as usize], window)
            .flat_map(|timed| &timed.group.blocks);
        self.visit_totals(blocks.filter(|block| block.series == series).map(|block| block.summary), visit)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        self.visit_totals(
            self.overlapping(device as usize, window).map(|timed| (timed.group.period, timed.group.rows)),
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
        let groups = self.overlapping(device as usize, window).map(|TimedGroup { group, timing, .. }| {
            self.groups_read.set(self.groups_read.get() + 1);
            let blocks =
                group.blocks.iter().filter(|block| series.contains(&block.series)).cloned().collect();
            TimedGroup::new(StoredGroup { clock: group.clock.clone(), blocks, ..*group }, timing.clone())
        });
        self.calls.set(self.calls.get() + 1);
        visit_all(groups, visit)
    }

    fn subtotals(
        &self,
        request: &SubtotalRequest<'_>,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<(), SourceError> {
        let mut subjects = request.subjects.to_vec();
        subjects.sort();
        assert!(subjects.windows(2).all(|pair| pair[0] != pair[1]), "a subject is listed twice");
        let mut all: Vec<_> =
            subjects.iter().flat_map(|subject| self.subtotals_of(*subject, request)).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        self.visit_totals(all.into_iter(), visit)
    }

    fn latest_end(&self, subject: Subject, before: Time) -> Result<Option<Time>, SourceError> {
        self.calls.set(self.calls.get() + 1);
        let own =
            self.around(subject, Time::MIN..before).filter(|group| !own_subtotals(subject, group).is_empty());
        let end = own.map(|group| group.period.start + group.period.length).max();
        Ok(end.map(|end| end.saturating_add(self.end_slack_nanos)))
    }

    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        let nanoseconds = |text: &String| text.parse::<jiff::Timestamp>().unwrap().as_nanosecond();
        let matters = |missing: &&Missing| {
            missing.stream == table
                && missing.from.as_ref().is_none_or(|from| nanoseconds(from) < window.end.into())
                && missing.to.as_ref().is_none_or(|to| nanoseconds(to) >= window.start.into())
        };
        Ok(self.missing.iter().filter(matters).cloned().collect())
    }

    fn counter_policy(&self, _: i64, measure: &str) -> Result<Option<CounterPolicy>, SourceError> {
        Ok(self.policy.as_ref().and_then(|policy| CounterPolicy::of(policy, measure)))
    }

    fn static_tables(&self) -> Result<Vec<String>, SourceError> {
        Ok(self.statics.iter().map(|table| table.name.clone()).collect())
    }

    fn static_table(&self, name: &str) -> Result<StaticTable, SourceError> {
        Ok(self.statics.iter().find(|table| table.name == name).unwrap().clone())
    }
}
