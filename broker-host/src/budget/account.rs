//! Metered bytes against one budget, window after window.

use serde::{Deserialize, Serialize};
use weir_cdm::control::{Grant, Spending};
use weir_cdm::time::{SECOND, Time};

/// A clock before 2020 has not been set yet.
const EARLIEST_BELIEVED: Time = 1_577_836_800 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    pub grant: Grant,
    start: Time,
    end: Time,
    /// When counting began in this window.
    since: Time,
    pub spent: u64,
    /// The start of the window that the clock last stepped back from.
    left: Option<Time>,
}

impl Account {
    pub fn open(grant: Grant, now: Time) -> Self {
        let window = grant.budget.window(now);
        let mut account =
            Self { grant, start: window.start, end: window.end, since: now, spent: 0, left: None };
        account.change(grant, now);
        account
    }

    /// With one window, from 0 to `length`.
    pub fn once(grant: Grant, length: i64) -> Self {
        Self { grant, start: 0, end: length, since: 0, spent: 0, left: None }
    }

    /// What was spent stays spent, even if windows now begin on another day.
    pub fn change(&mut self, grant: Grant, now: Time) {
        if grant.budget.renewal != self.grant.budget.renewal {
            let window = grant.budget.window(now);
            self.spent *= u64::from(self.end - self.start <= window.end - window.start);
            (self.start, self.end, self.since) = (window.start, window.end, now);
        }
        self.grant = grant;
        let reported = grant.quota.filter(|quota| quota.window == self.start).map_or(0, |quota| quota.spent);
        self.spent = self.spent.max(reported);
    }

    /// Moves to the window that holds `now`. Only a step forward to a new one earns a new budget.
    pub fn renew(&mut self, now: Time) {
        if now >= self.end || (EARLIEST_BELIEVED..self.start).contains(&now) {
            let window = self.grant.budget.window(now);
            self.spent *= u64::from(now < self.end || self.left == Some(window.start));
            self.left = (now < self.end).then(|| self.left.unwrap_or(self.start));
            self.since = if self.end <= EARLIEST_BELIEVED { now } else { window.start };
            (self.start, self.end) = (window.start, window.end);
        }
    }

    pub fn having_spent(self, spent: u64) -> Self {
        Self { spent, ..self }
    }

    pub fn spending(&self) -> Spending {
        Spending { window: self.start, limit: self.grant.limit(self.start), spent: self.spent }
    }

    pub fn time_left(&self, now: Time) -> i64 {
        (self.end - now.clamp(self.start, self.end)).max(1)
    }

    /// What frames may still be planned for. A budget that began late in its window is cut to fit.
    pub fn unplanned(&self) -> f64 {
        let has_quota = self.grant.quota.is_some_and(|quota| quota.window == self.start);
        let part = if has_quota { 1.0 } else { self.part_left(self.since) };
        Spending::plannable(self.spending().limit) * part - self.spent as f64
    }

    /// What may be sent now. A reserve is let out over the window, so that a gateway which has run
    /// dry can still call in. The last of it covers what is under way when the link is closed.
    pub fn room(&self, now: Time) -> i64 {
        let limit = self.spending().limit as f64;
        let reserve = (limit / 200.0).max(2_000.0) + limit / 40.0 * self.part_left(now);
        (limit - reserve) as i64 - self.spent.min(1 << 62) as i64
    }

    fn part_left(&self, from: Time) -> f64 {
        self.time_left(from) as f64 / (self.end - self.start).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::DAY;

    use super::*;

    #[test]
    fn a_clock_that_steps_back_and_is_set_right_earns_nothing() {
        let (grant, today) = (Grant { budget: "1MB/day".parse().unwrap(), quota: None }, 20_000 * DAY);
        let mut account = Account::open(grant, today).having_spent(700);
        let spent = [today - 90 * DAY, today + 5, today + DAY].map(|now| {
            account.renew(now);
            account.spent
        });
        assert_eq!(spent, [700, 700, 0]);
    }
}
