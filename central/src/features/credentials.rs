//! Central's own certificate authority, and the credentials that it issues.
//!
//! A gateway's credential is a TLS client certificate with the gateway's id as its name. The store
//! keeps each certificate's fingerprint, by which it can be revoked. The authority's own keys are
//! files in central's data folder, so this is the one feature that reads and writes files.

use std::fmt::Write as _;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use weir_cdm::control;
use weir_cdm::topic::check_name;
use weir_mqtt::broker::Access;
use weir_mqtt::tls::{Fingerprint, TlsFiles, fingerprint};

use crate::database::{Reader, Store};
use crate::repository::credentials;

/// The name in central's certificate. Gateways expect it whatever address they dial.
pub const CENTRAL_NAME: &str = "weir-central";

/// The certificate authority that signs central's and gateways' certificates.
pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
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
        let key = KeyPair::from_pem(
            &fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?,
        )?;
        Ok(Self { folder, issuer: Issuer::new(params, key) })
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
        Self { folder: draft.clone(), issuer: Issuer::new(params, key) }.sign(central, &draft, "central")?;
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

    /// Writes `ca.pem`, `gateway.pem` and `gateway.key` into `out`, and records the certificate.
    pub fn issue(&self, store: &Store, gateway: &str, out: &Path) -> Result<()> {
        check_name("a gateway's id", gateway).map_err(|error| anyhow!(error))?;
        ensure!(
            gateway != CENTRAL_NAME && !gateway.contains('%'),
            "a gateway with a certificate cannot be called {CENTRAL_NAME} or have % in its id"
        );
        ensure!(
            !out.join("gateway.key").exists(),
            "{} holds a credential already; choose another folder with --out",
            out.display()
        );
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(out)
            .with_context(|| format!("cannot create {}", out.display()))?;
        let mut params = certificate_params(gateway, Vec::new())?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = self.sign(params, out, "gateway")?;
        fs::copy(self.folder.join("ca.pem"), out.join("ca.pem"))?;
        store.write(|tx| credentials::add(tx, gateway, &certificate))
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

/// Returns a gateway's rights at the embedded broker: to publish as itself, and to read its own control topics.
pub(crate) fn access(gateway: &str) -> Access {
    let publish = vec![format!("cdm/{gateway}"), control::status_topic(gateway)];
    Access::Within { owner: gateway.into(), publish, subscribe: vec![control::control_topic(gateway)] }
}

/// Returns the same rights as an ACL file for Mosquitto, where a certificate's name is its user name.
pub fn mosquitto_acl(db: &Reader) -> Result<String> {
    let mut acl = format!(
        "# Written by `weir gateway acl`. Write it again after adding or revoking a gateway.\n\nuser {CENTRAL_NAME}\n"
    );
    acl.push_str("topic read cdm/#\ntopic read status/#\ntopic write control/#\ntopic readwrite results/#\ntopic readwrite centrals/#\n");
    for own in credentials::all(db)?.chunk_by(|a, b| a.gateway == b.gateway) {
        let gateway = &own[0].gateway;
        match own.iter().filter(|credential| credential.revoked).count() {
            0 => write!(
                acl,
                "\nuser {gateway}\ntopic write cdm/{gateway}/+\ntopic write status/{gateway}\ntopic read control/{gateway}/#\n"
            )?,
            revoked if revoked < own.len() => tracing::warn!(
                "{gateway} is left out: Mosquitto cannot tell its revoked certificate from its new one, so give the gateway a new id"
            ),
            _ => {}
        }
    }
    Ok(acl)
}
