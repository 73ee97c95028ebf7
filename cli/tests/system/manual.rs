//! The docs' commands, run by a shell as a reader would run them.

use std::fs;
use std::path::Path;

use weir_cdm::time::{SECOND, rfc3339};
use weir_mqtt::Publication;
use weir_service::http::Limits;
use weir_testkit::mqtt::publish;
use weir_testkit::until;

use crate::support::readings::POLICY;
use crate::support::{Site, WEIR};

fn blocks(page: &str, mark: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(page)).unwrap();
    let fence = format!("```sh {mark}\n");
    let blocks: Vec<_> =
        text.split(&fence).skip(1).map(|block| block.split("```").next().unwrap().into()).collect();
    assert!(!blocks.is_empty(), "{page} has no block marked {mark}");
    blocks
}

/// With the site's ports for the usual ones.
fn script(site: &Site, block: &str) -> String {
    let ports = [(":1883", site.local), (":1884", site.broker), (":8080", site.http)];
    let block =
        ports.iter().fold(block.to_owned(), |text, (usual, port)| text.replace(usual, &format!(":{port}")));
    format!("set -e\nPATH='{}':$PATH\n{block}", Path::new(WEIR).parent().unwrap().display())
        .replace("curl ", "curl -f ")
}

#[track_caller]
fn run(site: &Site, block: &str) -> String {
    site.attempt("sh", &["-c", &script(site, block)]).unwrap_or_else(|error| panic!("{block}\n{error}"))
}

#[test]
fn the_readme_leads_from_an_existing_broker_to_an_answer() {
    let site = Site::new(POLICY);
    fs::remove_file(site.path("gateway.toml")).unwrap();
    let _broker = site.mosquitto(site.local, "allow_anonymous true");
    let send = || {
        publish(
            site.local,
            &["p1", "p2"].map(|id| Publication::new(format!("sdm/pump/{id}"), r#"{"flow": 7}"#)),
        )
    };
    let [prepare, commands, ask] = &blocks("README.md", "tour")[..] else {
        panic!("the tour has three steps")
    };
    let mut preparing = site.spawn("sh", &["-c", &script(&site, &prepare.replace("30s", "3s"))]);
    until("the config files are written", || {
        send();
        preparing.has_ended()
    });
    preparing.finish();
    site.edit("gateway.toml", r#"period = "1m""#, r#"period = "1s""#);
    let start = |line: &str| {
        site.spawn("sh", &["-c", &script(&site, &format!("exec {}", line.trim_end_matches('&')))])
    };
    let _services: Vec<_> = commands.lines().map(start).collect();
    until("a reading is answered", || {
        send();
        site.attempt("sh", &["-c", &script(&site, ask)]).is_ok_and(|answer| answer.contains("p2"))
    });
}

#[test]
fn the_manuals_commands_work_on_a_running_site() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    let row = |step: i64| {
        let time = rfc3339((1_773_129_600 + step * 20) * SECOND);
        format!("{time},p{},{},{}\n", step % 2, step * 7 % 40, 228 + step % 5)
    };
    site.write("pump.csv", format!("time,device,flow,voltage\n{}", (0..400).map(row).collect::<String>()));
    site.write("pump.toml", POLICY.replace("'1s'", "'1m'"));
    site.write("limits.csv", "device,most\np1,7\n");
    site.replay("pump.csv", "max").finish();
    site.await_complete("pump");
    site.await_value("SELECT count(*) FROM pump", 400);
    for page in [
        "docs/central.md",
        "docs/configuration.md",
        "docs/alarms.md",
        "docs/dashboard.md",
        "docs/budgets.md",
        "docs/tuning.md",
        "README.md",
    ] {
        blocks(page, "live").iter().for_each(|block| drop(run(&site, block)));
    }
}

#[test]
fn the_how_tos_for_a_fleet_work_on_an_enrolled_site() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    fs::remove_file(site.path("gateway.toml")).unwrap();
    let _central = site.central();
    let (_receiver, port) =
        weir_testkit::http::serve(None, axum::Router::new().fallback(async || ()), Limits::default());
    let enrol = |invitation: &str, options: &str| {
        let lines = run(&site, invitation);
        run(&site, &format!("{} --listen 127.0.0.1:1883 {options}", lines.lines().next().unwrap()))
    };
    let [invitation, replacement] = &blocks("docs/sites.md", "enrol")[..] else {
        panic!("the page invites twice")
    };
    enrol(invitation, "");
    let _gateway = site.spawn("weir-gateway", &["--config", "gateway.toml"]);
    site.await_online();
    for page in ["docs/sites.md", "docs/webhooks.md", "docs/alarms.md", "docs/commands.md"] {
        for block in blocks(page, "fleet") {
            run(&site, &block.replace(":9093", &format!(":{port}")));
        }
    }
    assert!(enrol(replacement, "--config spare/gateway.toml").contains("in place of the box"));
}
