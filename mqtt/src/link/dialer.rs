//! The settings for connecting to a broker.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::version::Support;
use crate::tls::{Identity, TlsClient, TlsFiles};
use crate::{BrokerUrl, BrokerUrls, Meter, Publication, Secret, SetupError};

/// The settings for connecting to a broker: where it is, and what to subscribe to on each connection.
#[derive(Clone)]
pub struct Dialer {
    pub url: BrokerUrl,
    pub client_id: String,
    pub login: Option<(String, Secret)>,
    /// Zero turns pings off.
    pub keep_alive: Duration,
    /// Pings only when nothing has been written for a keep-alive, or nothing has been read for that long since
    /// [`Link::expect_answer`](super::Link::expect_answer). Otherwise any keep-alive without a read brings a ping.
    pub lazy_pings: bool,
    /// Tries MQTT 5, and uses topic aliases in both directions as far as the broker does. A broker without
    /// MQTT 5 gets 3.1.1, which this dialer and its clones remember for a week.
    pub use_aliases: bool,
    /// Sends the SUBSCRIBE with the CONNECT, which saves two packets. MQTT allows that, and so do the embedded
    /// broker and Mosquitto, but a hosted broker may insist that a client waits for the CONNACK.
    pub subscribe_early: bool,
    /// Allows for a link on which a large message takes longer than the keep-alive to cross, by waiting
    /// that much longer for the answer to a ping.
    pub may_be_slow: bool,
    /// Subscribes at QoS 1 in a session that outlasts the link, so that the broker queues
    /// messages meanwhile. Otherwise at QoS 0.
    pub durable: bool,
    pub filters: Vec<String>,
    /// The name of a shared subscription's group, and the one of `filters` to subscribe to through it.
    /// It is ignored if the broker has no shared subscriptions.
    pub share: Option<(String, String)>,
    /// Filters that the session may still have from earlier settings.
    pub stale_filters: Vec<String>,
    pub will: Option<Publication>,
    pub max_packet: usize,
    pub meter: Arc<Meter>,
    pub(super) tls: Option<TlsClient>,
    /// Tried in their order when `url` fails.
    fallbacks: Vec<(BrokerUrl, Option<TlsClient>)>,
    /// What is known about MQTT 5 at each URL.
    versions: Arc<Mutex<HashMap<String, Support>>>,
}

impl Dialer {
    /// Returns a dialer with default settings. Relative paths in `tls` start at `folder`.
    pub fn new(
        url: BrokerUrl,
        client_id: String,
        tls: Option<&TlsFiles>,
        folder: &Path,
    ) -> Result<Self, SetupError> {
        let tls = match (url.tls, tls) {
            (true, files) => Some(files.unwrap_or(&TlsFiles::default()).client(folder, &url.host)?),
            (false, None) => None,
            (false, Some(_)) => {
                return Err(SetupError(format!(
                    "TLS settings are given, but {url} does not use TLS; write mqtts://"
                )));
            }
        };
        Ok(Self::with_defaults(url, client_id, tls))
    }

    /// Returns a dialer with default settings for [`Dialer::connect_over`]. Its URL serves only for logs.
    pub fn in_process(client_id: String) -> Self {
        Self::with_defaults(
            BrokerUrl { host: "in-process.invalid".into(), port: 0, tls: false },
            client_id,
            None,
        )
    }

    fn with_defaults(url: BrokerUrl, client_id: String, tls: Option<TlsClient>) -> Self {
        Self {
            url,
            client_id,
            login: None,
            keep_alive: Duration::from_secs(60),
            lazy_pings: false,
            use_aliases: false,
            subscribe_early: false,
            may_be_slow: false,
            durable: false,
            filters: Vec::new(),
            stale_filters: Vec::new(),
            will: None,
            max_packet: 1 << 20,
            meter: Arc::default(),
            share: None,
            tls,
            fallbacks: Vec::new(),
            versions: Arc::default(),
        }
    }

    /// As [`Dialer::new`], for whichever of a broker's nodes answers.
    pub fn to_any(
        urls: &BrokerUrls,
        client_id: String,
        tls: Option<&TlsFiles>,
        folder: &Path,
    ) -> Result<Self, SetupError> {
        let dialer = |url: &BrokerUrl| Self::new(url.clone(), client_id.clone(), tls, folder);
        let fallbacks = urls.iter().skip(1).map(|url| dialer(url).map(|dialer| (dialer.url, dialer.tls)));
        Ok(Self { fallbacks: fallbacks.collect::<Result<_, _>>()?, ..dialer(&urls.first)? })
    }

    /// Presents `identity` at each URL that uses TLS, in place of any certificate from the files.
    pub fn set_identity(&mut self, identity: &Identity) {
        let fallbacks = self.fallbacks.iter_mut().flat_map(|(_, tls)| tls);
        self.tls.iter_mut().chain(fallbacks).for_each(|tls| tls.set_identity(identity));
    }

    /// Returns one dialer for each URL, without fallbacks.
    pub fn for_each_broker(&self) -> impl Iterator<Item = Self> {
        let brokers = std::iter::once((self.url.clone(), self.tls.clone())).chain(self.fallbacks.clone());
        brokers.map(|(url, tls)| Self { url, tls, fallbacks: Vec::new(), ..self.clone() })
    }

    /// Returns whether the subscriptions depend on MQTT 5, rather than only gaining from it.
    pub(super) fn needs_v5(&self) -> bool {
        self.durable || self.share.is_some()
    }

    /// Returns what is known about MQTT 5 at `url`.
    pub(super) fn support(&self) -> Support {
        let known = self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&self.url.to_string()).copied().unwrap_or_default()
    }

    pub(super) fn remember(&self, support: Support) {
        self.versions.lock().unwrap_or_else(PoisonError::into_inner).insert(self.url.to_string(), support);
    }
}
