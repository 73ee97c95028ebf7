//! The playground's WebAssembly module: `weir simulate` and `weir query` over a file in a browser's memory.
//! It shows what a policy (a stream's settings) saves and loses when the relay, a gateway's compressor, merges
//! readings within a tolerance into items (a count and a range of values) and encodes them as frames.
//!
//! The file is read into `messages`, which run through the relay twice: once under the user's policy, and
//! once with nothing lost. `weir_analysis` does the running and compares the two runs. This crate keeps the
//! results between calls, and converts them for JavaScript in `report` and `plot`.
//!
//! Times cross to JavaScript as milliseconds, records as JSON and errors as text.
//! `dashboards/src/playground/relay/module.ts` declares the JavaScript side.

#![cfg(target_arch = "wasm32")]

mod messages;
mod plot;
mod policies;
mod report;

use std::ops::Range;

use wasm_bindgen::prelude::wasm_bindgen;
use weir_analysis::aggregates::compare_aggregates;
use weir_analysis::direct_run::{CutPoint, DirectRun, rerun};
use weir_analysis::memory_store::MemoryStore;
use weir_cdm::policy::Policy;
use weir_cdm::settings::file_text;
use weir_cdm::time::{MILLISECOND, Time};
use weir_relay::payload::BuiltIn;
use weir_relay::{Message, Relay};

use messages::Messages;

type Result<T> = std::result::Result<T, String>;

/// A file, and the results of the last policy that ran on it without an error.
#[wasm_bindgen]
#[derive(Default)]
pub struct Playground {
    file: Vec<u8>,
    /// The file's messages, cached under [`policies::reading_keys`] of the policy that they were read with.
    messages: Option<(String, Messages)>,
    lossless: MemoryStore,
    /// What `lossless` was made from. It is made again only when these change.
    lossless_inputs: LosslessInputs,
    merged: MemoryStore,
    /// The frames of the merged run as they are sent, one after another.
    frames: Vec<u8>,
}

#[derive(Default, PartialEq)]
struct LosslessInputs {
    policy_text: String,
    cuts: Vec<CutPoint>,
}

#[wasm_bindgen]
impl Playground {
    #[wasm_bindgen(constructor)]
    pub fn new(file: Vec<u8>) -> Self {
        Self { file, ..Self::default() }
    }

    /// Returns policies that would read the file: one for a CSV file, or one for each stream in a capture.
    pub fn suggest(&self, stream: &str) -> Result<Vec<String>> {
        policies::suggest(&self.file, stream)
    }

    /// Runs the file under a policy, and returns the report as JSON. After an error, the other methods still
    /// answer for the previous run.
    pub fn run(&mut self, text: &str) -> Result<String> {
        let policy = parse_policy(text)?;
        let cache_key = policies::reading_keys(text)?;
        let (_, messages) = match self.messages.take().filter(|(key, _)| *key == cache_key) {
            Some(cached) => self.messages.insert(cached),
            None => self.messages.insert((cache_key, Messages::read(&self.file, &policy)?)),
        };
        let run = DirectRun::new(text, &messages.records, messages.run_number).map_err(error_text)?;
        let merged = MemoryStore::decode(&run.frames).map_err(error_text)?;
        if merged.ledger.counted == 0 {
            let reason = run.notices.first().map(|notice| format!(": {notice}")).unwrap_or_default();
            return Err(format!("none of the file's messages gave a reading{reason}"));
        }
        let inputs = LosslessInputs { policy_text: policies::lossless(text)?, cuts: run.cuts.clone() };
        if inputs != self.lossless_inputs {
            let frames = rerun(&inputs.policy_text, &messages.records, messages.run_number, &inputs.cuts)
                .map_err(error_text)?;
            self.lossless = MemoryStore::decode(&frames).map_err(error_text)?;
            self.lossless_inputs = inputs;
        }
        let report = report::run_report(&policy, messages, &run, &merged, &self.lossless);
        self.merged = merged;
        self.frames = run.sent.concat();
        report
    }

    /// Returns the bytes that `weir simulate --frames` would write.
    pub fn frames(&self) -> Vec<u8> {
        self.frames.clone()
    }

    /// Returns a chart's marks for the merged items of a series, as [`plot::marks`] describes them.
    pub fn items(&self, series: u32, from: f64, to: f64, columns: u32) -> Vec<f64> {
        plot::marks(&self.merged, series, time_range(from, to), columns)
    }

    /// Returns a chart's marks for the true readings of a series.
    pub fn readings(&self, series: u32, from: f64, to: f64, columns: u32) -> Vec<f64> {
        plot::marks(&self.lossless, series, time_range(from, to), columns)
    }

    /// Returns, as JSON, the aggregates of a series over the merged items and over the true readings.
    pub fn aggregates(&self, series: u32, from: f64, to: f64) -> Result<String> {
        let comparison = compare_aggregates(&self.merged, &self.lossless, series, time_range(from, to))
            .map_err(error_text)?;
        Ok(report::aggregates_report(&comparison))
    }
}

/// Returns the policy with the values of the page's sliders in it. `changes` is JSON.
#[wasm_bindgen]
pub fn adjust(policy: &str, changes: &str) -> Result<String> {
    policies::adjust(policy, serde_json::from_str(changes).map_err(error_text)?)
}

/// Returns the text of a policy file, whichever encoding it was saved in.
#[wasm_bindgen(js_name = policyText)]
pub fn policy_text(file: &[u8]) -> Result<String> {
    file_text(file).map_err(error_text)
}

/// Returns how a message is decoded, as `weir decode` prints it.
#[wasm_bindgen]
pub fn describe(policy: &str, topic: &str, payload: &[u8], arrival: f64) -> Result<String> {
    let pattern = parse_policy(policy)?.topic;
    if !pattern.matches(topic) {
        return Err(format!("the topic does not match the policy's {}", pattern.filter()));
    }
    let message = Message { topic, payload, arrival: from_milliseconds(arrival), retain: false };
    Ok(Relay::<BuiltIn>::open(policy, &[], 0)?.describe(&message))
}

fn parse_policy(policy: &str) -> Result<Policy> {
    let policy = Policy::from_toml(policy).map_err(error_text)?;
    match policy.only_series {
        Some(_) => Err("only_series is for drill-downs; remove it".into()),
        None => Ok(policy),
    }
}

fn error_text(error: impl ToString) -> String {
    error.to_string()
}

fn from_milliseconds(milliseconds: f64) -> Time {
    (milliseconds as Time).saturating_mul(MILLISECOND)
}

fn time_range(from_ms: f64, to_ms: f64) -> Range<Time> {
    from_milliseconds(from_ms)..from_milliseconds(to_ms)
}

/// Converts the whole milliseconds and the rest apart, as an `f64` cannot hold a time in nanoseconds.
fn to_milliseconds(time: Time) -> f64 {
    time.div_euclid(MILLISECOND) as f64 + time.rem_euclid(MILLISECOND) as f64 / MILLISECOND as f64
}
