//! Tells the transports who holds a certificate or a datagram key, and when one is revoked.
//!
//! `weir gateway` and `weir subscriber` store and revoke credentials, also in another process.
//! They are cached here, so that a store which hangs costs no gateway its link.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use weir_mqtt::tls::Fingerprint;
use weir_service::lock;

use crate::model::{Credential, Holder};
use crate::repository;
use crate::runtime::changes::{Signal, Subscription};
use crate::runtime::readers::ReaderPool;
use crate::runtime::timers::STORE_RETRY_DELAY;

/// A revoked gateway must lose its link within a second, and nothing announces a write to PostgreSQL so soon.
const POSTGRES_CHECK_INTERVAL: Duration = Duration::from_millis(750);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct CredentialCache {
    /// For looking up credentials that are not in `known`, which anybody can present.
    lookups: ReaderPool,
    known: Mutex<HashMap<Fingerprint, Credential>>,
    /// Signals that the store has a valid credential which `known` lacks.
    is_stale: Notify,
    revocations: Signal,
}

impl CredentialCache {
    pub fn new(lookups: ReaderPool) -> Self {
        Self { lookups, known: Mutex::default(), is_stale: Notify::new(), revocations: Signal::default() }
    }

    /// Returns who holds a credential, or `None` if the credential is revoked or unknown.
    pub async fn holder(&self, fingerprint: Fingerprint) -> Result<Option<Holder>> {
        if let Some(credential) = self.cached(&fingerprint) {
            return Ok((!credential.revoked).then_some(credential.holder));
        }
        let lookup = self.lookups.read(move |store| repository::credentials::holder(store, &fingerprint));
        let holder = timeout(LOOKUP_TIMEOUT, lookup).await;
        let holder = holder.context("the store did not say whose its credential is")??;
        if holder.is_some() {
            self.is_stale.notify_one();
        }
        Ok(holder)
    }

    /// Returns what the cache has on a credential, without asking the store.
    pub fn cached(&self, fingerprint: &Fingerprint) -> Option<Credential> {
        lock(&self.known).get(fingerprint).cloned()
    }

    /// Returns a subscription that is notified once the cache has learnt of a revocation.
    pub fn subscribe_to_revocations(&self) -> Subscription {
        self.revocations.subscribe()
    }

    /// Keeps the cache current. Never returns.
    pub async fn keep_current(
        self: Arc<Self>,
        readers: ReaderPool,
        may_have_changed: Signal,
        is_on_postgres: bool,
    ) {
        let mut changes = may_have_changed.subscribe();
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
            if (must_reload || has_new_revocations) && self.reload(&readers).await.is_err() {
                sleep(STORE_RETRY_DELAY).await;
                continue;
            }
            if has_new_revocations {
                known_revocations = Some(revocations);
                self.revocations.notify();
            }
            must_reload = tokio::select! {
                () = self.is_stale.notified() => true,
                () = changes.changed() => false,
                () = sleep(POSTGRES_CHECK_INTERVAL), if is_on_postgres => false,
            };
        }
    }

    async fn reload(&self, readers: &ReaderPool) -> Result<()> {
        let credentials = readers.read(|store| repository::credentials::all(store)).await?;
        *lock(&self.known) =
            credentials.into_iter().map(|credential| (credential.fingerprint, credential)).collect();
        Ok(())
    }
}
