//! Limits how many deliveries to the host are under way at once, to a number that may change.
//!
//! The semaphore has a fixed size. Under a limit of `n`, each delivery takes an `n`th of its permits.

use tokio::sync::{Semaphore, SemaphorePermit};

/// Half of the threads that tokio's blocking pool has by default.
const MAX_CONCURRENT_DELIVERIES: usize = 256;
/// With this many permits, the remainder of a division by any limit is too small for one more delivery.
const PERMITS: usize = MAX_CONCURRENT_DELIVERIES * MAX_CONCURRENT_DELIVERIES;

pub(super) struct DeliveryLimiter(Semaphore);

impl DeliveryLimiter {
    pub fn new() -> Self {
        Self(Semaphore::new(PERMITS))
    }

    /// Waits for a turn under `limit`. Turns are given in order, and each lasts until its permit is dropped.
    pub async fn acquire(&self, limit: usize) -> SemaphorePermit<'_> {
        let share = PERMITS / limit.clamp(1, MAX_CONCURRENT_DELIVERIES);
        self.0.acquire_many(share as u32).await.expect("the semaphore is never closed")
    }
}
