//! `weir webhook`: the URLs to which continuous queries may send their results.

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::{WebhookRequest, WebhookStatus};

use crate::client::central::{CentralOptions, NamedResource};
use crate::output::{count, escape_controls, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a URL under a name, for use with `weir continuous add --webhook`
    Add {
        #[command(flatten)]
        named: NamedResource,
        /// The URL to which central posts results as JSON
        #[arg(value_name = "URL")]
        target: String,
    },
    /// List the webhooks, and show how many calls to each are waiting
    List(CentralOptions),
    /// Remove a webhook
    Drop(NamedResource),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add { named, target } => {
            named.put("webhooks", &WebhookRequest { url: target })?;
            print(format!("{} is registered", named.name))
        }
        Command::List(central) => {
            let webhooks: Vec<WebhookStatus> = central.connect()?.json(Method::GET, &["webhooks"], &[])?;
            for webhook in webhooks {
                let mut line = format!("{}: {} calls wait", webhook.name, count(webhook.waiting));
                if let Some(error) = &webhook.error {
                    line += &format!("; the last one failed: {}", escape_controls(error));
                }
                print(line)?;
            }
            Ok(())
        }
        Command::Drop(named) => named.delete("webhooks"),
    }
}
