//! Central's half of the conversation with gateways, as a state machine over the store.

mod duplicates;
mod frames;
mod orders;
mod reports;
mod seat;
mod status;
mod steering;
mod unobserved;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow, bail};
use weir_cdm::control::{self, Control, Fetch, MODULE_CHUNK_BYTES, Status};
use weir_cdm::frame::Slice;
use weir_cdm::time::{SECOND, Time};
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

pub use orders::FetchPlan;
pub use seat::Term;
pub use status::{all_conditions, controller, fleet};

use crate::api::GatewayState;
use crate::ingest::Ingest;
use crate::store::{Store, Tables, is_retryable};
use duplicates::Boots;
use frames::{Acks, Sender};

/// The same request is not sent to a gateway more often than this.
const REQUEST_INTERVAL: i64 = 2 * SECOND;

pub struct Hub {
    store: Store,
    state: State,
}

#[derive(Default)]
struct State {
    epoch: u32,
    seat: seat::Seat,
    ingest: Ingest,
    peers: HashMap<String, Peer>,
    outbox: Vec<Publication>,
    events: Vec<Event>,
    counts: Counts,
}

/// What this process knows of a gateway.
#[derive(Default)]
struct Peer {
    /// Of its latest report: the boot and the number.
    latest: Option<(u32, u32)>,
    boots: Boots,
    /// While a report is wanted: how often one has been asked for, and when to ask again.
    reminder: Option<(u32, Time)>,
    requests: Vec<(Control, Time)>,
}

/// Since central started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub frames: u64,
    pub duplicates: u64,
    pub refused: u64,
    pub items: u64,
}

/// How a gateway answered a fetch.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Event {
    Resent { gateway: String, stream: String, slice: Slice, bytes: usize },
    Unavailable { gateway: String, fetch: Fetch, cause: String },
}

impl Hub {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn counts(&self) -> Counts {
        Counts { items: self.state.ingest.items, ..self.state.counts }
    }

    /// What is to be sent to gateways. It only ever speaks of what has been committed.
    pub fn poll_outgoing(&mut self) -> Vec<Publication> {
        std::mem::take(&mut self.state.outbox)
    }

    pub fn poll_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.state.events)
    }

    /// Asks again for reports that have not come. Asking a gateway that is away costs it nothing.
    pub fn handle_tick(&mut self, now: Time) {
        let mut due = Vec::new();
        for (gateway, peer) in &mut self.state.peers {
            if let Some((attempts, when)) = peer.reminder.as_mut().filter(|(_, when)| *when <= now) {
                *attempts += 1;
                *when = now + reports::reminder_delay(*attempts);
                due.push(gateway.clone());
            }
        }
        due.sort();
        due.iter().for_each(|gateway| self.state.hello(gateway, now));
    }

    fn transact<T>(&mut self, change: impl FnOnce(&Tables, &mut State) -> Result<T>) -> Result<T> {
        self.state.undo_on_failure(|state| self.store.write(|tables| change(tables, state)))
    }
}

impl State {
    fn undo_on_failure<T>(&mut self, transaction: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (outgoing, events, counts, items) =
            (self.outbox.len(), self.events.len(), self.counts, self.ingest.items);
        transaction(self).inspect_err(|_| {
            self.ingest.forget();
            self.outbox.truncate(outgoing);
            self.events.truncate(events);
            self.peers.values_mut().for_each(|peer| peer.requests.clear());
            (self.counts, self.ingest.items) = (counts, items);
        })
    }

    fn handle_all(&mut self, tables: &Tables, messages: &[&Publication], now: Time) -> Result<()> {
        let mut acks = BTreeMap::new();
        for message in messages {
            match self.handle(tables, message, &mut acks, now) {
                Err(error) if is_retryable(&error) => return Err(error),
                Err(error) => {
                    self.counts.refused += 1;
                    tracing::error!("refused a message on {:?}: {error:#}", message.topic);
                }
                Ok(()) => {}
            }
        }
        acks.into_iter().for_each(|(gateway, ranges)| self.send(gateway, &Control::Ack(ranges)));
        Ok(())
    }

    fn handle<'a>(
        &mut self,
        tables: &Tables,
        message: &'a Publication,
        acks: &mut Acks<'a>,
        now: Time,
    ) -> Result<()> {
        let (gateway, stream) = match message.topic.split('/').collect::<Vec<_>>()[..] {
            ["cdm", gateway, stream] => (gateway, Some(stream)),
            ["status", gateway] => (gateway, None),
            _ => return Ok(()),
        };
        check_name("a gateway's id", gateway)
            .and_then(|()| stream.map_or(Ok(()), |stream| check_name("a stream's name", stream)))
            .map_err(|error| anyhow!(error))?;
        if let Some(size) = message.oversize {
            bail!("it has {size} bytes, and a frame may have {}", weir_cdm::frame::MAX_FRAME_BYTES);
        }
        match stream {
            Some(stream) => {
                self.handle_frame_topic(tables, Sender { gateway, stream }, &message.payload, acks, now)
            }
            None => tables.attempt(|| self.handle_status(tables, gateway, &message.payload, now)),
        }
    }

    fn handle_status(&mut self, tables: &Tables, gateway: &str, payload: &[u8], now: Time) -> Result<()> {
        let status = control::decode(payload)?;
        admit(tables, gateway, now)?;
        match status {
            Status::Report(report) => {
                self.handle_report(tables, gateway, report, control::link::decode_link(payload)?, now)?;
            }
            Status::Offline | Status::Stopped => {
                tables.set_state(
                    gateway,
                    if status == Status::Stopped { GatewayState::Stopped } else { GatewayState::Offline },
                    now,
                )?;
                // This may be the will of a connection that the gateway has since replaced.
                self.peers.entry(gateway.into()).or_default().requests.clear();
                self.hello(gateway, now);
            }
            Status::Policy { stream, text } => reports::learn_policy(tables, gateway, &stream, &text)?,
            Status::Want { digest, offset } => {
                let offered = tables
                    .deployment(gateway, None)?
                    .and_then(|deployment| deployment.module)
                    .filter(|offer| offer.digest == digest && offset < offer.size);
                if offered.is_some() {
                    let bytes = tables
                        .module_chunk(&digest, offset as u32)?
                        .filter(|bytes| bytes.len() <= MODULE_CHUNK_BYTES)
                        .context("the module is not in the store")?;
                    self.send(gateway, &Control::Chunk { digest, offset, bytes: bytes.into() });
                }
            }
            Status::Alarms(alarms) => {
                for (_, stream, alarm) in &alarms {
                    // The name becomes a level of a topic.
                    check_name("a stream's name", stream)
                        .and_then(|()| check_name("an alarm's name", &alarm.name))
                        .map_err(|error| anyhow!(error))?;
                    tables.add_alarm(tables.source_id(gateway, stream)?, alarm, now)?;
                }
                self.send(gateway, &Control::Heard(alarms.iter().map(|(number, ..)| *number).collect()));
            }
            Status::Unavailable(fetch, cause) => {
                self.events.push(Event::Unavailable { gateway: gateway.into(), fetch, cause })
            }
        }
        Ok(())
    }

    fn send(&mut self, gateway: &str, message: &Control) {
        self.outbox.push(Publication::new(message.topic(gateway), control::encode(message)));
    }

    /// Sends a message unless the same was sent a moment ago.
    fn request(&mut self, gateway: &str, message: Control, now: Time) {
        let requests = &mut self.peers.entry(gateway.into()).or_default().requests;
        requests.retain(|(_, sent)| now.abs_diff(*sent) < REQUEST_INTERVAL.unsigned_abs());
        if requests.iter().all(|(earlier, _)| *earlier != message) {
            requests.push((message.clone(), now));
            self.send(gateway, &message);
        }
    }

    /// Asks for a report, now and until one comes.
    fn hello(&mut self, gateway: &str, now: Time) {
        self.peers.entry(gateway.into()).or_default().remind(now);
        self.request(gateway, Control::Hello, now);
    }
}

impl Peer {
    fn remind(&mut self, now: Time) {
        self.reminder.get_or_insert((0, now + reports::reminder_delay(0)));
    }
}

fn admit(tables: &Tables, gateway: &str, now: Time) -> Result<GatewayState> {
    match tables.touch_gateway(gateway, now)? {
        GatewayState::Revoked => bail!("the gateway is revoked; `weir gateway add` lets it back in"),
        state => Ok(state),
    }
}
