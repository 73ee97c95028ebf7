//! Feeding the purse and the shedder with what is measured, and passing on what they decide.

use anyhow::Result;
use weir_cdm::billing::{self, Tariff};
use weir_cdm::time::{DAY, HOUR, MINUTE, Time};

use crate::shedding::{LoadLimits, StreamLoad, Usage};
use crate::{Gateway, lock};

/// The spool's setting that holds the budgets' accounts.
pub(crate) const ACCOUNTS: &str = "accounts";
/// The longest keep-alive that MQTT can ask for, near enough.
const LONGEST_KEEP_ALIVE: i64 = 18 * HOUR;
/// How many frames of a backlog are reduced to totals in one go.
const COARSENED_AT_ONCE: usize = 200;

/// How the uplink is kept, as configured or as a budget allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upkeep {
    pub keep_alive: i64,
    pub max_backoff: i64,
    pub connect_every: Option<i64>,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self { keep_alive: weir_cdm::estimate::DEFAULT_KEEP_ALIVE, max_backoff: MINUTE, connect_every: None }
    }
}

impl Gateway {
    /// Charges the budgets with what the uplink has used since the process started. Call it about
    /// once a second, and with `last` when the uplink has closed for good.
    pub fn meter(&self, now: Time, metered: u64, last: bool) -> Result<()> {
        let streams = self.streams();
        let policies: Vec<_> = streams.iter().map(|stream| stream.state().running.clone()).collect();
        if lock(&self.purse).is_limited() {
            let upkeep = match self.upkeep() {
                Upkeep { connect_every: Some(every), .. } => {
                    billing::CONNECTION * DAY as u64 / every.max(1) as u64
                }
                // Frames keep a link alive as well as pings do.
                Upkeep { keep_alive, .. }
                    if policies.iter().any(|own| own.policy.period.nanos() < keep_alive) =>
                {
                    0
                }
                Upkeep { keep_alive, .. } => billing::ping() * DAY as u64 / keep_alive as u64,
            };
            let owed = self.owed()?;
            lock(&self.purse).expect(owed, upkeep);
        }
        let priorities: Vec<_> =
            policies.iter().map(|own| (own.policy.name.as_str(), own.policy.priority)).collect();
        let mut purse = lock(&self.purse);
        purse.advance(now, metered, &priorities);
        let (saved, in_arrears) = (purse.poll_saved(last), purse.is_in_arrears());
        drop(purse);
        if let Some(saved) = saved {
            self.spool.set_setting(ACCOUNTS, &saved).inspect_err(|_| lock(&self.purse).handle_unsaved())?;
        }
        if in_arrears {
            self.spool.coarsen_backlog(COARSENED_AT_ONCE)?;
        }
        Ok(())
    }

    /// What sending the backlog will cost. Frames that go together share packets, so this is generous.
    fn owed(&self) -> Result<u64> {
        let changes = self.spool.changes();
        if let Some((_, owed)) = lock(&self.owed).filter(|(seen, _)| *seen == changes) {
            return Ok(owed);
        }
        let mut owed = 0;
        for stream in self.streams() {
            let backlog = self.spool.backlog(&stream.name)?;
            let each = backlog.bytes.checked_div(backlog.frames).unwrap_or_default();
            let tariff = Tariff::new(&self.id, &stream.name);
            owed +=
                backlog.frames * tariff.packet(each as usize) + backlog.frames.div_ceil(8) * tariff.billed(0);
        }
        *lock(&self.owed) = Some((changes, owed));
        Ok(owed)
    }

    /// Pings and attempts to connect are spaced out so that they take a fifth of a budget at most,
    /// as far as the broker allows.
    pub fn upkeep(&self) -> Upkeep {
        let (affordable, configured) = (self.affordable_upkeep(), self.configured_upkeep());
        let ceiling = lock(&self.keep_alive_ceiling).unwrap_or(i64::MAX).max(configured.keep_alive);
        Upkeep { keep_alive: affordable.keep_alive.min(ceiling), ..affordable }
    }

    pub(crate) fn configured_upkeep(&self) -> Upkeep {
        lock(&self.limits).0
    }

    pub(crate) fn affordable_upkeep(&self) -> Upkeep {
        const ATTEMPT: u64 = 120;
        let Upkeep { keep_alive, max_backoff, connect_every } = self.configured_upkeep();
        let purse = lock(&self.purse);
        Upkeep {
            keep_alive: purse.interval(billing::ping(), keep_alive).min(LONGEST_KEEP_ALIVE),
            max_backoff: purse.interval(ATTEMPT, max_backoff),
            connect_every: connect_every.map(|every| purse.interval(billing::CONNECTION, every)),
        }
    }

    pub fn load_limits(&self) -> LoadLimits {
        lock(&self.limits).1
    }

    /// Sets each stream's pace. Call it a few times a second.
    pub fn shed(&self, now: Time, limits: LoadLimits, usage: Usage) {
        let streams = self.streams();
        let loads = streams.iter().map(|stream| {
            let priority = stream.state().running.policy.priority;
            StreamLoad { priority, lag: stream.lag(now), fill: stream.journal.fill() }
        });
        let loads: Vec<_> = loads.collect();
        let paces = lock(&self.shedder).handle_load(limits, usage, &loads);
        for ((stream, load), pace) in streams.iter().zip(loads).zip(paces) {
            let mut state = stream.state();
            let lagging = load.lag > if state.lagging { limits.lag / 10 } else { limits.lag };
            match (std::mem::replace(&mut state.lagging, lagging), lagging) {
                (false, true) => tracing::warn!("stream {} lags in its journal", stream.name),
                (true, false) => tracing::info!("stream {} has caught up", stream.name),
                _ => {}
            }
            state.pace = pace;
        }
    }
}
