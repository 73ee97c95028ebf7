//! What the gateway reports, and when. Reports are paid for, so a steady gateway sends none.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::{Report, RunReport, Spending, StreamReport};

use super::{Elapsed, patience};
use crate::{Gateway, lock};

/// The spool's setting that holds the epoch of the last central to answer a full report.
pub const COMPARED_WITH: &str = "compared with";
const MOST_RUNS_LISTED: usize = 1_000;
/// Notices alone cause a report this often at most.
const NOTICE_INTERVAL: Duration = Duration::from_secs(3_600);

/// Spending alone causes a report at each twentieth of a budget, if that is this many bytes.
const LEAST_SPENDING_TOLD: u64 = 30_000;

#[derive(Default)]
pub struct Reporter {
    number: u32,
    asked: bool,
    full: bool,
    /// The last report, while it is unanswered, and when it was sent.
    awaited: Option<(Report, Elapsed)>,
    attempts: u32,
    /// The parts of the last report whose change calls for another.
    told: Report,
    told_backlog: bool,
    notices_due: Elapsed,
}

impl Reporter {
    pub fn start_over(&mut self) {
        (self.asked, self.awaited, self.attempts) = (true, None, 0);
    }

    pub fn ask(&mut self, full: bool) {
        self.asked = true;
        self.full |= full;
    }

    pub fn is_waiting(&self) -> bool {
        self.asked || self.awaited.is_some()
    }

    pub fn awaited(&self, boot: u32, number: u32) -> Option<(Report, Elapsed)> {
        self.awaited.clone().filter(|(report, _)| (report.boot, report.number) == (boot, number))
    }

    /// `backlog_grew` if the answer showed that central lacks frames which it once had.
    pub fn handle_answered(&mut self, backlog_grew: bool) {
        let was_full = self.awaited.take().is_some_and(|(report, _)| report.full);
        self.full &= !was_full;
        self.attempts = 0;
        self.asked |= backlog_grew;
    }

    pub fn poll(&mut self, gateway: &Gateway, now: Elapsed, link_bytes: u64) -> Result<Option<Report>> {
        let outline = outline(gateway);
        let unanswered =
            self.awaited.as_ref().is_some_and(|(_, sent)| now >= *sent + patience(self.attempts));
        let has_news = || -> Result<bool> {
            let notices = now >= self.notices_due
                && gateway.streams().iter().any(|stream| !stream.state().notices.is_empty());
            Ok(outline != self.told
                || notices
                || (self.told_backlog && gateway.spool.next_waiting(0)?.is_none()))
        };
        // News waits for the last report's answer, so that a silent central is not paid for.
        if !(self.asked || unanswered || (self.awaited.is_none() && has_news()?)) {
            return Ok(None);
        }
        self.number = self.number.wrapping_add(1);
        let compared_with = gateway.spool.setting(COMPARED_WITH)?;
        let mut report = Report {
            boot: gateway.boot,
            number: self.number,
            full: self.full || compared_with.is_none(),
            software: env!("CARGO_PKG_VERSION").into(),
            link_bytes,
            compared_with,
            ..outline.clone()
        };
        fill_in_spending(&mut report, gateway);
        let unanswered_streams = self.awaited.as_ref().map_or(&[][..], |(report, _)| &report.streams);
        for stream in &mut report.streams {
            fill_in(stream, gateway, report.full)?;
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
        (self.asked, self.told, self.awaited) = (false, outline, Some((report.clone(), now)));
        Ok(Some(report))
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
    let chosen = gateway.modules.unless_built_in(gateway.modules.current());
    if streams.iter().any(|stream: &StreamReport| !stream.runs.is_empty() && stream.module != chosen) {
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

fn fill_in(report: &mut StreamReport, gateway: &Gateway, full: bool) -> Result<()> {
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
    let listed = runs
        .iter()
        .rev()
        .filter(|run| !run.closed || backlog.runs.contains(&run.run) || (full && run.position > 0));
    report.runs.extend(listed.take(MOST_RUNS_LISTED).map(|run| RunReport(run.run, run.position, run.closed)));
    (report.backlog_frames, report.backlog_bytes, report.backlog_from) =
        (backlog.frames, backlog.bytes, backlog.from);
    Ok(())
}
