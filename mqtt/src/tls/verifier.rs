//! Verifies the other side's certificate.
//!
//! rustls applies the web's rules, and decides every certificate that follows them. Mosquitto's and
//! PostgreSQL's own recipes make certificates that do not: of version 1, marked as a CA, or with the
//! host's name only as the common name. Those are verified here, and only against a `ca` file.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};
use x509_cert::der::asn1::ObjectIdentifier;

use super::certificate::{CLIENT_AUTH, Certificate, SERVER_AUTH};
use super::provider;

/// Why a certificate is refused. Each message says how to fix it.
#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error(
        "the certificate is self-signed and not trusted (UnknownIssuer); if you trust its owner, get it from them \
         and add it to the file that tls.ca or sslrootcert names, as with `cat server.crt >> ca.crt`"
    )]
    SelfSigned,
    #[error(
        "the certificate's issuer {0:?} is not a trusted CA (UnknownIssuer); if you trust it, add its certificate \
         to the file that tls.ca or sslrootcert names, as with `cat issuer.crt >> ca.crt`"
    )]
    UnknownIssuer(String),
    #[error(
        "the certificate is of X.509 version 1 or marked as a CA, so its issuer {0:?} must itself be in the file that \
         tls.ca or sslrootcert names, as a CA without name constraints; if you trust it, add it with \
         `cat issuer.crt >> ca.crt`"
    )]
    IssuerNotListed(String),
    #[error(
        "the certificate's signature is not that of the trusted CA {0:?}: another key made it, or it uses SHA-1 or an \
         RSA key under 2,048 bits; issue it again with \
         `openssl x509 -req -sha256 -days 3650 -in server.csr -CA ca.crt -CAkey ca.key -out server.crt`"
    )]
    BadSignature(String),
    #[error(
        "the certificate has no subjectAltName, and its common name {common_name:?} does not stand for {host}; \
         connect under the certificate's name, or issue it again with `openssl req -new -x509 -days 3650 \
         -key server.key -out server.crt -subj /CN={host} -addext subjectAltName={kind}:{host} \
         -addext basicConstraints=CA:FALSE{signer}`"
    )]
    WrongName { common_name: String, host: String, kind: &'static str, signer: &'static str },
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        // `InvalidCertificate` would print the rejection in its debug form.
        Self::Other(OtherError(Arc::new(rejection)))
    }
}

/// The certificates that one end trusts, and the checks that the client's and the server's verifier share.
#[derive(Debug)]
pub struct Trust {
    roots: Arc<RootCertStore>,
    /// The certificates in the `ca` file. Empty if the roots are the system's.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(roots: RootCertStore, listed: Vec<CertificateDer<'static>>) -> Self {
        Self { roots: roots.into(), listed, algorithms: provider().signature_verification_algorithms }
    }

    /// Decides a certificate that rustls has refused with `error`. It is good if it is itself in the
    /// `ca` file, or if rustls cannot take its kind and a CA in that file signed it.
    fn verify_directly(
        &self,
        der: &CertificateDer,
        purpose: ObjectIdentifier,
        now: UnixTime,
        error: Error,
    ) -> Result<(), Error> {
        let Some(certificate) = Certificate::parse(der) else { return Err(error) };
        if self.listed.iter().any(|listed| listed == der) {
            return Ok(certificate.check_usable(purpose, now)?);
        }
        if certificate.is_signed_by(&certificate, self.algorithms.all) {
            return Err(Rejection::SelfSigned.into());
        }
        if !certificate.is_version_1() && !certificate.is_ca() {
            return Err(match error {
                Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
                    Rejection::UnknownIssuer(certificate.issuer()).into()
                }
                error => error,
            });
        }
        let issuers: Vec<_> = (self.listed.iter())
            .filter_map(|listed| Certificate::parse(listed))
            .filter(|listed| {
                certificate.names_as_issuer(listed) && listed.may_issue() && !listed.has_name_constraints()
            })
            .collect();
        if issuers.is_empty() {
            return Err(Rejection::IssuerNotListed(certificate.issuer()).into());
        }
        if !issuers.iter().any(|issuer| certificate.is_signed_by(issuer, self.algorithms.all)) {
            return Err(Rejection::BadSignature(certificate.issuer()).into());
        }
        Ok(certificate.check_usable(purpose, now)?)
    }

    fn verify_name(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
    ) -> Result<(), Error> {
        let Err(error) =
            ParsedCertificate::try_from(der).and_then(|parsed| verify_server_name(&parsed, name))
        else {
            return Ok(());
        };
        let Some(certificate) = Certificate::parse(der).filter(|parsed| !parsed.has_alternative_names())
        else {
            return Err(error);
        };
        // Name constraints are not applied to a common name, so it does not count where there are any.
        let mut issuers = self
            .listed
            .iter()
            .map(|der| Certificate::parse(der))
            .chain(intermediates.iter().map(|der| Certificate::parse(der)));
        let may_use_common_name = !self.listed.is_empty()
            && issuers.all(|issuer| issuer.is_some_and(|issuer| !issuer.has_name_constraints()));
        let common_name = certificate.common_name().unwrap_or_default();
        if may_use_common_name && is_name_of(common_name, name) {
            return Ok(());
        }
        Err(Rejection::WrongName {
            common_name: common_name.into(),
            host: name.to_str().into(),
            kind: if matches!(name, ServerName::IpAddress(_)) { "IP" } else { "DNS" },
            signer: if certificate.is_self_issued() { "" } else { " -CA ca.crt -CAkey ca.key" },
        }
        .into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = Certificate::parse_version_1(der) else {
            return crypto::verify_tls12_signature(message, der, signed, &self.algorithms);
        };
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter().copied());
        if certificate.has_signed(message, signed.signature(), algorithms) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Certificate::parse_version_1(der).and_then(|certificate| certificate.public_key()) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms),
            None => crypto::verify_tls13_signature(message, der, signed, &self.algorithms),
        }
    }
}

/// Returns whether a common name stands for a host. A leading `*.` stands for one label before at least
/// two others.
fn is_name_of(common_name: &str, host: &ServerName) -> bool {
    match (common_name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(host)) if domain.contains('.') => {
            host.as_ref().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => common_name.eq_ignore_ascii_case(&host.to_str()),
    }
}

#[derive(Debug)]
pub struct ServerVerifier(pub Trust);

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust { roots, algorithms, .. } = &self.0;
        ParsedCertificate::try_from(der)
            .and_then(|parsed| {
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms.all)
            })
            .or_else(|error| self.0.verify_directly(der, SERVER_AUTH, now, error))?;
        self.0.verify_name(der, intermediates, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.algorithms.supported_schemes()
    }
}

#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    /// `None` if the `ca` file holds no CA, but only clients' own certificates.
    standard: Option<Arc<dyn ClientCertVerifier>>,
}

impl ClientVerifier {
    pub fn new(trust: Trust) -> Result<Self, VerifierBuilderError> {
        let builder = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider());
        let standard = if trust.roots.is_empty() { None } else { Some(builder.build()?) };
        Ok(Self { trust, standard })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        match &self.standard {
            // A client may withhold a certificate whose issuer is not hinted at. No hints ask for any.
            Some(standard) if self.trust.roots.len() == self.trust.listed.len() => {
                standard.root_hint_subjects()
            }
            _ => &[],
        }
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let outcome = match &self.standard {
            Some(standard) => standard.verify_client_cert(der, intermediates, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        if let Err(error) = outcome {
            self.trust.verify_directly(der, CLIENT_AUTH, now, error)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12_signature(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13_signature(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms.supported_schemes()
    }
}
