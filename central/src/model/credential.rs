//! Records of the certificates and keys that central has issued, and of who holds them.

use weir_mqtt::tls::Fingerprint;

/// A client certificate or a datagram key that central has issued.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Credential {
    pub holder: Holder,
    pub fingerprint: Fingerprint,
    pub revoked: bool,
}

/// Whom a credential was issued to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Holder {
    /// The gateway with this id.
    Gateway(String),
    Subscriber(Subscriber),
    /// The invitation with this channel.
    Invitation(String),
}

impl Holder {
    /// Returns the gateway's id, or `None` for any other holder.
    pub fn into_gateway(self) -> Option<String> {
        match self {
            Self::Gateway(id) => Some(id),
            Self::Subscriber(_) | Self::Invitation(_) => None,
        }
    }
}

/// A program that may read some topics of central's broker, and may publish nothing but commands.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscriber {
    /// Only one subscriber that is not revoked has this name.
    pub name: String,
    /// The name in its certificate, which Mosquitto takes as its user name. It has a slash, which no gateway's id
    /// has, and a random part, so that a later subscriber of the same name shares no rights or sessions with it.
    pub common_name: String,
    /// The topic filters that it may read.
    pub filters: Vec<String>,
    pub revoked: bool,
}
