//! Sleeping until a wall-clock deadline, and limiting how often a task runs.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use weir_cdm::time::{Time, TimeExt};
use weir_service::now;

/// How long a task waits after the store has failed it, as each attempt may open a new connection.
pub const STORE_RETRY_DELAY: Duration = Duration::from_secs(2);
/// Timers run on the monotonic clock, so a step of the wall clock is noticed only after this long.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// Sleeps until a wall-clock deadline, or for ever if there is none. A distant deadline ends the sleep
/// early, after [`MAX_SLEEP`], so the caller must check the time.
pub async fn sleep_towards(deadline: Option<Time>) {
    match deadline {
        Some(deadline) => sleep(deadline.since(now()).min(MAX_SLEEP)).await,
        None => std::future::pending().await,
    }
}

/// Keeps a minimum interval between a task's runs, so that a burst of changes causes one run.
pub struct Throttle {
    min_interval: Duration,
    next_run: Instant,
}

impl Throttle {
    pub fn new(min_interval: Duration) -> Self {
        Self { min_interval, next_run: Instant::now() }
    }

    /// Waits until the interval has passed since the last call returned. After a quiet time it returns at once.
    pub async fn wait(&mut self) {
        if self.next_run > Instant::now() {
            sleep_until(self.next_run).await;
        }
        self.next_run = Instant::now() + self.min_interval;
    }
}
