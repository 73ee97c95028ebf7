//! Whether central is hearing its gateways and storing what they say. Asking never waits for the store.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use weir_service::lock;

use crate::store::FailureKind;

/// A pass of ingest that has taken this long means that the store hangs.
const MAX_PASS_TIME: Duration = Duration::from_secs(5);

/// What `/healthz` reports.
pub struct Trouble {
    /// Completes the sentence "central ...".
    pub summary: &'static str,
    /// This may name hosts, users and paths.
    pub cause: String,
}

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the pass that is under way began. A pass stores one batch and renews the lease.
    pass_began: Option<Instant>,
    store_failure: Option<StoreFailure>,
    /// Messages that piled up while the store was hung or failing are still waiting.
    is_catching_up: bool,
    broker_trouble: Option<String>,
}

struct StoreFailure {
    kind: Option<FailureKind>,
    cause: String,
    /// When the first of the passes that have failed in a row began.
    since: Instant,
}

/// What a pass has shown of the store.
pub enum PassOutcome {
    Reached,
    /// It had nothing to write.
    Untried,
    Failed(anyhow::Error),
}

impl State {
    fn hung_since(&self) -> Option<Instant> {
        self.pass_began.filter(|began| began.elapsed() > MAX_PASS_TIME)
    }

    fn troubled_since(&self) -> Option<Instant> {
        self.store_failure.as_ref().map(|failure| failure.since).or(self.hung_since())
    }
}

impl Health {
    pub fn begin_pass(&self) {
        lock(&self.0).pass_began = Some(Instant::now());
    }

    /// `took_all` says that no message was left waiting when the pass began.
    pub fn end_pass(&self, outcome: PassOutcome, took_all: bool) {
        let mut state = lock(&self.0);
        state.is_catching_up = if state.hung_since().is_some() {
            true
        } else {
            !took_all && (state.is_catching_up || state.store_failure.is_some())
        };
        let since = state.troubled_since().unwrap_or_else(Instant::now);
        state.pass_began = None;
        match outcome {
            PassOutcome::Reached => state.store_failure = None,
            PassOutcome::Untried => {}
            PassOutcome::Failed(error) => {
                let (kind, cause) = (FailureKind::of(&error), format!("{error:#}"));
                state.store_failure = Some(StoreFailure { kind, cause, since });
            }
        }
    }

    /// `None` means that the link to the broker is up.
    pub fn set_broker_trouble(&self, cause: Option<String>) {
        lock(&self.0).broker_trouble = cause;
    }

    /// How long the store has been hung or failing. Zero if it is well.
    pub fn store_trouble_time(&self) -> Duration {
        lock(&self.0).troubled_since().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Whether a gateway may have said something, such as its will, that the store does not show.
    pub fn is_out_of_touch(&self) -> bool {
        let state = lock(&self.0);
        state.troubled_since().is_some() || state.is_catching_up || state.broker_trouble.is_some()
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let state = lock(&self.0);
        if let Some(failure) = &state.store_failure {
            let summary = match failure.kind {
                Some(FailureKind::Full) => "cannot store frames, as its store is full",
                Some(FailureKind::Unreadable) => "cannot store frames, as its store is unreadable",
                _ => "cannot store frames",
            };
            return Some(Trouble { summary, cause: failure.cause.clone() });
        }
        if let Some(since) = state.hung_since() {
            let cause = format!("it has waited {} s for the store", since.elapsed().as_secs());
            return Some(Trouble { summary: "cannot store frames", cause });
        }
        state.broker_trouble.clone().map(|cause| Trouble { summary: "has no broker", cause })
    }
}
