//! The extended query protocol: Parse, Bind, Describe, Execute, Close and Flush.
//!
//! Parse alone does not call the engine. A client that binds and executes at once therefore takes only one snapshot, and its
//! query is planned with the values of its parameters.

use std::sync::Arc;

use bytes::Bytes;
use pgwire::api::Type;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, TARGET_TYPE_BYTE_PORTAL as PORTAL,
    TARGET_TYPE_BYTE_STATEMENT as STATEMENT,
};
use tokio_postgres::types::Kind;
use weir_query::Parameter;

use super::Session;
use super::portal::Portal;
use super::prepared::Prepared;
use crate::transport::postgres::command::{Command, Query};
use crate::transport::postgres::diagnostic::{Diagnostic, Result, Severity, SqlState, refuse};
use crate::transport::postgres::engine::Description;
use crate::transport::postgres::values::{self, Field, Formats, row_description};
use crate::transport::postgres::wire::Incoming;

/// The limit on the memory that the parameters of one portal take.
const MAX_PARAMETER_BYTES: usize = 1 << 20;

/// The types of a statement's parameters, and its columns if it has any.
struct StatementDescription {
    types: Vec<Type>,
    fields: Option<Vec<Field>>,
}

impl Session {
    pub(super) async fn extended_message(&mut self, message: Frontend) -> Result<()> {
        match message {
            Frontend::Parse(parse) => self.parse(parse).await,
            Frontend::Bind(bind) => self.bind(bind).await,
            Frontend::Describe(describe) if describe.target_type == STATEMENT => {
                let description = self.describe_statement(&describe.name.unwrap_or_default()).await?;
                self.send_statement_description(&description);
                Ok(())
            }
            Frontend::Describe(describe) if describe.target_type == PORTAL => {
                self.describe_named_portal(describe.name.unwrap_or_default()).await
            }
            Frontend::Execute(execute) => {
                let max_rows = u64::try_from(execute.max_rows).ok().filter(|rows| *rows > 0);
                self.execute_named_portal(execute.name.unwrap_or_default(), max_rows).await
            }
            Frontend::Close(close) if [STATEMENT, PORTAL].contains(&close.target_type) => {
                let name = close.name.unwrap_or_default();
                if close.target_type == STATEMENT {
                    self.statements.remove(&name);
                } else {
                    self.portals.remove(&name);
                }
                self.wire.send(CloseComplete::new());
                Ok(())
            }
            Frontend::Flush(_) => self.wire.flush().await,
            // A client may send these before it learns that its COPY FROM was refused.
            Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => Ok(()),
            _ => Err(Diagnostic::fatal(SqlState::PROTOCOL_VIOLATION, "the message is not expected here")),
        }
    }

    /// Drivers prepare a statement with Parse and Describe together, and never close one for which that has failed. So
    /// the reply waits for the next message, and if that is a Describe which fails, the Parse fails with it.
    async fn parse(&mut self, parse: Parse) -> Result<()> {
        let name = parse.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        }
        let statement = Prepared::new(&parse.query, &parse.type_oids)?;
        self.check_may_run(&statement.command)?;
        self.statements.insert(name.clone(), statement)?;
        match self.next_message().await? {
            Incoming::Message(Frontend::Describe(describe))
                if describe.target_type == STATEMENT
                    && describe.name.as_deref().unwrap_or_default() == name =>
            {
                let description =
                    self.describe_statement(&name).await.inspect_err(|_| self.statements.remove(&name))?;
                self.wire.send(ParseComplete::new());
                self.send_statement_description(&description);
            }
            other => {
                self.wire.send(ParseComplete::new());
                self.read_ahead = Some(other);
            }
        }
        Ok(())
    }

    async fn bind(&mut self, bind: Bind) -> Result<()> {
        let statement_name = bind.statement_name.unwrap_or_default();
        let portal_name = bind.portal_name.unwrap_or_default();
        if portal_name.is_empty() {
            self.portals.remove("");
        }
        self.portals.check_room(&portal_name)?;
        let mut statement = self.statements.get_mut(&statement_name)?.clone();
        self.check_may_run(&statement.command)?;
        let (given, needed) = (bind.parameters.len(), statement.parameter_types.len());
        if given != needed {
            refuse!(PROTOCOL_VIOLATION, "Bind has {given} parameters, and the statement needs {needed}");
        }
        let formats = Formats::new(&bind.parameter_format_codes)?;
        formats.check_count(given)?;
        // The engine reads text by its place in the query, but binary bytes mean nothing without their type.
        let needs_inference = |index: usize| {
            bind.parameters[index].is_some()
                && formats.is_binary(index)
                && statement.parameter_types[index].is_none()
        };
        if (0..given).any(needs_inference) {
            self.infer_types(&mut statement).await?;
            *self.statements.get_mut(&statement_name)? = statement.clone();
        }

        let parameters = read_parameters(&bind.parameters, &statement.parameter_types, &formats)?;
        let mut portal =
            Portal::new(statement.command, parameters, Formats::new(&bind.result_column_format_codes)?);
        portal.statement = Some(statement_name);
        portal.promised = statement.fields;
        self.portals.insert(portal_name, portal);
        self.wire.send(BindComplete::new());
        Ok(())
    }

    async fn describe_query(&mut self, query: &Query, parameters: Vec<Parameter>) -> Result<Description> {
        let mut batches = self.request(query, parameters).describe(&self.shared.runner);
        let description = self.next_batch(&mut batches).await?;
        values::check_columns(&description.fields)?;
        Ok(description)
    }

    /// Gives every parameter a type, and returns the engine's description of the query.
    async fn infer_types(&mut self, statement: &mut Prepared) -> Result<Description> {
        let description = match statement.command.query() {
            Some(query) => self.describe_query(query, Vec::new()).await?,
            None => Description::default(),
        };
        statement.resolve_types(&description.parameters);
        Ok(description)
    }

    async fn describe_statement(&mut self, name: &str) -> Result<StatementDescription> {
        let mut statement = self.statements.get_mut(name)?.clone();
        self.check_may_run(&statement.command)?;
        let inferred = self.infer_types(&mut statement).await?;
        let types: Vec<_> = statement.parameter_types.iter().flatten().cloned().collect();
        let fields = match &*statement.command {
            Command::Query(query) => {
                let fields = self.fields_with_types(query, &types, inferred).await?;
                (statement.fields, statement.is_described) = (Some(fields.clone()), true);
                Some(fields)
            }
            _ => {
                self.describe_portal(&mut Portal::new(
                    statement.command.clone(),
                    Vec::new(),
                    Formats::default(),
                ))
                .await?
            }
        };
        *self.statements.get_mut(name)? = statement;
        Ok(StatementDescription { types, fields })
    }

    fn send_statement_description(&mut self, StatementDescription { types, fields }: &StatementDescription) {
        self.wire.send(ParameterDescription::new(types.iter().map(Type::oid).collect()));
        self.send_description(fields.as_deref(), &Formats::default());
    }

    /// Returns the columns of a query whose parameters have these types. The engine learns a parameter's type only from
    /// its value, so if a client has declared another type than the engine chose, it is asked again with examples.
    async fn fields_with_types(
        &mut self,
        query: &Query,
        types: &[Type],
        inferred: Description,
    ) -> Result<Vec<Field>> {
        let mut pairs = types.iter().zip(&inferred.parameters);
        if pairs.all(|(kind, chosen)| kind == chosen || example(kind).is_none()) {
            return Ok(inferred.fields);
        }
        let examples = types.iter().enumerate().map(|(index, kind)| {
            let chosen = || example(inferred.parameters.get(index)?);
            example(kind).or_else(chosen).unwrap_or_else(|| Parameter::Text("1".into()))
        });
        match self.describe_query(query, examples.collect()).await {
            Ok(description) => Ok(description.fields),
            Err(error) if error.severity == Severity::Fatal || error.code == SqlState::QUERY_CANCELED => {
                Err(error)
            }
            // The query may hold for the real values though it fails for the examples.
            Err(_) => Ok(inferred.fields),
        }
    }

    /// Takes a portal out for use. In a failed transaction it stays, because a rollback to a savepoint may revive it.
    fn take_portal(&mut self, name: &str) -> Result<Portal> {
        let command = self.portals.get_mut(name)?.command.clone();
        self.check_may_run(&command)?;
        self.portals.take(name)
    }

    async fn describe_named_portal(&mut self, name: String) -> Result<()> {
        let mut portal = self.take_portal(&name)?;
        if self.statement_of(&portal).is_some_and(|statement| !statement.is_described) {
            portal.promised = None;
        }
        let fields = self.describe_portal(&mut portal).await?;
        self.send_description(fields.as_deref(), &portal.formats);
        if let Some(statement) = self.statement_of(&portal) {
            statement.fields = fields;
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Returns the statement from which a portal was made, unless it has been closed or replaced since.
    fn statement_of(&mut self, portal: &Portal) -> Option<&mut Prepared> {
        let statement = self.statements.get_mut(portal.statement.as_ref()?).ok()?;
        Arc::ptr_eq(&statement.command, &portal.command).then_some(statement)
    }

    async fn execute_named_portal(&mut self, name: String, max_rows: Option<u64>) -> Result<()> {
        let mut portal = self.take_portal(&name)?;
        self.check_outlives_statement(&portal.command)?;
        self.execute(&mut portal, max_rows).await?;
        // A command without rows runs only once.
        if portal.rows.is_some() || matches!(*portal.command, Command::Fetch { .. }) {
            self.portals.insert(name, portal);
        }
        Ok(())
    }

    fn send_description(&mut self, fields: Option<&[Field]>, formats: &Formats) {
        match fields {
            Some(fields) => self.wire.send(row_description(fields, formats)),
            None => self.wire.send(NoData::new()),
        }
    }
}

fn read_parameters(
    values: &[Option<Bytes>],
    types: &[Option<Type>],
    formats: &Formats,
) -> Result<Vec<Parameter>> {
    let (mut parameters, mut total_bytes) = (Vec::new(), 0);
    for (index, (bytes, kind)) in values.iter().zip(types).enumerate() {
        let kind = kind.as_ref().unwrap_or(&Type::UNKNOWN);
        let parameter =
            values::parameter(bytes.as_deref(), kind, formats.is_binary(index)).map_err(|error| {
                Diagnostic {
                    message: format!("the parameter ${} cannot be read: {error}", index + 1),
                    ..error
                }
            })?;
        total_bytes += values::parameter_bytes(&parameter);
        if total_bytes > MAX_PARAMETER_BYTES {
            refuse!(
                PROGRAM_LIMIT_EXCEEDED,
                "the parameters take more than {MAX_PARAMETER_BYTES} bytes; send fewer"
            );
        }
        parameters.push(parameter);
    }
    Ok(parameters)
}

/// Returns some value of a type, or `None` for text, whose meaning depends on its place.
fn example(kind: &Type) -> Option<Parameter> {
    Some(match *kind {
        Type::BOOL => Parameter::Boolean(true),
        Type::INT2 | Type::INT4 | Type::INT8 => Parameter::Number("1".into()),
        Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => Parameter::Number("0.5".into()),
        Type::TIMESTAMPTZ => Parameter::Time("2000-01-01T00:00:00Z".into()),
        Type::TIMESTAMP => Parameter::LocalTime("2000-01-01T00:00:00".into()),
        Type::DATE => Parameter::Date("2000-01-01".into()),
        Type::TIME => Parameter::Text("12:00".into()),
        Type::INTERVAL => Parameter::Interval("1 hour".into()),
        _ if matches!(kind.kind(), Kind::Array(_)) => Parameter::List(Vec::new()),
        _ => return None,
    })
}
