//! The demo's default source of data: a simulated pumping station. Its readings are made up, not measured.

use std::f64::consts::TAU;

use weir_cdm::time::{SECOND, Time, rfc3339};
use weir_mqtt::Publication;

use super::Simulator;

pub const POLICY: &str = r#"name = "pump"
topic = "sdm/pump/{device}"
period = "30s"
grace = "2s"
tolerance = { flow = 1, pressure = 0.05, voltage = "0.5%", temperature = 0.2 }
units = { flow = "l/min", pressure = "bar", voltage = "V", temperature = "°C" }
"#;

const PUMPS: usize = 3;

pub struct Plant {
    random: fastrand::Rng,
    pumps: Vec<Pump>,
}

struct Pump {
    /// The pump's offset in the cycle of work and rest, as a fraction of that cycle.
    phase: f64,
    /// From 0 at rest to 1 at full speed.
    speed: f64,
    temperature: f64,
}

impl Plant {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let pumps = (0..PUMPS).map(|_| Pump { phase: random.f64(), speed: 1.0, temperature: 45.0 }).collect();
        Self { random, pumps }
    }
}

impl Simulator for Plant {
    /// Returns one message from each pump.
    fn second(&mut self, time: Time) -> Vec<Publication> {
        let seconds = (time / SECOND) as f64;
        let mut noise = |size: f64| (self.random.f64() + self.random.f64() - 1.0) * size;
        let messages = self.pumps.iter_mut().enumerate().map(|(index, pump)| {
            let running = (seconds / 1_500.0 + pump.phase).fract() < 0.8;
            let target_speed = if running { 1.0 } else { 0.0 };
            pump.speed += (target_speed - pump.speed) * 0.15;
            pump.temperature += (22.0 + 40.0 * pump.speed - pump.temperature) * 0.004;
            let demand = 1.0 + 0.12 * (TAU * (seconds / 640.0 + pump.phase)).sin();
            let flow = pump.speed * (120.0 * demand + noise(1.2));
            let pressure = 0.9 + pump.speed * (3.4 / demand + noise(0.05));
            let voltage = 232.0 - 3.0 * pump.speed + 1.5 * (TAU * seconds / 2_100.0).sin() + noise(0.9);
            let payload = format!(
                r#"{{"time":"{}","flow":{flow:.2},"pressure":{pressure:.3},"voltage":{voltage:.1},"temperature":{:.2},"running":{running}}}"#,
                rfc3339(time),
                pump.temperature + noise(0.1)
            );
            Publication::new(format!("sdm/pump/simulated-{}", index + 1), payload)
        });
        messages.collect()
    }
}
