use pgwire::api::Type;

use super::*;

fn one(sql: &str) -> Result<Command> {
    let mut commands = parse(sql)?;
    assert_eq!(commands.len(), 1, "{sql}");
    commands.remove(0)
}

#[test]
fn statements_are_split_only_at_real_semicolons() {
    let text = "; SELECT 'é;' AS \"a;\" -- b;\r\n; /* c; /* d; */ */ select\n$$;$$, E'\\';';;";
    let commands = parse(text).unwrap();
    let texts: Vec<_> = commands.iter().map(|each| &*each.as_ref().unwrap().query().unwrap().sql).collect();
    assert_eq!(texts, ["SELECT 'é;' AS \"a;\"", "select\n$$;$$, E'\\';'"]);
    assert_eq!(parse(" -- ping").unwrap(), []);
    assert_eq!(parse("SELECT 'a").unwrap_err().code, SqlState::SYNTAX_ERROR);
}

#[test]
fn whatever_writes_is_refused() {
    for sql in [
        "insert into t values (1)",
        "/* x */ DROP TABLE pump",
        "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a",
        "WITH a AS (SELECT 1) UPDATE t SET x = 1",
        "EXPLAIN INSERT INTO t VALUES (1)",
        "SELECT * INTO t FROM pump",
        "SELECT * FROM pump FOR UPDATE",
        "COPY pump (a, b) FROM STDIN",
        "COPY (SELECT 1) TO 'out.csv'",
        "COPY (DELETE FROM t) TO STDOUT",
        "DECLARE c CURSOR FOR DELETE FROM t",
    ] {
        assert_eq!(one(sql).unwrap_err().code, SqlState::READ_ONLY_SQL_TRANSACTION, "{sql}");
    }
    for sql in ["SELECT update, delete FROM t WHERE x = 'insert into'", "SHOW TABLES", "DESCRIBE pump"] {
        assert!(matches!(one(sql), Ok(Command::Query(_))), "{sql}");
    }
}

#[test]
fn settings_have_several_spellings() {
    for (sql, name, value) in [
        ("SET extra_float_digits = -3", "extra_float_digits", Some("-3")),
        ("set session \"DateStyle\" TO ISO, 'MDY'", "datestyle", Some("iso, MDY")),
        ("SET TIME ZONE 'Europe/Oslo'", "timezone", Some("Europe/Oslo")),
        ("SET TIME ZONE LOCAL", "timezone", None),
        ("SET NAMES 'utf8'", "client_encoding", Some("utf8")),
        ("SET my.key TO DEFAULT", "my.key", None),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "default_transaction_read_only", Some("on")),
    ] {
        let assignments = vec![Assignment { name: name.into(), value: value.map(Into::into) }];
        assert_eq!(one(sql), Ok(Command::Control(Control::Set { assignments, is_local: false })), "{sql}");
    }
    assert_eq!(
        one("SHOW TRANSACTION ISOLATION LEVEL"),
        Ok(Command::Show(Some("transaction_isolation".into())))
    );
    for sql in
        ["SET", "SET a", "SET a = ", "SHOW a b", "BEGIN QUICKLY", "FETCH", "DECLARE c", "COPY (SELECT 1"]
    {
        assert_eq!(one(sql).unwrap_err().code, SqlState::SYNTAX_ERROR, "{sql}");
    }
}

#[test]
fn cursors_move_forward() {
    for (sql, count) in
        [("FETCH c", Some(1)), ("FETCH FORWARD 20 FROM \"c\"", Some(20)), ("FETCH ALL IN C", None)]
    {
        assert_eq!(one(sql), Ok(Command::Fetch { name: "c".into(), count, discards: false }), "{sql}");
    }
    assert!(one("FETCH BACKWARD 1 FROM c").is_err());
    let declared = one("DECLARE c NO SCROLL CURSOR WITH HOLD FOR\nSELECT 1").unwrap();
    assert!(matches!(declared, Command::Declare { is_held: true, query, .. } if &*query.sql == "SELECT 1"));
}

#[test]
fn copy_takes_both_forms_of_options() {
    let format = CopyFormat { is_csv: true, has_header: true, delimiter: ';', null: String::new() };
    let query = Query { sql: "SELECT (a) FROM public.t".into(), placeholders: Vec::new() };
    for sql in [
        "COPY (SELECT (a) FROM public.t) TO STDOUT WITH (FORMAT 'csv', HEADER true, DELIMITER ';')",
        "COPY public.t ((a)) TO STDOUT DELIMITER AS ';' CSV HEADER",
    ] {
        assert_eq!(one(sql), Ok(Command::Copy { query: query.clone(), format: format.clone() }), "{sql}");
    }
}

#[test]
fn casts_and_arrays_give_parameters_their_types() {
    let command =
        one("SELECT $1::int, CAST($2 AS timestamp with time zone), '$9' WHERE a = ANY($4) OR $5::text[]");
    let found: Vec<_> = command
        .unwrap()
        .query()
        .unwrap()
        .placeholders
        .iter()
        .map(|each| (each.cast.clone(), each.is_array))
        .collect();
    let expected = [
        (Some(Type::INT4), false),
        (Some(Type::TIMESTAMPTZ), false),
        (None, false),
        (None, true),
        (Some(Type::TEXT), true),
    ];
    assert_eq!(found, expected);
    for sql in ["SELECT $0", "SELECT $60000"] {
        assert_eq!(one(sql).unwrap_err().code, SqlState::UNDEFINED_PARAMETER);
    }
}
