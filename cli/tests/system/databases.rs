//! A PostgreSQL that is slow, hung or read-only.
