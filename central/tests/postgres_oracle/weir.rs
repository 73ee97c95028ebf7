//! Central's store with the readings as the real relay sends them, which gives the answers under test.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::civil;
use weir_cdm::frame::{Catalogue, TimedFrame};
use weir_cdm::policy::Encoding;
use weir_cdm::time::Time;
use weir_central::api::TableRequest;
use weir_central::database::{Store, Transaction};
use weir_central::features::queries::Snapshot;
use weir_central::features::queries::static_tables::{self, PreparedTable};
use weir_central::hub::Hub;
use weir_central::repository::sources;
use weir_mqtt::Publication;
use weir_query::{Bounds, Column, ColumnType, Options, RowReceiver, Statement};

use crate::readings::{SITE_COLUMNS, SITES, Utility};
use crate::rows::{Cell, Row};
use crate::support::stream::TestStream;

/// A statement is stopped after it has asked this often whether it is cancelled, so that a runaway is a fault.
const MAX_POLLS: u32 = 200_000;

/// How much the gateways send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    /// Every reading with every digit.
    Lossless,
    /// Items within a tenth of the tolerances.
    Fine,
    /// Items within the tolerances.
    Bounded,
    /// Only the totals of periods.
    Totals,
}

#[derive(Clone, Copy, Debug)]
pub enum Client {
    CommandLine,
    Postgres,
}

pub struct Weir {
    hub: Hub,
    now: Time,
}

impl Weir {
    pub fn new(utility: &Utility, detail: Detail) -> Self {
        let mut weir =
            Self { hub: Hub::new(Store::in_memory().unwrap(), 0, utility.now).unwrap(), now: utility.now };
        utility.streams.iter().for_each(|stream| weir.send(stream, detail));
        let sites = TableRequest {
            columns: SITE_COLUMNS.map(String::from).into(),
            rows: SITES.map(|row| row.map(String::from).into()).into(),
        };
        let sites = PreparedTable::new("sites", &sites).unwrap();
        weir.hub.store().write(|tx| static_tables::import(tx, &sites)).unwrap();
        weir
    }

    fn send(&mut self, stream: &TestStream, detail: Detail) {
        let policy = match detail {
            Detail::Lossless => stream.policy("detail = \"raw\"", false),
            Detail::Fine => stream.policy("coarseness = 0.1", true),
            Detail::Bounded => stream.policy("", true),
            Detail::Totals => stream.policy("detail = \"totals\"", true),
        };
        let policy = policy.replace("{device}", "{site}/{device}");
        let mut frames = Vec::new();
        let mut gateways = std::collections::BTreeSet::new();
        stream.cut_frames(&policy, |gateway, catalogue: &Catalogue, frame: TimedFrame| {
            gateways.insert(gateway.to_string());
            let topic = format!("cdm/{gateway}/{}", stream.name);
            frames.push(Publication::new(topic, frame.encode(catalogue, Encoding::Plain)));
        });
        for gateway in &gateways {
            let note_policy = |tx: &Transaction<'_>| {
                sources::set_running_policy(tx, sources::find_or_add(tx, gateway, &stream.name)?, &policy)
            };
            self.hub.store().write(note_policy).unwrap();
        }
        self.hub.handle_messages(&frames, self.now).unwrap();
        assert_eq!(self.hub.counts().refused, 0);
    }

    /// Returns the answer's rows, or the message of a refusal or a panic.
    pub fn answer(&self, sql: &str, client: Client) -> Result<Vec<Row>, String> {
        let statement = match client {
            Client::CommandLine => Statement::new(sql),
            Client::Postgres => Statement::postgres(sql, &[]),
        };
        let polls = std::cell::Cell::new(0);
        let cancelled = || polls.replace(polls.get() + 1) > MAX_POLLS;
        let options = Options { cancelled: &cancelled, ..Options::new(self.now) };
        let snapshot = Snapshot::open(self.hub.store(), self.now).unwrap();
        let mut receiver = Receiver::default();
        match catch_unwind(AssertUnwindSafe(|| snapshot.stream(&statement, &options, &mut receiver))) {
            Ok(Ok(_)) => Ok(receiver.rows),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the engine panicked".into()),
        }
    }
}

#[derive(Default)]
struct Receiver {
    types: Vec<ColumnType>,
    rows: Vec<Row>,
}

impl RowReceiver for Receiver {
    fn columns(&mut self, columns: &[Column]) {
        self.types = columns.iter().map(|column| column.kind).collect();
    }

    fn row(&mut self, row: weir_query::Row) -> ControlFlow<()> {
        let cells = row.cells.into_iter().zip(&self.types).map(|(cell, kind)| convert(cell, *kind)).collect();
        self.rows.push(Row { cells, certain: row.certain });
        ControlFlow::Continue(())
    }
}

fn convert(cell: weir_query::Cell, kind: ColumnType) -> Cell {
    match cell {
        weir_query::Cell::Null => Cell::Null,
        weir_query::Cell::Bool(holds) => Cell::OneOf(vec![holds.to_string()]),
        weir_query::Cell::OneOf(texts) => Cell::OneOf(texts),
        weir_query::Cell::Number(bounds) => interval(&bounds, weir_query::Number::to_f64),
        weir_query::Cell::Time(bounds) => interval(&bounds, |text| seconds(text)),
        weir_query::Cell::Text(text) if kind == ColumnType::Text => Cell::OneOf(vec![text]),
        weir_query::Cell::Text(text) => {
            let time = seconds(&text);
            Cell::Number { low: time, estimate: time, high: time, is_point: true }
        }
    }
}

fn interval<T: PartialEq>(bounds: &Bounds<T>, number: impl Fn(&T) -> f64) -> Cell {
    Cell::Number {
        low: bounds.low.as_ref().map_or(f64::NEG_INFINITY, &number),
        estimate: number(&bounds.value),
        high: bounds.high.as_ref().map_or(f64::INFINITY, &number),
        is_point: bounds.is_exact(),
    }
}

/// Returns the seconds from the start of 1970 to an instant, a local time or a date.
fn seconds(text: &str) -> f64 {
    let time: civil::DateTime = text.trim_end_matches('Z').parse().unwrap();
    time.duration_since(civil::date(1970, 1, 1).into()).as_secs_f64()
}
