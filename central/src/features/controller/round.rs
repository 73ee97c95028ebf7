//! A round of the controller, in three steps: read a snapshot, decide, and store the result.
//!
//! The controller tunes how often and how precisely gateways send readings, so that continuous queries are met
//! within byte budgets. A round is one pass of it, and gives each gateway a versioned *order*. For gateways that
//! share a budget, the *pool*, the order has a *quota* of bytes, which a gateway confirms by reporting the order's
//! version.
//!
//! Only the last step needs the thread that writes the store, so gateways' *frames* (readings) and *reports*
//! (status) and users' changes go on in between. A round is still right after frames and reports have come:
//!
//! - It writes nothing that ingest writes, except that both can mark an alarm as no longer raised.
//! - The pool frees bytes only for a confirmation that is in the snapshot, and a confirmation stays true.
//!   Later spending stays within quotas that are reserved already.
//! - A request for a round that was made after the snapshot is kept for the next one.
//!
//! The round is *stale*, and is discarded, in three cases:
//!
//! - A gateway's order or its share of the pool differs from the snapshot's, as another round has changed it.
//! - The number of waiting requests for a round has changed, and so have the [`Settings`]. A change to a
//!   setting that requests no round goes unnoticed.
//! - A gateway has reported a version at least as high as the round was about to give to its new order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::control::Steer;
use weir_cdm::control::site::Setup;
use weir_cdm::policy::Policy;
use weir_cdm::time::{Time, TimeExt, common_divisor};
use weir_cdm::units::Budget;
use weir_query::Options;

use super::decision::decide;
use super::input::{ControllerInput, Demand, GatewayInput, RunningPolicy, StreamInput};
use super::obsolete_alarms::is_obsolete;
use crate::database::{Reader, Store, Transaction};
use crate::features::queries::Snapshot;
use crate::model::continuous::{QueryDefinition, StoredContinuousQuery};
use crate::model::controller::{ControllerState, Pool, PoolShare, StoredConflict, StoredDecision};
use crate::model::{GatewayRow, GatewayState, SourceRow, StoredAlarm};
use crate::repository::{alarm_rules, alarms, continuous, controller, gateways, series, sites, sources};

/// How long after a round the next is due, if none is requested sooner.
pub(crate) const ROUND_INTERVAL: Duration = Duration::from_secs(30);

/// All that a round needs from the store.
pub(crate) struct RoundInput {
    input: ControllerInput,
    premises: Premises,
    conflicts: Vec<StoredConflict>,
    raised_alarms: Vec<StoredAlarm>,
    /// For each gateway with a raised alarm, its setup. It is `None` while the gateway has yet to confirm that.
    setups: HashMap<String, Option<Setup>>,
}

/// A round that has been decided, and is yet to be stored.
pub(crate) struct Round {
    now: Time,
    premises: Premises,
    /// Only the gateways whose state has changed.
    new_states: Vec<NewState>,
    decisions: Vec<StoredDecision>,
    /// `None` if the conflicts are as stored.
    new_conflicts: Option<Vec<StoredConflict>>,
    obsolete_alarm_ids: Vec<i64>,
    /// Whether any budget applies. If so, time alone can change what a round decides.
    has_budgets: bool,
}

/// What came of trying to store a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoundOutcome {
    Applied,
    /// The store has changed in a way that matters since the round was read. Nothing was written.
    Stale,
}

struct NewState {
    gateway: String,
    state: ControllerState,
    has_new_order: bool,
}

/// What a round took for granted, and checks again before it is stored.
struct Premises {
    /// How many requests for a round were waiting. Every change to the [`Settings`] that calls for a round adds one.
    round_requests: u64,
    settings: Settings,
    /// By gateway, its latest order and what is reserved for it.
    commitments: BTreeMap<String, (Steer, PoolShare)>,
}

/// What users have told the controller.
#[derive(PartialEq)]
struct Settings {
    pool: Option<Pool>,
    gateway_budgets: BTreeMap<String, Budget>,
    pinned_sources: Vec<i64>,
    revoked_gateways: Vec<String>,
    /// By name, the continuous queries that ask something of gateways: a delay, a precision or an alarm.
    queries: BTreeMap<String, QueryDefinition>,
}

/// The rows that both the settings and the controller's input are made from.
struct FleetRows {
    gateways: Vec<GatewayRow>,
    sources: Vec<SourceRow>,
    steering_queries: Vec<StoredContinuousQuery>,
}

impl FleetRows {
    fn read(db: &Reader) -> Result<Self> {
        let mut steering_queries = continuous::all(db)?;
        // A temporary query belongs to a client that only follows results, and may spend none of the gateways'
        // bytes.
        steering_queries.retain(|query| query.definition.steers() && !query.is_temporary());
        // Gateways get such a query's alarm with their setup.
        let rules = alarm_rules::all(db)?;
        steering_queries.retain(|query| rules.iter().all(|rule| rule.name != query.name));
        Ok(Self { gateways: gateways::all(db)?, sources: sources::all(db)?, steering_queries })
    }
}

impl Settings {
    fn read(db: &Reader, rows: &FleetRows) -> Result<Self> {
        let revoked = rows.gateways.iter().filter(|gateway| gateway.state == GatewayState::Revoked);
        let queries =
            rows.steering_queries.iter().map(|query| (query.name.clone(), query.definition.clone()));
        Ok(Self {
            pool: controller::pool(db)?,
            gateway_budgets: controller::gateway_budgets(db)?,
            pinned_sources: rows
                .sources
                .iter()
                .filter(|source| source.pinned)
                .map(|source| source.id)
                .collect(),
            revoked_gateways: revoked.map(|gateway| gateway.id.clone()).collect(),
            queries: queries.collect(),
        })
    }
}

impl RoundInput {
    /// Reads the input in a read transaction of its own, which holds up no write.
    pub fn read(store: &Store, now: Time) -> Result<Self> {
        let _snapshot = store.begin_read()?;
        Self::read_in_transaction(store, now)
    }

    /// Reads the input inside a transaction that the caller has begun.
    pub fn read_in_transaction(db: &Reader, now: Time) -> Result<Self> {
        // These are counted first, so that no request is settled whose cause the round has not seen.
        let round_requests = controller::count_round_requests(db)?;
        let rows = FleetRows::read(db)?;
        let settings = Settings::read(db, &rows)?;
        let states = controller::states(db)?;
        let commitments = commitments(&states);
        let streams = stream_inputs(db, rows.sources)?;
        let mut raised_alarms = alarms::raised(db)?;
        raised_alarms.retain(|alarm| alarm.finding.is_none());
        let mut setups = HashMap::new();
        for gateway in rows
            .gateways
            .iter()
            .filter(|gateway| raised_alarms.iter().any(|alarm| alarm.gateway == gateway.id))
        {
            let setup = sites::plan(db, &gateway.id)?.setup;
            let is_confirmed = gateway.link.as_ref().is_none_or(|link| link.setup.version == setup.version);
            setups.insert(gateway.id.clone(), is_confirmed.then_some(setup));
        }
        let input = ControllerInput {
            now,
            pool: settings.pool,
            demands: demands(db, rows.steering_queries, now)?,
            gateways: gateway_inputs(rows.gateways, streams, states, &settings.gateway_budgets),
        };
        Ok(Self {
            input,
            premises: Premises { round_requests, settings, commitments },
            conflicts: controller::conflicts(db)?,
            raised_alarms,
            setups,
        })
    }

    /// Decides the round. This does no I/O, and may take long for a large fleet.
    pub fn decide(self) -> Round {
        let Self { mut input, premises, conflicts, raised_alarms, setups } = self;
        let old_states: Vec<_> =
            input.gateways.iter().map(|gateway| gateway.controller_state.clone()).collect();
        let output = decide(&mut input);
        let obsolete_alarms = raised_alarms.iter().filter(|alarm| {
            is_obsolete(alarm, &input.gateways, setups.get(&alarm.gateway).and_then(Option::as_ref))
        });
        let obsolete_alarm_ids = obsolete_alarms.map(|alarm| alarm.id).collect();
        let has_budgets = input.pool.is_some() || input.gateways.iter().any(GatewayInput::has_budget);
        let mut new_states = Vec::new();
        for (gateway, old) in input.gateways.into_iter().zip(old_states) {
            let state = gateway.controller_state;
            if state != old {
                new_states.push(NewState {
                    gateway: gateway.id,
                    has_new_order: state.steer != old.steer,
                    state,
                });
            }
        }
        Round {
            now: input.now,
            premises,
            new_states,
            decisions: output.decisions,
            new_conflicts: (output.conflicts != conflicts).then_some(output.conflicts),
            obsolete_alarm_ids,
            has_budgets,
        }
    }
}

impl Round {
    /// Returns whether the round has anything to store. If not, it need not be applied.
    pub fn needs_write(&self) -> bool {
        self.premises.round_requests > 0
            || !self.new_states.is_empty()
            || !self.decisions.is_empty()
            || self.new_conflicts.is_some()
            || !self.obsolete_alarm_ids.is_empty()
    }

    /// Returns when the next round is due. `None` if no round would change anything until the store is written to.
    pub fn next_deadline(&self) -> Option<Time> {
        (self.has_budgets || !self.new_states.is_empty()).then(|| self.now.plus(ROUND_INTERVAL))
    }

    /// Returns the ids of the gateways that have a new order.
    pub fn steered_gateways(&self) -> impl Iterator<Item = &str> {
        self.new_states.iter().filter(|new| new.has_new_order).map(|new| new.gateway.as_str())
    }

    /// Stores a round that was read in an earlier transaction, unless it has gone stale.
    pub fn store_unless_stale(&self, tx: &Transaction<'_>) -> Result<RoundOutcome> {
        if self.is_stale(tx)? {
            return Ok(RoundOutcome::Stale);
        }
        self.store(tx)?;
        Ok(RoundOutcome::Applied)
    }

    fn is_stale(&self, db: &Reader) -> Result<bool> {
        let premises = &self.premises;
        if commitments(&controller::states(db)?) != premises.commitments {
            return Ok(true);
        }
        if controller::count_round_requests(db)? != premises.round_requests
            && Settings::read(db, &FleetRows::read(db)?)? != premises.settings
        {
            return Ok(true);
        }
        // A gateway that is ahead of a restored store would seem to confirm an order that it has never had.
        for new in self.new_states.iter().filter(|new| new.has_new_order) {
            let report = gateways::find(db, &new.gateway)?.and_then(|gateway| gateway.report);
            if report.is_some_and(|report| report.steering >= new.state.steer.version) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stores the round without checking it. It must have been read in the same transaction.
    pub fn store(&self, tx: &Transaction<'_>) -> Result<()> {
        controller::settle_round_requests(tx, self.premises.round_requests)?;
        for new in &self.new_states {
            controller::set_state(tx, &new.gateway, &new.state)?;
        }
        for decision in &self.decisions {
            let stream = decision.stream.as_ref().map(|stream| format!(" {stream}")).unwrap_or_default();
            tracing::info!("{}{stream}: {} ({})", decision.gateway, decision.change, decision.reason);
            controller::add_decision(tx, decision)?;
        }
        if let Some(conflicts) = &self.new_conflicts {
            controller::set_conflicts(tx, conflicts)?;
        }
        self.obsolete_alarm_ids.iter().try_for_each(|&id| alarms::retire(tx, id))
    }
}

fn commitments(states: &BTreeMap<String, ControllerState>) -> BTreeMap<String, (Steer, PoolShare)> {
    states.iter().map(|(gateway, state)| (gateway.clone(), (state.steer.clone(), state.pool_share))).collect()
}

/// Returns what each query demands of each stream that it reads.
fn demands(db: &Reader, queries: Vec<StoredContinuousQuery>, now: Time) -> Result<Vec<Demand>> {
    if queries.is_empty() {
        return Ok(Vec::new());
    }
    let snapshot = Snapshot::in_transaction(db, now)?;
    let mut demands = Vec::new();
    for StoredContinuousQuery { name, definition, sharpening, .. } in queries {
        let step_nanos = definition.step_nanos();
        let window_alignment = common_divisor(step_nanos, definition.min_window_nanos());
        // A query that is no longer valid demands nothing. It shows its error when its window is answered.
        for needs in weir_query::needs(&definition.sql, &snapshot, &Options::new(now)).unwrap_or_default() {
            demands.push(Demand {
                query: name.clone(),
                alarms: if definition.alarm {
                    needs.alarm_rules(&name).unwrap_or_default()
                } else {
                    Vec::new()
                },
                gateways: needs.only.get("gateway").cloned(),
                delay_nanos: definition.delay.map(|delay| delay.nanos()),
                step_nanos,
                precision: definition.precision,
                alignment_nanos: needs.bucket.into_iter().fold(window_alignment, common_divisor),
                halvings: sharpening.halvings,
                thresholds: if definition.precision.is_some() { needs.thresholds } else { Vec::new() },
                stream: needs.stream,
                measures: needs.measures,
            });
        }
    }
    Ok(demands)
}

/// Returns, by gateway, the streams whose running policy central knows and can read.
fn stream_inputs(db: &Reader, sources: Vec<SourceRow>) -> Result<BTreeMap<String, Vec<StreamInput>>> {
    let measures: HashMap<_, Arc<[String]>> = (series::streams(db)?.into_iter())
        .map(|table| (table.name, table.measures.into_iter().map(|measure| measure.name).collect()))
        .collect();
    // Many gateways run the same text, which is parsed once.
    let mut policies = HashMap::new();
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for source in sources {
        let Some(text) = source.running_policy else { continue };
        // A newer gateway may know keys that this central does not. It is left to keep its budget alone.
        let policy = policies.entry(text).or_insert_with_key(|text| {
            Some(Arc::new(RunningPolicy { parsed: Policy::from_toml(text).ok()?, text: text.clone() }))
        });
        if let Some(policy) = policy
            && policy.parsed.name == source.stream
        {
            streams.entry(source.gateway).or_default().push(StreamInput {
                policy: policy.clone(),
                measures: measures.get(&source.stream).cloned().unwrap_or_default(),
                pinned: source.pinned,
                usage: source.usage,
            });
        }
    }
    Ok(streams)
}

/// Returns the gateways that have reported, each with those of its streams that its last report lists.
fn gateway_inputs(
    gateways: Vec<GatewayRow>,
    mut streams: BTreeMap<String, Vec<StreamInput>>,
    mut states: BTreeMap<String, ControllerState>,
    budgets: &BTreeMap<String, Budget>,
) -> Vec<GatewayInput> {
    let mut inputs = Vec::new();
    for gateway in gateways.into_iter().filter(|gateway| gateway.state != GatewayState::Imported) {
        let Some(report) = gateway.report else { continue };
        let mut streams = streams.remove(&gateway.id).unwrap_or_default();
        streams.retain(|stream| report.streams.iter().any(|reported| reported.name == stream.name()));
        inputs.push(GatewayInput {
            state: gateway.state,
            last_contact: gateway.last_contact.unwrap_or_default(),
            budget: budgets.get(&gateway.id).copied(),
            controller_state: states.remove(&gateway.id).unwrap_or_default(),
            link: gateway.link.map(|link| link.billed_link()),
            id: gateway.id,
            report,
            streams,
        });
    }
    inputs
}
