//! The command line of `weir-gateway`. It is in the library so that `weir` can write its manual page.

use std::path::PathBuf;

/// Merges raw MQTT readings into compound frames and sends them to central.
#[derive(clap::Parser)]
#[command(name = "weir-gateway", version)]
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
}
