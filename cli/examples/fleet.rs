//! Many gateways in one process, for `make bench ONLY=fleet`. Each has the gateway's own journal,
//! module, spool and uplink, in memory, and a socket of its own.
//!
//! `fleet PORT GATEWAYS` finds their credentials in `site-N-credentials`. For each line of input,
//! which is a number of minutes, they hang up and gather that many minutes of readings. After a
//! line of output and another of input they all connect at once, and a line of JSON follows when
//! central has acknowledged everything.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use weir_cdm::control::{self, Status};
use weir_cdm::time::{self, DAY, MILLISECOND, MINUTE, SECOND, Time};
use weir_gateway::disk::Memory;
use weir_gateway::modules::Compiler;
use weir_gateway::spool::Spool;
use weir_gateway::stream::{PolicyText, Step, Worker};
use weir_gateway::uplink::{Elapsed, Ending, Uplink};
use weir_gateway::{Gateway, Parts, Settings};
use weir_mqtt::Publication;
use weir_mqtt::link::{Backoff, Dialer, Link, Received};
use weir_mqtt::tls::TlsFiles;

const POLICY: &str = include_str!("../src/commands/eval/load.toml");
const DEVICES: usize = 10;
const READING_INTERVAL: i64 = 15 * SECOND;
/// The real gateway looks more often, which a thousand on one machine cannot afford.
const POLL: Duration = Duration::from_secs(1);

struct Site {
    gateway: Arc<Gateway>,
    workers: Vec<Worker>,
    uplink: Uplink,
    dialer: Dialer,
    random: fastrand::Rng,
    levels: [[i32; 5]; DEVICES],
    now: Time,
    /// Of the measure `a`, for the benchmark to check central against.
    sum: i64,
}

impl Site {
    fn new(number: u64, port: &str, compiler: &Arc<Compiler>) -> Result<Self> {
        let (id, now) = (format!("site-{number}"), time::floor(weir_service::now() - DAY, MINUTE));
        let file = |name| Some(Path::new(&format!("{id}-credentials")).join(name));
        let tls = TlsFiles {
            ca: file("ca.pem"),
            cert: file("gateway.pem"),
            key: file("gateway.key"),
            ..TlsFiles::default()
        };
        let url = format!("mqtts://127.0.0.1:{port}").parse().map_err(anyhow::Error::msg)?;
        let mut dialer = Dialer::new(url, id.clone(), Some(&tls), Path::new(""))?;
        dialer.filters = vec![format!("{}/#", control::control_topic(&id))];
        dialer.will = Some(Publication::new(control::status_topic(&id), control::encode(&Status::Offline)));
        let parts = Parts {
            id,
            journals: Arc::new(Memory::default()),
            volatile: false,
            module_files: Arc::new(Memory::default()),
            spool: Arc::new(Spool::in_memory(u64::MAX)?),
            compiler: compiler.clone(),
            random: fastrand::Rng::with_seed(number),
        };
        let settings = Settings { streams: vec![PolicyText::parse(POLICY, 0)?], ..Settings::default() };
        let (gateway, workers) = Gateway::open(parts, &settings, now)?;
        gateway.handle_listening(now);
        let (uplink, random) = (Uplink::new(gateway.clone()), fastrand::Rng::with_seed(number));
        Ok(Self { gateway, workers, uplink, dialer, random, levels: [[5_000; 5]; DEVICES], now, sum: 0 })
    }

    /// Each measure is a random walk of about its tolerance a step. Each minute makes a frame.
    fn gather(&mut self, minutes: i64) -> Result<()> {
        for _ in 0..minutes {
            let mut messages = Vec::new();
            for time in (self.now..self.now + MINUTE).step_by(READING_INTERVAL as usize) {
                for (device, levels) in self.levels.iter_mut().enumerate() {
                    *levels = levels.map(|level| level + self.random.i32(-20..=20));
                    self.sum += i64::from(levels[0]);
                    let [a, b, c, d, e] = levels.map(|level| f64::from(level) / 100.0);
                    let payload =
                        format!(r#"{{"ts":{},"a":{a},"b":{b},"c":{c},"d":{d},"e":{e}}}"#, time / MILLISECOND);
                    messages.push(Publication::new(format!("sdm/load/{device}"), payload));
                }
            }
            self.now += MINUTE;
            self.gateway.append(&messages, self.now - SECOND)?;
            self.gateway.intake().tick(self.now + MINUTE / 2);
            for worker in &mut self.workers {
                while worker.step(self.now + MINUTE / 2)? == Step::Worked {}
            }
        }
        Ok(())
    }

    /// Talks to central until `enough`.
    async fn converse(
        &mut self,
        link: &mut Link,
        origin: Instant,
        enough: impl Fn(&Uplink) -> Result<bool>,
    ) -> Result<()> {
        loop {
            self.uplink
                .poll(Elapsed::from_start(origin.elapsed()), 0)?
                .iter()
                .for_each(|sent| link.publish(&sent.message));
            if enough(&self.uplink)? {
                return Ok(());
            }
            let received = timeout(POLL, link.receive()).await.unwrap_or(Ok(Vec::new()))?;
            for (message, _) in received.into_iter().filter_map(Received::into_message) {
                self.uplink.handle_control(&message.payload, self.now)?;
            }
        }
    }

    /// Says when it has delivered everything, and stays connected until `settled` is closed.
    async fn connect(
        mut self,
        origin: Instant,
        settled: mpsc::UnboundedSender<(Instant, u64)>,
    ) -> Result<Self> {
        let (mut backoff, before) = (Backoff::new(Duration::from_secs(5)), self.dialer.meter.total());
        let mut link = loop {
            let mut link = self.dialer.reconnect(&mut backoff).await;
            self.uplink.handle_connected();
            match self.converse(&mut link, origin, Uplink::is_settled).await {
                Ok(()) => break link,
                Err(error) => eprintln!("{}: {error:#}", self.gateway.id),
            }
            self.uplink.handle_ended(Ending::Lost, Elapsed::from_start(origin.elapsed()), 0);
        };
        settled.send((Instant::now(), self.dialer.meter.total() - before))?;
        self.converse(&mut link, origin, |_| Ok(settled.is_closed())).await?;
        Ok(self)
    }
}

async fn read_line() -> Result<Option<String>> {
    Ok(tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, count] = &arguments[..] else { return Err(anyhow!("see the top of cli/examples/fleet.rs")) };
    let (count, compiler, origin) = (count.parse()?, weir_gateway::simulation::compiler()?, Instant::now());
    let mut sites =
        (0..count).map(|number| Site::new(number, port, &compiler)).collect::<Result<Vec<_>>>()?;
    let mut line = read_line().await?;
    while let Some(minutes) = line {
        let minutes = minutes.parse()?;
        sites.iter_mut().try_for_each(|site| site.gather(minutes))?;
        let sum: i64 = sites.iter().map(|site| site.sum).sum();
        println!("ready");
        read_line().await?;
        let ((settled, mut news), began, mut times, mut bytes) =
            (mpsc::unbounded_channel(), Instant::now(), Vec::new(), 0);
        let tasks: JoinSet<_> = sites.into_iter().map(|site| site.connect(origin, settled.clone())).collect();
        for _ in 0..count {
            let (time, billed) =
                timeout(Duration::from_secs(600), news.recv()).await?.context("the gateways have ended")?;
            times.push((time - began).as_secs_f64());
            bytes += billed;
        }
        println!("{}", serde_json::json!({"seconds": times, "bytes": bytes, "hundredths": sum}));
        line = read_line().await?;
        drop(news);
        sites = tasks.join_all().await.into_iter().collect::<Result<_>>()?;
    }
    Ok(())
}
