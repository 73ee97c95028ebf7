//! Reading stored readings, for the query engine and for the checks of an import.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use weir_cdm::frame::Period;
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{
    BlockSummary, Device, Series, Subject, Subtotal, SubtotalRequest, TimedGroup, Visitor,
};

use super::keys::{DAY_MILLIS, subject_key};
use super::scan::Scan;
use super::subtotals::{Batch, MAX_BATCH_SUBJECTS};
use super::v1;
use crate::database::{FromRow, Reader, Row};

/// Scans readings by the id of a device or a series, which must come from [`Scanner::devices`].
///
/// It should be used within one transaction, because it keeps what it has learnt of the store.
pub(crate) struct Scanner<'a> {
    db: &'a Reader,
    owners: RefCell<HashMap<Subject, Owner>>,
}

/// The device and the source that a subject belongs to.
#[derive(Clone, Copy)]
struct Owner {
    source: i64,
    device: i64,
    longest_period_millis: i64,
}

/// A series with its device and source.
struct SeriesRow {
    source: i64,
    longest_period_millis: i64,
    device: i64,
    gateway: String,
    dimensions_json: String,
    series: Series,
}

impl FromRow for SeriesRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            source: row.get(0)?,
            longest_period_millis: row.get(7)?,
            device: row.get(1)?,
            gateway: row.get(2)?,
            dimensions_json: row.get(3)?,
            series: Series { id: row.get(4)?, measure: row.get(5)?, text: row.get(6)? },
        })
    }
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(db: &'a Reader) -> Self {
        Self { db, owners: RefCell::default() }
    }

    /// Returns a stream's devices at every gateway, with their series.
    pub(crate) fn devices(&self, stream: &str) -> Result<Vec<Device>> {
        let sql = "SELECT source, device.id, gateway, dimensions, series.id, name, text, longest_period
                   FROM source JOIN device ON source = source.id JOIN series ON device = device.id
                   JOIN measure ON measure.id = measure WHERE source.stream = ? ORDER BY device.id, series.id";
        let mut devices = Vec::<Device>::new();
        for row in self.db.all::<SeriesRow>(sql, [stream])? {
            let SeriesRow { source, device, longest_period_millis, .. } = row;
            let subjects = [Subject::Device(device), Subject::Series(row.series.id)];
            let owner = Owner { source, device, longest_period_millis };
            self.owners.borrow_mut().extend(subjects.map(|subject| (subject, owner)));
            match devices.last_mut() {
                Some(last) if last.id == device => last.series.push(row.series),
                _ => {
                    let dimensions: BTreeMap<String, String> = serde_json::from_str(&row.dimensions_json)?;
                    devices.push(Device {
                        id: device,
                        gateway: row.gateway,
                        dimensions: dimensions.into_iter().collect(),
                        series: vec![row.series],
                    });
                }
            }
        }
        Ok(devices)
    }

    /// Returns the id of the source that a device belongs to.
    pub(crate) fn source_of_device(&self, device: i64) -> Result<i64> {
        Ok(self.owner(Subject::Device(device))?.source)
    }

    /// Visits the totals of a series in each period that overlaps `window`.
    pub(crate) fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<()> {
        match self.scan(Subject::Series(series), window)? {
            AnyScan::Current(scan) => scan.totals(series, visit),
            AnyScan::V1(scan) => scan.totals(series, visit),
        }
    }

    /// Visits the period and the number of rows of each group of a device that overlaps `window`.
    pub(crate) fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<()> {
        match self.scan(Subject::Device(device), window)? {
            AnyScan::Current(scan) => scan.row_counts(visit),
            AnyScan::V1(scan) => scan.row_counts(device, visit),
        }
    }

    /// Visits each group of a device that overlaps `window`, with the blocks of the given series.
    pub(crate) fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<()> {
        match self.scan(Subject::Device(device), window)? {
            AnyScan::Current(scan) => scan.groups(series, visit),
            AnyScan::V1(scan) => scan.groups(device, series, visit),
        }
    }

    /// Does the work of [`DataSource::subtotals`](weir_query::source::DataSource::subtotals).
    pub(crate) fn subtotals(
        &self,
        request: &SubtotalRequest<'_>,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<()> {
        if request.window.is_empty() {
            return Ok(());
        }
        let mut batches = BTreeMap::<(i64, usize), Batch>::new();
        for (index, &subject) in request.subjects.iter().enumerate() {
            if let AnyScan::V1(scan) = self.scan(subject, request.window.clone())? {
                if scan.subtotals(subject, visit)?.is_break() {
                    return Ok(());
                }
                continue;
            }
            let Owner { source, device, longest_period_millis } = self.owner(subject)?;
            let batch = batches
                .entry((longest_period_millis, index / MAX_BATCH_SUBJECTS))
                .or_insert_with(|| Batch { longest_period_millis, ..Batch::default() });
            batch.sources.insert(source);
            batch.subjects.entry(device).or_default().insert(subject);
        }
        for batch in batches.values() {
            if batch.visit(self.db, request, visit)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Does the work of [`DataSource::latest_end`](weir_query::source::DataSource::latest_end), with a few look-ups in
    /// indexes. Any recent group of a device is taken to have each of its series.
    pub(crate) fn latest_end(&self, subject: Subject, before: Time) -> Result<Option<Time>> {
        if self.db.v1_suffix().is_some() {
            return Ok(Some(Time::MAX));
        }
        let Owner { device, longest_period_millis, .. } = self.owner(subject)?;
        // Periods differ in length, so the one that starts last need not be the one that ends last.
        let sql = "SELECT max(period + length) FROM recent WHERE device = ?1 AND period <= ?3
                   AND period >= (SELECT max(period) FROM recent WHERE device = ?1 AND period <= ?3) - ?4
                   UNION ALL SELECT max(period + length) FROM day_total WHERE subject = ?2 AND period <= ?3
                   AND period >= (SELECT max(period) FROM day_total WHERE subject = ?2 AND period <= ?3) - ?5";
        let last_millis = before.saturating_sub(1).div_euclid(MILLISECOND);
        let values = [
            device,
            subject_key(subject),
            last_millis,
            longest_period_millis,
            longest_period_millis.max(DAY_MILLIS),
        ];
        let ends = self.db.all::<Option<i64>>(sql, values)?;
        Ok(ends.into_iter().flatten().max().map(|end| end.saturating_mul(MILLISECOND)))
    }

    fn owner(&self, subject: Subject) -> Result<Owner> {
        self.owners.borrow().get(&subject).copied().context("no table has that device or series")
    }

    fn scan(&self, subject: Subject, window: Range<Time>) -> Result<AnyScan<'a>> {
        let Owner { source, device, longest_period_millis } = self.owner(subject)?;
        let db = self.db;
        Ok(match db.v1_suffix() {
            Some(suffix) => AnyScan::V1(v1::Scan { db, suffix, source, longest_period_millis, window }),
            None => AnyScan::Current(Scan { db, device, longest_period_millis, window }),
        })
    }
}

/// A backup or a replica of the first release is read without being migrated.
enum AnyScan<'a> {
    Current(Scan<'a>),
    V1(v1::Scan<'a>),
}
