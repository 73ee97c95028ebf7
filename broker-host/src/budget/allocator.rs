//! Decides what each stream may spend on its next frame.
//!
//! Each stream has a token bucket, whose tokens are bytes. The buckets fill at the rate that would use up
//! the budget just as it renews. Whatever else the link costs is metered, leaves less for the remaining
//! time, and so lowers that rate. A gateway may have two budgets, its own from the config file and one
//! granted by central, and the tighter of them decides.
//!
//! A *budget* limits the link's bytes in a day or a month, and a *frame* is one message of merged readings.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::billing::{Cadence, Link, Tariff};
use weir_cdm::control::{Grant, Spending};
use weir_cdm::policy::{Policy, Priority};
use weir_cdm::time::{DAY, Time, from_nanos, to_nanos};
use weir_cdm::units::{Budget, Renewal};

use super::account::Account;
use super::bucket::{Demand, TokenBucket};

/// The fraction of its stream's savings that one frame may take.
const SAVINGS_DRAW: f64 = 0.25;
/// The savings that the streams start with together, as a fraction of the budget that is left.
const INITIAL_SAVINGS: f64 = 0.02;
/// The most that the streams may save together, as a fraction of the budget that is left.
const MAX_SAVINGS: f64 = 0.1;
/// The largest fraction of a budget that goes to pings, or to attempts to connect.
const MAX_UPKEEP: f64 = 0.2;
/// The weight of the latest frame in each of a stream's moving averages.
const SMOOTHING: f64 = 0.25;
/// How many frames of a backlog are taken to share a packet and an acknowledgement.
const BACKLOG_FRAMES_PER_PACKET: u64 = 8;

/// Which bytes count toward a frame's cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    /// The frame with its share of every header and acknowledgement, as a gateway's meter counts.
    #[default]
    Billed,
    /// The frame's MQTT packet alone.
    Packets,
}

/// The accounts as the spool keeps them. They show a little more than was spent, so that a crash
/// forgets no spending and they need not be written for every byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedAccounts([Option<Account>; 2]);

/// The index of the account for the config file's budget.
const OWN: usize = 0;
/// The index of the account for the budget that central has granted.
const GRANTED: usize = 1;

/// Shares a gateway's budgets among its streams. It reads no clock: [`Self::advance`] moves its time on.
#[derive(Debug, Default)]
pub struct BudgetAllocator {
    /// The gateway's id, which is in each frame's topic and so adds to its cost.
    gateway: String,
    counting: Counting,
    link: Link,
    accounts: [Option<Account>; 2],
    /// What [`Self::poll_saved`] last returned.
    saved: SavedAccounts,
    /// Whether the budget has a single window that does not follow the calendar, as in a simulation.
    never_renews: bool,
    /// By stream name. There are none while there is no budget.
    buckets: BTreeMap<String, TokenBucket>,
    now: Time,
    /// The reading of the link's meter up to which the accounts have been charged.
    charged_bytes: u64,
    /// What it will cost to send the frames that wait in the spool.
    backlog_cost: u64,
    /// The bytes a day that pings and connections take.
    upkeep_per_day: u64,
}

/// What the allocator has to know of a stream.
#[derive(Clone, Copy, Debug)]
pub struct BudgetedStream<'a> {
    pub name: &'a str,
    pub priority: Priority,
    pub cadence: Cadence,
}

impl<'a> BudgetedStream<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        Self { name: &policy.name, priority: policy.priority, cadence: Cadence::of(policy) }
    }
}

impl BudgetAllocator {
    pub fn new(gateway: &str, saved: SavedAccounts, now: Time) -> Self {
        Self { gateway: gateway.into(), accounts: saved.0, saved, now, ..Self::default() }
    }

    /// Returns an allocator for `bytes` in all, whose clock runs from 0 to `length`.
    pub(crate) fn once(gateway: &str, bytes: u64, length: Duration, counting: Counting) -> Self {
        let grant = Grant { budget: Budget { bytes, renewal: Renewal::Daily }, quota: None };
        let saved = SavedAccounts([Some(Account::once(grant, to_nanos(length))), None]);
        Self { counting, never_renews: true, ..Self::new(gateway, saved, 0) }
    }

    /// Sets the link that frames are priced for, from the next [`Self::advance`] on.
    pub fn set_link(&mut self, link: Link) {
        self.link = link;
    }

    /// Sets or removes the config file's budget.
    pub fn set_own(&mut self, budget: Option<Budget>, now: Time) {
        self.set(OWN, budget.map(|budget| Grant { budget, quota: None }), now);
    }

    /// Sets or removes the budget that central grants.
    pub fn set_granted(&mut self, grant: Option<Grant>, now: Time) {
        self.set(GRANTED, grant, now);
    }

    fn set(&mut self, index: usize, grant: Option<Grant>, now: Time) {
        self.accounts[index] = grant.map(|grant| {
            let mut account = self.accounts[index].unwrap_or_else(|| Account::open(grant, now));
            account.renew(now);
            account.set_grant(grant, now);
            account
        });
        if !self.is_limited() {
            self.buckets.clear();
        }
    }

    /// Counts what another box has spent of the config file's budget and of central's. A second call changes nothing.
    pub(crate) fn take_over(&mut self, spending: [Option<Spending>; 2]) {
        for (account, spending) in self.accounts.iter_mut().zip(spending) {
            if let Some((account, spending)) = account.as_mut().zip(spending) {
                account.take_over(spending);
            }
        }
    }

    /// Returns whether there is any budget.
    pub(crate) fn is_limited(&self) -> bool {
        self.accounts.iter().any(Option::is_some)
    }

    /// Returns the config file's budget, and what is spent of it.
    pub(crate) fn own(&self) -> Option<(Budget, Spending)> {
        self.accounts[OWN].map(|account| (account.grant.budget, account.spending()))
    }

    /// Returns what is spent of the budget that central has granted.
    pub fn granted(&self) -> Option<Spending> {
        self.accounts[GRANTED].map(|account| account.spending())
    }

    /// Returns the bytes a day that are set aside for pings and connections.
    pub(crate) fn upkeep(&self) -> u64 {
        self.upkeep_per_day
    }

    /// Sets bytes aside for the frames that wait in the spool, and for pings and connections.
    pub fn set_expected_costs(&mut self, backlog_cost: u64, upkeep_per_day: u64) {
        self.backlog_cost = backlog_cost;
        self.upkeep_per_day = upkeep_per_day;
    }

    /// Charges the accounts up to the meter's reading, which counts from the start of the process.
    /// Returns the [`Self::room`] that is left.
    pub(crate) fn charge(&mut self, link_bytes: u64) -> i64 {
        let spent = link_bytes.saturating_sub(self.charged_bytes);
        self.charged_bytes += spent;
        for account in self.accounts.iter_mut().flatten() {
            account.spent = account.spent.saturating_add(spent);
        }
        self.room()
    }

    /// Moves the clock to `now`: renews the budgets, charges them up to the meter's reading `link_bytes`,
    /// and fills the buckets of `streams`. The buckets of other streams are dropped.
    pub fn advance(&mut self, now: Time, link_bytes: u64, streams: &[BudgetedStream<'_>]) {
        let before = std::mem::replace(&mut self.now, now);
        if !self.never_renews {
            for account in self.accounts.iter_mut().flatten() {
                account.renew(now);
            }
        }
        self.charge(link_bytes);
        let Some(left) = self.unplanned() else { return };
        self.sync_buckets(streams, left, before);
        let inflow = self.inflow_since(before);

        // A stream that has not been cut yet is taken to need as much as the neediest.
        let demands = self.buckets.values().filter_map(|bucket| bucket.demand);
        let default_rate = demands.map(|demand| demand.bytes_per_nano).reduce(f64::max).unwrap_or(1.0);
        let total_weight: f64 = self.buckets.values().map(|bucket| bucket.weight(now, default_rate)).sum();
        for bucket in self.buckets.values_mut() {
            let share = bucket.weight(now, default_rate) / total_weight;
            bucket.accrued = (bucket.accrued + inflow * share).min(left);
            bucket.savings = bucket.savings.min(MAX_SAVINGS * left * share);
        }
    }

    /// Returns the bytes that the tighter budget releases to all the streams between `before` and now.
    fn inflow_since(&self, before: Time) -> f64 {
        let in_buckets: f64 = self.buckets.values().map(|bucket| bucket.accrued + bucket.savings).sum();
        let elapsed_nanos = self.now.saturating_sub(before).max(0) as f64;
        let mut released = f64::INFINITY;
        for account in self.accounts.iter().flatten() {
            let fraction = (elapsed_nanos / account.nanos_left(before) as f64).min(1.0);
            released = released.min((account.unplanned() - self.backlog_cost as f64 - in_buckets) * fraction);
        }
        let upkeep = self.upkeep_per_day as f64 * elapsed_nanos / DAY as f64;
        (released - upkeep).max(0.0)
    }

    /// Keeps one bucket for each of `streams`. A new bucket's savings come out of the `left` bytes.
    fn sync_buckets(&mut self, streams: &[BudgetedStream<'_>], left: f64, since: Time) {
        self.buckets.retain(|name, _| streams.iter().any(|stream| stream.name == name));
        // A stream that has no frames shares no packet.
        let is_sending = |stream: &&BudgetedStream<'_>| {
            self.buckets.get(stream.name).is_none_or(|bucket| bucket.fading(self.now) == 1.0)
        };
        let sending: Vec<_> = streams.iter().filter(is_sending).collect();
        for &BudgetedStream { name, priority, cadence } in streams {
            let others = sending.iter().filter(|other| other.name != name);
            let others: Vec<_> = others.map(|other| other.cadence).collect();
            let bucket = self.buckets.entry(name.into()).or_insert_with(|| TokenBucket {
                tariff: Tariff::default(),
                sent_fraction: 1.0,
                priority,
                accrued: 0.0,
                savings: INITIAL_SAVINGS * left / streams.len() as f64,
                last_frame: since,
                demand: None,
                is_waiting: false,
            });
            bucket.tariff = self.link.tariff(&self.gateway, name, cadence, &others);
            bucket.priority = priority;
        }
    }

    /// Returns the bytes that frames not yet made may cost in this window, or `None` if there is no budget.
    fn unplanned(&self) -> Option<f64> {
        let tightest = self.accounts.iter().flatten().map(Account::unplanned).reduce(f64::min)?;
        Some((tightest - self.backlog_cost as f64).max(0.0))
    }

    /// Notes that a frame of `spooled_bytes` has been sent as `sent_bytes`.
    pub(crate) fn handle_sent(&mut self, stream: &str, spooled_bytes: usize, sent_bytes: usize) {
        if let Some(bucket) = self.buckets.get_mut(stream) {
            let latest = sent_bytes as f64 / spooled_bytes.max(1) as f64;
            bucket.sent_fraction += SMOOTHING * (latest - bucket.sent_fraction);
        }
    }

    /// Returns the size at which a frame that has `spooled_bytes` in the spool is expected to be sent.
    fn expected_size(&self, stream: &str, spooled_bytes: usize) -> usize {
        let fraction = self.buckets.get(stream).map_or(1.0, |bucket| bucket.sent_fraction);
        (spooled_bytes as f64 * fraction).round() as usize
    }

    /// Returns what a frame that has this size in the spool is expected to cost.
    pub(crate) fn cost(&self, stream: &str, spooled_bytes: usize) -> u64 {
        self.cost_as_sent(stream, self.expected_size(stream, spooled_bytes))
    }

    /// Returns what a frame costs that is sent at this size.
    pub(crate) fn cost_as_sent(&self, stream: &str, sent_bytes: usize) -> u64 {
        let cost = |tariff: &Tariff| match self.counting {
            Counting::Billed => tariff.billed(sent_bytes),
            Counting::Packets => tariff.packet(sent_bytes),
        };
        match self.buckets.get(stream) {
            Some(bucket) => cost(&bucket.tariff),
            None => cost(&Tariff::new(&self.gateway, stream)),
        }
    }

    /// Returns what a message of a stream costs that goes in a packet of its own and is answered, as an alarm is.
    pub(crate) fn cost_alone(&self, stream: &str, bytes: usize) -> u64 {
        let tariff = Tariff::new(&self.gateway, stream);
        match self.counting {
            Counting::Billed => self.link.transport.report(bytes, tariff.ack_bytes()),
            Counting::Packets => tariff.packet(bytes),
        }
    }

    /// Returns what it will cost to send so many of a stream's frames together, given their bytes in the spool.
    pub(crate) fn cost_of_backlog(&self, stream: &str, frames: u64, spooled_bytes: u64) -> u64 {
        let Some(mean) = spooled_bytes.checked_div(frames) else { return 0 };
        let transport = self.link.transport;
        let packets = frames.div_ceil(BACKLOG_FRAMES_PER_PACKET);
        let message_bytes = frames * transport.message(self.expected_size(stream, mean as usize));
        let answer = transport.answer(Tariff::new(&self.gateway, stream).ack_bytes());
        packets * (transport.send(message_bytes.div_ceil(packets)) + answer)
    }

    /// Returns what the stream's next frame may cost. `wanted` is the cost of the frame that its policy
    /// makes, which goes into the stream's demand. `period` is the policy's.
    pub fn allowance(&mut self, stream: &str, wanted: u64, period: Duration) -> u64 {
        let Some(left) = self.unplanned() else { return u64::MAX };
        let Some(bucket) = self.buckets.get_mut(stream) else { return (INITIAL_SAVINGS * left) as u64 };
        let measured_over_nanos = self.now.saturating_sub(bucket.last_frame).max(to_nanos(period));
        let latest_rate = wanted as f64 / measured_over_nanos as f64;
        let bytes_per_nano = match bucket.demand {
            Some(earlier) => (1.0 - SMOOTHING) * earlier.bytes_per_nano + SMOOTHING * latest_rate,
            None => latest_rate,
        };
        bucket.demand = Some(Demand { bytes_per_nano, measured_over_nanos });
        (bucket.accrued + SAVINGS_DRAW * bucket.savings).clamp(0.0, left) as u64
    }

    /// Returns whether a verbatim stream may make a timed cut. Its frames cannot be made cheaper, so it
    /// overdraws its bucket and then waits until the debt is repaid. A `prompt` stream waits only while it owes
    /// more than all that the budget has left, so it can take about half of that at once.
    pub(crate) fn admits_payloads(&mut self, stream: &str, prompt: bool) -> bool {
        let Some(left) = self.unplanned() else { return true };
        let Some(bucket) = self.buckets.get_mut(stream) else { return true };
        // What accrues is capped, so it is moved to the debt, which may be larger than the cap.
        let repaid = (-bucket.savings).clamp(0.0, bucket.accrued);
        bucket.savings += repaid;
        bucket.accrued -= repaid;
        let max_debt = if prompt { left } else { 0.0 };
        bucket.is_waiting = -bucket.savings > max_debt;
        !bucket.is_waiting
    }

    /// Takes a committed frame's cost out of its stream's bucket. The accounts are charged when it is sent.
    pub fn pay(&mut self, stream: &str, cost: u64) {
        if let Some(bucket) = self.buckets.get_mut(stream) {
            self.backlog_cost += cost;
            bucket.savings += bucket.accrued - cost as f64;
            bucket.accrued = 0.0;
            bucket.last_frame = self.now;
            bucket.is_waiting = false;
        }
    }

    /// Returns the bytes that the link may still carry for now, or `i64::MAX` if there is no budget.
    /// Alarms, and whatever users ask for, are sent even when it is negative.
    pub fn room(&self) -> i64 {
        self.accounts.iter().flatten().map(|account| account.room(self.now)).min().unwrap_or(i64::MAX)
    }

    /// Returns whether a gateway with no room may still connect now and then. A budget from central always
    /// allows that, or central could not lift it. The gateway's own budget does if the connection fits in
    /// its reserve, or if alarms or users have overdrawn it anyway.
    pub(crate) fn may_call_in(&self) -> bool {
        self.accounts[OWN].is_none_or(|account| {
            let Spending { spent, limit, .. } = account.spending();
            spent.saturating_add(self.link.transport.connection()) <= limit || spent > limit
        })
    }

    /// Returns whether the backlog is so costly that it would leave too little for the rest of the window.
    pub(crate) fn is_in_arrears(&self) -> bool {
        let is_large =
            self.accounts.iter().flatten().any(|account| self.backlog_cost > account.spending().limit / 10);
        is_large && self.unplanned().is_some_and(|left| self.backlog_cost as f64 > left)
    }

    /// Returns the shortest interval, of at least `wanted`, at which the budgets can pay `cost` bytes for
    /// a ping or an attempt to connect.
    pub fn affordable_interval(&self, cost: u64, wanted: Duration) -> Duration {
        let mut nanos = 0.0_f64;
        for account in self.accounts.iter().flatten() {
            let budget = account.grant.budget;
            nanos = nanos.max(cost as f64 * budget.length() as f64 / (MAX_UPKEEP * budget.bytes as f64));
        }
        wanted.max(from_nanos(nanos as i64))
    }

    /// Returns the accounts to store in the spool, or `None` if those last returned will still do.
    /// With `is_final`, nothing more will be spent, so the accounts are exact.
    pub(crate) fn poll_saved(&mut self, is_final: bool) -> Option<SavedAccounts> {
        let next = SavedAccounts([OWN, GRANTED].map(|index| self.account_to_save(index, is_final)));
        if next == self.saved {
            return None;
        }
        self.saved = next;
        Some(next)
    }

    /// Returns the saved account while it is far enough ahead of the real one, and else a new one that is.
    fn account_to_save(&self, index: usize, is_final: bool) -> Option<Account> {
        let account = self.accounts[index]?;
        let margin = if is_final { 0 } else { (account.spending().limit / 1_000).max(1_000) };
        if let Some(saved) = self.saved.0[index]
            && (account.spent + margin / 4..=account.spent + margin).contains(&saved.spent)
            && saved.with_spent(account.spent) == account
        {
            return Some(saved);
        }
        Some(account.with_spent(account.spent + margin))
    }

    /// Notes that the accounts from [`Self::poll_saved`] could not be stored, so that it returns them again.
    pub(crate) fn handle_unsaved(&mut self) {
        self.saved = SavedAccounts::default();
    }
}
