//! Real processes killed and modules swapped during a replay, over a bad link.

use std::time::Duration;

use weir_testkit::mqtt::publish;
use weir_testkit::until;

use crate::live::flows;
use crate::support::Site;
use crate::support::readings::{POLICY, assert_exact, csv, row_count};

const KILLS: usize = 20;
const SWAPS_PER_KILL: usize = 5;

/// A site whose gateway trusts the key in `weir-deploy.key`, with the modules beside it.
fn trusting_site() -> Site {
    let site = Site::new(POLICY);
    site.trust("max_time = '3s'\nmax_memory = '64MiB'", &["custom_relay", "faulty_module"]);
    site
}

#[test]
fn twenty_kills_and_a_hundred_swaps_lose_and_double_nothing() {
    let (site, data) = (trusting_site(), csv(3_000));
    site.write("data.csv", &data);
    let proxy = site.interpose();
    proxy.delay(15);
    let (mut central, mut gateway) = (Some(site.central()), Some(site.gateway()));
    let (mut random, mut replays, mut replay) =
        (fastrand::Rng::with_seed(1), 1, site.replay("data.csv", "2"));
    for kill in 0..KILLS {
        for swap in kill * SWAPS_PER_KILL..(kill + 1) * SWAPS_PER_KILL {
            if replay.has_ended() {
                replay.finish();
                (replay, replays) = (site.replay("data.csv", "2"), replays + 1);
            }
            if swap % 3 == 0 {
                proxy.cut();
            }
            site.await_online();
            let order = format!("deploy {}.wasm --to site-1", ["custom_relay", "faulty_module"][swap % 2]);
            let before = site.status()["streams"][0]["module"].clone();
            site.weir(&order);
            until("the swap is made", || site.status()["streams"][0]["module"] != before);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..300)));
        if kill % 3 == 2 {
            drop(central.take());
            central = Some(site.central());
        } else {
            drop(gateway.take());
            gateway = Some(site.gateway());
        }
    }
    replay.finish();
    let (header, rows) = data.split_once('\n').unwrap();
    let all = format!("{header}\n{}", rows.repeat(replays));
    site.await_value("SELECT count(*) FROM pump", row_count(&all));
    site.await_complete("pump");
    assert_exact(&site, &[], "pump", &all);
    assert_eq!(
        ["counted", "dropped", "rejected"].map(|cause| site.ledger(cause)),
        [row_count(&all).into(), 0, 0]
    );
    assert_eq!(
        (&site.status()["deployment"], &site.status()["module_error"]),
        (&100.into(), &serde_json::Value::Null)
    );
}

#[test]
fn looping_hungry_unsigned_and_truncated_modules_cost_no_reading() {
    let (site, data) = (trusting_site(), csv(2_000));
    site.write("data.csv", &data);
    let _services = [site.central(), site.gateway()];
    site.await_online();
    let mut replay = site.replay("data.csv", "1");
    site.weir("keygen --out stranger.key");
    assert!(site.refusal("deploy custom_relay.wasm --to all --key stranger.key").contains("not signed"));
    site.weir("module pack custom_relay.wasm --out packed.wasm");
    site.write("short.wasm", &std::fs::read(site.path("packed.wasm")).unwrap()[..90_000]);
    assert!(site.refusal("deploy short.wasm --to all").contains("not a whole"));
    for (fault, cause) in [("loop", "time limit"), ("memory", "memory limit")] {
        // Until the last cue has left the slice that trials run on.
        until("the module passes its trial", || {
            publish(site.local, &[weir_mqtt::Publication::new("sdm/pump/a", r#"{"note": "fine"}"#)]);
            site.attempt("weir", &["deploy", "faulty_module.wasm", "--to", "all"]).is_ok()
        });
        // Fewer in a row would only be quarantined. One write keeps the replay from coming between them.
        let cue = weir_mqtt::Publication::new("sdm/pump/a", format!(r#"{{"note": "fault:{fault}"}}"#));
        publish(site.local, &vec![cue; 3]);
        until(cause, || site.status()["module_error"].as_str().is_some_and(|error| error.contains(cause)));
    }
    replay.finish();
    site.await_value("SELECT count(flow) FROM pump", row_count(&data));
    assert_exact(&site, &[], "pump", &data);
}

#[test]
fn a_failing_canary_keeps_the_module_from_the_rest_and_a_watched_file_is_taken_up() {
    let site = trusting_site();
    let other = site
        .read("gateway.toml")
        .replace("site-1", "site-2")
        .replace("'gateway'", "'second'")
        .replace("[module]", "[module]\nfile = 'watched.wasm'");
    site.write(
        "second.toml",
        other
            .replace(&format!(":{}'", site.local), ":0'")
            .replace(&format!(":{}'", site.gateway_http), ":0'"),
    );
    let _services =
        [site.central(), site.gateway(), site.spawn("weir-gateway", &["--config", "second.toml"])];
    until("both are online", || site.weir("status").matches(": online").count() == 2);
    let built_ins = || site.weir("status").matches("module built-in").count();

    let mut deploy =
        site.spawn("weir", &["deploy", "faulty_module.wasm", "--to", "all", "--canary", "1", "--soak", "4s"]);
    deploy.await_log("Watching the canaries");
    publish(site.local, &[weir_mqtt::Publication::new("sdm/pump/a", r#"{"flow": 1, "note": "fault:trap"}"#)]);
    deploy.await_log("no other gateway was sent the module");
    until("the command ends", || deploy.has_ended());
    assert!(site.weir("status").contains("deployment 0") && built_ins() == 2);

    site.weir("deploy custom_relay.wasm --to all --canary 1 --soak 1s");
    assert_eq!(built_ins(), 0);
    site.weir("rollback --to all");
    assert_eq!(built_ins(), 2);
    site.weir("module pack custom_relay.wasm --out watched.wasm");
    until("the watched file runs", || built_ins() == 1);
    site.weir("deploy faulty_module.wasm --to site-2");
    assert!(!site.weir("rollback --to site-2").contains("built-in"));
    flows(&site, 1);
    site.await_value("SELECT count(flow) FROM pump", 1);
    assert_eq!(site.ledger("quarantined"), 1);
}
