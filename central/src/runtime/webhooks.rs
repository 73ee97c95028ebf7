//! The task that makes webhook calls: HTTP POSTs of continuous queries' results and of alarms.
//!
//! Calls wait in the store until they succeed or are given up. Each webhook has one call under way at a
//! time, which keeps its calls in order and lets a slow webhook delay no other. Only the leading central calls.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::sleep;
use ureq::Agent;
use weir_cdm::time::Time;
use weir_service::now;

use super::changes::Signal;
use super::http_client::{new_agent, root_certificates};
use super::readers::ReaderPool;
use super::run_blocking;
use super::timers::{STORE_RETRY_DELAY, sleep_towards};
use super::writer::Writer;
use crate::features::continuous::webhooks;
use crate::model::WebhookCall;
use crate::repository;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Each call takes a blocking thread, from the same pool as the store's readers.
const MAX_CONCURRENT_CALLS: usize = 64;
/// A call whose outcome could not be recorded is made again, but only after this long.
const UNRECORDED_CALL_DELAY: Duration = Duration::from_secs(5);

/// A call that has ended, with the cause if it failed.
struct Attempt {
    call: WebhookCall,
    outcome: Result<(), String>,
}

/// The calls that are under way.
struct Calls {
    agent: Agent,
    running: JoinSet<Attempt>,
    /// The names of their webhooks.
    busy: HashSet<String>,
}

/// Makes calls as they come due. `calls_added` announces that one may have been added. Never returns.
pub async fn run(writer: Writer, readers: ReaderPool, calls_added: Signal) {
    let mut new_calls = calls_added.subscribe();
    // Loading root certificates reads files. It fails only if the runtime is shutting down.
    let Ok(agent) = run_blocking(|| Ok(new_agent(CALL_TIMEOUT, root_certificates(), None))).await else {
        return;
    };
    let mut calls = Calls { agent, running: JoinSet::new(), busy: HashSet::new() };
    loop {
        let token = writer.fencing_token();
        new_calls.mark_seen();
        let mut deadline = None;
        if token.is_some() {
            // The writer reports the store's failures.
            let Ok(next_call) = calls.start_due(&readers).await else {
                sleep(STORE_RETRY_DELAY).await;
                continue;
            };
            deadline = next_call;
        }
        tokio::select! {
            Some(Ok(attempt)) = calls.running.join_next() => {
                calls.busy.remove(&attempt.call.webhook);
                record(&writer, attempt).await;
            }
            () = new_calls.changed() => {}
            () = sleep_towards(deadline) => {}
            () = writer.wait_for_other_token(token) => {}
        }
    }
}

impl Calls {
    /// Starts the calls that are due, and returns when the next one can start if no call ends before.
    async fn start_due(&mut self, readers: &ReaderPool) -> Result<Option<Time>> {
        for call in readers.read(|store| repository::webhooks::due_calls(store, now())).await? {
            if self.busy.len() < MAX_CONCURRENT_CALLS && self.busy.insert(call.webhook.clone()) {
                let agent = self.agent.clone();
                self.running.spawn_blocking(move || Attempt { outcome: post(&agent, &call), call });
            }
        }
        if self.busy.len() >= MAX_CONCURRENT_CALLS {
            return Ok(None);
        }
        let busy = self.busy.clone();
        readers.read(move |store| webhooks::next_deadline(store, &busy)).await
    }
}

async fn record(writer: &Writer, Attempt { call, outcome }: Attempt) {
    if let Err(error) = writer.write(move |tx| webhooks::record_attempt(tx, &call, outcome, now())).await {
        tracing::error!("cannot record a webhook call: {error:#}");
        sleep(UNRECORDED_CALL_DELAY).await;
    }
}

/// Makes one call. The error leaves out the URL, which may hold a secret.
fn post(agent: &Agent, call: &WebhookCall) -> Result<(), String> {
    let request = agent.post(&call.url).content_type("application/json").header("idempotency-key", &call.key);
    match request.send(&call.body) {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("it answered {}", response.status())),
        Err(error) => Err(error.to_string().replace(&call.url, "its URL")),
    }
}
