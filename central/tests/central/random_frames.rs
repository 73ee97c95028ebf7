//! Random frames of the stream `s`, with a record of every block that was sent.

use ciborium::cbor;
use fastrand::Rng;
use weir_cdm::frame::{MAX_VALUE, Period, Total};
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND, Time};
use weir_central::database::Store;
use weir_central::hub::Hub;
use weir_mqtt::Publication;

use crate::NOW;

pub const MEASURES: [&str; 2] = ["v", "w"];
/// Each gateway has one of these as its longest period. Some cross the edges of hours and days.
const LENGTHS: [i64; 4] = [MINUTE, 7 * MINUTE, HOUR, 2 * DAY];

pub struct SentBlock {
    pub gateway: usize,
    pub position: u64,
    pub device: usize,
    pub measure: &'static str,
    pub period: Period,
    pub exponent: i32,
    pub rounded: bool,
    pub total: Total,
}

/// Where a frame belongs. Each takes 10,000 positions of its gateway's run, unless it replaces a shorter one.
#[derive(Clone, Copy)]
pub struct Place {
    pub gateway: usize,
    pub position: u64,
    pub positions: u64,
    pub period: Period,
}

pub struct Fleet {
    pub hub: Hub,
    pub random: Rng,
    pub sent: Vec<SentBlock>,
    devices: usize,
    next_positions: [u64; LENGTHS.len()],
    /// Whether every series has two small readings in each frame.
    pub is_regular: bool,
}

impl Fleet {
    pub fn new(store: Store, devices: usize, seed: u64) -> Self {
        let hub = Hub::new(store, 0, NOW).unwrap();
        let (random, next_positions) = (Rng::with_seed(seed), [0; LENGTHS.len()]);
        Self { hub, random, sent: Vec::new(), devices, next_positions, is_regular: false }
    }

    /// Sends frames of random gateways, for random times in a range and in no order of time.
    pub fn send_random(&mut self, frames: usize, times: std::ops::Range<Time>) {
        for _ in 0..frames {
            let gateway = self.random.usize(..LENGTHS.len());
            let length = LENGTHS[self.random.usize(..=gateway)];
            let start = time::floor(self.random.i64(times.clone()), length);
            self.send_next(gateway, Period { start, length });
        }
    }

    pub fn send_next(&mut self, gateway: usize, period: Period) -> Place {
        let place = Place { gateway, position: self.next_positions[gateway], positions: 10_000, period };
        self.next_positions[gateway] += place.positions;
        self.send(place);
        place
    }

    /// Replaces a gateway's latest frame with a longer one that has other readings.
    pub fn replace(&mut self, place: Place) {
        self.sent.retain(|block| (block.gateway, block.position) != (place.gateway, place.position));
        self.next_positions[place.gateway] += 1;
        self.send(Place { positions: place.positions + 1, ..place });
    }

    fn send(&mut self, place: Place) {
        let mut entries = vec![cbor!({"stream" => {"name" => "s"}})];
        entries.extend(
            MEASURES.map(|name| cbor!({"measure" => {"name" => name, "text" => false, "unit" => "m"}})),
        );
        let mut groups = Vec::new();
        for device in 0..self.devices {
            entries.push(cbor!({"device" => {"dimensions" => [["device", format!("d{device}")]]}}));
            for measure in 0..MEASURES.len() {
                entries.push(cbor!({"series" => {"device" => device, "measure" => measure}}));
            }
            if self.is_regular || device == 0 || self.random.u8(..10) > 0 {
                groups.push(self.group(place, device));
            }
        }
        let entries: Vec<_> = entries.into_iter().map(Result::unwrap).collect();
        let frame = cbor!({
            "version" => 1,
            "slice" => {"run" => 1, "start" => place.position, "length" => place.positions, "last" => false},
            "generation" => 1,
            "watermark" => place.period.start,
            "revision" => false,
            "coarseness" => null,
            "ledger" => {"counted" => place.positions},
            "catalogue" => {"first" => 0, "entries" => entries},
            "groups" => groups,
        });
        let mut bytes = Vec::new();
        ciborium::into_writer(&frame.unwrap(), &mut bytes).unwrap();
        self.hub
            .handle_messages(&[Publication::new(format!("cdm/g{}/s", place.gateway), bytes)], NOW)
            .unwrap();
        assert_eq!(self.hub.counts().refused, 0);
    }

    fn group(&mut self, place: Place, device: usize) -> ciborium::Value {
        let rows = if self.is_regular { 2 } else { self.random.u32(1..=3) };
        let mut blocks = Vec::new();
        for measure in 0..MEASURES.len() {
            let shape = if self.is_regular { 9 } else { self.random.u8(..10) };
            if shape == 0 && measure > 0 {
                continue;
            }
            // The exponent may change within a period, which gives the series a block for each reading.
            let all: Vec<u32> = (0..rows).collect();
            for block_rows in all.chunks(if shape == 1 { 1 } else { all.len() }) {
                let listed = (block_rows.len() < all.len()).then_some(block_rows);
                let (block, items) = self.block(place, device, measure, block_rows);
                let SentBlock { exponent, rounded, total, .. } = block;
                let series = device * MEASURES.len() + measure;
                let encoded = cbor!({"series" => series, "kind" => "gauge", "rows" => listed, "exponent" => exponent,
                    "rounded" => rounded, "tolerance" => "0", "total" => total, "detail" => "raw", "items" => items});
                blocks.push(encoded.unwrap());
                self.sent.push(block);
            }
        }
        let Period { start, length } = place.period;
        cbor!({"device" => device, "start" => start, "length" => length, "rows" => rows, "blocks" => blocks})
            .unwrap()
    }

    /// Returns a block with its items, which are pairs of a time and a value.
    fn block(
        &mut self,
        place: Place,
        device: usize,
        measure: usize,
        rows: &[u32],
    ) -> (SentBlock, Vec<[i128; 2]>) {
        let random = &mut self.random;
        let is_odd = |random: &mut Rng| !self.is_regular && random.u8(..8) == 0;
        let limits = [1 << 40, 1 << 59, 1 << 61, 1 << 64, MAX_VALUE - 1];
        let limit = if is_odd(random) { random.choice(limits).unwrap() } else { 5_000 };
        let value =
            |_| if is_odd(random) { [limit, -limit][random.usize(..2)] } else { random.i128(-limit..=limit) };
        let values: Vec<i128> = rows.iter().map(value).collect();
        let (min, max) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
        let block = SentBlock {
            gateway: place.gateway,
            position: place.position,
            device,
            measure: MEASURES[measure],
            period: place.period,
            exponent: if is_odd(random) { random.choice([-300, -3, 0, 1, 300]).unwrap() } else { -2 },
            rounded: is_odd(random),
            total: Total { count: values.len() as u32, sum: values.iter().sum(), min, max },
        };
        let time = |row: &u32| i128::from(place.period.start + i64::from(*row) * SECOND);
        (block, rows.iter().zip(values).map(|(row, value)| [time(row), value]).collect())
    }
}
