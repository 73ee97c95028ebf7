//! The store as the query engine sees it.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::Time;
use weir_query::source::{
    Device, Group, Measure, Missing, Series, Source, SourceError, Summary, Table, Visitor,
};

use super::{Store, Tables};
use crate::completeness;

/// The store at one instant. Ingest goes on meanwhile.
pub struct Snapshot<'a> {
    tables: &'a Tables,
    now: Time,
    /// In milliseconds.
    longest_period: i64,
    _transaction: rusqlite::Transaction<'a>,
}

impl Store {
    pub fn snapshot(&self, now: Time) -> Result<Snapshot<'_>> {
        let transaction = self.0.0.unchecked_transaction()?;
        let longest_period = self
            .first("SELECT coalesce(max(longest_period), 0) FROM source", [])?
            .map_or(0, |(length,)| length);
        Ok(Snapshot { tables: self, now, longest_period, _transaction: transaction })
    }
}

fn failure(error: anyhow::Error) -> SourceError {
    SourceError(format!("cannot read the store: {error:#}"))
}

impl Tables {
    fn streams(&self) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for (name,) in self.all::<(String,)>("SELECT DISTINCT stream FROM source ORDER BY stream", [])? {
            let dimensions = self
                .all("SELECT name FROM dimension WHERE stream = ? ORDER BY rowid", [&name])?
                .into_iter()
                .map(|(name,)| name)
                .collect();
            let measures =
                self.all("SELECT name, text, unit FROM measure WHERE stream = ? ORDER BY id", [&name])?;
            tables.push(Table {
                name,
                dimensions,
                measures: measures
                    .into_iter()
                    .map(|(name, text, unit)| Measure { name, text, unit })
                    .collect(),
            });
        }
        Ok(tables)
    }

    pub(super) fn devices(&self, stream: &str) -> Result<Vec<Device>> {
        let sql = "SELECT device.id, gateway, dimensions, series.id, name, text FROM source JOIN device ON source = source.id
                   JOIN series ON device = device.id JOIN measure ON measure.id = measure WHERE source.stream = ? ORDER BY device.id, series.id";
        let mut devices = Vec::<Device>::new();
        for (id, gateway, dimensions, series, measure, text) in
            self.all::<(_, _, String, _, _, _)>(sql, [stream])?
        {
            let series = Series { id: series, measure, text };
            match devices.last_mut().filter(|device| device.id == id) {
                Some(device) => device.series.push(series),
                None => {
                    let dimensions =
                        serde_json::from_str::<BTreeMap<_, _>>(&dimensions)?.into_iter().collect();
                    devices.push(Device { id, gateway, dimensions, series: vec![series] });
                }
            }
        }
        Ok(devices)
    }
}

impl Source for Snapshot<'_> {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        self.tables.streams().map_err(failure)
    }

    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError> {
        self.tables.devices(table).map_err(failure)
    }

    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, Summary>,
    ) -> Result<(), SourceError> {
        self.tables.scan_totals(series, self.longest_period, &window, visit).map_err(failure)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        self.tables.scan_row_counts(device, self.longest_period, &window, visit).map_err(failure)
    }

    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, Group>,
    ) -> Result<(), SourceError> {
        self.tables.scan_groups(device, series, None, self.longest_period, &window, visit).map_err(failure)
    }

    fn static_tables(&self) -> Result<Vec<String>, SourceError> {
        self.tables.static_names().map_err(failure)
    }

    fn static_table(&self, name: &str) -> Result<weir_query::StaticTable, SourceError> {
        self.tables.static_content(name).map_err(failure)
    }

    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        let of_all = || -> Result<_> {
            let mut missing = Vec::new();
            for source in self.tables.sources_of_stream(table)? {
                let gateway = self.tables.known_gateway(&source.gateway)?;
                missing.extend(completeness::missing(
                    &gateway,
                    table,
                    &self.tables.spans(source.id)?,
                    &self.tables.losses(source.id)?,
                    &window,
                    self.now,
                ));
            }
            Ok(missing)
        };
        of_all().map_err(failure)
    }
}
