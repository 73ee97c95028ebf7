//! Writes the config file of an enrolled box.

use std::fmt::Write;

use anyhow::Result;
use weir_cdm::billing::Transport;
use weir_cdm::control::enrollment::{Admission, Invitation, Predecessor};
use weir_cdm::policy::stream_tables;
use weir_cdm::settings::quoted;

use super::EnrollOptions;
use super::credentials::FOLDER;

/// The stream of a gateway that would otherwise have none, and could be given none.
const FIRST_STREAM: &str = r#"# Lossless until it has tolerances. `weir init` suggests streams for an existing broker.
[[stream]]
name = "readings"
topic = "sdm/{device}"
period = "1m"
"#;

pub(super) fn write(
    options: &EnrollOptions,
    invitation: &Invitation,
    admission: &Admission,
) -> Result<String> {
    let mut text =
        String::from("# Written by `weir-gateway enroll`. docs/configuration.md explains every key.\n");
    writeln!(text, "id = {}", quoted(&invitation.gateway))?;
    writeln!(text, "data_dir = {}\n\n[local]", quoted(&options.data_dir.to_string_lossy()))?;
    match &options.broker {
        Some(url) => writeln!(text, "url = {}", quoted(&url.to_string()))?,
        None => writeln!(text, "listen = \"{}\"", options.listen)?,
    }
    let predecessor = admission.predecessor.clone().unwrap_or_default();
    write_uplink(&mut text, invitation, admission, &predecessor)?;
    if !options.trusted_key.is_empty() {
        writeln!(text, "\n[module]\ntrusted_keys = {}", list(&options.trusted_key))?;
    }
    let remote = [("streams", &options.remote_streams), ("commands", &options.remote_commands)];
    if remote.iter().any(|(_, filters)| !filters.is_empty()) {
        writeln!(
            text,
            "\n# Central may add streams, and publish to devices, under these filters.\n[remote]"
        )?;
        remote.iter().try_for_each(|(key, filters)| writeln!(text, "{key} = {}", list(filters)))?;
    }
    if !predecessor.streams.is_empty() {
        write!(
            text,
            "\n# The streams of the box that had this id.\n{}",
            stream_tables(&predecessor.streams)?
        )?;
    } else if options.remote_streams.is_empty() {
        write!(text, "\n{FIRST_STREAM}")?;
    }
    Ok(text)
}

fn write_uplink(
    text: &mut String,
    invitation: &Invitation,
    admission: &Admission,
    predecessor: &Predecessor,
) -> std::fmt::Result {
    writeln!(text, "\n[uplink]\nurl = {}", one_or_list(&invitation.urls))?;
    let has_datagram_key = admission.central_datagram_key.is_some();
    if predecessor.transport == Transport::Udp && has_datagram_key {
        writeln!(text, "transport = \"udp\"")?;
    }
    if let Some(seconds) = predecessor.send_every {
        writeln!(text, "send_every = \"{seconds}s\"")?;
    }
    if let Some((budget, _)) = predecessor.own_budget {
        writeln!(text, "budget = \"{budget}\"")?;
    }
    if let Some(tls) = &invitation.tls {
        for (key, file) in [("ca", "ca.pem"), ("cert", "gateway.pem"), ("key", "gateway.key")] {
            writeln!(text, "tls.{key} = \"{FOLDER}/{file}\"")?;
        }
        writeln!(text, "tls.server_name = {}", quoted(&tls.server_name))?;
    } else if has_datagram_key {
        writeln!(text, "datagram.key = \"{FOLDER}/datagram.key\"")?;
    }
    if !admission.datagram_urls.is_empty() {
        writeln!(text, "datagram.url = {}", one_or_list(&admission.datagram_urls))?;
    }
    Ok(())
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "))
}

fn one_or_list(texts: &[String]) -> String {
    if let [only] = texts { quoted(only) } else { list(texts) }
}
