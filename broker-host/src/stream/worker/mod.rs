//! The worker follows a stream's journal, run after run, and commits a frame at each cut.
//!
//! It has no thread and no clock. Its driver calls [`Worker::step`] until it has caught up, and then
//! again when the stream wakes it or its next deadline comes. This file decides when to cut and
//! takes the stream's commands. `commit` makes a cut durable, `coarsen` keeps it within the budget,
//! `events` handles what the module raises, `recovery` deals with a module that fails, `decoder` chooses the module
//! that reads payloads, and `inherit` keeps the catalogue over a restart.
//!
//! The *journal* is the log of raw messages, with one *run* for each start of the gateway; at a *cut*, a
//! WebAssembly *module* merges the messages since the last cut, a *slice*, into a *frame* for central.

mod coarsen;
mod commit;
mod decoder;
mod events;
mod inherit;
mod lateness;
mod recovery;
mod scheduled_alarms;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use weir_cdm::frame::Catalogue;
use weir_cdm::policy::Policy;
use weir_cdm::schedule::{self, MarkAction, OpenSlice, Schedule};
use weir_cdm::time::{Time, TimeExt};

use super::{Command, Stream, StreamStatus, running_policy_key};
use crate::budget::CoarseningSearch;
use crate::metering::MeteredBudget;
use crate::modules::Modules;
use crate::policy_text::PolicyText;
use crate::replay::{Pause, ReplayError, SliceRun, SliceStart};
use crate::shedding::LoadDecision;
use crate::spool::{Checkpoint, DecoderCheckpoint, Run, Spool, is_disk_full};
use decoder::DecoderFailures;
use lateness::LatenessEstimator;
use recovery::FailureCounter;
use scheduled_alarms::ScheduledAlarms;

/// How many delivered frames are removed from the spool at a time to make room on a full disk.
const FRAMES_FORGOTTEN_WHEN_FULL: usize = 1_000;

/// How a call of [`Worker::step`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// There may be more to do at once.
    Worked,
    /// The journal has been read to its end.
    CaughtUp,
    /// Every run is closed, so there will never be more to do.
    Finished,
}

/// A policy that takes over once the live run has been cut at or after `from_position`.
#[derive(Clone)]
struct PendingPolicy {
    policy: Arc<PolicyText>,
    from_position: u64,
}

/// Turns one stream's journal into frames in the spool.
pub struct Worker {
    stream: Arc<Stream>,
    spool: Arc<Spool>,
    modules: Arc<Modules>,
    budget: Arc<MeteredBudget>,
    /// The source of new generations of the catalogue.
    random: fastrand::Rng,
    /// The working copy of the status, which is published after each step.
    status: StreamStatus,

    /// The runs that are not closed, oldest first. The first is being read.
    runs: VecDeque<Run>,
    /// The run that the intake writes.
    live_run: u32,
    /// Whether the spool has a row for each of `runs`.
    are_runs_stored: bool,
    /// What the open slice starts from: the module and policy in use, and the state of the last commit.
    checkpoint: Checkpoint,
    /// Names the catalogue in use. Each start of the gateway has a new generation, so that a gateway
    /// restored from a backup cannot give an id in the catalogue a second meaning.
    generation: u32,
    /// Whether the generation began with an earlier one's entries, and has no frame yet.
    is_inheritance_unused: bool,
    catalogue: Catalogue,
    /// The module's instance, part of the way through the open slice. Dropping it loses nothing,
    /// as the slice is then run again from the checkpoint.
    slice: Option<SliceRun>,

    pending_policy: Option<PendingPolicy>,
    /// A generation of which central has refused a frame.
    refused_generation: Option<u32>,
    load: LoadDecision,

    /// The positions in the open slice of messages that the module fails on, and is not given.
    quarantine: BTreeSet<u64>,
    /// The module has failed only at a periodic cut, so the next cut is a flush.
    must_flush: bool,
    failures: FailureCounter,
    decoder_failures: DecoderFailures,
    coarsening: CoarseningSearch,
    lateness: LatenessEstimator,
    scheduled_alarms: ScheduledAlarms,
    /// Where the journal's runs began when the spool's record of slices was last trimmed to match.
    trimmed_to: Option<Vec<(u32, u64)>>,
    /// The number of the module's events that have been logged since the last cut.
    log_lines: u32,
}

impl Worker {
    /// `live` is the run that the intake is about to begin. Earlier runs that are not closed come first.
    pub(crate) fn new(
        stream: Arc<Stream>,
        spool: Arc<Spool>,
        modules: Arc<Modules>,
        budget: Arc<MeteredBudget>,
        live: Run,
        random: fastrand::Rng,
    ) -> Result<Self> {
        let stored = spool.runs(&stream.name)?;
        let mut runs: VecDeque<_> = stored.iter().copied().filter(|run| !run.closed).collect();
        // A run is only in the journal if the gateway died before its first commit, or lost its spool.
        for run in stream.journal.runs() {
            if run != live.run && stored.iter().all(|other| other.run != run) {
                runs.push_back(Run { run, began: 0, watermark: 0, ..live });
            }
        }
        runs.push_back(live);

        let mut status = stream.status();
        // What earlier runs have left in the journal is still to come.
        status.watermark = runs.iter().map(|run| run.watermark).fold(status.watermark, Time::min);
        stream.publish_status(&status);
        let Checkpoint { policy, state, decoder, .. } = spool.checkpoint(&stream.name)?.unwrap_or_default();
        // The policy may have changed since the last frame, and one decoder's state means nothing to another.
        let is_same_decoder =
            Policy::from_toml(&policy).is_ok_and(|last| last.decoder == status.policy.policy.decoder);
        // The modules are chosen below.
        let decoder =
            decoder.filter(|_| is_same_decoder).map(|last| DecoderCheckpoint { module: None, ..last });
        let checkpoint =
            Checkpoint { policy: status.policy.text.clone(), state, decoder, ..Checkpoint::default() };
        let mut worker = Self {
            scheduled_alarms: ScheduledAlarms::load(&spool, &stream.name)?,
            stream,
            spool,
            modules,
            budget,
            random,
            status,
            runs,
            live_run: live.run,
            are_runs_stored: false,
            checkpoint,
            generation: live.run,
            is_inheritance_unused: false,
            catalogue: Catalogue::default(),
            slice: None,
            pending_policy: None,
            refused_generation: None,
            load: LoadDecision::default(),
            quarantine: BTreeSet::new(),
            must_flush: false,
            failures: FailureCounter::default(),
            decoder_failures: DecoderFailures::default(),
            coarsening: CoarseningSearch::default(),
            lateness: LatenessEstimator::default(),
            trimmed_to: None,
            log_lines: 0,
        };
        // This cannot wait for the first step, as the uplink's first report tells central of it.
        worker.inherit_catalogue();
        worker.switch_decoder();
        Ok(worker)
    }

    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// Takes the stream's commands, does a bounded piece of work, and publishes the status. After an
    /// error nothing is lost, and the step may be tried again.
    pub fn step(&mut self, now: Time) -> Result<Step> {
        self.handle_commands();
        let outcome = self.try_step(now);
        let reason_to_wait = self.reason_to_wait().filter(|_| !self.runs.is_empty());
        self.status.awaits_decoder = reason_to_wait.is_some();
        self.status.is_caught_up = matches!(outcome, Ok(Step::CaughtUp | Step::Finished));
        match &outcome {
            Ok(Step::Worked) => {}
            Ok(Step::CaughtUp | Step::Finished) => self.status.failure = reason_to_wait,
            Err(error) => self.status.failure = Some(format!("{error:#}")),
        }
        self.stream.publish_status(&self.status);
        outcome
    }

    /// Returns when a worker that caught up at `now` needs another step, even if nothing wakes it:
    /// to raise a scheduled alarm, to find that its stream has become idle, or to move an idle stream's watermark on.
    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        if self.status.awaits_decoder {
            // A message or a new module wakes the worker.
            return None;
        }
        self.idle_deadline(now).into_iter().chain(self.scheduled_alarms.next_deadline()).min()
    }

    /// Returns `None` if the worker waits for a cut, as the intake wakes it with the mark.
    fn idle_deadline(&self, now: Time) -> Option<Time> {
        if self.status.needs_cut {
            return None;
        }
        match self.slice.as_ref().and_then(|slice| slice.last_arrival) {
            Some(arrival) if !self.status.is_idle => {
                Some(arrival.plus(self.status.policy.policy.period.duration()))
            }
            // A prompt stream too wakes only once a period while it is idle.
            _ => Some(Schedule::by_period(&self.status.policy.policy).next_cut_after(now)),
        }
    }

    /// Returns the fraction of the time that the shedder lets this worker work, as of the last
    /// [`Worker::handle_commands`].
    pub(crate) fn duty(&self) -> f64 {
        self.load.throttle.duty
    }

    /// Takes the commands that have been sent to the stream. Every step begins with this.
    pub(crate) fn handle_commands(&mut self) {
        for command in self.stream.commands.take() {
            match command {
                Command::ChangePolicy { policy, from_position } => {
                    self.pending_policy = Some(PendingPolicy { policy, from_position });
                }
                Command::ReportRefusedPolicy { version, cause } => {
                    self.status.policy_error = Some((version, cause));
                }
                Command::SetThrottle(load) => self.load = load,
                Command::RestartCatalogue { refused_generation } => {
                    self.refused_generation = Some(refused_generation);
                }
            }
        }
    }

    fn try_step(&mut self, now: Time) -> Result<Step> {
        let Some(&run) = self.runs.front() else { return Ok(Step::Finished) };
        if !self.are_runs_stored {
            self.store_runs()?;
            self.are_runs_stored = true;
        }
        // After any error the instance is dropped, so the next step starts from the checkpoint.
        let mut slice = self.slice.take();
        match self.advance(&mut slice, run, now) {
            Ok(step) => {
                self.slice = slice;
                Ok(step)
            }
            Err(ReplayError::Fault(fault)) => {
                let recovered = self.recover(&fault, slice.map_or(run.position, |slice| slice.offered_to));
                // Central is told of a module that has been rolled back.
                self.stream.wakeups.uplink.notify();
                recovered.map(|()| Step::Worked)
            }
            // Run again from its start, the slice comes to this message by itself.
            Err(ReplayError::Decoder(fault)) => Err(fault.into()),
            Err(ReplayError::Storage(error)) => {
                // Merged segments of the journal can be spared first, and then delivered frames.
                if is_disk_full(&error) && !self.stream.journal.evict() {
                    let _ = self.spool.forget_delivered(FRAMES_FORGOTTEN_WHEN_FULL);
                }
                Err(error)
            }
        }
    }

    /// Feeds the module one batch of `run`, and cuts if that is due. `slot` holds the module's instance.
    fn advance(&mut self, slot: &mut Option<SliceRun>, run: Run, now: Time) -> Result<Step, ReplayError> {
        if slot.as_ref().is_none_or(|slice| slice.counts.messages == 0) {
            self.apply_pending_changes(slot, run)?;
            // What is kept only for drill-downs must not count as the journal's fill.
            self.stream.journal.release(run.run, run.position);
            if self.reason_to_wait().is_some() {
                *slot = None;
                return Ok(if self.stream.expects_next_start.load(SeqCst) {
                    Step::Finished
                } else {
                    Step::CaughtUp
                });
            }
        }
        let slice = match slot {
            Some(slice) => slice,
            None => {
                self.catalogue = self.spool.catalogue(&self.stream.name, self.generation)?;
                slot.insert(self.begin_slice(&self.checkpoint, run)?)
            }
        };
        let pause = slice.advance(u64::MAX, &self.quarantine)?;
        self.cap_idle_watermark(slice);
        self.handle_events(std::mem::take(&mut slice.events))?;
        for &arrival in &slice.arrivals {
            self.status.latency.observe(now.saturating_sub(arrival));
        }

        let schedule = self.status.policy.schedule();
        // A cut that no mark has asked for closes only what was closed when its last message arrived.
        let reached = slice.last_arrival.map_or(run.watermark, |arrival| schedule.watermark_at(arrival));
        let open = self.describe(slice);
        match pause {
            Pause::Mark { watermark, periodic } => match schedule.action_at_mark(open, watermark, periodic) {
                MarkAction::Skip => {}
                MarkAction::PeriodicCut if !self.must_flush => self.cut_periodically(slice, watermark)?,
                MarkAction::PeriodicCut | MarkAction::Flush => self.flush(slice, watermark)?,
            },
            Pause::Full => self.flush(slice, reached)?,
            Pause::DecoderFailed => {
                if let Some(failure) = slice.decoder_failure.take()
                    && !self.recover_decoder(&failure, slice.position(), now)?
                {
                    *slot = None;
                    return Ok(Step::Worked);
                }
            }
            Pause::Batch | Pause::NothingYet if open.is_too_large => self.flush(slice, reached)?,
            // The writer may have moved on to a new segment, which lets the one before it go.
            Pause::NothingYet => self.stream.journal.release(run.run, run.position),
            Pause::Batch | Pause::Limit => {}
            Pause::Gap(next) => {
                if slice.position() > slice.start {
                    self.flush(slice, reached)?;
                }
                self.skip_gap(next, slice.last_arrival, now)?;
                *slot = None;
                return Ok(Step::Worked);
            }
            Pause::End { torn } => {
                // An earlier process's run has lost its last records if it was in memory, or if it
                // had records and has no segment left.
                let is_gone =
                    run.volatile || (run.position > 0 && !self.stream.journal.runs().contains(&run.run));
                self.close_run(slice, torn || (is_gone && run.run != self.live_run), now)?;
                *slot = None;
                return Ok(Step::Worked);
            }
        }
        let is_caught_up = pause == Pause::NothingYet;
        self.update_progress(slice, is_caught_up, now);
        if is_caught_up && self.scheduled_alarms.raise_due(&self.spool, &self.status.policy.policy, now)? {
            self.stream.wakeups.uplink.notify();
        }
        if is_caught_up && open.is_too_large {
            // The cut has opened a new slice, before which pending changes can take effect.
            self.stream.wake_worker();
        }
        Ok(if is_caught_up { Step::CaughtUp } else { Step::Worked })
    }

    /// Lowers the watermark of a stream that was idle to the schedule's for the messages that have ended
    /// the idleness, as the clock may have stepped back while the worker slept. The last arrival stands
    /// for the whole batch, because a mark lies between any two messages whose watermarks differ.
    fn cap_idle_watermark(&mut self, slice: &SliceRun) {
        let status = &mut self.status;
        if status.is_watermark_from_clock
            && slice.counts.messages > 0
            && let Some(arrival) = slice.last_arrival
        {
            status.watermark = status.watermark.min(status.policy.schedule().watermark_at(arrival));
            status.is_watermark_from_clock = false;
        }
    }

    /// Returns what the schedule needs to know of the open slice in order to decide on a cut.
    fn describe(&self, slice: &SliceRun) -> OpenSlice {
        let max_bytes = schedule::max_slice_bytes(self.stream.journal.capacity(), self.load.is_lagging);
        OpenSlice {
            has_messages: slice.counts.messages > 0,
            earliest: slice.earliest,
            is_too_large: slice.counts.bytes >= max_bytes.min(self.load.throttle.max_slice_bytes),
        }
    }

    /// Starts an instance of the checkpoint's module at the position that `run` is committed to.
    fn begin_slice(&self, checkpoint: &Checkpoint, run: Run) -> Result<SliceRun, ReplayError> {
        let pipeline = self.modules.pipeline(checkpoint)?;
        let start = SliceStart { run: run.run, position: run.position, generation: self.generation };
        Ok(SliceRun::begin(&pipeline, checkpoint, &self.stream.journal, start)?)
    }

    /// Moves to the modules, generation and policy that are wanted, and empties `slot` if any of them
    /// changes. Call it only while the open slice has no messages.
    fn apply_pending_changes(&mut self, slot: &mut Option<SliceRun>, run: Run) -> Result<(), ReplayError> {
        let module = self.modules.current(&self.stream.name);
        if module != self.checkpoint.module {
            self.checkpoint.module = module;
            *slot = None;
            self.modules.release_code();
            // This module may well read what the other failed on.
            self.quarantine.clear();
            self.failures = FailureCounter::default();
            self.status.trap = None;
        }
        self.status.module = self.modules.unless_built_in(module);
        if self.refused_generation.take() == Some(self.generation) {
            self.begin_generation();
            *slot = None;
        }
        let position = slot.as_ref().map_or(run.position, SliceRun::position);
        // Messages that wait for a decoder cannot be read under their own policy, so they take the new one.
        if let Some(pending) = &self.pending_policy
            && ((run.run == self.live_run && position >= pending.from_position) || self.status.awaits_decoder)
        {
            if self.switch_policy(pending.policy.clone())? {
                *slot = None;
            }
            self.pending_policy = None;
        }
        if self.switch_decoder() {
            *slot = None;
        }
        Ok(())
    }

    /// Switches to `policy` unless the module refuses it. Returns whether it has switched.
    fn switch_policy(&mut self, policy: Arc<PolicyText>) -> Result<bool, ReplayError> {
        let module = self.modules.get(&self.checkpoint.module)?;
        // A module that fails on the text that already runs is itself at fault, which recovery deals with.
        if let Err(fault) = module.open(self.modules.limits(), &policy.text, &[], self.generation)
            && policy.text != self.checkpoint.policy
        {
            tracing::error!("stream {} keeps its policy: {fault}", self.stream.name);
            self.status.policy_error = Some((policy.version, fault.0));
            return Ok(false);
        }
        self.spool.set_setting(&running_policy_key(&self.stream.name), &policy.text)?;
        if self.checkpoint.policy != policy.text {
            self.checkpoint.policy = policy.text.clone();
            self.review_inheritance();
        }
        if policy.policy.decoder != self.status.policy.policy.decoder {
            // One decoder's state means nothing to another.
            self.checkpoint.decoder = None;
        }
        self.status.policy_error.take_if(|(version, _)| *version <= policy.version);
        self.status.policy = policy;
        Ok(true)
    }

    /// Records in the status how far the worker has got, and whether the stream is idle.
    fn update_progress(&mut self, slice: &SliceRun, is_caught_up: bool, now: Time) {
        self.status.needs_cut = self.describe(slice).is_waiting();
        let status = &mut self.status;
        status.read_to = if self.runs[0].run == self.live_run { slice.position() } else { 0 };
        if is_caught_up {
            status.read_until = now;
        } else if let Some(arrival) = slice.last_arrival {
            status.read_until = arrival;
        }
        // The distance counts either way, as the clock may have stepped back.
        let period_nanos = status.policy.policy.period.nanos().unsigned_abs();
        let is_quiet = slice.last_arrival.is_none_or(|arrival| now.abs_diff(arrival) >= period_nanos);
        status.is_idle = is_caught_up && is_quiet && !status.needs_cut;
        if status.is_idle {
            // An idle stream has no cuts, so its watermark follows the clock.
            status.watermark = status.policy.schedule().watermark_at(now);
            status.is_watermark_from_clock = true;
            self.lateness = LatenessEstimator::default();
        }
        if let Some(earliest) = slice.earliest {
            self.lateness.observe(status.watermark.since(earliest));
        }
        status.lateness = self.lateness.announced();
    }
}
