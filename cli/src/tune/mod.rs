//! `weir tune`: settings that are found by measuring a file.

mod curves;
mod sieve;
mod tolerance;
mod trial;
mod window;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Time};
use weir_central::store::Store;
use weir_gateway::modules::Compiler;
use weir_gateway::simulation::{self, Cut, Simulation};
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;

use crate::import::{Importer, Target};
use crate::input;
use crate::output;
use crate::sorted::Sorted;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find the smallest window whose answers stay near those over the whole history
    Window(window::Options),
    /// Find how few of a window's readings give nearly the same answers
    Sieve(sieve::Options),
    /// Show bytes against error, and find the policy that fits a budget
    Tolerance(tolerance::Options),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Window(options) => window::run(&options),
        Command::Sieve(options) => sieve::run(&options),
        Command::Tolerance(options) => tolerance::run(&options),
    }
}

#[derive(clap::Args)]
struct DataOptions {
    /// A CSV file, or a capture from `weir record`
    file: PathBuf,
    /// Without one, a lossless policy is worked out from the file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Run this relay module, not the built-in one
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
}

/// A file that can be run under any number of policies.
struct Data {
    policy: Arc<PolicyText>,
    messages: Sorted,
    compiler: Arc<Compiler>,
}

enum Event {
    Message(Time, Publication),
    Cut(Cut),
}

impl Data {
    fn open(options: &DataOptions) -> Result<Self> {
        let policy = input::policy_for(&options.file, options.policy.as_deref())?;
        let messages = Sorted::open(&options.file, &policy.policy)?;
        let module = options.module.as_deref().map(input::module).transpose()?;
        Ok(Self { policy, messages, compiler: simulation::compiler(module.as_deref())? })
    }

    /// The user's policy with some keys changed.
    fn variant(&self, change: impl FnOnce(&mut toml::Table)) -> Result<Arc<PolicyText>> {
        let mut table = self.policy.text.parse()?;
        change(&mut table);
        Ok(PolicyText::parse(&table.to_string(), 0)?)
    }

    fn run(&self, policy: Arc<PolicyText>, mut take: impl FnMut(Cut) -> Result<()>) -> Result<Simulation> {
        self.trace(policy, |event| match event {
            Event::Cut(cut) => take(cut),
            Event::Message(..) => Ok(()),
        })
    }

    /// Runs the file, and gives `take` the messages and the frames in the order in which they come about.
    fn trace(
        &self,
        policy: Arc<PolicyText>,
        mut take: impl FnMut(Event) -> Result<()>,
    ) -> Result<Simulation> {
        let bar = output::progress("Merging", self.messages.messages);
        let mut messages = self.messages.rewound()?.peekable();
        let start = messages.peek().and_then(|first| first.as_ref().ok()).map_or(0, |(time, _)| *time);
        let mut simulation =
            Simulation::new(self.compiler.clone(), policy, self.messages.fingerprint, start)?;
        for message in bar.wrap_iter(messages) {
            let (time, message) = message?;
            simulation.push(message.clone(), time)?.into_iter().map(Event::Cut).try_for_each(&mut take)?;
            take(Event::Message(time, message))?;
        }
        simulation.finish()?.into_iter().map(Event::Cut).try_for_each(&mut take)?;
        ensure!(
            simulation.ledger().counted > 0,
            "none of the file's messages gave a reading; `weir decode` shows how a capture is read"
        );
        Ok(simulation)
    }

    /// Every reading with all its digits.
    fn raw_store(&self) -> Result<Store> {
        let policy = self.variant(|policy| {
            policy.retain(|key, _| !["tolerance", "resolution", "heartbeat"].contains(&key));
            policy.insert("detail".into(), "raw".into());
        })?;
        let (store, name) = (Store::in_memory()?, &self.policy.policy.name);
        let (simulation, _) = Importer::run(&store, Target::default(), |importer| {
            self.run(policy, |cut| importer.add(name, &cut.frame))
        })?;
        note_uncounted(&simulation);
        Ok(store)
    }
}

fn note_uncounted(simulation: &Simulation) {
    let ledger = simulation.ledger();
    if ledger.counted < ledger.messages() {
        let counts: Vec<_> = weir_cdm::ledger::Ledger::NAMES.into_iter().zip(ledger.counts()).collect();
        let count_of = |name: &str| counts.iter().find(|entry| entry.0 == name).map_or(0, |entry| entry.1);
        eprintln!("note: messages: {}; `weir simulate` gives the causes", output::ledger(count_of));
    }
}

/// Lengths of time that people choose, rising.
fn round_spans() -> impl Iterator<Item = i64> {
    let units: [(i64, &[i64]); 5] = [
        (MILLISECOND, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
        (SECOND, &[1, 2, 3, 5, 10, 15, 20, 30]),
        (MINUTE, &[1, 2, 3, 5, 10, 15, 20, 30]),
        (HOUR, &[1, 2, 3, 4, 6, 8, 12]),
        (DAY, &[1, 2, 3, 7, 14, 28, 364]),
    ];
    units.into_iter().flat_map(|(unit, counts)| counts.iter().map(move |count| count * unit))
}
