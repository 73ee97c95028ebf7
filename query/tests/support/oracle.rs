//! Works out the true answer to a generated query from the raw rows, without the engine.
//!
//! SQLite filters, joins and groups the rows. Its doubles cannot add 1e300 and 1e-300, so it returns each
//! group's readings as text, which are then aggregated in exact decimals.

use std::collections::{BTreeMap, BTreeSet};

use bigdecimal::{BigDecimal, Zero};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use weir_cdm::policy::Resets;
use weir_cdm::time::{Time, floor, rfc3339};

use super::growth::steps;
use super::questions::{Aggregate, Function, Question};
use super::stream::{MeasureKind, Row, TestStream};

/// A stream's raw rows in SQLite. Beside each measure are columns with its exact text, the time of the
/// series' next reading, whether the reading is a change, and for a counter the growth at that reading.
pub struct Oracle {
    database: Connection,
    period: i64,
    /// Whether a counter ends with a fall that no later reading judges.
    pub has_open_fall: bool,
}

/// The true value of one cell.
#[derive(Debug)]
pub enum TrueValue {
    Null,
    Text(String),
    /// `top / bottom`, or with `root` the square root of its size, with its sign.
    Number {
        top: BigDecimal,
        bottom: BigDecimal,
        root: bool,
    },
}

/// A value for each group, by its key as the engine's cells print it.
pub type Groups<T> = BTreeMap<Vec<String>, T>;

fn quotient(top: BigDecimal, bottom: i64) -> TrueValue {
    if bottom > 0 { TrueValue::Number { top, bottom: bottom.into(), root: false } } else { TrueValue::Null }
}

/// Returns the name of a helper column, such as `a."flow text"` for `a."flow"`.
fn helper_column(column: &str, suffix: &str) -> String {
    format!("{} {suffix}\"", column.strip_suffix('"').unwrap())
}

impl Oracle {
    pub fn new(stream: &TestStream) -> Self {
        let database = Connection::open_in_memory().unwrap();
        let columns: String = (stream.measures.iter())
            .map(|measure| {
                let kind = if measure.kind == MeasureKind::State { "TEXT" } else { "NUMERIC" };
                format!(
                    ", \"{0}\" {kind}, \"{0} text\" TEXT, \"{0} next\" INTEGER, \"{0} growth\" TEXT, \"{0} change\" INTEGER",
                    measure.name
                )
            })
            .collect();
        let table = format!("CREATE TABLE t (time INTEGER, gateway TEXT, device TEXT{columns})");
        database.execute_batch(&format!("PRAGMA case_sensitive_like = true; {table}; BEGIN")).unwrap();
        // The rowid then gives the order of readings.
        let mut rows: Vec<_> = stream.rows.iter().collect();
        rows.sort_by_key(|row| (row.time, &row.gateway, &row.device));
        let sql = format!(
            "INSERT INTO t VALUES (?, ?, ?{})",
            ", ?, ?, NULL, NULL, NULL".repeat(stream.measures.len())
        );
        let mut insert = database.prepare(&sql).unwrap();
        for row in &rows {
            let cells = row.cells.iter().flat_map(|cell| [cell.clone().into(), cell.clone().into()]);
            let fixed: [Value; 3] = [row.time.into(), row.gateway.clone().into(), row.device.clone().into()];
            insert.execute(params_from_iter(fixed.into_iter().chain(cells))).unwrap();
        }
        drop(insert);
        for name in stream.measures.iter().map(|measure| &measure.name) {
            database
                .execute_batch(&format!(
                    "UPDATE t SET \"{name} next\" = next, \"{name} change\" = nullif(change, 0)
                     FROM (SELECT rowid AS id, lead(time) OVER series AS next,
                                  \"{name}\" <> lag(\"{name}\") OVER series AS change
                           FROM t WHERE \"{name}\" IS NOT NULL WINDOW series AS (PARTITION BY gateway, device ORDER BY rowid))
                     WHERE t.rowid = id"
                ))
                .unwrap();
        }
        let has_open_fall = add_growth(&database, stream, &rows);
        database.execute_batch("CREATE INDEX by_time ON t (time); COMMIT").unwrap();
        Self { database, period: stream.period, has_open_fall }
    }

    /// Returns the groups of the true answer, each with its aggregates.
    pub fn answer(&self, question: &Question) -> Groups<Vec<TrueValue>> {
        let having =
            question.more_rows_than.map(|rows| format!("HAVING count(*) > {rows}")).unwrap_or_default();
        let lists: Vec<_> = question.aggregates.iter().map(filtered_list).collect();
        let groups = self.select(question, question.keys.len(), &lists, &within_window(question), &having);
        let mut answer: Groups<Vec<_>> = groups.keys().map(|key| (key.clone(), Vec::new())).collect();
        for (index, aggregate) in question.aggregates.iter().enumerate() {
            let mut over_time = self.over_time(question, aggregate);
            for (key, truths) in &mut answer {
                truths.push(match &mut over_time {
                    Some(by_group) => by_group.remove(key).unwrap_or(TrueValue::Null),
                    None => reduce(aggregate, groups[key][index].split_terminator('|').collect()),
                });
            }
        }
        answer
    }

    /// Groups by the first `keys` keys. For each expression in `lists`, returns its values in the group's
    /// rows, joined by `|`.
    fn select(
        &self,
        question: &Question,
        keys: usize,
        lists: &[String],
        times: &str,
        having: &str,
    ) -> Groups<Vec<String>> {
        let names: Vec<_> = question.keys[..keys].iter().map(|key| key.sqlite.as_str()).collect();
        let lists = lists.iter().map(|list| format!("group_concat({list}, '|' ORDER BY a.rowid)"));
        let columns: Vec<_> = names.iter().map(|name| name.to_string()).chain(lists).collect();
        let join = question.join.as_ref().map(|join| {
            let devices = if join.same_device { "AND a.device = b.device" } else { "" };
            format!(
                "CROSS JOIN t b INDEXED BY by_time ON b.time BETWEEN a.time + {} AND a.time + {} {devices}",
                join.min_lag_nanos, join.max_lag_nanos
            )
        });
        let filter = question.filter.as_ref().map_or("true", |filter| &filter.sqlite);
        let grouping =
            if names.is_empty() { String::new() } else { format!("GROUP BY {}", names.join(", ")) };
        let list = columns.join(", ");
        let join = join.unwrap_or_default();
        let sql = format!("SELECT {list} FROM t a {join} WHERE {times} AND {filter} {grouping} {having}");
        let mut statement = self.database.prepare(&sql).unwrap();
        let rows = statement.query_map([], |row| {
            let key = (0..keys).map(|index| match row.get_unwrap(index) {
                Value::Integer(time) if question.bucket.is_some() && index + 1 == question.keys.len() => {
                    rfc3339(time)
                }
                Value::Integer(flag) => flag.to_string(),
                Value::Text(text) => text,
                _ => "NULL".into(),
            });
            let lists = (keys..columns.len())
                .map(|index| row.get_unwrap::<_, Option<String>>(index).unwrap_or_default());
            Ok((key.collect(), lists.collect()))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// Returns the true value of an aggregate over time for each group, or `None` for any other aggregate.
    fn over_time(&self, question: &Question, aggregate: &Aggregate) -> Option<Groups<TrueValue>> {
        let Function::OverTime { state, hold, integral } = &aggregate.function else { return None };
        let column = &aggregate.columns[0];
        let hold = hold.unwrap_or(self.period);
        let window = question.window.start.max(aggregate.since.unwrap_or(Time::MIN))..question.window.end;
        let until =
            format!("min(coalesce({}, {}), a.time + {hold})", helper_column(column, "next"), Time::MAX);
        let list = format!("a.time || ' ' || {until} || ' ' || {}", helper_column(column, "text"));
        let filter = aggregate.filter.as_ref().map_or("true", |filter| &filter.sqlite);
        let times = format!("a.time BETWEEN {} AND {} AND {filter}", window.start - hold, window.end);
        // SQLite groups by every key but the bucket, which a held value may outlast.
        let keys = if question.bucket.is_some() { question.keys.len() - 1 } else { question.keys.len() };
        let mut sums: Groups<(BigDecimal, i64)> = Groups::new();
        for (key, lists) in self.select(question, keys, &[list], &times, "") {
            for entry in lists[0].split_terminator('|') {
                let [from, until, value] = entry.split(' ').collect::<Vec<_>>()[..] else {
                    panic!("{entry}")
                };
                let mut from = window.start.max(from.parse().unwrap());
                let until = window.end.min(until.parse().unwrap());
                let value = state.as_ref().map_or_else(
                    || value.parse().unwrap(),
                    |state| BigDecimal::from(u8::from(state == value)),
                );
                while from < until {
                    let bucket = question.bucket.map(|width| floor(from, width)..floor(from, width) + width);
                    let to = bucket.as_ref().map_or(until, |bucket| bucket.end.min(until));
                    let key = key.iter().cloned().chain(bucket.map(|bucket| rfc3339(bucket.start))).collect();
                    let (sum, length) = sums.entry(key).or_default();
                    *sum += &value * BigDecimal::from(to - from);
                    *length = *length + to - from;
                    from = to;
                }
            }
        }
        let truth =
            |(sum, length)| quotient(sum, if state.is_some() || *integral { 1_000_000_000 } else { length });
        Some(sums.into_iter().map(|(key, sums)| (key, truth(sums))).collect())
    }
}

/// Fills in the growth of each counter's readings. Returns whether a fall is left open.
fn add_growth(database: &Connection, stream: &TestStream, rows: &[&Row]) -> bool {
    let mut has_open_fall = false;
    for (column, measure) in
        stream.measures.iter().enumerate().filter(|(_, measure)| measure.kind == MeasureKind::Counter)
    {
        let mut series: BTreeMap<_, (Vec<i64>, Vec<BigDecimal>)> = BTreeMap::new();
        for (id, row) in (1..).zip(rows) {
            let Some(value) = &row.cells[column] else { continue };
            let (ids, values) = series.entry((&row.gateway, &row.device)).or_default();
            ids.push(id);
            values.push(value.parse().unwrap());
        }
        let sql = format!("UPDATE t SET \"{} growth\" = ? WHERE rowid = ?", measure.name);
        for (ids, values) in series.into_values() {
            for (id, step) in ids.into_iter().zip(steps(&values, Resets::Auto, None)) {
                database.execute(&sql, (step.growth.to_string(), id)).unwrap();
                has_open_fall |= step.open;
            }
        }
    }
    has_open_fall
}

fn within_window(question: &Question) -> String {
    let start = question.window.start;
    let last = question.window.end - 1;
    match &question.join {
        Some(join) if question.continuous => {
            format!(
                "a.time BETWEEN {} AND {last} AND max(a.time, b.time) BETWEEN {start} AND {last}",
                start - join.max_lag_nanos.max(0)
            )
        }
        _ => format!("a.time BETWEEN {start} AND {last}"),
    }
}

/// Returns what [`list`] does, but NULL in the rows that the aggregate's FILTER rejects.
fn filtered_list(aggregate: &Aggregate) -> String {
    let filter = aggregate.filter.as_ref().map_or("true", |filter| &filter.sqlite);
    let since = aggregate.since.unwrap_or(0);
    format!("CASE WHEN {filter} AND a.time >= {since} THEN {} END", list(aggregate))
}

/// Returns SQL for the text of an aggregate's operands in one row, which is NULL if any operand is.
fn list(aggregate: &Aggregate) -> String {
    let suffix = match &aggregate.function {
        Function::Quantifier { condition, .. } => return format!("({})", condition.sqlite),
        Function::Plain("increase") => "growth",
        Function::Plain("changes") => "change",
        _ => "text",
    };
    let columns: Vec<_> = aggregate.columns.iter().map(|column| helper_column(column, suffix)).collect();
    if columns.is_empty() { "1".into() } else { columns.join(" || ' ' || ") }
}

/// Returns a statistic of pairs, each written as `y x`.
fn of_pairs(name: &str, entries: &[&str]) -> TrueValue {
    let parse = |text: &str| text.parse::<BigDecimal>().unwrap();
    let (ys, xs): (Vec<_>, Vec<_>) =
        entries.iter().map(|entry| entry.split_once(' ').unwrap()).map(|(y, x)| (parse(y), parse(x))).unzip();
    let count = BigDecimal::from(entries.len() as i64);
    let sum = |values: &[BigDecimal]| values.iter().sum::<BigDecimal>();
    // The count times the sum of the products of the deviations from the means.
    let scaled = |left: &[BigDecimal], right: &[BigDecimal]| {
        left.iter().zip(right).map(|(left, right)| left * right).sum::<BigDecimal>() * &count
            - sum(left) * sum(right)
    };
    let (xx, xy, yy) = (scaled(&xs, &xs), scaled(&xs, &ys), scaled(&ys, &ys));
    let (top, bottom) = match name {
        "covar_pop" => (xy, &count * &count),
        "covar_samp" => (xy, &count * &count - &count),
        "regr_slope" => (xy, xx),
        "regr_intercept" => (sum(&ys) * &xx - sum(&xs) * xy, count * xx),
        "regr_r2" if yy.is_zero() => (xx.clone(), xx),
        "regr_r2" => (&xy * &xy, xx * yy),
        _ => (xy.abs() * xy, xx * yy),
    };
    if bottom.is_zero() { TrueValue::Null } else { TrueValue::Number { top, bottom, root: name == "corr" } }
}

/// Aggregates the operands of a group's rows exactly.
fn reduce(aggregate: &Aggregate, entries: Vec<&str>) -> TrueValue {
    let count = entries.len() as i64;
    let number = |entry: &&str| {
        let operands = entry.split(' ').map(|text| text.parse::<BigDecimal>().unwrap());
        let apply = |left, right| match aggregate.operator {
            '+' => left + right,
            '-' => left - right,
            _ => left * right,
        };
        operands.reduce(apply).unwrap()
    };
    let one = |entry: &&str| {
        entry.parse().map_or_else(|_| TrueValue::Text(entry.to_string()), |number| quotient(number, 1))
    };
    let numbers = || entries.iter().map(number);
    match &aggregate.function {
        Function::Plain("count" | "changes") => quotient(count.into(), 1),
        Function::Distinct => quotient((entries.iter().collect::<BTreeSet<_>>().len() as i64).into(), 1),
        _ if entries.is_empty() => TrueValue::Null,
        Function::Pair(name) => of_pairs(name, &entries),
        Function::TextExtreme { least: true } => one(entries.iter().min().unwrap()),
        Function::TextExtreme { least: false } => one(entries.iter().max().unwrap()),
        Function::Quantifier { any: true, .. } => TrueValue::Text(entries.contains(&"1").to_string()),
        Function::Quantifier { any: false, .. } => TrueValue::Text((!entries.contains(&"0")).to_string()),
        Function::Plain("sum" | "increase") => quotient(numbers().sum(), 1),
        Function::Plain("avg") => quotient(numbers().sum(), count),
        Function::Plain("min") => quotient(numbers().min().unwrap(), 1),
        Function::Plain("max") => quotient(numbers().max().unwrap(), 1),
        Function::Plain("first") => one(&entries[0]),
        Function::Plain("last") => one(&entries[entries.len() - 1]),
        Function::Plain(spread) => {
            let sum: BigDecimal = numbers().sum();
            let squares: BigDecimal = numbers().map(|number| number.square()).sum();
            match quotient(
                squares * BigDecimal::from(count) - sum.square(),
                count * if spread.ends_with("pop") { count } else { count - 1 },
            ) {
                TrueValue::Number { top, bottom, .. } => {
                    TrueValue::Number { top, bottom, root: spread.starts_with("stddev") }
                }
                null => null,
            }
        }
        Function::Percentile { hundredths, between } => {
            let mut sorted: Vec<_> = numbers().collect();
            let hundredths = usize::from(*hundredths);
            sorted.sort();
            if !between {
                return quotient(sorted[(hundredths * sorted.len()).div_ceil(100).max(1) - 1].clone(), 1);
            }
            let place = hundredths * (sorted.len() - 1);
            let below = &sorted[place / 100];
            let above = &sorted[place.div_ceil(100)];
            quotient(
                below * BigDecimal::from(100) + (above - below) * BigDecimal::from(place as u64 % 100),
                100,
            )
        }
        Function::OverTime { .. } => unreachable!("it has a query of its own"),
    }
}
