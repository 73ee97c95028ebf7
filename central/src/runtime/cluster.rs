//! The tasks that deal with what other centrals leave in the store, and the request for a resync.
//!
//! A cluster is several centrals on one PostgreSQL store. The writer renews this central's lease, and
//! [`external_writes`](super::external_writes) makes the tasks look for the others' writes.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::changes::Notifications;
use super::readers::ReaderPool;
use super::timers::STORE_RETRY_DELAY;
use super::writer::Writer;
use crate::database::Reader;
use crate::features::continuous;
use crate::repository;

const ORPHAN_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Tells the hub that messages from gateways may have been lost. Every gateway then counts as offline
/// until it has reported again.
pub async fn request_resync(writer: &Writer, cause: &str) {
    tracing::warn!("{cause}; all gateways are asked to report");
    let request = writer.run_without_timeout(|hub| {
        hub.request_resync();
        Ok(())
    });
    // This fails only while central is stopping.
    let _ = request.await;
}

/// Wakes this central's clients that follow results whenever the leader has stored one. While no client
/// follows any, the store is not read. Never returns.
pub async fn announce_leaders_results(readers: ReaderPool, notifications: Notifications) {
    let mut external_writes = notifications.external.subscribe();
    let mut announced = None;
    loop {
        external_writes.changed().await;
        if !notifications.results.has_subscribers() {
            announced = None;
            continue;
        }
        match readers.read(|store| repository::results::newest_id(store)).await {
            Ok(newest) if newest == announced => {}
            Ok(newest) => {
                announced = newest;
                notifications.results.notify();
            }
            // The writer reports the store's failures.
            Err(_) => sleep(STORE_RETRY_DELAY).await,
        }
    }
}

/// Removes orphans, which are the temporary queries that clients followed through a central that is gone.
///
/// A query must be an orphan in two checks in a row, as its central may only have lost the database for
/// a moment. Only the leading central checks. Never returns.
pub async fn remove_orphans_of_other_centrals(writer: Writer, readers: ReaderPool) {
    let mut suspects = Vec::new();
    loop {
        suspects = check_orphans(&writer, &readers, suspects).await.unwrap_or_default();
        sleep(ORPHAN_CHECK_INTERVAL).await;
    }
}

/// Removes the `suspects` that are still orphans, and returns the names of all present orphans.
async fn check_orphans(writer: &Writer, readers: &ReaderPool, suspects: Vec<String>) -> Result<Vec<String>> {
    let token = writer.wait_for_lead().await;
    if suspects.is_empty() {
        return readers.read(|store| orphans_in_cluster(store)).await;
    }
    let removal = writer.write_as_leader(token, move |tx| {
        let orphans = orphans_in_cluster(tx)?;
        for name in orphans.iter().filter(|name| suspects.contains(name)) {
            repository::continuous::remove(tx, name)?;
        }
        Ok(orphans)
    });
    removal.await
}

fn orphans_in_cluster(db: &Reader) -> Result<Vec<String>> {
    let centrals: Vec<_> = repository::cluster::view(db)?.members.iter().map(|member| member.name).collect();
    continuous::orphans(db, &centrals)
}

/// Removes the temporary queries that earlier runs of a single central have left. Returns when that is done.
pub async fn remove_orphans_of_earlier_runs(writer: Writer, central_name: u32) {
    loop {
        let token = writer.wait_for_lead().await;
        let removal = writer.write_as_leader(token, move |tx| {
            for name in continuous::orphans(tx, &[central_name])? {
                repository::continuous::remove(tx, &name)?;
            }
            Ok(())
        });
        if removal.await.is_ok() {
            return;
        }
        sleep(ORPHAN_CHECK_INTERVAL).await;
    }
}
