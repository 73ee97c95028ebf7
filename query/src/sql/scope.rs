//! Resolves the names of tables and columns, and gives each column that a query reads a *slot*: the index under
//! which the running query keeps its current value. A *relation* is a table of FROM: a stream of readings, a
//! static table that a user imported, or the result of another query.

use std::collections::BTreeMap;

use sqlparser::ast::{Ident, ObjectName};

use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid};
use crate::expr::Expr;
use crate::plan::{DerivedRows, Field, Plan, Relation, Slot};
use crate::value::Type;

/// The schema that PostgreSQL's clients see every table in.
const SCHEMA: &str = "public";

/// The most terms in a column of a subquery that is merged into the query around it. Each use repeats them.
const MAX_MERGED_TERMS: usize = 32;

/// The tables that a query can refer to, and the slots allotted so far.
#[derive(Default)]
pub struct Scope {
    /// Each table of FROM under its alias, or else under its name.
    pub relations: Vec<(String, Relation)>,
    pub slots: Vec<Slot>,
    /// Whether a stream has the columns `last_time` and `readings`.
    pub has_item_columns: bool,
    /// The joined table and the name of each column of `USING`, which needs no qualifier though two tables have it.
    pub shared: Vec<(usize, String)>,
    /// What those columns stand for without a qualifier, if a RIGHT or FULL JOIN shares them.
    pub merged: BTreeMap<String, TypedExpr>,
    /// The plan of the only table, if the query is being bound as a part of that.
    inner: Option<Plan>,
}

/// A name as it was written, its parts joined by dots.
pub struct Name {
    pub text: String,
    quoted: bool,
}

impl Name {
    pub fn new(parts: &[Ident]) -> Self {
        let text = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        Self { text, quoted: parts.iter().any(|part| part.quote_style.is_some()) }
    }

    pub fn of_object(name: &ObjectName) -> Self {
        Self::new(&parts_of(name))
    }

    /// Returns the candidates with exactly this name. If there are none and the name was not quoted, returns
    /// those that differ only in case, and fails if they have several spellings.
    pub fn select<T>(&self, mut candidates: Vec<T>, name_of: impl Fn(&T) -> &str) -> Result<Vec<T>> {
        if self.quoted || candidates.iter().any(|candidate| name_of(candidate) == self.text) {
            candidates.retain(|candidate| name_of(candidate) == self.text);
            return Ok(candidates);
        }
        let lower = self.text.to_lowercase();
        candidates.retain(|candidate| name_of(candidate).to_lowercase() == lower);
        match candidates.windows(2).find(|pair| name_of(&pair[0]) != name_of(&pair[1])) {
            Some(pair) => invalid(format!(
                "{} could be \"{}\" or \"{}\"; write one of those, with its quotes",
                self.text,
                name_of(&pair[0]),
                name_of(&pair[1])
            )),
            None => Ok(candidates),
        }
    }
}

/// Returns a name without the `public.` before it, and without a database before that.
pub fn without_schema(parts: &[Ident]) -> &[Ident] {
    let schema = parts.iter().take(2).position(|part| part.value.eq_ignore_ascii_case(SCHEMA));
    schema.map(|schema| &parts[schema + 1..]).filter(|rest| !rest.is_empty()).unwrap_or(parts)
}

pub fn parts_of(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// Returns a name as it has to be written in SQL.
pub fn quoted_name(name: &str) -> String {
    let is_plain = name.starts_with(char::is_alphabetic)
        && name.chars().all(|next| next.is_alphanumeric() || next == '_');
    if is_plain { name.into() } else { Ident::with_quote('"', name).to_string() }
}

impl Scope {
    /// If the only table is a subquery that just selects and filters, makes the query read that one's tables directly.
    /// Its aggregates can then use totals, which are exact, and its conditions narrow what is read.
    pub fn merge_only_table(&mut self) {
        if let [(_, Relation::Derived(derived))] = &mut self.relations[..]
            && let DerivedRows::Plans(plans) = &mut derived.rows
            && let [plan] = &plans[..]
            && plan.is_projection()
            && plan.order.is_empty()
            && plan.outputs.iter().all(|output| output.expr.size() <= MAX_MERGED_TERMS)
        {
            let mut inner = plans.remove(0);
            self.slots = std::mem::take(&mut inner.slots);
            self.inner = Some(inner);
        }
    }

    /// Gives the plan its tables and slots.
    pub fn into_plan(self, plan: Plan) -> Plan {
        let slots = self.slots;
        match self.inner {
            Some(Plan { relations, aliases, links, conditions, .. }) => Plan {
                relations,
                aliases,
                links,
                slots,
                conditions: [conditions, plan.conditions].concat(),
                ..plan
            },
            None => {
                let (aliases, relations) = self.relations.into_iter().unzip();
                Plan { relations, aliases, slots, ..plan }
            }
        }
    }

    /// Returns an expression that reads the slot, which is added if it is new.
    pub fn slot(&mut self, slot: Slot) -> TypedExpr {
        let kind = slot.kind;
        if let (Some(inner), Field::Column(index)) = (&self.inner, slot.field) {
            return TypedExpr { expr: inner.outputs[index].expr.clone(), kind };
        }
        let index = self.slots.iter().position(|known| *known == slot).unwrap_or_else(|| {
            self.slots.push(slot);
            self.slots.len() - 1
        });
        TypedExpr { expr: Expr::Slot(index), kind }
    }

    /// Returns the index of the relation with this alias.
    pub fn relation(&self, name: &Name) -> Result<Option<usize>> {
        let found = name.select(self.relations.iter().enumerate().collect(), |(_, (alias, _))| alias)?;
        Ok(found.first().map(|(index, _)| *index))
    }

    pub fn columns(&self, relation: usize) -> Vec<Slot> {
        let table = &self.relations[relation].1;
        let mut columns = table.columns(relation);
        columns.retain(|slot| {
            self.has_item_columns || matches!(table, Relation::Items(_)) || !slot.field.is_of_items()
        });
        columns
    }

    /// Returns a relation's column as `*` selects it, which is once for all the tables that share it through `USING`.
    pub fn once_for_using(
        &self,
        relation: usize,
        name: String,
        own: TypedExpr,
    ) -> Option<(String, TypedExpr)> {
        let is_repeated = self.shared.iter().any(|shared| shared.0 == relation && shared.1 == name);
        let typed = self.merged.get(&name).cloned().unwrap_or(own);
        (!is_repeated).then_some((name, typed))
    }

    /// Returns whether a name stands for any column here, even if ambiguously.
    pub fn has_column(&self, parts: &[Ident]) -> bool {
        !self.relations.is_empty() && !matches!(self.lookup(parts), Err(QueryError::UnknownColumn { .. }))
    }

    /// Returns the columns that a name, perhaps qualified, stands for. There is at least one, and all belong
    /// to one relation. A column's own name may contain dots, so every split of the name is tried.
    pub fn lookup(&self, parts: &[Ident]) -> Result<Vec<Slot>> {
        let everything = || (0..self.relations.len()).flat_map(|relation| self.columns(relation));
        let mut searches = Vec::new();
        for parts in [parts, without_schema(parts)] {
            for split in 1..parts.len() {
                if let Some(relation) = self.relation(&Name::new(&parts[..split]))? {
                    searches.push((Name::new(&parts[split..]), self.columns(relation)));
                }
            }
        }
        searches.push((Name::new(parts), everything().collect()));
        for (name, columns) in &searches {
            let mut found = name.select(columns.clone(), |slot| &slot.name)?;
            if found.iter().any(|slot| !slot.field.is_of_items()) {
                found.retain(|slot| !slot.field.is_of_items());
            }
            let Some(first) = found.first().cloned() else { continue };
            // The listed pairs of two streams have one count of readings.
            if let Some(other) = found.iter().find(|slot| slot.relation != first.relation)
                && self.shared.iter().all(|(_, name)| *name != first.name)
                && !(first.field == Field::Readings && self.has_item_columns)
            {
                let [one, other] = [first.relation, other.relation].map(|index| &self.relations[index].0);
                return invalid(format!(
                    "\"{0}\" is in two tables; write {one}.{0} or {other}.{0}",
                    first.name
                ));
            }
            found.retain(|slot| slot.relation == first.relation);
            if matches!(first.field, Field::Column(_))
                && found[1..].iter().any(|slot| slot.kind == first.kind)
            {
                return invalid(format!(
                    "a subquery has two columns named \"{}\"; give them aliases there",
                    first.name
                ));
            }
            return Ok(found);
        }
        let (name, columns) = searches.swap_remove(0);
        let mut seen = std::collections::HashSet::new();
        let known =
            columns.into_iter().map(|slot| slot.name).filter(|name| seen.insert(name.clone())).collect();
        if self.relations.is_empty() {
            return invalid(format!("there is no column \"{}\" without FROM; name a table", name.text));
        }
        Err(QueryError::UnknownColumn { name: name.text, known })
    }

    /// Binds a column. A name that has both numbers and text means the numbers, unless text is wanted.
    pub fn column(&mut self, parts: &[Ident], wanted: Option<Type>) -> Result<TypedExpr> {
        let mut found = self.lookup(parts)?;
        found.sort_by_key(|slot| (Some(slot.kind) != wanted, slot.is_measure(), slot.kind == Type::Text));
        let mut slot = found.swap_remove(0);
        if let (Some(merged), [_]) = (self.merged.get(&slot.name), parts) {
            return Ok(merged.clone());
        }
        if matches!(slot.field, Field::Static(_)) && wanted == Some(Type::Text) {
            slot.kind = Type::Text;
        }
        Ok(self.slot(slot))
    }
}
