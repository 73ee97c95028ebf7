//! `weir replay`: publishes a file's messages to a broker, as the devices would have.
//!
//! The file is CSV, or a capture of recorded MQTT messages. The *policy*, a stream's settings, says how a CSV
//! row becomes a topic and a payload.

use std::path::PathBuf;

use anyhow::Result;
use weir_mqtt::BrokerUrl;

use crate::client::broker::BrokerOptions;
use crate::client::publisher::{Publisher, Speed};
use crate::input;
use crate::input::external_sort::SortedMessages;
use crate::output::{self, count, print};

#[derive(clap::Args)]
pub struct Options {
    /// The CSV file, or the capture from `weir record`, to publish
    file: PathBuf,
    /// Take each row's topic from this policy file. Without one, a policy is worked out from the data
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Publish to this broker
    #[arg(long, value_name = "mqtt://HOST:PORT")]
    to: BrokerUrl,
    /// Publish this many times faster than the file's own times, or at `max` speed
    #[arg(long, value_name = "N|max", default_value = "max")]
    speed: Speed,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub async fn run(options: Options) -> Result<()> {
    let policy = input::policy_for(&options.file, options.policy.as_deref())?;
    let messages = SortedMessages::open(&options.file, &policy.policy)?;
    let bar = output::progress("Publishing", messages.message_count);
    let mut publisher = Publisher::connect(options.broker.dialer(options.to)?).await?;
    // A policy that names a field for finding duplicates has its own ids.
    publisher.with_ids = policy.policy.dedupe.is_none();
    publisher.replay(bar.wrap_iter(messages), options.speed).await?;
    let sent = publisher.close().await;
    print(format!("{} messages published and acknowledged", count(sent)))
}
