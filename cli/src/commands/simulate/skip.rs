//! `weir simulate --on-overlap skip`: finds the messages of a file whose readings a store already has.
//!
//! Importing those messages would make queries count their readings twice. The store (central's database) keeps
//! readings merged, so they are matched by device, measure and time, not by value. Each message is decoded into
//! *rows*, each the readings of one device at one time, and is skipped only if the store covers all of them.
//! Times that `weir delete` has emptied count as covered, or else the next import of a growing file would undo it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use weir_cdm::description::Description;
use weir_cdm::time::{self, Time, TimeExt, rfc3339};
use weir_cdm::units::Span;
use weir_central::database::Reader;
use weir_central::repository::{deletion, overlap};
use weir_gateway::host::Message;
use weir_gateway::modules::Compiler;
use weir_gateway::stream::PolicyText;

use crate::input::external_sort::SortedMessages;
use crate::output::{self, count, escape_controls};

/// The messages of a file that are left out.
#[derive(Default)]
pub struct Skipped {
    /// Whether each message, in order, is left out. It is empty if the file was not compared with a store.
    is_skipped: Vec<bool>,
    pub messages: u64,
    /// Those of the messages that have readings in times which were deleted.
    deleted_messages: u64,
    /// The times of the first and the last reading of the other messages that are left out.
    times: Option<(Time, Time)>,
    /// The gateways under which the store has those readings.
    gateways: BTreeSet<String>,
}

/// A file, and how its messages are read.
pub struct Input<'a> {
    pub messages: &'a SortedMessages,
    pub policy: &'a PolicyText,
    /// Supplies the relay module, the WebAssembly program that finds the readings in a message.
    pub compiler: &'a Compiler,
    /// How long after its own time each message arrives.
    pub lag: Span,
    /// Whether messages are kept although their times were deleted from the store.
    pub restores_deleted: bool,
}

impl Skipped {
    /// Finds the messages all of whose readings overlap stored ones: at `gateway`, or with `None` at any.
    /// A message that overlaps only in part stays, and the import is then refused.
    pub fn find(input: &Input<'_>, db: &Reader, gateway: Option<&str>) -> Result<Self> {
        let policy = &input.policy.policy;
        let mut stored = overlap::stored_times(db, &policy.name, gateway)?;
        let deletions = match gateway {
            _ if input.restores_deleted => Vec::new(),
            Some(gateway) => deletion::of_stream_at(db, gateway, &policy.name)?,
            None => deletion::of_stream(db, &policy.name)?,
        };
        let now = weir_service::now();
        let open = || input.compiler.describer(input.policy);
        // A decoder may learn from one message how to read the next, so skipping a message can change what later
        // ones mean. To detect that, one decoder sees the whole file and another sees only the messages that are
        // kept, as the import will. They must agree on every kept message.
        let mut whole_file_decoder = open()?;
        let mut kept_only_decoder = open()?;
        let mut skipped = Self::default();
        let mut arrival = Time::MIN;
        let bar = output::progress("Comparing", input.messages.message_count);
        for message in bar.wrap_iter(input.messages.rewound()?) {
            let (time, message) = message?;
            arrival = arrival.max(time.plus(input.lag.duration()));
            let message =
                Message { topic: &message.topic, payload: &message.payload, arrival, retain: message.replay };
            let description = whole_file_decoder.describe(message.clone())?;
            let rows = serde_json::from_str::<Description>(&description)?.readings;

            let mut is_skipped = !rows.is_empty();
            let mut is_stored = is_skipped;
            let mut gateways = BTreeSet::new();
            for row in &rows {
                // The store has times rounded down to the policy's step, so the comparison rounds alike.
                let time = time::floor(row.time, policy.time_step.nanos());
                let was_deleted = deletions.iter().any(|deletion| deletion.may_have_taken(time, now));
                for measure in row.measures() {
                    let gateway = stored.gateway_covering(&row.dimensions, measure, time)?;
                    is_stored &= gateway.is_some();
                    is_skipped &= gateway.is_some() || was_deleted;
                    gateways.extend(gateway.map(str::to_owned));
                }
            }
            skipped.is_skipped.push(is_skipped);
            skipped.messages += u64::from(is_skipped);
            if is_stored {
                skipped.gateways.append(&mut gateways);
                for row in &rows {
                    let (first, last) = skipped.times.unwrap_or((row.time, row.time));
                    skipped.times = Some((first.min(row.time), last.max(row.time)));
                }
            } else if is_skipped {
                skipped.deleted_messages += 1;
            } else {
                ensure!(
                    readings(&kept_only_decoder.describe(message.clone())?)? == readings(&description)?,
                    "the message on {} at {} cannot be read without an earlier one that the store has, such as a Sparkplug birth or a sample that it repeats; nothing was stored; use another --db, or cut the capture at a birth",
                    escape_controls(message.topic),
                    rfc3339(time)
                );
            }
        }
        Ok(skipped)
    }

    /// Returns whether the message with this index in the file is left out.
    pub fn contains(&self, index: usize) -> bool {
        self.is_skipped.get(index).is_some_and(|is_skipped| *is_skipped)
    }

    /// Returns a sentence for each reason for which messages are left out.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.note_on_stored().into_iter().chain(self.note_on_deleted())
    }

    fn note_on_deleted(&self) -> Option<String> {
        (self.deleted_messages > 0).then(|| {
            format!(
                "{} of {} messages are skipped, as `weir delete` has removed their times. To store them, give --restore-deleted",
                count(self.deleted_messages),
                count(self.is_skipped.len() as u64),
            )
        })
    }

    fn note_on_stored(&self) -> Option<String> {
        let (first, last) = self.times?;
        Some(format!(
            "{} of {} messages are skipped, from {} to {}, as the store has their times at gateway {}",
            count(self.messages - self.deleted_messages),
            count(self.is_skipped.len() as u64),
            rfc3339(first),
            rfc3339(last),
            self.gateways.iter().map(String::as_str).collect::<Vec<_>>().join(", "),
        ))
    }
}

/// Returns the rows of a description, without the warnings and notes that depend on earlier messages.
fn readings(description: &str) -> Result<serde_json::Value> {
    Ok(serde_json::from_str::<serde_json::Value>(description)?["readings"].take())
}
