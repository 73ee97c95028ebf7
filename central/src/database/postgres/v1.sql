-- The tables and views that only PostgreSQL has: the cluster's members, and views for other programs.
-- A backup holds none of this.

CREATE TABLE weir_store (version BIGINT NOT NULL, round BIGINT NOT NULL, epoch BIGINT NOT NULL);
INSERT INTO weir_store VALUES (0, 0, 0);

CREATE TABLE central (
    term BIGSERIAL PRIMARY KEY,
    name BIGINT NOT NULL,
    alone BIGINT NOT NULL,
    renewed TIMESTAMPTZ NOT NULL
);

-- The views are for other programs too, and docs/scaling.md describes them.

CREATE VIEW centrals AS
SELECT term, to_hex(name) AS name, term = min(term) OVER () AS leads,
    renewed > now() - interval '15 seconds' AND EXISTS (
        SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database AND datname = current_database()
        WHERE locktype = 'advisory' AND classid = 1466263924 AND objid::bigint = term AND granted
    ) AS alive
FROM central;

CREATE VIEW totals AS
SELECT gateway, source.stream,
    -- jsonb cannot hold NUL, and one device's must not break the view.
    replace(replace(dimensions, '\\', '\u005c'), '\u0000', '\ufffd')::jsonb AS dimensions,
    measure.name AS measure, unit,
    timestamptz 'epoch' + period / 1000 * interval '1 second' + period % 1000 * interval '1 millisecond' AS time,
    length * interval '1 millisecond' AS length,
    count,
    sum * ('1e' || exponent)::numeric AS sum,
    min * ('1e' || exponent)::numeric AS min,
    max * ('1e' || exponent)::numeric AS max,
    rounded = 1 AS rounded,
    period AS time_ms
FROM total
JOIN series ON series.id = total.series
JOIN measure ON measure.id = series.measure AND measure.text = 0
JOIN device ON device.id = series.device AND device.source = total.source
JOIN source ON source.id = total.source;

CREATE VIEW streams AS
SELECT gateway, stream, state, to_timestamp(last_contact / 1000000000) AS last_contact, frames, frame_bytes, ledger::jsonb
FROM source JOIN gateway ON gateway.id = source.gateway;
