//! The chains that imports have left unfinished.
//!
//! A *chain* is the state against which a stream's next frame is coded. Several are kept for each *source* (one
//! stream at one gateway), so that a part of a file can be imported again after a later part.

use anyhow::Result;

use crate::database::{Reader, Transaction, params};

const MAX_CHAINS_PER_SOURCE: u32 = 8;

/// Stores a chain as the source's newest, and deletes the oldest beyond the limit.
pub(crate) fn add(tx: &Transaction<'_>, source: i64, state: &[u8]) -> Result<()> {
    tx.run("DELETE FROM import_chain WHERE source = ? AND state = ?", params![source, state])?;
    tx.run("INSERT INTO import_chain (source, state) VALUES (?, ?)", params![source, state])?;
    let excess = format!(
        "DELETE FROM import_chain WHERE source = ?1
         AND id NOT IN (SELECT id FROM import_chain WHERE source = ?1 ORDER BY id DESC LIMIT {MAX_CHAINS_PER_SOURCE})"
    );
    tx.run(&excess, [source])
}

/// Returns pairs of a stream's name and a chain, newest first.
pub(crate) fn of_gateway(db: &Reader, gateway: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let sql = "SELECT stream, state FROM import_chain JOIN source ON source.id = import_chain.source
               WHERE gateway = ? ORDER BY import_chain.id DESC";
    db.all(sql, [gateway])
}
