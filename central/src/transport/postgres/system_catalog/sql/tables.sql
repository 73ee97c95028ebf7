-- The names and types of the catalog's columns, as in PostgreSQL 15. A table is empty unless rows.sql fills it.
-- A column that is given no value is NULL, except that in pg_catalog a whole number is 0, a boolean is false and
-- a "char" is empty.

-- The program fills these, and the rest is derived from them. Clients cannot name them.
CREATE TABLE weir.session (username name, database name, process_id int4, version text);
CREATE TABLE weir.settings (name text, setting text);
CREATE TABLE weir.keywords (word text);
CREATE TABLE weir.relations (oid oid, schema name, name name, width int2, comment text);
CREATE TABLE weir.columns (relation oid, position int2, name name, type oid, comment text);
CREATE TABLE weir.types (oid oid, name name, sql_name text, length int2, category "char", element oid, array oid);

-- The objects of the database.
CREATE TABLE pg_catalog.pg_namespace (oid oid, nspname name, nspowner oid, nspacl text[]);
CREATE TABLE pg_catalog.pg_class (oid oid, relname name, relnamespace oid, reltype oid, reloftype oid,
    relowner oid, relam oid, relfilenode oid, reltablespace oid, relpages int4, reltuples float4,
    relallvisible int4, reltoastrelid oid, relhasindex bool, relisshared bool, relpersistence "char",
    relkind "char", relnatts int2, relchecks int2, relhasrules bool, relhastriggers bool, relhassubclass bool,
    relrowsecurity bool, relforcerowsecurity bool, relispopulated bool, relreplident "char",
    relispartition bool, relrewrite oid, relfrozenxid oid, relminmxid oid, relacl text[], reloptions text[],
    relpartbound text);
CREATE TABLE pg_catalog.pg_attribute (attrelid oid, attname name, atttypid oid, attstattarget int4, attlen int2,
    attnum int2, attndims int4, attcacheoff int4, atttypmod int4, attbyval bool, attalign "char",
    attstorage "char", attcompression "char", attnotnull bool, atthasdef bool, atthasmissing bool,
    attidentity "char", attgenerated "char", attisdropped bool, attislocal bool, attinhcount int4,
    attcollation oid, attacl text[], attoptions text[], attfdwoptions text[], attmissingval text[]);
CREATE TABLE pg_catalog.pg_type (oid oid, typname name, typnamespace oid, typowner oid, typlen int2,
    typbyval bool, typtype "char", typcategory "char", typispreferred bool, typisdefined bool, typdelim "char",
    typrelid oid, typsubscript regproc, typelem oid, typarray oid, typinput regproc, typoutput regproc,
    typreceive regproc, typsend regproc, typmodin regproc, typmodout regproc, typanalyze regproc,
    typalign "char", typstorage "char", typnotnull bool, typbasetype oid, typtypmod int4, typndims int4,
    typcollation oid, typdefaultbin text, typdefault text, typacl text[]);
CREATE TABLE pg_catalog.pg_description (objoid oid, classoid oid, objsubid int4, description text);
CREATE TABLE pg_catalog.pg_database (oid oid, datname name, datdba oid, encoding int4, datlocprovider "char",
    datistemplate bool, datallowconn bool, datconnlimit int4, datfrozenxid oid, datminmxid oid,
    dattablespace oid, datcollate text, datctype text, daticulocale text, datcollversion text, datacl text[]);
CREATE TABLE pg_catalog.pg_tablespace (oid oid, spcname name, spcowner oid, spcacl text[], spcoptions text[]);
CREATE TABLE pg_catalog.pg_am (oid oid, amname name, amhandler regproc, amtype "char");
CREATE TABLE pg_catalog.pg_collation (oid oid, collname name, collnamespace oid, collowner oid,
    collprovider "char", collisdeterministic bool, collencoding int4, collcollate text, collctype text,
    colliculocale text, collversion text);
CREATE TABLE pg_catalog.pg_proc (oid oid, proname name, pronamespace oid, proowner oid, prolang oid,
    procost float4, prorows float4, provariadic oid, prosupport regproc, prokind "char", prosecdef bool,
    proleakproof bool, proisstrict bool, proretset bool, provolatile "char", proparallel "char", pronargs int2,
    pronargdefaults int2, prorettype oid, proargtypes oidvector, proallargtypes oid[], proargmodes "char"[],
    proargnames text[], proargdefaults text, protrftypes oid[], prosrc text, probin text, prosqlbody text,
    proconfig text[], proacl text[]);
CREATE TABLE pg_catalog.pg_language (oid oid, lanname name, lanowner oid, lanispl bool, lanpltrusted bool,
    lanplcallfoid oid, laninline oid, lanvalidator oid, lanacl text[]);
CREATE TABLE pg_catalog.pg_roles (rolname name, rolsuper bool, rolinherit bool, rolcreaterole bool,
    rolcreatedb bool, rolcanlogin bool, rolreplication bool, rolconnlimit int4, rolpassword text,
    rolvaliduntil timestamptz, rolbypassrls bool, rolconfig text[], oid oid);
CREATE TABLE pg_catalog.pg_user (usename name, usesysid oid, usecreatedb bool, usesuper bool, userepl bool,
    usebypassrls bool, passwd text, valuntil timestamptz, useconfig text[]);
CREATE TABLE pg_catalog.pg_settings (name text, setting text, unit text, category text, short_desc text,
    extra_desc text, context text, vartype text, source text, min_val text, max_val text, enumvals text[],
    boot_val text, reset_val text, sourcefile text, sourceline int4, pending_restart bool);
CREATE TABLE pg_catalog.pg_tables (schemaname name, tablename name, tableowner name, tablespace name,
    hasindexes bool, hasrules bool, hastriggers bool, rowsecurity bool);

-- Kinds of object that Weir does not have.
CREATE TABLE pg_catalog.pg_aggregate (aggfnoid regproc, aggkind "char", aggnumdirectargs int2,
    aggtransfn regproc, aggfinalfn regproc, aggcombinefn regproc, aggserialfn regproc, aggdeserialfn regproc,
    aggmtransfn regproc, aggminvtransfn regproc, aggmfinalfn regproc, aggfinalextra bool, aggmfinalextra bool,
    aggfinalmodify "char", aggmfinalmodify "char", aggsortop oid, aggtranstype oid, aggtransspace int4,
    aggmtranstype oid, aggmtransspace int4, agginitval text, aggminitval text);
CREATE TABLE pg_catalog.pg_attrdef (oid oid, adrelid oid, adnum int2, adbin text);
CREATE TABLE pg_catalog.pg_auth_members (roleid oid, member oid, grantor oid, admin_option bool);
CREATE TABLE pg_catalog.pg_available_extensions (name name, default_version text, installed_version text,
    comment text);
CREATE TABLE pg_catalog.pg_cast (oid oid, castsource oid, casttarget oid, castfunc oid, castcontext "char",
    castmethod "char");
CREATE TABLE pg_catalog.pg_constraint (oid oid, conname name, connamespace oid, contype "char",
    condeferrable bool, condeferred bool, convalidated bool, conrelid oid, contypid oid, conindid oid,
    conparentid oid, confrelid oid, confupdtype "char", confdeltype "char", confmatchtype "char",
    conislocal bool, coninhcount int4, connoinherit bool, conkey int2[], confkey int2[], conpfeqop oid[],
    conppeqop oid[], conffeqop oid[], confdelsetcols int2[], conexclop oid[], conbin text);
CREATE TABLE pg_catalog.pg_conversion (oid oid, conname name, connamespace oid, conowner oid,
    conforencoding int4, contoencoding int4, conproc regproc, condefault bool);
CREATE TABLE pg_catalog.pg_db_role_setting (setdatabase oid, setrole oid, setconfig text[]);
CREATE TABLE pg_catalog.pg_default_acl (oid oid, defaclrole oid, defaclnamespace oid, defaclobjtype "char",
    defaclacl text[]);
CREATE TABLE pg_catalog.pg_depend (classid oid, objid oid, objsubid int4, refclassid oid, refobjid oid,
    refobjsubid int4, deptype "char");
CREATE TABLE pg_catalog.pg_enum (oid oid, enumtypid oid, enumsortorder float4, enumlabel name);
CREATE TABLE pg_catalog.pg_event_trigger (oid oid, evtname name, evtevent name, evtowner oid, evtfoid oid,
    evtenabled "char", evttags text[]);
CREATE TABLE pg_catalog.pg_extension (oid oid, extname name, extowner oid, extnamespace oid,
    extrelocatable bool, extversion text, extconfig oid[], extcondition text[]);
CREATE TABLE pg_catalog.pg_foreign_data_wrapper (oid oid, fdwname name, fdwowner oid, fdwhandler oid,
    fdwvalidator oid, fdwacl text[], fdwoptions text[]);
CREATE TABLE pg_catalog.pg_foreign_server (oid oid, srvname name, srvowner oid, srvfdw oid, srvtype text,
    srvversion text, srvacl text[], srvoptions text[]);
CREATE TABLE pg_catalog.pg_foreign_table (ftrelid oid, ftserver oid, ftoptions text[]);
CREATE TABLE pg_catalog.pg_index (indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2,
    indisunique bool, indnullsnotdistinct bool, indisprimary bool, indisexclusion bool, indimmediate bool,
    indisclustered bool, indisvalid bool, indcheckxmin bool, indisready bool, indislive bool,
    indisreplident bool, indkey int2vector, indcollation oidvector, indclass oidvector, indoption int2vector,
    indexprs text, indpred text);
CREATE TABLE pg_catalog.pg_indexes (schemaname name, tablename name, indexname name, tablespace name,
    indexdef text);
CREATE TABLE pg_catalog.pg_inherits (inhrelid oid, inhparent oid, inhseqno int4, inhdetachpending bool);
CREATE TABLE pg_catalog.pg_matviews (schemaname name, matviewname name, matviewowner name, tablespace name,
    hasindexes bool, ispopulated bool, definition text);
CREATE TABLE pg_catalog.pg_opclass (oid oid, opcmethod oid, opcname name, opcnamespace oid, opcowner oid,
    opcfamily oid, opcintype oid, opcdefault bool, opckeytype oid);
CREATE TABLE pg_catalog.pg_operator (oid oid, oprname name, oprnamespace oid, oprowner oid, oprkind "char",
    oprcanmerge bool, oprcanhash bool, oprleft oid, oprright oid, oprresult oid, oprcom oid, oprnegate oid,
    oprcode regproc, oprrest regproc, oprjoin regproc);
CREATE TABLE pg_catalog.pg_partitioned_table (partrelid oid, partstrat "char", partnatts int2, partdefid oid,
    partattrs int2vector, partclass oidvector, partcollation oidvector, partexprs text);
CREATE TABLE pg_catalog.pg_policy (oid oid, polname name, polrelid oid, polcmd "char", polpermissive bool,
    polroles oid[], polqual text, polwithcheck text);
CREATE TABLE pg_catalog.pg_publication (oid oid, pubname name, pubowner oid, puballtables bool, pubinsert bool,
    pubupdate bool, pubdelete bool, pubtruncate bool, pubviaroot bool);
CREATE TABLE pg_catalog.pg_publication_namespace (oid oid, pnpubid oid, pnnspid oid);
CREATE TABLE pg_catalog.pg_publication_rel (oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2vector);
CREATE TABLE pg_catalog.pg_range (rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid,
    rngsubopc oid, rngcanonical regproc, rngsubdiff regproc);
CREATE TABLE pg_catalog.pg_rewrite (oid oid, rulename name, ev_class oid, ev_type "char", ev_enabled "char",
    is_instead bool, ev_qual text, ev_action text);
CREATE TABLE pg_catalog.pg_sequence (seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8,
    seqmin int8, seqcache int8, seqcycle bool);
CREATE TABLE pg_catalog.pg_sequences (schemaname name, sequencename name, sequenceowner name, data_type regtype,
    start_value int8, min_value int8, max_value int8, increment_by int8, cycle bool, cache_size int8,
    last_value int8);
CREATE TABLE pg_catalog.pg_shdescription (objoid oid, classoid oid, description text);
CREATE TABLE pg_catalog.pg_stat_user_tables (relid oid, schemaname name, relname name, seq_scan int8,
    seq_tup_read int8, idx_scan int8, idx_tup_fetch int8, n_tup_ins int8, n_tup_upd int8, n_tup_del int8,
    n_tup_hot_upd int8, n_live_tup int8, n_dead_tup int8, n_mod_since_analyze int8, n_ins_since_vacuum int8,
    last_vacuum timestamptz, last_autovacuum timestamptz, last_analyze timestamptz,
    last_autoanalyze timestamptz, vacuum_count int8, autovacuum_count int8, analyze_count int8,
    autoanalyze_count int8);
CREATE TABLE pg_catalog.pg_statistic_ext (oid oid, stxrelid oid, stxname name, stxnamespace oid, stxowner oid,
    stxstattarget int4, stxkeys int2vector, stxkind "char"[], stxexprs text);
CREATE TABLE pg_catalog.pg_subscription (oid oid, subdbid oid, subskiplsn text, subname name, subowner oid,
    subenabled bool, subbinary bool, substream bool, subtwophasestate "char", subdisableonerr bool,
    subconninfo text, subslotname name, subsynccommit text, subpublications text[]);
CREATE TABLE pg_catalog.pg_trigger (oid oid, tgrelid oid, tgparentid oid, tgname name, tgfoid oid, tgtype int2,
    tgenabled "char", tgisinternal bool, tgconstrrelid oid, tgconstrindid oid, tgconstraint oid,
    tgdeferrable bool, tginitdeferred bool, tgnargs int2, tgattr int2vector, tgargs bytea, tgqual text,
    tgoldtable name, tgnewtable name);
CREATE TABLE pg_catalog.pg_views (schemaname name, viewname name, viewowner name, definition text);

-- The standard's views.
CREATE TABLE information_schema.schemata (catalog_name name, schema_name name, schema_owner name,
    default_character_set_catalog name, default_character_set_schema name, default_character_set_name name,
    sql_path varchar);
CREATE TABLE information_schema.tables (table_catalog name, table_schema name, table_name name,
    table_type varchar, self_referencing_column_name name, reference_generation varchar,
    user_defined_type_catalog name, user_defined_type_schema name, user_defined_type_name name,
    is_insertable_into varchar, is_typed varchar, commit_action varchar);
CREATE TABLE information_schema.columns (table_catalog name, table_schema name, table_name name,
    column_name name, ordinal_position int4, column_default varchar, is_nullable varchar, data_type varchar,
    character_maximum_length int4, character_octet_length int4, numeric_precision int4,
    numeric_precision_radix int4, numeric_scale int4, datetime_precision int4, interval_type varchar,
    interval_precision int4, character_set_catalog name, character_set_schema name, character_set_name name,
    collation_catalog name, collation_schema name, collation_name name, domain_catalog name, domain_schema name,
    domain_name name, udt_catalog name, udt_schema name, udt_name name, scope_catalog name, scope_schema name,
    scope_name name, maximum_cardinality int4, dtd_identifier name, is_self_referencing varchar,
    is_identity varchar, identity_generation varchar, identity_start varchar, identity_increment varchar,
    identity_maximum varchar, identity_minimum varchar, identity_cycle varchar, is_generated varchar,
    generation_expression varchar, is_updatable varchar);
CREATE TABLE information_schema.table_privileges (grantor name, grantee name, table_catalog name,
    table_schema name, table_name name, privilege_type varchar, is_grantable varchar, with_hierarchy varchar);
CREATE TABLE information_schema.character_sets (character_set_catalog name, character_set_schema name,
    character_set_name name, character_repertoire name, form_of_use name, default_collate_catalog name,
    default_collate_schema name, default_collate_name name);
CREATE TABLE information_schema.views (table_catalog name, table_schema name, table_name name,
    view_definition varchar, check_option varchar, is_updatable varchar, is_insertable_into varchar,
    is_trigger_updatable varchar, is_trigger_deletable varchar, is_trigger_insertable_into varchar);
CREATE TABLE information_schema.table_constraints (constraint_catalog name, constraint_schema name,
    constraint_name name, table_catalog name, table_schema name, table_name name, constraint_type varchar,
    is_deferrable varchar, initially_deferred varchar, enforced varchar, nulls_distinct varchar);
CREATE TABLE information_schema.key_column_usage (constraint_catalog name, constraint_schema name,
    constraint_name name, table_catalog name, table_schema name, table_name name, column_name name,
    ordinal_position int4, position_in_unique_constraint int4);
CREATE TABLE information_schema.constraint_column_usage (table_catalog name, table_schema name, table_name name,
    column_name name, constraint_catalog name, constraint_schema name, constraint_name name);
CREATE TABLE information_schema.referential_constraints (constraint_catalog name, constraint_schema name,
    constraint_name name, unique_constraint_catalog name, unique_constraint_schema name,
    unique_constraint_name name, match_option varchar, update_rule varchar, delete_rule varchar);
CREATE TABLE information_schema.check_constraints (constraint_catalog name, constraint_schema name,
    constraint_name name, check_clause varchar);
CREATE TABLE information_schema.sequences (sequence_catalog name, sequence_schema name, sequence_name name,
    data_type varchar, numeric_precision int4, numeric_precision_radix int4, numeric_scale int4,
    start_value varchar, minimum_value varchar, maximum_value varchar, increment varchar, cycle_option varchar);
CREATE TABLE information_schema.triggers (trigger_catalog name, trigger_schema name, trigger_name name,
    event_manipulation varchar, event_object_catalog name, event_object_schema name, event_object_table name,
    action_order int4, action_condition varchar, action_statement varchar, action_orientation varchar,
    action_timing varchar, action_reference_old_table name, action_reference_new_table name,
    action_reference_old_row name, action_reference_new_row name, created timestamptz);
CREATE TABLE information_schema.routines (specific_catalog name, specific_schema name, specific_name name,
    routine_catalog name, routine_schema name, routine_name name, routine_type varchar, data_type varchar,
    routine_body varchar, routine_definition varchar, external_language varchar);
