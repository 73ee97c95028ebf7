//! Fleets of modelled gateways that share one budget, the pool, under the real controller for a simulated month.
//! `--nocapture` shows the figures, and `WEIR_FLEETS` sets how many fleets are drawn.

mod gateway;

use std::ops::Range;

use gateway::{ModelGateway, PERIOD, Plant};
use weir_cdm::policy::Steering;
use weir_cdm::time::{DAY, HOUR, Time};
use weir_cdm::units::{Budget, Renewal};
use weir_central::features::controller::{self, ControllerInput};
use weir_central::model::controller::Pool;

/// 2026-06-01, which begins a month of 30 days.
const START: Time = 20_605 * DAY;
/// The rounds in which some gateways send more. There is a round an hour, as the controller samples a stream hourly.
const BURST: Range<i64> = 10 * 24..13 * 24;
/// The number of rounds after an event within which the steering has to stop changing.
const SETTLING: i64 = 10;

struct Fleet {
    gateways: Vec<ModelGateway>,
    input: ControllerInput,
    /// For each gateway, the rounds that changed its steering, and to what.
    changes: Vec<Vec<(i64, Steering)>>,
}

/// Returns random plants: from 1 to 12 series, a row every 5 s to 5 minutes, and from nearly still to very noisy.
fn plants(count: usize, seed: u64) -> Vec<Plant> {
    let mut random = fastrand::Rng::with_seed(seed);
    let plant = |_| Plant {
        series: random.usize(1..=12),
        rows_a_period: [3, 9, 15, 30, 90, 180][random.usize(..6)],
        noise: 0.3 * 100_f64.powf(random.f64()),
    };
    (0..count).map(plant).collect()
}

impl Fleet {
    fn new(plants: &[Plant], pool: Option<Budget>) -> Self {
        let (gateways, inputs) = (plants.iter().enumerate())
            .map(|(index, plant)| ModelGateway::new(format!("site-{index:02}"), *plant, START))
            .unzip();
        let pool = pool.map(|budget| Pool { budget, since: START });
        let input = ControllerInput { now: START, pool, demands: Vec::new(), gateways: inputs };
        Self { gateways, input, changes: vec![Vec::new(); plants.len()] }
    }

    /// Runs a round of the controller, and then the gateways for an hour.
    fn hour(&mut self) {
        let now = self.input.now;
        controller::decide(&mut self.input);
        let gateways = self.gateways.iter_mut().zip(&mut self.input.gateways).zip(&mut self.changes);
        for ((gateway, input), changes) in gateways {
            let steering = input.controller_state.steer.streams.get("s").cloned().unwrap_or_default();
            if changes.last().map_or(&Steering::default(), |last| &last.1) != &steering {
                changes.push(((now - START) / HOUR, steering));
            }
            for end in (now + PERIOD..=now + HOUR).step_by(PERIOD as usize) {
                gateway.exchange_messages(input, end - PERIOD);
                gateway.end_period(input, end);
            }
        }
        self.input.now += HOUR;
    }

    /// Runs for 30 days. A tenth of the gateways send ten times as much for three days.
    fn month(mut self) -> Self {
        for round in 0..30 * 24 {
            for plant in self.gateways.iter_mut().step_by(10).map(|gateway| &mut gateway.plant) {
                if round == BURST.start {
                    plant.rows_a_period *= 10;
                } else if round == BURST.end {
                    plant.rows_a_period /= 10;
                }
            }
            self.hour();
        }
        self
    }

    fn billed(&self) -> u64 {
        self.gateways.iter().map(|gateway| gateway.billed).sum()
    }

    fn mean(&self, of: fn(&ModelGateway) -> f64) -> f64 {
        self.gateways.iter().map(of).sum::<f64>()
            / self.gateways.iter().map(|gateway| gateway.series_periods).sum::<f64>()
    }
}

#[test]
fn a_pool_beats_equal_shares_over_a_month_and_settles_after_a_burst() {
    for seed in 0..std::env::var("WEIR_FLEETS").map_or(2, |count| count.parse().unwrap()) {
        let plants = plants(50, seed);
        let need = plants.iter().map(|plant| plant.need()).sum::<u64>() * (30 * DAY / PERIOD) as u64;
        let budget = Budget { bytes: need * 7 / 10, renewal: Renewal::Monthly(1) };
        let mut equal = Fleet::new(&plants, None);
        equal
            .input
            .gateways
            .iter_mut()
            .for_each(|input| input.budget = Some(Budget { bytes: budget.bytes / 50, ..budget }));
        let (pooled, equal) = (Fleet::new(&plants, Some(budget)).month(), equal.month());

        let events = [0, BURST.start, BURST.end];
        let since_event = |round: i64| round - events.iter().rfind(|event| **event <= round).unwrap();
        let rounds: Vec<_> = pooled.changes.iter().flatten().map(|change| since_event(change.0)).collect();
        let [width, equal_width] = [&pooled, &equal].map(|fleet| fleet.mean(|gateway| gateway.widths));
        let [delay, equal_delay] = [&pooled, &equal].map(|fleet| fleet.mean(|gateway| gateway.delays));
        let [used, equal_used] = [&pooled, &equal].map(|fleet| fleet.billed() as f64 / budget.bytes as f64);
        println!(
            "seed {seed}: {} used {used:.3} against {equal_used:.3}, width {width:.2} against {equal_width:.2}, periods a frame \
             {delay:.2} against {equal_delay:.2}; {} changes, the last {:?} rounds after an event",
            budget.rounded(),
            rounds.len(),
            rounds.iter().max()
        );
        assert!((0.85..=1.0).contains(&used) && equal_used <= 1.0);
        assert!(width <= 0.75 * equal_width);
        for changes in &pooled.changes {
            assert!(changes.iter().all(|change| since_event(change.0) <= SETTLING), "{changes:?}");
            // Between two events, no gateway goes back to steering that it has left.
            for phase in changes.chunk_by(|a, b| a.0 - since_event(a.0) == b.0 - since_event(b.0)) {
                let returns = |index: usize| phase[..index].iter().any(|earlier| earlier.1 == phase[index].1);
                assert!(!(0..phase.len()).any(returns), "{changes:?}");
            }
        }
    }
}

#[test]
fn a_pool_holds_whoever_is_cut_off_and_whenever() {
    for seed in 0..12 {
        let (plants, mut random) = (plants(6, seed), fastrand::Rng::with_seed(seed));
        let bytes = plants.iter().map(|plant| plant.need()).sum::<u64>() * (DAY / PERIOD) as u64 * 7 / 10;
        // Each member is granted this much on joining, even if the pool is smaller.
        let bytes = bytes.max(plants.len() as u64 * Budget::MIN_GATEWAY_BYTES);
        let mut fleet = Fleet::new(&plants, Some(Budget { bytes, renewal: Renewal::Daily }));
        for day in 0..4 {
            let before = fleet.billed();
            for _ in 0..24 {
                fleet.hour();
                for (gateway, plant) in fleet.gateways.iter_mut().zip(&plants) {
                    gateway.is_online ^= random.u8(..8) == 0;
                    if random.u8(..12) == 0 {
                        gateway.plant.rows_a_period = plant.rows_a_period * [1, 5][random.usize(..2)];
                    }
                }
            }
            assert!(fleet.billed() - before <= bytes, "seed {seed}, day {day}");
        }
    }
}
