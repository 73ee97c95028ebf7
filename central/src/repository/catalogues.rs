//! Central's copies of gateways' catalogues.
//!
//! A catalogue lists a stream's devices and measures, so that *frames* (the messages that carry readings) can name
//! them by number. Each *source*, which is one stream at one gateway, has its own. It only grows, until the
//! gateway starts again and begins another, under a new *generation* number. Each batch of additions is stored as
//! the message that would carry it.

use anyhow::{Error, Result, anyhow, bail};
use weir_cdm::frame::{self, Additions, Catalogue, Envelope, FrameError};

use crate::database::{Given, Params, Reader, Transaction, params};

/// A source's id, and one of its generations.
pub(crate) type CatalogueKey = (i64, u32);

/// Returns the stored additions that some catalogues lack, in order, given how many entries each holds. Another central
/// may have stored some.
pub(crate) fn new_entries(
    db: &Reader,
    held: &[(CatalogueKey, u32)],
) -> Result<Vec<(CatalogueKey, Additions)>> {
    let mut given = Given::new("source, generation, held");
    for ((source, generation), entries) in held {
        given.push(params![source, generation, entries])?;
    }
    let sql = "SELECT place, additions FROM given JOIN catalogue USING (source, generation)
               WHERE first >= held ORDER BY place, first";
    let mut entries = Vec::new();
    for (place, message) in db.all_for::<(usize, Vec<u8>)>(&given, sql)? {
        let Envelope::Catalogue { additions, .. } = frame::open(&message).map_err(damaged)? else {
            bail!("a stored catalogue holds something else")
        };
        entries.push((held[place - 1].0, additions));
    }
    Ok(entries)
}

/// Returns a catalogue with all its stored entries.
pub(crate) fn load(db: &Reader, key: CatalogueKey) -> Result<Catalogue> {
    let mut catalogue = Catalogue::default();
    for (_, additions) in new_entries(db, &[(key, 0)])? {
        catalogue.extend(&additions).map_err(damaged)?;
    }
    Ok(catalogue)
}

/// Returns the error for stored entries that cannot be read. It must not pass for the error of a frame that has arrived.
pub(crate) fn damaged(cause: FrameError) -> Error {
    anyhow!("a stored catalogue cannot be read: {cause}")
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
    tx.append("catalogue", params![source, generation, additions.first, message].values()?)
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
