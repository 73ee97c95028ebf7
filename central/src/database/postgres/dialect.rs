//! Translates the store's SQL, which is written in SQLite's dialect, into PostgreSQL's.

/// Replacements in a schema file, applied in this order.
const SCHEMA_REPLACEMENTS: [(&str, &str); 11] = [
    (" AUTOINCREMENT", ""),
    (" id INTEGER PRIMARY KEY", " id BIGSERIAL PRIMARY KEY"),
    ("(id INTEGER PRIMARY KEY", "(id BIGSERIAL PRIMARY KEY"),
    (" INTEGER", " BIGINT"),
    (" WIDE", " NUMERIC"),
    (" REAL", " DOUBLE PRECISION"),
    // Text sorts by its bytes, as it does in SQLite.
    (" TEXT", " TEXT COLLATE \"C\""),
    (" BLOB", " BYTEA"),
    (" WITHOUT ROWID", ""),
    (" BY MONTH", " PARTITION BY RANGE (period)"),
    (" PARTITIONED", " PARTITION BY LIST (aged)"),
];

pub(super) fn translate_schema(sql: &str) -> String {
    let mut sql = sql.to_owned();
    for (sqlite, postgres) in SCHEMA_REPLACEMENTS {
        sql = sql.replace(sqlite, postgres);
    }
    sql
}

/// Returns the name of a column type as a CAST takes it, which is without a collation.
pub(super) fn translate_type(sqlite_type: &str) -> String {
    translate_schema(&format!(" {sqlite_type}")).replace(" COLLATE \"C\"", "").trim_start().into()
}

/// Turns `?` and `?2` into `$1` and `$2`. As in SQLite, a bare `?` takes the number after the highest so far.
pub(super) fn translate_statement(sql: &str) -> String {
    let mut pieces = sql.split('?');
    let mut statement = pieces.next().unwrap_or_default().to_owned();
    let mut highest = 0;
    for piece in pieces {
        let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse().unwrap_or(highest + 1);
        highest = number.max(highest);
        statement += &format!("${number}{rest}");
    }
    statement
}

#[cfg(test)]
mod tests {
    #[test]
    fn parameters_are_numbered_as_sqlite_numbers_them() {
        assert_eq!(super::translate_statement("f(?, ?12, ?1, ?)"), "f($1, $12, $1, $13)");
    }
}
