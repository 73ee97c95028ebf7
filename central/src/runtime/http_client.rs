//! The HTTP client with which webhooks and sinks POST.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, RootCerts, TlsConfig};

/// Returns a client that follows no redirect, uses no proxy, and takes no status for an error.
pub fn new_agent(timeout: Duration, roots: RootCerts, identity: Option<ClientCert>) -> Agent {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(weir_mqtt::tls::provider())
        .root_certs(roots)
        .client_cert(identity);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(timeout))
        .proxy(None);
    config.build().into()
}

/// Returns Mozilla's roots and the system's. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's.
pub fn root_certificates() -> RootCerts {
    let system = rustls_native_certs::load_native_certs();
    for error in system.errors {
        tracing::warn!("HTTPS goes without some of the system's root certificates: {error}");
    }
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().chain(&system.certs);
    roots.map(|root| Certificate::from_der(root).to_owned()).into()
}
