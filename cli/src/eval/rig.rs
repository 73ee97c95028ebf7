//! A central and a gateway as child processes on loopback, and what the kernel and their metrics say of them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::task::block_in_place;
use weir_query::{Answer, Cell};

/// A first start compiles the module, on a machine that may be small.
const START_PATIENCE: Duration = Duration::from_secs(300);
/// The unit of the times in `/proc`, which Linux keeps the same whatever its own clock is.
const TICKS_A_SECOND: f64 = 100.0;

pub struct Rig {
    pub gateway: Process,
    pub central: Process,
    /// Where devices publish.
    pub broker: SocketAddr,
    agent: ureq::Agent,
    _folder: tempfile::TempDir,
}

/// Killed when it is dropped.
pub struct Process {
    name: &'static str,
    child: Child,
    log: PathBuf,
    http: SocketAddr,
}

impl Rig {
    /// `gateway` is its config, but for the id and the addresses.
    pub async fn start(program: &Path, mut gateway: toml::Table, parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("weir-eval-").tempdir_in(parent);
        let folder = folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let [http, uplink, metrics, broker] = free_addresses()?;
        gateway.extend(
            format!(
                "id = 'eval'\ndata_dir = 'gateway'\nhttp = '{metrics}'\nlocal.listen = '{broker}'\nuplink.url = 'mqtt://{uplink}'"
            )
            .parse::<toml::Table>()?,
        );
        weir_gateway::config::Config::parse(&gateway.to_string(), folder.path())?;
        let central = format!("data_dir = 'central'\nhttp = '{http}'\nbroker.listen = '{uplink}'");
        let mut command = Command::new(std::env::current_exe()?);
        let central = Process::start("central", command.arg("central"), &central, folder.path(), http)?;
        let gateway = Process::start(
            "gateway",
            &mut Command::new(program),
            &gateway.to_string(),
            folder.path(),
            metrics,
        )?;
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(60)));
        let mut rig = Self { gateway, central, broker, agent: config.build().into(), _folder: folder };
        let began = Instant::now();
        while !rig.metrics().is_ok_and(|metrics| metrics.sum("uplink_up", "") > 0.0) {
            rig.check()?;
            if began.elapsed() > START_PATIENCE {
                bail!("the gateway did not reach central; it says:\n{}", rig.gateway.last_words());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(rig)
    }

    /// Fails if either process has ended.
    pub fn check(&mut self) -> Result<()> {
        for process in [&mut self.gateway, &mut self.central] {
            if let Some(status) = process.child.try_wait()? {
                bail!("the {} ended with {status}; it said:\n{}", process.name, process.last_words());
            }
        }
        Ok(())
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let request = self.agent.get(format!("http://{}/metrics", self.gateway.http));
        block_in_place(|| Ok(Metrics(request.call()?.body_mut().read_to_string()?)))
    }

    /// The rows that central holds. Before the first there is no table to ask.
    pub fn stored_rows(&self) -> Result<u64> {
        let request = self.agent.get(format!("http://{}/api/v1/query", self.central.http));
        let text = match block_in_place(|| request.query("sql", "SELECT count(*) FROM load").call()) {
            Err(ureq::Error::StatusCode(400)) => return Ok(0),
            response => response?.body_mut().read_to_string()?,
        };
        match &Answer::from_json(&text)?.rows.concat()[..] {
            [Cell::Number(count)] if count.is_exact() => Ok(count.value.to_f64() as u64),
            _ => bail!("central's count is not exact: {text}"),
        }
    }
}

/// The ports are held together, so that they differ.
fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners =
        (0..N).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}

impl Process {
    fn start(
        name: &'static str,
        command: &mut Command,
        config: &str,
        folder: &Path,
        http: SocketAddr,
    ) -> Result<Self> {
        let [path, log] = ["toml", "log"].map(|ending| folder.join(name).with_extension(ending));
        fs::write(&path, config)?;
        let child = command
            .arg("--config")
            .arg(path)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn();
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { name, child, log, http })
    }

    fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id()))
            .context("`weir eval` needs Linux's /proc")
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.proc_file("stat")?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        Ok(after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let status = self.proc_file("status")?;
        let size = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse::<u64>().ok());
        Ok(size.with_context(|| format!("the {} has ended; it said:\n{}", self.name, self.last_words()))?
            * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// One scrape of the gateway's.
pub struct Metrics(pub String);

impl Metrics {
    /// The labels and value of each sample of `weir_gateway_NAME`.
    pub fn samples<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix("weir_gateway_")?.strip_prefix(name)?.rsplit_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }

    /// Over the samples whose labels contain `label`.
    pub fn sum(&self, name: &str, label: &str) -> f64 {
        self.samples(name)
            .filter(|(labels, _)| labels.contains(label))
            .fold(0.0, |sum, (_, value)| sum + value)
    }
}
