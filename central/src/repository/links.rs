//! What is known of gateways' links, and the times in which they were not listening.

use std::ops::RangeInclusive;

use anyhow::Result;
use weir_cdm::control::{self, link::LinkReport};
use weir_cdm::time::Time;

use super::Tables;
use super::sql::params;

/// For each gateway. Beyond it, the two times that are closest to each other become one.
const MAX_UNOBSERVED: usize = 100;

impl Tables {
    /// `None` records that the gateway's latest report had no such part.
    pub fn set_link_report(&self, gateway: &str, report: Option<&LinkReport>) -> Result<()> {
        let sql = "INSERT INTO link VALUES (?1, ?2, NULL) ON CONFLICT (gateway) DO UPDATE SET report = ?2";
        self.run(sql, params![gateway, report.map(control::encode)]).map(drop)
    }

    pub fn set_duplicate_until(&self, gateway: &str, until: Time) -> Result<()> {
        let sql =
            "INSERT INTO link VALUES (?1, NULL, ?2) ON CONFLICT (gateway) DO UPDATE SET duplicate_until = ?2";
        self.run(sql, params![gateway, until]).map(drop)
    }

    /// Returns the times in which a gateway was not listening, earliest first.
    fn unobserved(&self, gateway: &str) -> Result<Vec<RangeInclusive<Time>>> {
        let sql = "SELECT earliest, latest FROM unobserved WHERE gateway = ? ORDER BY earliest";
        Ok(self.all::<(Time, Time)>(sql, [gateway])?.into_iter().map(|(from, to)| from..=to).collect())
    }

    /// Adding a time again changes nothing.
    pub fn add_unobserved(&self, gateway: &str, time: RangeInclusive<Time>) -> Result<()> {
        self.merge_unobserved(gateway, time)?;
        let times = self.unobserved(gateway)?;
        if times.len() > MAX_UNOBSERVED {
            let distance = |pair: &&[RangeInclusive<Time>]| pair[1].start().abs_diff(*pair[0].end());
            if let Some([earlier, later]) = times.windows(2).min_by_key(distance) {
                self.merge_unobserved(gateway, *earlier.start()..=*later.end())?;
            }
        }
        Ok(())
    }

    fn merge_unobserved(&self, gateway: &str, time: RangeInclusive<Time>) -> Result<()> {
        let (mut from, mut to) = time.into_inner();
        let overlapping = "DELETE FROM unobserved WHERE gateway = ? AND latest >= ? AND earliest <= ?
                           RETURNING earliest, latest";
        for (earliest, latest) in self.all::<(Time, Time)>(overlapping, params![gateway, from, to])? {
            from = from.min(earliest);
            to = to.max(latest);
        }
        self.run("INSERT INTO unobserved VALUES (?, ?, ?)", params![gateway, from, to]).map(drop)
    }
}
