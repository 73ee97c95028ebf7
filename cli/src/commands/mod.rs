//! The commands of `weir`, each in the module of its name. `restore` is in `backup`, `commands` is in `send`, and `rollback` is in
//! `deploy`.
//!
//! The doc comments on commands and on their options are the text of `--help` and of the manual pages. A new
//! command needs a variant of [`Command`], and a place in one of the groups in `help`.

mod alarm;
mod alarms;
mod audit;
mod backup;
mod budget;
mod compact;
mod continuous;
mod controller;
mod decode;
mod delete;
pub mod demo;
mod deploy;
mod eval;
mod gateway;
mod help;
mod ingest;
mod init;
mod inspect;
mod keygen;
mod manual;
mod module;
mod page;
mod policy;
mod query;
mod record;
mod replay;
mod send;
mod simulate;
mod status;
mod stream;
mod subscriber;
mod table;
mod tune;
mod webhook;

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use weir_central::QUERY_STACK_BYTES;
use weir_central::config::Config;
use weir_service::{block_on, block_on_with_stack};

/// Weir sends sensor data over metered links, and answers SQL with intervals that hold the true value.
///
/// At each site, a gateway merges the readings of MQTT messages and sends the result in compact
/// messages called frames. One service, called central, stores the frames and answers queries.
/// A stream is a family of topics. Its policy sets how often frames are sent (the period) and how
/// far a merged reading may be from the true one (the tolerance).
#[derive(Parser)]
#[command(name = "weir", version, verbatim_doc_comment)]
pub enum Command {
    /// Run central, two gateways and a simulated plant on this machine
    Demo(demo::Options),
    /// Run central, which stores what gateways send and answers queries
    Central {
        /// Read central's settings from this TOML file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Answer an SQL query from a running central or from a store
    ///
    /// Each number comes with an interval that is guaranteed to hold the true value.
    /// Start with `weir query "SHOW TABLES"`.
    #[command(verbatim_doc_comment)]
    Query(query::Options),
    /// Manage queries that central answers again for each new window of time
    #[command(subcommand)]
    Continuous(continuous::Command),
    /// Manage the URLs to which alarms and the results of continuous queries are sent
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// Manage public, read-only web pages that show a query's answer
    #[command(subcommand)]
    Page(page::Command),
    /// Manage tables of fixed facts that queries can join to readings
    #[command(subcommand)]
    Table(table::Command),
    /// Show each gateway's last contact, versions, backlog and message counts
    ///
    /// The backlog is the frames that a gateway has yet to deliver. The ledger says what
    /// became of every message: whether it was counted and, if it was not, why.
    #[command(verbatim_doc_comment)]
    Status(status::Options),
    /// Limit the bytes that gateways may send in a day or a month
    #[command(subcommand)]
    Budget(budget::Command),
    /// Show which policies central has adjusted, and why
    ///
    /// Central's controller adjusts periods and tolerances, so that gateways stay within their
    /// budgets and continuous queries get the precision that they ask for. This command lists
    /// its decisions, and the demands that it cannot meet together.
    #[command(verbatim_doc_comment)]
    Controller(controller::Options),
    /// Show the alarms that are raised now, and those that changed last
    Alarms(alarms::Options),
    /// Add alarms, and acknowledge or mute them
    #[command(subcommand)]
    Alarm(alarm::Command),
    /// Add streams to gateways, and remove them again
    #[command(subcommand)]
    Stream(stream::Command),
    /// Publish a message to the devices of some sites, at most once
    ///
    /// The exit status is 0 if every gateway has published the message, 1 if one has not or
    /// cannot tell, and 3 if the message is still under way.
    #[command(verbatim_doc_comment)]
    Send(send::Options),
    /// List the latest messages that were sent to devices, and what came of them
    Commands(send::ListOptions),
    /// List the changes that admins have made
    Audit(audit::Options),
    /// Show what a file of readings would cost to send, and the error from merging
    ///
    /// The file runs through the same code as in a gateway, with the file's own times as the
    /// clock. Nothing is sent to a broker.
    #[command(verbatim_doc_comment)]
    Simulate(simulate::Options),
    /// Find good tolerances, window lengths or sampling rates by measuring a file
    #[command(subcommand)]
    Tune(tune::Command),
    /// Load-test a gateway and central on this machine
    ///
    /// Both are started as child processes and are sent messages at rising rates. The report
    /// gives latency, CPU, memory, and how many messages the gateway shed (dropped and counted)
    /// to keep up.
    #[command(verbatim_doc_comment)]
    Eval(eval::Options),
    /// Publish a CSV file or a capture to a broker
    Replay(replay::Options),
    /// Put a file of frames into a store
    Ingest(ingest::Options),
    /// Copy a store to a file, even while central is using it
    Backup(backup::BackupOptions),
    /// Fill an empty store from a backup or from another store
    Restore(backup::RestoreOptions),
    /// Compact a store's readings now, even while central is using it
    ///
    /// Central compacts readings in the background, so this is for a store that `weir ingest` or
    /// `weir simulate --db` has filled, and for freeing disk space. It also migrates the store of
    /// an earlier release. No answer changes, and the command can be stopped at any moment.
    #[command(verbatim_doc_comment)]
    Compact(compact::Options),
    /// Delete a stream, a gateway's readings or a range of time from the store
    ///
    /// Without --yes it says what would go, changes nothing, and exits with status 3.
    /// Only periods that lie wholly in the range are deleted. Frames that are sent
    /// again do not bring the readings back.
    #[command(verbatim_doc_comment)]
    Delete(delete::Options),
    /// Print a file of frames as lines of JSON
    Inspect(inspect::Options),
    /// Show which readings a gateway would find in each message of a capture
    ///
    /// Prints one line of JSON for each message, in order. It has the readings, or why the message is rejected or is
    /// a duplicate, and a note on each value that is left out and each row that is retimed. A summary follows.
    Decode(decode::Options),
    /// Save a broker's messages to a file, called a capture
    Record(record::Options),
    /// Listen to a broker, and write a gateway.toml that suits its messages
    Init(init::Options),
    /// Show or change the policy that gateways apply to a stream
    #[command(subcommand)]
    Policy(policy::Command),
    /// Invite, list, label, question and remove gateways
    #[command(subcommand)]
    Gateway(gateway::Command),
    /// Issue and revoke certificates for programs that read central's broker
    #[command(subcommand)]
    Subscriber(subscriber::Command),
    /// Make a key for signing modules
    Keygen(keygen::Options),
    /// Sign a decoder or a relay and send it to gateways
    ///
    /// Both are WebAssembly modules. A decoder reads one vendor's payloads, and the relay merges readings.
    /// A gateway accepts a module only if its config file trusts the key that signed it.
    #[command(verbatim_doc_comment)]
    Deploy(deploy::Options),
    /// Return gateways to the relay or decoder that they ran before its last deployment
    Rollback(deploy::RollbackOptions),
    /// Begin a decoder for your own payloads, or prepare a module for a gateway
    #[command(subcommand)]
    Module(module::Command),
    /// Write manual pages, and completions for bash, zsh and fish
    Manual(manual::Options),
}

impl Command {
    /// Returns the whole command line's definition, with the commands grouped by job in its help.
    fn definition() -> clap::Command {
        help::group_commands(Self::command())
    }

    /// Parses the program's arguments. On an error, or on a request for help, it prints that and exits.
    pub fn from_process_arguments() -> Self {
        Self::from_arg_matches(&Self::definition().get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> Result<()> {
        match self {
            Self::Demo(options) => block_on_with_stack(QUERY_STACK_BYTES, demo::run(options)),
            Self::Central { config } => {
                let config = Config::load(&config)?;
                block_on_with_stack(
                    QUERY_STACK_BYTES,
                    weir_central::service::run(&config, crate::web_apps::file, crate::store::open),
                )
            }
            Self::Query(options) => query::run(&options),
            Self::Continuous(command) => continuous::run(command),
            Self::Webhook(command) => webhook::run(command),
            Self::Page(command) => page::run(command),
            Self::Table(command) => table::run(command),
            Self::Status(options) => status::run(&options),
            Self::Budget(command) => budget::run(command),
            Self::Controller(options) => controller::run(&options),
            Self::Alarms(options) => alarms::run(&options),
            Self::Alarm(command) => alarm::run(command),
            Self::Stream(command) => stream::run(command),
            Self::Send(options) => send::run(options),
            Self::Commands(options) => send::list(&options),
            Self::Audit(options) => audit::run(&options),
            Self::Simulate(options) => simulate::run(&options),
            Self::Tune(command) => tune::run(command),
            Self::Eval(options) => block_on(eval::run(options)),
            Self::Replay(options) => block_on(replay::run(options)),
            Self::Ingest(options) => ingest::run(&options),
            Self::Backup(options) => backup::backup(&options),
            Self::Restore(options) => backup::restore(&options),
            Self::Compact(options) => compact::run(&options),
            Self::Delete(options) => delete::run(options),
            Self::Inspect(options) => inspect::run(&options),
            Self::Decode(options) => decode::run(&options),
            Self::Record(options) => block_on(record::run(options)),
            Self::Init(options) => block_on(init::run(options)),
            Self::Policy(command) => policy::run(command),
            Self::Gateway(command) => gateway::run(command),
            Self::Subscriber(command) => subscriber::run(command),
            Self::Keygen(options) => keygen::run(&options),
            Self::Deploy(options) => deploy::run(&options),
            Self::Rollback(options) => deploy::roll_back(&options),
            Self::Module(command) => module::run(command),
            Self::Manual(options) => manual::run(&options),
        }
    }
}
