//! Generates statements about [`crate::readings::Utility::around_new_year`], by nesting random steps.
//!
//! Every step takes and gives the same columns: a key `k`, a time `t`, the numbers `x` and `y`, and a text `s`. The
//! last three may be NULL. Wherever an order decides a result it leaves no two different rows tied, so that each
//! statement has one true answer.

use fastrand::Rng;

const ALL_COLUMNS: &str = "k, t, x, y, s";

#[derive(Clone)]
struct Relation {
    sql: String,
    /// Whether no two rows share both `k` and `t`.
    is_unique: bool,
    /// Whether `x` or `y` may have endless digits. PostgreSQL rounds those, and so cannot tell which are equal.
    has_quotients: bool,
}

impl Relation {
    /// Returns a query that reads this one, and keeps its properties.
    fn then(&self, sql: String) -> Self {
        Self { sql, ..*self }
    }

    /// Returns the relation with numbers that can be compared with each other.
    fn comparable(self) -> Self {
        if !self.has_quotients {
            return self;
        }
        let sql = format!("SELECT k, t, round(x, 3) AS x, round(y, 3) AS y, s FROM ({}) a", self.sql);
        Self { sql, has_quotients: false, ..self }
    }

    /// Returns the terms of ORDER BY that break every tie.
    fn tie_breakers(&self) -> &'static str {
        if self.is_unique { "t, k" } else { "t, k, x, y, s" }
    }
}

/// Returns a statement, and the queries that it is made of from the innermost on.
pub fn statement(random: &mut Rng) -> (String, Vec<String>) {
    let mut generator = Generator { random, parts: Vec::new() };
    let steps = generator.random.usize(1..=3);
    let relation = generator.relation(steps);
    (generator.last_step(relation), generator.parts)
}

struct Generator<'a> {
    random: &'a mut Rng,
    parts: Vec<String>,
}

impl Generator<'_> {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    /// Returns a number near the readings of one of the measures.
    fn number(&mut self) -> String {
        match self.random.u8(..5) {
            0 => self.pick(&["0", "1", "2", "4", "20"]).into(),
            1 => format!("{:.2}", 3.7 + 0.6 * self.random.f64()),
            _ => format!("{:.1}", 8.0 + 20.0 * self.random.f64()),
        }
    }

    /// Returns a time within the six minutes before the new year, or within those after it.
    fn moment(&mut self, is_before: bool) -> String {
        let (hour, minutes) = if is_before { ("2026-12-31 23", 54..60) } else { ("2027-01-01 00", 0..6) };
        format!("'{hour}:{:02}:{}Z'", self.random.u8(minutes), self.pick(&["00", "00", "10", "31", "45.5"]))
    }

    /// Returns a condition on the columns of the table with this alias.
    fn condition(&mut self, table: &str) -> String {
        let column = self.pick(&["x", "x", "y"]);
        match self.random.u8(..14) {
            0 => format!("({} OR {})", self.condition(table), self.condition(table)),
            1 => format!("({} AND {})", self.condition(table), self.condition(table)),
            2 => format!("NOT ({})", self.condition(table)),
            3 => format!("{table}.{column} IS {}", self.pick(&["NULL", "NOT NULL", "NOT NULL"])),
            4 => format!("{table}.s {} 'stopped'", self.pick(&["<>", "IS DISTINCT FROM", "<"])),
            5 => format!("{table}.t >= {}", self.moment(true)),
            6 => format!("{table}.t < {}", self.moment(false)),
            7 => format!("{table}.k LIKE 'hill%'"),
            8 => format!("{table}.{column} NOT BETWEEN 4 AND {}", self.number()),
            _ => format!("{table}.{column} {} {}", self.pick(&["<", "<=", ">", ">", ">="]), self.number()),
        }
    }

    /// Returns a condition half of the time, and otherwise `true`.
    fn optional_condition(&mut self, table: &str) -> String {
        if self.random.bool() { self.condition(table) } else { "true".into() }
    }

    fn relation(&mut self, steps: usize) -> Relation {
        let mut relation = self.stream();
        for _ in 0..steps {
            relation = match self.random.u8(..20) {
                0 => self.union(relation),
                1 | 2 => self.join(relation),
                3 | 4 => self.as_of_join(relation),
                5 | 6 => self.membership(relation),
                7 => self.scalar_subquery(relation),
                8 => self.with(relation),
                _ => self.single_table_step(relation),
            };
            self.parts.push(relation.sql.clone());
        }
        relation
    }

    fn single_table_step(&mut self, input: Relation) -> Relation {
        match self.random.u8(..13) {
            0 | 1 => input.then(format!("SELECT * FROM ({}) a WHERE {}", input.sql, self.condition("a"))),
            2 => self.scalars(input),
            3..=6 => self.window(input),
            7 | 8 => self.buckets(input),
            9 => self.histogram(input),
            10 => self.limit(input),
            11 => self.distinct_on(input),
            _ => self.gap_filling(input),
        }
    }

    /// Returns the second table of a step. It has no correlated subquery, as it may be inside one.
    fn other(&mut self) -> Relation {
        let stream = self.stream();
        if self.random.bool() {
            return stream;
        }
        let relation = self.single_table_step(stream);
        self.parts.push(relation.sql.clone());
        relation
    }

    fn stream(&mut self) -> Relation {
        let pump = self.pick(&["pump", "readings(pump)"]);
        let y = self.pick(&["current", "pressure"]);
        let of_pump = format!("time AS t, flow AS x, {y} AS y, state AS s FROM {pump}");
        let (sql, is_unique) = match self.random.u8(..6) {
            0 => (format!("SELECT site AS k, {of_pump}"), false),
            1 => (format!("SELECT site || device AS k, {of_pump}"), true),
            2 | 3 => (format!("SELECT site AS k, {of_pump} WHERE device = 'p1'"), true),
            _ => {
                ("SELECT site AS k, time AS t, outflow AS x, level AS y, device AS s FROM level".into(), true)
            }
        };
        Relation { sql, is_unique, has_quotients: false }
    }

    fn scalars(&mut self, input: Relation) -> Relation {
        let input = input.comparable();
        let choice = format!("CASE WHEN {} THEN x ELSE y END", self.condition("a"));
        let x = self.pick(&[
            "x - y",
            "abs(x - 20)",
            "floor(x)",
            "ceil(x * 0.5)",
            "round(x, 1)",
            "x::int",
            "greatest(x, y)",
            "least(x, 20)",
            "nullif(round(x), 0)",
            "coalesce(x, y, -1)",
            "x % 7",
            "sign(x - 20) * y",
            "extract(second FROM t)",
            &choice,
        ]);
        let label = format!("CASE WHEN {} THEN 'yes' ELSE s END", self.condition("a"));
        let s = self.pick(&["s", "upper(s)", "coalesce(s, 'none')", "to_char(t, 'MI')", "k || s", &label]);
        input.then(format!("SELECT k, t, ({x})::numeric AS x, y, {s} AS s FROM ({}) a", input.sql))
    }

    /// Returns a call of an aggregate, and whether its result may have endless digits.
    fn aggregate(&mut self) -> (String, bool) {
        let call =
            self.pick(&["avg(x)", "avg(y)", "sum(x)", "min(x)", "max(x)", "max(y)", "count(*)", "count(x)"]);
        let filter = if self.random.u8(..4) == 0 {
            format!(" FILTER (WHERE {})", self.condition("a"))
        } else {
            String::new()
        };
        (format!("{call}{filter}"), call.starts_with("avg"))
    }

    /// Returns the first terms of an ORDER BY, which may leave ties.
    fn leading_order(&mut self) -> &'static str {
        self.pick(&["t", "t DESC", "x", "x DESC", "x DESC NULLS LAST", "y NULLS FIRST", "s, t DESC"])
    }

    fn window(&mut self, input: Relation) -> Relation {
        let input = input.comparable();
        let partition =
            self.pick(&["PARTITION BY k", "PARTITION BY k", "PARTITION BY k", "", "PARTITION BY k, s"]);
        let partition = if self.random.u8(..10) == 0 { "PARTITION BY x > 20" } else { partition };
        let leading = self.leading_order();
        let total = match self.random.u8(..3) {
            0 => format!("{leading}, {}", input.tie_breakers()),
            _ if input.is_unique && partition.contains('k') => "t".into(),
            _ => input.tie_breakers().into(),
        };
        let rows = self.pick(&[
            "ROWS 3 PRECEDING",
            "ROWS UNBOUNDED PRECEDING",
            "ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING",
            "ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING",
            "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
        ]);
        let range = self.pick(&[
            "",
            "ORDER BY t",
            "ORDER BY x DESC",
            "ORDER BY t RANGE INTERVAL '30 seconds' PRECEDING",
            "ORDER BY t DESC RANGE BETWEEN INTERVAL '45 seconds' PRECEDING AND INTERVAL '11 seconds' FOLLOWING",
            "ORDER BY t RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND INTERVAL '20 seconds' PRECEDING",
            "ORDER BY x RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
            "ORDER BY x DESC RANGE BETWEEN 3 PRECEDING AND 0.5 PRECEDING",
            "ORDER BY y NULLS FIRST RANGE BETWEEN 0.1 FOLLOWING AND UNBOUNDED FOLLOWING",
        ]);
        let (aggregate, divides) = self.aggregate();
        let shift =
            self.pick(&["lag(x)", "lead(x)", "x - lag(x)", "lag(y, 3)", "lead(x, 2, y)", "row_number()"]);
        let (call, window, has_quotients) = match self.random.u8(..10) {
            0..=2 => (shift, format!("ORDER BY {total}"), false),
            3 => (self.pick(&["rank()", "dense_rank()"]), format!("ORDER BY {leading}"), false),
            4 => (self.pick(&["first_value(x)", "last_value(x)"]), format!("ORDER BY {total} {rows}"), false),
            5..=7 => (&*aggregate, format!("ORDER BY {total} {rows}"), divides),
            _ => (&*aggregate, range.into(), divides),
        };
        let call = format!("{call} OVER ({partition} {window})");
        let columns = match self.random.u8(..5) {
            0 if window == format!("ORDER BY {total}") => {
                format!("x, y, lag(s) OVER ({partition} {window}) AS s")
            }
            0..=2 => format!("{call} + 0.0 AS x, x AS y, s"),
            _ => format!("x, {call} + 0.0 AS y, s"),
        };
        Relation { sql: format!("SELECT k, t, {columns} FROM ({}) a", input.sql), has_quotients, ..input }
    }

    fn buckets(&mut self, input: Relation) -> Relation {
        let bucket = self.pick(&[
            "time_bucket('1m', t)",
            "time_bucket('3m', t)",
            "time_bucket('45s', t)",
            "date_trunc('day', t)",
            "to_timestamp(floor(extract(epoch FROM t) / 120) * 120)",
        ]);
        let ((x, x_divides), (y, y_divides)) = (self.aggregate(), self.aggregate());
        let is_unique = self.random.u8(..3) > 0;
        let (s, keys) = if is_unique { ("max(s)", "1, 2") } else { ("s", "1, 2, 5") };
        let having = self.pick(&["", "", "", " HAVING count(*) > 2", " HAVING max(x) > 19.5"]);
        let sql = format!(
            "SELECT k, {bucket} AS t, {x} + 0.0 AS x, {y} + 0.0 AS y, {s} AS s FROM ({}) a WHERE {} GROUP BY {keys}{having}",
            input.sql,
            self.optional_condition("a"),
        );
        Relation { sql, is_unique, has_quotients: input.has_quotients || x_divides || y_divides }
    }

    fn histogram(&mut self, input: Relation) -> Relation {
        let input = input.comparable();
        // An interval may span only so many bins, and sums can be large.
        let bin = self.pick(&[
            "round(least(greatest(x, -50), 50) / 5) * 5",
            "floor(least(abs(y), 50))",
            "width_bucket(x, 0, 30, 6)",
            "CASE WHEN x > 20 THEN 2 WHEN x > 10 THEN 1 END",
        ]);
        let (y, has_quotients) = self.aggregate();
        let t = self.pick(&["min(t)", "max(t)"]);
        let sql = format!(
            "SELECT k, {t} AS t, ({bin})::numeric AS x, {y} + 0.0 AS y, min(s) AS s FROM ({}) a GROUP BY 1, 3",
            input.sql
        );
        Relation { sql, is_unique: input.is_unique, has_quotients }
    }

    fn limit(&mut self, input: Relation) -> Relation {
        let input = input.comparable();
        let order = format!("{}, {}", self.leading_order(), input.tie_breakers());
        let limit = self.pick(&["LIMIT 1", "LIMIT 7", "LIMIT 40", "LIMIT 20 OFFSET 3"]);
        input.then(format!("SELECT * FROM (SELECT * FROM ({}) a ORDER BY {order} {limit}) a", input.sql))
    }

    fn distinct_on(&mut self, input: Relation) -> Relation {
        let input = input.comparable();
        let keys = self.pick(&["k", "k", "k, s", "s", "k, time_bucket('2m', t)", "k, x > 20"]);
        let order = format!("{keys}, {}, {}", self.leading_order(), input.tie_breakers());
        input.then(format!(
            "SELECT DISTINCT ON ({keys}) {ALL_COLUMNS} FROM ({}) a ORDER BY {order}",
            input.sql
        ))
    }

    fn gap_filling(&mut self, input: Relation) -> Relation {
        let width = self.pick(&["'20s'", "'1m'", "'90s'"]);
        let (start, end) = (self.moment(true), self.moment(false));
        let ((x, _), (y, _)) = (self.aggregate(), self.aggregate());
        // A further condition on the time would shorten the range that is filled.
        let condition = if self.random.bool() { format!("x > {}", self.number()) } else { "true".into() };
        let rows =
            format!("FROM ({}) a WHERE t >= {start} AND t < {end} AND {condition} GROUP BY 1, 2", input.sql);
        let weir = format!(
            "SELECT k, time_bucket_gapfill({width}, t) AS t, locf({x}) AS x, interpolate({y}) AS y, max(s) AS s {rows}"
        );
        let postgres = format!(
            "WITH found AS (SELECT k, time_bucket({width}, t) AS t, {x} + 0.0 AS x, {y} AS y, max(s) AS s {rows}) \
             SELECT k, t, locf(x) OVER up AS x, \
             on_line(t, locf(sample(t, y)) OVER up, locf(sample(t, y)) OVER down) AS y, s \
             FROM (SELECT DISTINCT k FROM found) series CROSS JOIN \
             generate_series(time_bucket({width}, {start}), {end}::timestamptz - INTERVAL '1ms', {width}) t \
             LEFT JOIN found USING (k, t) \
             WINDOW up AS (PARTITION BY k ORDER BY t), down AS (PARTITION BY k ORDER BY t DESC)"
        );
        Relation {
            sql: format!("SELECT * FROM (<<{weir} @@ {postgres}>>) a"),
            is_unique: true,
            has_quotients: true,
        }
    }

    fn union(&mut self, input: Relation) -> Relation {
        let other = self.other();
        let sql = format!("SELECT * FROM ({}) a UNION ALL SELECT * FROM ({}) b", input.sql, other.sql);
        Relation { sql, is_unique: false, has_quotients: input.has_quotients || other.has_quotients }
    }

    /// Returns a condition that gives a row of `a` few partners in `b`. The first letters of a key are its site's.
    fn link(&mut self) -> String {
        let keys = self.pick(&["a.k = b.k", "left(a.k, 3) = left(b.k, 3)", "left(a.k, 3) = left(b.k, 3)"]);
        let times = self.pick(&[
            "b.t = a.t",
            "b.t BETWEEN a.t - INTERVAL '12 seconds' AND a.t",
            "b.t > a.t AND b.t <= a.t + INTERVAL '20 seconds'",
            "b.t = time_bucket('1m', a.t)",
        ]);
        let values = match self.random.u8(..5) {
            0 => "a.x > b.x".into(),
            1 => self.condition("a"),
            _ => self.optional_condition("b"),
        };
        format!("{keys} AND {times} AND {values}")
    }

    fn join(&mut self, input: Relation) -> Relation {
        let (input, other) = (input.comparable(), self.other().comparable());
        let kind = self.pick(&["LEFT JOIN", "LEFT JOIN", "LEFT JOIN", "JOIN", "FULL JOIN", "RIGHT JOIN"]);
        let link = self.link();
        let (k, t) = match kind {
            "FULL JOIN" | "RIGHT JOIN" => ("coalesce(a.k, b.k)", "coalesce(a.t, b.t)"),
            _ => ("a.k", "a.t"),
        };
        let of_partner = self.condition("b");
        let filter = self.pick(&["true", "true", "true", "b.k IS NULL", &of_partner]);
        let sql = format!(
            "SELECT {k} AS k, {t} AS t, a.x, b.x AS y, b.s FROM ({}) a {kind} ({}) b ON {link} WHERE {filter}",
            input.sql, other.sql
        );
        Relation { sql, is_unique: false, has_quotients: false }
    }

    fn as_of_join(&mut self, input: Relation) -> Relation {
        let mut other = self.other();
        while !other.is_unique {
            other = self.other();
        }
        let comparison = self.pick(&[">=", ">=", ">", "<=", "<"]);
        let direction = if comparison.starts_with('>') { "DESC" } else { "ASC" };
        let on = format!("a.k = b.k AND {}", self.optional_condition("b"));
        let lateral = format!(
            "LEFT JOIN LATERAL (SELECT * FROM ({}) b WHERE {on} AND a.t {comparison} b.t ORDER BY b.t {direction} LIMIT 1) b ON true",
            other.sql
        );
        let join = match self.random.u8(..4) {
            0 => lateral,
            _ => format!(
                "<<ASOF JOIN ({}) b MATCH_CONDITION (a.t {comparison} b.t) ON {on} @@ {lateral}>>",
                other.sql
            ),
        };
        let y = self.pick(&["b.x", "b.y", "extract(epoch FROM a.t - b.t)"]);
        let sql = format!("SELECT a.k, a.t, a.x, {y} AS y, b.s FROM ({}) a {join}", input.sql);
        Relation { sql, has_quotients: input.has_quotients || other.has_quotients, ..input }
    }

    fn membership(&mut self, input: Relation) -> Relation {
        let (input, other) = (input.comparable(), self.other().comparable());
        let negation = self.pick(&["", "NOT "]);
        let test = if self.random.bool() {
            format!("{negation}EXISTS (SELECT 1 FROM ({}) b WHERE {})", other.sql, self.link())
        } else {
            let member = self.pick(&["k", "s", "t", "round(x)", "x", "time_bucket('1m', t)"]);
            format!(
                "{member} {negation}IN (SELECT {member} FROM ({}) b WHERE {})",
                other.sql,
                self.condition("b")
            )
        };
        input.then(match self.random.u8(..4) {
            0 => format!("SELECT k, t, x, y, ({test})::text AS s FROM ({}) a", input.sql),
            _ => format!("SELECT * FROM ({}) a WHERE {test}", input.sql),
        })
    }

    fn scalar_subquery(&mut self, input: Relation) -> Relation {
        let (input, other) = (input.comparable(), self.other().comparable());
        let call = self.pick(&["round(avg(b.x), 3)", "max(b.x)", "min(b.y)", "count(*) + 0.0"]);
        let condition = match self.random.u8(..3) {
            0 => self.condition("b"),
            1 => "b.k = a.k".into(),
            _ => self.link(),
        };
        let subquery = format!("(SELECT {call} FROM ({}) b WHERE {condition})", other.sql);
        input.then(match self.random.bool() {
            true => format!("SELECT k, t, x, {subquery} AS y, s FROM ({}) a", input.sql),
            false => {
                format!("SELECT * FROM ({}) a WHERE x {} {subquery}", input.sql, self.pick(&["<", ">="]))
            }
        })
    }

    /// Returns a query that reads the same rows twice.
    fn with(&mut self, input: Relation) -> Relation {
        let input = input.comparable();
        let body = self.pick(&[
            "SELECT * FROM named WHERE x = (SELECT max(x) FROM named)",
            "SELECT * FROM named WHERE t = (SELECT max(t) FROM named)",
            "SELECT k, t, x - low AS x, y, s FROM named JOIN (SELECT k, min(x) AS low FROM named GROUP BY k) m USING (k)",
            "SELECT * FROM named WHERE x > 20 UNION ALL SELECT * FROM named WHERE x <= 20",
        ]);
        input.then(format!("WITH named AS ({}) {body}", input.sql))
    }

    fn last_step(&mut self, input: Relation) -> String {
        match self.random.u8(..8) {
            0 => format!(
                "SELECT count(*), count(y), sum(x), avg(y), min(x), max(t), max(s), stddev(x) FROM ({}) a",
                input.sql
            ),
            1 => format!(
                "SELECT k, {}, {} FROM ({}) a GROUP BY k",
                self.aggregate().0,
                self.aggregate().0,
                input.sql
            ),
            2 => format!("SELECT DISTINCT k, s, x > 20.005 FROM ({}) a", input.sql),
            3 => {
                let input = input.comparable();
                let order = format!("{}, {}", self.leading_order(), input.tie_breakers());
                format!("SELECT * FROM ({}) a ORDER BY {order}{}", input.sql, self.pick(&["", " LIMIT 10"]))
            }
            _ => input.sql,
        }
    }
}
