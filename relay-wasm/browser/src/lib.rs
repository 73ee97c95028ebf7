//! The relay's face for browsers: `weir simulate` and `weir query` over a file in memory.
//!
//! A file becomes `messages`, which `cuts` runs through the relay twice: under the policy, and with
//! nothing lost. Each run's frames are decoded into a `store`. The `report`, the `plot` and a
//! `window`'s aggregates set the one beside the other.
//!
//! Times cross to JavaScript as milliseconds, records as JSON and errors as text.
//! `dashboards/src/playground/relay/face.ts` declares the other side.

#![cfg(target_arch = "wasm32")]

mod cuts;
mod messages;
mod plot;
mod policies;
mod report;
mod store;
mod window;

use std::ops::Range;

use wasm_bindgen::prelude::wasm_bindgen;
use weir_cdm::policy::Policy;
use weir_cdm::settings::file_text;
use weir_cdm::time::{MILLISECOND, Time};
use weir_relay::Message;

use cuts::{Cut, Relay, Run};
use messages::Messages;
use store::Store;

type Result<T> = std::result::Result<T, String>;

/// A file, and what the last policy that could be run made of it.
#[wasm_bindgen]
#[derive(Default)]
pub struct Playground {
    file: Vec<u8>,
    /// With the policy that they were read under. Most changes to a policy leave them as they are.
    messages: Option<(String, Messages)>,
    truth: Store,
    /// The policy and the cuts that `truth` was made with.
    truth_recipe: (String, Vec<Cut>),
    merged: Store,
    frames: Vec<u8>,
}

#[wasm_bindgen]
impl Playground {
    #[wasm_bindgen(constructor)]
    pub fn new(file: Vec<u8>) -> Self {
        Self { file, ..Self::default() }
    }

    /// Policies that would read the file: one for a CSV file, and one for each stream in a capture.
    pub fn suggest(&self, stream: &str) -> Result<Vec<String>> {
        policies::suggest(&self.file, stream)
    }

    /// Gives the report. After an error, the other methods still answer for the run before.
    pub fn run(&mut self, text: &str) -> Result<String> {
        let policy = parse(text)?;
        let reading = policies::for_reading(text)?;
        let (_, messages) = match self.messages.take().filter(|(known, _)| *known == reading) {
            Some(known) => self.messages.insert(known),
            None => self.messages.insert((reading, Messages::read(&self.file, &policy)?)),
        };
        let run = Run::new(text, &policy, messages)?;
        let merged = Store::decode(&run.frames)?;
        if merged.ledger.counted == 0 {
            let cause = run.notices.first().map(|notice| format!(": {notice}")).unwrap_or_default();
            return Err(format!("none of the file's messages gave a reading{cause}"));
        }
        let recipe = (policies::lossless(text)?, run.cuts.clone());
        if recipe != self.truth_recipe {
            self.truth = Store::decode(&cuts::repeat(&recipe.0, &run.cuts, messages)?)?;
            self.truth_recipe = recipe;
        }
        let report = report::write(&policy, messages, &run, &merged, &self.truth);
        (self.merged, self.frames) = (merged, run.frames.concat());
        report
    }

    /// What `weir simulate --frames` writes.
    pub fn frames(&self) -> Vec<u8> {
        self.frames.clone()
    }

    pub fn items(&self, series: u32, from: f64, to: f64, columns: u32) -> Vec<f64> {
        plot::marks(&self.merged, series, nanos(from, to), columns)
    }

    pub fn readings(&self, series: u32, from: f64, to: f64, columns: u32) -> Vec<f64> {
        plot::marks(&self.truth, series, nanos(from, to), columns)
    }

    pub fn aggregates(&self, series: u32, from: f64, to: f64) -> Result<String> {
        window::aggregates(&self.merged, &self.truth, series, nanos(from, to))
    }
}

/// The policy with the sliders' values in it.
#[wasm_bindgen]
pub fn adjust(policy: &str, changes: &str) -> Result<String> {
    policies::adjust(policy, serde_json::from_str(changes).map_err(cause)?)
}

/// The text of a policy file, however it was saved.
#[wasm_bindgen(js_name = policyText)]
pub fn policy_text(file: &[u8]) -> Result<String> {
    file_text(file).map_err(cause)
}

/// How a message is read, as `weir decode` prints it.
#[wasm_bindgen]
pub fn describe(policy: &str, topic: &str, payload: &[u8], arrival: f64) -> Result<String> {
    let pattern = parse(policy)?.topic;
    if !pattern.matches(topic) {
        return Err(format!("the topic does not match the policy's {}", pattern.filter()));
    }
    let message = Message { topic, payload, arrival: time(arrival), retain: false };
    Ok(Relay::open(policy, &[], 0)?.describe(&message))
}

fn parse(policy: &str) -> Result<Policy> {
    let policy = Policy::from_toml(policy).map_err(cause)?;
    match policy.only_series {
        Some(_) => Err("only_series is for drill-downs; remove it".into()),
        None => Ok(policy),
    }
}

fn cause(error: impl ToString) -> String {
    error.to_string()
}

fn time(milliseconds: f64) -> Time {
    (milliseconds as Time).saturating_mul(MILLISECOND)
}

fn nanos(from: f64, to: f64) -> Range<Time> {
    time(from)..time(to)
}

fn milliseconds(time: Time) -> f64 {
    time.div_euclid(MILLISECOND) as f64 + time.rem_euclid(MILLISECOND) as f64 / MILLISECOND as f64
}
