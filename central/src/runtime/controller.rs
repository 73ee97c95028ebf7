//! The task that runs the controller, which decides what each gateway should send within its budget.
//!
//! One run is a round. It reads a snapshot and decides on a blocking thread, so ingest goes on meanwhile,
//! and the writer only stores the outcome. A round begins when a write has requested one, at the last
//! round's deadline, or [`ROUND_INTERVAL`] after the last round if the store has changed since.
//! Only the leading central runs rounds.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};
use weir_cdm::time::{Time, TimeExt};
use weir_service::now;

use super::changes::{Signal, Subscription};
use super::readers::ReaderPool;
use super::timers::{STORE_RETRY_DELAY, Throttle};
use super::writer::Writer;
use crate::features::controller::{ROUND_INTERVAL, RoundInput, RoundOutcome};
use crate::hub::FencingToken;
use crate::repository;

/// The shortest time between two rounds, and between two checks for a requested round.
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// The pause after a round is this many times as long as the round, so rounds use a tenth of a core at most.
const PAUSE_FACTOR: u32 = 9;
/// After this many snapshots in a row have gone stale, the round runs on the writer, where none can.
const MAX_STALE_ROUNDS: u32 = 3;

struct FinishedRound {
    /// When time alone makes the next round due. `None` if it never does.
    deadline: Option<Time>,
    /// How long reading and deciding took, without the waits for a connection and for the writer.
    work_time: Duration,
}

/// Runs rounds as they come due. Never returns.
pub async fn run(writer: Writer, readers: ReaderPool, store_changed: Signal) {
    let mut changes = store_changed.subscribe();
    loop {
        let token = writer.wait_for_lead().await;
        changes.mark_seen();
        match run_round(&writer, token, &readers).await {
            Ok(FinishedRound { deadline, work_time }) => {
                let ended = Instant::now();
                // A monotonic deadline is safe from steps of the wall clock.
                let deadline = deadline.map(|deadline| ended + deadline.since(now()).min(ROUND_INTERVAL));
                sleep((work_time * PAUSE_FACTOR).clamp(MIN_PAUSE, ROUND_INTERVAL)).await;
                wait_until_due(&readers, &mut changes, ended, deadline).await;
            }
            Err(error) => {
                tracing::error!("the controller is held up: {error:#}");
                sleep(STORE_RETRY_DELAY).await;
            }
        }
    }
}

/// Runs one round, and begins it again if its snapshot has gone stale before it could be stored.
async fn run_round(writer: &Writer, token: FencingToken, readers: &ReaderPool) -> Result<FinishedRound> {
    let mut work_time = Duration::ZERO;
    for _ in 0..MAX_STALE_ROUNDS {
        let decide = readers.read(|store| {
            let began = Instant::now();
            let round = RoundInput::read(store, now())?.decide();
            Ok((round, began.elapsed()))
        });
        let (round, took) = decide.await?;
        work_time += took;
        let finished = FinishedRound { deadline: round.next_deadline(), work_time };
        if !round.needs_write() {
            return Ok(finished);
        }
        match writer.run(move |hub| hub.apply_round(token, &round, now())).await? {
            RoundOutcome::Applied => return Ok(finished),
            RoundOutcome::Stale => {}
        }
    }
    writer.run(move |hub| hub.steer(token, now())).await?;
    Ok(FinishedRound { deadline: Some(now().plus(ROUND_INTERVAL)), work_time })
}

/// Waits until a round is requested or `deadline` comes. A change to the store sets a deadline if there is none.
async fn wait_until_due(
    readers: &ReaderPool,
    changes: &mut Subscription,
    last_round: Instant,
    mut deadline: Option<Instant>,
) {
    let mut throttle = Throttle::new(MIN_PAUSE);
    loop {
        tokio::select! {
            biased;
            () = sleep_until(deadline.unwrap_or(last_round)), if deadline.is_some() => return,
            () = changes.changed() => {}
        }
        deadline.get_or_insert(last_round + ROUND_INTERVAL);
        throttle.wait().await;
        // If the read fails, the round reports the failure.
        if readers.read(|store| repository::controller::is_round_requested(store)).await.unwrap_or(true) {
            return;
        }
    }
}
