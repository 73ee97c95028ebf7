-- What version 2 changes in schema.sql.

-- A recipe's policy and state are `packed` together, as a delta from those of `parent` if it has one.
-- `policy` and `state` are then empty. Rows from version 1 have no `packed`.
ALTER TABLE recipe ADD COLUMN stream TEXT;
ALTER TABLE recipe ADD COLUMN parent INTEGER;
ALTER TABLE recipe ADD COLUMN packed BLOB;
UPDATE recipe SET stream = coalesce(
    (SELECT name FROM stream WHERE stream.recipe = recipe.id),
    (SELECT stream FROM frame WHERE frame.recipe = recipe.id)
);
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

-- The frame's own `recipe`, `watermark` and `periodic` are left unused. Dropping them would write
-- every frame again, for which the disk may have no room.
DROP INDEX frame_by_recipe;
ALTER TABLE frame ADD COLUMN refusals INTEGER NOT NULL DEFAULT 0;

DROP TRIGGER recipe_added;
DROP TRIGGER recipe_removed;
UPDATE usage SET bytes = (SELECT coalesce(sum(100 + length(bytes)), 0) FROM frame);

-- The bytes of each stream's recipes and slices, with 60 for each row's other columns.
ALTER TABLE stream ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
UPDATE stream SET bytes = 60 * (SELECT count(*) FROM slice WHERE slice.stream = name)
    + (SELECT coalesce(sum(60 + length(policy) + length(state)), 0) FROM recipe WHERE recipe.stream = name);
CREATE TRIGGER recipe_added AFTER INSERT ON recipe BEGIN
    INSERT INTO stream VALUES (new.stream, new.id, 60 + length(new.packed))
    ON CONFLICT DO UPDATE SET recipe = new.id, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER recipe_removed AFTER DELETE ON recipe BEGIN
    UPDATE stream SET bytes = bytes - 60 - coalesce(length(old.packed), length(old.policy) + length(old.state))
    WHERE name = old.stream;
END;
CREATE TRIGGER slice_added AFTER INSERT ON slice BEGIN
    UPDATE stream SET bytes = bytes + 60 WHERE name = new.stream;
END;
CREATE TRIGGER slice_removed AFTER DELETE ON slice BEGIN
    UPDATE stream SET bytes = bytes - 60 WHERE name = old.stream;
END;
