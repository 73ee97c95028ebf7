//! Runs a [`Gateway`] in real time, with threads, sockets and the system's clock.
//!
//! Async tasks handle only the sockets: the devices' broker (`local`), the link to central (`uplink`)
//! and HTTP (`metrics`). Whatever may touch a file or the spool runs on the threads in `background`,
//! or is passed to `blocking`.

mod background;
mod load;
mod local;
mod machine;
mod metrics;
mod module_watch;
mod process;
mod sizing;
mod uplink;

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use ring::rand::SecureRandom;
use weir_cdm::billing::Transport;
use weir_mqtt::Meter;
use weir_service::{lock_data_dir, now};

pub use process::run;

use crate::config::{Config, Durability, UplinkConfig};
use crate::disk::{Disk, Folder, Memory};
use crate::gateway::{Gateway, Parts};
use crate::host::{self, Host};
use crate::modules::{Compiler, Slot};
use crate::spool::{self, Spool};
use background::Background;
use local::{Local, LocalPlan};
use machine::LinuxMachine;
use metrics::HttpServer;
use uplink::{Connector, UplinkTask};

/// The folder of the journals, within the data folder.
pub(crate) const JOURNAL_FOLDER: &str = "journal";

/// A running gateway.
pub struct Service {
    pub gateway: Arc<Gateway>,
    /// Counts the bytes on the uplink.
    pub meter: Arc<Meter>,
    config: Arc<Config>,
    background: Arc<Background>,
    local: Local,
    uplink: UplinkTask,
    http: Option<HttpServer>,
    /// Keeps any other gateway out of the data folder.
    _data_lock: File,
}

impl Service {
    /// Starts a gateway. Neither central nor an existing local broker has to be reachable yet.
    /// `compiler` is given a folder in which it may keep compiled modules.
    pub async fn start(
        config: Config,
        compiler: impl FnOnce(&Path) -> Result<Arc<Compiler>> + Send + 'static,
    ) -> Result<Self> {
        let config = Arc::new(config);
        let meter = Arc::<Meter>::default();
        let (plan, connector) = read_credentials(&config, &meter).await?;
        let folder = data_folder(&config);
        let data_lock = blocking(move || lock_data_dir(&folder, "gateway")).await?;
        let local_listener = plan.bind().await?;
        let http_listener = HttpServer::bind(&config).await?;
        let (gateway, background) = blocking({
            let config = config.clone();
            let meter = meter.clone();
            move || {
                let parts = open_parts(&config, compiler)?;
                let settings = sizing::fitted_settings(&config, &parts.spool)?;
                let (gateway, workers) = Gateway::open(parts, &settings, now())?;
                gateway.set_machine(Box::new(LinuxMachine {
                    data_folder: data_folder(&config),
                    started: Instant::now(),
                }));
                let background = Background::start(&gateway, workers, &config, meter)?;
                anyhow::Ok((gateway, Arc::new(background)))
            }
        })
        .await?;
        let local = plan.start(local_listener, &gateway).await?;
        local.wait_briefly_for_subscription().await;
        let uplink = UplinkTask::start(&gateway, connector, Arc::default());
        let http = http_listener.map(|listener| HttpServer::start(listener, &gateway, &meter, &uplink.heard));
        Ok(Self { gateway, meter, config, background, local, uplink, http, _data_lock: data_lock })
    }

    /// Returns where the embedded broker listens, if there is one.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.local.address()
    }

    /// Moves to a new config. Files are read and ports opened first, so a mistake in the config changes
    /// nothing. With `renew_credentials`, connections that use a secret or a certificate are made anew
    /// even where their settings are as they were.
    pub async fn reload(&mut self, config: Config, renew_credentials: bool) -> Result<()> {
        let config = Arc::new(config);
        let old = self.config.clone();
        ensure!(
            config.id == old.id
                && config.data_dir == old.data_dir
                && is_volatile(&config) == is_volatile(&old),
            "id, data_dir and a journal in memory change only with a restart"
        );
        let (plan, connector) = read_credentials(&config, &self.meter).await?;
        let local_listener = if config.local.listen == old.local.listen { None } else { plan.bind().await? };
        let has_new_http = config.http != old.http;
        let http_listener = if has_new_http { HttpServer::bind(&config).await? } else { None };

        blocking({
            let gateway = self.gateway.clone();
            let background = self.background.clone();
            let config = config.clone();
            let link_bytes = self.meter.total();
            move || {
                // A new budget does not pay for the bytes from before it.
                gateway.budget.charge(link_bytes);
                let settings = sizing::fitted_settings(&config, &gateway.spool)?;
                background.reconfigure(&config, || gateway.configure(&settings, now))
            }
        })
        .await?;
        self.local.change(plan, local_listener, renew_credentials).await?;
        if needs_new_uplink(&old.uplink, &config.uplink, renew_credentials) {
            self.uplink.abort();
            self.uplink = UplinkTask::start(&self.gateway, connector, self.uplink.heard.clone());
        }
        if has_new_http {
            self.http = http_listener
                .map(|listener| HttpServer::start(listener, &self.gateway, &self.meter, &self.uplink.heard));
        }
        self.config = config;
        Ok(())
    }

    /// Takes no more messages, cuts every stream, and gives the uplink a moment to deliver.
    pub async fn stop(mut self) {
        let gateway = self.gateway.clone();
        blocking(move || gateway.listening.handle_stop(now())).await;
        self.local.stop().await;
        let gateway = self.gateway.clone();
        blocking(move || {
            self.background.close();
            gateway.sync();
            self.background.finish();
        })
        .await;
        self.uplink.finish().await;
        // This may hold the last reference to the spool, which writes to the disk as it closes.
        let local = self.local;
        blocking(move || {
            if let Err(error) = self.gateway.meter(now(), self.meter.total(), true) {
                tracing::error!("cannot keep the budget's accounts: {error:#}");
            }
            drop((self.http, local));
        })
        .await;
    }
}

/// Runs `work` on a thread that may block, and returns its result. If the caller is cancelled, the
/// work still runs to its end.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Returns whether the link to central has to be made anew. A running uplink follows a change of
/// `budget`, `max_frame` or `send_every` by itself.
fn needs_new_uplink(old: &UplinkConfig, new: &UplinkConfig, renew_credentials: bool) -> bool {
    let UplinkConfig { budget, max_frame, send_every, .. } = *old;
    let has_changed = UplinkConfig { budget, max_frame, send_every, ..new.clone() } != *old;
    let has_credentials = new.url.first.tls || new.password.is_some() || new.transport == Transport::Udp;
    has_changed || (renew_credentials && has_credentials)
}

/// Reads the secrets and certificates for the devices' side and for the uplink.
async fn read_credentials(config: &Arc<Config>, meter: &Arc<Meter>) -> Result<(LocalPlan, Connector)> {
    let config = config.clone();
    let meter = meter.clone();
    blocking(move || Ok((LocalPlan::new(&config)?, Connector::new(&config, meter)?))).await
}

/// Reads the secrets and certificates that a start would, and opens no port. Returns a few words that
/// describe the gateway.
pub fn check(config: &Config) -> Result<String> {
    LocalPlan::new(config)?;
    Connector::new(config, Arc::default())?;
    Ok(format!("gateway {} with {} streams", config.id, config.settings.streams.len()))
}

/// Returns why each of the config's module files would not be loaded. That is no error, as a file may come later.
pub fn check_module_files(config: &Config) -> Result<Vec<String>> {
    let host = Host::new(None)?;
    let trusted: Vec<_> = config.settings.trusted_keys.iter().map(|key| key.0).collect();
    let warning = |(slot, path): (Slot, PathBuf)| {
        let checked = || -> Result<()> {
            let digest = host::digest(&std::fs::read(&path)?);
            Ok(host.load_file(&path, digest, &trusted)?.expect_kind(slot.kind())?)
        };
        Some(format!("{} cannot be {slot}: {:#}", path.display(), checked().err()?))
    };
    Ok(config.module_files().into_iter().filter_map(warning).collect())
}

/// Gives the data folder to the config file's id, whatever an earlier id has left in it.
pub fn adopt(config: &Config) -> Result<()> {
    let _lock = lock_data_dir(&data_folder(config), "gateway")?;
    open_spool(config)?.adopt(&config.id)
}

fn data_folder(config: &Config) -> PathBuf {
    config.folder.join(&config.data_dir)
}

/// Returns whether the journals are kept in memory.
fn is_volatile(config: &Config) -> bool {
    config.journal.sync == Durability::Memory
}

fn open_spool(config: &Config) -> Result<Spool> {
    Spool::open(&data_folder(config).join(spool::FILE_NAME), config.settings.spool_size)
}

/// Opens or creates everything in the data folder.
fn open_parts(config: &Config, compiler: impl FnOnce(&Path) -> Result<Arc<Compiler>>) -> Result<Parts> {
    let folder = data_folder(config);
    let volatile = is_volatile(config);
    let spool = open_spool(config)?;
    let journals: Arc<dyn Disk> = if volatile {
        for stream in spool.streams()? {
            ensure!(
                spool.runs(&stream)?.iter().all(|run| run.closed || run.volatile),
                "the journal on disk still has messages of {stream}; start and stop the gateway once before you set journal.sync = \"memory\""
            );
        }
        // A journal is kept in memory to spare the flash, on which the spool's commits are then the only writes.
        spool.preallocate_log();
        Arc::new(Memory::default())
    } else {
        Arc::new(Folder::create(folder.join(JOURNAL_FOLDER))?)
    };
    let module_files = Arc::new(Folder::create(folder.join("modules"))?);
    #[cfg(feature = "compiler")]
    crate::modules::keep_for_later_versions(&*module_files);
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
