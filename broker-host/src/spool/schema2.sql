-- What version 2 changes in schema.sql.

-- A recipe's policy and state are `packed` together, as a delta from those of `parent` if it has one.
-- `policy` and `state` are then empty. Rows from version 1 have none of these columns, and count
-- toward no size: filling one in would write every state again, for which the disk may have no room.
ALTER TABLE recipe ADD COLUMN stream TEXT;
ALTER TABLE recipe ADD COLUMN parent INTEGER;
ALTER TABLE recipe ADD COLUMN packed BLOB;
-- The digest of the decoder that `packed` names, so that its file is kept.
ALTER TABLE recipe ADD COLUMN decoder BLOB;
CREATE INDEX recipe_by_stream ON recipe (stream, id);

-- What is needed to run a slice again. It is kept for as long as the journal holds the slice,
-- whatever becomes of its frame, and counts toward the journal's size and not the spool's.
CREATE TABLE slice (
    stream TEXT NOT NULL,
    run INTEGER NOT NULL,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    last INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    recipe INTEGER NOT NULL,
    watermark INTEGER NOT NULL,
    periodic INTEGER NOT NULL,
    quarantined TEXT NOT NULL,      -- the positions that the module was not given, apart by spaces
    PRIMARY KEY (stream, run, start)
) WITHOUT ROWID;
INSERT OR REPLACE INTO slice
SELECT stream, run, start, length, last, generation, recipe, watermark, periodic, '' FROM frame WHERE recipe IS NOT NULL;

-- The frame's own `recipe`, `watermark` and `periodic` are left unused, for the same reason.
DROP INDEX frame_by_recipe;
-- A frame that central has refused counts as delivered. `refusals` is 1 while it may be offered once
-- more, 2 while it is, and 3 if it was refused again.
ALTER TABLE frame ADD COLUMN refusals INTEGER NOT NULL DEFAULT 0;

DROP TRIGGER recipe_added;
DROP TRIGGER recipe_removed;
UPDATE usage SET bytes = (SELECT coalesce(sum(100 + length(bytes)), 0) FROM frame);

-- The bytes of each stream's recipes and slices, with 60 for each row's other columns.
ALTER TABLE stream ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
UPDATE stream SET bytes = 60 * (SELECT count(*) FROM slice WHERE slice.stream = name);
CREATE TRIGGER recipe_added AFTER INSERT ON recipe BEGIN
    INSERT INTO stream VALUES (new.stream, new.id, 60 + length(new.packed))
    ON CONFLICT DO UPDATE SET recipe = new.id, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER recipe_removed AFTER DELETE ON recipe BEGIN
    UPDATE stream SET bytes = bytes - 60 - length(old.packed) WHERE name = old.stream;
END;
CREATE TRIGGER slice_added AFTER INSERT ON slice BEGIN
    UPDATE stream SET bytes = bytes + 60 WHERE name = new.stream;
END;
CREATE TRIGGER slice_removed AFTER DELETE ON slice BEGIN
    UPDATE stream SET bytes = bytes - 60 WHERE name = old.stream;
END;

-- The generations of each stream's catalogue, oldest first. The last five columns are NULL for one that began empty.
CREATE TABLE lineage (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    generation INTEGER NOT NULL,
    has_frames INTEGER NOT NULL,    -- a frame of it has been committed
    parent INTEGER,                 -- the generation under which `catalogue` has its first entries
    parent_entries INTEGER,
    ancestor INTEGER,               -- the generation that central is told to copy entries from
    ancestor_entries INTEGER,
    checksum INTEGER,               -- of those entries
    UNIQUE (stream, generation)
);
