//! The sizing-window effect, equations 1.1 to 1.4.
//!
//! The store is read once, into a tally for each group and step. The ideal results come from the
//! prefix sums of those, and each window from the next smaller one by adding a single tally.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::{Time, floor};

use super::formula::{Tally, number};
use super::study::{Column, Study, parts, spelled};
use super::{Curve, distance};
use crate::bucket::{Bucketing, Width};
use crate::error::{Result, invalid};
use crate::expr::{Expr, Op};
use crate::options::{Meter, Options};
use crate::plan::{Aggregate, Function};
use crate::source::Source;
use crate::value::{Part, Value};

/// A query's aggregates step by step. The paper's time instants are the steps.
pub struct History {
    step: i64,
    /// The times that are kept step by step. Whatever came before only counts toward the ideal results.
    times: Range<Time>,
    /// The first step whose results are compared.
    first_compared: usize,
    columns: Vec<Column>,
    groups: BTreeMap<Vec<Part>, Group>,
    /// For the time before and then each step, as in [`Group::tallies`].
    rows: Vec<f64>,
}

struct Group {
    /// One for each argument: for the time before the steps, and then for each step.
    tallies: Vec<Tally>,
    arguments: usize,
}

/// One curve's windows, all of the size last asked for.
struct Track<'a> {
    key: &'a [Part],
    group: &'a Group,
    column: &'a Column,
    /// The paper's CrtTS: each step that has readings, with its ideal result.
    ideals: Vec<(usize, f64)>,
    /// For each of those, one tally for each argument.
    windows: Vec<Tally>,
    /// The first step with readings, or 0 if there were some before the steps.
    origin: usize,
}

/// Returns how many steps after the one that holds `from` is the one that holds `to`. A step at either end
/// of the time axis may be cut short.
fn steps_between(from: Time, to: Time, step: i64) -> usize {
    to.div_euclid(step).abs_diff(from.div_euclid(step)) as usize
}

impl History {
    pub const MOST_STEPS: usize = 100_000;

    /// From the first reading that the query selects to just after the last. Nothing if there is none.
    pub fn extent(sql: &str, source: &dyn Source, options: &Options<'_>) -> Result<Option<Range<Time>>> {
        let mut study = Study::new(sql, source, options)?;
        let (time, mut extent) = (study.time(), None);
        let ends = [Function::Min, Function::Max].map(|function| study.aggregate(of(function, &time)));
        study.scan(&ends, source, options, |slots| {
            if let (Some(first), Some(last)) =
                (ends[0].eval(slots).interval(), ends[1].eval(slots).interval())
            {
                extent = Some(
                    first.low.to_time(Rounding::Down)..last.high.to_time(Rounding::Up).saturating_add(1),
                );
            }
            Ok(())
        })?;
        Ok(extent)
    }

    /// Reads everything before the end of `times`. Results are compared in the last `compared` of the
    /// steps that cover `times`, and no window reaches back beyond those steps.
    pub fn read(
        sql: &str,
        source: &dyn Source,
        options: &Options<'_>,
        (times, step): (Range<Time>, i64),
        compared: usize,
    ) -> Result<Self> {
        if step <= 0 || times.is_empty() {
            return invalid("a step must be longer than zero");
        }
        let times = floor(times.start, step)..floor(times.end - 1, step).saturating_add(step);
        let steps = steps_between(times.start, times.end - 1, step).saturating_add(1);
        if steps > Self::MOST_STEPS {
            return invalid(format!(
                "the readings span {steps} steps, and the limit is {}; choose a longer step",
                Self::MOST_STEPS
            ));
        }
        let mut history = Self {
            step,
            times: times.clone(),
            first_compared: steps.saturating_sub(compared) + 1,
            columns: Vec::new(),
            groups: BTreeMap::new(),
            rows: vec![0.0; steps + 1],
        };
        let meter = Meter::new(options);
        for window in [Time::MIN..times.start, times] {
            history.gather(sql, source, &Options { window: Some(window), ..options.clone() }, &meter)?;
        }
        Ok(history)
    }

    fn gather(
        &mut self,
        sql: &str,
        source: &dyn Source,
        options: &Options<'_>,
        meter: &Meter<'_>,
    ) -> Result<()> {
        let mut study = Study::new(sql, source, options)?;
        let keys: Vec<_> = study.keys.clone().into_iter().map(|key| study.group_by(key)).collect();
        let bucket = (options.window.as_ref() == Some(&self.times)).then(|| {
            let (bucketing, time) =
                (Bucketing { width: Width::Nanoseconds(self.step), zone: None }, study.time());
            study.group_by(Expr::Call(Op::Bucket(bucketing), vec![time]))
        });
        let rows = study.aggregate(of(Function::Count, &Expr::Constant(Value::number(1_i64))));
        let (partials, columns) = (partials(&mut study), study.columns.len());
        study
            .scan([], source, options, |slots| {
                let start = bucket
                    .as_ref()
                    .and_then(|key| Some(key.eval(slots).interval()?.low.to_time(Rounding::Down)));
                let step = start.map_or(0, |start| steps_between(self.times.start, start, self.step) + 1);
                self.rows[step] += number(&rows.eval(slots)).unwrap_or(0.0);
                let (key, arguments) = (parts(&keys, slots)?, partials.len());
                if !self.groups.contains_key(&key) {
                    // Each column has its windows as well.
                    meter.hold((columns + 1) * self.rows.len() * arguments * size_of::<Tally>())?;
                }
                let empty =
                    || Group { tallies: vec![Tally::default(); self.rows.len() * arguments], arguments };
                let tallies = &mut self.groups.entry(key).or_insert_with(empty).tallies[step * arguments..];
                for (tally, partial) in tallies.iter_mut().zip(&partials) {
                    let [count, sum, min, max, variance] =
                        partial.each_ref().map(|expr| number(&expr.eval(slots)).unwrap_or(0.0));
                    *tally = Tally { count, sum, min, max, deviations: variance * count };
                }
                Ok(())
            })
            .map(|columns| self.columns = columns)
    }

    /// From the first step with rows on. All of them, if there were rows before.
    pub fn steps_with_history(&self) -> usize {
        self.rows.len()
            - self.rows.iter().position(|rows| *rows > 0.0).map_or(self.rows.len(), |first| first.max(1))
    }

    pub fn rows(&self) -> u64 {
        self.rows.iter().sum::<f64>().round() as u64
    }

    /// The most rows that a window of this many steps held, among those that were compared.
    pub fn rows_in_window(&self, size: usize) -> u64 {
        let (mut held, mut most) = (0.0, 0.0_f64);
        for step in 1..self.rows.len() {
            held += self.rows[step] - if step > size { self.rows[step - size] } else { 0.0 };
            most = if step >= self.first_compared { most.max(held) } else { 0.0 };
        }
        most.round() as u64
    }

    /// Equation 1.4 for every size up to all the steps. A column with no results has no curve.
    pub fn curves(&self) -> Vec<Curve> {
        let curve = |mut track: Track<'_>| Curve {
            group: spelled(track.key),
            column: track.column.name.clone(),
            distances: (1..self.rows.len()).map(|size| track.grow_to(size)).collect(),
        };
        self.tracks().map(curve).collect()
    }

    /// The smallest size at which every curve is below `epsilon`, or else `largest`, with the greatest
    /// distance there. It tries no larger one. Nothing if there are no results to compare.
    pub fn search(
        &self,
        epsilon: f64,
        largest: usize,
        options: &Options<'_>,
    ) -> Result<Option<(usize, f64)>> {
        let (meter, mut tracks) = (Meter::new(options), self.tracks().collect::<Vec<_>>());
        if tracks.is_empty() {
            return Ok(None);
        }
        for size in 1..=largest {
            let mut worst = 0.0_f64;
            for track in &mut tracks {
                meter.step()?;
                worst = worst.max(track.grow_to(size));
            }
            if worst < epsilon || size == largest {
                return Ok(Some((size, worst)));
            }
        }
        Ok(None)
    }

    fn tracks(&self) -> impl Iterator<Item = Track<'_>> {
        let pairs =
            self.groups.iter().flat_map(|group| self.columns.iter().map(move |column| (group, column)));
        pairs
            .map(|((key, group), column)| self.track(key, group, column))
            .filter(|track| !track.ideals.is_empty())
    }

    /// Equation 1.1.
    fn track<'a>(&self, key: &'a [Part], group: &'a Group, column: &'a Column) -> Track<'a> {
        let (mut prefix, mut ideals, mut origin) =
            (vec![Tally::default(); group.arguments], Vec::new(), None);
        for (step, tallies) in group.tallies.chunks(group.arguments).enumerate() {
            if column.formula.has_readings(tallies) {
                Tally::add_each(&mut prefix, tallies);
                origin.get_or_insert(step);
                let ideal = column.formula.eval(&prefix).filter(|_| step >= self.first_compared);
                ideals.extend(ideal.map(|ideal| (step, ideal)));
            }
        }
        let windows = vec![Tally::default(); ideals.len() * group.arguments];
        Track { key, group, column, ideals, windows, origin: origin.unwrap_or(0) }
    }
}

impl Track<'_> {
    /// Equations 1.2 to 1.4. Call it for each size in turn, from 1.
    fn grow_to(&mut self, size: usize) -> f64 {
        let (arguments, mut sum) = (self.group.arguments, 0.0);
        // A window that reaches back to the first reading is the whole history, and adds no distance.
        let partial = self.ideals.partition_point(|(step, _)| *step < self.origin + size);
        for ((step, ideal), window) in
            self.ideals.iter().zip(self.windows.chunks_mut(arguments)).skip(partial)
        {
            Tally::add_each(window, &self.group.tallies[(step + 1 - size) * arguments..]);
            sum += distance(*ideal, self.column.formula.eval(window));
        }
        sum / self.ideals.len() as f64
    }
}

fn of(function: Function, argument: &Expr) -> Aggregate {
    Aggregate { name: String::new(), function, argument: argument.clone() }
}

/// For each argument, what reads its count, sum, minimum, maximum and variance. Only those that a column
/// needs are asked for, so that totals answer wherever they would answer the query itself.
fn partials(study: &mut Study) -> Vec<[Expr; 5]> {
    const FUNCTIONS: [Function; 5] = [
        Function::Count,
        Function::Sum,
        Function::Min,
        Function::Max,
        Function::Spread { sample: false, root: false },
    ];
    let mut needed = vec![[true, false, false, false, false]; study.arguments.len()];
    for column in &study.columns {
        column.formula.functions(&mut |function, argument| {
            let places: &[usize] = match function {
                Function::Sum | Function::Avg => &[1],
                Function::Min => &[2],
                Function::Max => &[3],
                Function::Spread { .. } => &[1, 4],
                _ => &[],
            };
            places.iter().for_each(|place| needed[argument][*place] = true);
        });
    }
    let arguments = study.arguments.clone();
    let partial = |(argument, needed): (Expr, [bool; 5])| {
        std::array::from_fn(|place| match needed[place] {
            true => study.aggregate(of(FUNCTIONS[place].clone(), &argument)),
            false => Expr::Constant(Value::NULL),
        })
    };
    arguments.into_iter().zip(needed).map(partial).collect()
}
