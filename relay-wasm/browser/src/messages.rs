//! A file's messages, in the order in which `weir simulate` sends them.

use weir_cdm::policy::Policy;
use weir_relay::files::{Record, Records};

use crate::{Result, cause};

pub struct Messages {
    /// At least one.
    pub records: Vec<Record>,
    /// What was assumed or skipped in reading them.
    pub notes: Vec<String>,
    /// The number that `weir simulate` gives its run, which is part of every frame.
    pub run: u32,
}

impl Messages {
    pub fn read(file: &[u8], policy: &Policy) -> Result<Self> {
        let mut reader = Records::open(file, policy).map_err(cause)?;
        let mut records = reader.by_ref().map(|record| record.map_err(cause)).collect::<Result<Vec<_>>>()?;
        if records.is_empty() {
            return Err(format!("there are no rows or messages for the stream {}", policy.name));
        }
        // A capture keeps its order, on which its messages may depend.
        if !reader.is_capture() {
            records.sort_by_key(|record| record.time);
        }
        Ok(Self { run: run_number(&records), records, notes: reader.notes() })
    }
}

fn run_number(records: &[Record]) -> u32 {
    let mut random = fastrand::Rng::with_seed(records.iter().map(fingerprint).fold(0, u64::wrapping_add));
    let _boot = random.u32(..);
    random.fork().u32(..)
}

fn fingerprint(Record { topic, payload, time, retain, .. }: &Record) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&time.to_le_bytes());
    hasher.update(&(topic.len() as u32).to_le_bytes());
    hasher.update(&(payload.len() as u32).to_le_bytes());
    hasher.update(&[u8::from(*retain)]);
    hasher.update(topic.as_bytes());
    hasher.update(payload);
    fastrand::Rng::with_seed(hasher.finalize().into()).u64(..)
}
