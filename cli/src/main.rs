//! `weir`: every command but the gateway itself. The work is done in the other crates.

mod backup;
mod client;
mod credentials;
mod decode;
mod demo;
mod deploy;
mod eval;
mod frames;
mod import;
mod input;
mod listen;
mod manual;
mod output;
mod plot;
mod policy;
mod query;
mod replay;
mod report;
mod simulate;
mod sorted;
mod standing;
mod status;
mod steering;
mod tune;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use weir_central::config::Config;
use weir_service::block_on;

/// Sends sensor data over metered links, and answers SQL with intervals that hold the truth.
#[derive(Parser)]
#[command(name = "weir", version)]
enum Command {
    /// Run central, two gateways and a simulated plant
    Demo(demo::Options),
    /// Run the central service
    Central {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Answer SQL from a store or a running central
    Query(query::Options),
    /// Register queries that are answered for window after window
    #[command(subcommand)]
    Continuous(standing::Continuous),
    /// Register URLs that continuous queries may call
    #[command(subcommand)]
    Webhook(standing::Webhook),
    /// Publish queries as read-only pages
    #[command(subcommand)]
    Page(standing::Page),
    /// Import tables of facts to join to streams
    #[command(subcommand)]
    Table(standing::Table),
    /// Show each gateway's contact, backlog, versions and ledger
    Status(status::Options),
    /// Set the bytes that gateways may spend a day or a month
    #[command(subcommand)]
    Budget(steering::BudgetCommand),
    /// Show what the controller has changed and why, and which demands conflict
    Controller(steering::ControllerOptions),
    /// Show the alarms that are raised, and the latest
    Alarms(steering::Listing),
    /// Run a CSV file or a capture through the relay, and show what it would cost
    Simulate(simulate::Options),
    /// Find a window, a sieve or tolerances by measuring a file
    #[command(subcommand)]
    Tune(tune::Command),
    /// Drive a gateway and central at rising rates, and measure latency, CPU, memory and shedding
    Eval(eval::Options),
    /// Publish a CSV file or a capture to a broker
    Replay(replay::Options),
    /// Store a file of frames
    Ingest(frames::IngestOptions),
    /// Copy a store, even one in use, to a file
    Backup(backup::BackupOptions),
    /// Fill an empty store from a backup or from another store
    Restore(backup::RestoreOptions),
    /// Print a file of frames as JSON lines
    Inspect(frames::InspectOptions),
    /// Show how the messages in a capture are read
    Decode(decode::Options),
    /// Capture a broker's messages to a file
    Record(listen::RecordOptions),
    /// Listen to a broker and write a gateway.toml for what it carries
    Init(listen::InitOptions),
    /// Change, pin or show the policy that a gateway runs
    #[command(subcommand)]
    Policy(policy::Command),
    /// Issue and revoke gateways' credentials
    #[command(subcommand)]
    Gateway(credentials::Command),
    /// Make a key for signing modules
    Keygen(deploy::KeygenOptions),
    /// Send a signed relay module to gateways
    Deploy(deploy::Options),
    /// Return gateways to the module before their last deployment
    Rollback(deploy::RollbackOptions),
    /// Prepare relay modules
    #[command(subcommand)]
    Module(deploy::ModuleCommand),
    /// Write manual pages, and completions for bash, zsh and fish
    Manual(manual::Options),
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(options) => block_on(demo::run(options)),
        Command::Central { config } => block_on(weir_central::service::run(&Config::load(&config)?)),
        Command::Query(options) => query::run(&options),
        Command::Continuous(command) => standing::continuous(command),
        Command::Webhook(command) => standing::webhook(command),
        Command::Page(command) => standing::page(command),
        Command::Table(command) => standing::table(command),
        Command::Status(options) => status::run(&options),
        Command::Budget(command) => steering::budget(command),
        Command::Controller(options) => steering::controller(&options),
        Command::Alarms(listing) => steering::alarms(&listing),
        Command::Simulate(options) => simulate::run(&options),
        Command::Tune(command) => tune::run(command),
        Command::Eval(options) => block_on(eval::run(options)),
        Command::Replay(options) => block_on(replay::run(options)),
        Command::Ingest(options) => frames::ingest(&options),
        Command::Backup(options) => backup::backup(&options),
        Command::Restore(options) => backup::restore(&options),
        Command::Inspect(options) => frames::inspect(&options),
        Command::Decode(options) => decode::run(&options),
        Command::Record(options) => block_on(listen::record(options)),
        Command::Init(options) => block_on(listen::init(options)),
        Command::Policy(command) => policy::run(command),
        Command::Gateway(command) => credentials::run(command),
        Command::Keygen(options) => deploy::keygen(&options),
        Command::Deploy(options) => deploy::run(&options),
        Command::Rollback(options) => deploy::roll_back(&options),
        Command::Manual(options) => manual::run(&options),
        Command::Module(command) => deploy::module(command),
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    let level = if matches!(command, Command::Central { .. }) { "info" } else { "warn" };
    weir_service::main(level, || run(command))
}
