//! `weir gateway invite`, `label` and `name`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use weir_cdm::units::Span;
use weir_central::api::{InvitationRequest, IssuedInvitation, ProfileChange};

use crate::client::central::CentralOptions;
use crate::output::{Format, escape_controls, print};

#[derive(clap::Args)]
pub struct InviteOptions {
    /// The ids of the gateways
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Give each gateway this label. It may be given several times
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Let the invitations be used for this long
    #[arg(long, default_value = "7d")]
    expires: Span,
    /// Have the boxes let central add streams under this topic filter. It may be given several times
    #[arg(long, value_name = "FILTER")]
    remote_streams: Vec<String>,
    /// Have the boxes let central publish to devices under this topic filter. It may be given several times
    #[arg(long, value_name = "FILTER")]
    remote_commands: Vec<String>,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct LabelOptions {
    /// The id of the gateway
    id: String,
    /// The labels to set. One without a value, as in zone=, is removed
    #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct NameOptions {
    /// The id of the gateway
    id: String,
    /// The name. An empty one removes it
    name: String,
    /// Name the gateway's device that has this value of a dimension, such as p1
    #[arg(long, value_name = "VALUE")]
    device: Option<String>,
    #[command(flatten)]
    central: CentralOptions,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

pub fn invite(options: InviteOptions) -> Result<()> {
    let InviteOptions { ids, label, expires, remote_streams, remote_commands, format, central } = options;
    let labels: BTreeMap<_, _> = label.iter().cloned().collect();
    ensure!(labels.len() == label.len(), "a gateway has one value for each key of a label");
    let request =
        InvitationRequest { gateways: ids, labels, expires: Some(expires), remote_streams, remote_commands };
    let invitations: Vec<IssuedInvitation> = central.connect()?.post(&["invitations"], &request)?;
    if format == Format::Json {
        return print(serde_json::to_string(&invitations)?);
    }
    let mut warnings = Vec::new();
    for warning in invitations.iter().flat_map(|invitation| &invitation.warnings) {
        if !warnings.contains(&warning) {
            eprintln!("warning: {}", escape_controls(warning));
            warnings.push(warning);
        }
    }
    for IssuedInvitation { gateway, command, expires, .. } in &invitations {
        eprintln!(
            "Run this once on the box for {gateway}, before {}Z, and keep it secret:",
            expires.get(..19).unwrap_or(expires)
        );
        print(shlex::try_join(command.iter().map(String::as_str))?)?;
    }
    Ok(())
}

pub fn label(LabelOptions { id, labels, central }: LabelOptions) -> Result<()> {
    let labels = labels.into_iter().map(|(key, value)| (key, Some(value).filter(|value| !value.is_empty())));
    let central = central.connect()?;
    central.post_only(
        &["gateways", &id, "profile"],
        &ProfileChange { labels: labels.collect(), ..ProfileChange::default() },
    )?;
    let gateway = central.fleet()?.gateways.into_iter().find(|gateway| gateway.id == id);
    let labels = gateway.map(|gateway| crate::output::describe::labels(&gateway.labels)).unwrap_or_default();
    print(if labels.is_empty() { format!("{id} has no labels") } else { format!("{id} has {labels}") })
}

pub fn name(NameOptions { id, name, device, central }: NameOptions) -> Result<()> {
    let subject = device.as_ref().map_or(id.clone(), |device| format!("{device} at {id}"));
    let outcome = if name.is_empty() { "has no name".into() } else { format!("is called {name}") };
    let change = match device {
        Some(device) => {
            ProfileChange { device_names: [(device, Some(name))].into(), ..ProfileChange::default() }
        }
        None => ProfileChange { name: Some(name), ..ProfileChange::default() },
    };
    central.connect()?.post_only(&["gateways", &id, "profile"], &change)?;
    print(format!("{subject} {outcome}"))
}
