//! Migrations of a store of version 1 that the tests write row by row. `WEIR_TEST_STORE=postgres` runs them there.

use std::ffi::OsString;
use std::ops::ControlFlow;

use serde_json::Value;
use tempfile::TempDir;
use weir_cdm::frame::{Counter, Item, Jitter, Kind, Period, Presence, Stamp, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Time};
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup, TimedGroup};
use weir_testkit::postgres;

use crate::database::{Location, Store, Transaction, params};
use crate::features::queries::Snapshot;
use crate::repository::encoding::blob;
use crate::repository::readings::segments::{MAX_PERIODS, MAX_WEIGHT};
use crate::repository::readings::{Scanner, compaction};

/// 2024-05-01.
const START: Time = 19_844 * DAY;
const QUERIES: [&str; 5] = [
    "SELECT gateway, device, count(*), sum(level), min(level), max(level), count(mode) FROM s GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT mode, count(*) FROM s GROUP BY 1 ORDER BY 1",
    "SELECT count(*), avg(level) FROM s WHERE level > 40",
    "SELECT device, last(level) FROM s GROUP BY 1 ORDER BY 1",
    "SELECT increase(energy) FROM s WHERE device = 'd1' AND time >= '2024-05-02' AND time < '2024-05-09'",
];

struct Place {
    location: Location,
    _folder: TempDir,
}

fn new_place() -> Place {
    let folder = tempfile::tempdir().unwrap();
    let location = match postgres::is_chosen() {
        true => OsString::from(postgres::Server::shared().database()).into(),
        false => Location::File(folder.path().join("weir.db")),
    };
    Place { location, _folder: folder }
}

/// Makes a store with the gateways 1 to 3. The first has the devices 1 and 2, the second none, and the third device 3.
/// A device's series of `level`, `energy` and `mode` have ten times its id plus 1, 2 and 3.
fn old_store(fill: impl FnOnce(&Transaction<'_>)) -> Place {
    let place = new_place();
    Store::create_v1(&place.location, |tx| {
        if tx.is_on_postgres() {
            tx.batch("CREATE TABLE totals_all PARTITION OF total DEFAULT; CREATE TABLE sequences_all PARTITION OF sequence DEFAULT")?;
        }
        tx.batch(
            "INSERT INTO dimension VALUES (1, 's', 'device');
             INSERT INTO measure VALUES (1, 's', 'level', 0, NULL), (2, 's', 'energy', 0, NULL), (3, 's', 'mode', 1, NULL)",
        )?;
        for id in 1..=3_i64 {
            tx.run("INSERT INTO gateway (id, state) VALUES (?, 'imported')", [format!("g{id}")])?;
            let sql = "INSERT INTO source (id, gateway, stream, longest_period) VALUES (?, ?, 's', 86400000)";
            tx.run(sql, params![id, format!("g{id}")])?;
            let dimensions = format!(r#"{{"device":"d{id}"}}"#);
            tx.run("INSERT INTO device VALUES (?, ?, ?, ?)", params![id, source_of(id), dimensions, vec![id as u8]])?;
            for measure in 1..=3 {
                tx.run("INSERT INTO series VALUES (?, ?, ?)", [10 * id + measure, id, measure])?;
            }
        }
        fill(tx);
        Ok(())
    })
    .unwrap();
    place
}

fn source_of(device: i64) -> i64 {
    if device == 3 { 3 } else { 1 }
}

/// Returns a minute with two readings of each of a device's series.
fn minute(device: i64, start: Time, slice: i64) -> TimedGroup {
    let period = Period { start, length: MINUTE };
    let block = |measure: i64, kind, low: i128| StoredBlock {
        series: 10 * device + measure,
        summary: BlockSummary {
            period,
            exponent: 0,
            rounded: false,
            total: Total { count: 2, sum: 2 * low + 1, min: low, max: low + 1 },
        },
        kind,
        rows: Presence::All,
        placed: true,
        detail: Detail::Raw,
        items: [low, low + 1].map(|value| Item { count: 1, low: value, high: value }).into(),
        item_sums: Vec::new(),
        thresholds: Vec::new(),
    };
    let first = i128::from(start / SECOND);
    let counter = Counter { first, last: first + 1, increase: 1, resets: 0, rollovers: 0, glitches: 0 };
    let blocks = vec![
        block(1, Kind::Gauge, i128::from(start / MINUTE + slice + device).rem_euclid(97)),
        block(2, Kind::Counter(counter), first),
        block(3, Kind::State(vec!["off".into(), "on".into()]), 0),
    ];
    let clock =
        vec![Stamp { row: 0, time: start + device }, Stamp { row: 1, time: start + 30 * SECOND + device }];
    TimedGroup::new(StoredGroup { slice, period, rows: 2, clock, blocks }, Jitter::UNKNOWN)
}

fn add(tx: &Transaction<'_>, device: i64, TimedGroup { group, timing, .. }: &TimedGroup) {
    let StoredGroup { slice, period, rows, .. } = *group;
    let (source, start, length) =
        (source_of(device), period.start / MILLISECOND, period.length / MILLISECOND);
    let clock = blob::encode_clock(period, &group.clock, timing);
    let values = params![source, device, start, slice, length, rows, clock];
    tx.run("INSERT INTO sequence VALUES (?, ?, ?, ?, ?, ?, ?)", values).unwrap();
    for of_series in group.blocks.chunk_by(|one, other| one.series == other.series) {
        for (part, block) in of_series.iter().enumerate() {
            let BlockSummary { exponent, rounded, total: Total { count, sum, min, max }, .. } = block.summary;
            let items = blob::encode_items(block);
            let values = params![
                source,
                block.series,
                start,
                slice,
                part,
                length,
                exponent,
                rounded,
                count,
                sum,
                min,
                max,
                items
            ];
            tx.run("INSERT INTO total VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values).unwrap();
        }
    }
}

/// Makes a store with many days, late readings, retention's hours and days, and wrong clocks.
fn varied_store() -> Place {
    old_store(|tx| {
        for day in 0..24 {
            for device in (1..=3).filter(|device| (day + device) % 5 != 0) {
                for at in [0, 1, 700, 1_439] {
                    add(tx, device, &minute(device, START + day * DAY + at * MINUTE, 1 + day * 1_440 + at));
                }
            }
            add(tx, 2, &minute(2, START + day * DAY + MINUTE, 100_000 + day));
        }
        // The first release gave the slice -3 to an hour that could not be merged into its day.
        for (days_before, length, slice) in [(9, DAY, -2), (9, HOUR, -3), (8, HOUR, -1)] {
            let start = START - days_before * DAY;
            let minutes = [0, 1, 2].map(|at| minute(1, start + at * MINUTE, slice));
            add(tx, 1, &TimedGroup::roll_up(&minutes, Period { start, length }).unwrap());
        }
        for start in [-MINUTE, 0, 230 * 365 * DAY] {
            add(tx, 3, &minute(3, start, 200_000));
        }
    })
}

fn groups(store: &Store) -> Vec<TimedGroup> {
    let (scanner, mut groups) = (Scanner::new(store), Vec::new());
    for device in scanner.devices("s").unwrap() {
        let series: Vec<i64> = device.series.iter().map(|series| series.id).collect();
        let mut keep = |group| {
            groups.push(group);
            ControlFlow::Continue(())
        };
        scanner.groups(device.id, &series, Time::MIN..Time::MAX, &mut keep).unwrap();
    }
    groups
}

fn answer(store: &Store, sql: &str) -> Value {
    let snapshot = Snapshot::open(store, START).unwrap();
    let answer = weir_query::run(sql, &snapshot, &weir_query::Options::new(START)).unwrap();
    serde_json::from_str(&serde_json::to_string(&answer).unwrap()).unwrap()
}

fn contents(store: &Store) -> (Vec<TimedGroup>, [Value; 5]) {
    (groups(store), QUERIES.map(|sql| answer(store, sql)["rows"].take()))
}

/// Opens a store, unless its migration needs more than this number of steps.
fn open_within(place: &Place, mut steps: usize) -> Option<Store> {
    let opened = Store::open_with_progress(&place.location, |_| {
        let Some(fewer) = steps.checked_sub(1) else { return ControlFlow::Break(()) };
        steps = fewer;
        ControlFlow::Continue(())
    });
    opened.inspect_err(|error| assert!(format!("{error:#}").contains("it was stopped"), "{error:#}")).ok()
}

fn as_it_is(place: &Place) -> Store {
    Store::open_existing(&place.location).unwrap()
}

fn number(store: &Store, sql: &str) -> u64 {
    store.first(sql, []).unwrap().unwrap()
}

#[test]
fn a_migration_that_is_stopped_after_any_step_reads_the_same_and_resumes() {
    let expected = contents(&as_it_is(&varied_store()));
    assert_eq!(expected.0.len(), 262);
    for steps in 0.. {
        let place = varied_store();
        let was_finished = open_within(&place, steps).is_some();
        let stopped = as_it_is(&place);
        assert_eq!(contents(&stopped), expected, "after {steps} steps");
        assert_eq!(stopped.write(|_| Ok(())).is_ok(), was_finished);
        assert_eq!(contents(&stopped.copy().unwrap()), expected, "a copy after {steps} steps");

        let store = Store::open(&place.location).unwrap();
        assert_eq!(contents(&store), expected, "resumed after {steps} steps");
        assert_eq!(number(&store, "SELECT count(*) FROM segment"), 48);
        assert!(compaction::unsettled_days(&store).unwrap().is_empty() && !store.has_v1_tables().unwrap());
        if was_finished {
            assert_eq!(steps, 4);
            break;
        }
    }
}

#[test]
fn a_restore_converts_an_old_store_and_leaves_it_as_it_is() {
    let (old, new) = (varied_store(), new_place());
    let (from, to) = (as_it_is(&old), Store::open(&new.location).unwrap());
    assert_eq!(to.fill_from(&from, START, || {}).unwrap(), from.rows_to_copy().unwrap());
    assert_eq!(contents(&to), contents(&from));
    assert_eq!(as_it_is(&old).v1_suffix(), Some(""));
    if to.is_on_postgres() {
        let totals = |store: &Store| {
            store.all::<String>("SELECT CAST(totals AS TEXT) FROM totals ORDER BY 1", []).unwrap()
        };
        let released = totals(&from);
        assert_eq!(totals(&to), released);
        assert_eq!(totals(&Store::open(&old.location).unwrap()), released);
    }
}

#[test]
fn programs_that_open_a_store_at_once_copy_each_group_once() {
    let place = varied_store();
    let expected = contents(&as_it_is(&place));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(contents(&Store::open(&place.location).unwrap()), expected));
        }
    });
}

#[test]
fn a_stopped_clock_and_heavy_groups_are_split_into_segments_within_the_limits() {
    let place = old_store(|tx| {
        for slice in 1..=2_200 {
            add(tx, 1 + slice % 2, &minute(1 + slice % 2, START, slice));
        }
        for at in 1..40 {
            add(tx, 1, &minute(1, START + at * MINUTE, 3_000 + at));
            let mut heavy = minute(3, START + at * MINUTE, 4_000 + at);
            heavy.group.blocks[2].kind = Kind::State(vec!["off".into(), "on".repeat(150_000)]);
            add(tx, 3, &heavy);
        }
    });
    let expected = groups(&as_it_is(&place));
    assert!(open_within(&place, 1).is_none());
    let store = Store::open(&place.location).unwrap();
    assert!(groups(&store) == expected);
    assert_eq!(number(&store, "SELECT max(periods) FROM segment"), MAX_PERIODS);
    assert!(number(&store, "SELECT max(weight) FROM segment") <= MAX_WEIGHT);
    for day in compaction::unsettled_days(&store).unwrap() {
        while store.write_for([], |tx| compaction::settle_step(tx, day)).unwrap() {}
    }
    assert_eq!(number(&store, "SELECT count(*) FROM segment"), 4);
    assert!(groups(&store) == expected);
}

#[test]
fn damaged_blobs_cost_only_what_they_held() {
    let place = old_store(|tx| {
        (0..4).for_each(|at| add(tx, 1, &minute(1, START + at * MINUTE, 1 + at)));
        tx.run("UPDATE total SET items = ? WHERE series = 11 AND slice = 1", [vec![1_u8, 255]]).unwrap();
        tx.run("UPDATE total SET items = ? WHERE series = 13 AND slice = 2", [vec![9_u8]]).unwrap();
        tx.run("UPDATE sequence SET clock = ? WHERE slice = 3", [Vec::<u8>::new()]).unwrap();
    });
    let sql = "SELECT count(*), sum(level), min(level), max(level), sum(energy) FROM s";
    let totals = answer(&as_it_is(&place), sql)["rows"].take();
    let store = Store::open(&place.location).unwrap();
    assert_eq!(answer(&store, sql)["rows"], totals);
    assert_eq!(groups(&store)[3], minute(1, START + 3 * MINUTE, 4));

    let modes = answer(&store, "SELECT count(mode) FROM s");
    assert_eq!(modes["rows"][0][0]["value"], 6);
    let [missing] = &modes["missing"].as_array().unwrap()[..] else { panic!("{modes}") };
    assert_eq!([&missing["state"], &missing["kind"]], ["lost", "other"]);
    assert!(
        missing["cause"].as_str().unwrap().contains("damaged, so 2 readings of text are lost"),
        "{missing}"
    );
    let sql =
        "SELECT count(level) FROM s WHERE time >= '2024-05-01T00:00:10Z' AND time < '2024-05-01T00:02:10Z'";
    let count = answer(&store, sql)["rows"][0][0].take();
    assert!(count["low"].as_u64().unwrap() <= 4 && count["high"].as_u64().unwrap() >= 4, "{count}");
}

#[test]
fn a_counter_names_a_damaged_block_before_its_window_also_in_a_copy_of_an_unfinished_migration() {
    let place = old_store(|tx| {
        (0..3).for_each(|at| add(tx, 1, &minute(1, START + at * MINUTE, 1 + at)));
        tx.run("UPDATE total SET items = ? WHERE series = 12 AND slice = 2", [vec![1_u8, 255]]).unwrap();
    });
    assert!(open_within(&place, 1).is_none());
    for store in [as_it_is(&place).copy().unwrap(), Store::open(&place.location).unwrap()] {
        let increase = answer(&store, "SELECT increase(energy) FROM s WHERE time >= '2024-05-01T00:02:00Z'");
        assert_eq!(increase["missing"][0]["from"], "2024-05-01T00:01:00Z", "{increase}");
        assert_eq!(number(&store, "SELECT count(*) FROM thinning"), 1);
    }
}

#[test]
fn a_migration_that_would_lose_rows_drops_nothing() {
    let place = old_store(|tx| {
        (0..3).for_each(|at| add(tx, 1, &minute(1, START + at * MINUTE, 1 + at)));
        tx.run("DELETE FROM sequence WHERE slice = 2", []).unwrap();
    });
    let error = format!("{:#}", Store::open(&place.location).err().unwrap());
    assert!(
        error.contains("18 readings in 9 blocks") && error.contains("12 readings in 6 blocks"),
        "{error}"
    );
    assert!(as_it_is(&place).copy().is_err());
    assert_eq!(number(&as_it_is(&place), "SELECT count(*) FROM total_v1"), 9);

    as_it_is(&place).write_migration(|tx| tx.run("DELETE FROM total_v1 WHERE slice = 2", [])).unwrap();
    assert_eq!(groups(&Store::open(&place.location).unwrap()).len(), 2);
}

#[test]
fn a_migration_does_not_begin_beside_a_central_of_the_first_release() {
    let place = old_store(|_| {});
    let central = as_it_is(&place);
    let presence = central.lock_presence().unwrap();
    if central.is_on_postgres() {
        let join = "INSERT INTO central VALUES (1, 1, 1, now() + interval '1 hour') RETURNING term";
        central.all::<i64>(join, []).unwrap();
        central
            .all::<i64>("SELECT count(*) FROM (SELECT pg_advisory_lock(1466263924, 1)) AS held", [])
            .unwrap();
    }
    let error = format!("{:#}", Store::open(&place.location).err().unwrap());
    assert!(error.contains("stop every central"), "{error}");
    assert_eq!(as_it_is(&place).v1_suffix(), Some(""));

    drop(presence);
    if central.is_on_postgres() {
        central.all::<i64>("DELETE FROM central RETURNING term", []).unwrap();
    }
    Store::open(&place.location).unwrap();
}

#[test]
fn a_users_view_of_the_old_tables_is_named_and_not_dropped() {
    let place = old_store(|tx| {
        add(tx, 1, &minute(1, START, 1));
        tx.batch("CREATE VIEW my_counts AS SELECT count FROM total").unwrap();
    });
    // SQLite drops a table whatever refers to it.
    if postgres::is_chosen() {
        let error = format!("{:#}", Store::open(&place.location).err().unwrap());
        assert!(error.contains("my_counts") && error.contains("drop them"), "{error}");
        as_it_is(&place).write_migration(|tx| tx.batch("DROP VIEW my_counts")).unwrap();
    }
    assert_eq!(groups(&Store::open(&place.location).unwrap()).len(), 1);
}

#[test]
fn a_migration_that_waits_for_one_reader_lets_others_read() {
    let place = old_store(|tx| add(tx, 1, &minute(1, START, 1)));
    let (holder, other) = (as_it_is(&place), as_it_is(&place));
    let snapshot = holder.begin_read().unwrap();
    assert_eq!(number(&holder, "SELECT count(*) FROM sequence"), 1);
    std::thread::scope(|scope| {
        let migration = scope.spawn(|| groups(&Store::open(&place.location).unwrap()).len());
        // SQLite's readers hold up no migration.
        if postgres::is_chosen() {
            let waiting =
                "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = to_regclass('sequence')";
            weir_testkit::until("the migration waits", || number(&other, waiting) > 0);
            assert_eq!(number(&other, "SELECT count(*) FROM sequence"), 1);
        }
        drop(snapshot);
        assert_eq!(migration.join().unwrap(), 1);
    });
}

#[test]
fn a_role_that_could_read_the_whole_store_still_can() {
    let place = varied_store();
    // SQLite has no roles.
    let Location::Postgres { url, .. } = &place.location else { return };
    let (url, password) = (url.expose(), postgres::PASSWORD);
    postgres::sql(
        url,
        &format!(
            r#"CREATE ROLE "Reader" LOGIN PASSWORD '{password}'; GRANT USAGE ON SCHEMA weir TO "Reader";
               GRANT SELECT ON ALL TABLES IN SCHEMA weir TO "Reader";
               GRANT SELECT ON ALL SEQUENCES IN SCHEMA weir TO "Reader";
               CREATE ROLE viewer; GRANT SELECT ON weir.totals, weir.total TO viewer"#
        ),
    );
    let as_reader = Location::from(OsString::from(url.replace("//weir:", "//Reader:")));
    let expected = contents(&as_it_is(&place));
    let check = || {
        let store = Store::open_existing(&as_reader).unwrap();
        assert_eq!(contents(&store), expected);
        assert_eq!(contents(&store.copy().unwrap()), expected);
    };
    check();
    assert!(open_within(&place, 1).is_none());
    check();
    Store::open(&place.location).unwrap();
    check();
    let of_viewer = "SELECT table_name FROM information_schema.table_privileges WHERE grantee = 'viewer'";
    assert_eq!(postgres::sql(url, of_viewer), ["totals"]);
}
