//! A gateway in memory with one stream, whose clock follows the times of the messages that it is given.
//!
//! `weir simulate` and `weir tune` run a file through it to see the frames that a real gateway would
//! make. It has the real intake, worker and module, and a perfect link: every frame and alarm is
//! taken from the spool as soon as it is there.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use weir_cdm::billing::Link;
use weir_cdm::cause::CauseCounts;
use weir_cdm::control::site::SiteMessage;
use weir_cdm::control::{self, Notice};
use weir_cdm::frame::{self, Catalogue, ChainWriter, Envelope, Frame, Slice, TimedFrame};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::raw_policy;
use weir_cdm::schedule::Schedule;
use weir_cdm::time::{Time, TimeExt, from_nanos};
use weir_mqtt::Publication;

use crate::budget::Counting;
use crate::disk::Memory;
use crate::gateway::{Gateway, Parts};
use crate::host::Host;
use crate::modules::Compiler;
use crate::policy_text::{PolicyText, check_live};
use crate::replay::replay_slice;
use crate::settings::Settings;
use crate::spool::{AckedRange, Spool};
use crate::stream::{Step, Worker};

/// Messages wait for the worker up to this many bytes, as they do in a real gateway's batches.
const BATCH_BYTES: usize = 64 << 10;
/// A small journal has small segments, so merged messages leave memory soon. The playground assumes this size.
const JOURNAL_BYTES: u64 = 128 << 20;

/// Returns a host that keeps compiled modules in the user's cache folder.
pub fn host() -> Result<Host> {
    let folder = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    Host::new(cache.map(|cache| cache.join("weir/compiled")))
}

/// Returns the built-in relay on such a host.
pub fn compiler() -> Result<Arc<Compiler>> {
    Compiler::new(host()?)
}

/// What one cut has produced.
pub struct Cut {
    /// The frame in a form that stands alone.
    pub frame: Vec<u8>,
    /// The frame as it would be sent, which is usually chained to those before it.
    pub sent: Vec<u8>,
    /// The same slice with nothing merged, against which the frame's error can be measured.
    pub raw: Frame,
}

pub struct Simulation {
    gateway: Arc<Gateway>,
    worker: Worker,
    policy: Arc<PolicyText>,
    link: Link,
    chain: ChainWriter,
    now: Time,
    /// The size of the messages that the worker has not been run on yet.
    unmerged_bytes: usize,
    /// The budget's clock. It starts at 0 and runs only in periods that have messages, so a gap in a
    /// file earns no bytes.
    budget_time: Time,
    has_messages_this_period: bool,
    /// The end of the grace of the last period that had messages. A prompt stream has many cuts in one period.
    counted_until: Time,
    /// The bytes that frames and alarms have cost, as the budget counts them.
    pub spent: u64,
    /// How often an alarm has been raised or cleared.
    pub alarms: u64,
}

impl Simulation {
    /// The run's number follows from `seed`, so the same input and seed give the same frames.
    pub fn new(compiler: Arc<Compiler>, policy: Arc<PolicyText>, seed: u64, start: Time) -> Result<Self> {
        check_live(&policy.policy)?;
        let settings = Settings {
            streams: vec![policy.clone()],
            journal_size: JOURNAL_BYTES,
            spool_size: u64::MAX,
            ..Settings::default()
        };
        let parts = Parts {
            id: "simulation".into(),
            journals: Arc::new(Memory::default()),
            volatile: false,
            module_files: Arc::new(Memory::default()),
            spool: Arc::new(Spool::in_memory(settings.spool_size)?),
            compiler,
            random: fastrand::Rng::with_seed(seed),
        };
        let (gateway, mut workers) = Gateway::open(parts, &settings, start)?;
        Ok(Self {
            gateway,
            worker: workers.remove(0),
            policy,
            link: Link::default(),
            chain: ChainWriter::default(),
            now: start,
            unmerged_bytes: 0,
            budget_time: 0,
            has_messages_this_period: false,
            counted_until: Time::MIN,
            spent: 0,
            alarms: 0,
        })
    }

    /// Sets the link, which decides the frames' version and what a budget is charged. Call this first.
    pub fn set_link(&mut self, link: Link) {
        self.link = link;
    }

    /// Sets a budget of `bytes` in all, over this many periods that have messages. The id `gateway`
    /// counts toward the size of each packet's topic. Call this before the first message.
    pub fn limit(&mut self, gateway: &str, bytes: u64, periods: u64, counting: Counting) {
        let periods = periods.try_into().unwrap_or(i64::MAX);
        let length = from_nanos(self.policy.policy.period.nanos().saturating_mul(periods));
        self.gateway.budget.limit_once(gateway, bytes, length, counting);
        self.end_budget_period();
    }

    /// Returns the number of frames that the budget made coarser than the policy.
    pub fn coarsened_frames(&self) -> u64 {
        self.worker.stream().status().coarsened_frames
    }

    /// Takes a message, and returns the frames that have been cut since the last call. The clock never
    /// goes back: a message whose `arrival` is in the past arrives now.
    pub fn push(&mut self, message: Publication, arrival: Time) -> Result<Vec<Cut>> {
        let mut frames = self.advance(arrival)?;
        if self.now >= self.counted_until {
            self.counted_until = Schedule::by_period(&self.policy.policy).next_cut_after(self.now);
            self.has_messages_this_period = true;
        }
        self.unmerged_bytes += message.payload.len() + message.topic.len();
        self.gateway.append(&[message], self.now)?;
        if self.unmerged_bytes >= BATCH_BYTES {
            frames.extend(self.merge()?);
        }
        Ok(frames)
    }

    /// Lets the last grace run out, ends the run, and returns the remaining frames.
    pub fn finish(&mut self) -> Result<Vec<Cut>> {
        let mut frames = self.advance(self.policy.schedule().end_of_grace(self.now))?;
        self.end_budget_period();
        self.gateway.close();
        frames.extend(self.merge()?);
        Ok(frames)
    }

    /// Returns what has become of the messages that are in frames so far.
    pub fn ledger(&self) -> Ledger {
        self.worker.stream().status().ledger
    }

    /// Returns the values left out of those messages and the rows retimed, by cause.
    pub fn causes(&self) -> CauseCounts {
        self.worker.stream().read_status(|status| status.causes().clone())
    }

    /// Returns the first few different warnings that the module has given.
    pub fn warnings(&self) -> Vec<Notice> {
        self.worker.stream().warnings()
    }

    /// Returns the latest rejections and warnings.
    pub fn notices(&self) -> Vec<Notice> {
        self.worker.stream().notices.latest()
    }

    /// Gives the stream its bytes for the period that is ending, if that had messages.
    fn end_budget_period(&mut self) {
        if self.has_messages_this_period {
            self.budget_time = self.budget_time.plus(self.policy.policy.period.duration());
            self.has_messages_this_period = false;
        }
        self.gateway.budget.meter_ideal_link(self.budget_time, self.spent, &self.policy.policy, self.link);
    }

    /// Moves the clock on to `to`, and makes the timed cuts on the way until nothing is left to cut.
    fn advance(&mut self, to: Time) -> Result<Vec<Cut>> {
        let mut frames = Vec::new();
        loop {
            let next_cut = self.policy.schedule().next_cut_after(self.now);
            if next_cut > to || next_cut == self.now {
                break;
            }
            self.now = next_cut;
            self.end_budget_period();
            self.gateway.intake().tick(self.now);
            frames.extend(self.merge()?);
            if !self.worker.stream().read_status(|status| status.needs_cut) {
                break;
            }
        }
        self.now = self.now.max(to);
        Ok(frames)
    }

    /// Runs the worker until it has caught up, and takes its alarms and frames as central would.
    fn merge(&mut self) -> Result<Vec<Cut>> {
        while self.worker.step(self.now)? == Step::Worked {}
        if let Some(failure) = self.worker.stream().read_status(|status| status.failure.clone()) {
            bail!(failure);
        }
        self.unmerged_bytes = 0;
        let spool = self.gateway.spool.clone();
        for alarm in spool.alarms(i32::MAX as usize)? {
            spool.remove_alarms(&[alarm.id])?;
            let stream = alarm.stream.clone();
            let message = control::encode(&SiteMessage::Alarms(vec![alarm.into_wire()]));
            self.spent += self.gateway.budget.cost_alone(&stream, message.len());
            self.alarms += 1;
        }
        let mut frames = Vec::new();
        let mut last_id = 0;
        while let Some(frame) = spool.next_waiting(last_id)? {
            last_id = frame.id;
            let spooled_bytes = frame.bytes.len();
            let cut = self.send(frame.bytes)?;
            self.spent += self.gateway.budget.cost_as_sent(&frame.stream, cut.sent.len());
            self.gateway.budget.handle_sent(&frame.stream, spooled_bytes, cut.sent.len());
            frames.push(cut);
        }
        if !frames.is_empty() {
            self.forget_committed()?;
        }
        Ok(frames)
    }

    /// Frees the memory of all committed frames, and of the messages that they were made from.
    fn forget_committed(&self) -> Result<()> {
        let spool = &self.gateway.spool;
        let stream = self.worker.stream();
        let mut ranges = Vec::new();
        for run in spool.runs(&stream.name)? {
            ranges.push(AckedRange { stream: stream.name.clone(), run: run.run, positions: 0..run.position });
        }
        spool.acknowledge(&ranges)?;
        spool.forget_delivered(usize::MAX)?;
        while stream.journal.evict() {}
        Ok(())
    }

    /// Codes one of the spool's frames as the uplink would.
    fn send(&mut self, spooled: Vec<u8>) -> Result<Cut> {
        let Envelope::Frame { slice, generation } = frame::open(&spooled)? else {
            bail!("the simulation lost messages")
        };
        let catalogue = self.gateway.spool.catalogue(&self.worker.stream().name, generation)?;
        let (frame, sent) = if self.link.frame_version >= 2 {
            let sent = self.chain.write(&spooled, &catalogue);
            (spooled, sent)
        } else {
            let frame = in_version_1(spooled, &catalogue)?;
            (frame.clone(), frame)
        };
        Ok(Cut { frame, sent, raw: self.unmerged(slice, catalogue)? })
    }

    /// Runs a frame's slice again under a policy that merges nothing, and returns the result decoded.
    fn unmerged(&self, slice: Slice, mut catalogue: Catalogue) -> Result<Frame> {
        let Gateway { spool, modules, .. } = &*self.gateway;
        let stream = self.worker.stream();
        let mut record =
            spool.slice(&stream.name, slice.run, slice.start)?.context("the slice has left the spool")?;
        record.checkpoint.policy = raw_policy(&record.checkpoint.policy, None)?;
        let pipeline = modules.pipeline(&record.checkpoint)?;
        let output = replay_slice(&pipeline, &stream.journal, &record, &mut catalogue)?
            .context("the slice has left the journal")?;
        Ok(Frame::decode(&output.frame.bytes, &mut catalogue)?)
    }
}

/// Returns a frame in version 1, unless it has compressed payloads, which only version 2 can hold.
fn in_version_1(bytes: Vec<u8>, catalogue: &Catalogue) -> Result<Vec<u8>> {
    if frame::version(&bytes) == Some(1) || frame::has_payloads(&bytes) {
        return Ok(bytes);
    }
    Ok(TimedFrame::decode_known(&bytes, catalogue)?.frame.encode(catalogue, frame::encoding(&bytes)))
}
