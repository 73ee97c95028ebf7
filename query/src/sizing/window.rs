//! Measures how near a query's results over a sliding window come to those over the whole history.
//!
//! Time is divided into steps. At each step, the *ideal* result is that of all readings so far, and a window
//! of size n has the readings of the last n steps. A size's distance is the mean of `|ideal - window's
//! result|` over the steps that have readings.
//!
//! The store is read once, into statistics for each group and step. The ideal results come from the prefix
//! sums of those, and each window from the next smaller one by adding a single step.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::{Time, floor};

use super::formula::{RunningStats, number};
use super::sizing_query::{ResultColumn, SizingQuery, key_as_text, scalars};
use super::{Curve, distance};
use crate::bucket::{Bucketing, Width};
use crate::error::{Result, invalid};
use crate::expr::{Expr, Op};
use crate::options::{Options, ResourceMeter};
use crate::plan::{Aggregate, Function};
use crate::source::DataSource;
use crate::value::{Scalar, Value};

/// A query's aggregates for each step of time, from which windows of any size can be evaluated.
pub struct History {
    /// The length of a step, in nanoseconds.
    step: i64,
    /// The times that are kept step by step. Whatever came before only counts toward the ideal results.
    times: Range<Time>,
    /// The first step whose results are compared.
    first_compared: usize,
    columns: Vec<ResultColumn>,
    groups: BTreeMap<Vec<Scalar>, GroupHistory>,
    /// The number of rows before the first step, and then in each step.
    rows: Vec<f64>,
}

struct GroupHistory {
    /// One entry for each argument: first for the time before the steps, and then for each step.
    stats: Vec<RunningStats>,
    arguments: usize,
}

/// One curve's windows, all of the size last asked for.
struct CurveWindows<'a> {
    /// The windows behind one curve, all of the size that was last asked for.
    key: &'a [Scalar],
    group: &'a GroupHistory,
    column: &'a ResultColumn,
    /// Each compared step that has readings, with its ideal result.
    ideals: Vec<(usize, f64)>,
    /// For each entry of `ideals`, the statistics of each argument over the window that ends there.
    windows: Vec<RunningStats>,
    /// The first step with readings, or 0 if there were some before the steps.
    origin: usize,
}

/// Returns how many steps after the one that holds `from` is the one that holds `to`. A step at either end
/// of the time axis may be cut short.
fn steps_between(from: Time, to: Time, step: i64) -> usize {
    to.div_euclid(step).abs_diff(from.div_euclid(step)) as usize
}

impl History {
    /// The most steps that [`Self::read`] accepts.
    pub const MAX_STEPS: usize = 100_000;

    /// Returns the range from the first reading that the query selects to just after the last, or `None` if
    /// it selects none.
    pub fn extent(sql: &str, source: &dyn DataSource, options: &Options<'_>) -> Result<Option<Range<Time>>> {
        let mut sizing_query = SizingQuery::new(sql, source, options)?;
        let time = sizing_query.time();
        let mut extent = None;
        let ends = [Function::Min, Function::Max]
            .map(|function| sizing_query.aggregate(unnamed_aggregate(function, &time)));
        sizing_query.scan(&ends, source, options, |slots| {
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

    /// Reads everything before the end of `times`, in steps of `step` nanoseconds. Results are compared in
    /// the last `compared` of the steps that cover `times`, and no window reaches back beyond those steps.
    pub fn read(
        sql: &str,
        source: &dyn DataSource,
        options: &Options<'_>,
        (times, step): (Range<Time>, i64),
        compared: usize,
    ) -> Result<Self> {
        if step <= 0 || times.is_empty() {
            return invalid("a step must be longer than zero");
        }
        let times = floor(times.start, step)..floor(times.end - 1, step).saturating_add(step);
        let steps = steps_between(times.start, times.end - 1, step).saturating_add(1);
        if steps > Self::MAX_STEPS {
            return invalid(format!(
                "the readings span {steps} steps, and the limit is {}; choose a longer step",
                Self::MAX_STEPS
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
        let meter = ResourceMeter::new(options);
        for window in [Time::MIN..times.start, times] {
            history.gather(sql, source, &Options { window: Some(window), ..options.clone() }, &meter)?;
        }
        Ok(history)
    }

    /// Runs the query over `options.window`, which is either all the steps or the time before them, and
    /// stores the statistics.
    fn gather(
        &mut self,
        sql: &str,
        source: &dyn DataSource,
        options: &Options<'_>,
        meter: &ResourceMeter<'_>,
    ) -> Result<()> {
        let mut sizing_query = SizingQuery::new(sql, source, options)?;
        let keys: Vec<_> =
            sizing_query.keys.clone().into_iter().map(|key| sizing_query.group_by(key)).collect();
        let bucket = (options.window.as_ref() == Some(&self.times)).then(|| {
            let bucketing = Bucketing { width: Width::Nanoseconds(self.step), zone: None };
            let time = sizing_query.time();
            sizing_query.group_by(Expr::Call(Op::Bucket(bucketing), vec![time]))
        });
        let rows =
            sizing_query.aggregate(unnamed_aggregate(Function::Count, &Expr::Constant(Value::number(1_i64))));
        let partials = partials(&mut sizing_query);
        let columns = sizing_query.columns.len();
        sizing_query
            .scan([], source, options, |slots| {
                let start = bucket
                    .as_ref()
                    .and_then(|key| Some(key.eval(slots).interval()?.low.to_time(Rounding::Down)));
                let step = start.map_or(0, |start| steps_between(self.times.start, start, self.step) + 1);
                self.rows[step] += number(&rows.eval(slots)).unwrap_or(0.0);
                let key = scalars(&keys, slots)?;
                let arguments = partials.len();
                if !self.groups.contains_key(&key) {
                    // Each column has its windows as well.
                    meter.hold((columns + 1) * self.rows.len() * arguments * size_of::<RunningStats>())?;
                }
                let empty = || GroupHistory {
                    stats: vec![RunningStats::default(); self.rows.len() * arguments],
                    arguments,
                };
                let stats = &mut self.groups.entry(key).or_insert_with(empty).stats[step * arguments..];
                for (entry, partial) in stats.iter_mut().zip(&partials) {
                    let [count, sum, min, max, variance] =
                        partial.each_ref().map(|expr| number(&expr.eval(slots)).unwrap_or(0.0));
                    *entry = RunningStats { count, sum, min, max, deviations: variance * count };
                }
                Ok(())
            })
            .map(|columns| self.columns = columns)
    }

    /// Returns the number of steps from the first with rows to the last, or of all steps if there were rows
    /// before them.
    pub fn steps_with_history(&self) -> usize {
        self.rows.len()
            - self.rows.iter().position(|rows| *rows > 0.0).map_or(self.rows.len(), |first| first.max(1))
    }

    /// Returns the estimated number of rows read, including those before the first step.
    pub fn rows(&self) -> u64 {
        self.rows.iter().sum::<f64>().round() as u64
    }

    /// Returns the most rows that a window of `size` steps held, among the windows that are compared.
    pub fn rows_in_window(&self, size: usize) -> u64 {
        let mut held = 0.0;
        let mut most = 0.0_f64;
        for step in 1..self.rows.len() {
            held += self.rows[step] - if step > size { self.rows[step - size] } else { 0.0 };
            most = if step >= self.first_compared { most.max(held) } else { 0.0 };
        }
        most.round() as u64
    }

    /// Returns the average distances for every size from one step to all of them. A column with no results
    /// has no curve.
    pub fn curves(&self) -> Vec<Curve> {
        let curve = |mut track: CurveWindows<'_>| Curve {
            group: key_as_text(track.key),
            column: track.column.name.clone(),
            distances: (1..self.rows.len()).map(|size| track.grow_to(size)).collect(),
        };
        self.tracks().map(curve).collect()
    }

    /// Returns the smallest size at which every curve is below `epsilon`, or else `largest`, with the
    /// greatest distance at that size. No larger size is tried. Returns `None` if there are no results to
    /// compare.
    pub fn search(
        &self,
        epsilon: f64,
        largest: usize,
        options: &Options<'_>,
    ) -> Result<Option<(usize, f64)>> {
        let meter = ResourceMeter::new(options);
        let mut tracks = self.tracks().collect::<Vec<_>>();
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

    fn tracks(&self) -> impl Iterator<Item = CurveWindows<'_>> {
        let pairs =
            self.groups.iter().flat_map(|group| self.columns.iter().map(move |column| (group, column)));
        pairs
            .map(|((key, group), column)| self.track(key, group, column))
            .filter(|track| !track.ideals.is_empty())
    }

    /// Works out the ideal results of one group and column, and starts its windows empty.
    fn track<'a>(
        &self,
        key: &'a [Scalar],
        group: &'a GroupHistory,
        column: &'a ResultColumn,
    ) -> CurveWindows<'a> {
        let mut prefix = vec![RunningStats::default(); group.arguments];
        let mut ideals = Vec::new();
        let mut origin = None;
        for (step, stats) in group.stats.chunks(group.arguments).enumerate() {
            if column.formula.has_readings(stats) {
                RunningStats::add_each(&mut prefix, stats);
                origin.get_or_insert(step);
                let ideal = column.formula.eval(&prefix).filter(|_| step >= self.first_compared);
                ideals.extend(ideal.map(|ideal| (step, ideal)));
            }
        }
        let windows = vec![RunningStats::default(); ideals.len() * group.arguments];
        CurveWindows { key, group, column, ideals, windows, origin: origin.unwrap_or(0) }
    }
}

impl CurveWindows<'_> {
    /// Extends each window by one step into the past, and returns the average distance. It must be called for
    /// each size in turn, from 1.
    fn grow_to(&mut self, size: usize) -> f64 {
        let arguments = self.group.arguments;
        let mut sum = 0.0;
        // A window that reaches back to the first reading is the whole history, and adds no distance.
        let partial = self.ideals.partition_point(|(step, _)| *step < self.origin + size);
        for ((step, ideal), window) in
            self.ideals.iter().zip(self.windows.chunks_mut(arguments)).skip(partial)
        {
            RunningStats::add_each(window, &self.group.stats[(step + 1 - size) * arguments..]);
            sum += distance(*ideal, self.column.formula.eval(window));
        }
        sum / self.ideals.len() as f64
    }
}

fn unnamed_aggregate(function: Function, argument: &Expr) -> Aggregate {
    Aggregate::new("", function, argument.clone())
}

/// Returns, for each argument, expressions that read its count, sum, minimum, maximum and variance. Only
/// those that a column needs are computed, so that totals answer wherever they would answer the query itself.
fn partials(sizing_query: &mut SizingQuery) -> Vec<[Expr; 5]> {
    const FUNCTIONS: [Function; 5] = [
        Function::Count,
        Function::Sum,
        Function::Min,
        Function::Max,
        Function::Variance { sample: false, root: false },
    ];
    // For each argument, which of `FUNCTIONS` are needed. The count always is.
    let mut needed = vec![[true, false, false, false, false]; sizing_query.arguments.len()];
    for column in &sizing_query.columns {
        column.formula.functions(&mut |function, argument| {
            let places: &[usize] = match function {
                Function::Sum | Function::Avg => &[1],
                Function::Min => &[2],
                Function::Max => &[3],
                Function::Variance { .. } => &[1, 4],
                _ => &[],
            };
            for place in places {
                needed[argument][*place] = true;
            }
        });
    }
    let arguments = sizing_query.arguments.clone();
    let partial = |(argument, needed): (Expr, [bool; 5])| {
        std::array::from_fn(|place| {
            if needed[place] {
                sizing_query.aggregate(unnamed_aggregate(FUNCTIONS[place].clone(), &argument))
            } else {
                Expr::Constant(Value::NULL)
            }
        })
    };
    arguments.into_iter().zip(needed).map(partial).collect()
}
