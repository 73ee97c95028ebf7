//! Lists the streams and static tables as a PostgreSQL client sees them.

use pgwire::api::Type;
use weir_query::StaticKind;
use weir_query::source::{DataSource, SourceError, Table};

use crate::features::queries::Snapshot;

/// A table of the schema `public`.
#[derive(Clone, Debug, PartialEq)]
pub struct TableSchema {
    pub name: String,
    pub is_stream: bool,
    pub columns: Vec<ColumnSchema>,
}

/// A column of a [`TableSchema`].
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnSchema {
    pub name: String,
    pub kind: Type,
    /// The column's role in its stream, and its unit.
    pub comment: Option<String>,
}

/// Returns every table with the columns of `SELECT *`. A stream hides a static table of the same name.
pub fn table_schemas(source: &Snapshot<'_>) -> Result<Vec<TableSchema>, SourceError> {
    let mut tables: Vec<_> = source.tables()?.into_iter().map(stream_schema).collect();
    for name in source.static_tables()? {
        if tables.iter().any(|table| table.name == name) {
            continue;
        }
        let columns = source.static_columns(&name)?.into_iter().map(|column| {
            let kind = match column.kind {
                StaticKind::Number => Type::FLOAT8,
                StaticKind::Boolean => Type::BOOL,
                StaticKind::Time => Type::TIMESTAMPTZ,
                StaticKind::Text => Type::TEXT,
            };
            ColumnSchema { name: column.name, kind, comment: None }
        });
        tables.push(TableSchema { name, is_stream: false, columns: columns.collect() });
    }
    Ok(tables)
}

fn stream_schema(stream: Table) -> TableSchema {
    let column = |name: &str, kind, comment: &str| ColumnSchema {
        name: name.into(),
        kind,
        comment: Some(comment.into()),
    };
    let mut columns =
        vec![column("time", Type::TIMESTAMPTZ, "time"), column("gateway", Type::TEXT, "dimension")];
    columns.extend(stream.dimensions.iter().map(|name| column(name, Type::TEXT, "dimension")));
    for measure in &stream.measures {
        // A name with both numbers and text is one column, of its numbers.
        if measure.text && stream.measures.iter().any(|other| other.name == measure.name && !other.text) {
            continue;
        }
        let comment = measure.unit.as_ref().map_or("measure".into(), |unit| format!("measure, in {unit}"));
        columns.push(column(&measure.name, if measure.text { Type::TEXT } else { Type::FLOAT8 }, &comment));
    }
    TableSchema { name: stream.name, is_stream: true, columns }
}
