//! Gateways: who they are, and what they last said.

use anyhow::Result;
use weir_cdm::control::link::LinkReport;
use weir_cdm::control::{self, Notice, Report};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{Time, rfc3339};
use weir_mqtt::tls::Fingerprint;

use super::Tables;
use super::sql::{Params, params};
use crate::api::{self, GatewayState};
use crate::controller::Usage;
use crate::refuse;

const NOTICES_KEPT: u32 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct GatewayRow {
    pub id: String,
    pub state: GatewayState,
    /// When it entered that state.
    pub since: Option<Time>,
    pub last_contact: Option<Time>,
    pub report: Option<Report>,
    /// The link's part of that report. A gateway of the first release sends none.
    pub link: Option<LinkReport>,
    /// Until then, two gateways are taken to have this id.
    pub duplicate_until: Option<Time>,
}

impl GatewayRow {
    pub fn is_duplicate(&self, now: Time) -> bool {
        self.duplicate_until.is_some_and(|until| now < until)
    }
}

/// One stream at one gateway.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceRow {
    pub id: i64,
    pub gateway: String,
    pub stream: String,
    pub frames: u64,
    pub frame_bytes: u64,
    /// Of the stored slices, so without what is lost.
    pub ledger: Ledger,
    pub running_policy: Option<String>,
    pub wanted_policy: Option<String>,
    pub wanted_version: u64,
    pub pinned: bool,
    pub usage: Usage,
}

fn word(state: GatewayState) -> String {
    format!("{state:?}").to_lowercase()
}

impl Tables {
    fn gateways_where(&self, condition: &str, values: impl Params) -> Result<Vec<GatewayRow>> {
        let sql = format!(
            "SELECT id, state, since, last_contact, gateway.report, link.report, duplicate_until
             FROM gateway LEFT JOIN {} ON link.gateway = id WHERE {condition} ORDER BY id",
            self.table_or_empty("link")
        );
        let rows = self.all::<(_, String, _, _, Option<Vec<u8>>, Option<Vec<u8>>, _)>(&sql, values)?;
        rows.into_iter()
            .map(|(id, state, since, last_contact, report, link, duplicate_until)| {
                Ok(GatewayRow {
                    id,
                    state: serde_json::from_value(state.into())?,
                    since,
                    last_contact,
                    report: report.map(|bytes| control::decode(&bytes)).transpose()?,
                    link: link.map(|bytes| control::decode(&bytes)).transpose()?,
                    duplicate_until,
                })
            })
            .collect()
    }

    pub fn gateways(&self) -> Result<Vec<GatewayRow>> {
        self.gateways_where("true", [])
    }

    pub fn gateway(&self, id: &str) -> Result<Option<GatewayRow>> {
        Ok(self.gateways_where("id = ?", [id])?.pop())
    }

    pub fn known_gateway(&self, id: &str) -> Result<GatewayRow> {
        match self.gateway(id)? {
            Some(gateway) => Ok(gateway),
            None => refuse!("no gateway is called {id:?}; `weir status` lists them"),
        }
    }

    pub fn add_gateway(&self, id: &str, state: GatewayState) -> Result<()> {
        self.run(
            "INSERT INTO gateway (id, state) VALUES (?, ?) ON CONFLICT DO NOTHING",
            params![id, word(state)],
        )
        .map(drop)
    }

    /// Notes that a gateway was heard from, unless it is revoked. Gives its state.
    pub fn touch_gateway(&self, id: &str, now: Time) -> Result<GatewayState> {
        let sql = "INSERT INTO gateway VALUES (?1, 'offline', ?2, ?2, NULL) ON CONFLICT (id) DO UPDATE SET last_contact = ?2 WHERE gateway.state != 'revoked' RETURNING state";
        match self.first::<(String,)>(sql, params![id, now])? {
            Some((state,)) => Ok(serde_json::from_value(state.into())?),
            None => Ok(GatewayState::Revoked),
        }
    }

    pub fn set_state(&self, id: &str, state: GatewayState, now: Time) -> Result<()> {
        self.run(
            "UPDATE gateway SET state = ?2, since = ?3 WHERE id = ?1 AND state != ?2",
            params![id, word(state), now],
        )
        .map(drop)
    }

    pub fn set_all_offline(&self, now: Time) -> Result<()> {
        self.run("UPDATE gateway SET state = 'offline', since = ? WHERE state = 'online'", [now]).map(drop)
    }

    pub fn set_report(&self, id: &str, report: &Report) -> Result<()> {
        self.run("UPDATE gateway SET report = ? WHERE id = ?", params![control::encode(report), id]).map(drop)
    }

    pub fn source_id(&self, gateway: &str, stream: &str) -> Result<i64> {
        self.find_or_insert(
            "SELECT id FROM source WHERE gateway = ? AND stream = ?",
            "INSERT INTO source (gateway, stream) VALUES (?, ?)",
            params![gateway, stream],
        )
    }

    fn sources_where(&self, condition: &str, values: impl Params) -> Result<Vec<SourceRow>> {
        let sql = format!(
            "SELECT id, gateway, stream, frames, frame_bytes, ledger, running_policy, wanted_policy, wanted_version, pinned, sums
             FROM source WHERE {condition} ORDER BY gateway, stream"
        );
        let rows = self.all::<(_, _, _, _, _, String, _, _, _, _, String)>(&sql, values)?;
        rows.into_iter()
            .map(|row| {
                Ok(SourceRow {
                    id: row.0,
                    gateway: row.1,
                    stream: row.2,
                    frames: row.3,
                    frame_bytes: row.4,
                    ledger: serde_json::from_str(&row.5)?,
                    running_policy: row.6,
                    wanted_policy: row.7,
                    wanted_version: row.8,
                    pinned: row.9,
                    usage: serde_json::from_str(&row.10)?,
                })
            })
            .collect()
    }

    pub fn sources(&self) -> Result<Vec<SourceRow>> {
        self.sources_where("true", [])
    }

    pub fn source(&self, id: i64) -> Result<Option<SourceRow>> {
        Ok(self.sources_where("id = ?", [id])?.pop())
    }

    pub fn sources_of_stream(&self, stream: &str) -> Result<Vec<SourceRow>> {
        self.sources_where("stream = ?", [stream])
    }

    pub fn sources_of_gateway(&self, gateway: &str) -> Result<Vec<SourceRow>> {
        self.sources_where("gateway = ?", [gateway])
    }

    pub fn add_notice(&self, source: i64, notice: &Notice, now: Time) -> Result<()> {
        self.run(
            "DELETE FROM notice WHERE source = ? AND topic = ? AND cause = ?",
            params![source, notice.topic, notice.cause],
        )?;
        self.run(
            "INSERT INTO notice (source, time, topic, cause, sample) VALUES (?, ?, ?, ?, ?)",
            params![source, now, notice.topic, notice.cause, notice.sample.as_deref().map(str::as_bytes)],
        )?;
        self.run("DELETE FROM notice WHERE source = ?1 AND id <= (SELECT id FROM notice WHERE source = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)", params![source, NOTICES_KEPT]).map(drop)
    }

    pub fn notices(&self, source: i64) -> Result<Vec<api::Notice>> {
        let sql = "SELECT time, topic, cause, sample FROM notice WHERE source = ? ORDER BY id DESC";
        let notice = |(time, topic, cause, sample): (_, _, _, Option<Vec<u8>>)| {
            let sample = sample.map(|bytes| String::from_utf8_lossy(&bytes).into());
            api::Notice { time: rfc3339(time), topic, cause, sample }
        };
        Ok(self.all(sql, [source])?.into_iter().map(notice).collect())
    }

    /// A new credential lets a revoked gateway back in. Its old ones stay revoked.
    pub fn add_credential(&self, gateway: &str, fingerprint: &Fingerprint) -> Result<()> {
        self.add_gateway(gateway, GatewayState::Offline)?;
        self.run("UPDATE gateway SET state = 'offline' WHERE id = ? AND state = 'revoked'", [gateway])?;
        self.run("INSERT INTO credential VALUES (?, ?, 0)", params![fingerprint, gateway]).map(drop)
    }

    pub fn revoke(&self, gateway: &str, now: Time) -> Result<()> {
        self.known_gateway(gateway)?;
        self.set_state(gateway, GatewayState::Revoked, now)?;
        self.nudge()?;
        self.run("UPDATE credential SET revoked = 1 WHERE gateway = ?", [gateway]).map(drop)
    }

    pub fn holder(&self, fingerprint: &Fingerprint) -> Result<Option<String>> {
        Ok(self
            .first("SELECT gateway FROM credential WHERE fingerprint = ? AND revoked = 0", [fingerprint])?
            .map(|(gateway,)| gateway))
    }

    /// Each credential's gateway and fingerprint, and whether it is revoked.
    pub fn credentials(&self) -> Result<Vec<(String, Fingerprint, bool)>> {
        self.all("SELECT gateway, fingerprint, revoked FROM credential ORDER BY gateway", [])
    }

    pub fn revocations(&self) -> Result<u64> {
        Ok(self.first("SELECT count(*) FROM credential WHERE revoked = 1", [])?.map_or(0, |(count,)| count))
    }
}
