//! TLS settings for both ends, from PEM files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ServerSessionMemoryCache, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::SetupError;

/// A socket, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// The SHA-256 of a certificate.
pub type Fingerprint = [u8; 32];

pub fn fingerprint(certificate_der: &[u8]) -> Fingerprint {
    ring::digest::digest(&ring::digest::SHA256, certificate_der)
        .as_ref()
        .try_into()
        .expect("SHA-256 has 32 bytes")
}

pub fn fingerprint_of_file(path: &Path) -> Result<Fingerprint, SetupError> {
    Ok(fingerprint(&certificates(path)?[0]))
}

/// A `tls` table of a config file.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// Who signed the other side. A client trusts the system's roots without it; a server asks
    /// for client certificates only with it.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The name to expect in the server's certificate, if not the URL's host.
    pub server_name: Option<String>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl TlsFiles {
    /// Relative paths start at `folder`.
    pub fn client_config(&self, folder: &Path) -> Result<ClientConfig, SetupError> {
        let roots = match &self.ca {
            Some(ca) => roots(&folder.join(ca))?,
            None => system_roots()?,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots);
        match self.identity(folder)? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(mismatch),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    pub fn client(&self, folder: &Path, host: &str) -> Result<TlsClient, SetupError> {
        let config = self.client_config(folder)?;
        let name = self.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| SetupError(format!("\"{name}\" cannot be a TLS server's name")))?;
        Ok(TlsClient { connector: Arc::new(config).into(), name })
    }

    pub fn server(&self, folder: &Path) -> Result<TlsServer, SetupError> {
        const RESUMABLE_SESSIONS: usize = 20_000;
        let (chain, key) = self
            .identity(folder)?
            .ok_or_else(|| SetupError("a TLS listener needs both cert and key".into()))?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let builder = match &self.ca {
            Some(ca) => {
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots(&folder.join(ca))?.into(), provider());
                builder.with_client_cert_verifier(verifier.build().map_err(unusable)?)
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_single_cert(chain, key).map_err(mismatch)?;
        config.session_storage = ServerSessionMemoryCache::new(RESUMABLE_SESSIONS);
        // Each ticket costs bytes, and one is enough for the next connection.
        config.send_tls13_tickets = 1;
        Ok(TlsServer(Arc::new(config).into()))
    }

    fn identity(&self, folder: &Path) -> Result<Option<Identity>, SetupError> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                let path = folder.join(key);
                let key = PrivateKeyDer::from_pem_slice(&read(&path)?).map_err(|_| {
                    SetupError(format!("{} holds no unencrypted private key in PEM", path.display()))
                })?;
                Ok(Some((certificates(&folder.join(cert))?, key)))
            }
            (None, None) => Ok(None),
            _ => Err(SetupError("a TLS certificate and its key go together; give both cert and key".into())),
        }
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which would add 2 kB to each handshake")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(error: impl std::error::Error) -> SetupError {
    SetupError(format!("the TLS settings cannot be used: {error}"))
}

fn mismatch(error: rustls::Error) -> SetupError {
    SetupError(format!("the TLS certificate and key cannot be used together: {error}"))
}

fn read(path: &Path) -> Result<Vec<u8>, SetupError> {
    std::fs::read(path).map_err(|error| SetupError(format!("cannot read {}: {error}", path.display())))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    found
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| SetupError(format!("{} holds no certificate in PEM", path.display())))
}

fn roots(path: &Path) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| SetupError(format!("{}: {error}", path.display())))?;
    }
    Ok(roots)
}

fn system_roots() -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(SetupError(
            "this system has no root certificates; name the broker's CA with tls.ca".into(),
        ));
    }
    Ok(roots)
}

/// Keeps session tickets, so that later connections resume.
#[derive(Clone)]
pub struct TlsClient {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl TlsClient {
    /// Also says whether a session was resumed.
    pub(crate) async fn connect(&self, socket: impl Socket + 'static) -> io::Result<(Box<dyn Socket>, bool)> {
        let stream = self.connector.connect(self.name.clone(), socket).await?;
        let resumed = stream.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed);
        Ok((Box::new(stream), resumed))
    }
}

#[derive(Clone)]
pub struct TlsServer(TlsAcceptor);

impl TlsServer {
    /// Also gives the client's certificate. The caller sets the time limit.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Box<dyn Socket>, Option<Fingerprint>)> {
        let stream = self.0.accept(socket).await?;
        let certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| fingerprint(der));
        Ok((Box::new(stream), certificate))
    }
}
