//! A model of a gateway that is quick enough to run for a month. It has the real budget allocator and coarsening
//! search, but the real relay makes each kind of frame only once, and its size is then reused.

use std::collections::HashMap;
use std::sync::Arc;

use weir_cdm::billing::{self, Cadence, Link, Tariff};
use weir_cdm::control::{self, Report, Steer, StreamReport};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Catalogue, ChainWriter, Frame};
use weir_cdm::policy::{Policy, Steering};
use weir_cdm::time::{DAY, MILLISECOND, MINUTE, Time, from_nanos, rfc3339};
use weir_central::features::controller::{GatewayInput, RunningPolicy, StreamInput};
use weir_central::model::GatewayState;
use weir_central::model::controller::{ControllerState, Usage};
use weir_gateway::budget::{BudgetAllocator, BudgetedStream, CoarseningSearch, OversizeCut, SavedAccounts};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

pub const PERIOD: i64 = 15 * MINUTE;
const POLICY: &str = "name = 's'\ntopic = 's'\nperiod = '15m'\ntime_step = '1s'\ntolerance.'*' = 1\n";
/// A multiple of every period that is tried.
const ORIGIN: Time = 20_480 * DAY;

/// A site's sensors: random walks, in which each step is up to `noise` tolerances.
#[derive(Clone, Copy, Debug)]
pub struct Plant {
    pub series: usize,
    pub rows_a_period: i64,
    pub noise: f64,
}

#[derive(Clone)]
struct MeasuredFrame {
    frame: Frame,
    bytes: usize,
    /// The mean width of a reading's interval.
    width: f64,
}

/// The frames made so far, by the rows in a period, the number of periods, and the encoded steering.
#[derive(Default)]
pub struct Frames(HashMap<(i64, i64, Vec<u8>), MeasuredFrame>);

fn tariff() -> Tariff {
    Link::default().tariff("site-00", "s", Cadence::every(PERIOD), &[])
}

impl Plant {
    fn make(self, periods: i64, steering: &Steering) -> MeasuredFrame {
        let mut relay = Relay::<BuiltIn>::open(&steering.apply(POLICY).unwrap(), &[], 1).unwrap();
        relay.allow_frame_version(2);
        let mut chain = ChainWriter::default();
        let (mut random, mut values, mut catalogue) =
            (fastrand::Rng::with_seed(1), vec![0.0; self.series], Catalogue::default());
        // The first frame carries the catalogue.
        let [_, made] = [(0, -1..0), (1, 0..periods)].map(|(start, periods)| {
            for row in periods.start * self.rows_a_period..periods.end * self.rows_a_period {
                let arrival = ORIGIN + row * (PERIOD / self.rows_a_period / MILLISECOND) * MILLISECOND;
                let fields = values.iter_mut().enumerate().map(|(index, value)| {
                    *value += self.noise * (2.0 * random.f64() - 1.0);
                    format!(r#","m{index}":{value:.1}"#)
                });
                let payload = format!(r#"{{"time":"{}"{}}}"#, rfc3339(arrival), fields.collect::<String>());
                assert_eq!(
                    relay
                        .push([Message { topic: "s", payload: payload.as_bytes(), arrival, retain: false }])
                        .taken,
                    1
                );
            }
            let (length, watermark) = (10_000_000, ORIGIN + periods.end * PERIOD);
            let request =
                CutRequest { run: 1, start: start * length, length, watermark, ..CutRequest::default() };
            let bytes = relay.cut(&request).unwrap().frame;
            let mut frame = Frame::decode(&bytes, &mut catalogue).unwrap();
            let blocks = frame.groups.iter().flat_map(|group| &group.blocks);
            let items =
                blocks.flat_map(|block| block.items.iter().map(|item| (item, 10_f64.powi(block.exponent))));
            let widths: f64 =
                items.map(|(item, unit)| f64::from(item.count) * (item.high - item.low) as f64 * unit).sum();
            frame
                .groups
                .iter_mut()
                .flat_map(|group| &mut group.blocks)
                .for_each(|block| block.items = Vec::new());
            let readings = (periods.end - periods.start) * self.rows_a_period * self.series as i64;
            MeasuredFrame {
                frame,
                bytes: chain.write(&bytes, &catalogue).len(),
                width: widths / readings as f64,
            }
        });
        made
    }

    /// Returns what a period's frame is billed under the policy.
    pub fn need(self) -> u64 {
        tariff().billed(self.make(1, &Steering::default()).bytes)
    }
}

pub struct ModelGateway {
    pub plant: Plant,
    pub is_online: bool,
    pub billed: u64,
    /// The widths of intervals and the delays in periods, each summed over all series and periods.
    pub widths: f64,
    pub delays: f64,
    pub series_periods: f64,
    frames: Frames,
    steer: Steer,
    allocator: BudgetAllocator,
    coarsening: CoarseningSearch,
    /// The number of periods that wait for a frame.
    pending: i64,
    /// How much of its grant it had spent at its last report, in the steps that cause a report.
    reported_step: u64,
}

impl ModelGateway {
    pub fn new(id: String, plant: Plant, now: Time) -> (Self, GatewayInput) {
        let allocator = BudgetAllocator::new(&id, SavedAccounts::default(), now);
        let source = StreamInput {
            policy: Arc::new(RunningPolicy {
                parsed: Policy::from_toml(POLICY).unwrap(),
                text: POLICY.into(),
            }),
            measures: (0..plant.series).map(|index| format!("m{index}")).collect(),
            pinned: false,
            usage: Usage::default(),
        };
        let report = Report {
            streams: vec![StreamReport { name: "s".into(), ..StreamReport::default() }],
            ..Report::default()
        };
        let input = GatewayInput {
            id,
            state: GatewayState::Online,
            last_contact: now,
            budget: None,
            report,
            link: Some(Link::default()),
            streams: vec![source],
            controller_state: ControllerState::default(),
        };
        let gateway = Self {
            plant,
            is_online: true,
            billed: 0,
            widths: 0.0,
            delays: 0.0,
            series_periods: 0.0,
            frames: Frames::default(),
            steer: Steer::default(),
            allocator,
            coarsening: CoarseningSearch::default(),
            pending: 0,
            reported_step: 0,
        };
        (gateway, input)
    }

    /// Takes any new orders, and reports as a gateway would. Both are billed.
    pub fn exchange_messages(&mut self, input: &mut GatewayInput, now: Time) {
        input.state = if self.is_online { GatewayState::Online } else { GatewayState::Offline };
        if !self.is_online {
            return;
        }
        input.last_contact = now;
        let is_steered = input.controller_state.steer.version > self.steer.version;
        if is_steered {
            self.steer = input.controller_state.steer.clone();
            self.allocator.set_granted(self.steer.grant, now);
            self.billed += billing::billed(30 + control::encode(&self.steer).len() as u64);
        }
        let part =
            self.allocator.granted().map_or(0, |spending| spending.spent / (spending.limit / 20).max(30_000));
        if std::mem::replace(&mut self.reported_step, part) != part || is_steered {
            (input.report.steering, input.report.granted) = (self.steer.version, self.allocator.granted());
            self.billed +=
                billing::billed(80 + control::encode(&input.report).len() as u64) + billing::billed(70);
        }
    }

    /// Ends one of the policy's periods. A gateway that is cut off spends all the same, which is the worst case for a pool.
    pub fn end_period(&mut self, input: &mut GatewayInput, now: Time) {
        self.allocator.set_expected_costs(0, 0);
        self.allocator.advance(now - 1, self.billed, &[BudgetedStream::of(&input.streams[0].policy.parsed)]);
        let steered = self.steer.streams.get("s").cloned().unwrap_or_default();
        let period = steered.period.map_or(PERIOD, |period| period.nanos());
        self.pending += 1;
        if now % period != 0 || !self.coarsening.is_due(now, from_nanos(period)) {
            return;
        }
        let (plant, pending, tariff) = (self.plant, self.pending, tariff());
        let mut make = |coarser_steering: &Steering| {
            let coarseness = [steered.coarseness, coarser_steering.coarseness]
                .into_iter()
                .flatten()
                .reduce(Decimal::times);
            let steering = Steering {
                coarseness,
                period: coarser_steering.period.or(steered.period),
                ..coarser_steering.clone()
            };
            let key = (plant.rows_a_period, pending, control::encode(&steering));
            let made = self.frames.0.entry(key.clone()).or_insert_with(|| plant.make(pending, &steering));
            Ok::<_, ()>(Some((tariff.billed(made.bytes), key)))
        };
        let (wanted, mut key) = make(&Steering::default()).unwrap().unwrap();
        let allowance = self.allocator.allowance("s", wanted, from_nanos(period));
        if wanted > allowance {
            match self
                .coarsening
                .choose(
                    OversizeCut {
                        period: from_nanos(period),
                        watermark: now,
                        periodic: true,
                        first_reading: now - pending * PERIOD,
                        last_reading: now - 1,
                        allowance,
                    },
                    make,
                )
                .unwrap()
            {
                Some(coarser) => key = coarser,
                None => return,
            }
        }
        let made = self.frames.0.get_mut(&key).unwrap();
        if self.allocator.room() < tariff.billed(made.bytes) as i64 {
            return;
        }
        made.frame.header.watermark = now;
        input.streams[0].usage.add(&made.frame, made.bytes, &Tariff::new(&input.id, "s"), now);
        self.allocator.pay("s", tariff.billed(made.bytes));
        self.coarsening.handle_cut();
        self.billed += tariff.billed(made.bytes);
        let weight = (plant.series as i64 * std::mem::take(&mut self.pending)) as f64;
        self.widths += weight * made.width;
        self.delays += weight * pending as f64;
        self.series_periods += weight;
    }
}
