//! Generates queries over a stream, and spells them for the engine.

use std::ops::Range;

use fastrand::Rng;
use weir_cdm::time::{MILLISECOND, Time, floor, rfc3339};

use super::stream::{Kind, Measure, Stream};

/// Periods to one of a rolled-up store.
pub const ROLLED_PERIODS: i64 = 4;

/// The stream is `a`, and in a join also `b`.
pub struct Question {
    pub window: Range<Time>,
    /// The window is given in the options, not in the SQL.
    pub continuous: bool,
    pub join: Option<Join>,
    pub filter: Option<Text>,
    pub keys: Vec<Text>,
    /// The width of the last key, if that is a bucket.
    pub bucket: Option<i64>,
    pub aggregates: Vec<Aggregate>,
    /// HAVING count(*) is above this.
    pub more_rows_than: Option<usize>,
    /// Window and buckets are whole rolled-up periods, and nothing else divides a device's rows.
    pub whole: bool,
}

pub struct Join {
    pub same_device: bool,
    pub lag: (i64, i64),
}

/// SQL as the engine and as SQLite spell it.
#[derive(Clone)]
pub struct Text {
    pub engine: String,
    pub sqlite: String,
}

pub struct Aggregate {
    pub function: Function,
    /// None for `count(*)`, or one column, or two with `operator` between them.
    pub columns: Vec<String>,
    pub operator: char,
}

#[derive(Clone, PartialEq)]
pub enum Function {
    /// One that takes nothing but its argument.
    Plain(&'static str),
    Distinct,
    Percentile {
        hundredths: u8,
        between: bool,
    },
    /// The time in a state, or else the weighted mean.
    OverTime {
        state: Option<String>,
        hold: Option<i64>,
    },
}

fn both(text: String) -> Text {
    Text { engine: text.clone(), sqlite: text }
}

impl Question {
    pub fn sql(&self, table: &str) -> String {
        let keys: Vec<_> = self.keys.iter().map(|key| key.engine.clone()).collect();
        let columns: Vec<_> =
            keys.iter().cloned().chain(self.aggregates.iter().map(Aggregate::sql)).collect();
        let mut sql = format!("SELECT {} FROM {table} a", columns.join(", "));
        if let Some(Join { same_device, lag: (least, most) }) = self.join {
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
    fn sql(&self) -> String {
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
            Function::OverTime { state, hold } => {
                let hold = hold.map(|hold| format!(", '{hold}ns'")).unwrap_or_default();
                match state {
                    Some(state) => format!("time_in_state({argument}, '{state}'{hold})"),
                    None => format!("time_weighted_avg({argument}{hold})"),
                }
            }
        }
    }

    pub fn is_totalled(&self) -> bool {
        self.columns.len() < 2
            && matches!(self.function, Function::Plain("count" | "sum" | "avg" | "min" | "max" | "increase"))
    }
}

pub struct Generator<'a> {
    stream: &'a Stream,
    random: &'a mut Rng,
    aliases: &'static [&'static str],
    /// The index of a row near which the window lies.
    anchor: usize,
}

pub fn generate(stream: &Stream, random: &mut Rng) -> Question {
    let aliases: &[_] = if random.u8(..5) == 0 { &["a", "b"] } else { &["a"] };
    let anchor = random.usize(..stream.rows.len());
    Generator { stream, random, aliases, anchor }.question()
}

impl<'a> Generator<'a> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn span(&mut self, longest: i64) -> i64 {
        let step = self.pick(&[MILLISECOND, self.stream.period / 20]);
        floor(self.random.i64(0..=longest), step)
    }

    fn question(&mut self) -> Question {
        let (period, time, joined) =
            (self.stream.period, self.stream.rows[self.anchor].time, self.aliases.len() == 2);
        let (long, whole) = (ROLLED_PERIODS * period, !joined && self.random.u8(..6) == 0);
        let window = match self.random.u8(..6) {
            _ if whole => floor(time, long)..floor(time, long) + long * self.random.i64(1..=2),
            0 => time..time + MILLISECOND,
            1 => floor(time, period)..floor(time, period) + period,
            _ => time - self.span(period)..time + self.span(if joined { period } else { 4 * period }),
        };
        let join = joined.then(|| {
            let least = self.span(period / 5) - period / 8;
            Join { same_device: self.random.bool(), lag: (least, least + self.span(period / 8)) }
        });
        let aggregates: Vec<_> = (0..self.random.usize(1..=4)).map(|_| self.aggregate()).collect();
        let timeless =
            aggregates.iter().any(|aggregate| matches!(aggregate.function, Function::OverTime { .. }));
        let filter = (!whole && self.random.bool()).then(|| self.condition(2, timeless));
        let mut keys: Vec<_> = (0..self.random.usize(..3)).map(|_| self.key(whole)).collect();
        let width = if whole { long } else { self.pick(&[period / 10, period / 4 * 3, period, 2 * period]) };
        let bucket = (self.random.u8(..3) == 0).then_some(width);
        if let Some(width) = bucket {
            let alias = self.pick(self.aliases);
            let sqlite = format!("{alias}.time / {width} * {width}");
            keys.push(Text { engine: format!("time_bucket('{width}ns', {alias}.time)"), sqlite });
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

    /// A column of one of the kinds, or else a gauge, with a value that it has near the window.
    fn column(&mut self, kinds: &[Kind]) -> (String, &'a Measure, String) {
        let stream = self.stream;
        let of = |kinds: &[Kind]| {
            (0..stream.measures.len()).filter(|index| kinds.contains(&stream.measures[*index].kind)).collect()
        };
        let candidates: Vec<_> =
            Some(of(kinds)).filter(|found: &Vec<_>| !found.is_empty()).unwrap_or_else(|| of(&[Kind::Gauge]));
        let index = self.pick(&candidates);
        let from = (self.anchor + self.random.usize(..20)).min(stream.rows.len());
        let value =
            stream.rows[from..].iter().chain(&stream.rows).find_map(|row| row.cells[index].clone()).unwrap();
        let measure = &stream.measures[index];
        (format!("{}.\"{}\"", self.pick(self.aliases), measure.name), measure, value)
    }

    fn number(&mut self) -> String {
        self.column(&[Kind::Gauge, Kind::Counter, Kind::Flag]).0
    }

    fn aggregate(&mut self) -> Aggregate {
        let of = |function, columns| Aggregate { function, columns, operator: '-' };
        let hold = self.random.bool().then(|| MILLISECOND + self.span(2 * self.stream.period));
        let choice = self.random.u8(..if self.aliases.len() == 1 { 20 } else { 14 });
        let function = match choice {
            0 => return of(Function::Plain("count"), Vec::new()),
            1 => {
                let function = self.pick(&[Function::Distinct, Function::Plain("count")]);
                return of(function, vec![self.column(&[Kind::State, Kind::Flag]).0]);
            }
            2..10 => Function::Plain(self.pick(&["count", "sum", "avg", "min", "max"])),
            10 | 11 => Function::Percentile {
                hundredths: self.pick(&[0, 10, 50, 50, 95, 100]),
                between: self.random.bool(),
            },
            12 | 13 => Function::Plain(self.pick(&["stddev", "stddev_pop", "var_samp", "var_pop"])),
            14 | 15 => {
                let name = self.pick(&["first", "last"]);
                return of(Function::Plain(name), vec![self.column(&[Kind::Gauge, Kind::State]).0]);
            }
            16 => return of(Function::OverTime { state: None, hold }, vec![self.number()]),
            _ => {
                let (column, measure, value) =
                    self.column(if choice == 17 { &[Kind::State] } else { &[Kind::Counter] });
                let function = match measure.kind {
                    Kind::State => Function::OverTime { state: Some(value), hold },
                    Kind::Counter => Function::Plain("increase"),
                    _ => Function::Plain("avg"),
                };
                return of(function, vec![column]);
            }
        };
        let columns = (0..self.pick(&[1, 1, 1, 1, 2])).map(|_| self.number()).collect();
        Aggregate { function, columns, operator: self.pick(&['-', '+', '*']) }
    }

    fn key(&mut self, of_devices: bool) -> Text {
        let alias = self.pick(self.aliases);
        let (column, measure, value) = self.column(&[Kind::State, Kind::Flag, Kind::Gauge]);
        both(match self.random.u8(..if of_devices { 2 } else { 4 }) {
            0 => format!("{alias}.device"),
            1 => format!("{alias}.gateway"),
            _ if measure.kind == Kind::Gauge => format!("({column} > {value})"),
            _ => column,
        })
    }

    fn condition(&mut self, depth: u8, timeless: bool) -> Text {
        let (alias, comparison) =
            (self.pick(self.aliases), self.pick(&["<", "<=", ">", ">=", ">", "<", "=", "<>"]));
        let (column, measure, value) = self.column(&[Kind::Gauge, Kind::Counter, Kind::Flag, Kind::State]);
        both(match self.random.u8(if depth == 0 { 3..12 } else { 0..12 }) {
            choice @ 0..3 => {
                let (left, right) =
                    (self.condition(depth - 1, timeless), self.condition(depth - 1, timeless));
                let (negation, joint) =
                    (self.pick(&["", "", "NOT "]), if choice == 0 { "OR" } else { "AND" });
                let join = |left: &str, right: &str| format!("{negation}({left} {joint} {right})");
                return Text {
                    engine: join(&left.engine, &right.engine),
                    sqlite: join(&left.sqlite, &right.sqlite),
                };
            }
            3 if !timeless => {
                let time = self.stream.rows[self.anchor].time + self.span(self.stream.period);
                let with = |time: String| format!("{alias}.time {comparison} {time}");
                return Text { engine: with(format!("'{}'", rfc3339(time))), sqlite: with(time.to_string()) };
            }
            4 => format!("{alias}.device IN ('{}', 'other')", self.stream.rows[self.anchor].device),
            5 => format!("{column} IS {}NULL", self.pick(&["", "NOT "])),
            6 => format!("{} {comparison} {}", self.number(), self.number()),
            7 if measure.kind == Kind::State => format!("{column} {}LIKE 'r_n%'", self.pick(&["", "NOT "])),
            _ if measure.kind == Kind::State => format!("{column} {comparison} '{value}'"),
            7 => format!("{column} {}BETWEEN 0 AND {value}", self.pick(&["", "NOT "])),
            8 | 9 => format!("{column} {comparison} {}", measure.threshold.as_ref().unwrap_or(&value)),
            _ => format!("{column} {comparison} {value}"),
        })
    }
}
