//! A store's subtotals, which must add up to the same as its single periods.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use weir_cdm::frame::Period;
use weir_cdm::time::{self, DAY, HOUR, MINUTE, Time};
use weir_central::database::Store;
use weir_central::features::queries::Snapshot;
use weir_query::source::{DataSource, Subject, Subtotal, SubtotalRequest};
use weir_testkit::central::{compact, new_store, open_store};
use weir_testkit::postgres::{Server, sql};

use crate::NOW;
use crate::random_frames::Fleet;

const ALL_TIME: Range<Time> = Time::MIN..Time::MAX;

fn all_subjects(snapshot: &Snapshot<'_>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for device in snapshot.devices("s").unwrap() {
        subjects.push(Subject::Device(device.id));
        subjects.extend(device.series.iter().map(|series| Subject::Series(series.id)));
    }
    subjects
}

fn subtotals(snapshot: &Snapshot<'_>, request: &SubtotalRequest<'_>) -> Vec<Subtotal> {
    let mut found = Vec::new();
    let mut keep = |subtotal| {
        found.push(subtotal);
        ControlFlow::Continue(())
    };
    snapshot.subtotals(request, &mut keep).unwrap();
    found
}

/// Returns the subtotals of all subjects in one bucket.
fn unbucketed(store: &Store, window: Range<Time>) -> Vec<Subtotal> {
    let snapshot = Snapshot::open(store, NOW).unwrap();
    subtotals(&snapshot, &SubtotalRequest::new(&all_subjects(&snapshot), window, &|_| ALL_TIME))
}

/// Returns a subtotal for each block and group in the store.
fn single_periods(snapshot: &Snapshot<'_>) -> Vec<Subtotal> {
    let mut found = Vec::new();
    let mut keep = |subtotal| {
        found.push(subtotal);
        ControlFlow::Continue(())
    };
    for subject in all_subjects(snapshot) {
        let scanned = match subject {
            Subject::Series(id) => {
                snapshot.totals(id, ALL_TIME, &mut |total| keep(Subtotal::of_block(id, total)))
            }
            Subject::Device(id) => snapshot.row_counts(id, ALL_TIME, &mut |(period, rows)| {
                keep(Subtotal::of_rows(id, period, rows.into()))
            }),
        };
        scanned.unwrap();
    }
    found
}

/// Adds up the subtotals that lie in the window and in the same bucket, and any others that have the same period.
fn normalised(subtotals: impl IntoIterator<Item = Subtotal>, request: &SubtotalRequest<'_>) -> Vec<Subtotal> {
    let mut sums = BTreeMap::<_, Subtotal>::new();
    for next in subtotals {
        let Period { start, length } = next.period;
        let bucket = (request.bucket_around)(start);
        let is_whole = request.window.start <= start && start + length <= bucket.end.min(request.window.end);
        let key =
            (next.subject, bucket.start, (!is_whole).then_some(next.period), next.exponent, next.rounded);
        sums.entry(key).and_modify(|sum| *sum = sum.plus(&next).unwrap()).or_insert(next);
    }
    sums.into_values().collect()
}

fn check_random_requests(fleet: &mut Fleet, times: &Range<Time>) {
    let (snapshot, random) = (Snapshot::open(fleet.hub.store(), NOW).unwrap(), &mut fleet.random);
    let (every_subject, periods) = (all_subjects(&snapshot), single_periods(&snapshot));
    for _ in 0..25 {
        let share = random.choice([1, 1, 2, 30]).unwrap();
        let subjects: Vec<_> = every_subject.iter().copied().filter(|_| random.u8(..share) == 0).collect();
        let step = random.choice([1, MINUTE, HOUR, DAY]).unwrap();
        let near_data = random.choice(&periods).unwrap().period.start - random.i64(0..20 * MINUTE);
        let start = time::floor(if random.bool() { near_data } else { times.start }, step);
        let length = random.choice([30 * MINUTE, 5 * HOUR, DAY, 9 * DAY]).unwrap();
        let window = if random.u8(..8) == 0 { ALL_TIME } else { start..start + length };
        let width =
            random.choice([MINUTE, 15 * MINUTE, HOUR, 90 * MINUTE, DAY, 7 * DAY, 9_999 * DAY]).unwrap();
        let offset = random.choice([0, 0, -8 * HOUR, 330 * MINUTE]).unwrap();
        let bucket_around = |time: Time| {
            let start = time::floor(time - offset, width) + offset;
            start..start + width
        };
        let request = SubtotalRequest::new(&subjects, window.clone(), &bucket_around);
        let is_wanted = |one: &Subtotal| {
            let Period { start, length } = one.period;
            start < window.end && window.start < start + length && subjects.contains(&one.subject)
        };
        let expected = normalised(periods.iter().copied().filter(is_wanted), &request);
        let found = normalised(subtotals(&snapshot, &request), &request);
        let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert_eq!((difference, found.len()), (None, expected.len()), "{window:?} by {width} from {offset}");
    }
}

#[test]
fn subtotals_add_up_to_the_single_periods() {
    for (seed, times) in [(1, NOW - 3 * DAY..NOW), (2, -5 * HOUR..3 * HOUR)] {
        let mut fleet = Fleet::new(new_store().0, 20, seed);
        fleet.send_random(60, times.clone());
        check_random_requests(&mut fleet, &times);
        compact(fleet.hub.store());
        fleet.send_random(20, times.clone());
        check_random_requests(&mut fleet, &times);
        compact(fleet.hub.store());
        check_random_requests(&mut fleet, &times);
    }
}

#[test]
fn readings_centuries_apart_keep_their_periods() {
    let mut fleet = Fleet::new(new_store().0, 20, 3);
    fleet.is_regular = true;
    let starts = [-250 * 365 * DAY, 250 * 365 * DAY];
    for start in starts {
        fleet.send_next(0, Period { start, length: MINUTE });
    }
    for _ in 0..2 {
        let found = unbucketed(fleet.hub.store(), ALL_TIME);
        assert_eq!(found.len(), 120);
        assert!(found.iter().all(|one| one.period.length == MINUTE && starts.contains(&one.period.start)));
        compact(fleet.hub.store());
    }
}

/// Returns a PostgreSQL store with one regular frame of 60 subjects, for the first minute of 1970.
fn with_one_frame(url: &str) -> Fleet {
    let mut fleet = Fleet::new(open_store(url), 20, 4);
    fleet.is_regular = true;
    fleet.send_next(0, Period { start: 0, length: MINUTE });
    fleet
}

/// Repeats the frame in PostgreSQL's copy alone, each time `step_millis` later.
fn repeat_frame(url: &str, times: u64, step_millis: i64) {
    let statements = format!(
        "CREATE TABLE copies AS SELECT * FROM weir.recent_period_total, generate_series(1, {times} - 1) AS number;
         UPDATE copies SET period = number * {step_millis};
         ALTER TABLE copies DROP number;
         INSERT INTO weir.recent_period_total SELECT * FROM copies"
    );
    sql(url, &statements);
}

fn count_and_sum(subtotals: &[Subtotal]) -> (u64, i128) {
    (subtotals.iter().map(|one| one.count).sum(), subtotals.iter().map(|one| one.sum).sum())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn more_periods_or_rows_than_one_statement_takes_are_all_counted() {
    // The second window cuts the period, so that nothing can be added up.
    for (times, step_millis, window, rows) in [(10_500, 60_000, ALL_TIME, 120), (2_600, 0, 1..DAY, 156_000)] {
        let url = Server::shared().database();
        let fleet = with_one_frame(&url);
        let (count, sum) = count_and_sum(&unbucketed(fleet.hub.store(), window.clone()));
        repeat_frame(&url, times, step_millis);
        let found = unbucketed(fleet.hub.store(), window);
        assert_eq!((count_and_sum(&found), found.len()), ((count * times, sum * i128::from(times)), rows));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sums_that_would_overflow_are_not_added_up() {
    let url = Server::shared().database();
    let mut fleet = with_one_frame(&url);
    fleet.send_next(0, Period { start: DAY, length: MINUTE });
    compact(fleet.hub.store());
    assert_eq!(unbucketed(fleet.hub.store(), ALL_TIME).len(), 60);
    sql(&url, &format!("UPDATE weir.day_total SET sum = {} WHERE subject > 0", i128::MAX));
    let found = unbucketed(fleet.hub.store(), ALL_TIME);
    assert_eq!(found.iter().filter(|one| one.sum == i128::MAX).count(), 80);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_sum_runs_in_parallel_workers() {
    // No other test can take this server's workers.
    let server = Server::start(&[]);
    let url = server.database();
    sql(&url, "ALTER ROLE weir SET parallel_leader_participation = off");
    let fleet = with_one_frame(&url);
    let (count, sum) = count_and_sum(&unbucketed(fleet.hub.store(), ALL_TIME));
    repeat_frame(&url, 4_000, 60_000);
    sql(&url, "ANALYZE weir.recent_period_total");
    // From here on, only a parallel worker sees any blocks.
    sql(
        &url,
        "CREATE FUNCTION weir.is_worker(bigint) RETURNS boolean PARALLEL SAFE STABLE LANGUAGE sql COST 1
             RETURN (SELECT leader_pid IS NOT NULL FROM pg_stat_get_activity(pg_backend_pid()));
         ALTER VIEW weir.unpacked_block RENAME TO every_block;
         CREATE VIEW weir.unpacked_block AS SELECT * FROM weir.every_block WHERE weir.is_worker(period)",
    );
    assert_eq!(count_and_sum(&unbucketed(fleet.hub.store(), ALL_TIME)), (count * 4_000, sum * 4_000));
    assert_eq!(count_and_sum(&unbucketed(fleet.hub.store(), 0..HOUR)).1, 0, "a small sum starts no workers");
}
