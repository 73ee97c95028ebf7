//! Counters across periods, runs and files.
