//! `weir init`: listens to a broker, and writes a gateway's config file with a stream for each family of
//! topics that it hears.
//!
//! A *stream* is the messages that match one topic filter, with the settings for reading and merging them. The
//! file is only a suggestion: the user should check its *tolerances*, the errors that merging may add.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use weir_cdm::settings::quoted;
use weir_cdm::units::Span;
use weir_mqtt::{BrokerUrl, Publication};
use weir_relay::Message;
use weir_relay::suggest::Survey;

use crate::client::listener::ListenOptions;
use crate::output::{count, refuse_to_overwrite};

#[derive(clap::Args)]
pub struct Options {
    /// Write the config to this file, which must not exist yet
    #[arg(long, value_name = "FILE", default_value = "gateway.toml")]
    out: PathBuf,
    /// Listen for this long. Ctrl-C stops sooner, and still writes the file
    #[arg(long, default_value = "1m")]
    duration: Span,
    /// Give the gateway this id
    #[arg(long, default_value = "site-1")]
    id: String,
    /// Have the gateway send its frames to central's broker at this address
    #[arg(long, value_name = "mqtt://HOST:PORT", default_value = "mqtt://127.0.0.1:1884")]
    uplink: BrokerUrl,
    #[command(flatten)]
    source: ListenOptions,
}

pub async fn run(options: Options) -> Result<()> {
    refuse_to_overwrite(&options.out)?;
    weir_cdm::topic::check_name("a gateway's id", &options.id).map_err(anyhow::Error::msg)?;
    let mut survey = Survey::default();
    let observe = |messages: Vec<Publication>, arrival| {
        for Publication { topic, payload, retain, .. } in &messages {
            survey.observe(&Message { topic, payload, arrival, retain: *retain });
        }
        Ok(())
    };
    let seen = options.source.listen(Some(options.duration), u64::MAX, observe).await?;
    let streams = survey.streams_toml();
    ensure!(
        streams.lines().any(|line| line == "[[stream]]"),
        "none of {} messages held a reading; listen for a longer --duration, or check --from and --topic",
        count(seen)
    );
    let text = format!("{}\n{streams}", preamble(&options, seen)?);
    std::fs::write(&options.out, text).with_context(|| format!("cannot write {}", options.out.display()))?;
    eprintln!("Wrote {0}. Check its tolerances, then run: weir-gateway --config {0}", options.out.display());
    Ok(())
}

/// Returns the part of the config file that comes before the streams. `seen` is how many messages were heard.
fn preamble(options: &Options, seen: u64) -> Result<String> {
    let Options { id, uplink, source, .. } = options;
    let mut local = format!("url = {}\n", quoted(&source.from.to_string()));
    if let Some(username) = &source.broker.username {
        local += &format!("username = {}\npassword = {{ env = \"WEIR_MQTT_PASSWORD\" }}\n", quoted(username));
    }
    let tls = source.broker.tls_files().unwrap_or_default();
    for (key, path) in [("ca", tls.ca), ("cert", tls.cert), ("key", tls.key)] {
        if let Some(path) = path {
            local += &format!("tls.{key} = {}\n", quoted(&std::path::absolute(path)?.to_string_lossy()));
        }
    }
    Ok(format!(
        "# Written by `weir init` from {} messages. docs/configuration.md explains every key.\nid = {}\ndata_dir = \"gateway-data\"   # with the package: \"/var/lib/weir-gateway\"\n\n\
         # The broker that the devices publish to.\n[local]\n{local}\n\
         # Central's broker. Across a network, take this part from `weir gateway add`.\n[uplink]\nurl = {}\n",
        count(seen),
        quoted(id),
        quoted(&uplink.to_string())
    ))
}
