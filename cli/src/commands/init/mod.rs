//! `weir init`: listens to a broker or reads a capture, and writes a gateway's config file with a stream for each
//! family of topics. It then shows what a month of those messages would cost.
//!
//! A *stream* is the messages that match one topic filter, with the settings for reading and merging them. The
//! file is only a suggestion: the user should check its *tolerances*, the errors that merging may add.

mod report;
mod sample;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use weir_analysis::bill::Bill;
use weir_cdm::billing::Transport;
use weir_cdm::settings::quoted;
use weir_cdm::topic::check_name;
use weir_cdm::units::{Budget, Span};
use weir_mqtt::BrokerUrl;
use weir_relay::suggest::{SuggestedStream, Suggestion, Survey};

use self::sample::Sample;
use crate::client::listener::ListenOptions;
use crate::month::LinkOptions;
use crate::output::{count, escape_controls, print, refuse_to_overwrite};

/// Where Linux has the host's name.
const HOST_NAME_FILE: &str = "/proc/sys/kernel/hostname";

#[derive(clap::Args)]
pub struct Options {
    /// Read this capture from `weir record` rather than listen. --from is then only written to the config
    #[arg(value_name = "CAPTURE", conflicts_with = "duration")]
    capture: Option<PathBuf>,
    /// Write the config to this file, which must not exist yet
    #[arg(long, value_name = "FILE", default_value = "gateway.toml")]
    out: PathBuf,
    /// Listen for this long. Ctrl-C stops sooner, and still writes the file
    #[arg(long, default_value = "1m")]
    duration: Span,
    /// Give the gateway this id [default: the site's name, or else the host's]
    #[arg(long)]
    id: Option<String>,
    /// Take a topic level with this text for the site's name, and make it a dimension
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    /// Give the gateway this budget, such as 20MB/month, and say whether the suggested settings fit it
    #[arg(long, value_name = "SIZE/TIME")]
    budget: Option<Budget>,
    /// Have the gateway send its frames to central's broker at this address
    #[arg(long, value_name = "mqtt://HOST:PORT", default_value = "mqtt://127.0.0.1:1884")]
    uplink: BrokerUrl,
    #[command(flatten)]
    link: LinkOptions,
    #[command(flatten)]
    source: ListenOptions,
}

/// The gateway's id, and where it came from.
struct GatewayId {
    id: String,
    origin: &'static str,
}

pub async fn run(options: Options) -> Result<()> {
    refuse_to_overwrite(&options.out)?;
    if let Some(id) = options.id.as_ref().or(options.site.as_ref()) {
        check_name("a gateway's id", id).map_err(anyhow::Error::msg)?;
    }
    if let Some(budget) = options.budget {
        budget.check_for_a_gateway().map_err(anyhow::Error::msg).context("--budget is too small")?;
    }
    let mut survey = Survey::default();
    options.site.iter().chain(&options.id).for_each(|name| survey.add_site_name(name));
    let sample = match &options.capture {
        Some(path) => Sample::read(path, &options.source, &mut survey)
            .with_context(|| format!("in {}", path.display()))?,
        None => Sample::listen(&options.source, options.duration, &mut survey).await?,
    };
    let suggestion = survey.suggest();
    let remedy = match options.capture {
        Some(_) => "check --topic, and see how they are read with `weir decode`",
        None => "listen for a longer --duration, or check --from and --topic",
    };
    ensure!(
        !suggestion.streams.is_empty(),
        "none of {} messages held a reading; {remedy}",
        count(sample.seen)
    );

    let gateway = gateway_id(&options, &suggestion)?;
    let text = format!("{}\n{}", preamble(&options, &gateway.id, sample.seen)?, suggestion.streams_toml());
    std::fs::write(&options.out, text).with_context(|| format!("cannot write {}", options.out.display()))?;

    let policies: Vec<_> = suggestion.streams.iter().map(SuggestedStream::policy_toml).collect();
    let bill = Bill::estimate(&policies, &sample.records, options.link.links(options.budget)).with_context(
        || format!("{} is written, but its bill cannot be worked out", options.out.display()),
    )?;
    print(format!(
        "The gateway's id is {}, from {}. Each gateway needs its own.\n\n{}",
        escape_controls(&gateway.id),
        gateway.origin,
        report::text(&suggestion, &sample, bill.as_ref(), options.budget)
    ))?;
    eprintln!("Wrote {0}. Check its tolerances, then run: weir-gateway --config {0}", options.out.display());
    Ok(())
}

/// Returns the first of these that can be an id: `--id`, `--site`, the site's name in the topics and the host's name.
fn gateway_id(options: &Options, suggestion: &Suggestion) -> Result<GatewayId> {
    let host = std::fs::read_to_string(HOST_NAME_FILE).ok().map(|name| name.trim().to_owned());
    let candidates = [
        (&options.id, "--id"),
        (&options.site, "--site"),
        (&suggestion.site, "the site's name in the topics"),
        (&host, "this host's name"),
    ];
    let mut named =
        candidates.into_iter().filter_map(|(id, origin)| Some(GatewayId { id: id.clone()?, origin }));
    named
        .find(|gateway| check_name("a gateway's id", &gateway.id).is_ok())
        .context("neither the topics nor this host give a name for the gateway; give --id")
}

/// Returns the part of the config file that comes before the streams. `seen` is how many messages there were.
fn preamble(options: &Options, id: &str, seen: u64) -> Result<String> {
    let source = &options.source;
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
    let mut uplink = format!("url = {}\n", quoted(&options.uplink.to_string()));
    if options.link.transport == Transport::Udp {
        uplink += "# Turn this on once `weir gateway add` has issued a datagram key; see docs/udp.md.\n";
        uplink += "# transport = \"udp\"\n";
    }
    for (key, length) in [("keep_alive", options.link.keep_alive), ("send_every", options.link.send_every)] {
        if let Some(length) = length {
            uplink += &format!("{key} = \"{length}\"\n");
        }
    }
    if let Some(budget) = options.budget {
        uplink += &format!("budget = \"{budget}\"\n");
    }
    Ok(format!(
        "# Written by `weir init` from {} messages. docs/configuration.md explains every key.\nid = {}\ndata_dir = \"gateway-data\"   # with the package: \"/var/lib/weir-gateway\"\n\n\
         # The broker that the devices publish to.\n[local]\n{local}\n\
         # Central's broker. Across a network, take this part from `weir gateway add`.\n[uplink]\n{uplink}",
        count(seen),
        quoted(id),
    ))
}
