//! Drops PostgreSQL's empty partitions for the tasks that empty them.
//!
//! A drop needs a moment in which no query runs. It gives up at once if there is none, because new queries would have to
//! wait behind it. Only when that has failed for a long time does it make them wait, briefly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::readers::ReaderPool;

/// Other programs empty partitions too, such as `weir delete`, so they are looked for this often without a cause.
const SEARCH_INTERVAL: Duration = Duration::from_secs(300);
/// After attempts have failed for this long, one waits for the running queries to end.
const STARVATION_TIME: Duration = Duration::from_secs(600);
const PATIENCE_WHEN_STARVED: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Schedule {
    last_success: Option<Instant>,
    /// When the attempts began to fail, or when one last waited in vain.
    failing_since: Option<Instant>,
}

impl Schedule {
    fn is_due(&self, now: Instant) -> bool {
        self.failing_since.is_some() || self.last_success.is_none_or(|last| now - last >= SEARCH_INTERVAL)
    }

    fn patience(&self, now: Instant) -> Duration {
        let is_starved = self.failing_since.is_some_and(|since| now - since >= STARVATION_TIME);
        if is_starved { PATIENCE_WHEN_STARVED } else { Duration::ZERO }
    }

    fn note_attempt(&mut self, has_succeeded: bool, began: Instant) {
        if has_succeeded {
            *self = Self { last_success: Some(began), failing_since: None };
        } else if self.failing_since.is_none() || !self.patience(began).is_zero() {
            self.failing_since = Some(began);
        }
    }
}

/// It does not use the writer, so ingest goes on while it waits, unless the writer needs compacted readings. Clones share
/// one schedule.
#[derive(Clone)]
pub struct PartitionDropper {
    connections: ReaderPool,
    schedule: Arc<Mutex<Schedule>>,
}

impl PartitionDropper {
    pub fn new(connections: ReaderPool) -> Self {
        Self { connections, schedule: Arc::default() }
    }

    /// Makes an attempt if the last one failed or was long ago.
    pub async fn drop_if_due(&self) {
        let is_due = self.schedule.lock().await.is_due(Instant::now());
        if is_due {
            self.drop_now().await;
        }
    }

    pub async fn drop_now(&self) {
        let mut schedule = self.schedule.lock().await;
        let began = Instant::now();
        let patience = schedule.patience(began);
        let outcome = self.connections.read(move |store| store.drop_empty_partitions(patience)).await;
        if let Err(error) = &outcome {
            tracing::warn!("cannot drop empty partitions: {error:#}");
        }
        schedule.note_attempt(outcome.unwrap_or(false), began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_store_is_waited_for_once_in_ten_minutes_and_a_quiet_one_is_searched_every_five() {
        let start = Instant::now();
        let attempts = |has_succeeded| {
            let mut schedule = Schedule::default();
            let mut attempts = Vec::new();
            for minute in 0..25 {
                let now = start + Duration::from_secs(60 * minute);
                if schedule.is_due(now) {
                    attempts.push((minute, schedule.patience(now).as_secs()));
                    schedule.note_attempt(has_succeeded, now);
                }
            }
            attempts
        };
        assert_eq!(attempts(true), [(0, 0), (5, 0), (10, 0), (15, 0), (20, 0)]);
        let mut failures = attempts(false);
        assert_eq!(failures.len(), 25);
        failures.retain(|(_, patience)| *patience > 0);
        assert_eq!(failures, [(10, 3), (20, 3)]);
    }
}
