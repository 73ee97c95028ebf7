//! Works out whether a gateway, a stream or a device has been silent for too long.
//!
//! Silence counts only from when something was *due*. A gateway may be quiet by design: it may have nothing to send,
//! hold frames back, connect only now and then, or have spent its budget.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::idle_report_delay;
use weir_cdm::control::Spending;
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, DAY, SECOND, Time, TimeExt, rfc3339};
use weir_cdm::units::{Budget, Span};

use crate::database::Reader;
use crate::features::queries::completeness;
use crate::model::{GatewayRow, GatewayState};
use crate::repository::{controller, coverage, readings, sources};

/// A device that has been silent for this long is taken to have been retired.
const RETIRED_AFTER_NANOS: i64 = 62 * DAY;

/// What is known of one gateway, stream or device.
pub(super) struct Silence {
    /// Empty unless it is about one device.
    pub dimensions: Vec<(String, String)>,
    /// The time of the last sign of life, if there has been one.
    pub last_sign: Option<Time>,
    pub is_overdue: bool,
    pub description: String,
}

fn moment(time: Time) -> String {
    rfc3339(time::floor(time, SECOND))
}

pub(super) fn of_gateway(
    db: &Reader,
    gateway: &GatewayRow,
    allowed: Span,
    listening_since: Time,
    now: Time,
) -> Result<Silence> {
    let is_online = gateway.state == GatewayState::Online;
    let last_contact = gateway.last_contact.unwrap_or_default();
    // A broker publishes the will of a dead gateway, which counts as contact and is no sign of life.
    let last_sign = if is_online { last_contact } else { gateway.reported.unwrap_or_default() };
    let quiet_since =
        if is_online { last_contact } else { gateway.since.unwrap_or_default().max(last_contact) };
    let quiet_since = quiet_since.max(listening_since);
    let mut is_overdue = now.since(quiet_since) > allowed.duration();
    if is_overdue {
        let due = if is_online {
            next_frame(db, gateway, quiet_since)?
        } else {
            Some(next_connection(db, gateway, quiet_since)?)
        };
        is_overdue = due.is_some_and(|due| now.since(due) > allowed.duration());
    }
    let description = match is_overdue {
        true => format!("the gateway has not been heard from since {}", moment(last_contact)),
        false => "the gateway is back".into(),
    };
    Ok(Silence { dimensions: Vec::new(), last_sign: Some(last_sign), is_overdue, description })
}

/// Returns by when a connected gateway has to send a frame, or to report that it has none. Returns `None` if it need not:
/// its streams are idle, or a budget may hold their frames back. Only its will can then show that it is dead.
fn next_frame(db: &Reader, gateway: &GatewayRow, last_contact: Time) -> Result<Option<Time>> {
    let Some(report) =
        gateway.report.as_ref().filter(|report| report.own_budget.is_none() && report.granted.is_none())
    else {
        return Ok(None);
    };
    let steer = controller::state(db, &gateway.id)?.steer;
    let send_every =
        Duration::from_secs(gateway.link.as_ref().and_then(|link| link.send_every).unwrap_or(0).into());
    let mut pauses = Vec::new();
    for source in sources::of_gateway(db, &gateway.id)? {
        let mut active = report.streams.iter().filter(|stream| !stream.idle && !stream.lagging);
        let is_active = active
            .any(|stream| stream.name == source.stream && stream.runs.first().is_some_and(|run| !run.2));
        if let Some(policy) =
            source.running_policy.filter(|_| is_active).and_then(|text| Policy::from_toml(&text).ok())
        {
            let steered = steer.streams.get(&source.stream).and_then(|steering| steering.period);
            let period = steered.unwrap_or(policy.period).duration();
            let heartbeat = policy.heartbeat.unwrap_or_default().duration();
            pauses.push(heartbeat + period + idle_report_delay(period).max(send_every) + send_every);
        }
    }
    Ok(pauses.into_iter().min().map(|pause| last_contact.plus(pause)))
}

/// Returns when a gateway that has hung up at `left` is due to connect again.
fn next_connection(db: &Reader, gateway: &GatewayRow, left: Time) -> Result<Time> {
    let (Some(report), GatewayState::Offline) = (&gateway.report, gateway.state) else { return Ok(left) };
    let link = gateway.link.as_ref();
    let mut due =
        left.plus(Duration::from_secs(link.and_then(|link| link.connect_every).unwrap_or(0).into()));
    // A gateway that takes commands stays connected whatever it has spent.
    if link.is_some_and(|link| !link.remote.commands.is_empty()) {
        return Ok(due);
    }
    let renewal = |budget: Budget, spending: Spending| {
        may_be_spent(spending).then(|| budget.window(spending.window).end)
    };
    if let Some(renewal) = report.own_budget.and_then(|(budget, spending)| renewal(budget, spending)) {
        due = due.max(renewal);
    }
    let granted = controller::state(db, &gateway.id)?.steer.grant.zip(report.granted);
    if let Some(renewal) = granted.and_then(|(grant, spending)| renewal(grant.budget, spending)) {
        // Under central's budget a gateway still calls in once a day, in case that has been raised.
        due = due.max(renewal.min(left.saturating_add(DAY)));
    }
    Ok(due)
}

/// A gateway reports its spending in steps, and hangs up a little short of the limit.
fn may_be_spent(Spending { limit, spent, .. }: Spending) -> bool {
    spent.saturating_add(Spending::report_step(limit)) as f64 >= Spending::plannable(limit)
}

/// Returns the silence of a whole stream, and then that of each of its devices. While the stream is overdue its devices
/// are not, so that one cause raises one alarm. `streams_last_change` gives the time at which the stream's own alarm was
/// last raised or cleared.
pub(super) fn of_stream(
    db: &Reader,
    gateway: &GatewayRow,
    stream: &str,
    allowed: Span,
    of_gateway: Silence,
    streams_last_change: &dyn Fn() -> Result<Option<Time>>,
    now: Time,
) -> Result<Vec<Silence>> {
    let source = sources::find_id(db, &gateway.id, stream)?;
    let Some(source) = source.filter(|_| gateway.reports_stream(stream)) else { return Ok(Vec::new()) };
    // Only the time for which central has all readings can show that there were none.
    let known_until = completeness::known_until(gateway, stream, &coverage::spans(db, source)?, now);
    let is_silent = |since: Time| known_until.is_some_and(|until| until.since(since) > allowed.duration());
    let mut devices = readings::last_periods(db, source)?;
    let newest = devices.iter().map(|(_, end)| *end).max();
    let describe = |end: Time, is_overdue| match is_overdue {
        true => format!("there has been no reading since {}", moment(end.min(now))),
        false => "readings have come again".to_owned(),
    };
    let since = newest.or(gateway.since).unwrap_or(now);
    let is_stream_overdue = of_gateway.is_overdue || is_silent(since);
    let description =
        if of_gateway.is_overdue { of_gateway.description } else { describe(since, is_stream_overdue) };
    let mut silences = vec![Silence {
        dimensions: Vec::new(),
        last_sign: newest,
        is_overdue: is_stream_overdue,
        description,
    }];
    devices
        .retain(|(dimensions, end)| !dimensions.is_empty() && now.saturating_sub(*end) < RETIRED_AFTER_NANOS);
    for (dimensions, end) in devices {
        // Devices that stop together, or come back together, do so a little apart.
        let is_left_behind = since.since(end) > allowed.duration() / 2;
        let is_overdue = !is_stream_overdue
            && is_left_behind
            && is_silent(end)
            && streams_last_change()?.is_none_or(|change| change < end || is_silent(change));
        silences.push(Silence {
            dimensions,
            last_sign: Some(end),
            is_overdue,
            description: describe(end, is_overdue),
        });
    }
    Ok(silences)
}
