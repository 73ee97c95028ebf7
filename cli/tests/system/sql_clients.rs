//! The SQL port of a real central, with clients that we did not write.

mod grafana;
mod jdbc;
mod pandas;
mod psql;

use std::fmt::Write;

use weir_cdm::time::{SECOND, rfc3339};
use weir_testkit::free_port;

use crate::support::{Process, Site};

const POLICY: &str = "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1m'\n[tolerance]\nflow = 1\n";
const TOLERANCE: f64 = 1.0;
/// 2024-05-01 at midnight, in seconds since 1970.
const START: i64 = 1_714_521_600;
const TOKEN: &str = "read-0123456789abcdef";
const DEVICES: [&str; 2] = ["o'hare", "p1"];

/// A raw reading, as its device sent it.
struct Reading {
    /// In seconds since 1970.
    time: i64,
    device: &'static str,
    flow: f64,
}

/// Returns a reading a second from each device for an hour, in the order of time and then of device.
///
/// A pump runs for 100 s in every 10 minutes. Its flow then varies so much that most items hold one reading, while an
/// idle minute is one item. The mean of the items is therefore far from the mean of the readings.
fn an_hour_of_readings() -> Vec<Reading> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut readings = Vec::new();
    for second in 0..3_600 {
        for device in DEVICES {
            let hundredths = if second % 600 < 100 { random.i32(4_000..8_000) } else { random.i32(450..550) };
            readings.push(Reading { time: START + second, device, flow: f64::from(hundredths) / 100.0 });
        }
    }
    readings
}

fn to_csv(readings: &[Reading]) -> String {
    let mut text = "time,device,flow\n".to_owned();
    for Reading { time, device, flow } in readings {
        writeln!(text, "{},{device},{flow}", rfc3339(time * SECOND)).unwrap();
    }
    text
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Returns the path of a file in the repository.
fn source(path: &str) -> String {
    format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A central whose SQL port takes [`TOKEN`] as its password.
struct Server {
    central: Process,
    site: Site,
    port: u16,
}

impl Server {
    fn start(site: Site) -> Self {
        let port = free_port();
        site.write("read.token", TOKEN);
        site.write("admin.token", "admin-0123456789abcdef");
        // A debug build on a busy machine needs more than the usual time for a million rows.
        let settings = format!(
            "sql.listen = '127.0.0.1:{port}'\nquery.max_time = '10m'\n\
             tokens = {{ read.file = 'read.token', admin.file = 'admin.token' }}\n[broker]"
        );
        site.edit("central.toml", "[broker]", &settings);
        Self { central: site.central(), site, port }
    }

    fn with_readings(readings: &[Reading]) -> Self {
        Self::with_policy(POLICY, readings)
    }

    /// Merges the readings with the relay, and serves the result. The raw readings are left in `data.csv`.
    fn with_policy(policy: &str, readings: &[Reading]) -> Self {
        let site = Site::new(policy);
        site.write("data.csv", to_csv(readings));
        std::fs::create_dir(site.path("central")).unwrap();
        site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
        site.weir(&format!("compact --db {}", site.db));
        Self::start(site)
    }

    fn url(&self) -> String {
        format!("postgresql://weir:{TOKEN}@127.0.0.1:{}/weir", self.port)
    }
}
