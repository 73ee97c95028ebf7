//! A gateway for a simulated month: the real purse and thrift, over frames that the real relay makes once.

use std::collections::HashMap;
use std::sync::Arc;

use weir_cdm::billing::{self, Tariff};
use weir_cdm::control::{self, Report, Steer, StreamReport};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::policy::{Policy, Priority, Steering};
use weir_cdm::time::{DAY, MILLISECOND, MINUTE, Time, rfc3339};
use weir_central::model::GatewayState;
use weir_central::features::controller::{Record, Site, Source, Usage};
use weir_gateway::budget::{OversizeCut, BudgetAllocator, SavedAccounts, CoarseningSearch};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

pub const PERIOD: i64 = 15 * MINUTE;
const POLICY: &str = "name = 's'\ntopic = 's'\nperiod = '15m'\ntime_step = '1s'\ntolerance.'*' = 1\n";
/// A multiple of every period that is tried.
const ORIGIN: Time = 20_480 * DAY;

/// Random walks, each step up to `noise` tolerances.
#[derive(Clone, Copy, Debug)]
pub struct Plant {
    pub series: usize,
    pub rows_a_period: i64,
    pub noise: f64,
}

#[derive(Clone)]
struct Made {
    frame: Frame,
    bytes: usize,
    /// The mean width of a reading's interval.
    width: f64,
}

/// By rows a period, periods, and the steering.
#[derive(Default)]
pub struct Frames(HashMap<(i64, i64, Vec<u8>), Made>);

impl Plant {
    fn make(self, periods: i64, steering: &Steering) -> Made {
        let mut relay = Relay::<BuiltIn>::open(&steering.apply(POLICY).unwrap(), &[], 1).unwrap();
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
            Made { frame, bytes: bytes.len(), width: widths / readings as f64 }
        });
        made
    }

    /// What a period's frame is billed under the policy.
    pub fn need(self) -> u64 {
        Tariff::new("site-00", "s").billed(self.make(1, &Steering::default()).bytes)
    }
}

pub struct Outpost {
    pub plant: Plant,
    pub is_online: bool,
    pub billed: u64,
    /// Summed over series and periods.
    pub widths: f64,
    pub delays: f64,
    pub series_periods: f64,
    frames: Frames,
    steer: Steer,
    purse: BudgetAllocator,
    thrift: CoarseningSearch,
    pending: i64,
    told: u64,
}

impl Outpost {
    pub fn new(id: String, plant: Plant, now: Time) -> (Self, Site) {
        let purse = BudgetAllocator::new(&id, SavedAccounts::default(), now);
        let source = Source {
            policy: Arc::new((Policy::from_toml(POLICY).unwrap(), POLICY.into())),
            measures: (0..plant.series).map(|index| format!("m{index}")).collect(),
            pinned: false,
            usage: Usage::default(),
        };
        let report = Report {
            streams: vec![StreamReport { name: "s".into(), ..StreamReport::default() }],
            ..Report::default()
        };
        let (state, record) = (GatewayState::Online, Record::default());
        let site = Site { id, state, last_contact: now, budget: None, report, sources: vec![source], record };
        let (frames, steer, thrift) = Default::default();
        let (widths, delays, series_periods) = (0.0, 0.0, 0.0);
        let outpost = Self {
            plant,
            is_online: true,
            billed: 0,
            widths,
            delays,
            series_periods,
            frames,
            steer,
            purse,
            thrift,
            pending: 0,
            told: 0,
        };
        (outpost, site)
    }

    /// Takes any new orders, and reports as a gateway would. Both are billed.
    pub fn converse(&mut self, site: &mut Site, now: Time) {
        site.state = if self.is_online { GatewayState::Online } else { GatewayState::Offline };
        if !self.is_online {
            return;
        }
        site.last_contact = now;
        let is_steered = site.record.steer.version > self.steer.version;
        if is_steered {
            self.steer = site.record.steer.clone();
            self.purse.set_granted(self.steer.grant, now);
            self.billed += billing::billed(30 + control::encode(&self.steer).len() as u64);
        }
        let part =
            self.purse.granted().map_or(0, |spending| spending.spent / (spending.limit / 20).max(30_000));
        if std::mem::replace(&mut self.told, part) != part || is_steered {
            (site.report.steering, site.report.granted) = (self.steer.version, self.purse.granted());
            self.billed +=
                billing::billed(80 + control::encode(&site.report).len() as u64) + billing::billed(70);
        }
    }

    /// Ends one of the policy's periods. One that is cut off spends all the same, which is the worst case for a pool.
    pub fn end_period(&mut self, site: &mut Site, now: Time) {
        self.purse.expect(0, 0);
        self.purse.advance(now - 1, self.billed, &[("s", Priority::Normal)]);
        let steered = self.steer.streams.get("s").cloned().unwrap_or_default();
        let period = steered.period.map_or(PERIOD, |period| period.nanos());
        self.pending += 1;
        if now % period != 0 || !self.thrift.is_due(now, period) {
            return;
        }
        let (plant, pending, tariff) = (self.plant, self.pending, Tariff::new(&site.id, "s"));
        let mut make = |thrifty: &Steering| {
            let coarseness =
                [steered.coarseness, thrifty.coarseness].into_iter().flatten().reduce(Decimal::times);
            let steering =
                Steering { coarseness, period: thrifty.period.or(steered.period), ..thrifty.clone() };
            let key = (plant.rows_a_period, pending, control::encode(&steering));
            let made = self.frames.0.entry(key.clone()).or_insert_with(|| plant.make(pending, &steering));
            Ok::<_, ()>(Some((tariff.billed(made.bytes), key)))
        };
        let (wanted, mut key) = make(&Steering::default()).unwrap().unwrap();
        let allowance = self.purse.allowance("s", wanted, period);
        if wanted > allowance {
            let times = (now - pending * PERIOD, now - 1);
            match self
                .thrift
                .choose(OversizeCut { period, watermark: now, periodic: true, times, allowance }, make)
                .unwrap()
            {
                Some(coarser) => key = coarser,
                None => return,
            }
        }
        let made = self.frames.0.get_mut(&key).unwrap();
        if self.purse.room() < tariff.billed(made.bytes) as i64 {
            return;
        }
        made.frame.header.watermark = now;
        site.sources[0].usage.add(&made.frame, made.bytes, &tariff, now);
        self.purse.pay("s", tariff.billed(made.bytes));
        self.thrift.handle_cut();
        self.billed += tariff.billed(made.bytes);
        let weight = (plant.series as i64 * std::mem::take(&mut self.pending)) as f64;
        self.widths += weight * made.width;
        self.delays += weight * pending as f64;
        self.series_periods += weight;
    }
}
