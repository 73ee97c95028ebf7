//! Finds the newest reading of a series or a device without reading its history.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{Subject, TimedGroup};

use super::chunks::{self, ChunkRef};
use super::keys::{millis_of, stop_millis, subject_key};
use super::recent::RecentRow;
use crate::database::Reader;
use crate::repository::encoding::group;

/// A device's dimensions, and the end of the last period in which it has readings.
pub(crate) type LastPeriod = (Vec<(String, String)>, Time);

/// Returns the [`LastPeriod`] of each of a source's devices that has any readings.
pub(crate) fn last_periods(db: &Reader, source: i64) -> Result<Vec<LastPeriod>> {
    let sql = "SELECT dimensions, (SELECT max(stop) FROM (
                   SELECT * FROM (SELECT period + length AS stop FROM recent WHERE recent.device = device.id
                                  ORDER BY period DESC LIMIT 1) AS uncompacted
                   UNION ALL
                   SELECT * FROM (SELECT stop FROM chunk WHERE subject = -device.id
                                  ORDER BY period DESC, stop DESC LIMIT 1) AS compacted
               ) AS latest) FROM device WHERE source = ? ORDER BY id";
    let mut devices = Vec::new();
    for (dimensions, end_millis) in db.all::<(String, Option<i64>)>(sql, [source])? {
        let dimensions: BTreeMap<String, String> = serde_json::from_str(&dimensions)?;
        devices.extend(
            end_millis.map(|end| (dimensions.into_iter().collect(), end.saturating_mul(MILLISECOND))),
        );
    }
    Ok(devices)
}

/// Visits the groups of a series that overlap a window, roughly from the newest to the oldest. `visit` returns the
/// time of the newest reading that it has taken so far, and groups that end by that time are left out.
pub(crate) fn visit_groups(
    db: &Reader,
    device: i64,
    series: i64,
    window: &Range<Time>,
    mut visit: impl FnMut(TimedGroup) -> Result<Option<Time>>,
) -> Result<()> {
    let (first, last) = millis_of(window).into_inner();
    let mut newest = None;
    let is_too_old =
        |stop_millis: i64, newest: Option<Time>| Some(stop_millis.saturating_mul(MILLISECOND)) <= newest;
    let may_be_newer = |period: Period, newest| !is_too_old(stop_millis(period), newest);

    let sql = "SELECT period, length, slice, device, content FROM recent
               WHERE device = ? AND period + length > ? AND period <= ? ORDER BY period DESC, slice DESC";
    for row in db.all::<RecentRow>(sql, [device, first, last])? {
        if may_be_newer(row.period, newest) {
            newest = visit(group::decode(row.period, row.slice, &row.content, |id| id == series)?)?;
        }
    }
    let sql = "SELECT segment, start, slice, stop FROM chunk
               WHERE subject = ? AND stop > ? AND start <= ? ORDER BY stop DESC";
    for chunk in db.all::<ChunkRef>(sql, [subject_key(Subject::Series(series)), first, last])? {
        if is_too_old(chunk.extent.stop_millis, newest) {
            break;
        }
        for timed in chunks::groups(db, device, &[series], &chunk, Some(window))?.into_iter().rev() {
            if may_be_newer(timed.group.period, newest) {
                newest = visit(timed)?;
            }
        }
    }
    Ok(())
}
