//! The command line of `weir-gateway`. It is in the library so that `weir` can write its manual page.

use std::path::PathBuf;

use crate::enroll::EnrollOptions;

/// Merges raw MQTT readings into compound frames and sends them to central.
#[derive(clap::Parser)]
#[command(
    name = "weir-gateway",
    version,
    subcommand_negates_reqs = true,
    args_conflicts_with_subcommands = true
)]
pub struct Options {
    /// The config file. SIGHUP or a change to it loads it again.
    #[arg(long, value_name = "FILE", required_unless_present = "compile")]
    pub config: Option<PathBuf>,
    /// Check the config file, with the secrets and certificates that it names, and exit.
    #[arg(long)]
    pub check: bool,
    /// Give the data folder to the id in the config file, and exit. For a gateway that is renamed before it has delivered everything.
    #[arg(long, conflicts_with = "check")]
    pub adopt: bool,
    /// Compile the module on standard input into this cache. A gateway runs this for itself.
    #[arg(long, hide = true)]
    pub compile: Option<PathBuf>,
    #[command(subcommand)]
    pub action: Option<Action>,
}

/// What the program can do other than run a gateway.
#[derive(clap::Subcommand)]
pub enum Action {
    /// Join a central with an invitation, and write a config file
    ///
    /// This makes the gateway's keys, has central certify them, and writes a config file that uses them.
    /// An invitation works once. If its id is in use, this box takes over from the one that had it.
    #[command(verbatim_doc_comment, alias = "enrol")]
    Enroll(EnrollOptions),
}
