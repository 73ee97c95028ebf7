//! The simulator of `weir demo`'s cold-chain scenario: a van with three medical containers, on a round through
//! a city, which publishes its location and their temperatures. Nothing here is measured.

use std::f64::consts::TAU;

use serde_json::json;
use weir_cdm::time::{SECOND, Time};
use weir_mqtt::Publication;

use crate::demo::Simulator;

/// Each van's containers, with the temperatures that they are set to.
const LOADS: [[(&str, f64); 3]; 2] =
    [[("c1", 5.0), ("c2", 4.0), ("c3", -30.0)], [("c4", 5.0), ("c5", 22.0), ("c6", -30.0)]];
const DEPOT_LATITUDE: f64 = 45.78;
const DEPOT_LONGITUDE: f64 = 4.87;
const ROUND_SECONDS: u64 = 30 * 60;
/// A round begins with loading, during which the lids are open and every container warms.
const LOADING_SECONDS: u64 = 4 * 60;
const OUTSIDE_CELSIUS: f64 = 28.0;

pub struct Van {
    number: usize,
    random: fastrand::Rng,
    /// The seconds since the simulation began.
    second: u64,
    celsius: [f64; 3],
}

impl Van {
    pub fn new(number: usize) -> Self {
        let celsius = LOADS[number].map(|(_, set)| set);
        Self { number, random: fastrand::Rng::with_seed(number as u64), second: 0, celsius }
    }
}

impl Simulator for Van {
    fn second(&mut self, time: Time) -> Vec<Publication> {
        let van = self.number + 1;
        let time = time / SECOND;
        let mut messages = Vec::new();
        let in_round = (self.second + self.number as u64 * ROUND_SECONDS / 3) % ROUND_SECONDS;
        // Adds noise of up to `noise` either way, and rounds to a multiple of 1 / `scale`.
        let mut noisy = |value: f64, noise: f64, scale: f64| {
            ((value + noise * (self.random.f64() - self.random.f64())) * scale).round() / scale
        };
        if self.second.is_multiple_of(5) {
            let angle = TAU * in_round.saturating_sub(LOADING_SECONDS) as f64
                / (ROUND_SECONDS - LOADING_SECONDS) as f64;
            let lat = noisy(DEPOT_LATITUDE + 0.02 * (angle.cos() - 1.0), 3e-5, 1e5);
            let lon = noisy(DEPOT_LONGITUDE + 0.02 * van as f64 * angle.sin(), 3e-5, 1e5);
            let payload = json!({"time": time, "lat": lat, "lon": lon});
            messages.push(Publication::new(format!("cold/van-{van}/location"), payload.to_string()));
        }
        for (place, (celsius, (container, set))) in
            self.celsius.iter_mut().zip(LOADS[self.number]).enumerate()
        {
            // The second container's cooler cuts out for the last six minutes of each round.
            let is_warming = in_round < LOADING_SECONDS || (place == 1 && in_round >= ROUND_SECONDS - 6 * 60);
            *celsius +=
                if is_warming { (OUTSIDE_CELSIUS - *celsius) * 0.0006 } else { (set - *celsius) * 0.01 };
            if self.second.is_multiple_of(2) {
                let payload = json!({"time": time, "celsius": noisy(*celsius, 0.1, 100.0)});
                messages.push(Publication::new(
                    format!("cold/van-{van}/{container}/temperature"),
                    payload.to_string(),
                ));
            }
        }
        self.second += 1;
        messages
    }
}
