//! Central's copies of gateways' catalogues.
//!
//! A catalogue lists a stream's devices and measures, so that *frames* (the messages that carry readings) can name
//! them by number. Each *source*, which is one stream at one gateway, has its own. It only grows, until the
//! gateway starts again and begins another, under a new *generation* number. Each batch of additions is stored as
//! the message that would carry it.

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

/// Returns whether any entry of a generation is stored.
pub(crate) fn exists(db: &Reader, source: i64, generation: u32) -> Result<bool> {
    db.exists("SELECT first FROM catalogue WHERE source = ? AND generation = ?", params![source, generation])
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
///
/// A *run* is a stream's messages from one start of the gateway until that process ends. Its number is random,
/// and its first catalogue takes that number as its generation. Both are searched because a frame gives its
/// generation, whereas a *tombstone*, which stands in for lost frames, gives only its run.
pub fn stream_of(db: &Reader, gateway: &str, number: u32) -> Result<Option<String>> {
    let sql = "SELECT stream FROM source WHERE gateway = ?1
               AND (EXISTS (SELECT 1 FROM catalogue WHERE source = source.id AND generation = ?2)
                    OR EXISTS (SELECT 1 FROM run WHERE source = source.id AND run = ?2))";
    db.first(sql, params![gateway, number])
}
