//! Seeded histories of everything that can go wrong. The totals have to equal the input's every time.

use std::sync::atomic::Ordering::Relaxed;

use weir_cdm::time::{self, HOUR, MILLISECOND, SECOND, Time, rfc3339};
use weir_central::api::GatewayState;
use weir_central::store::Store;
use weir_gateway::disk::Disk;
use weir_mqtt::Publication;

use crate::world::{Faults, POLICY, Storage, World, reading, totals_of};

const SEEDS: u64 = 1_000;
const STEPS: usize = 80;

struct History {
    world: World,
    /// Times are right and nothing is late, so that `complete` can be held to its word throughout.
    orderly: bool,
    acknowledged: Vec<(usize, Time, i64)>,
    last_batch: Vec<Publication>,
    resent: u64,
    central_backup: Option<Store>,
    gateway_backup: Option<Storage>,
}

impl History {
    fn publish(&mut self) {
        let world = &mut self.world;
        let rows: Vec<_> = (0..world.random.usize(1..4))
            .map(|_| {
                let late = if !self.orderly && world.random.u8(..8) == 0 {
                    world.random.i64(0..100 * SECOND)
                } else {
                    0
                };
                (
                    world.random.usize(..3),
                    time::floor(world.now - late, MILLISECOND),
                    world.random.i64(-20..20),
                )
            })
            .collect();
        let numbered = rows.iter().zip(self.acknowledged.len()..);
        let batch: Vec<_> = numbered
            .map(|(&(device, time, value), number)| {
                reading(device, time, value, &format!(r#","weir_id":"t:{number}""#))
            })
            .collect();
        if world.publish(&batch) {
            self.acknowledged.extend(rows);
            self.last_batch = batch;
        }
    }

    fn mishap(&mut self) {
        let world = &mut self.world;
        match world.random.u8(..60) {
            0..=2 => world.restart(),
            3 => {
                // A power cut in the middle of a write that was never acknowledged.
                let journals = world.storage.journals.clone();
                journals.full.store(false, Relaxed);
                if let Some((name, length)) = journals.list("s.0").unwrap().pop() {
                    journals
                        .open(&name)
                        .unwrap()
                        .write_at(length, &[7; 40][..world.random.usize(1..40)])
                        .unwrap();
                }
                world.restart();
            }
            4..=5 => world.restart_central(world.hub.store().copy().unwrap()),
            6..=8 => world.set_link(false),
            9..=16 => world.set_link(true),
            17 => world.stalled = true,
            18..=22 => world.stalled = false,
            23 => world.storage.journals.full.store(true, Relaxed),
            24..=33 => world.storage.journals.full.store(false, Relaxed),
            34..=36 => {
                self.resent += if world.publish(&self.last_batch) { self.last_batch.len() as u64 } else { 0 }
            }
            37 if !self.orderly => world.skew = world.random.i64(-30 * HOUR..30 * HOUR),
            38 => {
                let variant = world
                    .random
                    .choice(["detail = 'exact'", "encoding = 'plain'", "heartbeat = '40s'", "coarseness = 4"])
                    .unwrap();
                let period =
                    if self.orderly { "10s" } else { world.random.choice(["5s", "10s", "1m"]).unwrap() };
                let _ = world.hub.set_policy(
                    "g",
                    "s",
                    Some(&format!("{}{variant}", POLICY.replace("10s", period))),
                    world.now,
                );
            }
            39..=40 => self.central_backup = Some(world.hub.store().copy().unwrap()),
            41..=42 => {
                self.central_backup.iter().for_each(|backup| world.restart_central(backup.copy().unwrap()))
            }
            43..=44 => self.gateway_backup = Some(world.storage.backup()),
            45 if !self.orderly => self.replace_gateway(),
            _ => {}
        }
    }

    /// What a gateway has not delivered goes with its disk, so it delivers first.
    fn replace_gateway(&mut self) {
        self.world.settle();
        self.world.storage = self.gateway_backup.take().unwrap_or_else(Storage::blank);
        self.world.restart();
        self.central_backup = None;
        self.last_batch.clear();
    }

    /// A gateway that has said it is idle cannot take that back over a broken link.
    fn check_completeness(&mut self) -> bool {
        let world = &mut self.world;
        let Some(gateway) = world.hub.store().gateway("g").unwrap() else { return false };
        if gateway.state == GatewayState::Online
            && gateway.report.is_some_and(|report| report.streams[0].idle)
        {
            return false;
        }
        let end = time::floor(world.now - world.random.i64(0..40 * SECOND), 10 * SECOND);
        let condition = format!(" WHERE time < '{}'", rfc3339(end));
        let complete = world.query(&format!("SELECT count(v) FROM s{condition}"))["complete"] == true;
        if complete {
            assert_eq!(
                world.totals(&condition),
                totals_of(self.acknowledged.iter().filter(|row| row.1 < end).map(|row| row.2)),
                "complete{condition}: {:?} {:?}",
                world.hub.store().gateway("g"),
                world.hub.store().spans(1)
            );
        }
        complete
    }
}

/// Gives how many answers claimed to be complete along the way.
fn live_through(seed: u64) -> usize {
    let mut world = World::started(seed);
    let mut chance = |most: f64| if world.random.u8(..4) == 0 { 0.0 } else { world.random.f64() * most };
    world.faults = Faults { loss: chance(0.4), duplication: chance(0.3), delay: chance(20e9) as i64 };
    let faults = world.faults;
    let mut history = History {
        world,
        orderly: seed.is_multiple_of(2),
        acknowledged: Vec::new(),
        last_batch: Vec::new(),
        resent: 0,
        central_backup: None,
        gateway_backup: None,
    };
    let mut complete_answers = 0;
    for _ in 0..STEPS {
        history.publish();
        history.mishap();
        history.world.faults = faults;
        let pause = history.world.random.i64(0..4 * SECOND);
        history.world.advance(pause);
        complete_answers += usize::from(history.orderly && history.check_completeness());
    }
    let History { mut world, acknowledged, resent, .. } = history;
    world.settle();
    for device in 0..3 {
        let expected = totals_of(acknowledged.iter().filter(|row| row.0 == device).map(|row| row.2));
        assert_eq!(world.totals(&format!(" WHERE device = 'd{device}'")), expected, "{:?}", world.status());
    }
    let ledger = world.status().ledger;
    assert_eq!(
        [ledger["counted"], ledger["duplicate"], ledger["dropped"]],
        [acknowledged.len() as u64, resent, 0]
    );
    complete_answers
}

#[test]
fn every_reading_is_counted_once_whatever_happens() {
    // On PostgreSQL each history makes several databases. With fewer, too few answers are complete.
    let count = if crate::support::postgres::is_chosen() { SEEDS / 20 } else { SEEDS };
    let half = |first: u64| {
        let seeds = (first..count).step_by(2).map(|seed| seed ^ (seed >> 1 & 1));
        seeds
            .map(|seed| {
                std::panic::catch_unwind(|| live_through(seed))
                    .unwrap_or_else(|_| panic!("seed {seed} fails"))
            })
            .sum::<usize>()
    };
    let complete_answers = std::thread::scope(|scope| {
        [0, 1].map(|first| scope.spawn(move || half(first))).map(|thread| thread.join().unwrap())
    });
    assert!(complete_answers.iter().sum::<usize>() > 5 * count as usize, "{complete_answers:?}");
}
