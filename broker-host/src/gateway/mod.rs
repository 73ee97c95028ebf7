//! Ties the gateway's parts together, and carries out what involves several of them: starting and
//! reconfiguring streams, central's orders, metering, shedding and background jobs.
//!
//! A [`Gateway`] does nothing by itself. Its driver steps the workers and calls the methods here, in
//! real time or in virtual time. Any of them may block on the disk.
//!
//! Central is the server, and its *orders* change a stream's settings or its WebAssembly module.

mod jobs;
mod limits;
mod setup;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use weir_cdm::control::Steer;
use weir_cdm::control::link::Condition;
use weir_cdm::control::site::{Refusal, SetupReport};
use weir_cdm::policy::Steering;
use weir_cdm::time::{self, MILLISECOND, Time};
use weir_mqtt::Publication;

use crate::clock::Clock;
use crate::commands::Commands;
use crate::disk::Disk;
use crate::drill_down::DrillDowns;
use crate::intake::Intake;
use crate::journal::Journal;
use crate::link_status::PublishedLink;
use crate::listening::Listening;
use crate::lock;
use crate::machine::Machine;
use crate::metering::MeteredBudget;
use crate::modules::{Compiler, Deployer, Modules};
use crate::policies::{PolicyStore, RemoteOutcome};
use crate::policy_text::PolicyText;
use crate::settings::Settings;
use crate::shedding::LoadMonitor;
use crate::spool::{Run, Spool};
use crate::stream::{Command, Stream, Worker};
use crate::wakeup::Wakeups;

/// What a gateway is made of, whether on disk or in memory.
pub struct Parts {
    pub id: String,
    pub journals: Arc<dyn Disk>,
    /// Whether the journals are lost when the process ends.
    pub volatile: bool,
    pub module_files: Arc<dyn Disk>,
    pub spool: Arc<Spool>,
    pub compiler: Arc<Compiler>,
    /// The source of the numbers that name this start, its runs and its catalogues. The playground
    /// draws them in the same order, to make the same frames.
    pub random: fastrand::Rng,
}

/// One gateway, shared by its threads. Each part guards its own state.
pub struct Gateway {
    pub id: String,
    /// A random number that tells this start of the gateway from every other.
    pub(crate) boot: u32,
    pub spool: Arc<Spool>,
    pub commands: Commands,
    pub(crate) modules: Arc<Modules>,
    pub(crate) deployer: Deployer,
    pub(crate) budget: Arc<MeteredBudget>,
    pub(crate) drill_downs: DrillDowns,
    pub(crate) link: PublishedLink,
    pub(crate) listening: Listening,
    pub(crate) load: LoadMonitor,
    pub(crate) wakeups: Arc<Wakeups>,
    intake: Intake,
    policies: PolicyStore,
    journals: Arc<dyn Disk>,
    are_journals_volatile: bool,
    random: Mutex<fastrand::Rng>,
    streams: Mutex<Vec<Arc<Stream>>>,
    settings: Mutex<Settings>,
    /// The version of central's setup that is in force, and the streams of it that are refused.
    applied_setup: Mutex<SetupReport>,
    has_new_setup: AtomicBool,
    machine: OnceLock<Box<dyn Machine>>,
    has_local_queue: AtomicBool,
    is_closing: AtomicBool,
}

/// Starting, reconfiguring and stopping.
impl Gateway {
    /// Returns the gateway and its workers, which the caller keeps stepping until they finish. The
    /// gateway counts as not listening until [`Gateway::handle_listening`].
    pub fn open(mut parts: Parts, settings: &Settings, now: Time) -> Result<(Arc<Self>, Vec<Worker>)> {
        let spool = parts.spool;
        spool.claim(&parts.id)?;
        let modules = Modules::open(parts.compiler, parts.module_files, spool.clone())?;
        modules.configure(settings.module_limits, &settings.trusted_keys);
        let policies = PolicyStore::open(spool.clone())?;
        let budget = MeteredBudget::open(&parts.id, spool.clone(), &policies.steer(), now)?;
        let wakeups = Arc::new(Wakeups::default());
        let gateway = Self {
            id: parts.id,
            boot: parts.random.u32(..),
            deployer: Deployer::new(modules.clone()),
            budget: Arc::new(budget),
            drill_downs: DrillDowns::new(spool.clone(), modules.clone(), wakeups.clone()),
            commands: Commands::open(spool.clone(), wakeups.clone())?,
            link: PublishedLink::default(),
            listening: Listening::new(spool.clone(), wakeups.clone()),
            load: LoadMonitor::default(),
            intake: Intake::new(wakeups.clone()),
            spool,
            modules,
            wakeups,
            policies,
            journals: parts.journals,
            are_journals_volatile: parts.volatile,
            random: Mutex::new(parts.random),
            streams: Mutex::default(),
            settings: Mutex::default(),
            applied_setup: Mutex::default(),
            has_new_setup: AtomicBool::new(false),
            machine: OnceLock::new(),
            has_local_queue: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
        };
        let mut workers = Vec::new();
        // A stream that has left the config file may still have messages to merge and frames to send.
        let (current, _) = setup::all_streams(settings, &gateway.policies.setup());
        for name in gateway.spool.streams()? {
            if current.iter().all(|stream| stream.policy.name != name)
                && let Some(policy) = gateway.policies.last_running_policy(&name)?
            {
                workers.push(gateway.begin_stream(policy, u64::MAX, now)?);
            }
        }
        workers.extend(gateway.configure(settings, now)?);
        gateway.listening.resume(&gateway.streams())?;
        Ok((Arc::new(gateway), workers))
    }

    /// Applies settings, and returns the workers of new streams. The worker of a stream that was
    /// removed must have finished before a stream of the same name is added again.
    pub fn configure(&self, settings: &Settings, clock: impl Clock) -> Result<Vec<Worker>> {
        self.spool.set_capacity(settings.spool_size);
        self.modules.configure(settings.module_limits, &settings.trusted_keys);
        self.intake.set_max_payload(settings.max_payload);
        self.intake.set_survey_filters(&settings.remote.streams);
        *lock(&self.settings) = settings.clone();
        self.load.set_limits(settings.load_limits);
        self.budget.set_own(settings.budget, clock.now());
        let workers = self.configure_streams(settings, clock);
        self.wakeups.meter.notify();
        self.wakeups.shedder.notify();
        self.wakeups.uplink.notify();
        workers
    }

    fn configure_streams(&self, settings: &Settings, clock: impl Clock) -> Result<Vec<Worker>> {
        self.has_new_setup.store(false, SeqCst);
        let setup = self.policies.setup();
        let (streams, mut setup_report) = setup::all_streams(settings, &setup);
        let journal_capacity = settings.journal_capacity(streams.len());
        let mut workers = Vec::new();
        for configured in &streams {
            let name = &configured.policy.name;
            let stream = match self.stream(name) {
                Some(stream) if stream.is_live() => stream,
                ended => {
                    let policy = match self.policies.last_running_policy(name)? {
                        Some(last) => last,
                        None => self.policies.effective(configured, ended.as_deref())?,
                    };
                    let worker = match self.begin_stream(policy, journal_capacity, clock.now()) {
                        // The streams that have begun already need their workers.
                        Err(error) if setup_report.streams.contains(name) => {
                            let cause = format!("it cannot be started: {error:#}");
                            setup_report.refusals.push(Refusal { stream: name.clone(), alarm: None, cause });
                            continue;
                        }
                        begun => begun?,
                    };
                    let stream = worker.stream().clone();
                    workers.push(worker);
                    stream
                }
            };
            stream.journal.set_capacity(journal_capacity);
            // The open slice may be too large for the new capacity.
            stream.wake_worker();
            let has_new_alarms = self.policies.set_alarms(name, &setup);
            if self.policies.set_configured(configured) || has_new_alarms {
                let policy = self.policies.effective(configured, Some(&stream))?;
                if policy.own_text() != configured.text {
                    tracing::warn!(
                        "stream {name} runs central's policy, not the config file's; `weir policy unset` undoes that"
                    );
                }
                self.intake.change_policy(name, policy, true, clock);
            }
        }
        self.intake.end_runs(|stream| {
            let is_removed = streams.iter().all(|configured| configured.policy.name != stream.name);
            if is_removed {
                self.policies.remove_configured(&stream.name);
            }
            is_removed
        });
        *lock(&self.applied_setup) = setup_report;
        Ok(workers)
    }

    /// Opens a stream's journal, begins a new run in it, and returns the stream's worker. The stream
    /// takes the place of any earlier one of its name.
    fn begin_stream(&self, policy: Arc<PolicyText>, journal_capacity: u64, now: Time) -> Result<Worker> {
        let name = &policy.policy.name;
        let journal = Journal::open(self.journals.clone(), name, journal_capacity)?;
        let earlier_runs: Vec<_> =
            self.spool.runs(name)?.iter().map(|run| run.run).chain(journal.runs()).collect();
        let mut random = lock(&self.random).fork();
        let mut run = random.u32(..);
        while earlier_runs.contains(&run) {
            run = random.u32(..);
        }
        let began = time::floor(now, MILLISECOND);
        let volatile = self.are_journals_volatile;
        let live = Run { run, began, volatile, position: 0, closed: false, watermark: began };
        let stream = Stream::new(journal, policy.clone(), self.wakeups.clone(), now);
        stream.notices.load(&self.spool, name)?;
        let worker = Worker::new(
            stream.clone(),
            self.spool.clone(),
            self.modules.clone(),
            self.budget.clone(),
            live,
            random,
        )?;
        self.intake.begin_run(stream.clone(), policy.policy.topic.clone(), run);
        self.policies.remove_configured(name);
        self.load.forget(name);
        let mut streams = lock(&self.streams);
        streams.retain(|other| other.name != *name);
        streams.push(stream);
        Ok(worker)
    }

    /// Lets the gateway tell central of the machine's health and of its log. A second call changes nothing.
    pub fn set_machine(&self, machine: Box<dyn Machine>) {
        self.machine.get_or_init(|| machine);
    }

    pub(crate) fn machine(&self) -> Option<&dyn Machine> {
        self.machine.get().map(Box::as_ref)
    }

    pub(crate) fn random_number(&self) -> u64 {
        lock(&self.random).u64(..)
    }

    /// Ends every run. The workers then make their last frames and finish.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
        if !self.are_journals_volatile {
            self.streams()
                .iter()
                .filter(|stream| stream.is_live())
                .for_each(|stream| stream.expect_next_start());
        }
        self.intake.end_runs(|_| true);
    }

    /// Returns whether [`Gateway::close`] has been called.
    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }
}

/// The devices' side, and the streams.
impl Gateway {
    pub fn intake(&self) -> &Intake {
        &self.intake
    }

    /// Journals all of the messages or none.
    pub fn append(&self, messages: &[Publication], clock: impl Clock) -> io::Result<()> {
        self.intake.append(messages, clock)
    }

    /// Makes every journalled message survive a power cut.
    pub(crate) fn sync(&self) {
        self.streams().iter().for_each(|stream| stream.journal.sync());
    }

    /// Records that the gateway has begun to take its devices' messages.
    pub fn handle_listening(&self, now: Time) {
        self.listening.handle_listening(now);
    }

    /// Records that the gateway may miss what its devices have published after `since`.
    pub fn handle_not_listening(&self, since: Time) {
        self.listening.handle_not_listening(since);
    }

    /// Returns whether the devices publish to an existing broker, which may queue messages for the gateway.
    pub(crate) fn has_local_queue(&self) -> bool {
        self.has_local_queue.load(Relaxed)
    }

    pub(crate) fn set_has_local_queue(&self, has_local_queue: bool) {
        self.has_local_queue.store(has_local_queue, Relaxed);
    }

    /// Returns every stream, including those that have been taken out of the config file.
    pub fn streams(&self) -> Vec<Arc<Stream>> {
        lock(&self.streams).clone()
    }

    pub fn stream(&self, name: &str) -> Option<Arc<Stream>> {
        lock(&self.streams).iter().find(|stream| stream.name == name).cloned()
    }

    /// Returns whether the config file has a stream of this name.
    pub(crate) fn is_configured(&self, stream: &str) -> bool {
        self.policies.configured(stream).is_some()
    }

    /// Returns the watermark that central is to be told for a stream. An idle stream's is the clock's
    /// as of its worker's last step, and the clock may since have stepped back. So it is capped by the
    /// arrival of any messages that the worker has yet to read.
    pub(crate) fn watermark(&self, stream: &Stream) -> Time {
        // This is read first, as it moves on once the worker has read those messages.
        let unread_since = self.intake.received(&stream.name).unread_since;
        let status = stream.status();
        if status.is_watermark_from_clock && status.read_to < stream.journal.next_position() {
            status.watermark.min(status.policy.schedule().watermark_at(unread_since))
        } else {
            status.watermark
        }
    }

    /// Returns what the gateway's operator should know.
    pub fn conditions(&self) -> Vec<Condition> {
        let mut conditions = self.link.conditions();
        conditions.extend(self.listening.condition());
        // Only the first stream of each kind is named. One cause, such as a full disk, usually stops
        // them all, and each condition that is reported costs bytes.
        let streams = self.streams();
        conditions.extend(streams.iter().find_map(|stream| {
            let failure = stream.read_status(|status| status.failure.clone())?;
            let message = format!("stream {} is held up: {failure}", stream.name);
            Some(Condition::new(Condition::STREAM_FAILED, message))
        }));
        conditions.extend(streams.iter().find_map(|stream| {
            let trap = stream.read_status(|status| status.trap.clone())?;
            let message =
                format!("the module failed on a message of {}, which is quarantined: {trap}", stream.name);
            Some(Condition::new(Condition::MODULE_TRAPPED, message))
        }));
        conditions.extend(streams.iter().find_map(|stream| {
            let trap = stream.read_status(|status| status.decoder_trap.clone())?;
            let message = format!("a message of {} is quarantined: {trap}", stream.name);
            Some(Condition::new(Condition::DECODER_TRAPPED, message))
        }));
        conditions
    }
}

/// Central's orders about policies.
impl Gateway {
    /// Takes a stream's policy from central. A `text` of `None` goes back to the config file's. A
    /// refusal is no error: it goes into the stream's status, from where it is reported.
    pub(crate) fn set_policy(
        &self,
        name: &str,
        version: u64,
        text: Option<&str>,
        clock: impl Clock,
    ) -> Result<()> {
        let Some(stream) = self.stream(name) else { return Ok(()) };
        let Some(configured) = self.policies.configured(name) else { return Ok(()) };
        match self.policies.set_remote(&configured, version, text)? {
            RemoteOutcome::Outdated => {}
            RemoteOutcome::Stored => {
                let policy = self.policies.effective(&configured, Some(&stream))?;
                self.intake.change_policy(name, policy, true, clock);
            }
            RemoteOutcome::Refused(cause) => {
                tracing::error!("refused policy {version} for {name}: {cause}");
                stream.send(Command::ReportRefusedPolicy { version, cause });
            }
        }
        Ok(())
    }

    /// Takes the orders of central's controller: a budget, and adjustments to the streams' policies.
    pub(crate) fn set_steering(&self, steer: Steer, clock: impl Clock) -> Result<()> {
        let Some(before) = self.policies.set_steer(&steer)? else { return Ok(()) };
        self.budget.set_granted(&steer, clock.now());
        self.wakeups.meter.notify();
        self.wakeups.uplink.notify();
        for stream in self.streams() {
            let Some(configured) = self.policies.configured(&stream.name) else { continue };
            let old = before.streams.get(&stream.name).cloned().unwrap_or_default();
            let new = steer.streams.get(&stream.name).cloned().unwrap_or_default();
            if old != new {
                // An extra frame costs bytes, so a change of coarseness alone waits for the next cut.
                let at_once = Steering { coarseness: new.coarseness, ..old } != new;
                let policy = self.policies.effective(&configured, Some(&stream))?;
                self.intake.change_policy(&stream.name, policy, at_once, clock);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod restart_tests;
#[cfg(test)]
mod tests;
