//! Reads certificates that rustls does not, such as those of X.509 version 1, which `openssl x509 -req` writes.

use std::time::Duration;

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{TbsCertificate, Version};

pub const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");
pub const CLIENT_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.2");
const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");

pub type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

pub struct Certificate<'a> {
    /// The bytes that the issuer signed.
    signed: &'a [u8],
    parsed: x509_cert::Certificate,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let signed = SliceReader::new(AnyRef::from_der(der).ok()?.value()).ok()?.tlv_bytes().ok()?;
        Some(Self { signed, parsed: x509_cert::Certificate::from_der(der).ok()? })
    }

    pub fn parse_version_1(der: &'a [u8]) -> Option<Self> {
        Self::parse(der).filter(Self::is_version_1)
    }

    fn fields(&self) -> &TbsCertificate {
        &self.parsed.tbs_certificate
    }

    pub fn is_version_1(&self) -> bool {
        self.fields().version == Version::V1
    }

    pub fn is_ca(&self) -> bool {
        matches!(self.fields().get::<BasicConstraints>(), Ok(Some((_, constraints))) if constraints.ca)
    }

    /// Returns whether it may sign other certificates. One without basic constraints may only if it is a root.
    pub fn may_issue(&self) -> bool {
        match self.fields().get::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            Ok(None) => self.is_self_issued(),
            Err(_) => false,
        }
    }

    pub fn is_self_issued(&self) -> bool {
        self.fields().subject == self.fields().issuer
    }

    pub fn has_alternative_names(&self) -> bool {
        self.has_extension(SubjectAltName::OID)
    }

    pub fn has_name_constraints(&self) -> bool {
        self.has_extension(NameConstraints::OID)
    }

    fn has_extension(&self, id: ObjectIdentifier) -> bool {
        self.fields().extensions.iter().flatten().any(|extension| extension.extn_id == id)
    }

    pub fn issuer(&self) -> String {
        self.fields().issuer.to_string()
    }

    pub fn common_name(&self) -> Option<&str> {
        let mut attributes = self.fields().subject.0.iter().flat_map(|part| part.0.iter());
        str::from_utf8(attributes.find(|attribute| attribute.oid == COMMON_NAME)?.value.value()).ok()
    }

    pub fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'static>> {
        self.fields().subject_public_key_info.to_der().ok().map(Into::into)
    }

    /// Checks the dates, that the certificate may be used for `purpose`, and that it has no critical
    /// extension that is unknown here.
    pub fn check_usable(&self, purpose: ObjectIdentifier, now: UnixTime) -> Result<(), CertificateError> {
        const KNOWN: [ObjectIdentifier; 4] =
            [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
        let (fields, now) = (self.fields(), Duration::from_secs(now.as_secs()));
        if now < fields.validity.not_before.to_unix_duration() {
            return Err(CertificateError::NotValidYet);
        }
        if now > fields.validity.not_after.to_unix_duration() {
            return Err(CertificateError::Expired);
        }
        let mut extensions = fields.extensions.iter().flatten();
        if extensions.any(|extension| extension.critical && !KNOWN.contains(&extension.extn_id)) {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        match fields.get::<ExtendedKeyUsage>() {
            Ok(None) => Ok(()),
            Ok(Some((_, usage))) if usage.0.contains(&purpose) => Ok(()),
            _ => Err(CertificateError::InvalidPurpose),
        }
    }

    pub fn names_as_issuer(&self, other: &Certificate) -> bool {
        self.fields().issuer == other.fields().subject
    }

    pub fn is_signed_by(&self, issuer: &Certificate, algorithms: Algorithms) -> bool {
        let Some(signature) = self.parsed.signature.as_bytes() else { return false };
        let named = algorithms.iter().copied().filter(|algorithm| {
            is_identified_by(&algorithm.signature_alg_id(), &self.parsed.signature_algorithm)
        });
        self.fields().signature == self.parsed.signature_algorithm
            && self.names_as_issuer(issuer)
            && issuer.has_signed(self.signed, signature, named)
    }

    /// Returns whether this certificate's key made the signature, with one of the algorithms.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let key = &self.fields().subject_public_key_info;
        let Some(key_bytes) = key.subject_public_key.as_bytes() else { return false };
        algorithms
            .filter(|algorithm| is_identified_by(&algorithm.public_key_alg_id(), &key.algorithm))
            .any(|algorithm| algorithm.verify_signature(key_bytes, message, signature).is_ok())
    }
}

/// rustls names an algorithm by the contents of the identifier's DER sequence.
fn is_identified_by(contents: &[u8], identifier: &AlgorithmIdentifierOwned) -> bool {
    identifier
        .to_der()
        .is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|sequence| sequence.value() == contents))
}
