//! Central's store as tests use it: opening one, asking it SQL, and doing what central's background tasks would.

use serde_json::{Value, json};
use weir_cdm::time::{DAY, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::api::ContinuousQuery;
use weir_central::database::Store;
use weir_central::features::continuous;
use weir_central::features::queries::Snapshot;
use weir_central::model::Retention;
use weir_central::repository;
use weir_central::repository::readings::compaction;

use crate::postgres;

/// Opens the PostgreSQL store at `url`.
pub fn open_store(url: &str) -> Store {
    Store::open(std::ffi::OsString::from(url)).unwrap()
}

/// Returns an empty store on the engine that `WEIR_TEST_STORE` names, and its URL if that is PostgreSQL.
pub fn new_store() -> (Store, Option<String>) {
    if postgres::is_chosen() {
        let url = postgres::Server::shared().database();
        (open_store(&url), Some(url))
    } else {
        (Store::in_memory().unwrap(), None)
    }
}

/// Returns the answer as JSON, or null while the table or a column is unknown.
pub fn query(store: &Store, sql: &str, now: Time) -> Value {
    let snapshot = Snapshot::open(store, now).unwrap();
    match weir_query::run(sql, &snapshot, &weir_query::Options::new(now)) {
        Ok(answer) => serde_json::from_str(&serde_json::to_string(&answer).unwrap()).unwrap(),
        Err(error) => {
            assert!(error.is_users_fault(), "{error}");
            Value::Null
        }
    }
}

/// Returns the count, sum, minimum and maximum of `v` in the stream `s`, and asserts that they are exact.
/// `condition` is empty, or a WHERE clause with a space before it.
#[track_caller]
pub fn totals(store: &Store, condition: &str, now: Time) -> Vec<i64> {
    let answer = query(store, &format!("SELECT count(v), sum(v), min(v), max(v) FROM s{condition}"), now);
    let cells = answer["rows"][0].as_array().unwrap().iter().filter(|cell| !cell.is_null());
    cells
        .inspect(|cell| assert_eq!(cell["low"], cell["high"]))
        .map(|cell| cell["value"].as_i64().unwrap())
        .collect()
}

/// Adds or replaces a continuous query, whose definition is given as the HTTP API takes it.
pub fn register(store: &Store, name: &str, definition: Value, now: Time) -> anyhow::Result<()> {
    let definition: ContinuousQuery = serde_json::from_value(definition).unwrap();
    store.write(|tx| continuous::register(tx, name, &definition.into(), now))
}

/// Answers every due window of the continuous query `q`. Returns each new result with its window's end.
pub fn answer_due(store: &Store, now: Time) -> Vec<(Time, Value)> {
    let mut results = Vec::new();
    loop {
        let deadline = continuous::next_deadline(store, &Default::default(), now).unwrap();
        let jobs = store.write(|tx| continuous::plan(tx, now)).unwrap();
        if jobs.is_empty() {
            return results;
        }
        assert!(
            deadline.is_some_and(|deadline| deadline <= now),
            "central would have slept through a due window"
        );
        for job in &jobs {
            let options = weir_query::Options {
                window: Some(job.window.clone()),
                ..weir_query::Options::new(job.window.end)
            };
            let snapshot = Snapshot::open(store, now).unwrap();
            let report = snapshot.answer(&job.query.definition.sql, &options).unwrap();
            drop(snapshot);
            for message in store.write(|tx| continuous::conclude(tx, job, Ok(report), now)).unwrap() {
                let result: Value = serde_json::from_slice(&message.payload).unwrap();
                assert_eq!(
                    (message.topic.as_str(), &result["to"]),
                    ("results/q", &json!(rfc3339(job.window.end)))
                );
                results.push((job.window.end, result));
            }
        }
    }
}

/// Compacts all the store's readings, as `weir compact` does.
pub fn compact(store: &Store) {
    for day in compaction::unsettled_days(store).unwrap() {
        while store.write_for([], |tx| compaction::settle_step(tx, day)).unwrap() {}
    }
}

/// Applies, as of four days after `now`, a retention that leaves only daily totals.
pub fn age_into_days(store: &Store, now: Time) {
    let age = |days| Some(Span::from_nanos(days * DAY));
    let retention = Retention { items: age(1), totals: age(2), hourly: age(3) };
    while store.write(|tx| repository::retention::run_step(tx, &retention, now + 4 * DAY)).unwrap() {}
    while store.write_for([], |tx| compaction::run_step(tx, now + 5 * DAY)).unwrap() {}
}

/// Returns the number of rows in each of the tables, on either engine.
pub fn row_counts<const N: usize>(store: &Store, tables: [&str; N], now: Time) -> [i64; N] {
    let file = tempfile::NamedTempFile::new().unwrap();
    Store::open(file.path()).unwrap().fill_from(store, now, || {}).unwrap();
    let copy = rusqlite::Connection::open(file.path()).unwrap();
    tables
        .map(|table| copy.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap())
}
