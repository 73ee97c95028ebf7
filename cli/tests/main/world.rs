//! A real gateway and a real central in virtual time, with a link that the test controls.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use weir_cdm::billing;
use weir_cdm::time::{MILLISECOND, SECOND, Time, rfc3339};
use weir_central::api::StreamStatus;
use weir_central::hub::{self, Hub};
use weir_central::store::Store;
use weir_gateway::disk::{Disk, File, Memory};
use weir_gateway::host::{BUILT_IN, Host};
use weir_gateway::modules::Compiler;
use weir_gateway::spool::Spool;
use weir_gateway::stream::{PolicyText, Step, Worker};
use weir_gateway::uplink::{Ending, Uplink};
use weir_gateway::{Gateway, Parts, Settings};
use weir_mqtt::Publication;

use crate::support::postgres;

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

/// Memory that can run out of room, halfway through a write.
#[derive(Default)]
pub struct Flash {
    files: Memory,
    pub full: Arc<AtomicBool>,
}

struct FlashFile(Arc<dyn File>, Arc<AtomicBool>);

impl Disk for Flash {
    fn list(&self, prefix: &str) -> io::Result<Vec<(String, u64)>> {
        self.files.list(prefix)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.files.create(name).and_then(|_| self.open(name))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FlashFile(self.files.open(name)?, self.full.clone())))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.remove(name)
    }
}

impl File for FlashFile {
    fn length(&self) -> io::Result<u64> {
        self.0.length()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.1.load(Relaxed) {
            return self
                .0
                .write_at(offset, &bytes[..bytes.len() * 2 / 3])
                .and(Err(io::ErrorKind::StorageFull.into()));
        }
        self.0.write_at(offset, bytes)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.truncate(length)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

/// What a gateway keeps through a crash.
pub struct Storage {
    pub journals: Arc<Flash>,
    pub modules: Arc<Memory>,
    pub spool: Arc<Spool>,
}

impl Storage {
    pub fn blank() -> Self {
        Self {
            journals: Arc::default(),
            modules: Arc::default(),
            spool: Arc::new(Spool::in_memory(u64::MAX).unwrap()),
        }
    }

    pub fn backup(&self) -> Self {
        let journals = Flash::default();
        for (name, _) in self.journals.list("").unwrap() {
            journals.write(&name, &self.journals.read(&name).unwrap()).unwrap();
        }
        Self {
            journals: Arc::new(journals),
            modules: self.modules.clone(),
            spool: Arc::new(self.spool.snapshot().unwrap()),
        }
    }
}

pub struct Node {
    pub gateway: Arc<Gateway>,
    workers: Vec<Worker>,
    uplink: Uplink,
}

/// Chances for each message.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// Each message has a delay of its own up to this, so they overtake each other.
    pub delay: i64,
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
    pub hub: Hub,
    /// The URL of its store, if that is not in memory.
    database: Option<String>,
    pub faults: Faults,
    /// The workers are starved of time.
    pub stalled: bool,
    connected: bool,
    in_flight: Vec<(Time, Publication)>,
    /// Everything that the gateway has sent.
    pub sent: Vec<Publication>,
    /// What the link has been billed in all, and before the gateway last started.
    pub billed: u64,
    billed_before: u64,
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
            hub: Hub::new(
                database.as_deref().map_or_else(|| Store::in_memory().unwrap(), postgres::store),
                0,
                START,
            )
            .unwrap(),
            database,
            faults: Faults::default(),
            stalled: false,
            connected: false,
            in_flight: Vec::new(),
            sent: Vec::new(),
            billed: 0,
            billed_before: 0,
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
        (self.node, self.billed_before) = (None, self.billed);
        let parts = Parts {
            id: "g".into(),
            journals: if self.volatile { Arc::new(Memory::default()) } else { self.storage.journals.clone() },
            volatile: self.volatile,
            module_files: self.storage.modules.clone(),
            spool: self.storage.spool.clone(),
            compiler: self.compiler.clone(),
            random: self.random.fork(),
        };
        let (gateway, workers) = Gateway::open(parts, &self.settings, self.now + self.skew).unwrap();
        gateway.handle_listening(self.now + self.skew);
        self.node = Some(Node { uplink: Uplink::new(gateway.clone()), gateway, workers });
        self.set_link(true);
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

    pub fn set_link(&mut self, up: bool) {
        let Some(node) = &mut self.node else { return };
        match (std::mem::replace(&mut self.connected, up), up) {
            (false, true) => node.uplink.handle_connected(),
            (true, false) => {
                let elapsed = Duration::from_nanos((self.now - START) as u64);
                node.uplink.handle_ended(Ending::Lost, elapsed, self.billed - self.billed_before);
                self.in_flight.push((self.now, node.uplink.status(&weir_cdm::control::Status::Offline)))
            }
            _ => {}
        }
    }

    /// Says whether the gateway acknowledged them.
    pub fn publish(&mut self, messages: &[Publication]) -> bool {
        self.gateway().append(messages, self.now + self.skew).is_ok()
    }

    pub fn advance(&mut self, by: i64) {
        self.now += by;
        let (now, wall) = (self.now, self.now + self.skew);
        let mut outgoing = self.hub.poll_outgoing();
        if let Some(node) = &mut self.node {
            let metered = self.billed - self.billed_before;
            node.gateway.meter(wall, metered, false).unwrap();
            node.gateway.intake().tick(wall);
            for worker in node.workers.iter_mut().filter(|_| !self.stalled) {
                while worker.step(wall).unwrap() == Step::Worked {}
            }
            while node.gateway.do_chore(|| wall).unwrap() {}
            if self.connected {
                let sent = node.uplink.poll(Duration::from_nanos((now - START) as u64), metered).unwrap();
                self.billed += bill(&sent);
                self.sent.extend(sent.iter().cloned());
                outgoing.extend(sent);
            }
        }
        for message in outgoing {
            let copies = usize::from(self.random.f64() >= self.faults.loss)
                + usize::from(self.random.f64() < self.faults.duplication);
            self.in_flight
                .extend((0..copies).map(|_| (now + self.random.i64(0..=self.faults.delay), message.clone())));
        }
        self.in_flight.sort_by_key(|(due, _)| *due);
        let arrived = self.in_flight.extract_if(.., |(due, _)| *due <= now).map(|(_, message)| message);
        let (down, up): (Vec<_>, Vec<_>) = arrived.partition(|message| message.topic.starts_with("control/"));
        if let Some(node) = self.node.as_mut().filter(|_| self.connected) {
            self.billed += bill(&down);
            down.iter().for_each(|message| node.uplink.handle_control(&message.payload, wall).unwrap());
        }
        self.hub.keep_seat(now).unwrap();
        self.hub.poll_new_round();
        self.hub.handle_tick(now);
        if !up.is_empty() {
            self.hub.handle_messages(&up, now).unwrap();
            assert_eq!(self.hub.counts().refused, 0);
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

    /// Heals everything, and lets time pass until the gateway is idle and central knows all.
    #[track_caller]
    pub fn settle(&mut self) {
        (self.faults, self.stalled) = (Faults::default(), false);
        self.storage.journals.full.store(false, Relaxed);
        self.set_link(true);
        let mut calm = 0;
        for round in 0..400 {
            self.advance((1 + round) * 500 * MILLISECOND);
            let quiet = self.in_flight.is_empty() && self.node.as_ref().unwrap().uplink.is_settled().unwrap();
            calm =
                if quiet && self.query("SELECT count(*) FROM s")["complete"] == true { calm + 1 } else { 0 };
            if calm == 3 {
                return;
            }
        }
        panic!("the world does not settle: {:?}", self.status());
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
}

/// Messages that go together share their packets.
fn bill(messages: &[Publication]) -> u64 {
    billing::billed(
        messages.iter().map(|message| billing::packet_size(&message.topic, message.payload.len())).sum(),
    )
}

pub fn totals_of(values: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let values: Vec<_> = values.into_iter().collect();
    let sum = (!values.is_empty()).then(|| values.iter().sum());
    [Some(values.len() as i64), sum, values.iter().min().copied(), values.iter().max().copied()]
        .into_iter()
        .flatten()
        .collect()
}
