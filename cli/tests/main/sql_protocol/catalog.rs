//! The system catalog of a real store.

use postgres::error::SqlState;

use super::{Port, assert_refused, lines, site_with};

#[test]
fn the_catalog_has_the_columns_that_a_query_gives() {
    let port = Port::start(site_with(3), "");
    port.site.write("limits.csv", "device,most,since,is_on\np,5,2024-05-01,true\n");
    port.site.weir("table import limits.csv");
    let mut client = port.client();
    let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";
    assert_eq!(lines(&mut client, tables), ["limits", "pump"]);
    for table in ["limits", "pump"] {
        let sql = "SELECT attname, atttypid FROM pg_attribute WHERE attrelid = $1::regclass ORDER BY attnum";
        let rows = client.query(sql, &[&table]).unwrap();
        let listed: Vec<(&str, u32)> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        let statement = client.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let given: Vec<_> =
            statement.columns().iter().map(|column| (column.name(), column.type_().oid())).collect();
        assert_eq!(listed, given);
    }
}

#[test]
fn the_catalogs_errors_have_postgresqls_codes() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    for (sql, code, words) in [
        ("SELECT * FROM pg_catalog.pg_nothing", SqlState::UNDEFINED_TABLE, "pg_nothing"),
        ("SELECT 'pumps'::regclass", SqlState::UNDEFINED_TABLE, "pumps"),
        ("SELECT 'private'::regnamespace", SqlState::INVALID_SCHEMA_NAME, "private"),
        ("SELECT rel FROM pg_class", SqlState::UNDEFINED_COLUMN, "rel"),
        ("SELECT current_setting('colour')", SqlState::UNDEFINED_OBJECT, "colour"),
        ("SELECT relname::int FROM pg_class", SqlState::INVALID_TEXT_REPRESENTATION, "integer"),
        ("SELECT relnatts / 0 FROM pg_class", SqlState::DIVISION_BY_ZERO, "zero"),
    ] {
        assert_refused(client.simple_query(sql), &code, words);
        assert_refused(client.query(sql, &[]), &code, words);
    }
}
