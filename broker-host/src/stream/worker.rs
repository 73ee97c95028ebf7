//! Follows a stream's journal, run after run, and commits a frame at each cut.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use weir_cdm::frame::{Catalogue, Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, MILLISECOND, Time, rfc3339};

use super::economy::Ending;
use super::lateness::Lateness;
use super::pass::{Pass, Pause, Trouble};
use super::recovery::Failures;
use super::{PolicyText, Stream, running_key};
use crate::budget::{Purse, Thrift};
use crate::lock;
use crate::modules::Modules;
use crate::spool::{Commit, Recipe, Run, Spool, is_disk_full};

/// Bounds the work of running a slice again.
const LARGEST_SLICE: u64 = 64 << 20;
const LOG_LINES_PER_SLICE: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// There may be more to do at once.
    Worked,
    /// The journal has been read to its end.
    CaughtUp,
    /// Every run is closed.
    Finished,
}

pub struct Worker {
    pub(super) stream: Arc<Stream>,
    pub(super) spool: Arc<Spool>,
    pub(super) modules: Arc<Modules>,
    pub(super) purse: Arc<Mutex<Purse>>,
    pub(super) thrift: Thrift,
    pub(super) random: fastrand::Rng,
    /// Those that are not closed, oldest first.
    pub(super) runs: VecDeque<Run>,
    live_run: u32,
    registered: bool,
    /// As of the last commit, but for the module and policy, which are those in use.
    pub(super) recipe: Recipe,
    /// Each start has its own, so that a restored gateway cannot give an id a second meaning.
    pub(super) generation: u32,
    pub(super) catalogue: Catalogue,
    /// Dropping it loses nothing: the slice is run again.
    pass: Option<Pass>,
    /// Positions in the open slice that the module is not given.
    pub(super) quarantine: BTreeSet<u64>,
    /// The module failed only at a periodic cut, so the next cut is not one.
    pub(super) flush_next: bool,
    pub(super) failures: Failures,
    /// Where the journal's runs began when the spool's slices were last trimmed to them.
    pub(super) trimmed_to: Option<Vec<(u32, u64)>>,
    lateness: Lateness,
    log_allowance: u32,
}

impl Worker {
    /// `live` is the run that the intake has just begun.
    pub fn new(
        stream: Arc<Stream>,
        spool: Arc<Spool>,
        modules: Arc<Modules>,
        purse: Arc<Mutex<Purse>>,
        live: Run,
        random: fastrand::Rng,
    ) -> Result<Self> {
        let known = spool.runs(&stream.name)?;
        let unknown = stream
            .journal
            .runs()
            .into_iter()
            .filter(|&run| run != live.run && known.iter().all(|other| other.run != run));
        let unknown: Vec<_> = unknown.map(|run| Run { run, began: 0, watermark: 0, ..live }).collect();
        let runs: VecDeque<_> =
            known.into_iter().filter(|run| !run.closed).chain(unknown).chain([live]).collect();
        let mut shared = stream.state();
        // What earlier runs have left in the journal is still to come.
        shared.watermark = runs.iter().map(|run| run.watermark).fold(shared.watermark, Time::min);
        drop(shared);
        let state = spool.recipe(&stream.name)?.map(|recipe| recipe.state).unwrap_or_default();
        let recipe = Recipe { policy: stream.state().running.text.clone(), state, ..Recipe::default() };
        Ok(Self {
            stream,
            spool,
            modules,
            purse,
            thrift: Thrift::default(),
            random,
            runs,
            live_run: live.run,
            registered: false,
            recipe,
            generation: live.run,
            catalogue: Catalogue::default(),
            pass: None,
            quarantine: BTreeSet::new(),
            flush_next: false,
            failures: Failures::default(),
            trimmed_to: None,
            lateness: Lateness::default(),
            log_allowance: LOG_LINES_PER_SLICE,
        })
    }

    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// Does a bounded piece of work. After an error nothing is lost, and it may be called again.
    pub fn step(&mut self, now: Time) -> Result<Step> {
        let outcome = self.try_step(now);
        match &outcome {
            Ok(Step::Worked) => {}
            Ok(Step::CaughtUp | Step::Finished) => self.stream.state().failure = None,
            Err(error) => self.stream.state().failure = Some(format!("{error:#}")),
        }
        outcome
    }

    fn try_step(&mut self, now: Time) -> Result<Step> {
        let Some(&run) = self.runs.front() else { return Ok(Step::Finished) };
        if !self.registered {
            self.runs.iter().try_for_each(|&run| self.spool.commit(&self.bare_commit(run)))?;
            self.registered = true;
        }
        let mut pass = self.pass.take();
        match self.advance(&mut pass, run, now) {
            Ok(step) => {
                self.pass = pass;
                Ok(step)
            }
            Err(Trouble::Fault(fault)) => {
                self.recover(&fault, pass.map_or(run.position, |pass| pass.offered_to)).map(|()| Step::Worked)
            }
            Err(Trouble::Storage(error)) => {
                // These are what can be spared.
                if is_disk_full(&error) && !self.stream.journal.evict() {
                    let _ = self.spool.forget_delivered(1_000);
                }
                Err(error)
            }
        }
    }

    fn advance(&mut self, slot: &mut Option<Pass>, run: Run, now: Time) -> Result<Step, Trouble> {
        if slot.as_ref().is_none_or(|pass| pass.tally.messages == 0) {
            self.take_up_changes(slot, run)?;
        }
        let pass = match slot {
            Some(pass) => pass,
            None => {
                self.catalogue = self.spool.catalogue(&self.stream.name, self.generation)?;
                self.stream.journal.release(run.run, run.position);
                slot.insert(self.begin(run)?)
            }
        };
        let pause = pass.advance(u64::MAX, &self.quarantine)?;
        let alarms = self.stream.act_on(std::mem::take(&mut pass.events), &mut self.log_allowance);
        if !alarms.is_empty() {
            self.spool.add_alarms(&self.stream.name, &alarms)?;
        }
        let mut state = self.stream.state();
        pass.arrivals.iter().for_each(|&arrival| state.latency.observe(now.saturating_sub(arrival)));
        let (policy, pace) = (state.running.clone(), state.pace);
        // A stream that lags frees its journal in smaller steps, to keep clear of the sieve.
        let share = if state.lagging { 16 } else { 4 };
        drop(state);
        let (period, grace) = (policy.policy.period.nanos(), policy.policy.grace().nanos());
        let so_far = pass.last_arrival.map_or(run.watermark, |arrival| time::floor(arrival - grace, period));
        let too_long = pass.tally.bytes
            >= (self.stream.journal.capacity() / share).min(LARGEST_SLICE).min(pace.largest_slice);
        match pause {
            Pause::Mark { watermark, periodic } => {
                let all_held = pass
                    .earliest
                    .is_some_and(|time| periodic && (watermark..watermark + period).contains(&time));
                if too_long || (!all_held && (pass.tally.messages > 0 || pass.earliest.is_some())) {
                    let periodic = periodic && !too_long && !self.flush_next;
                    self.cut(pass, watermark, periodic)?;
                }
            }
            Pause::Full => self.cut(pass, so_far, false)?,
            Pause::Batch | Pause::NothingYet if too_long => self.cut(pass, so_far, false)?,
            Pause::NothingYet => self.stream.journal.release(run.run, run.position),
            Pause::Batch | Pause::Limit => {}
            Pause::Gap(next) => {
                if pass.position() > pass.start {
                    self.cut(pass, so_far, false)?;
                }
                self.pass_gap(next, pass.last_arrival, now)?;
                *slot = None;
                return Ok(Step::Worked);
            }
            Pause::End { torn } => {
                // An earlier process's run that had records and has no segment left has lost them.
                let is_gone =
                    run.volatile || (run.position > 0 && !self.stream.journal.runs().contains(&run.run));
                self.close(pass, torn || (is_gone && run.run != self.live_run), now)?;
                *slot = None;
                return Ok(Step::Worked);
            }
        }
        let caught_up = pause == Pause::NothingYet;
        self.publish_state(pass, caught_up.then_some(now), &policy);
        Ok(if caught_up { Step::CaughtUp } else { Step::Worked })
    }

    pub(super) fn begin(&self, run: Run) -> Result<Pass, Trouble> {
        self.begin_with(&self.recipe, run)
    }

    pub(super) fn begin_with(&self, recipe: &Recipe, run: Run) -> Result<Pass, Trouble> {
        let module = self.modules.get(&recipe.module)?;
        Ok(Pass::begin(
            &module,
            self.modules.limits(),
            recipe,
            self.generation,
            &self.stream.journal,
            (run.run, run.position),
        )?)
    }

    /// Between slices, moves to the module and policy that are wanted.
    fn take_up_changes(&mut self, pass: &mut Option<Pass>, run: Run) -> Result<(), Trouble> {
        let module = self.modules.current(&self.stream.name);
        if module != self.recipe.module {
            (self.recipe.module, *pass) = (module, None);
            // This module may well read what the other failed on.
            self.quarantine.clear();
            self.failures = Failures::default();
            self.stream.state().trap = None;
        }
        if self.stream.state().refused_generation.take() == Some(self.generation) {
            self.generation = self.random.u32(..);
            *pass = None;
        }
        let position = pass.as_ref().map_or(run.position, Pass::position);
        let mut state = self.stream.state();
        state.module = self.modules.unless_built_in(module);
        let Some((wanted, _)) =
            state.wanted.clone().filter(|(_, from)| run.run == self.live_run && position >= *from)
        else {
            return Ok(());
        };
        drop(state);
        let (module, limits) = (self.modules.get(&module)?, self.modules.limits());
        let refusal = module
            .open(limits, &wanted.text, &[], self.generation)
            .err()
            .filter(|_| wanted.text != self.recipe.policy);
        if refusal.is_none() {
            self.spool.set_setting(&running_key(&self.stream.name), &wanted.text)?;
        }
        let mut state = self.stream.state();
        state.wanted.take_if(|(latest, _)| Arc::ptr_eq(latest, &wanted));
        match refusal {
            Some(fault) => {
                tracing::error!("stream {} keeps its policy: {fault}", self.stream.name);
                state.policy_error = Some((wanted.version, fault.0));
            }
            None => {
                (self.recipe.policy, *pass) = (wanted.text.clone(), None);
                state.policy_error.take_if(|(version, _)| *version <= wanted.version);
                state.running = wanted;
            }
        }
        Ok(())
    }

    fn cut(&mut self, pass: &mut Pass, watermark: Time, periodic: bool) -> Result<(), Trouble> {
        self.commit_cut(pass, watermark, periodic, false, None)
    }

    /// `unsure` if messages may have been journalled after those that can be read.
    fn close(&mut self, pass: &mut Pass, unsure: bool, now: Time) -> Result<(), Trouble> {
        let run = self.runs[0];
        let watermark = time::floor(pass.last_arrival.unwrap_or(run.watermark), MILLISECOND);
        if pass.position() == 0 && pass.earliest.is_none() && !unsure {
            self.spool.commit(&self.bare_commit(Run { closed: true, ..run }))?;
        } else {
            let slice = Slice { run: run.run, start: pass.position() + 1, length: 0, last: true };
            let tombstone = unsure.then(|| self.loss(slice, watermark, now));
            self.commit_cut(pass, watermark, false, true, tombstone)?;
        }
        self.runs.pop_front();
        Ok(())
    }

    fn pass_gap(&mut self, next: u64, last_arrival: Option<Time>, now: Time) -> Result<()> {
        let run = self.runs[0];
        let slice = Slice { run: run.run, start: run.position, length: next - run.position, last: false };
        let tombstone = self.loss(slice, last_arrival.unwrap_or(run.watermark), now);
        let run = Run { position: next, ..run };
        self.spool.commit(&Commit { tombstone: Some(tombstone), ..self.bare_commit(run) })?;
        self.runs[0] = run;
        self.stream.state().ledger += tombstone.ledger;
        Ok(())
    }

    fn loss(&self, slice: Slice, from: Time, now: Time) -> Tombstone {
        let (from, to) = (from.min(now), from.max(now));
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

    fn commit_cut(
        &mut self,
        pass: &mut Pass,
        watermark: Time,
        periodic: bool,
        last: bool,
        tombstone: Option<Tombstone>,
    ) -> Result<(), Trouble> {
        let Some((cut, coarser)) = self.cut_within_budget(pass, Ending { watermark, periodic, last })? else {
            return Ok(());
        };
        let coarser = coarser.map(|policy| Recipe { policy, ..self.recipe.clone() });
        if cut.made.header.revision {
            return Err(
                crate::host::Fault("the module made a revision where a whole frame was due".into()).into()
            );
        }
        let end = tombstone.map_or(cut.made.header.slice, |tombstone| tombstone.slice).positions().end;
        let run = Run { position: end, closed: last, watermark, ..self.runs[0] };
        self.stream.journal.sync();
        self.spool.commit(&Commit {
            made: Some((&cut.made, coarser.as_ref().unwrap_or(&self.recipe))),
            tombstone,
            state: cut.state.as_deref(),
            ..self.bare_commit(run)
        })?;
        self.runs[0] = run;
        let cost = self.cost(&cut);
        lock(&self.purse).pay(&self.stream.name, cost);
        self.thrift.handle_cut();
        if let Some(state) = cut.state {
            self.recipe.state = state;
        }
        self.stream.journal.release(run.run, run.position);
        let ledger = cut.made.header.ledger;
        self.failures.handle_commit(ledger.messages() - ledger.quarantined);
        self.quarantine.clear();
        self.lateness.end_slice();
        (self.flush_next, self.log_allowance) = (false, LOG_LINES_PER_SLICE);
        let mut state = self.stream.state();
        state.ledger += ledger;
        state.failure = None;
        state.frame_bytes += cut.made.bytes.len() as u64;
        state.coarsened_frames += u64::from(coarser.is_some());
        state.watermark = watermark;
        let renew = !last && (coarser.is_some() || state.pace.lean);
        drop(state);
        if renew {
            let last_arrival = pass.last_arrival;
            *pass = self.begin(run)?;
            pass.last_arrival = last_arrival;
        }
        // The frame is committed, so a failure here must not have the slice run again.
        if let Err(error) = self.trim_history() {
            tracing::warn!("cannot forget the old slices of stream {}: {error:#}", self.stream.name);
        }
        Ok(())
    }

    fn bare_commit(&self, run: Run) -> Commit<'_> {
        Commit {
            stream: &self.stream.name,
            run,
            made: None,
            quarantined: &self.quarantine,
            tombstone: None,
            state: None,
        }
    }

    /// `caught_up` is the time now, if the journal has been read to its end.
    fn publish_state(&mut self, pass: &Pass, caught_up: Option<Time>, policy: &PolicyText) {
        let (period, grace) = (policy.policy.period.nanos(), policy.policy.grace().nanos());
        let mut state = self.stream.state();
        state.waiting = pass.tally.messages > 0 || pass.earliest.is_some();
        state.read_to = if self.runs[0].run == self.live_run { pass.position() } else { 0 };
        state.read_until = caught_up.or(pass.last_arrival).unwrap_or(state.read_until);
        let quiet_now = caught_up.filter(|now| {
            pass.last_arrival.is_none_or(|arrival| now.abs_diff(arrival) >= period.unsigned_abs())
        });
        state.idle = !state.waiting && quiet_now.is_some();
        if let Some(now) = quiet_now.filter(|_| state.idle) {
            state.watermark = time::floor(now - grace, period);
            self.lateness = Lateness::default();
        }
        if let Some(earliest) = pass.earliest {
            self.lateness.observe(state.watermark.saturating_sub(earliest));
        }
        state.lateness = self.lateness.announced();
    }
}
