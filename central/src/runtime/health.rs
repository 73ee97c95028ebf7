//! Tracks whether central is receiving its gateways' messages and storing them.
//!
//! The writer reports the start and the end of each turn of its loop, and what each batch and each timeout
//! has shown about the store. The MQTT transport reports the state of its link. `/healthz` shows the
//! outcome, and queries use it to decide whether an answer may be called complete. A hang is found by
//! the time since a turn began, so asking never waits for the writer or the store.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use crate::database::FailureKind;

/// A turn of the writer's loop that has taken longer than this means that the store hangs.
const MAX_TURN_TIME: Duration = Duration::from_secs(5);
/// As long as a lease. By then the other centrals have taken over this one's gateways.
const MAX_STORE_TROUBLE_TIME: Duration = Duration::from_secs(15);
/// How long a failed batch counts at least, however often the lease is renewed meanwhile.
const MIN_BATCH_FAILURE_TIME: Duration = Duration::from_secs(1);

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
    /// When the writer began its present turn. `None` between turns.
    turn_began: Option<Instant>,
    store_failure: Option<StoreFailure>,
    last_batch_failed_at: Option<Instant>,
    has_batch_failed_since_renewal: bool,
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

/// How a step of the writer ended. A step stores one batch of messages, or handles the hub's timeout.
pub enum StepOutcome {
    /// A batch was committed, which shows that frames can be stored.
    BatchStored,
    BatchFailed(anyhow::Error),
    /// The timeout renewed the lease. That shows that the store is up, but not that it takes frames.
    LeaseRenewed,
    TimeoutFailed(anyhow::Error),
    /// The step succeeded, but it may not have used the store.
    Inconclusive,
}

impl State {
    fn note_failure(&mut self, error: &anyhow::Error) {
        self.store_failure = Some(StoreFailure {
            kind: FailureKind::of(error),
            cause: format!("{error:#}"),
            since: self.troubled_since().unwrap_or_else(Instant::now),
        });
    }

    /// Ends the store's failure, unless batches still fail. A store may renew leases and yet refuse frames.
    fn note_renewal(&mut self) {
        let has_batch_just_failed =
            self.last_batch_failed_at.is_some_and(|failed_at| failed_at.elapsed() < MIN_BATCH_FAILURE_TIME);
        if !self.has_batch_failed_since_renewal && !has_batch_just_failed {
            self.store_failure = None;
        }
        self.has_batch_failed_since_renewal = false;
    }

    fn hung_since(&self) -> Option<Instant> {
        self.turn_began.filter(|began| began.elapsed() > MAX_TURN_TIME)
    }

    fn troubled_since(&self) -> Option<Instant> {
        self.store_failure.as_ref().map(|failure| failure.since).or(self.hung_since())
    }

    fn may_have_missed_messages(&self) -> bool {
        self.troubled_since().is_some() || self.is_catching_up || self.broker_trouble.is_some()
    }

    fn has_lost_store(&self) -> bool {
        self.troubled_since().is_some_and(|since| since.elapsed() > MAX_STORE_TROUBLE_TIME)
    }

    /// Returns how long it is until the turn counts as hung or the store as lost, whichever is next.
    fn time_to_next_limit(&self) -> Option<Duration> {
        let hangs = self.turn_began.map(|began| began + MAX_TURN_TIME);
        let loses_store = self.troubled_since().map(|since| since + MAX_STORE_TROUBLE_TIME);
        let now = Instant::now();
        [hangs, loses_store].into_iter().flatten().filter_map(|limit| limit.checked_duration_since(now)).min()
    }
}

impl Health {
    pub fn begin_turn(&self) {
        self.0.send_modify(|state| state.turn_began = Some(Instant::now()));
    }

    pub fn end_turn(&self) {
        self.0.send_modify(|state| {
            if state.hung_since().is_some() {
                state.is_catching_up = true;
            }
            state.turn_began = None;
        });
    }

    /// Records what a step of the present turn has shown about the store.
    pub fn end_step(&self, outcome: StepOutcome) {
        self.0.send_modify(|state| {
            if state.store_failure.is_some() {
                state.is_catching_up = true;
            }
            match outcome {
                StepOutcome::BatchStored => state.store_failure = None,
                StepOutcome::BatchFailed(error) => {
                    state.note_failure(&error);
                    state.last_batch_failed_at = Some(Instant::now());
                    state.has_batch_failed_since_renewal = true;
                }
                StepOutcome::LeaseRenewed => state.note_renewal(),
                StepOutcome::TimeoutFailed(error) => state.note_failure(&error),
                StepOutcome::Inconclusive => {}
            }
        });
    }

    /// Records that the writer has dealt with every message that was waiting when its turn began.
    pub fn note_caught_up(&self) {
        self.0.send_if_modified(|state| std::mem::take(&mut state.is_catching_up));
    }

    /// Moves every recorded instant into the past, as if `elapsed` had passed.
    #[cfg(test)]
    pub fn simulate_time_passing(&self, elapsed: Duration) {
        self.0.send_modify(|state| {
            let failing_since = state.store_failure.as_mut().map(|failure| &mut failure.since);
            let instants = [state.turn_began.as_mut(), state.last_batch_failed_at.as_mut(), failing_since];
            for instant in instants.into_iter().flatten() {
                *instant -= elapsed;
            }
        });
    }

    /// Records why there is no link to the broker. `None` means that the link is up.
    pub fn set_broker_trouble(&self, cause: Option<String>) {
        self.0.send_modify(|state| state.broker_trouble = cause);
    }

    /// Returns whether the link to the broker is up, or the broker is embedded.
    pub fn has_broker(&self) -> bool {
        self.0.borrow().broker_trouble.is_none()
    }

    /// Returns whether a gateway may have sent something, such as its MQTT will, that the store lacks.
    pub fn may_have_missed_messages(&self) -> bool {
        self.0.borrow().may_have_missed_messages()
    }

    /// Waits until [`Health::may_have_missed_messages`] returns `wanted`.
    pub async fn wait_until_may_have_missed_messages_is(&self, wanted: bool) {
        self.wait_until(|state| state.may_have_missed_messages() == wanted).await;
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
