//! A query taken apart, so that its rows can be read in another shape than it asks for.

use super::formula::Formula;
use crate::error::{Result, invalid, unsupported};
use crate::expr::Expr;
use crate::options::Options;
use crate::plan::{Aggregate, Field, Output, Plan, Relation, Slot};
use crate::source::Source;
use crate::sql::{self, Statement};
use crate::value::{Part, Type, Value};

/// A column of the select list that has an aggregate in it.
pub struct Column {
    pub name: String,
    pub formula: Formula,
}

pub struct Study {
    /// With the query's tables, and nothing yet to group by or to select.
    plan: Plan,
    conditions: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub columns: Vec<Column>,
    /// What each tally is of.
    pub arguments: Vec<Expr>,
    /// The stream's own columns, the time first.
    pub fields: Vec<Slot>,
}

impl Study {
    pub fn new(sql: &str, source: &dyn Source, options: &Options<'_>) -> Result<Self> {
        const WANTED: &str =
            "sizing needs a SELECT with an aggregate over one stream, as in SELECT avg(flow) FROM pump";
        let Statement::Select(query) = sql::parse(sql, &options.limits)? else { return invalid(WANTED) };
        let (mut plan, conditions) = sql::bind(&query, source, options)?;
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
        let (mut columns, mut arguments) = (Vec::new(), Vec::new());
        for Output { name, expr, kind } in &plan.outputs {
            if !expr.reads(&mut |slot| plan.slots[slot].is_aggregate()) {
                continue;
            }
            if *kind != Type::Number {
                return invalid(format!("sizing measures distances between numbers, and {name} is not one"));
            }
            columns.push(Column { name: name.clone(), formula: Formula::new(&plan, expr, &mut arguments)? });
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
        (plan.aggregates, plan.outputs, plan.order) = Default::default();
        (plan.grouped, plan.having, plan.limit, plan.offset) = (false, None, None, 0);
        Ok(Self { plan, conditions, keys, columns, arguments, fields })
    }

    pub fn read(&mut self, slot: Slot) -> Expr {
        let slots = &mut self.plan.slots;
        Expr::Slot(slots.iter().position(|known| *known == slot).unwrap_or_else(|| {
            slots.push(slot);
            slots.len() - 1
        }))
    }

    pub fn time(&mut self) -> Expr {
        self.read(self.fields[0].clone())
    }

    /// Has the rows grouped by this as well, and gives what reads a group's value of it.
    pub fn group_by(&mut self, key: Expr) -> Expr {
        self.plan.keys.push(key);
        self.derived(Field::Key(self.plan.keys.len() - 1))
    }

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

    /// Visits each group or else each row, in whose slots `wanted` can be evaluated. Gives back the columns.
    pub fn scan<'a>(
        mut self,
        wanted: impl IntoIterator<Item = &'a Expr>,
        source: &dyn Source,
        options: &Options<'_>,
        each: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<Vec<Column>> {
        let output = |expr: &Expr| Output { name: String::new(), expr: expr.clone(), kind: Type::Number };
        self.plan.outputs = wanted.into_iter().map(output).collect();
        self.plan.arrange(self.conditions, options.window.clone())?;
        crate::scan::visit_rows(&self.plan, source, options, each)?;
        Ok(self.columns)
    }
}

pub fn parts(keys: &[Expr], slots: &[Value]) -> Result<Vec<Part>> {
    let part = |key: &Expr| match key.eval(slots).parts().as_deref() {
        Some([part]) => Ok(part.clone()),
        _ => invalid("a row's group is not known exactly; group by dimensions, states or flags"),
    };
    keys.iter().map(part).collect()
}

pub fn spelled(group: &[Part]) -> Vec<String> {
    let text = |part: &Part| match part {
        Part::Truth(holds) => holds.to_string(),
        Part::Number(number) => number.to_string(),
        Part::Text(text) => text.to_string(),
        Part::Null => "NULL".into(),
    };
    group.iter().map(text).collect()
}
