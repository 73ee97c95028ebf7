//! Migrating the first release's store, and `weir compact`, as users meet them: stopped, killed, and beside a central.

use std::ffi::OsString;
use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use weir_cdm::time::{DAY, MILLISECOND, rfc3339};
use weir_central::database::{Location, Store};
use weir_testkit::postgres;

use crate::support::Site;
use crate::support::readings::{POLICY, assert_exact, csv, row_count};

const QUERIES: [&str; 4] = [
    "SELECT device, count(*), sum(flow), min(voltage), max(starts) FROM pump GROUP BY 1 ORDER BY 1",
    "SELECT count(*), median(flow) FROM pump WHERE voltage > 230",
    "SELECT device, first(flow), last(voltage) FROM pump GROUP BY 1 ORDER BY 1",
    "SELECT time, device, flow FROM pump WHERE time < '2024-05-02' ORDER BY time, device",
];

fn golden(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "golden", "v1", name].iter().collect()
}

/// Returns a site whose store is the one that the first release left.
fn released_site() -> Site {
    let site = Site::new(POLICY);
    if postgres::is_chosen() {
        postgres::sql(&site.db, &fs::read_to_string(golden("postgres.sql")).unwrap());
    } else {
        fs::create_dir_all(site.path("central")).unwrap();
        fs::write(site.path(&site.db), fs::read(golden("weir.db")).unwrap()).unwrap();
    }
    site
}

/// Runs statements on the store's own tables.
fn execute(site: &Site, sql: &str) {
    if postgres::is_chosen() {
        postgres::sql(&site.db, &format!("SET search_path = weir; {sql}"));
    } else {
        rusqlite::Connection::open(site.path(&site.db)).unwrap().execute_batch(sql).unwrap();
    }
}

/// Repeats the released store's one day of readings on each of the following days.
fn repeat_daily(site: &Site, days: u32) {
    if postgres::is_chosen() {
        execute(
            site,
            "CREATE TABLE total_rest PARTITION OF total DEFAULT; CREATE TABLE sequence_rest PARTITION OF sequence DEFAULT",
        );
    }
    let later = format!(
        "WITH RECURSIVE later(shift) AS (
             SELECT CAST(86400000 AS BIGINT) UNION ALL SELECT shift + 86400000 FROM later WHERE shift / 86400000 < {days}
         )"
    );
    execute(
        site,
        &format!(
            "{later} INSERT INTO sequence SELECT source, device, period + shift, slice, length, rows, clock FROM sequence, later;
             {later} INSERT INTO total SELECT source, series, period + shift, slice, part, length, exponent, rounded, count,
                 sum, min, max, items FROM total, later"
        ),
    );
}

fn rows(site: &Site, db: &str, sql: &str) -> Value {
    let text = site.attempt("weir", &["query", "--format=json", "--db", db, sql]).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["rows"].take()
}

fn answers(site: &Site, db: &str) -> [Value; 4] {
    QUERIES.map(|sql| rows(site, db, sql))
}

/// Kills `weir compact` after ever longer random times, until it ends by itself. Calls `check` after each attempt.
fn compact_despite_kills(site: &Site, check: impl Fn()) {
    let mut random = fastrand::Rng::with_seed(17);
    for attempt in 1.. {
        let mut process = site.spawn("weir", &["compact", "--config", "central.toml"]);
        std::thread::sleep(Duration::from_millis(random.u64(20..=40 * attempt)));
        if process.has_ended() {
            process.finish();
            return check();
        }
        drop(process);
        check();
    }
}

/// Imports a file that has readings on each of some days, and returns it.
fn import_days(site: &Site, days: i64) -> String {
    let mut data = "time,device,flow\n".to_owned();
    for row in 0..days * 4 {
        let time = rfc3339(1_714_521_600_000 * MILLISECOND + row * (DAY / 4));
        data += &format!("{time},p{},{}\n", row % 3, row * 7 % 100);
    }
    site.write("days.csv", &data);
    fs::create_dir_all(site.path("central")).unwrap();
    site.weir(&format!("simulate days.csv --policy policy.toml --db {}", site.db));
    data
}

#[test]
fn the_released_store_answers_the_same_before_during_and_after_its_migration() {
    let site = released_site();
    let expected = answers(&site, &site.db);
    assert_eq!(rows(&site, &site.db, "SELECT count(*) FROM pump")[0][0]["value"], 306);
    let location = match postgres::is_chosen() {
        true => OsString::from(&site.db).into(),
        false => Location::File(site.path(&site.db)),
    };
    for has_copied in [false, true] {
        let stopped =
            Store::open_with_progress(&location, |progress| match (progress.done > 0) == has_copied {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            });
        assert!(stopped.is_err());
        assert_eq!(answers(&site, &site.db), expected);
        let backup = format!("{has_copied}.db");
        site.weir(&format!("backup {backup} --config central.toml"));
        assert_eq!(answers(&site, &backup), expected);
    }
    assert!(site.weir("compact --config central.toml").starts_with("The store is migrated"));
    assert_eq!(answers(&site, &site.db), expected);
}

#[test]
fn a_migration_that_is_killed_loses_and_doubles_nothing() {
    let site = released_site();
    repeat_daily(&site, 300);
    let expected = answers(&site, &site.db);
    let central = site.spawn("weir", &["central", "--config", "central.toml"]);
    central.await_log("migrating the store");
    central.stop();
    compact_despite_kills(&site, || assert_eq!(rows(&site, &site.db, QUERIES[0]), expected[0]));
    assert_eq!(answers(&site, &site.db), expected);
}

#[test]
fn a_compaction_that_is_killed_loses_and_doubles_nothing() {
    let site = Site::new(POLICY);
    let data = import_days(&site, 150);
    compact_despite_kills(&site, || assert_exact(&site, &["--db", &site.db], "pump", &data));
    assert!(site.weir("compact --config central.toml").starts_with("No readings were compacted"));
}

#[test]
fn compaction_works_beside_a_central_that_is_storing_frames() {
    let site = Site::new(POLICY);
    let (imported, live) = (import_days(&site, 60), csv(600));
    site.write("data.csv", &live);
    let (_central, _gateway) = (site.central(), site.gateway());
    let mut compaction = site.spawn("weir", &["compact", "--config", "central.toml"]);
    site.replay("data.csv", "max").finish();
    compaction.finish();
    assert!(compaction.log().contains("a central is running"), "{}", compaction.log());
    site.await_value("SELECT count(*) FROM pump", row_count(&imported) + row_count(&live));
}

#[test]
fn compaction_passes_over_a_damaged_day_and_refuses_a_store_that_is_not_there() {
    let site = Site::new(POLICY);
    assert!(site.refusal("compact --db absent.db").contains("there is no store at absent.db"));
    assert!(!site.path("absent.db").exists());

    let data = import_days(&site, 3);
    execute(&site, "UPDATE recent SET content = substr(content, 1, 1) WHERE period = 1714608000000");
    let error = site.refusal("compact --config central.toml");
    assert!(error.contains("1 of the days") && error.contains("in the day from 2024-05-02"), "{error}");
    execute(&site, "DELETE FROM recent");
    let count = rows(&site, &site.db, "SELECT count(*) FROM pump");
    assert_eq!(count[0][0]["value"], row_count(&data) - 4);
}

#[test]
fn a_restore_that_is_refused_does_not_migrate_the_store() {
    let site = released_site();
    site.weir("backup backup.db --config central.toml");
    assert!(site.refusal("restore backup.db --config central.toml").contains("holds data already"));
    execute(&site, "SELECT 1 FROM total WHERE count < 0");
}
