//! Commands to a site's devices, and questions to its gateway.
//!
//! [`weir_cdm::control::site`] explains how tickets keep a command from being published twice or late. Central's part is
//! to release a command for one ticket only, and to store that before it says so. A gateway gets its commands one at a
//! time, so that an older setpoint never follows a newer one.

use anyhow::Result;
use weir_cdm::billing::Tariff;
use weir_cdm::control::encode;
use weir_cdm::control::site::{MAX_COMMAND_BYTES, Outcome, Release, Request, SiteOrder};
use weir_cdm::time::{DAY, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::topic::{check_name, is_publishable};

use crate::api::{CommandRequest, RequestState, RequestStatus, UntakenTopic};
use crate::database::{Reader, Transaction};
use crate::features::targets;
use crate::model::{BadRequest, GatewayRow, StoredRequest, bad_request};
use crate::repository::{gateways, requests};

const DEFAULT_EXPIRY_NANOS: i64 = 5 * MINUTE;
const MAX_EXPIRY_NANOS: i64 = DAY;
/// For this long after a released command has expired, its gateway is still asked what came of it.
const MAX_INQUIRY_NANOS: i64 = 7 * DAY;
const MAX_WAITING_PER_GATEWAY: usize = 100;
/// How many of the latest requests the list of commands is taken from.
const LISTED_REQUESTS: usize = 200;

/// What a gateway can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Logs,
    Topics,
}

/// Stores a command for each gateway that its targets select. Call it through [`crate::hub::Hub::order_each`].
pub fn send_command(tx: &Transaction<'_>, command: &CommandRequest, now: Time) -> Result<Vec<RequestStatus>> {
    add_command(tx, command, now, false, now)
}

/// The expiry counts from `sent`. `is_owed` says that the outcome is to be published.
pub(super) fn add_command(
    tx: &Transaction<'_>,
    command: &CommandRequest,
    sent: Time,
    is_owed: bool,
    now: Time,
) -> Result<Vec<RequestStatus>> {
    let request = check_command(command)?;
    let lifetime = command.expires.map_or(DEFAULT_EXPIRY_NANOS, |expires| expires.nanos());
    if !(SECOND..=MAX_EXPIRY_NANOS).contains(&lifetime) {
        bad_request!("a command expires after 1s to 24h");
    }
    targets::check(tx, &command.to)?;
    let selected = targets::resolve(tx, &command.to)?;
    if selected.is_empty() {
        bad_request!("no gateway matches {:?}; `weir gateway list` shows them", command.to.join(","));
    }
    let mut statuses = Vec::new();
    for gateway in selected {
        tx.lock_gateway(&gateway.id)?;
        let earlier =
            command.id.as_ref().map(|key| requests::find_by_key(tx, &gateway.id, key)).transpose()?.flatten();
        let stored = match earlier {
            Some(earlier) if earlier.request == request => earlier,
            Some(_) => bad_request!("{} has had another command with this id", gateway.id),
            None => {
                let expires = sent.saturating_add(lifetime);
                add(
                    tx,
                    &gateway,
                    StoredRequest {
                        key: command.id.clone(),
                        expires,
                        ..new_request(&gateway, request.clone(), now)
                    },
                    is_owed,
                )?
            }
        };
        statuses.push(status(&stored, now));
    }
    Ok(statuses)
}

fn check_command(CommandRequest { topic, payload, hex, id, .. }: &CommandRequest) -> Result<Request> {
    if !is_publishable(topic) {
        bad_request!("a command's topic has 1 to 1024 bytes, and no wildcard or control character");
    }
    id.iter().try_for_each(|id| check_name("a command's id", id)).map_err(BadRequest)?;
    let bytes = match hex {
        true => hex::decode(payload)
            .map_err(|error| BadRequest(format!("the payload is not hexadecimal: {error}")))?,
        false => payload.clone().into_bytes(),
    };
    if bytes.len() > MAX_COMMAND_BYTES {
        bad_request!("a command's payload may have {MAX_COMMAND_BYTES} bytes");
    }
    Ok(Request::Publish(topic.clone(), bytes.into()))
}

/// Stores a question for a gateway. Call it through [`crate::hub::Hub::order`].
pub fn ask(tx: &Transaction<'_>, gateway: &str, question: Question, now: Time) -> Result<RequestStatus> {
    let known = gateways::require(tx, gateway)?;
    targets::check(tx, std::slice::from_ref(&known.id))?;
    tx.lock_gateway(gateway)?;
    let request = match question {
        Question::Logs => Request::Logs,
        Question::Topics => Request::Topics,
    };
    Ok(status(&add(tx, &known, new_request(&known, request, now), false)?, now))
}

fn new_request(gateway: &GatewayRow, request: Request, now: Time) -> StoredRequest {
    let (gateway, expires) = (gateway.id.clone(), now.saturating_add(DEFAULT_EXPIRY_NANOS));
    StoredRequest { id: 0, gateway, key: None, request, created: now, expires, release: None, outcome: None }
}

/// Stores a request. One that the gateway cannot take is stored as refused, so that it holds up no other gateway's.
fn add(
    tx: &Transaction<'_>,
    gateway: &GatewayRow,
    request: StoredRequest,
    is_owed: bool,
) -> Result<StoredRequest> {
    let waiting = close_expired(tx, &gateway.id, request.created)?;
    let mut stored = requests::add(tx, request, is_owed)?;
    let refusal = if gateway.report.is_some() && gateway.link.is_none() {
        "the gateway runs the first release, and needs an upgrade".into()
    } else if waiting.iter().filter(|other| other.expires > stored.created).count() >= MAX_WAITING_PER_GATEWAY
    {
        format!("{MAX_WAITING_PER_GATEWAY} requests wait for the gateway already")
    } else {
        return Ok(stored);
    };
    stored.outcome = Some(Outcome::Refused(refusal));
    requests::update(tx, &stored)?;
    Ok(stored)
}

/// Closes the requests about which the gateway is no longer asked, and returns the others.
fn close_expired(tx: &Transaction<'_>, gateway: &str, now: Time) -> Result<Vec<StoredRequest>> {
    let mut open = requests::open(tx, gateway)?;
    let is_over = |request: &mut StoredRequest| {
        now >= request.expires.saturating_add(if request.release.is_some() { MAX_INQUIRY_NANOS } else { 0 })
    };
    for request in open.extract_if(.., is_over) {
        requests::update(tx, &StoredRequest { outcome: request.outcome_at(now), ..request })?;
    }
    Ok(open)
}

/// Returns what to send a gateway for its open requests.
pub(crate) fn due_orders(tx: &Transaction<'_>, gateway: &str, now: Time) -> Result<Vec<SiteOrder>> {
    let mut orders = Vec::new();
    let mut is_command_under_way = false;
    for request in close_expired(tx, gateway, now)? {
        if request.is_command() && now < request.expires && std::mem::replace(&mut is_command_under_way, true)
        {
            continue;
        }
        orders.push(match request.release {
            Some(release) => SiteOrder::Release(release),
            None => SiteOrder::Request(request.wire_id(), request.request),
        });
    }
    Ok(orders)
}

fn find_open(db: &Reader, gateway: &str, wire_id: i64) -> Result<Option<StoredRequest>> {
    Ok(requests::open(db, gateway)?.into_iter().find(|request| request.wire_id() == wire_id))
}

/// Releases a command for a ticket, unless it has expired or has been released.
pub(crate) fn handle_ticket(
    tx: &Transaction<'_>,
    gateway: &str,
    id: i64,
    ticket: u64,
    now: Time,
) -> Result<()> {
    match find_open(tx, gateway, id)? {
        Some(request) if request.is_command() && request.release.is_none() && now < request.expires => {
            let within_millis = request.expires.abs_diff(now) / MILLISECOND.unsigned_abs();
            requests::update(
                tx,
                &StoredRequest { release: Some(Release { id, ticket, within_millis }), ..request },
            )
        }
        _ => Ok(()),
    }
}

pub(crate) fn handle_outcome(tx: &Transaction<'_>, gateway: &str, id: i64, outcome: Outcome) -> Result<()> {
    let Some(request) = find_open(tx, gateway, id)? else { return Ok(()) };
    requests::update(tx, &StoredRequest { outcome: Some(outcome), ..request })
}

pub fn find_request(db: &Reader, number: i64, now: Time) -> Result<Option<RequestStatus>> {
    Ok(requests::find(db, number)?.map(|request| status(&request, now)))
}

/// Returns the latest commands, newest first.
pub fn latest_commands(db: &Reader, now: Time) -> Result<Vec<RequestStatus>> {
    let latest = requests::latest(db, LISTED_REQUESTS)?;
    Ok(latest.iter().filter(|request| request.is_command()).map(|request| status(request, now)).collect())
}

pub(super) fn status(stored: &StoredRequest, now: Time) -> RequestStatus {
    let command =
        if let Request::Publish(topic, payload) = &stored.request { Some((topic, payload)) } else { None };
    let mut status = RequestStatus {
        number: stored.id,
        id: stored.key.clone(),
        gateway: stored.gateway.clone(),
        topic: command.map(|(topic, _)| topic.clone()),
        payload: command.map(|(_, payload)| payload.as_slice().into()),
        created: rfc3339(stored.created),
        expires: rfc3339(stored.expires),
        state: RequestState::Answered,
        cause: None,
        lines: None,
        topics: None,
        has_more: false,
        billed_bytes: None,
    };
    match stored.outcome_at(now) {
        None => status.state = RequestState::Pending,
        Some(Outcome::Published) => status.state = RequestState::Published,
        Some(Outcome::Refused(cause)) => {
            (status.state, status.cause) = (RequestState::NotDelivered, Some(cause))
        }
        Some(Outcome::Logs(lines)) => status.lines = Some(lines),
        Some(Outcome::Topics(topics, has_more)) => {
            let topics = topics.into_iter().map(|seen| UntakenTopic {
                samples: seen.samples.iter().map(|sample| sample.as_slice().into()).collect(),
                topic: seen.topic,
                messages: seen.messages,
            });
            (status.topics, status.has_more) = (Some(topics.collect()), has_more);
        }
        Some(_) => status.state = RequestState::Unknown,
    }
    if status.state == RequestState::Answered {
        // A question and its answer cost what a frame of that size and its acknowledgement do.
        status.billed_bytes = Some(Tariff::new(&stored.gateway, "").billed(encode(&stored.outcome).len()));
    }
    status
}
