//! Stores each stream's catalogues, which give the series that frames refer to by number.
//!
//! A frame carries only the entries that it adds to its catalogue. They are kept apart from the frames, so
//! that the whole catalogue can be rebuilt after those frames are evicted. A catalogue that is begun anew
//! has another generation.

use anyhow::{Result, anyhow, bail};
use rusqlite::{Connection, params};
use weir_cdm::frame::{self, Catalogue, Envelope, Header};

use super::Spool;

impl Spool {
    /// Returns a stream's catalogue of one generation, which is empty if the spool has none.
    pub fn catalogue(&self, stream: &str, generation: u32) -> Result<Catalogue> {
        read(&self.database(), stream, generation)
    }
}

pub(super) fn read(database: &Connection, stream: &str, generation: u32) -> Result<Catalogue> {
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

/// Stores the entries that a frame adds. If they begin a generation, removes the generations that no frame
/// or slice uses any more, so the frame itself has to be stored first.
pub(super) fn store_additions(database: &Connection, stream: &str, header: &Header) -> Result<()> {
    let Header { generation, additions, .. } = header;
    if additions.entries.is_empty() {
        return Ok(());
    }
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
    Ok(())
}
