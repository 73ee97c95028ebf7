//! The synthetic devices whose messages `weir eval` and the benchmarks send.

use weir_cdm::time::{MILLISECOND, Time};
use weir_mqtt::Publication;

pub const DEVICES: usize = 1_000;
pub const POLICY: &str = include_str!("load.toml");

/// Devices that take turns to send. Each has five measures, which are random walks with steps of about the
/// policy's tolerance.
pub struct Fleet {
    random: fastrand::Rng,
    /// Each device's current readings, in hundredths.
    levels: Vec<[i32; 5]>,
    next: usize,
}

impl Fleet {
    pub fn new(devices: usize) -> Self {
        Self { random: fastrand::Rng::with_seed(1), levels: vec![[5_000; 5]; devices], next: 0 }
    }

    /// Returns the next device's message, stamped with `time`.
    pub fn message(&mut self, time: Time) -> Publication {
        self.next = (self.next + 1) % self.levels.len();
        let levels = &mut self.levels[self.next];
        *levels = levels.map(|level| (level + self.random.i32(-20..=20)).clamp(1_000, 9_999));
        let [a, b, c, d, e] = levels.map(|level| format!("{}.{:02}", level / 100, level % 100));
        let payload = format!(
            r#"{{"ts":{},"temperature":{a},"humidity":{b},"pressure":{c},"volts":{d},"flow":{e}}}"#,
            time / MILLISECOND
        );
        Publication::new(format!("sdm/load/device-{}", self.next), payload)
    }
}
