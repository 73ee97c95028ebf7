//! Makes a worker's progress durable: frames, tombstones and the ends of runs.
//!
//! Each commit is one transaction of the spool, which also moves the run's position on. So every
//! position of a run is covered exactly once, by a frame or else by a *tombstone*, which tells
//! central that the messages there are lost.
//!
//! The *spool* is the gateway's database, a *frame* is a message of merged readings, and *positions* number a
//! stream's raw messages within a *run*, which lasts from one start of the gateway until it stops.

use anyhow::Result;
use weir_cdm::frame::{Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::schedule;
use weir_cdm::time::{Time, rfc3339};

use super::Worker;
use super::coarsen::BudgetedCut;
use crate::host::Fault;
use crate::replay::{CutOutput, ReplayError, SliceEnd, SliceRun};
use crate::spool::{Checkpoint, Commit, DecoderCheckpoint, Run};

impl Worker {
    /// Gives each open run a row in the spool, so that central hears of it before its first frame.
    pub(super) fn store_runs(&self) -> Result<()> {
        self.runs.iter().try_for_each(|&run| self.commit(&self.empty_commit(run)))
    }

    /// Makes a timed cut, which the module or the budget may postpone.
    pub(super) fn cut_periodically(
        &mut self,
        slice: &mut SliceRun,
        watermark: Time,
    ) -> Result<(), ReplayError> {
        self.commit_cut(slice, SliceEnd { watermark, periodic: true, last: false }, None)
    }

    /// Makes a cut whose frame has every reading that the module holds.
    pub(super) fn flush(&mut self, slice: &mut SliceRun, watermark: Time) -> Result<(), ReplayError> {
        self.commit_cut(slice, SliceEnd { watermark, periodic: false, last: false }, None)
    }

    /// Ends the run that is being read. `may_have_lost_tail` is set if messages may have been
    /// journalled after the last that can be read. A tombstone then follows the last frame.
    pub(super) fn close_run(
        &mut self,
        slice: &mut SliceRun,
        may_have_lost_tail: bool,
        now: Time,
    ) -> Result<(), ReplayError> {
        let run = self.runs[0];
        let watermark = schedule::closing_watermark(slice.last_arrival.unwrap_or(run.watermark));
        if slice.position() == 0 && slice.earliest.is_none() && !may_have_lost_tail {
            self.commit(&self.empty_commit(Run { closed: true, ..run }))?;
        } else {
            let tail = Slice { run: run.run, start: slice.position() + 1, length: 0, last: true };
            let tombstone = may_have_lost_tail.then(|| self.tombstone_for(tail, watermark, now));
            self.commit_cut(slice, SliceEnd { watermark, periodic: false, last: true }, tombstone)?;
        }
        self.runs.pop_front();
        Ok(())
    }

    /// Commits a tombstone for the unreadable records before position `next`, and moves on to there.
    pub(super) fn skip_gap(&mut self, next: u64, last_arrival: Option<Time>, now: Time) -> Result<()> {
        let run = self.runs[0];
        let gap = Slice { run: run.run, start: run.position, length: next - run.position, last: false };
        let tombstone = self.tombstone_for(gap, last_arrival.unwrap_or(run.watermark), now);
        let run = Run { position: next, ..run };
        self.commit(&Commit { tombstone: Some(tombstone), ..self.empty_commit(run) })?;
        self.runs[0] = run;
        self.status.ledger += tombstone.ledger;
        Ok(())
    }

    /// Logs the loss of a slice whose messages arrived between `since` and `now`, and returns its tombstone.
    fn tombstone_for(&self, slice: Slice, since: Time, now: Time) -> Tombstone {
        // The clock may have stepped back in between.
        let from = since.min(now);
        let to = since.max(now);
        let dropped = self.stream.journal.messages_in(slice.run, slice.start..slice.start + slice.length);
        let amount = if slice.length == 0 {
            "any messages that were not on disk".into()
        } else {
            format!("{dropped} messages")
        };
        tracing::error!(
            "stream {} has lost {amount}, which arrived between {} and {}",
            self.stream.name,
            rfc3339(from),
            rfc3339(to)
        );
        Tombstone { slice, from, to, ledger: Ledger { dropped, ..Ledger::default() } }
    }

    /// Cuts `slice` and commits its frame, with the tombstone that follows it, unless the cut is postponed.
    fn commit_cut(
        &mut self,
        slice: &mut SliceRun,
        end: SliceEnd,
        tombstone: Option<Tombstone>,
    ) -> Result<(), ReplayError> {
        let Some(BudgetedCut { output, coarser_policy }) = self.cut_within_budget(slice, end)? else {
            return Ok(());
        };
        let header = &output.frame.header;
        if header.revision {
            return Err(Fault("the module made a revision where a whole frame was due".into()).into());
        }
        let coarser = coarser_policy.map(|policy| Checkpoint { policy, ..self.checkpoint.clone() });
        let position = tombstone.map_or(header.slice, |tombstone| tombstone.slice).positions().end;
        let run = Run { position, closed: end.last, watermark: end.watermark, ..self.runs[0] };
        let next = self.checkpoint_after(&output);
        // The journal is synced first, so that no committed frame comes from records that a power cut loses.
        self.stream.journal.sync();
        self.scheduled_alarms.save(&self.spool, &self.stream.name)?;
        self.commit(&Commit {
            frame: Some((&output.frame, coarser.as_ref().unwrap_or(&self.checkpoint))),
            tombstone,
            next: next.as_ref(),
            ..self.empty_commit(run)
        })?;

        self.runs[0] = run;
        self.is_inheritance_unused = false;
        self.budget.pay(&self.stream.name, self.cost(&output));
        self.coarsening.handle_cut();
        if let Some(next) = next {
            self.checkpoint = next;
        }
        self.stream.journal.release(run.run, run.position);
        let taken = header.ledger.messages() - header.ledger.quarantined;
        self.failures.handle_commit(taken);
        self.decoder_failures.messages.handle_commit(taken);
        self.quarantine.clear();
        self.lateness.end_slice();
        self.must_flush = false;
        self.log_lines = 0;

        self.status.ledger += header.ledger;
        self.status.causes.handle_commit(&header.ledger);
        self.status.failure = None;
        self.status.frame_bytes += output.frame.bytes.len() as u64;
        self.status.watermark = end.watermark;
        if coarser.is_some() {
            self.status.coarsened_frames += 1;
        }

        // A coarser frame came from another instance, whose state this one does not have.
        if !end.last && (coarser.is_some() || self.load.throttle.frees_memory) {
            let last_arrival = slice.last_arrival;
            *slice = self.begin_slice(&self.checkpoint, run)?;
            slice.last_arrival = last_arrival;
        }
        // The frame is committed, so a failure here must not have the slice run again.
        if let Err(error) = self.trim_history() {
            tracing::warn!("cannot forget the old slices of stream {}: {error:#}", self.stream.name);
        }
        Ok(())
    }

    /// Returns what the next slice starts from, or `None` if the cut has changed no carried state.
    fn checkpoint_after(&self, output: &CutOutput) -> Option<Checkpoint> {
        let Checkpoint { module, policy, state, decoder } = &self.checkpoint;
        let states = decoder.as_ref().zip(output.decoder_state.clone());
        let next_decoder = states.map(|(decoder, state)| DecoderCheckpoint { module: decoder.module, state });
        (output.state.is_some() || next_decoder != *decoder).then(|| Checkpoint {
            module: *module,
            policy: policy.clone(),
            state: output.state.as_ref().unwrap_or(state).clone(),
            decoder: next_decoder,
        })
    }

    fn commit(&self, commit: &Commit<'_>) -> Result<()> {
        self.spool.commit(commit)?;
        self.stream.wakeups.uplink.notify();
        Ok(())
    }

    /// Returns a commit that only records where `run` stands.
    fn empty_commit(&self, run: Run) -> Commit<'_> {
        Commit {
            stream: &self.stream.name,
            run,
            frame: None,
            is_verbatim: self.status.policy.policy.is_verbatim(),
            quarantined: &self.quarantine,
            tombstone: None,
            next: None,
        }
    }

    /// Evicts old segments until the journal, together with the checkpoints that the spool keeps to
    /// replay it, fits the journal's capacity. The spool forgets the slices that have been evicted.
    fn trim_history(&mut self) -> Result<()> {
        let journal = &self.stream.journal;
        loop {
            let held = journal.first_positions();
            if self.trimmed_to.as_ref() != Some(&held) {
                self.spool.forget_slices(&self.stream.name, &held)?;
                self.trimmed_to = Some(held);
            }
            let fits = journal.size() + self.spool.slice_bytes(&self.stream.name)? <= journal.capacity();
            if fits || !journal.evict() {
                return Ok(());
            }
        }
    }
}
