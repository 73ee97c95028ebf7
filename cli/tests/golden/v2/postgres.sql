SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA weir;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE weir.alarm (
    id bigint NOT NULL,
    source bigint NOT NULL,
    digest bytea NOT NULL,
    subject bytea NOT NULL,
    content bytea NOT NULL,
    received bigint NOT NULL,
    active bigint NOT NULL,
    published bigint NOT NULL
);
CREATE SEQUENCE weir.alarm_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.alarm_id_seq OWNED BY weir.alarm.id;
CREATE TABLE weir.alarm_rule (
    name text NOT NULL COLLATE pg_catalog."C",
    is_of_query bigint NOT NULL,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.assignment (
    id bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    target text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE weir.assignment_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.assignment_id_seq OWNED BY weir.assignment.id;
CREATE TABLE weir.audit (
    id bigint NOT NULL,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE weir.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.audit_id_seq OWNED BY weir.audit.id;
CREATE TABLE weir.period_total (
    source bigint NOT NULL,
    period bigint NOT NULL,
    segment bigint NOT NULL,
    aged bigint NOT NULL,
    length bigint NOT NULL,
    series_base bigint NOT NULL,
    min_base bigint NOT NULL,
    device_base bigint NOT NULL,
    unit_base integer NOT NULL,
    count_base integer NOT NULL,
    rows_base integer NOT NULL,
    blocks smallint NOT NULL,
    unit_at smallint NOT NULL,
    count_at smallint NOT NULL,
    min_at smallint NOT NULL,
    max_at smallint NOT NULL,
    sum_at smallint NOT NULL,
    block_bits smallint NOT NULL,
    groups smallint NOT NULL,
    rows_at smallint NOT NULL,
    group_bits smallint NOT NULL,
    bits bit varying NOT NULL
)
PARTITION BY LIST (aged);
CREATE TABLE weir.recent_period_total (
    source bigint NOT NULL,
    period bigint NOT NULL,
    slice bigint NOT NULL,
    length bigint NOT NULL,
    series_base bigint NOT NULL,
    min_base bigint NOT NULL,
    device_base bigint NOT NULL,
    unit_base integer NOT NULL,
    count_base integer NOT NULL,
    rows_base integer NOT NULL,
    blocks smallint NOT NULL,
    unit_at smallint NOT NULL,
    count_at smallint NOT NULL,
    min_at smallint NOT NULL,
    max_at smallint NOT NULL,
    sum_at smallint NOT NULL,
    block_bits smallint NOT NULL,
    groups smallint NOT NULL,
    rows_at smallint NOT NULL,
    group_bits smallint NOT NULL,
    bits bit varying NOT NULL
);
CREATE VIEW weir.packed_total AS
 SELECT both_tables.is_recent,
    both_tables.source,
    both_tables.period,
    both_tables.length,
    both_tables.series_base,
    both_tables.min_base,
    both_tables.device_base,
    both_tables.unit_base,
    both_tables.count_base,
    both_tables.rows_base,
    both_tables.blocks,
    both_tables.unit_at,
    both_tables.count_at,
    both_tables.min_at,
    both_tables.max_at,
    both_tables.sum_at,
    both_tables.block_bits,
    both_tables.groups,
    both_tables.rows_at,
    both_tables.group_bits,
    both_tables.bits,
    ((both_tables.max_at - both_tables.min_at) = 128) AS is_wide
   FROM ( SELECT true AS is_recent,
            recent_period_total.source,
            recent_period_total.period,
            recent_period_total.length,
            recent_period_total.series_base,
            recent_period_total.min_base,
            recent_period_total.device_base,
            recent_period_total.unit_base,
            recent_period_total.count_base,
            recent_period_total.rows_base,
            recent_period_total.blocks,
            recent_period_total.unit_at,
            recent_period_total.count_at,
            recent_period_total.min_at,
            recent_period_total.max_at,
            recent_period_total.sum_at,
            recent_period_total.block_bits,
            recent_period_total.groups,
            recent_period_total.rows_at,
            recent_period_total.group_bits,
            recent_period_total.bits
           FROM weir.recent_period_total
        UNION ALL
         SELECT false,
            period_total.source,
            period_total.period,
            period_total.length,
            period_total.series_base,
            period_total.min_base,
            period_total.device_base,
            period_total.unit_base,
            period_total.count_base,
            period_total.rows_base,
            period_total.blocks,
            period_total.unit_at,
            period_total.count_at,
            period_total.min_at,
            period_total.max_at,
            period_total.sum_at,
            period_total.block_bits,
            period_total.groups,
            period_total.rows_at,
            period_total.group_bits,
            period_total.bits
           FROM weir.period_total) both_tables;
CREATE VIEW weir.unpacked_block AS
 SELECT all_fields.is_recent,
    all_fields.is_wide,
    all_fields.blocks,
    all_fields.source,
    all_fields.period,
    all_fields.length,
    all_fields.subject,
    all_fields.unit,
    all_fields.count,
    all_fields.narrow_sum,
    all_fields.narrow_min,
    all_fields.narrow_max,
        CASE
            WHEN all_fields.is_wide THEN ((((("substring"((all_fields.bits)::"bit", (all_fields.start + all_fields.sum_at), 64))::bigint)::numeric * '18446744073709551616'::numeric) + ((("substring"((all_fields.bits)::"bit", ((all_fields.start + all_fields.sum_at) + 64), 32))::bigint)::numeric * ('4294967296'::bigint)::numeric)) + (("substring"((all_fields.bits)::"bit", ((all_fields.start + all_fields.sum_at) + 96), 32))::bigint)::numeric)
            ELSE (all_fields.narrow_sum)::numeric
        END AS sum,
        CASE
            WHEN all_fields.is_wide THEN ((((("substring"((all_fields.bits)::"bit", (all_fields.start + all_fields.min_at), 64))::bigint)::numeric * '18446744073709551616'::numeric) + ((("substring"((all_fields.bits)::"bit", ((all_fields.start + all_fields.min_at) + 64), 32))::bigint)::numeric * ('4294967296'::bigint)::numeric)) + (("substring"((all_fields.bits)::"bit", ((all_fields.start + all_fields.min_at) + 96), 32))::bigint)::numeric)
            ELSE (all_fields.narrow_min)::numeric
        END AS min,
        CASE
            WHEN all_fields.is_wide THEN ((((("substring"((all_fields.bits)::"bit", (all_fields.start + all_fields.max_at), 64))::bigint)::numeric * '18446744073709551616'::numeric) + ((("substring"((all_fields.bits)::"bit", ((all_fields.start + all_fields.max_at) + 64), 32))::bigint)::numeric * ('4294967296'::bigint)::numeric)) + (("substring"((all_fields.bits)::"bit", ((all_fields.start + all_fields.max_at) + 96), 32))::bigint)::numeric)
            ELSE (all_fields.narrow_max)::numeric
        END AS max
   FROM ( SELECT first_fields.is_recent,
            first_fields.source,
            first_fields.period,
            first_fields.length,
            first_fields.series_base,
            first_fields.min_base,
            first_fields.device_base,
            first_fields.unit_base,
            first_fields.count_base,
            first_fields.rows_base,
            first_fields.blocks,
            first_fields.unit_at,
            first_fields.count_at,
            first_fields.min_at,
            first_fields.max_at,
            first_fields.sum_at,
            first_fields.block_bits,
            first_fields.groups,
            first_fields.rows_at,
            first_fields.group_bits,
            first_fields.bits,
            first_fields.is_wide,
            first_fields.index,
            first_fields.start,
            first_fields.subject,
            first_fields.unit,
            first_fields.count,
            first_fields.narrow_min,
            (first_fields.narrow_min + ("substring"((first_fields.bits)::"bit", (first_fields.start + first_fields.max_at), ((first_fields.sum_at - first_fields.max_at))::integer))::bigint) AS narrow_max,
            ((first_fields.count * first_fields.narrow_min) + ("substring"((first_fields.bits)::"bit", (first_fields.start + first_fields.sum_at), ((first_fields.block_bits - first_fields.sum_at))::integer))::bigint) AS narrow_sum
           FROM ( SELECT records.is_recent,
                    records.source,
                    records.period,
                    records.length,
                    records.series_base,
                    records.min_base,
                    records.device_base,
                    records.unit_base,
                    records.count_base,
                    records.rows_base,
                    records.blocks,
                    records.unit_at,
                    records.count_at,
                    records.min_at,
                    records.max_at,
                    records.sum_at,
                    records.block_bits,
                    records.groups,
                    records.rows_at,
                    records.group_bits,
                    records.bits,
                    records.is_wide,
                    records.index,
                    records.start,
                        CASE
                            WHEN (records.unit_at = 0) THEN (records.series_base + records.index)
                            ELSE ((records.series_base + records.index) + ("substring"((records.bits)::"bit", records.start, (records.unit_at)::integer))::bigint)
                        END AS subject,
                        CASE
                            WHEN (records.count_at = records.unit_at) THEN (records.unit_base)::bigint
                            ELSE (records.unit_base + ("substring"((records.bits)::"bit", (records.start + records.unit_at), ((records.count_at - records.unit_at))::integer))::bigint)
                        END AS unit,
                        CASE
                            WHEN (records.min_at = records.count_at) THEN (records.count_base)::bigint
                            ELSE (records.count_base + ("substring"((records.bits)::"bit", (records.start + records.count_at), ((records.min_at - records.count_at))::integer))::bigint)
                        END AS count,
                    (records.min_base + ("substring"((records.bits)::"bit", (records.start + records.min_at), ((records.max_at - records.min_at))::integer))::bigint) AS narrow_min
                   FROM ( SELECT packed_total.is_recent,
                            packed_total.source,
                            packed_total.period,
                            packed_total.length,
                            packed_total.series_base,
                            packed_total.min_base,
                            packed_total.device_base,
                            packed_total.unit_base,
                            packed_total.count_base,
                            packed_total.rows_base,
                            packed_total.blocks,
                            packed_total.unit_at,
                            packed_total.count_at,
                            packed_total.min_at,
                            packed_total.max_at,
                            packed_total.sum_at,
                            packed_total.block_bits,
                            packed_total.groups,
                            packed_total.rows_at,
                            packed_total.group_bits,
                            packed_total.bits,
                            packed_total.is_wide,
                            index.index,
                            ((index.index * packed_total.block_bits) + 1) AS start
                           FROM weir.packed_total,
                            LATERAL generate_series(0, (packed_total.blocks - 1)) index(index)) records) first_fields) all_fields;
CREATE VIEW weir.block_total AS
 SELECT unpacked_block.is_recent,
    unpacked_block.source,
    unpacked_block.subject,
    unpacked_block.period,
    unpacked_block.length,
    (unpacked_block.unit >> 1) AS exponent,
    (unpacked_block.unit & (1)::bigint) AS rounded,
    unpacked_block.count,
    unpacked_block.sum,
    unpacked_block.min,
    unpacked_block.max
   FROM weir.unpacked_block
  WHERE (unpacked_block.blocks > 0);
CREATE TABLE weir.budget (
    gateway text NOT NULL COLLATE pg_catalog."C",
    budget text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL
);
CREATE TABLE weir.call (
    result bigint NOT NULL,
    webhook text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL COLLATE pg_catalog."C",
    attempts bigint NOT NULL,
    not_before bigint NOT NULL
);
CREATE TABLE weir.catalogue (
    source bigint NOT NULL,
    generation bigint NOT NULL,
    first bigint NOT NULL,
    additions bytea NOT NULL
);
CREATE TABLE weir.central (
    term bigint NOT NULL,
    name bigint NOT NULL,
    alone bigint NOT NULL,
    renewed timestamp with time zone NOT NULL
);
CREATE SEQUENCE weir.central_term_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.central_term_seq OWNED BY weir.central.term;
CREATE VIEW weir.centrals AS
 SELECT central.term,
    to_hex(central.name) AS name,
    (central.term = min(central.term) OVER ()) AS leads,
    ((central.renewed > (now() - '00:00:15'::interval)) AND (EXISTS ( SELECT
           FROM (pg_locks
             JOIN pg_database ON (((pg_database.oid = pg_locks.database) AND (pg_database.datname = current_database()))))
          WHERE ((pg_locks.locktype = 'advisory'::text) AND (pg_locks.classid = (1466263924)::oid) AND ((pg_locks.objid)::bigint = central.term) AND pg_locks.granted)))) AS alive
   FROM weir.central;
CREATE TABLE weir.change (
    stream text NOT NULL COLLATE pg_catalog."C",
    start bigint NOT NULL,
    stop bigint NOT NULL,
    writer bigint NOT NULL
);
CREATE TABLE weir.chunk (
    subject bigint NOT NULL,
    period bigint NOT NULL,
    segment bigint NOT NULL,
    aged bigint NOT NULL,
    device bigint NOT NULL,
    start bigint NOT NULL,
    slice bigint NOT NULL,
    stop bigint NOT NULL,
    content bytea NOT NULL
)
PARTITION BY LIST (aged);
CREATE TABLE weir.clash (
    place bigint NOT NULL,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.continuous (
    name text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C",
    next_end bigint NOT NULL,
    error text COLLATE pg_catalog."C",
    sizes text COLLATE pg_catalog."C",
    sharpening text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.credential (
    fingerprint bytea NOT NULL,
    gateway text NOT NULL COLLATE pg_catalog."C",
    revoked bigint NOT NULL
);
CREATE TABLE weir.day_total (
    subject bigint NOT NULL,
    period bigint NOT NULL,
    segment bigint NOT NULL,
    part bigint NOT NULL,
    aged bigint NOT NULL,
    length bigint NOT NULL,
    exponent bigint NOT NULL,
    rounded bigint NOT NULL,
    count bigint NOT NULL,
    sum numeric NOT NULL,
    min numeric NOT NULL,
    max numeric NOT NULL
);
CREATE TABLE weir.device (
    id bigint NOT NULL,
    source bigint NOT NULL,
    dimensions text NOT NULL COLLATE pg_catalog."C",
    digest bytea NOT NULL
);
CREATE TABLE weir.measure (
    id bigint NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    text bigint NOT NULL,
    unit text COLLATE pg_catalog."C"
);
CREATE TABLE weir.series (
    id bigint NOT NULL,
    device bigint NOT NULL,
    measure bigint NOT NULL
);
CREATE TABLE weir.source (
    id bigint NOT NULL,
    gateway text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    longest_period bigint DEFAULT 0 NOT NULL,
    frames bigint DEFAULT 0 NOT NULL,
    frame_bytes bigint DEFAULT 0 NOT NULL,
    ledger text DEFAULT '{}'::text NOT NULL COLLATE pg_catalog."C",
    running_policy text COLLATE pg_catalog."C",
    wanted_policy text COLLATE pg_catalog."C",
    wanted_version bigint DEFAULT 0 NOT NULL,
    pinned bigint DEFAULT 0 NOT NULL,
    sums text DEFAULT '{}'::text NOT NULL COLLATE pg_catalog."C"
);
CREATE VIEW weir.numeric_series AS
 SELECT series.id AS subject,
    device.source,
    source.gateway,
    source.stream,
    (replace(replace(device.dimensions, '\\'::text, '\u005c'::text), '\u0000'::text, '\ufffd'::text))::jsonb AS dimensions,
    measure.name AS measure,
    measure.unit
   FROM (((weir.series
     JOIN weir.measure ON (((measure.id = series.measure) AND (measure.text = 0))))
     JOIN weir.device ON ((device.id = series.device)))
     JOIN weir.source ON ((source.id = device.source)));
CREATE VIEW weir.daily_totals AS
 SELECT compacted_and_recent.gateway,
    compacted_and_recent.stream,
    compacted_and_recent.dimensions,
    compacted_and_recent.measure,
    compacted_and_recent.unit,
    (('1970-01-01 00:00:00+00'::timestamp with time zone + (((compacted_and_recent.period / 1000))::double precision * '00:00:01'::interval)) + (((compacted_and_recent.period % (1000)::bigint))::double precision * '00:00:00.001'::interval)) AS "time",
    ((compacted_and_recent.length)::double precision * '00:00:00.001'::interval) AS length,
    compacted_and_recent.count,
    (compacted_and_recent.sum * (('1e'::text || compacted_and_recent.exponent))::numeric) AS sum,
    (compacted_and_recent.min * (('1e'::text || compacted_and_recent.exponent))::numeric) AS min,
    (compacted_and_recent.max * (('1e'::text || compacted_and_recent.exponent))::numeric) AS max,
    (compacted_and_recent.rounded = 1) AS rounded,
    compacted_and_recent.period AS time_ms
   FROM ( SELECT numeric_series.subject,
            numeric_series.source,
            numeric_series.gateway,
            numeric_series.stream,
            numeric_series.dimensions,
            numeric_series.measure,
            numeric_series.unit,
            day_total.period,
            day_total.length,
            day_total.exponent,
            day_total.rounded,
            day_total.count,
            day_total.sum,
            day_total.min,
            day_total.max
           FROM (weir.day_total
             JOIN weir.numeric_series USING (subject))
        UNION ALL
         SELECT numeric_series.subject,
            numeric_series.source,
            numeric_series.gateway,
            numeric_series.stream,
            numeric_series.dimensions,
            numeric_series.measure,
            numeric_series.unit,
            block_total.period,
            block_total.length,
            block_total.exponent,
            block_total.rounded,
            block_total.count,
            block_total.sum,
            block_total.min,
            block_total.max
           FROM (weir.block_total
             JOIN weir.numeric_series USING (source, subject))
          WHERE block_total.is_recent) compacted_and_recent;
CREATE TABLE weir.decision (
    id bigint NOT NULL,
    gateway text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE weir.decision_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.decision_id_seq OWNED BY weir.decision.id;
CREATE TABLE weir.decoder_deployment (
    gateway text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    decoder text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.deletion (
    id bigint NOT NULL,
    source bigint NOT NULL,
    start bigint,
    stop bigint,
    last_slice bigint NOT NULL,
    began bigint NOT NULL,
    earliest bigint,
    latest bigint,
    readings bigint NOT NULL,
    finished bigint NOT NULL
);
CREATE SEQUENCE weir.deletion_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.deletion_id_seq OWNED BY weir.deletion.id;
CREATE TABLE weir.deployment (
    gateway text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    module bytea,
    signature bytea,
    previous bigint
);
CREATE SEQUENCE weir.device_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.device_id_seq OWNED BY weir.device.id;
CREATE TABLE weir.dimension (
    id bigint NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE weir.dimension_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.dimension_id_seq OWNED BY weir.dimension.id;
CREATE TABLE weir.due (
    query text NOT NULL COLLATE pg_catalog."C",
    stop bigint NOT NULL,
    not_before bigint NOT NULL,
    failed bigint NOT NULL
);
CREATE TABLE weir.gateway (
    id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    since bigint,
    last_contact bigint,
    report bytea
);
CREATE TABLE weir.hour_total (
    subject bigint NOT NULL,
    period bigint NOT NULL,
    segment bigint NOT NULL,
    part bigint NOT NULL,
    aged bigint NOT NULL,
    length bigint NOT NULL,
    exponent bigint NOT NULL,
    rounded bigint NOT NULL,
    count bigint NOT NULL,
    sum numeric NOT NULL,
    min numeric NOT NULL,
    max numeric NOT NULL
)
PARTITION BY LIST (aged);
CREATE VIEW weir.hourly_totals AS
 SELECT compacted_and_recent.gateway,
    compacted_and_recent.stream,
    compacted_and_recent.dimensions,
    compacted_and_recent.measure,
    compacted_and_recent.unit,
    (('1970-01-01 00:00:00+00'::timestamp with time zone + (((compacted_and_recent.period / 1000))::double precision * '00:00:01'::interval)) + (((compacted_and_recent.period % (1000)::bigint))::double precision * '00:00:00.001'::interval)) AS "time",
    ((compacted_and_recent.length)::double precision * '00:00:00.001'::interval) AS length,
    compacted_and_recent.count,
    (compacted_and_recent.sum * (('1e'::text || compacted_and_recent.exponent))::numeric) AS sum,
    (compacted_and_recent.min * (('1e'::text || compacted_and_recent.exponent))::numeric) AS min,
    (compacted_and_recent.max * (('1e'::text || compacted_and_recent.exponent))::numeric) AS max,
    (compacted_and_recent.rounded = 1) AS rounded,
    compacted_and_recent.period AS time_ms
   FROM ( SELECT numeric_series.subject,
            numeric_series.source,
            numeric_series.gateway,
            numeric_series.stream,
            numeric_series.dimensions,
            numeric_series.measure,
            numeric_series.unit,
            hour_total.period,
            hour_total.length,
            hour_total.exponent,
            hour_total.rounded,
            hour_total.count,
            hour_total.sum,
            hour_total.min,
            hour_total.max
           FROM (weir.hour_total
             JOIN weir.numeric_series USING (subject))
        UNION ALL
         SELECT numeric_series.subject,
            numeric_series.source,
            numeric_series.gateway,
            numeric_series.stream,
            numeric_series.dimensions,
            numeric_series.measure,
            numeric_series.unit,
            block_total.period,
            block_total.length,
            block_total.exponent,
            block_total.rounded,
            block_total.count,
            block_total.sum,
            block_total.min,
            block_total.max
           FROM (weir.block_total
             JOIN weir.numeric_series USING (source, subject))
          WHERE block_total.is_recent
        UNION ALL
         SELECT numeric_series.subject,
            numeric_series.source,
            numeric_series.gateway,
            numeric_series.stream,
            numeric_series.dimensions,
            numeric_series.measure,
            numeric_series.unit,
            block_total.period,
            block_total.length,
            block_total.exponent,
            block_total.rounded,
            block_total.count,
            block_total.sum,
            block_total.min,
            block_total.max
           FROM (weir.block_total
             JOIN weir.numeric_series USING (source, subject))
          WHERE ((NOT block_total.is_recent) AND (block_total.length >= 3600000))) compacted_and_recent;
CREATE TABLE weir.id_removal (
    id bigint NOT NULL,
    count bigint NOT NULL
);
CREATE SEQUENCE weir.id_removal_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.id_removal_id_seq OWNED BY weir.id_removal.id;
CREATE TABLE weir.import_chain (
    id bigint NOT NULL,
    source bigint NOT NULL,
    state bytea NOT NULL
);
CREATE SEQUENCE weir.import_chain_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.import_chain_id_seq OWNED BY weir.import_chain.id;
CREATE TABLE weir.incident (
    key text NOT NULL COLLATE pg_catalog."C",
    alarm bigint NOT NULL,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.invitation (
    channel text NOT NULL COLLATE pg_catalog."C",
    fingerprint bytea,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.link (
    gateway text NOT NULL COLLATE pg_catalog."C",
    report bytea,
    duplicate_until bigint,
    reported bigint
);
CREATE TABLE weir.loss (
    source bigint NOT NULL,
    run bigint NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL,
    positions bigint NOT NULL,
    messages bigint NOT NULL
);
CREATE SEQUENCE weir.measure_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.measure_id_seq OWNED BY weir.measure.id;
CREATE TABLE weir.module (
    digest bytea NOT NULL,
    deflated bytea NOT NULL
);
CREATE TABLE weir.mute (
    alarm text NOT NULL COLLATE pg_catalog."C",
    target text NOT NULL COLLATE pg_catalog."C",
    stop bigint NOT NULL
);
CREATE TABLE weir.notice (
    id bigint NOT NULL,
    source bigint NOT NULL,
    "time" bigint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    sample bytea
);
CREATE SEQUENCE weir.notice_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.notice_id_seq OWNED BY weir.notice.id;
CREATE TABLE weir.nudge (
    mark bigint NOT NULL
);
CREATE TABLE weir.page (
    name text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.parked (
    source bigint NOT NULL,
    generation bigint NOT NULL,
    run bigint NOT NULL,
    start bigint NOT NULL,
    frame bytea NOT NULL
);
CREATE TABLE weir.piece (
    source bigint NOT NULL,
    message bigint NOT NULL,
    start bigint NOT NULL,
    received bigint NOT NULL,
    bytes bytea NOT NULL
);
CREATE TABLE weir.profile (
    gateway text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.recent (
    source bigint NOT NULL,
    device bigint NOT NULL,
    period bigint NOT NULL,
    slice bigint NOT NULL,
    length bigint NOT NULL,
    weight bigint NOT NULL,
    content bytea NOT NULL
);
CREATE TABLE weir.request (
    id bigint NOT NULL,
    gateway text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    is_open bigint NOT NULL,
    is_owed bigint NOT NULL,
    content bytea NOT NULL
);
CREATE SEQUENCE weir.request_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.request_id_seq OWNED BY weir.request.id;
CREATE TABLE weir.result (
    id bigint NOT NULL,
    query text NOT NULL COLLATE pg_catalog."C",
    stop bigint NOT NULL,
    revision bigint NOT NULL,
    gist bytea NOT NULL,
    has_rows bigint NOT NULL,
    text text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE weir.result_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.result_id_seq OWNED BY weir.result.id;
CREATE TABLE weir.run (
    id bigint NOT NULL,
    source bigint NOT NULL,
    run bigint NOT NULL,
    first_seen bigint NOT NULL
);
CREATE SEQUENCE weir.run_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.run_id_seq OWNED BY weir.run.id;
CREATE TABLE weir.segment (
    id bigint NOT NULL,
    source bigint NOT NULL,
    day bigint NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    longest_period bigint NOT NULL,
    first_slice bigint NOT NULL,
    last_slice bigint NOT NULL,
    periods bigint NOT NULL,
    weight bigint NOT NULL,
    aged bigint NOT NULL
);
CREATE SEQUENCE weir.segment_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.segment_id_seq OWNED BY weir.segment.id;
CREATE SEQUENCE weir.series_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.series_id_seq OWNED BY weir.series.id;
CREATE TABLE weir.sink (
    name text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C",
    progress text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.sink_cursor (
    sink text NOT NULL COLLATE pg_catalog."C",
    source bigint NOT NULL,
    frames bigint NOT NULL,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.sink_device (
    sink text NOT NULL COLLATE pg_catalog."C",
    device bigint NOT NULL,
    source bigint NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    digest bytea NOT NULL,
    latest bigint NOT NULL,
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.site_plan (
    gateway text NOT NULL COLLATE pg_catalog."C",
    content bytea NOT NULL
);
CREATE TABLE weir.slice (
    id bigint NOT NULL,
    source bigint NOT NULL,
    run bigint NOT NULL,
    start bigint NOT NULL,
    length bigint NOT NULL,
    last bigint NOT NULL,
    generation bigint NOT NULL,
    earliest bigint,
    latest bigint,
    ledger text NOT NULL COLLATE pg_catalog."C",
    aged bigint NOT NULL
);
CREATE SEQUENCE weir.slice_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.slice_id_seq OWNED BY weir.slice.id;
CREATE SEQUENCE weir.source_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE weir.source_id_seq OWNED BY weir.source.id;
CREATE TABLE weir.span (
    source bigint NOT NULL,
    run bigint NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    watermark bigint NOT NULL,
    closed bigint NOT NULL
);
CREATE TABLE weir.static_table (
    name text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.steering (
    gateway text NOT NULL COLLATE pg_catalog."C",
    record bytea NOT NULL
);
CREATE VIEW weir.streams AS
 SELECT source.gateway,
    source.stream,
    gateway.state,
    to_timestamp(((gateway.last_contact / 1000000000))::double precision) AS last_contact,
    source.frames,
    source.frame_bytes,
    (source.ledger)::jsonb AS ledger
   FROM (weir.source
     JOIN weir.gateway ON ((gateway.id = source.gateway)));
CREATE TABLE weir.subscriber (
    fingerprint bytea NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    common_name text NOT NULL COLLATE pg_catalog."C",
    filters text NOT NULL COLLATE pg_catalog."C",
    revoked bigint NOT NULL
);
CREATE TABLE weir.thinning (
    source bigint NOT NULL,
    slice bigint NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL,
    messages bigint NOT NULL
);
CREATE VIEW weir.totals_v2 AS
 SELECT numeric_series.gateway,
    numeric_series.stream,
    numeric_series.dimensions,
    numeric_series.measure,
    numeric_series.unit,
    (('1970-01-01 00:00:00+00'::timestamp with time zone + (((block_total.period / 1000))::double precision * '00:00:01'::interval)) + (((block_total.period % (1000)::bigint))::double precision * '00:00:00.001'::interval)) AS "time",
    ((block_total.length)::double precision * '00:00:00.001'::interval) AS length,
    block_total.count,
    (block_total.sum * (('1e'::text || block_total.exponent))::numeric) AS sum,
    (block_total.min * (('1e'::text || block_total.exponent))::numeric) AS min,
    (block_total.max * (('1e'::text || block_total.exponent))::numeric) AS max,
    (block_total.rounded = 1) AS rounded,
    block_total.period AS time_ms
   FROM (weir.block_total
     JOIN weir.numeric_series USING (source, subject));
CREATE VIEW weir.totals AS
 SELECT totals_v2.gateway,
    totals_v2.stream,
    totals_v2.dimensions,
    totals_v2.measure,
    totals_v2.unit,
    totals_v2."time",
    totals_v2.length,
    totals_v2.count,
    totals_v2.sum,
    totals_v2.min,
    totals_v2.max,
    totals_v2.rounded,
    totals_v2.time_ms
   FROM weir.totals_v2;
CREATE TABLE weir.unobserved (
    gateway text NOT NULL COLLATE pg_catalog."C",
    earliest bigint NOT NULL,
    latest bigint NOT NULL
);
CREATE VIEW weir.unpacked_group AS
 SELECT records.is_recent,
    records.is_wide,
    records.source,
    records.period,
    records.length,
    (- ((records.device_base + records.index) + ("substring"((records.bits)::"bit", records.start, (records.rows_at)::integer))::bigint)) AS subject,
    0 AS unit,
    (records.rows_base + ("substring"((records.bits)::"bit", (records.start + records.rows_at), ((records.group_bits - records.rows_at))::integer))::bigint) AS count,
    0 AS narrow_sum,
    0 AS narrow_min,
    0 AS narrow_max,
    0 AS sum,
    0 AS min,
    0 AS max
   FROM ( SELECT packed_total.is_recent,
            packed_total.source,
            packed_total.period,
            packed_total.length,
            packed_total.series_base,
            packed_total.min_base,
            packed_total.device_base,
            packed_total.unit_base,
            packed_total.count_base,
            packed_total.rows_base,
            packed_total.blocks,
            packed_total.unit_at,
            packed_total.count_at,
            packed_total.min_at,
            packed_total.max_at,
            packed_total.sum_at,
            packed_total.block_bits,
            packed_total.groups,
            packed_total.rows_at,
            packed_total.group_bits,
            packed_total.bits,
            packed_total.is_wide,
            index.index,
            ((((packed_total.blocks)::integer * packed_total.block_bits) + (index.index * packed_total.group_bits)) + 1) AS start
           FROM weir.packed_total,
            LATERAL generate_series(0, (packed_total.groups - 1)) index(index)) records;
CREATE TABLE weir.unsettled (
    source bigint NOT NULL,
    day bigint NOT NULL,
    due bigint NOT NULL,
    deadline bigint NOT NULL
);
CREATE TABLE weir.webhook (
    name text NOT NULL COLLATE pg_catalog."C",
    url text NOT NULL COLLATE pg_catalog."C",
    error text COLLATE pg_catalog."C"
);
CREATE TABLE weir.webhook_settings (
    webhook text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE weir.weir_store (
    version bigint NOT NULL,
    round bigint NOT NULL,
    epoch bigint NOT NULL
);
ALTER TABLE ONLY weir.alarm ALTER COLUMN id SET DEFAULT nextval('weir.alarm_id_seq'::regclass);
ALTER TABLE ONLY weir.assignment ALTER COLUMN id SET DEFAULT nextval('weir.assignment_id_seq'::regclass);
ALTER TABLE ONLY weir.audit ALTER COLUMN id SET DEFAULT nextval('weir.audit_id_seq'::regclass);
ALTER TABLE ONLY weir.central ALTER COLUMN term SET DEFAULT nextval('weir.central_term_seq'::regclass);
ALTER TABLE ONLY weir.decision ALTER COLUMN id SET DEFAULT nextval('weir.decision_id_seq'::regclass);
ALTER TABLE ONLY weir.deletion ALTER COLUMN id SET DEFAULT nextval('weir.deletion_id_seq'::regclass);
ALTER TABLE ONLY weir.device ALTER COLUMN id SET DEFAULT nextval('weir.device_id_seq'::regclass);
ALTER TABLE ONLY weir.dimension ALTER COLUMN id SET DEFAULT nextval('weir.dimension_id_seq'::regclass);
ALTER TABLE ONLY weir.id_removal ALTER COLUMN id SET DEFAULT nextval('weir.id_removal_id_seq'::regclass);
ALTER TABLE ONLY weir.import_chain ALTER COLUMN id SET DEFAULT nextval('weir.import_chain_id_seq'::regclass);
ALTER TABLE ONLY weir.measure ALTER COLUMN id SET DEFAULT nextval('weir.measure_id_seq'::regclass);
ALTER TABLE ONLY weir.notice ALTER COLUMN id SET DEFAULT nextval('weir.notice_id_seq'::regclass);
ALTER TABLE ONLY weir.request ALTER COLUMN id SET DEFAULT nextval('weir.request_id_seq'::regclass);
ALTER TABLE ONLY weir.result ALTER COLUMN id SET DEFAULT nextval('weir.result_id_seq'::regclass);
ALTER TABLE ONLY weir.run ALTER COLUMN id SET DEFAULT nextval('weir.run_id_seq'::regclass);
ALTER TABLE ONLY weir.segment ALTER COLUMN id SET DEFAULT nextval('weir.segment_id_seq'::regclass);
ALTER TABLE ONLY weir.series ALTER COLUMN id SET DEFAULT nextval('weir.series_id_seq'::regclass);
ALTER TABLE ONLY weir.slice ALTER COLUMN id SET DEFAULT nextval('weir.slice_id_seq'::regclass);
ALTER TABLE ONLY weir.source ALTER COLUMN id SET DEFAULT nextval('weir.source_id_seq'::regclass);
INSERT INTO weir.alarm VALUES (1, 1, '\x05590a9208d5d7619febe0552ea0db5faa7a034265f1bba50ef0594911346c8b', '\x657b0cf7fd951c3af3f88d2a7844cd633e87b3f3dd4b42a2b52f35c81481bc56', '\x8201bf616e63616e79616d67766f6c746167656164818266646576696365627031616c826561626f766561306172f561741b17cb344fb05496806176653233312e396173006178a1616cf5ff', 1798781759019499589, 1, 1);
INSERT INTO weir.alarm VALUES (2, 1, '\x1fd20796f9906a81704c6d261cbf49bf0e9b73d8316db0d73949f99859936f75', '\x0a88340910dc97f71282bdd0558e0be4c92491761e2d915eeebb275f6a2565dc', '\x8201bf616e63616e79616d67766f6c746167656164818266646576696365627032616c826561626f766561306172f561741b17cb344fb0ed2d006176653233322e366173006178a1616cf5ff', 1798781759019499589, 1, 1);
INSERT INTO weir.alarm VALUES (3, 1, '\x6f40812f054b901431dc88415fbc608f7fff533bf92384761a395e20e1568a5c', '\xeda32d46ca6dbd30383ce91b86dfdec4b66761eef980d461eeed7ca2dd61e88f', '\x8201bf616e63616e79616d67766f6c746167656164818266646576696365627030616c826561626f766561306172f561741b17cb344fb185c3806176633232366173006178a1616cf5ff', 1798781759019499589, 1, 1);
INSERT INTO weir.audit VALUES (1, '{"time":1798781758925672741,"via":"http","user":null,"action":"PUT /api/v1/budget","details":"{\"budget\":\"1GB/month\"}","outcome":"done"}');
INSERT INTO weir.audit VALUES (2, '{"time":1798781758933137043,"via":"http","user":null,"action":"PUT /api/v1/tables/limits","details":null,"outcome":"done"}');
INSERT INTO weir.audit VALUES (3, '{"time":1798781758939377111,"via":"http","user":null,"action":"PUT /api/v1/queries/any","details":"{\"sql\":\"SELECT * FROM pump WHERE voltage > 0\",\"window\":\"1m\",\"alarm\":true}","outcome":"done"}');
INSERT INTO weir.budget VALUES ('', '1GB/month', 1798781758926342971);
INSERT INTO weir.catalogue VALUES (1, 3150209275, 0, '\x583337788c1f7fccd2a7f94ad14882e051cad68062598b907784009bcfbaf0f2c2a70e1b76e63a3623a105952658f52f421b682bcd');
INSERT INTO weir.continuous VALUES ('any', '{"sql":"SELECT * FROM pump WHERE voltage > 0","window":"1m","alarm":true}', 1798781760000000000, NULL, NULL, '{"halvings":0,"since":1798781760939939889,"narrow_results":0}');
INSERT INTO weir.decision VALUES (1, 'site-1', '{"time":"2027-01-01T05:35:58Z","gateway":"site-1","stream":null,"change":"a quota of 992 MB until the pool renews, then 1.00 GB a month","reason":"it joins the pool"}');
INSERT INTO weir.decision VALUES (2, 'site-1', '{"time":"2027-01-01T05:35:58Z","gateway":"site-1","stream":"pump","change":"alarms voltage > 0","reason":"any is an alarm"}');
INSERT INTO weir.device VALUES (1, 1, '{"device":"p0"}', '\xd38774dc50b70be6d4cf0d210f749d63');
INSERT INTO weir.device VALUES (2, 1, '{"device":"p1"}', '\x46ea368ba4a720fe56da4e44fb6aecf4');
INSERT INTO weir.device VALUES (3, 1, '{"device":"p2"}', '\x3c350d27d378e74b58cf4af2845ab33e');
INSERT INTO weir.dimension VALUES (1, 'pump', 'device');
INSERT INTO weir.gateway VALUES ('site-1', 'stopped', 1798781759092873578, 1798781759092873578, '\x8201a861621a58e956f7616e0461631aa7120990617665302e312e30616d19092b616f016167a361771b18f67c251b9d0000616c1a3b27f1af6173190416617381a7616e6470756d7061631a6cd3bb46616d58201bba467914f3f7d08e2b6f49d5835109bc0bd1db4d8f80382a1db4ea9f9b17f6617281831abbc460fb00f461771b18f67c251b9d0000616c1b017619cac6d94000617a1884');
INSERT INTO weir.incident VALUES ('1-657b0cf7fd951c3af3f88d2a', 1, '{"is_of_query":true,"event":"{\"alarm\":\"any\",\"id\":1,\"raised\":true,\"gateway\":\"site-1\",\"stream\":\"pump\",\"dimensions\":{\"device\":\"p1\"},\"measure\":\"voltage\",\"limit\":\"> 0\",\"value\":231.9,\"time\":\"2024-05-01T00:00:00.01Z\",\"received\":\"2027-01-01T05:35:59.019499589Z\",\"suppressed\":0,\"kind\":\"reading\",\"key\":\"1-657b0cf7fd951c3af3f88d2a\",\"summary\":\"any raised, late, at site-1 pump device=p1: voltage is 231.9 (limit > 0)\",\"late\":true}","notified":[],"held_back":[],"acknowledged":null}');
INSERT INTO weir.incident VALUES ('1-0a88340910dc97f71282bdd0', 2, '{"is_of_query":true,"event":"{\"alarm\":\"any\",\"id\":2,\"raised\":true,\"gateway\":\"site-1\",\"stream\":\"pump\",\"dimensions\":{\"device\":\"p2\"},\"measure\":\"voltage\",\"limit\":\"> 0\",\"value\":232.6,\"time\":\"2024-05-01T00:00:00.02Z\",\"received\":\"2027-01-01T05:35:59.019499589Z\",\"suppressed\":0,\"kind\":\"reading\",\"key\":\"1-0a88340910dc97f71282bdd0\",\"summary\":\"any raised, late, at site-1 pump device=p2: voltage is 232.6 (limit > 0)\",\"late\":true}","notified":[],"held_back":[],"acknowledged":null}');
INSERT INTO weir.incident VALUES ('1-eda32d46ca6dbd30383ce91b', 3, '{"is_of_query":true,"event":"{\"alarm\":\"any\",\"id\":3,\"raised\":true,\"gateway\":\"site-1\",\"stream\":\"pump\",\"dimensions\":{\"device\":\"p0\"},\"measure\":\"voltage\",\"limit\":\"> 0\",\"value\":226,\"time\":\"2024-05-01T00:00:00.03Z\",\"received\":\"2027-01-01T05:35:59.019499589Z\",\"suppressed\":0,\"kind\":\"reading\",\"key\":\"1-eda32d46ca6dbd30383ce91b\",\"summary\":\"any raised, late, at site-1 pump device=p0: voltage is 226 (limit > 0)\",\"late\":true}","notified":[],"held_back":[],"acknowledged":null}');
INSERT INTO weir.link VALUES ('site-1', '\x8201a2616b1903846168a5616419b69d616d1960796163186e61750061741a6b373b3f', NULL, 1798781759019499589);
INSERT INTO weir.measure VALUES (1, 'pump', 'flow', 0, NULL);
INSERT INTO weir.measure VALUES (2, 'pump', 'voltage', 0, NULL);
INSERT INTO weir.measure VALUES (3, 'pump', 'starts', 0, NULL);
INSERT INTO weir.recent VALUES (1, 1, 1714521600000, 1, 86400000, 13120, '\x01666c018087a70e660000020202020202020202020202020202020202020202020202020202020202020202020202020202020202020202020202020200020202020202020202020202020202020202020202020202020202020202020202020202020202020202020202020202020207669d17d20ce10d4b010409009003e402000000000000000000000000000b002f2c0711060504050f050d060e281e0204050c040304050f170605041502000a27160c0a2d010b150d170c1f034c0e0d0200668080808080808020a902a502b502010464000006000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000064640102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f30319601333435363738393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f60616263020356942363d004ab01013456020101010101020101010101020101010101020101010101020101010101020101010101020101010101020101010101010201010101010201010101010201010101010201010101010201010101010201010101010201000005002c28000000000005003f0008000201000203020900040103020004021c0e0102030407010302040307060200030c04010704000b040203090004010304050200070403000705060300');
INSERT INTO weir.recent VALUES (1, 2, 1714521600000, 1, 86400000, 13800, '\x01666c0180ade20466020606060606060606060606060606060606060606060606060606060606060606060006060606060606060606060606060606060606060606060606060606060606060606060606060606060606060606060606060006060606060606060606060606060606080766b9178e0ddf2153010409009003f202000000000000000000000000000300371a10110e04050f05040e0604050403161e0d1e040e060e0417040c040a02150b03040c020a2d010b0403160506040c05160c3a050d0e040203589423638a01b3010134580001020101010101020101010101020101010101020101010101020101010101010201010101010201010101010201010101010201010101010201010101010201010101010201010101010102010101010102010101010101000005002c280000000000050045080603040104010400040302010302040002010203040003020306020407000100040604060203050103010403090306020402050604070300090305020a030703010700080200668280808080808020a90266b602010464000006000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000064000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f20850122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f505152b7015455565758595a5b5c5d5e5f60616263');
INSERT INTO weir.recent VALUES (1, 3, 1714521600000, 1, 86400000, 13656, '\x01666c0180ade204660406060606060606060606060606060606000606060606060606060606060606060606060606060606060606060606060606060606060606060606060606060606060606000606060606060606060606060606060606060606060606060606060606060606060e0766bf17ed0cb92a57010409009003ea020000000000000000000000000005003b1a071107050d180504320c041e0203050403040304060506170f05040304030a150415040c02013f010b0c0d1704030d05040316030405160516050203589423639203ac010134580001010102010101010102010101010101020101010101020101010101020101010101020101010101020101010101020101010101020101010101010201010101010201010101010201010101010201010101010201010101000005002c28000000000005003e0301020401090203000103050d0208010300020300020b020e000103040304030701090d0501040002050c030109050200070602040305040009010c01070200668480808080808020a90265b502010464000006000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000064000102030405060708090a0b0c0d0e0f741112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f4041a601434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f60616263');
INSERT INTO weir.recent_period_total VALUES (1, 1714521600000, 1, 86400000, 1, -1504, 1, -4, 86, 102, 9, 0, 3, 8, 62, 73, 90, 3, 0, 0, B'000100000000000000000000000000000000000000000000000000000100011100101001010011111011100101100100001000000000000000000000000000000000000000000101111000000010010100100011101010011000010000000000000000000000000000000000000000000000001110101010100000110001100001000111001001000100000000000000000000000000000000000000000000000000000000111101000111010100010111011010010000100000000000000000000000000000000000000000001110101010100000110001100001000101001001100100001000000000000000000000000000000000000000000101111000010010010100100011101101011110000100000000000000000000000000000000000000000000000000000000001100110110110011110100011010010000100000000000000000000000000000000000000000001110101010100000110001100001000111001101100100001000000000000000000000000000000000000000000101111000100010010100100011101011111000000000');
INSERT INTO weir.result VALUES (1, 'any', -1, 0, '\x', 1, '{"alarm":"any","id":1,"raised":true,"gateway":"site-1","stream":"pump","dimensions":{"device":"p1"},"measure":"voltage","limit":"> 0","value":231.9,"time":"2024-05-01T00:00:00.01Z","received":"2027-01-01T05:35:59.019499589Z","suppressed":0,"kind":"reading","key":"1-657b0cf7fd951c3af3f88d2a","summary":"any raised, late, at site-1 pump device=p1: voltage is 231.9 (limit > 0)","late":true}');
INSERT INTO weir.result VALUES (2, 'any', -2, 0, '\x', 1, '{"alarm":"any","id":2,"raised":true,"gateway":"site-1","stream":"pump","dimensions":{"device":"p2"},"measure":"voltage","limit":"> 0","value":232.6,"time":"2024-05-01T00:00:00.02Z","received":"2027-01-01T05:35:59.019499589Z","suppressed":0,"kind":"reading","key":"1-0a88340910dc97f71282bdd0","summary":"any raised, late, at site-1 pump device=p2: voltage is 232.6 (limit > 0)","late":true}');
INSERT INTO weir.result VALUES (3, 'any', -3, 0, '\x', 1, '{"alarm":"any","id":3,"raised":true,"gateway":"site-1","stream":"pump","dimensions":{"device":"p0"},"measure":"voltage","limit":"> 0","value":226,"time":"2024-05-01T00:00:00.03Z","received":"2027-01-01T05:35:59.019499589Z","suppressed":0,"kind":"reading","key":"1-eda32d46ca6dbd30383ce91b","summary":"any raised, late, at site-1 pump device=p0: voltage is 226 (limit > 0)","late":true}');
INSERT INTO weir.run VALUES (1, 1, 3150209275, 1798781758880392778);
INSERT INTO weir.series VALUES (1, 1, 1);
INSERT INTO weir.series VALUES (2, 1, 3);
INSERT INTO weir.series VALUES (3, 1, 2);
INSERT INTO weir.series VALUES (4, 2, 1);
INSERT INTO weir.series VALUES (5, 2, 2);
INSERT INTO weir.series VALUES (6, 2, 3);
INSERT INTO weir.series VALUES (7, 3, 1);
INSERT INTO weir.series VALUES (8, 3, 2);
INSERT INTO weir.series VALUES (9, 3, 3);
INSERT INTO weir.slice VALUES (1, 1, 3150209275, 0, 306, 1, 3150209275, 1714521600000000000, 1714521602990000000, '{"counted":306}', 0);
INSERT INTO weir.source VALUES (1, 'site-1', 'pump', 86400000, 1, 332, '{"counted":306}', 'name = "pump"
period = "1d"
topic = "sdm/pump/{device}"
[tolerance]
flow = 1
voltage = "0.5%"
', NULL, 0, 0, '{"billed":657,"frames":1,"series":9,"readings":874,"covered":86400.0,"item_bytes":0.0,"item_readings":0.0,"fineness":0.0,"since":1798695359020000000,"until":1798781759020000000}');
INSERT INTO weir.span VALUES (1, 3150209275, 0, 307, 1798781759020000000, 1);
INSERT INTO weir.static_table VALUES ('limits', '{"name":"limits","columns":[{"name":"device","kind":"text"},{"name":"most","kind":"number"}],"rows":[["p1","7"]]}');
INSERT INTO weir.steering VALUES ('site-1', '\x8201a3657374656572a36176016167a26162693147422f6d6f6e74686171a361771b18f67c251b9d0000616c1a3b27f1af6173006173a16470756d70a1616181a3646e616d6563616e79676d65617375726567766f6c746167656561626f7665613067686f6c64696e67a66677696e646f771b18f67c251b9d0000646d6f73741a3b27f1af6a6d6f73745f6c617465721a3b9aca00687265706f727465641904166b62696c6c65645f7468656e1902916969735f6d656d626572f56773747265616d73a16470756d70a2656761756765a4646c6f6164a566736572696573f948806872656164696e6773fb3f84b78fbd4018466a6974656d5f6279746573f938006d7370617273655f6672616d6573f66969735f737465616479f4636167651b00004e94914f0000647365656eaa6662696c6c6564190291666672616d65730166736572696573096872656164696e677319036a67636f7665726564fa47a8c0006a6974656d5f6279746573f900006d6974656d5f72656164696e6773f900006866696e656e657373f900006573696e63651b18f63fe62d87e30065756e74696c1b18f68e7abed6e30064726561641b18f68e7ac350f75765736c61636ba369707265636973696f6e006564656c617900686365696c696e6773f4');
INSERT INTO weir.unsettled VALUES (1, 1714521600000, 1798781849087013637, 1798868159087013637);
INSERT INTO weir.weir_store VALUES (2, 0, 0);
SELECT pg_catalog.setval('weir.alarm_id_seq', 4, false);
SELECT pg_catalog.setval('weir.assignment_id_seq', 1, false);
SELECT pg_catalog.setval('weir.audit_id_seq', 4, false);
SELECT pg_catalog.setval('weir.central_term_seq', 1, false);
SELECT pg_catalog.setval('weir.decision_id_seq', 3, false);
SELECT pg_catalog.setval('weir.deletion_id_seq', 1, false);
SELECT pg_catalog.setval('weir.device_id_seq', 4, false);
SELECT pg_catalog.setval('weir.dimension_id_seq', 2, false);
SELECT pg_catalog.setval('weir.id_removal_id_seq', 1, false);
SELECT pg_catalog.setval('weir.import_chain_id_seq', 1, false);
SELECT pg_catalog.setval('weir.measure_id_seq', 4, false);
SELECT pg_catalog.setval('weir.notice_id_seq', 1, false);
SELECT pg_catalog.setval('weir.request_id_seq', 1, false);
SELECT pg_catalog.setval('weir.result_id_seq', 4, false);
SELECT pg_catalog.setval('weir.run_id_seq', 2, false);
SELECT pg_catalog.setval('weir.segment_id_seq', 1, false);
SELECT pg_catalog.setval('weir.series_id_seq', 10, false);
SELECT pg_catalog.setval('weir.slice_id_seq', 2, false);
SELECT pg_catalog.setval('weir.source_id_seq', 2, false);
ALTER TABLE ONLY weir.alarm
    ADD CONSTRAINT alarm_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.alarm_rule
    ADD CONSTRAINT alarm_rule_pkey PRIMARY KEY (name);
ALTER TABLE ONLY weir.alarm
    ADD CONSTRAINT alarm_source_digest_key UNIQUE (source, digest);
ALTER TABLE ONLY weir.assignment
    ADD CONSTRAINT assignment_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.budget
    ADD CONSTRAINT budget_pkey PRIMARY KEY (gateway);
ALTER TABLE ONLY weir.call
    ADD CONSTRAINT call_pkey PRIMARY KEY (result);
ALTER TABLE ONLY weir.catalogue
    ADD CONSTRAINT catalogue_pkey PRIMARY KEY (source, generation, first);
ALTER TABLE ONLY weir.central
    ADD CONSTRAINT central_pkey PRIMARY KEY (term);
ALTER TABLE ONLY weir.change
    ADD CONSTRAINT change_pkey PRIMARY KEY (stream, start, stop, writer);
ALTER TABLE ONLY weir.chunk
    ADD CONSTRAINT chunk_pkey PRIMARY KEY (subject, period, segment, aged);
ALTER TABLE ONLY weir.continuous
    ADD CONSTRAINT continuous_pkey PRIMARY KEY (name);
ALTER TABLE ONLY weir.credential
    ADD CONSTRAINT credential_pkey PRIMARY KEY (fingerprint);
ALTER TABLE ONLY weir.day_total
    ADD CONSTRAINT day_total_pkey PRIMARY KEY (subject, period, segment, part);
ALTER TABLE ONLY weir.decision
    ADD CONSTRAINT decision_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.decoder_deployment
    ADD CONSTRAINT decoder_deployment_pkey PRIMARY KEY (gateway, version);
ALTER TABLE ONLY weir.deletion
    ADD CONSTRAINT deletion_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.deployment
    ADD CONSTRAINT deployment_pkey PRIMARY KEY (gateway, version);
ALTER TABLE ONLY weir.device
    ADD CONSTRAINT device_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.device
    ADD CONSTRAINT device_source_digest_key UNIQUE (source, digest);
ALTER TABLE ONLY weir.dimension
    ADD CONSTRAINT dimension_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.dimension
    ADD CONSTRAINT dimension_stream_name_key UNIQUE (stream, name);
ALTER TABLE ONLY weir.due
    ADD CONSTRAINT due_pkey PRIMARY KEY (query, stop);
ALTER TABLE ONLY weir.gateway
    ADD CONSTRAINT gateway_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.hour_total
    ADD CONSTRAINT hour_total_pkey PRIMARY KEY (subject, period, segment, part, aged);
ALTER TABLE ONLY weir.id_removal
    ADD CONSTRAINT id_removal_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.import_chain
    ADD CONSTRAINT import_chain_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.incident
    ADD CONSTRAINT incident_pkey PRIMARY KEY (key);
ALTER TABLE ONLY weir.invitation
    ADD CONSTRAINT invitation_pkey PRIMARY KEY (channel);
ALTER TABLE ONLY weir.link
    ADD CONSTRAINT link_pkey PRIMARY KEY (gateway);
ALTER TABLE ONLY weir.loss
    ADD CONSTRAINT loss_pkey PRIMARY KEY (source, run, start);
ALTER TABLE ONLY weir.measure
    ADD CONSTRAINT measure_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.measure
    ADD CONSTRAINT measure_stream_name_text_key UNIQUE (stream, name, text);
ALTER TABLE ONLY weir.module
    ADD CONSTRAINT module_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY weir.mute
    ADD CONSTRAINT mute_pkey PRIMARY KEY (alarm, target);
ALTER TABLE ONLY weir.notice
    ADD CONSTRAINT notice_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.page
    ADD CONSTRAINT page_pkey PRIMARY KEY (name);
ALTER TABLE ONLY weir.piece
    ADD CONSTRAINT piece_pkey PRIMARY KEY (source, message, start);
ALTER TABLE ONLY weir.profile
    ADD CONSTRAINT profile_pkey PRIMARY KEY (gateway);
ALTER TABLE ONLY weir.recent
    ADD CONSTRAINT recent_pkey PRIMARY KEY (device, period, slice);
ALTER TABLE ONLY weir.request
    ADD CONSTRAINT request_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.result
    ADD CONSTRAINT result_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.result
    ADD CONSTRAINT result_query_stop_key UNIQUE (query, stop);
ALTER TABLE ONLY weir.run
    ADD CONSTRAINT run_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.run
    ADD CONSTRAINT run_source_run_key UNIQUE (source, run);
ALTER TABLE ONLY weir.segment
    ADD CONSTRAINT segment_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.series
    ADD CONSTRAINT series_device_measure_key UNIQUE (device, measure);
ALTER TABLE ONLY weir.series
    ADD CONSTRAINT series_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.sink_cursor
    ADD CONSTRAINT sink_cursor_pkey PRIMARY KEY (sink, source);
ALTER TABLE ONLY weir.sink_device
    ADD CONSTRAINT sink_device_pkey PRIMARY KEY (sink, device);
ALTER TABLE ONLY weir.sink
    ADD CONSTRAINT sink_pkey PRIMARY KEY (name);
ALTER TABLE ONLY weir.site_plan
    ADD CONSTRAINT site_plan_pkey PRIMARY KEY (gateway);
ALTER TABLE ONLY weir.slice
    ADD CONSTRAINT slice_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.slice
    ADD CONSTRAINT slice_source_run_start_key UNIQUE (source, run, start);
ALTER TABLE ONLY weir.source
    ADD CONSTRAINT source_pkey PRIMARY KEY (id);
ALTER TABLE ONLY weir.source
    ADD CONSTRAINT source_stream_gateway_key UNIQUE (stream, gateway);
ALTER TABLE ONLY weir.span
    ADD CONSTRAINT span_pkey PRIMARY KEY (source, run, start);
ALTER TABLE ONLY weir.static_table
    ADD CONSTRAINT static_table_pkey PRIMARY KEY (name);
ALTER TABLE ONLY weir.steering
    ADD CONSTRAINT steering_pkey PRIMARY KEY (gateway);
ALTER TABLE ONLY weir.subscriber
    ADD CONSTRAINT subscriber_pkey PRIMARY KEY (fingerprint);
ALTER TABLE ONLY weir.thinning
    ADD CONSTRAINT thinning_pkey PRIMARY KEY (source, slice);
ALTER TABLE ONLY weir.unobserved
    ADD CONSTRAINT unobserved_pkey PRIMARY KEY (gateway, earliest);
ALTER TABLE ONLY weir.unsettled
    ADD CONSTRAINT unsettled_pkey PRIMARY KEY (source, day);
ALTER TABLE ONLY weir.webhook
    ADD CONSTRAINT webhook_pkey PRIMARY KEY (name);
ALTER TABLE ONLY weir.webhook_settings
    ADD CONSTRAINT webhook_settings_pkey PRIMARY KEY (webhook);
CREATE INDEX alarm_active ON weir.alarm USING btree (source, subject) WHERE (active = 1);
CREATE INDEX alarm_unpublished ON weir.alarm USING btree (id) WHERE (published = 0);
CREATE INDEX call_by_webhook ON weir.call USING btree (webhook, result);
CREATE INDEX chunk_by_segment ON ONLY weir.chunk USING btree (segment);
CREATE INDEX decision_by_gateway ON weir.decision USING btree (gateway, id);
CREATE INDEX deletion_by_source ON weir.deletion USING btree (source);
CREATE INDEX notice_by_source ON weir.notice USING btree (source);
CREATE INDEX parked_by_source ON weir.parked USING btree (source, start);
CREATE INDEX period_total_by_source ON ONLY weir.period_total USING btree (source, period);
CREATE INDEX period_total_by_time ON ONLY weir.period_total USING btree (period) WHERE (blocks > 0);
CREATE INDEX period_total_long ON ONLY weir.period_total USING btree (source, period) WHERE (length >= 3600000);
CREATE INDEX recent_by_source ON weir.recent USING btree (source, period, slice);
CREATE INDEX recent_period_total_by_source ON weir.recent_period_total USING btree (source, period);
CREATE INDEX request_by_key ON weir.request USING btree (gateway, key);
CREATE INDEX request_open ON weir.request USING btree (gateway, id) WHERE (is_open = 1);
CREATE INDEX request_owed ON weir.request USING btree (id) WHERE (is_owed = 1);
CREATE INDEX result_by_query ON weir.result USING btree (query, id);
CREATE INDEX segment_by_age ON weir.segment USING btree (aged, day);
CREATE INDEX segment_by_source ON weir.segment USING btree (source, day);
CREATE INDEX sink_device_by_digest ON weir.sink_device USING btree (sink, stream, digest, latest);
CREATE INDEX sink_device_by_source ON weir.sink_device USING btree (source, sink, device);
CREATE INDEX slice_by_age ON weir.slice USING btree (aged, latest);
CREATE INDEX source_by_gateway ON weir.source USING btree (gateway);
CREATE INDEX unsettled_by_due ON weir.unsettled USING btree (due);