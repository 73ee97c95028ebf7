-- The rows of the catalog, in SQLite's dialect. Each paragraph fills one table, and runs only if the statement
-- needs that table. The client's role has the OID 10 and owns everything.

INSERT INTO pg_namespace (oid, nspname, nspowner)
VALUES (11, 'pg_catalog', 10), (2200, 'public', 10), (13000, 'information_schema', 10);

INSERT INTO pg_class (oid, relname, relnamespace, relowner, relam, reltuples, relpersistence, relkind, relnatts,
    relispopulated, relreplident, relacl)
SELECT r.oid, name, n.oid, 10, 2, -1, 'p', iif(schema = 'information_schema', 'v', 'r'), width,
    true, 'd', (SELECT json_array(quote_ident(username) || '=r/' || quote_ident(username)) FROM weir_session)
FROM weir_relations r JOIN pg_namespace n ON nspname = schema;

INSERT INTO pg_attribute (attrelid, attname, atttypid, attstattarget, attlen, attnum, attcacheoff, atttypmod,
    attbyval, attalign, attstorage, attislocal, attcollation)
SELECT relation, name, type, -1, typlen, position, -1, -1, typbyval, typalign, typstorage, true, typcollation
FROM weir_columns JOIN pg_type t ON t.oid = type;
CREATE INDEX attribute_key ON pg_attribute (attrelid, attnum);

-- Drivers recognise an array by the functions that read it.
INSERT INTO pg_type (oid, typname, typnamespace, typowner, typlen, typbyval, typtype, typcategory, typisdefined,
    typdelim, typelem, typarray, typinput, typreceive, typalign, typstorage, typtypmod, typcollation)
SELECT oid, name, 11, 10, length, length BETWEEN 1 AND 8, iif(category IN ('P', 'X'), 'p', 'b'), category, true,
    ',', element, array, iif(name GLOB '_*', 750, 4000 + oid), iif(name GLOB '_*', 2400, 8000 + oid),
    CASE length WHEN 1 THEN 'c' WHEN 2 THEN 's' WHEN 8 THEN 'd' ELSE 'i' END, iif(length = -1, 'x', 'p'), -1,
    iif(category = 'S', 100, 0)
FROM weir_types;

INSERT INTO pg_proc (oid, proname, pronamespace, proowner, prolang, prokind, provolatile, proparallel, prorettype)
SELECT column1, column2, 11, 10, 12, 'f', 's', 's', column3 FROM (
    VALUES (750, 'array_in', 2277), (2400, 'array_recv', 2277)
    UNION ALL SELECT 4000 + oid, name || 'in', oid FROM weir_types WHERE name NOT GLOB '_*'
    UNION ALL SELECT 8000 + oid, name || 'recv', oid FROM weir_types WHERE name NOT GLOB '_*');
INSERT INTO pg_proc (oid, proname, pronamespace, proowner, prolang, prokind, provolatile, proparallel, prorettype,
    pronargs, proargtypes)
SELECT column1, column2, 11, 10, 12, 'a', 'i', 's', 701, 1, '[701]'
FROM (VALUES (2105, 'avg'), (2111, 'sum'), (2120, 'max'), (2136, 'min'), (2158, 'stddev'));

-- Grafana's query builder offers the aggregates that it finds here.
INSERT INTO pg_aggregate (aggfnoid, aggkind) SELECT oid, 'n' FROM pg_proc WHERE prokind = 'a';

INSERT INTO pg_description (objoid, classoid, objsubid, description)
SELECT oid, 1259, 0, comment FROM weir_relations WHERE comment IS NOT NULL
UNION ALL SELECT relation, 1259, position, comment FROM weir_columns WHERE comment IS NOT NULL;
CREATE INDEX description_key ON pg_description (objoid, objsubid);

INSERT INTO pg_database (oid, datname, datdba, encoding, datlocprovider, datallowconn, datconnlimit,
    dattablespace, datcollate, datctype)
SELECT 16383, database, 10, 6, 'c', true, -1, 1663, 'C', 'C' FROM weir_session;

INSERT INTO pg_tablespace (oid, spcname, spcowner) VALUES (1663, 'pg_default', 10);

INSERT INTO pg_am (oid, amname, amtype) VALUES (2, 'heap', 't'), (403, 'btree', 'i');

INSERT INTO pg_collation (oid, collname, collnamespace, collowner, collprovider, collisdeterministic, collencoding)
VALUES (100, 'default', 11, 10, 'd', true, -1), (950, 'C', 11, 10, 'c', true, -1);

INSERT INTO pg_language (oid, lanname, lanowner) VALUES (12, 'internal', 10);

INSERT INTO pg_roles (oid, rolname, rolinherit, rolcanlogin, rolconnlimit, rolpassword)
SELECT 10, username, true, true, -1, '********' FROM weir_session;

INSERT INTO pg_user (usename, usesysid, passwd) SELECT username, 10, '********' FROM weir_session;

INSERT INTO pg_settings (name, setting, context, vartype, source, boot_val, reset_val)
SELECT name, setting, 'user', iif(setting IN ('on', 'off'), 'bool', 'string'), 'default', setting, setting
FROM weir_settings;

INSERT INTO pg_tables (schemaname, tablename, tableowner)
SELECT schema, name, username FROM weir_relations, weir_session WHERE schema <> 'information_schema';

INSERT INTO information_schema_schemata (catalog_name, schema_name, schema_owner)
SELECT database, nspname, username FROM pg_namespace, weir_session;

INSERT INTO information_schema_tables (table_catalog, table_schema, table_name, table_type, is_insertable_into,
    is_typed)
SELECT database, schema, name, iif(schema = 'information_schema', 'VIEW', 'BASE TABLE'), 'NO', 'NO'
FROM weir_relations, weir_session;

INSERT INTO information_schema_columns (table_catalog, table_schema, table_name, column_name, ordinal_position,
    is_nullable, data_type, character_octet_length, numeric_precision, numeric_precision_radix, numeric_scale,
    datetime_precision, udt_catalog, udt_schema, udt_name, dtd_identifier, is_self_referencing, is_identity,
    identity_cycle, is_generated, is_updatable)
SELECT database, schema, r.name, c.name, position,
    'YES', iif(category = 'A', 'ARRAY', sql_name), iif(t.name IN ('text', 'varchar'), 1073741824, NULL),
    CASE t.name WHEN 'float8' THEN 53 WHEN 'float4' THEN 24 ELSE iif(t.name GLOB 'int?', 8 * length, NULL) END,
    iif(t.name GLOB 'int?' OR t.name GLOB 'float?', 2, NULL), iif(t.name GLOB 'int?', 0, NULL),
    iif(category = 'D', 6, NULL), database, 'pg_catalog', t.name, CAST(position AS TEXT), 'NO', 'NO',
    'NO', 'NEVER', 'NO'
FROM weir_columns c CROSS JOIN weir_relations r ON r.oid = relation JOIN weir_types t ON t.oid = type, weir_session;
CREATE INDEX column_key ON information_schema_columns (table_name);

INSERT INTO information_schema_table_privileges
SELECT username, username, database, schema, name, 'SELECT', 'NO', 'YES' FROM weir_relations, weir_session;

INSERT INTO information_schema_character_sets (character_set_name, character_repertoire, form_of_use,
    default_collate_catalog)
SELECT 'UTF8', 'UCS', 'UTF8', database FROM weir_session;
