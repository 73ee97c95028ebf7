//! Generates random queries over a stream. A [`Question`] describes one, so that both the engine and the
//! oracle can answer it.

use std::ops::Range;

use fastrand::Rng;
use weir_cdm::time::{MILLISECOND, Time, floor, rfc3339};

use super::stream::{MeasureKind, TestMeasure, TestStream};

/// How many periods are merged into one in a rolled-up store.
pub const ROLLED_PERIODS: i64 = 4;

/// A generated query. The stream has the alias `a`, and in a join also `b`.
pub struct Question {
    pub window: Range<Time>,
    /// Whether the window is given in the options, as for a continuous query, and not in the SQL.
    pub continuous: bool,
    pub join: Option<Join>,
    pub filter: Option<SqlText>,
    pub keys: Vec<SqlText>,
    /// The width of the last key, if that is a bucket.
    pub bucket: Option<i64>,
    pub aggregates: Vec<Aggregate>,
    /// If set, the query has `HAVING count(*) >` this.
    pub more_rows_than: Option<usize>,
    /// Whether the window and buckets are whole rolled-up periods, and nothing else divides a device's rows.
    pub whole: bool,
}

/// A join of the stream with itself, in which the lag is `b.time - a.time`.
pub struct Join {
    pub same_device: bool,
    pub min_lag_nanos: i64,
    pub max_lag_nanos: i64,
}

/// SQL as the engine and as SQLite spell it.
#[derive(Clone, PartialEq)]
pub struct SqlText {
    pub engine: String,
    pub sqlite: String,
}

pub struct Aggregate {
    pub function: Function,
    /// No column for `count(*)`, or one, or two with `operator` between them.
    pub columns: Vec<String>,
    pub operator: char,
    /// A condition of FILTER.
    pub filter: Option<SqlText>,
    /// If set, FILTER also has `a.time >=` this.
    pub since: Option<Time>,
}

#[derive(Clone, PartialEq)]
pub enum Function {
    /// An aggregate of this name that takes nothing but its argument.
    Plain(&'static str),
    Distinct,
    Percentile {
        hundredths: u8,
        between: bool,
    },
    /// An aggregate of this name whose arguments are the two columns.
    Pair(&'static str),
    /// `min` of a state, or else `max`.
    TextExtreme {
        least: bool,
    },
    /// `bool_or` of a condition, or else `bool_and`.
    Quantifier {
        any: bool,
        condition: SqlText,
    },
    /// The time in a state, or else the integral or the weighted mean.
    OverTime {
        state: Option<String>,
        hold: Option<i64>,
        integral: bool,
    },
}

fn same_for_both(text: String) -> SqlText {
    SqlText { engine: text.clone(), sqlite: text }
}

impl Question {
    pub fn sql(&self, table: &str) -> String {
        let keys: Vec<_> = self.keys.iter().map(|key| key.engine.clone()).collect();
        let columns: Vec<_> =
            keys.iter().cloned().chain(self.aggregates.iter().map(Aggregate::sql)).collect();
        let mut sql = format!("SELECT {} FROM {table} a", columns.join(", "));
        if let Some(Join { same_device, min_lag_nanos: least, max_lag_nanos: most }) = self.join {
            sql += &format!(
                " JOIN {table} b ON b.time BETWEEN a.time + INTERVAL '{least}ns' AND a.time + INTERVAL '{most}ns'"
            );
            sql += if same_device { " AND a.device = b.device" } else { "" };
        }
        sql += &format!(" WHERE {}", self.filter.as_ref().map_or("true", |filter| &filter.engine));
        if !self.continuous {
            sql += &format!(
                " AND a.time >= '{}' AND a.time < '{}'",
                rfc3339(self.window.start),
                rfc3339(self.window.end)
            );
        }
        if !keys.is_empty() {
            sql += &format!(" GROUP BY {}", keys.join(", "));
        }
        sql + &self.more_rows_than.map(|rows| format!(" HAVING count(*) > {rows}")).unwrap_or_default()
    }
}

impl Aggregate {
    fn new(function: Function, columns: Vec<String>) -> Self {
        Self { function, columns, operator: '-', filter: None, since: None }
    }

    fn sql(&self) -> String {
        let since = self.since.map(|time| format!("a.time >= '{}'", rfc3339(time)));
        let conditions: Vec<_> =
            self.filter.iter().map(|filter| filter.engine.clone()).chain(since).collect();
        if conditions.is_empty() {
            return self.call();
        }
        format!("{} FILTER (WHERE {})", self.call(), conditions.join(" AND "))
    }

    fn call(&self) -> String {
        let argument = if self.columns.is_empty() {
            "*".into()
        } else {
            self.columns.join(&format!(" {} ", self.operator))
        };
        match &self.function {
            Function::Plain(name) => format!("{name}({argument})"),
            Function::Distinct => format!("count(DISTINCT {argument})"),
            Function::Percentile { hundredths, between } => {
                let name = if *between { "percentile_cont" } else { "percentile_disc" };
                format!("{name}({hundredths}e-2) WITHIN GROUP (ORDER BY {argument})")
            }
            Function::Pair(name) => format!("{name}({})", self.columns.join(", ")),
            Function::TextExtreme { least } => format!("{}({argument})", if *least { "min" } else { "max" }),
            Function::Quantifier { any, condition } => {
                format!("{}({})", if *any { "bool_or" } else { "bool_and" }, condition.engine)
            }
            Function::OverTime { hold: None, integral: true, .. } => format!("integral({argument})"),
            Function::OverTime { hold: Some(hold), integral: true, .. } => {
                format!("integral({argument}, '1s', '{hold}ns')")
            }
            Function::OverTime { state, hold, .. } => {
                let hold = hold.map(|hold| format!(", '{hold}ns'")).unwrap_or_default();
                match state {
                    Some(state) => format!("time_in_state({argument}, '{state}'{hold})"),
                    None => format!("time_weighted_avg({argument}{hold})"),
                }
            }
        }
    }

    /// Returns whether totals answer the aggregate exactly over whole periods.
    pub fn is_totalled(&self) -> bool {
        self.columns.len() < 2
            && self.filter.is_none()
            && matches!(self.function, Function::Plain("count" | "sum" | "avg" | "min" | "max" | "increase"))
    }
}

/// A measure chosen for a query.
struct ChosenColumn<'a> {
    /// The quoted name, after an alias of the stream.
    column: String,
    measure: &'a TestMeasure,
    /// A value that the measure has near the window.
    value: String,
}

pub struct Generator<'a> {
    stream: &'a TestStream,
    random: &'a mut Rng,
    aliases: &'static [&'static str],
    /// The index of a row near which the window lies.
    anchor: usize,
}

pub fn generate(stream: &TestStream, random: &mut Rng) -> Question {
    let aliases: &[_] = if random.u8(..5) == 0 { &["a", "b"] } else { &["a"] };
    let anchor = random.usize(..stream.rows.len());
    Generator { stream, random, aliases, anchor }.question()
}

/// Returns a query that counts rows or pairs of rows by time alone.
pub fn generate_count(stream: &TestStream, random: &mut Rng) -> Question {
    let mut question = generate(stream, random);
    let count = Aggregate::new(Function::Plain("count"), Vec::new());
    let keys = question.bucket.and(question.keys.pop()).into_iter().collect();
    Question { filter: None, keys, aggregates: vec![count], ..question }
}

impl<'a> Generator<'a> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Returns a random length of time of at most `longest` nanoseconds.
    fn random_nanos(&mut self, longest: i64) -> i64 {
        let step = self.pick(&[MILLISECOND, self.stream.period / 20]);
        floor(self.random.i64(0..=longest), step)
    }

    fn question(&mut self) -> Question {
        let period = self.stream.period;
        let time = self.stream.rows[self.anchor].time;
        let joined = self.aliases.len() == 2;
        let long = ROLLED_PERIODS * period;
        let whole = !joined && self.random.u8(..6) == 0;
        let window = match self.random.u8(..6) {
            _ if whole => floor(time, long)..floor(time, long) + long * self.random.i64(1..=2),
            0 => time..time + MILLISECOND,
            1 => floor(time, period)..floor(time, period) + period,
            _ => {
                time - self.random_nanos(period)
                    ..time + self.random_nanos(if joined { period } else { 4 * period })
            }
        };
        let join = joined.then(|| {
            let least = self.random_nanos(period / 5) - period / 8;
            let same_device = self.random.bool();
            Join { same_device, min_lag_nanos: least, max_lag_nanos: least + self.random_nanos(period / 8) }
        });
        let mut aggregates: Vec<_> = (0..self.random.usize(1..=4)).map(|_| self.aggregate()).collect();
        for aggregate in &mut aggregates {
            let timeless = matches!(aggregate.function, Function::OverTime { .. });
            aggregate.filter = (self.random.u8(..6) == 0).then(|| self.condition(1, timeless));
            let since = if whole { floor(time, long) + long } else { time + self.random_nanos(period) };
            aggregate.since = (self.random.u8(..8) == 0).then_some(since);
        }
        let timeless =
            aggregates.iter().any(|aggregate| matches!(aggregate.function, Function::OverTime { .. }));
        let filter = (!whole && self.random.bool()).then(|| self.condition(2, timeless));
        let mut keys: Vec<_> = (0..self.random.usize(..3)).map(|_| self.key(whole)).collect();
        let width = if whole { long } else { self.pick(&[period / 10, period / 4 * 3, period, 2 * period]) };
        let bucket = (self.random.u8(..3) == 0).then_some(width);
        if let Some(width) = bucket {
            let alias = self.pick(self.aliases);
            let sqlite = format!("{alias}.time / {width} * {width}");
            keys.push(SqlText { engine: format!("time_bucket('{width}ns', {alias}.time)"), sqlite });
        }
        let more_rows_than = (self.random.u8(..8) == 0).then(|| self.random.usize(..20));
        Question {
            window,
            continuous: self.random.u8(..4) == 0,
            join,
            filter,
            keys,
            bucket,
            aggregates,
            more_rows_than,
            whole,
        }
    }

    /// Chooses a measure of one of the kinds, or a gauge if the stream has none of them.
    fn column(&mut self, kinds: &[MeasureKind]) -> ChosenColumn<'a> {
        let stream = self.stream;
        let of = |kinds: &[MeasureKind]| {
            (0..stream.measures.len()).filter(|index| kinds.contains(&stream.measures[*index].kind)).collect()
        };
        let candidates: Vec<_> = Some(of(kinds))
            .filter(|found: &Vec<_>| !found.is_empty())
            .unwrap_or_else(|| of(&[MeasureKind::Gauge]));
        let index = self.pick(&candidates);
        let from = (self.anchor + self.random.usize(..20)).min(stream.rows.len());
        let value =
            stream.rows[from..].iter().chain(&stream.rows).find_map(|row| row.cells[index].clone()).unwrap();
        let measure = &stream.measures[index];
        ChosenColumn { column: format!("{}.\"{}\"", self.pick(self.aliases), measure.name), measure, value }
    }

    fn number(&mut self) -> String {
        self.column(&[MeasureKind::Gauge, MeasureKind::Counter, MeasureKind::Flag]).column
    }

    fn aggregate(&mut self) -> Aggregate {
        let of = Aggregate::new;
        let hold = self.random.bool().then(|| MILLISECOND + self.random_nanos(2 * self.stream.period));
        if self.random.u8(..8) == 0 {
            return self.unordered_aggregate();
        }
        let choice = self.random.u8(..if self.aliases.len() == 1 { 23 } else { 14 });
        let function = match choice {
            0 => return of(Function::Plain("count"), Vec::new()),
            1 => {
                let function = self.pick(&[Function::Distinct, Function::Plain("count")]);
                return of(function, vec![self.column(&[MeasureKind::State, MeasureKind::Flag]).column]);
            }
            2..10 => Function::Plain(self.pick(&["count", "sum", "avg", "min", "max"])),
            10 | 11 => Function::Percentile {
                hundredths: self.pick(&[0, 10, 50, 50, 95, 100]),
                between: self.random.bool(),
            },
            12 | 13 => Function::Plain(self.pick(&["stddev", "stddev_pop", "var_samp", "var_pop"])),
            14 | 15 => {
                let name = self.pick(&["first", "last"]);
                return of(
                    Function::Plain(name),
                    vec![self.column(&[MeasureKind::Gauge, MeasureKind::State]).column],
                );
            }
            16 | 20 => {
                return of(
                    Function::OverTime { state: None, hold, integral: choice == 20 },
                    vec![self.number()],
                );
            }
            21 | 22 => {
                let kinds = [MeasureKind::State, MeasureKind::Flag, MeasureKind::Gauge];
                let kind = self.pick(&kinds);
                return of(Function::Plain("changes"), vec![self.column(&[kind]).column]);
            }
            _ => {
                let ChosenColumn { column, measure, value } =
                    self.column(if choice == 17 { &[MeasureKind::State] } else { &[MeasureKind::Counter] });
                let function = match measure.kind {
                    MeasureKind::State => Function::OverTime { state: Some(value), hold, integral: false },
                    MeasureKind::Counter => Function::Plain("increase"),
                    _ => Function::Plain("avg"),
                };
                return of(function, vec![column]);
            }
        };
        let columns = (0..self.pick(&[1, 1, 1, 1, 2])).map(|_| self.number()).collect();
        Aggregate { operator: self.pick(&['-', '+', '*']), ..of(function, columns) }
    }

    /// Returns an aggregate of pairs, of text or of a condition, none of which depends on the order of the rows.
    fn unordered_aggregate(&mut self) -> Aggregate {
        let state = self.column(&[MeasureKind::State]);
        match self.random.u8(..5) {
            0 if state.measure.kind == MeasureKind::State => {
                Aggregate::new(Function::TextExtreme { least: self.random.bool() }, vec![state.column])
            }
            1 => {
                let timeless = false;
                let function =
                    Function::Quantifier { any: self.random.bool(), condition: self.condition(1, timeless) };
                Aggregate::new(function, Vec::new())
            }
            _ => {
                let names = ["corr", "covar_pop", "covar_samp", "regr_slope", "regr_intercept", "regr_r2"];
                Aggregate::new(Function::Pair(self.pick(&names)), vec![self.number(), self.number()])
            }
        }
    }

    fn key(&mut self, of_devices: bool) -> SqlText {
        let alias = self.pick(self.aliases);
        let ChosenColumn { column, measure, value } =
            self.column(&[MeasureKind::State, MeasureKind::Flag, MeasureKind::Gauge]);
        same_for_both(match self.random.u8(..if of_devices { 2 } else { 4 }) {
            0 => format!("{alias}.device"),
            1 => format!("{alias}.gateway"),
            _ if measure.kind == MeasureKind::Gauge => format!("({column} > {value})"),
            _ => column,
        })
    }

    /// Returns a condition of at most `depth` levels of AND and OR. A `timeless` one does not read `time`.
    fn condition(&mut self, depth: u8, timeless: bool) -> SqlText {
        let alias = self.pick(self.aliases);
        let comparison = self.pick(&["<", "<=", ">", ">=", ">", "<", "=", "<>"]);
        let ChosenColumn { column, measure, value } =
            self.column(&[MeasureKind::Gauge, MeasureKind::Counter, MeasureKind::Flag, MeasureKind::State]);
        same_for_both(match self.random.u8(if depth == 0 { 3..12 } else { 0..12 }) {
            choice @ 0..3 => {
                let left = self.condition(depth - 1, timeless);
                let right = self.condition(depth - 1, timeless);
                let negation = self.pick(&["", "", "NOT "]);
                let joint = if choice == 0 { "OR" } else { "AND" };
                let join = |left: &str, right: &str| format!("{negation}({left} {joint} {right})");
                return SqlText {
                    engine: join(&left.engine, &right.engine),
                    sqlite: join(&left.sqlite, &right.sqlite),
                };
            }
            3 if !timeless => {
                let time = self.stream.rows[self.anchor].time + self.random_nanos(self.stream.period);
                let with = |time: String| format!("{alias}.time {comparison} {time}");
                return SqlText {
                    engine: with(format!("'{}'", rfc3339(time))),
                    sqlite: with(time.to_string()),
                };
            }
            4 => format!("{alias}.device IN ('{}', 'other')", self.stream.rows[self.anchor].device),
            5 => format!("{column} IS {}NULL", self.pick(&["", "NOT "])),
            6 => format!("{} {comparison} {}", self.number(), self.number()),
            7 if measure.kind == MeasureKind::State => {
                format!("{column} {}LIKE 'r_n%'", self.pick(&["", "NOT "]))
            }
            _ if measure.kind == MeasureKind::State => format!("{column} {comparison} '{value}'"),
            7 => format!("{column} {}BETWEEN 0 AND {value}", self.pick(&["", "NOT "])),
            8 | 9 => format!("{column} {comparison} {}", measure.threshold.as_ref().unwrap_or(&value)),
            _ => format!("{column} {comparison} {value}"),
        })
    }
}
