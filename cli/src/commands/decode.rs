//! `weir decode`: prints, for each message of a capture, the readings that the relay module finds in it, or
//! why it rejects the message.
//!
//! A *capture* is a file of recorded MQTT messages. The *relay module* is the WebAssembly program with which a
//! gateway reads payloads, under a stream's settings, its *policy*. Nothing is merged or stored here.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use weir_gateway::host::{Limits, Message};
use weir_gateway::stream::PolicyText;
use weir_relay::files::capture::Lines;

use crate::input;
use crate::output::print;

/// The policy that is used if the user gives none.
const ANY_TOPIC: &str = "name = \"any\"\ntopic = \"#\"\n";

#[derive(clap::Args)]
pub struct Options {
    /// The capture from `weir record`. Each line is JSON with "topic", "payload" or "payload_hex", and "arrival"
    capture: PathBuf,
    /// Decode under this policy. Without one, every topic is decoded with the default settings
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Decode with this relay module rather than the built-in one
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let policy = match &options.policy {
        Some(path) => input::policy(path)?,
        None => PolicyText::parse(ANY_TOPIC, 0)?,
    };
    let place = || format!("in {}", options.capture.display());
    let lines = Lines::open(input::open(&options.capture)?).with_context(place)?;
    let compiler = input::compile_module(options.module.as_deref())?;
    // An instance starts with no memory of earlier messages. It makes no frames, so the number that would
    // identify their catalogue of names does not matter.
    let carried_state = &[];
    let generation = 0;
    let open = || compiler.built_in().open(Limits::default(), &policy.text, carried_state, generation);
    let mut instance = open()?;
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
        if options.policy.is_some() && !pattern.matches(topic) {
            print(rejected(format!("the topic does not match the policy's {}", pattern.filter())))?;
            continue;
        }
        match instance.describe(message) {
            Ok(description) => print(description)?,
            Err(fault) => {
                print(rejected(fault.0))?;
                // An instance that has trapped cannot be used again.
                instance = open()?;
            }
        }
    }
    Ok(())
}
