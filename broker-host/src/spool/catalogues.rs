//! Stores each stream's catalogues in the spool, the gateway's SQLite database.
//!
//! A frame, the message that carries merged readings to central, names devices, measures and series by number,
//! and a *catalogue* says what the numbers mean. A frame carries only the entries that it adds. They are kept
//! apart from the frames, so that the whole catalogue can be rebuilt after those frames are evicted. A catalogue
//! that is begun anew has another *generation*, a number that tells it from the earlier ones. A generation that
//! inherits stores only the entries that it adds to those of its *parent*.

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
        "WITH RECURSIVE source (generation, entries) AS (
             SELECT ?2, NULL
             UNION SELECT parent, parent_entries FROM source CROSS JOIN lineage USING (generation)
             WHERE stream = ?1 AND parent NOT NULL)
         SELECT additions FROM source CROSS JOIN catalogue USING (generation)
         WHERE stream = ?1 AND (entries IS NULL OR first < entries) ORDER BY first",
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

/// Stores the entries that a frame adds.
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
    Ok(())
}

/// Removes the generations that no frame or slice uses, other than the latest and the parents of those that stay.
pub(super) fn forget_unused(database: &Connection, stream: &str) -> Result<()> {
    const USED: &str = "WITH RECURSIVE used (generation) AS (
        SELECT generation FROM frame WHERE stream = ?1 AND generation NOT NULL
        UNION SELECT generation FROM slice WHERE stream = ?1
        UNION SELECT generation FROM lineage WHERE id = (SELECT max(id) FROM lineage WHERE stream = ?1)
        UNION SELECT parent FROM used CROSS JOIN lineage USING (generation) WHERE stream = ?1 AND parent NOT NULL)";
    for table in ["catalogue", "lineage"] {
        let sql = format!("{USED} DELETE FROM {table} WHERE stream = ?1 AND generation NOT IN used");
        database.execute(&sql, [stream])?;
    }
    Ok(())
}
