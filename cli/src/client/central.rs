//! A blocking client of central's HTTP API, and the options that say where central is.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use weir_central::api::{
    AssignmentKind, AssignmentRequest, Failure, Fleet, GatewayState, GatewayStatus, USER_HEADER,
};
use weir_central::model::{ALL_GATEWAYS, selects};
use weir_mqtt::Secret;

use super::{TlsOptions, read_secret};
use crate::input;
use crate::output::print;

const HELP_HEADING: &str = "Connection to central";

#[derive(Clone, clap::Args)]
pub struct CentralOptions {
    /// Reach central's HTTP API at this address
    #[arg(long, env = "WEIR_URL", default_value = "http://127.0.0.1:8080", help_heading = HELP_HEADING)]
    url: String,
    /// Read the API token from this file rather than from WEIR_TOKEN
    #[arg(long, value_name = "FILE", help_heading = HELP_HEADING)]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsOptions,
}

/// Something that central keeps by name: a continuous query, a webhook, a page or a table.
#[derive(clap::Args)]
pub struct NamedResource {
    /// The name by which central knows it
    pub name: String,
    #[command(flatten)]
    pub central: CentralOptions,
}

impl NamedResource {
    /// Creates or replaces the resource. `collection` is its path in the API, such as `queries`.
    pub fn put(&self, collection: &str, body: &impl Serialize) -> Result<()> {
        self.central.connect()?.text(Method::PUT, &[collection, &self.name], &serde_json::to_vec(body)?)?;
        Ok(())
    }

    /// Deletes the resource, and tells the user.
    pub fn delete(&self, collection: &str) -> Result<()> {
        self.central.connect()?.text(Method::DELETE, &[collection, &self.name], &[])?;
        print(format!("{} is dropped", self.name))
    }
}

pub struct CentralClient {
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
    /// Reads the certificates and the token. Central is not contacted until the first request.
    pub fn connect(&self) -> Result<CentralClient> {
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
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)))
            .tls_config(tls.build());
        // A proxy that the environment names could not reach this machine's loopback address.
        if is_local {
            config = config.proxy(None);
        }
        Ok(CentralClient {
            agent: config.build().into(),
            url: url.trim_end_matches('/').into(),
            token: read_secret(self.token_file.as_ref(), "WEIR_TOKEN")?,
        })
    }
}

/// Returns text in a form that is safe as one segment of a URL's path.
pub fn percent_encode(segment: &str) -> String {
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

/// Returns the name under which this user's changes go into the audit log.
pub fn user_name() -> Option<String> {
    ["WEIR_USER", "SUDO_USER", "USER"].into_iter().find_map(|variable| std::env::var(variable).ok())
}

impl CentralClient {
    /// Sends a request, and returns the response with its body unread. `path` is the segments after
    /// `/api/v1`. Any status but success is an error, with central's own message if it sent one.
    pub fn request(&self, method: Method, path: &[&str], body: &[u8]) -> Result<Response<ureq::Body>> {
        self.send(method, path, "", body)
    }

    /// As [`CentralClient::request`]. `query` is empty, or else begins with `?`.
    fn send(&self, method: Method, path: &[&str], query: &str, body: &[u8]) -> Result<Response<ureq::Body>> {
        let path: Vec<_> = path.iter().map(|segment| percent_encode(segment)).collect();
        let mut request =
            Request::builder().method(method).uri(format!("{}/api/v1/{}{query}", self.url, path.join("/")));
        if let Some(user) = user_name() {
            request = request.header(USER_HEADER, percent_encode(&user));
        }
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
            match serde_json::from_str::<Failure>(&text) {
                Ok(failure) => bail!(failure.error),
                Err(_) => bail!("{} answered {}: {text}", self.url, response.status()),
            }
        }
        Ok(response)
    }

    /// Sends a request, and returns the response's body.
    pub fn text(&self, method: Method, path: &[&str], body: &[u8]) -> Result<String> {
        Ok(self.request(method, path, body)?.body_mut().with_config().limit(u64::MAX).read_to_string()?)
    }

    /// Sends a request, and parses the response's body.
    pub fn json<T: DeserializeOwned>(&self, method: Method, path: &[&str], body: &[u8]) -> Result<T> {
        serde_json::from_str(&self.text(method, path, body)?)
            .with_context(|| format!("{} does not answer as Weir's central does", self.url))
    }

    /// Gets a resource with a query string, and parses it.
    pub fn query<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T> {
        Ok(serde_json::from_reader(
            self.send(Method::GET, path, &format!("?{query}"), &[])?.into_body().into_reader(),
        )?)
    }

    /// Posts JSON, and parses the response's body.
    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T> {
        self.json(Method::POST, path, &serde_json::to_vec(body)?)
    }

    /// Posts JSON to a route that answers with no body.
    pub fn post_only(&self, path: &[&str], body: &impl Serialize) -> Result<()> {
        self.request(Method::POST, path, &serde_json::to_vec(body)?).map(drop)
    }

    /// Returns the status of every gateway.
    pub fn fleet(&self) -> Result<Fleet> {
        self.json(Method::GET, &["status"], &[])
    }

    /// Returns the gateways that a `--to` option stands for, of which there is at least one. `all` and labels stand for the
    /// gateways that can take orders and that `applies_to` accepts, with those that are online first.
    pub fn resolve_gateways(
        &self,
        targets: &[String],
        applies_to: impl Fn(&GatewayStatus) -> bool,
    ) -> Result<Vec<String>> {
        let ids = self.select_gateways(targets, applies_to)?;
        ensure!(
            !ids.is_empty(),
            "central knows no gateway that this applies to; `weir gateway list` shows them"
        );
        Ok(ids)
    }

    /// As [`CentralClient::resolve_gateways`], but there may be none.
    pub fn select_gateways(
        &self,
        targets: &[String],
        applies_to: impl Fn(&GatewayStatus) -> bool,
    ) -> Result<Vec<String>> {
        let mut gateways = self.fleet()?.gateways;
        let (groups, mut ids): (Vec<_>, Vec<_>) =
            targets.iter().cloned().partition(|target| target == ALL_GATEWAYS || is_label(target, &gateways));
        gateways.retain(|gateway| {
            groups.iter().any(|group| selects(group, &gateway.id, &gateway.labels))
                && !matches!(gateway.state, GatewayState::Revoked | GatewayState::Imported)
                && !ids.contains(&gateway.id)
                && applies_to(gateway)
        });
        gateways.sort_by_key(|gateway| gateway.state != GatewayState::Online);
        ids.extend(gateways.into_iter().map(|gateway| gateway.id));
        Ok(ids)
    }

    /// Gives a policy or a budget to the labels among the targets, so that it also reaches gateways that get them later. A
    /// `content` of `None` takes it back, which `all` does for every label. Returns the labels.
    pub fn assign_to_labels(
        &self,
        targets: &[String],
        kind: AssignmentKind,
        name: &str,
        content: Option<&str>,
    ) -> Result<Vec<String>> {
        let gateways = self.fleet()?.gateways;
        let labels: Vec<_> = targets.iter().filter(|target| is_label(target, &gateways)).cloned().collect();
        let takes_all_back = content.is_none() && targets.iter().any(|target| target == ALL_GATEWAYS);
        let to = if takes_all_back { vec![ALL_GATEWAYS.into()] } else { labels.clone() };
        if !to.is_empty() {
            let request =
                AssignmentRequest { kind, name: name.into(), to, content: content.map(String::from) };
            self.post_only(&["assignments"], &request)?;
        }
        Ok(labels)
    }
}

/// An id may have a `=` too, and then comes first.
fn is_label(target: &str, gateways: &[GatewayStatus]) -> bool {
    target.contains('=') && gateways.iter().all(|gateway| gateway.id != target)
}
