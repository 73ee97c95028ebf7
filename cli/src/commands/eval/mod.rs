//! `weir eval`: a load test of a real gateway and central, after the StreamEval method.
//!
//! Messages are sent at rising rates. Each rate is held for a while, and every message has to be accounted for
//! before the next rate begins: either central has it, or the gateway's ledger says why not.
//!
//! The *ledger* counts messages by what became of them. An overloaded gateway may *shed* messages, which is to
//! drop them and count them there.

mod fleet;
mod report;
mod rig;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;
use weir_cdm::time::SECOND;
use weir_cdm::units::Span;

use crate::client::broker::BrokerOptions;
use crate::client::publisher::{Publisher, Speed};
use crate::output::report::ReportOptions;
use crate::output::{self, count};
use fleet::Fleet;
use report::{Evaluation, Latency, PeakMemory, RateResult, latency, ledger};
use rig::{Metrics, Rig};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the counts may stand still, beyond two periods, before messages are taken to be lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_RATES: [u32; 14] =
    [1, 10, 100, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000];

#[derive(clap::Args)]
pub struct Options {
    /// Send at these rates, in messages a second, such as 1,100,5000 [default: rising from 1 until the gateway
    /// falls behind]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    rates: Vec<u32>,
    /// Hold each rate for this long
    #[arg(long, default_value = "10s")]
    duration: Span,
    /// Have the gateway send a frame this often
    #[arg(long, default_value = "5s")]
    period: Span,
    /// Give the stream this priority, which decides whether the gateway may shed its messages under load
    #[arg(long, default_value = "normal", value_parser = ["low", "normal", "critical"])]
    priority: String,
    /// Set the gateway's limits.cpu to this share of a core, such as 50%
    #[arg(long, value_name = "SHARE")]
    cpu: Option<String>,
    /// Set the gateway's limits.memory to this size, such as 64MB
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Set the gateway's limits.lag, which is how long a message may wait to be merged, such as 5s
    #[arg(long, value_name = "TIME")]
    lag: Option<String>,
    /// Set the size of the gateway's journal of raw messages. Nothing is shed until the journal would overflow
    #[arg(long, value_name = "SIZE")]
    journal_size: Option<String>,
    /// Keep the journal and the store in this folder, to test its disk [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<PathBuf>,
    /// Test this gateway program [default: the weir-gateway beside this program, or else on the PATH]
    #[arg(long, value_name = "FILE")]
    gateway_program: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

impl Options {
    /// Returns the part of the gateway's config that follows from the options.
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

    /// Returns the path of the gateway's program.
    fn program(&self) -> PathBuf {
        const NAME: &str = "weir-gateway";
        let beside =
            || Some(std::env::current_exe().ok()?.with_file_name(NAME)).filter(|path| path.is_file());
        self.gateway_program.clone().or_else(beside).unwrap_or(NAME.into())
    }
}

/// Runs the test. After an error or Ctrl-C, it still reports the rates that were completed.
pub async fn run(options: Options) -> Result<()> {
    ensure!(options.duration.nanos() >= SECOND, "--duration must be at least 1s");
    let termination = weir_service::termination()?;
    let mut evaluation = Evaluation::default();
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
    let mut driver = Driver { options, rig, fleet: Fleet::new(fleet::DEVICES), sent: 0 };
    let rates = if options.rates.is_empty() { &DEFAULT_RATES } else { &options.rates[..] };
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

/// Sends the load, and measures the two processes under it.
struct Driver<'a> {
    options: &'a Options,
    rig: Rig,
    fleet: Fleet,
    /// How many messages were sent at all rates so far.
    sent: u64,
}

impl Driver<'_> {
    async fn hold(&mut self, rate: u32) -> Result<RateResult> {
        let before = self.rig.metrics()?;
        let gateway_cpu_before = self.rig.gateway.cpu_seconds()?;
        let central_cpu_before = self.rig.central.cpu_seconds()?;
        let began = Instant::now();
        let mut peaks = PeakMemory::default();
        let sent = self.send(rate, &mut peaks).await?;
        let held_seconds = began.elapsed().as_secs_f64();
        let gateway_cpu = (self.rig.gateway.cpu_seconds()? - gateway_cpu_before) / held_seconds;
        let central_cpu = (self.rig.central.cpu_seconds()? - central_cpu_before) / held_seconds;
        let at_end = self.rig.metrics()?;
        self.sent += sent;
        let settled = self.settle(&mut peaks).await?;

        // The gateway observes one latency for each message that its module takes.
        let consumed = at_end.sum("latency_seconds_count", "") - before.sum("latency_seconds_count", "");
        let consumed_rate = consumed / held_seconds;
        let shed = ledger(&settled).shed - ledger(&before).shed;
        let Latency { mean_seconds: avg_lat_seconds, p99_seconds } = latency(&before, &settled);
        let offered = f64::from(rate) * self.options.duration.duration().as_secs_f64();
        // One message is allowed for, because a message that arrived at the last moment is not a backlog.
        let saturated = shed > 0 || consumed + 1.0 < 0.9 * offered;
        Ok(RateResult {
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

    /// Sends at the rate, or as fast as the gateway acknowledges if that is slower, until the time is up.
    /// Returns how many messages were sent.
    async fn send(&mut self, rate: u32, peaks: &mut PeakMemory) -> Result<u64> {
        let Self { options, rig, fleet, .. } = self;
        let url = format!("mqtt://{}", rig.broker).parse().map_err(anyhow::Error::msg)?;
        let mut publisher = Publisher::connect(BrokerOptions::default().dialer(url)?).await?;
        publisher.with_ids = false;
        let end = Instant::now() + options.duration.duration();
        let mut sent = 0;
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
                sleep(POLL_INTERVAL).await;
            }
        };
        let outcome: Result<()> = tokio::select! {
            outcome = sending => outcome,
            outcome = watching => outcome,
        };
        outcome.map(|()| sent)
    }

    /// Waits until every message that was sent is either stored at central or in the ledger under another cause.
    /// Returns the gateway's metrics at that moment.
    async fn settle(&mut self, peaks: &mut PeakMemory) -> Result<Metrics> {
        let mut last_progress = None;
        let mut last_change = Instant::now();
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
            if progress != last_progress {
                last_progress = progress;
                last_change = Instant::now();
            }
            ensure!(
                last_change.elapsed() < STALL_TIMEOUT + 2 * self.options.period.duration(),
                "the counts do not add up: {} messages were sent, central has {}, and the ledger has {} under other causes",
                count(self.sent),
                count(self.rig.stored_rows()?),
                count(uncounted)
            );
            sleep(POLL_INTERVAL).await;
        }
    }
}
