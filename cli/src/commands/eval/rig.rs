//! The system under test: a central and a gateway as child processes on the loopback address. Their CPU and
//! memory are read from `/proc`, and their counts over HTTP.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::task::block_in_place;
use weir_query::{Answer, Cell};

/// This is long, because the gateway's first start compiles the relay module, perhaps on a small machine.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The unit of the CPU times in `/proc`, which does not depend on the kernel's own tick rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Rig {
    pub gateway: Process,
    pub central: Process,
    /// Where devices publish.
    pub broker: SocketAddr,
    agent: ureq::Agent,
    _folder: tempfile::TempDir,
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    name: &'static str,
    child: Child,
    log: PathBuf,
    http: SocketAddr,
}

impl Rig {
    /// Starts both in a temporary folder under `parent`, and waits until they are connected. `program` is the
    /// gateway's executable, and `gateway` is its config, to which the id and the addresses are added.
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
            rig.check_running()?;
            if began.elapsed() > START_TIMEOUT {
                bail!("the gateway did not reach central; it says:\n{}", rig.gateway.log_tail());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(rig)
    }

    /// Fails if either process has ended.
    pub fn check_running(&mut self) -> Result<()> {
        for process in [&mut self.gateway, &mut self.central] {
            if let Some(status) = process.child.try_wait()? {
                bail!("the {} ended with {status}; it said:\n{}", process.name, process.log_tail());
            }
        }
        Ok(())
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let request = self.agent.get(format!("http://{}/metrics", self.gateway.http));
        block_in_place(|| Ok(Metrics(request.call()?.body_mut().read_to_string()?)))
    }

    /// Returns how many rows central has. Before the first there is no table, and the query is refused.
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

/// Returns unused addresses. All are bound before any is released, so that their ports differ.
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

    /// Returns the last ten lines of the process's log.
    fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id()))
            .context("`weir eval` needs Linux's /proc")
    }

    /// Returns the CPU time that the process has used, in user mode and in the kernel together.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.proc_file("stat")?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        // These are `utime` and `stime`, the 14th and 15th fields. The name is the second.
        Ok(after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let status = self.proc_file("status")?;
        let size = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse::<u64>().ok());
        Ok(size.with_context(|| format!("the {} has ended; it said:\n{}", self.name, self.log_tail()))?
            * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// One scrape of the gateway's metrics, in Prometheus's text format.
pub struct Metrics(pub String);

impl Metrics {
    /// Returns the labels and the value of each sample of the metric `weir_gateway_{name}`.
    pub fn samples<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix("weir_gateway_")?.strip_prefix(name)?.rsplit_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }

    /// Returns the sum of the samples whose labels contain the text `label`. An empty text selects all.
    pub fn sum(&self, name: &str, label: &str) -> f64 {
        self.samples(name)
            .filter(|(labels, _)| labels.contains(label))
            .fold(0.0, |sum, (_, value)| sum + value)
    }
}
