//! The messages with which a new box exchanges an invitation for a gateway's credentials.
//!
//! The exchange runs on central's broker, which is the one address that a site has to reach. The box uses the topics of
//! a gateway with a made-up id, [`Invitation::channel`], so central subscribes to nothing more.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Spending;
use super::link::Transport;
use crate::settings::quoted;
use crate::time::Time;
use crate::units::Budget;

/// Begins every channel. No gateway with a credential has a `%` in its id.
pub const CHANNEL_PREFIX: &str = "%enroll-";

/// What the token of an invitation holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    /// The id of the gateway.
    #[serde(rename = "g")]
    pub gateway: String,
    /// The URLs of central's broker.
    #[serde(rename = "u")]
    pub urls: Vec<String>,
    /// The id in the topics of the exchange.
    #[serde(rename = "c")]
    pub channel: String,
    /// Proves to central that the sender has the token.
    #[serde(rename = "s")]
    pub secret: ByteBuf,
    /// When central stops accepting it.
    #[serde(rename = "e")]
    pub expires: Time,
    /// `None` if the broker uses no certificates.
    #[serde(rename = "t")]
    pub tls: Option<InvitationTls>,
}

/// The TLS settings of the exchange, in DER.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InvitationTls {
    /// Central's certificate authority, which is the only one that the box trusts.
    #[serde(rename = "a")]
    pub authority: ByteBuf,
    /// The name in central's certificate.
    #[serde(rename = "n")]
    pub server_name: String,
    /// A client certificate that may only use the channel.
    #[serde(rename = "c")]
    pub certificate: ByteBuf,
    /// The PKCS #8 key of that certificate.
    #[serde(rename = "k")]
    pub key: ByteBuf,
}

/// What the box sends. Its private keys stay on the box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    /// As in the [`Invitation`].
    pub secret: ByteBuf,
    /// The uncompressed point of an ECDSA key on P-256, for the gateway's certificate.
    pub public_key: ByteBuf,
    /// The public key for the datagram link, in Base64.
    pub datagram_key: String,
    /// Whether a gateway has run on the box's data folder, so that it still knows its alarms and its spending.
    #[serde(default)]
    pub has_state: bool,
}

/// Central's answer, or its reason for refusing.
pub type Answer = Result<Admission, String>;

/// What an enrolled box needs for its config file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Admission {
    /// The gateway's certificate in DER, if the broker uses certificates.
    pub certificate: Option<ByteBuf>,
    /// Central's public key for the datagram link, if it issues credentials.
    pub central_datagram_key: Option<String>,
    /// Where datagrams go, if not to the broker's host and port.
    pub datagram_urls: Vec<String>,
    /// What the box takes over, if the id has been in use.
    pub predecessor: Option<Predecessor>,
}

/// What central knows of the box that had an id before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Predecessor {
    /// The policies of the streams in its config file.
    pub streams: Vec<String>,
    /// Its `uplink.transport`.
    pub transport: Transport,
    /// Its `uplink.send_every`, in seconds.
    pub send_every: Option<u32>,
    /// Its `uplink.budget`, and what it had spent of that.
    pub own_budget: Option<(Budget, Spending)>,
    /// What it had spent of the budget that central grants.
    pub granted: Option<Spending>,
}

/// Returns the text of a gateway's `datagram.key`. The keys are in Base64.
pub fn datagram_key_file(gateway: &str, private_key: &str, central_public_key: &str) -> String {
    let [gateway, private_key, central_public_key] = [gateway, private_key, central_public_key].map(quoted);
    format!(
        "# A Weir gateway's key for the datagram link. Keep this file secret.\n\
         gateway = {gateway}\nprivate_key = {private_key}\ncentral_public_key = {central_public_key}\n"
    )
}
