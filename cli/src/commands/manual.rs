//! `weir manual`: writes manual pages and shell completions, which are made from the command line's definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Options {
    /// The program to write them for
    #[arg(value_parser = ["weir", "weir-gateway"])]
    program: String,
    /// The folder to write them under, such as ~/.local/share or /usr/local/share
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

pub fn run(Options { program, share }: &Options) -> Result<()> {
    let mut command =
        if program == "weir" { super::Command::definition() } else { weir_gateway::Options::command() };
    let completions = [
        (Shell::Bash, "bash-completion/completions", program.clone()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{program}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{program}.fish")),
    ];
    let write = || {
        fs::create_dir_all(share.join("man/man1"))?;
        // Otherwise the page of `weir gateway` would have the same name as that of the program `weir-gateway`.
        let renamed = command.clone().mut_subcommands(|each| match each.get_name() {
            "gateway" => each.display_name("weir-gateway-credentials"),
            _ => each,
        });
        clap_mangen::generate_to(renamed, share.join("man/man1"))?;
        completions.into_iter().try_for_each(|(shell, folder, name)| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, program, &mut script);
            fs::create_dir_all(share.join(folder))
                .and_then(|()| fs::write(share.join(folder).join(name), script))
        })
    };
    write().with_context(|| format!("cannot write to {}", share.display()))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::Parser;

    use super::*;

    /// This only parses the commands. The system tests also run the blocks marked `sh live` and `sh tour`.
    #[test]
    fn every_command_in_the_docs_is_one_that_the_programs_take() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let entries = |folder| fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().path());
        let pages = entries("docs").chain(entries("examples").map(|folder| folder.join("README.md")));
        let text: String =
            pages.chain([root.join("README.md")]).filter_map(|page| fs::read_to_string(page).ok()).collect();
        let lines = text.split("```sh").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
        let commands: Vec<_> = lines.filter(|line| line.starts_with("weir")).collect();
        assert!(commands.len() > 50, "{commands:?}");
        for line in commands {
            let words = shlex::split(line)
                .unwrap()
                .into_iter()
                .take_while(|word| !["&", ">", "|"].contains(&&**word));
            let parsed = if line.starts_with("weir-gateway") {
                weir_gateway::Options::try_parse_from(words).map(drop)
            } else {
                crate::commands::Command::try_parse_from(words).map(drop)
            };
            parsed.unwrap_or_else(|error| panic!("{line}\n{error}"));
        }
    }
}
