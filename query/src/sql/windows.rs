//! Binds window functions and gap filling. A call becomes a slot, which is filled after grouping.

use sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowType};
use weir_cdm::decimal::Rounding;

use super::bind::Binder;
use super::clauses::{refuse, sort_key};
use super::functions::Call;
use super::scope::Name;
use super::state::GapFillCall;
use super::typed::TypedExpr;
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Expr, Op};
use crate::number::Number;
use crate::plan::{
    ALL_TIME, Aggregate, Field, Frame, Function, GapFill, Slot, SortKey, Window, WindowCall, WindowFunction,
};
use crate::value::{Type, Value};

impl Binder {
    /// Binds a window function, or a function of gap filling.
    pub fn window_function(&mut self, call: &Call<'_>, wanted: Option<Type>) -> Result<TypedExpr> {
        use WindowFunction::*;
        let is_of_gap_filling =
            matches!(call.name.as_str(), "time_bucket_gapfill" | "locf" | "interpolate" | "filled");
        if call.filter.is_some() || call.over.is_some() == is_of_gap_filling {
            return call.usage_error();
        }
        let (function, kind) = match (call.name.as_str(), &call.arguments[..]) {
            ("time_bucket_gapfill", _) => return self.gap_fill_bucket(call),
            ("filled", []) => {
                self.check_window_allowed(call)?;
                return Ok(self.filled_slot());
            }
            ("row_number", []) => (RowNumber, Type::Number),
            ("rank", []) => (Rank, Type::Number),
            ("dense_rank", []) => (DenseRank, Type::Number),
            ("interpolate", [value]) => (Interpolated(self.bind_as(value, Type::Number)?), Type::Number),
            (name @ ("first_value" | "last_value" | "locf"), [value]) => {
                let TypedExpr { expr, kind } = self.bind(value, wanted)?;
                match name {
                    "first_value" => (FirstValue(expr), kind),
                    "last_value" => (LastValue(expr), kind),
                    _ => (CarriedForward(expr), kind),
                }
            }
            (name @ ("lag" | "lead"), [value, rest @ ..]) if rest.len() <= 2 => {
                let TypedExpr { expr: value, kind } = self.bind(value, wanted)?;
                let rows = rest.first().map(|rows| self.whole_number(rows)).transpose()?.unwrap_or(1);
                let default = rest.get(1).map(|default| self.bind_as(default, kind)).transpose()?;
                let default = default.unwrap_or(Expr::Constant(Value::NULL));
                (Shifted { value, rows: if name == "lag" { -rows } else { rows }, default }, kind)
            }
            _ => return call.usage_error(),
        };
        self.register_window(call, function, kind)
    }

    /// Binds an aggregate that has an OVER clause.
    pub fn window_aggregate(
        &mut self,
        call: &Call<'_>,
        aggregate: Aggregate,
        kind: Type,
    ) -> Result<TypedExpr> {
        if aggregate.function.has_own_scan() || matches!(aggregate.function, Function::First | Function::Last)
        {
            return unsupported(
                format!("{}() OVER", call.name),
                "use lag, first_value or last_value, or group by time_bucket",
            );
        }
        self.register_window(call, WindowFunction::Aggregate(aggregate), kind)
    }

    fn check_window_allowed(&self, call: &Call<'_>) -> Result<()> {
        match self.no_aggregates_in.or(self.select.is_in_having.then_some("HAVING")) {
            Some(place) => invalid(format!(
                "{}() looks at other rows, so it cannot stand in {place}; select it in a subquery, and use that",
                call.name
            )),
            None => Ok(()),
        }
    }

    fn register_window(
        &mut self,
        call: &Call<'_>,
        function: WindowFunction,
        kind: Type,
    ) -> Result<TypedExpr> {
        self.check_window_allowed(call)?;
        // Without OVER, the window is that of gap filling, which is known only with GROUP BY.
        let window = call.over.map(|over| self.window(over)).transpose()?.unwrap_or_default();
        let new = WindowCall { name: call.name.clone(), function, window };
        let calls = &mut self.select.windows;
        let index = calls.iter().position(|known| *known == new).unwrap_or_else(|| {
            calls.push(new);
            calls.len() - 1
        });
        Ok(self.scope.slot(Slot { relation: 0, name: call.name.clone(), field: Field::Window(index), kind }))
    }

    fn whole_number(&mut self, expr: &ast::Expr) -> Result<i64> {
        let number = self.constant(expr, Type::Number)?;
        match i32::try_from(number.to_integer(Rounding::Down)) {
            Ok(rows) if number == i64::from(rows).into() => Ok(rows.into()),
            _ => invalid(format!("{expr} must be a whole number of rows")),
        }
    }

    /// Returns the clause with the parts that it takes from the windows that it names.
    fn resolved(&self, over: &WindowType) -> Result<ast::WindowSpec> {
        let named = |name: &ast::Ident| ast::WindowSpec {
            window_name: Some(name.clone()),
            partition_by: Vec::new(),
            order_by: Vec::new(),
            window_frame: None,
        };
        let mut spec = match over {
            WindowType::WindowSpec(spec) => spec.clone(),
            WindowType::NamedWindow(name) => named(name),
        };
        // A window may build only on those that are defined before it.
        let mut known = &self.select.named_windows[..];
        while let Some(name) = spec.window_name.take() {
            let found = Name::new(std::slice::from_ref(&name))
                .select(known.iter().enumerate().collect(), |(_, one)| &one.0.value)?;
            let Some(&(index, definition)) = found.first() else {
                return invalid(format!(
                    "there is no window {name}; define it, as in WINDOW {name} AS (ORDER BY time)"
                ));
            };
            known = &known[..index];
            let base = match &definition.1 {
                NamedWindowExpr::WindowSpec(base) => base.clone(),
                NamedWindowExpr::NamedWindow(name) => named(name),
            };
            if !spec.partition_by.is_empty() || !(spec.order_by.is_empty() || base.order_by.is_empty()) {
                return invalid(format!(
                    "a window that builds on {name} cannot replace its PARTITION BY or ORDER BY"
                ));
            }
            let order_by = [base.order_by, spec.order_by].concat();
            spec =
                ast::WindowSpec { order_by, window_frame: spec.window_frame.or(base.window_frame), ..base };
        }
        Ok(spec)
    }

    fn window(&mut self, over: &WindowType) -> Result<Window> {
        let ast::WindowSpec { window_name: _, partition_by, order_by, window_frame } = self.resolved(over)?;
        let partition =
            partition_by.iter().map(|key| Ok(self.bind(key, None)?.expr)).collect::<Result<_>>()?;
        let mut order = Vec::new();
        let mut kinds = Vec::new();
        for term in &order_by {
            let TypedExpr { expr, kind } = self.bind(&term.expr, None)?;
            order.push(sort_key(term, expr)?);
            kinds.push(kind);
        }
        let Some(ast::WindowFrame { units, start_bound, end_bound }) = window_frame else {
            return Ok(Window {
                partition,
                order,
                frame: Frame { end: Some(Number::ZERO), ..Frame::default() },
            });
        };
        refuse(&[(units == WindowFrameUnits::Groups, "a frame of GROUPS")])?;
        let end_bound = end_bound.unwrap_or(WindowFrameBound::CurrentRow);
        if start_bound == WindowFrameBound::Following(None) || end_bound == WindowFrameBound::Preceding(None)
        {
            return invalid("a frame cannot start at UNBOUNDED FOLLOWING, or end at UNBOUNDED PRECEDING");
        }
        let counts_rows = units == WindowFrameUnits::Rows;
        let mut distance = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Ok(Some(Number::ZERO)),
            WindowFrameBound::Preceding(None) | WindowFrameBound::Following(None) => Ok(None),
            WindowFrameBound::Preceding(Some(size)) => {
                self.frame_size(size, counts_rows, &kinds).map(|size| Some(-&size))
            }
            WindowFrameBound::Following(Some(size)) => self.frame_size(size, counts_rows, &kinds).map(Some),
        };
        let frame = Frame { counts_rows, start: distance(&start_bound)?, end: distance(&end_bound)? };
        Ok(Window { partition, order, frame })
    }

    /// Binds what stands before PRECEDING or FOLLOWING. `order` has the types of the window's ORDER BY terms.
    fn frame_size(&mut self, size: &ast::Expr, counts_rows: bool, order: &[Type]) -> Result<Number> {
        let number = match order {
            _ if counts_rows => self.whole_number(size)?.into(),
            [Type::Number] => self.constant(size, Type::Number)?,
            [kind] if !matches!(kind, Type::Text | Type::Boolean) => self.constant(size, Type::Duration)?,
            _ => {
                return invalid(format!(
                    "RANGE with {size} needs a window that is ordered by one time or number"
                ));
            }
        };
        if number.sign().is_lt() {
            return invalid(format!("{size} cannot precede or follow, as it is negative"));
        }
        Ok(number)
    }

    /// Binds `time_bucket_gapfill` as `time_bucket`. Its last two arguments may be the start and the end of the filling.
    fn gap_fill_bucket(&mut self, call: &Call<'_>) -> Result<TypedExpr> {
        let (of_bucket, range) = match &call.arguments[..] {
            [of_bucket @ .., start, end] if matches!(of_bucket.len(), 2 | 3) => {
                let [start, end] = [start, end].map(|time| self.constant(time, Type::Time));
                (of_bucket, start?.to_time(Rounding::Up)..end?.to_time(Rounding::Up))
            }
            of_bucket @ ([_, _] | [_, _, _]) => (of_bucket, ALL_TIME),
            _ => return call.usage_error(),
        };
        let bucket = self.scalar("time_bucket", of_bucket, None)?.map_or_else(|| call.usage_error(), Ok)?;
        let new = GapFillCall { bucket: bucket.expr.clone(), range };
        if self.select.gap_fill.as_ref().is_some_and(|known| *known != new) {
            return invalid(
                "a query can fill the gaps of one time_bucket_gapfill; write the same call everywhere",
            );
        }
        self.select.gap_fill = Some(new);
        Ok(bucket)
    }

    fn filled_slot(&mut self) -> TypedExpr {
        self.scope.slot(Slot {
            relation: 0,
            name: "filled()".into(),
            field: Field::Filled,
            kind: Type::Boolean,
        })
    }

    /// Completes `locf` and `interpolate` with their window, and returns what the query's gap filling is to do.
    pub fn gap_fill(&mut self, keys: &[TypedExpr], conditions: &[Expr]) -> Result<Option<GapFill>> {
        let fills = |call: &WindowCall| {
            matches!(call.function, WindowFunction::CarriedForward(_) | WindowFunction::Interpolated(_))
        };
        let Some(GapFillCall { bucket, range }) = self.select.gap_fill.take() else {
            if self.select.windows.iter().any(fills)
                || self.scope.slots.iter().any(|slot| slot.field == Field::Filled)
            {
                return invalid(
                    "locf, interpolate and filled need a query that groups by time_bucket_gapfill('5m', time)",
                );
            }
            return Ok(None);
        };
        let (Some(key), Expr::Call(Op::Bucket(bucketing), time)) =
            (keys.iter().position(|key| key.expr == bucket), &bucket)
        else {
            return invalid(
                "time_bucket_gapfill must be a whole key of GROUP BY, as in SELECT time_bucket_gapfill('5m', time) ... GROUP BY 1",
            );
        };
        let others = keys.iter().map(|key| &key.expr).filter(|other| **other != bucket);
        for call in self.select.windows.iter_mut().filter(|call| fills(call)) {
            call.window.partition = others.clone().cloned().collect();
            call.window.order = vec![SortKey::ascending(bucket.clone())];
        }
        let mut series: Vec<_> = (0..keys.len()).map(|index| self.key_slot(index, keys)).collect();
        let bucket = series.remove(key);
        let filled = self.filled_slot().expr.slots()[0];
        let mut conditions = if range == ALL_TIME { conditions.to_vec() } else { Vec::new() };
        for condition in &mut conditions {
            condition.rewrite(&mut |part| {
                if *part == time[0] {
                    *part = Expr::Slot(bucket);
                }
            });
        }
        Ok(Some(GapFill { bucketing: bucketing.clone(), range, conditions, bucket, series, filled }))
    }
}
