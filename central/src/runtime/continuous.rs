//! The task that runs continuous queries side by side, so that a slow one delays no quick one.
//!
//! A continuous query is answered once for each window of time. The scheduler sleeps until a window ends
//! or the store changes, plans which windows are due, and gives each query with work a task of its own.
//!
//! A lane is a small pool of connections. A query's work is first tried in a quick lane, for a short time.
//! Work that needs longer moves to a slow lane, and stays there until it has become quick again. The
//! temporary queries that clients follow have lanes apart from the registered ones.
//! Only the leading central runs continuous queries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use weir_cdm::time::Time;
use weir_query::source::DataSource;
use weir_query::{Options, QueryError, Statement};
use weir_service::now;

use super::changes::Notifications;
use super::outbox::Outbox;
use super::readers::{OutOfTime, PoolFactory, ReaderPool};
use super::timers::sleep_towards;
use super::writer::Writer;
use crate::database::Transaction;
use crate::features::continuous::{self, Job, window_sizes};
use crate::hub::FencingToken;
use crate::model::continuous::StoredContinuousQuery;
use crate::repository;

/// Changes that come within this long of each other are planned together.
const PLAN_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// How long work may run in a quick lane.
const MAX_QUICK_TIME: Duration = Duration::from_secs(2);
/// A window that has waited this long for its lane counts as failed, and is tried again later.
const MAX_LANE_WAIT: Duration = Duration::from_secs(300);

/// What the queries' tasks share.
pub struct Scheduler {
    writer: Writer,
    /// For the scheduler's own quick reads.
    readers: ReaderPool,
    outbox: Arc<Outbox>,
    notifications: Notifications,
    registered: Lanes,
    followed: Lanes,
    /// How long work may run in a slow lane.
    max_time: Duration,
    /// Held while a result is stored, so that many queries cannot fill the writer's queue.
    write_turn: Mutex<()>,
}

struct Lanes {
    quick: ReaderPool,
    slow: ReaderPool,
}

/// What is remembered of a query from one of its tasks to the next.
#[derive(Clone, Copy, Default)]
struct TaskHistory {
    answers_slowly: bool,
    sizes_slowly: bool,
    /// If set, the query's windows come next, even if sizing took so long that it is due again.
    was_just_sized: bool,
}

/// The work of one task.
enum Work {
    /// Choose the length of an automatic window, from the readings up to this time.
    Size(Box<StoredContinuousQuery>, Time),
    /// Answer these windows of one query, in their order.
    Answer(Vec<Job>),
}

/// The work that has come due.
struct Plan {
    work_by_query: HashMap<String, Work>,
    /// The names of all the queries that exist.
    queries: HashSet<String>,
}

/// The queries' tasks. Each query has at most one at a time.
#[derive(Default)]
struct Tasks {
    running: JoinSet<(String, TaskHistory)>,
    /// The names of the queries whose task is running.
    busy: HashSet<String>,
    /// By the query's name. A running task holds its own.
    histories: HashMap<String, TaskHistory>,
}

impl Plan {
    /// Finds work for the queries that are not `busy`. Those that were `just_sized` are not sized again.
    fn make(tx: &Transaction<'_>, mut busy: HashSet<String>, just_sized: &HashSet<String>) -> Result<Self> {
        let now = now();
        let mut plan = Self { work_by_query: HashMap::new(), queries: HashSet::new() };
        for query in repository::continuous::all(tx)? {
            let name = query.name.clone();
            plan.queries.insert(name.clone());
            if window_sizes::needs_sizing(&query, now) && !just_sized.contains(&name) && !busy.contains(&name)
            {
                busy.insert(name.clone());
                plan.work_by_query.insert(name, Work::Size(Box::new(query), now));
            }
        }
        let jobs = continuous::plan_except(tx, &busy, now)?;
        for jobs in jobs.chunk_by(|a, b| a.query.name == b.query.name) {
            plan.work_by_query.insert(jobs[0].query.name.clone(), Work::Answer(jobs.to_vec()));
        }
        Ok(plan)
    }
}

impl Tasks {
    /// Waits until a task ends, or for ever if none is running. Safe to cancel.
    async fn wait_for_one(&mut self) {
        let Some(Ok((name, history))) = self.running.join_next().await else {
            return std::future::pending().await;
        };
        self.busy.remove(&name);
        self.histories.insert(name, history);
    }

    /// Waits for [`PLAN_INTERVAL`], or less if the last running task ends, so that a backlog of windows
    /// is worked off without pauses.
    async fn wait_before_next_plan(&mut self) {
        let all_ended = async {
            self.wait_for_one().await;
            while !self.running.is_empty() {
                self.wait_for_one().await;
            }
        };
        let _ = timeout(PLAN_INTERVAL, all_ended).await;
    }
}

impl Scheduler {
    pub fn new(
        writer: Writer,
        readers: ReaderPool,
        outbox: Arc<Outbox>,
        notifications: Notifications,
        pools: &PoolFactory,
        max_time: Duration,
    ) -> Result<Self> {
        let lane = |size| pools.pool(size, MAX_LANE_WAIT, "central is busy with other continuous queries");
        Ok(Self {
            writer,
            readers,
            outbox,
            notifications,
            registered: Lanes { quick: lane(2)?, slow: lane(1)? },
            followed: Lanes { quick: lane(2)?, slow: lane(1)? },
            max_time,
            write_turn: Mutex::new(()),
        })
    }

    /// Runs the queries' work as it comes due. Never returns.
    pub async fn run(self) {
        let scheduler = Arc::new(self);
        let mut changes = scheduler.notifications.store.subscribe();
        let mut tasks = Tasks::default();
        loop {
            let token = scheduler.writer.wait_for_lead().await;
            changes.mark_seen();
            match scheduler.start_due_work(token, &mut tasks).await {
                Ok(deadline) => {
                    let busy_before = tasks.busy.len();
                    tasks.wait_before_next_plan().await;
                    // The deadline leaves out the busy queries, so it no longer holds once a task has ended.
                    if tasks.busy.len() == busy_before {
                        tokio::select! {
                            () = changes.changed() => {}
                            () = tasks.wait_for_one() => {}
                            () = sleep_towards(deadline) => {}
                        }
                    }
                }
                Err(error) => {
                    tracing::error!("continuous queries are held up: {error:#}");
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Starts a task for each query that has work, and returns when to look again if nothing changes.
    /// It writes nothing unless a read has shown that there is work.
    async fn start_due_work(
        self: &Arc<Self>,
        token: FencingToken,
        tasks: &mut Tasks,
    ) -> Result<Option<Time>> {
        let busy = tasks.busy.clone();
        let deadline = self.readers.read(move |store| continuous::next_deadline(store, &busy, now())).await?;
        if deadline.is_none_or(|deadline| deadline > now()) {
            return Ok(deadline);
        }
        let busy = tasks.busy.clone();
        let just_sized = tasks.histories.iter().filter(|(_, history)| history.was_just_sized);
        let just_sized = just_sized.map(|(name, _)| name.clone()).collect();
        let plan = self.writer.write_as_leader(token, move |tx| Plan::make(tx, busy, &just_sized)).await?;
        tasks.histories.retain(|name, _| plan.queries.contains(name));
        for (name, work) in plan.work_by_query {
            let history = tasks.histories.remove(&name).unwrap_or_default();
            tasks.busy.insert(name.clone());
            tasks.running.spawn(self.clone().run_task(token, name, work, history));
        }
        Ok(deadline)
    }

    /// Does one query's work, and returns the query's name with its updated history.
    async fn run_task(
        self: Arc<Self>,
        token: FencingToken,
        name: String,
        work: Work,
        mut history: TaskHistory,
    ) -> (String, TaskHistory) {
        history.was_just_sized = matches!(work, Work::Size(..));
        let outcome = match work {
            Work::Size(query, now) => self.size_window(token, *query, now, &mut history.sizes_slowly).await,
            Work::Answer(jobs) => self.answer_windows(token, jobs, &mut history.answers_slowly).await,
        };
        if let Err(error) = outcome {
            tracing::error!("continuous query {name} is held up: {error:#}");
            sleep(RETRY_DELAY).await;
        }
        (name, history)
    }

    async fn size_window(
        &self,
        token: FencingToken,
        query: StoredContinuousQuery,
        now: Time,
        is_slow: &mut bool,
    ) -> Result<()> {
        let definition = query.definition.clone();
        let measured = self.run_in_lane(&query, is_slow, move |source, options| {
            window_sizes::measure(&definition, source, &Options { now, ..options })
        });
        let measured = measured.await;
        let _turn = self.write_turn.lock().await;
        self.writer.write_as_leader(token, move |tx| window_sizes::record(tx, &query, measured, now)).await
    }

    async fn answer_windows(&self, token: FencingToken, jobs: Vec<Job>, is_slow: &mut bool) -> Result<()> {
        for job in jobs {
            // A query that has been dropped must not keep the slow lane for the rest of its windows.
            if *is_slow {
                let queries = self.readers.read(|store| repository::continuous::all(store)).await?;
                if !queries.iter().any(|current| current.is_same_query(&job.query)) {
                    break;
                }
            }
            let sql = job.query.definition.sql.clone();
            let window = job.window.clone();
            let answer = self.run_in_lane(&job.query, is_slow, move |source, options| {
                let options = Options { now: window.end, window: Some(window), ..options };
                Statement::new(&sql).report(source, &options)
            });
            let answer = answer.await;
            let _turn = self.write_turn.lock().await;
            let conclude =
                self.writer.write_as_leader(token, move |tx| continuous::conclude(tx, &job, answer, now()));
            for message in conclude.await? {
                self.outbox.send(message);
            }
            self.notifications.notify_new_result();
        }
        Ok(())
    }

    /// Runs `work` in the lane that `is_slow` selects, and updates `is_slow` from how long it took.
    /// The error is the text that the query's owner is shown.
    async fn run_in_lane<T: Send + 'static>(
        &self,
        query: &StoredContinuousQuery,
        is_slow: &mut bool,
        work: impl FnOnce(&dyn DataSource, Options<'_>) -> Result<T, QueryError> + Clone + Send + 'static,
    ) -> Result<T, String> {
        let lanes = if query.is_temporary() { &self.followed } else { &self.registered };
        if !*is_slow {
            match lanes.quick.run_engine(MAX_QUICK_TIME.min(self.max_time), work.clone()).await {
                Err(error) if error.is::<OutOfTime>() => *is_slow = true,
                outcome => return outcome.map_err(|error| format!("{error:#}")),
            }
        }
        let timed = lanes.slow.run_engine(self.max_time, move |source, options| {
            let began = Instant::now();
            work(source, options).map(|outcome| (outcome, began.elapsed()))
        });
        let (outcome, took) = timed.await.map_err(|error| format!("{error:#}"))?;
        *is_slow = took > MAX_QUICK_TIME / 2;
        Ok(outcome)
    }
}
