//! Dealing one budget out among gateways, any of which may be cut off at any time.
//!
//! Each keeps to its own quota, so the pool holds as long as the quotas add up to no more. Bytes are
//! therefore given only once they are free, and are free only once their holder has confirmed a
//! lower quota. A gateway without a quota for the window has a standing share, dealt the same way.

use serde::{Deserialize, Serialize};
use weir_cdm::control::{Grant, Spending};
use weir_cdm::time::Time;
use weir_cdm::units::{Budget, Size};

use super::fit::{Lane, Scope};
use super::{Record, Site, pace, seconds, usual_pace};
use crate::api::{Conflict, GatewayState};

/// Of an equal share, for reports and for a stream that wakes up.
const BASE: f64 = 0.03;
/// A quota is raised when it leaves less than this part of what is due.
const TOO_LITTLE: f64 = 0.85;
/// While there is plenty, a gateway is due this many times what it needs.
const HEADROOM: f64 = 1.5;
/// An order and its report cost about a kilobyte, so smaller changes are not made.
const LEAST_CHANGE: f64 = 8_000.0;
const LEAST: u64 = Budget::SMALLEST_FOR_A_GATEWAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub budget: Budget,
    /// When it was set.
    pub since: Time,
}

/// A gateway's part in the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    window: Time,
    /// The most that it may spend in that window, and in each later one, under any order it may be running.
    most: u64,
    most_later: u64,
    /// What it last said it had spent, and its frames' running cost then.
    reported: u64,
    billed_then: u64,
    /// It has been given a share.
    is_member: bool,
}

impl Record {
    /// As last reported.
    pub fn spent_of_pool(&self, window: Time) -> u64 {
        if self.holding.window == window { self.holding.reported } else { 0 }
    }
}

struct Member {
    site: usize,
    is_online: bool,
    spent: f64,
    /// The quota last ordered.
    quota: u64,
    /// Bytes a second.
    want: f64,
    target: f64,
    is_short: bool,
}

impl Holding {
    fn update(&mut self, site: &Site, pool: Budget, window: Time) {
        let billed = site.billed();
        let grant =
            site.record.steer.grant.filter(|grant| self.is_member && grant.budget.renewal == pool.renewal);
        if self.window != window || (grant.is_none() && self.is_member) {
            let most_later = grant.map_or(0, |_| self.most_later);
            *self = Self { window, most: most_later, most_later, reported: 0, billed_then: billed, ..*self };
        }
        self.is_member = grant.is_some();
        // No report can take more than the whole pool, nor make a sum overflow.
        let told = site.report.granted.filter(|told| told.window == window).map(|told| Spending {
            limit: told.limit.min(pool.bytes),
            spent: told.spent.min(pool.bytes),
            ..told
        });
        if let Some(told) = told.filter(|told| told.spent > self.reported) {
            (self.reported, self.billed_then) = (told.spent, billed);
        }
        if let Some(grant) = grant.filter(|_| site.report.steering == site.record.steer.version) {
            (self.most, self.most_later) = (grant.limit(window), grant.budget.bytes);
        }
        self.most =
            self.most.max(self.reported).max(told.filter(|_| self.is_member).map_or(0, |told| told.limit));
    }
}

impl Site {
    fn billed(&self) -> u64 {
        self.sources.iter().map(|source| source.usage.billed).sum()
    }
}

impl Pool {
    /// What was spent before the pool was set is not known, so its first window is cut to fit.
    pub fn limit(&self, now: Time) -> u64 {
        let window = self.budget.window(now);
        let part = seconds(window.end - self.since.clamp(window.start, window.end))
            / seconds(window.end - window.start);
        (self.budget.bytes as f64 * part.max(0.1)) as u64
    }

    /// Fits the members' lanes, and sets their grants, each with the reason if it changes.
    pub(super) fn deal(
        &self,
        sites: &[Site],
        records: &mut [Record],
        lanes: &mut [Lane<'_>],
        grants: &mut [(Option<Grant>, String)],
        now: Time,
    ) -> Option<Conflict> {
        let (window, mut members, mut count) = (self.budget.window(now).start, Vec::new(), 0_u64);
        for (index, (site, Record { holding, .. })) in sites.iter().zip(records.iter_mut()).enumerate() {
            if site.budget.is_some() || site.state == GatewayState::Revoked {
                // It keeps its quota until the window ends, as it may have spent it.
                let most = if holding.window == window { holding.most } else { 0 };
                *holding = if most > 0 {
                    Holding { most_later: 0, is_member: false, ..*holding }
                } else {
                    Holding::default()
                };
                continue;
            }
            holding.update(site, self.budget, window);
            count += 1;
            let grant = site.record.steer.grant.filter(|_| holding.is_member);
            grants[index] = (grant, String::new());
            let is_online = site.state == GatewayState::Online;
            if is_online || grant.is_none() || now - site.last_contact < self.budget.length() / 10 {
                members.push(Member {
                    site: index,
                    is_online,
                    spent: (holding.reported + site.billed().saturating_sub(holding.billed_then)) as f64,
                    quota: grant.map_or(0, |grant| grant.limit(window)),
                    want: 0.0,
                    target: 0.0,
                    is_short: grant.is_none(),
                });
            }
        }
        let held: u64 = records.iter().map(|record| record.holding.most).fold(0, u64::saturating_add);
        let of_members: u64 =
            members.iter().map(|member| records[member.site].holding.most).fold(0, u64::saturating_add);
        let unspent = Spending::plannable(self.limit(now).saturating_sub(held - of_members))
            - members.iter().map(|member| member.spent).sum::<f64>();
        let usual = usual_pace(self.budget) * members.len() as f64 / count.max(1) as f64;
        let conflict = self.plan(&mut members, sites, lanes, pace(usual, unspent, self.budget, now));
        aim(&mut members, unspent.max(0.0), seconds(self.budget.window(now).end - now));
        let reasons = move_bytes(&mut members, records, self.limit(now) as f64 - held as f64);

        // A power of two, so that a new gateway seldom changes the others' shares.
        let share = self.budget.bytes / count.max(1).next_power_of_two();
        let mut free =
            self.budget.bytes.saturating_sub(records.iter().map(|record| record.holding.most_later).sum());
        for (member, reason) in members.iter().zip(reasons) {
            let (holding, before) = (&mut records[member.site].holding, grants[member.site].0);
            let bytes = if share <= holding.most_later + free || before.is_none() {
                share.min(holding.most_later + free).max(LEAST)
            } else {
                before.map_or(0, |grant| grant.budget.bytes)
            };
            free = free.saturating_sub(bytes.saturating_sub(holding.most_later));
            let budget = Budget { bytes, ..self.budget };
            if before.is_none_or(|grant| (grant.budget, grant.limit(window)) != (budget, member.quota)) {
                let quota = Some(Spending { window, limit: member.quota, spent: holding.reported });
                let reason = reason
                    .unwrap_or_else(|| format!("the pool of {} has {count} gateways", self.budget.rounded()));
                grants[member.site] = (Some(Grant { budget, quota }), reason);
            }
            (holding.most, holding.most_later) =
                (holding.most.max(member.quota), holding.most_later.max(bytes));
            holding.is_member = true;
        }
        conflict
    }

    /// Sets what each member wants. One that is busy and not yet measured wants an equal share.
    fn plan(
        &self,
        members: &mut [Member],
        sites: &[Site],
        lanes: &mut [Lane<'_>],
        rate: f64,
    ) -> Option<Conflict> {
        let equal = rate.max(0.0) / members.len().max(1) as f64;
        let place = |members: &[Member], lane: &Lane<'_>| {
            members.binary_search_by_key(&lane.site, |member| member.site).ok()
        };
        let mut lanes: Vec<_> = lanes.iter_mut().filter(|lane| place(members, lane).is_some()).collect();
        let mut measured = vec![false; sites.len()];
        lanes.iter().for_each(|lane| measured[lane.site] |= lane.load.is_some());
        for member in members.iter_mut() {
            let site = &sites[member.site];
            let is_known = measured[member.site] || site.report.streams.iter().all(|stream| stream.idle);
            member.want = if is_known { BASE * equal + site.upkeep().min(equal) } else { equal };
        }
        let rate = (rate - members.iter().map(|member| member.want).sum::<f64>()).max(0.0);
        let scope =
            Scope { name: format!("the pool of {}", self.budget.rounded()), budget: self.budget, rate };
        let conflict = scope.fit(&mut lanes);
        for lane in &lanes {
            if let Some(place) = place(members, lane) {
                members[place].want += lane.menu.cost();
            }
        }
        conflict
    }
}

/// Sets the quota that each member is due. A surplus goes half by need, and half equally.
fn aim(members: &mut [Member], unspent: f64, time_left: f64) {
    let wanted = members.iter().map(|member| member.want * time_left).sum::<f64>().max(1.0);
    let equal = 1.0 / members.len() as f64;
    for member in members {
        let want = member.want * time_left;
        let surplus = (unspent - wanted).max(0.0) * equal.midpoint(want / wanted);
        let due = want * (unspent / wanted).min(1.0) + surplus;
        member.target = (member.spent + due.max(LEAST as f64 / 2.0)) / Spending::plannable(1);
        let has = Spending::plannable(member.quota) - member.spent;
        member.is_short |= has < TOO_LITTLE * due.min(HEADROOM * want)
            && member.target - member.quota as f64 >= LEAST_CHANGE;
    }
}

/// Raises quotas from what is free, and lowers others only as far as that falls short.
fn move_bytes(members: &mut [Member], records: &[Record], free: f64) -> Vec<Option<String>> {
    let holding = |member: &Member| records[member.site].holding;
    let ask = |member: &Member| {
        if member.is_short { (member.target - holding(member).most as f64).max(0.0) } else { 0.0 }
    };
    let coming = |member: &Member| {
        let keeps = member.quota.max(holding(member).reported);
        if member.is_online && !member.is_short {
            holding(member).most.saturating_sub(keeps) as f64
        } else {
            0.0
        }
    };
    let excess = |member: &Member| member.quota as f64 - member.target;
    let asked: f64 = members.iter().map(ask).sum();
    let mut lacking = asked - free - members.iter().map(coming).sum::<f64>();
    let mut donors: Vec<_> =
        (0..members.len()).filter(|&index| excess(&members[index]) >= LEAST_CHANGE).collect();
    donors.sort_by(|&a, &b| {
        members[b]
            .is_online
            .cmp(&members[a].is_online)
            .then(excess(&members[b]).total_cmp(&excess(&members[a])))
    });
    let mut reasons = vec![None; members.len()];
    let plan = |member: &Member| {
        format!("its frames are planned at {} a day", Size((member.want * 86_400.0) as u64))
    };
    for index in donors {
        let member = &mut members[index];
        if lacking >= LEAST_CHANGE {
            lacking -= excess(member);
            member.quota = member.target as u64;
            reasons[index] = Some(format!("the pool has better use for the rest; {}", plan(member)));
        }
    }
    let part = (free / asked.max(1.0)).clamp(0.0, 1.0);
    let waits = part < 0.9 && members.iter().any(|member| coming(member) > 0.0);
    for (member, reason) in members.iter_mut().zip(&mut reasons).filter(|(member, _)| member.is_short) {
        let quota = (holding(member).most as f64 + part * ask(member)).min(member.target);
        if !holding(member).is_member {
            // With less it would hang up before it could be given more.
            member.quota = (quota as u64).max(member.spent as u64 + LEAST);
            *reason = Some("it joins the pool".into());
        } else if !waits && quota - member.quota as f64 >= LEAST_CHANGE {
            (member.quota, *reason) = (quota as u64, Some(plan(member)));
        }
    }
    reasons
}
