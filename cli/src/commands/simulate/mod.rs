//! `weir simulate`: runs a file through a gateway in memory, with the file's own times as the clock, and
//! reports the cost and the error. The frames can also go to a file or into a store.
//!
//! A gateway saves bytes by merging successive readings, each to within a tolerance that the stream's *policy*
//! sets, and sends the result in messages called *frames*. The error is found by comparing each frame with an
//! unmerged one of the same messages. A *budget* limits the bytes, and is met by merging more coarsely. The
//! *store* is central's database.

mod report;
mod skip;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use weir_analysis::accuracy::AccuracyMeter;
use weir_analysis::cost::{Cost, CostMeter};
use weir_analysis::links::Links;
use weir_cdm::time::TimeExt;
use weir_cdm::units::{Budget, Size, Span};
use weir_central::database::{Location, Store};
use weir_central::repository::{deletion, overlap};
use weir_gateway::budget::Counting;
use weir_gateway::modules::Compiler;
use weir_gateway::simulation::{Cut, Simulation};
use weir_gateway::stream::PolicyText;

use crate::importer::{ImportTarget, Importer, RunConflict};
use crate::input::external_sort::SortedMessages;
use crate::input::modules::{ModuleOptions, Reading};
use crate::month::LinkOptions;
use crate::output::{self, Format, count, print};
use report::{BudgetUse, SimulationReport};
use skip::Skipped;

/// The advice that ends the error message when the file overlaps stored readings.
const REMEDY: &str = "Give --on-overlap skip to store only the rest of the file, or use another --db to try another policy. If they are other readings, name their --gateway, or give --on-overlap keep.";
const REMEDY_AFTER_SKIPPING: &str = "They cannot be skipped: a message has both stored and new readings, or new ones lie on both sides of stored ones within one period. Narrow the policy's include, or shorten its period.";

#[derive(clap::Args)]
pub struct Options {
    /// The CSV file, or the capture from `weir record`, to simulate
    file: PathBuf,
    /// Merge under this policy. Without one, a lossless policy is worked out from the data
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Read only this stream of a capture, by the name that `weir init` would give it
    #[arg(long, value_name = "NAME", conflicts_with = "policy")]
    stream: Option<String>,
    /// Put the frames into this store (an SQLite file or a postgres:// URL), for `weir query --db`
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    /// Write the frames to this file as they would be sent, for `weir inspect` and `weir ingest`
    #[arg(long, value_name = "FILE")]
    frames: Option<PathBuf>,
    /// Make frames of this version. Those of version 1 each stand alone, and those of version 2 are chained
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=2))]
    frame_version: u32,
    /// Merge more coarsely where needed to stay within this budget, such as 500kB/day. Only periods that have
    /// readings add to the allowance
    #[arg(long, value_name = "SIZE/TIME")]
    budget: Option<Budget>,
    /// Count acknowledgements and every header against the budget too, as a real gateway does
    #[arg(long, requires = "budget")]
    billed: bool,
    /// Have each row reach the gateway this long after its own time
    #[arg(long, default_value = "0s")]
    lag: Span,
    #[command(flatten)]
    modules: ModuleOptions,
    /// Store the frames under this gateway id [default: local]
    #[arg(long, value_name = "ID")]
    gateway: Option<String>,
    /// Choose what happens if the store already has readings of the same series and times
    #[arg(long, value_enum, default_value_t, requires = "db")]
    on_overlap: OnOverlap,
    /// With --on-overlap skip, also store the readings of times that `weir delete` has removed
    #[arg(long, requires = "db")]
    restore_deleted: bool,
    #[command(flatten)]
    link: LinkOptions,
    /// Print the report in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum OnOverlap {
    /// Store nothing, and say which readings overlap
    #[default]
    Refuse,
    /// Leave out the rows or messages whose times the store already covers
    Skip,
    /// Store every reading, so that queries count both the old readings and the new
    Keep,
}

/// A file that is ready to be run.
struct Job<'a> {
    options: &'a Options,
    target: ImportTarget<'a>,
    policy: Arc<PolicyText>,
    compiler: Arc<Compiler>,
    messages: SortedMessages,
    skipped: Skipped,
}

/// The result of running the file once.
struct Outcome {
    simulation: Simulation,
    cost: Cost,
    accuracy: AccuracyMeter,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        !options.restore_deleted || options.on_overlap == OnOverlap::Skip,
        "--restore-deleted needs --on-overlap skip, which leaves out the readings that the store still has"
    );
    let Reading { compiler, policy } =
        options.modules.load_for(&options.file, options.policy.as_deref(), options.stream.as_deref())?;
    let messages = SortedMessages::open(&options.file, &policy.policy)?;
    let target = ImportTarget {
        gateway: options.gateway.as_deref(),
        keeps_overlap: options.on_overlap == OnOverlap::Keep,
        remedy: if options.on_overlap == OnOverlap::Skip { REMEDY_AFTER_SKIPPING } else { REMEDY },
    };
    let mut job = Job { options, target, policy, compiler, messages, skipped: Skipped::default() };
    let outcome = match &options.db {
        Some(db) => job.import(&crate::store::open(db)?)?,
        None => job.simulate(job.messages.fingerprint.0, None)?,
    };
    job.report(outcome)
}

impl Job<'_> {
    /// Simulates the file, and stores its frames.
    fn import(&mut self, store: &Store) -> Result<Outcome> {
        // Overlaps are found by dimensions, so none would be found with readings that were stored by topic.
        let policy = &self.policy.policy;
        if self.options.policy.is_none()
            && self.options.on_overlap != OnOverlap::Keep
            && policy.topic.filter() != "#"
            && policy.dimension_names().all(|name| name != "topic")
            && overlap::has_device_named_by_topic(store, &policy.name)?
        {
            bail!(
                "nothing was stored, as the table {0} has readings by topic, and this policy would count them again under other dimensions. Use another --db, or give this as --policy:\n\nname = {0:?}\ntopic = \"#\"",
                policy.name
            );
        }
        if self.options.on_overlap == OnOverlap::Skip {
            let input = skip::Input {
                messages: &self.messages,
                policy: &self.policy,
                compiler: &self.compiler,
                lag: self.options.lag,
                restores_deleted: self.options.restore_deleted,
            };
            self.skipped = Skipped::find(&input, store, self.target.gateway)?;
        }
        // The seed decides the run number, which is in every frame and by which the store knows a frame that it
        // has. It comes from a hash of the messages, so importing the same ones again changes nothing.
        let mut seed = self.messages.fingerprint.0.wrapping_add(self.skipped.messages);
        if self.options.restore_deleted {
            // The frames must not be taken for those that were deleted.
            let deletions = deletion::of_stream_at(store, self.target.gateway_id(), &policy.name)?;
            seed = seed.wrapping_add((deletions.len() as u64) << 32);
        }
        let import = |seed| Importer::run(store, self.target, |importer| self.simulate(seed, Some(importer)));
        let imported = match import(seed) {
            // The store has this file under other settings, which may have taken other measures from it.
            // Another seed makes it a run of its own, which is checked for overlaps like any other file.
            Err(error) if error.is::<RunConflict>() => {
                let Options { lag, budget, billed, modules, .. } = self.options;
                let module = modules.modules.last();
                let settings = format!("{} {lag} {budget:?} {billed} {module:?}", self.policy.text);
                import(seed ^ u64::from(crc32fast::hash(settings.as_bytes())))
            }
            imported => imported,
        };
        let (outcome, counts) = imported?;
        counts.suggest_compaction();
        counts.note_deleted("To store them anew, give --on-overlap skip --restore-deleted.");
        if counts.known > 0 {
            eprintln!(
                "note: the store has this file already, so {} of its {} frames change nothing",
                count(counts.known),
                count(counts.known + counts.stored)
            );
        }
        Ok(outcome)
    }

    /// Runs the messages that are not skipped. `seed` decides the run's number, which is in every frame.
    fn simulate(&self, seed: u64, mut importer: Option<&mut Importer<'_>>) -> Result<Outcome> {
        let options = self.options;
        let gateway = self.target.gateway_id();
        let policy = &self.policy.policy;
        if let Some(importer) = &importer {
            importer.set_policy(&self.policy)?;
        }
        let create = |path: &PathBuf| {
            File::create(path).map(BufWriter::new).with_context(|| format!("cannot write {}", path.display()))
        };
        let mut file = options.frames.as_ref().map(create).transpose()?;
        let links = self.links();
        let mut cost = CostMeter::new(gateway, policy, links).with_batches();
        let mut accuracy = AccuracyMeter::default();
        let mut handle_frames = |cuts: Vec<Cut>, cost: &mut CostMeter| -> Result<()> {
            for cut in cuts {
                cost.add_frame(cut.raw.header.watermark, &cut.sent);
                if let Some(file) = &mut file {
                    file.write_all(&cut.sent)?;
                }
                if let Some(importer) = &mut importer {
                    importer.add(&policy.name, &cut.sent)?;
                }
                accuracy.add_frame(&cut.frame, &cut.raw)?;
            }
            Ok(())
        };

        let bar = output::progress("Merging", self.messages.message_count);
        let numbered = bar.wrap_iter(self.messages.rewound()?).enumerate();
        let kept = numbered.filter(|(index, _)| !self.skipped.contains(*index));
        let mut messages = kept.map(|(_, message)| message).peekable();
        let start = messages.peek().and_then(|first| first.as_ref().ok()).map_or(0, |(time, _)| *time);
        let mut simulation = Simulation::new(self.compiler.clone(), self.policy.clone(), seed, start)?;
        simulation.set_link(links.chosen());
        if let Some(budget) = options.budget {
            simulation.limit(
                gateway,
                self.allowed_bytes(budget),
                self.messages.period_count,
                self.counting(),
            );
        }
        for message in messages {
            let (time, message) = message?;
            let arrival = time.plus(options.lag.duration());
            handle_frames(simulation.push(message.clone(), arrival)?, &mut cost)?;
            cost.add_message(arrival, &message.topic, &message.payload);
        }
        handle_frames(simulation.finish()?, &mut cost)?;
        if let Some(file) = &mut file {
            file.flush()?;
        }
        Ok(Outcome { simulation, cost: cost.finish(), accuracy })
    }

    fn links(&self) -> Links {
        let mut links = self.options.link.links(self.options.budget);
        links.mqtt.frame_version = self.options.frame_version;
        links.udp.frame_version = self.options.frame_version;
        links
    }

    fn counting(&self) -> Counting {
        if self.options.billed { Counting::Billed } else { Counting::Packets }
    }

    /// Returns what a budget accrues over the periods that have messages.
    fn allowed_bytes(&self, budget: Budget) -> u64 {
        budget.over(self.policy.policy.period.nanos().saturating_mul(self.messages.period_count as i64))
    }

    /// Prints the report. It then fails if the budget could not be kept.
    fn report(&self, Outcome { simulation, cost, accuracy }: Outcome) -> Result<()> {
        let ledger = simulation.ledger();
        for notice in simulation.notices() {
            eprintln!(
                "note: on {}: {}",
                output::escape_controls(&notice.topic),
                output::escape_controls(&notice.cause)
            );
        }
        self.skipped.notes().for_each(|note| eprintln!("note: {note}"));
        if self.skipped.messages == 0 && ledger.counted == 0 {
            bail!("none of the file's messages gave a reading; `weir decode` shows how a capture is read");
        }
        let budget_use = self.options.budget.map(|budget| BudgetUse {
            budget,
            allowed_bytes: self.allowed_bytes(budget),
            used_bytes: simulation.spent,
            counting: self.counting(),
            coarsened_frames: simulation.coarsened_frames(),
            totals_only_frames: accuracy.totals_only_frames,
            longest_period: Span::from_nanos(accuracy.longest_period_nanos),
        });
        if ledger.counted > 0 {
            self.note_unused_tolerances(&accuracy);
        }
        let mut report = SimulationReport::new(&self.policy.policy, &cost, accuracy, ledger);
        report.budget = budget_use;
        report.alarms = simulation.alarms;
        report.skipped = self.skipped.messages;
        report.add_causes(&simulation);
        let is_json = self.options.format == Format::Json;
        print(if is_json { serde_json::to_string(&report)? } else { report.to_text() })?;
        match report.budget {
            Some(BudgetUse { allowed_bytes, used_bytes, .. }) if used_bytes > allowed_bytes => bail!(
                "the budget gives {} for this file, and its coarsest frames and its alarms come to {}; a gateway would hold frames back",
                Size(allowed_bytes),
                Size(used_bytes)
            ),
            _ => Ok(()),
        }
    }

    /// Points out tolerances for measures that the file does not have, which are most likely misspelt.
    fn note_unused_tolerances(&self, accuracy: &AccuracyMeter) {
        for (name, _) in self.policy.policy.tolerance.iter() {
            let is_pattern = name.contains(['*', '?']);
            if !is_pattern && !accuracy.measures.contains_key(name) {
                eprintln!("note: the policy has a tolerance for {name:?}, but no reading has that name");
            }
        }
    }
}
