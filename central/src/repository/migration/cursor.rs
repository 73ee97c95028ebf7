//! How far the old readings are copied, and the check that all of them are.

use anyhow::{Context, Result, ensure};

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::repository::readings::DAY_MILLIS;
use crate::repository::readings::v1::{self, Counts, GroupKey};

/// The row of the table `migration`. Sources are copied by rising id, and a source's groups by rising key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cursor {
    pub source: i64,
    /// The source's groups before this key are copied.
    pub next: GroupKey,
    /// How much time to read for the next segment. A busy source would otherwise have most of its day read in vain.
    pub span_millis: i64,
    pub groups: u64,
    pub blocks: u64,
    /// The readings of the blocks that were too damaged to be kept.
    pub lost_readings: u64,
}

impl FromRow for Cursor {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            source: row.get(0)?,
            next: GroupKey { start_millis: row.get(1)?, slice: row.get(2)? },
            span_millis: row.get(3)?,
            groups: row.get(4)?,
            blocks: row.get(5)?,
            lost_readings: row.get(6)?,
        })
    }
}

impl Cursor {
    pub const START: Self = Self {
        source: 0,
        next: GroupKey::first_at(i64::MIN),
        span_millis: DAY_MILLIS,
        groups: 0,
        blocks: 0,
        lost_readings: 0,
    };

    pub fn load(db: &Reader) -> Result<Self> {
        Ok(db.first("SELECT * FROM migration", [])?.unwrap_or(Self::START))
    }

    pub fn save(&self, tx: &Transaction<'_>) -> Result<()> {
        let Self { source, next, span_millis, groups, blocks, lost_readings } = self;
        tx.run("DELETE FROM migration", [])?;
        tx.run(
            "INSERT INTO migration VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![source, next.start_millis, next.slice, span_millis, groups, blocks, lost_readings],
        )
    }

    /// Moves to the start of a source.
    pub fn begin_source(&mut self, source: i64) {
        *self = Self { source, next: Self::START.next, span_millis: Self::START.span_millis, ..*self };
    }

    /// Fails unless `new` has all that the old tables have. Its rows and readings are taken from its daily totals.
    pub fn check(&self, old: &v1::Tables<'_>, new: &Reader) -> Result<()> {
        let sql = "SELECT coalesce(sum(CASE WHEN subject < 0 THEN count END), 0),
                          coalesce(sum(CASE WHEN subject > 0 THEN count END), 0) FROM day_total";
        let (rows, readings): (u64, u64) = new.first(sql, [])?.context("a sum has no result")?;
        let copied = Counts {
            groups: self.groups,
            rows,
            blocks: self.blocks,
            readings: readings + self.lost_readings,
        };
        let expected = old.counts()?;
        ensure!(
            copied == expected,
            "the old tables have {expected}, but {copied} could be copied, so they are kept as they are. The store is \
             damaged, as when a row of `total{0}` has no row in `sequence{0}`; delete such rows, or restore a backup",
            old.suffix
        );
        Ok(())
    }
}
