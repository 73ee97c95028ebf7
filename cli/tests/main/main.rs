//! `weir` and `weir-gateway` as real processes. These tests need no other programs.

mod alarms;
mod cases;
mod causes;
mod chaos;
mod compatibility;
mod counters;
mod datagrams;
mod decoders;
mod deletion;
mod estimates;
mod eval;
mod files;
mod imports;
mod init;
mod isolation;
mod live;
mod migration;
mod queries;
mod scenarios;
mod security;
mod sql_protocol;
mod steering;
mod subscribers;
#[path = "../support/mod.rs"]
mod support;
mod tuning;
mod untidy;
mod verbatim;
mod web;
mod window_sizes;
