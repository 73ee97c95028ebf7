//! Central's own certificate authority, and the credentials that it issues.
//!
//! A gateway's credentials are a TLS client certificate with the gateway's id as its name, and a key for
//! the datagram link. The store keeps the fingerprint of each, by which it can be revoked. A subscriber
//! has only a certificate. The authority's own keys are files in central's data folder, so this is the one
//! feature that reads and writes files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use ring::hkdf;
use weir_cdm::control::enrollment::{CHANNEL_PREFIX, InvitationTls, datagram_key_file};
use weir_cdm::time::{Time, from_nanos};
use weir_cdm::topic::check_name;
use weir_datagram::{PrivateKey, PublicKey};
use weir_mqtt::tls::{Fingerprint, Identity, TlsFiles, fingerprint};

use crate::database::Store;
use crate::repository::credentials;

/// The name in central's certificate. Gateways expect it whatever address they dial.
pub const CENTRAL_NAME: &str = "weir-central";
/// The name of the file with a gateway's datagram key. A gateway looks for it beside its certificate's key.
pub const DATAGRAM_KEY_FILE: &str = "datagram.key";

/// The certificate authority that signs the certificates of central, gateways and subscribers.
pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    datagram_key: PrivateKey,
}

/// Which credentials [`Authority::issue`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialKinds {
    CertificateAndDatagramKey,
    DatagramKey,
}

/// Writes a file that only its owner can read. Fails if the file exists.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let written =
        fs::File::options().write(true).create_new(true).mode(0o600).open(path).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_all()
        });
    written.with_context(|| format!("cannot create {}", path.display()))
}

/// Returns the parameters for a certificate with this common name, valid for these host names.
///
/// Certificates run from 1970 to 4096, so that none fails in the field for age or for an unset
/// clock. They are withdrawn by revoking them.
fn certificate_params(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn create_private_folder(path: &Path) -> Result<()> {
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Returns the parameters for a certificate that cannot serve as a server's.
fn client_params(name: &str) -> Result<CertificateParams> {
    let mut params = certificate_params(name, Vec::new())?;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Derives central's datagram key from the authority's key, with HKDF-SHA256.
///
/// A key in a file of its own would be missing from earlier copies of the authority, so that each of several
/// centrals, or a restored one, would draw another. Gateways hold the public half, so this must never change.
fn derive_datagram_key(authority_key_pem: &str) -> Result<PrivateKey> {
    let mut key = [0; 32];
    hkdf::Salt::new(hkdf::HKDF_SHA256, b"weir datagram key")
        .extract(pem::parse(authority_key_pem)?.contents())
        .expand(&[], hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut key))
        .expect("one block of HKDF-SHA256 has 32 bytes");
    Ok(PrivateKey::from_bytes(key))
}

/// Checks the id of a gateway that is to have credentials.
pub(crate) fn check_id(gateway: &str) -> Result<()> {
    check_name("a gateway's id", gateway).map_err(|error| anyhow!(error))?;
    ensure!(
        gateway != CENTRAL_NAME && !gateway.contains('%'),
        "a gateway with a credential cannot be called {CENTRAL_NAME} or have % in its id"
    );
    Ok(())
}

/// The public half of an ECDSA key on P-256, as an uncompressed point.
struct GatewayKey<'a>(&'a [u8]);

impl PublicKeyData for GatewayKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

/// Returns the name in the certificate of the invitation with this channel. No gateway can have it, because of the slash.
pub(crate) fn invitation_user(channel: &str) -> String {
    channel.replace(CHANNEL_PREFIX, "invitation/")
}

/// Returns the fingerprint by which the store knows a gateway's datagram key.
pub(crate) fn key_fingerprint(key: &PublicKey) -> Fingerprint {
    fingerprint(key.as_bytes())
}

impl Authority {
    /// Opens the authority in central's data folder. The first call creates it, with central's own certificate.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let folder = std::path::absolute(data_dir.join("authority"))?;
        let mut params = certificate_params("Weir authority", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if !folder.exists() {
            Self::create(&folder, params.clone())
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let path = folder.join("ca.key");
        let read = || Self::with_key(folder, params, &fs::read_to_string(&path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn with_key(folder: PathBuf, params: CertificateParams, key_pem: &str) -> Result<Self> {
        let issuer = Issuer::new(params, KeyPair::from_pem(key_pem)?);
        Ok(Self { folder, issuer, datagram_key: derive_datagram_key(key_pem)? })
    }

    /// Writes the authority into a draft folder and renames that, so that `folder` appears whole or not at all.
    fn create(folder: &Path, params: CertificateParams) -> Result<()> {
        let draft = folder.with_extension(std::process::id().to_string());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
        let key = KeyPair::generate()?;
        write_private(&draft.join("ca.key"), &key.serialize_pem())?;
        write_private(&draft.join("ca.pem"), &params.self_signed(&key)?.pem())?;
        let mut central = certificate_params(
            CENTRAL_NAME,
            [CENTRAL_NAME, "localhost", "127.0.0.1", "::1"].map(String::from).into(),
        )?;
        central.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Self::with_key(draft.clone(), params, &key.serialize_pem())?.sign(central, &draft, "central")?;
        // Another process may have created the authority meanwhile, and then that one counts.
        if fs::rename(&draft, folder).is_err() && folder.exists() {
            fs::remove_dir_all(&draft)?;
        }
        Ok(())
    }

    /// Returns the files of central's certificate, which serves as a server's and as a client's.
    pub(crate) fn central_files(&self) -> TlsFiles {
        let file = |name| Some(self.folder.join(name));
        TlsFiles {
            ca: file("ca.pem"),
            cert: file("central.pem"),
            key: file("central.key"),
            server_name: Some(CENTRAL_NAME.into()),
            alpn: None,
        }
    }

    pub(crate) fn central_fingerprint(&self) -> Result<Fingerprint> {
        Ok(weir_mqtt::tls::fingerprint_of_file(&self.folder.join("central.pem"))?)
    }

    /// Returns the key by which gateways know central on the datagram link.
    pub(crate) fn datagram_key(&self) -> PrivateKey {
        self.datagram_key.clone()
    }

    /// Writes a gateway's credentials into `out`, and records them. A certificate is `ca.pem`, `gateway.pem`
    /// and `gateway.key`, and a datagram key is [`DATAGRAM_KEY_FILE`]. Earlier credentials stay as they are.
    pub fn issue(&self, store: &Store, gateway: &str, kinds: CredentialKinds, out: &Path) -> Result<()> {
        check_id(gateway)?;
        let has_certificate = kinds == CredentialKinds::CertificateAndDatagramKey;
        let holds = |file| out.join(file).exists();
        let is_taken =
            holds(DATAGRAM_KEY_FILE) || holds("subscriber.key") || (has_certificate && holds("gateway.key"));
        ensure!(!is_taken, "{} holds a credential already; choose another folder with --out", out.display());
        create_private_folder(out)?;
        let mut fingerprints = vec![self.write_datagram_key(gateway, out)?];
        if has_certificate {
            fingerprints.push(self.sign(client_params(gateway)?, out, "gateway")?);
            fs::copy(self.folder.join("ca.pem"), out.join("ca.pem"))?;
        }
        store.write(|tx| fingerprints.iter().try_for_each(|each| credentials::add(tx, gateway, each)))
    }

    /// Writes `ca.pem`, `subscriber.pem` and `subscriber.key` into `out`, and returns the certificate's fingerprint.
    /// The folder is handed over whole, so it must hold nothing else.
    pub(super) fn write_subscriber_files(&self, common_name: &str, out: &Path) -> Result<Fingerprint> {
        create_private_folder(out)?;
        let mut entries = fs::read_dir(out).with_context(|| format!("cannot read {}", out.display()))?;
        ensure!(entries.next().is_none(), "{} is not empty; choose another folder with --out", out.display());
        fs::copy(self.folder.join("ca.pem"), out.join("ca.pem"))
            .with_context(|| format!("cannot copy ca.pem into {}", out.display()))?;
        self.sign(client_params(common_name)?, out, "subscriber")
    }

    /// Returns a certificate with which central connects to an existing broker as a gateway or a sink, so that
    /// the broker applies that user's own rights. Its key is never written down.
    pub(crate) fn proxy_identity(&self, user: &str) -> Result<Identity> {
        let key = KeyPair::generate()?;
        let certificate = client_params(user)?.signed_by(&key, &self.issuer)?;
        Ok(Identity::from_der(certificate.der().to_vec(), key.serialize_der())?)
    }

    /// Returns, in DER, a gateway's certificate for a key that it has made itself.
    pub(crate) fn certify(&self, user: &str, public_key: &[u8]) -> Result<Vec<u8>> {
        const POINT_BYTES: usize = 65;
        ensure!(public_key.len() == POINT_BYTES, "the gateway's public key is malformed");
        Ok(client_params(user)?.signed_by(&GatewayKey(public_key), &self.issuer)?.der().to_vec())
    }

    /// Returns what a box needs to reach the broker with an invitation. Any broker refuses it once that has expired.
    pub(crate) fn invitation_tls(&self, channel: &str, expires: Time) -> Result<InvitationTls> {
        let key = KeyPair::generate()?;
        let mut params = client_params(&invitation_user(channel))?;
        params.not_after = params.not_before + from_nanos(expires);
        Ok(InvitationTls {
            authority: pem::parse(fs::read(self.folder.join("ca.pem"))?)?.into_contents().into(),
            server_name: CENTRAL_NAME.into(),
            certificate: params.signed_by(&key, &self.issuer)?.der().to_vec().into(),
            key: key.serialize_der().into(),
        })
    }

    /// Writes a new datagram key into `folder`, with the gateway's id and central's public key.
    fn write_datagram_key(&self, gateway: &str, folder: &Path) -> Result<Fingerprint> {
        let key = PrivateKey::generate()?;
        let text = datagram_key_file(gateway, &key.to_text(), &self.datagram_key.public_key().to_string());
        write_private(&folder.join(DATAGRAM_KEY_FILE), &text)?;
        Ok(key_fingerprint(&key.public_key()))
    }

    /// Writes a new key and its certificate into `folder`, as `<stem>.key` and `<stem>.pem`.
    fn sign(&self, mut params: CertificateParams, folder: &Path, stem: &str) -> Result<Fingerprint> {
        let key = KeyPair::generate()?;
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer)?;
        write_private(&folder.join(format!("{stem}.key")), &key.serialize_pem())?;
        write_private(&folder.join(format!("{stem}.pem")), &certificate.pem())?;
        Ok(fingerprint(certificate.der()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_datagram_key_of_an_authority_never_changes() {
        for line_end in ["\n", "\r\n"] {
            let file =
                ["-----BEGIN TEST-----", "bm90IGEgcmVhbCBrZXk=", "-----END TEST-----", ""].join(line_end);
            assert_eq!(
                derive_datagram_key(&file).unwrap().to_text(),
                "TOy4b7FfmLMjLM0Xb8OS0YynYYqJMJvb/6sE/3dSY+8="
            );
        }
    }
}
