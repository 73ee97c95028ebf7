//! `weir table`: tables of fixed facts, such as where each device is, which queries can join to readings.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use weir_central::api::TableRequest;
use weir_central::database::Location;
use weir_central::features::queries::static_tables::{self, PreparedTable};
use weir_relay::files::{FileError, Table, read_static_table};

use crate::client::central::{CentralOptions, NamedResource};
use crate::input;
use crate::output::{count, escape_controls, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Import a CSV file as a table, replacing any imported table of the same name
    Import {
        /// The CSV file, whose first row names the columns
        file: PathBuf,
        /// Give the table this name [default: the file's name without its extension]
        #[arg(long)]
        name: Option<String>,
        /// Take this character as the decimal mark, where a number such as 1,234 is ambiguous
        #[arg(long, value_parser = [".", ","])]
        decimal_mark: Option<String>,
        /// Read the file with this line of a policy, such as 'csv.date_order = "dmy"' (may be repeated)
        #[arg(long = "set", value_name = "TOML")]
        settings: Vec<String>,
        /// Write directly to this store (an SQLite file or a postgres:// URL) rather than through central
        #[arg(long, value_name = "FILE|URL")]
        db: Option<Location>,
        #[command(flatten)]
        central: CentralOptions,
    },
    /// Remove an imported table
    Drop {
        #[command(flatten)]
        named: NamedResource,
        /// Write directly to this store (an SQLite file or a postgres:// URL) rather than through central
        #[arg(long, value_name = "FILE|URL")]
        db: Option<Location>,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Import { file, name, decimal_mark, mut settings, db, central } => {
            if let Some(mark) = decimal_mark {
                settings.insert(0, format!("csv.decimal_mark = '{mark}'"));
            }
            let Table { columns, rows, notes, .. } =
                read_static_table(input::open(&file)?, &settings.join("\n"))
                    .map_err(|error| with_options(&error))
                    .with_context(|| format!("in {}", file.display()))?;
            for note in notes {
                eprintln!("note: {}", escape_controls(&note));
            }
            let named = NamedResource {
                name: name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into()),
                central,
            };
            let content = TableRequest { columns, rows };
            match db {
                Some(db) => {
                    let table = PreparedTable::new(&named.name, &content)?;
                    crate::store::open(&db)?.write(|tx| static_tables::import(tx, &table))?;
                }
                None => named.put("tables", &content)?,
            }
            print(format!(
                "{} has {} rows of {}",
                named.name,
                count(content.rows.len() as u64),
                escape_controls(&content.columns.join(", "))
            ))
        }
        Command::Drop { named, db: Some(db) } => {
            crate::store::open_existing_for_writing(&db)?.write(|tx| static_tables::remove(tx, &named.name))
        }
        Command::Drop { named, db: None } => named.delete("tables"),
    }
}

/// Returns the error with each of its remedies as options of this command, since a table has no policy.
fn with_options(error: &FileError) -> anyhow::Error {
    let mut text = FileError { line: error.line, cause: error.problem().into() }.to_string();
    let remedies = error.remedies();
    if !remedies.is_empty() {
        text.push_str(
            "\nTo settle it, add the options of one choice, in place of any that set the same keys.",
        );
    }
    for remedy in remedies {
        let option = |line: &str| format!("--set '{}'", line.replace('\'', r"'\''"));
        let options: Vec<_> = remedy.toml.lines().map(option).collect();
        text.push_str(&format!("\n\n  # {}\n  {}", remedy.meaning, options.join(" ")));
    }
    anyhow!(text)
}
