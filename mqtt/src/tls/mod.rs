//! TLS settings for both ends, from PEM files.

mod certificate;
mod identity;
mod verifier;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ServerSessionMemoryCache;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use identity::Identity;

use crate::SetupError;
use certificate::Certificate;
use verifier::{ClientVerifier, ServerVerifier, Trust};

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
    /// The CA that signed the other side's certificate, or that certificate itself. Without this file a
    /// client trusts the system's roots, and a server asks for no client certificates.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The name to expect in the server's certificate, if not the URL's host.
    pub server_name: Option<String>,
    /// The application protocol to name in the handshake, such as `x-amzn-mqtt-ca`.
    pub alpn: Option<String>,
}

impl TlsFiles {
    /// Returns the rustls settings for a client. Relative paths start at `folder`.
    pub fn client_config(&self, folder: &Path) -> Result<ClientConfig, SetupError> {
        let trust = match &self.ca {
            Some(ca) => trust_in_file(&folder.join(ca))?,
            None => Trust::new(system_roots()?, Vec::new()),
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(ServerVerifier(trust)));
        let mut config = match self.identity(folder)? {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = self.alpn_protocols()?;
        Ok(config)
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
        let identity = self
            .identity(folder)?
            .ok_or_else(|| SetupError("a TLS listener needs both cert and key".into()))?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let builder = match &self.ca {
            Some(ca) => {
                let verifier = ClientVerifier::new(trust_in_file(&folder.join(ca))?).map_err(unusable)?;
                builder.with_client_cert_verifier(Arc::new(verifier))
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(identity);
        config.alpn_protocols = self.alpn_protocols()?;
        config.session_storage = ServerSessionMemoryCache::new(RESUMABLE_SESSIONS);
        // Each ticket costs bytes, and one is enough for the next connection.
        config.send_tls13_tickets = 1;
        Ok(TlsServer(Arc::new(config).into()))
    }

    fn alpn_protocols(&self) -> Result<Vec<Vec<u8>>, SetupError> {
        match &self.alpn {
            Some(name) if !(1..=255).contains(&name.len()) => {
                Err(SetupError("tls.alpn must be a protocol's name of 1 to 255 bytes".into()))
            }
            name => Ok(name.iter().map(|name| name.as_bytes().to_vec()).collect()),
        }
    }

    fn identity(&self, folder: &Path) -> Result<Option<Arc<SingleCertAndKey>>, SetupError> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                let key = private_key(&folder.join(key))?;
                let identity = certified_key(certificates(&folder.join(cert))?, key).map_err(mismatch)?;
                Ok(Some(Arc::new(identity.into())))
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

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, SetupError> {
    let pem = read(path)?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        let path = path.display();
        SetupError(if String::from_utf8_lossy(&pem).contains("ENCRYPTED") {
            format!(
                "the key in {path} has a passphrase, which Weir cannot ask for; \
                 write it without one with `openssl pkey -in '{path}' -out '{path}.plain'`, and name that file"
            )
        } else {
            format!("{path} holds no private key in PEM")
        })
    })
}

/// Pairs a chain with its key, and checks that they belong together.
fn certified_key(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey, rustls::Error> {
    let identity = CertifiedKey::new(chain, provider().key_provider.load_private_key(key)?);
    match Certificate::parse_version_1(identity.end_entity_cert()?) {
        None => identity.keys_match()?,
        Some(certificate) if identity.key.public_key() == certificate.public_key() => {}
        Some(_) => return Err(InconsistentKeys::KeyMismatch.into()),
    }
    Ok(identity)
}

fn trust_in_file(path: &Path) -> Result<Trust, SetupError> {
    let (mut roots, listed) = (RootCertStore::empty(), certificates(path)?);
    for certificate in &listed {
        // rustls would let a server's or a device's own certificate vouch for any other.
        if Certificate::parse(certificate).is_some_and(|parsed| !parsed.may_issue()) {
            continue;
        }
        roots.add(certificate.clone()).map_err(|error| SetupError(format!("{}: {error}", path.display())))?;
    }
    Ok(Trust::new(roots, listed))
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

/// Returns whether an error comes from TLS, rather than from the socket or from MQTT.
pub(crate) fn is_tls_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>())
}

/// Opens TLS connections to one server. It keeps session tickets, so that later connections resume.
#[derive(Clone)]
pub struct TlsClient {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl TlsClient {
    /// Makes the handshake. Returns the socket, and whether an earlier session was resumed.
    ///
    /// It takes as much of `first_bytes` as rustls will hold. Those are sent once the server is verified, in
    /// the same packet as the end of the handshake. They are not early data, and so cannot be replayed.
    pub(crate) async fn connect(
        &self,
        socket: impl Socket + 'static,
        first_bytes: &mut BytesMut,
    ) -> io::Result<(Box<dyn Socket>, bool)> {
        let handshake = self.connector.connect_with(self.name.clone(), socket, |connection| {
            let taken = connection.writer().write(first_bytes).unwrap_or(0);
            first_bytes.advance(taken);
        });
        let stream = handshake.await?;
        let resumed = stream.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed);
        Ok((Box::new(stream), resumed))
    }
}

#[derive(Clone)]
pub struct TlsServer(TlsAcceptor);

impl TlsServer {
    /// Makes the handshake, with no time limit. Returns the socket, and the fingerprint of the client's
    /// certificate if it has one.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Box<dyn Socket>, Option<Fingerprint>)> {
        let stream = self.0.accept(socket).await?;
        let certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| fingerprint(der));
        Ok((Box::new(stream), certificate))
    }
}
