//! `weir gateway`: issues and revokes gateways' credentials. It works directly on central's data folder and
//! store, so it runs on central's machine, whether or not central is running.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_cdm::settings::quoted;
use weir_central::config::Config;
use weir_central::database::Store;
use weir_central::features::credentials::{
    Authority, CENTRAL_NAME, CredentialKinds, DATAGRAM_KEY_FILE, mosquitto_acl,
};
use weir_mqtt::{BrokerUrl, BrokerUrls};
use weir_service::{DatagramUrl, DatagramUrls};

use crate::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Issue a certificate and a datagram key for a gateway, and print a gateway.toml that uses them
    Add {
        /// The id of the gateway
        id: String,
        /// Write the credentials to this folder [default: ID-credentials]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Issue only a datagram key, for a gateway that has its config and its other credentials already
        #[arg(long)]
        datagram_only: bool,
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
    /// Print an access control list that gives Mosquitto the rules for gateways and subscribers
    Acl(CentralFolder),
}

#[derive(clap::Args)]
pub struct CentralFolder {
    /// Read central's settings from this TOML file
    #[arg(long, value_name = "FILE", default_value = "central.toml")]
    pub(super) config: PathBuf,
}

impl CentralFolder {
    pub(super) fn open(&self) -> Result<(Config, Store)> {
        let config = Config::load(&self.config)?;
        std::fs::create_dir_all(config.data_dir())
            .with_context(|| format!("cannot create {}", config.data_dir().display()))?;
        let store = crate::store::open(&config.store()?)?;
        Ok((config, store))
    }
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add { id, out, datagram_only, central } => {
            let out = out.unwrap_or_else(|| format!("{id}-credentials").into());
            add(&id, &out, datagram_only, &central)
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
        Command::Acl(central) => {
            let (config, store) = central.open()?;
            print(mosquitto_acl(&store, &config.sinks)?)
        }
    }
}

fn add(id: &str, out: &Path, datagram_only: bool, central: &CentralFolder) -> Result<()> {
    let (config, store) = central.open()?;
    ensure!(
        config.broker.certificates || config.datagram.is_some(),
        "central does not use certificates yet; set certificates = true under [broker] in {}, or set datagram.listen to issue only datagram keys",
        central.config.display()
    );
    let urls = public_url(&config)?;
    let has_certificate = config.broker.certificates && !datagram_only;
    let kinds = if has_certificate {
        CredentialKinds::CertificateAndDatagramKey
    } else {
        CredentialKinds::DatagramKey
    };
    Authority::open(&config.data_dir())?.issue(&store, id, kinds, out)?;

    let datagram_table = datagram_table(datagram_urls(&config, &urls), (!has_certificate).then_some(out));
    if datagram_only {
        eprintln!(
            "The key is in {}. Take it to the gateway, add what follows to its gateway.toml, and set transport = \"udp\" under [uplink].\n",
            out.join(DATAGRAM_KEY_FILE).display()
        );
        return print(datagram_table.trim_end());
    }
    eprintln!(
        "The credential is in {}. Save what follows as gateway.toml, and take both to the gateway.",
        out.display()
    );
    if config.datagram.is_some() {
        eprintln!("For the datagram link, set transport = \"udp\" under [uplink].");
    }
    eprintln!();
    let tls_table = if has_certificate { tls_table(out) } else { String::new() };
    print(gateway_config(id, &urls, &(tls_table + &datagram_table)))
}

/// Returns where gateways reach central's broker: `public_url`, or else the external broker's URL, or else the
/// address that the embedded broker listens on, unless that is a wildcard.
pub(super) fn public_url(config: &Config) -> Result<BrokerUrls> {
    let listening = config.broker.listen.filter(|address| !address.ip().is_unspecified());
    let listening = listening.map(|address| BrokerUrl {
        host: address.ip().to_string(),
        port: address.port(),
        tls: config.broker.certificates,
    });
    let url = config.broker.public_url.clone().or(config.broker.url.clone()).or(listening.map(Into::into));
    url.context("central cannot tell where other programs will find it; set public_url = \"mqtts://HOST:PORT\" under [broker]")
}

/// Returns where gateways send datagrams, or `None` if that is taken to be the host and port of the broker's URL.
fn datagram_urls(config: &Config, broker_urls: &BrokerUrls) -> Option<DatagramUrls> {
    let datagram = config.datagram.as_ref()?;
    let port = datagram.listen.port();
    let shares_brokers_port = config.broker.listen.is_some_and(|address| address.port() == port)
        || broker_urls.iter().any(|url| url.port == port);
    let on_brokers_host = DatagramUrl { host: broker_urls.first.host.clone(), port };
    datagram.public_url.clone().or((!shares_brokers_port).then(|| on_brokers_host.into()))
}

/// Returns one URL as a TOML string, or several as a list.
fn url_setting(urls: impl Iterator<Item = impl ToString>) -> String {
    match &urls.map(|url| quoted(&url.to_string())).collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => format!("[{}]", several.join(", ")),
    }
}

fn path_setting(folder: &Path, name: &str) -> String {
    quoted(&folder.join(name).to_string_lossy())
}

fn tls_table(folder: &Path) -> String {
    let [ca, cert, key] = ["ca.pem", "gateway.pem", "gateway.key"].map(|name| path_setting(folder, name));
    format!("[uplink.tls]\nca = {ca}\ncert = {cert}\nkey = {key}\nserver_name = \"{CENTRAL_NAME}\"\n\n")
}

/// Returns `[uplink.datagram]` with the settings that differ from their defaults. If none does, it returns
/// nothing, because a gateway of the first release refuses the table.
fn datagram_table(urls: Option<DatagramUrls>, key_folder: Option<&Path>) -> String {
    let url = urls.map(|urls| format!("url = {}\n", url_setting(urls.iter())));
    let key = key_folder.map(|folder| format!("key = {}\n", path_setting(folder, DATAGRAM_KEY_FILE)));
    let settings: String = url.into_iter().chain(key).collect();
    if settings.is_empty() { settings } else { format!("[uplink.datagram]\n{settings}\n") }
}

/// Returns the text of a gateway.toml. `uplink_tables` are the tables under `[uplink]`.
fn gateway_config(id: &str, urls: &BrokerUrls, uplink_tables: &str) -> String {
    let url = url_setting(urls.iter());
    format!(
        r#"id = {}
data_dir = "gateway-data"   # with the package: "/var/lib/weir-gateway"

[local]
listen = "127.0.0.1:1883"

[uplink]
url = {url}

{uplink_tables}# Lossless until it has tolerances. `weir init` suggests streams for an existing broker.
[[stream]]
name = "readings"
topic = "sdm/{{device}}"
period = "1m"
"#,
        quoted(id)
    )
}
