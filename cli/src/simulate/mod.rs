//! `weir simulate`: a file through the real module, with the rows' times as the clock.

mod errors;
mod month;
mod report;
mod skip;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use weir_cdm::units::{Budget, Size, Span};
use weir_central::store::{Location, Store};
use weir_gateway::budget::Counting;
use weir_gateway::modules::Compiler;
use weir_gateway::simulation::{self, Cut, Simulation};
use weir_gateway::stream::PolicyText;

use crate::import::{Importer, RunConflict, Target};
use crate::output::{self, Format, count};
use crate::sorted::Sorted;
use crate::{input, output::print};
pub use errors::Errors;
pub use month::{Basis, LinkOptions};
use report::{Bytes, Kept, Report};
use skip::Skipped;

const REMEDY: &str = "Give --on-overlap skip to store only the rest of the file, or use another --db to try another policy. If they are other readings, name their --gateway, or give --on-overlap keep.";
const REMEDY_AFTER_SKIPPING: &str = "They cannot be skipped: a message has both stored and new readings, or new ones lie on both sides of stored ones within one period. Narrow the policy's include, or shorten its period.";

#[derive(clap::Args)]
pub struct Options {
    /// A CSV file, or a capture from `weir record`
    file: PathBuf,
    /// Without one, a lossless policy is worked out from the file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Store the frames here, for `weir query --db`
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
    /// Write the frames here, as a CBOR sequence
    #[arg(long, value_name = "FILE")]
    frames: Option<PathBuf>,
    /// Keep to this, as in 500kB/day. It accrues over the periods that have readings
    #[arg(long, value_name = "SIZE/TIME")]
    budget: Option<Budget>,
    /// Charge the budget with acknowledgements, TLS and TCP/IP too, as a gateway does
    #[arg(long, requires = "budget")]
    billed: bool,
    /// How long after its time each row arrives
    #[arg(long, default_value = "0s")]
    lag: Span,
    /// Run this relay module, not the built-in one
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// The gateway's id in the store [default: local]
    #[arg(long, value_name = "ID")]
    gateway: Option<String>,
    /// What to do if the store has readings of the same series and times
    #[arg(long, value_enum, default_value_t, requires = "db")]
    on_overlap: OnOverlap,
    #[command(flatten)]
    link: LinkOptions,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum OnOverlap {
    /// Store nothing, and name the overlap
    #[default]
    Refuse,
    /// Leave out the rows or messages whose times the store covers
    Skip,
    /// Store every reading, so that queries count both sides
    Keep,
}

/// A file that is ready to be run.
struct Job<'a> {
    options: &'a Options,
    target: Target<'a>,
    policy: Arc<PolicyText>,
    compiler: Arc<Compiler>,
    messages: Sorted,
    skipped: Skipped,
}

/// What one run of a file came to.
struct Outcome {
    simulation: Simulation,
    bytes: Bytes,
    errors: Errors,
}

pub fn run(options: &Options) -> Result<()> {
    let policy = input::policy_for(&options.file, options.policy.as_deref())?;
    let messages = Sorted::open(&options.file, &policy.policy)?;
    let compiler =
        simulation::compiler(options.module.as_deref().map(input::module).transpose()?.as_deref())?;
    let target = Target {
        gateway: options.gateway.as_deref(),
        keeps_overlap: options.on_overlap == OnOverlap::Keep,
        remedy: if options.on_overlap == OnOverlap::Skip { REMEDY_AFTER_SKIPPING } else { REMEDY },
    };
    let mut job = Job { options, target, policy, compiler, messages, skipped: Skipped::default() };
    let outcome = match &options.db {
        Some(db) => job.import(&Store::open(db)?)?,
        None => job.simulate(job.messages.fingerprint, None)?,
    };
    job.report(outcome)
}

impl Job<'_> {
    fn import(&mut self, store: &Store) -> Result<Outcome> {
        if self.options.on_overlap == OnOverlap::Skip {
            let input = skip::Input {
                messages: &self.messages,
                policy: &self.policy,
                compiler: &self.compiler,
                lag: self.options.lag.nanos(),
            };
            self.skipped = Skipped::find(&input, store, self.target.gateway)?;
        }
        // The same messages make the same run, which the store knows when it comes again.
        let seed = self.messages.fingerprint.wrapping_add(self.skipped.messages);
        let import = |seed| Importer::run(store, self.target, |importer| self.simulate(seed, Some(importer)));
        let imported = match import(seed) {
            // The store has this file under other settings, which may have taken other measures from it.
            // As a run of its own, it is compared with the store like any other file.
            Err(error) if error.is::<RunConflict>() => {
                let Options { lag, budget, billed, module, .. } = self.options;
                let settings = format!("{} {lag} {budget:?} {billed} {module:?}", self.policy.text);
                import(seed ^ u64::from(crc32fast::hash(settings.as_bytes())))
            }
            imported => imported,
        };
        let (outcome, tally) = imported?;
        if tally.known > 0 {
            eprintln!(
                "note: the store has this file already, so {} of its {} frames change nothing",
                count(tally.known),
                count(tally.known + tally.stored)
            );
        }
        Ok(outcome)
    }

    fn simulate(&self, seed: u64, mut importer: Option<&mut Importer<'_>>) -> Result<Outcome> {
        let (options, gateway, policy) = (self.options, self.target.gateway_id(), &self.policy.policy);
        if let Some(importer) = &importer {
            importer.set_policy(&self.policy)?;
        }
        let create = |path: &PathBuf| {
            File::create(path).map(BufWriter::new).with_context(|| format!("cannot write {}", path.display()))
        };
        let mut file = options.frames.as_ref().map(create).transpose()?;
        let mut bytes = Bytes::new(gateway, policy, options.link.keep_alive(options.budget));
        let mut errors = Errors::default();
        let mut take = |cuts: Vec<Cut>, bytes: &mut Bytes| {
            cuts.into_iter().try_for_each(|cut| {
                bytes.add_frame(&cut);
                file.iter_mut().try_for_each(|file| file.write_all(&cut.frame))?;
                importer.iter_mut().try_for_each(|importer| importer.add(&policy.name, &cut.frame))?;
                errors.add(&cut)
            })
        };

        let bar = output::progress("Merging", self.messages.messages);
        let numbered = bar.wrap_iter(self.messages.rewound()?).enumerate();
        let kept = numbered.filter(|(index, _)| !self.skipped.contains(*index));
        let mut messages = kept.map(|(_, message)| message).peekable();
        let start = messages.peek().and_then(|first| first.as_ref().ok()).map_or(0, |(time, _)| *time);
        let mut simulation = Simulation::new(self.compiler.clone(), self.policy.clone(), seed, start)?;
        if let Some(budget) = options.budget {
            simulation.limit(gateway, self.allowed_bytes(budget), self.messages.periods, self.counting());
        }
        for message in messages {
            let (time, message) = message?;
            let arrival = time.saturating_add(options.lag.nanos());
            take(simulation.push(message.clone(), arrival)?, &mut bytes)?;
            bytes.add_message(&message, arrival);
        }
        take(simulation.finish()?, &mut bytes)?;
        file.iter_mut().try_for_each(Write::flush)?;
        Ok(Outcome { simulation, bytes, errors })
    }

    fn counting(&self) -> Counting {
        if self.options.billed { Counting::Billed } else { Counting::Packets }
    }

    /// Returns what a budget accrues over the periods that have messages.
    fn allowed_bytes(&self, budget: Budget) -> u64 {
        budget.over(self.policy.policy.period.nanos().saturating_mul(self.messages.periods as i64))
    }

    fn report(&self, Outcome { simulation, bytes, errors }: Outcome) -> Result<()> {
        let ledger = simulation.ledger();
        for notice in simulation.notices() {
            eprintln!("note: on {}: {}", output::tame(&notice.topic), output::tame(&notice.cause));
        }
        if let Some(note) = self.skipped.note() {
            eprintln!("note: {note}");
        } else if ledger.counted == 0 {
            bail!("none of the file's messages gave a reading; `weir decode` shows how a capture is read");
        }
        let kept = self.options.budget.map(|budget| Kept {
            budget,
            allowed_bytes: self.allowed_bytes(budget),
            used_bytes: simulation.spent,
            counting: self.counting(),
            coarsened_frames: simulation.coarsened_frames(),
            totals_only_frames: errors.totals_only_frames,
            longest_period: Span::from_nanos(errors.longest_period),
        });
        let mut report = Report::new(&self.policy.policy, bytes, errors, ledger);
        report.budget = kept;
        report.alarms = simulation.alarms;
        report.skipped = self.skipped.messages;
        let is_json = self.options.format == Format::Json;
        print(if is_json { serde_json::to_string(&report)? } else { report.to_text() })?;
        match report.budget {
            Some(Kept { allowed_bytes, used_bytes, .. }) if used_bytes > allowed_bytes => bail!(
                "the budget gives {} for this file, and its coarsest frames and its alarms come to {}; a gateway would hold frames back",
                Size(allowed_bytes),
                Size(used_bytes)
            ),
            _ => Ok(()),
        }
    }
}
