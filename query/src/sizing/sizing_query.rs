//! Takes a query apart for *sizing*, the search for the shortest window or sparsest sample that still answers
//! it. Its tables and filters are kept, while the caller chooses anew what to group by and what to select.

use super::formula::Formula;
use crate::error::{Result, invalid, unsupported};
use crate::expr::Expr;
use crate::options::Options;
use crate::plan::{Aggregate, Field, Output, Plan, Relation, Slot};
use crate::source::DataSource;
use crate::sql::{self, BoundStatement};
use crate::value::{Scalar, Type, Value};

/// A column of the select list that has an aggregate in it.
pub struct ResultColumn {
    pub name: String,
    pub formula: Formula,
}

/// A query over one stream, split into its filters, keys and result columns.
pub struct SizingQuery {
    /// The query's tables, with at first nothing to group by or to select.
    plan: Plan,
    /// The query's own GROUP BY expressions.
    pub keys: Vec<Expr>,
    pub columns: Vec<ResultColumn>,
    /// The distinct arguments of the query's aggregates.
    pub arguments: Vec<Expr>,
    /// The stream's own columns, the time first.
    pub fields: Vec<Slot>,
}

impl SizingQuery {
    /// Fails unless the statement aggregates one stream into numbers, without grouping by time.
    pub fn new(sql: &str, source: &dyn DataSource, options: &Options<'_>) -> Result<Self> {
        const WANTED: &str =
            "sizing needs a SELECT with an aggregate over one stream, as in SELECT avg(flow) FROM pump";
        let bound = sql::bind_select(sql, source, options)?
            .filter(|bound| bound.is_simple && bound.plan.gap_fill.is_none());
        let Some(BoundStatement { mut plan, .. }) = bound else { return invalid(WANTED) };
        let mut streams =
            plan.relations.iter().enumerate().filter(|(_, relation)| matches!(relation, Relation::Stream(_)));
        let (Some((index, stream)), None) = (streams.next(), streams.next()) else { return invalid(WANTED) };
        let fields = stream.columns(index);
        if plan.keys.iter().any(|key| key.reads(&mut |slot| plan.slots[slot].field == Field::Time)) {
            return unsupported(
                "sizing a query that groups by time",
                "the windows take the place of buckets",
            );
        }
        let mut columns = Vec::new();
        let mut arguments = Vec::new();
        for Output { name, expr, kind } in &plan.outputs {
            if !expr.reads(&mut |slot| plan.slots[slot].is_aggregate()) {
                continue;
            }
            if *kind != Type::Number {
                return invalid(format!("sizing measures distances between numbers, and {name} is not one"));
            }
            columns.push(ResultColumn {
                name: name.clone(),
                formula: Formula::new(&plan, expr, &mut arguments)?,
            });
        }
        if columns.is_empty() {
            return invalid(WANTED);
        }
        // Slots keep their places, but those of the query's own groups and aggregates are read no more.
        for slot in &mut plan.slots {
            if matches!(slot.field, Field::Key(_) | Field::Aggregate(_)) {
                slot.field = Field::Gateway;
            }
        }
        let keys = std::mem::take(&mut plan.keys);
        plan.aggregates.clear();
        plan.outputs.clear();
        plan.order.clear();
        plan.distinct_on.clear();
        plan.grouped = false;
        plan.having = None;
        plan.limit = None;
        plan.offset = 0;
        Ok(Self { plan, keys, columns, arguments, fields })
    }

    /// Returns an expression that reads the slot, which is added to the plan if it is new.
    pub fn read(&mut self, slot: Slot) -> Expr {
        self.plan.read(slot)
    }

    pub fn time(&mut self) -> Expr {
        self.read(self.fields[0].clone())
    }

    /// Adds a key to group by, and returns an expression that reads a group's value of it.
    pub fn group_by(&mut self, key: Expr) -> Expr {
        self.plan.keys.push(key);
        self.derived(Field::Key(self.plan.keys.len() - 1))
    }

    /// Adds an aggregate unless it is there already, and returns an expression that reads its result.
    pub fn aggregate(&mut self, aggregate: Aggregate) -> Expr {
        let all = &mut self.plan.aggregates;
        let index = all.iter().position(|known| *known == aggregate).unwrap_or_else(|| {
            all.push(aggregate);
            all.len() - 1
        });
        self.derived(Field::Aggregate(index))
    }

    fn derived(&mut self, field: Field) -> Expr {
        self.plan.grouped = true;
        self.read(Slot { relation: 0, name: String::new(), field, kind: Type::Number })
    }

    /// Runs the plan, and visits the slots of each group, or of each row if nothing is grouped. The `wanted`
    /// expressions can be evaluated on those slots. Returns the query's result columns.
    pub fn scan<'a>(
        mut self,
        wanted: impl IntoIterator<Item = &'a Expr>,
        source: &dyn DataSource,
        options: &Options<'_>,
        each: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<Vec<ResultColumn>> {
        let output = |expr: &Expr| Output { name: String::new(), expr: expr.clone(), kind: Type::Number };
        self.plan.outputs = wanted.into_iter().map(output).collect();
        self.plan.prepare(options.window.clone())?;
        crate::scan::visit_rows(&self.plan, source, options, each)?;
        Ok(self.columns)
    }
}

/// Evaluates the keys of a row. Fails if one has more than one possible value.
pub fn scalars(keys: &[Expr], slots: &[Value]) -> Result<Vec<Scalar>> {
    let scalar = |key: &Expr| match key.eval(slots).scalars().as_deref() {
        Some([scalar]) => Ok(scalar.clone()),
        _ => invalid("a row's group is not known exactly; group by dimensions, states or flags"),
    };
    keys.iter().map(scalar).collect()
}

/// Returns a group's key as text.
pub fn key_as_text(group: &[Scalar]) -> Vec<String> {
    let text = |scalar: &Scalar| match scalar {
        Scalar::Truth(holds) => holds.to_string(),
        Scalar::Number(number) => number.to_string(),
        Scalar::Text(text) => text.to_string(),
        Scalar::Null => "NULL".into(),
    };
    group.iter().map(text).collect()
}
