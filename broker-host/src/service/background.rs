//! The threads: one for each stream's worker, one for the clock, and one for slow chores.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use weir_cdm::control::MAX_MODULE_BYTES;

use super::now;
use crate::config::Config;
use crate::stream::{Step, Stream, Worker};
use crate::{Gateway, lock};

/// Workers poll rather than being woken, so that messages reach the module in batches.
const POLL: Duration = Duration::from_millis(20);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Background {
    workers: Vec<(Arc<Stream>, JoinHandle<()>)>,
    others: Vec<JoinHandle<()>>,
    stopping: Arc<AtomicBool>,
    watched: Arc<Mutex<Option<PathBuf>>>,
}

impl Background {
    pub fn start(gateway: &Arc<Gateway>, workers: Vec<Worker>, config: &Config) -> Result<Self> {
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
        background.add(workers, config)?;
        background.repeat("clock", gateway, |gateway| gateway.intake().tick(now()))?;
        let mut synced = Instant::now();
        background.repeat("sync", gateway, move |gateway| {
            if synced.elapsed() >= SYNC_INTERVAL {
                synced = Instant::now();
                gateway.sync();
            }
        })?;
        background.repeat("chores", gateway, move |gateway| {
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
                loop {
                    match worker.step(now()) {
                        Ok(Step::Worked) => {}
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
            let _ = thread.join();
        }
    }

    fn repeat(
        &mut self,
        name: &str,
        gateway: &Arc<Gateway>,
        mut job: impl FnMut(&Gateway) + Send + 'static,
    ) -> Result<()> {
        let (gateway, stopping) = (gateway.clone(), self.stopping.clone());
        self.others.push(thread::Builder::new().name(name.into()).spawn(move || {
            while !stopping.load(Relaxed) {
                job(&gateway);
                thread::sleep(2 * POLL);
            }
        })?);
        Ok(())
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
