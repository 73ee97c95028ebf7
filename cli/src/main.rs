//! `weir`: the command line for everything but the gateway, which is a program of its own.
//!
//! Each command is a module of the same name in [`commands`]. It parses its options, does the I/O and prints
//! the result. Merging, storage and queries are in the other crates, and the arithmetic of cost, error and
//! tuning is in `weir_analysis`. What several commands share is here:
//!
//! - [`input`] reads the user's files, and sorts large ones on disk.
//! - [`importer`] puts a file's frames into a store without counting any reading twice.
//! - [`client`] talks to a running central over HTTP, and to a broker over MQTT.
//! - [`output`] formats tables, reports and charts.
//! - [`month`] holds the options and the wording of monthly figures.
//! - [`signing`] holds the key that signs relay modules.
//! - [`store`] opens a store for writing, and shows the progress of a migration.

mod client;
mod commands;
mod importer;
mod input;
mod month;
mod output;
mod signing;
mod store;
mod web_apps;

use std::process::ExitCode;

use commands::Command;
// The simulators in `examples/` are compiled into this program, and name their trait by this path.
use commands::demo;

fn main() -> ExitCode {
    let command = Command::from_process_arguments();
    let log_level = if matches!(command, Command::Central { .. }) { "info" } else { "warn" };
    weir_service::main(log_level, || command.run())
}
