//! The queue of alarms that central, the server, has not acknowledged yet.
//!
//! An alarm says that a series (one measure of one device) has passed a limit, or has come back. The queue is a
//! table in the spool, the gateway's SQLite database, so it outlasts outages and restarts.

use anyhow::Result;
use rusqlite::{Connection, params};
use weir_cdm::alarm::{Alarm, AlarmMessage};
use weir_cdm::control;

use super::Spool;

/// With this many in the queue, a new alarm replaces the earlier ones of its series and limit. The readings
/// behind those are still in frames.
const MAX_PENDING_ALARMS: usize = 1_000;

/// An alarm in the queue.
pub(crate) struct PendingAlarm {
    /// The number by which central acknowledges it. Later alarms have higher numbers.
    pub id: u64,
    pub stream: String,
    pub message: AlarmMessage,
}

impl PendingAlarm {
    /// Returns the form in which an alarm is sent to central.
    pub fn into_wire(self) -> (u64, String, AlarmMessage) {
        (self.id, self.stream, self.message)
    }
}

impl Spool {
    /// Queues alarms. One that is in the queue already, because its slice is being replayed, is not added twice.
    pub(crate) fn add_alarms(&self, stream: &str, alarms: &[AlarmMessage]) -> Result<()> {
        self.write(|database| {
            let mut add = database.prepare_cached("INSERT OR IGNORE INTO alarm VALUES (NULL, ?, ?)")?;
            for message in alarms {
                let mut message = message.clone();
                let removed = remove_superseded(database, stream, &message.alarm)?;
                message.alarm.suppressed = message.alarm.suppressed.saturating_add(removed);
                add.execute(params![stream, control::encode(&message)])?;
            }
            Ok(())
        })
    }

    /// Returns the oldest alarms in the queue, in order.
    pub(crate) fn alarms(&self, max_alarms: usize) -> Result<Vec<PendingAlarm>> {
        let database = self.database();
        let mut oldest = database.prepare_cached("SELECT id, stream, body FROM alarm ORDER BY id LIMIT ?")?;
        let mut rows = oldest.query([max_alarms])?;
        let mut alarms = Vec::new();
        while let Some(row) = rows.next()? {
            let body: Vec<u8> = row.get(2)?;
            alarms.push(PendingAlarm {
                id: row.get(0)?,
                stream: row.get(1)?,
                message: control::decode(&body)?,
            });
        }
        Ok(alarms)
    }

    /// Returns whether any alarm is in the queue.
    pub(crate) fn has_alarms(&self) -> Result<bool> {
        Ok(self.database().prepare_cached("SELECT 1 FROM alarm")?.exists([])?)
    }

    pub(crate) fn remove_alarms(&self, ids: &[u64]) -> Result<()> {
        self.write(|database| {
            let mut remove = database.prepare_cached("DELETE FROM alarm WHERE id = ?")?;
            for &id in ids {
                remove.execute([id as i64])?;
            }
            Ok(())
        })
    }
}

/// If the queue is full, removes the alarms that `latest` supersedes. Returns how many raisings those
/// stood for, so that `latest` can report them as suppressed.
fn remove_superseded(database: &Connection, stream: &str, latest: &Alarm) -> Result<u64> {
    let pending: usize = database.query_row("SELECT count(*) FROM alarm", [], |row| row.get(0))?;
    if pending < MAX_PENDING_ALARMS {
        return Ok(0);
    }
    let mut of_stream = database.prepare_cached("SELECT id, body FROM alarm WHERE stream = ?")?;
    let rows: Vec<(i64, Vec<u8>)> =
        of_stream.query_map([stream], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let mut raisings = 0_u64;
    for (id, body) in rows {
        let alarm: Alarm = control::decode(&body)?;
        let is_same_subject = alarm.name == latest.name
            && alarm.measure == latest.measure
            && alarm.dimensions == latest.dimensions
            && alarm.limit == latest.limit;
        if is_same_subject && alarm.time < latest.time {
            database.execute("DELETE FROM alarm WHERE id = ?", [id])?;
            raisings = raisings.saturating_add(alarm.suppressed);
            if alarm.raised {
                raisings = raisings.saturating_add(1);
            }
        }
    }
    Ok(raisings)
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
        spool.add_alarms("s", &[alarm("calm", 0).into()]).unwrap();
        (0..3_000).for_each(|time| spool.add_alarms("s", &[alarm("flapping", time).into()]).unwrap());
        let kept: Vec<_> =
            spool.alarms(9_999).unwrap().into_iter().map(|pending| pending.message.alarm).collect();
        assert!(
            kept.len() <= MAX_PENDING_ALARMS
                && kept[0].measure == "calm"
                && kept.last().unwrap().time == 2_999
        );
        assert_eq!(kept.iter().map(|alarm| alarm.suppressed + u64::from(alarm.raised)).sum::<u64>(), 1_500);
    }
}
