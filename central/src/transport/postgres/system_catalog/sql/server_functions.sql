-- The functions that ask about the server, in the notation of general_functions.sql. A statement that reads no
-- table and calls one of these is answered by the catalog.

-- The session.
version() text = (SELECT version FROM weir_session);
current_user|session_user|current_role|user|getpgusername() name = (SELECT username FROM weir_session);
current_database|current_catalog() name = (SELECT database FROM weir_session);
current_schema() name = 'public';
current_schemas(bool) name[] = iif($1, '["pg_catalog","public"]', '["public"]');
pg_backend_pid() int4 = (SELECT process_id FROM weir_session);
current_setting(text, bool?) text = coalesce((SELECT setting FROM weir_settings WHERE name = lower($1)),
    iif($2, NULL, fail('42704', 'unrecognized configuration parameter "' || $1 || '"')));
-- Drivers turn `jit` off while they read the catalog. It has no effect here.
set_config(text, text, bool) text =
    iif(lower($1) = 'jit' OR $2 = (SELECT setting FROM weir_settings WHERE name = lower($1)), $2,
        fail('0A000', 'set_config() cannot change "' || $1 || '"; use SET'));
pg_is_in_recovery() bool = false;
pg_my_temp_schema() oid = 0;
pg_is_other_temp_schema(oid) bool = false;
pg_client_encoding|getdatabaseencoding() name = 'UTF8';
pg_encoding_to_char(int4) name = iif($1 = 6, 'UTF8', '');
pg_char_to_encoding(name) int4 = iif(upper($1) = 'UTF8', 6, -1);

-- Privileges. The one role may read everything and change nothing.
has_table_privilege|has_any_column_privilege|has_column_privilege|has_schema_privilege|has_database_privilege
    |has_function_privilege|has_sequence_privilege|has_type_privilege|has_tablespace_privilege
    |pg_has_role(any, any, any?, any?) bool =
    matches(coalesce($4, $3, $2), '(?i)(^|,) *(select|usage|connect|execute|member) *(,|$)');
pg_get_userbyid(oid) name = iif($1 = 10, (SELECT username FROM weir_session), 'unknown (OID=' || $1 || ')');

-- Names and comments.
pg_table_is_visible(oid) bool = (SELECT schema <> 'information_schema' FROM weir_relations WHERE oid = $1);
pg_type_is_visible|pg_function_is_visible|pg_collation_is_visible|pg_operator_is_visible|pg_opclass_is_visible
    |pg_conversion_is_visible|pg_statistics_obj_is_visible(oid) bool = iif($1 IS NULL, NULL, true);
format_type(oid, int4) text = iif($1 = 0, '-', (SELECT sql_name FROM weir_types WHERE oid = $1));
obj_description|shobj_description(oid, name?) text = (SELECT description FROM pg_description
    WHERE objoid = $1 AND objsubid = 0 AND coalesce($2, 'pg_class') = 'pg_class');
col_description(oid, int4) text = (SELECT description FROM pg_description WHERE objoid = $1 AND objsubid = $2);
pg_relation_is_publishable(regclass) bool = false;

-- Definitions and sizes of what Weir does not have, or does not keep for each table.
pg_get_expr|pg_get_constraintdef|pg_get_indexdef|pg_get_viewdef|pg_get_ruledef|pg_get_triggerdef
    |pg_get_partkeydef|pg_get_partition_constraintdef|pg_get_serial_sequence|pg_get_statisticsobjdef
    |pg_get_statisticsobjdef_columns|pg_get_functiondef|pg_get_function_result|pg_get_function_arguments
    |pg_get_function_identity_arguments|pg_get_function_sqlbody|pg_describe_object|oidvectortypes
    |pg_tablespace_location(any...) text = NULL;
pg_relation_size|pg_table_size|pg_total_relation_size|pg_indexes_size|pg_database_size|pg_tablespace_size
    |pg_stat_get_numscans|pg_stat_get_live_tuples(any...) int8 = NULL;
pg_size_pretty(int8) text = CASE WHEN abs($1) < 10 << 10 THEN $1 || ' bytes'
    WHEN abs($1) < 10 << 20 THEN (($1 + (1 << 9)) >> 10) || ' kB'
    WHEN abs($1) < 10 << 30 THEN (($1 + (1 << 19)) >> 20) || ' MB'
    ELSE (($1 + (1 << 29)) >> 30) || ' GB' END;
pg_partition_ancestors(regclass) setof regclass = NULL;

-- An object's OID from its name. A cast of text to `regclass` calls `to_regclass`, and so on.
to_regclass(text) regclass = (SELECT min(oid) FROM weir_relations WHERE name = parse_ident($1) ->> -1
    AND coalesce(schema = parse_ident($1) ->> -2, schema <> 'information_schema'));
to_regtype(text) regtype = type_oid($1);
to_regnamespace(text) regnamespace = (SELECT oid FROM pg_namespace WHERE nspname = parse_ident($1) ->> 0);
to_regrole(text) regrole = (SELECT oid FROM pg_roles WHERE rolname = parse_ident($1) ->> 0);
to_regproc(text) regproc = (SELECT oid FROM pg_proc WHERE proname = parse_ident($1) ->> -1);

-- An object's name from its OID. A cast of `regclass` to text calls `regclassout`, and so on.
regclassout(oid) text = (SELECT iif(schema = 'information_schema', schema || '.', '') || quote_ident(name)
    FROM weir_relations WHERE oid = $1);
regtypeout(oid) text = (SELECT sql_name FROM weir_types WHERE oid = $1);
regnamespaceout(oid) text = (SELECT nspname FROM pg_namespace WHERE oid = $1);
regroleout(oid) text = (SELECT quote_ident(rolname) FROM pg_roles WHERE oid = $1);
regprocout(oid) text = (SELECT proname FROM pg_proc WHERE oid = $1);
