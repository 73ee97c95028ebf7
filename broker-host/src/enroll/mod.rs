//! `weir-gateway enroll`: exchanges an invitation for credentials, and writes a config file that uses them.
//!
//! The keys are made here and never leave the box. They are on disk before central is asked, so if anything fails
//! afterwards, the same line can be run again: central answers the same key twice, and no other.

mod config_text;
mod credentials;
mod exchange;

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use weir_cdm::control;
use weir_cdm::control::enrollment::{Admission, Invitation};
use weir_mqtt::BrokerUrl;

use crate::config::Config;
use crate::metering;
use crate::spool::{self, Spool};
use credentials::Credentials;

const SYSTEM_CONFIG: &str = "/etc/weir-gateway/gateway.toml";

/// What differs between the packages for Debian and for OpenWrt.
struct Package {
    data_dir: &'static str,
    start_command: &'static str,
}

impl Package {
    fn of_this_system() -> Self {
        if Path::new("/etc/openwrt_release").exists() {
            // OpenWrt keeps /var in memory.
            let start_command = "service weir-gateway enable && service weir-gateway restart";
            Self { data_dir: "/srv/weir-gateway", start_command }
        } else {
            let start_command = "systemctl enable weir-gateway && systemctl restart weir-gateway";
            Self { data_dir: "/var/lib/weir-gateway", start_command }
        }
    }
}

/// The arguments of `weir-gateway enroll`.
#[derive(clap::Args)]
pub struct EnrollOptions {
    /// The token from `weir gateway invite`
    token: String,
    /// Write the config to this file, and the credentials to a folder beside it
    #[arg(
        long,
        value_name = "FILE",
        default_value = "gateway.toml",
        default_value_if("system", "true", SYSTEM_CONFIG)
    )]
    config: PathBuf,
    /// Keep the gateway's data in this folder, which is relative to the config file
    #[arg(
        long,
        value_name = "DIR",
        default_value = "gateway-data",
        default_value_if("system", "true", Package::of_this_system().data_dir)
    )]
    data_dir: PathBuf,
    /// Use the paths of the Debian or OpenWrt package, and replace its config file
    #[arg(long)]
    system: bool,
    /// Replace a config file that exists. The old one is kept with the ending .old
    #[arg(long)]
    replace: bool,
    /// Have the gateway's own broker listen for devices at this address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:1883")]
    listen: SocketAddr,
    /// Take the devices' messages from this existing broker instead
    #[arg(long, value_name = "mqtt://HOST:PORT", conflicts_with = "listen")]
    broker: Option<BrokerUrl>,
    /// Let central add streams under this topic filter. It may be given several times
    #[arg(long, value_name = "FILTER")]
    remote_streams: Vec<String>,
    /// Let central publish to devices under this topic filter. It may be given several times
    #[arg(long, value_name = "FILTER")]
    remote_commands: Vec<String>,
    /// Run modules that this key from `weir keygen` has signed. It may be given several times
    #[arg(long, value_name = "KEY")]
    trusted_key: Vec<String>,
}

/// Enrols this box, and returns what to tell the user.
pub async fn run(options: &EnrollOptions) -> Result<String> {
    let invitation = read_token(&options.token)?;
    let (id, path) = (&invitation.gateway, &options.config);
    ensure!(
        options.replace || options.system || !path.exists(),
        "{} exists already; add --replace, or name another file with --config",
        path.display()
    );
    let folder = path.parent().unwrap_or(Path::new(""));
    let data_folder = folder.join(&options.data_dir);
    // Every mistake that can be found here is found before the invitation is used up.
    let draft = config_text::write(options, &invitation, &Admission::default())?;
    let spool_size =
        Config::parse(&draft, folder).context("these options make no valid config")?.settings.spool_size;
    let _lock = weir_service::lock_data_dir(&data_folder, "gateway")?;
    let spool = Spool::open(&data_folder.join(spool::FILE_NAME), spool_size)?;
    spool.claim(id)?;
    let credentials = Credentials::prepare(folder, &invitation)?;

    let has_state = data_folder.join(crate::service::JOURNAL_FOLDER).exists();
    let admission = exchange::apply(&invitation, &credentials, has_state).await?;
    if let Some(predecessor) = admission.predecessor.as_ref().filter(|_| !has_state) {
        metering::take_over(&spool, predecessor)?;
    }
    drop(spool);
    let text = config_text::write(options, &invitation, &admission)?;
    let credentials_folder = credentials.complete(id, &admission)?;
    if path.exists() {
        std::fs::copy(path, path.with_added_extension("old"))?;
    }
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    give_to_owner_of(&data_folder, &credentials_folder)?;
    crate::service::check(&Config::load(path)?)
        .with_context(|| format!("{id} is enrolled, but its config needs mending"))?;

    let takeover =
        if admission.predecessor.is_some() { ", in place of the box that had this id" } else { "" };
    let start = match options.system {
        true => Package::of_this_system().start_command.into(),
        false => format!("weir-gateway --config {}", path.display()),
    };
    Ok(format!("{id} is enrolled{takeover}, and its config is in {}. Start it with: {start}", path.display()))
}

fn read_token(token: &str) -> Result<Invitation> {
    let invitation = URL_SAFE_NO_PAD.decode(token.trim()).ok().and_then(|bytes| control::decode(&bytes).ok());
    invitation.context("the token is damaged or cut short; copy the whole line from `weir gateway invite`")
}

/// The package's service runs as the owner of its data folder, while this command runs as root.
fn give_to_owner_of(data_folder: &Path, credentials_folder: &Path) -> Result<()> {
    let owner = data_folder.metadata()?;
    for folder in [data_folder, credentials_folder] {
        let files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        for path in files.into_iter().chain([folder.into()]) {
            if path.symlink_metadata()?.uid() != owner.uid() {
                std::os::unix::fs::lchown(&path, Some(owner.uid()), Some(owner.gid())).with_context(
                    || format!("cannot give {} to the owner of the data folder", path.display()),
                )?;
            }
        }
    }
    Ok(())
}
