//! Tests that a program written against the earlier public names still compiles and runs.

#![allow(deprecated, reason = "the earlier names are what is tested")]

use std::ops::{ControlFlow, Range};

use weir_cdm::frame::Period;
use weir_cdm::time::{MINUTE, Time};
use weir_query::sizing::{History, Readings, Sieved, Windows, max_distances, worst};
use weir_query::source::{Block, Device, Group, Missing, Source, SourceError, Summary, Table, Visitor};
use weir_query::{Options, Wanted};

use crate::fixture::{NOW, gauge, lines, plant, stream};

/// A source that implements the trait under its earlier name, by passing each call on.
struct Forwarder<'a>(&'a dyn Source);

type Scanned = Result<(), SourceError>;

impl Source for Forwarder<'_> {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        self.0.tables()
    }

    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError> {
        self.0.devices(table)
    }

    fn totals(&self, series: i64, window: Range<Time>, visit: Visitor<'_, Summary>) -> Scanned {
        self.0.totals(series, window, visit)
    }

    fn row_counts(&self, device: i64, window: Range<Time>, visit: Visitor<'_, (Period, u32)>) -> Scanned {
        self.0.row_counts(device, window, visit)
    }

    fn groups(&self, device: i64, series: &[i64], window: Range<Time>, visit: Visitor<'_, Group>) -> Scanned {
        self.0.groups(device, series, window, visit)
    }

    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        self.0.missing(table, window)
    }
}

#[test]
fn a_source_is_written_with_the_earlier_names() {
    let store = plant();
    let source = Forwarder(&store);
    let answer = weir_query::run("SELECT count(*) FROM tank", &source, &Options::new(NOW)).unwrap();
    assert_eq!(lines(&answer), ["4"]);
    assert_eq!(answer.too_wide, Vec::<Wanted>::new());

    let device = &source.devices("tank").unwrap()[0];
    let mut readings = 0;
    let mut count = |Group { blocks, .. }| {
        for Block { summary: Summary { total, .. }, .. } in blocks {
            readings += total.count;
        }
        ControlFlow::Continue(())
    };
    source.groups(device.id, &[device.series[0].id], 0..NOW, &mut count).unwrap();
    assert_eq!(readings, 3);
}

#[test]
fn sieves_are_tried_with_the_earlier_names() {
    let store = stream("s", vec![gauge("x", "1")], &["0 d 1", "1 d 3"]).lossless_store();
    let readings = Readings::read("SELECT avg(x) FROM s", &store, &Options::new(NOW), false).unwrap();
    let Sieved { curves, .. } = readings.sieve(Windows::new(MINUTE, MINUTE).unwrap(), 2);
    assert_eq!(worst(&curves), [0.0, 1.0]);
    assert_eq!(worst(&curves), max_distances(&curves));
    assert_eq!(History::MOST_STEPS, History::MAX_STEPS);
    assert_eq!(Windows::MOST_OVERLAP, Windows::MAX_OVERLAP);
}
