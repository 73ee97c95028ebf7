//! Sources, each of which is one stream at one gateway: their policies, and sums over their frames.
//!
//! A *policy* is the TOML that says how a stream's messages are read and merged. The store has both the one that
//! the gateway runs and the one that an admin wants, as an order may take long to arrive. A *frame* is a message
//! of merged readings, and its *ledger* counts the original messages by what became of them. The *controller*
//! tunes the merging to fit queries and byte budgets, so a change that bears on it requests a *round*, one pass of
//! its work.

use anyhow::Result;
use weir_cdm::ledger::Ledger;

use super::controller;
use crate::database::{FromRow, Given, Params, Reader, Row, Transaction, params};
use crate::model::SourceRow;
use crate::model::controller::Usage;

const FIND_ID: &str = "SELECT id FROM source WHERE gateway = ? AND stream = ?";

/// The running sums over a source's stored frames.
pub(super) struct Sums {
    pub frames: u64,
    pub frame_bytes: u64,
    pub ledger: Ledger,
    pub usage: Usage,
}

/// Reads the columns `frames, frame_bytes, ledger, sums`.
impl FromRow for Sums {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            frames: row.get(0)?,
            frame_bytes: row.get(1)?,
            ledger: serde_json::from_str(&row.get::<String>(2)?)?,
            usage: serde_json::from_str(&row.get::<String>(3)?)?,
        })
    }
}

/// What ingest reads and changes of a source.
pub(super) struct SourceState {
    pub id: i64,
    pub sums: Sums,
    /// A scan looks back by this much for periods that reach into its window.
    pub longest_period_millis: i64,
    /// If this is false, the source has no parked frames.
    pub may_have_parked: bool,
}

struct LoadedState {
    state: SourceState,
    place: usize,
}

impl FromRow for LoadedState {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let state = SourceState {
            sums: Sums::from_row(row)?,
            id: row.get(4)?,
            longest_period_millis: row.get(5)?,
            may_have_parked: row.get::<Option<i64>>(6)?.is_some(),
        };
        Ok(Self { state, place: row.get(7)? })
    }
}

impl FromRow for SourceRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let Sums { frames, frame_bytes, ledger, usage } = Sums::from_row(row)?;
        Ok(Self {
            frames,
            frame_bytes,
            ledger,
            usage,
            id: row.get(4)?,
            gateway: row.get(5)?,
            stream: row.get(6)?,
            running_policy: row.get(7)?,
            wanted_policy: row.get(8)?,
            wanted_version: row.get(9)?,
            pinned: row.get(10)?,
        })
    }
}

fn select(db: &Reader, condition: &str, values: impl Params) -> Result<Vec<SourceRow>> {
    let sql = format!(
        "SELECT frames, frame_bytes, ledger, sums, id, gateway, stream, running_policy, wanted_policy, wanted_version, pinned
         FROM source WHERE {condition} ORDER BY gateway, stream"
    );
    db.all(&sql, values)
}

/// Returns every source, sorted by gateway and stream.
pub(crate) fn all(db: &Reader) -> Result<Vec<SourceRow>> {
    select(db, "true", [])
}

pub(crate) fn find(db: &Reader, id: i64) -> Result<Option<SourceRow>> {
    Ok(select(db, "id = ?", [id])?.pop())
}

pub(crate) fn of_stream(db: &Reader, stream: &str) -> Result<Vec<SourceRow>> {
    select(db, "stream = ?", [stream])
}

pub(crate) fn of_gateway(db: &Reader, gateway: &str) -> Result<Vec<SourceRow>> {
    select(db, "gateway = ?", [gateway])
}

pub(crate) fn find_id(db: &Reader, gateway: &str, stream: &str) -> Result<Option<i64>> {
    db.first(FIND_ID, [gateway, stream])
}

/// Returns a source's id, after adding the source if it is new.
pub fn find_or_add(tx: &Transaction<'_>, gateway: &str, stream: &str) -> Result<i64> {
    tx.find_or_insert(FIND_ID, "INSERT INTO source (gateway, stream) VALUES (?, ?)", params![gateway, stream])
}

/// Returns whether any gateway has a stream of this name, in upper or lower case.
pub(crate) fn has_stream_ignoring_case(db: &Reader, name: &str) -> Result<bool> {
    db.exists("SELECT id FROM source WHERE lower(stream) = ?", [name.to_ascii_lowercase()])
}

/// Returns the TOML of the policy that the gateway last said it runs.
pub fn running_policy(db: &Reader, source: i64) -> Result<Option<String>> {
    Ok(db.first::<Option<String>>("SELECT running_policy FROM source WHERE id = ?", [source])?.flatten())
}

/// Stores the TOML of the policy that the gateway runs, and requests a round of the controller.
pub fn set_running_policy(tx: &Transaction<'_>, source: i64, text: &str) -> Result<()> {
    tx.run("UPDATE source SET running_policy = ? WHERE id = ?", params![text, source])?;
    controller::request_round(tx)
}

/// Stores the TOML of the policy that the gateway is to run. `None` returns it to its config file's.
pub(crate) fn set_wanted_policy(
    tx: &Transaction<'_>,
    source: i64,
    version: u64,
    text: Option<&str>,
) -> Result<()> {
    tx.run(
        "UPDATE source SET wanted_version = ?, wanted_policy = ? WHERE id = ?",
        params![version, text, source],
    )
}

/// Sets whether the controller has to leave a source alone, and requests a round.
pub(crate) fn set_pinned(tx: &Transaction<'_>, source: i64, pinned: bool) -> Result<()> {
    tx.run("UPDATE source SET pinned = ? WHERE id = ?", params![pinned, source])?;
    controller::request_round(tx)
}

/// Returns the id of the source of each gateway and stream, if there is one.
pub(crate) fn find_ids(db: &Reader, names: &[(&str, &str)]) -> Result<Vec<Option<i64>>> {
    db.find_for(
        &given_names(names)?,
        "SELECT id FROM source WHERE gateway = given.gateway AND stream = given.stream",
    )
}

/// Returns the state of the source of each gateway and stream, if there is one.
pub(super) fn load_states(db: &Reader, names: &[(&str, &str)]) -> Result<Vec<Option<SourceState>>> {
    let sql = "SELECT frames, frame_bytes, ledger, sums, id, longest_period,
                 (SELECT start FROM parked WHERE parked.source = source.id LIMIT 1), place
               FROM given JOIN source USING (gateway, stream)";
    let mut states: Vec<_> = names.iter().map(|_| None).collect();
    for LoadedState { state, place } in db.all_for(&given_names(names)?, sql)? {
        states[place - 1] = Some(state);
    }
    Ok(states)
}

fn given_names(names: &[(&str, &str)]) -> Result<Given> {
    let mut given = Given::new("gateway, stream");
    names.iter().try_for_each(|&(gateway, stream)| given.push([gateway, stream]))?;
    Ok(given)
}

/// Stores the states of different sources, whose gateways have been locked since those were loaded.
pub(super) fn store_states<'a>(
    tx: &Transaction<'_>,
    states: impl Iterator<Item = &'a SourceState>,
) -> Result<()> {
    let mut given = Given::new("id, frames, frame_bytes, ledger, sums, longest_period");
    for SourceState { id, sums, longest_period_millis, .. } in states {
        let ledger = serde_json::to_string(&sums.ledger)?;
        let usage = serde_json::to_string(&sums.usage)?;
        given.push(params![id, sums.frames, sums.frame_bytes, ledger, usage, longest_period_millis])?;
    }
    let sql =
        "UPDATE source SET frames = given.frames, frame_bytes = given.frame_bytes, ledger = given.ledger,
                 sums = given.sums, longest_period = given.longest_period
               FROM given WHERE source.id = given.id";
    tx.run_for(&given, sql)
}

/// Keeps ingest from a source's gateway until the transaction ends. The transaction must hold no other gateway's lock.
pub(crate) fn lock(tx: &Transaction<'_>, source: i64) -> Result<()> {
    find(tx, source)?.map_or(Ok(()), |source| tx.lock_gateway(&source.gateway))
}

/// Keeps ingest from a source's gateway until the transaction ends, if that takes no waiting. Returns
/// whether the source may now be changed.
pub(super) fn try_lock(tx: &Transaction<'_>, source: i64) -> Result<bool> {
    match find(tx, source)? {
        Some(source) => tx.try_lock_gateway(&source.gateway),
        None => Ok(true),
    }
}
