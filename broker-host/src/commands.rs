//! Central's commands on their way from the uplink to the devices' broker, and a record of what came of them.
//!
//! A command is recorded as unknown before it is queued, so after a crash the gateway neither publishes it again nor
//! claims to know whether it did.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::site::Outcome;
use weir_cdm::time::{Time, TimeExt};
use weir_mqtt::Publication;

use crate::lock;
use crate::spool::Spool;
use crate::wakeup::Wakeups;

/// The key of the spool's setting that holds the latest outcomes.
const OUTCOMES_KEY: &str = "command outcomes";
const MAX_OUTCOMES: usize = 200;
/// A command that the devices' side has not taken within this time is given up.
pub(crate) const MAX_QUEUE_TIME: Duration = Duration::from_secs(5);

/// The commands that central has released. Methods may block on the disk, unless they say otherwise.
pub struct Commands {
    spool: Arc<Spool>,
    wakeups: Arc<Wakeups>,
    /// Never held over a write to the disk.
    queue: Mutex<Queue>,
    outcomes: Mutex<VecDeque<(i64, Outcome)>>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<QueuedCommand>,
    /// The id and the expiry of each command that is being published.
    taken: Vec<(i64, Time)>,
}

struct QueuedCommand {
    id: i64,
    message: Publication,
    /// The times at which it may be published. A step of the clock in either direction leaves this range.
    valid: Range<Time>,
    expires: Time,
}

impl Commands {
    pub(crate) fn open(spool: Arc<Spool>, wakeups: Arc<Wakeups>) -> Result<Self> {
        let outcomes = spool.setting(OUTCOMES_KEY)?.unwrap_or_default();
        Ok(Self { spool, wakeups, queue: Mutex::default(), outcomes: Mutex::new(outcomes) })
    }

    /// Queues a command that may be published within `time_left`.
    pub(crate) fn add(&self, id: i64, message: Publication, time_left: Duration, now: Time) {
        if let Err(error) = self.record(id, Outcome::Unknown) {
            return self.finish(id, Outcome::Refused(format!("the gateway cannot record it: {error:#}")));
        }
        let valid = now..now.plus(time_left.min(MAX_QUEUE_TIME));
        lock(&self.queue).waiting.push(QueuedCommand { id, message, valid, expires: now.plus(time_left) });
        self.wakeups.devices.notify();
    }

    /// Returns the commands to publish now, each with its id, and never blocks. The caller publishes each once, at QoS 0
    /// so that no broker keeps it for later, and then calls [`Commands::finish`].
    pub fn take(&self, now: Time) -> Vec<(i64, Publication)> {
        let Queue { waiting, taken } = &mut *lock(&self.queue);
        let due: Vec<_> = waiting.extract_if(.., |command| command.valid.contains(&now)).collect();
        taken.extend(due.iter().map(|command| (command.id, command.expires)));
        due.into_iter().map(|command| (command.id, command.message)).collect()
    }

    /// Returns how long it is until the first of the commands that have been taken expires. It never blocks.
    pub(crate) fn time_left(&self, now: Time) -> Duration {
        lock(&self.queue).taken.iter().map(|(_, expires)| expires.since(now)).min().unwrap_or_default()
    }

    /// Records what came of a command.
    pub fn finish(&self, id: i64, outcome: Outcome) {
        if let Err(error) = self.record(id, outcome) {
            tracing::error!("cannot record what came of a command: {error:#}");
        }
        lock(&self.queue).taken.retain(|(taken, _)| *taken != id);
        self.wakeups.uplink.notify();
    }

    /// Gives up the commands that have waited for too long.
    pub(crate) fn expire(&self, now: Time) {
        let expired: Vec<_> =
            lock(&self.queue).waiting.extract_if(.., |command| !command.valid.contains(&now)).collect();
        for command in expired {
            self.finish(command.id, Outcome::Refused("the devices' broker did not take it in time".into()));
        }
    }

    pub(crate) fn is_under_way(&self, id: i64) -> bool {
        let queue = lock(&self.queue);
        queue.taken.iter().any(|(taken, _)| *taken == id)
            || queue.waiting.iter().any(|command| command.id == id)
    }

    /// Returns what is recorded of a command. That is final once it is no longer under way.
    pub(crate) fn outcome(&self, id: i64) -> Option<Outcome> {
        lock(&self.outcomes).iter().find(|(known, _)| *known == id).map(|(_, outcome)| outcome.clone())
    }

    fn record(&self, id: i64, outcome: Outcome) -> Result<()> {
        let mut outcomes = lock(&self.outcomes);
        outcomes.retain(|(known, _)| *known != id);
        if outcomes.len() == MAX_OUTCOMES {
            outcomes.pop_front();
        }
        outcomes.push_back((id, outcome));
        self.spool.set_setting(OUTCOMES_KEY, &*outcomes)
    }
}
