//! `weir replay`: a file's messages to a broker, each confirmed, through any number of reconnections.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, sleep_until};
use weir_cdm::time::Time;
use weir_mqtt::link::{Dialer, Link, Received};
use weir_mqtt::{BrokerUrl, Publication};
use weir_relay::files::with_id;

use crate::client::BrokerOptions;
use crate::input;
use crate::output::{self, count, print};
use crate::sorted::Sorted;

const WINDOW: usize = 100;
/// A broker that was never there is most likely a wrong address. One that was may be restarting.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LATER_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Options {
    /// A CSV file, or a capture from `weir record`
    file: PathBuf,
    /// Says which topic each row goes to
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The broker
    #[arg(long, value_name = "mqtt://HOST:PORT")]
    to: BrokerUrl,
    /// How many times faster than the file's own times
    #[arg(long, value_name = "N|max", default_value = "max")]
    speed: Speed,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(Clone, Copy)]
pub struct Speed(pub f64);

impl FromStr for Speed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number =
            if text == "max" { Some(f64::INFINITY) } else { text.trim_end_matches('x').parse().ok() };
        number.filter(|&number| number >= 0.001).map(Self).ok_or("write a number from 0.001 up, or max")
    }
}

pub async fn run(options: Options) -> Result<()> {
    let policy = input::policy_for(&options.file, options.policy.as_deref())?;
    let messages = Sorted::open(&options.file, &policy.policy)?;
    let bar = output::progress("Publishing", messages.messages);
    let mut publisher = Publisher::connect(options.broker.dialer(options.to)?).await?;
    publisher.with_ids = policy.policy.dedupe.is_none();
    publisher.replay(bar.wrap_iter(messages), options.speed).await?;
    publisher.link.close().await;
    print(format!("{} messages published and acknowledged", count(publisher.sent)))
}

/// Sends again whatever a lost link left unconfirmed. The ids let a gateway count it once.
pub struct Publisher {
    dialer: Dialer,
    link: Link,
    unconfirmed: VecDeque<(u16, Publication)>,
    sender: u64,
    sent: u64,
    pub with_ids: bool,
}

impl Publisher {
    pub async fn connect(dialer: Dialer) -> Result<Self> {
        let link = connect_within(&dialer, FIRST_PATIENCE).await?;
        Ok(Self {
            dialer,
            link,
            unconfirmed: VecDeque::new(),
            sender: fastrand::u64(..1 << 48),
            sent: 0,
            with_ids: true,
        })
    }

    /// Ends when every message is confirmed.
    pub async fn replay(
        &mut self,
        messages: impl Iterator<Item = std::io::Result<(Time, Publication)>>,
        speed: Speed,
    ) -> Result<()> {
        let (began, mut origin) = (Instant::now(), None);
        for message in messages {
            let (time, mut message) = message?;
            let ahead = time.saturating_sub(*origin.get_or_insert(time)).max(0);
            let due = began + Duration::from_secs_f64(ahead as f64 / 1e9 / speed.0);
            while self.unconfirmed.len() >= WINDOW || Instant::now() < due {
                self.exchange((self.unconfirmed.len() < WINDOW).then_some(due)).await?;
            }
            if let Some(payload) = self
                .with_ids
                .then(|| with_id(&message.payload, &format!("{:x}:{}", self.sender, self.sent)))
                .flatten()
            {
                message.payload = payload.into();
            }
            self.unconfirmed.push_back((self.link.publish_confirmed(&message), message));
            self.sent += 1;
        }
        while !self.unconfirmed.is_empty() {
            self.exchange(None).await?;
        }
        Ok(())
    }

    async fn exchange(&mut self, until: Option<Instant>) -> Result<()> {
        let received = tokio::select! {
            biased;
            received = self.link.receive() => received,
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return Ok(()),
        };
        match received {
            Ok(received) => {
                for news in received {
                    let Received::Confirmed(id) = news else { continue };
                    self.unconfirmed
                        .iter()
                        .position(|(waiting, _)| *waiting == id)
                        .map(|index| self.unconfirmed.remove(index));
                }
            }
            Err(error) => {
                tracing::warn!("lost the broker: {error}");
                sleep(Duration::from_millis(100)).await;
                self.link = connect_within(&self.dialer, LATER_PATIENCE).await?;
                self.unconfirmed
                    .iter_mut()
                    .for_each(|(id, message)| *id = self.link.publish_confirmed(message));
            }
        }
        Ok(())
    }
}

pub async fn connect_within(dialer: &Dialer, patience: Duration) -> Result<Link> {
    let began = Instant::now();
    loop {
        match dialer.connect().await {
            Ok(link) => return Ok(link),
            Err(error)
                if began.elapsed() >= patience || error.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                return Err(anyhow!("{error}; check the address and credentials, and that the broker runs"));
            }
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
