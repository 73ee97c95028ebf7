//! What the gateway reports, and when. Reports are paid for, so a steady gateway sends none.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::link::{Condition, LinkReport};
use weir_cdm::control::{Report, RunReport, Spending, StreamReport};

use super::Elapsed;
use super::backoff::{Throttle, retry_timeout};
use super::comparison::Comparison;
use crate::spool::Run;
use crate::{Gateway, lock};

/// The spool's setting that holds the epoch of the last central to answer a full report.
pub const COMPARED_WITH: &str = "compared with";
const MOST_RUNS_LISTED: usize = 1_000;
/// From this many repetitions of a report on, the operator is told.
const NOTABLE_ATTEMPTS: u32 = 2;
/// Notices alone cause a report this often at most.
const NOTICE_INTERVAL: Duration = Duration::from_secs(3_600);

/// Spending alone causes a report at each twentieth of a budget, if that is this many bytes.
const LEAST_SPENDING_TOLD: u64 = 30_000;

/// A report as it was sent.
#[derive(Clone)]
pub struct Sent {
    pub report: Report,
    pub link: LinkReport,
    pub at: Elapsed,
}

/// The parts of the link's report whose change calls for another.
#[derive(Default, PartialEq)]
struct LinkOutline {
    kinds_of_condition: Vec<String>,
    listening_changes: u64,
}

#[derive(Default)]
pub struct Reporter {
    asked: bool,
    /// Central may lack runs that the gateway thinks are delivered.
    wants_comparison: bool,
    comparison: Option<Comparison>,
    /// The last report, while it is unanswered.
    awaited: Option<Sent>,
    attempts: u32,
    /// The parts of the last report whose change calls for another.
    told: Report,
    told_backlog: bool,
    told_link: LinkOutline,
    /// Keeps a condition or a local broker that comes and goes from causing report after report.
    link_news: Throttle,
    notices_due: Elapsed,
}

impl Reporter {
    pub fn start_over(&mut self) {
        (self.asked, self.awaited, self.attempts) = (true, None, 0);
    }

    pub fn ask(&mut self) {
        self.asked = true;
    }

    pub fn is_waiting(&self) -> bool {
        self.asked || self.awaited.is_some()
    }

    pub fn condition(&self) -> Option<Condition> {
        (self.attempts >= NOTABLE_ATTEMPTS).then(|| {
            let message =
                "central does not answer; check that it runs, and that the broker lets this gateway publish";
            Condition::new(Condition::UNANSWERED, message)
        })
    }

    pub fn awaited(&self, boot: u32, number: u32) -> Option<Sent> {
        self.awaited.clone().filter(|sent| (sent.report.boot, sent.report.number) == (boot, number))
    }

    /// Takes the answer of the central that has this epoch. `backlog_grew` if it lacks frames which it
    /// once had. Returns whether every run has now been compared with it.
    pub fn handle_answered(&mut self, epoch: u32, backlog_grew: bool) -> bool {
        let Some(Sent { report, .. }) = self.awaited.take() else { return false };
        self.attempts = 0;
        let is_same_central =
            self.comparison.as_mut().is_some_and(|comparison| comparison.handle_answered(epoch));
        let is_compared = is_same_central && report.full;
        if is_compared || !is_same_central {
            self.comparison = None;
        }
        self.wants_comparison =
            !is_compared && (report.full || report.compared_with != Some(epoch) || is_same_central);
        self.asked |= backlog_grew || self.wants_comparison;
        is_compared
    }

    /// `link` lacks only the times without listening. The answer is to fit in `max_bytes`.
    pub fn poll(
        &mut self,
        gateway: &Gateway,
        mut link: LinkReport,
        now: Elapsed,
        link_bytes: u64,
        max_bytes: usize,
    ) -> Result<Option<&Sent>> {
        let outline = outline(gateway);
        let link_outline = LinkOutline {
            kinds_of_condition: link.conditions.iter().map(|condition| condition.kind.clone()).collect(),
            listening_changes: lock(&gateway.listening).changes(),
        };
        let has_link_news = link_outline != self.told_link && self.link_news.allows(now);
        let unanswered =
            self.awaited.as_ref().is_some_and(|sent| now >= sent.at + retry_timeout(self.attempts));
        let has_news = || -> Result<bool> {
            let notices = now >= self.notices_due
                && gateway.streams().iter().any(|stream| !stream.state().notices.is_empty());
            Ok(outline != self.told
                || has_link_news
                || notices
                || (self.told_backlog && gateway.spool.next_waiting(0)?.is_none()))
        };
        // News waits for the last report's answer, so that a silent central is not paid for.
        if !(self.asked || unanswered || (self.awaited.is_none() && has_news()?)) {
            return Ok(None);
        }
        let compared_with = gateway.spool.setting(COMPARED_WITH)?;
        if self.comparison.is_none() && (self.wants_comparison || compared_with.is_none()) {
            self.comparison = Some(Comparison::begin(&gateway.spool, MOST_RUNS_LISTED)?);
        }
        let page =
            self.comparison.as_mut().map(|comparison| comparison.next_page(max_bytes)).unwrap_or_default();
        let mut report = Report {
            boot: gateway.boot,
            number: gateway.reports_sent.fetch_add(1, Relaxed).wrapping_add(1),
            full: page.is_last,
            software: env!("CARGO_PKG_VERSION").into(),
            link_bytes,
            compared_with,
            ..outline.clone()
        };
        fill_in_spending(&mut report, gateway);
        let unanswered_streams = self.awaited.as_ref().map_or(&[][..], |sent| &sent.report.streams);
        for stream in &mut report.streams {
            fill_in(stream, gateway, page.runs)?;
            if stream.notices.is_empty() {
                stream.notices = unanswered_streams
                    .iter()
                    .filter(|other| other.name == stream.name)
                    .flat_map(|other| other.notices.clone())
                    .collect();
            }
        }
        let configured =
            |name: &str| gateway.stream(name).is_some_and(|stream| stream.state().configured.is_some());
        report.streams.retain(|stream| !stream.runs.is_empty() || configured(&stream.name));
        if report.streams.iter().any(|stream| !stream.notices.is_empty()) {
            self.notices_due = now + NOTICE_INTERVAL;
        }
        self.told_backlog = report.streams.iter().any(|stream| stream.backlog_frames > 0);
        self.attempts += u32::from(unanswered);
        if has_link_news && !self.asked {
            self.link_news.record(now, 0);
        }
        link.unobserved = lock(&gateway.listening).report(report.full);
        self.asked = false;
        self.told = outline;
        self.told_link = link_outline;
        Ok(Some(self.awaited.insert(Sent { report, link, at: now })))
    }
}

/// The parts of a report that central has to hear of when they change.
fn outline(gateway: &Gateway) -> Report {
    let streams = gateway.streams();
    let streams = streams.iter().map(|stream| {
        let live = stream.journal.live();
        let state = stream.state();
        StreamReport {
            name: stream.name.clone(),
            policy_version: state.running.version,
            policy_checksum: crc32fast::hash(state.running.own_text().as_bytes()),
            policy_error: state.policy_error.clone(),
            module: state.module,
            runs: live.iter().map(|&(run, _)| RunReport(run, 0, false)).collect(),
            idle: state.idle && live.is_some_and(|(_, next)| next == state.read_to),
            lateness: state.lateness,
            lagging: state.lagging,
            message_size: state.received.0.min(1),
            ..StreamReport::default()
        }
    });
    let (streams, mut choice): (Vec<_>, _) = (streams.collect(), gateway.modules.choice());
    // A deployment is not dealt with until every stream has switched.
    let chosen = |stream: &str| gateway.modules.unless_built_in(gateway.modules.current(stream));
    if streams
        .iter()
        .any(|stream: &StreamReport| !stream.runs.is_empty() && stream.module != chosen(&stream.name))
    {
        choice.deployment = choice.deployment.saturating_sub(1);
    }
    let mut report =
        Report { deployment: choice.deployment, module_error: choice.error, streams, ..Report::default() };
    fill_in_spending(&mut report, gateway);
    let round = |spending: &mut Spending| spending.spent /= (spending.limit / 20).max(LEAST_SPENDING_TOLD);
    report.own_budget.iter_mut().map(|own| &mut own.1).chain(&mut report.granted).for_each(round);
    Report { upkeep: 0, ..report }
}

/// Central takes bytes back only once it has both the orders' version and what was spent under them.
fn fill_in_spending(report: &mut Report, gateway: &Gateway) {
    let (steer, purse) = (lock(&gateway.steer), lock(&gateway.purse));
    (report.steering, report.own_budget) = (steer.version, purse.own());
    (report.granted, report.upkeep) = (purse.granted(), purse.upkeep());
}

/// Lists the runs that have something to deliver, and those that are to be compared.
fn fill_in(report: &mut StreamReport, gateway: &Gateway, to_compare: &[(String, u32)]) -> Result<()> {
    let mut journalled = Vec::new();
    // In this order, so that a commit in between makes the report more cautious, not less.
    if let Some(stream) = gateway.stream(&report.name) {
        journalled = stream.journal.runs();
        let mut state = stream.state();
        report.watermark = state.watermark;
        report.message_size = state.received.1.checked_div(state.received.0).unwrap_or_default();
        report.notices = state.notices.drain(..).collect();
    }
    let runs = gateway.spool.runs(&report.name)?;
    let backlog = gateway.spool.backlog(&report.name)?;
    // Those that the worker has not yet entered in the spool are still to come.
    journalled.retain(|run| report.runs.iter().all(|live| live.0 != *run));
    report.runs.extend(journalled.into_iter().rev().map(|run| RunReport(run, 0, false)));
    report.runs.retain(|live| runs.iter().all(|run| run.run != live.0));
    let is_to_compare =
        |run: &Run| to_compare.iter().any(|(stream, other)| *stream == report.name && *other == run.run);
    let is_listed = |run: &&Run| !run.closed || backlog.runs.contains(&run.run) || is_to_compare(run);
    let listed = runs.iter().rev().filter(is_listed).take(MOST_RUNS_LISTED);
    report.runs.extend(listed.map(|run| RunReport(run.run, run.position, run.closed)));
    (report.backlog_frames, report.backlog_bytes, report.backlog_from) =
        (backlog.frames, backlog.bytes, backlog.from);
    Ok(())
}
