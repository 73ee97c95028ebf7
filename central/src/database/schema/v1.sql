-- Version 1 of the store's schema.
--
-- Times are nanoseconds since the Unix epoch, except periods and their lengths, which are in milliseconds.
-- This is SQLite's dialect with two more words, which each backend translates: WIDE is an integer of
-- 128 bits, and a table BY MONTH is partitioned by its period on PostgreSQL.

CREATE TABLE gateway (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,            -- online, offline, stopped, revoked or imported
    since INTEGER,
    last_contact INTEGER,
    report BLOB                     -- its latest report, as it was sent
);

CREATE TABLE credential (
    fingerprint BLOB PRIMARY KEY,   -- SHA-256 of the client certificate
    gateway TEXT NOT NULL,
    revoked INTEGER NOT NULL
);

-- One stream at one gateway.
CREATE TABLE source (
    id INTEGER PRIMARY KEY,
    gateway TEXT NOT NULL,
    stream TEXT NOT NULL,
    longest_period INTEGER NOT NULL DEFAULT 0,
    frames INTEGER NOT NULL DEFAULT 0,
    frame_bytes INTEGER NOT NULL DEFAULT 0,
    ledger TEXT NOT NULL DEFAULT '{}',
    running_policy TEXT,
    wanted_policy TEXT,             -- null: the gateway's config file
    wanted_version INTEGER NOT NULL DEFAULT 0,
    pinned INTEGER NOT NULL DEFAULT 0,
    sums TEXT NOT NULL DEFAULT '{}', -- usage figures over its frames, for the controller
    UNIQUE (stream, gateway)
);
CREATE INDEX source_by_gateway ON source (gateway);

CREATE TABLE notice (id INTEGER PRIMARY KEY, source INTEGER NOT NULL, time INTEGER NOT NULL, topic TEXT NOT NULL, cause TEXT NOT NULL, sample BLOB);
CREATE INDEX notice_by_source ON notice (source);

CREATE TABLE module (digest BLOB PRIMARY KEY, deflated BLOB NOT NULL);

CREATE TABLE deployment (
    gateway TEXT NOT NULL,
    version INTEGER NOT NULL,
    module BLOB,                    -- null: the built-in one
    signature BLOB,
    previous INTEGER,               -- the version that a rollback returns to
    PRIMARY KEY (gateway, version)
);

CREATE TABLE catalogue (
    source INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    first INTEGER NOT NULL,
    additions BLOB NOT NULL,        -- a catalogue message
    PRIMARY KEY (source, generation, first)
);

-- Frames that wait for their catalogue, and revisions that wait for their slice.
CREATE TABLE parked (
    source INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    run INTEGER NOT NULL,
    start INTEGER NOT NULL,
    frame BLOB NOT NULL
);
CREATE INDEX parked_by_source ON parked (source, start);

CREATE TABLE dimension (id INTEGER PRIMARY KEY, stream TEXT NOT NULL, name TEXT NOT NULL, UNIQUE (stream, name));

CREATE TABLE measure (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    name TEXT NOT NULL,
    text INTEGER NOT NULL,
    unit TEXT,
    UNIQUE (stream, name, text)
);

CREATE TABLE device (
    id INTEGER PRIMARY KEY,
    source INTEGER NOT NULL,
    dimensions TEXT NOT NULL,       -- a JSON object, sorted by name
    digest BLOB NOT NULL,           -- of the dimensions, which may be too long for an index
    UNIQUE (source, digest)
);

CREATE TABLE series (id INTEGER PRIMARY KEY, device INTEGER NOT NULL, measure INTEGER NOT NULL, UNIQUE (device, measure));

CREATE TABLE run (id INTEGER PRIMARY KEY, source INTEGER NOT NULL, run INTEGER NOT NULL, first_seen INTEGER NOT NULL, UNIQUE (source, run));

CREATE TABLE slice (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source INTEGER NOT NULL,
    run INTEGER NOT NULL,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    last INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    earliest INTEGER,               -- its first and last reading
    latest INTEGER,
    ledger TEXT NOT NULL,
    aged INTEGER NOT NULL,          -- by retention: 1 to totals, 2 into longer periods
    UNIQUE (source, run, start)
);
CREATE INDEX slice_by_age ON slice (aged, latest);

-- The positions of a run that are stored or known to be lost, merged.
CREATE TABLE span (
    source INTEGER NOT NULL,
    run INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    watermark INTEGER NOT NULL,     -- of the slice at its end
    closed INTEGER NOT NULL,
    PRIMARY KEY (source, run, start)
) WITHOUT ROWID;

CREATE TABLE loss (
    source INTEGER NOT NULL,
    run INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    positions INTEGER NOT NULL,     -- how many positions, and messages, no stored slice covers
    messages INTEGER NOT NULL,
    PRIMARY KEY (source, run, start)
) WITHOUT ROWID;

-- Slices of which the gateway kept only some messages, with the times that those may have had.
CREATE TABLE thinning (
    source INTEGER NOT NULL,
    slice INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    PRIMARY KEY (source, slice)
) WITHOUT ROWID;

-- A device's rows in one period of one slice. Retention's hours have the slice -1, and its days -2.
CREATE TABLE sequence (
    source INTEGER NOT NULL,
    device INTEGER NOT NULL,
    period INTEGER NOT NULL,
    slice INTEGER NOT NULL,
    length INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    clock BLOB NOT NULL,
    PRIMARY KEY (source, device, period, slice)
) BY MONTH;
CREATE INDEX sequence_hourly ON sequence (period) WHERE slice = -1;

-- Values count units of 10^exponent.
CREATE TABLE total (
    source INTEGER NOT NULL,
    series INTEGER NOT NULL,
    period INTEGER NOT NULL,
    slice INTEGER NOT NULL,
    part INTEGER NOT NULL,          -- above 0 only where values cannot share an exponent
    length INTEGER NOT NULL,
    exponent INTEGER NOT NULL,
    rounded INTEGER NOT NULL,
    count INTEGER NOT NULL,
    sum WIDE NOT NULL,
    min WIDE NOT NULL,
    max WIDE NOT NULL,
    items BLOB NOT NULL,
    PRIMARY KEY (source, series, period, slice, part)
) BY MONTH;

CREATE TABLE static_table (name TEXT PRIMARY KEY, content TEXT NOT NULL);

CREATE TABLE page (name TEXT PRIMARY KEY, definition TEXT NOT NULL);

CREATE TABLE continuous (name TEXT PRIMARY KEY, definition TEXT NOT NULL, next_end INTEGER NOT NULL, error TEXT, sizes TEXT, sharpening TEXT NOT NULL);

-- Times whose readings have changed since continuous queries last looked.
CREATE TABLE change (
    stream TEXT NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    writer INTEGER NOT NULL,        -- the transaction, where several can be open at once
    PRIMARY KEY (stream, start, stop, writer)
) WITHOUT ROWID;

-- Windows that are to be answered, or to be answered again.
CREATE TABLE due (query TEXT NOT NULL, stop INTEGER NOT NULL, not_before INTEGER NOT NULL, failed INTEGER NOT NULL, PRIMARY KEY (query, stop)) WITHOUT ROWID;

-- The latest result of each window of a continuous query.
CREATE TABLE result (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    query TEXT NOT NULL,
    stop INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    gist BLOB NOT NULL,             -- a digest of the rows and of whether they are complete
    has_rows INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (query, stop)
);
CREATE INDEX result_by_query ON result (query, id);

CREATE TABLE webhook (name TEXT PRIMARY KEY, url TEXT NOT NULL, error TEXT);

-- Webhook calls that have not succeeded yet.
CREATE TABLE call (
    result INTEGER PRIMARY KEY,
    webhook TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    not_before INTEGER NOT NULL
);
CREATE INDEX call_by_webhook ON call (webhook, result);

-- Budgets that were set at central. The pool, which gateways share, has the empty name.
CREATE TABLE budget (gateway TEXT PRIMARY KEY, budget TEXT NOT NULL, since INTEGER NOT NULL);

-- The controller's orders for a gateway, and what it remembers of it.
CREATE TABLE steering (gateway TEXT PRIMARY KEY, record BLOB NOT NULL);

CREATE TABLE decision (id INTEGER PRIMARY KEY, gateway TEXT NOT NULL, content TEXT NOT NULL);
CREATE INDEX decision_by_gateway ON decision (gateway, id);

-- The conflicts of the controller's last round.
CREATE TABLE clash (place INTEGER NOT NULL, content TEXT NOT NULL);

-- Requests for a round of the controller. A round is wanted while there is any row.
CREATE TABLE nudge (mark INTEGER NOT NULL);

CREATE TABLE alarm (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source INTEGER NOT NULL,
    digest BLOB NOT NULL,           -- of the content
    subject BLOB NOT NULL,          -- a digest of its name, series and limit
    content BLOB NOT NULL,
    received INTEGER NOT NULL,
    active INTEGER NOT NULL,
    published INTEGER NOT NULL,
    UNIQUE (source, digest)
);
CREATE INDEX alarm_active ON alarm (source, subject) WHERE active = 1;
CREATE INDEX alarm_unpublished ON alarm (id) WHERE published = 0;
