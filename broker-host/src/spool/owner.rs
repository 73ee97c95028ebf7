//! Which gateway a spool belongs to. Central keeps each id's frames apart, so what one id has delivered
//! would be counted again if another sent it.

use anyhow::{Result, bail};
use rusqlite::params;
use weir_cdm::ranges::Ranges;

use super::{Spool, delivery, room};

/// The setting that holds the gateway's id.
const OWNER: &str = "gateway";
/// The condition on a row of `run` that central may still be owed some of it.
const IS_UNDELIVERED: &str = "(NOT closed OR EXISTS (
    SELECT 1 FROM frame WHERE frame.stream = run.stream AND frame.run = run.run AND delivered = 0))";

impl Spool {
    /// Makes the spool this gateway's. Fails if another id has left readings in it, as only the
    /// operator knows whether this is that gateway renamed, or a copy of it.
    pub fn claim(&self, id: &str) -> Result<()> {
        let owner = self.setting::<String>(OWNER)?;
        let sql = format!("SELECT EXISTS (SELECT 1 FROM run WHERE {IS_UNDELIVERED})");
        if let Some(owner) = owner.filter(|owner| owner != id)
            && self.database().query_row(&sql, [], |row| row.get(0))?
        {
            bail!(
                "data_dir belongs to the gateway {owner}, which may not have delivered all that is in it. \
                 If it is a copy and {owner} still runs elsewhere, use an empty data_dir. \
                 If {owner} is now {id}, run weir-gateway once with --adopt"
            );
        }
        self.adopt(id)
    }

    /// Makes the spool this gateway's, which will send only what an earlier owner has not delivered.
    pub fn adopt(&self, id: &str) -> Result<()> {
        match self.setting::<String>(OWNER)? {
            Some(owner) if owner == id => return Ok(()),
            Some(owner) => {
                tracing::warn!("the gateway {owner} is now {id}; what it has delivered stays under {owner}");
                self.disown_delivered()?;
            }
            None => {}
        }
        self.set_setting(OWNER, &id)
    }

    /// A run without positions is never compared with central. In a run that is partly delivered,
    /// tombstones stand for that part, or central would wait for it.
    fn disown_delivered(&self) -> Result<()> {
        self.write(|database| {
            database.execute("DELETE FROM frame WHERE delivered = 1", [])?;
            database.execute(&format!("UPDATE run SET position = 0 WHERE NOT {IS_UNDELIVERED}"), [])?;
            let mut runs = database.prepare("SELECT stream, run, position FROM run")?;
            let runs: Vec<(String, u32, u64)> =
                runs.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
            let mut waiting = database
                .prepare("SELECT start, start + length + last FROM frame WHERE stream = ? AND run = ?")?;
            for (stream, run, end) in runs {
                let waiting: Vec<(u64, u64)> = waiting
                    .query_map(params![stream, run], |row| row.try_into())?
                    .collect::<Result<_, _>>()?;
                for gap in Ranges::from(waiting).gaps(0..end) {
                    let tombstone = delivery::empty_tombstone(database, &stream, run, gap)?;
                    room::insert_tombstone(database, &stream, &tombstone)?;
                }
            }
            Ok(())
        })
    }
}
