//! Resolves the names of tables and columns, and gives each column that a query reads a *slot*: the index under
//! which the running query keeps its current value. A *relation* is a table of FROM, either a stream of readings
//! or a static table that a user imported.

use sqlparser::ast::{Ident, ObjectName};

use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid};
use crate::expr::Expr;
use crate::plan::{Field, Relation, Slot};
use crate::source::DataSource;
use crate::value::Type;

/// The tables that a query can refer to, and the slots allotted so far.
#[derive(Default)]
pub struct Scope {
    /// Each table of FROM under its alias, or else under its name.
    pub relations: Vec<(String, Relation)>,
    pub slots: Vec<Slot>,
    /// Columns of `USING`, which need no qualifier though two tables have them.
    pub shared: Vec<String>,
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
        Self::new(&name.0.iter().filter_map(|part| part.as_ident().cloned()).collect::<Vec<_>>())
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

/// Looks a table up in the source. A stream hides a static table of the same name.
pub fn find_relation(name: &ObjectName, source: &dyn DataSource) -> Result<Relation> {
    let name = Name::of_object(name);
    let mut streams = source.tables()?;
    let known: Vec<_> =
        streams.iter().map(|table| table.name.clone()).chain(source.static_tables()?).collect();
    let found = name.select(known.iter().enumerate().collect(), |(_, name)| name)?;
    match found.first() {
        Some(&(index, _)) if index < streams.len() => Ok(Relation::Stream(streams.swap_remove(index))),
        Some((_, name)) => Ok(Relation::Static(source.static_table(name)?)),
        None => Err(QueryError::UnknownTable { name: name.text, known }),
    }
}

impl Relation {
    /// Returns the columns in the order of `*`, as slots of the relation at index `relation`. A measure may
    /// occur twice, as numbers and as text.
    pub fn columns(&self, relation: usize) -> Vec<Slot> {
        let slot = |name: &str, field, kind| Slot { relation, name: name.into(), field, kind };
        match self {
            Self::Static(table) => (table.columns.iter().enumerate())
                .map(|(index, column)| slot(&column.name, Field::Static(index), column.kind.sql_type()))
                .collect(),
            Self::Stream(table) => {
                let mut slots =
                    vec![slot("time", Field::Time, Type::Time), slot("gateway", Field::Gateway, Type::Text)];
                slots.extend(table.dimensions.iter().map(|name| slot(name, Field::Dimension, Type::Text)));
                slots.extend(table.measures.iter().map(|measure| {
                    slot(&measure.name, Field::Measure, if measure.text { Type::Text } else { Type::Number })
                }));
                let of_items = [
                    slot("last_time", Field::LastTime, Type::Time),
                    slot("readings", Field::Readings, Type::Number),
                ];
                for column in of_items {
                    if slots.iter().all(|own| own.name != column.name) {
                        slots.push(column);
                    }
                }
                slots
            }
        }
    }
}

impl Scope {
    /// Returns an expression that reads the slot, which is added if it is new.
    pub fn slot(&mut self, slot: Slot) -> TypedExpr {
        let kind = slot.kind;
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
        self.relations[relation].1.columns(relation)
    }

    /// Returns the columns that a name, perhaps qualified, stands for. There is at least one, and all belong
    /// to one relation. A column's own name may contain dots, so every split of the name is tried.
    pub fn lookup(&self, parts: &[Ident]) -> Result<Vec<Slot>> {
        let everything = || (0..self.relations.len()).flat_map(|relation| self.columns(relation));
        let mut searches = Vec::new();
        for split in 1..parts.len() {
            if let Some(relation) = self.relation(&Name::new(&parts[..split]))? {
                searches.push((Name::new(&parts[split..]), self.columns(relation)));
            }
        }
        searches.push((Name::new(parts), everything().collect()));
        for (name, columns) in &searches {
            let mut found = name.select(columns.clone(), |slot| &slot.name)?;
            if found.iter().any(|slot| !slot.field.is_of_items()) {
                found.retain(|slot| !slot.field.is_of_items());
            }
            let Some(first) = found.first().cloned() else { continue };
            if let Some(other) = found.iter().find(|slot| slot.relation != first.relation)
                && !self.shared.contains(&first.name)
                && first.field != Field::Readings
            {
                let [one, other] = [first.relation, other.relation].map(|index| &self.relations[index].0);
                return invalid(format!(
                    "\"{0}\" is in two tables; write {one}.{0} or {other}.{0}",
                    first.name
                ));
            }
            found.retain(|slot| slot.relation == first.relation);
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
        if matches!(slot.field, Field::Static(_)) && wanted == Some(Type::Text) {
            slot.kind = Type::Text;
        }
        Ok(self.slot(slot))
    }
}
