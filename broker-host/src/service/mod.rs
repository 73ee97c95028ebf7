//! The gateway in real time: threads, sockets and the clock around [`Gateway`].

mod background;
mod load;
mod local;
mod metrics;
mod process;
mod uplink;

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use ring::rand::SecureRandom;

use weir_mqtt::Meter;
use weir_service::{lock_data_dir, now};

pub use process::run;

use crate::config::{self, Config, Durability};
use crate::disk::{Disk, Folder, Memory};
use crate::host::BUILT_IN;
use crate::modules::Compiler;
use crate::spool::Spool;
use crate::{Gateway, Parts};
use background::Background;
use local::Local;
use metrics::Http;
use uplink::UplinkTask;

/// A running gateway.
pub struct Service {
    pub gateway: Arc<Gateway>,
    pub meter: Arc<Meter>,
    config: Config,
    background: Background,
    local: Local,
    uplink: UplinkTask,
    http: Option<Http>,
    _lock: File,
}

impl Service {
    /// Needs neither the uplink nor an existing local broker to be there yet. `compiler` is given
    /// a folder that it may keep compiled modules in.
    pub async fn start(
        config: Config,
        compiler: impl FnOnce(&Path) -> Result<Arc<Compiler>>,
    ) -> Result<Self> {
        let meter = Arc::<Meter>::default();
        let local = local::Plan::new(&config)?;
        let dialer = uplink::dialer(&config, meter.clone())?;
        let lock = lock_data_dir(&config.folder.join(&config.data_dir), "gateway")?;
        let listener = local.bind().await?;
        let http = Http::bind(&config).await?;
        let (gateway, workers) = tokio::task::block_in_place(|| {
            Gateway::open(parts(&config, compiler)?, &config.settings, now())
        })?;
        let background = Background::start(&gateway, workers, &config, meter.clone())?;
        let local = local.start(listener, &gateway)?;
        local.wait_briefly_for_subscription().await;
        let uplink = UplinkTask::start(&gateway, dialer, Arc::default());
        let http = http.map(|listener| Http::start(listener, &gateway, &meter, &uplink.heard));
        Ok(Self { gateway, meter, config, background, local, uplink, http, _lock: lock })
    }

    /// Where the embedded broker listens.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.local.address()
    }

    /// Everything that can fail is tried before anything changes. `credentials` reads secrets
    /// and certificates again even where the settings are as they were.
    pub async fn reload(&mut self, config: Config, credentials: bool) -> Result<()> {
        let old = &self.config;
        let in_memory = |config: &Config| config.journal.sync == Durability::Memory;
        ensure!(
            (&config.id, &config.data_dir, in_memory(&config)) == (&old.id, &old.data_dir, in_memory(old)),
            "id, data_dir and a journal in memory change only with a restart"
        );
        let plan = local::Plan::new(&config)?;
        let dialer = uplink::dialer(&config, self.meter.clone())?;
        let listener = if config.local.listen == old.local.listen { None } else { plan.bind().await? };
        let http = if config.http == old.http { None } else { Some(Http::bind(&config).await?) };

        let workers = tokio::task::block_in_place(|| {
            self.background.wait_for_closed_streams();
            self.gateway.configure(&config.settings, now())
        })?;
        self.background.add(workers, &config)?;
        self.local.change(plan, listener, credentials, &self.gateway).await?;
        if (config::Uplink {
            budget: old.uplink.budget,
            max_frame: old.uplink.max_frame,
            ..config.uplink.clone()
        }) != old.uplink
            || (credentials && (config.uplink.url.first.tls || config.uplink.password.is_some()))
        {
            self.uplink.abort();
            self.uplink = UplinkTask::start(&self.gateway, dialer, self.uplink.heard.clone());
        }
        if let Some(listener) = http {
            self.http = listener
                .map(|listener| Http::start(listener, &self.gateway, &self.meter, &self.uplink.heard));
        }
        self.config = config;
        Ok(())
    }

    /// Takes no more messages, cuts every stream, and gives the uplink a moment to deliver.
    pub async fn stop(self) {
        self.gateway.handle_stopping(now());
        self.local.stop().await;
        self.gateway.close();
        tokio::task::block_in_place(|| {
            self.gateway.sync();
            self.background.finish();
        });
        self.uplink.finish().await;
        if let Err(error) = self.gateway.meter(now(), self.meter.total(), true) {
            tracing::error!("cannot keep the budget's accounts: {error:#}");
        }
    }
}

/// Reads the secrets and certificates that a start would, and opens no port.
pub fn check_credentials(config: &Config) -> Result<()> {
    local::Plan::new(config)?;
    uplink::dialer(config, Arc::default()).map(drop)
}

/// Gives the data folder to the config file's id, whatever an earlier id has left in it.
pub fn adopt(config: &Config) -> Result<()> {
    let _lock = lock_data_dir(&config.folder.join(&config.data_dir), "gateway")?;
    open_spool(config)?.adopt(&config.id)
}

fn open_spool(config: &Config) -> Result<Spool> {
    Spool::open(&config.folder.join(&config.data_dir).join("spool.db"), config.settings.spool_size)
}

fn parts(config: &Config, compiler: impl FnOnce(&Path) -> Result<Arc<Compiler>>) -> Result<Parts> {
    let folder = config.folder.join(&config.data_dir);
    let volatile = config.journal.sync == Durability::Memory;
    let spool = open_spool(config)?;
    for stream in spool.streams()?.iter().filter(|_| volatile) {
        ensure!(
            spool.runs(stream)?.iter().all(|run| run.closed || run.volatile),
            "the journal on disk still has messages of {stream}; start and stop the gateway once before you set journal.sync = \"memory\""
        );
    }
    let journals: Arc<dyn Disk> = if volatile {
        Arc::new(Memory::default())
    } else {
        Arc::new(Folder::create(folder.join("journal"))?)
    };
    let module_files = Arc::new(Folder::create(folder.join("modules"))?);
    crate::modules::keep_for_later_versions(&*module_files, BUILT_IN);
    let mut seed = [0; 8];
    ring::rand::SystemRandom::new()
        .fill(&mut seed)
        .map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(Parts {
        id: config.id.clone(),
        journals,
        volatile,
        module_files,
        spool: Arc::new(spool),
        compiler: compiler(&folder.join("compiled"))?,
        random: fastrand::Rng::with_seed(u64::from_le_bytes(seed)),
    })
}
