//! `weir demo`: runs central and a few gateways in one process, where they talk over real sockets.
//!
//! Simulated devices first send some history in a burst, and then go on in real time. With `--replay`, the
//! user's file is sent instead.

mod plant;
mod scenario;
mod webhook_receiver;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::sleep;
use toml::{Table, Value};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, SECOND, Time, TimeExt};
use weir_cdm::units::Size;
use weir_central::database::{Location, Store};
use weir_central::service::Service as Central;
use weir_gateway::service::Service as Gateway;
use weir_mqtt::{BrokerUrl, Publication};
use weir_relay::files::capture::{Captured, write_line};
use weir_service::now;

use crate::client::broker::BrokerOptions;
use crate::client::publisher::{Publisher, Speed};
use crate::input;
use crate::input::external_sort::SortedMessages;
use crate::output::{self, count, print};
use scenario::{PLANT, Scenario};

const MAX_SPEED: Speed = Speed(f64::INFINITY);
/// The history ends at a multiple of this. It is a multiple of every scenario's periods, so the history is cut
/// into frames at the same places whenever the demo is run.
const ALIGNMENT_NANOS: i64 = 30 * SECOND;

#[derive(clap::Args)]
pub struct Options {
    /// Serve the dashboard and the API at this address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: SocketAddr,
    /// Keep the data in this folder rather than in a temporary one
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Run this worked example in place of the simulated plant
    #[arg(long, value_name = "NAME", conflicts_with = "replay")]
    scenario: Option<scenario::ScenarioName>,
    /// Send this CSV file or capture through one gateway, in place of the simulated plant
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Merge the file of --replay under this policy. Without one, a lossless policy is worked out from the data
    #[arg(long, value_name = "FILE", requires = "replay")]
    policy: Option<PathBuf>,
}

/// The simulated devices of one gateway. Their randomness is seeded, so that a demo can be repeated.
pub trait Simulator: Send {
    /// Returns the messages of the second at `time`. It has to be called for each second in turn.
    fn second(&mut self, time: Time) -> Vec<Publication>;
}

struct Demo {
    scenario: Scenario,
    folder: PathBuf,
    /// False if the data folder has been used before. It then has its history, which is not sent again.
    is_fresh: bool,
    central: Central,
    store: Location,
    gateways: Vec<Gateway>,
}

/// The file of `--replay`.
struct Replay {
    messages: SortedMessages,
    stream: String,
}

pub async fn run(options: Options) -> Result<()> {
    let termination = weir_service::termination()?;
    let scratch = tempfile::tempdir()?;
    let scenario = options.scenario.map_or(PLANT, scenario::ScenarioName::scenario);
    let (policy, replay) = match &options.replay {
        Some(file) => {
            let policy = input::policy_for(file, options.policy.as_deref())?;
            let table = policy.text.parse()?;
            let messages = SortedMessages::open(file, &policy.policy)?;
            (table, Some(Replay { messages, stream: policy.policy.name.clone() }))
        }
        None => (plant::POLICY.parse::<Table>()?, None),
    };
    let folder = options.data_dir.as_deref().unwrap_or(scratch.path()).join(scenario.folder);
    let is_fresh = !folder.join("central").exists();
    scenario.unpack(&folder)?;

    let mut config = scenario.config(&folder, "central.toml")?.unwrap_or_default();
    set(&mut config, &["data_dir"], "central");
    set(&mut config, &["http"], options.http.to_string());
    set(&mut config, &["broker", "listen"], "127.0.0.1:0");
    let config = weir_central::config::Config::parse(&config.to_string(), &folder)?;
    let central = Central::start(&config, crate::web_apps::file, crate::store::open)
        .await
        .context("central cannot start (--http sets its address)")?;
    let location = config.store()?;
    let config = scenario.config(&folder, "gateway.toml")?;
    let config = config.unwrap_or_else(|| Table::from_iter([("stream".into(), vec![policy].into())]));

    let mut demo = Demo { scenario, folder, is_fresh, central, store: location, gateways: Vec::new() };
    let outcome = tokio::select! {
        biased;
        () = termination => Ok(()),
        outcome = demo.run(config, replay) => outcome,
    };
    for gateway in demo.gateways {
        gateway.stop().await;
    }
    outcome.and(demo.central.stop().await)
}

/// Sets a nested key of a config. The demo chooses every address and folder, whatever a config file says.
fn set(table: &mut Table, path: &[&str], value: impl Into<Value>) {
    match path {
        [key] => drop(table.insert((*key).into(), value.into())),
        [key, rest @ ..] => {
            if let Value::Table(inner) = table.entry(*key).or_insert(Table::new().into()) {
                set(inner, rest, value);
            }
        }
        [] => {}
    }
}

impl Demo {
    /// Starts the gateways, each with this `config`, and feeds them. It returns only on an error.
    async fn run(&mut self, config: Table, replay: Option<Replay>) -> Result<()> {
        if self.is_fresh {
            self.scenario.run_script(&self.folder, "register.sh", &[]).await?;
        }
        for id in self.scenario.gateways.iter().take(if replay.is_some() { 1 } else { usize::MAX }) {
            self.gateways.push(self.start_gateway(id, config.clone()).await?);
        }
        if let Some(Replay { messages, stream }) = replay {
            if self.is_fresh {
                let messages = output::progress("Publishing", messages.message_count).wrap_iter(messages);
                connect(&self.gateways[0]).await?.replay(messages, MAX_SPEED).await?;
                self.await_delivery().await?;
            }
            self.welcome(
                "your file",
                &[&format!("SELECT count(*) FROM \"{}\"", stream.replace('"', "\"\""))],
            )?;
            print(
                "The file was sent in one burst, so the dashboard overstates its saving. `weir simulate` has the real one.",
            )?;
            return std::future::pending().await;
        }
        let mut live = JoinSet::new();
        self.simulate(&mut live).await?;
        self.welcome(self.scenario.subject, self.scenario.query)?;
        let mut last = String::new();
        loop {
            let store = self.store.clone();
            let line = tokio::task::spawn_blocking(move || savings_line(&store)).await??;
            if line != last {
                print(&line)?;
                last = line;
            }
            tokio::select! {
                Some(ended) = live.join_next() => ended??,
                () = sleep(Duration::from_secs(5)) => {}
            }
        }
    }

    async fn start_gateway(&self, id: &str, mut config: Table) -> Result<Gateway> {
        let uplink = self.central.broker_address.context("the demo's broker is embedded")?;
        let tls = config.get("uplink").is_some_and(|uplink| uplink.get("tls").is_some());
        set(&mut config, &["id"], id);
        set(&mut config, &["data_dir"], "gateway");
        set(&mut config, &["local", "listen"], "127.0.0.1:0");
        set(&mut config, &["uplink", "url"], url(uplink, tls).to_string());
        let config = weir_gateway::config::Config::parse(&config.to_string(), &self.folder.join(id))?;
        Gateway::start(config, |_| weir_gateway::simulation::compiler()).await
    }

    /// Sends the history and runs the scenario's setup script, which therefore sees the same data each time.
    /// It then adds a task to `live` for each gateway, which sends in real time.
    async fn simulate(&self, live: &mut JoinSet<Result<()>>) -> Result<()> {
        let start = time::floor(now(), if self.is_fresh { ALIGNMENT_NANOS } else { SECOND });
        let mut simulators: Vec<_> = (0..self.gateways.len()).map(self.scenario.simulator).collect();
        if self.is_fresh {
            for (gateway, simulator) in self.gateways.iter().zip(&mut simulators) {
                let capture = self.folder.join(&gateway.gateway.id).join("history.jsonl");
                send_history(
                    gateway,
                    simulator.as_mut(),
                    start.minus(self.scenario.history)..start,
                    &capture,
                )
                .await?;
            }
            self.await_delivery().await?;
        }
        let variables = [
            ("WEIR_URL", format!("http://{}", self.central.http_address)),
            ("WEBHOOK_URL", webhook_receiver::start().await?),
        ];
        self.scenario.run_script(&self.folder, "setup.sh", &variables).await?;
        for (gateway, mut simulator) in self.gateways.iter().zip(simulators) {
            let mut publisher = connect(gateway).await?;
            live.spawn(async move {
                for time in (start..).step_by(SECOND as usize) {
                    sleep(time.since(now()).min(Duration::from_secs(1))).await;
                    let messages = simulator.second(time).into_iter().map(|message| Ok((time, message)));
                    publisher.replay(messages, MAX_SPEED).await?;
                }
                Ok(())
            });
        }
        Ok(())
    }

    /// Asks the gateways for frames until central has every message that they have received.
    async fn await_delivery(&self) -> Result<()> {
        for gateway in self.gateways.iter().map(|gateway| &gateway.gateway) {
            let sent = gateway.intake().status().counts.messages;
            let merged =
                || gateway.streams().iter().map(|stream| stream.status().ledger.messages()).sum::<u64>();
            // The spool is the gateway's queue of unacknowledged frames. Asking for one after id 0 finds any.
            while merged() < sent || gateway.spool.next_waiting(0)?.is_some() {
                gateway.intake().cut(|_| true, now);
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Prints the addresses to open and the commands to try. `query` is the arguments of a `weir query`.
    fn welcome(&self, source: &str, query: &[&str]) -> Result<()> {
        let url = format!("http://{}", self.central.http_address);
        let program = std::env::args().next().unwrap_or("weir".into());
        let mut places = vec![("dashboard", url.clone()), ("playground", format!("{url}/playground"))];
        places.extend(self.scenario.page.map(|path| ("page", format!("{url}{path}"))));
        places.extend(self.gateways.iter().filter_map(|gateway| {
            Some((gateway.gateway.id.as_str(), format!("mqtt://{}", gateway.local_address()?)))
        }));
        let is_example = !self.scenario.folder.is_empty();
        if is_example {
            places.push(("files", self.folder.display().to_string()));
        }
        let places: String = places.iter().map(|(name, place)| format!("  {name:11} {place}\n")).collect();
        let quoted = |word: &&str| {
            if word.contains(' ') {
                format!(" '{}'", word.replace('\'', "'\\''"))
            } else {
                format!(" {word}")
            }
        };
        print(format!(
            "{}Weir is running on {source}. Ctrl-C stops it.\n\n{places}\nTry this in another terminal:\n\n  {program} query --url {url}{}\n  {program} status --url {url}\n ",
            if is_example { "\n" } else { "" },
            query.iter().map(quoted).collect::<String>()
        ))
    }
}

/// Returns a line that compares the frames which central has stored with the messages in them, each as a
/// carrier would bill it over TLS. The simulated devices leave no silence long enough for a keep-alive.
fn savings_line(store: &Location) -> Result<String> {
    let mut messages = 0;
    let mut raw = 0;
    let mut weir = 0;
    for gateway in weir_central::features::fleet::status(&Store::open_existing(store)?, now())?.gateways {
        // The size of a stream's messages comes in a report, which may follow its first frames.
        for stream in gateway.streams.iter().filter(|stream| stream.raw_billed_bytes > 0) {
            let counts = Ledger::NAMES.map(|name| stream.ledger.get(name).copied().unwrap_or(0));
            messages += Ledger::from_counts(counts).messages();
            raw += stream.raw_billed_bytes;
            weir += stream.billed_bytes;
        }
    }
    Ok(format!(
        "{:>9} messages  billed as {:>8} raw, or {:>8} with Weir  {:.1}x smaller",
        count(messages),
        Size(raw),
        Size(weir),
        raw as f64 / weir.max(1) as f64
    ))
}

fn url(address: SocketAddr, tls: bool) -> BrokerUrl {
    BrokerUrl { host: address.ip().to_string(), port: address.port(), tls }
}

async fn connect(gateway: &Gateway) -> Result<Publisher> {
    let address = gateway.local_address().context("the demo's brokers are embedded")?;
    let tls = false;
    let mut publisher = Publisher::connect(BrokerOptions::default().dialer(url(address, tls))?).await?;
    // An id would make each message larger than a device's own, and so overstate the saving.
    publisher.with_ids = false;
    Ok(publisher)
}

/// Sends the messages of `times` at full speed. The gateway is asked for a frame after each period, so that the
/// history costs what it would have cost live. The messages are also saved to `capture`, for `weir simulate`
/// and `weir tune`.
async fn send_history(
    gateway: &Gateway,
    simulator: &mut dyn Simulator,
    times: std::ops::Range<Time>,
    capture: &Path,
) -> Result<()> {
    let mut file =
        BufWriter::new(File::create(capture).with_context(|| format!("cannot write {}", capture.display()))?);
    let streams = gateway.gateway.streams();
    let periods = streams.iter().map(|stream| stream.policy().policy.period.nanos());
    let period = periods.min().context("the gateway has no stream")?;
    let mut publisher = connect(gateway).await?;
    let mut messages = Vec::new();
    let bar = output::progress("Publishing", ((times.end - times.start) / SECOND) as u64);
    for time in bar.wrap_iter(times.clone().step_by(SECOND as usize)) {
        for message in simulator.second(time) {
            let topic = message.topic.clone();
            let payload = message.payload.to_vec();
            let line = write_line(&Captured { topic, payload, arrival: Some(time), retain: false });
            writeln!(file, "{line}")?;
            messages.push(Ok((time, message)));
        }
        let next = time + SECOND;
        if time::floor(next, period) > time || next >= times.end {
            publisher.replay(messages.drain(..), MAX_SPEED).await?;
            gateway.gateway.intake().cut(|_| true, now);
        }
    }
    Ok(file.flush()?)
}
