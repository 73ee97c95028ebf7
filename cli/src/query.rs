//! `weir query`.

use std::path::PathBuf;

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::QueryRequest;
use weir_central::store::Store;
use weir_query::Answer;

use crate::client::CentralOptions;
use crate::output::{print, tame};

#[derive(clap::Args)]
pub struct Options {
    sql: String,
    /// Read this store, not a running central
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

pub fn run(options: &Options) -> Result<()> {
    let answer = match &options.db {
        Some(path) => {
            let (store, now) = (Store::open_existing(path)?, weir_service::now());
            weir_query::run(&options.sql, &store.snapshot(now)?, &weir_query::Options::new(now))?
        }
        None => {
            let request = QueryRequest { sql: options.sql.clone(), ..QueryRequest::default() };
            Answer::from_json(&options.central.connect()?.text(
                Method::POST,
                &["query"],
                &serde_json::to_vec(&request)?,
            )?)?
        }
    };
    show(&answer, options.format)
}

fn show(answer: &Answer, format: Format) -> Result<()> {
    print(match format {
        Format::Table => answer.to_table(),
        Format::Json => serde_json::to_string(answer)?,
        Format::Csv => {
            answer
                .missing
                .iter()
                .for_each(|missing| eprintln!("note: {}: {}", tame(&missing.gateway), tame(&missing.cause)));
            answer.to_csv()
        }
    })
}
