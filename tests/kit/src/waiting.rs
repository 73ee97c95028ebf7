//! Waiting for something to come about, with a time limit.

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Repeats `attempt` until it returns a value. `what` describes the event in the failure's message.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("this never came about: {what}");
}

/// Waits until `holds` returns true.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Runs an async task, and fails if it takes longer than [`PATIENCE`].
pub fn block_on<T>(task: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, task).await.expect("in time") })
}
