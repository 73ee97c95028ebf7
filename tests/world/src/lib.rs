//! A real gateway and a real central in virtual time, with a link that the test controls.

mod link;
mod node;
mod storage;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use weir_cdm::control::{self, Control, Fetch};
use weir_cdm::time::{MILLISECOND, SECOND, Time, rfc3339};
use weir_central::api::StreamStatus;
use weir_central::hub::{self, Hub};
use weir_central::store::Store;
use weir_gateway::disk::Memory;
use weir_gateway::host::{BUILT_IN, Host};
use weir_gateway::modules::Compiler;
use weir_gateway::stream::PolicyText;
use weir_gateway::{Gateway, Parts, Settings};
use weir_mqtt::Publication;

pub use link::{Faults, Limits};
pub use node::Node;
pub use storage::{BadBlock, Storage};

use crate::support::postgres;
use link::Link;

pub const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '10s'\ngrace = '2s'\ntolerance.v = 3\n";
pub const START: Time = 1_780_000_000 * SECOND;

pub fn compile(module: &[u8]) -> Arc<Compiler> {
    Compiler::new(
        Host::new(Some([env!("CARGO_TARGET_TMPDIR"), "weir/compiled"].iter().collect())).unwrap(),
        module,
    )
    .unwrap()
}

pub fn built_in() -> Arc<Compiler> {
    static COMPILER: OnceLock<Arc<Compiler>> = OnceLock::new();
    COMPILER.get_or_init(|| compile(BUILT_IN)).clone()
}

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
    pub volatile: bool,
    pub storage: Storage,
    pub node: Option<Node>,
    /// A second box with the same id.
    pub twin: Option<Node>,
    pub hub: Hub,
    /// The URL of its store, if that is not in memory.
    database: Option<String>,
    pub faults: Faults,
    pub limits: Limits,
    /// The workers are starved of time.
    pub stalled: bool,
    link: Link,
    /// Messages that central has to refuse. They arrive with the gateway's next ones.
    pub inconsistent: Vec<Publication>,
    /// How many of the gateway's own messages central has refused. `None` if it must refuse none.
    pub refused: Option<u64>,
    /// Everything that the gateway has sent.
    pub sent: Vec<Publication>,
    pub billed: u64,
    /// Attempts to connect that have reached the broker.
    pub connections: u64,
    /// When the controller's next round is due, if it has any.
    pub next_round: Option<Time>,
    /// What central has published of alarms.
    pub alarms: Vec<Value>,
}

impl World {
    /// The gateway is not yet started.
    pub fn new(seed: u64) -> Self {
        let database = postgres::is_chosen().then(|| postgres::Server::shared().database());
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: START,
            skew: 0,
            settings: Settings {
                streams: vec![PolicyText::parse(POLICY, 0).unwrap()],
                ..Settings::default()
            },
            compiler: built_in(),
            volatile: false,
            storage: Storage::blank(),
            node: None,
            twin: None,
            hub: Hub::new(
                database.as_deref().map_or_else(|| Store::in_memory().unwrap(), postgres::store),
                0,
                START,
            )
            .unwrap(),
            database,
            faults: Faults::default(),
            stalled: false,
            limits: Limits::default(),
            link: Link::default(),
            inconsistent: Vec::new(),
            refused: None,
            sent: Vec::new(),
            billed: 0,
            connections: 0,
            next_round: None,
            alarms: Vec::new(),
        }
    }

    pub fn started(seed: u64) -> Self {
        let mut world = Self::new(seed);
        world.restart();
        world
    }

    /// With the controller at work, and this policy.
    pub fn steered(policy: &str, settings: Settings) -> Self {
        let settings = Settings { streams: vec![PolicyText::parse(policy, 0).unwrap()], ..settings };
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
        let parts = self.parts(Some(&Storage::blank()));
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

    /// Starts central on this store. Its broker is the link's, so the gateway does not notice.
    pub fn restart_central(&mut self, mut store: Store) {
        if let Some(url) = &self.database {
            self.hub = Hub::new(Store::in_memory().unwrap(), 0, self.now).unwrap();
            postgres::sql(url, "DROP SCHEMA weir CASCADE");
            let backup = std::mem::replace(&mut store, postgres::store(url));
            store.fill_from(&backup, self.now, || {}).unwrap();
        }
        self.hub = Hub::new(store, self.random.u32(1..), self.now).unwrap();
        self.hub.handle_connected(false, self.now).unwrap();
    }

    /// Says whether the gateway acknowledged them.
    pub fn publish(&mut self, messages: &[Publication]) -> bool {
        self.gateway().append(messages, self.now + self.skew).is_ok()
    }

    pub fn advance(&mut self, by: i64) {
        self.now += by;
        let now = self.now;
        for node in self.node.iter_mut().chain(&mut self.twin) {
            node.work(now + self.skew, self.stalled);
        }
        let from_central = self.hub.poll_outgoing();
        let mut arrived = self.carry(from_central);
        self.hub.keep_seat(now).unwrap();
        self.hub.poll_new_round();
        self.hub.handle_tick(now);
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
        if self.next_round.is_some_and(|due| due <= now || self.hub.store().is_nudged().unwrap()) {
            self.hub.steer(self.hub.term().unwrap(), now).unwrap();
            self.next_round = Some(now + 30 * SECOND);
        }
        if self.next_round.is_some() && self.hub.store().has_unpublished_alarms().unwrap() {
            let messages = self.hub.store().write(weir_central::alarms::publish).unwrap();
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
        (self.faults, self.stalled) = (Faults::default(), false);
        self.storage.journals.full.store(false, Relaxed);
        self.set_link(true);
    }

    /// Heals everything, and lets time pass until the gateway is idle and central knows all.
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

    /// Null while the table or a column is unknown.
    pub fn query(&self, sql: &str) -> Value {
        let snapshot = self.hub.store().snapshot(self.now).unwrap();
        match weir_query::run(sql, &snapshot, &weir_query::Options::new(self.now)) {
            Ok(answer) => serde_json::from_str(&serde_json::to_string(&answer).unwrap()).unwrap(),
            Err(error) => {
                assert!(error.is_users_fault(), "{error}");
                Value::Null
            }
        }
    }

    /// The count, sum, least and greatest of `v`, which have to be exact.
    #[track_caller]
    pub fn totals(&self, condition: &str) -> Vec<i64> {
        let answer = self.query(&format!("SELECT count(v), sum(v), min(v), max(v) FROM s{condition}"));
        let cells = answer["rows"][0].as_array().unwrap().iter().filter(|cell| !cell.is_null());
        cells
            .inspect(|cell| assert_eq!(cell["low"], cell["high"]))
            .map(|cell| cell["value"].as_i64().unwrap())
            .collect()
    }

    pub fn status(&self) -> StreamStatus {
        hub::fleet(self.hub.store(), self.now).unwrap().gateways.remove(0).streams.remove(0)
    }

    /// The kinds of the conditions that `weir status` names.
    pub fn conditions(&self) -> Vec<String> {
        let conditions = hub::all_conditions(self.hub.store(), self.now).unwrap();
        conditions.into_iter().map(|(_, condition)| condition.kind).collect()
    }
}
