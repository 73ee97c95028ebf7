//! What each stream may spend on its next frame.
//!
//! Bytes flow into the streams' wallets at the pace that would use up the budget just as it renews.
//! Whatever else the link costs is metered, leaves less for the time left, and so slows that pace.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cdm::billing::{CONNECTION, Tariff};
use weir_cdm::control::{Grant, Spending};
use weir_cdm::policy::Priority;
use weir_cdm::time::{DAY, Time};
use weir_cdm::units::{Budget, Renewal};

use super::account::Account;

/// A frame may take this part of its stream's savings.
const DRAW: f64 = 0.25;
/// Parts of what is left: the savings that streams start with, and the most that they may hoard.
const FIRST_SAVINGS: f64 = 0.02;
const MOST_SAVINGS: f64 = 0.1;
/// The most of a budget that goes to pings, or to attempts to connect.
const UPKEEP: f64 = 0.2;

/// What a frame is taken to cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    /// With its acknowledgement, TLS and TCP/IP, as a gateway's meter counts.
    #[default]
    Billed,
    Packets,
}

/// The accounts as the spool keeps them. They are ahead of the truth, so a crash forgets nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved([Option<Account>; 2]);

const OWN: usize = 0;
const GRANTED: usize = 1;

#[derive(Debug, Default)]
pub struct Purse {
    gateway: String,
    counting: Counting,
    accounts: [Option<Account>; 2],
    saved: Saved,
    /// The accounts have one window, and it does not follow the calendar.
    once: bool,
    wallets: BTreeMap<String, Wallet>,
    now: Time,
    metered: u64,
    /// The cost of the frames that wait in the spool.
    owed: u64,
    /// Bytes a day.
    upkeep: u64,
}

#[derive(Debug)]
struct Wallet {
    tariff: Tariff,
    priority: Priority,
    /// What has come in since the last frame, and what was left over before.
    fresh: f64,
    savings: f64,
    last_frame: Time,
    /// The bytes a nanosecond that its policy takes, and the time that this was last measured over.
    need: Option<(f64, i64)>,
}

impl Purse {
    pub fn new(gateway: &str, saved: Saved, now: Time) -> Self {
        Self { gateway: gateway.into(), accounts: saved.0, saved, now, ..Self::default() }
    }

    /// For `bytes` in all, over a time that runs from 0 to `length`.
    pub fn once(gateway: &str, bytes: u64, length: i64, counting: Counting) -> Self {
        let grant = Grant { budget: Budget { bytes, renewal: Renewal::Daily }, quota: None };
        let saved = Saved([Some(Account::once(grant, length)), None]);
        Self { counting, once: true, ..Self::new(gateway, saved, 0) }
    }

    pub fn set_own(&mut self, budget: Option<Budget>, now: Time) {
        self.set(OWN, budget.map(|budget| Grant { budget, quota: None }), now);
    }

    pub fn set_granted(&mut self, grant: Option<Grant>, now: Time) {
        self.set(GRANTED, grant, now);
    }

    fn set(&mut self, index: usize, grant: Option<Grant>, now: Time) {
        self.accounts[index] = grant.map(|grant| {
            let mut account = self.accounts[index].unwrap_or_else(|| Account::open(grant, now));
            account.renew(now);
            account.change(grant, now);
            account
        });
        if !self.is_limited() {
            self.wallets.clear();
        }
    }

    pub fn is_limited(&self) -> bool {
        self.accounts.iter().any(Option::is_some)
    }

    pub fn own(&self) -> Option<(Budget, Spending)> {
        self.accounts[OWN].map(|account| (account.grant.budget, account.spending()))
    }

    pub fn granted(&self) -> Option<Spending> {
        self.accounts[GRANTED].map(|account| account.spending())
    }

    pub fn upkeep(&self) -> u64 {
        self.upkeep
    }

    /// `owed` is the cost of what waits in the spool, and `upkeep` the link's own bytes a day.
    pub fn expect(&mut self, owed: u64, upkeep: u64) {
        (self.owed, self.upkeep) = (owed, upkeep);
    }

    /// Takes the meter's reading, which counts from the start of the process, and gives the [`Purse::room`].
    pub fn charge(&mut self, metered: u64) -> i64 {
        let spent = metered.saturating_sub(self.metered);
        self.metered += spent;
        self.accounts
            .iter_mut()
            .flatten()
            .for_each(|account| account.spent = account.spent.saturating_add(spent));
        self.room()
    }

    pub fn advance(&mut self, now: Time, metered: u64, streams: &[(&str, Priority)]) {
        let before = std::mem::replace(&mut self.now, now);
        self.accounts.iter_mut().flatten().filter(|_| !self.once).for_each(|account| account.renew(now));
        self.charge(metered);
        let Some(left) = self.unplanned() else { return };
        self.open_wallets(streams, left, before);
        let held: f64 = self.wallets.values().map(|wallet| wallet.fresh + wallet.savings).sum();
        let elapsed = now.saturating_sub(before).max(0) as f64;
        let accrued = self.accounts.iter().flatten().map(|account| {
            let part = (elapsed / account.time_left(before) as f64).min(1.0);
            (account.unplanned() - self.owed as f64 - held) * part
        });
        let accrued =
            (accrued.fold(f64::INFINITY, f64::min) - self.upkeep as f64 * elapsed / DAY as f64).max(0.0);
        let usual =
            self.wallets.values().filter_map(|wallet| wallet.need).map(|need| need.0).reduce(f64::max);
        let weight = |wallet: &Wallet| wallet.weight(now, usual.unwrap_or(1.0));
        let weights: f64 = self.wallets.values().map(weight).sum();
        for wallet in self.wallets.values_mut() {
            let portion = weight(wallet) / weights;
            wallet.fresh = (wallet.fresh + accrued * portion).min(left);
            wallet.savings = wallet.savings.min(MOST_SAVINGS * left * portion);
        }
    }

    fn open_wallets(&mut self, streams: &[(&str, Priority)], left: f64, since: Time) {
        self.wallets.retain(|name, _| streams.iter().any(|stream| stream.0 == name));
        for &(name, priority) in streams {
            let wallet = self.wallets.entry(name.into()).or_insert_with(|| Wallet {
                tariff: Tariff::new(&self.gateway, name),
                priority,
                fresh: 0.0,
                savings: FIRST_SAVINGS * left / streams.len() as f64,
                last_frame: since,
                need: None,
            });
            wallet.priority = priority;
        }
    }

    /// What frames not yet made may come to in this window.
    fn unplanned(&self) -> Option<f64> {
        let least = self.accounts.iter().flatten().map(Account::unplanned).reduce(f64::min)?;
        Some((least - self.owed as f64).max(0.0))
    }

    pub fn cost(&self, stream: &str, frame: usize) -> u64 {
        let cost = |tariff: &Tariff| match self.counting {
            Counting::Billed => tariff.billed(frame),
            Counting::Packets => tariff.packet(frame),
        };
        self.wallets
            .get(stream)
            .map_or_else(|| cost(&Tariff::new(&self.gateway, stream)), |wallet| cost(&wallet.tariff))
    }

    /// What the stream's next frame may cost, given that its policy makes one that costs `wanted`.
    pub fn allowance(&mut self, stream: &str, wanted: u64, period: i64) -> u64 {
        let Some(left) = self.unplanned() else { return u64::MAX };
        let Some(wallet) = self.wallets.get_mut(stream) else { return (FIRST_SAVINGS * left) as u64 };
        let over = self.now.saturating_sub(wallet.last_frame).max(period);
        let need = wanted as f64 / over as f64;
        wallet.need = Some((wallet.need.map_or(need, |(before, _)| 0.75 * before + 0.25 * need), over));
        (wallet.fresh + DRAW * wallet.savings).clamp(0.0, left) as u64
    }

    pub fn pay(&mut self, stream: &str, cost: u64) {
        if let Some(wallet) = self.wallets.get_mut(stream) {
            self.owed += cost;
            wallet.savings += std::mem::take(&mut wallet.fresh) - cost as f64;
            wallet.last_frame = self.now;
        }
    }

    /// What the link may still carry for now, alarms and what users ask for aside.
    pub fn room(&self) -> i64 {
        self.accounts.iter().flatten().map(|account| account.room(self.now)).min().unwrap_or(i64::MAX)
    }

    /// Whether a gateway with no room may call in now and then. A budget from central always allows
    /// that, or central could not take it back. The gateway's own does if the call fits in its
    /// reserve, or if alarms or users have overdrawn it anyway.
    pub fn may_call_in(&self) -> bool {
        self.accounts[OWN].is_none_or(|account| {
            let Spending { spent, limit, .. } = account.spending();
            spent.saturating_add(CONNECTION) <= limit || spent > limit
        })
    }

    /// The backlog would leave too little for the rest of the window.
    pub fn is_in_arrears(&self) -> bool {
        let is_large =
            self.accounts.iter().flatten().any(|account| self.owed > account.spending().limit / 10);
        is_large && self.unplanned().is_some_and(|left| self.owed as f64 > left)
    }

    /// How often something that the link does for itself can be afforded, and no more often than `wanted`.
    pub fn interval(&self, cost: u64, wanted: i64) -> i64 {
        let budgets = self.accounts.iter().flatten().map(|account| account.grant.budget);
        let least =
            budgets.map(|budget| cost as f64 * budget.length() as f64 / (UPKEEP * budget.bytes as f64));
        wanted.max(least.fold(0.0, f64::max) as i64)
    }

    /// What to keep in the spool, if that has to change. With `exactly`, nothing more will be spent.
    pub fn poll_saved(&mut self, exactly: bool) -> Option<Saved> {
        let next = Saved(std::array::from_fn(|index| {
            let account = self.accounts[index]?;
            let step = if exactly { 0 } else { (account.spending().limit / 1_000).max(1_000) };
            let covers = |saved: &Account| {
                (account.spent + step / 4..=account.spent + step).contains(&saved.spent)
                    && saved.having_spent(account.spent) == account
            };
            Some(self.saved.0[index].filter(covers).unwrap_or(account.having_spent(account.spent + step)))
        }));
        (std::mem::replace(&mut self.saved, next) != next).then_some(next)
    }

    /// What [`Purse::poll_saved`] gave could not be kept.
    pub fn handle_unsaved(&mut self) {
        self.saved = Saved::default();
    }
}

impl Wallet {
    /// Streams give up the same part of what they need, but for their priority. One that falls silent fades.
    fn weight(&self, now: Time, usual_need: f64) -> f64 {
        let (need, over) = self.need.unwrap_or((usual_need, DAY));
        let fading = (2.0 * over as f64 / now.saturating_sub(self.last_frame).max(1) as f64).min(1.0);
        (need * fading * self.priority.weight()).max(f64::MIN_POSITIVE)
    }
}
