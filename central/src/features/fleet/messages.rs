//! Handles what a gateway publishes on `status/<gateway>`, which is everything but its frames of readings.
//!
//! That is its *report* of what it runs and has yet to send, word that it has gone, a stream's *policy*
//! (settings), alarms, answers to requests, and word that it cannot supply raw readings that central asked for. It also asks here,
//! chunk by chunk, for a *relay module*: WebAssembly code for reading and merging payloads, which an admin has
//! deployed to it.

use anyhow::{Context, Result, bail};
use weir_cdm::control::site::SiteMessage;
use weir_cdm::control::{self, Control, Digest, MODULE_CHUNK_BYTES, Status};
use weir_cdm::time::Time;

use super::policies::record_running_policy;
use super::reports::{Reported, handle_report};
use super::sessions::{ChainKeeper, Sessions};
use crate::database::Transaction;
use crate::features::alarms;
use crate::features::effects::{Effects, Event};
use crate::features::sites::requests;
use crate::model::GatewayState;
use crate::repository::{deployments, gateways};

/// Records that a gateway was heard from, adding it if it is new. Returns its state, or fails if it is revoked.
pub(crate) fn admit(tx: &Transaction<'_>, gateway: &str, now: Time) -> Result<GatewayState> {
    check_admitted(gateways::touch(tx, [gateway].into(), now)?[gateway])
}

/// Returns a gateway's state, or fails if central takes no messages from a gateway in that state.
pub(crate) fn check_admitted(state: GatewayState) -> Result<GatewayState> {
    match state {
        GatewayState::Revoked => bail!("the gateway is revoked; `weir gateway add` lets it back in"),
        state => Ok(state),
    }
}

/// Decodes one status message, stores what it says, and queues the answer.
pub(crate) fn handle_status(
    tx: &Transaction<'_>,
    sessions: &mut Sessions,
    chains: &mut impl ChainKeeper,
    effects: &mut Effects,
    gateway: &str,
    payload: &[u8],
    now: Time,
) -> Result<()> {
    if let Ok(message) = control::decode(payload) {
        admit(tx, gateway, now)?;
        return handle_site_message(tx, sessions, effects, gateway, message, now);
    }
    let status = control::decode(payload)?;
    admit(tx, gateway, now)?;
    match status {
        Status::Report(report) => {
            let link = control::link::decode_link(payload)?;
            handle_report(tx, sessions, chains, effects, gateway, Reported { report, link }, now)?;
        }
        Status::Offline | Status::Stopped => {
            let state = if status == Status::Stopped { GatewayState::Stopped } else { GatewayState::Offline };
            gateways::set_state(tx, gateway, state, now)?;
            sessions.forget_requests_to(gateway);
            if state == GatewayState::Stopped {
                // A request now would cost the departing gateway bytes. The reminder finds one that is back.
                sessions.expect_report(gateway, now);
            } else {
                // This may be the MQTT will of a connection that the gateway has since replaced.
                sessions.request_report(effects, gateway, now);
            }
        }
        Status::Policy { stream, text } => record_running_policy(tx, gateway, &stream, &text)?,
        Status::Want { digest, offset } => send_module_chunk(tx, effects, gateway, digest, offset)?,
        Status::Alarms(_) => bail!("the details of its alarms cannot be read"),
        Status::Unavailable(fetch, cause) => {
            effects.events.push(Event::Unavailable { gateway: gateway.into(), fetch, cause });
        }
    }
    Ok(())
}

fn handle_site_message(
    tx: &Transaction<'_>,
    sessions: &mut Sessions,
    effects: &mut Effects,
    gateway: &str,
    message: SiteMessage,
    now: Time,
) -> Result<()> {
    match message {
        SiteMessage::Alarms(sent) => {
            alarms::record(tx, gateway, &sent, now)?;
            effects.changes.alarms_added = true;
            effects.send(gateway, &Control::Heard(sent.iter().map(|(number, ..)| *number).collect()));
            return Ok(());
        }
        SiteMessage::Ticket(id, ticket) => requests::handle_ticket(tx, gateway, id, ticket, now)?,
        SiteMessage::Outcome(id, outcome) => requests::handle_outcome(tx, gateway, id, outcome)?,
        _ => bail!("it is of a kind that this version does not know"),
    }
    sessions.advance_requests(tx, effects, gateway, now)
}

/// Sends the part of a module that starts at `offset`, if the module is in one of the gateway's latest deployments.
fn send_module_chunk(
    tx: &Transaction<'_>,
    effects: &mut Effects,
    gateway: &str,
    digest: Digest,
    offset: u64,
) -> Result<()> {
    let mut offers = deployments::latest(tx, gateway)?.into_iter().filter_map(|deployment| deployment.module);
    if offers.any(|offer| offer.digest == digest && offset < offer.size) {
        let bytes = deployments::module_chunk(tx, &digest, offset as u32)?
            .filter(|bytes| bytes.len() <= MODULE_CHUNK_BYTES)
            .context("the module is not in the store")?;
        effects.send(gateway, &Control::Chunk { digest, offset, bytes: bytes.into() });
    }
    Ok(())
}
