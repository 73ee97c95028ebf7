//! Checks that the shortcuts change no answer, for random queries over periods that are late and overlap.

use fastrand::Rng;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MILLISECOND, SECOND, rfc3339};
use weir_query::source::DataSource;
use weir_query::{Answer, Cell, Limits, Options, StaticTable};

use crate::differential::first_seed;
use crate::fixture::{NOW, gauge, plant, rows, stream};
use crate::support::memory::MemoryStore;
use crate::support::questions;
use crate::support::stream::TestStream;
use crate::support::streams::{self, Pace, START};

const SEEDS: u64 = if cfg!(debug_assertions) { 10 } else { 60 };

/// Returns a stream, and a store in which its devices have periods of three lengths that overlap. One device stops
/// early, and so does one measure.
fn overlapping(seed: u64, random: &mut Rng) -> (TestStream, MemoryStore) {
    let mut whole = match seed % 2 {
        0 => streams::generate(random),
        _ => streams::calm(Pace::ALL[random.usize(..Pace::ALL.len())], random),
    };
    let sparse = whole.measures.iter().position(|measure| measure.name == "sparse").unwrap();
    whole.rows.retain(|row| row.device != "b" || row.time < START + 45 * SECOND);
    for row in whole.rows.iter_mut().filter(|row| row.time > START + 25 * SECOND) {
        row.cells[sparse] = None;
    }
    let mut store = MemoryStore::default();
    let parts: Vec<_> = whole.rows.iter().map(|_| [0, 0, 0, 0, 1, 2][random.usize(..6)]).collect();
    for (part, seconds) in [2, 5, 30].into_iter().enumerate() {
        let rows = whole.rows.iter().zip(&parts).filter(|(_, own)| **own == part).map(|(row, _)| row.clone());
        let (name, measures) = (whole.name.clone(), whole.measures.clone());
        let part = TestStream { name, period: seconds * SECOND, measures, rows: rows.collect() };
        part.send(&part.policy("", true), &mut store);
    }
    let cells = |line: &str| line.split(',').map(String::from).collect::<Vec<_>>();
    let sites = ["a,Leeds", "a,York", "b,York"].map(cells);
    store.statics.push(StaticTable::from_text("sites", &cells("device,town"), &sites).unwrap());
    let store = match seed % 5 {
        0 => store.without_jitter(),
        1 => store.aged(START + 50 * SECOND),
        2 => store.aged(START + 60 * SECOND).rolled_up(30 * SECOND, START + 60 * SECOND),
        _ => store,
    };
    (whole, store)
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Returns the clauses FROM and WHERE.
fn selection(random: &mut Rng) -> String {
    let tables = pick(random, &["plant", "plant", "plant JOIN sites USING (device)"]);
    let filters =
        ["energy > 400", "mode = 'fault'", "sparse IS NOT NULL", "sparse > 1 OR valve", "energy < 0"];
    let mut sql =
        format!("FROM {tables} WHERE ({})", if random.bool() { "true" } else { pick(random, &filters) });
    for comparison in [">=", "<"] {
        if random.u8(..3) == 0 {
            let step = [MILLISECOND, 10 * SECOND][random.usize(..2)];
            let time = START + random.i64(0..85 * SECOND) / step * step;
            sql += &format!(" AND time {comparison} '{}'", rfc3339(time));
        }
    }
    sql
}

fn options(random: &mut Rng) -> Options<'static> {
    Options { within: random.bool().then(|| Decimal::new(0, 0)), ..Options::new(NOW) }
}

fn run(sql: &str, source: &dyn DataSource, options: &Options<'_>) -> Answer {
    weir_query::run(sql, source, options).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Returns the answer, which must be the same however much the source helps.
fn agreed_answer(sql: &str, store: &mut MemoryStore, options: &Options<'_>) -> Answer {
    let answer = run(sql, &store.with_defaults(), options);
    for slack in [7 * SECOND, 0] {
        store.end_slack_nanos = slack;
        assert_eq!(run(sql, store, options), answer, "{sql}");
    }
    answer
}

/// Runs `each` on many stores, a number of times on each.
fn on_many_stores(times: usize, mut each: impl FnMut(&TestStream, &mut MemoryStore, &mut Rng)) {
    for seed in first_seed()..first_seed() + SEEDS {
        let mut random = Rng::with_seed(seed);
        let (stream, mut store) = overlapping(seed, &mut random);
        (0..times).for_each(|_| each(&stream, &mut store, &mut random));
    }
}

/// Returns a query with some of the aggregates, and the same with a condition that only all items can decide.
fn grouped(random: &mut Rng, aggregates: &[&str]) -> [String; 2] {
    let keys = pick(random, &["", "device", "gateway, device", "gateway"]);
    let mut columns: Vec<_> = (0..random.usize(..4)).map(|_| pick(random, aggregates)).collect();
    columns.push(if keys.is_empty() { pick(random, aggregates) } else { keys });
    let group_by = if keys.is_empty() { "" } else { "GROUP BY" };
    let sql = format!("SELECT {} {} {group_by} {keys}", columns.join(", "), selection(random));
    [format!("{sql} HAVING true"), format!("{sql} HAVING count(time) >= 0")]
}

#[test]
fn a_search_finds_what_a_scan_of_all_items_does() {
    let aggregates = [
        "last(energy)",
        "last(sparse)",
        "last(mode)",
        "last(sparse + energy)",
        "last(coalesce(sparse, energy))",
        "last(energy) FILTER (WHERE valve)",
        "last(device)",
        "max(time)",
        "first(sparse)",
        "first(mode)",
        "min(time)",
    ];
    let mut wanted = 0;
    on_many_stores(60, |_, store, random| {
        let [sql, in_full] = grouped(random, &aggregates);
        let options = options(random);
        let answer = agreed_answer(&sql, store, &options);
        assert_eq!(answer, run(&in_full, store, &options), "{sql}");
        wanted += answer.too_wide.len();
    });
    assert!(wanted > 100, "{wanted}");
}

#[test]
fn aggregates_that_are_read_in_different_ways_keep_their_bounds() {
    let aggregates = [
        "last(sparse)",
        "min(time)",
        "count(*)",
        "count(DISTINCT device)",
        "sum(sparse)",
        "max(energy)",
        "count(mode)",
        "increase(energy)",
        "time_weighted_avg(sparse)",
    ];
    // The estimate of a sum of rounded readings is better from totals than from items.
    let bounds = |answer: &Answer| -> Vec<String> {
        let show = |cell: &Cell| match cell {
            Cell::Number(bounds) => {
                format!("{:?}", [&bounds.low, &bounds.high].map(|end| end.as_ref().map(ToString::to_string)))
            }
            other => format!("{other:?}"),
        };
        answer.rows.iter().flatten().map(show).collect()
    };
    on_many_stores(40, |_, store, random| {
        let [sql, in_full] = grouped(random, &aggregates);
        let options = options(random);
        let answer = agreed_answer(&sql, store, &options);
        let in_full = run(&in_full, store, &options);
        assert_eq!((bounds(&answer), &answer.possible), (bounds(&in_full), &in_full.possible), "{sql}");
        assert!(answer.too_wide.iter().all(|block| in_full.too_wide.contains(block)), "{sql}");
    });
}

#[test]
fn a_listing_that_ends_early_has_the_rows_of_a_whole_one() {
    let mut possible = 0;
    on_many_stores(60, |_, store, random| {
        let columns =
            pick(random, &["*", "time, energy", "time, device", "last_time, readings, sparse, mode"]);
        let start = format!(
            "SELECT {columns} {} ORDER BY {}",
            selection(random),
            pick(random, &["time", "last_time"])
        );
        let end = format!(
            "{}{} LIMIT {} OFFSET {}",
            pick(random, &["DESC", "DESC", "ASC"]),
            pick(random, &["", "", ", device DESC", ", energy"]),
            pick(random, &["0", "1", "2", "5", "40", "1000"]),
            pick(random, &["0", "0", "3"]),
        );
        let sql = format!("{start} {end}");
        let options = options(random);
        let answer = agreed_answer(&sql, store, &options);
        assert_eq!(answer, run(&format!("{start} + INTERVAL '0s' {end}"), store, &options), "{sql}");
        possible += answer.possible.len();
    });
    assert!(possible > 100, "{possible}");
}

#[test]
fn any_query_has_the_same_answer_however_much_the_source_adds_up() {
    on_many_stores(40, |stream, store, random| {
        let sql = questions::generate(stream, random).sql(&stream.name);
        let options = options(random);
        let outcome = |source: &dyn DataSource| {
            weir_query::run(&sql, source, &options).map_err(|error| error.to_string())
        };
        assert_eq!(outcome(store), outcome(&store.with_defaults()), "{sql}");

        let width = pick(random, &["1s", "4s", "10s", "1m"]);
        let sql = format!(
            "SELECT time_bucket('{width}', time, 'Asia/Kolkata'), count(*), avg(sparse), sum(energy) {} GROUP BY 1",
            selection(random)
        );
        agreed_answer(&sql, store, &options);
    });
}

#[test]
fn a_row_is_certain_if_only_rows_far_past_the_limit_are_inexact() {
    let store = stream("s", vec![gauge("v", "1")], &["0 d 1", "60 d 10", "120 d 20", "121 d 21"]).store("");
    assert_eq!(rows(&store, "SELECT v FROM s ORDER BY v LIMIT 1 OFFSET 1"), ["10"]);
    assert_eq!(rows(&store, "SELECT v FROM s ORDER BY v DESC LIMIT 1 OFFSET 1"), ["10 ?"]);
}

#[test]
fn sums_of_more_readings_than_a_block_can_hold_are_exact() {
    let lines: Vec<_> = (0..8).map(|minute| format!("{} d 1", minute * 60)).collect();
    let mut store =
        stream("s", vec![gauge("v", "1")], &Vec::from_iter(lines.iter().map(String::as_str))).store("");
    // The count times either extreme is beyond 128 bits.
    let extreme = 9 * 10_i128.pow(27);
    for timed in &mut store.devices[0].groups {
        let summary = &mut timed.group.blocks[0].summary;
        summary.total = weir_cdm::frame::Total { count: 4_000_000_000, sum: 5, min: -extreme, max: extreme };
        (summary.exponent, summary.rounded) = (0, false);
    }
    assert_eq!(rows(&store, "SELECT count(v), sum(v) FROM s"), ["32000000000 40"]);
}

#[test]
fn estimates_from_rounded_totals_do_not_depend_on_how_the_totals_are_divided() {
    let lines: Vec<_> =
        (0..600).flat_map(|minute| ["p", "q"].map(|id| format!("{} {id} 1", minute * 60))).collect();
    let mut store =
        stream("s", vec![gauge("v", "1")], &Vec::from_iter(lines.iter().map(String::as_str))).store("");
    for device in &mut store.devices {
        for (timed, sum) in device.groups.iter_mut().zip([4, 4, 5].into_iter().cycle()) {
            let summary = &mut timed.group.blocks[0].summary;
            summary.total = weir_cdm::frame::Total { count: 3, sum, min: 1, max: 2 };
            (summary.exponent, summary.rounded) = (0, true);
        }
    }
    let sql = "SELECT time_bucket('3m', time), sum(v), avg(v), min(v), max(v) FROM s GROUP BY 1";
    let roomy = rows(&store, sql);
    assert!(roomy.iter().all(|row| row.contains(" 17<26<35 ")), "{}", roomy[0]);
    // With this little memory, the subtotals of a bucket are used before all of them have come.
    let limits = Limits { memory: 500_000, ..Limits::default() };
    let tight = Options { limits, ..Options::new(NOW) };
    assert_eq!(run(sql, &store, &tight), run(sql, &store, &Options::new(NOW)));
    assert_eq!(run(sql, &store, &tight), run(sql, &store.with_defaults(), &tight));
}

#[test]
fn the_plan_says_how_each_part_is_read() {
    let reads = |sql: &str| -> Vec<String> {
        let steps = rows(&plant(), &format!("EXPLAIN {sql}"));
        steps.iter().filter_map(|step| Some(step.strip_prefix("read ")?.to_owned())).collect()
    };
    assert_eq!(
        reads("SELECT device, avg(flow), min(time), last(mode), increase(energy) FROM pump GROUP BY 1"),
        [
            "totals of flow, and items only in periods that the window or a bucket cuts",
            "items of flow, mode, energy, forwards from the earliest, as far as needed for min(time)",
            "items of flow, mode, energy, backwards from the latest, as far as needed for last(mode)",
            "items of flow, mode, energy, in and around the window, for increase(energy)",
        ]
    );
    assert_eq!(
        reads("SELECT DISTINCT device FROM pump"),
        ["items of rows, forwards from the earliest, as far as needed for one row of each group"]
    );
    assert_eq!(
        reads("SELECT flow FROM pump ORDER BY time DESC LIMIT 5"),
        ["items of flow, backwards from the latest, as far as needed for the limit"]
    );
    assert_eq!(reads("SELECT mode, last(flow) FROM pump GROUP BY 1"), ["items of mode, flow"]);
}
