//! The threads that drive a gateway in real time: one for each stream's worker, and one each for cut
//! marks, syncing, metering, shedding and slow jobs.
//!
//! Each does its work, and then sleeps until its next deadline or its [`Wakeup`]. Most also have a
//! minimum interval between two rounds of work. Under load that gathers the work into batches, and waking
//! a thread costs almost nothing, as its wake-up is still pending.
//!
//! One thing is polled: the thread for slow jobs looks at the files of `module.file` and `module.decoders` every 2 s.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use weir_cdm::time::TimeExt;
use weir_mqtt::Meter;

use super::load::LoadProbe;
use super::module_watch::ModuleWatch;
use super::now;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::lock;
use crate::stream::{Step, Stream, Worker};
use crate::wakeup::{Wakeup, Wakeups};

/// A worker that has caught up lets messages gather for this long, so that they reach the module in batches.
const MIN_BATCH_INTERVAL: Duration = Duration::from_millis(20);
/// Deadlines are on the wall clock, which may step, and sleeps are not. A worker sleeps this long at most.
/// Until it notices a step forward, its watermark is only behind, which is the safe side. After a step back,
/// the first message caps the watermark: see [`Gateway::watermark`].
const MAX_WORKER_SLEEP: Duration = Duration::from_secs(60);
/// A throttled worker works this long before each rest.
const WORK_QUANTUM: Duration = Duration::from_millis(2);
/// Paces the retries of a mark that cannot be written.
const MIN_MARK_INTERVAL: Duration = Duration::from_millis(40);
/// While a cut is pending, a step of the wall clock is noticed within this time.
const MAX_MARK_SLEEP: Duration = Duration::from_secs(1);
/// Two syncs of the journals begin at least this far apart, whatever `journal.sync` says.
const MIN_SYNC_INTERVAL: Duration = Duration::from_secs(1);
const METER_INTERVAL: Duration = Duration::from_secs(1);
/// A budget's room grows and its window renews even while nothing happens.
const IDLE_METER_INTERVAL: Duration = Duration::from_secs(10);
const SHED_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The handles of a gateway's threads. Its methods block.
pub(super) struct Background {
    gateway: Arc<Gateway>,
    workers: Arc<WorkerThreads>,
    loops: Mutex<Vec<RunningLoop>>,
    is_stopping: Arc<AtomicBool>,
    /// Takes the place of the watch that the thread for slow jobs has.
    next_watch: Arc<Mutex<Option<ModuleWatch>>>,
    sync_interval: Arc<Mutex<Duration>>,
}

/// The threads of the streams' workers, which both a reload and central's setup start.
struct WorkerThreads {
    /// Held while the streams change.
    threads: Mutex<Vec<(Arc<Stream>, JoinHandle<()>)>>,
    is_stopping: Arc<AtomicBool>,
}

impl WorkerThreads {
    /// Waits until the workers of streams that take no more messages have made their last frames. Then it runs
    /// `change`, and starts a thread for each worker that this returns.
    fn change_streams(&self, change: impl FnOnce() -> Result<Vec<Worker>>) -> Result<()> {
        let mut threads = lock(&self.threads);
        for (_, thread) in threads.extract_if(.., |(stream, _)| !stream.is_live()) {
            let _ = thread.join();
        }
        for worker in change()? {
            let stream = worker.stream().clone();
            let is_stopping = self.is_stopping.clone();
            let thread =
                thread::Builder::new().name("stream".into()).spawn(move || drive(worker, &is_stopping))?;
            threads.push((stream, thread));
        }
        Ok(())
    }
}

/// Picks the wake-up that a loop waits on.
type WakeupOf = fn(&Wakeups) -> &Wakeup;

struct RunningLoop {
    thread: JoinHandle<()>,
    wakeup: WakeupOf,
}

impl Background {
    pub fn start(
        gateway: &Arc<Gateway>,
        workers: Vec<Worker>,
        config: &Config,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        let is_stopping = Arc::<AtomicBool>::default();
        let background = Self {
            gateway: gateway.clone(),
            workers: Arc::new(WorkerThreads { threads: Mutex::default(), is_stopping: is_stopping.clone() }),
            loops: Mutex::default(),
            is_stopping,
            next_watch: Arc::default(),
            sync_interval: Arc::new(Mutex::new(config.journal.sync.interval())),
        };
        let mut watch = ModuleWatch::new(config.module_files());
        // This comes before the first message, which the built-in module might not understand.
        watch.install_at_start(gateway);
        gateway.meter(now(), meter.total(), false).unwrap_or_else(|error| tracing::error!("{error:#}"));
        background.workers.change_streams(|| Ok(workers))?;

        background.spawn_loop("cuts", |wakeups| &wakeups.cuts, MIN_MARK_INTERVAL, mark_cuts)?;
        let sync_interval = background.sync_interval.clone();
        let mut last_sync = None::<Instant>;
        let sync = move |gateway: &Gateway| {
            let wait = last_sync.map(|last| lock(&sync_interval).saturating_sub(last.elapsed()));
            if wait.is_some_and(|wait| wait >= MIN_SYNC_INTERVAL) {
                return wait.map(|wait| wait - MIN_SYNC_INTERVAL);
            }
            last_sync = Some(Instant::now());
            gateway.sync();
            None
        };
        background.spawn_loop("sync", |wakeups| &wakeups.sync, MIN_SYNC_INTERVAL, sync)?;
        let meter_budgets = move |gateway: &Gateway| meter_budgets(gateway, meter.total());
        background.spawn_loop("meter", |wakeups| &wakeups.meter, METER_INTERVAL, meter_budgets)?;
        let mut probe = LoadProbe::new();
        let shed_load = move |gateway: &Gateway| shed_load(gateway, &mut probe);
        background.spawn_loop("shedder", |wakeups| &wakeups.shedder, SHED_INTERVAL, shed_load)?;
        let next_watch = background.next_watch.clone();
        let workers = background.workers.clone();
        let run_jobs = move |gateway: &Gateway| {
            apply_setup(gateway, &workers);
            if let Some(next) = lock(&next_watch).take() {
                watch = next;
            }
            run_jobs(gateway, &mut watch)
        };
        background.spawn_loop("jobs", |wakeups| &wakeups.jobs, Duration::ZERO, run_jobs)?;
        Ok(background)
    }

    /// Starts a thread for each worker that `configure` returns, and follows what `config` says of module files and syncs.
    pub fn reconfigure(
        &self,
        config: &Config,
        configure: impl FnOnce() -> Result<Vec<Worker>>,
    ) -> Result<()> {
        self.workers.change_streams(configure)?;
        *lock(&self.next_watch) = Some(ModuleWatch::new(config.module_files()));
        *lock(&self.sync_interval) = config.journal.sync.interval();
        self.gateway.wakeups.jobs.notify();
        Ok(())
    }

    /// Closes the gateway, at a moment when no stream is being added.
    pub fn close(&self) {
        self.is_stopping.store(true, SeqCst);
        let _threads = lock(&self.workers.threads);
        self.gateway.close();
    }

    /// Waits for the workers' last frames, and ends every thread. The gateway has to be closed first.
    pub fn finish(&self) {
        for (_, thread) in lock(&self.workers.threads).drain(..) {
            let _ = thread.join();
        }
        for RunningLoop { thread, wakeup } in lock(&self.loops).drain(..) {
            wakeup(&self.gateway.wakeups).notify();
            thread.thread().unpark();
            let _ = thread.join();
        }
    }

    /// Starts a thread that runs `round` at once, and then whenever it is woken or the time that `round`
    /// returned has passed. Two rounds begin at least `min_interval` apart.
    fn spawn_loop(
        &self,
        name: &str,
        wakeup: WakeupOf,
        min_interval: Duration,
        mut round: impl FnMut(&Gateway) -> Option<Duration> + Send + 'static,
    ) -> Result<()> {
        let gateway = self.gateway.clone();
        let is_stopping = self.is_stopping.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while !is_stopping.load(SeqCst) {
                let began = Instant::now();
                wakeup(&gateway.wakeups).wait(round(&gateway));
                while began.elapsed() < min_interval && !is_stopping.load(SeqCst) {
                    thread::park_timeout(min_interval.saturating_sub(began.elapsed()));
                }
            }
        })?;
        lock(&self.loops).push(RunningLoop { thread, wakeup });
        Ok(())
    }
}

/// Writes the cut marks that are due. Like `meter_budgets`, `shed_load` and `run_jobs`, this is one round of a loop,
/// and returns the time until the next, or `None` to wait for a wake-up.
fn mark_cuts(gateway: &Gateway) -> Option<Duration> {
    gateway.intake().tick(now);
    let now = now();
    Some(gateway.intake().next_deadline(now)?.since(now).min(MAX_MARK_SLEEP))
}

fn meter_budgets(gateway: &Gateway, link_bytes: u64) -> Option<Duration> {
    let metered = gateway.meter(now(), link_bytes, false);
    let is_limited = gateway.budget.is_limited();
    if is_limited {
        // The uplink may be waiting for room in the budget, which may have grown in spite of an error.
        gateway.wakeups.uplink.notify();
    }
    if let Err(error) = metered {
        tracing::error!("cannot keep the budget's accounts: {error:#}");
        return Some(METER_INTERVAL);
    }
    if !is_limited {
        return None;
    }
    let is_active = |stream: &Arc<Stream>| stream.is_live() && !stream.read_status(|status| status.is_idle);
    let is_busy = gateway.streams().iter().any(is_active) || gateway.budget.is_in_arrears();
    Some(if is_busy { METER_INTERVAL } else { IDLE_METER_INTERVAL })
}

fn shed_load(gateway: &Gateway, probe: &mut LoadProbe) -> Option<Duration> {
    let cgroup = probe.cgroup_limits();
    gateway.shed(now(), gateway.load.limits().within(cgroup.cores, cgroup.memory_bytes), probe.usage());
    gateway.has_load().then_some(SHED_INTERVAL)
}

fn apply_setup(gateway: &Gateway, workers: &WorkerThreads) {
    // The gateway may have been closed by the time that the streams can change.
    let apply = || if gateway.has_new_setup() { gateway.apply_setup(now) } else { Ok(Vec::new()) };
    if gateway.has_new_setup()
        && let Err(error) = workers.change_streams(apply)
    {
        tracing::error!("cannot carry out central's setup: {error:#}");
    }
}

fn run_jobs(gateway: &Gateway, watch: &mut ModuleWatch) -> Option<Duration> {
    let retry = |error| {
        pause_after(&error);
        Some(Duration::ZERO)
    };
    let next_look = watch.poll(gateway).unwrap_or_else(retry);
    match gateway.run_background_job(now) {
        Ok(true) => Some(Duration::ZERO),
        Ok(false) => next_look,
        Err(error) => retry(error),
    }
}

/// Steps a worker until it has finished, or until it fails while the gateway is stopping.
fn drive(mut worker: Worker, is_stopping: &AtomicBool) {
    let mut worked = Duration::ZERO;
    loop {
        let began = Instant::now();
        let step_time = now();
        match worker.step(step_time) {
            Ok(Step::Worked) => {
                worked += began.elapsed();
                if worked >= WORK_QUANTUM {
                    rest(&mut worker, std::mem::take(&mut worked), is_stopping);
                }
            }
            Ok(Step::CaughtUp) => {
                let caught_up = Instant::now();
                let deadline = worker.next_deadline(step_time);
                worker.stream().wait_for_work(deadline.map(|due| due.since(now()).min(MAX_WORKER_SLEEP)));
                thread::sleep(MIN_BATCH_INTERVAL.saturating_sub(caught_up.elapsed()));
            }
            Ok(Step::Finished) => return,
            // The journal keeps the messages for the next start.
            Err(error) if is_stopping.load(SeqCst) => return tracing::error!("{error:#}"),
            Err(error) => pause_after(&error.context(format!("stream {}", worker.stream().name))),
        }
    }
}

/// Sleeps until the time `worked` is no more than the worker's duty allows. The shedder may raise the
/// duty meanwhile, so a long rest is taken in parts.
fn rest(worker: &mut Worker, worked: Duration, is_stopping: &AtomicBool) {
    let began = Instant::now();
    while !is_stopping.load(SeqCst) {
        worker.handle_commands();
        let left = worked.mul_f64(1.0 / worker.duty() - 1.0).saturating_sub(began.elapsed());
        if left.is_zero() {
            return;
        }
        thread::sleep(left.min(SHED_INTERVAL));
    }
}

fn pause_after(error: &anyhow::Error) {
    tracing::error!("{error:#}; trying again");
    thread::sleep(RETRY_DELAY);
}
