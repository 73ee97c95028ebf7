//! Bounds the memory of gateways' messages that wait for the broker, for each session and for all together.
//!
//! A session that is over its share is held back: its datagrams are dropped unread, so that the gateway slows
//! down and sends them again. Whole messages are dropped only past the hard limits, which a session can reach
//! by changing its address. The gateway then resends them as it does when a broker loses one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A session is held back while this much of its own waits.
const SESSION_SHARE_BYTES: usize = 256 << 10;
/// While this much waits in all, every session that has anything waiting is held back.
const CROWDED_BYTES: usize = 32 << 20;
/// Not counting the session's latest message, which may be far larger.
const MAX_SESSION_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;

/// One session's account.
pub struct Quota {
    session: Arc<AtomicUsize>,
    total: Arc<AtomicUsize>,
}

/// The bytes of one message, which count until this is dropped.
pub struct Reservation {
    quota: Quota,
    bytes: usize,
}

impl Quota {
    /// `total` counts the waiting bytes of all sessions.
    pub fn new(total: Arc<AtomicUsize>) -> Self {
        Self { session: Arc::default(), total }
    }

    pub fn is_held_back(&self) -> bool {
        let waiting = self.session.load(Relaxed);
        waiting >= SESSION_SHARE_BYTES || (waiting > 0 && self.total.load(Relaxed) >= CROWDED_BYTES)
    }

    /// Returns `None` if a message of this size has to be dropped. Only one task may reserve.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        if self.session.load(Relaxed) >= MAX_SESSION_BYTES
            || self.total.load(Relaxed) + bytes > MAX_TOTAL_BYTES
        {
            return None;
        }
        self.session.fetch_add(bytes, Relaxed);
        self.total.fetch_add(bytes, Relaxed);
        Some(Reservation { quota: Self { session: self.session.clone(), total: self.total.clone() }, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.quota.session.fetch_sub(self.bytes, Relaxed);
        self.quota.total.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_over_its_share_is_held_back_alone_until_its_messages_are_written() {
        let total = Arc::<AtomicUsize>::default();
        let [loud, quiet] = [(); 2].map(|()| Quota::new(total.clone()));
        let waiting: Vec<_> = std::iter::from_fn(|| loud.reserve(1 << 10)).collect();
        assert_eq!(waiting.len() << 10, MAX_SESSION_BYTES);
        let small = quiet.reserve(100);
        assert!(small.is_some() && loud.is_held_back() && !quiet.is_held_back());
        drop((waiting, small));
        assert!(!loud.is_held_back() && total.load(Relaxed) == 0);
    }

    #[test]
    fn many_sessions_together_stay_within_the_total() {
        let total = Arc::<AtomicUsize>::default();
        let waiting: Vec<_> = std::iter::from_fn(|| Quota::new(total.clone()).reserve(17 << 20)).collect();
        assert_eq!(waiting.len(), 7);
        let newcomer = Quota::new(total);
        assert!(!newcomer.is_held_back());
        let small = newcomer.reserve(100);
        assert!(small.is_some() && newcomer.is_held_back());
    }
}
