//! The file that is being tuned, which can be run through a simulated gateway under any number of policies.
//!
//! A *policy* is a stream's settings, including the error that merging readings may add. Each pass over the
//! file yields *frames*, the messages that a gateway would send. A `Cut` holds one frame together with its
//! unmerged twin, from which errors are measured.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use weir_analysis::tuning::edit_policy;
use weir_analysis::tuning::trials::{RangeMeter, TrialMeter, TrialRunner};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;
use weir_central::database::Store;
use weir_gateway::modules::Compiler;
use weir_gateway::simulation::{Cut, Simulation};
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;

use crate::importer::{ImportTarget, Importer};
use crate::input::external_sort::SortedMessages;
use crate::input::modules::{ModuleOptions, Reading};
use crate::output;

#[derive(clap::Args)]
pub struct DataOptions {
    /// The CSV file, or the capture from `weir record`, to measure
    pub file: PathBuf,
    /// Read the file under this policy. Without one, a lossless policy is worked out from the data
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    #[command(flatten)]
    pub modules: ModuleOptions,
}

pub struct DataFile {
    /// The user's policy, or the one that was worked out from the file.
    pub policy: Arc<PolicyText>,
    messages: SortedMessages,
    compiler: Arc<Compiler>,
}

enum RunEvent {
    Message(Time, Publication),
    Frame(Cut),
}

impl DataFile {
    pub fn open(options: &DataOptions) -> Result<Self> {
        let Reading { compiler, policy } =
            options.modules.load_for(&options.file, options.policy.as_deref(), None)?;
        let messages = SortedMessages::open(&options.file, &policy.policy)?;
        Ok(Self { policy, messages, compiler })
    }

    /// Returns a store in memory that has every reading of the file with all its digits.
    pub fn lossless_store(&self) -> Result<Store> {
        let policy_text = edit_policy(&self.policy.text, |policy| {
            policy.retain(|key, _| !["tolerance", "resolution", "heartbeat"].contains(&key));
            policy.insert("detail".into(), "raw".into());
        })?;
        let store = Store::in_memory()?;
        let (ledger, _) = Importer::run(&store, ImportTarget::default(), |importer| {
            self.run(&policy_text, |event| match event {
                RunEvent::Frame(cut) => importer.add(&self.policy.policy.name, &cut.frame),
                // A store takes only frames. The messages matter only where their cost is measured.
                RunEvent::Message(..) => Ok(()),
            })
        })?;
        note_uncounted(ledger);
        Ok(store)
    }

    /// Returns each numeric measure's greatest reading less its least.
    pub fn ranges(&self) -> Result<BTreeMap<String, f64>> {
        let mut meter = RangeMeter::default();
        let ledger = self.run(&self.policy.text, |event| match event {
            RunEvent::Frame(cut) => Ok(meter.add_frame(&cut.frame)?),
            // The frames already hold the exact minimum and maximum of the messages' readings.
            RunEvent::Message(..) => Ok(()),
        })?;
        note_uncounted(ledger);
        Ok(meter.finish())
    }

    /// Runs the file, and passes the messages and the frames to `handle` in the order in which they come
    /// about. Returns what became of the messages.
    fn run(&self, policy_text: &str, mut handle: impl FnMut(RunEvent) -> Result<()>) -> Result<Ledger> {
        let policy = PolicyText::parse(policy_text, 0)?;
        let bar = output::progress("Merging", self.messages.message_count);
        let mut messages = self.messages.rewound()?.peekable();
        let start = messages.peek().and_then(|first| first.as_ref().ok()).map_or(0, |(time, _)| *time);
        let mut simulation =
            Simulation::new(self.compiler.clone(), policy, self.messages.fingerprint.0, start)?;
        for message in bar.wrap_iter(messages) {
            let (time, message) = message?;
            for cut in simulation.push(message.clone(), time)? {
                handle(RunEvent::Frame(cut))?;
            }
            handle(RunEvent::Message(time, message))?;
        }
        for cut in simulation.finish()? {
            handle(RunEvent::Frame(cut))?;
        }
        let ledger = simulation.ledger();
        ensure!(
            ledger.counted > 0,
            "none of the file's messages gave a reading; `weir decode` shows how a capture is read"
        );
        Ok(ledger)
    }
}

impl TrialRunner for DataFile {
    type Error = anyhow::Error;

    fn run_trial(&self, policy_text: &str, meter: &mut TrialMeter) -> Result<()> {
        self.run(policy_text, |event| {
            match event {
                RunEvent::Message(time, message) => meter.add_message(time, &message.topic, &message.payload),
                RunEvent::Frame(cut) => meter.add_frame(&cut.frame, &cut.sent, &cut.raw)?,
            }
            Ok(())
        })?;
        Ok(())
    }
}

/// Tells the user if some messages gave no readings, since the results leave those out.
fn note_uncounted(ledger: Ledger) {
    if ledger.counted < ledger.messages() {
        let counts: BTreeMap<_, _> = Ledger::NAMES.into_iter().zip(ledger.counts()).collect();
        eprintln!(
            "note: messages: {}; `weir simulate` gives the causes",
            output::ledger(|name| counts[name])
        );
    }
}

#[cfg(test)]
mod tests {
    use weir_analysis::direct_run::DirectRun;
    use weir_analysis::fingerprint::Fingerprint;
    use weir_cdm::time::{DAY, SECOND, rfc3339};
    use weir_relay::files::Records;

    use super::*;

    /// The playground has no gateway. It imitates the gateway's random draws and journal positions.
    #[test]
    fn a_direct_run_makes_the_same_frames_as_a_simulated_gateway() {
        let mut csv = String::from("time,device,level\n");
        for second in (0..200).chain(1_000..1_100) {
            csv += &format!("{},a,{}\n", rfc3339(20_000 * DAY + second * SECOND), second % 7);
        }
        let policy = "name = 'tank'\ntopic = 'tank/{device}'\nperiod = '1m'\ntolerance = { level = 2 }";
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("tank.csv");
        let policy_file = folder.path().join("tank.toml");
        std::fs::write(&file, &csv).unwrap();
        std::fs::write(&policy_file, policy).unwrap();
        let data = DataFile::open(&DataOptions {
            file,
            policy: Some(policy_file),
            modules: ModuleOptions { modules: Vec::new() },
        })
        .unwrap();
        let mut frames = Vec::new();
        let collect = |event| {
            if let RunEvent::Frame(cut) = event {
                frames.push(cut.sent);
            }
            Ok(())
        };
        data.run(policy, collect).unwrap();

        let records: Vec<_> =
            Records::open(csv.as_bytes(), &data.policy.policy).unwrap().map(Result::unwrap).collect();
        let direct = DirectRun::new(policy, &records, Fingerprint::of(&records).run_number()).unwrap();
        assert!(frames.len() > 4);
        assert_eq!(direct.sent, frames);
    }
}
