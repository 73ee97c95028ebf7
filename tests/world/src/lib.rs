//! A real gateway and a real central in virtual time, joined by a link whose faults a test chooses.
//!
//! A [`World`] has no threads, sockets or clock. Each call of [`World::advance`] moves the time on, steps the
//! gateway's state machines, carries messages over the link, and steps central's. A month passes in about a
//! second, and a seed always gives the same history.

mod link;
mod node;
mod storage;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use weir_cdm::control::{self, Control, Fetch};
use weir_cdm::time::{MILLISECOND, SECOND, Time, rfc3339};
use weir_cdm::units::Budget;
use weir_central::api::{Ordered, StreamStatus};
use weir_central::database::Store;
use weir_central::features::controller;
use weir_central::features::fleet;
use weir_central::hub::Hub;
use weir_central::repository;
use weir_gateway::disk::Memory;
use weir_gateway::host::Host;
use weir_gateway::modules::Compiler;
use weir_gateway::stream::PolicyText;
use weir_gateway::{ConfiguredTimers, Gateway, Parts, Settings};
use weir_mqtt::Publication;
use weir_testkit::{central, postgres};

pub use link::{Faults, Limits};
pub use node::Node;
pub use storage::{BadBlock, Storage};

use link::Link;

pub const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '10s'\ngrace = '2s'\ntolerance.v = 3\n";
pub const START: Time = 1_780_000_000 * SECOND;
/// A world's gateway has this keep-alive unless a test unsets it. It is the longest with which answers stay
/// complete while the gateway is idle, which is what [`World::settle`] waits for.
pub const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// Returns a compiler that has `module` as its built-in module.
pub fn compile(module: &[u8]) -> Arc<Compiler> {
    let host = host();
    let module = host.compile(module).unwrap();
    Compiler::with_modules(host, vec![module]).unwrap()
}

fn host() -> Host {
    Host::new(Some(weir_testkit::compiled_modules())).unwrap()
}

/// Returns the compiler of the gateway's own module, which all tests share.
pub fn built_in() -> Arc<Compiler> {
    static COMPILER: OnceLock<Arc<Compiler>> = OnceLock::new();
    COMPILER.get_or_init(|| Compiler::new(host()).unwrap()).clone()
}

/// Returns a device's message with one reading of `v`. `more` is further JSON fields, each after a comma.
pub fn reading(device: usize, time: Time, value: i64, more: &str) -> Publication {
    Publication::new(format!("s/d{device}"), format!(r#"{{"time":"{}","v":{value}{more}}}"#, rfc3339(time)))
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Time,
    /// How far the gateway's clock is from `now`.
    pub skew: i64,
    pub settings: Settings,
    pub compiler: Arc<Compiler>,
    /// The journals are lost at each restart.
    pub volatile: bool,
    pub storage: Storage,
    /// The gateway, once it has been started.
    pub node: Option<Node>,
    /// A second box with the same id.
    pub twin: Option<Node>,
    pub hub: Hub,
    /// The URL of its store, if that is not in memory.
    database: Option<String>,
    pub faults: Faults,
    pub limits: Limits,
    /// The streams' workers do not run, as on an overloaded machine.
    pub stalled: bool,
    link: Link,
    /// Messages that central has to refuse. They arrive with the gateway's next ones.
    pub inconsistent: Vec<Publication>,
    /// How many of the gateway's own messages central has refused. `None` if it must refuse none.
    pub refused: Option<u64>,
    /// Everything that the gateway has sent.
    pub sent: Vec<Publication>,
    /// How many times it has sent messages, which then share their packets.
    pub writes: u64,
    /// Every message of central's that the gateway has been given.
    pub received: Vec<Vec<u8>>,
    /// The bytes that a carrier would have billed, in both directions.
    pub billed: u64,
    /// The part of that which MQTT's pings have cost.
    pub billed_for_pings: u64,
    /// Attempts to connect that have reached the broker, and datagram sessions begun.
    pub connections: u64,
    /// When the controller's next round is due, if it has any.
    pub next_round: Option<Time>,
    /// What central has published of alarms.
    pub alarms: Vec<Value>,
    /// The commands that the gateway has published to its devices, each with the true time.
    pub commands: Vec<(Time, Publication)>,
}

impl World {
    /// Returns a world whose gateway is not yet started.
    pub fn new(seed: u64) -> Self {
        let (store, database) = central::new_store();
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: START,
            skew: 0,
            settings: Settings {
                streams: vec![PolicyText::parse(POLICY, 0).unwrap()],
                link_timers: ConfiguredTimers { keep_alive: Some(KEEP_ALIVE), ..ConfiguredTimers::default() },
                ..Settings::default()
            },
            compiler: built_in(),
            volatile: false,
            storage: Storage::blank(),
            node: None,
            twin: None,
            hub: Hub::new(store, 0, START).unwrap(),
            database,
            faults: Faults::default(),
            stalled: false,
            limits: Limits::default(),
            link: Link::default(),
            inconsistent: Vec::new(),
            refused: None,
            sent: Vec::new(),
            writes: 0,
            received: Vec::new(),
            billed: 0,
            billed_for_pings: 0,
            connections: 0,
            next_round: None,
            alarms: Vec::new(),
            commands: Vec::new(),
        }
    }

    pub fn started(seed: u64) -> Self {
        let mut world = Self::new(seed);
        world.restart();
        world
    }

    /// Returns a started world with this policy, in which the controller runs.
    pub fn steered(policy: &str, settings: Settings) -> Self {
        let mut settings = Settings { streams: vec![PolicyText::parse(policy, 0).unwrap()], ..settings };
        settings.link_timers.keep_alive.get_or_insert(KEEP_ALIVE);
        let mut world = Self { settings, next_round: Some(START), ..Self::new(1) };
        world.restart();
        world
    }

    pub fn gateway(&self) -> Arc<Gateway> {
        self.node.as_ref().unwrap().gateway.clone()
    }

    /// Kills the gateway if it runs, and starts it.
    pub fn restart(&mut self) {
        self.set_link(false);
        self.node = None;
        let parts = self.parts(None);
        self.node = Some(Node::start(parts, &self.settings, self.now + self.skew));
        self.set_link(true);
    }

    /// Starts a second box from the same config file.
    pub fn start_twin(&mut self) {
        self.start_twin_from(&Storage::blank());
    }

    /// As [`World::start_twin`], with a disk that may be a copy of the first box's.
    pub fn start_twin_from(&mut self, storage: &Storage) {
        let parts = self.parts(Some(storage));
        self.twin = Some(Node::start(parts, &self.settings, self.now + self.skew));
    }

    /// `None` selects the gateway's own storage.
    fn parts(&mut self, storage: Option<&Storage>) -> Parts {
        let storage = storage.unwrap_or(&self.storage);
        Parts {
            id: "g".into(),
            journals: if self.volatile { Arc::new(Memory::default()) } else { storage.journals.clone() },
            volatile: self.volatile,
            module_files: storage.modules.clone(),
            spool: storage.spool.clone(),
            compiler: self.compiler.clone(),
            random: self.random.fork(),
        }
    }

    /// Starts central on this store. Its broker is the link's, so a gateway on MQTT does not notice.
    pub fn restart_central(&mut self, mut store: Store) {
        if let Some(url) = &self.database {
            self.hub = Hub::new(Store::in_memory().unwrap(), 0, self.now).unwrap();
            postgres::sql(url, "DROP SCHEMA weir CASCADE");
            let backup = std::mem::replace(&mut store, central::open_store(url));
            store.fill_from(&backup, self.now, || {}).unwrap();
        }
        self.hub = Hub::new(store, self.random.u32(1..), self.now).unwrap();
        self.hub.handle_connected(false, self.now).unwrap();
        self.link.restart_listener();
    }

    /// Gives messages from devices to the gateway, and returns whether it acknowledged them.
    pub fn publish(&mut self, messages: &[Publication]) -> bool {
        self.gateway().append(messages, self.now + self.skew).is_ok()
    }

    /// Moves the time on by so many nanoseconds, and then gives the gateway, the link and central one turn each.
    pub fn advance(&mut self, by: i64) {
        self.now += by;
        let now = self.now;
        for node in self.node.iter_mut().chain(&mut self.twin) {
            node.work(now + self.skew, self.stalled);
        }
        let from_central = self.hub.poll_outgoing();
        let mut arrived = self.carry(from_central);
        for node in self.node.iter().chain(&self.twin) {
            self.commands
                .extend(node.publish_commands(now + self.skew).into_iter().map(|message| (now, message)));
        }
        self.hub.handle_timeout(now).unwrap();
        self.hub.poll_resync();
        if !arrived.is_empty() {
            let expected = self.hub.counts().refused + self.inconsistent.len() as u64;
            let middle = arrived.len() / 2;
            arrived.splice(middle..middle, self.inconsistent.drain(..));
            self.hub.handle_messages(&arrived, now).unwrap();
            match &mut self.refused {
                Some(refused) => *refused += self.hub.counts().refused - expected,
                None => assert_eq!(self.hub.counts().refused, expected),
            }
        }
        if self.next_round.is_some_and(|due| {
            due <= now || repository::controller::is_round_requested(self.hub.store()).unwrap()
        }) {
            self.steer();
            self.next_round = Some(now + 30 * SECOND);
        }
        if self.next_round.is_some() && repository::alarms::has_unpublished(self.hub.store()).unwrap() {
            let messages =
                self.hub.store().write(|tx| weir_central::features::alarms::publish(tx, now)).unwrap();
            self.alarms.extend(
                messages.iter().map(|message| serde_json::from_slice::<Value>(&message.payload).unwrap()),
            );
        }
    }

    /// Gives the gateway a request for a drill-down.
    pub fn fetch(&mut self, fetch: Fetch) {
        let request = control::encode(&Control::Fetch(fetch));
        self.node.as_mut().unwrap().uplink.handle_control(&request, self.now).unwrap();
    }

    /// Lets time pass a second at a time.
    pub fn wait(&mut self, length: i64) {
        (0..length / SECOND).for_each(|_| self.advance(SECOND));
    }

    /// Ends every fault but the link's limits.
    pub fn heal(&mut self) {
        self.faults = Faults::default();
        self.stalled = false;
        self.storage.journals.full.store(false, Relaxed);
        self.set_link(true);
    }

    /// Ends every fault, and lets time pass until the gateway has nothing to send and answers are complete.
    #[track_caller]
    pub fn settle(&mut self) {
        self.heal();
        let mut calm = 0;
        for round in 0..400 {
            self.advance((1 + round) * 500 * MILLISECOND);
            let quiet = self.link.is_empty() && self.node.as_ref().unwrap().uplink.is_settled().unwrap();
            calm =
                if quiet && self.query("SELECT count(*) FROM s")["complete"] == true { calm + 1 } else { 0 };
            if calm == 3 {
                return;
            }
        }
        panic!("the world does not settle: {:?} {:?}", self.status(), self.gateway().conditions());
    }

    /// See [`central::query`].
    pub fn query(&self, sql: &str) -> Value {
        central::query(self.hub.store(), sql, self.now)
    }

    /// See [`central::totals`].
    #[track_caller]
    pub fn totals(&self, condition: &str) -> Vec<i64> {
        central::totals(self.hub.store(), condition, self.now)
    }

    /// Adds or replaces the continuous query `q`.
    pub fn register(&self, definition: Value) {
        self.register_as("q", definition).unwrap();
    }

    pub fn register_as(&self, name: &str, definition: Value) -> anyhow::Result<()> {
        central::register(self.hub.store(), name, definition, self.now)
    }

    /// See [`central::answer_due`].
    pub fn answer_due(&self) -> Vec<(Time, Value)> {
        central::answer_due(self.hub.store(), self.now)
    }

    /// Runs one round of the controller.
    pub fn steer(&mut self) {
        self.hub.steer(self.hub.fencing_token().unwrap(), self.now).unwrap();
    }

    /// Sets a gateway's budget, or the pool's if `gateway` is `None`.
    pub fn set_budget(&mut self, gateway: Option<&str>, budget: Option<Budget>) -> anyhow::Result<()> {
        let now = self.now;
        self.hub.write(|tx| controller::set_budget(tx, gateway, budget, now))
    }

    pub fn set_pinned(&mut self, gateway: &str, stream: &str, is_pinned: bool) -> anyhow::Result<()> {
        self.hub.write(|tx| controller::set_pinned(tx, gateway, stream, is_pinned))
    }

    /// Orders a policy for a stream. `None` returns it to the policy in the gateway's config file.
    pub fn set_policy(&mut self, gateway: &str, stream: &str, text: Option<&str>) -> anyhow::Result<Ordered> {
        self.hub.order(gateway, self.now, |tx| fleet::set_policy(tx, gateway, stream, text))
    }

    /// Returns what `weir status` shows of the first gateway's first stream.
    pub fn status(&self) -> StreamStatus {
        fleet::status(self.hub.store(), self.now).unwrap().gateways.remove(0).streams.remove(0)
    }

    /// Returns the kinds of the conditions that `weir status` names.
    pub fn conditions(&self) -> Vec<String> {
        let conditions = fleet::all_conditions(self.hub.store(), self.now).unwrap();
        conditions.into_iter().map(|(_, condition)| condition.kind).collect()
    }
}
