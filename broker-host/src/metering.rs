//! Connects the budget's arithmetic to the running gateway.
//!
//! [`BudgetAllocator`] only calculates. [`MeteredBudget`] shares it between the workers and the
//! uplink, tells it the time, the bytes on the link and the cost of the backlog, and keeps its
//! accounts in the spool so that a restart earns no new budget.
//!
//! A *budget* limits the bytes on the link to central in a day or a month. The *spool* is the gateway's
//! database, and the *backlog* is the frames of merged readings that wait there to be delivered.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::{Cadence, Link, Transport};
use weir_cdm::control::enrollment::Predecessor;
use weir_cdm::control::{Spending, Steer};
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, Time, to_nanos};
use weir_cdm::units::Budget;

use crate::budget::{BudgetAllocator, BudgetedStream, Counting};
use crate::lock;
use crate::settings::LinkTimers;
use crate::spool::Spool;

/// The key of the spool's setting that holds the budgets' accounts.
const ACCOUNTS_KEY: &str = "accounts";
/// The key of the spool's setting that holds what the box before this one had spent.
const PREDECESSOR_KEY: &str = "predecessor's spending";
/// MQTT cannot ask for a keep-alive much longer than this.
const MAX_KEEP_ALIVE: Duration = Duration::from_secs(18 * 3_600);
/// What an attempt to connect is taken to cost if it fails.
const FAILED_ATTEMPT_BYTES: u64 = 120;
/// The most frames of a backlog that one metering reduces to their totals.
const MAX_FRAMES_COARSENED: usize = 200;

/// The budgets at one instant.
pub(crate) struct BudgetStatus {
    /// The version of central's orders under which `granted` is counted.
    pub steering_version: u64,
    /// The budget in the config file, and what has been spent of it.
    pub own: Option<(Budget, Spending)>,
    /// What has been spent of the budget that central has granted.
    pub granted: Option<Spending>,
    /// The bytes a day that pings or connections are expected to take.
    pub upkeep: u64,
}

pub(crate) struct MeteredBudget {
    spool: Arc<Spool>,
    /// What the box before this one had spent of its own budget and of central's.
    predecessors_spending: [Option<Spending>; 2],
    state: Mutex<State>,
}

struct State {
    allocator: BudgetAllocator,
    steering_version: u64,
    backlog: Option<BacklogCost>,
}

/// What sending the spool's backlog will cost, remembered until the spool changes.
#[derive(Clone, Copy)]
struct BacklogCost {
    spool_changes: u64,
    bytes: u64,
}

/// Has the gateway of this spool go on from what the box before it had spent.
pub(crate) fn take_over(spool: &Spool, predecessor: &Predecessor) -> Result<()> {
    spool.set_setting(
        PREDECESSOR_KEY,
        &[predecessor.own_budget.map(|(_, spending)| spending), predecessor.granted],
    )
}

impl MeteredBudget {
    /// Resumes the accounts that the spool holds, under central's last orders.
    pub fn open(gateway: &str, spool: Arc<Spool>, steer: &Steer, now: Time) -> Result<Self> {
        let mut allocator =
            BudgetAllocator::new(gateway, spool.setting(ACCOUNTS_KEY)?.unwrap_or_default(), now);
        allocator.set_granted(steer.grant, now);
        let state = State { allocator, steering_version: steer.version, backlog: None };
        let predecessors_spending = spool.setting(PREDECESSOR_KEY)?.unwrap_or_default();
        Ok(Self { spool, predecessors_spending, state: Mutex::new(state) })
    }

    /// Sets the budget from the config file.
    pub fn set_own(&self, budget: Option<Budget>, now: Time) {
        let mut state = lock(&self.state);
        state.catch_up_if_unlimited(now);
        state.allocator.set_own(budget, now);
        state.allocator.take_over(self.predecessors_spending);
    }

    /// Sets the budget that central's orders grant.
    pub fn set_granted(&self, steer: &Steer, now: Time) {
        let mut state = lock(&self.state);
        state.catch_up_if_unlimited(now);
        state.allocator.set_granted(steer.grant, now);
        state.allocator.take_over(self.predecessors_spending);
        state.steering_version = steer.version;
    }

    /// Central takes bytes back only once it knows both the version of its orders and what was spent
    /// under them, so the two are read together.
    pub fn status(&self) -> BudgetStatus {
        let State { allocator, steering_version, .. } = &*lock(&self.state);
        BudgetStatus {
            steering_version: *steering_version,
            own: allocator.own(),
            granted: allocator.granted(),
            upkeep: allocator.upkeep(),
        }
    }

    /// Returns whether there is any budget.
    pub fn is_limited(&self) -> bool {
        lock(&self.state).allocator.is_limited()
    }

    /// See [`BudgetAllocator::charge`].
    pub fn charge(&self, link_bytes: u64) -> i64 {
        lock(&self.state).allocator.charge(link_bytes)
    }

    /// See [`BudgetAllocator::room`].
    pub fn room(&self) -> i64 {
        lock(&self.state).allocator.room()
    }

    /// See [`BudgetAllocator::may_call_in`].
    pub fn may_call_in(&self) -> bool {
        lock(&self.state).allocator.may_call_in()
    }

    /// See [`BudgetAllocator::cost`].
    pub fn cost(&self, stream: &str, frame_bytes: usize) -> u64 {
        lock(&self.state).allocator.cost(stream, frame_bytes)
    }

    /// See [`BudgetAllocator::cost_as_sent`].
    pub fn cost_as_sent(&self, stream: &str, sent_bytes: usize) -> u64 {
        lock(&self.state).allocator.cost_as_sent(stream, sent_bytes)
    }

    /// See [`BudgetAllocator::cost_alone`].
    pub fn cost_alone(&self, stream: &str, bytes: usize) -> u64 {
        lock(&self.state).allocator.cost_alone(stream, bytes)
    }

    /// See [`BudgetAllocator::handle_sent`].
    pub fn handle_sent(&self, stream: &str, spooled_bytes: usize, sent_bytes: usize) {
        lock(&self.state).allocator.handle_sent(stream, spooled_bytes, sent_bytes);
    }

    /// See [`BudgetAllocator::allowance`].
    pub fn allowance(&self, stream: &str, wanted: u64, period: Duration) -> u64 {
        lock(&self.state).allocator.allowance(stream, wanted, period)
    }

    /// See [`BudgetAllocator::admits_payloads`].
    pub fn admits_payloads(&self, stream: &str, prompt: bool) -> bool {
        lock(&self.state).allocator.admits_payloads(stream, prompt)
    }

    /// See [`BudgetAllocator::pay`].
    pub fn pay(&self, stream: &str, cost: u64) {
        lock(&self.state).allocator.pay(stream, cost);
    }

    /// Returns `configured`, lengthened so that pings and attempts to connect take a fifth of a budget at most.
    pub fn affordable_timers(&self, transport: Transport, configured: LinkTimers) -> LinkTimers {
        let allocator = &lock(&self.state).allocator;
        LinkTimers {
            keep_alive: allocator
                .affordable_interval(transport.ping(), configured.keep_alive)
                .min(MAX_KEEP_ALIVE),
            max_backoff: allocator.affordable_interval(FAILED_ATTEMPT_BYTES, configured.max_backoff),
            connect_every: configured
                .connect_every
                .map(|every| allocator.affordable_interval(transport.connection(), every)),
        }
    }

    /// Brings the accounts up to `now` and to `link_bytes`, which counts from the start of the process.
    /// Saves them if they have moved far enough, or exactly if `is_final`. Reduces part of the backlog
    /// to its totals if the budget cannot pay for it. `policies` are those of all streams.
    pub fn meter(
        &self,
        now: Time,
        link_bytes: u64,
        is_final: bool,
        policies: &[&Policy],
        link: Link,
        connect_every: Option<Duration>,
    ) -> Result<()> {
        let streams: Vec<_> = policies.iter().map(|policy| BudgetedStream::of(policy)).collect();
        lock(&self.state).allocator.set_link(link);
        if self.is_limited() {
            let backlog_cost = self.backlog_cost(policies)?;
            let upkeep = upkeep_per_day(link, connect_every, &streams);
            lock(&self.state).allocator.set_expected_costs(backlog_cost, upkeep);
        }
        let mut state = lock(&self.state);
        state.allocator.advance(now, link_bytes, &streams);
        let to_save = state.allocator.poll_saved(is_final);
        let is_in_arrears = state.allocator.is_in_arrears();
        drop(state);
        if let Some(accounts) = to_save
            && let Err(error) = self.spool.set_setting(ACCOUNTS_KEY, &accounts)
        {
            lock(&self.state).allocator.handle_unsaved();
            return Err(error);
        }
        if is_in_arrears {
            self.spool.coarsen_backlog(MAX_FRAMES_COARSENED)?;
        }
        Ok(())
    }

    /// Returns whether the backlog is more than the budget can pay for, so that metering has work to do.
    pub fn is_in_arrears(&self) -> bool {
        lock(&self.state).allocator.is_in_arrears()
    }

    /// Returns what sending the backlog will cost.
    fn backlog_cost(&self, policies: &[&Policy]) -> Result<u64> {
        let spool_changes = self.spool.changes();
        if let Some(known) = lock(&self.state).backlog
            && known.spool_changes == spool_changes
        {
            return Ok(known.bytes);
        }
        let mut bytes = 0;
        for policy in policies {
            let backlog = self.spool.backlog(&policy.name)?;
            bytes += lock(&self.state).allocator.cost_of_backlog(&policy.name, backlog.frames, backlog.bytes);
        }
        lock(&self.state).backlog = Some(BacklogCost { spool_changes, bytes });
        Ok(bytes)
    }

    /// For a simulation: replaces every budget with `bytes` in all, over a time from 0 to `length`.
    pub fn limit_once(&self, gateway: &str, bytes: u64, length: Duration, counting: Counting) {
        lock(&self.state).allocator = BudgetAllocator::once(gateway, bytes, length, counting);
    }

    /// For a simulation: meters one stream on a link that has no backlog and needs no pings.
    pub fn meter_ideal_link(&self, now: Time, link_bytes: u64, policy: &Policy, link: Link) {
        let allocator = &mut lock(&self.state).allocator;
        allocator.set_link(link);
        allocator.set_expected_costs(0, 0);
        allocator.advance(now, link_bytes, &[BudgetedStream::of(policy)]);
    }
}

impl State {
    /// Nothing meters while there is no budget. The allocator's clock is moved on before one is set, so
    /// that the new budget earns nothing for the time before it.
    fn catch_up_if_unlimited(&mut self, now: Time) {
        if !self.allocator.is_limited() {
            self.allocator.advance(now, 0, &[]);
        }
    }
}

/// Returns the bytes a day that the link takes for its own pings or connections.
fn upkeep_per_day(link: Link, connect_every: Option<Duration>, streams: &[BudgetedStream<'_>]) -> u64 {
    match connect_every {
        Some(every) => link.transport.connection() * DAY as u64 / to_nanos(every).max(1) as u64,
        None => {
            let cadences: Vec<Cadence> = streams.iter().map(|stream| stream.cadence).collect();
            link.ping_bytes_a_day(&cadences)
        }
    }
}
