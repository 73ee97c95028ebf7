//! PLACEHOLDER with the final interface: PostgreSQL's copy of each period's totals.

use anyhow::Result;
use weir_query::source::StoredGroup;

use super::keys::Selection;
use super::segments::Segment;
use crate::database::{Reader, Transaction};

/// Gathers the totals of one source's groups. It does nothing on SQLite.
pub(crate) struct PeriodTotals;

impl PeriodTotals {
    pub(crate) fn new(_db: &Reader) -> Self {
        Self
    }

    pub(crate) fn add(&mut self, _device: i64, _group: &StoredGroup) {}

    pub(crate) fn store_as_recent(self, _tx: &Transaction<'_>, _source: i64) -> Result<()> {
        Ok(())
    }

    pub(crate) fn store_in_segment(self, _tx: &Transaction<'_>, _segment: &Segment) -> Result<()> {
        Ok(())
    }
}

pub(super) fn remove_recent(_tx: &Transaction<'_>, _selection: &Selection) -> Result<()> {
    Ok(())
}

pub(super) fn remove_segment(_tx: &Transaction<'_>, _segment: &Segment) -> Result<()> {
    Ok(())
}

/// Fills the copy from all recent groups and segments, after those were copied from another store.
pub(crate) fn rebuild(_tx: &Transaction<'_>) -> Result<()> {
    Ok(())
}
