//! Queries on a read replica that lags, dies, is promoted or is the wrong server, and while the primary is down.

use std::sync::mpsc::channel;
use std::thread;

use postgres::{Client, Config, NoTls};
use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::http::metric;
use weir_testkit::mqtt::publish;
use weir_testkit::postgres::{PASSWORD, Server, sql};
use weir_testkit::{eventually, until};

use crate::support::readings::{POLICY, csv, row_count};
use crate::support::{Process, Site};

const COUNT: &str = "SELECT count(flow) FROM pump";

fn site_with(store: &str, replica: &str) -> Site {
    let site = Site::new(POLICY);
    site.edit(
        "central.toml",
        "data_dir",
        &format!("store = '{store}'\nstore_replica = '{replica}'\nsql.listen = '127.0.0.1:0'\ndata_dir"),
    );
    site
}

struct Pair {
    central: Process,
    _gateway: Process,
    site: Site,
    url: String,
    standby: Server,
    primary: Server,
}

impl Pair {
    /// One reading is stored, and the replica has given a complete answer. Central's role has no privileges.
    fn start() -> Self {
        let primary = Server::start(&[]);
        let url = primary.database();
        let name = url.rsplit('/').next().unwrap();
        sql(
            &url,
            &format!(
                "CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'; GRANT CREATE ON DATABASE {name} TO plain"
            ),
        );
        let standby = primary.start_standby();
        let [store, replica] =
            [&url, &standby.same_database(&url)].map(|url| url.replace("//weir:", "//plain:"));
        let site = site_with(&store, &replica);
        let pair = Self { central: site.central(), _gateway: site.gateway(), site, url, standby, primary };
        pair.store_reading(1);
        pair.await_complete_on("replica", 1);
        pair
    }

    /// Sends a reading, and waits until the primary has `total` of them.
    fn store_reading(&self, total: u32) {
        publish(self.site.local, &[Publication::new("sdm/pump/a", "{\"flow\":1}")]);
        until("it is stored", || sql(&self.url, "SELECT sum(count) FROM weir.totals") == [total.to_string()]);
    }

    fn queries_on(&self, server: &str) -> u64 {
        metric(self.site.http, &format!("weir_central_queries_total{{server=\"{server}\"}}"))
    }

    /// Every answer on the way has to have the right count too.
    fn await_complete_on(&self, server: &str, count: u32) {
        until(&format!("the {server} gives a complete answer"), || {
            let before = self.queries_on(server);
            let answer = self.site.try_query(COUNT).unwrap();
            assert_eq!(answer["rows"][0][0]["value"], count);
            answer["complete"] == true && self.queries_on(server) > before
        });
    }

    fn pause_replay(&self) {
        self.standby.sql("SELECT pg_wal_replay_pause()");
        until("replay pauses", || self.standby.sql("SELECT pg_get_wal_replay_pause_state()") == ["paused"]);
    }
}

#[test]
fn the_primary_answers_while_the_replica_lags_is_dead_or_is_promoted() {
    let mut pair = Pair::start();
    pair.pause_replay();
    pair.store_reading(2);
    pair.await_complete_on("primary", 2);
    pair.central.await_log("it lags by more than");
    assert_eq!(metric(pair.site.http, "weir_central_replica_in_use"), 0);
    pair.standby.sql("SELECT pg_wal_replay_resume()");
    pair.await_complete_on("replica", 2);

    pair.standby.kill();
    pair.store_reading(3);
    pair.await_complete_on("primary", 3);
    pair.standby.restart();
    pair.await_complete_on("replica", 3);

    // Its own writes take it past the primary's position.
    pair.standby.promote();
    pair.standby.sql("SELECT pg_switch_wal(); CREATE TABLE ahead ()");
    pair.store_reading(4);
    pair.await_complete_on("primary", 4);
    pair.central.await_log("has been promoted");
    assert!(!pair.central.log().contains(PASSWORD));
}

#[test]
fn a_drill_down_has_its_revisions_although_the_replica_lags() {
    let (pair, data) = (Pair::start(), csv(300));
    pair.site.write("data.csv", &data);
    pair.site.replay("data.csv", "max").finish();
    pair.site.await_value("SELECT count(*) FROM pump", row_count(&data) + 1);
    pair.await_complete_on("replica", row_count(&data) + 1);
    pair.pause_replay();
    let question = "SELECT sum(flow) FROM pump WHERE time < '2024-05-01T00:00:01.55Z'";
    let answer =
        pair.site.attempt("weir", &["query", "--format", "json", "--within", "0", question]).unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert!(answer["drill_down"]["slices"].as_u64() > Some(0), "{answer}");
    assert_eq!(answer["rows"][0][0]["low"], answer["rows"][0][0]["high"]);
}

#[test]
fn without_its_primary_a_replica_answers_and_calls_nothing_complete() {
    let mut pair = Pair::start();
    pair.pause_replay();
    pair.store_reading(2);
    // The replica has never heard of this import, nor of its gateway.
    pair.site.write("data.csv", csv(10));
    pair.site.weir("simulate data.csv --policy policy.toml --frames frames.cbor");
    let import = format!("ingest frames.cbor --db {}", pair.url.replace("//weir:", "//plain:"));
    pair.site.weir(&import);
    let imported = "SELECT count(*) FROM pump WHERE gateway = 'local'";
    pair.primary.kill();

    let replica = pair.standby.same_database(&pair.url);
    for (question, count) in [(COUNT, 1), (imported, 0)] {
        let direct = pair.site.attempt("weir", &["query", "--format", "json", "--db", &replica, question]);
        for answer in
            [pair.site.try_query(question).unwrap(), serde_json::from_str(&direct.unwrap()).unwrap()]
        {
            assert_eq!([&answer["rows"][0][0]["value"], &answer["complete"]], [&json!(count), &json!(false)]);
            assert!(answer["missing"].to_string().contains("may lag behind its primary"), "{answer}");
        }
    }

    pair.primary.restart();
    let answer = eventually("the primary is back", || {
        pair.site.try_query(imported).filter(|answer| answer["complete"] == true)
    });
    assert_eq!(answer["rows"][0][0]["value"], row_count(&csv(10)));
    assert!(pair.queries_on("replica_alone") >= 2);
}

#[test]
fn the_sql_port_uses_the_replica_and_warns_when_it_may_lag() {
    let mut pair = Pair::start();
    let log = pair.central.log();
    let url = log.split_whitespace().find(|word| word.starts_with("postgresql://127.0.0.1:")).unwrap();
    let (sender, notices) = channel();
    let mut config: Config = url.parse().unwrap();
    config.user("anyone").notice_callback(move |notice| sender.send(notice.to_string()).unwrap());
    let mut client = config.connect(NoTls).unwrap();
    let mut count = || client.query_one(COUNT, &[]).unwrap().get::<_, i64>(0);

    until("the replica answers", || {
        let before = pair.queries_on("replica");
        assert_eq!(count(), 1);
        pair.queries_on("replica") == before + 1
    });
    assert!(!notices.try_iter().any(|notice| notice.contains("may lag")));

    pair.pause_replay();
    pair.store_reading(2);
    assert_eq!(count(), 2, "the primary answers in the place of a replica that lags");

    pair.primary.kill();
    assert_eq!(count(), 1);
    let warning = notices.try_iter().last().unwrap();
    assert!(warning.starts_with("WARNING") && warning.contains("may lag behind its primary"), "{warning}");
}

#[test]
fn a_query_that_the_replica_cancels_for_a_conflict_runs_again_on_the_primary() {
    let pair = Pair::start();
    pair.standby.set("max_standby_streaming_delay", "0");
    // The replica replays this lock, so the query stops there after it has begun. Switching files flushes the log.
    let mut other = Client::connect(&pair.url, NoTls).unwrap();
    other.batch_execute("BEGIN; LOCK weir.series; SELECT pg_switch_wal()").unwrap();

    let end = &pair.primary.sql("SELECT pg_current_wal_flush_lsn()")[0];
    until("the lock is replayed", || {
        pair.standby.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{end}'")) == ["t"]
    });
    let before = pair.queries_on("primary");
    thread::scope(|scope| {
        let query = scope.spawn(|| pair.site.try_query(COUNT).unwrap());
        until("the query waits", || !pair.standby.sql("SELECT FROM pg_locks WHERE NOT granted").is_empty());
        other.batch_execute("LOCK ONLY weir.chunk; COMMIT").unwrap();
        assert_eq!(query.join().unwrap()["rows"][0][0]["value"], 1);
    });
    assert_eq!(pair.queries_on("primary"), before + 1);
    pair.central.await_log("with recovery");
}

#[test]
fn a_server_that_is_no_replica_of_the_store_is_named_and_not_used() {
    let (url, stranger) = (Server::shared().database(), Server::start(&[]));
    for (replica, cause) in [
        (stranger.database(), "another cluster"),
        (Server::shared().database(), "another database"),
        (url.clone(), "it is a primary"),
    ] {
        weir_testkit::central::open_store(&replica);
        let site = site_with(&url, &replica);
        let central = site.central();
        central.await_log(cause);
        site.try_query("SHOW TABLES").unwrap();
        assert_eq!(metric(site.http, "weir_central_queries_total{server=\"primary\"}"), 1);
    }
    for (replica, cause) in [
        ("replica.db".into(), "store_replica must begin with postgres://"),
        (format!("{url}?sslmode=prefer"), "cannot use store_replica: sslmode must be"),
        (format!("{url}?target_session_attrs=read-write"), "a replica takes no writes"),
    ] {
        let refusal = site_with(&url, &replica).refusal("central --config central.toml");
        assert!(refusal.contains(cause) && !refusal.contains(PASSWORD), "{refusal}");
    }
    let site = site_with(&url, &url);
    site.edit("central.toml", &format!("store = '{url}'\n"), "");
    assert!(site.refusal("central --config central.toml").contains("store_replica needs a store"));
}
