//! Subscribers' certificates on the embedded broker.

use std::os::unix::fs::PermissionsExt;

use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Link, Received};
use weir_mqtt::tls::TlsFiles;
use weir_testkit::block_on;

use crate::live::flows;
use crate::support::Site;
use crate::support::readings::POLICY;

fn site_with_certificates() -> Site {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site
}

/// `files` is the path of a certificate and its key, without their extensions. All dialers have the same client id.
fn dialer_with(site: &Site, files: &str, filters: &[&str]) -> Dialer {
    let tls = TlsFiles {
        ca: Some(site.path(files).with_file_name("ca.pem")),
        cert: Some(format!("{files}.pem").into()),
        key: Some(format!("{files}.key").into()),
        ..TlsFiles::default()
    };
    let url = format!("mqtts://127.0.0.1:{}", site.broker).parse().unwrap();
    let mut dialer = Dialer::new(url, "weir-site-1".into(), Some(&tls), &site.path("")).unwrap();
    dialer.filters = filters.iter().map(ToString::to_string).collect();
    dialer
}

fn subscriber(site: &Site, name: &str, filters: &[&str]) -> Dialer {
    dialer_with(site, &format!("{name}-credentials/subscriber"), filters)
}

async fn publish_as_central(site: &Site, topics: &[&str]) {
    let mut link = dialer_with(site, "central/authority/central", &[]).connect().await.unwrap();
    for topic in topics {
        link.publish_confirmed(&Publication::new(*topic, "x"));
        link.receive().await.unwrap();
    }
    link.close().await;
}

async fn next_message(link: &mut Link) -> Publication {
    loop {
        if let Some((message, _)) = link.receive().await.unwrap().into_iter().find_map(Received::into_message)
        {
            return message;
        }
    }
}

async fn assert_refused(dialer: &Dialer, cause: &str) {
    let Err(error) = dialer.connect().await else { panic!("{:?} was accepted", dialer.filters) };
    assert!(error.to_string().contains(cause), "{:?}: {error}", dialer.filters);
}

#[test]
fn subscribers_read_results_and_a_sink_until_each_is_revoked() {
    let site = site_with_certificates();
    site.write("central.toml", site.read("central.toml") + "[[sink]]\nname = 'out'\nstreams = ['pump']\n");
    site.weir("gateway add site-1");
    site.edit("gateway.toml", "mqtt://", "mqtts://");
    let tls = "tls = { ca = 'site-1-credentials/ca.pem', cert = 'site-1-credentials/gateway.pem', \
               key = 'site-1-credentials/gateway.key' }";
    site.edit("gateway.toml", "[uplink]", &format!("[uplink]\n{tls}"));
    // One is added before central starts, and one while it runs.
    site.weir("subscriber add pager");
    let _services = [site.central(), site.gateway()];
    site.weir("subscriber add scada --topic sdm/#");
    flows(&site, 1);
    site.await_value("SELECT count(flow) FROM pump", 1);
    let sql = "SELECT max(flow) FROM pump";
    site.attempt("weir", &["continuous", "add", "peak", sql, "--window", "1s"]).unwrap();

    block_on(async {
        let (pager, scada) =
            (subscriber(&site, "pager", &["results/#"]), subscriber(&site, "scada", &["sdm/#"]));
        let (mut results, mut readings) = (pager.connect().await.unwrap(), scada.connect().await.unwrap());
        std::thread::scope(|scope| drop(scope.spawn(|| flows(&site, 1))));
        assert_eq!(next_message(&mut results).await.topic, "results/peak");
        let reading = next_message(&mut readings).await;
        assert_eq!(reading.topic, "sdm/pump/a");
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&reading.payload).unwrap()["flow"], 2.5);

        site.weir("subscriber revoke pager");
        while results.receive().await.is_ok() {}
        assert_refused(&pager, "NotAuthorized").await;
        publish_as_central(&site, &["sdm/later"]).await;
        let has_later = |news: Vec<Received>| {
            news.into_iter()
                .filter_map(Received::into_message)
                .any(|(message, _)| message.topic == "sdm/later")
        };
        while !has_later(readings.receive().await.unwrap()) {}
    });
    // Both used the gateway's client id, and neither pushed it out.
    assert_eq!(weir_testkit::http::metric(site.gateway_http, "weir_gateway_uplink_connections_total"), 1);
}

#[test]
fn a_subscriber_reads_only_its_topics_and_publishes_nothing() {
    let site = site_with_certificates();
    site.weir("subscriber add scada --topic sdm/+/p1 --topic results/high");
    let _central = site.central();
    block_on(async {
        for filter in ["#", "+/pump/p1", "sdm/#", "sdm/+/+", "sdm/+/p1/#", "results/+", "cdm/#", "control/#"]
        {
            assert_refused(&subscriber(&site, "scada", &[filter]), "refused a subscription").await;
        }
        for topic in ["results/high", "cdm/scada/pump", "status/scada", "control/site-1/ack"] {
            let mut dialer = subscriber(&site, "scada", &[]);
            let mut link = dialer.connect().await.unwrap();
            link.publish_confirmed(&Publication::new(topic, "x"));
            assert!(link.receive().await.is_err(), "{topic}");
            dialer.will = Some(Publication::new(topic, "x"));
            assert_refused(&dialer, "NotAuthorized").await;
        }
        let mut link = subscriber(&site, "scada", &["sdm/pump/p1", "results/high"]).connect().await.unwrap();
        publish_as_central(&site, &["sdm/pump/p2", "results/low", "sdm/pump/p1"]).await;
        assert_eq!(next_message(&mut link).await.topic, "sdm/pump/p1");
    });
    assert!(site.status().is_null(), "a subscriber is no gateway");
}

#[test]
fn a_name_that_is_used_again_inherits_no_session_and_revives_no_certificate() {
    let site = site_with_certificates();
    site.weir("subscriber add scada --topic private/#");
    let _central = site.central();
    block_on(async {
        let mut old = subscriber(&site, "scada", &["private/#"]);
        old.durable = true;
        old.connect().await.unwrap().close().await;
        publish_as_central(&site, &["private/queued"]).await;
        site.weir("subscriber revoke scada");
        site.weir("subscriber add scada --topic public/# --out new-credentials");

        let mut new = subscriber(&site, "new", &["public/#"]);
        new.durable = true;
        let mut link = new.connect().await.unwrap();
        publish_as_central(&site, &["private/live", "public/live"]).await;
        assert_eq!(next_message(&mut link).await.topic, "public/live");
        if let Ok(mut link) = old.connect().await {
            while link.receive().await.is_ok() {}
        }
        assert_refused(&old, "NotAuthorized").await;
    });
    let list = site.weir("subscriber list");
    let rights: Vec<_> = list.lines().map(|line| line.split_once(") ").unwrap().1).collect();
    assert_eq!(rights, ["may read public/#", "is revoked"]);
}

#[test]
fn a_restored_store_has_the_subscribers_of_its_backup() {
    let site = site_with_certificates();
    for line in ["add kept", "add gone", "revoke gone"] {
        site.weir(&format!("subscriber {line}"));
    }
    let list = site.weir("subscriber list");
    site.weir("backup copy.db --config central.toml");
    site.weir("subscriber add later");

    let restored = site_with_certificates();
    let advice = restored
        .command("weir", &["restore", site.path("copy.db").to_str().unwrap(), "--config", "central.toml"])
        .output()
        .unwrap();
    assert!(advice.status.success() && String::from_utf8_lossy(&advice.stderr).contains("weir subscriber"));
    std::fs::create_dir_all(restored.path("central")).unwrap();
    for folder in ["central/authority", "kept-credentials", "gone-credentials", "later-credentials"] {
        std::fs::rename(site.path(folder), restored.path(folder)).unwrap();
    }
    assert_eq!(restored.weir("subscriber list"), list);
    let _central = restored.central();
    block_on(async {
        subscriber(&restored, "kept", &["results/#"]).connect().await.unwrap();
        for name in ["gone", "later"] {
            assert_refused(&subscriber(&restored, name, &["results/#"]), "NotAuthorized").await;
        }
    });
}

#[test]
fn a_request_that_is_refused_says_why_and_issues_nothing() {
    assert!(Site::new(POLICY).refusal("subscriber add pager").contains("certificates = true"));
    let site = site_with_certificates();
    site.weir("gateway add site-1");
    site.weir("subscriber add pager");
    for (line, cause) in [
        ("subscriber add pager --out other-credentials", "weir subscriber revoke pager"),
        ("subscriber add other --topic #", "first level"),
        ("subscriber add other --topic results/# --topic control/#", "\"control/#\""),
        (format!("subscriber add other{}", " --topic a".repeat(65)).as_str(), "1 to 64"),
        ("subscriber add ../other", "cannot be a subscriber's name"),
        ("subscriber add site-1", "not empty"),
        ("subscriber add other --out central/authority", "not empty"),
        ("gateway add pager", "holds a credential"),
        ("subscriber revoke site-1", "no subscriber"),
    ] {
        let refusal = site.refusal(line);
        assert!(refusal.contains(cause), "{line}: {refusal}");
    }
    assert!(!site.path("other-credentials").exists());
    assert_eq!(site.weir("subscriber list").lines().count(), 1);
    let key = site.path("pager-credentials/subscriber.key").metadata().unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_printed_command_is_quoted_and_dials_a_name_in_centrals_certificate() {
    let site = site_with_certificates();
    site.edit("central.toml", "[broker]", "[broker]\npublic_url = 'mqtts://weir.example.org:8883'");
    let filter = "it's $HOME/#";
    let printed =
        site.attempt("weir", &["subscriber", "add", "a", "--topic", filter, "--out", "b c"]).unwrap();
    let words = shlex::split(&printed).unwrap();
    assert_eq!(words[..7], ["mosquitto_sub", "-h", "weir-central", "-p", "8883", "--cafile", "b c/ca.pem"]);
    assert_eq!(words.last().unwrap(), filter);
}
