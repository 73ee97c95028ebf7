//! The worker's side of the spool: where each stream stands, and moving it on.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow, bail};
use rusqlite::{Connection, OptionalExtension, Row, params};
use weir_cdm::control::Digest;
use weir_cdm::frame::{self, Catalogue, Envelope, Header, Slice, Tombstone};
use weir_cdm::time::Time;

use super::{Spool, room};

/// With a slice and a generation, all that a frame is made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recipe {
    pub module: Digest,
    pub policy: String,
    pub state: Vec<u8>,
}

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
    pub tombstone: Option<Tombstone>,
    /// The carried state afterwards, if it has changed.
    pub state: Option<&'a [u8]>,
}

/// What is needed to run a committed slice again.
pub struct SliceRecord {
    pub slice: Slice,
    pub generation: u32,
    pub watermark: Time,
    pub periodic: bool,
    pub recipe: Recipe,
    pub frame: Vec<u8>,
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
        Ok(current_recipe(&self.database(), stream)?.map(|(_, recipe)| recipe))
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
                let used = use_recipe(database, stream, recipe)?;
                insert_frame(database, stream, made, used)?;
                if let Some(state) = commit.state {
                    use_recipe(
                        database,
                        stream,
                        &Recipe { state: state.to_vec(), policy: recipe.policy.clone(), ..*recipe },
                    )?;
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

    /// The slice that starts at a position or, with none given, the stream's newest.
    pub fn slice(&self, stream: &str, position: Option<(u32, u64)>) -> Result<Option<SliceRecord>> {
        let database = self.database();
        let columns = "SELECT module, policy, state, run, start, length, last, generation, watermark, periodic, bytes FROM frame JOIN recipe ON recipe.id = recipe";
        let read = |row: &Row| {
            let slice =
                Slice { run: row.get(3)?, start: row.get(4)?, length: row.get(5)?, last: row.get(6)? };
            Ok(SliceRecord {
                recipe: read_recipe(row)?,
                slice,
                generation: row.get(7)?,
                watermark: row.get(8)?,
                periodic: row.get(9)?,
                frame: row.get(10)?,
            })
        };
        let found = match position {
            Some((run, start)) => database.query_row(
                &format!("{columns} WHERE stream = ? AND run = ? AND start = ?"),
                params![stream, run, start],
                read,
            ),
            None => database.query_row(
                &format!("{columns} WHERE +stream = ? AND messages > 0 ORDER BY frame.id DESC LIMIT 1"),
                [stream],
                read,
            ),
        };
        Ok(found.optional()?)
    }

    /// The modules that slices in the spool were made with.
    pub fn modules_in_use(&self) -> Result<Vec<Digest>> {
        let database = self.database();
        let mut modules = database.prepare("SELECT DISTINCT module FROM recipe")?;
        Ok(modules.query_map([], |row| row.get(0).map(Digest::new))?.collect::<Result<_, _>>()?)
    }
}

fn read_recipe(row: &Row) -> rusqlite::Result<Recipe> {
    Ok(Recipe { module: Digest::new(row.get(0)?), policy: row.get(1)?, state: row.get(2)? })
}

fn current_recipe(database: &Connection, stream: &str) -> Result<Option<(i64, Recipe)>> {
    let mut current = database.prepare_cached(
        "SELECT module, policy, state, id FROM stream JOIN recipe ON id = recipe WHERE name = ?",
    )?;
    Ok(current.query_row([stream], |row| Ok((row.get(3)?, read_recipe(row)?))).optional()?)
}

/// Makes a recipe the stream's current one, and gives its id.
fn use_recipe(database: &Connection, stream: &str, recipe: &Recipe) -> Result<i64> {
    let before = current_recipe(database, stream)?;
    if let Some((id, _)) = before.as_ref().filter(|(_, current)| current == recipe) {
        return Ok(*id);
    }
    let id = database.prepare_cached("INSERT INTO recipe VALUES (NULL, ?, ?, ?)")?.insert(params![
        *recipe.module,
        recipe.policy,
        recipe.state
    ])?;
    database.prepare_cached("INSERT OR REPLACE INTO stream VALUES (?, ?)")?.execute(params![stream, id])?;
    room::forget_recipe(database, before.map(|(id, _)| id))?;
    Ok(id)
}

fn insert_frame(database: &Connection, stream: &str, made: &Made, recipe: i64) -> Result<()> {
    let Header { slice, generation, additions, watermark, ledger, .. } = &made.header;
    database
        .prepare_cached("INSERT INTO frame VALUES (NULL, ?, ?, ?, ?, ?, 0, 0, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            stream,
            slice.run,
            slice.start,
            slice.length,
            slice.last,
            made.times.0,
            made.times.1,
            ledger.messages(),
            generation,
            recipe,
            watermark,
            made.periodic,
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
            database.execute("DELETE FROM catalogue WHERE stream = ?1 AND generation NOT IN (SELECT generation FROM frame WHERE stream = ?1 AND generation NOT NULL)", [stream])?;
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
