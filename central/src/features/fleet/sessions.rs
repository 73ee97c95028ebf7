//! What this process remembers of its exchange with each gateway, and the requests that it sends them.
//!
//! An *order* tells a gateway what to run: a stream's *policy* (its settings), a *deployment* (the code that
//! merges readings) or *steering* (the controller's changes to policies). Each has a version, which the gateway
//! repeats in its status message, the *report*. MQTT may lose any message. So while a gateway owes a report, or
//! has not carried out an order, a *reminder* asks it to report, with exponential backoff. The report shows what
//! to send again.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::modules::DecoderOrder;
use weir_cdm::control::site::SiteOrder;
use weir_cdm::control::{Control, Report, encode};
use weir_cdm::time::{Time, TimeExt, to_nanos};
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::duplicates::{BootHistory, Sighting};
use super::policies::record_running_policy;
use crate::database::{Reader, Transaction};
use crate::features::effects::Effects;
use crate::features::sites::requests;
use crate::model::{Deployment, GatewayRow, GatewayState};
use crate::repository::{controller, deployments, gateways, sites, sources};

/// The same request is not sent to a gateway more often than this.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_REMINDER_DELAY: Duration = Duration::from_secs(10);
const MAX_REMINDER_DOUBLINGS: u32 = 8;
/// How long gateways are asked to pause for each quarter of the inbox that is full.
const PAUSE_MILLISECONDS_PER_QUARTER: u32 = 10_000;

/// The wait between two requests for a stream's missing frames: at first, and how often it doubles.
const FIRST_GAP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_GAP_DOUBLINGS: u32 = 10;

/// Holds the *chains*, the state against which gateways code their next frames.
pub(crate) trait ChainKeeper {
    /// Returns whether a gateway may count on central to keep its chains.
    fn keeps_chains(&self, gateway: &str, now: Time) -> bool;
    fn forget_chains(&mut self, gateway: &str);
}

/// The sessions with all gateways. Nothing here is stored, so a restart begins them afresh.
pub(crate) struct Sessions {
    /// A random number that changes whenever the store may have lost data. A gateway that sees a new
    /// one checks again which of its messages the store has, even those that were acknowledged.
    pub(super) epoch: u32,
    by_gateway: HashMap<String, Session>,
}

#[derive(Default)]
struct Session {
    latest_report: Option<ReportId>,
    boots: BootHistory,
    /// `None` unless a report is wanted.
    reminder: Option<Reminder>,
    /// The requests of the last [`MIN_REQUEST_INTERVAL`], and when each was sent.
    recent_requests: Vec<(Publication, Time)>,
    /// For each stream whose latest chained frame has shown a gap.
    gap_requests: HashMap<String, GapRequests>,
}

#[derive(Clone, Copy)]
struct GapRequests {
    count: u32,
    last_sent: Time,
}

/// A gateway numbers its reports, from the start again at each boot.
#[derive(Clone, Copy)]
struct ReportId {
    boot: u32,
    number: u32,
}

#[derive(Clone, Copy)]
struct Reminder {
    /// How many reminders have gone unanswered.
    sent: u32,
    due: Time,
}

impl Reminder {
    fn after(sent: u32, now: Time) -> Self {
        Self { sent, due: now.plus(FIRST_REMINDER_DELAY * (1 << sent.min(MAX_REMINDER_DOUBLINGS))) }
    }
}

impl Sessions {
    pub fn new(epoch: u32) -> Self {
        Self { epoch, by_gateway: HashMap::new() }
    }

    fn session(&mut self, gateway: &str) -> &mut Session {
        self.by_gateway.entry(gateway.into()).or_default()
    }

    pub fn remove(&mut self, gateway: &str) {
        self.by_gateway.remove(gateway);
    }

    /// Lets every request be sent again at once. Call it when queued messages have been rolled back.
    pub fn forget_requests(&mut self) {
        for session in self.by_gateway.values_mut() {
            session.recent_requests.clear();
            session.gap_requests.clear();
        }
    }

    /// Lets every request to one gateway be sent again at once.
    pub(super) fn forget_requests_to(&mut self, gateway: &str) {
        self.session(gateway).recent_requests.clear();
    }

    /// Takes note of a report, and returns what its boot number shows. `None` if a later report has overtaken it.
    pub(super) fn note_report(&mut self, gateway: &str, report: &Report, now: Time) -> Option<Sighting> {
        let session = self.session(gateway);
        if session
            .latest_report
            .is_some_and(|latest| latest.boot == report.boot && report.number < latest.number)
        {
            return None;
        }
        session.latest_report = Some(ReportId { boot: report.boot, number: report.number });
        Some(session.boots.handle_report(report.boot, now))
    }

    /// Returns when the first reminder is due. `None` if no gateway owes a report.
    pub fn next_deadline(&self) -> Option<Time> {
        self.by_gateway.values().filter_map(|session| session.reminder).map(|reminder| reminder.due).min()
    }

    /// Returns the ids of the gateways whose reminders are due, sorted.
    pub fn due_for_reminder(&self, now: Time) -> Vec<String> {
        let is_due = |session: &Session| session.reminder.is_some_and(|reminder| reminder.due <= now);
        let due = self.by_gateway.iter().filter(|(_, session)| is_due(session));
        let mut gateways: Vec<_> = due.map(|(gateway, _)| gateway.clone()).collect();
        gateways.sort();
        gateways
    }

    /// Asks again for reports that have not come. Asking a gateway that is offline costs it nothing.
    pub fn send_reminders(&mut self, effects: &mut Effects, now: Time) {
        for gateway in self.due_for_reminder(now) {
            if let Some(reminder) = &mut self.session(&gateway).reminder {
                *reminder = Reminder::after(reminder.sent + 1, now);
            }
            self.request(effects, &gateway, Control::Hello, now);
        }
    }

    /// Starts the gateway's reminder, unless it is running.
    pub(super) fn expect_report(&mut self, gateway: &str, now: Time) {
        self.session(gateway).reminder.get_or_insert(Reminder::after(0, now));
    }

    /// Sends a message, unless the same was sent a moment ago.
    pub fn request(&mut self, effects: &mut Effects, gateway: &str, message: Control, now: Time) {
        self.publish(effects, gateway, Publication::new(message.topic(gateway), encode(&message)), now);
    }

    fn publish(&mut self, effects: &mut Effects, gateway: &str, message: Publication, now: Time) {
        let recent = &mut self.session(gateway).recent_requests;
        // The distance counts both ways, as the clock may have been set back.
        recent.retain(|(_, sent)| now.abs_diff(*sent) < to_nanos(MIN_REQUEST_INTERVAL).unsigned_abs());
        if recent.iter().all(|(earlier, _)| *earlier != message) {
            effects.outgoing.push(message.clone());
            recent.push((message, now));
        }
    }

    /// Returns whether a stream's missing frames may be asked for now, and if so counts the request. Every frame
    /// of a broken chain shows the same gap, so the wait doubles until a frame arrives in order.
    pub fn allow_gap_request(&mut self, gateway: &str, stream: &str, now: Time) -> bool {
        let requests = &mut self.session(gateway).gap_requests;
        let earlier = requests.get(stream).copied();
        let is_allowed = earlier.is_none_or(|GapRequests { count, last_sent }| {
            let wait = FIRST_GAP_INTERVAL * (1 << (count - 1).min(MAX_GAP_DOUBLINGS));
            now.abs_diff(last_sent) >= to_nanos(wait).unsigned_abs()
        });
        if is_allowed {
            let count = earlier.map_or(1, |earlier| earlier.count.saturating_add(1));
            requests.insert(stream.into(), GapRequests { count, last_sent: now });
        }
        is_allowed
    }

    /// Notes that a chained frame has arrived with nothing missing before it.
    pub fn handle_frame_in_order(&mut self, gateway: &str, stream: &str) {
        if let Some(session) = self.by_gateway.get_mut(gateway) {
            session.gap_requests.remove(stream);
        }
    }

    /// Asks for a report, now and until one comes.
    pub fn request_report(&mut self, effects: &mut Effects, gateway: &str, now: Time) {
        self.expect_report(gateway, now);
        self.request(effects, gateway, Control::Hello, now);
    }

    /// Asks for a report from each gateway that could send one, and for which `is_own` holds.
    pub fn request_reports(
        &mut self,
        db: &Reader,
        effects: &mut Effects,
        is_own: impl Fn(&str) -> bool,
        now: Time,
    ) -> Result<()> {
        for gateway in gateways::all(db)? {
            if !matches!(gateway.state, GatewayState::Revoked | GatewayState::Imported) && is_own(&gateway.id)
            {
                self.request_report(effects, &gateway.id, now);
            }
        }
        Ok(())
    }

    /// Asks a gateway to hold back its readings, if a quarter or more of central's queue of incoming messages is
    /// full. `fill` is from 0 to 1.
    pub fn request_pause(&mut self, effects: &mut Effects, gateway: &str, fill: f64, now: Time) {
        let quarters = (4.0 * fill) as u32;
        if quarters > 0 && check_name("", gateway).is_ok() {
            self.request(effects, gateway, Control::Pause(quarters * PAUSE_MILLISECONDS_PER_QUARTER), now);
        }
    }

    /// As [`Sessions::reconcile`], with the gateway's stored report. Returns whether the gateway is online.
    pub fn reconcile_if_online(
        &mut self,
        tx: &Transaction<'_>,
        effects: &mut Effects,
        gateway: &str,
        now: Time,
    ) -> Result<bool> {
        tx.lock_gateway(gateway)?;
        let Some(online) = find_online(tx, gateway)? else { return Ok(false) };
        self.reconcile(tx, effects, &online, now)?;
        Ok(true)
    }

    /// Sends what follows from a gateway's answer about a request: a release, or the next command.
    pub(super) fn advance_requests(
        &mut self,
        tx: &Transaction<'_>,
        effects: &mut Effects,
        gateway: &str,
        now: Time,
    ) -> Result<()> {
        let orders = requests::due_orders(tx, gateway, now)?;
        if orders.is_empty() {
            // This stops the reminder, unless something else is outstanding.
            return self.reconcile_if_online(tx, effects, gateway, now).map(drop);
        }
        self.expect_report(gateway, now);
        self.send_site_orders(effects, gateway, &orders, now);
        Ok(())
    }

    fn send_site_orders(&mut self, effects: &mut Effects, gateway: &str, orders: &[SiteOrder], now: Time) {
        for order in orders {
            self.publish(effects, gateway, Publication::new(order.topic(gateway), encode(order)), now);
        }
    }

    /// Sends each policy, deployment, steering and setup that is newer than the gateway's report shows, and its open
    /// requests. The gateway's reminder runs while there is any, and stops otherwise.
    pub(super) fn reconcile(
        &mut self,
        tx: &Transaction<'_>,
        effects: &mut Effects,
        known: &GatewayRow,
        now: Time,
    ) -> Result<()> {
        let (gateway, Some(report)) = (known.id.as_str(), &known.report) else { return Ok(()) };
        let mut site_orders = Vec::new();
        // A gateway of the first release knows none of these.
        if let Some(link) = &known.link {
            let setup = sites::plan(tx, gateway)?.setup;
            site_orders.extend((setup.version > link.setup.version).then_some(SiteOrder::Setup(setup)));
            site_orders.extend(requests::due_orders(tx, gateway, now)?);
        }
        let mut orders = reconcile_policies(tx, gateway, report)?;
        for Deployment { version, decoder, module, .. } in deployments::latest(tx, gateway)? {
            if version <= known.deployed(decoder.as_deref()).version {
                continue;
            }
            match decoder {
                None => orders.push(Control::Deploy { version, module }),
                Some(name) if known.link.is_some() => {
                    site_orders.push(SiteOrder::Decoder(DecoderOrder { name, version, module }));
                }
                Some(_) => {}
            }
        }
        let steer = controller::state(tx, gateway)?.steer;
        if steer.version > report.steering {
            orders.push(Control::Steer(steer));
        }
        if !site_orders.is_empty() || orders.iter().any(|order| !matches!(order, Control::Describe(_))) {
            self.expect_report(gateway, now);
        } else {
            self.session(gateway).reminder = None;
        }
        for order in orders {
            self.request(effects, gateway, order, now);
        }
        self.send_site_orders(effects, gateway, &site_orders, now);
        Ok(())
    }
}

fn find_online(db: &Reader, gateway: &str) -> Result<Option<GatewayRow>> {
    Ok(gateways::find(db, gateway)?
        .filter(|known| known.state == GatewayState::Online && known.report.is_some()))
}

/// Returns an order for each stream that lacks its wanted policy, and a request for the text of each
/// running policy that central does not know. A report carries only the checksums of policies.
fn reconcile_policies(tx: &Transaction<'_>, gateway: &str, report: &Report) -> Result<Vec<Control>> {
    let mut orders = Vec::new();
    for source in sources::of_gateway(tx, gateway)? {
        let Some(stream) = report.streams.iter().find(|stream| stream.name == source.stream) else {
            continue;
        };
        let is_running = |text: &String| crc32fast::hash(text.as_bytes()) == stream.policy_checksum;
        let refused_version = stream.policy_error.as_ref().map_or(0, |(version, _)| *version);
        if source.wanted_version > refused_version.max(stream.policy_version) {
            orders.push(Control::Policy {
                stream: source.stream,
                version: source.wanted_version,
                text: source.wanted_policy,
            });
        } else if !source.running_policy.as_ref().is_some_and(is_running) {
            match source.wanted_policy.filter(is_running) {
                Some(text) => record_running_policy(tx, gateway, &source.stream, &text)?,
                None => orders.push(Control::Describe(source.stream)),
            }
        }
    }
    Ok(orders)
}
