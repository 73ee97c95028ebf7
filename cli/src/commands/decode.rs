//! `weir decode`: prints, for each message of a capture, the readings that the relay module finds in it, and
//! what it leaves out or rejects and why. A summary follows on standard error.
//!
//! A *capture* is a file of recorded MQTT messages. The *relay module* is the WebAssembly program with which a
//! gateway reads payloads, under a stream's settings, its *policy*. Nothing is merged or stored here.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use weir_cdm::cause::CauseCounts;
use weir_cdm::description::Outcome;
use weir_gateway::host::Message;
use weir_gateway::stream::PolicyText;
use weir_relay::files::capture::Lines;

use crate::input;
use crate::input::modules::{ModuleOptions, Reading};
use crate::output::{self, count, escape_controls, print};

/// The policy that is used if the user gives none.
const ANY_TOPIC: &str = "name = \"any\"\ntopic = \"#\"\n";
/// The most warnings that the summary repeats.
const MAX_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    /// The capture from `weir record`. Each line is JSON with "topic", "payload" or "payload_hex", and "arrival"
    capture: PathBuf,
    /// Decode under this policy. Without one, every topic is decoded with the default settings
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    modules: ModuleOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let Reading { compiler, policy } =
        options.modules.load(options.policy.as_deref(), "any", || Ok(PolicyText::parse(ANY_TOPIC, 0)?))?;
    let place = || format!("in {}", options.capture.display());
    let lines = Lines::open(input::open(&options.capture)?).with_context(place)?;
    let mut describer = compiler.describer(&policy)?;
    let mut summary = Summary::default();
    for line in lines {
        let captured = line.with_context(place)?;
        let topic = captured.topic.as_str();
        let pattern = &policy.policy.topic;
        let message = Message {
            topic,
            payload: &captured.payload,
            arrival: captured.arrival.unwrap_or_else(weir_service::now),
            retain: captured.retain,
        };
        let rejected = |cause: String| json!({"rejected": cause}).to_string();
        let description = if options.policy.is_some() && !pattern.matches(topic) {
            rejected(format!("the topic does not match the policy's {}", pattern.filter()))
        } else {
            describer.describe(message).unwrap_or_else(|fault| rejected(fault.0))
        };
        // A custom module may describe a message in a way of its own, which is printed all the same.
        summary.add(serde_json::from_str(&description).unwrap_or_default());
        print(description)?;
    }
    summary.print();
    Ok(())
}

/// What became of all the capture's messages.
#[derive(Default)]
struct Summary {
    read: u64,
    duplicate: u64,
    rejected: u64,
    first_rejection: Option<String>,
    causes: CauseCounts,
    /// The first few different warnings.
    warnings: Vec<String>,
}

impl Summary {
    fn add(&mut self, outcome: Outcome) {
        if let Some(reason) = outcome.rejected {
            self.rejected += 1;
            self.first_rejection.get_or_insert(reason);
        } else if outcome.duplicate.is_some() {
            self.duplicate += 1;
        } else {
            self.read += 1;
        }
        self.causes += &outcome.causes;
        for warning in outcome.warnings {
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    fn print(&self) {
        let [read, duplicate, rejected] = [self.read, self.duplicate, self.rejected].map(count);
        eprintln!("messages: {read} read, {duplicate} duplicate, {rejected} rejected");
        if let Some(reason) = &self.first_rejection {
            eprintln!("first rejection: {}", escape_controls(reason));
        }
        for line in output::causes::lines(&self.causes) {
            eprintln!("{line}");
        }
        for warning in &self.warnings {
            eprintln!("warning: {}", escape_controls(warning));
        }
    }
}
