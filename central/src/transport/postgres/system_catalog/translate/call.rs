//! Translates calls, by filling in the expressions of the functions' definitions.

use anyhow::{Context, Result, bail};
use pgwire::api::Type;
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    OrderByExpr, WindowType,
};

use super::super::definitions::{self, Function};
use super::super::types::{self, Storage};
use super::expr::{array_type, element_type};
use super::query::{clause, direction};
use super::{Translator, Typed, last_part, unsupported};

/// The parts of a call that only an aggregate or a window function may have.
#[derive(Default, PartialEq)]
struct Modifiers {
    distinct: bool,
    order: String,
    /// The clauses FILTER and OVER.
    suffix: String,
}

impl Translator {
    pub(super) fn function(&mut self, call: &ast::Function) -> Result<Typed> {
        let name = last_part(&call.name);
        let mut modifiers = Modifiers::default();
        let arguments = match &call.args {
            _ if !call.within_group.is_empty() => return unsupported("WITHIN GROUP"),
            FunctionArguments::None => Vec::new(),
            FunctionArguments::Subquery(query) if name == "array" => return self.array_of_rows(query),
            FunctionArguments::Subquery(_) => return unsupported(call),
            FunctionArguments::List(list) => {
                modifiers.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                for part in &list.clauses {
                    let FunctionArgumentClause::OrderBy(keys) = part else { return unsupported(part) };
                    modifiers.order = self.order(keys)?;
                }
                match list.args.as_slice() {
                    [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => Vec::new(),
                    arguments => self.arguments(arguments)?,
                }
            }
        };
        if let Some(condition) = self.condition(call.filter.as_deref())? {
            modifiers.suffix = format!("FILTER (WHERE {condition})");
        }
        match &call.over {
            None => {}
            Some(WindowType::WindowSpec(window))
                if window.window_name.is_none() && window.window_frame.is_none() =>
            {
                let partition: Vec<_> =
                    self.exprs(&window.partition_by)?.iter().map(Typed::metered).collect();
                let (partition, order) = (clause("PARTITION BY", &partition), self.order(&window.order_by)?);
                modifiers.suffix += &format!(" OVER ({partition} {order})");
                self.scope()?.keeps_rows = true;
            }
            Some(_) => return unsupported("a window with a name or a frame"),
        }
        if let ("pg_typeof", [argument]) = (name.as_str(), arguments.as_slice()) {
            return Ok(Typed::new(format!("({} + 0)", argument.kind.oid()), Type::REGTYPE));
        }
        let function = find(&name, arguments.len())?;
        if !function.is_aggregate() && modifiers != Modifiers::default() {
            bail!("{name}() is not an aggregate or a window function");
        }
        let value = self.expand(function, arguments, &modifiers)?;
        if !function.returns_set {
            return Ok(value);
        }
        let scope = self.scope()?;
        let element = Typed::new(format!("({} ->> {}.key)", value.sql, scope.set_alias), value.kind);
        scope.sets.push(value.sql);
        Ok(element)
    }

    pub(super) fn arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let translate = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr),
            _ => unsupported(format!("the argument {argument}")),
        };
        arguments.iter().map(translate).collect()
    }

    /// Calls a function that returns one value.
    pub(super) fn call(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        self.expand(find(name, arguments.len())?, arguments, &Modifiers::default())
    }

    /// Calls a function in FROM, and returns the array of its rows and their type.
    pub(super) fn call_for_rows(&mut self, name: &str, arguments: Vec<Typed>) -> Result<(String, Type)> {
        let function = find(name, arguments.len())?;
        let value = self.expand(function, arguments, &Modifiers::default())?;
        let array = if function.returns_set { value.sql } else { format!("json_array({})", value.metered()) };
        Ok((array, value.kind))
    }

    fn order(&mut self, keys: &[OrderByExpr]) -> Result<String> {
        let keys =
            keys.iter().map(|key| Ok(format!("{} {}", self.expr(&key.expr)?.metered(), direction(key))));
        Ok(clause("ORDER BY", &keys.collect::<Result<Vec<_>>>()?))
    }

    fn expand(&mut self, function: &Function, arguments: Vec<Typed>, modifiers: &Modifiers) -> Result<Typed> {
        let same = types::common(arguments.iter().map(|argument| &argument.kind));
        let mut values = Vec::new();
        for (index, argument) in arguments.into_iter().enumerate() {
            values.push(match function.argument(index) {
                "any" => argument,
                "same" => self.cast(argument, &same)?,
                name => self.cast(argument, &named_type(name)?)?,
            });
        }
        let kind = match function.result {
            "same" => same,
            "same[]" => array_type(&same)?,
            "element" => element_type(&same)?,
            name => named_type(name)?,
        };
        let sql = fill_in(function.expression, &values, modifiers);
        self.spend(sql.len())?;
        // Only text and arrays can grow.
        let can_grow = matches!(types::storage(&kind), Storage::Text | Storage::Array(_));
        Ok(Typed::new(format!("{}({sql})", if can_grow { "meter" } else { "" }), kind))
    }
}

fn find(name: &str, count: usize) -> Result<&'static Function> {
    match definitions::functions(name).find(|function| function.accepts(count)) {
        Some(function) => Ok(function),
        None if definitions::functions(name).next().is_some() => {
            unsupported(format!("the function {name}() with {count} arguments"))
        }
        None => unsupported(format!("the function {name}()")),
    }
}

fn named_type(name: &str) -> Result<Type> {
    types::by_name(name).with_context(|| format!("type \"{name}\" does not exist"))
}

/// Replaces `$1`, `$*` and `$over` in the expression of a definition.
fn fill_in(expression: &str, arguments: &[Typed], modifiers: &Modifiers) -> String {
    let mut pieces = expression.split('$');
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (replacement, rest) = if let Some(rest) = piece.strip_prefix("over") {
            (modifiers.suffix.clone(), rest)
        } else if let Some(rest) = piece.strip_prefix('*') {
            let list: Vec<_> = arguments.iter().map(Typed::metered).collect();
            let distinct = if modifiers.distinct { "DISTINCT " } else { "" };
            (format!("{distinct}{}{}", list.join(", "), modifiers.order), rest)
        } else if let Some(number) = piece.chars().next().and_then(|digit| digit.to_digit(10)) {
            let argument = arguments.get(number as usize - 1);
            (argument.map_or("NULL".to_owned(), |argument| argument.sql.clone()), &piece[1..])
        } else {
            ("$".to_owned(), piece)
        };
        sql += &replacement;
        sql += rest;
    }
    sql
}
