//! Reads a CSV file or a capture into messages, in the order in which `weir simulate` sends them.

use weir_analysis::fingerprint::Fingerprint;
use weir_cdm::policy::Policy;
use weir_relay::files::{Record, Records};

use crate::{Result, error_text};

pub struct Messages {
    /// There is always at least one.
    pub records: Vec<Record>,
    /// What was assumed or skipped while the file was read.
    pub notes: Vec<String>,
    /// The number that `weir simulate` would give this file's run. It is part of every frame, so using the
    /// same number makes the frames of the two equal byte for byte.
    pub run_number: u32,
}

impl Messages {
    pub fn read(file: &[u8], policy: &Policy) -> Result<Self> {
        let mut reader = Records::open(file, policy).map_err(error_text)?;
        let mut records =
            reader.by_ref().map(|record| record.map_err(error_text)).collect::<Result<Vec<_>>>()?;
        if records.is_empty() {
            return Err(format!("there are no rows or messages for the stream {}", policy.name));
        }
        // A capture keeps its order, because one message may be needed to decode a later one.
        if !reader.is_capture() {
            records.sort_by_key(|record| record.time);
        }
        Ok(Self { run_number: Fingerprint::of(&records).run_number(), records, notes: reader.notes() })
    }
}
