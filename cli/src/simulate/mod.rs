//! `weir simulate`: a file through the real module, with the rows' times as the clock.

mod errors;
mod report;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use weir_cdm::time::{self, Time};
use weir_cdm::units::{Budget, Size, Span};
use weir_central::store::{Location, Store};
use weir_gateway::budget::Counting;
use weir_gateway::simulation::{self, Cut, Simulation};
use weir_mqtt::Publication;

use crate::frames::{FILE_GATEWAY, Importer};
use crate::output::{self, Format};
use crate::sorted::Sorted;
use crate::{input, output::print};
pub use errors::Errors;
use report::{Bytes, Kept, Report};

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
    /// The gateway's id in the store
    #[arg(long, value_name = "ID", default_value = FILE_GATEWAY)]
    gateway: String,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(options: &Options) -> Result<()> {
    let policy = input::policy_for(&options.file, options.policy.as_deref())?;
    let messages = Sorted::open(&options.file, &policy.policy)?;
    let compiler =
        simulation::compiler(options.module.as_deref().map(input::module).transpose()?.as_deref())?;
    let create = |path: &PathBuf| {
        File::create(path).map(BufWriter::new).with_context(|| format!("cannot write {}", path.display()))
    };
    let mut file = options.frames.as_ref().map(create).transpose()?;
    let (name, period) = (policy.policy.name.clone(), policy.policy.period.nanos());
    let (mut bytes, mut errors) = (Bytes::new(&options.gateway, &name), Errors::default());
    let (periods, counting) =
        (messages.periods, if options.billed { Counting::Billed } else { Counting::Packets });
    let allowed = |budget: Budget| budget.over(period.saturating_mul(periods as i64));

    let simulate = |mut importer: Option<&mut Importer<'_>>| -> Result<Simulation> {
        let mut take = |cuts: Vec<Cut>, bytes: &mut Bytes| {
            cuts.into_iter().try_for_each(|cut| {
                bytes.add_frame(cut.frame.len());
                file.iter_mut().try_for_each(|file| file.write_all(&cut.frame))?;
                importer.iter_mut().try_for_each(|importer| importer.add(&name, &cut.frame))?;
                errors.add(&cut)
            })
        };
        let (bar, seed) = (output::progress("Merging", messages.messages), messages.fingerprint);
        let mut messages = messages.peekable();
        let start = messages.peek().and_then(|first| first.as_ref().ok()).map_or(0, |(time, _)| *time);
        let mut simulation = Simulation::new(compiler, policy.clone(), seed, start)?;
        if let Some(budget) = options.budget {
            simulation.limit(&options.gateway, allowed(budget), periods, counting);
        }
        for message in bar.wrap_iter(messages) {
            let (time, message): (Time, Publication) = message?;
            bytes.add_message(&message, time::floor(time, period));
            take(simulation.push(message, time.saturating_add(options.lag.nanos()))?, &mut bytes)?;
        }
        take(simulation.finish()?, &mut bytes)?;
        Ok(simulation)
    };
    let simulation = match &options.db {
        Some(db) => {
            Importer::run(&Store::open(db)?, &options.gateway, |importer| simulate(Some(importer)))?.0
        }
        None => simulate(None)?,
    };
    file.iter_mut().try_for_each(Write::flush)?;

    let ledger = simulation.ledger();
    for notice in simulation.notices() {
        eprintln!("note: on {}: {}", output::tame(&notice.topic), output::tame(&notice.cause));
    }
    if ledger.counted == 0 {
        bail!("none of the file's messages gave a reading; `weir decode` shows how a capture is read");
    }
    let kept = options.budget.map(|budget| Kept {
        budget,
        allowed_bytes: allowed(budget),
        used_bytes: simulation.spent,
        counting,
        coarsened_frames: simulation.coarsened_frames(),
        totals_only_frames: errors.totals_only_frames,
        longest_period: Span::from_nanos(errors.longest_period),
    });
    let mut report = Report::new(&policy.policy, bytes, errors, ledger);
    (report.budget, report.alarms) = (kept, simulation.alarms);
    print(if options.format == Format::Json { serde_json::to_string(&report)? } else { report.to_text() })?;
    match report.budget {
        Some(Kept { allowed_bytes, used_bytes, .. }) if used_bytes > allowed_bytes => bail!(
            "the budget gives {} for this file, and its coarsest frames and its alarms come to {}; a gateway would hold frames back",
            Size(allowed_bytes),
            Size(used_bytes)
        ),
        _ => Ok(()),
    }
}
