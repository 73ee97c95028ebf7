//! A client certificate that a program makes as it runs, rather than reading it from files.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::SingleCertAndKey;

use super::{TlsClient, certified_key, mismatch};
use crate::SetupError;

/// A certificate and its key.
pub struct Identity(Arc<SingleCertAndKey>);

impl Identity {
    /// `key` is in PKCS #8.
    pub fn from_der(certificate: Vec<u8>, key: Vec<u8>) -> Result<Self, SetupError> {
        let identity = certified_key(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into());
        Ok(Self(Arc::new(identity.map_err(mismatch)?.into())))
    }
}

impl TlsClient {
    /// Presents `identity` from now on. Sessions are no longer resumed, as a ticket stands for the certificate
    /// with which it was obtained.
    pub(crate) fn set_identity(&mut self, identity: &Identity) {
        let mut config = rustls::ClientConfig::clone(self.connector.config());
        config.client_auth_cert_resolver = identity.0.clone();
        config.resumption = Resumption::disabled();
        self.connector = Arc::new(config).into();
    }
}
