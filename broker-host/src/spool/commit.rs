//! The worker's side of the spool: reading how far a stream has come, and committing its next step.
//!
//! The *spool* is the gateway's SQLite database. A stream's *worker* merges its logged messages into *frames*
//! for central, one for each *slice* (a range of messages) of a *run* (the log from one start of the gateway
//! until it stops).

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rusqlite::{Row, params};
use weir_cdm::frame::Tombstone;
use weir_cdm::time::Time;

use super::checkpoints::{self, Checkpoint};
use super::frames::{self, EncodedFrame, Form};
use super::{Spool, catalogues, eviction, inheritance, slices, tombstones};
use crate::lock;

/// How far a run, the part of a journal that one start of the gateway wrote, has been turned into frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    /// The run's number, which is random.
    pub run: u32,
    pub began: Time,
    /// Whether its journal is, or was, in memory.
    pub volatile: bool,
    /// The position at which its next slice starts.
    pub position: u64,
    /// Whether it has ended, and has nothing more to commit.
    pub closed: bool,
    /// The watermark of its latest frame.
    pub watermark: Time,
}

/// One step of a stream, which is stored whole or not at all.
pub(crate) struct Commit<'a> {
    pub stream: &'a str,
    /// The run as it stands after this step.
    pub run: Run,
    /// A frame, and the checkpoint that its slice started from.
    pub frame: Option<(&'a EncodedFrame, &'a Checkpoint)>,
    /// Whether the frame holds whole payloads, which must never be reduced to totals.
    pub is_verbatim: bool,
    /// The positions of the frame's slice that the module was not given.
    pub quarantined: &'a BTreeSet<u64>,
    /// Stands for positions whose messages are lost.
    pub tombstone: Option<Tombstone>,
    /// What the next slice starts from, if the frame has changed a carried state.
    pub next: Option<&'a Checkpoint>,
}

impl Spool {
    /// Returns the name of every stream that has committed anything.
    pub(crate) fn streams(&self) -> Result<Vec<String>> {
        let database = self.database();
        let mut names = database.prepare_cached("SELECT DISTINCT stream FROM run")?;
        Ok(names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Returns a stream's runs, oldest first.
    pub(crate) fn runs(&self, stream: &str) -> Result<Vec<Run>> {
        let database = self.database();
        let mut runs = database.prepare_cached(
            "SELECT run, began, volatile, position, closed, watermark FROM run WHERE stream = ? ORDER BY id",
        )?;
        let read = |row: &Row| {
            Ok(Run {
                run: row.get(0)?,
                began: row.get(1)?,
                volatile: row.get(2)?,
                position: row.get(3)?,
                closed: row.get(4)?,
                watermark: row.get(5)?,
            })
        };
        Ok(runs.query_map([stream], read)?.collect::<Result<_, _>>()?)
    }

    /// Returns the module and the policy that a stream last used, and the state that they left.
    pub fn checkpoint(&self, stream: &str) -> Result<Option<Checkpoint>> {
        let database = self.database();
        checkpoints::latest_id(&database, stream)?.map(|id| checkpoints::read(&database, id)).transpose()
    }

    /// Stores a step and syncs it. Evicts frames if the spool is then over its capacity.
    pub(crate) fn commit(&self, commit: &Commit<'_>) -> Result<()> {
        self.write(|database| {
            let Commit { stream, run, .. } = commit;
            database
                .prepare_cached(
                    "INSERT INTO run VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7)
                     ON CONFLICT DO UPDATE SET position = ?5, closed = ?6, watermark = ?7",
                )?
                .execute(params![
                    stream,
                    run.run,
                    run.began,
                    run.volatile,
                    run.position,
                    run.closed,
                    run.watermark
                ])?;
            if let Some((frame, checkpoint)) = commit.frame {
                let mut latest = lock(&self.latest_checkpoints);
                let checkpoint_id = latest.store(database, stream, checkpoint)?;
                slices::insert(database, stream, frame, checkpoint_id, commit.quarantined)?;
                let form = if commit.is_verbatim { Form::Irreducible } else { Form::Original };
                frames::insert(database, stream, frame, form)?;
                catalogues::store_additions(database, stream, &frame.header)?;
                inheritance::handle_frame(database, stream, frame.header.generation)?;
                if let Some(next) = commit.next {
                    latest.store(database, stream, next)?;
                }
            }
            if let Some(tombstone) = &commit.tombstone {
                tombstones::insert(database, stream, tombstone)?;
            }
            if run.closed {
                inheritance::handle_closed_run(database, stream, run.run)?;
            }
            eviction::shrink_to(database, self.capacity.load(Relaxed))
        })
    }
}
