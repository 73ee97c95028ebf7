//! The gateway's parts, tied together but not yet set in motion.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use weir_cdm::control::link::Condition;
use weir_cdm::control::{Fetch, Steer};
use weir_cdm::time::{self, MILLISECOND, Time};
use weir_cdm::units::Budget;
use weir_mqtt::Publication;

use crate::budget::Purse;
use crate::disk::Disk;
use crate::host::Limits;
use crate::intake::Intake;
use crate::journal::Journal;
use crate::listening::Listening;
use crate::lock;
use crate::modules::{Compiler, Deployer, Modules, TrustedKey};
use crate::policies::STEER;
use crate::resources::{ACCOUNTS, Upkeep};
use crate::shedding::{LoadLimits, Shedder};
use crate::spool::{Run, Spool};
use crate::stream::{PolicyText, Stream, Worker};
use crate::uplink::revision::{self, Revision};

const MOST_FETCHES_WAITING: usize = 1_000;

/// What a gateway is made of, whether real or in memory.
pub struct Parts {
    pub id: String,
    pub journals: Arc<dyn Disk>,
    /// The journals do not outlast the process.
    pub volatile: bool,
    pub module_files: Arc<dyn Disk>,
    pub spool: Arc<Spool>,
    pub compiler: Arc<Compiler>,
    /// The source of run numbers.
    pub random: fastrand::Rng,
}

/// What can change while a gateway runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub streams: Vec<Arc<PolicyText>>,
    /// Shared equally among the streams.
    pub journal_size: u64,
    pub spool_size: u64,
    pub max_payload: usize,
    /// A larger frame is sent in pieces.
    pub max_frame: usize,
    pub module_limits: Limits,
    pub trusted_keys: Vec<TrustedKey>,
    pub budget: Option<Budget>,
    pub upkeep: Upkeep,
    pub load_limits: LoadLimits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            streams: Vec::new(),
            journal_size: 512_000_000,
            spool_size: 256_000_000,
            max_payload: 256 << 10,
            max_frame: 120_000,
            module_limits: Limits::default(),
            trusted_keys: Vec::new(),
            budget: None,
            upkeep: Upkeep::default(),
            load_limits: LoadLimits::default(),
        }
    }
}

pub struct Gateway {
    pub id: String,
    pub boot: u32,
    pub spool: Arc<Spool>,
    pub modules: Arc<Modules>,
    pub deployer: Deployer,
    journals: Arc<dyn Disk>,
    volatile: bool,
    random: Mutex<fastrand::Rng>,
    intake: Mutex<Intake>,
    streams: Mutex<Vec<Arc<Stream>>>,
    fetches: Mutex<VecDeque<Fetch>>,
    /// Answers to fetches. Central asks again for any that is lost.
    pub(crate) revisions: Mutex<Vec<Revision>>,
    /// Locked before the purse, where both are.
    pub(crate) steer: Mutex<Steer>,
    pub(crate) purse: Arc<Mutex<Purse>>,
    /// The cost of the backlog, as of a count of the spool's changes.
    pub(crate) owed: Mutex<Option<(u64, u64)>>,
    pub(crate) limits: Mutex<(Upkeep, LoadLimits)>,
    pub(crate) shedder: Mutex<Shedder>,
    max_frame: AtomicUsize,
    pub(crate) listening: Mutex<Listening>,
    /// Its devices publish to an existing broker.
    pub(crate) has_local_queue: AtomicBool,
    /// Of this boot. Central ignores a report with a lower number, so it outlasts a reload of the uplink.
    pub(crate) reports_sent: AtomicU32,
    /// These two are written by the uplink alone.
    pub(crate) link_conditions: Mutex<Vec<Condition>>,
    pub(crate) keep_alive_ceiling: Mutex<Option<i64>>,
}

impl Gateway {
    /// Also gives the workers, which the caller keeps stepping until they finish. The gateway counts
    /// as not listening until [`Gateway::handle_listening`].
    pub fn open(mut parts: Parts, settings: &Settings, now: Time) -> Result<(Arc<Self>, Vec<Worker>)> {
        parts.spool.claim(&parts.id)?;
        let modules =
            Modules::open(parts.compiler, parts.module_files, parts.spool.clone(), settings.module_limits)?;
        let steer: Steer = parts.spool.setting(STEER)?.unwrap_or_default();
        let mut purse = Purse::new(&parts.id, parts.spool.setting(ACCOUNTS)?.unwrap_or_default(), now);
        purse.set_granted(steer.grant, now);
        let gateway = Self {
            steer: Mutex::new(steer),
            purse: Arc::new(Mutex::new(purse)),
            owed: Mutex::default(),
            limits: Mutex::new((settings.upkeep, settings.load_limits)),
            shedder: Mutex::default(),
            max_frame: settings.max_frame.into(),
            listening: Mutex::default(),
            has_local_queue: AtomicBool::new(false),
            reports_sent: AtomicU32::new(0),
            link_conditions: Mutex::default(),
            keep_alive_ceiling: Mutex::default(),
            id: parts.id,
            boot: parts.random.u32(..),
            spool: parts.spool,
            deployer: Deployer::new(modules.clone()),
            modules,
            journals: parts.journals,
            volatile: parts.volatile,
            random: Mutex::new(parts.random),
            intake: Mutex::default(),
            streams: Mutex::default(),
            fetches: Mutex::default(),
            revisions: Mutex::default(),
        };
        let mut workers = Vec::new();
        // A stream that has left the config file may still have messages to merge and frames to send.
        for name in gateway.spool.streams()? {
            if settings.streams.iter().all(|stream| stream.policy.name != name)
                && let Some(policy) = gateway.last_policy(&name)?
            {
                workers.push(gateway.begin_stream(policy, u64::MAX, now)?);
            }
        }
        workers.extend(gateway.configure(settings, now)?);
        gateway.resume_listening()?;
        Ok((Arc::new(gateway), workers))
    }

    /// Applies settings, and gives the workers of new streams. The workers of streams that were
    /// removed must have finished before a stream of the same name is added again.
    pub fn configure(&self, settings: &Settings, now: Time) -> Result<Vec<Worker>> {
        self.spool.set_capacity(settings.spool_size);
        self.modules.set_limits(settings.module_limits);
        self.deployer.trust(settings.trusted_keys.clone());
        self.intake().max_payload = settings.max_payload;
        self.max_frame.store(settings.max_frame, Relaxed);
        *lock(&self.limits) = (settings.upkeep, settings.load_limits);
        lock(&self.purse).set_own(settings.budget, now);
        let share = settings.journal_size / settings.streams.len().max(1) as u64;
        let mut workers = Vec::new();
        for configured in &settings.streams {
            let name = &configured.policy.name;
            let stream = match self.stream(name).filter(|stream| stream.journal.live().is_some()) {
                Some(stream) => stream,
                None => {
                    let policy = match self.last_policy(name)? {
                        Some(last) => last,
                        None => self.effective_policy(configured)?,
                    };
                    workers.push(self.begin_stream(policy, share, now)?);
                    self.stream(name).context("the stream was just begun")?
                }
            };
            stream.journal.set_capacity(share);
            if stream.state().configured.replace(configured.clone()).as_ref() != Some(configured) {
                let policy = self.effective_policy(configured)?;
                if policy.own_text() != configured.text {
                    tracing::warn!(
                        "stream {name} runs central's policy, not the config file's; `weir policy unset` undoes that"
                    );
                }
                self.intake().change_policy(name, policy, true, now);
            }
        }
        self.intake().close(|stream| {
            let removed = settings.streams.iter().all(|configured| configured.policy.name != stream.name);
            stream.state().configured.take_if(|_| removed);
            removed
        });
        Ok(workers)
    }

    fn begin_stream(&self, policy: Arc<PolicyText>, journal_size: u64, now: Time) -> Result<Worker> {
        let name = policy.policy.name.clone();
        let journal = Journal::open(self.journals.clone(), &name, journal_size)?;
        let taken: Vec<_> = self.spool.runs(&name)?.iter().map(|run| run.run).chain(journal.runs()).collect();
        let mut random = lock(&self.random).fork();
        let run = std::iter::repeat_with(|| random.u32(..))
            .find(|run| !taken.contains(run))
            .context("numbers do not run out")?;
        let began = time::floor(now, MILLISECOND);
        let stream = Stream::new(
            journal,
            policy.clone(),
            time::floor(now - policy.policy.grace().nanos(), policy.policy.period.nanos()),
        );
        let live = Run { run, began, volatile: self.volatile, position: 0, closed: false, watermark: began };
        let worker = Worker::new(
            stream.clone(),
            self.spool.clone(),
            self.modules.clone(),
            self.purse.clone(),
            live,
            random,
        )?;
        self.intake().add(stream.clone(), policy.policy.topic.clone(), run);
        let mut streams = lock(&self.streams);
        streams.retain(|other| other.name != name);
        streams.push(stream);
        Ok(worker)
    }

    pub(crate) fn max_frame(&self) -> usize {
        self.max_frame.load(Relaxed)
    }

    pub fn intake(&self) -> MutexGuard<'_, Intake> {
        lock(&self.intake)
    }

    /// Journals all of the messages or none.
    pub fn append(&self, messages: &[Publication], now: Time) -> io::Result<()> {
        self.intake().append(messages, now)
    }

    pub fn sync(&self) {
        self.streams().iter().for_each(|stream| stream.journal.sync());
    }

    /// Ends every run. The workers then make their last frames and finish.
    pub fn close(&self) {
        self.intake().close(|_| true);
    }

    /// Those taken out of the config file too.
    pub fn streams(&self) -> Vec<Arc<Stream>> {
        lock(&self.streams).clone()
    }

    pub fn stream(&self, name: &str) -> Option<Arc<Stream>> {
        lock(&self.streams).iter().find(|stream| stream.name == name).cloned()
    }

    pub(crate) fn queue_fetch(&self, fetch: Fetch) {
        let mut fetches = lock(&self.fetches);
        if fetches.len() < MOST_FETCHES_WAITING && !fetches.contains(&fetch) {
            fetches.push_back(fetch);
        }
    }

    /// A user waits for a drill-down or a deployment.
    pub(crate) fn is_serving(&self) -> bool {
        !lock(&self.fetches).is_empty() || !lock(&self.revisions).is_empty() || self.deployer.is_busy()
    }

    /// Does one piece of slow work off the hot path: a fetch or a deployment. Says whether there was any.
    pub fn do_chore(&self, now: impl Fn() -> Time) -> Result<bool> {
        let fetch = lock(&self.fetches).pop_front();
        if let Some(fetch) = fetch {
            let answer = revision::answer(self, fetch);
            lock(&self.revisions).push(answer);
            return Ok(true);
        }
        let installed = self.deployer.install_ordered(&self.live_streams())?;
        if installed {
            self.intake().cut_all(now());
        }
        Ok(installed)
    }

    /// Takes a module from the watched file, if its content is new.
    pub fn install_watched(&self, bytes: &[u8], now: impl Fn() -> Time) -> Result<()> {
        if self.deployer.install_watched(bytes, &self.live_streams())? {
            self.intake().cut_all(now());
        }
        Ok(())
    }

    fn live_streams(&self) -> Vec<Arc<Stream>> {
        self.streams().into_iter().filter(|stream| stream.journal.live().is_some()).collect()
    }
}
