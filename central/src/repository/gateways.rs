//! Gateways: their state, what they last reported, and the times in which they were not listening.
//!
//! A *report* is a gateway's status message, of which only the latest is kept. Its part about the connection to
//! central, the *link report*, is in the table `link`. An *unobserved* time is one in which the gateway was not
//! listening to its devices. It is recorded so that answers over it can say that readings may have been missed.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use weir_cdm::control::link::LinkReport;
use weir_cdm::control::{self, Report};
use weir_cdm::time::Time;

use crate::database::{FromRow, Given, Params, Reader, Row, Transaction, params};
use crate::model::{GatewayRow, GatewayState, bad_request};

/// Beyond this, the two unobserved times that are closest to each other are joined into one.
const MAX_UNOBSERVED_PER_GATEWAY: usize = 100;

fn parse_state(word: &str) -> Result<GatewayState> {
    GatewayState::from_stored(word)
        .with_context(|| format!("the store is damaged: a gateway's state is {word:?}"))
}

impl FromRow for GatewayRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let report: Option<Vec<u8>> = row.get(4)?;
        let link: Option<Vec<u8>> = row.get(5)?;
        Ok(Self {
            id: row.get(0)?,
            state: parse_state(&row.get::<String>(1)?)?,
            since: row.get(2)?,
            last_contact: row.get(3)?,
            report: report.map(|bytes| control::decode(&bytes)).transpose()?,
            link: link.map(|bytes| control::decode(&bytes)).transpose()?,
            duplicate_until: row.get(6)?,
            reported: row.get(7)?,
        })
    }
}

fn select(db: &Reader, condition: &str, values: impl Params) -> Result<Vec<GatewayRow>> {
    let sql = format!(
        "SELECT id, state, since, last_contact, gateway.report, link.report, duplicate_until, reported
         FROM gateway LEFT JOIN {} ON link.gateway = id WHERE {condition} ORDER BY id",
        db.table_or_empty("link")
    );
    db.all(&sql, values)
}

/// Returns every gateway, sorted by id.
pub(crate) fn all(db: &Reader) -> Result<Vec<GatewayRow>> {
    select(db, "true", [])
}

pub fn find(db: &Reader, id: &str) -> Result<Option<GatewayRow>> {
    Ok(select(db, "id = ?", [id])?.pop())
}

/// Returns a gateway that must exist. If it does not, the error is a `BadRequest`.
pub fn require(db: &Reader, id: &str) -> Result<GatewayRow> {
    match find(db, id)? {
        Some(gateway) => Ok(gateway),
        None => bad_request!("no gateway is called {id:?}; `weir status` lists them"),
    }
}

/// Adds a gateway. One that exists keeps its state.
pub fn add(tx: &Transaction<'_>, id: &str, state: GatewayState) -> Result<()> {
    tx.run("INSERT INTO gateway (id, state) VALUES (?, ?) ON CONFLICT DO NOTHING", [id, state.as_str()])
}

/// Records that gateways were heard from, except those that are revoked, and returns the state of each. A gateway that
/// is new is added as offline.
pub(crate) fn touch<'a>(
    tx: &Transaction<'_>,
    ids: BTreeSet<&'a str>,
    now: Time,
) -> Result<HashMap<&'a str, GatewayState>> {
    let mut given = Given::new("id, heard");
    ids.iter().try_for_each(|id| given.push(params![id, now]))?;
    let sql = "INSERT INTO gateway SELECT id, 'offline', heard, heard, NULL FROM given WHERE true
               ON CONFLICT (id) DO UPDATE SET last_contact = excluded.last_contact WHERE gateway.state != 'revoked'
               RETURNING id, state";
    let touched: HashMap<String, String> =
        tx.run_returning_for::<(String, String)>(&given, sql)?.into_iter().collect();
    let state = |id: &str| touched.get(id).map_or(Ok(GatewayState::Revoked), |word| parse_state(word));
    ids.into_iter().map(|id| Ok((id, state(id)?))).collect()
}

/// Sets a gateway's state and, if that is a change, the time since which it has had it.
pub(crate) fn set_state(tx: &Transaction<'_>, id: &str, state: GatewayState, now: Time) -> Result<()> {
    let sql = "UPDATE gateway SET state = ?2, since = ?3 WHERE id = ?1 AND state != ?2";
    tx.run(sql, params![id, state.as_str(), now])
}

/// Marks every online gateway as offline.
pub(crate) fn set_all_offline(tx: &Transaction<'_>, now: Time) -> Result<()> {
    tx.run("UPDATE gateway SET state = 'offline', since = ? WHERE state = 'online'", [now])
}

pub fn set_report(tx: &Transaction<'_>, id: &str, report: &Report) -> Result<()> {
    tx.run("UPDATE gateway SET report = ? WHERE id = ?", params![control::encode(report), id])
}

/// Stores the time of a gateway's latest report, and its part about the link. `None` records that it had none.
pub(crate) fn set_link_report(
    tx: &Transaction<'_>,
    id: &str,
    report: Option<&LinkReport>,
    now: Time,
) -> Result<()> {
    let sql = "INSERT INTO link VALUES (?1, ?2, NULL, ?3) ON CONFLICT (gateway) DO UPDATE SET report = ?2, reported = ?3";
    tx.run(sql, params![id, report.map(control::encode), now])
}

/// Records that two gateways are taken to be using this id until the given time.
pub(crate) fn set_duplicate_until(tx: &Transaction<'_>, id: &str, until: Time) -> Result<()> {
    let sql = "INSERT INTO link VALUES (?1, NULL, ?2, NULL) ON CONFLICT (gateway) DO UPDATE SET duplicate_until = ?2";
    tx.run(sql, params![id, until])
}

/// Records a time in which a gateway was not listening to its devices. Adding it again changes nothing.
pub(crate) fn add_unobserved(tx: &Transaction<'_>, id: &str, time: RangeInclusive<Time>) -> Result<()> {
    merge_unobserved(tx, id, time)?;
    let times = unobserved(tx, id)?;
    if times.len() > MAX_UNOBSERVED_PER_GATEWAY {
        let distance = |pair: &&[RangeInclusive<Time>]| pair[1].start().abs_diff(*pair[0].end());
        if let Some([earlier, later]) = times.windows(2).min_by_key(distance) {
            merge_unobserved(tx, id, *earlier.start()..=*later.end())?;
        }
    }
    Ok(())
}

/// Returns the times in which a gateway was not listening, earliest first.
fn unobserved(db: &Reader, id: &str) -> Result<Vec<RangeInclusive<Time>>> {
    let sql = "SELECT earliest, latest FROM unobserved WHERE gateway = ? ORDER BY earliest";
    Ok(db.all::<(Time, Time)>(sql, [id])?.into_iter().map(|(from, to)| from..=to).collect())
}

/// Stores `time` and the stored times that overlap it as one row.
fn merge_unobserved(tx: &Transaction<'_>, id: &str, time: RangeInclusive<Time>) -> Result<()> {
    let (mut from, mut to) = time.into_inner();
    let overlapping = "DELETE FROM unobserved WHERE gateway = ? AND latest >= ? AND earliest <= ?
                       RETURNING earliest, latest";
    for (earliest, latest) in tx.run_returning::<(Time, Time)>(overlapping, params![id, from, to])? {
        from = from.min(earliest);
        to = to.max(latest);
    }
    tx.run("INSERT INTO unobserved VALUES (?, ?, ?)", params![id, from, to])
}
