//! The few things that the two engines spell differently.

pub fn schema_for_sqlite(schema: &str) -> String {
    // With any other type, SQLite would make floats of the long numbers that it is given as text.
    schema.replace(" WIDE", " BLOB").replace(" BY MONTH", " WITHOUT ROWID")
}

pub fn schema_for_postgres(schema: &str) -> String {
    [
        (" AUTOINCREMENT", ""),
        (" id INTEGER PRIMARY KEY", " id BIGSERIAL PRIMARY KEY"),
        ("(id INTEGER PRIMARY KEY", "(id BIGSERIAL PRIMARY KEY"),
        (" INTEGER", " BIGINT"),
        (" WIDE", " NUMERIC"),
        (" REAL", " DOUBLE PRECISION"),
        (" TEXT", " TEXT COLLATE \"C\""),
        (" BLOB", " BYTEA"),
        (" WITHOUT ROWID", ""),
        (" BY MONTH", " PARTITION BY RANGE (period)"),
    ]
    .iter()
    .fold(schema.into(), |schema: String, (ours, theirs)| schema.replace(ours, theirs))
}

/// `?` and `?2` become `$1` and `$2`. As in SQLite, a bare one follows the highest so far.
pub fn statement_for_postgres(sql: &str) -> String {
    let mut pieces = sql.split('?');
    let (mut statement, mut highest) = (pieces.next().unwrap_or_default().to_owned(), 0);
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
        assert_eq!(super::statement_for_postgres("f(?, ?12, ?1, ?)"), "f($1, $12, $1, $13)");
    }
}
