//! Weir as a whole: in virtual time, and as real processes. These need no other programs.

mod alarms;
mod budgets;
mod chaos;
mod month;
mod shedding;
mod steering;
mod compatibility;
mod eval;
mod field;
mod files;
mod live;
mod modules;
mod retention;
mod scenarios;
mod security;
mod standing;
#[path = "../support/mod.rs"]
mod support;
mod tuning;
mod virtual_time;
mod wasmtime;
mod web;
mod window_sizes;
mod world;
