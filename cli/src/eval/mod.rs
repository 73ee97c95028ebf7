//! `weir eval`: StreamEval, on a real gateway and central. Each rate is held for a while, and then every
//! message is accounted for before the next begins.

mod fleet;
mod report;
mod rig;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;
use weir_cdm::time::SECOND;
use weir_cdm::units::Span;

use crate::client::BrokerOptions;
use crate::output::{self, count};
use crate::replay::{Publisher, Speed};
use crate::report::ReportOptions;
use fleet::Fleet;
use report::{Evaluation, Peaks, Step, latency, ledger};
use rig::{Metrics, Rig};

const POLL: Duration = Duration::from_millis(100);
/// How long the counts may stand still, beyond two periods, before messages are taken to be lost.
const PATIENCE: Duration = Duration::from_secs(60);
const RATES: [u32; 14] =
    [1, 10, 100, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000];

#[derive(clap::Args)]
pub struct Options {
    /// Messages a second, such as 1,100,5000 [default: from 1 up, until the gateway falls behind]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    rates: Vec<u32>,
    /// How long each rate is held
    #[arg(long, default_value = "10s")]
    duration: Span,
    /// The stream's period
    #[arg(long, default_value = "5s")]
    period: Span,
    /// The stream's priority, which decides whether it may be shed
    #[arg(long, default_value = "normal", value_parser = ["low", "normal", "critical"])]
    priority: String,
    /// The gateway's limits.cpu, such as 50%
    #[arg(long, value_name = "SHARE")]
    cpu: Option<String>,
    /// The gateway's limits.memory, such as 64MB
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// The gateway's limits.lag, such as 5s
    #[arg(long, value_name = "TIME")]
    lag: Option<String>,
    /// The gateway's journal.max_size: nothing is shed until the journal would overflow
    #[arg(long, value_name = "SIZE")]
    journal_size: Option<String>,
    /// Put the journal and the store on this folder's disk [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<PathBuf>,
    /// [default: the weir-gateway beside this program, or else on the PATH]
    #[arg(long, value_name = "FILE")]
    gateway_program: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

impl Options {
    fn gateway_config(&self) -> Result<toml::Table> {
        let given = |keys: &[(&str, &Option<String>)]| -> toml::Table {
            keys.iter().filter_map(|(key, value)| Some((key.to_string(), value.as_deref()?.into()))).collect()
        };
        let mut stream: toml::Table = fleet::POLICY.parse()?;
        stream.insert("period".into(), self.period.to_string().into());
        stream.insert("priority".into(), self.priority.as_str().into());
        Ok(toml::Table::from_iter([
            (
                "limits".into(),
                given(&[("cpu", &self.cpu), ("memory", &self.memory), ("lag", &self.lag)]).into(),
            ),
            ("journal".into(), given(&[("max_size", &self.journal_size)]).into()),
            ("stream".into(), vec![stream].into()),
        ]))
    }

    fn program(&self) -> PathBuf {
        const NAME: &str = "weir-gateway";
        let beside =
            || Some(std::env::current_exe().ok()?.with_file_name(NAME)).filter(|path| path.is_file());
        self.gateway_program.clone().or_else(beside).unwrap_or(NAME.into())
    }
}

/// A signal ends the run with what has been measured so far.
pub async fn run(options: Options) -> Result<()> {
    ensure!(options.duration.nanos() >= SECOND, "--duration must be at least 1s");
    let (termination, mut evaluation) = (weir_service::termination()?, Evaluation::default());
    let outcome = tokio::select! {
        biased;
        () = termination => Err(anyhow::anyhow!("stopped before the last rate")),
        outcome = evaluate(&options, &mut evaluation) => outcome,
    };
    if !evaluation.steps.is_empty() {
        options.report.show(&evaluation)?;
    }
    outcome
}

async fn evaluate(options: &Options, evaluation: &mut Evaluation) -> Result<()> {
    let parent = options.scratch_dir.clone().unwrap_or_else(std::env::temp_dir);
    let rig = Rig::start(&options.program(), options.gateway_config()?, &parent).await?;
    let mut driver = Driver { options, rig, fleet: Fleet::new(), sent: 0 };
    let rates = if options.rates.is_empty() { &RATES } else { &options.rates[..] };
    for &rate in output::progress("Evaluating", rates.len() as u64).wrap_iter(rates.iter()) {
        let step = driver.hold(rate).await?;
        let is_last = step.saturated && options.rates.is_empty();
        evaluation.add(step, ledger(&driver.rig.metrics()?), driver.rig.stored_rows()?);
        if is_last {
            break;
        }
    }
    Ok(())
}

struct Driver<'a> {
    options: &'a Options,
    rig: Rig,
    fleet: Fleet,
    sent: u64,
}

impl Driver<'_> {
    async fn hold(&mut self, rate: u32) -> Result<Step> {
        let cpu = |rig: &Rig| anyhow::Ok([rig.gateway.cpu_seconds()?, rig.central.cpu_seconds()?]);
        let (before, cpu_before, began) = (self.rig.metrics()?, cpu(&self.rig)?, Instant::now());
        let mut peaks = Peaks::default();
        let sent = self.send(rate, &mut peaks).await?;
        let (held, cpu_after, at_end) = (began.elapsed().as_secs_f64(), cpu(&self.rig)?, self.rig.metrics()?);
        self.sent += sent;
        let after = self.settle(&mut peaks).await?;

        let grown =
            |to: &Metrics| to.sum("latency_seconds_count", "") - before.sum("latency_seconds_count", "");
        let (consumed_rate, shed) = (grown(&at_end) / held, ledger(&after).shed - ledger(&before).shed);
        let (avg_lat_seconds, p99_seconds) = latency(&before, &after);
        let [gateway_cpu, central_cpu] = [0, 1].map(|index| (cpu_after[index] - cpu_before[index]) / held);
        // Whatever arrived in the last moment is no backlog, hence the message to spare.
        let offered = f64::from(rate) * self.options.duration.duration().as_secs_f64();
        let saturated = shed > 0 || grown(&at_end) + 1.0 < 0.9 * offered;
        Ok(Step {
            rate,
            sent,
            consumed_rate,
            avg_lat_seconds,
            p99_seconds,
            gateway_cpu,
            central_cpu,
            peaks,
            shed,
            saturated,
        })
    }

    /// Sends at the rate, or as fast as the gateway acknowledges, until the time is up.
    async fn send(&mut self, rate: u32, peaks: &mut Peaks) -> Result<u64> {
        let Self { options, rig, fleet, .. } = self;
        let url = format!("mqtt://{}", rig.broker).parse().map_err(anyhow::Error::msg)?;
        let mut publisher = Publisher::connect(BrokerOptions::default().dialer(url)?).await?;
        publisher.with_ids = false;
        let (end, mut sent) = (Instant::now() + options.duration.duration(), 0);
        let offsets = (0_i128..).map(|index| (index * i128::from(SECOND) / i128::from(rate)) as i64);
        let offsets = offsets.take_while(|offset| *offset < options.duration.nanos() && Instant::now() < end);
        let start = weir_service::now();
        let messages = offsets
            .inspect(|_| sent += 1)
            .map(|offset| Ok((offset, fleet.message((start + offset).max(weir_service::now())))));
        let sending = async {
            publisher.replay(messages, Speed(1.0)).await?;
            tokio::time::sleep_until(end.into()).await;
            Ok(())
        };
        let watching = async {
            loop {
                peaks.observe(rig)?;
                sleep(POLL).await;
            }
        };
        let outcome: Result<()> = tokio::select! {
            outcome = sending => outcome,
            outcome = watching => outcome,
        };
        outcome.map(|()| sent)
    }

    /// Waits until central's count and the ledger's other causes come to what was sent.
    async fn settle(&mut self, peaks: &mut Peaks) -> Result<Metrics> {
        let (mut last, mut since) = (None, Instant::now());
        loop {
            peaks.observe(&mut self.rig)?;
            let metrics = self.rig.metrics()?;
            let ledger = ledger(&metrics);
            let stored = if ledger.messages() >= self.sent { self.rig.stored_rows()? } else { 0 };
            let uncounted = ledger.messages() - ledger.counted;
            if ledger.messages() == self.sent && stored == ledger.counted {
                return Ok(metrics);
            }
            let progress = Some((ledger, stored, metrics.sum("latency_seconds_count", "")));
            if std::mem::replace(&mut last, progress) != progress {
                since = Instant::now();
            }
            ensure!(
                since.elapsed() < PATIENCE + 2 * self.options.period.duration(),
                "the counts do not add up: {} messages were sent, central has {}, and the ledger has {} under other causes",
                count(self.sent),
                count(self.rig.stored_rows()?),
                count(uncounted)
            );
            sleep(POLL).await;
        }
    }
}
