//! The partitions of the tables that the schema marks `PARTITIONED`.
//!
//! Such a table is divided by its column `aged`, and each part by the month of its column `period`, which is the start of
//! a period of readings in milliseconds. In this order there are at most four tables between the root and the rows,
//! however many months there are, and a statement has that many fewer to plan and to lock.
//!
//! A partition is created when its first row is inserted, and `space` drops it once it is empty.

use anyhow::{Result, ensure};
use jiff::ToSpan;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;

use super::client::TimedClient;
use super::locks;
use crate::database::backend::Lock;

/// A time outside these years comes from a wrong clock. All earlier times share one partition and all
/// later ones another, so that such a clock cannot create a table for each month that it makes up.
const MONTHS_START: Date = date(2000, 1, 1);
const MONTHS_END: Date = date(2100, 1, 1);
/// The last stage of retention.
const MAX_AGED: i64 = 3;

#[derive(Debug, PartialEq)]
pub(super) struct Partition {
    /// What is added to the table's name after the age, such as `2024_02`.
    suffix: String,
    aged: i64,
    /// The values of `period` that belong here, in milliseconds.
    periods: std::ops::Range<i64>,
}

fn milliseconds(day: Date) -> Result<i64> {
    Ok(day.to_zoned(TimeZone::UTC)?.timestamp().as_millisecond())
}

impl Partition {
    /// Returns the partition for a row with these values of `aged` and `period`.
    pub(super) fn holding(aged: i64, period: i64) -> Result<Self> {
        ensure!((0..=MAX_AGED).contains(&aged), "the data is damaged: a row has {aged} in its column aged");
        let first = milliseconds(MONTHS_START)?;
        let end = milliseconds(MONTHS_END)?;
        let (suffix, periods) = if period < first {
            ("early".into(), i64::MIN..first)
        } else if period >= end {
            ("late".into(), end..i64::MAX)
        } else {
            let month = TimeZone::UTC.to_datetime(jiff::Timestamp::from_millisecond(period)?).date();
            let month = month.first_of_month();
            (month.strftime("%Y_%m").to_string(), milliseconds(month)?..milliseconds(month + 1.month())?)
        };
        Ok(Self { suffix, aged, periods })
    }

    pub(super) fn holds(&self, aged: i64, period: i64) -> bool {
        self.aged == aged && self.periods.contains(&period)
    }

    /// Creates this partition of `table` unless it exists, and keeps it from being dropped until the transaction ends.
    pub(super) fn ensure(&self, client: &TimedClient<'_>, table: &str) -> Result<()> {
        let Self { suffix, aged, periods } = self;
        let parent = format!("{table}_aged{aged}");
        let name = format!("{parent}_{suffix}");
        // The insert would take the same lock, but only after the partition had been looked for.
        let lock_and_find = format!(
            "LOCK TABLE ONLY {table} IN ROW EXCLUSIVE MODE; SELECT 1 WHERE to_regclass('{name}') IS NOT NULL"
        );
        if client.finds_row(&lock_and_find)? {
            return Ok(());
        }
        client.batch(&locks::statements(&[Lock::Schema]))?;
        // Another central may have created either table while this one waited for the lock.
        let exists = |name: &str| {
            client.finds_row(&format!(
                "SELECT 1 FROM pg_tables WHERE schemaname = 'weir' AND tablename = '{name}'"
            ))
        };
        // Attaching a table, unlike creating it as a partition, neither waits for readers and writers nor holds them up.
        if !exists(&parent)? {
            client.batch(&format!(
                "CREATE TABLE {parent} (LIKE {table} INCLUDING STORAGE) PARTITION BY RANGE (period);
                 ALTER TABLE {table} ATTACH PARTITION {parent} FOR VALUES IN ({aged})"
            ))?;
        }
        if !exists(&name)? {
            client.batch(&format!(
                "CREATE TABLE {name} (LIKE {table} INCLUDING STORAGE);
                 ALTER TABLE {parent} ATTACH PARTITION {name} FOR VALUES FROM ('{}') TO ('{}')",
                periods.start, periods.end
            ))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_period_has_one_partition() {
        let mut partition = Partition::holding(0, i64::MIN).unwrap();
        let mut count = 1;
        while partition.periods.end < i64::MAX {
            assert_eq!(Partition::holding(0, partition.periods.end - 1).unwrap(), partition);
            let next = Partition::holding(0, partition.periods.end).unwrap();
            assert_eq!(next.periods.start, partition.periods.end);
            partition = next;
            count += 1;
        }
        assert_eq!(count, 1_202);
        assert_eq!(Partition::holding(0, 1_709_251_199_999).unwrap().suffix, "2024_02");
    }
}
