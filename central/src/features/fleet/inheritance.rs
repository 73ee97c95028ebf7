//! Copies the entries that a gateway's new catalogue has inherited, so that they need not cross the link again.
//!
//! A *catalogue* gives meaning to the ids in a stream's frames. Each start of a gateway begins one under a new
//! *generation* number, so that a box restored from a backup can never give an id a second meaning. If central
//! copies nothing, it asks for the entries when the first frame needs them.

use anyhow::Result;
use weir_cdm::control::link::Inheritance;

use crate::database::Transaction;
use crate::repository::catalogues;

/// Begins the new generation with the inherited entries, if the store has them and their checksum agrees.
pub(super) fn inherit(tx: &Transaction<'_>, source: i64, inheritance: &Inheritance) -> Result<()> {
    let &Inheritance { generation, from, entries, checksum, .. } = inheritance;
    if entries == 0 || catalogues::exists(tx, source, generation)? {
        return Ok(());
    }
    let earlier = catalogues::load(tx, (source, from))?;
    if earlier.len() < entries || earlier.checksum(entries) != checksum {
        return Ok(());
    }
    let mut inherited = earlier.since(0);
    inherited.entries.truncate(entries as usize);
    catalogues::extend(tx, source, generation, &inherited)
}
