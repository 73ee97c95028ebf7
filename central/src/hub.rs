//! The hub: central's one writer, which opens transactions and hands the work to the features.
//!
//! It is a state machine without sockets or a clock. `handle_*` methods take input, `poll_*` methods
//! return output, and [`Hub::next_deadline`] says when [`Hub::handle_timeout`] is due. Its output
//! only ever speaks of what has been committed.
//!
//! Gateways send it *frames* of readings and *reports* of their status. It sends them acknowledgements, *orders*
//! that say what to run, and *fetches*, which ask for stored readings again in full detail. Several centrals may
//! share a store: each then renews a *lease* to stay a member, and one *leads*, which includes running the
//! controller's *rounds*, the passes that tune what gateways send. When messages may have been lost, a *resync*
//! has every gateway count as offline until it reports again.

mod sites;

use std::sync::Arc;

use anyhow::Result;
use weir_cdm::time::Time;
use weir_mqtt::Publication;

use crate::database::{FailureKind, Store, Transaction};
pub use crate::features::cluster::FencingToken;
use crate::features::cluster::{FollowUp, Membership};
pub(crate) use crate::features::controller::RoundOutcome;
use crate::features::controller::{Round, RoundInput};
use crate::features::effects::Effects;
pub use crate::features::effects::{Changes, Event};
use crate::features::fleet::Sessions;
pub use crate::features::ingest::Counts;
use crate::features::ingest::{self, FetchPlan, Ingest};
use crate::features::sender::Sender;
use crate::features::sites::{CommandTopic, Registrar};

/// How often a batch is tried again after a transient failure of PostgreSQL.
const MAX_BATCH_RETRIES: usize = 2;

/// The store's writing connection, and the state that each feature keeps in memory.
pub struct Hub {
    store: Store,
    membership: Membership,
    ingest: Ingest,
    sessions: Sessions,
    effects: Effects,
    /// `None` unless this central admits boxes that enrol.
    registrar: Option<Arc<Registrar>>,
    /// `None` unless it takes commands over MQTT.
    command_topic: Option<CommandTopic>,
}

impl Hub {
    /// Starts a central that has the store to itself, and is listening to its embedded broker.
    ///
    /// `id_and_epoch` is a random number with two uses. It is this central's id, which a cluster knows as the
    /// member's `name`. It is also the epoch that gateways are told, unless a PostgreSQL store supplies one.
    /// A gateway that sees a new epoch checks again which of its messages the store has, even those acknowledged.
    pub fn new(store: Store, id_and_epoch: u32, now: Time) -> Result<Self> {
        let mut hub = Self::with_external_broker(store, id_and_epoch, now)?;
        hub.membership.listen_alone();
        hub.maintain_membership(now)?;
        hub.membership.poll_resync();
        Ok(hub)
    }

    /// Starts a central on an existing broker. It takes its share of the work from [`Hub::handle_connected`] on.
    /// `id_and_epoch` is as for [`Hub::new`].
    pub fn with_external_broker(store: Store, id_and_epoch: u32, now: Time) -> Result<Self> {
        Ok(Self {
            membership: Membership::new(&store, id_and_epoch, now)?,
            store,
            ingest: Ingest::default(),
            sessions: Sessions::new(id_and_epoch),
            effects: Effects::default(),
            registrar: None,
            command_topic: None,
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Returns the random number by which other centrals know this process.
    pub(crate) fn name(&self) -> u32 {
        self.membership.name()
    }

    pub fn counts(&self) -> Counts {
        self.ingest.counts()
    }

    /// Sets the most memory that gateways' chains of frames may take. Gateways beyond it send frames that stand alone.
    pub fn set_max_chain_bytes(&mut self, max_bytes: usize) {
        self.ingest.chains.set_max_bytes(max_bytes);
    }

    /// Returns a token for [`Hub::lead`] while this central leads, as far as it knows.
    pub fn fencing_token(&self) -> Option<FencingToken> {
        self.membership.fencing_token()
    }

    /// Returns the messages to be sent to gateways.
    pub fn poll_outgoing(&mut self) -> Vec<Publication> {
        std::mem::take(&mut self.effects.outgoing)
    }

    /// Returns gateways' answers to fetches.
    pub fn poll_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.effects.events)
    }

    /// Returns what gateways' messages and resyncs have changed in the store since the last call.
    pub fn poll_changes(&mut self) -> Changes {
        std::mem::take(&mut self.effects.changes)
    }

    /// Returns true once after each resync. The caller must then discard the `status/` messages that
    /// are waiting, because a gateway that reported before the resync may have gone unnoticed since.
    pub fn poll_resync(&mut self) -> bool {
        self.membership.poll_resync()
    }

    /// Returns when [`Hub::handle_timeout`] is due, which any other call may change. `None` if no timer runs.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        self.membership.next_deadline(now).into_iter().chain(self.sessions.next_deadline()).min()
    }

    /// Renews the lease, makes a resync if one is due, and asks again for reports that have not come.
    pub fn handle_timeout(&mut self, now: Time) -> Result<()> {
        let outcome = self.maintain_membership(now);
        self.sessions.send_reminders(&mut self.effects, now);
        outcome
    }

    /// Takes note that the broker is connected. `has_shared_subscription` says that the broker gives
    /// each frame to one central only. Gateways may have been there all along, so they are asked to report.
    pub fn handle_connected(&mut self, has_shared_subscription: bool, now: Time) -> Result<()> {
        self.membership.handle_connected(has_shared_subscription);
        self.ingest.chains.is_subscription_shared = has_shared_subscription;
        if self.store.is_on_postgres() { self.maintain_membership(now) } else { self.request_reports(now) }
    }

    /// Takes note that the broker is lost, and leaves this central's gateways to the others.
    pub fn handle_disconnected(&mut self, now: Time) -> Result<()> {
        self.membership.handle_disconnected();
        self.maintain_membership(now)
    }

    /// Has every gateway count as offline until it reports again. Call it when messages may have been lost.
    pub(crate) fn request_resync(&mut self) {
        self.membership.request_resync();
    }

    /// Stores this central's share of the messages, in one transaction. A bad message is logged and
    /// skipped. If the store fails, nothing is acknowledged, and gateways send it all again.
    pub fn handle_messages(&mut self, messages: &[Publication], now: Time) -> Result<()> {
        self.handle_site_messages(messages, now);
        let mut outcome = self.store_share(messages, now);
        // A rebalance, a broken connection or a deadlock between centrals is soon over.
        for _ in 0..MAX_BATCH_RETRIES {
            let failure = outcome.as_ref().err().and_then(FailureKind::of);
            if failure == Some(FailureKind::Transient) && self.store.is_on_postgres() {
                outcome = self.maintain_membership(now).and_then(|()| self.store_share(messages, now));
            }
        }
        // One of the lost messages may be a gateway's MQTT will, which the broker does not send twice.
        if outcome.is_err() && messages.iter().any(|message| !Sender::of(message).sent_frame) {
            self.request_resync();
        }
        outcome
    }

    /// Asks the senders of these frames to slow down if the inbox is filling up. `fill` is from 0 to 1.
    pub fn handle_pressure(&mut self, messages: &[Publication], fill: f64, now: Time) {
        for sender in messages.iter().map(Sender::of).filter(|sender| sender.sent_frame) {
            self.sessions.request_pause(&mut self.effects, sender.gateway, fill, now);
        }
    }

    /// Makes a user's change, in one transaction.
    pub fn write<T>(&mut self, change: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.store.write(change)
    }

    /// As [`Hub::write`], for a change to what a gateway should run. A gateway that is online is told at once.
    pub fn order<T>(
        &mut self,
        gateway: &str,
        now: Time,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.write_and_reconcile(now, |tx| Ok((change(tx)?, vec![gateway.into()])))
    }

    /// Makes a change, and sends the gateways that it names whatever they then lack.
    fn write_and_reconcile<T>(
        &mut self,
        now: Time,
        change: impl FnOnce(&Transaction<'_>) -> Result<(T, Vec<String>)>,
    ) -> Result<T> {
        self.undo_on_failure(|hub| {
            hub.store.write(|tx| {
                let (outcome, gateways) = change(tx)?;
                for gateway in gateways {
                    hub.sessions.reconcile_if_online(tx, &mut hub.effects, &gateway, now)?;
                }
                Ok(outcome)
            })
        })
    }

    /// Makes a change that only the leader may make. Fails if the token is out of date.
    /// No other central can take the lead while the transaction lasts.
    pub fn lead<T>(
        &mut self,
        token: FencingToken,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.store.write(|tx| {
            self.membership.check_token(tx, token)?;
            change(tx)
        })
    }

    /// Stores a round of the controller that was decided on a snapshot, and sends its orders.
    /// `token` must be from before the snapshot was read.
    pub(crate) fn apply_round(
        &mut self,
        token: FencingToken,
        round: &Round,
        now: Time,
    ) -> Result<RoundOutcome> {
        let outcome = self.lead(token, |tx| round.store_unless_stale(tx))?;
        if outcome == RoundOutcome::Applied {
            self.send_orders(round, now)?;
        }
        Ok(outcome)
    }

    /// Reads, decides and stores a round of the controller in one transaction, and sends its orders.
    /// Such a round cannot go stale, but it holds up every other write while it is decided.
    pub fn steer(&mut self, token: FencingToken, now: Time) -> Result<()> {
        let round = self.lead(token, |tx| {
            let round = RoundInput::read_in_transaction(tx, now)?.decide();
            round.store(tx)?;
            Ok(round)
        })?;
        self.send_orders(&round, now)
    }

    /// Turns pairs of a stored slice's id and a series' id into fetches, which gateways answer with an [`Event`].
    pub(crate) fn plan_fetches(&mut self, wanted: Vec<(i64, i64)>) -> Result<FetchPlan> {
        self.undo_on_failure(|hub| hub.store.write(|tx| ingest::plan_fetches(tx, &mut hub.ingest, wanted)))
    }

    /// Runs a transaction. If it fails, the state in memory is rolled back with it.
    fn undo_on_failure<T>(&mut self, transaction: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let checkpoint = self.effects.checkpoint();
        let counts = self.ingest.counts();
        let outcome = transaction(self);
        if outcome.is_err() {
            self.effects.roll_back(checkpoint);
            self.ingest.roll_back(counts);
            self.sessions.forget_requests();
        }
        outcome
    }

    fn store_share(&mut self, messages: &[Publication], now: Time) -> Result<()> {
        let share: Vec<_> = messages
            .iter()
            .filter(|message| self.membership.accepts(message) && !self.is_site_message(message))
            .collect();
        if share.is_empty() {
            return Ok(());
        }
        self.undo_on_failure(|hub| {
            hub.store.write_with_stable_membership(
                share.iter().map(|message| Sender::of(message).gateway),
                |tx| {
                    hub.membership.check_view(tx)?;
                    ingest::handle_batch(
                        tx,
                        &mut hub.ingest,
                        &mut hub.sessions,
                        &mut hub.effects,
                        &share,
                        now,
                    )
                },
            )
        })
    }

    fn maintain_membership(&mut self, now: Time) -> Result<()> {
        let mut follow_up = FollowUp::default();
        let outcome = self.membership.maintain(&self.store, &mut follow_up, now);
        self.effects.changes.ingested |= follow_up.states_changed;
        if follow_up.clear_cache {
            self.ingest.clear_cache();
        }
        if let Some(epoch) = follow_up.restart_sessions_with_epoch {
            self.sessions = Sessions::new(epoch);
        }
        if follow_up.request_reports {
            self.request_reports(now).inspect_err(|_| self.request_resync())?;
        }
        outcome?;
        self.review_orders(now)
    }

    fn request_reports(&mut self, now: Time) -> Result<()> {
        let is_own = |gateway: &str| self.membership.owns(gateway);
        self.sessions.request_reports(&self.store, &mut self.effects, is_own, now)
    }

    fn send_orders(&mut self, round: &Round, now: Time) -> Result<()> {
        round.steered_gateways().try_for_each(|gateway| self.reconcile(gateway, now).map(drop))
    }

    /// Follows up the orders that this central has sent to other centrals' gateways. Their reports
    /// reach it only through the store, so that is where it sees whether an order was carried out.
    fn review_orders(&mut self, now: Time) -> Result<()> {
        for gateway in self.sessions.due_for_reminder(now) {
            if !self.membership.owns(&gateway) && !self.reconcile(&gateway, now)? {
                self.sessions.remove(&gateway);
            }
        }
        Ok(())
    }

    /// Sends a gateway the orders that it has not carried out. Returns whether it is online.
    fn reconcile(&mut self, gateway: &str, now: Time) -> Result<bool> {
        self.undo_on_failure(|hub| {
            hub.store.write(|tx| hub.sessions.reconcile_if_online(tx, &mut hub.effects, gateway, now))
        })
    }
}

#[cfg(test)]
mod tests;
