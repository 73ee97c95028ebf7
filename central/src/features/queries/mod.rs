//! The store as the query engine sees it.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use weir_cdm::frame::Period;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_query::source::{
    CounterPolicy, Device, Group, Measure, Missing, Series, Source, SourceError, Summary, Table, Visitor,
};

use super::scans::Scan;
use super::sql::Transaction;
use super::{GatewayRow, Store, Tables};
use crate::api::GatewayState;
use crate::completeness;

/// The store at one instant. Ingest goes on meanwhile.
pub struct Snapshot<'a> {
    tables: &'a Tables,
    now: Time,
    attended: bool,
    /// In milliseconds.
    longest_period: i64,
    /// Of the devices and series that the engine has been told of.
    sources: RefCell<HashMap<Owned, i64>>,
    /// By source, its running policy, once a counter has needed it.
    policies: RefCell<HashMap<i64, Option<Policy>>>,
    _transaction: Option<Transaction<'a>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Owned {
    Device(i64),
    Series(i64),
}

impl Store {
    pub fn snapshot(&self, now: Time) -> Result<Snapshot<'_>> {
        let transaction = self.begin_reading()?;
        Ok(Snapshot { _transaction: Some(transaction), ..self.as_source(now)? })
    }
}

impl Tables {
    /// For use inside a transaction.
    pub(crate) fn as_source(&self, now: Time) -> Result<Snapshot<'_>> {
        let longest_period = self
            .first("SELECT coalesce(max(longest_period), 0) FROM source", [])?
            .map_or(0, |(length,)| length);
        Ok(Snapshot {
            tables: self,
            now,
            attended: self.is_attended()?,
            longest_period,
            sources: RefCell::default(),
            policies: RefCell::default(),
            _transaction: None,
        })
    }

    pub(crate) fn streams(&self) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for (name,) in self.all::<(String,)>("SELECT DISTINCT stream FROM source ORDER BY stream", [])? {
            let dimensions = self
                .all("SELECT name FROM dimension WHERE stream = ? ORDER BY id", [&name])?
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
}

fn failure(error: anyhow::Error) -> SourceError {
    SourceError(format!("cannot read the store: {error:#}"))
}

impl Snapshot<'_> {
    /// No gateway counts as online while nobody would hear it go.
    pub(crate) fn as_far_as_known(&self, gateway: GatewayRow) -> GatewayRow {
        if gateway.state == GatewayState::Online && !self.attended {
            return GatewayRow { state: GatewayState::Offline, since: None, ..gateway };
        }
        gateway
    }

    fn scan(&self, of: Owned, window: Range<Time>) -> Result<Scan<'_>> {
        let source = *self.sources.borrow().get(&of).context("no table has that device or series")?;
        Ok(Scan { tables: self.tables, source, longest_period: self.longest_period, window })
    }

    fn read_counter_policy(&self, device: i64, measure: &str) -> Result<Option<CounterPolicy>> {
        let source =
            *self.sources.borrow().get(&Owned::Device(device)).context("no table has that device")?;
        let mut policies = self.policies.borrow_mut();
        let policy = match policies.entry(source) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let row = self
                    .tables
                    .first::<(Option<String>,)>("SELECT running_policy FROM source WHERE id = ?", [source])?;
                unknown.insert(row.and_then(|(text,)| Policy::from_toml(&text?).ok()))
            }
        };
        Ok(policy.as_ref().and_then(|policy| CounterPolicy::of(policy, measure)))
    }

    fn read_devices(&self, stream: &str) -> Result<Vec<Device>> {
        let sql = "SELECT source, device.id, gateway, dimensions, series.id, name, text FROM source JOIN device ON source = source.id
                   JOIN series ON device = device.id JOIN measure ON measure.id = measure WHERE source.stream = ? ORDER BY device.id, series.id";
        let mut devices = Vec::<Device>::new();
        for (source, id, gateway, dimensions, series, measure, text) in
            self.tables.all::<(i64, _, _, String, _, _, _)>(sql, [stream])?
        {
            self.sources.borrow_mut().extend([(Owned::Device(id), source), (Owned::Series(series), source)]);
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
        self.read_devices(table).map_err(failure)
    }

    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, Summary>,
    ) -> Result<(), SourceError> {
        self.scan(Owned::Series(series), window).and_then(|scan| scan.totals(series, visit)).map_err(failure)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        self.scan(Owned::Device(device), window)
            .and_then(|scan| scan.row_counts(device, visit))
            .map_err(failure)
    }

    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, Group>,
    ) -> Result<(), SourceError> {
        self.scan(Owned::Device(device), window)
            .and_then(|scan| scan.groups(device, series, None, visit))
            .map_err(failure)
    }

    fn counter_policy(&self, device: i64, measure: &str) -> Result<Option<CounterPolicy>, SourceError> {
        self.read_counter_policy(device, measure).map_err(failure)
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
                let gateway = self.as_far_as_known(self.tables.known_gateway(&source.gateway)?);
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
