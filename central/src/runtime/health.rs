//! Tracks whether central is receiving its gateways' messages and storing them.
//!
//! The writer reports the start and the end of each step of its work, and the MQTT transport reports
//! the state of its link. `/healthz` shows the outcome, and queries use it to decide whether an answer
//! may be called complete. A hang is found by the time since a step began, so asking never waits for
//! the writer or the store.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use crate::database::FailureKind;

/// A step of the writer that has taken longer than this means that the store hangs.
const MAX_STEP_TIME: Duration = Duration::from_secs(5);
/// As long as a lease. By then the other centrals have taken over this one's gateways.
const MAX_STORE_TROUBLE_TIME: Duration = Duration::from_secs(15);

/// What `/healthz` reports when central is not healthy.
pub struct Trouble {
    /// Completes the sentence "central ...".
    pub summary: &'static str,
    /// The details, which may name hosts, users and paths.
    pub cause: String,
}

/// Central's health. Clones share one state.
#[derive(Clone, Default)]
pub struct Health(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// When the writer began its present step. `None` between steps.
    step_began: Option<Instant>,
    store_failure: Option<StoreFailure>,
    /// Whether messages that piled up while the store was hung or failing may still be waiting.
    is_catching_up: bool,
    /// Why there is no link to the broker. `None` if the link is up, or the broker is embedded.
    broker_trouble: Option<String>,
}

struct StoreFailure {
    kind: Option<FailureKind>,
    cause: String,
    /// When the store began to hang or fail.
    since: Instant,
}

/// What a step of the writer has shown about the store.
pub enum StoreOutcome {
    Working,
    /// The step proves nothing, as it may not have used the store.
    Unknown,
    Failed(anyhow::Error),
}

impl State {
    fn hung_since(&self) -> Option<Instant> {
        self.step_began.filter(|began| began.elapsed() > MAX_STEP_TIME)
    }

    fn troubled_since(&self) -> Option<Instant> {
        self.store_failure.as_ref().map(|failure| failure.since).or(self.hung_since())
    }

    fn is_out_of_touch(&self) -> bool {
        self.troubled_since().is_some() || self.is_catching_up || self.broker_trouble.is_some()
    }

    fn has_lost_store(&self) -> bool {
        self.troubled_since().is_some_and(|since| since.elapsed() > MAX_STORE_TROUBLE_TIME)
    }

    /// Returns how long it is until time alone may change what the methods above return.
    fn time_to_next_limit(&self) -> Option<Duration> {
        let hangs = self.step_began.map(|began| began + MAX_STEP_TIME);
        let loses_store = self.troubled_since().map(|since| since + MAX_STORE_TROUBLE_TIME);
        let now = Instant::now();
        [hangs, loses_store].into_iter().flatten().filter_map(|limit| limit.checked_duration_since(now)).min()
    }
}

impl Health {
    pub fn begin_step(&self) {
        self.0.send_modify(|state| state.step_began = Some(Instant::now()));
    }

    /// Ends the writer's step. `emptied_inbox` says whether it took all the messages that were waiting.
    pub fn end_step(&self, outcome: StoreOutcome, emptied_inbox: bool) {
        self.0.send_modify(|state| {
            if state.hung_since().is_some() {
                state.is_catching_up = true;
            } else if emptied_inbox {
                state.is_catching_up = false;
            } else if state.store_failure.is_some() {
                state.is_catching_up = true;
            }
            let since = state.troubled_since().unwrap_or_else(Instant::now);
            state.step_began = None;
            match outcome {
                StoreOutcome::Working => state.store_failure = None,
                StoreOutcome::Unknown => {}
                StoreOutcome::Failed(error) => {
                    let kind = FailureKind::of(&error);
                    state.store_failure = Some(StoreFailure { kind, cause: format!("{error:#}"), since });
                }
            }
        });
    }

    /// Records that the writer has found the inbox empty, and so has caught up.
    pub fn note_empty_inbox(&self) {
        self.0.send_if_modified(|state| std::mem::take(&mut state.is_catching_up));
    }

    /// Records why there is no link to the broker. `None` means that the link is up.
    pub fn set_broker_trouble(&self, cause: Option<String>) {
        self.0.send_modify(|state| state.broker_trouble = cause);
    }

    /// Returns whether a gateway may have sent something, such as its MQTT will, that the store does not show.
    pub fn is_out_of_touch(&self) -> bool {
        self.0.borrow().is_out_of_touch()
    }

    /// Waits until [`Health::is_out_of_touch`] returns `wanted`.
    pub async fn wait_for_out_of_touch(&self, wanted: bool) {
        self.wait_until(|state| state.is_out_of_touch() == wanted).await;
    }

    /// Waits until the store has been hung or failing for as long as a lease lasts.
    pub async fn wait_until_store_is_lost(&self) {
        self.wait_until(State::has_lost_store).await;
    }

    /// Returns at once unless the store is lost, and otherwise when it works again.
    pub async fn wait_while_store_is_lost(&self) {
        self.wait_until(|state| !state.has_lost_store()).await;
    }

    async fn wait_until(&self, is_reached: impl Fn(&State) -> bool) {
        let mut updates = self.0.subscribe();
        loop {
            let max_wait = {
                let state = updates.borrow_and_update();
                // In this order, a limit that passes between the two calls is not missed.
                let max_wait = state.time_to_next_limit();
                if is_reached(&state) {
                    return;
                }
                max_wait
            };
            let _ = timeout(max_wait.unwrap_or(Duration::MAX), updates.changed()).await;
        }
    }

    /// Returns the worst present trouble, or `None` if central is healthy.
    pub fn trouble(&self) -> Option<Trouble> {
        let state = self.0.borrow();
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
