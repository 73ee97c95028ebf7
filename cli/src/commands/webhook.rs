//! `weir webhook`: the URLs to which central sends alarms and the results of continuous queries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ureq::http::Method;
use weir_central::api::{WebhookFormat, WebhookRequest, WebhookStatus};

use crate::client::central::{CentralOptions, NamedResource};
use crate::input;
use crate::output::{count, escape_controls, print};

const FORMATS: [&str; 5] = ["json", "slack", "teams", "pagerduty", "alertmanager"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a URL under a name, for --webhook of `weir alarm add` and `weir continuous add`
    Add(AddOptions),
    /// Have central send a made-up alarm to a webhook, and say whether that worked
    Test(NamedResource),
    /// List the webhooks, and show how many calls to each are waiting
    List(CentralOptions),
    /// Remove a webhook
    Drop(NamedResource),
}

#[derive(clap::Args)]
pub struct AddOptions {
    #[command(flatten)]
    named: NamedResource,
    /// The URL to which central posts
    #[arg(value_name = "URL")]
    target: String,
    /// Send calls in the form that this service expects [default: json, which is Weir's own]
    #[arg(long, value_parser = PossibleValuesParser::new(FORMATS).try_map(|name| serde_json::from_value::<WebhookFormat>(name.into())))]
    format: Option<WebhookFormat>,
    /// Make the body of each call from this Jinja template
    #[arg(long, value_name = "FILE", conflicts_with = "format")]
    template: Option<PathBuf>,
    /// Send the headers in this file, one `Name: value` on each line. PagerDuty's key goes there as X-Routing-Key
    #[arg(long, value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// Trust only the certificate authority in this PEM file for the webhook
    #[arg(long, value_name = "FILE")]
    webhook_ca: Option<PathBuf>,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add(options) => add(options),
        Command::Test(NamedResource { name, central }) => {
            central.connect()?.text(Method::POST, &["webhooks", &name, "test"], &[])?;
            print(format!("{name} has taken a test alarm"))
        }
        Command::List(central) => {
            let webhooks: Vec<WebhookStatus> = central.connect()?.json(Method::GET, &["webhooks"], &[])?;
            for webhook in webhooks {
                let format = format!("{:?}", webhook.format).to_lowercase();
                let mut line = format!(
                    "{}: {} calls wait; the format is {format}",
                    webhook.name,
                    count(webhook.waiting)
                );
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

fn add(AddOptions { named, target, format, template, header_file, webhook_ca }: AddOptions) -> Result<()> {
    let request = WebhookRequest {
        url: target,
        format,
        template: template.as_deref().map(read_text).transpose()?,
        headers: header_file.as_deref().map(read_headers).transpose()?.unwrap_or_default(),
        ca: webhook_ca.as_deref().map(read_text).transpose()?,
    };
    named.put("webhooks", &request)?;
    let has_routing_key =
        request.headers.contains_key("x-routing-key") || request.url.contains("routing_key=");
    if format == Some(WebhookFormat::Pagerduty) && !has_routing_key {
        eprintln!(
            "warning: PagerDuty needs its integration key; put `X-Routing-Key: KEY` in a --header-file"
        );
    }
    print(format!("{0} is registered. `weir webhook test {0}` tries it out.", named.name))
}

fn read_text(path: &Path) -> Result<String> {
    weir_cdm::settings::file_text(&input::read(path)?)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Blank lines and those that begin with `#` are passed over. No error quotes a line, which may hold a secret.
fn read_headers(path: &Path) -> Result<BTreeMap<String, String>> {
    let mut headers = BTreeMap::new();
    for (line, number) in read_text(path)?.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((name, value)) = line.split_once(':') else {
            bail!("line {number} of {} is not `Name: value`", path.display())
        };
        if headers.insert(name.trim().to_lowercase(), value.trim().into()).is_some() {
            bail!("line {number} of {} repeats a header", path.display());
        }
    }
    Ok(headers)
}
