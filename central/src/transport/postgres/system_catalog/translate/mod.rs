//! Translates a query from PostgreSQL's dialect to SQLite's, and finds the names and types of its columns.
//!
//! Nothing of the client's text reaches the translation. Names are resolved to the catalog's own or to generated
//! aliases, literals are bound as parameters, and only the functions in the folder `sql` can be called. Every
//! value that SQLite may keep passes through the function `meter`, which enforces the limit on memory.

mod call;
mod cast;
mod expr;
mod from;
mod query;

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use pgwire::api::Type;
use rusqlite::types::Value;
use sqlparser::ast::{Ident, ObjectName, Query};
use weir_query::QueryError;

use super::check_limit;
use super::parse::too_deep;

const MAX_DEPTH: usize = 150;
/// The limit on the text of all the parts of a translation. A function may repeat its argument, and a query may
/// read a WITH table many times, so the text could otherwise grow exponentially.
const MAX_WORK_BYTES: usize = 4 << 20;
const MAX_BINDINGS: usize = 10_000;

pub struct Translation {
    pub sql: String,
    /// The values of SQLite's parameters `?1`, `?2` and so on.
    pub bindings: Vec<Binding>,
    pub columns: Vec<(String, Type)>,
    pub parameter_types: Vec<Type>,
}

pub enum Binding {
    Literal(Value),
    /// The client's parameter at this index, as text.
    Parameter(usize),
}

pub fn translate(query: &Query) -> Result<Translation> {
    let mut translator = Translator::default();
    let rows = translator.query(query)?;
    let mut outputs = Vec::new();
    let mut columns = Vec::new();
    for Column { name, value, .. } in rows.columns_as("result") {
        columns.push((name, value.kind.clone()));
        outputs.push(translator.output(value)?);
    }
    Ok(Translation {
        sql: format!("SELECT {} FROM ({}) AS result", outputs.join(", "), rows.sql),
        bindings: translator.bindings,
        columns,
        parameter_types: translator.parameter_types.into_iter().map(known).collect(),
    })
}

#[derive(Default)]
struct Translator {
    /// One scope for each SELECT that is being translated, with the innermost last.
    scopes: Vec<Scope>,
    with_tables: Vec<WithTable>,
    bindings: Vec<Binding>,
    parameter_types: Vec<Type>,
    aliases: usize,
    depth: usize,
    work_bytes: usize,
}

#[derive(Default)]
struct Scope {
    relations: Vec<Relation>,
    /// The columns that the SELECT reads.
    read: BTreeSet<String>,
    /// Whether SQLite keeps the rows of FROM in order to group them or to make windows of them.
    keeps_rows: bool,
    /// The arrays of the set-returning functions outside FROM, which advance together.
    sets: Vec<String>,
    /// The alias of the table that counts through `sets`.
    set_alias: String,
}

/// A table of FROM, under the name by which the client refers to it.
struct Relation {
    name: String,
    columns: Vec<Column>,
}

#[derive(Clone)]
struct Column {
    name: String,
    value: Typed,
    /// Whether USING has merged it with an earlier column, so that it is found only with a qualifier.
    merged: bool,
}

struct WithTable {
    name: String,
    /// The table's columns, with its alias as the text.
    rows: Rows,
    work_bytes: usize,
}

/// A translated query, whose columns are called `c0`, `c1` and so on in SQLite.
#[derive(Clone)]
struct Rows {
    sql: String,
    columns: Vec<(String, Type)>,
}

/// A translated expression, which needs no further brackets to be an operand.
#[derive(Clone)]
struct Typed {
    sql: String,
    /// The type is unknown for NULL, a literal in quotes and a parameter, until their place decides it.
    kind: Type,
    /// The index of the client's parameter, if the expression is one.
    parameter: Option<usize>,
}

impl Typed {
    fn new(sql: impl Into<String>, kind: Type) -> Self {
        Self { sql: sql.into(), kind, parameter: None }
    }

    fn metered(&self) -> String {
        format!("meter({})", self.sql)
    }
}

impl Column {
    fn new(name: impl Into<String>, value: Typed) -> Self {
        Self { name: name.into(), value, merged: false }
    }
}

impl Rows {
    /// Returns the columns as an outer query reads them.
    fn columns_as(&self, alias: &str) -> Vec<Column> {
        let column = |(index, (name, kind)): (usize, &(String, Type))| {
            Column::new(name, Typed::new(format!("{alias}.c{index}"), known(kind.clone())))
        };
        self.columns.iter().enumerate().map(column).collect()
    }
}

impl Translator {
    fn new_alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn bind(&mut self, binding: Binding) -> Result<String> {
        check_limit(self.bindings.len() + 1, MAX_BINDINGS, "literals", "split it into several")?;
        self.bindings.push(binding);
        Ok(format!("?{}", self.bindings.len()))
    }

    fn scope(&mut self) -> Result<&mut Scope> {
        match self.scopes.last_mut() {
            Some(scope) => Ok(scope),
            None => unsupported("an aggregate or a set outside SELECT"),
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.work_bytes += bytes;
        Ok(check_limit(self.work_bytes, MAX_WORK_BYTES, "bytes of expanded SQL", "split it into several")?)
    }

    /// Runs a step of the recursion, within the limit on depth.
    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.depth < MAX_DEPTH, too_deep());
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }
}

/// A value whose type nothing has decided is text.
fn known(kind: Type) -> Type {
    if kind == Type::UNKNOWN { Type::TEXT } else { kind }
}

fn name_of(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

fn parts_of(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(name_of).collect()
}

fn last_part(name: &ObjectName) -> String {
    parts_of(name).pop().unwrap_or_default()
}

fn join_sql(values: &[Typed]) -> String {
    values.iter().map(|value| value.sql.as_str()).collect::<Vec<_>>().join(", ")
}

fn unsupported<T>(construct: impl Display) -> Result<T> {
    let construct: String = construct.to_string().chars().take(200).collect();
    bail!(QueryError::Unsupported {
        what: construct,
        remedy: "a query of the system catalog takes only part of SQL"
    })
}
