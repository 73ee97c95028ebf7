//! Decides when the gateway sends central a report, and keeps track of the answer.
//!
//! Reports are paid for, so a steady gateway sends none. One goes out on connecting, on request, when the
//! last has timed out, and when something has changed that central has to know.
//!
//! A *report* is the gateway's status message to central, the server, over a link that is billed by the byte.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::Report;
use weir_cdm::control::link::{Condition, Inheritance, LinkReport};
use weir_cdm::control::modules::ModulesReport;
use weir_cdm::control::site::{Remote, SetupReport};

use super::backoff::{RateLimiter, retry_timeout};
use super::comparison::RunComparison;
use super::notice_pacer::NoticePacer;
use super::report::StreamView;
use super::{Elapsed, report};
use crate::gateway::Gateway;

/// The key of the spool's setting that holds the epoch of the last central with which every run was compared.
pub(super) const COMPARED_WITH_KEY: &str = "compared with";
/// From this many timeouts in a row on, the operator is told.
const NOTABLE_TIMEOUTS: u32 = 2;
/// A connected gateway reports at least this often, so that the health which central shows is not stale.
const HEALTH_INTERVAL: Duration = Duration::from_secs(12 * 3_600);
/// The longest that a comparison's next page waits for the frames that the last one has shown to be missing.
const MAX_PAGE_WAIT: Duration = Duration::from_secs(30);
/// A report lists one inheritance for each so many bytes that a message may have. One takes about 40, and they only
/// save bytes, so they must not make a report too large to arrive.
const MESSAGE_BYTES_PER_INHERITANCE: usize = 256;

#[derive(Clone)]
pub(super) struct SentReport {
    pub report: Report,
    pub link: LinkReport,
    pub sent_at: Elapsed,
}

/// The parts of the link's report whose change calls for another report.
#[derive(Default, PartialEq)]
struct LinkOutline {
    condition_kinds: Vec<String>,
    listening_changes: u64,
}

#[derive(Default)]
pub(super) struct Reporter {
    /// Whether the next poll sends a report even if nothing has changed.
    is_requested: bool,
    /// Whether central may lack runs that the gateway thinks are delivered, so that all have to be compared.
    needs_comparison: bool,
    comparison: Option<RunComparison>,
    /// Set while the comparison's next page waits for the backlog to go. Every run with a backlog is listed in each
    /// report, which would otherwise grow with every page.
    next_page_by: Option<Elapsed>,
    /// The last report, while it is unanswered.
    awaited: Option<SentReport>,
    /// The number of reports in a row that have timed out.
    timeouts: u32,
    last_outline: Report,
    last_link_outline: LinkOutline,
    /// Whether the last report showed a backlog. If so, central is told when it is gone.
    last_had_backlog: bool,
    /// Keeps a condition, or a local broker, that comes and goes from causing report after report.
    link_reports: RateLimiter,
    pub notices: NoticePacer,
    /// `None` until a report has had the machine's health.
    health_due: Option<Elapsed>,
    /// What the last report said of central's setup, of `[remote]` and of the decoders.
    last_setup: (SetupReport, Remote, ModulesReport),
    /// How many messages each stream had received before the last report.
    last_received: BTreeMap<String, u64>,
    /// The spool's inheritances that were in a report which central has answered.
    told_inheritances: Vec<Inheritance>,
}

impl Reporter {
    /// Forgets the unanswered report and requests a new one, for a new connection.
    pub fn start_over(&mut self) {
        self.is_requested = true;
        self.awaited = None;
        self.timeouts = 0;
    }

    /// Has the next poll send a report, unless one is about to follow with the next page of a comparison.
    pub fn request_report(&mut self) {
        self.is_requested |= self.next_page_by.is_none();
    }

    /// Returns whether a report is still to be sent or answered.
    pub fn is_waiting(&self) -> bool {
        self.is_requested || self.awaited.is_some() || self.next_page_by.is_some()
    }

    /// Returns when the unanswered report times out, and when news that is held back may be reported.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        std::iter::once(self.link_reports.allowed_at())
            .chain(self.notices.deadlines())
            .chain(self.health_due)
            .chain(self.timeout_at())
            .chain(self.next_page_by)
    }

    fn timeout_at(&self) -> Option<Elapsed> {
        Some(self.awaited.as_ref()?.sent_at + retry_timeout(self.timeouts))
    }

    /// Returns a warning if reports keep going unanswered.
    pub fn condition(&self) -> Option<Condition> {
        (self.timeouts >= NOTABLE_TIMEOUTS).then(|| {
            let message =
                "central does not answer; check that it runs, that the link loses little, and that the broker lets this gateway publish";
            Condition::new(Condition::UNANSWERED, message)
        })
    }

    /// Returns the unanswered report, if it has this boot and number.
    pub fn awaited(&self, boot: u32, number: u32) -> Option<SentReport> {
        self.awaited.clone().filter(|sent| sent.report.boot == boot && sent.report.number == number)
    }

    /// Notes that the central with this epoch has answered. `has_backlog_grown` says that it lacks frames
    /// which it once had. Returns whether this completes the comparison of every run with that central.
    pub fn handle_answered(&mut self, epoch: u32, has_backlog_grown: bool) -> bool {
        let Some(SentReport { report, link, sent_at }) = self.awaited.take() else { return false };
        self.told_inheritances.extend(link.inheritances);
        self.timeouts = 0;
        let is_page_accepted =
            self.comparison.as_mut().is_some_and(|comparison| comparison.handle_answered(epoch));
        let is_complete = is_page_accepted && report.full;
        if is_page_accepted && !is_complete {
            // There are more pages.
            self.needs_comparison = true;
        } else {
            self.comparison = None;
            // A comparison starts over if central has restarted, during the last one or since.
            self.needs_comparison = !is_complete && (report.full || report.compared_with != Some(epoch));
        }
        if has_backlog_grown && self.comparison.is_some() {
            self.next_page_by = Some(sent_at + MAX_PAGE_WAIT);
        } else if has_backlog_grown || self.needs_comparison {
            self.is_requested = true;
        }
        is_complete
    }

    /// Returns the report to send now, if one is due. `link` lacks its unobserved times and inheritances.
    /// The report lists few enough runs for central's answer to fit in `max_bytes`.
    pub fn poll(
        &mut self,
        gateway: &Gateway,
        view: StreamView<'_>,
        mut link: LinkReport,
        now: Elapsed,
        link_bytes: u64,
        max_bytes: usize,
    ) -> Result<Option<&SentReport>> {
        if let Some(deadline) = self.next_page_by
            && (now >= deadline || !gateway.spool.has_backlog(view.last_released)?)
        {
            self.is_requested = true;
        }
        let has_timed_out = self.timeout_at().is_some_and(|timeout_at| now >= timeout_at);
        let is_forced = self.is_requested || has_timed_out;
        // News waits for the last report's answer, so that reports to a silent central are few.
        if !is_forced && self.awaited.is_some() {
            return Ok(None);
        }
        // This is read before the outline, so that it never counts a message which came after an idle outline.
        let received = received_messages(gateway);
        let outline = report::outline(gateway, view);
        let link_outline = LinkOutline {
            condition_kinds: link.conditions.iter().map(|condition| condition.kind.clone()).collect(),
            listening_changes: gateway.listening.changes(),
        };
        let has_link_news = link_outline != self.last_link_outline && self.link_reports.allows(now);
        let setup = (link.setup.clone(), link.remote.clone(), link.modules.clone());
        if !is_forced
            && !has_link_news
            && setup == self.last_setup
            && !self.has_gateway_news(gateway, view, &outline, now)?
        {
            return Ok(None);
        }

        let mut report = self.build_report(gateway, view, &outline, link_bytes, max_bytes)?;
        self.add_notices(gateway, &mut report, now, max_bytes);
        link.health = gateway.machine().map(|machine| machine.health());
        self.health_due = link.health.map(|_| now + HEALTH_INTERVAL);
        self.last_setup = setup;
        link.unobserved = gateway.listening.report(report.full);
        link.inheritances = self.untold_inheritances(gateway, max_bytes)?;
        if has_timed_out {
            self.timeouts += 1;
        }
        if has_link_news && !self.is_requested {
            self.link_reports.record(now, 0);
        }
        self.is_requested = false;
        self.next_page_by = None;
        self.last_had_backlog = report.streams.iter().any(|stream| stream.backlog_frames > 0);
        self.last_outline = outline;
        self.last_received = received;
        self.last_link_outline = link_outline;
        Ok(Some(self.awaited.insert(SentReport { report, link, sent_at: now })))
    }

    fn add_notices(&mut self, gateway: &Gateway, report: &mut Report, now: Elapsed, max_bytes: usize) {
        let (for_each_stream, in_all) = self.notices.limits(now, max_bytes);
        let mut count = 0;
        for listed in &mut report.streams {
            if let Some(stream) = gateway.stream(&listed.name) {
                listed.notices = stream.notices.first(for_each_stream.min(in_all - count));
                count += listed.notices.len();
            }
        }
        self.notices.handle_sent(count, now);
    }

    /// Returns the newest of the inheritances that central has not been told of, as many as `max_bytes` allows.
    fn untold_inheritances(&mut self, gateway: &Gateway, max_bytes: usize) -> Result<Vec<Inheritance>> {
        let mut inheritances = gateway.spool.inheritances()?;
        self.told_inheritances.retain(|told| inheritances.contains(told));
        inheritances.retain(|inheritance| !self.told_inheritances.contains(inheritance));
        let left_out = inheritances.len().saturating_sub(max_bytes / MESSAGE_BYTES_PER_INHERITANCE);
        Ok(inheritances.split_off(left_out))
    }

    /// Returns whether anything but the link has changed enough to call for a report.
    fn has_gateway_news(
        &self,
        gateway: &Gateway,
        view: StreamView<'_>,
        outline: &Report,
        now: Elapsed,
    ) -> Result<bool> {
        let has_changed = if gateway.is_closing() {
            self.without_ends_of_runs(gateway, outline.clone()) != self.last_outline
        } else {
            *outline != self.last_outline
        };
        if has_changed {
            return Ok(true);
        }
        if self.notices.is_due(gateway, now) || self.health_due.is_some_and(|due| now >= due) {
            return Ok(true);
        }
        Ok(self.last_had_backlog && !gateway.spool.has_backlog(view.last_released)?)
    }

    /// Takes out of an outline what follows from the gateway's stopping. Central learns that from each run's
    /// last frame and from the goodbye. It is still news that a stream which was idle has had messages.
    fn without_ends_of_runs(&self, gateway: &Gateway, mut outline: Report) -> Report {
        let received = received_messages(gateway);
        for (stream, last) in outline.streams.iter_mut().zip(&self.last_outline.streams) {
            stream.runs.clone_from(&last.runs);
            stream.idle = last.idle && received.get(&stream.name) == self.last_received.get(&stream.name);
            stream.lateness = stream.lateness.max(last.lateness);
        }
        outline
    }

    /// Fills in an outline, with the next page of runs if a comparison is in progress.
    fn build_report(
        &mut self,
        gateway: &Gateway,
        view: StreamView<'_>,
        outline: &Report,
        link_bytes: u64,
        max_bytes: usize,
    ) -> Result<Report> {
        let compared_with = gateway.spool.setting(COMPARED_WITH_KEY)?;
        if self.comparison.is_none() && (self.needs_comparison || compared_with.is_none()) {
            self.comparison = Some(RunComparison::begin(&gateway.spool)?);
        }
        let page =
            self.comparison.as_mut().map(|comparison| comparison.next_page(max_bytes)).unwrap_or_default();
        let mut report = Report {
            boot: gateway.boot,
            number: gateway.link.next_report_number(),
            full: page.is_last,
            software: env!("CARGO_PKG_VERSION").into(),
            link_bytes,
            compared_with,
            ..outline.clone()
        };
        report::add_spending(&mut report, gateway);
        for stream in &mut report.streams {
            report::add_stream_details(stream, gateway, view, page.runs)?;
        }
        // A stream that has left the config file is reported only while it has runs to list.
        report.streams.retain(|stream| !stream.runs.is_empty() || gateway.is_configured(&stream.name));
        Ok(report)
    }
}

/// Returns how many messages each stream has received since the start.
fn received_messages(gateway: &Gateway) -> BTreeMap<String, u64> {
    let names = gateway.streams().into_iter().map(|stream| stream.name.clone());
    names.map(|name| (name.clone(), gateway.intake().received(&name).messages)).collect()
}
