//! `weir continuous`: queries that central answers again for each new window of time.
//!
//! Gateways merge readings within a tolerance and send them once a period, so an answer is an interval that
//! holds the true value, and comes with a delay. A query may ask for a precision and a delay, and central then
//! adjusts the gateways to meet them.

use anyhow::Result;
use ureq::http::Method;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Span;
use weir_central::api::{ContinuousQuery, ContinuousStatus, Window};

use crate::client::central::{CentralOptions, NamedResource};
use crate::output::{describe, escape_controls, print};

const HELP_HEADING: &str = "Windows of a continuous query";

#[derive(clap::Args)]
pub struct WindowOptions {
    /// Answer over windows of this length. `auto` picks the shortest that meets --max-distance
    #[arg(long, default_value = "1m", help_heading = HELP_HEADING)]
    window: Window,
    /// With --window auto, let answers be this far on average from those over the whole history
    #[arg(long, visible_alias = "epsilon", value_name = "X", help_heading = HELP_HEADING)]
    max_distance: Option<Decimal>,
    /// Start a new window this often [default: the window's length, or 1m with --window auto]
    #[arg(long, help_heading = HELP_HEADING)]
    slide: Option<Span>,
    /// Let an answer come this long after its window ends. For a named query, central adjusts the gateways'
    /// periods to meet this [default: the window's length, and at least 2m]
    #[arg(long, help_heading = HELP_HEADING)]
    delay: Option<Span>,
    /// Aim for intervals no wider than this. For a named query, central adjusts the gateways' tolerances to
    /// meet this
    #[arg(long, value_name = "WIDTH", help_heading = HELP_HEADING)]
    precision: Option<Decimal>,
}

impl WindowOptions {
    pub fn to_query(&self, sql: &str) -> ContinuousQuery {
        ContinuousQuery {
            sql: sql.into(),
            window: self.window,
            max_distance: self.max_distance,
            slide: self.slide,
            delay: self.delay,
            precision: self.precision,
            alarm: false,
            latest: false,
            topic: None,
            webhook: None,
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a query under a name, and have central answer it for each new window
    Add {
        #[command(flatten)]
        named: NamedResource,
        /// The SELECT statement to answer
        sql: String,
        #[command(flatten)]
        windows: Box<WindowOptions>,
        /// Make the query an alarm: gateways watch its condition, and report each change at once
        #[arg(long, conflicts_with_all = ["window", "slide", "delay", "precision", "max_distance"])]
        alarm: bool,
        /// Publish only the latest window, so that a backfill or a restart sends no old results
        #[arg(long, conflicts_with = "alarm")]
        latest: bool,
        /// Also publish each result that has rows on this MQTT topic
        #[arg(long)]
        topic: Option<String>,
        /// Send each result that has rows to this webhook, which `weir webhook add` registers
        #[arg(long, value_name = "NAME")]
        webhook: Option<String>,
    },
    /// List the continuous queries, and show which of them are failing
    List(CentralOptions),
    /// Remove a continuous query
    Drop(NamedResource),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add { named, sql, windows, alarm, latest, topic, webhook } => {
            named.put(
                "queries",
                &ContinuousQuery { alarm, latest, topic, webhook, ..windows.to_query(&sql) },
            )?;
            if alarm {
                super::alarm::warn_of_unknown_names(&named)?;
            }
            print(format!("Results go to results/{0}, and `weir query --follow {0}` shows them.", named.name))
        }
        Command::List(central) => {
            let queries: Vec<ContinuousStatus> = central.connect()?.json(Method::GET, &["queries"], &[])?;
            queries.iter().try_for_each(|query| print(describe_query(query)))
        }
        Command::Drop(named) => named.delete("queries"),
    }
}

fn describe_query(query: &ContinuousStatus) -> String {
    let definition = &query.definition;
    let schedule = if definition.alarm {
        "an alarm".into()
    } else {
        format!(
            "{} every {}",
            String::from(definition.window),
            Span::from_nanos(
                weir_central::model::continuous::QueryDefinition::from(definition.clone()).step_nanos()
            )
        )
    };
    let mut text = format!("{}: {schedule}: {}", query.name, escape_controls(&definition.sql));
    if let Some(sizing) = &query.sizing {
        text += &format!("\n  {}", describe::window_sizing(sizing));
    }
    if let Some(error) = &query.error {
        text += &format!("\n  failing: {}", escape_controls(error));
    }
    text
}
