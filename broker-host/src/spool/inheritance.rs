//! Records which generation of a catalogue began with the entries of which, and what central is told of that.
//!
//! A *catalogue* says what the ids in a stream's frames mean, and each start of the gateway begins a new *generation*
//! of it. A generation that inherits refers to its *parent*, which stores the entries, so a restart copies nothing.
//! Central is told of an *ancestor* instead: an earlier generation that it is likely to have, from which it can copy
//! the entries. If that is wrong, central asks for the entries that it lacks.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use weir_cdm::control::link::Inheritance;
use weir_cdm::frame::{self, Catalogue};

use super::frames::{Refusal, SETTLED, WAITING};
use super::{Spool, catalogues};

/// The most generations of one stream that central is told of, so that a report stays small.
const MAX_INHERITANCES_PER_STREAM: usize = 16;

/// The first entries of a generation, which central is expected to have.
struct Ancestor {
    generation: u32,
    entries: u32,
    checksum: u32,
}

impl Spool {
    /// Returns the inheritances that central may not know of, oldest first: those of the generations that have no
    /// frame yet, or frames that wait.
    pub fn inheritances(&self) -> Result<Vec<Inheritance>> {
        let sql = format!(
            "SELECT stream, generation, ancestor, ancestor_entries, checksum FROM lineage
             WHERE ancestor NOT NULL AND (NOT has_frames OR (stream, generation) IN (
                 SELECT stream, generation FROM frame WHERE delivered = {WAITING} AND generation NOT NULL))
             ORDER BY id DESC"
        );
        let read = |row: &Row| {
            Ok(Inheritance {
                stream: row.get(0)?,
                generation: row.get(1)?,
                from: row.get(2)?,
                entries: row.get(3)?,
                checksum: row.get(4)?,
            })
        };
        let database = self.database();
        let mut inheritances: Vec<Inheritance> =
            database.prepare_cached(&sql)?.query_map([], read)?.collect::<Result<_, _>>()?;
        let mut counts = HashMap::<String, usize>::new();
        inheritances.retain(|inheritance| {
            let count = counts.entry(inheritance.stream.clone()).or_default();
            *count += 1;
            *count <= MAX_INHERITANCES_PER_STREAM
        });
        inheritances.reverse();
        Ok(inheritances)
    }

    /// Returns the generation of the stream's last frame, which is also that of its carried state. Returns `None`
    /// if none is recorded, or if central has refused a frame of it, for which its catalogue may be the reason.
    pub(crate) fn inheritable_generation(&self, stream: &str) -> Result<Option<u32>> {
        let sql = format!(
            "SELECT generation FROM lineage WHERE id = (SELECT max(id) FROM lineage WHERE stream = ?1 AND has_frames)
             AND NOT EXISTS (SELECT 1 FROM frame WHERE stream = ?1 AND generation = lineage.generation AND refusals != {})",
            Refusal::Never
        );
        Ok(self.database().query_row(&sql, [stream], |row| row.get(0)).optional()?)
    }

    /// Begins `generation` with all the entries of the generation `from`, which are `catalogue`.
    pub(crate) fn inherit(
        &self,
        stream: &str,
        generation: u32,
        from: u32,
        catalogue: &Catalogue,
    ) -> Result<()> {
        self.write(|database| {
            let ancestor = likely_ancestor(database, stream, from, catalogue)?;
            // A generation that added no entries is skipped, so that it can be forgotten with its frames.
            let parent: u32 = database.query_row(
                "SELECT iif(EXISTS (SELECT 1 FROM catalogue WHERE stream = ?1 AND generation = ?2), ?2, parent)
                 FROM lineage WHERE stream = ?1 AND generation = ?2",
                params![stream, from],
                |row| row.get(0),
            )?;
            database.execute("DELETE FROM lineage WHERE stream = ? AND NOT has_frames", [stream])?;
            database.execute(
                "INSERT INTO lineage VALUES (NULL, ?, ?, 0, ?, ?, ?, ?, ?)",
                params![
                    stream,
                    generation,
                    parent,
                    catalogue.len(),
                    ancestor.generation,
                    ancestor.entries,
                    ancestor.checksum
                ],
            )?;
            Ok(())
        })
    }
}

/// Returns as much of the generation `from`, whose entries are `catalogue`, as central is likely to have.
fn likely_ancestor(
    database: &Connection,
    stream: &str,
    from: u32,
    catalogue: &Catalogue,
) -> Result<Ancestor> {
    // Central may never have heard of a generation of which it has acknowledged nothing.
    let sql = format!(
        "SELECT ancestor, ancestor_entries, checksum FROM lineage WHERE stream = ?1 AND generation = ?2 AND ancestor NOT NULL
         AND NOT EXISTS (SELECT 1 FROM frame WHERE delivered = {SETTLED} AND stream = ?1 AND generation = ?2)"
    );
    let read =
        |row: &Row| Ok(Ancestor { generation: row.get(0)?, entries: row.get(1)?, checksum: row.get(2)? });
    if let Some(earlier) = database.query_row(&sql, params![stream, from], read).optional()? {
        return Ok(earlier);
    }
    // It may also lack the entries of the frames that wait. If that is all of them, nothing is lost by hoping.
    let sql = format!(
        "SELECT bytes FROM frame WHERE delivered = {WAITING} AND +stream = ? AND generation = ? ORDER BY id LIMIT 1"
    );
    let oldest_waiting: Option<Vec<u8>> =
        database.query_row(&sql, params![stream, from], |row| row.get(0)).optional()?;
    let header = oldest_waiting.and_then(|bytes| frame::visit(&bytes, &mut catalogue.clone(), drop).ok());
    let delivered = header.map(|header| header.additions.first).filter(|&entries| entries > 0);
    let entries = delivered.unwrap_or(catalogue.len());
    Ok(Ancestor { generation: from, entries, checksum: catalogue.checksum(entries) })
}

/// Records that a frame of this generation has been stored. If it is the first, the generations that nothing uses
/// any more are removed.
pub(super) fn handle_frame(database: &Connection, stream: &str, generation: u32) -> Result<()> {
    let sql = "INSERT INTO lineage (stream, generation, has_frames) VALUES (?, ?, 1)
               ON CONFLICT DO UPDATE SET has_frames = 1 WHERE NOT has_frames";
    let is_first = database.prepare_cached(sql)?.execute(params![stream, generation])? > 0;
    if is_first { catalogues::forget_unused(database, stream) } else { Ok(()) }
}

/// Forgets the generation that was begun with this run, if the run has ended without a frame of it.
pub(super) fn handle_closed_run(database: &Connection, stream: &str, run: u32) -> Result<()> {
    let sql = "DELETE FROM lineage WHERE stream = ? AND generation = ? AND NOT has_frames";
    database.execute(sql, params![stream, run])?;
    Ok(())
}
