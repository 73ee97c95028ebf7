//! Parked frames, which arrived before something that they depend on and wait in the store for it.
//!
//! A frame carries the merged readings of a *slice*, a range of the messages of a *source* (one stream at one
//! gateway). It names devices and measures by numbers from the gateway's *catalogue*, of which each start begins a
//! new *generation*, so it has to wait for the entries that it uses. A frame that sends a slice again in finer
//! detail waits for the first version of that slice.

use std::collections::BTreeSet;

use anyhow::Result;
use weir_cdm::frame::Slice;

use crate::database::{Reader, Transaction, params};

/// Beyond this a frame is not kept, and its gateway sends it again.
const MAX_PARKED_BYTES_PER_SOURCE: u64 = 64 << 20;

/// Parks a frame, unless it is parked already or the source has too much parked.
pub(crate) fn add(
    tx: &Transaction<'_>,
    source: i64,
    generation: u32,
    slice: Slice,
    frame: &[u8],
) -> Result<()> {
    let sql = "INSERT INTO parked SELECT ?1, ?2, ?3, ?4, ?5
               WHERE NOT EXISTS (SELECT 1 FROM parked WHERE source = ?1 AND start = ?4 AND frame = ?5)
               AND (SELECT coalesce(sum(length(frame)), 0) FROM parked WHERE source = ?1) < ?6";
    tx.run(sql, params![source, generation, slice.run, slice.start, frame, MAX_PARKED_BYTES_PER_SOURCE])
}

/// Removes and returns the frames of the slice `only` or, if that is `None`, of the whole catalogue
/// generation. They are sorted by position.
pub(crate) fn take(
    tx: &Transaction<'_>,
    source: i64,
    generation: u32,
    only: Option<Slice>,
) -> Result<Vec<Vec<u8>>> {
    let mut frames: Vec<(u64, Vec<u8>)> = match only {
        Some(slice) => tx.run_returning(
            "DELETE FROM parked WHERE source = ? AND start = ? AND run = ? RETURNING start, frame",
            params![source, slice.start, slice.run],
        )?,
        None => tx.run_returning(
            "DELETE FROM parked WHERE source = ? AND generation = ? RETURNING start, frame",
            params![source, generation],
        )?,
    };
    frames.sort();
    Ok(frames.into_iter().map(|(_, frame)| frame).collect())
}

/// Returns the positions, in any run, at which a source's parked slices start.
pub(crate) fn starts(db: &Reader, source: i64) -> Result<BTreeSet<u64>> {
    Ok(db.all::<u64>("SELECT start FROM parked WHERE source = ?", [source])?.into_iter().collect())
}

/// Returns the number of parked frames of all sources.
pub fn count(db: &Reader) -> Result<u64> {
    Ok(db.first("SELECT count(*) FROM parked", [])?.unwrap_or(0))
}
