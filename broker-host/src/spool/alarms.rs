//! Alarms that central has not heard yet.

use anyhow::Result;
use rusqlite::{Connection, params};
use weir_cdm::alarm::Alarm;
use weir_cdm::control;

use super::Spool;

/// Beyond this only each series' latest is kept. The readings behind the others are still in frames.
const KEPT: usize = 1_000;

impl Spool {
    /// An alarm that waits already, from a slice that is being run again, is not added twice.
    pub fn add_alarms(&self, stream: &str, alarms: &[Alarm]) -> Result<()> {
        self.write(|database| {
            let mut add = database.prepare_cached("INSERT OR IGNORE INTO alarm VALUES (NULL, ?, ?)")?;
            for alarm in alarms {
                let given_up = remove_superseded(database, stream, alarm)?;
                let alarm = Alarm { suppressed: alarm.suppressed.saturating_add(given_up), ..alarm.clone() };
                add.execute(params![stream, control::encode(&alarm)])?;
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

/// Makes room if too many wait, and gives the number of raisings that go untold by it.
fn remove_superseded(database: &Connection, stream: &str, latest: &Alarm) -> Result<u64> {
    if database.query_row("SELECT count(*) FROM alarm", [], |row| row.get::<_, usize>(0))? < KEPT {
        return Ok(0);
    }
    let mut waiting = database.prepare_cached("SELECT id, body FROM alarm WHERE stream = ?")?;
    let rows: Vec<(i64, Vec<u8>)> =
        waiting.query_map([stream], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let subject =
        |alarm: &Alarm| (alarm.name.clone(), alarm.measure.clone(), alarm.dimensions.clone(), alarm.limit);
    let mut untold = 0_u64;
    for (id, body) in rows {
        let alarm: Alarm = control::decode(&body)?;
        if subject(&alarm) == subject(latest) && alarm.time < latest.time {
            database.execute("DELETE FROM alarm WHERE id = ?", [id])?;
            untold = untold.saturating_add(alarm.suppressed).saturating_add(alarm.raised.into());
        }
    }
    Ok(untold)
}

#[cfg(test)]
mod tests {
    use weir_cdm::alarm::{Comparison, Limit};
    use weir_cdm::decimal::Decimal;

    use super::*;

    #[test]
    fn a_long_outage_keeps_each_series_latest_alarm_and_counts_the_rest() {
        let spool = Spool::in_memory(u64::MAX).unwrap();
        let alarm = |measure: &str, time: i64| Alarm {
            name: "high".into(),
            measure: measure.into(),
            dimensions: Vec::new(),
            limit: Limit(Comparison::Above, Decimal::ONE),
            raised: time % 2 == 1,
            time,
            value: Decimal::ONE,
            suppressed: 0,
        };
        spool.add_alarms("s", &[alarm("calm", 0)]).unwrap();
        (0..3_000).for_each(|time| spool.add_alarms("s", &[alarm("flapping", time)]).unwrap());
        let kept = spool.alarms(9_999).unwrap();
        assert!(kept.len() <= KEPT && kept[0].2.measure == "calm" && kept.last().unwrap().2.time == 2_999);
        assert_eq!(
            kept.iter().map(|(_, _, alarm)| alarm.suppressed + u64::from(alarm.raised)).sum::<u64>(),
            1_500
        );
    }
}
