//! Alarms that central has not heard yet.

use anyhow::Result;
use rusqlite::params;
use weir_cdm::alarm::Alarm;
use weir_cdm::control;

use super::Spool;

/// Beyond this the oldest go. The readings behind them are still in frames.
const KEPT: u32 = 1_000;

impl Spool {
    /// An alarm that waits already, from a slice that is being run again, is not added twice.
    pub fn add_alarms(&self, stream: &str, alarms: &[Alarm]) -> Result<()> {
        self.write(|database| {
            let mut add = database.prepare_cached("INSERT OR IGNORE INTO alarm VALUES (NULL, ?, ?)")?;
            alarms
                .iter()
                .try_for_each(|alarm| add.execute(params![stream, control::encode(alarm)]).map(drop))?;
            let older =
                "DELETE FROM alarm WHERE id IN (SELECT id FROM alarm ORDER BY id DESC LIMIT -1 OFFSET ?)";
            if let dropped @ 1.. = database.prepare_cached(older)?.execute([KEPT])? {
                tracing::error!("{KEPT} alarms wait for central, so the {dropped} oldest are given up");
            }
            Ok(())
        })
    }

    /// The oldest ones, each with its number and stream.
    pub fn alarms(&self, at_most: usize) -> Result<Vec<(u64, String, Alarm)>> {
        let database = self.database();
        let mut oldest = database.prepare_cached("SELECT id, stream, body FROM alarm ORDER BY id LIMIT ?")?;
        let rows = oldest.query_map([at_most], |row| <(u64, String, Vec<u8>)>::try_from(row))?;
        rows.map(|row| {
            let (id, stream, body) = row?;
            Ok((id, stream, control::decode(&body)?))
        })
        .collect()
    }

    /// The number of the newest alarm that waits.
    pub fn newest_alarm(&self) -> Result<Option<u64>> {
        Ok(self.database().prepare_cached("SELECT max(id) FROM alarm")?.query_row([], |row| row.get(0))?)
    }

    pub fn remove_alarms(&self, ids: &[u64]) -> Result<()> {
        self.write(|database| {
            let mut remove = database.prepare_cached("DELETE FROM alarm WHERE id = ?")?;
            Ok(ids.iter().try_for_each(|&id| remove.execute([id as i64]).map(drop))?)
        })
    }
}
