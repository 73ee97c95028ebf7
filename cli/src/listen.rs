//! Listening to a broker: `weir record` and `weir init`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;
use weir_cdm::settings::quoted;
use weir_cdm::time::Time;
use weir_cdm::topic::TopicPattern;
use weir_cdm::units::Span;
use weir_mqtt::link::{Received, disjoint_cover};
use weir_mqtt::{BrokerUrl, Publication};
use weir_relay::Message;
use weir_relay::files::capture::{Captured, write_line};
use weir_relay::suggest::Survey;

use crate::client::BrokerOptions;
use crate::output::{self, count};
use crate::replay::connect_within;

#[derive(clap::Args)]
pub struct Source {
    /// The broker
    #[arg(long, value_name = "mqtt://HOST:PORT", default_value = "mqtt://127.0.0.1:1883")]
    from: BrokerUrl,
    /// What to subscribe to; may be given several times
    #[arg(long, value_name = "FILTER", default_value = "#")]
    topic: Vec<TopicPattern>,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(clap::Args)]
pub struct RecordOptions {
    /// The capture to write, which must not exist
    file: PathBuf,
    /// Stop after this long, not at Ctrl-C
    #[arg(long)]
    duration: Option<Span>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub struct InitOptions {
    /// The config file to write, which must not exist
    #[arg(long, value_name = "FILE", default_value = "gateway.toml")]
    out: PathBuf,
    /// How long to listen; Ctrl-C ends it sooner
    #[arg(long, default_value = "1m")]
    duration: Span,
    /// The gateway's id
    #[arg(long, default_value = "site-1")]
    id: String,
    /// Where central's broker is
    #[arg(long, value_name = "mqtt://HOST:PORT", default_value = "mqtt://127.0.0.1:1884")]
    uplink: BrokerUrl,
    #[command(flatten)]
    source: Source,
}

impl Source {
    /// Gives `take` each batch of messages with its arrival time, and says how many there were.
    async fn listen(
        &self,
        duration: Option<Span>,
        most: u64,
        mut take: impl FnMut(Vec<Publication>, Time) -> Result<()>,
    ) -> Result<u64> {
        let mut dialer = self.broker.dialer(self.from.clone())?;
        dialer.filters = disjoint_cover(self.topic.iter().map(TopicPattern::filter));
        let mut termination = std::pin::pin!(weir_service::termination()?);
        let mut link = connect_within(&dialer, Duration::from_secs(2)).await?;
        eprintln!("Listening to {} at {}.", dialer.filters.join(", "), self.from);
        let limit = duration.map_or(Duration::MAX, Span::duration);
        let bar = duration.map_or_else(indicatif::ProgressBar::hidden, |_| {
            output::progress("Listening", limit.as_millis() as u64)
        });
        let (began, mut seen) = (Instant::now(), 0);
        while seen < most && began.elapsed() < limit {
            let received = tokio::select! {
                received = link.receive() => received.with_context(|| format!("lost the broker after {} messages", count(seen)))?,
                () = &mut termination => break,
                () = tokio::time::sleep(Duration::from_millis(100)) => Vec::new(),
            };
            let mut messages: Vec<_> =
                received.into_iter().filter_map(Received::into_message).map(|(message, _)| message).collect();
            messages.retain(|message| self.topic.iter().any(|pattern| pattern.matches(&message.topic)));
            for message in messages.extract_if(.., |message| message.oversize.is_some()) {
                tracing::warn!("a message on {:?} is over 1 MiB, and is left out", message.topic);
            }
            messages.truncate((most - seen).try_into().unwrap_or(usize::MAX));
            seen += messages.len() as u64;
            take(messages, weir_service::now())?;
            bar.set_position(began.elapsed().as_millis() as u64);
        }
        link.close().await;
        Ok(seen)
    }
}

fn refuse_to_overwrite(path: &Path) -> Result<()> {
    ensure!(!path.is_file(), "{} exists; move it away, or name another file", path.display());
    Ok(())
}

pub async fn record(options: RecordOptions) -> Result<()> {
    refuse_to_overwrite(&options.file)?;
    // Made once the broker has answered, so that a wrong address leaves nothing behind.
    let mut file = None;
    let write = |messages: Vec<Publication>, arrival| {
        let file = match &mut file {
            Some(file) => file,
            None => file.insert(BufWriter::new(
                File::create(&options.file)
                    .with_context(|| format!("cannot write {}", options.file.display()))?,
            )),
        };
        for Publication { topic, payload, retain, .. } in messages {
            writeln!(
                file,
                "{}",
                write_line(&Captured { topic, payload: payload.into(), arrival: Some(arrival), retain })
                    .trim_end()
            )?;
        }
        Ok(file.flush()?)
    };
    let seen = options.source.listen(options.duration, options.count.unwrap_or(u64::MAX), write).await?;
    eprintln!("{} messages are in {}.", count(seen), options.file.display());
    Ok(())
}

pub async fn init(options: InitOptions) -> Result<()> {
    refuse_to_overwrite(&options.out)?;
    weir_cdm::topic::check_name("a gateway's id", &options.id).map_err(anyhow::Error::msg)?;
    let mut survey = Survey::default();
    let observe = |messages: Vec<Publication>, arrival| {
        messages.iter().for_each(|message| {
            survey.observe(&Message {
                topic: &message.topic,
                payload: &message.payload,
                arrival,
                retain: message.retain,
            })
        });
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

fn preamble(options: &InitOptions, seen: u64) -> Result<String> {
    let InitOptions { id, uplink, source, .. } = options;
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
