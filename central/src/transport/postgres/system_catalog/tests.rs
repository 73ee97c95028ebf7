use std::sync::atomic::{AtomicUsize, Ordering};

use super::schemas::ColumnSchema;
use super::*;

const ODD_NAME: &str = "x\"; DROP TABLE pg_class; --'";

fn tables() -> Vec<TableSchema> {
    let column = |name: &str, kind, comment: Option<&str>| ColumnSchema {
        name: name.into(),
        kind,
        comment: comment.map(Into::into),
    };
    let table = |name: &str, is_stream, columns| TableSchema { name: name.into(), is_stream, columns };
    let pump = vec![column("time", Type::TIMESTAMPTZ, None), column("flow", Type::FLOAT8, Some("measure"))];
    vec![
        table("pump", true, pump),
        table("007", false, vec![column("Open", Type::BOOL, None)]),
        table(ODD_NAME, true, vec![column(ODD_NAME, Type::TEXT, None)]),
    ]
}

fn identity() -> Identity {
    let settings = [("server_version", "15.0 (Weir 1.2.3)"), ("timezone", "UTC")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    Identity { user: "ada".into(), database: "weir".into(), process_id: 7, settings }
}

fn ask_of(tables: &[TableSchema], sql: &str, parameters: &[Parameter]) -> anyhow::Result<Vec<Vec<Value>>> {
    let query = CatalogQuery::new(sql)?;
    query.run(parameters, if query.lists_tables() { tables } else { &[] }, &identity(), &|| false)
}

fn ask(sql: &str, parameters: &[Parameter]) -> anyhow::Result<Vec<Vec<Value>>> {
    ask_of(&tables(), sql, parameters)
}

/// Returns the rows with a bar between cells and a semicolon between rows.
fn rows_with(sql: &str, parameters: &[Parameter]) -> String {
    let cell = |cell: &Value| match cell {
        Value::Null => "NULL".to_owned(),
        Value::Boolean(value) => if *value { "t" } else { "f" }.to_owned(),
        Value::Text(text) => text.clone(),
    };
    let rows = ask(sql, parameters).unwrap_or_else(|error| panic!("{sql}: {error:#}"));
    let rows = rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join("|"));
    rows.collect::<Vec<_>>().join(";")
}

fn check(cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        assert_eq!(rows_with(sql, &[]), *expected, "{sql}");
    }
}

fn check_refused(sql: &str, cause: &str) {
    let message = ask(sql, &[]).expect_err(sql).to_string();
    assert!(message.contains(cause), "{sql:.100}: {message}");
}

#[test]
fn only_statements_about_the_server_are_recognised() {
    for sql in [
        "select version()",
        "SELECT pg_catalog.current_setting('TimeZone')",
        "select user, current_schema",
        "select 'pump'::regclass",
        "select relname from PG_CLASS",
        "(select 1 from (information_schema.tables t join pg_class c on true))",
        "with v as (select version()) select * from v",
        "select word from pg_catalog.pg_get_keywords()",
        "select * from pg_catalog.pg_largeobject",
    ] {
        assert!(is_system_query(sql), "{sql}");
    }
    for sql in [
        "select 1",
        "select now(), lower('A'), 1 as user, 'from pg_class'",
        "select user, version, pg_class from logins",
        "select * from version",
        "select * from user",
        "select user from readings(logins)",
        "select * from pg_pressure",
        "select * from public.pg_class",
        "select pg_catalog.avg(flow::pg_catalog.float8) from pump",
        "select 1 from pump where a is distinct from pg_class",
        "with pg_class as (select 1) select * from pg_class",
        "delete from pg_class",
        "select 'unfinished",
    ] {
        assert!(!is_system_query(sql), "{sql}");
    }
}

#[test]
fn every_table_can_be_read_and_every_function_called() {
    for table in definitions::TABLES.iter().filter(|table| table.schema != definitions::PRIVATE_SCHEMA) {
        let sql = format!("select * from {}.{}", table.schema, table.name);
        assert_eq!(CatalogQuery::new(&sql).unwrap().fields().len(), table.columns.len());
        assert_eq!(ask(&sql, &[]).expect(table.name).is_empty(), table.rows.is_empty(), "{}", table.name);
    }
    for function in definitions::FUNCTIONS.iter() {
        let argument = |kind: &&str| if matches!(*kind, "any" | "any...") { "null::int[]" } else { "null" };
        let mut arguments: Vec<_> = function.arguments.iter().map(argument).collect();
        let name = function.names[0];
        if name == "json_build_object" {
            arguments = vec!["'key'", "1"];
        }
        let window = if function.is_aggregate() { "over ()" } else { "" };
        ask(&format!("select \"{name}\"({}) {window}", arguments.join(", ")), &[]).expect(name);
    }
}

#[test]
fn tables_and_columns_are_listed() {
    check(&[
        (
            "select attname, format_type(atttypid, atttypmod), attnotnull, col_description(attrelid, attnum)
             from pg_attribute where attrelid = 'public.pump'::regclass order by attnum",
            "time|timestamp with time zone|f|NULL;flow|double precision|f|measure",
        ),
        (
            "select quote_ident(column_name), data_type, udt_name from information_schema.columns
             where table_name in ('pump', '007') order by table_name, ordinal_position",
            "\"Open\"|boolean|bool;\"time\"|timestamp with time zone|timestamptz;flow|double precision|float8",
        ),
        (
            "select oid::regclass, obj_description(oid, 'pg_class') from pg_class
             where relname operator(pg_catalog.~) '^(007)$' collate pg_catalog.default",
            "\"007\"|static table",
        ),
        (
            "select current_user, current_database(), pg_backend_pid(), current_setting('TimeZone')",
            "ada|weir|7|UTC",
        ),
        ("select has_table_privilege('pump', 'SELECT'), has_table_privilege('ada', 'pump', 'INSERT')", "t|f"),
        (
            "select to_regclass('nothing'), to_regtype('int4[]'), 'character varying(3)'::regtype::oid",
            "NULL|integer[]|1043",
        ),
    ]);
}

#[test]
fn names_from_devices_are_only_data() {
    let sql = "select attname from pg_attribute where attrelid = quote_ident($1)::regclass";
    assert_eq!(rows_with(sql, &[Parameter::Text(ODD_NAME.into())]), ODD_NAME);
}

#[test]
fn a_catalog_of_many_columns_stays_within_the_limits() {
    let column = |index| ColumnSchema { name: format!("m{index}"), kind: Type::FLOAT8, comment: None };
    let table = |index| TableSchema {
        name: format!("s{index}"),
        is_stream: true,
        columns: (0..50).map(column).collect(),
    };
    let tables: Vec<_> = (0..500).map(table).collect();
    let sql = "select * from information_schema.columns where quote_ident(table_schema) = 'public'";
    assert_eq!(ask_of(&tables, sql, &[]).unwrap().len(), 25_000);
}

#[test]
fn the_store_is_read_only_for_queries_that_list_tables() {
    for (sql, expected) in [
        ("select version()", false),
        ("select typname from pg_type", false),
        ("select 'pump'::regclass", true),
        ("select attname from pg_attribute", true),
    ] {
        assert_eq!(CatalogQuery::new(sql).unwrap().lists_tables(), expected, "{sql}");
    }
}

#[test]
fn a_table_keeps_its_oid_when_others_appear() {
    let sql = "select '\"007\"'::regclass::oid";
    let alone = ask_of(&tables()[1..2], sql, &[]).unwrap();
    assert_eq!(alone, ask(sql, &[]).unwrap());
}

#[test]
fn expressions_mean_what_they_do_in_postgresql() {
    check(&[
        (r"select 'A' like 'a', 'Ä' ilike 'ä', 'a_' like 'a\_', 'ab' like 'a/_' escape '/'", "f|t|t|f"),
        (
            r"select 'ab' ~ '^a', 'ab' !~* 'B', E'a\nb' like 'a_b', 'a.' like 'a.', 'ab' like 'a.'",
            "t|f|t|t|f",
        ),
        (
            "select 1 = any('{1,2}'), 3 = any(array[1, null]), 3 <> all(array[1, 2]), 1 = any(null)",
            "t|NULL|t|NULL",
        ),
        (
            "select (array['a', 'b'])[2], (array[1])[0], array[true], array['a b', '', null]",
            r#"b|NULL|{t}|{"a b","",NULL}"#,
        ),
        (
            r#"select '{a, "b,\"c" ,null}'::text[] || array['d'], array(select 1 where false)"#,
            r#"{a,"b,\"c",NULL,d}|{}"#,
        ),
        ("select true::text, '12'::int / 5, 2.6::int, 'on'::bool, 1 + '2', 7 / 2.0", "true|2|3|t|3|3.5"),
        (
            "select substring('abc' from 0 for 3), trim(both 'x' from 'xax'), split_part('a.b', '.', 2)",
            "ab|a|b",
        ),
        (
            "select left('abc', -1), right('abc', 2), format('%I.%s', 'A', 1), greatest(1, null, 2)",
            "ab|bc|\"A\".1|2",
        ),
        ("select case 2 when 1 then 'a' when '2' then 'b' end, null is distinct from 1", "b|t"),
    ]);
}

#[test]
fn queries_mean_what_they_do_in_postgresql() {
    check(&[
        ("select x from unnest(array[2, null, 1]) x order by x", "1;2;NULL"),
        ("select x from (values (2), (null), (1)) v(x) order by 1 desc limit 2", "NULL;2"),
        ("select unnest(array['a', 'b']), generate_series(1, 3)", "a|1;b|2;NULL|3"),
        ("select * from unnest(array['a', 'b']) with ordinality t(x, n) offset 1", "b|2"),
        ("select s[i] from generate_series(1, 2) i, string_to_array('a,b', ',') s order by 1", "a;b"),
        (
            "select x % 2 k, array_agg(x order by x desc) from generate_series(1, 3) x group by k order by k",
            "0|{2};1|{3,1}",
        ),
        (
            "select array_to_string(array_agg(x), '-'), count(*) filter (where x > 1) from generate_series(1, 2) x",
            "1-2|1",
        ),
        ("select array_agg(oid), count(*) from pg_extension", "NULL|0"),
        ("select 1 union select 2 intersect select 3", "1"),
        ("select * from (select 1 a, 2 b) x left join (select 1 a, 3 c) y using (a)", "1|2|3"),
        (
            "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3) select sum(i) from n",
            "6",
        ),
        ("select (information_schema._pg_expandarray(array[5, 6])).n", "1;2"),
    ]);
}

#[test]
fn columns_have_names_and_types_without_any_rows() {
    let sql = "select c.oid, relname, relkind, not relhasindex, relacl, 1::int2, null as \"Empty\",
               (select count(*) from pg_index) from pg_class c where false";
    let columns = CatalogQuery::new(sql).unwrap().fields();
    let columns: Vec<_> =
        columns.iter().map(|Field { name, kind }| format!("{name} {}", kind.name())).collect();
    assert_eq!(
        columns.join(", "),
        "oid oid, relname name, relkind char, ?column? bool, relacl _text, int2 int2, Empty text, count int8"
    );
}

#[test]
fn parameters_take_their_types_from_their_places() {
    let sql =
        "select typname from pg_type where oid = any($1) and typbyval = $2 and typname like $3 limit $4";
    assert_eq!(
        CatalogQuery::new(sql).unwrap().parameter_types(),
        [Type::OID_ARRAY, Type::BOOL, Type::TEXT, Type::INT8]
    );
    let oids = Parameter::List(vec![Parameter::Number("16".into()), Parameter::Text("25".into())]);
    assert_eq!(rows_with(sql, &[oids, Parameter::Boolean(true), Parameter::Text("%".into())]), "bool");
    assert_eq!(rows_with(sql, &[]), "");
}

#[test]
fn errors_name_their_cause() {
    for (sql, cause) in [
        ("select 'nothing'::regclass", "relation \"nothing\" does not exist"),
        ("select current_setting('nothing')", "unrecognized configuration parameter \"nothing\""),
        ("select set_config('TimeZone', 'CET', false)", "use SET"),
        ("select \"nothing\" from pg_class", "column \"nothing\" does not exist"),
        ("select oid from pg_class, pg_type", "ambiguous"),
        ("select * from pg_class, pump", "cannot also read streams"),
        ("select distinct on (relkind) relname from pg_class", "DISTINCT ON is not supported"),
        ("select relname similar to 'a' from pg_class", "SIMILAR TO 'a' is not supported"),
        ("select 'a' ~ '('", "invalid regular expression"),
        ("select 1 / 0", "division by zero"),
    ] {
        check_refused(sql, cause);
    }
}

#[test]
fn nothing_but_the_catalog_is_reachable() {
    for (sql, cause) in [
        ("select * from sqlite_schema", "does not exist"),
        ("select * from weir.session", "does not exist"),
        ("select * from pragma_database_list()", "not supported"),
        ("select load_extension('x')", "not supported"),
        ("select 1; pragma query_only = off", "the end of the statement"),
        ("with gone as (delete from pg_class returning oid) select 1", "not supported"),
        ("select * into copy from pg_class", "not supported"),
    ] {
        check_refused(sql, cause);
    }
}

#[test]
fn long_and_deep_statements_are_refused() {
    let nest = |open: &str, inner: &str, close: &str, depth| {
        format!("select {}{inner}{}", open.repeat(depth), close.repeat(depth))
    };
    let doubling: String =
        (1..40).map(|level| format!(", t{level} as (select 1 from t{0}, t{0} b)", level - 1)).collect();
    for (sql, cause) in [
        (nest("(", "1", ")", 10_000), "levels of nesting"),
        (nest("not ", "true", "", 3000), "cannot be read"),
        (nest("", "1", " + 1", 3900), "levels of nesting"),
        (nest("", "1", " + 1", 100_000), "4000 names"),
        (nest("", "1", " + 1", 3900) + " similar to 'a'", "not supported"),
        (nest("", "1", " union select 1", 1900), "levels of nesting"),
        (nest("cast(", "1 1", " as int)", 45), "levels of nesting"),
        (nest("* from ((select ", "1", ") a join b on true)", 20), "levels of nesting"),
        (nest("split_part(", "'a'", ", 'b', 1)", 40), "bytes of expanded SQL"),
        (format!("with t0 as (select 1){doubling} select * from t39"), "bytes of expanded SQL"),
    ] {
        check_refused(&sql, cause);
    }
}

#[test]
fn large_values_and_results_are_refused() {
    let doubling = |rounds| {
        format!(
            "with recursive t(s, n) as (select 'x', 0 union all select s || s, n + 1 from t where n < {rounds})"
        )
    };
    for (sql, cause) in [
        (doubling(99) + " select count(*) from t", "bytes in one value"),
        (doubling(19) + " select replace(s, 'x', s) from t", "bytes in one value"),
        (doubling(19) + " select s from t, generate_series(1, 1000) order by 1", "bytes of computed values"),
        (
            doubling(19) + " select max(s) from t, generate_series(1, 1000) g group by g",
            "bytes of computed values",
        ),
        (doubling(19) + " select s ~ 'y' from t", "bytes in a pattern"),
        ("select generate_series(1, 1000000000)".to_owned(), "100000 rows"),
        ("select 1 from generate_series(1, 500) a, generate_series(1, 500) b".to_owned(), "200000 rows"),
    ] {
        check_refused(&sql, cause);
    }
}

#[test]
fn a_running_query_can_be_cancelled() {
    let polls = AtomicUsize::new(0);
    let cancelled = || polls.fetch_add(1, Ordering::Relaxed) > 1;
    let sql = "select count(*) from pg_attribute a, pg_attribute b, pg_attribute c, pg_attribute d";
    let error = CatalogQuery::new(sql).unwrap().run(&[], &tables(), &identity(), &cancelled).unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(QueryError::Cancelled)), "{error}");
}
