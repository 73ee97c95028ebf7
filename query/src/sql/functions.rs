//! Binds calls of functions and aggregates: checks their names, arguments and types, and turns them into the
//! plan's expressions. An aggregate's call becomes a *slot*, the index under which its result will be kept.

use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};
use weir_cdm::decimal::Rounding;
use weir_cdm::time::DAY;

use super::bind::{Binder, SEE_THE_MANUAL};
use super::literals::{fixed_width, interval_text, parse_calendar_unit, parse_width, parse_zone, quoted};
use super::typed::TypedExpr;
use crate::bucket::{Bucketing, Width};
use crate::counter::CounterMetric;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;
use crate::plan::{Aggregate, Field, Function, Slot};
use crate::value::{Type, Value};

/// The name of each scalar function, with an example for error messages.
const SCALARS: [(&str, &str); 9] = [
    ("abs", "abs(flow)"),
    ("coalesce", "coalesce(flow, 0)"),
    ("current_date", "current_date"),
    ("current_timestamp", "current_timestamp"),
    ("date_trunc", "date_trunc('day', time) or date_trunc('day', time, 'Europe/Berlin')"),
    ("now", "now()"),
    ("round", "round(flow) or round(flow, 2)"),
    ("sqrt", "sqrt(flow)"),
    ("time_bucket", "time_bucket('5m', time) or time_bucket('1d', time, 'Europe/Berlin')"),
];
/// The name of each aggregate, with an example for error messages.
const AGGREGATES: [(&str, &str); 22] = [
    ("avg", "avg(flow)"),
    ("count", "count(*), count(flow) or count(DISTINCT device)"),
    ("falls", "falls(energy), on a counter"),
    ("first", "first(flow) or first(flow, time)"),
    ("increase", "increase(energy), on a counter"),
    ("last", "last(flow) or last(flow, time)"),
    ("max", "max(flow)"),
    ("median", "median(flow)"),
    ("min", "min(flow)"),
    ("percentile", "percentile(flow, 0.95)"),
    ("percentile_cont", "percentile_cont(0.95) WITHIN GROUP (ORDER BY flow)"),
    ("percentile_disc", "percentile_disc(0.95) WITHIN GROUP (ORDER BY flow)"),
    ("resets", "resets(energy), on a counter"),
    ("stddev", "stddev(flow)"),
    ("stddev_pop", "stddev_pop(flow)"),
    ("stddev_samp", "stddev_samp(flow)"),
    ("sum", "sum(flow)"),
    ("time_in_state", "time_in_state(mode, 'running') or time_in_state(mode, 'running', '10m')"),
    ("time_weighted_avg", "time_weighted_avg(flow) or time_weighted_avg(flow, '10m')"),
    ("var_pop", "var_pop(flow)"),
    ("var_samp", "var_samp(flow)"),
    ("variance", "variance(flow)"),
];

/// A function call, reduced to the parts that the engine supports.
struct Call<'a> {
    name: String,
    /// The arguments, with the expression of WITHIN GROUP last. It is empty for `count(*)`.
    arguments: Vec<&'a ast::Expr>,
    star: bool,
    distinct: bool,
    filter: Option<&'a ast::Expr>,
}

impl<'a> Call<'a> {
    fn new(function: &'a ast::Function) -> Result<Self> {
        let ast::Function {
            name,
            uses_odbc_syntax: _,
            parameters,
            args,
            filter,
            null_treatment,
            over,
            within_group,
        } = function;
        let name = name.to_string().to_lowercase();
        if over.is_some() {
            return unsupported(format!("the window function {name}() OVER"), "group by time_bucket instead");
        }
        let odd = || unsupported(format!("this form of call, {function},"), SEE_THE_MANUAL);
        let mut call =
            Self { name, arguments: Vec::new(), star: false, distinct: false, filter: filter.as_deref() };
        match args {
            _ if null_treatment.is_some() || *parameters != FunctionArguments::None => return odd(),
            // A call without brackets has no arguments to collect.
            FunctionArguments::None => {}
            FunctionArguments::List(list) if list.clauses.is_empty() => {
                call.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                for argument in &list.args {
                    match argument {
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => call.arguments.push(expr),
                        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.args.len() == 1 => {
                            call.star = true
                        }
                        _ => return odd(),
                    }
                }
            }
            _ => return odd(),
        }
        match &within_group[..] {
            // The percentile functions require WITHIN GROUP, and no others take it.
            [] if !call.name.starts_with("percentile_") => {}
            [order] if call.name.starts_with("percentile_") && order.options.asc != Some(false) => {
                call.arguments.push(&order.expr);
            }
            _ => return call.usage_error(),
        }
        if call.name != "count" && call.distinct {
            return unsupported(format!("{}(DISTINCT ...)", call.name), "only count takes DISTINCT");
        }
        if call.star && (call.name != "count" || call.distinct) { call.usage_error() } else { Ok(call) }
    }

    /// Returns the error for a call that fits no known form: the function's usage, or that it is unknown.
    fn usage_error<T>(&self) -> Result<T> {
        let mut all = SCALARS.iter().chain(&AGGREGATES);
        let known = all.clone().map(|(name, _)| (*name).to_owned()).collect();
        match all.find(|(name, _)| *name == self.name) {
            Some((name, usage)) => invalid(format!("{name} is called wrongly; write it as in {usage}")),
            None => Err(QueryError::UnknownFunction { name: self.name.clone(), known }),
        }
    }
}

impl Binder {
    pub fn function(&mut self, function: &ast::Function, wanted: Option<Type>) -> Result<TypedExpr> {
        let call = Call::new(function)?;
        if AGGREGATES.iter().all(|(name, _)| *name != call.name) {
            return if call.filter.is_some() { call.usage_error() } else { self.scalar(&call, wanted) };
        }
        if let Some(place) = self.no_aggregates_in.replace("another aggregate") {
            return invalid(format!(
                "{function} cannot stand in {place}; aggregates belong in SELECT, HAVING and ORDER BY"
            ));
        }
        let typed = self.aggregate(&call, wanted);
        self.no_aggregates_in = None;
        typed
    }

    fn scalar(&mut self, call: &Call<'_>, wanted: Option<Type>) -> Result<TypedExpr> {
        let (op, argument) = match (call.name.as_str(), &call.arguments[..]) {
            ("now" | "current_timestamp", []) => {
                return Ok(TypedExpr::constant(Value::number(self.now), Type::Time));
            }
            ("current_date", []) => {
                return Ok(TypedExpr::constant(
                    Value::number(weir_cdm::time::floor(self.now, DAY)),
                    Type::Time,
                ));
            }
            ("coalesce", arguments @ [_, ..]) => {
                let (arguments, kind) = self.bind_same_type(arguments, wanted)?;
                return Ok(TypedExpr::call(Op::Coalesce, arguments, kind));
            }
            ("time_bucket" | "date_trunc", [width, time, zone @ ..]) if zone.len() <= 1 => {
                let width = match (call.name.as_str(), quoted(width)) {
                    ("time_bucket", _) => self.width(width)?,
                    (_, Some(unit)) => parse_calendar_unit(unit)?,
                    (_, None) => return call.usage_error(),
                };
                let zone = zone
                    .first()
                    .map(|zone| quoted(zone).map_or_else(|| call.usage_error(), parse_zone))
                    .transpose()?;
                let time = self.bind_as(time, Type::Time)?;
                return Ok(TypedExpr::call(Op::Bucket(Bucketing { width, zone }), vec![time], Type::Time));
            }
            ("abs", [argument]) => {
                let TypedExpr { expr, kind } = self.bind(argument, Some(Type::Number))?;
                let has_size = matches!(kind, Type::Number | Type::Duration);
                return if has_size {
                    Ok(TypedExpr::call(Op::Abs, vec![expr], kind))
                } else {
                    call.usage_error()
                };
            }
            ("sqrt", [argument]) => (Op::Root, argument),
            ("round", [argument]) => (Op::Round(0), argument),
            ("round", [argument, digits]) => {
                let digits = self.constant(digits, Type::Number)?.to_integer(Rounding::Nearest);
                (Op::Round(-digits.clamp(-1000, 1000) as i32), argument)
            }
            _ => return call.usage_error(),
        };
        Ok(TypedExpr::call(op, vec![self.bind_as(argument, Type::Number)?], Type::Number))
    }

    fn width(&mut self, width: &ast::Expr) -> Result<Width> {
        match (width, quoted(width)) {
            (_, Some(text)) => parse_width(text),
            (ast::Expr::Interval(interval), _) => parse_width(&interval_text(interval)?),
            _ => fixed_width(self.constant(width, Type::Duration)?.to_integer(Rounding::Nearest)),
        }
    }

    /// Returns the value of an expression that must be a constant number or duration.
    pub fn constant(&mut self, expr: &ast::Expr, kind: Type) -> Result<Number> {
        match self.bind_as(expr, kind)? {
            Expr::Constant(value) if value.is_settled() && !value.is_null() => {
                Ok(value.interval().map(|interval| interval.low.clone()).unwrap_or_default())
            }
            _ => invalid(format!("{expr} must be a fixed {}", kind.name())),
        }
    }

    fn aggregate(&mut self, call: &Call<'_>, wanted: Option<Type>) -> Result<TypedExpr> {
        let (function, argument) = match (call.name.as_str(), &call.arguments[..]) {
            ("count", _) => return self.count(call),
            (name, [counter]) if CounterMetric::named(name).is_some() && call.filter.is_none() => {
                let metric = CounterMetric::named(name).expect("the guard found it");
                let counter = self.measure(call, counter, Type::Number)?;
                return self.register(
                    call,
                    Function::Counter(metric),
                    TypedExpr { expr: Expr::Slot(counter), kind: Type::Number },
                );
            }
            ("time_weighted_avg" | "time_in_state", _) if call.filter.is_none() => {
                return self.over_time(call);
            }
            (name @ ("first" | "last"), [argument, order @ ..]) if order.len() <= 1 => {
                for order in order {
                    let order = self.bind(order, None)?.expr;
                    if !matches!(order, Expr::Slot(slot) if self.scope.slots[slot].field == Field::Time) {
                        return call.usage_error();
                    }
                }
                let argument = self.bind(argument, wanted)?;
                return self.register(
                    call,
                    if name == "first" { Function::First } else { Function::Last },
                    argument,
                );
            }
            ("sum", [argument]) => (Function::Sum, argument),
            ("avg", [argument]) => (Function::Avg, argument),
            ("min", [argument]) => (Function::Min, argument),
            ("max", [argument]) => (Function::Max, argument),
            ("stddev" | "stddev_samp", [argument]) => {
                (Function::Variance { sample: true, root: true }, argument)
            }
            ("stddev_pop", [argument]) => (Function::Variance { sample: false, root: true }, argument),
            ("variance" | "var_samp", [argument]) => {
                (Function::Variance { sample: true, root: false }, argument)
            }
            ("var_pop", [argument]) => (Function::Variance { sample: false, root: false }, argument),
            ("median", [argument]) => {
                (Function::Percentile { fraction: Number::HALF, interpolate: true }, argument)
            }
            ("percentile", [argument, fraction])
            | ("percentile_cont" | "percentile_disc", [fraction, argument]) => {
                let fraction = self.constant(fraction, Type::Number)?;
                if fraction < Number::ZERO || fraction > Number::ONE {
                    return invalid(format!("the percentile {fraction} must be from 0 to 1, such as 0.95"));
                }
                (Function::Percentile { fraction, interpolate: call.name != "percentile_disc" }, argument)
            }
            _ => return call.usage_error(),
        };
        let typed = self.bind(argument, Some(Type::Number))?;
        let typed = match (typed.kind, &function) {
            (Type::Number, _) => typed,
            (Type::Duration, Function::Sum | Function::Avg) => typed,
            (Type::Time | Type::Duration, Function::Min | Function::Max | Function::Percentile { .. }) => {
                typed
            }
            _ => TypedExpr { expr: self.bind_as(argument, Type::Number)?, kind: Type::Number },
        };
        self.register(call, function, typed)
    }

    /// Binds `count`. For a measure with both numbers and text, it adds the counts of the two.
    fn count(&mut self, call: &Call<'_>) -> Result<TypedExpr> {
        let forms = match &call.arguments[..] {
            [] if call.star => vec![Expr::Constant(Value::number(1_i64))],
            [argument] => self.bind_all_types(argument)?,
            _ => return call.usage_error(),
        };
        let function = if call.distinct { Function::Distinct } else { Function::Count };
        let mut counts = Vec::new();
        for expr in forms {
            counts.push(self.register(call, function.clone(), TypedExpr { expr, kind: Type::Number })?.expr);
        }
        let expr = if counts.len() == 1 { counts.swap_remove(0) } else { Expr::call(Op::Add, counts) };
        Ok(TypedExpr { expr, kind: Type::Number })
    }

    /// Binds `time_weighted_avg` and `time_in_state`.
    fn over_time(&mut self, call: &Call<'_>) -> Result<TypedExpr> {
        let (measure, expr, hold) = match (call.name.as_str(), &call.arguments[..]) {
            ("time_weighted_avg", [measure, hold @ ..]) if hold.len() <= 1 => {
                let measure = self.measure(call, measure, Type::Number)?;
                (measure, Expr::Slot(measure), hold)
            }
            ("time_in_state", [measure, state, hold @ ..]) if hold.len() <= 1 => {
                let test = self.compare(measure, Comparison::EQUAL, state)?;
                let measures: Vec<_> =
                    test.slots().into_iter().filter(|slot| self.scope.slots[*slot].is_measure()).collect();
                let [measure] = measures[..] else { return call.usage_error() };
                // Weights are nanoseconds, so this makes the sum seconds.
                let [inside, outside] =
                    [1, 0].map(|units| Expr::Constant(Value::number(Number::new(units, -9))));
                (measure, Expr::call(Op::Case, vec![test, inside, outside]), hold)
            }
            _ => return call.usage_error(),
        };
        let hold = hold.first().map(|hold| self.constant(hold, Type::Duration)).transpose()?;
        let hold_nanos = hold.map(|hold| hold.to_time(Rounding::Nearest));
        if hold_nanos.is_some_and(|hold_nanos| hold_nanos <= 0) {
            return invalid(format!("the last argument of {} must be longer than zero", call.name));
        }
        let function = Function::OverTime { measure, hold_nanos, mean: call.name == "time_weighted_avg" };
        self.register(call, function, TypedExpr { expr, kind: Type::Number })
    }

    /// Returns the slot of an argument that must be just a measure.
    fn measure(&mut self, call: &Call<'_>, expr: &ast::Expr, kind: Type) -> Result<usize> {
        match self.bind_as(expr, kind)? {
            Expr::Slot(slot) if self.scope.slots[slot].is_measure() => Ok(slot),
            _ => call.usage_error(),
        }
    }

    /// Adds an aggregate to the query unless it is there already, and returns an expression that reads its
    /// result. FILTER becomes a CASE that makes the argument NULL.
    fn register(&mut self, call: &Call<'_>, function: Function, argument: TypedExpr) -> Result<TypedExpr> {
        let TypedExpr { expr: mut argument, kind } = argument;
        if let Some(filter) = call.filter {
            argument = Expr::call(
                Op::Case,
                vec![self.bind_as(filter, Type::Boolean)?, argument, Expr::Constant(Value::NULL)],
            );
        }
        let aggregate = Aggregate { name: call.name.clone(), function, argument };
        let index = self.aggregates.iter().position(|known| *known == aggregate).unwrap_or_else(|| {
            self.aggregates.push(aggregate);
            self.aggregates.len() - 1
        });
        Ok(self.scope.slot(Slot {
            relation: 0,
            name: call.name.clone(),
            field: Field::Aggregate(index),
            kind,
        }))
    }
}
