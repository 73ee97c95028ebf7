//! A cache of one value, which lets many clients share the work of computing it.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

/// The latest value, and when it was computed.
pub struct Cached<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Cached<T> {
    /// Returns the value, after running `compute` if it is older than `max_age`. Other callers wait meanwhile.
    pub async fn get(&self, max_age: Duration, compute: impl Future<Output = T>) -> T {
        let mut latest = self.0.lock().await;
        if let Some((computed, value)) = &*latest
            && computed.elapsed() < max_age
        {
            return value.clone();
        }
        let value = compute.await;
        *latest = Some((Instant::now(), value.clone()));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_result_is_shared_until_it_is_too_old() {
        let recent = Cached::default();
        assert_eq!(recent.get(Duration::MAX, async { 1 }).await, 1);
        assert_eq!(recent.get(Duration::MAX, async { 2 }).await, 1);
        assert_eq!(recent.get(Duration::ZERO, async { 3 }).await, 3);
    }
}
