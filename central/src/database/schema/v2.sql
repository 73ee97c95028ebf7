-- Version 2 of the store's schema. Beside these tables, two columns of version 1 take a further value:
--   slice.aged is 3 for a row that retention has merged with its neighbours.
--   change.writer is -1 for a row that is kept for the continuous query "/<name>" in its stream.

-- What is known of a gateway's link. A gateway of the first release has no report here.
CREATE TABLE link (
    gateway TEXT PRIMARY KEY,
    report BLOB,                    -- the link's part of its latest report
    duplicate_until INTEGER         -- until then, two gateways are taken to have this id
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
