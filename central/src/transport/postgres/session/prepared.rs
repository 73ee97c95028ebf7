//! Prepared statements, and the types of their parameters.

use std::collections::HashMap;
use std::sync::Arc;

use pgwire::api::Type;
use tokio_postgres::types::Kind;

use crate::transport::postgres::command::{self, Command, Placeholder};
use crate::transport::postgres::diagnostic::{Diagnostic, Result, SqlState, refuse};
use crate::transport::postgres::types::array_of;
use crate::transport::postgres::values::Field;

const MAX_STATEMENTS: usize = 1_000;
/// The limit on the memory that a session's prepared statements take together.
const MAX_TOTAL_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Prepared {
    pub command: Arc<Command>,
    /// The type of each parameter, or `None` while the client has not declared it and the engine has not been asked.
    pub parameter_types: Vec<Option<Type>>,
    /// The columns that the client was last told of. It may run the statement again without asking.
    pub fields: Option<Vec<Field>>,
    /// Whether those columns are the statement's own, whatever its parameters, rather than one portal's.
    pub is_described: bool,
    bytes: usize,
}

impl Prepared {
    /// Takes the text and the types of a Parse message.
    pub fn new(text: &str, declared: &[u32]) -> Result<Self> {
        let mut commands = command::parse(text)?;
        if commands.len() > 1 {
            refuse!(
                SYNTAX_ERROR,
                "a prepared statement cannot have several statements; send them one by one"
            );
        }
        let command = commands.pop().unwrap_or(Ok(Command::Empty))?;
        let count = declared.len().max(command.query().map_or(0, |query| query.placeholders.len()));
        let declared_type =
            |index| Type::from_oid(*declared.get(index)?).filter(|kind| *kind != Type::UNKNOWN);
        Ok(Self {
            command: Arc::new(command),
            parameter_types: (0..count).map(declared_type).collect(),
            fields: None,
            is_described: false,
            bytes: text.len() + count * (size_of::<Option<Type>>() + size_of::<Placeholder>()),
        })
    }

    fn placeholder(&self, index: usize) -> Option<&Placeholder> {
        self.command.query()?.placeholders.get(index)
    }

    /// Gives a type to each parameter that has none. `inferred` is what the engine needs.
    pub fn resolve_types(&mut self, inferred: &[Type]) {
        for index in 0..self.parameter_types.len() {
            let Placeholder { cast, is_array } = self.placeholder(index).cloned().unwrap_or_default();
            let kind = match inferred.get(index) {
                Some(array) if matches!(array.kind(), Kind::Array(_)) => array.clone(),
                inferred => {
                    let element = cast.or(inferred.cloned()).unwrap_or(Type::TEXT);
                    if is_array { array_of(&element).unwrap_or(Type::TEXT_ARRAY) } else { element }
                }
            };
            self.parameter_types[index].get_or_insert(kind);
        }
    }
}

/// A session's prepared statements by their names. The unnamed statement has the empty name.
#[derive(Default)]
pub struct PreparedStatements(HashMap<String, Prepared>);

impl PreparedStatements {
    pub fn insert(&mut self, name: String, mut statement: Prepared) -> Result<()> {
        statement.bytes += name.len();
        // The unnamed statement is always allowed, so that a client at the limit can still send DEALLOCATE.
        if !name.is_empty() {
            if self.0.contains_key(&name) {
                refuse!(DUPLICATE_PSTATEMENT, "the prepared statement \"{name}\" already exists");
            }
            let named = || self.0.iter().filter(|(name, _)| !name.is_empty()).map(|(_, each)| each.bytes);
            if named().count() >= MAX_STATEMENTS || named().sum::<usize>() + statement.bytes > MAX_TOTAL_BYTES
            {
                refuse!(
                    CONFIGURATION_LIMIT_EXCEEDED,
                    "a connection may have {MAX_STATEMENTS} prepared statements, of {MAX_TOTAL_BYTES} bytes in all; close some"
                );
            }
        }
        self.0.insert(name, statement);
        Ok(())
    }

    pub fn get_mut(&mut self, name: &str) -> Result<&mut Prepared> {
        self.0.get_mut(name).ok_or_else(|| {
            Diagnostic::error(
                SqlState::INVALID_SQL_STATEMENT_NAME,
                format!("there is no prepared statement \"{name}\""),
            )
        })
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
