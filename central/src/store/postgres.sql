-- What only PostgreSQL has. A backup holds none of it.

CREATE TABLE weir_store (version BIGINT NOT NULL);
INSERT INTO weir_store VALUES (0);
