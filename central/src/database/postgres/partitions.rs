//! The monthly partitions of the tables that the schema marks `BY MONTH`.
//!
//! These tables are partitioned by their column `period`, which is the start of a period of readings
//! in milliseconds. A partition is created when its first row is inserted.

use anyhow::Result;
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

#[derive(Debug, PartialEq)]
pub(super) struct Partition {
    /// What is added to the table's name, such as `2024_02`.
    suffix: String,
    /// The values of `period` that belong here, in milliseconds.
    pub periods: std::ops::Range<i64>,
}

fn milliseconds(day: Date) -> Result<i64> {
    Ok(day.to_zoned(TimeZone::UTC)?.timestamp().as_millisecond())
}

impl Partition {
    /// Returns the partition for a period that starts at this millisecond.
    pub(super) fn holding(period: i64) -> Result<Self> {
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
        Ok(Self { suffix, periods })
    }

    /// Creates this partition of `table` unless it exists.
    pub(super) fn ensure(&self, client: &TimedClient<'_>, table: &str) -> Result<()> {
        let name = format!("{table}_{}", self.suffix);
        if client.is_true("SELECT to_regclass($1) IS NOT NULL", &[&name])? {
            return Ok(());
        }
        client.batch(&locks::statement(Lock::Schema))?;
        // Another central may have created the partition while this one waited for the lock.
        let exists = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1";
        if !client.query(exists, &[&name])?.is_empty() {
            return Ok(());
        }
        // Attaching a table, unlike creating it as a partition, does not wait for queries to end.
        client.batch(&format!(
            "CREATE TABLE {name} (LIKE {table}); ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM ('{}') TO ('{}')",
            self.periods.start, self.periods.end
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_period_has_one_partition() {
        let mut partition = Partition::holding(i64::MIN).unwrap();
        let mut count = 1;
        while partition.periods.end < i64::MAX {
            assert_eq!(Partition::holding(partition.periods.end - 1).unwrap(), partition);
            let next = Partition::holding(partition.periods.end).unwrap();
            assert_eq!(next.periods.start, partition.periods.end);
            partition = next;
            count += 1;
        }
        assert_eq!(count, 1_202);
        assert_eq!(Partition::holding(1_709_251_199_999).unwrap().suffix, "2024_02");
    }
}
