//! `weir page`: public web pages, each of which shows the answer to one query.

use anyhow::Result;
use ureq::http::Method;

use crate::client::central::{CentralOptions, NamedResource, percent_encode};
use crate::output::{escape_controls, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a query's answer on a page that anyone can read without a token
    Add {
        #[command(flatten)]
        named: NamedResource,
        /// The SELECT statement whose answer the page shows
        sql: String,
        /// Give the page this title [default: its name]
        #[arg(long)]
        title: Option<String>,
        /// Show this text on the page, to explain the answer
        #[arg(long, default_value = "")]
        description: String,
        /// Draw a chart of the answer above its table
        #[arg(long)]
        chart: bool,
    },
    /// List the pages and their queries
    List(CentralOptions),
    /// Remove a page
    Drop(NamedResource),
}

pub fn run(command: Command) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Listed {
        name: String,
        sql: String,
    }
    match command {
        Command::Add { named, sql, title, description, chart } => {
            let title = title.unwrap_or_else(|| named.name.clone());
            named.put("pages", &weir_central::api::Page { title, description, sql, chart })?;
            print(format!(
                "Anyone who reaches central can read it at /#/page?name={}",
                percent_encode(&named.name)
            ))
        }
        Command::List(central) => {
            let pages: Vec<Listed> = central.connect()?.json(Method::GET, &["pages"], &[])?;
            pages.iter().try_for_each(|page| print(format!("{}: {}", page.name, escape_controls(&page.sql))))
        }
        Command::Drop(named) => named.delete("pages"),
    }
}
