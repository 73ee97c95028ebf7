//! `weir continuous`, `weir webhook`, `weir page` and `weir table`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ureq::http::Method;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::DecimalMark;
use weir_cdm::units::Span;
use weir_central::api::{
    ContinuousQuery, ContinuousStatus, Sizing, TableRequest, WebhookRequest, WebhookStatus, Window,
};
use weir_central::store::{Location, Store};

use crate::client::{CentralOptions, escaped};
use crate::input;
use crate::output::{count, figure, print, tame};

#[derive(clap::Args)]
pub struct Windows {
    /// The length of each window, or auto for the smallest within --max-distance
    #[arg(long, default_value = "1m")]
    window: Window,
    /// With --window auto: how far answers may be from the whole history's, on average
    #[arg(long, visible_alias = "epsilon", value_name = "X")]
    max_distance: Option<Decimal>,
    /// How far apart windows end [default: the window, so that they do not overlap; 1m with auto]
    #[arg(long)]
    slide: Option<Span>,
    /// How late an answer may be. Periods are steered to suit a named query [default: the window, and at least 2m]
    #[arg(long)]
    delay: Option<Span>,
    /// The width that intervals should stay within. Tolerances are steered to suit a named query
    #[arg(long, value_name = "WIDTH")]
    precision: Option<Decimal>,
}

impl Windows {
    pub fn of(&self, sql: &str) -> ContinuousQuery {
        ContinuousQuery {
            sql: sql.into(),
            window: self.window,
            max_distance: self.max_distance,
            slide: self.slide,
            delay: self.delay,
            precision: self.precision,
            alarm: false,
            topic: None,
            webhook: None,
        }
    }
}

#[derive(clap::Args)]
pub struct Named {
    name: String,
    #[command(flatten)]
    central: CentralOptions,
}

impl Named {
    fn put(&self, kind: &str, body: &impl serde::Serialize) -> Result<()> {
        self.central.connect()?.text(Method::PUT, &[kind, &self.name], &serde_json::to_vec(body)?).map(drop)
    }

    fn delete(&self, kind: &str) -> Result<()> {
        self.central.connect()?.text(Method::DELETE, &[kind, &self.name], &[])?;
        print(format!("{} is dropped", self.name))
    }
}

#[derive(clap::Subcommand)]
pub enum Continuous {
    /// Have central answer a query for window after window
    Add {
        #[command(flatten)]
        named: Named,
        sql: String,
        #[command(flatten)]
        windows: Box<Windows>,
        /// Have gateways watch its condition, and tell each crossing at once
        #[arg(long, conflicts_with_all = ["window", "slide", "delay", "precision", "max_distance"])]
        alarm: bool,
        /// Also publish results that have rows on this topic
        #[arg(long)]
        topic: Option<String>,
        /// Call this registered webhook with results that have rows
        #[arg(long, value_name = "NAME")]
        webhook: Option<String>,
    },
    List(CentralOptions),
    Drop(Named),
}

pub fn sized(sizing: &Sizing) -> String {
    format!(
        "sized to {}, at a distance of {}{}; {} of {} rows, which saves {:.1}% of the memory",
        sizing.window,
        figure(sizing.distance.unwrap_or(f64::INFINITY)),
        if sizing.met { "" } else { ", which is too far (a longer slide allows a longer window)" },
        count(sizing.window_rows),
        count(sizing.history_rows),
        100.0 * sizing.memory_saved
    )
}

pub fn continuous(command: Continuous) -> Result<()> {
    match command {
        Continuous::Add { named, sql, windows, alarm, topic, webhook } => {
            named.put("queries", &ContinuousQuery { alarm, topic, webhook, ..windows.of(&sql) })?;
            print(format!("Results go to results/{0}, and `weir query --follow {0}` shows them.", named.name))
        }
        Continuous::List(central) => central
            .connect()?
            .json::<Vec<ContinuousStatus>>(Method::GET, &["queries"], &[])?
            .iter()
            .try_for_each(|query| {
                let ContinuousQuery { sql, window, .. } = &query.definition;
                let sizing = query.sizing.map(|sizing| format!("\n  {}", sized(&sizing))).unwrap_or_default();
                let failure = query
                    .error
                    .as_ref()
                    .map(|error| format!("\n  failing: {}", tame(error)))
                    .unwrap_or_default();
                let step = Span::from_nanos(query.definition.step());
                let when = if query.definition.alarm {
                    "an alarm".into()
                } else {
                    format!("{} every {step}", String::from(*window))
                };
                print(format!("{}: {when}: {}{sizing}{failure}", query.name, tame(sql)))
            }),
        Continuous::Drop(named) => named.delete("queries"),
    }
}

#[derive(clap::Subcommand)]
pub enum Webhook {
    /// Register a URL that continuous queries may call
    Add {
        #[command(flatten)]
        named: Named,
        #[arg(value_name = "URL")]
        target: String,
    },
    List(CentralOptions),
    Drop(Named),
}

pub fn webhook(command: Webhook) -> Result<()> {
    match command {
        Webhook::Add { named, target } => named
            .put("webhooks", &WebhookRequest { url: target })
            .and_then(|()| print(format!("{} is registered", named.name))),
        Webhook::List(central) => central
            .connect()?
            .json::<Vec<WebhookStatus>>(Method::GET, &["webhooks"], &[])?
            .iter()
            .try_for_each(|webhook| {
                let failure = webhook
                    .error
                    .as_ref()
                    .map(|error| format!("; the last one failed: {}", tame(error)))
                    .unwrap_or_default();
                print(format!("{}: {} calls wait{failure}", webhook.name, count(webhook.waiting)))
            }),
        Webhook::Drop(named) => named.delete("webhooks"),
    }
}

#[derive(clap::Subcommand)]
pub enum Page {
    /// Show a query's answer to anyone, without a token
    Add {
        #[command(flatten)]
        named: Named,
        sql: String,
        /// [default: the name]
        #[arg(long)]
        title: Option<String>,
        #[arg(long, default_value = "")]
        description: String,
        /// Draw the answer above its table
        #[arg(long)]
        chart: bool,
    },
    List(CentralOptions),
    Drop(Named),
}

pub fn page(command: Page) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Listed {
        name: String,
        sql: String,
    }
    match command {
        Page::Add { named, sql, title, description, chart } => {
            let title = title.unwrap_or_else(|| named.name.clone());
            named.put("pages", &weir_central::api::Page { title, description, sql, chart })?;
            print(format!("Anyone who reaches central can read it at /#/page?name={}", escaped(&named.name)))
        }
        Page::List(central) => {
            let pages: Vec<Listed> = central.connect()?.json(Method::GET, &["pages"], &[])?;
            pages.iter().try_for_each(|page| print(format!("{}: {}", page.name, tame(&page.sql))))
        }
        Page::Drop(named) => named.delete("pages"),
    }
}

#[derive(clap::Subcommand)]
pub enum Table {
    /// Make a CSV file a table that queries can join, replacing any of that name
    Import {
        file: PathBuf,
        /// [default: the file's name without its ending]
        #[arg(long)]
        name: Option<String>,
        /// For a file in which 1,234 could be either
        #[arg(long, value_parser = [".", ","])]
        decimal_mark: Option<String>,
        /// Write to this store, not to a running central
        #[arg(long, value_name = "FILE|URL")]
        db: Option<Location>,
        #[command(flatten)]
        central: CentralOptions,
    },
    Drop {
        #[command(flatten)]
        named: Named,
        /// Write to this store, not to a running central
        #[arg(long, value_name = "FILE|URL")]
        db: Option<Location>,
    },
}

pub fn table(command: Table) -> Result<()> {
    match command {
        Table::Import { file, name, decimal_mark, db, central } => {
            let mark =
                decimal_mark.map(|mark| if mark == "," { DecimalMark::Comma } else { DecimalMark::Point });
            let (columns, rows) = weir_relay::files::read_table(input::open(&file)?, mark)
                .with_context(|| format!("in {}", file.display()))?;
            let named = Named {
                name: name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into()),
                central,
            };
            let content = TableRequest { columns, rows };
            match db {
                Some(db) => Store::open(&db)?.import_table(&named.name, &content).map(drop)?,
                None => named.put("tables", &content)?,
            }
            print(format!(
                "{} has {} rows of {}",
                named.name,
                count(content.rows.len() as u64),
                tame(&content.columns.join(", "))
            ))
        }
        Table::Drop { named, db: Some(db) } => Store::open_existing(&db)?.drop_table(&named.name),
        Table::Drop { named, db: None } => named.delete("tables"),
    }
}
