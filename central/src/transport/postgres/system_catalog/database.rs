//! Runs a translated statement in a private in-memory database, which holds only the tables that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pgwire::api::Type;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ToSql, params_from_iter};
use weir_query::{Parameter, QueryError};

use super::definitions::{PRIVATE_SCHEMA, TABLES, Table};
use super::translate::{Binding, Translation};
use super::types::{self, BASE_TYPES, Storage};
use super::{Identity, TableSchema, builtins, check_limit, text};
use crate::transport::postgres::values::Value;

const MAX_ROWS: usize = 200_000;
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// PostgreSQL's own objects have OIDs below this.
const FIRST_USER_OID: u32 = 16384;
/// The OIDs that clients may know without asking.
const FIXED_OIDS: [(&str, u32); 6] = [
    ("pg_type", 1247),
    ("pg_attribute", 1249),
    ("pg_proc", 1255),
    ("pg_class", 1259),
    ("pg_database", 1262),
    ("pg_namespace", 2615),
];

/// Returns whether the statement reads a table that is derived from the user's tables.
pub fn lists_tables(translation: &Translation) -> bool {
    let needed = needed_tables(&translation.sql);
    needed.iter().any(|table| table.schema == PRIVATE_SCHEMA && matches!(table.name, "relations" | "columns"))
}

/// Returns the tables that `sql` mentions, each after those from which it is derived.
fn needed_tables(sql: &str) -> Vec<&'static Table> {
    fn add(sql: &str, seen: &mut BTreeSet<&'static str>, needed: &mut Vec<&'static Table>) {
        let words: BTreeSet<_> =
            sql.split(|next: char| !next.is_ascii_alphanumeric() && next != '_').collect();
        for table in TABLES.iter().filter(|table| words.contains(table.stored_name.as_str())) {
            if seen.insert(&table.stored_name) {
                add(table.rows, seen, needed);
                needed.push(table);
            }
        }
    }
    let mut needed = Vec::new();
    add(sql, &mut BTreeSet::new(), &mut needed);
    needed
}

pub fn run(
    translation: &Translation,
    parameters: &[Parameter],
    tables: &[TableSchema],
    identity: &Identity,
    cancelled: &(dyn Fn() -> bool + Sync),
) -> Result<Vec<Vec<Value>>> {
    let connection = Connection::open_in_memory()?;
    let (failures, failed) = mpsc::channel();
    builtins::register(&connection, &failures)?;
    connection.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA journal_mode = OFF; BEGIN")?;
    let loader = Loader { connection: &connection, relations: relations(tables), identity };
    needed_tables(&translation.sql).into_iter().try_for_each(|table| loader.load(table))?;
    connection.execute_batch("COMMIT; PRAGMA query_only = ON")?;

    let interrupt = connection.get_interrupt_handle();
    let (running, finished) = mpsc::channel::<()>();
    let rows = thread::scope(|scope| {
        let watch = move || {
            while finished.recv_timeout(CANCEL_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if cancelled() {
                    interrupt.interrupt();
                }
            }
        };
        thread::Builder::new()
            .spawn_scoped(scope, watch)
            .context("cannot start a thread for the catalog query")?;
        let rows = query(&connection, translation, parameters);
        drop(running);
        rows
    });
    ensure!(!cancelled(), QueryError::Cancelled);
    rows.map_err(|error| failed.try_recv().unwrap_or_else(|_| without_sql(error)))
}

fn query(
    connection: &Connection,
    translation: &Translation,
    parameters: &[Parameter],
) -> Result<Vec<Vec<Value>>> {
    let mut statement = connection.prepare(&translation.sql)?;
    let values = translation.bindings.iter().take(statement.parameter_count()).map(|binding| match binding {
        Binding::Literal(value) => value.clone(),
        Binding::Parameter(index) => parameters.get(*index).and_then(text::parameter_text).into(),
    });
    let mut found = statement.query(params_from_iter(values))?;
    let storages: Vec<_> = translation.columns.iter().map(|(_, kind)| types::storage(kind)).collect();
    let mut rows = Vec::new();
    while let Some(row) = found.next()? {
        check_limit(rows.len() + 1, MAX_ROWS, "rows from the system catalog", "add a condition")?;
        let cells = storages.iter().enumerate().map(|(index, storage)| cell(row.get_ref(index)?, storage));
        rows.push(cells.collect::<Result<_>>()?);
    }
    Ok(rows)
}

fn cell(value: ValueRef<'_>, storage: &Storage) -> Result<Value> {
    Ok(match (value, storage) {
        (ValueRef::Null, _) => Value::Null,
        (ValueRef::Integer(number), Storage::Boolean) => Value::Boolean(number != 0),
        (ValueRef::Integer(number), Storage::Integer | Storage::Float) => Value::Text(number.to_string()),
        (ValueRef::Real(number), Storage::Float) => Value::Text(number.to_string()),
        (ValueRef::Text(text), Storage::Text | Storage::Reference | Storage::Array(_)) => {
            Value::Text(String::from_utf8_lossy(text).into_owned())
        }
        _ => bail!("a value does not fit the type of its column; add a cast"),
    })
}

/// Keeps only SQLite's message, because the translated text would mean nothing to the client.
fn without_sql(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(rusqlite::Error::SqlInputError { msg, .. }) => anyhow!("cannot run the catalog query: {msg}"),
        Some(rusqlite::Error::SqliteFailure(_, Some(message))) => anyhow!("{message}"),
        _ => error,
    }
}

/// A row of `pg_class`.
struct Relation<'a> {
    schema: &'a str,
    name: &'a str,
    comment: Option<&'a str>,
    columns: Vec<Attribute<'a>>,
}

struct Attribute<'a> {
    name: &'a str,
    kind: &'a Type,
    comment: Option<&'a str>,
}

/// Returns the catalog's tables and the user's by their OIDs. Clients look an OID up in one statement and use it
/// in the next, so it comes from the table's name and stays the same when other tables appear.
fn relations(tables: &[TableSchema]) -> BTreeMap<u32, Relation<'_>> {
    let mut relations = BTreeMap::new();
    for (oid, table) in (12_000..).zip(TABLES.iter().filter(|table| table.schema != PRIVATE_SCHEMA)) {
        let oid = FIXED_OIDS.iter().find(|(name, _)| *name == table.name).map_or(oid, |(_, fixed)| *fixed);
        let columns =
            table.columns.iter().map(|(name, kind)| Attribute { name, kind, comment: None }).collect();
        relations.insert(oid, Relation { schema: table.schema, name: table.name, comment: None, columns });
    }
    for table in tables {
        // Some drivers read an OID as a signed number of 32 bits.
        let mut oid = FIRST_USER_OID + (crc32fast::hash(table.name.as_bytes()) >> 2);
        while relations.contains_key(&oid) {
            oid += 1;
        }
        let columns = (table.columns.iter())
            .map(|column| Attribute {
                name: &column.name,
                kind: &column.kind,
                comment: column.comment.as_deref(),
            })
            .collect();
        let comment = Some(if table.is_stream { "stream" } else { "static table" });
        relations.insert(oid, Relation { schema: "public", name: &table.name, comment, columns });
    }
    relations
}

struct Loader<'a> {
    connection: &'a Connection,
    relations: BTreeMap<u32, Relation<'a>>,
    identity: &'a Identity,
}

impl Loader<'_> {
    /// Creates and fills a table.
    fn load(&self, table: &Table) -> Result<()> {
        self.connection.execute_batch(&create_statement(table))?;
        if table.schema == PRIVATE_SCHEMA {
            self.fill(table)
        } else {
            Ok(self.connection.execute_batch(table.rows)?)
        }
    }

    /// Fills a private table. Names come from devices, so every value is bound as a parameter.
    fn fill(&self, table: &Table) -> Result<()> {
        let places = vec!["?"; table.columns.len()].join(", ");
        let mut statement =
            self.connection.prepare(&format!("INSERT INTO {} VALUES ({places})", table.stored_name))?;
        let mut insert = |row: &[&dyn ToSql]| statement.execute(row).map(drop);
        let Identity { user, database, process_id, settings } = self.identity;
        match table.name {
            "session" => {
                let number = settings.get("server_version").map_or("15.0", String::as_str);
                let (architecture, system) = (std::env::consts::ARCH, std::env::consts::OS);
                let version = format!("PostgreSQL {number} on {architecture}-{system}, {}-bit", usize::BITS);
                insert(&[user, database, process_id, &version])?;
            }
            "settings" => settings.iter().try_for_each(|(name, value)| insert(&[name, value]))?,
            "keywords" => text::KEYWORDS.split(' ').try_for_each(|word| insert(&[&word]))?,
            "relations" => {
                for (oid, Relation { schema, name, comment, columns }) in &self.relations {
                    insert(&[oid, schema, name, &columns.len(), comment])?;
                }
            }
            "columns" => {
                for (oid, relation) in &self.relations {
                    for (position, column) in (1_i64..).zip(&relation.columns) {
                        insert(&[oid, &position, &column.name, &column.kind.oid(), &column.comment])?;
                    }
                }
            }
            "types" => {
                for base in &BASE_TYPES {
                    let (oid, array_oid) = (base.kind.oid(), base.array.as_ref().map_or(0, Type::oid));
                    let name = base.kind.name();
                    insert(&[&oid, &name, &base.sql_name, &base.length, &base.category, &0, &array_oid])?;
                    if let Some(array) = &base.array {
                        let sql_name = format!("{}[]", base.sql_name);
                        insert(&[&array_oid, &array.name(), &sql_name, &-1, &"A", &oid, &0])?;
                    }
                }
            }
            other => bail!("nothing fills the private table {other}"),
        }
        Ok(())
    }
}

/// The columns have no declared type, so that SQLite never turns a name such as `007` into a number.
fn create_statement(table: &Table) -> String {
    let columns = table.columns.iter().map(|(name, kind)| {
        let constraint = match types::storage(kind) {
            _ if *name == "oid" => "UNIQUE",
            _ if table.schema != "pg_catalog" => "",
            Storage::Boolean | Storage::Integer | Storage::Reference => "DEFAULT 0",
            _ if *kind == Type::CHAR => "DEFAULT ''",
            _ => "",
        };
        format!("[{name}] {constraint}")
    });
    format!("CREATE TABLE {} ({})", table.stored_name, columns.collect::<Vec<_>>().join(", "))
}
