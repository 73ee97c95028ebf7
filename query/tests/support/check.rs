//! The differential check: compares the engine's answers, over stores of every level of detail, with the
//! oracle's true answers.

use std::collections::BTreeSet;

use bigdecimal::{BigDecimal, Signed};
use fastrand::Rng;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::Time;
use weir_query::source::DataSource;
use weir_query::{Answer, Cell, Number, Options};

use super::oracle::{Groups, Oracle, TrueValue};
use super::questions::{self, Function, Question, ROLLED_PERIODS};
use super::stream::TestStream;

/// Counts of what was checked, and the faults found.
#[derive(Default)]
pub struct Report {
    pub queries: usize,
    pub answers: usize,
    pub cells: usize,
    pub faults: Vec<String>,
    /// How many of the `inexact` cells became narrower with a tenth of the tolerance.
    pub narrowed: usize,
    /// How many cells had an interval of some width.
    pub inexact: usize,
    /// The sum, over the `inexact` cells, of the fraction of its width that each kept, taken as at most 1.
    pub kept: f64,
}

impl Report {
    /// Returns whether intervals shrink with the tolerance. Needlessly wide ones would hold the truth too,
    /// but would not shrink.
    pub fn widths_shrink(&self) -> bool {
        self.narrowed * 4 >= self.inexact * 3 && self.kept <= 0.5 * self.inexact as f64
    }

    pub fn summary(&self) -> String {
        format!(
            "{} queries, {} answers, {} cells, {} faults; a tenth of the tolerance narrowed {} of {} intervals, to {:.0}% on average",
            self.queries,
            self.answers,
            self.cells,
            self.faults.len(),
            self.narrowed,
            self.inexact,
            100.0 * self.kept / self.inexact as f64
        )
    }
}

/// Asks `queries` random queries of the stream in each kind of store, and adds the outcome to the report. If
/// the stream is regular, it asks as many again that only count by time, and expects exact answers to those.
pub fn check(stream: &TestStream, queries: usize, random: &mut Rng, report: &mut Report) {
    let oracle = Oracle::new(stream);
    let bounded = stream.store("");
    let raw = stream.store("detail = \"raw\"");
    let middle = stream.rows[stream.rows.len() / 2].time;
    let long = ROLLED_PERIODS * stream.period;
    let lossless = stream.lossless_store();
    let fine = stream.store("coarseness = 0.1");
    let others = [
        ("exact", stream.store("detail = \"exact\"")),
        ("totals", stream.store("detail = \"totals\"")),
        ("coarse", stream.store("coarseness = 10")),
        ("without jitter", bounded.clone().without_jitter()),
        ("aged", bounded.clone().aged(Time::MAX)),
        ("half rolled up", bounded.clone().aged(middle).rolled_up(long / 2, middle)),
        ("lossless rolled up", lossless.clone().rolled_up(long / 2, Time::MAX).rolled_up(long, Time::MAX)),
    ];
    for turn in 0..queries {
        let question = questions::generate(stream, random);
        let case = Case::new(question, stream, &oracle);
        let mut trial = Trial { case: &case, report };
        trial.report.queries += 1;
        let answer = trial.ask("bounded", &bounded);
        let finer = trial.ask("fine", &fine);
        trial.note_narrowing(&answer, &finer);
        let exact = trial.ask("lossless", &lossless);
        let is_increase =
            |aggregate: &questions::Aggregate| aggregate.function == Function::Plain("increase");
        trial
            .expect_points("lossless", &exact, |aggregate| !(is_increase(aggregate) && oracle.has_open_fall));
        // Totals do not show where a late reading of a counter lies among the others.
        let totals_miss_growth = oracle.has_open_fall || stream.has_late_counter_readings();
        for (name, store) in &others {
            let answer = trial.ask(name, store);
            if case.question.whole && name.starts_with("lossless") {
                trial.expect_points(name, &answer, |aggregate| {
                    aggregate.is_totalled() && !(is_increase(aggregate) && totals_miss_growth)
                });
            }
        }
        if turn % (1 + stream.rows.len() / 2000) == 0 {
            let drilled = trial.ask("drilled", &bounded.drilled_down(&answer.too_wide, &raw));
            let best = trial.ask("raw", &raw);
            trial.expect_no_wider(&drilled, &best);
        }
    }
    if stream.is_regular() {
        let stores = others.iter().filter(|(name, _)| *name != "without jitter");
        let stores: Vec<_> =
            stores.map(|(name, store)| (*name, store)).chain([("bounded", &bounded)]).collect();
        for _ in 0..queries {
            let question = questions::generate_count(stream, random);
            let case = Case::new(question, stream, &oracle);
            let mut trial = Trial { case: &case, report };
            trial.report.queries += 1;
            for (name, store) in stores.iter().copied() {
                let answer = trial.ask(name, store);
                trial.expect_points(name, &answer, |_| true);
            }
        }
    }
}

/// Random queries with their true answers, for a store that changes between one asking and the next.
pub struct Examination(Vec<Case>);

impl Examination {
    pub fn new(stream: &TestStream, queries: usize, random: &mut Rng) -> Self {
        let oracle = Oracle::new(stream);
        Self((0..queries).map(|_| Case::new(questions::generate(stream, random), stream, &oracle)).collect())
    }

    /// Asks every query, and adds the outcome to the report. Returns each query with its answer's rows, as text.
    pub fn ask(&self, name: &str, store: &dyn DataSource, report: &mut Report) -> Vec<String> {
        let ask = |case| {
            let Answer { rows, possible, .. } = Trial { case, report }.ask(name, store);
            format!("{}: {}", case.sql, serde_json::to_string(&(rows, possible)).unwrap())
        };
        self.0.iter().map(ask).collect()
    }
}

/// One query with its true answer.
struct Case {
    question: Question,
    sql: String,
    truth: Groups<Vec<TrueValue>>,
}

impl Case {
    fn new(question: Question, stream: &TestStream, oracle: &Oracle) -> Self {
        Self { sql: question.sql(&stream.name), truth: oracle.answer(&question), question }
    }
}

/// A case with the report that its answers go into.
struct Trial<'a> {
    case: &'a Case,
    report: &'a mut Report,
}

fn big(number: &Number) -> BigDecimal {
    number.to_string().parse().unwrap()
}

fn key_of(row: &[Cell], keys: usize) -> Vec<String> {
    let spell = |cell: &Cell| match cell {
        Cell::Text(text) => text.clone(),
        Cell::Bool(holds) => u8::from(*holds).to_string(),
        Cell::Number(bounds) => bounds.value.to_string(),
        _ => "NULL".into(),
    };
    row[..keys].iter().map(spell).collect()
}

/// Returns whether the cell holds the true value. `endless` lets an exact cell be a quotient or a root that
/// is rounded to 17 digits.
fn holds(cell: &Cell, truth: &TrueValue, endless: bool) -> bool {
    match (cell, truth) {
        // Where there may be no readings, an interval holds provided there are any.
        (_, TrueValue::Null) => true,
        (Cell::Text(text), TrueValue::Text(word)) => text == word,
        (Cell::Bool(holds), TrueValue::Text(word)) => holds.to_string() == *word,
        (Cell::OneOf(words), TrueValue::Text(word)) => words.contains(word),
        (Cell::Number(bounds), TrueValue::Number { top, bottom, root }) => {
            let (Some(low), Some(high)) = (&bounds.low, &bounds.high) else { return false };
            let slack = if endless && bounds.is_exact() {
                big(low).abs() * BigDecimal::new(1.into(), 16)
            } else {
                0.into()
            };
            let scaled =
                |end: BigDecimal| if *root { end.signum() * end.square() * bottom } else { end * bottom };
            (low..=high).contains(&&bounds.value)
                && (scaled(big(low) - &slack)..=scaled(big(high) + &slack)).contains(top)
        }
        _ => false,
    }
}

impl Trial<'_> {
    fn fault(&mut self, store: &str, what: String) {
        let window = self.case.question.continuous.then_some(&self.case.question.window);
        self.report.faults.push(format!("{store}: {what:.600}\n  {} {window:?}", self.case.sql));
    }

    fn rows<'b>(&self, answer: &'b Answer) -> Groups<&'b [Cell]> {
        let keys = self.case.question.keys.len();
        answer.rows.iter().map(|row| (key_of(row, keys), &row[keys..])).collect()
    }

    /// Runs the query on a store, and records a fault if the answer misses the truth.
    fn ask(&mut self, name: &str, store: &dyn DataSource) -> Answer {
        let window = self.case.question.continuous.then(|| self.case.question.window.clone());
        let options = Options {
            window,
            within: (name == "bounded").then_some(Decimal::ZERO),
            ..Options::new(Time::MAX)
        };
        let answer = weir_query::run(&self.case.sql, store, &options)
            .unwrap_or_else(|error| panic!("{name}: {error}: {}", self.case.sql));
        let keys = self.case.question.keys.len();
        let mut faults = Vec::new();
        let mut seen = BTreeSet::new();
        for (index, row) in answer.rows.iter().enumerate() {
            let key = key_of(row, keys);
            let Some(truths) = self.case.truth.get(&key).filter(|_| seen.insert(key.clone())) else {
                faults.extend(
                    answer
                        .is_certain(index)
                        .then(|| format!("the certain row {key:?} is not in the true answer")),
                );
                continue;
            };
            for ((cell, truth), aggregate) in
                row[keys..].iter().zip(truths).zip(&self.case.question.aggregates)
            {
                self.report.cells += 1;
                let endless = match aggregate.function {
                    Function::Plain(name) => {
                        name == "avg" || name.starts_with("stddev") || name.starts_with("var")
                    }
                    Function::OverTime { integral: true, hold, .. } => hold.is_some(),
                    ref other => matches!(other, Function::Pair(_) | Function::OverTime { state: None, .. }),
                };
                // A line may have any slope unless its x certainly varies. Lossless cells are checked to be points.
                let is_open_line = matches!(
                    aggregate.function,
                    Function::Pair("regr_slope" | "regr_intercept")
                ) && matches!(cell, Cell::Number(bounds) if bounds.low.is_none() && bounds.high.is_none());
                let invented = name == "lossless" && matches!(truth, TrueValue::Null) && *cell != Cell::Null;
                if invented || !(is_open_line || holds(cell, truth, endless)) {
                    faults
                        .push(format!("{key:?}: {} misses {truth:?}", serde_json::to_string(cell).unwrap()));
                }
            }
        }
        faults.extend(
            self.case
                .truth
                .keys()
                .filter(|key| !seen.contains(*key))
                .map(|key| format!("the row {key:?} is missing")),
        );
        faults.into_iter().take(1).for_each(|fault| self.fault(name, fault));
        self.report.answers += 1;
        answer
    }

    /// Records a fault unless every row is certain and the aggregates chosen by `must_be` are exact.
    fn expect_points(
        &mut self,
        name: &str,
        answer: &Answer,
        must_be: impl Fn(&questions::Aggregate) -> bool,
    ) {
        let mut cells = self
            .rows(answer)
            .into_values()
            .flat_map(|cells| cells.iter().zip(&self.case.question.aggregates));
        let wide = cells.find(|(cell, aggregate)| must_be(aggregate) && cell.width() != Some(Number::ZERO));
        if let Some(cell) = wide.map(|(cell, _)| serde_json::to_string(cell).unwrap()) {
            self.fault(name, format!("{cell} is not a point"));
        } else if !answer.possible.is_empty() {
            self.fault(name, "a row is only possible".into());
        }
    }

    /// Returns the widths in both answers of each cell of the true answer's groups.
    fn widths(&self, one: &Answer, other: &Answer) -> Vec<[Option<Number>; 2]> {
        let one = self.rows(one);
        let other = self.rows(other);
        let rows = self.case.truth.keys().filter_map(|key| Some((*one.get(key)?, *other.get(key)?)));
        rows.flat_map(|(one, other)| one.iter().zip(other))
            .map(|(one, other)| [one.width(), other.width()])
            .collect()
    }

    fn note_narrowing(&mut self, answer: &Answer, finer: &Answer) {
        for widths in self.widths(answer, finer) {
            let [Some(width), Some(finer)] = widths.map(|width| width.map(|width| width.to_f64())) else {
                continue;
            };
            // Less than this comes from the resolution, which no tolerance changes.
            if width > 1e-3 && width.is_finite() {
                self.report.inexact += 1;
                if finer < width {
                    self.report.narrowed += 1;
                }
                self.report.kept += (finer / width).min(1.0);
            }
        }
    }

    /// Checks that fetching the blocks that an answer asks for is about as good as fetching them all. What is
    /// left then is rounding, whose bound may differ a little between items and totals.
    fn expect_no_wider(&mut self, drilled: &Answer, best: &Answer) {
        for [width, least] in self.widths(drilled, best) {
            if least
                .as_ref()
                .is_some_and(|least| width.as_ref().is_none_or(|width| *width > least * &Number::new(2, 0)))
            {
                let [width, least] = [width, least].map(|width| width.map(|width| width.to_string()));
                return self
                    .fault("drilled", format!("a width is {width:?}, where raw detail gives {least:?}"));
            }
        }
    }
}
