//! The files of a box that is being enrolled. They are gathered in a draft folder, which takes the place of the
//! credentials' folder once central has admitted the box.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use weir_cdm::control::enrollment::{Admission, Application, Invitation, datagram_key_file};
use weir_datagram::PrivateKey;
use weir_mqtt::tls::TlsFiles;

/// The name of the credentials' folder, which is beside the config file.
pub(super) const FOLDER: &str = "credentials";
const INVITATION_CERTIFICATE: &str = "invitation.pem";
const INVITATION_KEY: &str = "invitation.key";

pub(super) struct Credentials {
    pub draft: PathBuf,
    public_key: Vec<u8>,
    datagram_key: PrivateKey,
}

impl Credentials {
    /// Writes the invitation's files and new keys into a draft folder in `parent`. The keys of an earlier attempt stay.
    pub fn prepare(parent: &Path, invitation: &Invitation) -> Result<Self> {
        let draft = parent.join(FOLDER).with_extension("new");
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&draft);
        created.with_context(|| format!("cannot create {}", draft.display()))?;
        if let Some(tls) = &invitation.tls {
            write_pem(&draft.join("ca.pem"), "CERTIFICATE", &tls.authority)?;
            write_pem(&draft.join(INVITATION_CERTIFICATE), "CERTIFICATE", &tls.certificate)?;
            write_pem(&draft.join(INVITATION_KEY), "PRIVATE KEY", &tls.key)?;
        }
        let (key_path, random) = (draft.join("gateway.key"), SystemRandom::new());
        if !key_path.exists() {
            let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &random)
                .map_err(|_| anyhow!("the system gives no random numbers"))?;
            write_pem(&key_path, "PRIVATE KEY", key.as_ref())?;
        }
        let damaged = || format!("{} is damaged; remove it", key_path.display());
        let pem = pem::parse(fs::read(&key_path)?).with_context(damaged)?;
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, pem.contents(), &random)
            .map_err(|_| anyhow!(damaged()))?;
        Ok(Self {
            public_key: key.public_key().as_ref().into(),
            datagram_key: draft_datagram_key(&draft)?,
            draft,
        })
    }

    /// Returns the TLS settings of the exchange, with paths that start at the draft folder.
    pub fn invitation_tls(invitation: &Invitation) -> Option<TlsFiles> {
        invitation.tls.as_ref().map(|tls| TlsFiles {
            ca: Some("ca.pem".into()),
            cert: Some(INVITATION_CERTIFICATE.into()),
            key: Some(INVITATION_KEY.into()),
            server_name: Some(tls.server_name.clone()),
            alpn: None,
        })
    }

    pub fn application(&self, invitation: &Invitation, has_state: bool) -> Application {
        Application {
            secret: invitation.secret.clone(),
            public_key: self.public_key.clone().into(),
            datagram_key: self.datagram_key.public_key().to_string(),
            has_state,
        }
    }

    /// Adds what central has issued, moves the files into the credentials' folder, and returns that.
    pub fn complete(self, id: &str, admission: &Admission) -> Result<PathBuf> {
        if let Some(certificate) = &admission.certificate {
            write_pem(&self.draft.join("gateway.pem"), "CERTIFICATE", certificate)?;
        }
        if let Some(central_key) = &admission.central_datagram_key {
            let text = datagram_key_file(id, &self.datagram_key.to_text(), central_key);
            write_private(&self.draft.join("datagram.key"), &text)?;
        }
        let folder = self.draft.with_extension("");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        for name in ["ca.pem", "gateway.pem", "datagram.key", "gateway.key"] {
            if self.draft.join(name).exists() {
                fs::rename(self.draft.join(name), folder.join(name))?;
            }
        }
        fs::remove_dir_all(&self.draft)?;
        Ok(folder)
    }
}

fn draft_datagram_key(draft: &Path) -> Result<PrivateKey> {
    let path = draft.join("datagram.draft");
    if !path.exists() {
        write_private(&path, &PrivateKey::generate()?.to_text())?;
    }
    fs::read_to_string(&path)?.parse().map_err(|_| anyhow!("{} is damaged; remove it", path.display()))
}

fn write_pem(path: &Path, label: &str, der: &[u8]) -> Result<()> {
    write_private(path, &pem::encode(&pem::Pem::new(label, der)))
}

fn write_private(path: &Path, text: &str) -> Result<()> {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
