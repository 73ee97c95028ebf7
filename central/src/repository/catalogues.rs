//! Central's copies of gateways' catalogues.
//!
//! A catalogue lists a stream's devices and measures, so that frames can name them by number. It only
//! grows, until the gateway starts a new generation of it. Each batch of additions is stored as the
//! message that would carry it.

use anyhow::{Result, bail};
use weir_cdm::frame::{self, Additions, Catalogue, Envelope};

use crate::database::{Reader, Transaction, params};

/// Adds to `catalogue` the stored entries that it lacks. Another central may have stored some.
pub(crate) fn load_new_entries(
    db: &Reader,
    source: i64,
    generation: u32,
    catalogue: &mut Catalogue,
) -> Result<()> {
    let sql =
        "SELECT additions FROM catalogue WHERE source = ? AND generation = ? AND first >= ? ORDER BY first";
    for message in db.all::<Vec<u8>>(sql, params![source, generation, catalogue.len()])? {
        let Envelope::Catalogue { additions, .. } = frame::open(&message)? else {
            bail!("a stored catalogue holds something else")
        };
        catalogue.extend(&additions)?;
    }
    Ok(())
}

/// Stores entries that follow on from those that are stored.
pub(crate) fn extend(
    tx: &Transaction<'_>,
    source: i64,
    generation: u32,
    additions: &Additions,
) -> Result<()> {
    let message = frame::encode_catalogue(generation, additions);
    tx.run("INSERT INTO catalogue VALUES (?, ?, ?, ?)", params![source, generation, additions.first, message])
}

/// Returns the gateway's stream that has a catalogue generation or a run of this number. A frame in a
/// file does not name its stream, and is matched to it this way.
pub fn stream_of(db: &Reader, gateway: &str, number: u32) -> Result<Option<String>> {
    let sql = "SELECT stream FROM source WHERE gateway = ?1
               AND (EXISTS (SELECT 1 FROM catalogue WHERE source = source.id AND generation = ?2)
                    OR EXISTS (SELECT 1 FROM run WHERE source = source.id AND run = ?2))";
    db.first(sql, params![gateway, number])
}
