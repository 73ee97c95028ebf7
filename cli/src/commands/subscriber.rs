//! `weir subscriber`: issues, lists and revokes the certificates of programs that read central's broker. Like
//! `weir gateway`, it works directly on central's data folder and store.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use weir_central::config::Config;
use weir_central::database::Store;
use weir_central::features::credentials::{Authority, CENTRAL_NAME};
use weir_central::features::subscribers;
use weir_central::model::Subscriber;
use weir_central::repository;

use super::audit::record_local;
use super::gateway::credentials::CentralFolder;
use crate::output::print;

const RENEW_ACL: &str =
    "write the broker's ACL file again with `weir gateway acl`, and make the broker reload it";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Issue a certificate that may only subscribe, and print a mosquitto_sub command that uses it
    Add {
        /// A name for the program
        name: String,
        /// Let it read the topics that match this MQTT filter. May be repeated
        #[arg(long = "topic", value_name = "FILTER", default_value = "results/#")]
        filters: Vec<String>,
        /// Write the credential to this folder, which must be new or empty [default: NAME-credentials]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        central: CentralFolder,
    },
    /// List the subscribers, with their user names and the topics that they may read
    List(CentralFolder),
    /// Withdraw a subscriber's certificate permanently
    Revoke {
        /// The name of the subscriber
        name: String,
        #[command(flatten)]
        central: CentralFolder,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add { name, filters, out, central } => {
            let out = out.unwrap_or_else(|| format!("{name}-credentials").into());
            add(&name, &filters, &out, &central)
        }
        Command::List(central) => list(&central),
        Command::Revoke { name, central } => {
            let config = Config::load(&central.config)?;
            let store = crate::store::open_existing_for_writing(&config.store()?)?;
            store.write(|tx| repository::subscribers::revoke(tx, &name))?;
            record_local(&store, format!("subscriber revoke {name}"))?;
            if config.broker.url.is_some() {
                return print(format!("{name} is revoked, but it can still read until you {RENEW_ACL}."));
            }
            print(format!("{name} is revoked."))
        }
    }
}

fn add(name: &str, filters: &[String], out: &Path, central: &CentralFolder) -> Result<()> {
    let (config, store) = central.open()?;
    ensure!(
        config.broker.certificates,
        "central does not use certificates yet; set certificates = true under [broker] in {}",
        central.config.display()
    );
    let url = config.public_urls()?.first;
    subscribers::add(&Authority::open(&config.data_dir())?, &store, name, filters, out)?;
    record_local(&store, format!("subscriber add {name} for {}", filters.join(", ")))?;

    eprintln!("The credential is in {}. Take that folder to the subscriber.", out.display());
    if config.broker.url.is_some() {
        eprintln!("It can read nothing until you {RENEW_ACL}.");
    }
    // mosquitto_sub expects the certificate to name the host that it dials.
    let host = if url.is_loopback() { url.host.as_str() } else { CENTRAL_NAME };
    if host != url.host {
        eprintln!(
            "The broker's certificate has the name {CENTRAL_NAME}. Make the client expect that name, or make it resolve \
             to the address of {}.",
            url.host
        );
    }
    eprintln!();
    print(mosquitto_sub_command(host, url.port, filters, out)?)
}

/// Returns a line for a POSIX shell.
fn mosquitto_sub_command(host: &str, port: u16, filters: &[String], folder: &Path) -> Result<String> {
    let mut words = vec!["mosquitto_sub".to_owned(), "-h".into(), host.into(), "-p".into(), port.to_string()];
    for (option, file) in [("--cafile", "ca.pem"), ("--cert", "subscriber.pem"), ("--key", "subscriber.key")]
    {
        words.extend([option.to_owned(), folder.join(file).to_string_lossy().into_owned()]);
    }
    words.extend(["-q", "1", "-v"].map(String::from));
    words.extend(filters.iter().flat_map(|filter| ["-t".to_owned(), filter.clone()]));
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

fn list(central: &CentralFolder) -> Result<()> {
    let store = Store::open_existing(Config::load(&central.config)?.store()?)?;
    let subscribers = repository::subscribers::all(&store)?;
    if subscribers.is_empty() {
        eprintln!("There are no subscribers; `weir subscriber add` makes one.");
    }
    for Subscriber { name, common_name, filters, revoked } in subscribers {
        let rights =
            if revoked { "is revoked".to_owned() } else { format!("may read {}", filters.join(", ")) };
        print(format!("{name} ({common_name}) {rights}"))?;
    }
    Ok(())
}
