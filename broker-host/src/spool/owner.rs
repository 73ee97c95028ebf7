//! Records which gateway a spool belongs to. Central keeps each id's frames apart, so readings that one id
//! has delivered would be counted again if another id sent them.

use anyhow::{Result, bail};
use rusqlite::params;
use weir_cdm::ranges::Ranges;

use super::frames::{SETTLED, WAITING};
use super::{Spool, tombstones};

/// The key of the setting that holds the gateway's id.
const OWNER_KEY: &str = "gateway";

/// Returns the SQL condition, on a row of `run`, that some of the run may not have reached central.
fn is_undelivered() -> String {
    format!(
        "(NOT closed OR EXISTS (
            SELECT 1 FROM frame WHERE frame.stream = run.stream AND frame.run = run.run AND delivered = {WAITING}))"
    )
}

impl Spool {
    /// Makes the spool this gateway's. Fails if another id has left undelivered readings in it, as only
    /// the operator knows whether this is that gateway renamed, or a copy of it.
    pub(crate) fn claim(&self, id: &str) -> Result<()> {
        let owner = self.setting::<String>(OWNER_KEY)?;
        let sql = format!("SELECT EXISTS (SELECT 1 FROM run WHERE {})", is_undelivered());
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
    pub(crate) fn adopt(&self, id: &str) -> Result<()> {
        match self.setting::<String>(OWNER_KEY)? {
            Some(owner) if owner == id => return Ok(()),
            Some(owner) => {
                tracing::warn!("the gateway {owner} is now {id}; what it has delivered stays under {owner}");
                self.disown_delivered()?;
            }
            None => {}
        }
        self.set_setting(OWNER_KEY, &id)
    }

    /// Makes sure that what has been delivered is never sent again. A wholly delivered run is reset to
    /// position 0, so that it is never compared with central. In a partly delivered run, tombstones that
    /// count no messages cover the delivered part, or central would wait for it.
    fn disown_delivered(&self) -> Result<()> {
        self.write(|database| {
            database.execute(&format!("DELETE FROM frame WHERE delivered = {SETTLED}"), [])?;
            database.execute(&format!("UPDATE run SET position = 0 WHERE NOT {}", is_undelivered()), [])?;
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
                    let tombstone = tombstones::for_gap(database, &stream, run, gap)?;
                    tombstones::insert(database, &stream, &tombstone)?;
                }
            }
            Ok(())
        })
    }
}
