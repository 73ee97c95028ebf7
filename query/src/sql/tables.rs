//! Finds the stored tables that a statement names, before it is bound, so that binding needs no I/O.

use std::ops::ControlFlow;
use std::rc::Rc;

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableFactor, Visit, Visitor};

use super::parse::Statement;
use super::scope::{Name, parts_of, without_schema};
use crate::error::{QueryError, Result};
use crate::plan::Relation;
use crate::source::{DataSource, Table};
use crate::statics::StaticTable;

/// All the streams, and the static tables that a statement reads.
pub struct Tables {
    streams: Vec<Table>,
    /// The names of the streams, and then those of all static tables.
    names: Vec<String>,
    statics: Vec<Rc<StaticTable>>,
}

impl Tables {
    pub fn load(statement: &Statement, source: &dyn DataSource) -> Result<Self> {
        let wanted = references(statement);
        // A statement without tables is answered even if the store is out of reach.
        if wanted.is_empty() {
            return Ok(Self { streams: Vec::new(), names: Vec::new(), statics: Vec::new() });
        }
        let streams = source.tables()?;
        let names = streams.iter().map(|table| table.name.clone()).chain(source.static_tables()?).collect();
        let mut tables = Self { streams, names, statics: Vec::new() };
        for parts in wanted {
            let index = tables.index_of(&parts)?;
            let name = &tables.names[index];
            if index >= tables.streams.len() && tables.statics.iter().all(|table| table.name != *name) {
                tables
                    .statics
                    .push(Rc::new(StaticTable { name: name.clone(), ..source.static_table(name)? }));
            }
        }
        Ok(tables)
    }

    /// A stream hides a static table of the same name.
    fn index_of(&self, parts: &[Ident]) -> Result<usize> {
        for parts in [parts, without_schema(parts)] {
            let found = Name::new(parts).select(self.names.iter().enumerate().collect(), |(_, name)| name)?;
            if let Some((index, _)) = found.first() {
                return Ok(*index);
            }
        }
        Err(QueryError::UnknownTable {
            name: Name::new(without_schema(parts)).text,
            known: self.names.clone(),
        })
    }

    pub fn find(&self, parts: &[Ident]) -> Result<Relation> {
        let index = self.index_of(parts)?;
        if let Some(stream) = self.streams.get(index) {
            return Ok(Relation::Stream(stream.clone()));
        }
        let table = self.statics.iter().find(|table| table.name == self.names[index]);
        Ok(Relation::Static(table.expect("every table that the statement names was loaded").clone()))
    }
}

/// Returns the stream that the only argument of `readings` or `items` names, with or without quotes.
pub fn stream_argument(function: &ObjectName, arguments: &[FunctionArg]) -> Option<Vec<Ident>> {
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = arguments else { return None };
    if !["readings", "items"].contains(&Name::of_object(function).text.to_lowercase().as_str()) {
        return None;
    }
    match argument {
        ast::Expr::Identifier(name) => Some(vec![name.clone()]),
        ast::Expr::CompoundIdentifier(parts) => Some(parts.clone()),
        other => Some(vec![Ident::with_quote('"', super::literals::quoted(other)?)]),
    }
}

/// Returns the stored tables that a statement reads, as it spells them.
pub fn table_names(statement: &Statement) -> Vec<String> {
    references(statement).iter().map(|parts| Name::new(without_schema(parts)).text).collect()
}

fn references(statement: &Statement) -> Vec<Vec<Ident>> {
    match statement {
        Statement::Select(query) | Statement::Explain(query) => {
            let mut references = References::default();
            let ControlFlow::Continue(()) = query.visit(&mut references);
            references.found
        }
        Statement::Describe(name) => vec![parts_of(name)],
        Statement::ShowTables => Vec::new(),
    }
}

/// Collects the names in FROM that do not stand for a query of WITH.
#[derive(Default)]
struct References {
    found: Vec<Vec<Ident>>,
    /// For each query that is being visited, the names that its WITH defines, and how many of them are defined by now.
    definitions: Vec<(Vec<String>, usize)>,
}

impl Visitor for References {
    type Break = std::convert::Infallible;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Self::Break> {
        let with = query.with.iter().flat_map(|with| &with.cte_tables);
        let names: Vec<_> = with.map(|table| table.alias.name.value.clone()).collect();
        // The binder refuses a recursive query, which is a better message than one about its name.
        let defined = if query.with.as_ref().is_some_and(|with| with.recursive) { names.len() } else { 0 };
        self.definitions.push((names, defined));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Self::Break> {
        self.definitions.pop();
        // The queries of WITH are visited first, in their order.
        if let Some((names, defined)) = self.definitions.last_mut() {
            *defined = names.len().min(*defined + 1);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Self::Break> {
        match factor {
            TableFactor::Table { name, args: Some(call), .. } => {
                self.found.extend(stream_argument(name, &call.args))
            }
            TableFactor::Table { name, .. } => {
                let defined = self.definitions.iter().flat_map(|(names, defined)| &names[..*defined]);
                if Name::of_object(name)
                    .select(defined.collect(), |name| name)
                    .is_ok_and(|found| found.is_empty())
                {
                    self.found.push(parts_of(name));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
