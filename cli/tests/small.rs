//! The small gateway, which `make test-small` builds and names in `WEIR_SMALL_GATEWAY`. If `WEIR_SMALL_ARCH` is
//! another machine's processor, it runs under qemu-user. `DATA` may name a CSV file, beside which is its policy.

mod support;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use weir_cdm::frame::{self, Envelope};
use weir_testkit::until;

use support::readings::{POLICY, assert_exact, csv, row_count};
use support::wells::{add_wells, send_levels};
use support::{Process, Site};

fn processor() -> String {
    env::var("WEIR_SMALL_ARCH").expect("`make test-small` sets WEIR_SMALL_ARCH")
}

fn small_gateway() -> Vec<String> {
    let program = env::var("WEIR_SMALL_GATEWAY").expect("`make test-small` sets WEIR_SMALL_GATEWAY");
    let emulator = match processor().as_str() {
        env::consts::ARCH => None,
        "armv7" => Some("qemu-arm".into()),
        other => Some(format!("qemu-{other}")),
    };
    // The program has no unwind tables, and must not try to use them even when this asks for backtraces.
    ["env".into(), "RUST_BACKTRACE=1".into()].into_iter().chain(emulator).chain([program]).collect()
}

/// Stops a gateway, which first merges all that it has. An interpreter under an emulator takes minutes for that.
fn stop(mut gateway: Process) {
    gateway.signal("TERM");
    let began = Instant::now();
    while !gateway.has_ended() && began.elapsed() < Duration::from_secs(1_200) {
        std::thread::sleep(Duration::from_millis(100));
    }
    gateway.finish();
}

/// Returns a site with the small gateway, whose stream `pump` is for the readings in `data.csv`.
fn site() -> Site {
    let (policy, data) = match env::var_os("DATA").map(PathBuf::from) {
        Some(path) => {
            [path.with_extension("toml"), path].map(|path| fs::read_to_string(path).unwrap()).into()
        }
        None => (POLICY.into(), csv(3_000)),
    };
    let mut site = Site::new(&policy);
    site.write("data.csv", data);
    site.other_gateway = small_gateway();
    site
}

#[test]
fn totals_stay_exact_over_swaps_of_a_relay_and_a_decoder_and_a_kill() {
    let site = site();
    site.trust("", &["custom_relay", "level_logger", "faulty_decoder"]);
    add_wells(&site);
    let data = site.read("data.csv");
    let (header, rows) = data.split_once('\n').unwrap();
    let rows: Vec<_> = rows.lines().collect();
    let mut parts = rows.chunks(rows.len().div_ceil(3));
    let mut replay_part = || {
        site.write("part.csv", format!("{header}\n{}", parts.next().unwrap().join("\n")));
        site.replay("part.csv", "max").finish();
    };

    let (_central, gateway) = (site.central(), site.gateway());
    site.await_online();
    replay_part();
    site.weir("deploy level_logger.wasm --to all --wait 10m");
    send_levels(&site, &[1_000, 1_500]);
    assert!(site.weir("deploy custom_relay.wasm --to all --wait 10m").contains("runs module"));
    replay_part();
    send_levels(&site, &[250]);
    drop(gateway);

    let gateway = site.gateway();
    replay_part();
    site.await_online();
    site.weir("deploy faulty_decoder.wasm --decoder level-logger --to all --wait 10m");
    send_levels(&site, &[9]);
    assert!(site.weir("rollback --to all --wait 10m").contains("built-in"));
    stop(gateway);
    site.await_value("SELECT count(*) FROM pump", row_count(&data));
    assert_exact(&site, &[], "pump", &data);
    site.await_value("SELECT sum(level) FROM wells", 2.75);
    site.await_value("SELECT sum(number) FROM wells", 1);
}

/// Has the site's gateway merge a journal that it has no spool for. Returns the frames, in which the generation of
/// the catalogue is blanked, because each start draws that at random. The checksum over it is left out.
fn frames_of_journal(site: &Site) -> Vec<Vec<u8>> {
    for file in ["gateway/spool.db", "gateway/spool.db-wal"] {
        let _ = fs::remove_file(site.path(file));
    }
    stop(site.gateway());
    let spool = rusqlite::Connection::open(site.path("gateway/spool.db")).unwrap();
    let mut statement = spool.prepare("SELECT bytes FROM frame WHERE messages > 0 ORDER BY id").unwrap();
    let blank = |mut bytes: Vec<u8>| {
        let Ok(Envelope::Frame { generation, .. }) = frame::open(&bytes) else { panic!("messages are lost") };
        let at = bytes.windows(4).position(|window| window == generation.to_be_bytes()).unwrap();
        bytes[at..at + 4].fill(0);
        bytes.truncate(bytes.len() - 2);
        bytes
    };
    statement.query_map([], |row| row.get(0)).unwrap().map(|bytes| blank(bytes.unwrap())).collect()
}

#[test]
fn one_journal_gives_the_same_frames_as_in_the_full_gateway() {
    let mut site = site();
    site.other_gateway.clear();
    let gateway = site.gateway();
    site.replay("data.csv", "max").finish();
    stop(gateway);
    let full = frames_of_journal(&site);
    fs::remove_file(site.path("gateway/compiled")).unwrap();
    site.other_gateway = small_gateway();
    let small = frames_of_journal(&site);
    assert!(full.concat().len() > 1_000);
    assert!(small == full, "{} and {} bytes", small.concat().len(), full.concat().len());
}

#[test]
fn unsigned_damaged_and_foreign_code_is_refused_and_a_withdrawn_key_no_longer_counts() {
    let site = site();
    site.trust("decoders.level-logger = 'watched.wasm'", &["level_logger"]);
    add_wells(&site);
    site.weir("keygen --out stranger.key");
    let pack = |options: String| {
        site.weir(format!("module pack level_logger.wasm --out packed.wasm {options}").trim_end());
        fs::read(site.path("packed.wasm")).unwrap()
    };
    let good = pack(format!("--target {}", processor()));
    let mut damaged = good.clone();
    damaged[good.len() / 2] ^= 1;
    let unsigned = good[..good.len() - 114].to_vec();

    let (_central, gateway) = (site.central(), site.gateway());
    send_levels(&site, &[1_500]);
    let error = || site.status()["decoders"][0]["error"].as_str().unwrap_or_default().to_owned();
    for (bytes, cause) in [
        (pack(String::new()), "this gateway has no compiler"),
        (damaged, "damaged, or is not signed"),
        (unsigned, "not a whole precompiled module"),
        (pack(format!("--target {} --key stranger.key", processor())), "not signed by any"),
        (pack("--target pulley64".into()), "compiled for pulley64"),
    ] {
        site.write("watched.wasm", bytes);
        until(cause, || error().contains(cause));
        assert!(site.status()["decoders"][0]["module"].is_null());
    }
    site.write("watched.wasm", good);
    site.await_value("SELECT sum(level) FROM wells", 1.5);

    stop(gateway);
    site.edit("gateway.toml", "trusted_keys", "# trusted_keys");
    let _gateway = site.gateway();
    until("the stored code is checked again", || error().contains("not signed by any"));
    send_levels(&site, &[500]);
    site.edit("gateway.toml", "# trusted_keys", "trusted_keys");
    site.await_value("SELECT sum(level) FROM wells", 2);
}
