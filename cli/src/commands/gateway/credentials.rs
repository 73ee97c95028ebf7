//! `weir gateway add`, `revoke` and `acl`. They work directly on central's data folder and
//! store, so they run on central's machine, whether or not central is running.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_cdm::settings::quoted;
use weir_central::config::Config;
use weir_central::database::Store;
use weir_central::features::access::mosquitto_acl;
use weir_central::features::credentials::{Authority, CENTRAL_NAME, CredentialKinds, DATAGRAM_KEY_FILE};
use weir_central::repository::credentials;
use weir_mqtt::BrokerUrls;
use weir_service::DatagramUrls;

use crate::commands::audit::record_local;
use crate::output::print;

#[derive(clap::Args)]
pub struct CentralFolder {
    /// Read central's settings from this TOML file
    #[arg(long, value_name = "FILE", default_value = "central.toml")]
    pub config: PathBuf,
}

impl CentralFolder {
    pub fn open(&self) -> Result<(Config, Store)> {
        let config = Config::load(&self.config)?;
        std::fs::create_dir_all(config.data_dir())
            .with_context(|| format!("cannot create {}", config.data_dir().display()))?;
        let store = crate::store::open(&config.store()?)?;
        Ok((config, store))
    }
}

pub fn revoke(id: &str, central: &CentralFolder) -> Result<()> {
    let (config, store) = central.open()?;
    store.write(|tx| credentials::revoke(tx, id, weir_service::now()))?;
    record_local(&store, format!("gateway revoke {id}"))?;
    let more = if config.broker.url.is_some() {
        " Central ignores it; to close the broker to it too, renew the ACL file."
    } else {
        ""
    };
    print(format!("{id} is revoked.{more}"))
}

pub fn print_acl(central: &CentralFolder) -> Result<()> {
    let (config, store) = central.open()?;
    print(mosquitto_acl(&store, &config, weir_service::now())?)
}

pub fn add(id: &str, out: &Path, datagram_only: bool, central: &CentralFolder) -> Result<()> {
    let (config, store) = central.open()?;
    ensure!(
        config.broker.certificates || config.datagram.is_some(),
        "central does not use certificates yet; set certificates = true under [broker] in {}, or set datagram.listen to issue only datagram keys",
        central.config.display()
    );
    let urls = config.public_urls()?;
    let has_certificate = config.broker.certificates && !datagram_only;
    let kinds = if has_certificate {
        CredentialKinds::CertificateAndDatagramKey
    } else {
        CredentialKinds::DatagramKey
    };
    let had_credential = credentials::has_valid(&store, id)?;
    Authority::open(&config.data_dir())?.issue(&store, id, kinds, out)?;
    record_local(&store, format!("gateway add {id}"))?;
    if had_credential && !datagram_only {
        eprintln!(
            "warning: {id} has a credential already, which stays valid. Two boxes must not share an id; to replace one, use `weir gateway invite`."
        );
    }

    let datagram_table =
        datagram_table(config.public_datagram_urls(&urls), (!has_certificate).then_some(out));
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
