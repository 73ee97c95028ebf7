//! Which certificates each end of a connection accepts, over TLS 1.2 and 1.3.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, NameConstraints, SigningKey, date_time_ymd,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weir_mqtt::tls::{TlsFiles, provider};
use x509_cert::der::asn1::BitString;
use x509_cert::der::{Decode, Encode};

const HOST: &str = "broker.example.org";

/// A certificate and a key, which is the certificate's own unless a test swaps it.
struct Identity {
    params: CertificateParams,
    der: CertificateDer<'static>,
    key: KeyPair,
}

/// Has a common name and no extensions.
fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn changed(mut params: CertificateParams, change: impl FnOnce(&mut CertificateParams)) -> CertificateParams {
    change(&mut params);
    params
}

fn ca(name: &str) -> CertificateParams {
    changed(named(name), |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
}

/// Follows the web's rules for `host`.
fn leaf(host: &str) -> CertificateParams {
    changed(CertificateParams::new([host.to_owned()]).unwrap(), |params| {
        params.distinguished_name = named(host).distinguished_name;
        params.is_ca = IsCa::ExplicitNoCa;
    })
}

impl Identity {
    fn self_signed(params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { der: params.self_signed(&key).unwrap().into(), params, key }
    }

    fn issue(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let der = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap().into();
        Self { params, der, key }
    }

    fn issue_version_1(&self, params: CertificateParams) -> Self {
        let issued = self.issue(params);
        let mut certificate = x509_cert::Certificate::from_der(&issued.der).unwrap();
        certificate.tbs_certificate.version = x509_cert::Version::V1;
        certificate.tbs_certificate.extensions = None;
        let signature = self.key.sign(&certificate.tbs_certificate.to_der().unwrap()).unwrap();
        certificate.signature = BitString::from_bytes(&signature).unwrap();
        Self { der: certificate.to_der().unwrap().into(), ..issued }
    }

    /// One certificate of each kind that takes its own way through the verifier.
    fn issue_each_kind(&self, change: impl Fn(&mut CertificateParams)) -> [Self; 4] {
        [
            self.issue(changed(leaf(HOST), &change)),
            self.issue(changed(named(HOST), &change)),
            self.issue(changed(ca(HOST), &change)),
            self.issue_version_1(changed(named(HOST), &change)),
        ]
    }

    fn pem(&self) -> String {
        pem::encode(&pem::Pem::new("CERTIFICATE", self.der.to_vec()))
    }
}

/// The side that is being verified. It sends its chain, and signs with the key of the first.
fn presenting(chain: &[&Identity]) -> Arc<SingleCertAndKey> {
    let key = PrivateKeyDer::Pkcs8(chain[0].key.serialize_der().into());
    let key = provider().key_provider.load_private_key(key).unwrap();
    Arc::new(CertifiedKey::new(chain.iter().map(|identity| identity.der.clone()).collect(), key).into())
}

fn folder_trusting(listed: &[&Identity]) -> (tempfile::TempDir, TlsFiles) {
    let folder = tempfile::tempdir().unwrap();
    let pem: String = listed.iter().map(|identity| identity.pem()).collect();
    std::fs::write(folder.path().join("ca.crt"), pem).unwrap();
    (folder, TlsFiles { ca: Some("ca.crt".into()), ..TlsFiles::default() })
}

async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (client, listener.accept().await.unwrap().0)
}

async fn verify_server(
    listed: &[&Identity],
    chain: &[&Identity],
    version: &'static SupportedProtocolVersion,
) -> Result<(), String> {
    let (folder, files) = folder_trusting(listed);
    let connector = TlsConnector::from(Arc::new(files.client_config(folder.path()).unwrap()));
    let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
    let config = builder.with_no_client_auth().with_cert_resolver(presenting(chain));
    let (client, server) = socket_pair().await;
    let (outcome, _) = tokio::join!(
        connector.connect(HOST.try_into().unwrap(), client),
        TlsAcceptor::from(Arc::new(config)).accept(server)
    );
    outcome.map(drop).map_err(|error| error.to_string())
}

async fn verify_client(
    listed: &[&Identity],
    chain: &[&Identity],
    version: &'static SupportedProtocolVersion,
) -> Result<(), String> {
    let (folder, files) = folder_trusting(listed);
    let own = Identity::self_signed(leaf(HOST));
    std::fs::write(folder.path().join("own.crt"), own.pem()).unwrap();
    std::fs::write(folder.path().join("own.key"), own.key.serialize_pem()).unwrap();
    let files = TlsFiles { cert: Some("own.crt".into()), key: Some("own.key".into()), ..files };
    let acceptor = files.server(folder.path()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(own.der).unwrap();
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
    let builder = builder.with_root_certificates(roots);
    let config = match chain {
        [] => builder.with_no_client_auth(),
        chain => builder.with_client_cert_resolver(presenting(chain)),
    };
    let (client, server) = socket_pair().await;
    let (outcome, _) = tokio::join!(
        acceptor.accept(server),
        TlsConnector::from(Arc::new(config)).connect(HOST.try_into().unwrap(), client)
    );
    outcome.map(drop).map_err(|error| error.to_string())
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Server,
    Client,
}

const BOTH: &[Role] = &[Role::Server, Role::Client];

/// `expected` has a part of the error, if the chain must be refused.
#[track_caller]
fn check(roles: &[Role], listed: &[&Identity], chain: &[&Identity], expected: Result<(), &str>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for role in roles {
        for version in [&TLS12, &TLS13] {
            let outcome = match role {
                Role::Server => runtime.block_on(verify_server(listed, chain, version)),
                Role::Client => runtime.block_on(verify_client(listed, chain, version)),
            };
            let is_as_expected = match (&outcome, expected) {
                (Ok(()), Ok(())) => true,
                (Err(error), Err(part)) => error.to_lowercase().contains(&part.to_lowercase()),
                _ => false,
            };
            assert!(is_as_expected, "{role:?} over {version:?}: {outcome:?}, and not {expected:?}");
        }
    }
}

#[test]
fn each_kind_is_accepted_if_it_or_its_issuer_is_listed() {
    let root = Identity::self_signed(ca("root"));
    for identity in root.issue_each_kind(|_| {}) {
        check(BOTH, &[&root], &[&identity], Ok(()));
        check(BOTH, &[&identity], &[&identity], Ok(()));
    }
    for identity in [leaf(HOST), named(HOST), ca(HOST)].map(Identity::self_signed) {
        check(BOTH, &[&identity], &[&identity], Ok(()));
        check(BOTH, &[&root], &[&identity], Err("self-signed"));
    }
}

#[test]
fn a_client_without_a_certificate_is_refused() {
    let (root, device) = (Identity::self_signed(ca("root")), Identity::self_signed(leaf("device")));
    for listed in [&root, &device] {
        check(&[Role::Client], &[listed], &[], Err("no certificates"));
    }
}

#[test]
fn a_good_certificate_is_refused_from_a_peer_that_lacks_its_key() {
    let root = Identity::self_signed(ca("root"));
    for identity in root.issue_each_kind(|_| {}) {
        let copy = Identity { key: KeyPair::generate().unwrap(), ..identity };
        check(BOTH, &[&root], &[&copy], Err("BadSignature"));
        check(BOTH, &[&copy], &[&copy], Err("BadSignature"));
    }
}

#[test]
fn another_ca_is_not_trusted_even_if_it_has_the_same_name_and_is_sent_along() {
    let root = Identity::self_signed(ca("root"));
    for (name, cause) in [("other", "issuer"), ("root", "signature")] {
        let other = Identity::self_signed(ca(name));
        for identity in other.issue_each_kind(|_| {}) {
            check(BOTH, &[&root], &[&identity, &other], Err(cause));
        }
    }
}

#[test]
fn a_certificate_that_is_no_ca_vouches_for_no_other_even_if_it_is_listed() {
    let root = Identity::self_signed(ca("root"));
    let devices = [
        root.issue(leaf("device")),
        root.issue_version_1(named("device")),
        Identity::self_signed(leaf("device")),
    ];
    for device in &devices {
        for identity in device.issue_each_kind(|_| {}) {
            check(BOTH, &[&root, device], &[&identity, device], Err("certificate"));
        }
    }
}

#[test]
fn dates_hold_for_each_kind_even_if_it_is_listed() {
    let root = Identity::self_signed(ca("root"));
    let expired = root.issue_each_kind(|params| params.not_after = date_time_ymd(2001, 1, 1));
    let early = root.issue_each_kind(|params| params.not_before = date_time_ymd(3001, 1, 1));
    for (identities, cause) in [(expired, "expired"), (early, "yet")] {
        for identity in identities {
            check(BOTH, &[&root], &[&identity], Err(cause));
            check(BOTH, &[&identity], &[&identity], Err(cause));
        }
    }
}

#[test]
fn a_purpose_and_an_unknown_critical_extension_hold_even_if_it_is_listed() {
    let root = Identity::self_signed(ca("root"));
    let mut unknown = CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32473, 1], vec![5, 0]);
    unknown.set_criticality(true);
    let only = |purpose: ExtendedKeyUsagePurpose| {
        root.issue_each_kind(|params| params.extended_key_usages = vec![purpose.clone()])
    };
    for (roles, identities) in [
        (&[Role::Server][..], only(ExtendedKeyUsagePurpose::ClientAuth)),
        (&[Role::Client], only(ExtendedKeyUsagePurpose::ServerAuth)),
        (BOTH, root.issue_each_kind(|params| params.custom_extensions = vec![unknown.clone()])),
    ] {
        // The last is of version 1, which has no extensions.
        for identity in &identities[..3] {
            check(roles, &[&root], &[identity], Err("invalid peer certificate"));
            check(roles, &[identity], &[identity], Err("invalid peer certificate"));
        }
    }
}

#[test]
fn a_server_needs_the_hosts_name_even_if_it_is_listed() {
    let root = Identity::self_signed(ca("root"));
    for (name, expected) in [
        ("BROKER.example.org", Ok(())),
        ("*.example.org", Ok(())),
        ("*.org", Err("common name")),
        ("*", Err("common name")),
        ("example.org", Err("common name")),
        ("broker.example.org\0.example.net", Err("common name")),
    ] {
        for identity in [root.issue(named(name)), root.issue(ca(name)), root.issue_version_1(named(name))] {
            check(&[Role::Server], &[&root], &[&identity], expected);
            check(&[Role::Server], &[&identity], &[&identity], expected);
        }
    }
    let elsewhere = changed(leaf("example.net"), |params| {
        params.distinguished_name = named(HOST).distinguished_name;
    });
    check(&[Role::Server], &[&root], &[&root.issue(elsewhere)], Err("not valid for name"));
}

#[test]
fn no_kind_gets_round_a_name_constraint() {
    let constrained = changed(ca("constrained"), |params| {
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("example.net".into())],
            excluded_subtrees: Vec::new(),
        });
    });
    let root = Identity::self_signed(ca("root"));
    let issuer = root.issue(constrained);
    for identity in issuer.issue_each_kind(|_| {}) {
        check(&[Role::Server], &[&issuer], &[&identity], Err("certificate"));
        check(&[Role::Server], &[&root], &[&identity, &issuer], Err("certificate"));
    }
}
