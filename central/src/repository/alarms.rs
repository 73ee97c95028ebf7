//! Alarms, each once however often it is sent.

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::value::RawValue;
use weir_cdm::alarm::Alarm;
use weir_cdm::control;
use weir_cdm::time::{Time, rfc3339};

use super::Tables;
use super::sql::params;
use crate::api::AlarmEvent;

/// For each stream at each gateway, beside those that are still raised.
const KEPT: u32 = 1_000;

impl Tables {
    pub fn add_alarm(&self, source: i64, alarm: &Alarm, now: Time) -> Result<()> {
        let content = control::encode(alarm);
        let subject = control::encode(&(&alarm.name, &alarm.measure, &alarm.dimensions, alarm.limit));
        let [whole, subject] = [&content, &subject].map(|bytes| digest(&SHA256, bytes).as_ref().to_vec());
        let known = self.first::<(i64,)>(
            "SELECT id FROM alarm WHERE source = ? AND digest = ?",
            params![source, whole],
        )?;
        if known.is_some() {
            return Ok(());
        }
        self.run(
            "UPDATE alarm SET active = 0 WHERE source = ? AND subject = ? AND active = 1",
            params![source, subject],
        )?;
        self.run(
            "INSERT INTO alarm (source, digest, subject, content, received, active, published) VALUES (?, ?, ?, ?, ?, ?, 0)",
            params![source, whole, subject, content, now, alarm.raised],
        )?;
        let old = "DELETE FROM alarm WHERE source = ?1 AND active = 0 AND published = 1
                   AND id <= (SELECT id FROM alarm WHERE source = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        self.run(old, params![source, KEPT]).map(drop)
    }

    fn alarms_where(&self, condition: &str) -> Result<Vec<AlarmEvent>> {
        let sql = format!(
            "SELECT alarm.id, gateway, stream, content, received FROM alarm JOIN source ON source.id = alarm.source WHERE {condition}"
        );
        let events = self.all::<(_, _, _, Vec<u8>, _)>(&sql, [])?.into_iter().map(
            |(id, gateway, stream, content, received)| {
                let Alarm { name, measure, dimensions, limit, raised, time, value, suppressed } =
                    control::decode(&content)?;
                Ok(AlarmEvent {
                    alarm: name,
                    id,
                    raised,
                    gateway,
                    stream,
                    dimensions: dimensions.into_iter().collect(),
                    measure,
                    limit: limit.to_string(),
                    value: RawValue::from_string(value.to_string())?,
                    time: rfc3339(time),
                    received: rfc3339(received),
                    suppressed,
                })
            },
        );
        events.collect()
    }

    /// Those that are raised now, or else the latest hundred of any kind. Newest first.
    pub fn alarms(&self, active: bool) -> Result<Vec<AlarmEvent>> {
        self.alarms_where(if active {
            "active = 1 ORDER BY alarm.id DESC"
        } else {
            "true ORDER BY alarm.id DESC LIMIT 100"
        })
    }

    pub fn has_unpublished_alarms(&self) -> Result<bool> {
        Ok(self.first::<(i64,)>("SELECT id FROM alarm WHERE published = 0 LIMIT 1", [])?.is_some())
    }

    pub fn take_unpublished_alarms(&self) -> Result<Vec<AlarmEvent>> {
        let alarms = self.alarms_where("published = 0 ORDER BY alarm.id LIMIT 500")?;
        for alarm in &alarms {
            self.run("UPDATE alarm SET published = 1 WHERE id = ?", [alarm.id])?;
        }
        Ok(alarms)
    }

    pub fn retire_alarm(&self, id: i64) -> Result<()> {
        self.run("UPDATE alarm SET active = 0 WHERE id = ?", [id]).map(drop)
    }
}
