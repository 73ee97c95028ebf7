//! The sessions that are logged in: their number, and how another connection cancels or closes one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ring::rand::{SystemRandom, generate};
use tokio::sync::{Notify, watch};
use weir_service::lock;

use super::diagnostic::{Diagnostic, Result, SqlState};

/// While the server is full, a session that has been idle for this long is closed to make room for a new one.
const MIN_IDLE_TIME: Duration = Duration::from_secs(60);

/// What other connections can reach of a session.
pub struct Handle {
    /// The number by which a cancel request names the session.
    pub process_id: i32,
    pub secret_key: i32,
    /// Whether a cancel request has come that the session has not acted on.
    pub is_cancelled: watch::Sender<bool>,
    /// Tells the session to end, so that another can have its place.
    pub evicted: Notify,
    idle_since: Mutex<Option<Instant>>,
}

impl Handle {
    /// Notes when the session began to wait for its client's next message, or with `None` that it has one.
    pub fn set_idle_since(&self, since: Option<Instant>) {
        *lock(&self.idle_since) = since;
    }
}

#[derive(Default)]
pub struct Registry {
    sessions: Mutex<HashMap<i32, Arc<Handle>>>,
}

/// A session's place in the registry, which it gives up when this is dropped.
pub struct Registration<'a> {
    registry: &'a Registry,
    pub handle: Arc<Handle>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.registry.sessions).remove(&self.handle.process_id);
    }
}

impl Registry {
    pub fn len(&self) -> usize {
        lock(&self.sessions).len()
    }

    /// Adds a session. Fails if there are `max_sessions` already and none has been idle for long.
    pub fn register(&self, max_sessions: usize, now: Instant) -> Result<Registration<'_>> {
        let secret = generate::<[u8; 4]>(&SystemRandom::new())
            .map_err(|_| Diagnostic::fatal(SqlState::SYSTEM_ERROR, "the system has no random numbers"))?;
        let mut sessions = lock(&self.sessions);
        if sessions.len() >= max_sessions {
            let idle = sessions
                .values()
                .filter_map(|handle| Some(((*lock(&handle.idle_since))?, handle.process_id)));
            let longest =
                idle.min().filter(|(since, _)| now.saturating_duration_since(*since) >= MIN_IDLE_TIME);
            let Some(handle) = longest.and_then(|(_, process_id)| sessions.remove(&process_id)) else {
                let message = format!(
                    "too many clients: central takes {max_sessions}; close some, or raise sql.max_connections and the limit on open files"
                );
                return Err(Diagnostic::fatal(SqlState::TOO_MANY_CONNECTIONS, message));
            };
            handle.evicted.notify_one();
        }
        let mut process_id = fastrand::i32(1..);
        while sessions.contains_key(&process_id) {
            process_id = fastrand::i32(1..);
        }
        let handle = Arc::new(Handle {
            process_id,
            secret_key: i32::from_ne_bytes(secret.expose()),
            is_cancelled: watch::Sender::new(false),
            evicted: Notify::new(),
            idle_since: Mutex::new(None),
        });
        sessions.insert(process_id, handle.clone());
        Ok(Registration { registry: self, handle })
    }

    /// Cancels a session's statement, if the key is that session's.
    pub fn cancel(&self, process_id: i32, secret_key: i32) {
        if let Some(handle) =
            lock(&self.sessions).get(&process_id).filter(|handle| handle.secret_key == secret_key)
        {
            handle.is_cancelled.send_replace(true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_key_cancels() {
        let registry = Registry::default();
        let session = registry.register(1, Instant::now()).unwrap();
        let Handle { process_id, secret_key, is_cancelled, .. } = &*session.handle;
        registry.cancel(*process_id, secret_key ^ 1);
        assert!(!*is_cancelled.borrow());
        registry.cancel(*process_id, *secret_key);
        assert!(*is_cancelled.borrow());
    }

    #[test]
    fn a_full_server_closes_only_a_session_that_has_long_been_idle() {
        let (registry, start) = (Registry::default(), Instant::now());
        let busy = registry.register(2, start).unwrap();
        let idle = registry.register(2, start).unwrap();
        idle.handle.set_idle_since(Some(start));
        assert!(registry.register(2, start + MIN_IDLE_TIME / 2).is_err());
        let _newcomer = registry.register(2, start + MIN_IDLE_TIME).unwrap();
        assert!(!lock(&registry.sessions).contains_key(&idle.handle.process_id));
        assert!(registry.register(2, start + 9 * MIN_IDLE_TIME).is_err());
        drop(busy);
        assert_eq!(registry.len(), 1);
    }
}
