//! What the gateway and central share as programs: logging, signals, the clock, config files, metrics and
//! an HTTP server.

mod datagram_urls;
mod files;
mod folder_events;
pub mod http;
pub mod metrics;
pub mod origin;
mod recent_log;

use std::cell::Cell;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use datagram_urls::{DatagramUrl, DatagramUrls};
pub use files::{load_config, lock_data_dir};
pub use folder_events::FolderEvents;
pub use recent_log::recent_warnings;

/// Locks a mutex. Under [`main`] a panic ends the process, so the lock is never poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of the lock panics")
}

/// Returns the wall clock's time in nanoseconds since the Unix epoch. It is capped at half of the range, so
/// that arithmetic on it does not overflow even if the clock is wildly wrong.
pub fn now() -> i64 {
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos());
    nanos.min(i64::MAX as u128 / 2) as i64
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Returns `None` if `work` panics, which is logged and does not end the process. `work` must take no [`lock`].
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_catching = IS_CATCHING.replace(true);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    outcome.ok()
}

/// Runs a program, logging at `level` unless `WEIR_LOG` says otherwise, and prints its error.
///
/// A panic on any thread, outside [`catch_panic`], ends the process: a service with a dead part should be restarted.
pub fn main(level: &str, program: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !IS_CATCHING.get() {
            std::process::exit(101);
        }
    }));
    let wanted = std::env::var("WEIR_LOG").unwrap_or_else(|_| level.into());
    let filter = wanted.parse::<Targets>().unwrap_or_else(|error| {
        eprintln!("WEIR_LOG is ignored: {error}");
        level.parse().expect("the program's own level is valid")
    });
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_ansi(false)
        .with_target(false)
        .with_writer(std::io::stderr.and((|| recent_log::RecentLog).with_max_level(tracing::Level::WARN)))
        .finish()
        .with(filter)
        .init();
    match program() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the output, such as `head`, has closed the pipe.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs a task on a new multi-threaded runtime, and does not wait for blocking calls that it leaves behind.
pub fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    block_on_built(&mut Builder::new_multi_thread(), task)
}

/// As [`block_on`], with a stack of this size for each of the runtime's threads.
pub fn block_on_with_stack<T>(
    stack_bytes: usize,
    task: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    block_on_built(Builder::new_multi_thread().thread_stack_size(stack_bytes), task)
}

fn block_on_built<T>(
    builder: &mut Builder,
    task: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(task);
    runtime.shutdown_background();
    outcome
}

/// Returns a future that ends at SIGTERM or SIGINT, which are caught from this call on.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
