//! Runs continuous queries side by side, so that a slow one holds up no quick one.
//!
//! Each query has at most one task at a time. Its work is first tried in a quick lane, for a short
//! time. Work that needs longer goes to a slow lane, and stays there until it has become quick again.
//! Queries that clients follow have lanes apart from the registered ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use weir_cdm::time::Time;
use weir_query::source::Source;
use weir_query::{Options, QueryError};
use weir_service::now;

use super::Central;
use super::queries::{OutOfTime, Pools, Readers};
use crate::continuous::{self, Job, TEMPORARY};
use crate::hub::Term;
use crate::store::{Standing, Tables};
use crate::window_sizes;

const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);
const MAX_QUICK_TIME: Duration = Duration::from_secs(2);
/// A window that has waited this long for its lane counts as failed, and is tried again later.
const MAX_LANE_WAIT: Duration = Duration::from_secs(300);

pub struct Scheduler {
    registered: Lanes,
    followed: Lanes,
    max_time: Duration,
    /// Held while a result is stored, so that ingest waits for one query's write at most.
    writing: Mutex<()>,
}

struct Lanes {
    quick: Readers,
    slow: Readers,
}

/// What is remembered of a query from one of its tasks to the next.
#[derive(Clone, Copy, Default)]
struct Pace {
    answers_slowly: bool,
    sizes_slowly: bool,
    /// Its windows come next, even if sizing took so long that it is due again.
    was_just_sized: bool,
}

enum Work {
    Size(Box<Standing>, Time),
    /// One query's windows, in their order.
    Answer(Vec<Job>),
}

/// The work that has come due, by the name of its query, and the names of all queries.
struct Round {
    work: HashMap<String, Work>,
    names: HashSet<String>,
}

impl Round {
    fn plan(tables: &Tables, mut busy: HashSet<String>, just_sized: &HashSet<String>) -> Result<Self> {
        let (now, mut work, mut names) = (now(), HashMap::new(), HashSet::new());
        for query in tables.standing()? {
            names.insert(query.name.clone());
            if query.needs_sizing(now) && !just_sized.contains(&query.name) && busy.insert(query.name.clone())
            {
                work.insert(query.name.clone(), Work::Size(Box::new(query), now));
            }
        }
        let jobs = continuous::plan_except(tables, &busy, now)?;
        for jobs in jobs.chunk_by(|a, b| a.query.name == b.query.name) {
            work.insert(jobs[0].query.name.clone(), Work::Answer(jobs.to_vec()));
        }
        Ok(Self { work, names })
    }
}

impl Scheduler {
    pub fn new(pools: &Pools, max_time: Duration) -> Result<Self> {
        let lane = |size| pools.readers(size, MAX_LANE_WAIT, "central is busy with other continuous queries");
        let lanes = || anyhow::Ok(Lanes { quick: lane(2)?, slow: lane(1)? });
        Ok(Self { registered: lanes()?, followed: lanes()?, max_time, writing: Mutex::new(()) })
    }

    /// Runs `work` in the lane that `is_slow` says, and updates that. The error is for the query's owner.
    async fn run<T: Send + 'static>(
        &self,
        name: &str,
        is_slow: &mut bool,
        work: impl FnOnce(&dyn Source, Options<'_>) -> Result<T, QueryError> + Clone + Send + 'static,
    ) -> Result<T, String> {
        let lanes = if name.starts_with(TEMPORARY) { &self.followed } else { &self.registered };
        if !*is_slow {
            match lanes.quick.run(MAX_QUICK_TIME.min(self.max_time), work.clone()).await {
                Err(error) if error.is::<OutOfTime>() => *is_slow = true,
                outcome => return outcome.map_err(|error| format!("{error:#}")),
            }
        }
        let timed = lanes.slow.run(self.max_time, move |source, options| {
            let began = Instant::now();
            work(source, options).map(|outcome| (outcome, began.elapsed()))
        });
        let (outcome, took) = timed.await.map_err(|error| format!("{error:#}"))?;
        *is_slow = took > MAX_QUICK_TIME / 2;
        Ok(outcome)
    }
}

impl Central {
    pub(super) async fn run_continuous(self: Arc<Self>) {
        let (mut tasks, mut busy) = (JoinSet::new(), HashSet::new());
        let mut paces = HashMap::<String, Pace>::new();
        loop {
            let term = self.leading().await;
            let sized = paces.iter().filter(|(_, pace)| pace.was_just_sized);
            let (skipped, sized) = (busy.clone(), sized.map(|(name, _)| name.clone()).collect());
            match self.lead(term, move |tables| Round::plan(tables, skipped, &sized)).await {
                Ok(Round { work, names }) => {
                    paces.retain(|name, _| names.contains(name));
                    for (name, work) in work {
                        let pace = paces.remove(&name).unwrap_or_default();
                        busy.insert(name.clone());
                        tasks.spawn(self.clone().work_on(term, name, work, pace));
                    }
                }
                Err(error) => {
                    tracing::error!("continuous queries are held up: {error:#}");
                    sleep(RETRY).await;
                }
            }
            if tasks.is_empty() {
                sleep(POLL).await;
            }
            let collect = async {
                while let Some(Ok((name, pace))) = tasks.join_next().await {
                    busy.remove(&name);
                    paces.insert(name, pace);
                }
            };
            let _ = timeout(POLL, collect).await;
        }
    }

    async fn work_on(
        self: Arc<Self>,
        term: Term,
        name: String,
        work: Work,
        mut pace: Pace,
    ) -> (String, Pace) {
        pace.was_just_sized = matches!(work, Work::Size(..));
        let outcome = match work {
            Work::Size(query, now) => self.size_window(term, *query, now, &mut pace.sizes_slowly).await,
            Work::Answer(jobs) => self.answer_windows(term, jobs, &mut pace.answers_slowly).await,
        };
        if let Err(error) = outcome {
            tracing::error!("continuous query {name} is held up: {error:#}");
            sleep(RETRY).await;
        }
        (name, pace)
    }

    async fn size_window(
        self: &Arc<Self>,
        term: Term,
        query: Standing,
        now: Time,
        is_slow: &mut bool,
    ) -> Result<()> {
        let definition = query.definition.clone();
        let measured = self.scheduler.run(&query.name, is_slow, move |source, options| {
            window_sizes::measure(&definition, source, &Options { now, ..options })
        });
        let measured = measured.await;
        let _turn = self.scheduler.writing.lock().await;
        self.lead(term, move |tables| window_sizes::record(tables, &query, measured, now)).await
    }

    async fn answer_windows(self: &Arc<Self>, term: Term, jobs: Vec<Job>, is_slow: &mut bool) -> Result<()> {
        for job in jobs {
            // A query that has been dropped must not keep the slow lane for the rest of its windows.
            if *is_slow {
                let queries = self.background.read(|store| store.standing()).await?;
                if !queries.iter().any(|current| current.is_same_query(&job.query)) {
                    break;
                }
            }
            let (sql, window) = (job.query.definition.sql.clone(), job.window.clone());
            let answer = self.scheduler.run(&job.query.name, is_slow, move |source, options| {
                weir_query::run(&sql, source, &Options { now: window.end, window: Some(window), ..options })
            });
            let answer = answer.await;
            let _turn = self.scheduler.writing.lock().await;
            let messages = self.lead(term, move |tables| continuous::conclude(tables, &job, answer, now()));
            messages.await?.into_iter().for_each(|message| self.outbox.send(message));
            self.results.send_replace(());
        }
        Ok(())
    }
}
