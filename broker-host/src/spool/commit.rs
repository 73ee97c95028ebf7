//! The worker's side of the spool: where each stream stands, and moving it on.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow, bail};
use rusqlite::{Connection, Row, params};
use weir_cdm::frame::{self, Catalogue, Envelope, Header, Tombstone};
use weir_cdm::time::Time;

use super::{Recipe, Spool, recipes, room, slices};
use crate::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub run: u32,
    pub began: Time,
    /// Its journal is, or was, in memory.
    pub volatile: bool,
    /// Where its next slice starts.
    pub position: u64,
    pub closed: bool,
    pub watermark: Time,
}

/// A frame that a module made and the host has checked.
pub struct Made {
    pub bytes: Vec<u8>,
    pub header: Header,
    pub periodic: bool,
    /// The times of its first and last reading, or else its watermark.
    pub times: (Time, Time),
}

/// One step of a stream, taken whole or not at all.
pub struct Commit<'a> {
    pub stream: &'a str,
    /// As it stands afterwards.
    pub run: Run,
    /// A frame, and what it was made from.
    pub made: Option<(&'a Made, &'a Recipe)>,
    /// The positions of the frame's slice that the module was not given.
    pub quarantined: &'a BTreeSet<u64>,
    pub tombstone: Option<Tombstone>,
    /// The carried state afterwards, if it has changed.
    pub state: Option<&'a [u8]>,
}

impl Spool {
    /// Every stream that has committed anything.
    pub fn streams(&self) -> Result<Vec<String>> {
        let database = self.database();
        let mut names = database.prepare_cached("SELECT DISTINCT stream FROM run")?;
        Ok(names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Oldest first.
    pub fn runs(&self, stream: &str) -> Result<Vec<Run>> {
        let database = self.database();
        let mut runs = database.prepare_cached(
            "SELECT run, began, volatile, position, closed, watermark FROM run WHERE stream = ? ORDER BY id",
        )?;
        let read = |row: &Row| {
            Ok(Run {
                run: row.get(0)?,
                began: row.get(1)?,
                volatile: row.get(2)?,
                position: row.get(3)?,
                closed: row.get(4)?,
                watermark: row.get(5)?,
            })
        };
        Ok(runs.query_map([stream], read)?.collect::<Result<_, _>>()?)
    }

    /// The module and policy last used, and the state that they left.
    pub fn recipe(&self, stream: &str) -> Result<Option<Recipe>> {
        let database = self.database();
        recipes::latest_id(&database, stream)?.map(|id| recipes::read(&database, id)).transpose()
    }

    pub fn commit(&self, commit: &Commit<'_>) -> Result<()> {
        self.write(|database| {
            let Commit { stream, run, .. } = commit;
            database
                .prepare_cached(
                    "INSERT INTO run VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7)
                     ON CONFLICT DO UPDATE SET position = ?5, closed = ?6, watermark = ?7",
                )?
                .execute(params![
                    stream,
                    run.run,
                    run.began,
                    run.volatile,
                    run.position,
                    run.closed,
                    run.watermark
                ])?;
            if let Some((made, recipe)) = commit.made {
                let mut heads = lock(&self.heads);
                let used = heads.store(database, stream, recipe)?;
                slices::insert(database, stream, made, used, commit.quarantined)?;
                insert_frame(database, stream, made)?;
                if let Some(state) = commit.state {
                    let next = Recipe {
                        module: recipe.module,
                        policy: recipe.policy.clone(),
                        state: state.to_vec(),
                    };
                    heads.store(database, stream, &next)?;
                }
            }
            if let Some(tombstone) = &commit.tombstone {
                room::insert_tombstone(database, stream, tombstone)?;
            }
            room::make_room(database, self.capacity.load(Relaxed))
        })
    }

    pub fn catalogue(&self, stream: &str, generation: u32) -> Result<Catalogue> {
        catalogue(&self.database(), stream, generation)
    }
}

fn insert_frame(database: &Connection, stream: &str, made: &Made) -> Result<()> {
    let Header { slice, generation, additions, ledger, .. } = &made.header;
    let sql = "INSERT INTO frame (stream, run, start, length, last, delivered, form, earliest, latest, messages, generation, bytes)
               VALUES (?, ?, ?, ?, ?, 0, 0, ?, ?, ?, ?, ?)";
    database.prepare_cached(sql)?.execute(params![
        stream,
        slice.run,
        slice.start,
        slice.length,
        slice.last,
        made.times.0,
        made.times.1,
        ledger.messages(),
        generation,
        made.bytes
    ])?;
    if !additions.entries.is_empty() {
        database.prepare_cached("INSERT OR REPLACE INTO catalogue VALUES (?, ?, ?, ?)")?.execute(params![
            stream,
            generation,
            additions.first,
            frame::encode_catalogue(*generation, additions)
        ])?;
        if additions.first == 0 {
            let unused = "DELETE FROM catalogue WHERE stream = ?1 AND generation NOT IN (
                              SELECT generation FROM frame WHERE stream = ?1 AND generation NOT NULL
                              UNION SELECT generation FROM slice WHERE stream = ?1)";
            database.execute(unused, [stream])?;
        }
    }
    Ok(())
}

pub(super) fn catalogue(database: &Connection, stream: &str, generation: u32) -> Result<Catalogue> {
    let mut parts = database.prepare_cached(
        "SELECT additions FROM catalogue WHERE stream = ? AND generation = ? ORDER BY first",
    )?;
    let mut catalogue = Catalogue::default();
    for part in parts.query_map(params![stream, generation], |row| row.get::<_, Vec<u8>>(0))? {
        let Envelope::Catalogue { additions, .. } = frame::open(&part?)? else {
            bail!("the spool's catalogue holds something else")
        };
        catalogue.extend(&additions).map_err(|error| anyhow!("the spool's catalogue is damaged: {error}"))?;
    }
    Ok(catalogue)
}
