//! Central's Prometheus metrics.

use std::collections::BTreeSet;

use weir_query::source::{MissingKind, MissingState};
use weir_service::metrics::Metrics;

use crate::api::{Fleet, GatewayState};
use crate::hub::Counts;

pub fn text(counts: Counts, unsent: u64, (conflicts, alarms): (usize, usize), fleet: &Fleet) -> String {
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
        unsent,
    );
    out.counter("items_total", "Items stored.", &[], counts.items);
    out.gauge("conflicts", "Sets of demands that the controller cannot all meet.", &[], conflicts as u64);
    out.gauge("alarms_raised", "Alarms that have not been cleared.", &[], alarms as u64);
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
            gateway.module_error.is_some().into(),
        );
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
            let kind = format!("{:?}", budget.kind).to_lowercase();
            let labels = [labels[0], ("kind", &kind)];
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
