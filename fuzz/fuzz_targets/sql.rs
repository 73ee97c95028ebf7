//! SQL over a small store of awkward readings, and static tables from text.
//!
//! An input is a statement, and then perhaps the lines of the static table `sites`.

#![no_main]

#[allow(dead_code, reason = "the engine's tests use more of it")]
#[path = "../../query/tests/support"]
mod support {
    pub mod memory;
    pub mod stream;
    pub mod streams;
}

use std::cell::{Cell, RefCell};

use libfuzzer_sys::fuzz_target;
use support::memory::MemoryStore;
use support::streams::{self, START};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MINUTE, SECOND};
use weir_fuzz::{SEPARATOR, sections, sow};
use weir_query::{Answer, Limits, Options, StaticTable};

const SITES: &str = "device,height,open,since\na,1.5,true,2024-05-01\nb,,false,2024-05-01 00:00:10";
/// A query that is cancelled ends, so one that times out is one that does not poll.
const MAX_POLLS: u32 = 50;
const STATEMENTS: [&str; 16] = [
    "SHOW TABLES;",
    "DESCRIBE plant",
    "EXPLAIN SELECT device, avg(walk) FROM plant WHERE time > now() - INTERVAL '1 hour' GROUP BY 1",
    "SELECT * FROM plant ORDER BY time DESC, wild NULLS FIRST LIMIT 5 OFFSET 1",
    "SELECT DISTINCT mode, valve FROM plant WHERE mode LIKE 'r_n%' OR device NOT IN ('a', NULL)",
    "SELECT time_bucket('5s', time) AS t, count(*), sum(wild), min(long) FROM plant GROUP BY t ORDER BY 2",
    "SELECT date_trunc('month', time), increase(energy) FROM plant GROUP BY 1 HAVING max(walk) > 1",
    "SELECT percentile_cont(0.95) WITHIN GROUP (ORDER BY walk), median(wild), stddev(long) FROM plant",
    "SELECT time_in_state(mode, 'idle', '2s'), time_weighted_avg(sparse), first(mode), last(walk) FROM plant",
    "SELECT count(DISTINCT mode), var_pop(walk * wild) FILTER (WHERE valve) FROM plant GROUP BY gateway",
    "SELECT round(sqrt(abs(wild)) / walk, 2), coalesce(sparse, -1e300) FROM plant WHERE walk BETWEEN 0 AND 1",
    "SELECT CASE WHEN walk > 1 THEN 'high' ELSE mode END, time - TIMESTAMP '2024-05-01' FROM plant LIMIT 9",
    "SELECT avg(a.walk - b.walk) FROM plant a JOIN plant b ON a.device = b.device \
     AND b.time BETWEEN a.time AND a.time + INTERVAL '500ms'",
    "SELECT s.height, max(p.walk) FROM plant p JOIN sites s ON p.device = s.device GROUP BY s.height",
    "SELECT * FROM sites WHERE open AND since < current_timestamp",
    "SELECT max(time) + INTERVAL '1' DAY, sum(\"float\") FROM plant WHERE time >= '2024-05-01T00:00:03+00:00'",
];

thread_local!(static STORE: RefCell<MemoryStore> = RefCell::new(store()));

fuzz_target!(init: sow("sql", seeds()), |input: &[u8]| {
    let mut texts = sections(input).map(String::from_utf8_lossy);
    let sql = texts.next().unwrap_or_default();
    let sites = texts.next();
    STORE.with_borrow_mut(|store| {
        store.statics = Vec::from_iter(static_table(sites.as_deref().unwrap_or(SITES)));
        ask(&sql, store);
    });
});

fn store() -> MemoryStore {
    let mut stream = streams::generate(&mut fastrand::Rng::with_seed(1));
    stream.rows = stream.rows.into_iter().step_by(3).take(30).collect();
    stream.store("").aged(START + 10 * SECOND)
}

fn static_table(text: &str) -> Option<StaticTable> {
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split(',').map(String::from).collect()).collect();
    let (header, rows) = lines.split_first()?;
    StaticTable::from_text("sites", header, rows).ok()
}

fn ask(sql: &str, store: &MemoryStore) {
    let polls = Cell::new(0);
    let options = Options {
        cancelled: &|| polls.replace(polls.get() + 1) > MAX_POLLS,
        limits: Limits { rows: 1_000, memory: 16 << 20, ..Limits::default() },
        within: Some(Decimal::ONE),
        ..Options::new(START + MINUTE)
    };
    let Ok(answer) = weir_query::run(sql, store, &options) else { return };
    assert!(answer.rows.iter().all(|row| row.len() == answer.columns.len()));
    let json = serde_json::to_string(&answer).unwrap();
    assert_eq!(serde_json::to_string(&Answer::from_json(&json).expect(&json)).unwrap(), json);
    let _ = (answer.to_csv(), answer.to_table(), answer.widest());
}

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    STATEMENTS.into_iter().map(|sql| match sql.contains("sites") {
        true => [sql.as_bytes(), &SEPARATOR, SITES.as_bytes()].concat(),
        false => sql.into(),
    })
}
