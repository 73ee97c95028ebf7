//! Central's own certificate authority, and the credentials that it issues.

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

use crate::store::Store;

/// The name in central's certificate. Gateways expect it whatever address they dial.
pub const CENTRAL_NAME: &str = "weir-central";

pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

/// Writes a file that only its owner can read. It must not exist.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let written =
        fs::File::options().write(true).create_new(true).mode(0o600).open(path).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_all()
        });
    written.with_context(|| format!("cannot create {}", path.display()))
}

/// Certificates run from 1970 to 4096, so that none fails in the field for age or for an unset
/// clock. They are withdrawn by revoking them.
fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

impl Authority {
    /// Makes the authority, and central's own certificate, the first time.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let folder = std::path::absolute(data_dir.join("authority"))?;
        let mut params = named("Weir authority", Vec::new())?;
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

    /// The folder appears whole or not at all.
    fn create(folder: &Path, params: CertificateParams) -> Result<()> {
        let draft = folder.with_extension(std::process::id().to_string());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
        let key = KeyPair::generate()?;
        write_private(&draft.join("ca.key"), &key.serialize_pem())?;
        write_private(&draft.join("ca.pem"), &params.self_signed(&key)?.pem())?;
        let mut central =
            named(CENTRAL_NAME, [CENTRAL_NAME, "localhost", "127.0.0.1", "::1"].map(String::from).into())?;
        central.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Self { folder: draft.clone(), issuer: Issuer::new(params, key) }.sign(central, &draft, "central")?;
        if fs::rename(&draft, folder).is_err() && folder.exists() {
            fs::remove_dir_all(&draft)?;
        }
        Ok(())
    }

    /// Central's certificate, which serves as a server's and as a client's.
    pub fn central_files(&self) -> TlsFiles {
        let file = |name| Some(self.folder.join(name));
        TlsFiles {
            ca: file("ca.pem"),
            cert: file("central.pem"),
            key: file("central.key"),
            server_name: Some(CENTRAL_NAME.into()),
            alpn: None,
        }
    }

    pub fn central_fingerprint(&self) -> Result<Fingerprint> {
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
        let mut params = named(gateway, Vec::new())?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = self.sign(params, out, "gateway")?;
        fs::copy(self.folder.join("ca.pem"), out.join("ca.pem"))?;
        store.write(|tables| tables.add_credential(gateway, &certificate))
    }

    fn sign(&self, mut params: CertificateParams, folder: &Path, stem: &str) -> Result<Fingerprint> {
        let key = KeyPair::generate()?;
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer)?;
        write_private(&folder.join(format!("{stem}.key")), &key.serialize_pem())?;
        write_private(&folder.join(format!("{stem}.pem")), &certificate.pem())?;
        Ok(fingerprint(certificate.der()))
    }
}

/// A gateway may publish only as itself, and read only its own control topics.
pub fn access(gateway: &str) -> Access {
    let publish = vec![format!("cdm/{gateway}"), control::status_topic(gateway)];
    Access::Within { owner: gateway.into(), publish, subscribe: vec![control::control_topic(gateway)] }
}

/// The same rules for Mosquitto, where a certificate's name is its user name.
pub fn mosquitto_acl(store: &Store) -> Result<String> {
    let mut acl = format!(
        "# Written by `weir gateway acl`. Write it again after adding or revoking a gateway.\n\nuser {CENTRAL_NAME}\n"
    );
    acl.push_str("topic read cdm/#\ntopic read status/#\ntopic write control/#\ntopic readwrite results/#\ntopic readwrite centrals/#\n");
    let credentials = store.credentials()?;
    for own in credentials.chunk_by(|a, b| a.0 == b.0) {
        let gateway = &own[0].0;
        match own.iter().filter(|(_, _, revoked)| *revoked).count() {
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
