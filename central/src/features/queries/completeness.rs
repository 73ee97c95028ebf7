//! What the store lacks of one stream at one gateway, from its gaps and the gateway's last report.

use std::ops::Range;

use weir_cdm::control::{RunReport, StreamReport};
use weir_cdm::time::{self, MINUTE, SECOND, Time, rfc3339};
use weir_query::source::{Missing, MissingKind as Kind, MissingState};

use crate::api::GatewayState;
use crate::store::{GatewayRow, Loss, LossKind, Span};

/// For at most this long after a clean shutdown a gateway is taken to be down. Later it may be
/// collecting again with no uplink.
const PRESUMED_DOWN: i64 = MINUTE;
/// Silence never means "nothing to send" for longer, whatever the keep-alive.
const MAX_SILENCE: i64 = 3 * MINUTE;

/// Readings timed from `from` to `to`. Nothing at either end means no bound.
#[derive(Debug)]
struct Hole {
    state: MissingState,
    kind: Kind,
    from: Option<Time>,
    to: Option<Time>,
    cause: String,
}

/// An outstanding frame may hold readings of any later time, as devices' clocks run ahead.
fn outstanding(from: Option<Time>, kind: Kind, cause: impl Into<String>) -> Hole {
    Hole { state: MissingState::Outstanding, kind, from, to: None, cause: cause.into() }
}

/// At most one outstanding stretch, and every lost one, that touch the window.
pub fn missing(
    gateway: &GatewayRow,
    stream: &str,
    spans: &[Span],
    losses: &[Loss],
    window: &Range<Time>,
    now: Time,
) -> Vec<Missing> {
    let (waiting, lost): (Vec<_>, Vec<_>) = holes(gateway, stream, spans, now)
        .into_iter()
        .partition(|hole| hole.state == MissingState::Outstanding);
    let from = waiting.iter().map(|hole| hole.from).min().flatten();
    let waiting = waiting.into_iter().next().map(|first| Hole { from, ..first });
    let dropped = losses.iter().map(of_loss);
    let touches = |hole: &Hole| {
        !window.is_empty()
            && hole.from.is_none_or(|from| from < window.end)
            && hole.to.is_none_or(|to| to >= window.start)
    };
    let named = |Hole { state, kind, from, to, cause }| Missing {
        gateway: gateway.id.clone(),
        stream: stream.into(),
        state,
        kind,
        from: from.map(rfc3339),
        to: to.map(rfc3339),
        cause,
    };
    waiting.into_iter().chain(lost).chain(dropped).filter(touches).map(named).collect()
}

fn of_loss(&Loss { from, to, messages, kind }: &Loss) -> Hole {
    let (kind, cause) = match kind {
        LossKind::Unobserved => return unobserved(Some(from), Some(to)),
        LossKind::Thinned => (
            Kind::Thinned,
            format!("{messages} messages were thinned out under load, and answers are over the rest"),
        ),
        LossKind::Dropped if messages == 0 => {
            (Kind::Dropped, "the journal's end did not survive, so messages may be lost".into())
        }
        LossKind::Dropped => (Kind::Dropped, format!("{messages} messages were dropped")),
    };
    Hole { state: MissingState::Lost, kind, from: Some(from), to: Some(to), cause }
}

fn unobserved(from: Option<Time>, to: Option<Time>) -> Hole {
    let cause = "the gateway was not listening to its devices, so readings may have been missed".into();
    Hole { state: MissingState::Lost, kind: Kind::Unobserved, from, to, cause }
}

/// Returns how long a broker waits for a client with a keep-alive of so many seconds.
fn broker_timeout(keep_alive: u32) -> i64 {
    i64::from(keep_alive) * (SECOND * 3 / 2)
}

/// Returns how long the gateway's silence counts as "nothing to send".
fn silence_allowed(gateway: &GatewayRow) -> i64 {
    gateway.link.as_ref().map_or(MAX_SILENCE, |link| broker_timeout(link.keep_alive).min(MAX_SILENCE))
}

/// Returns the time of the last contact with a gateway that is online, if that is too long ago.
///
/// Central sees no pings. But the broker would have published the will of a gateway that it had not
/// heard within its timeout, so a gateway that is online was in contact no longer ago than that.
fn silent_since(gateway: &GatewayRow, now: Time) -> Option<Time> {
    let keep_alive = gateway.link.as_ref().map(|link| link.actual_keep_alive.unwrap_or(link.keep_alive));
    let last_ping = keep_alive.map(|keep_alive| now.saturating_sub(broker_timeout(keep_alive)));
    let last_contact = gateway.last_contact.max(last_ping)?;
    (now.saturating_sub(last_contact) > silence_allowed(gateway)).then_some(last_contact)
}

/// Returns what may be missing because of the gateway's state. Readings that it has not sent are
/// timed no earlier than `frontier`.
fn of_state(gateway: &GatewayRow, frontier: Time, has_moved_on: bool, now: Time) -> Option<Hole> {
    let since = |time: Option<Time>| {
        time.map(|time| format!(" since {}", rfc3339(time::floor(time, SECOND)))).unwrap_or_default()
    };
    let presumed_down = PRESUMED_DOWN.min(silence_allowed(gateway)).unsigned_abs();
    match gateway.state {
        GatewayState::Online if has_moved_on => {
            Some(outstanding(Some(frontier), Kind::Offline, "the gateway is stopping or has started again"))
        }
        GatewayState::Online => silent_since(gateway, now).map(|contact| {
            // A gateway that pinged would have reported any readings before. A stored message says no such thing.
            let was_ping = Some(contact) > gateway.last_contact;
            let from = if was_ping { contact.max(frontier) } else { frontier };
            let cause = format!("nothing shows that the gateway has been in contact{}", since(Some(contact)));
            outstanding(Some(from), Kind::Offline, cause)
        }),
        GatewayState::Stopped if gateway.since.is_some_and(|since| now.abs_diff(since) < presumed_down) => {
            Some(unobserved(gateway.since, None))
        }
        GatewayState::Stopped => {
            let cause = format!("the gateway has been stopped{}", since(gateway.since));
            Some(outstanding(gateway.since, Kind::Offline, cause))
        }
        _ => {
            let cause = format!("the gateway has been offline{}", since(gateway.since));
            Some(outstanding(Some(frontier), Kind::Offline, cause))
        }
    }
}

/// The most telling cause comes first.
fn holes(gateway: &GatewayRow, stream: &str, spans: &[Span], now: Time) -> Vec<Hole> {
    let runs = || spans.chunk_by(|a, b| a.run == b.run);
    let nothing = StreamReport::default();
    let report = match (&gateway.report, gateway.state) {
        (_, GatewayState::Revoked) => &nothing,
        _ if gateway.is_duplicate(now) => {
            let cause = "two gateways have this id, and only one at a time can deliver";
            return vec![outstanding(None, Kind::Offline, cause)];
        }
        (Some(report), _) => report.streams.iter().find(|report| report.name == stream).unwrap_or(&nothing),
        (None, GatewayState::Imported) => return runs().flat_map(unreported).collect(),
        (None, _) => return vec![outstanding(None, Kind::Offline, "the gateway has not reported yet")],
    };
    let mut holes = Vec::new();
    let spans_of = |run| runs().find(|spans| spans[0].run == run).unwrap_or_default();
    if !report.name.is_empty() {
        let newest = report
            .runs
            .first()
            .and_then(|&RunReport(run, end, _)| spans_of(run).last().filter(|span| span.positions.end > end));
        let frontier = newest.map_or(report.watermark, |span| span.watermark).saturating_sub(report.lateness);
        let has_moved_on =
            report.runs.first().is_none_or(|run| run.2) || newest.is_some_and(|span| span.closed);
        holes.extend(of_state(gateway, frontier, has_moved_on, now));
        let times = gateway.link.iter().flat_map(|link| &link.unobserved);
        holes.extend(times.filter(|time| time.to.is_none()).map(|time| unobserved(time.from, None)));
        let lasting = holes.iter().find(|hole| hole.kind == Kind::Unobserved).map(|hole| hole.from);
        if let Some(from) = lasting.filter(|_| gateway.link.as_ref().is_some_and(|link| link.has_local_queue))
        {
            holes.push(outstanding(
                from,
                Kind::Offline,
                "readings may wait for the gateway at its devices' broker",
            ));
        }
    }
    for (index, listed) in report.runs.iter().enumerate() {
        holes.extend(of_listed_run(
            spans_of(listed.0),
            *listed,
            report,
            index == 0 && gateway.state == GatewayState::Stopped,
            index == 0,
        ));
    }
    for spans in runs() {
        match report.runs.iter().find(|listed| listed.0 == spans[0].run) {
            Some(&RunReport(_, end, true)) => holes.extend(abandoned(spans, end)),
            Some(_) => {}
            None => holes.extend(abandoned(spans, 0)),
        }
    }
    holes
}

/// Each stretch of positions before or between spans, with the spans on either side.
fn gaps(spans: &[Span]) -> impl Iterator<Item = (Option<&Span>, &Span)> {
    std::iter::once(None)
        .chain(spans.iter().map(Some))
        .zip(spans)
        .filter(|(_, after)| after.positions.start > 0)
}

/// Frames from a file: whatever is absent may be in another.
fn unreported(spans: &[Span]) -> Vec<Hole> {
    let gap =
        gaps(spans).next().map(|_| outstanding(None, Kind::Backlog, "frames are missing from the sequence"));
    let tail = spans.last().filter(|span| !span.closed).map(|span| {
        outstanding(Some(span.watermark), Kind::Backlog, "the run's last frame has not been stored")
    });
    gap.into_iter().chain(tail).collect()
}

fn of_listed_run(
    spans: &[Span],
    RunReport(_, end, closed): RunReport,
    report: &StreamReport,
    stopped: bool,
    live: bool,
) -> Vec<Hole> {
    let unbroken = spans.first().filter(|span| span.positions.start == 0);
    let held = unbroken.map_or(0, |span| span.positions.end);
    let after_held = unbroken.map(|span| span.watermark.saturating_sub(report.lateness));
    let mut holes = Vec::new();
    if held < end {
        holes.push(outstanding(
            report.backlog_from.map(|from| after_held.map_or(from, |other| other.min(from))),
            Kind::Backlog,
            "a backlog of frames is on its way",
        ));
    }
    let ended = spans.last().is_some_and(|span| span.closed && span.positions.end > end);
    let has_gap = spans.last().is_some_and(|span| span.positions.end > held.max(end));
    let quiet = live && report.idle && held <= end;
    if !closed && (has_gap || !(ended || quiet || stopped)) {
        let from = if live && held <= end {
            Some(report.watermark.saturating_sub(report.lateness))
        } else {
            after_held
        };
        holes.push(match (has_gap, report.lagging) {
            (true, _) => outstanding(from, Kind::Backlog, "frames are on their way"),
            (false, true) => outstanding(
                from,
                Kind::Lagging,
                "the gateway is under load, and the stream lags in its journal",
            ),
            (false, false) => outstanding(from, Kind::Uncut, "readings wait for the gateway's next cut"),
        });
    }
    holes
}

/// What is absent from position `from` on, of a run that the gateway will send no more of.
fn abandoned(spans: &[Span], from: u64) -> Vec<Hole> {
    let lost = |from, to| Hole {
        state: MissingState::Lost,
        kind: Kind::Dropped,
        from,
        to,
        cause: "the gateway was re-imaged, restored or revoked before it had sent everything".into(),
    };
    let gaps = gaps(spans)
        .filter(|(_, after)| after.positions.start > from)
        .map(|(before, after)| lost(before.map(|span| span.watermark), Some(after.watermark)));
    let tail = spans
        .last()
        .filter(|span| !span.closed && span.positions.end >= from)
        .map(|span| lost(Some(span.watermark), span.succeeded));
    gaps.chain(tail).collect()
}
