//! The differential SQL test on a real store: random queries over random streams, whose true answers SQLite works out
//! from the raw readings. Each stream is asked the same queries before, during and after compaction, after a drill-down
//! and at each stage of retention. `WEIR_TEST_STORE=postgres` runs it on PostgreSQL.

#[path = "../../../query/tests/support/mod.rs"]
mod support;

use std::collections::BTreeSet;

use fastrand::Rng;
use support::check::{Examination, Report};
use support::stream::TestStream;
use support::streams::{self, Pace};
use tempfile::TempDir;
use weir_cdm::frame::{Catalogue, TimedFrame};
use weir_cdm::policy::Encoding;
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND, Time};
use weir_cdm::units::Span;
use weir_central::database::{Location, Store, Transaction};
use weir_central::features::queries::Snapshot;
use weir_central::hub::Hub;
use weir_central::model::Retention;
use weir_central::repository::readings::compaction;
use weir_central::repository::{retention, sources};
use weir_mqtt::Publication;
use weir_testkit::central::row_counts;
use weir_testkit::postgres;

/// Periods that share an hour, that cross the edges of hours, that fill an hour, a part of a day, and several days.
const PERIODS: [i64; 7] = [10 * SECOND, 15 * MINUTE, 25 * MINUTE, HOUR, 6 * HOUR, 7 * HOUR, 2 * DAY];
const QUERIES: usize = if cfg!(debug_assertions) { 8 } else { 40 };
const NOW: Time = streams::START + 100 * DAY;

/// A central's hub, and the place of its store.
struct Central {
    hub: Hub,
    location: Location,
    _folder: TempDir,
}

impl Central {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let location: Location = if postgres::is_chosen() {
            std::ffi::OsString::from(postgres::Server::shared().database()).into()
        } else {
            folder.path().join("weir.db").as_path().into()
        };
        Self {
            hub: Hub::new(Store::open(location.clone()).unwrap(), 0, NOW).unwrap(),
            location,
            _folder: folder,
        }
    }

    fn store(&self) -> &Store {
        self.hub.store()
    }

    fn send(&mut self, frames: &[Publication]) {
        self.hub.handle_messages(frames, NOW).unwrap();
        assert_eq!(self.hub.counts().refused, 0);
    }

    fn ask(&self, stage: &str, examination: &Examination, report: &mut Report) -> Vec<String> {
        examination.ask(stage, &Snapshot::open(self.store(), NOW).unwrap(), report)
    }
}

/// Does the steps that are due at `now` until there are none, or `most` are done.
fn compact(store: &Store, now: Time, most: usize) {
    for _ in 0..most {
        if !store.write_for([], |tx| compaction::run_step(tx, now)).unwrap() {
            return;
        }
    }
}

fn frames(stream: &TestStream, settings: &str, are_revisions: bool) -> Vec<Publication> {
    let mut frames = Vec::new();
    stream.cut_frames(
        &stream.policy(settings, true),
        |gateway, catalogue: &Catalogue, mut timed: TimedFrame| {
            timed.frame.header.revision = are_revisions;
            let topic = format!("cdm/{gateway}/{}", stream.name);
            frames.push(Publication::new(topic, timed.encode(catalogue, Encoding::Plain)));
        },
    );
    frames
}

fn check(stream: &TestStream, random: &mut Rng, report: &mut Report) {
    let examination = Examination::new(stream, QUERIES, random);
    let bounded = frames(stream, "", false);
    let new_central = || {
        let central = Central::new();
        for gateway in stream.rows.iter().map(|row| &row.gateway).collect::<BTreeSet<_>>() {
            let note_policy = |tx: &Transaction<'_>| {
                let source = sources::find_or_add(tx, gateway, &stream.name)?;
                sources::set_running_policy(tx, source, &stream.policy("", true))
            };
            central.store().write(note_policy).unwrap();
        }
        central
    };
    let mut recent = new_central();
    recent.send(&bounded);
    let expected = recent.ask("recent", &examination, report);
    let assert_unchanged = |central: &Central, stage: &str, report: &mut Report| {
        for (answer, expected) in central.ask(stage, &examination, report).iter().zip(&expected) {
            assert_eq!(answer, expected, "{stage}, with a period of {} ns", stream.period);
        }
    };

    // A snapshot keeps its answers while another connection compacts, and so does each later one.
    let other = Store::open(recent.location.clone()).unwrap();
    let snapshot = Snapshot::open(recent.store(), NOW).unwrap();
    compact(&other, NOW + DAY, 1);
    assert_eq!(examination.ask("an earlier snapshot", &snapshot, report), expected);
    drop(snapshot);
    std::thread::scope(|scope| {
        scope.spawn(move || compact(&other, NOW + DAY, usize::MAX));
        assert_unchanged(&recent, "beside compaction", report);
    });

    // Compacting between frames leaves segments that overlap each other and the recent groups.
    let mut central = new_central();
    let (early, late) = bounded.split_at(bounded.len() - 3);
    for frames in early.chunks(3) {
        central.send(frames);
        compact(central.store(), NOW + DAY, random.usize(..3));
    }
    central.send(late);
    assert_unchanged(&central, "partly compacted", report);
    compact(central.store(), NOW + 2 * DAY, usize::MAX);
    assert_eq!(row_counts(central.store(), ["recent", "unsettled"], NOW), [0, 0]);
    assert_unchanged(&central, "compacted", report);

    central.send(&frames(stream, "detail = \"raw\"", true));
    let drilled_down = central.ask("drilled down", &examination, report);
    report.narrowed += drilled_down.iter().zip(&expected).filter(|(after, before)| after != before).count();

    let middle = stream.rows[stream.rows.len() / 2].time;
    let (half, all) = (Some(Span::from_nanos(NOW - middle)), Some(Span::from_nanos(DAY)));
    for (stage, retention) in [
        ("half aged", Retention { items: half, totals: None, hourly: None }),
        ("half in hours", Retention { items: all, totals: half, hourly: None }),
        ("in days", Retention { items: all, totals: all, hourly: all }),
    ] {
        while central.store().write(|tx| retention::run_step(tx, &retention, NOW)).unwrap() {}
        compact(central.store(), NOW + 3 * DAY, random.usize(..4));
        central.ask(stage, &examination, report);
    }
}

#[test]
fn the_truth_is_inside_every_interval_before_during_and_after_compaction() {
    let first_seed: u64 = std::env::var("WEIR_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut report = Report::default();
    for (seed, period) in (first_seed..).zip(PERIODS) {
        let mut random = Rng::with_seed(seed);
        let pace = Pace::ALL[seed as usize % Pace::ALL.len()];
        for stream in [streams::generate(&mut random), streams::calm(pace, &mut random)] {
            // A day ends in the middle of the stream.
            let middle = time::floor(streams::START + DAY, period);
            check(&streams::stretched(stream, period, middle), &mut random, &mut report);
        }
    }
    println!(
        "{} answers, {} cells; a drill-down changed {} answers",
        report.answers, report.cells, report.narrowed
    );
    assert!(report.faults.is_empty(), "{}", report.faults[..report.faults.len().min(20)].join("\n"));
    assert!(report.narrowed > QUERIES, "revisions reach compacted groups");
}
