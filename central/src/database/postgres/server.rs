//! Reads a `postgres://` URL into the settings for a connection: hosts, password, TLS and time limits.

use std::future::poll_fn;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Config, Connection, NoTls, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_mqtt::Secret;
use weir_mqtt::tls::TlsFiles;

/// The limit on opening a socket, unless the URL sets `connect_timeout`.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// How long sent bytes may go unacknowledged before the connection counts as broken.
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(30);
/// This is longer than a frozen central can keep its locks, so that the others outlast it.
const DEFAULT_REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_SECONDS: u64 = 86_400;

/// Returns a URL's first host, its port and its database, in a form that is safe to print.
pub(in crate::database) fn url_without_password(url: &Secret) -> String {
    let Ok(ParsedUrl { config, .. }) = parse(url.expose()) else {
        return "postgres://...".into();
    };
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        _ => String::new(),
    };
    let port = config.get_ports().first().map(|port| format!(":{port}")).unwrap_or_default();
    format!("postgres://{host}{port}/{}", config.get_dbname().unwrap_or_default())
}

/// A PostgreSQL server, and how to connect to it.
pub(in crate::database) struct Server {
    config: Config,
    tls: Option<MakeRustlsConnect>,
    /// How long one statement may take.
    pub reply_timeout: Duration,
}

impl Server {
    pub(in crate::database) fn new(url: &Secret, password: Option<&Secret>, folder: &Path) -> Result<Self> {
        let ParsedUrl { mut config, files, reply_timeout } = parse(url.expose())?;
        ensure!(
            config.get_password().is_none() || password.is_none(),
            "its password is given twice; take it out of the URL"
        );
        let password = password.map(|secret| secret.expose().into()).or(std::env::var("PGPASSWORD").ok());
        if let Some(password) = password.filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("weir");
        }
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(DEFAULT_CONNECT_TIMEOUT));
        config.keepalives_idle(TCP_KEEPALIVE_INTERVAL).keepalives_interval(TCP_KEEPALIVE_INTERVAL);
        config.tcp_user_timeout(TCP_USER_TIMEOUT);
        let tls = files.map(|files| files.client_config(folder)).transpose()?;
        Ok(Self { config, tls: tls.map(MakeRustlsConnect::new), reply_timeout })
    }

    /// Returns the limit on a whole attempt to connect. The client library's limit covers only the
    /// opening of each socket.
    pub(super) fn connect_timeout(&self) -> Duration {
        let hosts = self.config.get_hosts().len().max(1) as u32;
        self.config.get_connect_timeout().unwrap_or(&DEFAULT_CONNECT_TIMEOUT).saturating_mul(hosts)
    }

    /// Returns a client, and the task that drives its connection. The task's errors reach the client's calls.
    pub(super) async fn connect(
        &self,
        on_notice: impl Fn(DbError) + Send + 'static,
    ) -> Result<(Client, JoinHandle<()>)> {
        Ok(match &self.tls {
            Some(tls) => {
                let (client, connection) = self.config.connect(tls.clone()).await?;
                (client, tokio::spawn(drive(connection, on_notice)))
            }
            None => {
                let (client, connection) = self.config.connect(NoTls).await?;
                (client, tokio::spawn(drive(connection, on_notice)))
            }
        })
    }
}

/// Moves a connection's bytes until it ends.
async fn drive<T: AsyncRead + AsyncWrite + Unpin>(
    mut connection: Connection<Socket, T>,
    on_notice: impl Fn(DbError),
) {
    while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
        if let AsyncMessage::Notice(notice) = message {
            on_notice(notice);
        }
    }
}

struct ParsedUrl {
    config: Config,
    /// The certificates and key, or `None` without TLS. The client library ignores libpq's options for them.
    files: Option<TlsFiles>,
    reply_timeout: Duration,
}

fn parse(url: &str) -> Result<ParsedUrl> {
    // An unencoded character in a password would leave a piece of it in a part of the URL that is printed.
    const ENCODE: &str = "in a password, write @ as %40, / as %2F and ? as %3F";
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    ensure!(base.matches('@').count() <= 1 && !query.contains('@'), "its URL is malformed; {ENCODE}");
    let mut files = TlsFiles::default();
    let mut ssl_mode = None;
    let mut other_options = Vec::new();
    let mut reply_timeout = DEFAULT_REPLY_TIMEOUT;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let path = |text| PathBuf::from(&*percent_encoding::percent_decode_str(text).decode_utf8_lossy());
        match pair.split_once('=') {
            Some(("sslmode", text)) => ssl_mode = Some(text),
            Some(("sslrootcert", "system")) => {}
            Some(("sslrootcert", text)) => files.ca = Some(path(text)),
            Some(("sslcert", text)) => files.cert = Some(path(text)),
            Some(("sslkey", text)) => files.key = Some(path(text)),
            Some(("reply_timeout", text)) => match text.parse() {
                Ok(seconds @ 1..=MAX_REPLY_SECONDS) => reply_timeout = Duration::from_secs(seconds),
                _ => bail!("reply_timeout must be a whole number of seconds from 1 to {MAX_REPLY_SECONDS}"),
            },
            _ => other_options.push(pair),
        }
    }
    let url = format!("{base}?{}", other_options.join("&"));
    let mut config = url.parse::<Config>().context("its URL is malformed")?;
    let is_local_host = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()),
        _ => true,
    };
    let is_local = config.get_hosts().iter().all(is_local_host)
        && config.get_hostaddrs().iter().all(|ip| ip.is_loopback());
    let secure = match ssl_mode {
        None => !is_local || files != TlsFiles::default(),
        Some("disable") => false,
        Some("require" | "verify-ca" | "verify-full") => true,
        Some(_) => bail!("sslmode must be verify-full or disable"),
    };
    config.ssl_mode(if secure { SslMode::Require } else { SslMode::Disable });
    Ok(ParsedUrl { config, files: secure.then_some(files), reply_timeout })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::database::Location;

    #[test]
    fn a_password_never_prints() {
        for url in [
            "postgres://me:hunter2@db:5/weir",
            "postgres://db/weir?password=hunter2",
            "postgres://me:a@hunter2@db/weir",
            "postgres://me:a?hunter2=1@db/weir",
            "postgres://me:a/hunter2@db/weir",
            "postgres://me:hunter2/weir",
        ] {
            let location = Location::from(OsString::from(url));
            let printed = format!("{location} {location:?} {:?}", parse(url).err());
            assert!(!printed.contains("hunter2"), "{printed}");
        }
    }

    #[test]
    fn tls_is_the_default_beyond_this_machine() {
        let files = |url| parse(url).unwrap().files;
        assert_eq!(files("postgres://me@localhost/weir"), None);
        assert_eq!(files("postgres:///weir?host=/run/postgresql"), None);
        assert_eq!(files("postgres://db/weir?sslmode=disable"), None);
        assert_eq!(files("postgres://127.0.0.1,db/weir"), Some(TlsFiles::default()));
        assert_eq!(files("postgres://[::1]/weir?sslrootcert=a%20b").unwrap().ca, Some("a b".into()));
    }
}
