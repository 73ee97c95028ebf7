//! This central's place among those that share its store.
//!
//! Any central may store any frame. But a gateway's reports and its will have to be taken in their
//! order, so each gateway is in the care of one central, chosen by its id. Whenever a message may
//! have gone unheard, a new round begins: gateways are dealt out again, and all are asked to report.

use anyhow::{Result, ensure};
use weir_cdm::time::Time;
use weir_mqtt::Publication;

use super::{Hub, State};
use crate::api::GatewayState;
use crate::store::{FailureKind, Move, Presence, Roll, Store, StoreError, Tables};

/// What a leader has to show with each of its writes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Term(i64);

#[derive(Default)]
pub(super) struct Seat {
    /// Random, and the same for as long as the process lives.
    name: u32,
    /// It has an embedded broker, where no other central could hear its gateways.
    alone: bool,
    listening: bool,
    /// The broker gives each frame to one central only.
    frames_are_dealt: bool,
    /// The store's connection on which it joined.
    connection: Option<u64>,
    roll: Roll,
    /// Messages may have been lost since the round began.
    doubt: bool,
    /// Given up while there is doubt.
    presence: Option<Presence>,
    round_is_new: bool,
}

/// The gateway that a message is from, and whether it is on `cdm/`.
pub(super) fn sender(message: &Publication) -> (&str, bool) {
    let mut levels = message.topic.split('/');
    let is_frame = levels.next() == Some("cdm");
    (levels.next().unwrap_or_default(), is_frame)
}

impl Seat {
    fn place(&self) -> Option<usize> {
        self.roll.centrals.iter().position(|(_, name)| *name == self.name)
    }

    /// Without a roll the store is not shared.
    fn cares_for(&self, gateway: &str) -> bool {
        let hash = crc32fast::hash(gateway.as_bytes()) as usize;
        hash.checked_rem(self.roll.centrals.len()).is_none_or(|place| Some(place) == self.place())
    }

    fn wants(&self, message: &Publication) -> bool {
        match sender(message) {
            (gateway, true) => self.frames_are_dealt || self.cares_for(gateway),
            (gateway, false) => !self.round_is_new && self.cares_for(gateway),
        }
    }
}

impl Hub {
    /// A central that is the only one on its store. `epoch` is a random number, by which gateways
    /// know to compare every run with this store.
    pub fn new(store: Store, epoch: u32, now: Time) -> Result<Self> {
        let mut hub = Self::beside_others(store, epoch, now)?;
        (hub.state.seat.alone, hub.state.seat.listening) = (true, true);
        hub.keep_seat(now)?;
        hub.state.seat.round_is_new = false;
        Ok(hub)
    }

    /// A central that takes its share of the work from [`Hub::handle_connected`] on.
    pub fn beside_others(store: Store, epoch: u32, now: Time) -> Result<Self> {
        if !store.is_shared() {
            store.set_all_offline(now)?;
        }
        Ok(Self {
            store,
            state: State { epoch, seat: Seat { name: epoch, ..Seat::default() }, ..State::default() },
        })
    }

    pub fn name(&self) -> u32 {
        self.state.seat.name
    }

    /// Gateways may have been on an existing broker all along, so they are asked to report.
    pub fn handle_connected(&mut self, frames_are_dealt: bool, now: Time) -> Result<()> {
        let seat = &mut self.state.seat;
        (seat.listening, seat.frames_are_dealt) = (true, frames_are_dealt);
        if self.store.is_shared() { self.keep_seat(now) } else { self.call_gateways(now) }
    }

    pub fn handle_disconnected(&mut self, now: Time) -> Result<()> {
        self.state.seat.listening = false;
        self.handle_doubt();
        self.keep_seat(now)
    }

    /// For when messages may have been lost on their way here.
    pub fn handle_doubt(&mut self) {
        (self.state.seat.doubt, self.state.seat.presence) = (true, None);
    }

    /// True once for each new round. Whatever is waiting on `status/` then has to be thrown away,
    /// as a gateway that reported before the round may have gone unnoticed since.
    pub fn poll_new_round(&mut self) -> bool {
        std::mem::take(&mut self.state.seat.round_is_new)
    }

    /// Renews the lease, and begins a round if one is due. Call it every second.
    pub fn keep_seat(&mut self, now: Time) -> Result<()> {
        if !self.store.is_shared() {
            if self.state.seat.doubt {
                self.store.set_all_offline(now)?;
                (self.state.seat.doubt, self.state.seat.round_is_new) = (false, true);
                if self.state.seat.listening {
                    self.call_gateways(now)?;
                }
            }
            if self.state.seat.presence.is_none() {
                self.state.seat.presence = self.store.attend()?;
            }
            return Ok(());
        }
        let (store, seat) = (&self.store, &mut self.state.seat);
        if !seat.listening {
            seat.roll = Roll::default();
            if seat.connection.is_some() {
                store.regroup(seat.name, Move::Leave, now)?;
            }
            seat.connection = None;
            return Ok(());
        }
        let is_on_roll = store.roll()?.centrals.iter().any(|(_, name)| *name == seat.name);
        if !is_on_roll || seat.connection != Some(store.connection()) {
            // The database may have come back as a replica or from a backup, with less than it had.
            self.state.ingest.forget();
            store.regroup(seat.name, Move::Join { alone: seat.alone, epoch: fastrand::u32(..) }, now)?;
            (seat.connection, seat.roll) = (Some(store.connection()), Roll::default());
        } else {
            store.renew_lease(seat.name)?;
            if seat.doubt || !store.is_attended()? {
                store.regroup(seat.name, Move::Stay, now)?;
            }
        }
        seat.doubt = false;
        let roll = store.roll()?;
        if roll != seat.roll {
            (self.state.epoch, seat.roll, seat.round_is_new) = (roll.epoch, roll, true);
            self.state.peers.clear();
            self.call_gateways(now).inspect_err(|_| self.handle_doubt())?;
        }
        self.review_orders(now)
    }

    /// There is one while this central leads, as far as it knows.
    pub fn term(&self) -> Option<Term> {
        let seat = &self.state.seat;
        let leader = seat.roll.centrals.first().filter(|(_, name)| *name == seat.name);
        if self.store.is_shared() { leader.map(|(term, _)| Term(*term)) } else { Some(Term::default()) }
    }

    /// A write that is made only if the term still lasts. No other can begin meanwhile.
    pub fn lead<T>(&self, term: Term, change: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        self.store.write(|tables| {
            ensure!(
                !tables.is_shared() || tables.roll()?.centrals.first() == Some(&(term.0, self.name())),
                StoreError::transient(
                    "this central has lost the lead, to another or with its connection to the store"
                )
            );
            change(tables)
        })
    }

    /// One transaction for those of the messages that are this central's. A bad one is logged and
    /// passed over; if the store fails, nothing is acknowledged and the gateways send it all again.
    pub fn handle_messages(&mut self, messages: &[Publication], now: Time) -> Result<()> {
        let mut outcome = self.take_share(messages, now);
        // A new round, a broken connection or a deadlock between centrals is soon over.
        for _ in 0..2 {
            let failure = outcome.as_ref().err().and_then(FailureKind::of);
            if failure == Some(FailureKind::Transient) && self.store.is_shared() {
                outcome = self.keep_seat(now).and_then(|()| self.take_share(messages, now));
            }
        }
        // A will is not sent twice.
        if outcome.is_err() && messages.iter().any(|message| !sender(message).1) {
            self.handle_doubt();
        }
        outcome
    }

    fn take_share(&mut self, messages: &[Publication], now: Time) -> Result<()> {
        let (store, state) = (&self.store, &mut self.state);
        let share: Vec<_> = messages.iter().filter(|message| state.seat.wants(message)).collect();
        if share.is_empty() || (store.is_shared() && !state.seat.listening) {
            return Ok(());
        }
        state.undo_on_failure(|state| {
            store.write_in_round(share.iter().map(|message| sender(message).0), |tables| {
                let seat = &state.seat;
                if tables.is_shared() {
                    ensure!(
                        seat.connection == Some(tables.connection()) && tables.roll()? == seat.roll,
                        StoreError::transient("a new round has begun")
                    );
                }
                state.handle_all(tables, &share, now)
            })
        })
    }

    fn call_gateways(&mut self, now: Time) -> Result<()> {
        for gateway in self.store.gateways()? {
            if !matches!(gateway.state, GatewayState::Revoked | GatewayState::Imported)
                && self.state.seat.cares_for(&gateway.id)
            {
                self.state.hello(&gateway.id, now);
            }
        }
        Ok(())
    }

    /// The reports of another central's gateway come here only through the store. So that is where
    /// this one sees whether an order that it sent was carried out.
    fn review_orders(&mut self, now: Time) -> Result<()> {
        let State { peers, seat, .. } = &self.state;
        let due = peers.iter().filter(|(gateway, peer)| {
            peer.reminder.is_some_and(|(_, when)| when <= now) && !seat.cares_for(gateway)
        });
        for gateway in due.map(|(gateway, _)| gateway.clone()).collect::<Vec<_>>() {
            self.transact(|tables, state| {
                tables.lock_gateway(&gateway)?;
                let online = tables.gateway(&gateway)?.filter(|known| known.state == GatewayState::Online);
                match online.and_then(|known| known.report) {
                    Some(report) => state.reconcile(tables, &gateway, &report, now)?,
                    None => drop(state.peers.remove(&gateway)),
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
