//! The `weir-gateway` program. It runs the gateway, or else enrols it, checks its config file, gives its data
//! folder to a new id, or compiles a module on behalf of a running gateway.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use weir_gateway::config::Config;
use weir_gateway::{Action, Options};

fn main() -> ExitCode {
    #[cfg(not(feature = "compiler"))]
    prepare_small_build();
    let options = Options::parse();
    if let Some(Action::Enroll(options)) = &options.action {
        return weir_service::main("warn", || {
            println!("{}", weir_service::block_on(weir_gateway::enroll::run(options))?);
            Ok(())
        });
    }
    weir_service::main("info", || match options.config {
        Some(path) if options.check => {
            let config = Config::load(&path)?;
            let summary = weir_gateway::service::check(&config)?;
            for warning in weir_gateway::service::check_module_files(&config)? {
                eprintln!("warning: {warning}");
            }
            println!("{} is valid: {summary}", path.display());
            Ok(())
        }
        Some(path) if options.adopt => weir_gateway::service::adopt(&Config::load(&path)?),
        Some(path) => weir_service::block_on(weir_gateway::service::run(&path)),
        // Without a config file, the options require `--compile`.
        None => compile(options.compile),
    })
}

/// Call this before any other thread is started.
#[cfg(not(feature = "compiler"))]
#[expect(unsafe_code, reason = "the environment and the allocator's settings are shared by all threads")]
fn prepare_small_build() {
    // `make small` removes the unwind tables, and without them taking a backtrace aborts the program.
    for variable in ["RUST_BACKTRACE", "RUST_LIB_BACKTRACE"] {
        // SAFETY: this is the only thread.
        unsafe { std::env::remove_var(variable) };
    }
    // By default glibc keeps a heap for each thread, and each stays as large as its busiest cut has made it.
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: this is the only thread.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(feature = "compiler")]
fn compile(cache: Option<PathBuf>) -> anyhow::Result<()> {
    let mut module = Vec::new();
    std::io::copy(&mut std::io::stdin(), &mut module)?;
    weir_gateway::host::Host::new(cache)?.compile(&module).map(drop)
}

#[cfg(not(feature = "compiler"))]
fn compile(_cache: Option<PathBuf>) -> anyhow::Result<()> {
    anyhow::bail!("the small build has no compiler")
}
