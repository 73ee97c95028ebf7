//! The gateway's parts, tied together but not yet set in motion.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, bail, ensure};
use weir_cdm::control::{Fetch, MAX_POLICY_BYTES};
use weir_cdm::time::{self, MILLISECOND, Time};
use weir_mqtt::Publication;

use crate::disk::Disk;
use crate::host::Limits;
use crate::intake::Intake;
use crate::journal::Journal;
use crate::lock;
use crate::modules::{Compiler, Deployer, Modules, TrustedKey};
use crate::spool::{Run, Spool};
use crate::stream::{PolicyText, Stream, Worker, running_key};
use crate::uplink::revision;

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
    pub module_limits: Limits,
    pub trusted_keys: Vec<TrustedKey>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            streams: Vec::new(),
            journal_size: 512_000_000,
            spool_size: 256_000_000,
            max_payload: 256 << 10,
            module_limits: Limits::default(),
            trusted_keys: Vec::new(),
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
    pub(crate) revisions: Mutex<Vec<Publication>>,
}

/// What central last set for a stream: a version, and a text unless it went back to the config file.
type RemotePolicy = (u64, Option<String>);

fn remote_key(stream: &str) -> String {
    format!("policy/{stream}")
}

impl Gateway {
    /// Also gives the workers, which the caller keeps stepping until they finish.
    pub fn open(mut parts: Parts, settings: &Settings, now: Time) -> Result<(Arc<Self>, Vec<Worker>)> {
        let modules =
            Modules::open(parts.compiler, parts.module_files, parts.spool.clone(), settings.module_limits)?;
        let gateway = Self {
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
        Ok((Arc::new(gateway), workers))
    }

    /// Applies settings, and gives the workers of new streams. The workers of streams that were
    /// removed must have finished before a stream of the same name is added again.
    pub fn configure(&self, settings: &Settings, now: Time) -> Result<Vec<Worker>> {
        self.spool.set_capacity(settings.spool_size);
        self.modules.set_limits(settings.module_limits);
        self.deployer.trust(settings.trusted_keys.clone());
        self.intake().max_payload = settings.max_payload;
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
                if policy.text != configured.text {
                    tracing::warn!(
                        "stream {name} runs central's policy, not the config file's; `weir policy unset` undoes that"
                    );
                }
                self.intake().change_policy(name, policy, now);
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
        let worker = Worker::new(stream.clone(), self.spool.clone(), self.modules.clone(), live, random)?;
        self.intake().add(stream.clone(), policy.policy.topic.clone(), run);
        let mut streams = lock(&self.streams);
        streams.retain(|other| other.name != name);
        streams.push(stream);
        Ok(worker)
    }

    /// What is left of earlier runs is merged under the policy that it arrived under.
    fn last_policy(&self, stream: &str) -> Result<Option<Arc<PolicyText>>> {
        let text = self.spool.setting::<String>(&running_key(stream))?;
        Ok(text.and_then(|text| PolicyText::parse(&text, 0).ok()))
    }

    /// Central's policy if it has set one that fits the config file, or else the file's.
    fn effective_policy(&self, configured: &PolicyText) -> Result<Arc<PolicyText>> {
        let (version, text) =
            self.spool.setting::<RemotePolicy>(&remote_key(&configured.policy.name))?.unwrap_or_default();
        match text.map(|text| check_remote(configured, &text, version)) {
            Some(Ok(remote)) => return Ok(remote),
            Some(Err(error)) => {
                tracing::warn!("central's policy for {} is set aside: {error}", configured.policy.name)
            }
            None => {}
        }
        Ok(PolicyText::parse(&configured.text, version)?)
    }

    /// Takes a policy from central. A refusal goes into the stream's state, to be reported.
    pub fn set_policy(&self, name: &str, version: u64, text: Option<&str>, now: Time) -> Result<()> {
        let Some(stream) = self.stream(name) else { return Ok(()) };
        let Some(configured) = stream.state().configured.clone() else { return Ok(()) };
        if version <= self.spool.setting::<RemotePolicy>(&remote_key(name))?.unwrap_or_default().0 {
            return Ok(());
        }
        match check_remote(&configured, text.unwrap_or(&configured.text), version) {
            Ok(policy) => {
                self.spool.set_setting(&remote_key(name), &(version, text))?;
                self.intake().change_policy(name, policy, now);
            }
            Err(error) => {
                tracing::error!("refused policy {version} for {name}: {error}");
                stream.state().policy_error = Some((version, error.to_string()));
            }
        }
        Ok(())
    }

    pub fn intake(&self) -> MutexGuard<'_, Intake> {
        lock(&self.intake)
    }

    /// Journals all of the messages or none.
    pub fn append(&self, messages: &[Publication], from_broker: bool, now: Time) -> io::Result<()> {
        self.intake().append(messages, from_broker, now)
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

/// The gateway's own limits outrank central: what it listens to, and how many series it keeps.
fn check_remote(configured: &PolicyText, text: &str, version: u64) -> Result<Arc<PolicyText>> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "the policy is over the limit of {MAX_POLICY_BYTES} bytes");
    let remote = PolicyText::parse(text, version).map_err(|error| anyhow!("{error}"))?;
    let (ours, theirs) = (&configured.policy, &remote.policy);
    if theirs.name != ours.name || theirs.topic.filter() != ours.topic.filter() {
        bail!(
            "a stream's name and topic filter are set in the gateway's config file, as {} on {}",
            ours.name,
            ours.topic.filter()
        );
    }
    ensure!(
        theirs.max_series <= ours.max_series,
        "the gateway's config file limits max_series to {}",
        ours.max_series
    );
    crate::config::check_live(theirs)?;
    Ok(remote)
}
