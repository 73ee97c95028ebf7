//! Connects the embedded broker to central: decides who may connect, and moves messages in and out.
//!
//! With `broker.certificates`, a client is known by the fingerprint of its certificate, which
//! `weir gateway add` stores and `weir gateway revoke` revokes. Both run in another process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use weir_mqtt::Publication;
use weir_mqtt::broker::{self, Access, Broker, Peer};
use weir_mqtt::tls::Fingerprint;
use weir_service::lock;

use crate::features::credentials;
use crate::repository;
use crate::runtime::changes::Signal;
use crate::runtime::inbox::{Inbox, Offer};
use crate::runtime::outbox::Outbox;
use crate::runtime::readers::ReaderPool;
use crate::runtime::timers::STORE_RETRY_DELAY;

/// A revoked gateway must lose its link within a second, and nothing announces a write to PostgreSQL so soon.
const POSTGRES_CHECK_INTERVAL: Duration = Duration::from_millis(750);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// What the embedded broker calls for each client and each message.
pub struct BrokerHooks {
    inbox: Arc<Inbox>,
    /// For looking up certificates that are not in `holders`.
    lookups: ReaderPool,
    runtime: Handle,
    /// Central's own certificate. `None` if clients need no certificate.
    own_certificate: Option<Fingerprint>,
    /// A cache of the gateway of each valid certificate, so that a store which hangs costs no gateway its link.
    holders: Mutex<HashMap<Fingerprint, String>>,
    /// Signals that the store has a valid certificate which `holders` lacks.
    cache_is_stale: Notify,
}

impl BrokerHooks {
    pub fn new(inbox: Arc<Inbox>, lookups: ReaderPool, own_certificate: Option<Fingerprint>) -> Self {
        Self {
            inbox,
            lookups,
            runtime: Handle::current(),
            own_certificate,
            holders: Mutex::default(),
            cache_is_stale: Notify::new(),
        }
    }

    /// Keeps the cache of certificates current, and closes the links of revoked ones. Never returns.
    pub async fn watch_credentials(
        self: Arc<Self>,
        broker: Arc<Broker>,
        readers: ReaderPool,
        external_writes: Signal,
        is_on_postgres: bool,
    ) {
        let mut changes = external_writes.subscribe();
        let mut known_revocations = None;
        let mut must_reload = true;
        loop {
            changes.mark_seen();
            // The writer reports the store's failures.
            let Ok(revocations) = readers.read(|store| repository::credentials::count_revoked(store)).await
            else {
                sleep(STORE_RETRY_DELAY).await;
                continue;
            };
            let has_new_revocations = known_revocations != Some(revocations);
            if (must_reload || has_new_revocations) && self.load_holders(&readers).await.is_err() {
                sleep(STORE_RETRY_DELAY).await;
                continue;
            }
            if has_new_revocations {
                known_revocations = Some(revocations);
                broker.review_clients();
            }
            must_reload = tokio::select! {
                () = self.cache_is_stale.notified() => true,
                () = changes.changed() => false,
                () = sleep(POSTGRES_CHECK_INTERVAL), if is_on_postgres => false,
            };
        }
    }

    async fn load_holders(&self, readers: &ReaderPool) -> Result<()> {
        let credentials = readers.read(|store| repository::credentials::all(store)).await?;
        let valid = credentials.into_iter().filter(|credential| !credential.revoked);
        *lock(&self.holders) = valid.map(|credential| (credential.fingerprint, credential.gateway)).collect();
        Ok(())
    }

    /// Returns the gateway that holds a certificate, or `None` if the certificate is revoked or unknown.
    /// It blocks if the cache lacks the certificate, which is safe because the broker admits on blocking threads.
    fn holder(&self, certificate: Fingerprint) -> Result<Option<String>> {
        if let Some(gateway) = lock(&self.holders).get(&certificate) {
            return Ok(Some(gateway.clone()));
        }
        let lookup = self.lookups.read(move |store| repository::credentials::holder(store, &certificate));
        let holder = self.runtime.block_on(async { timeout(LOOKUP_TIMEOUT, lookup).await });
        let holder = holder.context("the store did not say whose its certificate is")??;
        if holder.is_some() {
            self.cache_is_stale.notify_one();
        }
        Ok(holder)
    }
}

impl broker::Host for BrokerHooks {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        // Without certificates both sides are `None`, so every client is admitted.
        if peer.certificate == self.own_certificate {
            return Ok(Access::Everything);
        }
        let certificate = peer.certificate.ok_or("it has no certificate")?;
        match self.holder(certificate) {
            Ok(Some(gateway)) => Ok(credentials::access(&gateway)),
            Ok(None) => Err("its certificate is revoked or unknown".into()),
            Err(error) => Err(format!("{error:#}")),
        }
    }

    fn deliver(&self, messages: &[Publication]) -> usize {
        messages.iter().take_while(|message| self.inbox.offer(message) == Offer::Taken).count()
    }
}

/// Gives the broker each message from the outbox. Never returns.
pub async fn publish_outbox(broker: Arc<Broker>, outbox: Arc<Outbox>) {
    loop {
        broker.publish(&outbox.take().await);
        // Taking a message that is already waiting does not yield, so a long queue would starve other tasks.
        tokio::task::coop::consume_budget().await;
    }
}
