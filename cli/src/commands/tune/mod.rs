//! `weir tune`: finds settings by measuring a file. The searches are in `weir_analysis::tuning`. These
//! modules run the file for them, and print their results.

mod curves;
mod data_file;
mod sieve;
mod tolerance;
mod window;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find the shortest window over which a query's answers stay near those over the whole history
    Window(window::Options),
    /// Find how few of a window's rows give nearly the same answers as all of them
    ///
    /// A sieve of k keeps one in every k of each device's rows. This command finds the largest k
    /// whose answers stay near enough.
    #[command(verbatim_doc_comment)]
    Sieve(sieve::Options),
    /// Show how bytes fall as tolerances grow, and find a policy that fits a budget
    ///
    /// The file is run several times. Each run multiplies all the policy's tolerances by a
    /// different factor, called the coarseness.
    #[command(verbatim_doc_comment)]
    Tolerance(tolerance::Options),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Window(options) => window::run(&options),
        Command::Sieve(options) => sieve::run(&options),
        Command::Tolerance(options) => tolerance::run(&options),
    }
}
