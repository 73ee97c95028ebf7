//! Converts values between types, where the statement asks for it and where their place does.

use anyhow::{Result, bail};
use pgwire::api::Type;

use super::super::types::{self, Storage};
use super::{Translator, Typed};
use crate::transport::postgres::diagnostic::SqlState;

impl Translator {
    pub(super) fn cast(&mut self, value: Typed, kind: &Type) -> Result<Typed> {
        let target = types::storage(kind);
        if let Some(index) = value.parameter
            && self.parameter_types[index] == Type::UNKNOWN
        {
            // A client gives a `regclass` by its name.
            self.parameter_types[index] =
                if target == Storage::Reference { Type::TEXT } else { kind.clone() };
        }
        if value.kind == *kind || value.sql == "NULL" {
            return Ok(Typed::new(value.sql, kind.clone()));
        }
        let sql = &value.sql;
        let sql = match (types::storage(&value.kind), target) {
            (Storage::Text, Storage::Text)
            | (Storage::Float, Storage::Float)
            | (Storage::Boolean | Storage::Integer | Storage::Reference, Storage::Integer)
            | (Storage::Integer | Storage::Reference, Storage::Reference) => sql.clone(),
            (Storage::Integer, Storage::Float) => format!("({sql} + 0.0)"),
            (Storage::Float, Storage::Integer) => format!("(CAST(round({sql}) AS INTEGER) + 0)"),
            (Storage::Integer, Storage::Boolean) => format!("({sql} <> 0)"),
            (Storage::Text, Storage::Boolean) => format!("parse_boolean({sql})"),
            (Storage::Text, Storage::Integer) => format!("parse_integer({sql})"),
            (Storage::Text, Storage::Float) => format!("parse_float({sql})"),
            (Storage::Text, Storage::Reference) => self.look_up(sql, kind)?,
            (Storage::Text, Storage::Array(to)) => {
                self.cast_elements(&format!("parse_array({sql})"), Type::TEXT, &to)?
            }
            (Storage::Array(from), Storage::Array(to)) => self.cast_elements(sql, from, &to)?,
            (Storage::Boolean, Storage::Text) => {
                format!("CASE {sql} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END")
            }
            (Storage::Integer | Storage::Float, Storage::Text) => format!("({sql} || '')"),
            (Storage::Reference | Storage::Array(_), Storage::Text) => self.output(value)?,
            _ => bail!("cannot cast type {} to {}", value.kind.name(), kind.name()),
        };
        self.spend(sql.len())?;
        Ok(Typed::new(sql, kind.clone()))
    }

    /// Brings values to their common type, which it also returns.
    pub(super) fn unify(&mut self, values: Vec<Typed>) -> Result<(Vec<Typed>, Type)> {
        let kind = types::common(values.iter().map(|value| &value.kind));
        let values = values.into_iter().map(|value| self.cast(value, &kind)).collect::<Result<_>>()?;
        Ok((values, kind))
    }

    /// Returns the expression for what the client is sent: references and arrays as text, and the rest as it is.
    pub(super) fn output(&mut self, value: Typed) -> Result<String> {
        let sql = value.sql.clone();
        Ok(match types::storage(&value.kind) {
            Storage::Reference => {
                let name = self.call(&format!("{}out", value.kind.name()), vec![value])?.sql;
                format!("coalesce({name}, iif({sql} = 0, '-', {sql} || ''))")
            }
            Storage::Array(element) => {
                let elements = match types::storage(&element) {
                    Storage::Reference => self.cast_elements(&sql, element, &Type::TEXT)?,
                    Storage::Boolean => {
                        let alias = self.new_alias();
                        map_array(&sql, &alias, &format!("substr('ft', {alias}.value + 1, 1)"))
                    }
                    _ => sql,
                };
                format!("meter(format_array({elements}))")
            }
            _ => sql,
        })
    }

    /// Returns the expression for an object's OID, given its name or its OID as text.
    fn look_up(&mut self, text: &str, kind: &Type) -> Result<String> {
        let found = self.call(&format!("to_{}", kind.name()), vec![Typed::new(text, Type::TEXT)])?.sql;
        let (noun, state) = match kind.name() {
            "regclass" => ("relation", SqlState::UNDEFINED_TABLE),
            "regnamespace" => ("schema", SqlState::INVALID_SCHEMA_NAME),
            "regproc" => ("function", SqlState::UNDEFINED_FUNCTION),
            other => (other.trim_start_matches("reg"), SqlState::UNDEFINED_OBJECT),
        };
        let code = state.code();
        Ok(format!(
            "iif(matches({text}, '^[0-9]+$'), parse_integer({text}), \
             coalesce({found}, fail('{code}', '{noun} \"' || {text} || '\" does not exist')))"
        ))
    }

    fn cast_elements(&mut self, array: &str, from: Type, to: &Type) -> Result<String> {
        let alias = self.new_alias();
        let element = format!("{alias}.value");
        let converted = self.cast(Typed::new(&element, from), to)?.sql;
        Ok(if converted == element { array.to_owned() } else { map_array(array, &alias, &converted) })
    }
}

/// Returns the array with each element replaced by an expression over the table `alias`.
fn map_array(array: &str, alias: &str, element: &str) -> String {
    format!(
        "iif({array} IS NULL, NULL, (SELECT json_group_array({element}) FROM json_each({array}) AS {alias}))"
    )
}
