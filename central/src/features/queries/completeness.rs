//! Works out which readings the store lacks of one stream at one gateway, so that an answer can say
//! whether it is complete.
//!
//! Readings are *outstanding* if they may still arrive, and *lost* if they never will. The evidence is the
//! gateway's state, its last *report* (status message), and the *spans*. A gateway numbers a stream's messages by
//! *position* in its *journal*, anew for each *run* (from one start to its end), and sends them in *frames*. A
//! span is an unbroken range of positions in one run, each of which is stored or known to be lost. Its *watermark*
//! is the time that the gateway had reached at its end: later readings are timed no earlier, less the lateness
//! that the report gives.

use std::ops::Range;
use std::time::Duration;

use weir_cdm::control::{RunReport, StreamReport};
use weir_cdm::time::{self, SECOND, Time, TimeExt, rfc3339, to_nanos};
use weir_query::source::{Missing, MissingKind as Kind, MissingState};

use crate::model::{CoveredSpan, GatewayRow, GatewayState, Loss, LossKind};

/// For at most this long after a clean shutdown a gateway is taken to be down. Later it may be
/// collecting again with no uplink.
const MAX_PRESUMED_DOWN: Duration = Duration::from_secs(60);
/// Silence never means "nothing to send" for longer, whatever the keep-alive.
const MAX_SILENCE: Duration = Duration::from_secs(3 * 60);

/// Missing readings, timed from `from` to `to`. `None` at either end means no bound.
#[derive(Debug)]
struct Hole {
    state: MissingState,
    kind: Kind,
    from: Option<Time>,
    to: Option<Time>,
    cause: String,
}

/// Returns a hole without an end, because devices' clocks can run ahead, so an outstanding frame
/// may hold readings of any later time.
fn outstanding(from: Option<Time>, kind: Kind, cause: impl Into<String>) -> Hole {
    Hole { state: MissingState::Outstanding, kind, from, to: None, cause: cause.into() }
}

/// Returns the missing stretches that touch the window: every lost one, and at most one that is
/// outstanding, which has the earliest start and the most informative cause of all that are.
pub(crate) fn missing(
    gateway: &GatewayRow,
    stream: &str,
    spans: &[CoveredSpan],
    losses: &[Loss],
    window: &Range<Time>,
    now: Time,
) -> Vec<Missing> {
    let (waiting, lost): (Vec<_>, Vec<_>) = holes(gateway, stream, spans, now)
        .into_iter()
        .partition(|hole| hole.state == MissingState::Outstanding);
    let from = waiting.iter().map(|hole| hole.from).min().flatten();
    let waiting = waiting.into_iter().next().map(|first| Hole { from, ..first });
    let dropped = losses.iter().map(hole_of_loss);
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

/// Returns the time before which no reading is outstanding, or `None` if those of any time may be.
pub(crate) fn known_until(
    gateway: &GatewayRow,
    stream: &str,
    spans: &[CoveredSpan],
    now: Time,
) -> Option<Time> {
    let holes =
        holes(gateway, stream, spans, now).into_iter().filter(|hole| hole.state == MissingState::Outstanding);
    holes.map(|hole| hole.from).fold(Some(now), Option::min)
}

/// Returns what a replica may lack if it cannot be compared with its primary, which is anything from any gateway.
pub(crate) fn missing_from_replica() -> Missing {
    Missing {
        gateway: "*".into(),
        stream: "*".into(),
        state: MissingState::Outstanding,
        kind: Kind::Backlog,
        from: None,
        to: None,
        cause: "this answer is from a replica, which may lag behind its primary".into(),
    }
}

fn hole_of_loss(&Loss { from, to, messages, kind }: &Loss) -> Hole {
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
        LossKind::Damaged if messages == 0 => {
            (Kind::Other, "the store was damaged, so some numbers have only their totals".into())
        }
        LossKind::Damaged => (
            Kind::Other,
            format!(
                "the store was damaged, so {messages} readings of text are lost, and numbers may have only their totals"
            ),
        ),
    };
    Hole { state: MissingState::Lost, kind, from: Some(from), to: Some(to), cause }
}

fn unobserved(from: Option<Time>, to: Option<Time>) -> Hole {
    let cause = "the gateway was not listening to its devices, so readings may have been missed".into();
    Hole { state: MissingState::Lost, kind: Kind::Unobserved, from, to, cause }
}

/// Returns how long a broker waits for a client with a keep-alive of so many seconds.
fn broker_timeout(keep_alive: u32) -> Duration {
    Duration::from_millis(1_500) * keep_alive
}

/// Returns how long the gateway's silence counts as "nothing to send".
fn silence_allowed(gateway: &GatewayRow) -> Duration {
    gateway.link.as_ref().map_or(MAX_SILENCE, |link| broker_timeout(link.keep_alive).min(MAX_SILENCE))
}

/// Returns the time of the last contact with a gateway that is online, if that is too long ago.
///
/// Central sees no pings. But the broker would have published the will of a gateway that it had not
/// heard within its timeout, so a gateway that is online was in contact no longer ago than that.
fn silent_since(gateway: &GatewayRow, now: Time) -> Option<Time> {
    let keep_alive = gateway.link.as_ref().map(|link| link.actual_keep_alive.unwrap_or(link.keep_alive));
    let last_ping = keep_alive.map(|keep_alive| now.minus(broker_timeout(keep_alive)));
    let last_contact = gateway.last_contact.max(last_ping)?;
    (now.since(last_contact) > silence_allowed(gateway)).then_some(last_contact)
}

/// Returns what may be missing because of the gateway's state. Readings that it has not sent are
/// timed no earlier than `frontier`. `has_moved_on` says that the newest run that it reported has ended.
fn hole_of_state(gateway: &GatewayRow, frontier: Time, has_moved_on: bool, now: Time) -> Option<Hole> {
    let since = |time: Option<Time>| {
        time.map(|time| format!(" since {}", rfc3339(time::floor(time, SECOND)))).unwrap_or_default()
    };
    let presumed_down = to_nanos(MAX_PRESUMED_DOWN.min(silence_allowed(gateway))).unsigned_abs();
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

/// Returns all the holes but the stored losses. The most informative cause comes first.
fn holes(gateway: &GatewayRow, stream: &str, spans: &[CoveredSpan], now: Time) -> Vec<Hole> {
    let runs = || spans.chunk_by(|a, b| a.run == b.run);
    let empty_report = StreamReport::default();
    let report = match (&gateway.report, gateway.state) {
        (_, GatewayState::Revoked) => &empty_report,
        _ if gateway.is_duplicate(now) => {
            let cause = "two gateways have this id, and only one at a time can deliver";
            return vec![outstanding(None, Kind::Offline, cause)];
        }
        (Some(report), _) => {
            report.streams.iter().find(|report| report.name == stream).unwrap_or(&empty_report)
        }
        (None, GatewayState::Imported) => return runs().flat_map(holes_of_imported_run).collect(),
        (None, _) => return vec![outstanding(None, Kind::Offline, "the gateway has not reported yet")],
    };
    let mut holes = Vec::new();
    let spans_of = |run| runs().find(|spans| spans[0].run == run).unwrap_or_default();
    let is_stream_reported = !report.name.is_empty();
    if is_stream_reported {
        // A span that reaches past the end of the reported run is newer than the report.
        let newest = report
            .runs
            .first()
            .and_then(|&RunReport(run, end, _)| spans_of(run).last().filter(|span| span.positions.end > end));
        let frontier = newest.map_or(report.watermark, |span| span.watermark).saturating_sub(report.lateness);
        let has_moved_on = report.runs.first().is_none_or(|&RunReport(_, _, closed)| closed)
            || newest.is_some_and(|span| span.closed);
        holes.extend(hole_of_state(gateway, frontier, has_moved_on, now));
        let times = gateway.link.iter().flat_map(|link| &link.unobserved);
        holes.extend(times.filter(|time| time.to.is_none()).map(|time| unobserved(time.from, None)));
        let unobserved_since = holes.iter().find(|hole| hole.kind == Kind::Unobserved).map(|hole| hole.from);
        if let Some(from) =
            unobserved_since.filter(|_| gateway.link.as_ref().is_some_and(|link| link.has_local_queue))
        {
            holes.push(outstanding(
                from,
                Kind::Offline,
                "readings may wait for the gateway at its devices' broker",
            ));
        }
    }
    for (index, &listed) in report.runs.iter().enumerate() {
        let is_newest = index == 0;
        holes.extend(holes_of_listed_run(spans_of(listed.0), listed, report, gateway.state, is_newest));
    }
    for spans in runs() {
        match report.runs.iter().find(|listed| listed.0 == spans[0].run) {
            // The run is closed, so the gateway will send nothing beyond the end that it reports.
            Some(&RunReport(_, end, true)) => holes.extend(holes_of_abandoned_run(spans, end)),
            // The run is still open, so what it lacks is outstanding, and the loop above has added that.
            Some(_) => {}
            // The gateway no longer lists the run, so whatever it lacks, from position 0 on, is lost.
            None => holes.extend(holes_of_abandoned_run(spans, 0)),
        }
    }
    holes
}

/// Returns the spans on either side of each gap in a run. A gap at the run's start has no span before it.
fn gaps(spans: &[CoveredSpan]) -> impl Iterator<Item = (Option<&CoveredSpan>, &CoveredSpan)> {
    std::iter::once(None)
        .chain(spans.iter().map(Some))
        .zip(spans)
        .filter(|(_, after)| after.positions.start > 0)
}

/// Returns the holes in a run whose frames came from a file. They are outstanding, as another file may fill them.
fn holes_of_imported_run(spans: &[CoveredSpan]) -> Vec<Hole> {
    let gap =
        gaps(spans).next().map(|_| outstanding(None, Kind::Backlog, "frames are missing from the sequence"));
    let tail = spans.last().filter(|span| !span.closed).map(|span| {
        outstanding(Some(span.watermark), Kind::Backlog, "the run's last frame has not been stored")
    });
    gap.into_iter().chain(tail).collect()
}

/// Returns what is outstanding of a run that the report lists, with the position `end` that it had reached.
fn holes_of_listed_run(
    spans: &[CoveredSpan],
    RunReport(_, end, closed): RunReport,
    report: &StreamReport,
    state: GatewayState,
    is_newest: bool,
) -> Vec<Hole> {
    // Every position before `covered_until` is stored or known to be lost.
    let unbroken = spans.first().filter(|span| span.positions.start == 0);
    let covered_until = unbroken.map_or(0, |span| span.positions.end);
    let uncovered_from = unbroken.map(|span| span.watermark.saturating_sub(report.lateness));
    let mut holes = Vec::new();
    if covered_until < end {
        holes.push(outstanding(
            report.backlog_from.map(|from| uncovered_from.map_or(from, |other| other.min(from))),
            Kind::Backlog,
            "a backlog of frames is on its way",
        ));
    }
    let ended = spans.last().is_some_and(|span| span.closed && span.positions.end > end);
    let has_gap = spans.last().is_some_and(|span| span.positions.end > covered_until.max(end));
    let quiet = is_newest && report.idle && covered_until <= end;
    let stopped = is_newest && state == GatewayState::Stopped;
    // An open run may have readings that are newer than the report, unless something shows that it has none.
    if !closed && (has_gap || !(ended || quiet || stopped)) {
        let from = if is_newest && covered_until <= end {
            Some(report.watermark.saturating_sub(report.lateness))
        } else {
            uncovered_from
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

/// Returns as lost what is absent from position `from` on, of a run that the gateway will send no more of.
fn holes_of_abandoned_run(spans: &[CoveredSpan], from: u64) -> Vec<Hole> {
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
        .map(|span| lost(Some(span.watermark), span.next_run_seen_at));
    gaps.chain(tail).collect()
}
