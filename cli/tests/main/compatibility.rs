//! What each release left on disk has to open whole in every later one.
//!
//! Each folder in `golden` is a site that was killed at work: a third of its readings are in the store, a third in
//! the spool and a third only in the journal, all under a module of that release. It is never written
//! anew. A release with a new format adds a folder, with `WEIR_BLESS=v3` and PostgreSQL installed.

use std::fs;
use std::path::{Path, PathBuf};

use weir_gateway::host::{BUILT_IN, digest};
use weir_testkit::{postgres, until};

use crate::support::Site;
use crate::support::readings::{POLICY, assert_exact, csv, row_count};

const VERSIONS: [&str; 2] = ["v1", "v2"];

fn golden(version: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "golden", version].iter().collect()
}

fn site(policy: &str) -> Site {
    let site = Site::new(policy);
    site.edit("gateway.toml", "[local]", "module.file = 'relay.wasm'\n[local]");
    site
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
        return;
    }
    for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
        copy(&from.join(&name), &to.join(&name));
    }
}

/// Panic messages name the folders of the machine that built it. Blanks of the same length keep it valid.
fn module_without_paths() -> Vec<u8> {
    let mut module = BUILT_IN.to_vec();
    let is_in_path = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    let home = env!("HOME").as_bytes();
    for start in (0..module.len()).filter(|&at| BUILT_IN[at..].starts_with(home)) {
        module[start..].iter_mut().take_while(|byte| is_in_path(byte)).for_each(|byte| *byte = b'_');
    }
    module
}

fn bless(folder: &Path) {
    let (site, data) = (site(&POLICY.replace("'1s'", "'1d'")), csv(900));
    site.write("relay.wasm", module_without_paths());
    site.write("data.csv", &data);
    site.write("limits.csv", "device,most\np1,7\n");
    let (header, rows) = data.split_once('\n').unwrap();
    let rows: Vec<_> = rows.lines().collect();
    let send = |third: usize| {
        site.write(
            "part.csv",
            format!("{header}\n{}", rows.chunks(rows.len().div_ceil(3)).nth(third).unwrap().join("\n")),
        );
        site.replay("part.csv", "max").finish();
    };
    let (central, gateway) = (site.central(), site.gateway());
    until("its columns are known", || site.try_query("SELECT flow FROM pump").is_some());
    site.weir("budget set 1GB/month --pool");
    site.weir("table import limits.csv");
    site.attempt("weir", &["continuous", "add", "any", "SELECT * FROM pump WHERE voltage > 0", "--alarm"])
        .unwrap();
    until("it is steered", || {
        let status = site.status();
        status["streams"][0]["steering"].is_object()
            && status["steering_version"] == status["wanted_steering_version"]
    });
    send(0);
    until("its alarms are in", || site.weir("alarms").contains("device=p2"));
    gateway.stop();
    central.stop();
    let gateway = site.gateway();
    send(1);
    gateway.stop();
    let gateway = site.gateway();
    send(2);
    drop(gateway);

    let database = postgres::Server::shared().database();
    site.weir(&format!("restore central/weir.db --db {database}"));
    let dump = site.attempt("pg_dump", &["--inserts", "--no-owner", "--schema=weir", &database]).unwrap();
    let statements =
        dump.lines().filter(|line| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\'));
    site.write("postgres.sql", statements.collect::<Vec<_>>().join("\n"));
    let module = format!("gateway/modules/{}.wasm", hex::encode(digest(&module_without_paths()).as_slice()));
    let files = "policy.toml data.csv postgres.sql gateway/journal gateway/spool.db gateway/spool.db-wal";
    files.split(' ').chain([&*module]).for_each(|name| copy(&site.path(name), &folder.join(name)));
    site.attempt("weir", &["backup", folder.join("weir.db").to_str().unwrap(), "--db", "central/weir.db"])
        .unwrap();
}

#[test]
fn the_journals_spools_stores_and_modules_of_every_release_open_whole() {
    if let Ok(version) = std::env::var("WEIR_BLESS") {
        assert!(!golden(&version).exists(), "{version} is frozen");
        bless(&golden(&version));
    }
    for folder in VERSIONS.map(golden) {
        let site = site(&fs::read_to_string(folder.join("policy.toml")).unwrap());
        copy(&folder, &site.path(""));
        let module = fs::read_dir(folder.join("gateway/modules")).unwrap().next().unwrap().unwrap().path();
        copy(&module, &site.path("relay.wasm"));
        if postgres::is_chosen() {
            postgres::sql(&site.db, &site.read("postgres.sql"));
        } else {
            copy(&folder.join("weir.db"), &site.path(&site.db));
        }
        let (_central, data) = (site.central(), site.read("data.csv"));
        site.await_value("SELECT count(*) FROM pump", row_count(&data).div_ceil(3));
        let gateway = site.gateway();
        site.await_value("SELECT count(*) FROM pump", row_count(&data));
        assert_exact(&site, &[], "pump", &data);
        let exact =
            site.attempt("weir", &["query", "--format=json", "--within=0", "SELECT median(flow) FROM pump"]);
        assert!(exact.as_ref().unwrap().contains(r#""met":true"#), "{exact:?}");
        site.await_value("SELECT sum(most) FROM limits", 7);
        assert!(
            site.weir("alarms").contains("any raised") && site.weir("controller").contains("the pool has 1")
        );

        // The old module still takes new messages, and this version's takes over its state.
        site.replay("data.csv", "max").finish();
        gateway.stop();
        site.edit("gateway.toml", "module.file = 'relay.wasm'\n", "");
        let gateway = site.gateway();
        site.replay("data.csv", "max").finish();
        gateway.stop();
        site.await_value("SELECT count(*) FROM pump", 3 * row_count(&data));
        assert!(site.status()["module_error"].is_null());
    }
}

#[test]
fn reading_an_earlier_releases_store_leaves_it_as_it_is() {
    let (site, released) = (Site::new(POLICY), golden("v1").join("weir.db"));
    copy(&released, &site.path("old.db"));
    site.weir("backup backup.db --db old.db");
    site.weir("restore old.db --db restored.db");
    let count = |store| site.attempt("weir", &["query", "--db", store, "SELECT count(*) FROM pump"]).unwrap();
    assert!(
        count("old.db").contains("306") && count("backup.db") == count("restored.db"),
        "{}",
        count("old.db")
    );
    assert!(site.weir("status --db old.db").contains("site-1: stopped"));
    assert!(fs::read(site.path("old.db")).unwrap() == fs::read(released).unwrap());
}
