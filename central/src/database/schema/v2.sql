-- Version 2 of the store's schema. Beside these tables, four columns of version 1 take further values:
--   slice.aged is 3 for a row that retention has merged with its neighbours.
--   alarm.source is 0 for an alarm that central has raised.
--   change.writer is -1 for a row that is kept for the continuous query "/<name>" in its stream.
--   thinning.slice is negative for a period whose readings a migration has found damaged.
--
-- A table that is PARTITIONED has a partition on PostgreSQL for each value of `aged` and each month of `period`.

-- Version 1's readings are copied into segments when the store is opened, and these two tables are then dropped. With
-- new names, they cannot be written by a program of the first release that is still running.
ALTER TABLE sequence RENAME TO sequence_v1;
ALTER TABLE total RENAME TO total_v1;

-- The groups that are not compacted yet. A group is a device's readings in one period of one slice.
CREATE TABLE recent (
    source INTEGER NOT NULL,
    device INTEGER NOT NULL,
    period INTEGER NOT NULL,
    slice INTEGER NOT NULL,
    length INTEGER NOT NULL,
    weight INTEGER NOT NULL,        -- roughly the bytes of memory that the group takes when decoded
    content BLOB NOT NULL,
    PRIMARY KEY (device, period, slice)
) WITHOUT ROWID;
CREATE INDEX recent_by_source ON recent (source, period, slice);

-- The days, in milliseconds, that have recent groups to compact or segments to merge.
CREATE TABLE unsettled (
    source INTEGER NOT NULL,
    day INTEGER NOT NULL,
    due INTEGER NOT NULL,           -- when to do that
    deadline INTEGER NOT NULL,      -- how far further arrivals can put it off
    PRIMARY KEY (source, day)
) WITHOUT ROWID;
CREATE INDEX unsettled_by_due ON unsettled (due);

-- Compacted groups of one source, whose periods start in one day. Retention's hours have the slice -1, its days -2.
CREATE TABLE segment (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source INTEGER NOT NULL,
    day INTEGER NOT NULL,
    start INTEGER NOT NULL,         -- of the earliest period, in milliseconds
    stop INTEGER NOT NULL,          -- the latest end of a period
    longest_period INTEGER NOT NULL,
    first_slice INTEGER NOT NULL,
    last_slice INTEGER NOT NULL,
    periods INTEGER NOT NULL,       -- the number of different pairs of a period and a slice
    weight INTEGER NOT NULL,
    aged INTEGER NOT NULL           -- how far retention has taken the whole day: 1 to totals, 2 hours, 3 days
);
CREATE INDEX segment_by_source ON segment (source, day);
CREATE INDEX segment_by_age ON segment (aged, day);

-- One column of a segment. Here and in the next two tables, `subject` is the id of a series, or else the id of a device
-- with a minus sign. A series' chunk has its blocks, and a device's chunk has its groups' clocks.
CREATE TABLE chunk (
    subject INTEGER NOT NULL,
    period INTEGER NOT NULL,        -- the segment's day
    segment INTEGER NOT NULL,
    aged INTEGER NOT NULL,
    device INTEGER NOT NULL,
    start INTEGER NOT NULL,         -- the period and the slice of its first group
    slice INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (subject, period, segment, aged)
) PARTITIONED;
CREATE INDEX chunk_by_segment ON chunk (segment);

-- A segment's totals by hour. A row's period is the shortest that holds those which it adds up. A period that crosses
-- the edge of an hour has a row of its own, and one of an hour or more has none. Values count units of 10^exponent, and
-- are 0 for a device's rows.
CREATE TABLE hour_total (
    subject INTEGER NOT NULL,
    period INTEGER NOT NULL,
    segment INTEGER NOT NULL,
    part INTEGER NOT NULL,          -- tells apart rows that have the same start
    aged INTEGER NOT NULL,
    length INTEGER NOT NULL,
    exponent INTEGER NOT NULL,
    rounded INTEGER NOT NULL,
    count INTEGER NOT NULL,
    sum WIDE NOT NULL,
    min WIDE NOT NULL,
    max WIDE NOT NULL,
    PRIMARY KEY (subject, period, segment, part, aged)
) WITHOUT ROWID PARTITIONED;

-- The same by day, for periods of every length.
CREATE TABLE day_total (
    subject INTEGER NOT NULL,
    period INTEGER NOT NULL,
    segment INTEGER NOT NULL,
    part INTEGER NOT NULL,
    aged INTEGER NOT NULL,
    length INTEGER NOT NULL,
    exponent INTEGER NOT NULL,
    rounded INTEGER NOT NULL,
    count INTEGER NOT NULL,
    sum WIDE NOT NULL,
    min WIDE NOT NULL,
    max WIDE NOT NULL,
    PRIMARY KEY (subject, period, segment, part)
) WITHOUT ROWID;

-- Each deletion of readings from a source. It is kept for ever, as a record and to keep resent frames out.
CREATE TABLE deletion (
    id INTEGER PRIMARY KEY,
    source INTEGER NOT NULL,
    start INTEGER,                  -- the range that was asked for; null for an open end
    stop INTEGER,
    last_slice INTEGER NOT NULL,    -- slices with higher ids came later, and were left alone
    began INTEGER NOT NULL,
    earliest INTEGER,               -- the start of the first period that was deleted, and the end of the last
    latest INTEGER,
    readings INTEGER NOT NULL,
    finished INTEGER NOT NULL
);
CREATE INDEX deletion_by_source ON deletion (source);

-- How often devices, series or measures have been deleted, whose ids centrals keep in memory. It has one row at most.
CREATE TABLE id_removal (id INTEGER PRIMARY KEY, count INTEGER NOT NULL);

-- What is known of a gateway's link. A gateway of the first release has no report here.
CREATE TABLE link (
    gateway TEXT PRIMARY KEY,
    report BLOB,                    -- the link's part of its latest report
    duplicate_until INTEGER,        -- until then, two gateways are taken to have this id
    reported INTEGER                -- when its latest report came
);

-- The certificates of programs that may only subscribe. They are apart from the table `credential`, which has gateways'.
CREATE TABLE subscriber (
    fingerprint BLOB PRIMARY KEY,   -- SHA-256 of the client certificate
    name TEXT NOT NULL,
    common_name TEXT NOT NULL,      -- as the certificate has it
    filters TEXT NOT NULL,          -- the topic filters that it may read, one on each line
    revoked INTEGER NOT NULL
);

-- Times in which a gateway was not listening to its devices. They do not overlap.
CREATE TABLE unobserved (
    gateway TEXT NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    PRIMARY KEY (gateway, earliest)
) WITHOUT ROWID;

-- The pieces of messages that have not all arrived.
CREATE TABLE piece (
    source INTEGER NOT NULL,
    message INTEGER NOT NULL,
    start INTEGER NOT NULL,
    received INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (source, message, start)
);

-- The state of a chain of frames at the end of an import, for the import of the rest of the file.
CREATE TABLE import_chain (
    id INTEGER PRIMARY KEY,
    source INTEGER NOT NULL,
    state BLOB NOT NULL
);

-- The sinks of the leader's config, which pass readings on to other systems.
CREATE TABLE sink (name TEXT PRIMARY KEY, definition TEXT NOT NULL, progress TEXT NOT NULL);

-- How far a sink has come with a source. Without a row, it has sent nothing.
CREATE TABLE sink_cursor (
    sink TEXT NOT NULL,
    source INTEGER NOT NULL,
    frames INTEGER NOT NULL,        -- less than the source's number of frames while any is yet to be sent
    content TEXT NOT NULL,
    PRIMARY KEY (sink, source)
);

-- The newest value that a sink has sent of each of a device's measures.
CREATE TABLE sink_device (
    sink TEXT NOT NULL,
    device INTEGER NOT NULL,
    source INTEGER NOT NULL,
    stream TEXT NOT NULL,
    digest BLOB NOT NULL,           -- the device's, which is the same at every gateway
    latest INTEGER NOT NULL,        -- the time of the newest of the values
    content TEXT NOT NULL,
    PRIMARY KEY (sink, device)
);
CREATE INDEX sink_device_by_source ON sink_device (source, sink, device);
CREATE INDEX sink_device_by_digest ON sink_device (sink, stream, digest, latest);

-- What admins have said of a gateway, such as its labels.
CREATE TABLE profile (gateway TEXT PRIMARY KEY, content TEXT NOT NULL);

-- Streams, policies and budgets that are given to a target, which is an id, a label or all gateways.
CREATE TABLE assignment (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,             -- the stream's; empty for a budget
    target TEXT NOT NULL,
    content TEXT NOT NULL
);

-- What the assignments and the alarm rules last came to for a gateway.
CREATE TABLE site_plan (gateway TEXT PRIMARY KEY, content BLOB NOT NULL);

CREATE TABLE invitation (
    channel TEXT PRIMARY KEY,
    fingerprint BLOB,               -- of its client certificate
    content TEXT NOT NULL
);

-- Commands to devices, and questions to gateways.
CREATE TABLE request (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    gateway TEXT NOT NULL,
    key TEXT,                       -- the sender's own id for it
    is_open INTEGER NOT NULL,       -- the gateway may still be asked about it
    is_owed INTEGER NOT NULL,       -- its outcome is yet to be published
    content BLOB NOT NULL
);
CREATE INDEX request_by_key ON request (gateway, key);
CREATE INDEX request_open ON request (gateway, id) WHERE is_open = 1;
CREATE INDEX request_owed ON request (id) WHERE is_owed = 1;

CREATE TABLE audit (id INTEGER PRIMARY KEY AUTOINCREMENT, content TEXT NOT NULL);

CREATE TABLE alarm_rule (name TEXT PRIMARY KEY, is_of_query INTEGER NOT NULL, content TEXT NOT NULL);

-- For each raised alarm that is published, who has been told of it.
CREATE TABLE incident (key TEXT PRIMARY KEY, alarm INTEGER NOT NULL, content TEXT NOT NULL);

CREATE TABLE mute (alarm TEXT NOT NULL, target TEXT NOT NULL, stop INTEGER NOT NULL, PRIMARY KEY (alarm, target));

-- A webhook without a row gets plain JSON.
CREATE TABLE webhook_settings (webhook TEXT PRIMARY KEY, content TEXT NOT NULL);

-- The deployments that are for a decoder rather than the relay. All of a gateway's share one sequence of versions.
CREATE TABLE decoder_deployment (
    gateway TEXT NOT NULL,
    version INTEGER NOT NULL,
    decoder TEXT NOT NULL,
    PRIMARY KEY (gateway, version)
);
