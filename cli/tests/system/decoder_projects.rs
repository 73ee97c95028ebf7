//! The projects of `weir module new`, built outside this workspace by cargo and by clang.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::Site;
use crate::support::wells::payload;

/// Writes a project, runs the commands that `weir module new` prints, and returns the path of the module.
fn build(site: &Site, language: &str) -> String {
    let folder = format!("{language}_logger");
    let advice = site.weir(&format!("module new {folder} --language {language}"));
    let commands = advice.lines().filter(|line| line.starts_with("  ") && !line.contains("rustup"));
    let script =
        commands.collect::<Vec<_>>().join(" && ").replace("weir ", &format!("'{}' ", crate::support::WEIR));
    let script = format!("unset CARGO_TARGET_DIR MAKEFLAGS; cd {folder} && {script}");
    let printed = site.attempt("sh", &["-c", &script]).unwrap();
    assert!(printed.contains(r#""level":1.42"#), "{printed}");
    assert!(site.refusal(&format!("module new {folder}")).contains("exists already"));
    format!("{folder}/{}", advice.split_whitespace().last().unwrap())
}

#[test]
fn the_examples_in_rust_and_c_build_by_themselves_and_read_every_payload_alike() {
    let site = Site::new("");
    let mut random = fastrand::Rng::with_seed(1);
    let mut capture = String::new();
    for number in 0..400 {
        let levels: Vec<_> =
            (0..random.usize(..3_000) >> random.u8(..12)).map(|_| random.u16(0xFF00..)).collect();
        let mut payload = payload(1_773_000_000 + number, &levels);
        match random.u8(..8) {
            0 => payload.truncate(random.usize(..payload.len())),
            1 => payload[number as usize % 9] ^= 1,
            _ => {}
        }
        let line =
            json!({"topic": "w", "arrival": "2026-03-10T09:00:00Z", "payload_hex": hex::encode(payload)});
        capture += &format!("{line}\n");
    }
    site.write("capture.jsonl", capture);
    let [rust, c] = ["rust", "c"].map(|language| {
        let module = build(&site, language);
        assert!(site.path(&module).metadata().unwrap().len() < 30_000, "{module} is large");
        site.weir(&format!("decode capture.jsonl --module {module}"))
    });
    assert!(rust == c);
    let causes: BTreeSet<_> =
        rust.lines().filter_map(|line| line.split_once("\"rejected\"")).map(|it| it.1).collect();
    assert_eq!(causes.len(), 4, "{causes:?}");
}
