//! `/metrics`: central's counters and the fleet's state, in Prometheus's text format.
//!
//! The counters are copies that the writer publishes, so a scrape never waits for a write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use weir_query::source::{MissingKind, MissingState};
use weir_service::metrics::{CONTENT_TYPE, Metrics};
use weir_service::now;

use super::AppState;
use super::reply::{HttpError, Reply};
use crate::api::{BudgetKind, Fleet, HealthStatus, SinkStatus};
use crate::features::fleet;
use crate::hub::Counts;
use crate::model::GatewayState;
use crate::repository;
use crate::runtime::queries::QueryRunner;
use crate::transport::{datagram, postgres};

/// Prometheus waits 10 s by default, and an error from central says more than its own timeout would.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(9);

/// Everything that one scrape shows.
struct Sample {
    counts: Counts,
    unsent_messages: u64,
    datagrams: Option<datagram::Counts>,
    conflicts: u64,
    raised_alarms: u64,
    fleet: Fleet,
    queries: QueryRunner,
    sql_port: Option<Arc<postgres::Shared>>,
}

pub async fn scrape(State(app): AppState) -> Reply<Response> {
    let counts = app.writer.counts();
    let unsent_messages = app.outbox.unsent();
    let datagrams = app.datagram_counts.as_ref().map(|counts| *counts.borrow());
    let queries = app.queries.clone();
    let sql_port = app.sql_port.clone();
    let read = app.readers.read(move |store| {
        Ok(render(Sample {
            counts,
            unsent_messages,
            datagrams,
            conflicts: repository::controller::conflicts(store)?.len() as u64,
            raised_alarms: repository::alarms::raised(store)?.len() as u64,
            fleet: fleet::status(store, now())?,
            queries,
            sql_port,
        }))
    });
    let text = tokio::time::timeout(SCRAPE_TIMEOUT, read)
        .await
        .map_err(|_| HttpError::unavailable(format!("the store did not answer in {SCRAPE_TIMEOUT:?}")))??;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}

fn budget_label(kind: BudgetKind) -> &'static str {
    match kind {
        BudgetKind::Config => "config",
        BudgetKind::Central => "central",
        BudgetKind::Pool => "pool",
    }
}

fn render_datagrams(out: &mut Metrics, counts: &datagram::Counts) {
    let traffic = &counts.traffic;
    out.gauge("datagram_sessions", "Open sessions on the datagram link.", &[], counts.sessions);
    out.counter("datagram_sessions_total", "Sessions that were opened.", &[], counts.opened_sessions);
    out.counter(
        "datagram_refused_keys_total",
        "Handshakes with a key that is revoked or unknown.",
        &[],
        counts.refused_keys,
    );
    out.counter(
        "datagram_dropped_messages_total",
        "Whole messages that could not be passed on, in either direction.",
        &[],
        counts.dropped_messages,
    );
    for (direction, datagrams, bytes) in [
        ("sent", traffic.sent_datagrams, traffic.sent_bytes),
        ("received", traffic.received_datagrams, traffic.received_bytes),
    ] {
        let labels = [("direction", direction)];
        out.counter("datagrams_total", "Datagrams on the link.", &labels, datagrams);
        out.counter("datagram_bytes_total", "Their size, without UDP and IP.", &labels, bytes);
    }
    out.counter("resent_datagrams_total", "Datagrams that repeated data.", &[], traffic.resent_datagrams);
    for (cause, count) in [
        ("replayed", traffic.replayed),
        ("forged", traffic.forged),
        ("unknown_session", traffic.unknown_session),
        ("handshake_limit", traffic.handshakes_dropped),
        ("busy", counts.dropped_while_busy),
        ("unsent", counts.unsent),
    ] {
        out.counter("dropped_datagrams_total", "Datagrams dropped, by cause.", &[("cause", cause)], count);
    }
}

fn render_queries(out: &mut Metrics, QueryRunner { counts, replica, .. }: &QueryRunner) {
    let mut servers = vec![("primary", &counts.primary)];
    if let Some(replica) = replica {
        out.gauge(
            "replica_in_use",
            "Whether queries go to the read replica.",
            &[],
            replica.is_in_use().into(),
        );
        servers.extend([("replica", &counts.replica), ("replica_alone", &counts.replica_alone)]);
    }
    for (server, count) in servers {
        let help = "Clients' queries that were answered, by where they ran.";
        out.counter("queries_total", help, &[("server", server)], count.load(Relaxed));
    }
}

fn render_health(out: &mut Metrics, gateway: &str, health: &HealthStatus) {
    let clock_error = health.clock_offset_seconds.unsigned_abs();
    for (name, help, value) in [
        (
            "gateway_free_disk_bytes",
            "The free space for its data, as of its last report.",
            health.free_disk_bytes,
        ),
        (
            "gateway_free_memory_bytes",
            "Its machine's free memory, as of its last report.",
            health.free_memory_bytes,
        ),
        (
            "gateway_cpu_percent",
            "Its machine's load average per core, as of its last report.",
            health.cpu_percent.map(u64::from),
        ),
        (
            "gateway_clock_error_seconds",
            "How far its clock was from central's at its last report.",
            Some(clock_error),
        ),
        ("gateway_uptime_seconds", "How long it had run at its last report.", Some(health.uptime_seconds)),
    ] {
        if let Some(value) = value {
            out.gauge(name, help, &[("gateway", gateway)], value);
        }
    }
}

fn render_sink(out: &mut Metrics, sink: &SinkStatus) {
    let labels = [("sink", sink.name.as_str())];
    for (name, help, value) in [
        ("sink_failing", "Whether the sink's last attempt has failed.", sink.error.is_some().into()),
        ("sink_pending_frames", "Stored frames that are yet to be sent.", sink.pending_frames),
        ("sink_lag_seconds", "The age of the oldest reading that is next to be sent.", sink.lag_seconds),
    ] {
        out.gauge(name, help, &labels, value);
    }
    for (name, help, value) in [
        ("sink_sent_readings_total", "Readings that the target has taken.", sink.sent_readings),
        (
            "sink_coarse_readings_total",
            "Readings that were not known to within their tolerance.",
            sink.coarse_readings,
        ),
        (
            "sink_late_readings_total",
            "Readings that came after a newer one had been sent.",
            sink.late_readings,
        ),
        ("sink_refused_readings_total", "Readings that were refused for good.", sink.refused_readings),
        (
            "sink_expired_messages_total",
            "Messages that retention took before they were sent.",
            sink.expired_messages,
        ),
        (
            "sink_deleted_messages_total",
            "Messages that were deleted before they were sent.",
            sink.deleted_messages,
        ),
    ] {
        out.counter(name, help, &labels, value);
    }
}

fn render(sample: Sample) -> String {
    let Sample { counts, unsent_messages, datagrams, conflicts, raised_alarms, fleet, queries, sql_port } =
        sample;
    let mut out = Metrics::new("weir_central");
    out.counter("frames_total", "Frames and tombstones stored.", &[], counts.frames);
    out.counter("duplicate_frames_total", "Frames that the store had already.", &[], counts.duplicates);
    out.counter(
        "refused_messages_total",
        "Messages that were damaged, over a limit or from a revoked gateway.",
        &[],
        counts.refused,
    );
    out.counter(
        "unsent_messages_total",
        "Messages for which the broker had no room, or that were too large for it.",
        &[],
        unsent_messages,
    );
    out.counter("items_total", "Items stored.", &[], counts.items);
    out.gauge("conflicts", "Sets of demands that the controller cannot all meet.", &[], conflicts);
    out.gauge("alarms_raised", "Alarms that have not been cleared.", &[], raised_alarms);
    render_queries(&mut out, &queries);
    if let Some(port) = &sql_port {
        port.render_metrics(&mut out);
    }
    if let Some(counts) = &datagrams {
        render_datagrams(&mut out, counts);
    }
    fleet.sinks.iter().for_each(|sink| render_sink(&mut out, sink));
    for gateway in &fleet.gateways {
        let labels = [("gateway", gateway.id.as_str())];
        out.gauge(
            "gateway_online",
            "Whether the gateway is connected.",
            &labels,
            (gateway.state == GatewayState::Online).into(),
        );
        let contact = gateway.last_contact.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        out.gauge(
            "gateway_last_contact_seconds",
            "When it was last heard from, in Unix time.",
            &labels,
            contact.map_or(0, |time| time.as_second().unsigned_abs()),
        );
        out.gauge(
            "gateway_module_failed",
            "Whether the module last chosen is not running.",
            &labels,
            gateway.has_module_error().into(),
        );
        if let Some(health) = &gateway.health {
            render_health(&mut out, &gateway.id, health);
        }
        let kinds: BTreeSet<_> = gateway.conditions.iter().map(|condition| condition.kind.as_str()).collect();
        for kind in kinds {
            out.gauge(
                "gateway_condition",
                "Present while `weir status` names it.",
                &[labels[0], ("kind", kind)],
                1,
            );
        }
        for budget in &gateway.budgets {
            let labels = [labels[0], ("kind", budget_label(budget.kind))];
            out.gauge("budget_limit_bytes", "What it may spend in this day or month.", &labels, budget.limit);
            out.gauge("budget_spent_bytes", "What it has spent, as last reported.", &labels, budget.spent);
        }
        for stream in &gateway.streams {
            let labels = [labels[0], ("stream", stream.name.as_str())];
            out.gauge(
                "stream_lagging",
                "Whether it lags in its journal under load.",
                &labels,
                stream.lagging.into(),
            );
            out.counter("frame_bytes_total", "The size of the frames stored.", &labels, stream.frame_bytes);
            out.gauge(
                "backlog_frames",
                "Frames at the gateway, as of its last report.",
                &labels,
                stream.backlog_frames,
            );
            out.gauge(
                "policy_version",
                "The version of the policy that runs.",
                &labels,
                stream.policy_version,
            );
            let lost = stream.missing.iter().filter(|missing| missing.state == MissingState::Lost);
            let (unobserved, lost): (Vec<_>, Vec<_>) =
                lost.partition(|missing| missing.kind == MissingKind::Unobserved);
            out.gauge(
                "lost_ranges",
                "Stretches of time from which readings are lost.",
                &labels,
                lost.len() as u64,
            );
            out.gauge(
                "unobserved_ranges",
                "Stretches of time in which the gateway was not listening, so that readings may have been missed.",
                &labels,
                unobserved.len() as u64,
            );
            for (cause, count) in &stream.ledger {
                out.gauge(
                    "ledger",
                    "What became of messages, rows and values.",
                    &[labels[0], labels[1], ("cause", cause)],
                    *count,
                );
            }
        }
    }
    out.text()
}
