//! Decoder modules with the real programs: on files, deployed, from a watched file, and behind a drill-down.

use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;
use weir_testkit::until;

use crate::live::flows;
use crate::support::Site;
use crate::support::readings::POLICY;
use crate::support::wells::{WELLS, add_wells, payload, send_levels};

const MODULES: [&str; 3] = ["level_logger", "faulty_decoder", "custom_relay"];

fn site() -> Site {
    let site = Site::new(POLICY);
    site.trust("", &MODULES);
    add_wells(&site);
    site.write("wells.toml", WELLS);
    site
}

fn capture(payloads: &[&[u8]]) -> String {
    let line = |payload| json!({"topic": "sdm/wells/7", "arrival": "2026-03-10T09:00:00Z", "payload_hex": hex::encode(payload)});
    payloads.iter().map(|payload| format!("{}\n", line(payload))).collect()
}

#[test]
fn files_are_decoded_and_simulated_under_the_policys_own_keys() {
    let site = site();
    let good = payload(1_773_133_000, &[1_420, 0xFFFF, 1_431]);
    site.write("capture.jsonl", capture(&[&good, b"{}", b""]));
    site.write("scaled.toml", format!("{WELLS}scale.level = 100\nexclude = ['temperature']"));
    let printed = site.weir("decode capture.jsonl --policy scaled.toml --module level_logger.wasm");
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[0]["readings"][1]["values"], json!({"level": 143.1}));
    assert_eq!(lines[0]["readings"][1]["dimensions"], json!({"well": "7"}));
    assert_eq!(lines[0]["readings"][1]["time"], "2026-03-10T08:56:42Z");
    assert_eq!(lines[0]["causes"], json!({"no_value": 1}));
    assert_eq!(lines[1]["rejected"], "the payload is not the logger's");
    assert_eq!(lines[2]["rejected"], Value::Null);

    site.weir("simulate capture.jsonl --policy wells.toml --module level_logger.wasm --db wells.db");
    let sum =
        site.attempt("weir", &["query", "--db=wells.db", "--format=json", "SELECT sum(level) FROM wells"]);
    assert!(sum.as_ref().unwrap().contains(r#""low":2.851,"high":2.851"#), "{sum:?}");
    assert!(site.weir("decode capture.jsonl --module level_logger.wasm").contains("1.42"));

    site.write("states.jsonl", capture(&[b"a", b"fault:trap", b"b"]));
    let printed = site.weir("decode states.jsonl --module faulty_decoder.wasm --module custom_relay.wasm");
    assert!(printed.contains("the decoder trapped") && printed.contains(r#""number":2"#), "{printed}");
}

#[test]
fn a_policy_and_modules_that_do_not_go_together_are_refused() {
    let site = site();
    site.write("capture.jsonl", capture(&[b"x"]));
    site.write("both.toml", format!("{WELLS}format = 'cbor'"));
    site.write("name.toml", WELLS.replace("level-logger", "../x"));
    site.write("cut.wasm", &std::fs::read(site.path("level_logger.wasm")).unwrap()[..900]);
    site.weir("module pack level_logger.wasm --target armv7 --out arm.wasm");
    for (line, cause) in [
        ("deploy cut.wasm --to all", "cut.wasm is not a whole relay or decoder"),
        ("deploy arm.wasm --to all", "arm.wasm is precompiled"),
        ("simulate capture.jsonl --policy wells.toml", "names the decoder level-logger; give"),
        ("decode capture.jsonl --policy policy.toml --module level_logger.wasm", "the policy names none"),
        ("decode capture.jsonl --module level_logger.wasm --module faulty_decoder.wasm", "only one decoder"),
        ("decode capture.jsonl --module wells.toml", "wells.toml is not WebAssembly"),
        ("decode capture.jsonl --policy both.toml", "format has no meaning with a decoder"),
        ("decode capture.jsonl --policy name.toml", "cannot be a decoder's name"),
        ("deploy custom_relay.wasm --decoder x --to all", "is a relay"),
        ("module new wells.toml", "cannot be a decoder's name"),
    ] {
        let refusal = site.refusal(line);
        assert!(refusal.contains(cause), "{line}: {refusal}");
    }
}

#[test]
fn a_deployed_decoder_reads_what_has_waited_and_a_drill_down_runs_it_after_it_has_gone() {
    let site = site();
    let _services = [site.central(), site.gateway()];
    send_levels(&site, &[1_000, 1_130, 1_210]);
    until("the stream is seen to wait", || site.weir("status").contains("no decoder level-logger"));
    assert!(site.weir("deploy level_logger.wasm --to all").contains("as decoder level-logger"));
    site.await_value("SELECT sum(level) FROM wells", 3.34);

    assert!(site.weir("rollback --decoder level-logger --to all").contains("has no decoder"));
    assert!(site.refusal("rollback --decoder other --to site-1").contains("no decoder \"other\""));
    // Each of these removes the modules that are of no more use.
    for _ in 0..2 {
        site.weir("deploy faulty_decoder.wasm --to all");
    }
    let median = ["query", "--format=json", "--within=0", "SELECT median(level) FROM wells"];
    let exact = site.attempt("weir", &median).unwrap();
    assert!(exact.contains(r#""low":1.13,"high":1.13"#), "{exact}");
}

#[test]
fn a_watched_decoder_that_loops_costs_the_other_stream_nothing_and_is_mended_in_place() {
    let site = site();
    site.edit("gateway.toml", "[module]", "[module]\ndecoders.level-logger = 'watched.wasm'");
    site.weir("module pack faulty_decoder.wasm --out watched.wasm");
    let _services = [site.central(), site.gateway()];
    publish(site.local, &vec![Publication::new("sdm/wells/7", "fault:loop"); 500]);
    send_levels(&site, &[2_500]);
    flows(&site, 20);
    site.await_value("SELECT count(flow) FROM pump", 20);
    site.await_complete("pump");
    until("the decoder is withdrawn", || site.weir("status").contains("ran past its time limit"));
    assert_eq!(site.status()["module_error"], Value::Null);

    site.weir("module pack level_logger.wasm --out watched.wasm");
    site.await_value("SELECT sum(level) FROM wells", 2.5);
    assert_eq!(site.status()["decoders"][0]["error"], Value::Null);
}

#[test]
fn a_full_gateway_takes_no_machine_code_even_from_a_trusted_key() {
    let site = site();
    site.edit("gateway.toml", "[module]", "[module]\ndecoders.level-logger = 'watched.wasm'");
    site.weir(&format!(
        "module pack level_logger.wasm --target {} --out watched.wasm",
        std::env::consts::ARCH
    ));
    site.gateway().await_log("this one takes only WebAssembly");
    site.spawn("weir-gateway", &["--config", "gateway.toml", "--check"])
        .await_log("cannot be decoder level-logger");
}
