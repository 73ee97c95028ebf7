//! `weir gateway`: issues and revokes gateways' certificates. It works directly on central's data folder and
//! store, so it runs on central's machine, whether or not central is running.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_cdm::settings::quoted;
use weir_central::config::Config;
use weir_central::database::Store;
use weir_central::features::credentials::{Authority, CENTRAL_NAME, mosquitto_acl};
use weir_mqtt::{BrokerUrl, BrokerUrls};

use crate::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Issue a certificate for a gateway, and print a gateway.toml that uses it
    Add {
        /// The id of the gateway
        id: String,
        /// Write the certificate and its key to this folder [default: ID-credentials]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        central: CentralFolder,
    },
    /// Shut a gateway out permanently. Its data stays, and queries no longer expect more from it
    Revoke {
        /// The id of the gateway
        id: String,
        #[command(flatten)]
        central: CentralFolder,
    },
    /// Print an access control list that gives Mosquitto the same rules as central's own broker
    Acl(CentralFolder),
}

#[derive(clap::Args)]
pub struct CentralFolder {
    /// Read central's settings from this TOML file
    #[arg(long, value_name = "FILE", default_value = "central.toml")]
    config: PathBuf,
}

impl CentralFolder {
    fn open(&self) -> Result<(Config, Store)> {
        let config = Config::load(&self.config)?;
        std::fs::create_dir_all(config.data_dir())
            .with_context(|| format!("cannot create {}", config.data_dir().display()))?;
        let store = Store::open(config.store()?)?;
        Ok((config, store))
    }
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add { id, out, central } => {
            let (config, store) = central.open()?;
            ensure!(
                config.broker.certificates,
                "central does not use certificates yet; set certificates = true under [broker] in {}",
                central.config.display()
            );
            let url = public_url(&config)?;
            let out = out.unwrap_or_else(|| format!("{id}-credentials").into());
            Authority::open(&config.data_dir())?.issue(&store, &id, &out)?;
            eprintln!(
                "The credential is in {}. Save what follows as gateway.toml, and take both to the gateway.\n",
                out.display()
            );
            print(gateway_config(&id, &url, &out))
        }
        Command::Revoke { id, central } => {
            let (config, store) = central.open()?;
            store.write(|tx| weir_central::repository::credentials::revoke(tx, &id, weir_service::now()))?;
            let more = if config.broker.url.is_some() {
                " Central ignores it; to close the broker to it too, renew the ACL file."
            } else {
                ""
            };
            print(format!("{id} is revoked.{more}"))
        }
        Command::Acl(central) => print(mosquitto_acl(&central.open()?.1)?),
    }
}

/// Returns where gateways reach central's broker: `public_url`, or else the external broker's URL, or else the
/// address that the embedded broker listens on, unless that is a wildcard.
fn public_url(config: &Config) -> Result<BrokerUrls> {
    let listening = config.broker.listen.filter(|address| !address.ip().is_unspecified());
    let listening = listening.map(|address| BrokerUrl {
        host: address.ip().to_string(),
        port: address.port(),
        tls: true,
    });
    let url = config.broker.public_url.clone().or(config.broker.url.clone()).or(listening.map(Into::into));
    url.context("central cannot tell where gateways will find it; set public_url = \"mqtts://HOST:PORT\" under [broker]")
}

/// Returns the text of a gateway.toml that uses the credentials in `folder`.
fn gateway_config(id: &str, urls: &BrokerUrls, folder: &Path) -> String {
    let url = match &urls.iter().map(|url| quoted(&url.to_string())).collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => format!("[{}]", several.join(", ")),
    };
    let [ca, cert, key] =
        ["ca.pem", "gateway.pem", "gateway.key"].map(|name| quoted(&folder.join(name).to_string_lossy()));
    format!(
        r#"id = {}
data_dir = "gateway-data"   # with the package: "/var/lib/weir-gateway"

[local]
listen = "127.0.0.1:1883"

[uplink]
url = {url}

[uplink.tls]
ca = {ca}
cert = {cert}
key = {key}
server_name = "{CENTRAL_NAME}"

# Lossless until it has tolerances. `weir init` suggests streams for an existing broker.
[[stream]]
name = "readings"
topic = "sdm/{{device}}"
period = "1m"
"#,
        quoted(id)
    )
}
