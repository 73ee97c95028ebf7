//! Central as the host of its embedded broker: who may connect, and where their messages go.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{sleep, timeout};
use weir_mqtt::Publication;
use weir_mqtt::broker::{self, Access, Broker, Peer};
use weir_mqtt::tls::Fingerprint;
use weir_service::lock;

use super::inbox::Offer;
use super::{Central, STORE_RETRY};
use crate::credentials;

/// `weir gateway add` and `revoke` write to the store from another process.
const POLL: Duration = Duration::from_millis(250);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Admission {
    central: Arc<Central>,
    runtime: Handle,
    /// Central's own certificate, if clients need one.
    own: Option<Fingerprint>,
    /// The gateway of each valid certificate. With this copy, a store that hangs costs no gateway its link.
    holders: Mutex<HashMap<Fingerprint, String>>,
    /// The store has a certificate that `holders` lacks.
    is_stale: AtomicBool,
}

impl Admission {
    pub fn new(central: Arc<Central>, own: Option<Fingerprint>) -> Self {
        Self { central, runtime: Handle::current(), own, holders: Mutex::default(), is_stale: false.into() }
    }

    /// Keeps the copy of the certificates current, and closes the links of those that are revoked.
    pub async fn watch_credentials(self: Arc<Self>, broker: Arc<Broker>) {
        let mut seen = None;
        loop {
            // Ingest reports the store's failures.
            sleep(if self.refresh(&broker, &mut seen).await.is_ok() { POLL } else { STORE_RETRY }).await;
        }
    }

    /// `seen` is the number of revocations that have been acted on.
    async fn refresh(&self, broker: &Arc<Broker>, seen: &mut Option<u64>) -> Result<()> {
        let revocations = Some(self.central.background.read(|store| store.revocations()).await?);
        if self.is_stale.swap(false, Relaxed) || *seen != revocations {
            self.load_holders().await?;
        }
        if std::mem::replace(seen, revocations) != revocations {
            let broker = broker.clone();
            spawn_blocking(move || broker.review_clients()).await?;
        }
        Ok(())
    }

    async fn load_holders(&self) -> Result<()> {
        let credentials = self.central.background.read(|store| store.credentials()).await?;
        let valid = credentials.into_iter().filter(|(_, _, is_revoked)| !is_revoked);
        *lock(&self.holders) = valid.map(|(gateway, certificate, _)| (certificate, gateway)).collect();
        Ok(())
    }

    /// Blocks only for a certificate that is new, revoked or unknown.
    fn holder(&self, certificate: Fingerprint) -> Result<Option<String>> {
        if let Some(gateway) = lock(&self.holders).get(&certificate) {
            return Ok(Some(gateway.clone()));
        }
        let lookup = self.central.anonymous.read(move |store| store.holder(&certificate));
        let holder =
            block_in_place(|| self.runtime.block_on(async { timeout(LOOKUP_TIMEOUT, lookup).await }));
        let holder = holder.context("the store did not say whose its certificate is")??;
        self.is_stale.fetch_or(holder.is_some(), Relaxed);
        Ok(holder)
    }
}

impl broker::Host for Admission {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        if peer.certificate == self.own {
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
        messages.iter().take_while(|message| self.central.inbox.offer(message) == Offer::Taken).count()
    }
}
