//! Asks the host who may connect, on threads where it can block without holding up any client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};

use super::{Access, Host, Peer, Shared};

const MAX_CONCURRENT_CALLS: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The host's answer about a client.
pub enum AdmissionResult {
    Admitted(Access),
    Refused(String),
    /// The host did not answer in time.
    Unknown,
}

pub struct Admission {
    host: Arc<dyn Host>,
    calls: Arc<Semaphore>,
    /// Counts the requests for a review, each of which means that the host's rules have changed.
    revision: AtomicU64,
    review_wanted: Notify,
}

impl Admission {
    pub fn new(host: Arc<dyn Host>) -> Self {
        let calls = Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS));
        Self { host, calls, revision: AtomicU64::new(0), review_wanted: Notify::new() }
    }

    pub async fn ask(&self, peer: &Peer) -> AdmissionResult {
        let answer = async {
            let permit = self.calls.clone().acquire_owned().await.ok()?;
            let (host, peer) = (self.host.clone(), peer.clone());
            // A call cannot be cancelled, so it keeps its permit past the timeout.
            let call = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                host.admit(&peer)
            });
            call.await.ok()
        };
        match tokio::time::timeout(TIMEOUT, answer).await {
            Ok(Some(Ok(access))) => AdmissionResult::Admitted(access),
            Ok(Some(Err(reason))) => AdmissionResult::Refused(reason),
            Ok(None) | Err(_) => AdmissionResult::Unknown,
        }
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    pub fn request_review(&self) {
        self.revision.fetch_add(1, SeqCst);
        self.review_wanted.notify_one();
    }

    /// Requests another review if the rules have changed since `revision`. A client that was admitted
    /// under the old rules may have registered too late for the review that the change started.
    pub fn review_if_changed_since(&self, revision: u64) {
        if self.revision() != revision {
            self.review_wanted.notify_one();
        }
    }
}

/// On each request for a review, closes the clients that the host refuses. If the host does not answer
/// in time, the client stays connected and the review is repeated.
pub(super) async fn review_clients(shared: Arc<Shared>) {
    let admission = &shared.admission;
    loop {
        admission.review_wanted.notified().await;
        for connection in shared.connections.all() {
            let Some(peer) = &connection.peer else { continue };
            match admission.ask(peer).await {
                AdmissionResult::Admitted(_) => {}
                AdmissionResult::Refused(reason) => {
                    tracing::warn!("closing {peer}: {reason}");
                    connection.revoke();
                }
                AdmissionResult::Unknown => admission.review_wanted.notify_one(),
            }
        }
    }
}
