//! Weir as a whole: in virtual time, and as real processes. These need no other programs.

mod alarms;
mod budgets;
mod chaos;
mod compatibility;
mod completeness;
mod counters;
mod estimates;
mod eval;
mod field;
mod files;
mod imports;
mod isolation;
mod live;
mod modules;
mod month;
mod retention;
mod scenarios;
mod security;
mod shedding;
mod standing;
mod steering;
mod storage;
#[path = "../support/mod.rs"]
mod support;
mod tuning;
mod untidy;
mod uplink;
mod virtual_time;
mod wasmtime;
mod web;
mod window_sizes;
mod world;
