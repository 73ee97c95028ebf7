//! The layout of `weir --help`, which lists the commands in groups by job.
//!
//! clap can list subcommands only under one heading, so the list is written into the help template. The
//! subcommands themselves are untouched, and manual pages and completions are made from them as usual.

/// Each group's heading, and its commands in the order in which a user is likely to need them.
const GROUPS: [(&str, &[&str]); 10] = [
    ("Get started", &["demo", "init", "central", "manual"]),
    ("Ask questions", &["query", "continuous", "page", "table", "subscriber"]),
    ("Be told of trouble", &["alarm", "alarms", "webhook"]),
    ("Manage gateways", &["status", "gateway", "stream", "policy", "budget", "controller", "audit"]),
    ("Talk to devices", &["send", "commands"]),
    ("Measure cost, error and load", &["simulate", "tune", "eval"]),
    ("Work with raw messages", &["record", "decode", "replay"]),
    ("Work with files of frames", &["inspect", "ingest"]),
    ("Deploy your own decoder or relay", &["module", "keygen", "deploy", "rollback"]),
    ("Maintain central's store", &["backup", "restore", "delete", "compact"]),
];

pub fn group_commands(root: clap::Command) -> clap::Command {
    let header = *root.get_styles().get_header();
    let literal = *root.get_styles().get_literal();
    let width = root.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (heading, names) in GROUPS {
        template += &format!("\n{header}{heading}:{header:#}\n");
        for name in names {
            let about =
                root.find_subcommand(name).and_then(clap::Command::get_about).cloned().unwrap_or_default();
            template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
    }
    template += &format!("\n{header}Options:{header:#}\n{{options}}\n\n");
    template += "Run `weir help COMMAND` to see what a command does and which options it takes.";
    root.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Command;

    /// Returns every command at any depth, each with the words that invoke it.
    fn all_commands() -> Vec<(String, clap::Command)> {
        let mut found = Vec::new();
        let mut unvisited = vec![("weir".to_owned(), Command::definition())];
        while let Some((path, command)) = unvisited.pop() {
            unvisited.extend(
                command
                    .get_subcommands()
                    .map(|child| (format!("{path} {}", child.get_name()), child.clone())),
            );
            found.push((path, command));
        }
        found
    }

    #[test]
    fn every_command_is_listed_in_exactly_one_group() {
        let mut root = Command::definition();
        let mut defined: Vec<_> =
            root.get_subcommands().map(|command| command.get_name().to_owned()).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        defined.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(defined, grouped);
        let help = root.render_long_help().to_string();
        for name in defined {
            assert_eq!(help.matches(&format!("\n  {name} ")).count(), 1, "{name} in {help}");
        }
    }

    #[test]
    fn every_command_and_argument_is_explained() {
        Command::definition().debug_assert();
        for (path, command) in all_commands() {
            assert!(command.get_about().is_some(), "{path}");
            for argument in command.get_arguments() {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                assert!(help.starts_with(char::is_uppercase), "{path} {}: {help:?}", argument.get_id());
            }
        }
    }

    /// clap's `next_help_heading` also applies to whatever follows a flattened group of options. So each
    /// option has to name its own `help_heading`.
    #[test]
    fn a_heading_lists_only_the_options_that_belong_under_it() {
        for (path, command) in all_commands() {
            assert_eq!(command.get_next_help_heading(), None, "{path}");
            for argument in command.get_arguments() {
                let is_tls = ["ca", "cert", "cert_key"].contains(&argument.get_id().as_str());
                let heading = argument.get_help_heading();
                assert_eq!(heading == Some("TLS"), is_tls, "{path} {}", argument.get_id());
                assert!(heading.is_none() || !argument.is_positional(), "{path} {}", argument.get_id());
            }
        }
    }
}
