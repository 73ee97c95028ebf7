//! Seeded histories of everything that can go wrong. The totals have to equal the input's every time,
//! and the bytes spent have to stay in proportion.

use std::sync::atomic::Ordering::Relaxed;

use weir_cdm::billing::{CONNECTION_BYTES, Tariff, Transport};
use weir_cdm::time::{self, HOUR, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_central::database::Store;
use weir_central::model::GatewayState;
use weir_central::repository;
use weir_gateway::disk::Disk;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::frames;
use weir_testkit::totals_of;
use weir_world::{Faults, Limits, START, Storage, World, reading};

use crate::uplink::HANDSHAKE;

/// `WEIR_HISTORIES` asks for more. With fewer, too few of them meet the rarer cases.
const DEFAULT_HISTORIES: u64 = 50;
/// One history in this many runs over datagrams.
const DATAGRAM_SHARE: u64 = 3;
const STEPS: usize = 80;
const DEVICES: usize = 3;
const KEEP_ALIVE: i64 = 20 * SECOND;

fn policy() -> String {
    format!("{}counters.n = {{}}\n", weir_world::POLICY)
}

#[derive(Clone, Copy)]
struct Row {
    device: usize,
    time: Time,
    value: i64,
}

impl Row {
    /// A counter that never falls, in whatever order its readings arrive.
    fn counter(&self) -> i64 {
        1_000_000 + (self.time - START).div_euclid(100 * MILLISECOND)
    }
}

struct History {
    world: World,
    /// Times are right and nothing is late, so that `complete` can be held to its word throughout.
    orderly: bool,
    acknowledged: Vec<Row>,
    last_batch: Vec<Publication>,
    resent: u64,
    /// The devices say nothing for this many more steps.
    quiet_steps: usize,
    central_backup: Option<Store>,
    gateway_backup: Option<Storage>,
    allowance: Allowance,
    seen: Seen,
}

/// What a history has done that a gateway cannot help paying for.
#[derive(Debug, Default)]
struct Allowance {
    /// Connections, and exchanges of reports that cost as much at most.
    connections: u64,
    /// Times that central or the gateway went back to a backup, after which frames go again.
    restores: u64,
}

/// How often the histories met what they are meant to test.
#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    complete: u64,
    complete_while_idle: u64,
    pieces: u64,
    duplicate_ids: u64,
    chained_frames: u64,
    steps_over_datagrams: u64,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        let random = &mut world.random;
        let mut chance = |most: f64| if random.u8(..3) == 0 { 0.0 } else { random.f64() * most };
        world.faults = Faults {
            loss: chance(0.4),
            duplication: chance(0.3),
            delay: chance(20e9) as i64,
            address_change: 0.0,
        };
        if seed.is_multiple_of(DATAGRAM_SHARE) {
            world.settings.transport = Transport::Udp;
            world.faults =
                Faults { loss: 0.2, delay: 300 * MILLISECOND, address_change: 0.05, ..world.faults };
        }
        world.settings.send_every = (seed % 9 == 7).then(|| time::from_nanos(25 * SECOND));
        world.limits = Limits {
            bytes_a_second: (random.u8(..4) == 0).then(|| random.u64(30..300)),
            max_payload: (random.u8(..4) == 0).then(|| random.usize(1_000..1_500)),
            handshake: HANDSHAKE,
            // Half of the gateways that use datagrams can fall back to MQTT.
            blocks_mqtt: seed.is_multiple_of(DATAGRAM_SHARE) && seed % 4 < 2,
            ..Limits::default()
        };
        world.settings.budget = (random.u8(..5) == 0).then(|| "1MB/day".parse().unwrap());
        world.settings.link_timers.keep_alive = Some(time::from_nanos(KEEP_ALIVE));
        world.settings.streams = vec![PolicyText::parse(&policy(), 0).unwrap()];
        world.restart();
        Self {
            world,
            orderly: seed.is_multiple_of(2),
            acknowledged: Vec::new(),
            last_batch: Vec::new(),
            resent: 0,
            quiet_steps: 0,
            central_backup: None,
            gateway_backup: None,
            allowance: Allowance { connections: 1, restores: 0 },
            seen: Seen::default(),
        }
    }

    /// Values are from `-spread` up to `spread`.
    fn publish(&mut self, count: usize, spread: i64) {
        let world = &mut self.world;
        let mut row = || {
            let is_late = !self.orderly && world.random.u8(..8) == 0;
            let lateness = if is_late { world.random.i64(0..100 * SECOND) } else { 0 };
            Row {
                device: world.random.usize(..DEVICES),
                time: time::floor(world.now - lateness, MILLISECOND),
                value: world.random.i64(-spread..spread),
            }
        };
        let rows: Vec<_> = (0..count).map(|_| row()).collect();
        let message = |(row, number): (&Row, usize)| {
            reading(
                row.device,
                row.time,
                row.value,
                &format!(r#","n":{},"weir_id":"t:{number}""#, row.counter()),
            )
        };
        let batch: Vec<_> = rows.iter().zip(self.acknowledged.len()..).map(message).collect();
        if let Some(twin) = world.twin.as_ref().filter(|_| world.random.bool()) {
            twin.gateway.append(&batch, world.now + world.skew).unwrap();
            self.acknowledged.extend(rows);
        } else if world.publish(&batch) {
            self.acknowledged.extend(rows);
            self.last_batch = batch;
        }
    }

    fn mishap(&mut self) {
        let world = &mut self.world;
        let connections = world.connections;
        match world.random.u8(..64) {
            0..=2 => world.restart(),
            3 => self.cut_power(),
            4..=5 => {
                world.restart_central(world.hub.store().copy().unwrap());
                self.allowance.connections += 1;
            }
            6..=7 => world.set_link(false),
            8 => world.kill_link_silently(),
            9..=16 => world.set_link(true),
            17 => world.stalled = true,
            18..=22 => world.stalled = false,
            23 => world.storage.journals.full.store(true, Relaxed),
            24..=33 => world.storage.journals.full.store(false, Relaxed),
            34..=36 if world.publish(&self.last_batch) => self.resent += self.last_batch.len() as u64,
            37 if !self.orderly => world.skew = world.random.i64(-30 * HOUR..30 * HOUR),
            38 => self.change_policy(),
            39..=40 => self.central_backup = Some(world.hub.store().copy().unwrap()),
            41..=42 => {
                self.central_backup.iter().for_each(|backup| world.restart_central(backup.copy().unwrap()));
                self.allowance.restores += u64::from(self.central_backup.is_some());
            }
            43..=44 => self.gateway_backup = Some(world.storage.backup()),
            45 if !self.orderly => return self.replace_gateway(),
            46 if !self.orderly && world.twin.is_none() && world.random.u8(..3) == 0 => {
                world.start_twin();
                self.allowance.connections += 20;
            }
            47..=48 if world.limits.max_payload.is_some() => self.publish(400, 1 << 40),
            49..=50 => self.quiet_steps = world.random.usize(5..20),
            51 => {
                let twice = frames::frame(&["d0", "d0"], 0, time::floor(world.now, MINUTE));
                world.inconsistent.push(frames::message("g", &twice));
            }
            _ => {}
        }
        self.allowance.connections += self.world.connections - connections;
    }

    /// In the middle of a write that was never acknowledged.
    fn cut_power(&mut self) {
        let journals = self.world.storage.journals.clone();
        journals.full.store(false, Relaxed);
        if let Some((name, length)) = journals.list("s.0").unwrap().pop() {
            let torn = &[7; 40][..self.world.random.usize(1..40)];
            journals.open(&name).unwrap().write_at(length, torn).unwrap();
        }
        self.world.restart();
    }

    fn change_policy(&mut self) {
        let world = &mut self.world;
        let variants = ["detail = 'exact'", "encoding = 'plain'", "heartbeat = '40s'", "coarseness = 4"];
        let variant = world.random.choice(variants).unwrap();
        let period = if self.orderly { "10s" } else { world.random.choice(["5s", "10s", "1m"]).unwrap() };
        let text = format!("{}{variant}", policy().replace("10s", period));
        let _ = world.set_policy("g", "s", Some(&text));
    }

    /// What a gateway has not delivered goes with its disk, so it delivers first.
    fn replace_gateway(&mut self) {
        self.settle();
        self.world.storage = self.gateway_backup.take().unwrap_or_else(Storage::blank);
        self.world.restart();
        self.allowance.connections += 1;
        self.allowance.restores += 1;
        self.central_backup = None;
        self.last_batch.clear();
    }

    /// Also takes away a second box, once it has delivered, and a budget, under which an idle gateway
    /// is not heard from often enough for a complete answer.
    fn settle(&mut self) {
        let world = &mut self.world;
        world.heal();
        self.allowance.connections += 1;
        if world.settings.budget.take().is_some() {
            for node in world.node.iter().chain(&world.twin) {
                node.gateway.configure(&world.settings, world.now + world.skew).unwrap();
            }
            self.allowance.connections += 1;
        }
        if world.twin.is_some() {
            world.wait(2 * MINUTE);
            self.seen.duplicate_ids += u64::from(world.conditions().contains(&"duplicate_id".into()));
            let (mut calm, deadline) = (0, world.now + 3 * HOUR);
            while calm < 3 {
                world.advance(3 * SECOND);
                calm = if world.twin.as_ref().unwrap().uplink.is_settled().unwrap() { calm + 1 } else { 0 };
                assert!(world.now < deadline, "the second box never delivers: {:?}", world.limits);
            }
            world.remove_twin();
            self.central_backup = None;
        }
        world.settle();
    }

    fn check_completeness(&mut self) {
        let world = &mut self.world;
        let Some(gateway) = repository::gateways::find(world.hub.store(), "g").unwrap() else { return };
        let is_idle = gateway.state == GatewayState::Online
            && gateway.report.is_some_and(|report| report.streams[0].idle);
        // Central goes by the broker's word that an idle gateway is there, so that broker must pass its reports on.
        if is_idle && world.faults.loss > 0.0 {
            return;
        }
        let silence = if is_idle { KEEP_ALIVE * 3 / 2 } else { 0 };
        let end = time::floor(world.now - silence - world.random.i64(0..40 * SECOND), 10 * SECOND);
        let condition = format!(" WHERE time < '{}'", rfc3339(end));
        let answer = world.query(&format!("SELECT count(v) FROM s{condition}"));
        if answer["complete"] != true {
            return;
        }
        let truth = totals_of(self.acknowledged.iter().filter(|row| row.time < end).map(|row| row.value));
        let state = || {
            (
                repository::gateways::find(world.hub.store(), "g"),
                repository::coverage::spans(world.hub.store(), 1),
            )
        };
        if world.settings.budget.is_some() {
            // A budget may lengthen a period across the window's end.
            let bounds = ["low", "high"].map(|end| answer["rows"][0][0][end].as_i64().unwrap());
            assert!((bounds[0]..=bounds[1]).contains(&truth[0]), "complete{condition}: {:?}", state());
        } else {
            assert_eq!(world.totals(&condition), truth, "complete{condition}: {:?}", state());
        }
        self.seen.complete += 1;
        self.seen.complete_while_idle += u64::from(is_idle);
    }

    fn check_totals(&self) {
        let (world, ledger) = (&self.world, self.world.status().ledger);
        for device in 0..DEVICES {
            let rows = || self.acknowledged.iter().filter(|row| row.device == device);
            let condition = format!(" WHERE device = 'd{device}'");
            assert_eq!(
                world.totals(&condition),
                totals_of(rows().map(|row| row.value)),
                "{:?}",
                world.status()
            );
            // Rows that a wrong clock has given their arrival time are in another order than the counter's.
            if ledger["retimed_rows"] == 0 {
                let truth = rows().map(Row::counter).max().unwrap() - rows().map(Row::counter).min().unwrap();
                let increase = &world.query(&format!("SELECT increase(n) FROM s{condition}"))["rows"][0][0];
                assert_eq!([&increase["low"], &increase["high"]], [truth; 2], "{condition}");
            }
        }
        assert_eq!(
            [ledger["counted"], ledger["duplicate"], ledger["dropped"]],
            [self.acknowledged.len() as u64, self.resent, 0]
        );
    }

    /// Losses, duplicates and pieces may cost each frame a few times over, and a packet limit takes a
    /// few connections to find.
    fn check_bytes(&self) {
        let (status, Allowance { connections, restores }) = (self.world.status(), &self.allowance);
        let frames = Tariff::new("g", "s").frames(status.frames, status.frame_bytes);
        let searches = if self.world.limits.max_payload.is_some() { 10 } else { 0 };
        let bound = frames * (4 + restores) + CONNECTION_BYTES * (connections + restores + searches + 2);
        assert!(self.world.billed <= bound, "{} > {bound}: {:?}", self.world.billed, self.allowance);
    }
}

fn live_through(seed: u64) -> Seen {
    let mut history = History::new(seed);
    let faults = history.world.faults;
    for step in 0..STEPS {
        // In half of the histories, resends and restores meet readings that are compacted already.
        if seed % 4 < 2 && step % 10 == 9 {
            weir_testkit::central::compact(history.world.hub.store());
        }
        history.quiet_steps = history.quiet_steps.saturating_sub(1);
        let is_quiet = history.quiet_steps > 0;
        if !is_quiet {
            let count = history.world.random.usize(1..4);
            history.publish(count, 20);
        }
        history.mishap();
        history.world.faults = faults;
        let pause = history.world.random.i64(0..if is_quiet { 10 * SECOND } else { 4 * SECOND });
        if history.world.transport() == Some(Transport::Udp) {
            // A handshake takes round trips of its own, which MQTT is spared here.
            (0..3).for_each(|_| history.world.advance(pause / 3));
        } else {
            history.world.advance(pause);
        }
        let is_heard = history.world.node.as_ref().unwrap().uplink.is_heard();
        history.seen.steps_over_datagrams +=
            u64::from(is_heard && history.world.transport() == Some(Transport::Udp));
        if history.orderly {
            // Each check draws another time range.
            (0..2).for_each(|_| history.check_completeness());
        }
    }
    history.settle();
    history.check_totals();
    history.check_bytes();
    let is_piece =
        |message: &&Publication| weir_cdm::control::link::Piece::decode(&message.payload).is_some();
    let is_chained = |message: &&Publication| {
        weir_cdm::frame::chain_link(&message.payload).is_some_and(|link| !link.is_first)
    };
    let sent = &history.world.sent;
    Seen {
        pieces: sent.iter().filter(is_piece).count() as u64,
        chained_frames: sent.iter().filter(is_chained).count() as u64,
        ..history.seen
    }
}

#[test]
fn every_reading_is_counted_once_and_paid_for_within_bounds_whatever_happens() {
    let count = std::env::var("WEIR_HISTORIES").map_or(DEFAULT_HISTORIES, |count| count.parse().unwrap());
    let half = |first: u64| {
        let seeds = (first..count).step_by(2).map(|seed| seed ^ (seed >> 1 & 1));
        seeds.map(|seed| (seed, std::panic::catch_unwind(|| live_through(seed)).ok())).collect::<Vec<_>>()
    };
    let outcomes = std::thread::scope(|scope| {
        [0, 1].map(|first| scope.spawn(move || half(first))).map(|thread| thread.join().unwrap()).concat()
    });
    let failed: Vec<_> = outcomes.iter().filter(|(_, seen)| seen.is_none()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    let sum = |field: fn(Seen) -> u64| outcomes.iter().filter_map(|(_, seen)| seen.map(field)).sum::<u64>();
    let sums = [
        sum(|seen| seen.complete),
        sum(|seen| seen.complete_while_idle),
        sum(|seen| seen.pieces),
        sum(|seen| seen.duplicate_ids),
        sum(|seen| seen.chained_frames),
        sum(|seen| seen.steps_over_datagrams),
    ];
    let least = [5 * count, count / 10, count / 10, count / 50, count, 4 * count];
    assert!(sums.iter().zip(least).all(|(sum, least)| *sum >= least), "{sums:?}");
}
