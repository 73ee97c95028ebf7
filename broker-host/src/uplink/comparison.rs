//! Comparing every run with a central that has started anew, as its store may come from a backup.
//!
//! The runs may be too many for one message, so they go a page at a time. Only the report with the
//! last page is marked as full, and central counts the gateway as online only from that one on.

use anyhow::Result;

use crate::spool::Spool;

/// The most that a run takes in central's answer, apart from its stream's name.
const RUN_BYTES: usize = 32;

pub struct Comparison {
    /// The streams and runs that are still to be compared, oldest first.
    runs: Vec<(String, u32)>,
    /// How many of them the latest report listed.
    listed: usize,
    /// Of the central that has answered the earlier pages.
    epoch: Option<u32>,
}

#[derive(Default)]
pub struct Page<'a> {
    pub runs: &'a [(String, u32)],
    pub is_last: bool,
}

impl Comparison {
    /// Takes in each stream's latest `max_runs`.
    pub fn begin(spool: &Spool, max_runs: usize) -> Result<Self> {
        let mut runs = Vec::new();
        for stream in spool.streams()? {
            let all = spool.runs(&stream)?;
            let latest = &all[all.len().saturating_sub(max_runs)..];
            runs.extend(latest.iter().filter(|run| run.position > 0).map(|run| (stream.clone(), run.run)));
        }
        Ok(Self { runs, listed: 0, epoch: None })
    }

    /// Half of `max_bytes` is left for the rest of the report.
    pub fn next_page(&mut self, max_bytes: usize) -> Page<'_> {
        let mut bytes = 0;
        let fits = |(stream, _): &&(String, u32)| {
            bytes += RUN_BYTES + stream.len();
            bytes <= max_bytes / 2
        };
        self.listed = self.runs.iter().take_while(fits).count();
        Page { runs: &self.runs[..self.listed], is_last: self.listed == self.runs.len() }
    }

    /// Moves on to the next page. Returns `false` if another central has answered the earlier ones.
    pub fn handle_answered(&mut self, epoch: u32) -> bool {
        self.runs.drain(..std::mem::take(&mut self.listed));
        self.epoch.replace(epoch).is_none_or(|earlier| earlier == epoch)
    }
}
