//! Compares the curves of window sizes and sieves with their definitions, worked out directly on the raw
//! rows.

use fastrand::Rng;
use weir_cdm::time::{SECOND, Time, rfc3339};
use weir_query::Options;
use weir_query::sizing::{
    Choice, Curve, History, RawReadings, Windows, largest_sieve, max_distances, smallest_window,
};

use crate::fixture::{NOW, gauge, plant};
use crate::support::stream::{Row, TestStream};
use crate::support::streams::START;

const DEVICES: [&str; 3] = ["a", "b", "c"];

/// A column as SQL, and as a function of the readings of `x`.
type Column = (&'static str, fn(&[f64]) -> Option<f64>);

fn mean(xs: &[f64]) -> Option<f64> {
    (!xs.is_empty()).then(|| xs.iter().sum::<f64>() / xs.len() as f64)
}

fn squares(xs: &[f64]) -> Option<f64> {
    mean(xs).map(|mean| xs.iter().map(|x| (x - mean).powi(2)).sum())
}

const COLUMNS: [Column; 9] = [
    ("avg(x)", mean),
    ("count(x)", |xs| Some(xs.len() as f64)),
    ("sum(x)", |xs| xs.iter().copied().reduce(|sum, x| sum + x)),
    ("min(x)", |xs| xs.iter().copied().reduce(f64::min)),
    ("max(x)", |xs| xs.iter().copied().reduce(f64::max)),
    ("var_pop(x)", |xs| Some(squares(xs)? / xs.len() as f64)),
    ("stddev(x)", |xs| Some((squares(xs).filter(|_| xs.len() > 1)? / (xs.len() - 1) as f64).sqrt())),
    ("abs(avg(x * 2) - 7)", |xs| Some((mean(xs)? * 2.0 - 7.0).abs())),
    ("count(*) FILTER (WHERE x > 1000000) / count(x)", |xs| {
        mean(&xs.iter().map(|x| f64::from(*x > 1e6)).collect::<Vec<_>>())
    }),
];

/// Returns a stream of drifting noise far from zero, with silences, missing readings and equal times.
fn generate(random: &mut Rng) -> TestStream {
    let mut time = START + random.i64(0..20) * SECOND;
    let mut level = 100_000_000;
    let rows = (0..random.usize(120..200)).map(|_| {
        time += if random.u8(..40) == 0 { 45 * SECOND } else { random.i64(0..4) * SECOND / 2 };
        level += random.i64(-30..=30);
        let reading = Some(level + random.i64(-500..=500)).filter(|_| random.u8(..8) > 0);
        let cells =
            vec![reading.map(|x| format!("{}.{:02}", x / 100, x % 100)), Some(random.u8(..4).to_string())];
        Row { gateway: "g".into(), device: DEVICES[random.usize(..3)].into(), time, arrival: time, cells }
    });
    let rows = rows.collect();
    TestStream {
        name: "s".into(),
        period: 5 * SECOND,
        measures: vec![gauge("x", "3"), gauge("y", "3")],
        rows,
    }
}

/// Returns the time and `x` of one device's rows that have an `x`, and a `y` of at least `least_y`.
fn series(stream: &TestStream, device: &str, least_y: f64) -> Vec<(Time, f64)> {
    let cell = |row: &Row, index: usize| row.cells[index].as_ref().map(|text| text.parse::<f64>().unwrap());
    let rows = stream.rows.iter().filter(|row| row.device == device && cell(row, 1).unwrap() >= least_y);
    rows.filter_map(|row| Some((row.time, cell(row, 0)?))).collect()
}

fn between(rows: &[(Time, f64)], from: Time, to: Time) -> Vec<f64> {
    rows.iter().filter(|(time, _)| (from..to).contains(time)).map(|(_, x)| *x).collect()
}

/// Returns the mean difference between the result over the whole history and that over the last `size` steps,
/// at each of the `ends` whose step has readings.
fn average_distance(rows: &[(Time, f64)], query: Column, ends: &[Time], step: i64, size: i64) -> f64 {
    let current = ends.iter().filter(|end| !between(rows, **end - step, **end).is_empty());
    let distances = current.filter_map(|&end| {
        let ideal = query.1(&between(rows, Time::MIN, end))?;
        Some(
            query.1(&between(rows, end - size * step, end))
                .map_or(f64::INFINITY, |result| (ideal - result).abs()),
        )
    });
    mean(&distances.collect::<Vec<_>>()).unwrap()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (found, expected) in found.iter().zip(expected) {
        let near = found == expected || (found - expected).abs() < 1e-6 + 1e-12 * found.min(*expected);
        assert!(near, "{what}: {found} is not {expected}");
    }
}

fn curve<'a>(curves: &'a [Curve], group: &[&str], column: &str) -> &'a [f64] {
    &curves.iter().find(|curve| curve.group == group && curve.column == column).unwrap().distances
}

fn select(rest: &str) -> String {
    format!("SELECT {} FROM s {rest}", COLUMNS.map(|column| column.0).join(", "))
}

/// Returns the ends of the steps from the first row to the last.
fn ends(rows: impl Iterator<Item = Time> + Clone, step: i64) -> Vec<Time> {
    let first = rows.clone().min().unwrap();
    let last = rows.max().unwrap();
    (first / step + 1..=last / step + 1).map(|index| index * step).collect()
}

#[test]
fn window_curves_equal_the_papers_formulas() {
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let options = Options::new(NOW);
        let stream = generate(&mut random);
        let step = random.i64(3..12) * SECOND;
        let store = stream.lossless_store();
        let sql = select("WHERE y >= 1 GROUP BY device");
        let extent = History::extent(&sql, &store, &options).unwrap().unwrap();
        let history = History::read(&sql, &store, &options, (extent, step), usize::MAX).unwrap();
        let curves = history.curves();
        let selected = stream.rows.iter().filter(|row| row.cells[1].as_deref() != Some("0"));
        let ends = ends(selected.clone().map(|row| row.time), step);
        assert_eq!(curves.len(), DEVICES.len() * COLUMNS.len());
        for (device, column) in DEVICES.into_iter().flat_map(|device| COLUMNS.map(|column| (device, column)))
        {
            let rows = series(&stream, device, 1.0);
            let expected: Vec<_> = (1..=ends.len() as i64)
                .map(|size| average_distance(&rows, column, &ends, step, size))
                .collect();
            assert_near(
                curve(&curves, &[device], column.0),
                &expected,
                &format!("{seed} {device} {}", column.0),
            );
        }
        let held =
            |end: &Time| selected.clone().filter(|row| (end - 3 * step..*end).contains(&row.time)).count();
        assert_eq!(history.rows_in_window(3), ends.iter().map(held).max().unwrap() as u64);
        assert_eq!(history.rows(), selected.count() as u64);
    }
}

#[test]
fn a_search_of_recent_steps_over_merged_items_is_held_against_the_whole_history() {
    let mut sizes = Vec::new();
    for seed in 0..20 {
        let stream = generate(&mut Rng::with_seed(seed));
        let options = Options::new(NOW);
        let store = stream.store("");
        let step = stream.period;
        let all = ends(stream.rows.iter().map(|row| row.time), step);
        let end = all[all.len() - 2];
        let compared = &all[all.len() - 13..all.len() - 1];
        let rows: Vec<_> = DEVICES.iter().flat_map(|device| series(&stream, device, 0.0)).collect();
        let expected: Vec<_> =
            (1..=6).map(|size| average_distance(&rows, COLUMNS[0], compared, step, size)).collect();
        let size = expected.iter().position(|distance| *distance < 0.9).unwrap_or(5) + 1;

        let history =
            History::read("SELECT avg(x) FROM s", &store, &options, (end - 18 * step..end, step), 12);
        let found = history.unwrap().search(0.9, 6, &options).unwrap().unwrap();
        assert_near(&[found.0 as f64, found.1], &[size as f64, expected[size - 1]], &seed.to_string());
        assert_eq!(store.groups_read.get(), 0, "totals answer it");
        sizes.push(size);
    }
    assert!(sizes.contains(&6) && sizes.iter().any(|size| (2..6).contains(size)), "{sizes:?}");
}

#[test]
fn sieve_curves_and_the_training_set_equal_every_kth_reading() {
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let stream = generate(&mut random);
        let slide = random.i64(4..15) * SECOND;
        let length = slide + random.i64(10..40) * SECOND;
        let sql = select("WHERE y >= 1 AND x IS NOT NULL");
        let readings = RawReadings::read(&sql, &stream.lossless_store(), &Options::new(NOW), true).unwrap();
        let windows = Windows::new(length, slide).unwrap();
        let sieved = readings.sieve(windows, 5);

        let devices = DEVICES.map(|device| series(&stream, device, 1.0));
        let ends = ends(devices.iter().flatten().map(|row| row.0), slide);
        let kept = |end: Time, k: usize| -> Vec<f64> {
            let inside =
                devices.iter().flat_map(|rows| between(rows, end - length, end).into_iter().enumerate());
            inside.filter(|(position, _)| position % k == 0).map(|(_, x)| x).collect()
        };
        let ends: Vec<_> = ends.into_iter().filter(|end| !kept(*end, 1).is_empty()).collect();
        for (name, query) in COLUMNS {
            let average = |k| {
                let distances = ends.iter().filter_map(|&end| {
                    let correct = query(&kept(end, 1))?;
                    Some(query(&kept(end, k)).map_or(f64::INFINITY, |result| (correct - result).abs()))
                });
                mean(&distances.collect::<Vec<_>>()).unwrap()
            };
            assert_near(
                curve(&sieved.curves, &[], name),
                &[1, 2, 3, 4, 5].map(average),
                &format!("{seed} {name}"),
            );
        }

        let mut text = Vec::new();
        assert_eq!(readings.write_training_set(windows, 3, &mut text).unwrap(), ends.len() as u64);
        let text = String::from_utf8(text).unwrap();
        let mut lines = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
        let header = lines.next().unwrap();
        assert_eq!(
            (&header[..5], header.len()),
            (&["window", "window_from", "window_to", "time", "device"][..], 7)
        );
        let x = header.iter().position(|name| *name == "x").unwrap();
        let found: Vec<(String, f64)> =
            lines.map(|cells| (cells[2].into(), cells[x].parse().unwrap())).collect();
        let expected = ends.iter().flat_map(|&end| kept(end, 3).into_iter().map(move |x| (rfc3339(end), x)));
        assert_eq!(found, expected.collect::<Vec<_>>());
        assert_eq!(sieved.kept[2], found.len() as u64);
    }
}

#[test]
fn a_window_must_be_under_its_threshold_and_a_sieve_at_most_at_it() {
    assert_eq!(smallest_window(&[3.0, 1.0, 0.5, 2.0, 0.9, 0.0], 1.0), Choice { best: 3, safe: 5 });
    assert_eq!(smallest_window(&[0.5, 0.0], 1.0), Choice { best: 1, safe: 1 });
    assert_eq!(largest_sieve(&[0.0, 1.0, 1.5, 1.0, f64::INFINITY], 1.0), Choice { best: 4, safe: 2 });
    let curve =
        |distances: [f64; 2]| Curve { group: Vec::new(), column: String::new(), distances: distances.into() };
    assert_eq!(max_distances(&[curve([1.0, 4.0]), curve([2.0, 3.0])]), [2.0, 4.0]);
}

#[test]
fn what_cannot_be_sized_is_refused_by_name() {
    let store = plant();
    let options = Options::new(NOW);
    for (sql, cause) in [
        ("SELECT flow FROM pump", "needs a SELECT with an aggregate"),
        ("SHOW TABLES", "needs a SELECT with an aggregate"),
        ("SELECT count(*) FROM sites", "over one stream"),
        ("SELECT count(*) FROM pump JOIN tank USING (device)", "over one stream"),
        ("SELECT median(flow) FROM pump", "sizing median is not supported"),
        ("SELECT max(time) FROM pump", "max(time) is not one"),
        ("SELECT coalesce(avg(flow), 0) FROM pump", "this function of aggregates"),
        ("SELECT avg(flow) FROM pump GROUP BY time_bucket('1m', time)", "groups by time"),
    ] {
        let error = History::extent(sql, &store, &options).unwrap_err().to_string();
        assert!(error.contains(cause), "{sql}: {error}");
    }
    let merged = RawReadings::read("SELECT avg(flow) FROM pump", &store, &options, false);
    assert!(merged.err().unwrap().to_string().contains("needs raw readings"));
}
