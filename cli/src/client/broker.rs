//! The options for logging in to an MQTT broker, and connecting with retries.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};
use weir_mqtt::BrokerUrl;
use weir_mqtt::link::{Dialer, Link};
use weir_mqtt::tls::TlsFiles;

use super::{TlsOptions, read_secret};

pub const RECONNECT_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Default, clap::Args)]
pub struct BrokerOptions {
    /// Log in to the broker as this user, with the password in --password-file or WEIR_MQTT_PASSWORD
    #[arg(long)]
    pub username: Option<String>,
    /// Read the password for the broker from this file
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsOptions,
}

impl BrokerOptions {
    /// Returns `None` if no option for TLS was given.
    pub fn tls_files(&self) -> Option<TlsFiles> {
        let TlsOptions { ca, cert, cert_key: key } = self.tls.clone();
        Some(TlsFiles { ca, cert, key, ..TlsFiles::default() }).filter(|files| *files != TlsFiles::default())
    }

    /// Returns the settings for connecting to `url`, under a random client id.
    pub fn dialer(&self, url: BrokerUrl) -> Result<Dialer> {
        let mut dialer = Dialer::new(
            url,
            format!("weir-{:016x}", fastrand::u64(..)),
            self.tls_files().as_ref(),
            Path::new(""),
        )?;
        if let Some(username) = &self.username {
            let password = read_secret(self.password_file.as_ref(), "WEIR_MQTT_PASSWORD")?
                .context("--username needs --password-file or WEIR_MQTT_PASSWORD")?;
            dialer.login = Some((username.clone(), password));
        }
        Ok(dialer)
    }
}

/// Tries to connect until `timeout` has passed. A refused login is not tried again.
pub async fn connect_within(dialer: &Dialer, timeout: Duration) -> Result<Link> {
    let began = Instant::now();
    loop {
        match dialer.connect().await {
            Ok(link) => return Ok(link),
            Err(error) if began.elapsed() >= timeout || error.kind() == ErrorKind::PermissionDenied => {
                bail!("{error}; check the address and credentials, and that the broker runs");
            }
            Err(_) => sleep(RECONNECT_DELAY).await,
        }
    }
}
