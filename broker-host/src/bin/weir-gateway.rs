//! The `weir-gateway` program.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use weir_gateway::config::Config;

/// Merges raw MQTT readings into compound frames and sends them to central.
#[derive(Parser)]
#[command(name = "weir-gateway", version)]
struct Options {
    /// The config file. SIGHUP or a change to it loads it again.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Check the config file and exit.
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    weir_service::main("info", || {
        if options.check {
            let config = Config::load(&options.config)?;
            println!(
                "{} is valid: gateway {} with {} streams",
                options.config.display(),
                config.id,
                config.settings.streams.len()
            );
            return Ok(());
        }
        weir_service::block_on(weir_gateway::service::run(&options.config))
    })
}
