//! The gateway's HTTP server: `/healthz` for a supervisor, and `/metrics` for Prometheus.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use weir_cdm::control::link::Condition;
use weir_cdm::ledger::Ledger;
use weir_mqtt::Meter;
use weir_service::http::Limits;
use weir_service::metrics::{CONTENT_TYPE, Metrics};
use weir_service::origin;

use super::{blocking, load, now};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::stream::Stream;

const MAX_CONNECTIONS: usize = 64;

/// What the handlers read their answers from.
#[derive(Clone)]
struct Sources {
    gateway: Arc<Gateway>,
    meter: Arc<Meter>,
    /// Whether central has answered on the link that is up.
    heard: Arc<AtomicBool>,
    /// Whether the server listens only on this machine.
    loopback: bool,
}

/// Serves until it is dropped.
pub(super) struct HttpServer(JoinHandle<()>);

impl HttpServer {
    /// Opens the port that the config names. Returns `None` if it names none.
    pub async fn bind(config: &Config) -> Result<Option<TcpListener>> {
        match config.http {
            Some(address) => Ok(Some(weir_mqtt::bind(address, "http").await?)),
            None => Ok(None),
        }
    }

    pub fn start(
        listener: TcpListener,
        gateway: &Arc<Gateway>,
        meter: &Arc<Meter>,
        heard: &Arc<AtomicBool>,
    ) -> Self {
        let loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
        let sources =
            Sources { gateway: gateway.clone(), meter: meter.clone(), heard: heard.clone(), loopback };
        let routes = axum::Router::new()
            .route("/healthz", get(health))
            .route("/metrics", get(metrics))
            .with_state(sources);
        let limits = Limits { max_connections: MAX_CONNECTIONS, ..Limits::default() };
        Self(tokio::spawn(weir_service::http::serve(listener, None, routes, limits)))
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Answers 503 if the gateway needs an operator's help. An uplink that is down does not count, as the
/// gateway is made for that. Nor does a condition that it has found a way around, which is only listed.
async fn health(State(sources): State<Sources>) -> (StatusCode, String) {
    const NEEDING_HELP: [&str; 3] =
        [Condition::DUPLICATE_ID, Condition::FRAME_STUCK, Condition::STREAM_FAILED];
    let gateway = sources.gateway;
    let (refusal, conditions) =
        blocking(move || (gateway.intake().status().refusal, gateway.conditions())).await;
    let needs_help = conditions.iter().any(|condition| NEEDING_HELP.contains(&condition.kind.as_str()));
    let (status, mut text) = match refusal {
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("devices are being held back: {cause}\n")),
        None if needs_help => (StatusCode::SERVICE_UNAVAILABLE, String::new()),
        None => (StatusCode::OK, "ok\n".into()),
    };
    for condition in conditions {
        text += &format!("{condition}\n");
    }
    (status, text)
}

async fn metrics(
    State(sources): State<Sources>,
    headers: HeaderMap,
) -> Result<([(header::HeaderName, &'static str); 1], String), (StatusCode, String)> {
    origin::check(&headers, sources.loopback).map_err(|cause| (StatusCode::FORBIDDEN, cause))?;
    let text = blocking(move || gather(&sources))
        .await
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

/// Returns every metric in Prometheus's text format. It reads the spool, so it blocks.
fn gather(Sources { gateway, meter, heard, .. }: &Sources) -> Result<String> {
    let mut out = Metrics::new("weir_gateway");
    let counts = gateway.intake().status().counts;
    out.counter("messages_total", "Messages journalled.", &[], counts.messages);
    out.counter("message_bytes_total", "Their size as MQTT packets.", &[], counts.bytes);
    out.counter("unmatched_messages_total", "Messages on no stream's topic.", &[], counts.unmatched);
    out.counter(
        "sink_messages_total",
        "Messages of central's sinks that were left out.",
        &[],
        counts.from_sinks,
    );
    for (direction, bytes) in [("sent", meter.sent()), ("received", meter.received())] {
        out.counter(
            "uplink_bytes_total",
            "Bytes on the uplink, with encryption and all headers.",
            &[("direction", direction)],
            bytes,
        );
    }
    out.counter(
        "uplink_connections_total",
        "Connections and datagram sessions made.",
        &[],
        meter.connections.load(Relaxed),
    );
    out.counter("uplink_resumed_total", "TLS sessions resumed.", &[], meter.resumed_sessions.load(Relaxed));
    out.gauge("uplink_up", "Whether central answers.", &[], heard.load(Relaxed).into());
    out.gauge("uplink_transport", "The transport in use.", &[("transport", gateway.transport().name())], 1);
    out.gauge("spool_bytes", "What counts toward spool.max_size.", &[], gateway.spool.size()?);
    out.gauge(
        "module_failed",
        "Whether the module last chosen is not running.",
        &[],
        gateway.modules.has_error().into(),
    );
    for condition in gateway.conditions() {
        out.gauge("condition", "Present while /healthz names it.", &[("kind", &condition.kind)], 1);
    }
    out.fractional_counter(
        "cpu_seconds_total",
        "CPU time used.",
        &[],
        load::cpu_seconds().unwrap_or_default(),
    );
    out.gauge("resident_bytes", "Memory in use.", &[], load::resident_bytes().unwrap_or_default());
    let budgets = gateway.budget.status();
    let own = budgets.own.map(|(_, spending)| spending);
    for (source, spending) in [("config", own), ("central", budgets.granted)] {
        if let Some(spending) = spending {
            out.gauge(
                "budget_bytes",
                "What the budget allows in this window.",
                &[("source", source)],
                spending.limit,
            );
            out.gauge(
                "budget_spent_bytes",
                "What has been metered in it.",
                &[("source", source)],
                spending.spent,
            );
        }
    }
    for stream in gateway.streams() {
        gather_stream(&mut out, gateway, &stream)?;
    }
    Ok(out.text())
}

fn gather_stream(out: &mut Metrics, gateway: &Gateway, stream: &Stream) -> Result<()> {
    let labels = [("stream", stream.name.as_str())];
    let backlog = gateway.spool.backlog(&stream.name)?;
    out.gauge("backlog_frames", "Frames that are unsent or await an answer.", &labels, backlog.frames);
    out.gauge("backlog_bytes", "Their size.", &labels, backlog.bytes);
    out.gauge("journal_bytes", "The journal's size.", &labels, stream.journal.size());
    out.counter(
        "journal_written_bytes_total",
        "Bytes appended to the journal.",
        &labels,
        stream.journal.bytes_written(),
    );
    let written = stream.journal.next_position();
    let lag = gateway.lag(stream, now());
    out.gauge("lag_seconds", "How far the module is behind the journal.", &labels, lag.as_secs());
    let status = stream.status();
    out.histogram("latency_seconds", "From a message's arrival to the module.", &labels, &status.latency);
    out.gauge(
        "duty_percent",
        "The time that the stream may work.",
        &labels,
        (100.0 * gateway.load.decision(&stream.name).throttle.duty) as u64,
    );
    out.counter(
        "coarsened_frames_total",
        "Frames that a budget made coarser.",
        &labels,
        status.coarsened_frames,
    );
    out.gauge(
        "lag_messages",
        "Journalled records that the module has not been given.",
        &labels,
        written.saturating_sub(status.read_to),
    );
    out.gauge("policy_version", "The version of the policy that runs.", &labels, status.policy.version);
    out.counter("frame_bytes_total", "The size of the frames made.", &labels, status.frame_bytes);
    for (cause, count) in Ledger::NAMES.into_iter().zip(status.ledger.counts()) {
        out.counter(
            "ledger_total",
            "What became of messages, rows and values.",
            &[labels[0], ("cause", cause)],
            count,
        );
    }
    for (cause, count) in status.causes().iter() {
        out.counter(
            "causes_total",
            "Values left out and rows retimed, by cause.",
            &[labels[0], ("effect", cause.effect().name()), ("cause", cause.name())],
            count,
        );
    }
    Ok(())
}
