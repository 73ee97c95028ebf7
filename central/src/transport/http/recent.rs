//! One result that many clients share for a while.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

pub(super) struct Recent<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Recent<T> {
    /// `make` runs only if the last result is older than `life`, and for one caller at a time.
    pub(super) async fn get(&self, life: Duration, make: impl Future<Output = T>) -> T {
        let mut kept = self.0.lock().await;
        match &*kept {
            Some((made, value)) if made.elapsed() < life => value.clone(),
            _ => {
                let value = make.await;
                kept.insert((Instant::now(), value)).1.clone()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_result_is_shared_until_it_is_too_old() {
        let recent = Recent::default();
        assert_eq!(recent.get(Duration::MAX, async { 1 }).await, 1);
        assert_eq!(recent.get(Duration::MAX, async { 2 }).await, 1);
        assert_eq!(recent.get(Duration::ZERO, async { 3 }).await, 3);
    }
}
