//! `weir simulate --on-overlap skip`: finds the messages of a file whose readings a store already has.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use weir_cdm::description::Description;
use weir_cdm::time::{self, Time, TimeExt, rfc3339};
use weir_cdm::units::Span;
use weir_central::database::Reader;
use weir_central::repository::overlap;
use weir_gateway::host::{Limits, Message};
use weir_gateway::modules::Compiler;
use weir_gateway::stream::PolicyText;

use crate::input::external_sort::SortedMessages;
use crate::output::{self, count, escape_controls};

/// The messages of a file that are left out.
#[derive(Default)]
pub struct Skipped {
    /// Whether each message, in order, is left out. It is empty if the file was not compared with a store.
    flags: Vec<bool>,
    pub messages: u64,
    /// The times of the first and the last reading that is left out.
    times: Option<(Time, Time)>,
    /// The gateways under which the store has those readings.
    gateways: BTreeSet<String>,
}

/// A file, and how its messages are read.
pub struct Input<'a> {
    pub messages: &'a SortedMessages,
    pub policy: &'a PolicyText,
    pub compiler: &'a Compiler,
    /// How long after its own time each message arrives.
    pub lag: Span,
}

impl Skipped {
    /// Finds the messages all of whose readings overlap stored ones: at `gateway`, or with `None` at any.
    /// A message that overlaps only in part stays, and the import is then refused.
    pub fn find(input: &Input<'_>, db: &Reader, gateway: Option<&str>) -> Result<Self> {
        let policy = &input.policy.policy;
        let mut stored = overlap::stored_times(db, &policy.name, gateway)?;
        let open = || input.compiler.built_in().open(Limits::default(), &input.policy.text, &[], 0);
        // A decoder may learn from one message how to read the next, so a second one sees only those that stay.
        let mut reader_of_all = open()?;
        let mut reader_of_rest = open()?;
        let mut skipped = Self::default();
        let mut arrival = Time::MIN;
        let bar = output::progress("Comparing", input.messages.message_count);
        for message in bar.wrap_iter(input.messages.rewound()?) {
            let (time, message) = message?;
            arrival = arrival.max(time.plus(input.lag.duration()));
            let message =
                Message { topic: &message.topic, payload: &message.payload, arrival, retain: message.replay };
            let description = reader_of_all.describe(message.clone())?;
            let rows = serde_json::from_str::<Description>(&description)?.readings;

            let mut is_stored = !rows.is_empty();
            let mut gateways = BTreeSet::new();
            for row in &rows {
                let time = time::floor(row.time, policy.time_step.nanos());
                for measure in row.measures() {
                    let gateway = stored.gateway_covering(&row.dimensions, measure, time)?;
                    is_stored &= gateway.is_some();
                    gateways.extend(gateway.map(str::to_owned));
                }
            }
            skipped.flags.push(is_stored);
            if is_stored {
                skipped.messages += 1;
                skipped.gateways.append(&mut gateways);
                for row in &rows {
                    let (first, last) = skipped.times.unwrap_or((row.time, row.time));
                    skipped.times = Some((first.min(row.time), last.max(row.time)));
                }
            } else {
                ensure!(
                    reader_of_rest.describe(message.clone())? == description,
                    "the message on {} at {} cannot be read without an earlier one that the store has, such as a Sparkplug birth; nothing was stored; use another --db, or cut the capture at a birth",
                    escape_controls(message.topic),
                    rfc3339(time)
                );
            }
        }
        Ok(skipped)
    }

    /// Returns whether the message with this index in the file is left out.
    pub fn contains(&self, index: usize) -> bool {
        self.flags.get(index).is_some_and(|flag| *flag)
    }

    /// Returns a sentence on what is left out. `None` if nothing is.
    pub fn note(&self) -> Option<String> {
        let (first, last) = self.times?;
        Some(format!(
            "{} of {} messages are skipped, from {} to {}, as the store has their times at gateway {}",
            count(self.messages),
            count(self.flags.len() as u64),
            rfc3339(first),
            rfc3339(last),
            self.gateways.iter().map(String::as_str).collect::<Vec<_>>().join(", "),
        ))
    }
}
