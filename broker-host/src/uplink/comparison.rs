//! Compares every run with a central that has restarted, as its store may have come from a backup.
//!
//! An ordinary report lists only the runs that have something to deliver. A comparison lists the others too.
//! They may be too many for one message, so they go a page at a time. Only the report with the last page is
//! marked as full, and central counts the gateway as online only from that report on. Central's *epoch* is
//! a number that it draws at each start.

use anyhow::Result;

use crate::spool::Spool;

/// Only this many of a stream's latest runs are compared or reported.
pub(super) const MAX_RUNS_PER_STREAM: usize = 1_000;
/// The most that a run takes in central's answer, apart from its stream's name.
const RUN_BYTES: usize = 32;

pub(super) struct RunId {
    pub stream: String,
    pub run: u32,
}

pub(super) struct RunComparison {
    /// The runs that are still to be compared, each stream's oldest first.
    remaining: Vec<RunId>,
    /// How many of those the latest page listed.
    page_length: usize,
    /// The epoch of the central that has answered the earlier pages.
    epoch: Option<u32>,
}

/// The runs for one report.
#[derive(Default)]
pub(super) struct Page<'a> {
    pub runs: &'a [RunId],
    pub is_last: bool,
}

impl RunComparison {
    /// Starts a comparison of the runs that have committed any positions.
    pub fn begin(spool: &Spool) -> Result<Self> {
        let mut remaining = Vec::new();
        for stream in spool.streams()? {
            let runs = spool.runs(&stream)?;
            let latest = &runs[runs.len().saturating_sub(MAX_RUNS_PER_STREAM)..];
            for run in latest.iter().filter(|run| run.position > 0) {
                remaining.push(RunId { stream: stream.clone(), run: run.run });
            }
        }
        Ok(Self { remaining, page_length: 0, epoch: None })
    }

    /// Returns the first runs that have not been answered. They take up to half of `max_bytes`, and leave
    /// the other half for the rest of the report.
    pub fn next_page(&mut self, max_bytes: usize) -> Page<'_> {
        let mut bytes = 0;
        self.page_length = 0;
        for run in &self.remaining {
            bytes += RUN_BYTES + run.stream.len();
            if bytes > max_bytes / 2 {
                break;
            }
            self.page_length += 1;
        }
        Page { runs: &self.remaining[..self.page_length], is_last: self.page_length == self.remaining.len() }
    }

    /// Moves on to the next page. Returns `false` if the earlier pages were answered under another epoch,
    /// in which case the comparison is void.
    pub fn handle_answered(&mut self, epoch: u32) -> bool {
        self.remaining.drain(..self.page_length);
        self.page_length = 0;
        self.epoch.replace(epoch).is_none_or(|earlier| earlier == epoch)
    }
}
