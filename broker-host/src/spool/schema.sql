CREATE TABLE setting (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;

-- Checkpoints: what a slice was, or will be, run with. A new row is written only when something changes.
CREATE TABLE recipe (
    id INTEGER PRIMARY KEY,
    module BLOB NOT NULL,
    policy TEXT NOT NULL,
    state BLOB NOT NULL
);

CREATE TABLE stream (name TEXT PRIMARY KEY, recipe INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE run (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    run INTEGER NOT NULL,
    began INTEGER NOT NULL,
    volatile INTEGER NOT NULL,      -- journalled in memory
    position INTEGER NOT NULL,      -- where its next slice starts
    closed INTEGER NOT NULL,
    watermark INTEGER NOT NULL,
    UNIQUE (stream, run)
);

-- Delivered frames stay while there is room, to refill a central that was restored from a backup.
CREATE TABLE frame (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    run INTEGER NOT NULL,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    last INTEGER NOT NULL,
    delivered INTEGER NOT NULL,
    form INTEGER NOT NULL,          -- 0 as made, 1 coarsened to totals, 2 a tombstone
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    generation INTEGER,
    recipe INTEGER,
    watermark INTEGER,
    periodic INTEGER,
    bytes BLOB NOT NULL
);
CREATE INDEX frame_by_slice ON frame (stream, run, start);
CREATE INDEX frame_by_delivery ON frame (delivered, id);
CREATE INDEX frame_by_form ON frame (form, id) WHERE delivered = 0;
CREATE INDEX frame_by_recipe ON frame (recipe) WHERE recipe IS NOT NULL;

CREATE TABLE catalogue (
    stream TEXT NOT NULL,
    generation INTEGER NOT NULL,
    first INTEGER NOT NULL,
    additions BLOB NOT NULL,        -- a catalogue message
    PRIMARY KEY (stream, generation, first)
);

CREATE TABLE quarantine (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    arrival INTEGER NOT NULL,
    topic TEXT NOT NULL,
    payload BLOB NOT NULL,
    cause TEXT NOT NULL
);

-- Until central has heard them.
CREATE TABLE alarm (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (stream, body)
);

-- The bytes that count toward the spool's size, with 100 for each row's other columns.
CREATE TABLE usage (bytes INTEGER NOT NULL);
INSERT INTO usage VALUES (0);
CREATE TRIGGER frame_added AFTER INSERT ON frame BEGIN
    UPDATE usage SET bytes = bytes + 100 + length(new.bytes);
END;
CREATE TRIGGER frame_changed AFTER UPDATE OF bytes ON frame BEGIN
    UPDATE usage SET bytes = bytes + length(new.bytes) - length(old.bytes);
END;
CREATE TRIGGER frame_removed AFTER DELETE ON frame BEGIN
    UPDATE usage SET bytes = bytes - 100 - length(old.bytes);
END;
CREATE TRIGGER recipe_added AFTER INSERT ON recipe BEGIN
    UPDATE usage SET bytes = bytes + 100 + length(new.policy) + length(new.state);
END;
CREATE TRIGGER recipe_removed AFTER DELETE ON recipe BEGIN
    UPDATE usage SET bytes = bytes - 100 - length(old.policy) - length(old.state);
END;
