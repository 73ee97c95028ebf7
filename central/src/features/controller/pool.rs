//! Divides one budget, the pool, among gateways, any of which may be cut off at any time.
//!
//! A budget limits the bytes sent in each *window*, a day or a month. Each gateway gets a *quota* for the current
//! window and keeps to it by itself, so the pool holds as long as the quotas add up to no more. Bytes are
//! therefore given only once they are free, and they are free only once their holder has confirmed a lower quota.
//! Until then they stay *reserved*.
//!
//! For the windows for which it has no quota, a gateway has a *standing share*, reserved in the same way, and the
//! two together are its *grant*. A gateway plans to spend only a part of its quota, which `Spending::plannable`
//! returns. The controller divides the pool anew in each *round*, by the *plans* that say what each stream will
//! cost.

use weir_cdm::control::{Grant, Spending};
use weir_cdm::time::Time;
use weir_cdm::units::{Budget, Size};

use super::fit::{Allowance, StreamPlan};
use super::input::{GatewayInput, SECONDS_PER_DAY};
use super::orders::PlannedGrant;
use super::pace::{corrected_rate, even_rate};
use crate::model::GatewayState;
use crate::model::controller::{ControllerState, Pool, PoolShare, StoredConflict, seconds};

/// The part of an equal share that every gateway gets, for its reports and for a stream that wakes up.
const BASE_PART: f64 = 0.03;
/// A quota is raised when what is left of it is less than this part of what the gateway is due.
const RAISE_BELOW: f64 = 0.85;
/// While there is plenty, a quota counts as enough if it leaves this many times what the gateway needs.
const HEADROOM: f64 = 1.5;
/// An order and its report cost about a kilobyte, so smaller changes to a quota are not made.
const MIN_CHANGE_BYTES: f64 = 8_000.0;
/// With less than this, a gateway would hang up before it could be given more.
const MIN_GRANT_BYTES: u64 = Budget::MIN_GATEWAY_BYTES;

/// A gateway of the pool whose quota this round may change.
struct ActiveMember {
    /// The gateway's place in the round's input.
    gateway_index: usize,
    is_online: bool,
    /// What is reserved for the gateway at the start of the round.
    share: PoolShare,
    /// An estimate of the bytes that it has spent in this window.
    spent: f64,
    /// The quota last ordered, until the round changes it.
    quota: u64,
    /// Why the round changed the quota.
    reason: Option<String>,
    /// The bytes a second that its plan needs.
    needed_rate: f64,
    /// The quota that it would get if all bytes were free.
    target: f64,
    /// Whether its quota should be raised.
    is_short: bool,
}

impl ActiveMember {
    /// Returns the bytes that it asks for, beyond those reserved for it.
    fn requested(&self) -> f64 {
        if self.is_short { (self.target - self.share.reserved as f64).max(0.0) } else { 0.0 }
    }

    /// Returns the bytes that will be free once it confirms its quota, if it can be expected to do so soon.
    fn being_released(&self) -> f64 {
        let kept = self.quota.max(self.share.reported_spent);
        if self.is_online && !self.is_short { self.share.reserved.saturating_sub(kept) as f64 } else { 0.0 }
    }

    /// Returns how far its quota is above its target.
    fn excess(&self) -> f64 {
        self.quota as f64 - self.target
    }

    fn describe_plan(&self) -> String {
        format!("its frames are planned at {} a day", Size((self.needed_rate * SECONDS_PER_DAY) as u64))
    }
}

/// Fits the plans of the pool's gateways into it, and sets their grants and their reservations.
/// `states` and `grants` have one entry for each of the `gateways`.
pub(super) fn divide(
    pool: &Pool,
    gateways: &[GatewayInput],
    states: &mut [ControllerState],
    plans: &mut [StreamPlan<'_>],
    grants: &mut [PlannedGrant],
    now: Time,
) -> Option<StoredConflict> {
    let window = pool.budget.window(now);
    let mut members = Vec::new();
    let mut member_count = 0_u64;
    for (index, gateway) in gateways.iter().enumerate() {
        let share = &mut states[index].pool_share;
        if gateway.budget.is_some() || gateway.state == GatewayState::Revoked {
            leave(share, window.start);
            continue;
        }
        update_share(share, gateway, pool.budget, window.start);
        member_count += 1;
        let grant = gateway.controller_state.steer.grant.filter(|_| share.is_member);
        grants[index] = PlannedGrant { grant, reason: String::new() };
        let is_online = gateway.state == GatewayState::Online;
        // A gateway that has been offline for a tenth of a window keeps what it has, and is not planned for.
        if is_online || grant.is_none() || now - gateway.last_contact < pool.budget.length() / 10 {
            let billed_since_report = gateway.billed_bytes().saturating_sub(share.billed_at_report);
            members.push(ActiveMember {
                gateway_index: index,
                is_online,
                share: *share,
                spent: share.reported_spent as f64 + billed_since_report as f64 * gateway.discount(),
                quota: grant.map_or(0, |grant| grant.limit(window.start)),
                reason: None,
                needed_rate: 0.0,
                target: 0.0,
                is_short: grant.is_none(),
            });
        }
    }

    let reserved = states.iter().map(|state| state.pool_share.reserved).fold(0, u64::saturating_add);
    let reserved_for_active = members.iter().map(|member| member.share.reserved).fold(0, u64::saturating_add);
    let unspent = Spending::plannable(pool.limit(now).saturating_sub(reserved - reserved_for_active))
        - members.iter().map(|member| member.spent).sum::<f64>();
    let even_rate_of_active = even_rate(pool.budget) * members.len() as f64 / member_count.max(1) as f64;
    let rate = corrected_rate(even_rate_of_active, unspent, pool.budget, now);
    let conflict = plan_rates(pool, &mut members, gateways, plans, rate);
    set_targets(&mut members, unspent.max(0.0), seconds(window.end - now));
    move_quotas(&mut members, pool.limit(now) as f64 - reserved as f64);
    issue_grants(pool, members, member_count, states, grants, window.start);
    conflict
}

/// Takes a gateway out of the pool. Its quota stays reserved until the window ends, as it may have spent it.
fn leave(share: &mut PoolShare, window_start: Time) {
    if share.window_start == window_start && share.reserved > 0 {
        share.reserved_later = 0;
        share.is_member = false;
    } else {
        *share = PoolShare::default();
    }
}

/// Brings a share up to date with the current window and the gateway's last report.
fn update_share(share: &mut PoolShare, gateway: &GatewayInput, pool: Budget, window_start: Time) {
    let billed = gateway.billed_bytes();
    let order = &gateway.controller_state.steer;
    // A grant counts only if it came from a pool with the same windows as this one.
    let grant = order.grant.filter(|grant| share.is_member && grant.budget.renewal == pool.renewal);
    if share.window_start != window_start || (grant.is_none() && share.is_member) {
        if grant.is_none() {
            share.reserved_later = 0;
        }
        share.window_start = window_start;
        share.reserved = share.reserved_later;
        share.reported_spent = 0;
        share.billed_at_report = billed;
    }
    share.is_member = grant.is_some();
    // No report can take more than the whole pool, nor make a sum overflow.
    let reported =
        gateway.report.granted.filter(|spending| spending.window == window_start).map(|spending| Spending {
            limit: spending.limit.min(pool.bytes),
            spent: spending.spent.min(pool.bytes),
            ..spending
        });
    if let Some(spending) = reported
        && spending.spent > share.reported_spent
    {
        share.reported_spent = spending.spent;
        share.billed_at_report = billed;
    }
    // Only when the gateway has confirmed the latest order can it be running no earlier and larger one.
    if let Some(grant) = grant
        && gateway.report.steering == order.version
    {
        share.reserved = grant.limit(window_start);
        share.reserved_later = grant.budget.bytes;
    }
    let reported_limit = reported.filter(|_| share.is_member).map_or(0, |spending| spending.limit);
    share.reserved = share.reserved.max(share.reported_spent).max(reported_limit);
}

/// Fits the members' streams into `rate`, and sets the rate that each member needs.
/// A gateway that is busy, but whose load is not yet measured, is taken to need an equal share.
fn plan_rates(
    pool: &Pool,
    members: &mut [ActiveMember],
    gateways: &[GatewayInput],
    plans: &mut [StreamPlan<'_>],
    rate: f64,
) -> Option<StoredConflict> {
    let equal_rate = rate.max(0.0) / members.len().max(1) as f64;
    let member_of = |members: &[ActiveMember], plan: &StreamPlan<'_>| {
        members.binary_search_by_key(&plan.gateway_index, |member| member.gateway_index).ok()
    };
    let mut plans: Vec<_> = plans.iter_mut().filter(|plan| member_of(members, plan).is_some()).collect();
    let mut is_measured = vec![false; gateways.len()];
    for plan in plans.iter().filter(|plan| plan.load.is_some()) {
        is_measured[plan.gateway_index] = true;
    }
    for member in members.iter_mut() {
        let gateway = &gateways[member.gateway_index];
        let is_known =
            is_measured[member.gateway_index] || gateway.report.streams.iter().all(|stream| stream.idle);
        member.needed_rate = if is_known {
            BASE_PART * equal_rate + gateway.upkeep_rate().min(equal_rate)
        } else {
            equal_rate
        };
    }
    let allowance = Allowance {
        name: format!("the pool of {}", pool.budget.rounded()),
        budget: pool.budget,
        rate: (rate - members.iter().map(|member| member.needed_rate).sum::<f64>()).max(0.0),
    };
    let conflict = allowance.fit(&mut plans);
    for plan in &plans {
        if let Some(index) = member_of(members, plan) {
            members[index].needed_rate += plan.curve.cost();
        }
    }
    conflict
}

/// Sets each member's target, and whether it is short. A shortage of the pool is shared by need.
/// A surplus is shared half by need, and half equally.
fn set_targets(members: &mut [ActiveMember], unspent: f64, seconds_left: f64) {
    let total_need = members.iter().map(|member| member.needed_rate * seconds_left).sum::<f64>().max(1.0);
    let equal_part = 1.0 / members.len() as f64;
    for member in members {
        let need = member.needed_rate * seconds_left;
        let surplus = (unspent - total_need).max(0.0) * equal_part.midpoint(need / total_need);
        let due = need * (unspent / total_need).min(1.0) + surplus;
        member.target = (member.spent + due.max(MIN_GRANT_BYTES as f64 / 2.0)) / Spending::plannable(1);
        let left = Spending::plannable(member.quota) - member.spent;
        if left < RAISE_BELOW * due.min(HEADROOM * need)
            && member.target - member.quota as f64 >= MIN_CHANGE_BYTES
        {
            member.is_short = true;
        }
    }
}

/// Raises the quotas of members that are short from the `free` bytes, and lowers others only as far as
/// those fall short. What is taken from one member is given to another in a later round, once confirmed.
fn move_quotas(members: &mut [ActiveMember], free: f64) {
    let requested: f64 = members.iter().map(ActiveMember::requested).sum();
    let mut lacking = requested - free - members.iter().map(ActiveMember::being_released).sum::<f64>();
    let mut donors: Vec<_> =
        members.iter_mut().filter(|member| member.excess() >= MIN_CHANGE_BYTES).collect();
    // Those that are online come first, as they can confirm soon.
    donors.sort_by(|a, b| b.is_online.cmp(&a.is_online).then(b.excess().total_cmp(&a.excess())));
    for donor in donors {
        if lacking >= MIN_CHANGE_BYTES {
            lacking -= donor.excess();
            donor.quota = donor.target as u64;
            donor.reason = Some(format!("the pool has better use for the rest; {}", donor.describe_plan()));
        }
    }
    let granted_part = (free / requested.max(1.0)).clamp(0.0, 1.0);
    // Rather than raise a quota twice, the round waits for bytes that will soon be free.
    let waits = granted_part < 0.9 && members.iter().any(|member| member.being_released() > 0.0);
    for member in members.iter_mut().filter(|member| member.is_short) {
        let quota = (member.share.reserved as f64 + granted_part * member.requested()).min(member.target);
        if !member.share.is_member {
            member.quota = (quota as u64).max(member.spent as u64 + MIN_GRANT_BYTES);
            member.reason = Some("it joins the pool".into());
        } else if !waits && quota - member.quota as f64 >= MIN_CHANGE_BYTES {
            member.quota = quota as u64;
            member.reason = Some(member.describe_plan());
        }
    }
}

/// Gives each active member a grant of its quota and its standing share, and reserves both.
fn issue_grants(
    pool: &Pool,
    members: Vec<ActiveMember>,
    member_count: u64,
    states: &mut [ControllerState],
    grants: &mut [PlannedGrant],
    window_start: Time,
) {
    // The divisor is a power of two, so that a new gateway seldom changes the others' shares.
    let equal_share = pool.budget.bytes / member_count.max(1).next_power_of_two();
    let mut free_later =
        pool.budget.bytes.saturating_sub(states.iter().map(|state| state.pool_share.reserved_later).sum());
    for member in members {
        let share = &mut states[member.gateway_index].pool_share;
        let before = grants[member.gateway_index].grant;
        let available = share.reserved_later + free_later;
        let standing_share = match before {
            Some(grant) if equal_share > available => grant.budget.bytes,
            _ => equal_share.min(available).max(MIN_GRANT_BYTES),
        };
        free_later = free_later.saturating_sub(standing_share.saturating_sub(share.reserved_later));
        let budget = Budget { bytes: standing_share, ..pool.budget };
        if before.is_none_or(|grant| grant.budget != budget || grant.limit(window_start) != member.quota) {
            let quota =
                Some(Spending { window: window_start, limit: member.quota, spent: share.reported_spent });
            let reason = member.reason.unwrap_or_else(|| {
                format!("the pool of {} has {member_count} gateways", pool.budget.rounded())
            });
            grants[member.gateway_index] = PlannedGrant { grant: Some(Grant { budget, quota }), reason };
        }
        share.reserved = share.reserved.max(member.quota);
        share.reserved_later = share.reserved_later.max(standing_share);
        share.is_member = true;
    }
}
