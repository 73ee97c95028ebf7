//! `weir demo`: central and its gateways in one process, talking over real sockets.

mod plant;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::sleep;
use weir_cdm::settings::quoted;
use weir_cdm::time::{self, HOUR, SECOND};
use weir_cdm::units::Size;
use weir_central::service::Service as Central;
use weir_gateway::service::Service as Gateway;
use weir_gateway::stream::PolicyText;
use weir_service::now;

use crate::client::BrokerOptions;
use crate::input;
use crate::output::{count, print};
use crate::replay::{Publisher, Speed};
use crate::sorted::Sorted;
use plant::Plant;

const HISTORY: i64 = 2 * HOUR;
const MAX_SPEED: Speed = Speed(f64::INFINITY);

#[derive(clap::Args)]
pub struct Options {
    /// Where central serves HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: SocketAddr,
    /// Keep the data here, not in a temporary folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Send this CSV file or capture through one gateway, in place of the simulated plant
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// The policy for --replay
    #[arg(long, value_name = "FILE", requires = "replay")]
    policy: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    let termination = weir_service::termination()?;
    let policy = match &options.replay {
        Some(file) => input::policy_for(file, options.policy.as_deref())?,
        None => PolicyText::parse(plant::POLICY, 0)?,
    };
    let file = options.replay.as_ref().map(|file| Sorted::open(file, &policy.policy)).transpose()?;
    let scratch = tempfile::tempdir()?;
    let folder = options.data_dir.as_deref().unwrap_or(scratch.path());
    let is_fresh = !folder.join("central").exists();

    let config =
        format!("data_dir = \"central\"\nhttp = \"{}\"\n[broker]\nlisten = \"127.0.0.1:0\"\n", options.http);
    let central = Central::start(&weir_central::config::Config::parse(&config, folder)?)
        .await
        .context("central cannot start (--http sets its address)")?;
    let mut gateways = Vec::new();
    for id in &["site-1", "site-2"][..if file.is_some() { 1 } else { 2 }] {
        gateways.push(start_gateway(id, &central, &policy, folder).await?);
    }
    let outcome = tokio::select! {
        outcome = show(&central, &gateways, &policy, file, is_fresh) => outcome,
        () = termination => Ok(()),
    };
    for gateway in gateways {
        gateway.stop().await;
    }
    outcome.and(central.stop().await)
}

async fn start_gateway(id: &str, central: &Central, policy: &PolicyText, folder: &Path) -> Result<Gateway> {
    let uplink = central.broker_address.context("the demo's broker is embedded")?;
    let mut config: toml::Table = format!(
        "id = {0}\ndata_dir = {0}\nlocal.listen = \"127.0.0.1:0\"\nuplink.url = \"mqtt://{uplink}\"\n",
        quoted(id)
    )
    .parse()?;
    config.insert("stream".into(), vec![policy.text.parse::<toml::Table>()?].into());
    Gateway::start(weir_gateway::config::Config::parse(&config.to_string(), folder)?, |_| {
        weir_gateway::simulation::compiler(None)
    })
    .await
}

/// A data folder that has been used before has its history already, and is not sent it twice.
async fn show(
    central: &Central,
    gateways: &[Gateway],
    policy: &PolicyText,
    mut file: Option<Sorted>,
    is_fresh: bool,
) -> Result<()> {
    let (simulated, start) = (file.is_none(), time::floor(now(), SECOND));
    let mut plants = JoinSet::new();
    for (seed, gateway) in gateways.iter().enumerate() {
        let address = gateway.local_address().context("the demo's brokers are embedded")?;
        let mut publisher = Publisher::connect(
            BrokerOptions::default()
                .dialer(format!("mqtt://{address}").parse().map_err(anyhow::Error::msg)?)?,
        )
        .await?;
        let mut plant = Plant::new(seed as u64);
        match file.take() {
            _ if !is_fresh => {}
            Some(file) => {
                publisher
                    .replay(crate::output::progress("Publishing", file.messages).wrap_iter(file), MAX_SPEED)
                    .await?
            }
            None => {
                publisher
                    .replay(
                        (start - HISTORY..start)
                            .step_by(SECOND as usize)
                            .flat_map(|time| plant.second(time))
                            .map(Ok),
                        MAX_SPEED,
                    )
                    .await?
            }
        }
        gateway.gateway.intake().cut_all(now());
        if simulated {
            plants.spawn(async move {
                for time in (start..).step_by(SECOND as usize) {
                    sleep(Duration::from_nanos((time - now()).clamp(0, SECOND) as u64)).await;
                    publisher.replay(plant.second(time).into_iter().map(Ok), MAX_SPEED).await?;
                }
                anyhow::Ok(())
            });
        }
    }
    for gateway in gateways.iter().map(|gateway| &gateway.gateway).filter(|_| is_fresh) {
        let history = gateway.intake().counts.messages;
        let merged = || gateway.streams().iter().map(|stream| stream.state().ledger.messages()).sum::<u64>();
        // The live readings that have come since may wait for the next cut.
        while merged() < history || gateway.spool.next_waiting(0)?.is_some() {
            gateway.intake().cut_all(now());
            sleep(Duration::from_millis(100)).await;
        }
    }
    print(welcome(central, gateways, policy, simulated))?;
    let mut last = String::new();
    loop {
        let (messages, bytes) = gateways
            .iter()
            .map(|gateway| gateway.gateway.intake().counts)
            .fold((0, 0), |sum, counts| (sum.0 + counts.messages, sum.1 + counts.bytes));
        let up: u64 = gateways.iter().map(|gateway| gateway.meter.total()).sum();
        let line = format!(
            "{:>9} messages  {:>8} in  {:>8} up, both ways with TCP/IP  {:.1}x smaller",
            count(messages),
            Size(bytes),
            Size(up),
            bytes as f64 / up.max(1) as f64
        );
        if std::mem::replace(&mut last, line) != last {
            print(&last)?;
        }
        tokio::select! {
            Some(ended) = plants.join_next() => ended??,
            () = sleep(Duration::from_secs(5)) => {}
        }
    }
}

fn welcome(central: &Central, gateways: &[Gateway], policy: &PolicyText, simulated: bool) -> String {
    let url = format!("http://{}", central.http_address);
    let program = std::env::args().next().unwrap_or("weir".into());
    let (source, sql) = if simulated {
        ("a SIMULATED plant, with two hours of history", "SELECT gateway, device, count(flow), avg(flow), max(temperature) FROM pump GROUP BY gateway, device".into())
    } else {
        ("your file", format!("SELECT count(*) FROM \"{}\"", policy.policy.name.replace('"', "\"\"")))
    };
    let brokers = gateways.iter().filter_map(|gateway| {
        Some(format!("  {:11} mqtt://{}\n", gateway.gateway.id, gateway.local_address()?))
    });
    format!(
        "Weir is running on {source}. Ctrl-C stops it.\n\n  dashboard   {url}\n  playground  {url}/playground\n{}\nTry this in another terminal:\n\n  {program} query --url {url} '{}'\n  {program} status --url {url}\n ",
        brokers.collect::<String>(),
        sql.replace('\'', "'\\''")
    )
}
