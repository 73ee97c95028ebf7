//! What the gateway says of itself: whether it listens to its devices, and its conditions.

use anyhow::Result;
use weir_cdm::control::link::Condition;
use weir_cdm::time::Time;

use crate::listening::{LISTENING, Listening};
use crate::{Gateway, lock};

impl Gateway {
    /// The gateway has begun to take its devices' messages.
    pub fn handle_listening(&self, now: Time) {
        self.change_listening(|listening| listening.handle_listening(now));
    }

    /// The gateway may miss what its devices have published after `since`.
    pub fn handle_not_listening(&self, since: Time) {
        self.change_listening(|listening| listening.handle_not_listening(since));
    }

    /// The gateway takes no more messages, as it is shutting down.
    pub fn handle_stopping(&self, now: Time) {
        self.change_listening(|listening| listening.handle_stop(now));
    }

    /// A change that cannot be written still holds, and central is still told of it.
    pub(crate) fn change_listening(&self, change: impl FnOnce(&mut Listening)) {
        let mut listening = lock(&self.listening);
        let before = listening.clone();
        change(&mut listening);
        if *listening != before
            && let Err(error) = self.spool.set_setting(LISTENING, &*listening)
        {
            tracing::error!("cannot record when the gateway was listening: {error:#}");
        }
    }

    /// Takes up what the spool knows of the gateway's last life. Call it before any new run is committed.
    pub(crate) fn resume_listening(&self) -> Result<()> {
        let mut listening: Listening = self.spool.setting(LISTENING)?.unwrap_or_default();
        let mut last_activity = None;
        for stream in self.streams().iter().filter(|_| listening.has_no_end()) {
            let committed = self.spool.runs(&stream.name)?.last().map(|run| run.watermark);
            last_activity = last_activity.max(committed).max(stream.journal.last_arrival());
        }
        listening.handle_start(last_activity);
        *lock(&self.listening) = listening;
        Ok(())
    }

    /// Returns what the gateway's operator should know.
    pub fn conditions(&self) -> Vec<Condition> {
        let mut conditions = lock(&self.link_conditions).clone();
        conditions.extend(lock(&self.listening).condition());
        // One cause, such as a full disk, usually stops them all, and each condition is paid for.
        conditions.extend(self.streams().iter().find_map(|stream| {
            let message = format!("stream {} is held up: {}", stream.name, stream.state().failure.as_ref()?);
            Some(Condition::new(Condition::STREAM_FAILED, message))
        }));
        conditions.extend(self.streams().iter().find_map(|stream| {
            let message = format!(
                "the module failed on a message of {}, which is quarantined: {}",
                stream.name,
                stream.state().trap.as_ref()?
            );
            Some(Condition::new(Condition::MODULE_TRAPPED, message))
        }));
        conditions
    }
}
