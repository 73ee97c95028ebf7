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
use ureq::http::StatusCode;
use ureq::tls::Certificate;
use weir_cdm::time::Time;
use weir_service::now;

use super::changes::Signal;
use super::http_client::{new_agent, root_certificates};
use super::readers::ReaderPool;
use super::run_blocking;
use super::timers::{STORE_RETRY_DELAY, sleep_towards};
use super::writer::Writer;
use crate::features::webhooks::{self, CallFailure, Post};
use crate::model::{WebhookCall, WebhookFormat};
use crate::repository;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Each call takes a blocking thread, from the same pool as the store's readers.
const MAX_CONCURRENT_CALLS: usize = 64;
/// A call whose outcome could not be recorded is made again, but only after this long.
const UNRECORDED_CALL_DELAY: Duration = Duration::from_secs(5);

/// A call that has ended, with the cause if it failed.
struct Attempt {
    call: WebhookCall,
    outcome: Result<(), CallFailure>,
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
    let Ok(agent) = run_blocking(|| Ok(default_agent())).await else {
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

/// Returns the client for webhooks without a certificate authority of their own. This reads files.
pub fn default_agent() -> Agent {
    new_agent(CALL_TIMEOUT, root_certificates(), None)
}

/// Makes one call. The error leaves out the URL, which may hold a secret.
pub fn post(default_agent: &Agent, call: &WebhookCall) -> Result<(), CallFailure> {
    let Post { url, headers, body } = webhooks::prepare(&call.url, &call.settings, &call.body)
        .map_err(|cause| CallFailure { cause, is_final: true })?;
    let own_agent = call.settings.ca.as_ref().map(|ca| {
        let blocks = pem::parse_many(ca).unwrap_or_default();
        new_agent(
            CALL_TIMEOUT,
            blocks.iter().map(|block| Certificate::from_der(block.contents()).to_owned()).into(),
            None,
        )
    });
    let mut request =
        own_agent.as_ref().unwrap_or(default_agent).post(&url).header("idempotency-key", &call.key);
    for (name, value) in &headers {
        request = request.header(name, value);
    }
    match request.send(&body).map(|response| response.status()) {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => {
            let is_final = status == StatusCode::BAD_REQUEST && call.settings.format != WebhookFormat::Json;
            Err(CallFailure { cause: format!("it answered {status}"), is_final })
        }
        Err(error) => Err(CallFailure { cause: error.to_string().replace(&url, "its URL"), is_final: false }),
    }
}
