//! Drives wasmtime's epoch counter, which is how a module that runs too long is interrupted.
//!
//! Compiled code checks the counter in each loop and function, and traps once it passes the store's
//! deadline. A thread advances the counter while a module runs, and sleeps while none does.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// The counter advances at most this often.
const EPOCH: Duration = Duration::from_millis(100);

/// Returns the number of epochs after which a call has taken at least `limit`. That is one more than
/// fit in the limit, as the first epoch may be nearly over.
pub(super) fn deadline(limit: Duration) -> u64 {
    (limit.as_millis() / EPOCH.as_millis()) as u64 + 1
}

/// The handle of the thread that advances an engine's counter. Dropping it ends the thread.
pub(super) struct EpochTicker {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    /// The number of calls into modules that are in progress.
    calls: AtomicUsize,
    is_stopped: AtomicBool,
}

/// Keeps the counter advancing until it is dropped.
pub(super) struct Ticking<'a>(&'a AtomicUsize);

impl EpochTicker {
    pub fn start(engine: &Engine) -> io::Result<Arc<Self>> {
        let shared = Arc::new(Shared::default());
        let engine = engine.clone();
        let thread = thread::Builder::new().name("epochs".into()).spawn({
            let shared = shared.clone();
            move || {
                while !shared.is_stopped.load(SeqCst) {
                    if shared.calls.load(SeqCst) == 0 {
                        thread::park();
                    }
                    // Sleeping after every wake-up keeps a series of short calls from waking the thread for each.
                    thread::sleep(EPOCH);
                    engine.increment_epoch();
                }
            }
        })?;
        Ok(Arc::new(Self { shared, thread: thread.thread().clone() }))
    }

    /// Returns a guard to hold during a call into a module.
    pub fn keep_ticking(&self) -> Ticking<'_> {
        self.shared.calls.fetch_add(1, SeqCst);
        self.thread.unpark();
        Ticking(&self.shared.calls)
    }
}

impl Drop for EpochTicker {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
