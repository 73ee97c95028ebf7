//! Creating and dropping PostgreSQL's partitions while other connections read and write.

use std::thread;
use std::time::Duration;

use weir_cdm::time::{DAY, MINUTE, SECOND, Time};
use weir_central::database::Store;
use weir_central::features::queries::Snapshot;
use weir_central::hub::Hub;
use weir_central::repository::readings::compaction;
use weir_testkit::central::{age_into_days, compact, open_store, totals};
use weir_testkit::frames::{frame, message};
use weir_testkit::postgres::{Server, sql};
use weir_testkit::{PATIENCE, totals_of, until};

use crate::support::Site;
use crate::support::readings::POLICY;

/// 2024-05-01, at midnight.
const MAY: Time = 1_714_521_600 * SECOND;
const JUNE: Time = MAY + 31 * DAY;
const NOW: Time = JUNE + 9 * DAY;

struct Fixture {
    url: String,
    hub: Hub,
    frames: u64,
}

impl Fixture {
    /// The store has two compacted readings in May.
    fn new() -> Self {
        let url = Server::shared().database();
        let mut fixture = Self { hub: Hub::new(open_store(&url), 0, NOW).unwrap(), url, frames: 0 };
        fixture.send(MAY);
        fixture.send(MAY + MINUTE);
        compact(fixture.store());
        fixture
    }

    fn store(&self) -> &Store {
        self.hub.store()
    }

    fn send(&mut self, start: Time) {
        self.hub.handle_messages(&[message("g", &frame(&["a"], self.frames, start))], NOW).unwrap();
        self.frames += 1;
    }

    fn partitions(&self, table: &str) -> Vec<String> {
        let name = format!("split_part(relid::text, '{table}_', 2)");
        sql(
            &self.url,
            &format!("SELECT {name} FROM pg_partition_tree('weir.{table}') WHERE isleaf ORDER BY 1"),
        )
    }

    /// Tries from a connection of its own, without waiting.
    fn try_drop(&self) -> bool {
        open_store(&self.url).drop_empty_partitions(Duration::ZERO).unwrap()
    }

    fn start_patient_drop(&self) -> thread::JoinHandle<bool> {
        let store = open_store(&self.url);
        let dropping = thread::spawn(move || store.drop_empty_partitions(PATIENCE).unwrap());
        self.await_waiting(1);
        dropping
    }

    fn await_waiting(&self, connections: usize) {
        let waiting =
            "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        until("connections wait for a lock", || sql(&self.url, waiting).len() == connections);
    }
}

/// The condition makes the query read the chunks.
fn count_in(snapshot: &Snapshot<'_>) -> String {
    let answer = snapshot.answer("SELECT count(*) AS n FROM s WHERE v > 1", &weir_query::Options::new(NOW));
    answer.unwrap().to_csv().lines().nth(1).unwrap().split(',').next().unwrap().into()
}

#[test]
fn retention_empties_partitions_which_are_dropped_and_made_again_for_late_readings() {
    let mut fixture = Fixture::new();
    fixture.send(JUNE);
    compact(fixture.store());
    assert!(fixture.try_drop());
    assert_eq!(fixture.partitions("chunk"), ["aged0_2024_05", "aged0_2024_06"]);

    age_into_days(fixture.store(), NOW);
    until("autovacuum is out of the way", || fixture.try_drop());
    for table in ["chunk", "period_total"] {
        assert_eq!(fixture.partitions(table), ["aged3_2024_05", "aged3_2024_06"], "{table}");
    }
    assert_eq!(fixture.partitions("hour_total"), [""; 0], "a day has no totals of hours");
    // This connection has written to the partition that another has dropped.
    fixture.send(MAY + DAY);
    compact(fixture.store());
    assert_eq!(fixture.partitions("chunk"), ["aged0_2024_05", "aged3_2024_05", "aged3_2024_06"]);
    assert_eq!(totals(fixture.store(), "", NOW), totals_of([5; 4]));

    let june = JUNE / 1_000_000;
    let plan =
        sql(&fixture.url, &format!("EXPLAIN SELECT * FROM weir.chunk WHERE period >= {june}")).concat();
    assert!(plan.contains("aged3_2024_06") && !plan.contains("2024_05"), "{plan}");
}

#[test]
fn a_snapshot_that_has_read_no_readings_yet_keeps_their_partitions() {
    let fixture = Fixture::new();
    let reader = open_store(&fixture.url);
    let snapshot = Snapshot::open(&reader, NOW).unwrap();
    assert!(fixture.try_drop(), "with nothing to drop, no lock is needed");
    // This also creates partitions, which does not wait for the snapshot.
    age_into_days(fixture.store(), NOW);
    assert!(!fixture.try_drop());
    assert_eq!(count_in(&snapshot), "2");
    drop(snapshot);
    until("autovacuum is out of the way", || fixture.try_drop());
    assert_eq!(fixture.partitions("chunk"), ["aged3_2024_05"]);
}

#[test]
fn a_patient_drop_gets_its_turn_between_overlapping_queries() {
    let fixture = Fixture::new();
    let (first, second) = (open_store(&fixture.url), open_store(&fixture.url));
    let snapshot = Snapshot::open(&first, NOW).unwrap();
    age_into_days(fixture.store(), NOW);
    let dropping = fixture.start_patient_drop();
    let query = thread::spawn(move || totals(&second, "", NOW));
    fixture.await_waiting(2);
    assert_eq!(count_in(&snapshot), "2");
    drop(snapshot);
    assert!(dropping.join().unwrap());
    assert_eq!(query.join().unwrap(), totals_of([5; 2]));
    assert_eq!(fixture.partitions("chunk"), ["aged3_2024_05"]);
}

#[test]
fn a_partition_that_is_filled_while_a_drop_waits_is_kept() {
    let mut fixture = Fixture::new();
    age_into_days(fixture.store(), NOW);
    fixture.send(MAY + DAY);
    let [day] = compaction::unsettled_days(fixture.store()).unwrap()[..] else {
        panic!("one day is unsettled")
    };
    let step = fixture.store().write_for([], |tx| {
        compaction::settle_step(tx, day)?;
        assert!(!fixture.try_drop());
        Ok(fixture.start_patient_drop())
    });
    assert!(step.unwrap().join().unwrap());
    assert_eq!(fixture.partitions("chunk"), ["aged0_2024_05", "aged3_2024_05"]);
    assert_eq!(totals(fixture.store(), "", NOW), totals_of([5; 3]));
}

#[test]
fn a_step_that_creates_a_partition_holds_up_no_query_and_no_other_gateway() {
    let mut fixture = Fixture::new();
    fixture.send(JUNE);
    let compactor = open_store(&fixture.url);
    let [day] = compaction::unsettled_days(&compactor).unwrap()[..] else { panic!("one day is unsettled") };
    let step = compactor.write_for([], |tx| {
        compaction::settle_step(tx, day)?;
        fixture.hub.handle_messages(&[message("other", &frame(&["a"], 0, JUNE))], NOW)?;
        assert_eq!(count_in(&Snapshot::open(fixture.store(), NOW)?), "4");
        Ok(())
    });
    step.unwrap();
    // The connection's prepared statements are older than the partition.
    assert_eq!(count_in(&Snapshot::open(fixture.store(), NOW).unwrap()), "4");
}

#[test]
fn central_drops_the_partitions_that_its_retention_has_emptied() {
    let Fixture { url, .. } = Fixture::new();
    let site = Site::new(POLICY);
    site.edit("central.toml", "data_dir", &format!("store = '{url}'\nretention.totals = '30d'\ndata_dir"));
    let _central = site.central();
    let partitions = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'chunk%2024%'";
    until("the partition is dropped", || sql(&url, partitions) == ["chunk_aged2_2024_05"]);
    site.await_value("SELECT sum(v) FROM s", 10);
}

#[test]
fn reclaiming_returns_the_space_of_deleted_rows_on_both_engines() {
    let fixture = Fixture::new();
    age_into_days(fixture.store(), NOW);
    // Only the last row is left, so cutting off the table's end gains nothing.
    let churn = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers WHERE n < 20000)
                 INSERT INTO unobserved SELECT 'g', n, n FROM numbers;
                 DELETE FROM unobserved WHERE earliest < 20000";
    sql(&fixture.url, &format!("SET search_path = weir; {churn}"));
    let bytes =
        || sql(&fixture.url, "SELECT pg_total_relation_size('weir.unobserved')")[0].parse::<u64>().unwrap();
    fixture.store().reclaim_space(false).unwrap();
    assert_eq!(fixture.partitions("chunk"), ["aged3_2024_05"]);
    assert!(bytes() > 1_000_000);
    // A reader keeps the table from being rewritten, and does not keep the command waiting.
    let mut reader = postgres::Client::connect(&fixture.url, postgres::NoTls).unwrap();
    reader.batch_execute("BEGIN; SELECT count(*) FROM weir.unobserved").unwrap();
    fixture.store().reclaim_space(true).unwrap();
    assert!(bytes() > 1_000_000);
    reader.batch_execute("COMMIT").unwrap();
    fixture.store().reclaim_space(true).unwrap();
    assert!(bytes() < 100_000);
    assert_eq!(totals(fixture.store(), "", NOW), totals_of([5; 2]));

    let site = Site::new(POLICY);
    let store = Store::open(&site.path("weir.db")).unwrap();
    let bytes = |name| site.path(name).metadata().unwrap().len();
    store.reclaim_space(true).unwrap();
    let empty = bytes("weir.db");
    rusqlite::Connection::open(site.path("weir.db")).unwrap().execute_batch(churn).unwrap();
    store.reclaim_space(false).unwrap();
    assert!(bytes("weir.db") > empty && bytes("weir.db-wal") == 0);
    store.reclaim_space(true).unwrap();
    assert!(bytes("weir.db") <= empty && bytes("weir.db-wal") == 0);
}
