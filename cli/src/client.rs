//! Reaching a running central over HTTP, or a broker over MQTT.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use weir_central::api::{Failure, Fleet, GatewayState, GatewayStatus};
use weir_mqtt::link::Dialer;
use weir_mqtt::tls::TlsFiles;
use weir_mqtt::{BrokerUrl, Secret, SecretSource};

use crate::input;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// Trust this authority's certificate, in PEM
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
}

/// From a file if one is named, or else from the environment if it is there.
fn secret(file: Option<&PathBuf>, variable: &str) -> Result<Option<Secret>> {
    let from_environment = || std::env::var_os(variable).map(|_| SecretSource::Env { env: variable.into() });
    let source = file.map(|file| SecretSource::File { file: file.clone() }).or_else(from_environment);
    Ok(source.map(|source| source.read(Path::new(""))).transpose()?)
}

#[derive(Clone, Default, clap::Args)]
pub struct BrokerOptions {
    /// The password comes from --password-file or WEIR_MQTT_PASSWORD
    #[arg(long)]
    pub username: Option<String>,
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsOptions,
}

impl BrokerOptions {
    pub fn tls_files(&self) -> Option<TlsFiles> {
        let TlsOptions { ca, cert, cert_key: key } = self.tls.clone();
        Some(TlsFiles { ca, cert, key, ..TlsFiles::default() }).filter(|files| *files != TlsFiles::default())
    }

    pub fn dialer(&self, url: BrokerUrl) -> Result<Dialer> {
        let mut dialer = Dialer::new(
            url,
            format!("weir-{:016x}", fastrand::u64(..)),
            self.tls_files().as_ref(),
            Path::new(""),
        )?;
        if let Some(username) = &self.username {
            let password = secret(self.password_file.as_ref(), "WEIR_MQTT_PASSWORD")?
                .context("--username needs --password-file or WEIR_MQTT_PASSWORD")?;
            dialer.login = Some((username.clone(), password));
        }
        Ok(dialer)
    }
}

#[derive(Clone, clap::Args)]
pub struct CentralOptions {
    /// Central's address
    #[arg(long, env = "WEIR_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// Holds the token, unless WEIR_TOKEN does
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsOptions,
}

pub struct Central {
    agent: ureq::Agent,
    url: String,
    token: Option<Secret>,
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = input::read(path)?;
    let found: Vec<_> = ureq::tls::parse_pem(&pem)
        .flatten()
        .filter_map(|item| if let PemItem::Certificate(found) = item { Some(found) } else { None })
        .collect();
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

impl CentralOptions {
    pub fn connect(&self) -> Result<Central> {
        let url = if self.url.contains("://") { self.url.clone() } else { format!("http://{}", self.url) };
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(weir_mqtt::tls::provider());
        if let Some(ca) = &self.tls.ca {
            tls = tls.root_certs(RootCerts::new_with_certs(&certificates(ca)?));
        }
        if let (Some(cert), Some(key)) = (&self.tls.cert, &self.tls.cert_key) {
            let key = PrivateKey::from_pem(&input::read(key)?)
                .with_context(|| format!("{} holds no private key in PEM", key.display()))?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&certificates(cert)?, key)));
        }
        let host = url
            .parse::<ureq::http::Uri>()
            .ok()
            .and_then(|uri| uri.host().map(String::from))
            .with_context(|| format!("{url:?} is not a URL such as http://127.0.0.1:8080"))?;
        let is_local = ["localhost", "[::1]"].contains(&host.as_str()) || host.starts_with("127.");
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)))
            .tls_config(tls.build());
        let agent = if is_local { config.proxy(None) } else { config }.build().into();
        Ok(Central {
            agent,
            url: url.trim_end_matches('/').into(),
            token: secret(self.token_file.as_ref(), "WEIR_TOKEN")?,
        })
    }
}

pub fn escaped(segment: &str) -> String {
    segment
        .bytes()
        .map(|byte| {
            if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
                char::from(byte).into()
            } else {
                format!("%{byte:02X}")
            }
        })
        .collect()
}

impl Central {
    /// `path` is the segments after `/api/v1`.
    pub fn open(&self, method: Method, path: &[&str], body: &[u8]) -> Result<Response<ureq::Body>> {
        let path: Vec<_> = path.iter().map(|segment| escaped(segment)).collect();
        let mut request =
            Request::builder().method(method).uri(format!("{}/api/v1/{}", self.url, path.join("/")));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.expose()));
        }
        let response = if body.is_empty() {
            self.agent.run(request.body(())?)
        } else {
            self.agent.run(request.body(body)?)
        };
        let mut response = response.map_err(|error| {
            anyhow!("cannot reach central at {}: {error}; check that it runs, and --url", self.url)
        })?;
        if !response.status().is_success() {
            let text = response.body_mut().read_to_string().unwrap_or_default();
            bail!(serde_json::from_str(&text).map_or_else(
                |_| format!("{} answered {}: {text}", self.url, response.status()),
                |failure: Failure| failure.error
            ));
        }
        Ok(response)
    }

    pub fn text(&self, method: Method, path: &[&str], body: &[u8]) -> Result<String> {
        Ok(self.open(method, path, body)?.body_mut().with_config().limit(u64::MAX).read_to_string()?)
    }

    pub fn json<T: DeserializeOwned>(&self, method: Method, path: &[&str], body: &[u8]) -> Result<T> {
        serde_json::from_str(&self.text(method, path, body)?)
            .with_context(|| format!("{} does not answer as Weir's central does", self.url))
    }

    pub fn fleet(&self) -> Result<Fleet> {
        self.json(Method::GET, &["status"], &[])
    }

    /// The gateways named, or with `all` each that `fits` and takes orders. Those online come first.
    pub fn targets(&self, names: &[String], fits: impl Fn(&GatewayStatus) -> bool) -> Result<Vec<String>> {
        if names != ["all"] {
            return Ok(names.to_vec());
        }
        let mut gateways = self.fleet()?.gateways;
        gateways.retain(|gateway| {
            !matches!(gateway.state, GatewayState::Revoked | GatewayState::Imported) && fits(gateway)
        });
        gateways.sort_by_key(|gateway| gateway.state != GatewayState::Online);
        ensure!(
            !gateways.is_empty(),
            "central knows no gateway that this applies to; `weir status` lists them"
        );
        Ok(gateways.into_iter().map(|gateway| gateway.id).collect())
    }

    /// Waits for each gateway's verdict on an order and prints it. `verdict` gives nothing while the
    /// order is under way. Gives the gateways that are offline or too slow; a refusal is an error.
    pub fn await_orders<T>(
        &self,
        mut orders: Vec<(String, T)>,
        patience: Duration,
        verdict: impl Fn(&GatewayStatus, &T) -> Option<Result<String, String>>,
    ) -> Result<Vec<String>> {
        let (began, mut refusals, mut pending) = (std::time::Instant::now(), Vec::new(), Vec::new());
        let bar = crate::output::progress("Waiting for gateways", orders.len() as u64);
        while !orders.is_empty() {
            for gateway in self.fleet()?.gateways {
                let Some(index) = orders.iter().position(|(id, _)| *id == gateway.id) else { continue };
                let id = &gateway.id;
                let line = match verdict(&gateway, &orders[index].1) {
                    Some(Ok(done)) => Some(format!("{id} {done}")),
                    Some(Err(cause)) => {
                        refusals.push(format!("{id}: {}", crate::output::tame(&cause)));
                        None
                    }
                    None if gateway.state == GatewayState::Online && began.elapsed() < patience => continue,
                    None => {
                        pending.push(id.clone());
                        Some(format!(
                            "{id} has not taken the order up yet; it stays in force, and `weir status` shows how it stands"
                        ))
                    }
                };
                line.map_or(Ok(()), |line| bar.suspend(|| crate::output::print(line)))?;
                orders.swap_remove(index);
                bar.inc(1);
            }
            std::thread::sleep(if orders.is_empty() {
                Duration::ZERO
            } else {
                (began.elapsed() / 10).clamp(Duration::from_millis(25), Duration::from_secs(2))
            });
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
        Ok(pending)
    }
}
