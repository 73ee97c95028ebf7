//! The simulator of `weir demo`'s traffic scenario: one expressway with accidents and tolls, modelled on the
//! Linear Road benchmark but with far fewer cars. Nothing here is measured.

use serde_json::json;
use weir_cdm::time::{SECOND, Time};
use weir_mqtt::Publication;

use crate::demo::Simulator;

/// The number of the expressway's segments, each a mile long.
const SEGMENTS: usize = 100;
const CARS: usize = 150;
const REPORT_SECONDS: u64 = 30;
const ACCIDENT_SECONDS: u64 = 20 * 60;
/// A segment with more cars than this, slower than 40 mph, has a toll. Linear Road's number is 50.
const MAX_TOLL_FREE_CARS: usize = 3;

pub struct Expressway {
    number: usize,
    random: fastrand::Rng,
    /// The seconds since the simulation began.
    second: u64,
    cars: Vec<Car>,
    accident: Accident,
}

/// The latest accident, which slows its segment until it is cleared.
#[derive(Default)]
struct Accident {
    segment: usize,
    cleared_at_second: u64,
}

#[derive(Clone, Copy)]
enum Car {
    Parked { until: u64 },
    Driving { mile: f64, exit: usize, speed: f64, free_speed: f64 },
}

impl Expressway {
    pub fn new(number: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let cars = (0..CARS).map(|_| Car::Parked { until: random.u64(..600) }).collect();
        Self { number, random, second: 0, cars, accident: Accident::default() }
    }

    fn speeds_on(&self, segment: usize) -> Vec<f64> {
        let speed = |car: &Car| match *car {
            Car::Driving { mile, speed, .. } if mile as usize == segment => Some(speed),
            _ => None,
        };
        self.cars.iter().filter_map(speed).collect()
    }

    fn toll(&self, segment: usize) -> usize {
        let speeds = self.speeds_on(segment);
        let is_slow = speeds.iter().sum::<f64>() < 40.0 * speeds.len() as f64;
        if is_slow { 2 * speeds.len().saturating_sub(MAX_TOLL_FREE_CARS).pow(2) } else { 0 }
    }

    /// Returns a car's state at its next report, [`REPORT_SECONDS`] later.
    fn moved(&mut self, car: Car) -> Car {
        match car {
            Car::Parked { until } if self.second < until => car,
            Car::Parked { .. } => {
                let entry = self.random.usize(..SEGMENTS - 10);
                let exit = self.random.usize(entry + 5..SEGMENTS);
                let speed = 55.0 + 20.0 * self.random.f64();
                Car::Driving { mile: entry as f64, exit, speed, free_speed: speed }
            }
            Car::Driving { mile, exit, .. } if mile as usize >= exit => {
                Car::Parked { until: self.second + self.random.u64(60..600) }
            }
            Car::Driving { mile, exit, free_speed, .. } => {
                let crowding = 1.0 / (1.0 + (self.speeds_on(mile as usize).len() as f64 / 8.0).powi(2));
                let is_blocked =
                    self.accident.segment == mile as usize && self.second < self.accident.cleared_at_second;
                let share = if is_blocked { 0.15 } else { crowding.max(0.5) };
                let speed = (free_speed * share + 6.0 * self.random.f64() - 3.0).round();
                Car::Driving { mile: mile + speed * REPORT_SECONDS as f64 / 3_600.0, exit, speed, free_speed }
            }
        }
    }
}

impl Simulator for Expressway {
    fn second(&mut self, time: Time) -> Vec<Publication> {
        let xway = self.number;
        let time = time / SECOND;
        let mut messages = Vec::new();
        let mut send =
            |topic, payload: serde_json::Value| messages.push(Publication::new(topic, payload.to_string()));
        if self.second.is_multiple_of(ACCIDENT_SECONDS) {
            self.accident = Accident {
                segment: self.random.usize(..SEGMENTS),
                cleared_at_second: self.second + self.random.u64(600..ACCIDENT_SECONDS),
            };
        }
        let phase = (self.second % REPORT_SECONDS) as usize;
        for index in (phase..CARS).step_by(REPORT_SECONDS as usize) {
            let before = self.cars[index];
            let vehicle = xway * CARS + index;
            self.cars[index] = self.moved(before);
            let Car::Driving { mile, speed, .. } = self.cars[index] else { continue };
            let segment = mile as usize;
            send(
                format!("road/{xway}/{segment}/report"),
                json!({"time": time, "vehicle": vehicle, "speed": speed}),
            );
            if !matches!(before, Car::Driving { mile, .. } if mile as usize == segment) {
                send(format!("toll/{vehicle}"), json!({"time": time, "toll": self.toll(segment)}));
            }
        }
        for segment in (phase..SEGMENTS).step_by(REPORT_SECONDS as usize) {
            send(
                format!("road/{xway}/{segment}/count"),
                json!({"time": time, "cars": self.speeds_on(segment).len()}),
            );
        }
        self.second += 1;
        messages
    }
}
