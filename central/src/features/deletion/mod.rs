//! Deleting readings, or saying which would be deleted.
//!
//! A [`Deletion`] goes through the *sources* that a request selects, each of which is one stream at one gateway, and then
//! through their streams. Every step is a short transaction that leaves a valid store, and all but a stream's last hold
//! up one gateway at most. A deletion that was cut short needs no recovery, because the same request finds what is left.

mod request;
mod results;

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::{Time, rfc3339};

use crate::api::{DeletedSource, DeletionReport, DeletionRequest, KeptReadings};
use crate::database::{Lock, Reader, Store, StoreError, Transaction};
use crate::model::{ALL_TIME, StoredDeletion, Tally};
use crate::repository::deletion::{self, LossKey};
use crate::repository::readings::census::{self, Census, Scope};
use crate::repository::readings::removal::Removal;
use request::Target;

/// A request that is being carried out. After a step has failed it must be dropped.
pub struct Deletion {
    times: Range<Time>,
    targets: Vec<Target>,
    /// The deletion from the first target that is not in the report yet, once it has begun.
    current: Option<SourceDeletion>,
    /// The streams whose results and columns have yet to be seen to.
    streams: BTreeSet<String>,
    report: DeletionReport,
    kept_readings: u64,
    /// The range that would take the kept readings too.
    wider_times: Range<Time>,
}

struct SourceDeletion {
    record: StoredDeletion,
    removal: Removal,
    losses: Vec<LossKey>,
    has_readings: bool,
}

impl Deletion {
    /// Checks a request, and changes nothing.
    pub fn new(db: &Reader, request: &DeletionRequest) -> Result<Self> {
        let times = request::times(request)?;
        let targets = request::targets(db, request)?;
        Ok(Self {
            streams: targets.iter().filter(|_| request.confirm).map(|target| target.stream.clone()).collect(),
            targets,
            current: None,
            report: DeletionReport { deleted: request.confirm, ..DeletionReport::default() },
            kept_readings: 0,
            wider_times: times.clone(),
            times,
        })
    }

    pub fn is_finished(&self) -> bool {
        self.report.sources.len() == self.targets.len() && self.streams.is_empty()
    }

    /// Returns the number of readings that have been deleted or counted so far.
    pub fn readings(&self) -> u64 {
        self.report.readings + self.current.as_ref().map_or(0, |current| current.removal.removed.readings)
    }

    /// Does the next step. Unless the request is confirmed, it only reads.
    pub fn step(&mut self, store: &Store, now: Time) -> Result<()> {
        let Some(target) = self.targets.get(self.report.sources.len()) else {
            return self.streams.pop_first().map_or(Ok(()), |stream| self.finish_stream(store, &stream));
        };
        let scope = Scope { source: target.source, times: self.times.clone() };
        if !self.report.deleted {
            self.add_to_report(take_census(store, &scope)?);
            return Ok(());
        }
        match self.current.take() {
            Some(SourceDeletion { record, removal, losses, has_readings: false }) => {
                let locks = vec![Lock::Writer, Lock::gateway(&target.gateway)];
                store.write_holding(locks, |tx| deletion::finish(tx, &record, &losses))?;
                log(target, &self.times, &removal.removed);
                let crossing =
                    if record.is_whole() { Tally::default() } else { take_census(store, &scope)?.crossing };
                self.add_to_report(Census { inside: removal.removed, crossing });
            }
            begun => {
                self.current = Some(store.write_for([target.gateway.as_str()], |tx| {
                    let mut current = begun.map_or_else(|| SourceDeletion::begin(tx, scope, now), Ok)?;
                    current.has_readings = current.removal.step(tx)?;
                    deletion::set_removed(tx, &current.record, &current.removal.removed)?;
                    Ok(current)
                })?);
            }
        }
        Ok(())
    }

    pub fn into_report(self) -> DeletionReport {
        let (from, to) = bounds(&self.wider_times);
        let kept =
            (self.kept_readings > 0).then_some(KeptReadings { readings: self.kept_readings, from, to });
        DeletionReport { kept, ..self.report }
    }

    /// Adds the first target that the report lacks.
    fn add_to_report(&mut self, Census { inside, crossing }: Census) {
        let Target { gateway, stream, still_running, .. } = &self.targets[self.report.sources.len()];
        let (from, to) = inside.periods.map(|periods| (rfc3339(periods.start), rfc3339(periods.end))).unzip();
        self.report.readings += inside.readings;
        self.report.sources.push(DeletedSource {
            gateway: gateway.clone(),
            stream: stream.clone(),
            devices: inside.devices.len() as u64,
            rows: inside.rows,
            readings: inside.readings,
            from,
            to,
            still_running: *still_running,
        });
        self.kept_readings += crossing.readings;
        if let Some(periods) = crossing.periods {
            self.wider_times =
                self.wider_times.start.min(periods.start)..self.wider_times.end.max(periods.end);
        }
    }

    fn finish_stream(&self, store: &Store, stream: &str) -> Result<()> {
        let targets = self.targets.iter().filter(|target| target.stream == stream);
        let gateways = targets.map(|target| target.gateway.as_str()).collect();
        store.write(|tx| results::revise(tx, &results::Deleted { stream, gateways, times: &self.times }))?;
        if self.times != ALL_TIME || !deletion::is_stream_cleared(store, stream)? {
            return Ok(());
        }
        // Every central's ingest keeps the membership as it is, so this lock keeps them all out.
        store.write_holding(vec![Lock::Writer, Lock::ChangeMembership], |tx| {
            // An import can last for minutes, and ingest must not wait for that.
            if !tx.try_lock_out_imports()? {
                let cause = format!(
                    "the readings of {stream} are deleted, but its columns cannot go while a file is being imported; repeat this afterwards"
                );
                return Err(StoreError::transient(&cause).into());
            }
            // A new gateway may have reported the stream meanwhile.
            if deletion::is_stream_cleared(tx, stream)? { deletion::remove_unused_columns(tx, stream) } else { Ok(()) }
        })
    }
}

impl SourceDeletion {
    fn begin(tx: &Transaction<'_>, scope: Scope, now: Time) -> Result<Self> {
        let record = deletion::begin(tx, scope.source, scope.times.clone(), now)?;
        let losses = if record.is_whole() { deletion::loss_keys(tx, scope.source)? } else { Vec::new() };
        Ok(Self { removal: Removal::new(scope, record.last_slice), record, losses, has_readings: true })
    }
}

fn take_census(store: &Store, scope: &Scope) -> Result<Census> {
    let _snapshot = store.begin_read()?;
    census::take(store, scope)
}

/// Returns the ends of a range as text, with `None` for an open one.
fn bounds(times: &Range<Time>) -> (Option<String>, Option<String>) {
    let Range { start, end } = *times;
    ((start != Time::MIN).then(|| rfc3339(start)), (end != Time::MAX).then(|| rfc3339(end)))
}

fn log(target: &Target, times: &Range<Time>, removed: &Tally) {
    let (from, to) = bounds(times);
    tracing::info!(
        "deleted {} readings of {} at {}, from {} to {}",
        removed.readings,
        target.stream,
        target.gateway,
        from.as_deref().unwrap_or("the first"),
        to.as_deref().unwrap_or("the last")
    );
}
