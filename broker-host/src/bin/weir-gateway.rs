//! The `weir-gateway` program.

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use weir_gateway::config::Config;
use weir_gateway::host::Host;

/// Merges raw MQTT readings into compound frames and sends them to central.
#[derive(Parser)]
#[command(name = "weir-gateway", version)]
struct Options {
    /// The config file. SIGHUP or a change to it loads it again.
    #[arg(long, value_name = "FILE", required_unless_present = "compile")]
    config: Option<PathBuf>,
    /// Check the config file and exit.
    #[arg(long)]
    check: bool,
    /// Compile the module on standard input into this cache. A gateway runs this for itself.
    #[arg(long, hide = true)]
    compile: Option<PathBuf>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    weir_service::main("info", || match options.config {
        Some(path) if options.check => {
            let Config { id, settings, .. } = Config::load(&path)?;
            println!("{} is valid: gateway {id} with {} streams", path.display(), settings.streams.len());
            Ok(())
        }
        Some(path) => weir_service::block_on(weir_gateway::service::run(&path)),
        None => {
            let mut module = Vec::new();
            std::io::stdin().read_to_end(&mut module)?;
            Host::new(options.compile)?.compile(&module).map(drop)
        }
    })
}
