//! Binds calls of aggregates. Each becomes a *slot*, the index under which its result will be kept.

use sqlparser::ast;
use weir_cdm::decimal::Rounding;

use super::bind::Binder;
use super::functions::Call;
use super::scalars::number;
use super::typed::TypedExpr;
use crate::counter::CounterMetric;
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;
use crate::plan::{Aggregate, Field, Function, Joining, PairStatistic, Slot};
use crate::value::{Scalar, Truth, Type, Value};

impl Binder {
    pub fn aggregate(&mut self, call: &Call<'_>, wanted: Option<Type>) -> Result<TypedExpr> {
        let (function, argument) = match (call.name.as_str(), &call.arguments[..]) {
            ("count", _) => return self.count(call),
            (name, [counter]) if CounterMetric::named(name).is_some() => {
                let metric = CounterMetric::named(name).expect("the guard found it");
                let counter = self.measure(call, counter, Type::Number)?;
                return self.register(
                    call,
                    Function::Counter(metric),
                    TypedExpr { expr: Expr::Slot(counter), kind: Type::Number },
                );
            }
            ("time_weighted_avg" | "time_in_state" | "integral", _) => return self.over_time(call),
            ("changes", [measure]) => {
                let kind = self.bind(measure, None)?.kind;
                let expr = Expr::Slot(self.measure(call, measure, kind)?);
                return self.register(call, Function::Changes, TypedExpr { expr, kind: Type::Number });
            }
            ("bool_and" | "every" | "bool_or", [condition]) => return self.quantifier(call, condition),
            ("string_agg", [text, separator]) => return self.string_agg(call, text, separator),
            ("corr", [y, x]) => return self.pair(call, PairStatistic::Correlation, y, x),
            ("covar_pop", [y, x]) => {
                return self.pair(call, PairStatistic::Covariance { sample: false }, y, x);
            }
            ("covar_samp", [y, x]) => {
                return self.pair(call, PairStatistic::Covariance { sample: true }, y, x);
            }
            ("regr_slope", [y, x]) => return self.pair(call, PairStatistic::Slope, y, x),
            ("regr_intercept", [y, x]) => return self.pair(call, PairStatistic::Intercept, y, x),
            ("regr_r2", [y, x]) => return self.pair(call, PairStatistic::Determination, y, x),
            (name @ ("first" | "last"), [argument, order @ ..]) if order.len() <= 1 => {
                order.iter().try_for_each(|time| self.pick_by(time))?;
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
        if let (Function::Sum, Type::Number, Expr::Call(Op::Case, parts)) =
            (&function, typed.kind, &typed.expr)
            && let [condition, x, otherwise] = &parts[..]
            && *otherwise == Expr::Constant(Value::number(0_i64))
        {
            return self.sum_or_zero(call, condition, x);
        }
        let typed = match (typed.kind, &function) {
            (Type::Number, _) => typed,
            (Type::Text, Function::Min) => return self.of_text(call, Function::MinText, typed.expr),
            (Type::Text, Function::Max) => return self.of_text(call, Function::MaxText, typed.expr),
            (Type::Duration, Function::Sum | Function::Avg) => typed,
            (
                Type::Time | Type::LocalTime | Type::Date | Type::TimeOfDay | Type::Duration,
                Function::Min | Function::Max | Function::Percentile { .. },
            ) => typed,
            _ => TypedExpr { expr: self.bind_as(argument, Type::Number)?, kind: Type::Number },
        };
        if call.is_descending() {
            // A percentile from the top is that of the negated values, negated.
            let negated =
                |TypedExpr { expr, kind }| TypedExpr::call(Op::Subtract, vec![number(0_i64), expr], kind);
            return self.register(call, function, negated(typed)).map(negated);
        }
        self.register(call, function, typed)
    }

    fn string_agg(&mut self, call: &Call<'_>, text: &ast::Expr, separator: &ast::Expr) -> Result<TypedExpr> {
        if call.over.is_some() {
            return unsupported("string_agg() OVER", "use GROUP BY");
        }
        let text = self.bind_as(text, Type::Text)?;
        if let Some(order) = call.order
            && self.bind(&order.expr, None)?.expr != text
        {
            return unsupported(
                format!("string_agg(... ORDER BY {order})"),
                "order by the text that is joined",
            );
        }
        let Expr::Constant(separator) = self.bind_as(separator, Type::Text)? else {
            return unsupported("a separator that is not fixed", "write it in single quotes");
        };
        let separator = match separator.only_scalar() {
            Some(Scalar::Text(separator)) => separator.to_string(),
            Some(_) => String::new(),
            None => return call.usage_error(),
        };
        let joining = Joining { separator, distinct: call.distinct, descending: call.is_descending() };
        self.of_text(call, Function::JoinText(joining), text)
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

    /// Binds an aggregate of text. Old data keeps only the count of each state, and those are told apart only for
    /// a measure that is filtered on, so a measure gets a condition that changes nothing else.
    fn of_text(&mut self, call: &Call<'_>, function: Function, mut text: Expr) -> Result<TypedExpr> {
        if matches!(text, Expr::Slot(slot) if self.scope.slots[slot].is_measure()) {
            let is_present = Expr::call(Op::Not, vec![Expr::call(Op::IsNull, vec![text.clone()])]);
            text = Expr::call(Op::Case, vec![is_present, text, Expr::Constant(Value::NULL)]);
        }
        self.register(call, function, TypedExpr { expr: text, kind: Type::Text })
    }

    /// Binds `bool_or` and `bool_and` as two counts: of the rows that decide the result, and of all that are not NULL.
    fn quantifier(&mut self, call: &Call<'_>, condition: &ast::Expr) -> Result<TypedExpr> {
        let is_or = call.name == "bool_or";
        let condition = self.bind_as(condition, Type::Boolean)?;
        self.count_nodes(condition.size())?;
        let deciding = if is_or { condition.clone() } else { Expr::call(Op::Not, vec![condition.clone()]) };
        let [zero, one] = [0_i64, 1].map(|number| Expr::Constant(Value::number(number)));
        let null = Expr::Constant(Value::NULL);
        let count = Call { name: "count".into(), arguments: Vec::new(), ..*call };
        let mut branches = Vec::new();
        for (expr, result) in
            [(Expr::call(Op::Case, vec![deciding, one, null.clone()]), is_or), (condition, !is_or)]
        {
            let rows = self.register(&count, Function::Count, TypedExpr { expr, kind: Type::Number })?.expr;
            branches.push(Expr::call(Op::Compare(Comparison::GREATER), vec![rows, zero.clone()]));
            branches.push(Expr::Constant(Truth::of(result).into()));
        }
        branches.push(null);
        Ok(TypedExpr::call(Op::Case, branches, Type::Boolean))
    }

    fn pair(
        &mut self,
        call: &Call<'_>,
        statistic: PairStatistic,
        y: &ast::Expr,
        x: &ast::Expr,
    ) -> Result<TypedExpr> {
        let mut aggregate =
            Aggregate::new(&call.name, Function::Pair(statistic), self.bind_as(y, Type::Number)?);
        aggregate.second = Some(self.bind_as(x, Type::Number)?);
        self.register_aggregate(call, aggregate, Type::Number)
    }

    /// Binds `time_weighted_avg`, `integral` and `time_in_state`.
    fn over_time(&mut self, call: &Call<'_>) -> Result<TypedExpr> {
        let (measure, expr, hold) = match (call.name.as_str(), &call.arguments[..]) {
            ("time_weighted_avg", [measure, hold @ ..]) if hold.len() <= 1 => {
                let (measure, expr) = self.of_one_measure(call, measure)?;
                (measure, expr, hold)
            }
            ("integral", [measure, lengths @ ..]) if lengths.len() <= 2 => {
                let (measure, expr) = self.of_one_measure(call, measure)?;
                (measure, expr, lengths.get(1..).unwrap_or_default())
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
        let result = self.register(call, function, TypedExpr { expr, kind: Type::Number })?;
        // An integral is summed by the nanosecond.
        let (op, operand) = match (call.name.as_str(), call.arguments.get(1)) {
            ("integral", None) => (Op::Multiply, Number::new(1, -9)),
            ("integral", Some(unit)) => (Op::Divide, self.constant(unit, Type::Duration)?),
            _ => return Ok(result),
        };
        if operand.sign().is_le() {
            return invalid("the unit of integral must be longer than zero, such as '1h'");
        }
        Ok(TypedExpr::call(op, vec![result.expr, Expr::Constant(Value::number(operand))], Type::Number))
    }

    /// Binds a number that varies with one measure and with nothing else, apart from conditions that will become
    /// its FILTER. Returns the measure's slot too.
    fn of_one_measure(&mut self, call: &Call<'_>, expr: &ast::Expr) -> Result<(usize, Expr)> {
        let expr = self.bind_as(expr, Type::Number)?;
        let mut unfiltered = Aggregate::new(&call.name, Function::Sum, expr.clone());
        unfiltered.move_cases_to_filter();
        let mut varying = unfiltered.argument.slots();
        varying.retain(|slot| self.scope.slots[*slot].varies());
        match varying[..] {
            [slot] if self.scope.slots[slot].is_measure() => Ok((slot, expr)),
            _ => invalid(format!(
                "{0} takes one measure, or arithmetic on one, as in {0}(flow / 60)",
                call.name
            )),
        }
    }

    /// Binds `sum(CASE WHEN condition THEN x ELSE 0 END)`, so that the condition becomes a FILTER. If that leaves no
    /// value, the result is 0 provided that some row fails the condition.
    fn sum_or_zero(&mut self, call: &Call<'_>, condition: &Expr, x: &Expr) -> Result<TypedExpr> {
        let [zero, one] = [0_i64, 1].map(|number| Expr::Constant(Value::number(number)));
        let only_if =
            |condition, expr| Expr::call(Op::Case, vec![condition, expr, Expr::Constant(Value::NULL)]);
        let number = |expr| TypedExpr { expr, kind: Type::Number };
        let count = Call { name: "count".into(), arguments: Vec::new(), ..*call };
        let sum = self.register(call, Function::Sum, number(only_if(condition.clone(), x.clone())))?.expr;
        let passing =
            self.register(&count, Function::Count, number(only_if(condition.clone(), one.clone())))?.expr;
        let all = self.register(&count, Function::Count, number(one))?.expr;
        let some_fail = Expr::call(Op::Compare(Comparison::GREATER), vec![all, passing]);
        Ok(TypedExpr::call(Op::Coalesce, vec![sum, only_if(some_fail, zero)], Type::Number))
    }

    /// Returns the slot of an argument that must be just a measure.
    fn measure(&mut self, call: &Call<'_>, expr: &ast::Expr, kind: Type) -> Result<usize> {
        match self.bind_as(expr, kind)? {
            Expr::Slot(slot) if self.scope.slots[slot].is_measure() => Ok(slot),
            _ => call.usage_error(),
        }
    }

    /// Adds an aggregate to the query unless it is there already, and returns an expression that reads its
    /// result.
    fn register(&mut self, call: &Call<'_>, function: Function, argument: TypedExpr) -> Result<TypedExpr> {
        self.register_aggregate(call, Aggregate::new(&call.name, function, argument.expr), argument.kind)
    }

    /// Does what [`Self::register`] does, for an aggregate that lacks only the call's FILTER.
    fn register_aggregate(
        &mut self,
        call: &Call<'_>,
        mut aggregate: Aggregate,
        kind: Type,
    ) -> Result<TypedExpr> {
        aggregate.filter = call.filter.map(|filter| self.bind_as(filter, Type::Boolean)).transpose()?;
        if call.over.is_some() {
            return self.window_aggregate(call, aggregate, kind);
        }
        aggregate.move_cases_to_filter();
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
