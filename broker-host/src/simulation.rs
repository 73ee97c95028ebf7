//! A gateway in memory, whose clock is the times in a file.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use weir_cdm::control::{self, Notice, Status};
use weir_cdm::frame::{self, Envelope, Frame};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::raw_policy;
use weir_cdm::time::Time;
use weir_mqtt::Publication;

use crate::budget::{Counting, Purse};
use crate::disk::Memory;
use crate::host::{BUILT_IN, Host};
use crate::modules::Compiler;
use crate::spool::Spool;
use crate::stream::{PolicyText, Step, Worker, run_again};
use crate::{Gateway, Parts, Settings, lock};

/// Messages wait for the worker up to this many bytes, as they do in a real gateway's batches.
const BATCH_BYTES: usize = 64 << 10;

/// Compiles `module`, or the built-in one, keeping the result in the user's cache folder.
pub fn compiler(module: Option<&[u8]>) -> Result<Arc<Compiler>> {
    let folder = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    Compiler::new(Host::new(cache.map(|cache| cache.join("weir/compiled")))?, module.unwrap_or(BUILT_IN))
}

/// A frame, and the same slice with nothing merged.
pub struct Cut {
    pub frame: Vec<u8>,
    pub raw: Frame,
}

pub struct Simulation {
    gateway: Arc<Gateway>,
    worker: Worker,
    period: i64,
    grace: i64,
    now: Time,
    unmerged_bytes: usize,
    /// The budget's clock, which runs only in periods that have messages, and whether the open one has.
    active: (Time, bool),
    /// What frames and alarms have cost, as the budget counts.
    pub spent: u64,
    /// Raised and cleared.
    pub alarms: u64,
}

impl Simulation {
    /// The run's number follows from `seed`, so the same input can give the same frames.
    pub fn new(compiler: Arc<Compiler>, policy: Arc<PolicyText>, seed: u64, start: Time) -> Result<Self> {
        crate::config::check_live(&policy.policy)?;
        let (period, grace) = (policy.policy.period.nanos(), policy.policy.grace().nanos());
        let settings = Settings { streams: vec![policy], spool_size: u64::MAX, ..Settings::default() };
        let parts = Parts {
            id: "simulation".into(),
            journals: Arc::new(Memory::default()),
            volatile: false,
            module_files: Arc::new(Memory::default()),
            spool: Arc::new(Spool::in_memory(settings.spool_size)?),
            compiler,
            random: fastrand::Rng::with_seed(seed),
        };
        // Small segments, so that merged messages leave memory soon.
        let (gateway, mut workers) =
            Gateway::open(parts, &Settings { journal_size: 128 << 20, ..settings }, start)?;
        Ok(Self {
            gateway,
            worker: workers.remove(0),
            period,
            grace,
            now: start,
            unmerged_bytes: 0,
            active: (0, false),
            spent: 0,
            alarms: 0,
        })
    }

    /// Keeps to `bytes` in all, over this many periods that have messages. Call it before the first.
    pub fn limit(&mut self, gateway: &str, bytes: u64, periods: u64, counting: Counting) {
        let length = self.period.saturating_mul(periods.try_into().unwrap_or(i64::MAX));
        *lock(&self.gateway.purse) = Purse::once(gateway, bytes, length, counting);
        self.accrue();
    }

    /// Frames that the budget made coarser than the policy.
    pub fn coarsened_frames(&self) -> u64 {
        self.worker.stream().state().coarsened_frames
    }

    fn accrue(&mut self) {
        self.active = (self.active.0 + self.period * i64::from(self.active.1), false);
        let policy = self.worker.stream().state().running.clone();
        let mut purse = lock(&self.gateway.purse);
        purse.expect(0, 0);
        purse.advance(self.active.0, self.spent, &[(&policy.policy.name, policy.policy.priority)]);
    }

    /// Gives the frames that were cut before the message arrived. Time never goes back.
    pub fn push(&mut self, message: Publication, arrival: Time) -> Result<Vec<Cut>> {
        let mut frames = self.advance(arrival)?;
        self.active.1 = true;
        self.unmerged_bytes += message.payload.len() + message.topic.len();
        self.gateway.append(&[message], self.now)?;
        if self.unmerged_bytes >= BATCH_BYTES {
            frames.extend(self.merge()?);
        }
        Ok(frames)
    }

    /// Lets the last grace run out, and ends the run.
    pub fn finish(&mut self) -> Result<Vec<Cut>> {
        let mut frames = self.advance(self.now + self.grace)?;
        self.accrue();
        self.gateway.close();
        frames.extend(self.merge()?);
        Ok(frames)
    }

    pub fn ledger(&self) -> Ledger {
        self.worker.stream().state().ledger
    }

    /// The latest rejections and warnings.
    pub fn notices(&self) -> Vec<Notice> {
        self.worker.stream().state().notices.iter().cloned().collect()
    }

    fn advance(&mut self, to: Time) -> Result<Vec<Cut>> {
        let mut frames = Vec::new();
        loop {
            let next_cut =
                weir_cdm::time::floor(self.now - self.grace, self.period) + self.period + self.grace;
            if next_cut > to {
                break;
            }
            self.now = next_cut;
            self.accrue();
            self.gateway.intake().tick(self.now);
            frames.extend(self.merge()?);
            if !self.worker.stream().state().waiting {
                break;
            }
        }
        self.now = self.now.max(to);
        Ok(frames)
    }

    fn merge(&mut self) -> Result<Vec<Cut>> {
        while self.worker.step(self.now)? == Step::Worked {}
        self.unmerged_bytes = 0;
        let (spool, mut frames) = (&self.gateway.spool, Vec::new());
        let mut after = 0;
        for alarm in spool.alarms(i32::MAX as usize)? {
            spool.remove_alarms(&[alarm.0])?;
            let (stream, size) = (alarm.1.clone(), control::encode(&Status::Alarms(vec![alarm])).len());
            self.spent += lock(&self.gateway.purse).cost(&stream, size);
            self.alarms += 1;
        }
        while let Some(frame) = spool.next_waiting(after)? {
            after = frame.id;
            self.spent += lock(&self.gateway.purse).cost(&frame.stream, frame.bytes.len());
            frames.push(Cut { raw: self.unmerged(&frame.bytes)?, frame: frame.bytes });
        }
        if !frames.is_empty() {
            let name = &self.worker.stream().name;
            spool.acknowledge(
                &spool
                    .runs(name)?
                    .iter()
                    .map(|run| (name.clone(), run.run, 0, run.position))
                    .collect::<Vec<_>>(),
            )?;
            spool.forget_delivered(usize::MAX)?;
            while self.worker.stream().journal.evict() {}
        }
        Ok(frames)
    }

    fn unmerged(&self, frame: &[u8]) -> Result<Frame> {
        let (gateway, stream) = (&self.gateway, self.worker.stream());
        let Envelope::Frame { slice, .. } = frame::open(frame)? else {
            bail!("the simulation lost messages")
        };
        let mut record = gateway
            .spool
            .slice(&stream.name, slice.run, slice.start)?
            .context("the slice has left the spool")?;
        record.recipe.policy = raw_policy(&record.recipe.policy, None)?;
        let (module, mut catalogue) = (
            gateway.modules.get(&record.recipe.module)?,
            gateway.spool.catalogue(&stream.name, record.generation)?,
        );
        let cut = run_again(&module, gateway.modules.limits(), &stream.journal, &record, &mut catalogue)?
            .context("the slice has left the journal")?;
        Ok(Frame::decode(&cut.made.bytes, &mut catalogue)?)
    }
}
