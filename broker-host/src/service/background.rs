//! The threads: one for each stream's worker, and one each for the clock, syncing, limits and slow chores.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use weir_cdm::control::MAX_MODULE_BYTES;
use weir_mqtt::Meter;

use super::load::{self, Probe};
use super::now;
use crate::config::Config;
use crate::stream::{Step, Stream, Worker};
use crate::{Gateway, lock};

/// Workers poll rather than being woken, so that messages reach the module in batches.
const POLL: Duration = Duration::from_millis(20);
/// A stream that is held to a duty works this long at a time.
const STINT: Duration = Duration::from_millis(2);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const LOAD_INTERVAL: Duration = Duration::from_millis(200);
const CGROUP_INTERVAL: Duration = Duration::from_secs(10);
const AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Background {
    workers: Vec<(Arc<Stream>, JoinHandle<()>)>,
    others: Vec<JoinHandle<()>>,
    stopping: Arc<AtomicBool>,
    watched: Arc<Mutex<Option<PathBuf>>>,
}

impl Background {
    pub fn start(
        gateway: &Arc<Gateway>,
        workers: Vec<Worker>,
        config: &Config,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        let mut background = Self {
            workers: Vec::new(),
            others: Vec::new(),
            stopping: Arc::default(),
            watched: Arc::default(),
        };
        *lock(&background.watched) = watched_path(config);
        let mut watcher = Watcher { path: background.watched.clone(), seen: None, taken: None };
        // Before the first message, which the built-in module might not understand.
        watcher.take_up(gateway, true);
        gateway.meter(now(), meter.total(), false).unwrap_or_else(|error| tracing::error!("{error:#}"));
        background.add(workers, config)?;
        background.repeat("clock", 2 * POLL, gateway, |gateway| gateway.intake().tick(now()))?;
        background.repeat("sync", SYNC_INTERVAL, gateway, move |gateway| {
            gateway.sync();
            if let Err(error) = gateway.meter(now(), meter.total(), false) {
                tracing::error!("cannot keep the budget's accounts: {error:#}");
            }
        })?;
        let (mut probe, mut cgroup) = (Probe::new(), (load::cgroup_limits(), Instant::now()));
        background.repeat("limits", LOAD_INTERVAL, gateway, move |gateway| {
            if cgroup.1.elapsed() >= CGROUP_INTERVAL {
                cgroup = (load::cgroup_limits(), Instant::now());
            }
            let ((cpu, memory), _) = cgroup;
            gateway.shed(now(), gateway.load_limits().within(cpu, memory), probe.usage());
        })?;
        background.repeat("chores", 2 * POLL, gateway, move |gateway| {
            watcher.take_up(gateway, false);
            while gateway.do_chore(now).inspect_err(pause_after).unwrap_or(false) {}
        })?;
        Ok(background)
    }

    pub fn add(&mut self, workers: Vec<Worker>, config: &Config) -> Result<()> {
        *lock(&self.watched) = watched_path(config);
        for mut worker in workers {
            let (stream, stopping) = (worker.stream().clone(), self.stopping.clone());
            let work = move || {
                let mut worked = Duration::ZERO;
                loop {
                    let began = Instant::now();
                    match worker.step(now()) {
                        Ok(Step::Worked) => {
                            worked += began.elapsed();
                            if worked >= STINT {
                                rest(std::mem::take(&mut worked), worker.stream(), &stopping);
                            }
                        }
                        Ok(Step::CaughtUp) => thread::sleep(POLL),
                        Ok(Step::Finished) => return,
                        // The journal has the messages, for the next start.
                        Err(error) if stopping.load(Relaxed) => return tracing::error!("{error:#}"),
                        Err(error) => pause_after(&error.context(format!("stream {}", worker.stream().name))),
                    }
                }
            };
            self.workers.push((stream, thread::Builder::new().name("stream".into()).spawn(work)?));
        }
        Ok(())
    }

    pub fn wait_for_closed_streams(&mut self) {
        for (_, worker) in self.workers.extract_if(.., |(stream, _)| stream.journal.live().is_none()) {
            let _ = worker.join();
        }
    }

    /// Waits for the workers' last frames. The gateway has to be closed first.
    pub fn finish(mut self) {
        self.stopping.store(true, Relaxed);
        self.wait_for_closed_streams();
        for thread in self.others {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }

    fn repeat(
        &mut self,
        name: &str,
        interval: Duration,
        gateway: &Arc<Gateway>,
        mut job: impl FnMut(&Gateway) + Send + 'static,
    ) -> Result<()> {
        let (gateway, stopping) = (gateway.clone(), self.stopping.clone());
        self.others.push(thread::Builder::new().name(name.into()).spawn(move || {
            while !stopping.load(Relaxed) {
                job(&gateway);
                thread::park_timeout(interval);
            }
        })?);
        Ok(())
    }
}

/// Waits until the work just done is no more than the stream's duty allows, which may rise meanwhile.
fn rest(worked: Duration, stream: &Stream, stopping: &AtomicBool) {
    let began = Instant::now();
    while !stopping.load(Relaxed) {
        let due = worked.mul_f64(1.0 / stream.state().pace.duty - 1.0).saturating_sub(began.elapsed());
        if due.is_zero() {
            return;
        }
        thread::sleep(due.min(LOAD_INTERVAL));
    }
}

fn pause_after(error: &anyhow::Error) {
    tracing::error!("{error:#}; trying again");
    thread::sleep(AFTER_ERROR);
}

fn watched_path(config: &Config) -> Option<PathBuf> {
    config.module.file.as_ref().map(|file| config.folder.join(file))
}

type Signature = (PathBuf, SystemTime, u64);

struct Watcher {
    path: Arc<Mutex<Option<PathBuf>>>,
    seen: Option<Signature>,
    taken: Option<Signature>,
}

impl Watcher {
    /// Unless told to act `at_once`, waits until the file has stopped changing.
    fn take_up(&mut self, gateway: &Gateway, at_once: bool) {
        let Some(path) = lock(&self.path).clone() else {
            self.taken = None;
            return gateway.modules.unwatch().unwrap_or_else(|error| pause_after(&error));
        };
        let signature =
            std::fs::metadata(&path).and_then(|file| Ok((path.clone(), file.modified()?, file.len())));
        if let Some(error) = signature.as_ref().err().filter(|_| at_once) {
            tracing::warn!("cannot read module.file {}: {error}; watching for it", path.display());
        }
        let signature = signature.ok();
        let steady = std::mem::replace(&mut self.seen, signature.clone()) == signature;
        if (steady || at_once) && signature != self.taken {
            let installed = match &signature {
                Some((_, _, size)) if *size > MAX_MODULE_BYTES as u64 => {
                    tracing::error!("{} is over the limit of 16 MiB", path.display());
                    Ok(())
                }
                Some(_) => std::fs::read(&path)
                    .map_err(anyhow::Error::from)
                    .and_then(|bytes| gateway.install_watched(&bytes, now)),
                None => Ok(()),
            };
            match installed {
                Ok(()) => self.taken = signature,
                Err(error) => pause_after(&error.context(format!("module.file {}", path.display()))),
            }
        }
    }
}
