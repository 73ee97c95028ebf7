//! PostgreSQL's partitions of the tables that are kept `BY MONTH`, made when their first row comes.

use anyhow::Result;
use jiff::ToSpan;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;

use super::Lock;
use super::client::Calls;

/// Outside these years a clock is wrong, and gets no table for each month that it makes up.
const FIRST: Date = date(2000, 1, 1);
const END: Date = date(2100, 1, 1);

#[derive(Debug, PartialEq)]
pub struct Partition {
    suffix: String,
    /// The starts of its periods, in milliseconds.
    pub periods: std::ops::Range<i64>,
}

fn milliseconds(day: Date) -> Result<i64> {
    Ok(day.to_zoned(TimeZone::UTC)?.timestamp().as_millisecond())
}

impl Partition {
    pub fn holding(period: i64) -> Result<Self> {
        let (first, end) = (milliseconds(FIRST)?, milliseconds(END)?);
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

    /// Attaching a table, unlike creating it as a partition, does not wait for queries to end.
    pub fn ensure(&self, client: &Calls<'_>, table: &str) -> Result<()> {
        let name = format!("{table}_{}", self.suffix);
        if client.is_true("SELECT to_regclass($1) IS NOT NULL", &[&name])? {
            return Ok(());
        }
        client.batch(&Lock::Schema.statement())?;
        let made = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1";
        if !client.query(made, &[&name])?.is_empty() {
            return Ok(());
        }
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
            (partition, count) = (next, count + 1);
        }
        assert_eq!(count, 1_202);
        assert_eq!(Partition::holding(1_709_251_199_999).unwrap().suffix, "2024_02");
    }
}
