//! The work that goes on by itself: webhook calls, retention, and dropping queries that nobody follows.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::sleep;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use weir_cdm::time::SECOND;
use weir_service::now;

use super::{Central, STORE_RETRY};
use crate::config::Retention;
use crate::continuous;
use crate::store::{Call, Tables};

const POLL: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// With waits that double from 1 s to about an hour, a call is given up after about a day.
const MOST_ATTEMPTS: u32 = 32;
/// Each takes a thread, from the pool that the store's work runs on.
const MAX_CONCURRENT_CALLS: usize = 64;
const ORPHAN_INTERVAL: Duration = Duration::from_secs(60);
const AGEING_INTERVAL: Duration = Duration::from_secs(60);
const AGEING_STEPS_PER_COMMIT: usize = 50;

impl Central {
    pub(super) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_hub(|hub| hub.store().write(change)).await
    }

    /// Drops the queries that were followed through a central that is gone. On a shared store it
    /// has to be gone twice running, as it may only have lost the database for a moment.
    pub(super) async fn drop_orphans(self: Arc<Self>) {
        let (own, mut before) = (self.name, Vec::new());
        loop {
            let sweep = self.lead(self.leading().await, move |tables| {
                let roll = if tables.is_shared() { tables.roll()?.centrals } else { vec![(0, own)] };
                let orphans =
                    continuous::orphans(tables, &roll.iter().map(|(_, name)| *name).collect::<Vec<_>>())?;
                for name in orphans.iter().filter(|name| !tables.is_shared() || before.contains(*name)) {
                    tables.remove_standing(name)?;
                }
                Ok(orphans)
            });
            before = sweep.await.unwrap_or_default();
            sleep(ORPHAN_INTERVAL).await;
        }
    }

    /// One call at a time for each webhook, so that a slow one holds up no other.
    pub(super) async fn run_webhooks(self: Arc<Self>) {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(weir_mqtt::tls::provider())
            .root_certs(webhook_roots());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(CALL_TIMEOUT));
        let (agent, mut calls, mut busy): (ureq::Agent, _, _) =
            (config.proxy(None).build().into(), JoinSet::new(), HashSet::new());
        loop {
            let leads = self.term.borrow().is_some();
            let due = self
                .background
                .read(move |store| if leads { store.due_calls(now()) } else { Ok(Vec::new()) });
            // Ingest reports the store's failures.
            let Ok(due) = due.await else {
                sleep(STORE_RETRY).await;
                continue;
            };
            for call in due {
                let agent = agent.clone();
                if busy.len() < MAX_CONCURRENT_CALLS && busy.insert(call.webhook.clone()) {
                    calls.spawn_blocking(move || (post(&agent, &call), call));
                }
            }
            let (outcome, call) = tokio::select! {
                Some(Ok(ended)) = calls.join_next() => ended,
                () = sleep(POLL) => continue,
            };
            busy.remove(&call.webhook);
            let retry = (outcome.is_err() && call.attempts + 1 < MOST_ATTEMPTS)
                .then(|| now() + (SECOND << call.attempts.min(12)));
            if let Err(error) = &outcome {
                tracing::warn!(
                    "webhook {} failed: {error}; {}",
                    call.webhook,
                    if retry.is_some() { "it will be called again" } else { "this call is given up" }
                );
            }
            if let Err(error) =
                self.write(move |tables| tables.settle_call(&call, outcome.err().as_deref(), retry)).await
            {
                tracing::error!("cannot record a webhook call: {error:#}");
                sleep(50 * POLL).await;
            }
        }
    }

    /// In short transactions, between which frames are stored.
    pub(super) async fn run_retention(self: Arc<Self>, retention: Retention) {
        let some = move |tables: &Tables| {
            (0..AGEING_STEPS_PER_COMMIT)
                .try_fold(true, |more, _| Ok(more && tables.age_some(&retention, now())?))
        };
        loop {
            let more = self
                .lead(self.leading().await, some)
                .await
                .inspect_err(|error| tracing::error!("retention is held up: {error:#}"));
            sleep(if more.unwrap_or(false) { POLL / 10 } else { AGEING_INTERVAL }).await;
        }
    }
}

/// Returns Mozilla's roots and the system's. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's.
fn webhook_roots() -> RootCerts {
    let system = rustls_native_certs::load_native_certs();
    for error in system.errors {
        tracing::warn!("webhooks go without some of the system's root certificates: {error}");
    }
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().chain(&system.certs);
    roots.map(|root| Certificate::from_der(root).to_owned()).into()
}

/// The error leaves out the URL, which may hold a secret.
fn post(agent: &ureq::Agent, call: &Call) -> Result<(), String> {
    match agent
        .post(&call.url)
        .content_type("application/json")
        .header("idempotency-key", &call.key)
        .send(&call.body)
    {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("it answered {}", response.status())),
        Err(error) => Err(error.to_string().replace(&call.url, "its URL")),
    }
}
