//! Certificates made by Mosquitto's and PostgreSQL's own recipes.

use weir_mqtt::link::Dialer;
use weir_mqtt::tls::TlsFiles;
use weir_testkit::postgres::Server;
use weir_testkit::{await_port, block_on, free_port};

use crate::support::readings::POLICY;
use crate::support::{Process, Site};

#[track_caller]
fn shell(site: &Site, script: &str) {
    site.attempt("sh", &["-ec", script]).unwrap_or_else(|error| panic!("{script}\n{error}"));
}

/// Makes `NAME.crt` and `NAME.key`, as PostgreSQL's manual does for a server and mosquitto-tls(7) for a CA.
fn self_signed(site: &Site, name: &str, common_name: &str) {
    shell(
        site,
        &format!(
            "openssl req -new -x509 -days 365 -nodes -text -out {name}.crt -keyout {name}.key -subj /CN={common_name}"
        ),
    );
}

/// Follows mosquitto-tls(7). With no `options`, OpenSSL 3.0 and 3.1 write a certificate of version 1.
fn signed(site: &Site, name: &str, common_name: &str, ca: &str, options: &str) {
    shell(
        site,
        &format!(
            "openssl genrsa -out {name}.key 2048
             openssl req -out {name}.csr -key {name}.key -new -subj /CN={common_name}
             openssl x509 -req -in {name}.csr -CA {ca}.crt -CAkey {ca}.key -CAcreateserial -out {name}.crt -days 365 {options}"
        ),
    );
}

fn site_with_ca() -> Site {
    let site = Site::new(POLICY);
    self_signed(&site, "ca", "authority");
    site.write("leaf.ext", "basicConstraints = CA:FALSE\n");
    site
}

/// Runs the command that an error gives between backquotes.
#[track_caller]
fn mend(site: &Site, error: &str) {
    shell(site, error.split('`').nth(1).unwrap_or_else(|| panic!("no command in: {error}")));
}

fn mosquitto(site: &Site, port: u16, settings: &str) -> Process {
    site.mosquitto(
        port,
        &format!("allow_anonymous true\ncafile ca.crt\ncertfile server.crt\nkeyfile server.key\n{settings}"),
    )
}

fn trusting(ca: &str) -> TlsFiles {
    TlsFiles { ca: Some(ca.into()), ..TlsFiles::default() }
}

fn connect(site: &Site, host: &str, port: u16, files: &TlsFiles) -> Result<(), String> {
    let url = format!("mqtts://{host}:{port}").parse().unwrap();
    let dialer =
        Dialer::new(url, "test".into(), Some(files), &site.path("")).map_err(|error| error.to_string())?;
    block_on(dialer.connect()).map(drop).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(outcome: Result<impl std::fmt::Debug, String>, cause: &str) -> String {
    let error = outcome.unwrap_err();
    assert!(error.contains(cause), "{error}");
    error
}

#[test]
fn a_gateway_and_central_meet_at_a_mosquitto_with_its_own_recipe() {
    let site = site_with_ca();
    signed(&site, "server", "localhost", "ca", "");
    signed(&site, "client", "client", "ca", "");
    let _broker = mosquitto(&site, site.broker, "require_certificate true");
    let tls = format!(
        "url = 'mqtts://localhost:{}'\ntls = {{ ca = 'ca.crt', cert = 'client.crt', key = 'client.key' }}",
        site.broker
    );
    site.edit("central.toml", &format!("listen = '127.0.0.1:{}'", site.broker), &tls);
    site.edit("gateway.toml", &format!("url = 'mqtt://127.0.0.1:{}'", site.broker), &tls);
    let _services = [site.central(), site.gateway()];
    shell(
        &site,
        &format!("mosquitto_pub -h 127.0.0.1 -p {} -q 1 -t sdm/pump/a -m '{{\"flow\":7}}'", site.local),
    );
    site.await_value("SELECT sum(flow) FROM pump", 7);
}

#[test]
fn devices_get_into_the_embedded_broker_with_a_signed_or_a_listed_certificate_and_no_other() {
    let site = site_with_ca();
    signed(&site, "server", "localhost", "ca", "");
    signed(&site, "version1", "device", "ca", "");
    signed(&site, "version3", "device", "ca", "-extfile leaf.ext");
    signed(&site, "expired", "device", "ca", "-days -1");
    self_signed(&site, "listed", "listed");
    self_signed(&site, "unlisted", "listed");
    self_signed(&site, "forger", "authority");
    signed(&site, "forged", "device", "forger", "");
    shell(&site, "cat ca.crt listed.crt > devices.crt");
    site.edit(
        "gateway.toml",
        "[uplink]",
        "tls = { ca = 'devices.crt', cert = 'server.crt', key = 'server.key' }\n[uplink]",
    );
    let (_central, gateway) = (site.central(), site.gateway());
    let send = |name: &str| {
        let line = format!(
            "-h localhost -p {} --cafile ca.crt --cert {name}.crt --key {name}.key -q 1 -t sdm/pump/a -m {{\"flow\":1}}",
            site.local
        );
        site.attempt("mosquitto_pub", &line.split(' ').collect::<Vec<_>>())
    };
    for (name, cause) in
        [("expired", "Expired"), ("unlisted", "self-signed"), ("forged", "another key made it")]
    {
        send(name).unwrap_err();
        gateway.await_log(cause);
    }
    for name in ["version1", "version3", "listed"] {
        send(name).unwrap();
    }
    site.await_value("SELECT count(flow) FROM pump", 3);
}

#[test]
fn a_servers_common_name_counts_and_the_command_for_a_wrong_one_mends_it() {
    for options in ["", "-extfile leaf.ext"] {
        let (site, port) = (site_with_ca(), free_port());
        signed(&site, "server", "localhost", "ca", options);
        self_signed(&site, "other", "authority");
        let broker = mosquitto(&site, port, "");
        connect(&site, "localhost", port, &trusting("ca.crt")).unwrap();
        connect(&site, "localhost", port, &trusting("server.crt")).unwrap();
        assert_refused(connect(&site, "localhost", port, &trusting("other.crt")), "certificate");
        let error = assert_refused(connect(&site, "127.0.0.1", port, &trusting("ca.crt")), "subjectAltName");
        mend(&site, &error);
        drop(broker);
        let _broker = mosquitto(&site, port, "");
        connect(&site, "127.0.0.1", port, &trusting("ca.crt")).unwrap();
    }
}

#[test]
fn a_common_name_does_not_count_beside_other_names_or_for_a_clients_certificate() {
    let site = site_with_ca();
    for (extension, cause) in [
        ("subjectAltName = DNS:elsewhere", "not valid for name"),
        ("extendedKeyUsage = clientAuth", "server authentication"),
        ("extendedKeyUsage = clientAuth\nbasicConstraints = CA:TRUE", "InvalidPurpose"),
    ] {
        site.write("leaf.ext", extension);
        signed(&site, "server", "localhost", "ca", "-extfile leaf.ext");
        let port = free_port();
        let _broker = mosquitto(&site, port, "");
        assert_refused(connect(&site, "localhost", port, &trusting("ca.crt")), cause);
    }
}

#[test]
fn the_commands_for_an_encrypted_key_and_a_missing_intermediate_mend_them() {
    let (site, port) = (site_with_ca(), free_port());
    site.write("issuer.ext", "basicConstraints = critical, CA:TRUE\n");
    signed(&site, "issuer", "intermediate", "ca", "-extfile issuer.ext");
    signed(&site, "server", "localhost", "issuer", "");
    signed(&site, "client", "client", "ca", "");
    shell(&site, "openssl rsa -des3 -passout pass:secret -in client.key -out locked.key");
    let _broker = mosquitto(&site, port, "require_certificate true");
    let with_key =
        |key: &str| TlsFiles { cert: Some("client.crt".into()), key: Some(key.into()), ..trusting("ca.crt") };

    assert_refused(connect(&site, "localhost", port, &with_key("server.key")), "cannot be used together");
    let error = assert_refused(connect(&site, "localhost", port, &with_key("locked.key")), "passphrase");
    mend(&site, &error.replace("openssl pkey", "openssl pkey -passin pass:secret"));
    let files = with_key("locked.key.plain");
    mend(&site, &assert_refused(connect(&site, "localhost", port, &files), "CN=intermediate"));
    connect(&site, "localhost", port, &files).unwrap();
}

#[test]
fn postgresqls_self_signed_certificate_works_once_it_is_named() {
    let site = Site::new(POLICY);
    self_signed(&site, "server", "localhost");
    self_signed(&site, "ca", "localhost");
    let server = Server::start(&["server.crt", "server.key"].map(|name| (name, site.read(name))));
    let by_address = server.database();
    let by_name = by_address.replace("127.0.0.1", "localhost");
    site.write("limits.csv", "device,most\na,1\n");
    let import = |url: &str, settings: &str| {
        site.attempt("weir", &["table", "import", "limits.csv", "--db", &format!("{url}?{settings}")])
    };
    for mode in ["require", "verify-ca", "verify-full"] {
        import(&by_name, &format!("sslmode={mode}&sslrootcert=server.crt")).unwrap();
    }
    assert_refused(import(&by_name, "sslmode=require"), "self-signed");
    mend(&site, &assert_refused(import(&by_name, "sslrootcert=ca.crt"), "self-signed"));
    import(&by_name, "sslrootcert=ca.crt").unwrap();

    mend(&site, &assert_refused(import(&by_address, "sslrootcert=server.crt"), "subjectAltName"));
    let server = Server::start(&["server.crt", "server.key"].map(|name| (name, site.read(name))));
    import(&server.database(), "sslrootcert=server.crt").unwrap();
}

#[test]
fn postgresqls_recipe_for_a_root_and_a_server_works() {
    let site = Site::new(POLICY);
    site.write("root.ext", "basicConstraints = critical, CA:TRUE\n");
    shell(
        &site,
        "openssl req -new -nodes -text -out root.csr -keyout root.key -subj /CN=root
         openssl x509 -req -in root.csr -text -days 3650 -extfile root.ext -signkey root.key -out root.crt",
    );
    signed(&site, "server", "localhost", "root", "-text");
    let server = Server::start(&["server.crt", "server.key"].map(|name| (name, site.read(name))));
    let url = server.database().replace("127.0.0.1", "localhost");
    site.write("limits.csv", "device,most\na,1\n");
    site.weir(&format!("table import limits.csv --db {url}?sslmode=verify-full&sslrootcert=root.crt"));
}

#[test]
fn alpn_and_certificates_of_version_1_work_over_tls_1_2() {
    let (site, port) = (site_with_ca(), free_port());
    signed(&site, "server", "localhost", "ca", "");
    signed(&site, "client", "client", "ca", "");
    let line = format!(
        "-oL openssl s_server -accept 127.0.0.1:{port} -rev -tls1_2 -alpn x-amzn-mqtt-ca \
         -cert server.crt -key server.key -CAfile ca.crt -Verify 1 -verify_return_error"
    );
    let server = site.spawn("stdbuf", &line.split(' ').collect::<Vec<_>>());
    await_port(port);
    let tls = format!(
        "url = 'mqtts://localhost:{port}'\ntls = {{ ca = 'ca.crt', cert = 'client.crt', key = 'client.key', alpn = 'x-amzn-mqtt-ca' }}"
    );
    site.edit("gateway.toml", &format!("url = 'mqtt://127.0.0.1:{}'", site.broker), &tls);
    let _gateway = site.gateway();
    server.await_log("ALPN protocols selected: x-amzn-mqtt-ca");
    server.await_log("Protocol version: TLSv1.2");
}
