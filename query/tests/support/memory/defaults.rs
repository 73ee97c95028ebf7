//! The store in memory as a source that leaves `subtotals` and `latest_end` to their defaults.

use std::ops::Range;

use weir_cdm::frame::Period;
use weir_cdm::time::Time;
use weir_query::StaticTable;
use weir_query::source::*;

use super::MemoryStore;

pub struct WithDefaults<'a>(pub &'a MemoryStore);

impl DataSource for WithDefaults<'_> {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        self.0.tables()
    }

    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError> {
        self.0.devices(table)
    }

    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<(), SourceError> {
        self.0.totals(series, window, visit)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        self.0.row_counts(device, window, visit)
    }

    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, StoredGroup>,
    ) -> Result<(), SourceError> {
        self.0.groups(device, series, window, visit)
    }

    fn timed_groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<(), SourceError> {
        self.0.timed_groups(device, series, window, visit)
    }

    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        self.0.missing(table, window)
    }

    fn counter_policy(&self, device: i64, measure: &str) -> Result<Option<CounterPolicy>, SourceError> {
        self.0.counter_policy(device, measure)
    }

    fn static_tables(&self) -> Result<Vec<String>, SourceError> {
        self.0.static_tables()
    }

    fn static_table(&self, name: &str) -> Result<StaticTable, SourceError> {
        self.0.static_table(name)
    }
}
