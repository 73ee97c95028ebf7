//! Counts metered bytes against one budget, window after window.
//!
//! A window is the day or month for which a budget's bytes have to last. The gateway's clock may be unset
//! or may step, and neither must earn it a fresh budget.
//!
//! A *budget* limits the bytes that the gateway's link to central, the server, may carry.

use serde::{Deserialize, Serialize};
use weir_cdm::control::{Grant, Spending};
use weir_cdm::time::{SECOND, Time};

/// The start of 2020. A clock that shows an earlier time has not been set yet.
const MIN_PLAUSIBLE_TIME: Time = 1_577_836_800 * SECOND;

/// One budget's current window, and what has been spent in it. The spool stores it by its field names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    pub grant: Grant,
    /// The start of the current window.
    start: Time,
    /// The end of the current window.
    end: Time,
    /// When counting began in this window.
    since: Time,
    /// The bytes spent in this window.
    pub spent: u64,
    /// The start of the window that the clock has stepped back from, if it has.
    #[serde(rename = "left")]
    stepped_back_from: Option<Time>,
}

impl Account {
    /// Opens an account in the window that holds `now`.
    pub fn open(grant: Grant, now: Time) -> Self {
        let window = grant.budget.window(now);
        let mut account = Self {
            grant,
            start: window.start,
            end: window.end,
            since: now,
            spent: 0,
            stepped_back_from: None,
        };
        account.set_grant(grant, now);
        account
    }

    /// Opens an account with a single window, which runs from time 0 to `end`.
    pub fn once(grant: Grant, end: Time) -> Self {
        Self { grant, start: 0, end, since: 0, spent: 0, stepped_back_from: None }
    }

    /// Changes the budget. What was spent stays spent even if windows begin on another day from here on,
    /// unless the new window is shorter than the one in which the bytes were counted.
    pub fn set_grant(&mut self, grant: Grant, now: Time) {
        if grant.budget.renewal != self.grant.budget.renewal {
            let window = grant.budget.window(now);
            if window.end - window.start < self.end - self.start {
                self.spent = 0;
            }
            self.start = window.start;
            self.end = window.end;
            self.since = now;
        }
        self.grant = grant;
        // Central remembers what was spent even if the gateway has lost its spool.
        if let Some(quota) = grant.quota
            && quota.window == self.start
        {
            self.spent = self.spent.max(quota.spent);
        }
    }

    /// Moves to the window that holds `now`. Only a step forward to a new window earns a new budget.
    pub fn renew(&mut self, now: Time) {
        let has_ended = now >= self.end;
        let has_stepped_back = (MIN_PLAUSIBLE_TIME..self.start).contains(&now);
        if !has_ended && !has_stepped_back {
            return;
        }
        let window = self.grant.budget.window(now);
        if has_ended {
            let is_return = self.stepped_back_from == Some(window.start);
            if !is_return {
                self.spent = 0;
            }
            self.stepped_back_from = None;
        } else {
            self.stepped_back_from.get_or_insert(self.start);
        }
        let was_clock_unset = self.end <= MIN_PLAUSIBLE_TIME;
        self.since = if was_clock_unset { now } else { window.start };
        self.start = window.start;
        self.end = window.end;
    }

    /// Counts what another box has spent under this id, if that was in the current window.
    pub fn take_over(&mut self, spending: Spending) {
        if spending.window == self.start {
            self.spent = self.spent.max(spending.spent);
            self.since = self.start;
        }
    }

    pub fn with_spent(self, spent: u64) -> Self {
        Self { spent, ..self }
    }

    pub fn spending(&self) -> Spending {
        Spending { window: self.start, limit: self.grant.limit(self.start), spent: self.spent }
    }

    /// Returns the time to the window's end. It is at least 1, so that it can be divided by.
    pub fn nanos_left(&self, now: Time) -> i64 {
        (self.end - now.clamp(self.start, self.end)).max(1)
    }

    /// Returns the bytes that may still be planned for frames, which is negative if they are overspent.
    /// A budget that began late in its window is reduced in proportion, unless central has set a quota.
    pub fn unplanned(&self) -> f64 {
        let has_quota = self.grant.quota.is_some_and(|quota| quota.window == self.start);
        let fraction = if has_quota { 1.0 } else { self.fraction_left(self.since) };
        Spending::plannable(self.spending().limit) * fraction - self.spent as f64
    }

    /// Returns the bytes that may be sent now, which is the limit less what is spent and two reserves.
    /// One reserve is released over the window, so that a gateway which has spent the rest can still
    /// connect now and then. The other covers what is in flight when the link is closed.
    pub fn room(&self, now: Time) -> i64 {
        let limit = self.spending().limit as f64;
        let closing_reserve = (limit / 200.0).max(2_000.0);
        let unreleased_reserve = limit / 40.0 * self.fraction_left(now);
        (limit - (closing_reserve + unreleased_reserve)) as i64 - self.spent.min(1 << 62) as i64
    }

    /// Returns the fraction of the window that lies after `from`.
    fn fraction_left(&self, from: Time) -> f64 {
        self.nanos_left(from) as f64 / (self.end - self.start).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::DAY;

    use super::*;

    #[test]
    fn a_clock_that_steps_back_and_is_set_right_earns_nothing() {
        let grant = Grant { budget: "1MB/day".parse().unwrap(), quota: None };
        let today = 20_000 * DAY;
        let mut account = Account::open(grant, today).with_spent(700);
        let spent = [today - 90 * DAY, today + 5, today + DAY].map(|now| {
            account.renew(now);
            account.spent
        });
        assert_eq!(spent, [700, 700, 0]);
    }
}
