//! Reads the catalog's tables, rows and functions from the files in the folder `sql`.

use std::sync::LazyLock;

use pgwire::api::Type;

use super::types;

/// The functions about the server that are written without brackets.
pub const BARE_FUNCTIONS: [&str; 6] =
    ["current_user", "session_user", "current_role", "user", "current_catalog", "current_schema"];

/// The schema of the tables that the program fills, which clients cannot name.
pub const PRIVATE_SCHEMA: &str = "weir";

pub struct Table {
    pub schema: &'static str,
    pub name: &'static str,
    /// The table's name in SQLite, which has no schemas.
    pub stored_name: String,
    pub columns: Vec<(&'static str, Type)>,
    /// The statements that fill the table, if there are any.
    pub rows: &'static str,
}

/// One form of a function. `general_functions.sql` explains the notation.
pub struct Function {
    pub names: Vec<&'static str>,
    pub arguments: Vec<&'static str>,
    pub result: &'static str,
    pub returns_set: bool,
    pub expression: &'static str,
    pub about_server: bool,
}

pub static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let read = |entry| read_table(entry).unwrap_or_else(|| panic!("a malformed table: {entry}"));
    entries(include_str!("sql/tables.sql"), ";\n").map(read).collect()
});

pub static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let general = entries(include_str!("sql/general_functions.sql"), ";\n").map(|entry| (entry, false));
    let server = entries(include_str!("sql/server_functions.sql"), ";\n").map(|entry| (entry, true));
    let read = |(entry, about_server)| {
        read_function(entry, about_server).unwrap_or_else(|| panic!("a malformed function: {entry}"))
    };
    general.chain(server).map(read).collect()
});

pub fn table(schema: &str, name: &str) -> Option<&'static Table> {
    TABLES.iter().find(|table| table.schema == schema && table.name == name)
}

/// Returns the forms of the function with this name.
pub fn functions(name: &str) -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().filter(move |function| function.names.contains(&name))
}

impl Function {
    pub fn accepts(&self, count: usize) -> bool {
        let required = self.arguments.iter().filter(|kind| !kind.ends_with(['?', '.'])).count();
        let repeats = self.arguments.last().is_some_and(|kind| kind.ends_with("..."));
        count >= required && (repeats || count <= self.arguments.len())
    }

    /// Returns the name of an argument's type. The index must be below a count that the function accepts.
    pub fn argument(&self, index: usize) -> &'static str {
        self.arguments[index.min(self.arguments.len() - 1)].trim_end_matches(['?', '.'])
    }

    pub fn is_aggregate(&self) -> bool {
        self.expression.contains("$over")
    }
}

/// Splits a file into entries, without the comments that precede them.
fn entries(file: &'static str, separator: &'static str) -> impl Iterator<Item = &'static str> {
    let without_comments = |entry: &'static str| {
        let mut entry = entry.trim();
        while entry.starts_with("--") {
            entry = entry.split_once('\n').map_or("", |(_, rest)| rest.trim());
        }
        entry
    };
    file.split(separator).map(without_comments).filter(|entry| !entry.is_empty())
}

fn read_table(entry: &'static str) -> Option<Table> {
    let (name, columns) = entry.strip_prefix("CREATE TABLE ")?.strip_suffix(')')?.split_once('(')?;
    let (schema, name) = name.trim().split_once('.')?;
    let stored_name = if schema == "pg_catalog" { name.to_owned() } else { format!("{schema}_{name}") };
    let columns = columns.split(',').map(|column| {
        let (name, kind) = column.trim().split_once(' ')?;
        Some((name, types::by_name(kind)?))
    });
    let rows = entries(include_str!("sql/rows.sql"), "\n\n")
        .find(|statements| statements.split_whitespace().nth(2) == Some(stored_name.as_str()))
        .unwrap_or_default();
    Some(Table { schema, name, stored_name, columns: columns.collect::<Option<_>>()?, rows })
}

fn read_function(entry: &'static str, about_server: bool) -> Option<Function> {
    let (names, rest) = entry.split_once('(')?;
    let (arguments, rest) = rest.split_once(')')?;
    let (result, expression) = rest.split_once('=')?;
    let result = result.trim();
    Some(Function {
        names: names.split('|').map(str::trim).collect(),
        arguments: arguments.split_terminator(',').map(str::trim).collect(),
        result: result.trim_start_matches("setof "),
        returns_set: result.starts_with("setof "),
        expression: expression.trim(),
        about_server,
    })
}
