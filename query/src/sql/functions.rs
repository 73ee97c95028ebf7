//! Checks the name and the form of a function's call, and passes it to the module that binds its kind.

use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::bind::Binder;
use super::clauses::SEE_THE_MANUAL;
use super::literals::is_placeholder;
use super::scalars::SCALARS;
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::Expr;
use crate::number::Number;
use crate::value::Type;

/// The name of each aggregate, with an example for error messages.
const AGGREGATES: [(&str, &str); 34] = [
    ("avg", "avg(flow)"),
    ("bool_and", "bool_and(flow > 10)"),
    ("bool_or", "bool_or(flow > 10)"),
    ("changes", "changes(mode), on a measure"),
    ("corr", "corr(flow, voltage)"),
    ("count", "count(*), count(flow) or count(DISTINCT device)"),
    ("covar_pop", "covar_pop(flow, voltage)"),
    ("covar_samp", "covar_samp(flow, voltage)"),
    ("every", "every(flow > 10)"),
    ("falls", "falls(energy), on a counter"),
    ("first", "first(flow) or first(flow, time)"),
    ("increase", "increase(energy), on a counter"),
    ("integral", "integral(flow), integral(flow, '1h') or integral(flow, '1h', '10m')"),
    ("last", "last(flow) or last(flow, time)"),
    ("max", "max(flow)"),
    ("median", "median(flow)"),
    ("min", "min(flow)"),
    ("percentile", "percentile(flow, 0.95)"),
    ("percentile_cont", "percentile_cont(0.95) WITHIN GROUP (ORDER BY flow)"),
    ("percentile_disc", "percentile_disc(0.95) WITHIN GROUP (ORDER BY flow)"),
    ("regr_intercept", "regr_intercept(y, x)"),
    ("regr_r2", "regr_r2(y, x)"),
    ("regr_slope", "regr_slope(y, x)"),
    ("resets", "resets(energy), on a counter"),
    ("stddev", "stddev(flow)"),
    ("stddev_pop", "stddev_pop(flow)"),
    ("stddev_samp", "stddev_samp(flow)"),
    ("string_agg", "string_agg(DISTINCT device, ', ' ORDER BY device)"),
    ("sum", "sum(flow)"),
    ("time_in_state", "time_in_state(mode, 'running') or time_in_state(mode, 'running', '10m')"),
    ("time_weighted_avg", "time_weighted_avg(flow) or time_weighted_avg(flow, '10m')"),
    ("var_pop", "var_pop(flow)"),
    ("var_samp", "var_samp(flow)"),
    ("variance", "variance(flow)"),
];

/// The name of each function that looks at other rows, with an example for error messages.
const WINDOW_FUNCTIONS: [(&str, &str); 11] = [
    ("dense_rank", "dense_rank() OVER (ORDER BY avg(flow))"),
    ("filled", "filled(), in a query that groups by time_bucket_gapfill"),
    ("first_value", "first_value(flow) OVER (PARTITION BY device ORDER BY time)"),
    ("interpolate", "interpolate(avg(flow)), in a query that groups by time_bucket_gapfill"),
    ("lag", "lag(flow) OVER (PARTITION BY device ORDER BY time) or lag(flow, 2, 0) OVER (...)"),
    ("last_value", "last_value(flow) OVER (PARTITION BY device ORDER BY time)"),
    ("lead", "lead(flow) OVER (PARTITION BY device ORDER BY time) or lead(flow, 2, 0) OVER (...)"),
    ("locf", "locf(avg(flow)), in a query that groups by time_bucket_gapfill"),
    ("rank", "rank() OVER (ORDER BY avg(flow))"),
    ("row_number", "row_number() OVER (PARTITION BY device ORDER BY time)"),
    (
        "time_bucket_gapfill",
        "time_bucket_gapfill('5m', time) or time_bucket_gapfill('1d', time, 'Europe/Berlin')",
    ),
];

/// A function call, reduced to the parts that the engine supports.
pub struct Call<'a> {
    pub name: String,
    /// The arguments, with the expression of WITHIN GROUP last. It is empty for `count(*)`.
    pub arguments: Vec<&'a ast::Expr>,
    pub star: bool,
    pub distinct: bool,
    /// The ORDER BY of WITHIN GROUP, or among the arguments of `string_agg`.
    pub order: Option<&'a ast::OrderByExpr>,
    pub filter: Option<&'a ast::Expr>,
    pub over: Option<&'a ast::WindowType>,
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
        let name = name.strip_prefix("pg_catalog.").unwrap_or(&name).to_owned();
        let odd = || unsupported(format!("this form of call, {function},"), SEE_THE_MANUAL);
        let mut call = Self {
            name,
            arguments: Vec::new(),
            star: false,
            distinct: false,
            order: None,
            filter: filter.as_deref(),
            over: over.as_ref(),
        };
        match args {
            _ if null_treatment.is_some() || *parameters != FunctionArguments::None => return odd(),
            // A call without brackets has no arguments to collect.
            FunctionArguments::None => {}
            FunctionArguments::List(list) => {
                match &list.clauses[..] {
                    [] => {}
                    _ if call.usage().is_none() => return call.usage_error(),
                    [FunctionArgumentClause::OrderBy(order)]
                        if call.name == "string_agg" && order.len() == 1 =>
                    {
                        call.order = order.first();
                    }
                    _ => return odd(),
                }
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
            [order] if call.name.starts_with("percentile_") => {
                call.order = Some(order);
                call.arguments.push(&order.expr);
            }
            _ => return call.usage_error(),
        }
        if call.distinct && !matches!(call.name.as_str(), "count" | "string_agg") {
            return match call.usage() {
                Some(_) => unsupported(
                    format!("{}(DISTINCT ...)", call.name),
                    "only count and string_agg take DISTINCT",
                ),
                None => call.usage_error(),
            };
        }
        if call.star && (call.name != "count" || call.distinct) { call.usage_error() } else { Ok(call) }
    }

    pub fn is_descending(&self) -> bool {
        self.order.is_some_and(|order| order.options.asc == Some(false))
    }

    /// Returns an example of the function, or `None` if it is unknown.
    fn usage(&self) -> Option<&'static str> {
        all_functions().find(|(name, _)| *name == self.name).map(|(_, usage)| *usage)
    }

    /// Returns the error for a call that fits no known form: the function's usage, or that it is unknown.
    pub fn usage_error<T>(&self) -> Result<T> {
        match self.usage() {
            Some(usage) => invalid(format!("{} is called wrongly; write it as in {usage}", self.name)),
            None if self.name == "generate_series" => {
                invalid("generate_series belongs in FROM, as in SELECT n FROM generate_series(1, 10) AS n")
            }
            None if UNSUPPORTED.contains(&self.name.as_str()) => {
                unsupported(format!("the function {}", self.name), SEE_THE_MANUAL)
            }
            None => {
                let known = all_functions().map(|(name, _)| (*name).to_owned()).collect();
                Err(QueryError::UnknownFunction { name: self.name.clone(), known })
            }
        }
    }
}

/// Functions of PostgreSQL that users may expect, and that should not be taken for misspellings.
const UNSUPPORTED: [&str; 9] =
    ["age", "array_agg", "cube", "cume_dist", "mode", "nth_value", "ntile", "percent_rank", "rollup"];

fn all_functions() -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    SCALARS.iter().chain(&AGGREGATES).chain(&WINDOW_FUNCTIONS)
}

impl Binder {
    pub fn function(&mut self, function: &ast::Function, wanted: Option<Type>) -> Result<TypedExpr> {
        let call = Call::new(function)?;
        if WINDOW_FUNCTIONS.iter().any(|(name, _)| *name == call.name) {
            return self.window_function(&call, wanted);
        }
        if AGGREGATES.iter().all(|(name, _)| *name != call.name) {
            let is_plain = call.filter.is_none() && call.over.is_none();
            let typed = if is_plain { self.scalar(&call.name, &call.arguments, wanted)? } else { None };
            return typed.map_or_else(|| call.usage_error(), Ok);
        }
        // The arguments of a window function may be aggregates of a group.
        if call.over.is_some() {
            return self.aggregate(&call, wanted);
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

    /// Returns the value of an expression that must be a constant number or duration.
    pub fn constant(&mut self, expr: &ast::Expr, kind: Type) -> Result<Number> {
        match self.bind_as(expr, kind)? {
            // The statement is only described, and 1 is valid wherever a fixed number is needed.
            _ if kind == Type::Number && is_placeholder(expr) => Ok(Number::ONE),
            Expr::Constant(value) if value.is_settled() && !value.is_null() => {
                Ok(value.interval().map(|interval| interval.low.clone()).unwrap_or_default())
            }
            _ => invalid(format!("{expr} must be a fixed {}", kind.name())),
        }
    }
}
